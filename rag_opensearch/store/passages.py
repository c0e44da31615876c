"""Writing passages and reading them back. None is served until its record names its write."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.metadata import metadata_terms
from rag_opensearch.store.permissions import acl_source
from rag_opensearch.store.reads import check_refresh, every_hit, requiring_index, search_whole
from rag_opensearch.store.records import Record
from rag_opensearch.types import Document, context_of, place_at, places_within, stored_places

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
    "url",
    "updated",
)

Stored = dict[str, Any]


@dataclass(frozen=True)
class Passage:
    """The `position`th of the `total` spans of `document`, written for `record`."""

    document: Document
    record: Record
    position: int
    start: int
    end: int
    total: int
    gap: str | None
    """The white space since the last passage, so that a reindex can chunk the text anew."""
    old_cuts: bool = False
    """A reindex could not chunk this document anew, as it was stored without gaps."""

    @property
    def text(self) -> str:
        return self.document.text[self.start : self.end]

    @property
    def context(self) -> str:
        return context_of(self.document.title, place_at(self.document.places, self.start))


def passages_of(
    document: Document, record: Record, spans: Sequence[tuple[int, int]]
) -> Iterator[Passage]:
    last = 0
    for position, (start, end) in enumerate(spans):
        yield Passage(document, record, position, start, end, len(spans), document.text[last:start])
        last = end


def add_passages(
    cluster: Cluster, layout: Layout, passages: Sequence[Passage], vectors: NDArray[np.float32]
) -> dict[str, str]:
    """Write passages. Return the error of each document that had one refused."""
    operations = (_create(layout, *pair) for pair in zip(passages, vectors, strict=True))
    results = bulk.send(cluster, layout.name, layout.passages, operations)
    return {
        passage.record.doc_id: result.error
        for passage, result in zip(passages, results, strict=True)
        # Ids are unique to a write, so a conflict means that a proxy delivered this twice.
        if result.error and result.status != bulk.CONFLICT
    }


def refresh_passages(cluster: Cluster, layout: Layout) -> None:
    action = f"refresh {layout.name!r}"
    with cluster.translating(action), requiring_index(layout.name):
        shards = cluster.client.indices.refresh(index=layout.passages)["_shards"]
    check_refresh(shards, action)


def complete_documents(
    cluster: Cluster, layout: Layout, records: Iterable[Record], *, old_cuts: bool = True
) -> set[str]:
    """Return the ids of the documents whose current write has all its passages in this index."""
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
    """Yield each document that is complete in this index, with its passages in order."""
    if not (by_write := _by_write(records)):
        return
    body = {
        "query": {"bool": {"filter": {"terms": {"write": [*by_write]}}}},
        "_source": (*FIELDS, "vector") if vectors else FIELDS,
        "sort": ["write", "position"],
        "size": PAGE,
    }
    action = f"read the passages of {layout.name!r}"
    hits = every_hit(cluster, layout.name, layout.passages, body, action)
    for write, group in groupby((hit["_source"] for hit in hits), key=lambda each: each["write"]):
        record, passages = by_write[write], list(group)
        if len(passages) == passages[0].get("total", record.passages):
            yield record, passages


def sample_passages(cluster: Cluster, layout: Layout, size: int) -> list[Stored]:
    """Return a repeatable random sample, whatever the records say."""
    body = {
        "query": {"function_score": {"random_score": {"seed": 0, "field": "_seq_no"}}},
        "_source": ["doc_id", "text"],
        "size": size,
    }
    action = f"sample the passages of {layout.name!r}"
    reply = search_whole(cluster, layout.name, layout.passages, body, action)
    return [hit["_source"] for hit in reply["hits"]["hits"]]


def join_passages(record: Record, stored: list[Stored]) -> Document:
    """Rebuild the text with every offset as it was. Spaces fill a gap that was not stored."""
    pieces, last = [], 0
    for each in stored:
        pieces += [each.get("gap") or " " * (each["start"] - last), each["text"]]
        last = each["end"]
    places = tuple(dict.fromkeys(place for each in stored for place in stored_places(each)))
    title, metadata = stored[0]["title"], stored[0]["metadata"]
    stated = {key: stored[0].get(key) for key in ("url", "updated")}
    return Document(record.doc_id, "".join(pieces), title, metadata, places=places, **stated)


def _create(layout: Layout, passage: Passage, vector: NDArray[np.float32]) -> bytes:
    document, record = passage.document, passage.record
    for_copies = {"total": passage.total, "gap": passage.gap, "old_cuts": passage.old_cuts}
    stated = {"url": document.url, "updated": document.updated}
    source = bulk.compact(
        {
            "doc_id": record.doc_id,
            "revision": record.revision,
            "write": record.write,
            "position": passage.position,
            "generation": record.generation,
            "acl_version": record.acl_version,
            "stamp": record.stamp,
            "acl": acl_source(record.acl),
            "title": document.title,
            "text": passage.text,
            "start": passage.start,
            "end": passage.end,
            "metadata": document.metadata,
            "metadata_terms": metadata_terms(document.metadata),
        }
        | {key: value for key, value in for_copies.items() if key not in layout.unmapped}
        | {key: value for key, value in stated.items() if value}
        | (_placed(passage) if document.places else {})
    )
    header = {"_id": f"{record.write}-{passage.position}"}
    if np.isnan(vector[0]):  # It is found by its words alone.
        return bulk.operation("create", header, source)
    # Nine digits restore a float32 exactly; `json` would print seventeen.
    numbers = ",".join(["%.9g"] * len(vector)) % tuple(vector.tolist())
    return bulk.operation("create", header, f'{source[:-1]},"vector":[{numbers}]}}')


def _placed(passage: Passage) -> dict[str, object]:
    places = places_within(passage.document.places, passage.start, passage.end)
    heading = context_of("", place_at(places, passage.start))
    placed: dict[str, object] = {"heading": heading, "places": [each.stored for each in places]}
    return placed | ({"field": places[0].field} if places and places[0].field else {})


def _by_write(records: Iterable[Record]) -> dict[str, Record]:
    return {record.write: record for record in records if record.write and not record.deleted}
