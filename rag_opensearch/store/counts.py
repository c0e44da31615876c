"""How much a reader may see."""

from dataclasses import dataclass

from opensearchpy import exceptions

from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout, missing_index
from rag_opensearch.store.permissions import permission_clause
from rag_opensearch.store.replies import check_search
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
    with cluster.translating(action):
        try:
            reply = cluster.client.search(
                index=layout.records, body=body, allow_partial_search_results=False
            )
        except exceptions.NotFoundError:
            raise missing_index(layout.name) from None
    check_search(reply, action)
    return Counts(reply["hits"]["total"]["value"], int(reply["aggregations"]["passages"]["value"]))
