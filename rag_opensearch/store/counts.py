"""How much a reader may see."""

from dataclasses import dataclass

from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.permissions import permission_clause
from rag_opensearch.store.replies import search_whole
from rag_opensearch.types import Reader


@dataclass(frozen=True)
class Counts:
    documents: int
    passages: int


def count(cluster: Cluster, layout: Layout, reader: Reader) -> Counts:
    """Taken from the records, so passages that a crash left behind do not count."""
    action = f"count the documents of {layout.name!r}"
    body = {
        "query": permission_clause(reader, {"term": {"deleted": False}}),
        "aggs": {"passages": {"sum": {"field": "passages"}}},
        "size": 0,
        "track_total_hits": True,
    }
    reply = search_whole(cluster, layout.name, layout.records, body, action)
    documents = reply["hits"]["total"]["value"]
    if not layout.reindexed:
        return Counts(documents, int(reply["aggregations"]["passages"]["value"]))
    # A record counts the passages of the index that it was written in, which may be another.
    body = {"query": permission_clause(reader), "size": 0, "track_total_hits": True}
    reply = search_whole(cluster, layout.name, layout.passages, body, action)
    return Counts(documents, reply["hits"]["total"]["value"])
