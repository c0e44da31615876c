"""Which documents a passages index holds, and reading them back."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Any, Final

from rag_opensearch.places import from_stored
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.records import Record
from rag_opensearch.store.replies import every_hit, search_whole
from rag_opensearch.types import Document

PAGE: Final = 500
FIELDS: Final = (
    "write",
    "title",
    "text",
    "start",
    "end",
    "metadata",
    "total",
    "gap",
    "old_cuts",
    "places",
)

Stored = dict[str, Any]


def whole(
    cluster: Cluster, layout: Layout, records: Iterable[Record], *, old_cuts: bool = True
) -> set[str]:
    """The documents whose current write has all its passages in this index."""
    by_write = _by_write(records)
    if not by_write:
        return set()
    unwanted = [] if old_cuts else [{"term": {"old_cuts": True}}]
    # Global ordinals would be rebuilt over the whole index after each refresh.
    writes = {"field": "write", "size": len(by_write), "execution_hint": "map"}
    body = {
        "query": {"bool": {"filter": {"terms": {"write": [*by_write]}}, "must_not": unwanted}},
        "aggs": {"writes": {"terms": writes, "aggs": {"total": {"max": {"field": "total"}}}}},
        "size": 0,
        "track_total_hits": False,
    }
    action = f"count the passages of {layout.name!r}"
    reply = search_whole(cluster, layout.name, layout.passages, body, action)
    return {
        by_write[bucket["key"]].doc_id
        for bucket in reply["aggregations"]["writes"]["buckets"]
        if bucket["doc_count"] == (bucket["total"]["value"] or by_write[bucket["key"]].passages)
    }


def read_back(
    cluster: Cluster, layout: Layout, records: Iterable[Record], *, vectors: bool
) -> Iterator[tuple[Record, list[Stored]]]:
    """Each document that is wholly in this index, with its passages in order."""
    by_write = _by_write(records)
    stored = _stored(cluster, layout, by_write, (*FIELDS, "vector") if vectors else FIELDS)
    for write, group in groupby(stored, key=lambda passage: passage["write"]):
        record, passages = by_write[write], list(group)
        if len(passages) == passages[0].get("total", record.passages):
            yield record, passages


def sample_passages(cluster: Cluster, layout: Layout, size: int) -> list[Stored]:
    """A repeatable random few, whatever their records say."""
    body = {
        "query": {"function_score": {"random_score": {"seed": 0, "field": "_seq_no"}}},
        "_source": ["doc_id", "text"],
        "size": size,
    }
    action = f"sample the passages of {layout.name!r}"
    reply = search_whole(cluster, layout.name, layout.passages, body, action)
    return [hit["_source"] for hit in reply["hits"]["hits"]]


def _by_write(records: Iterable[Record]) -> dict[str, Record]:
    return {record.write: record for record in records if record.write and not record.deleted}


def _stored(
    cluster: Cluster, layout: Layout, writes: Collection[str], fields: Collection[str]
) -> Iterator[Stored]:
    action = f"read the passages of {layout.name!r}"
    body = {
        "query": {"bool": {"filter": {"terms": {"write": [*writes]}}}},
        "_source": fields,
        "sort": ["write", "position"],
        "size": PAGE,
    }
    if writes:
        hits = every_hit(cluster, layout.name, layout.passages, body, action)
        yield from (hit["_source"] for hit in hits)


def joined(record: Record, stored: list[Stored]) -> Document:
    """The text with every offset as it was. Spaces stand in for a gap that was not kept."""
    pieces, last = [], 0
    for each in stored:
        pieces += [each.get("gap") or " " * (each["start"] - last), each["text"]]
        last = each["end"]
    places = tuple(dict.fromkeys(place for each in stored for place in from_stored(each)))
    title, metadata = stored[0]["title"], stored[0]["metadata"]
    return Document(record.doc_id, "".join(pieces), title, metadata, places=places)
