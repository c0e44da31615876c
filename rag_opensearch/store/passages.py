"""Adding passages. They mean nothing to a reader until their record names their write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from opensearchpy import exceptions

from rag_opensearch.places import context, place_at, within
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout, missing_index
from rag_opensearch.store.metadata import metadata_terms
from rag_opensearch.store.permissions import acl_source
from rag_opensearch.store.records import Record
from rag_opensearch.store.replies import check_refresh
from rag_opensearch.types import Document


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
    """The white space since the last passage, so that a reindex can cut the text anew."""
    old_cuts: bool = False
    """A reindex could not cut this document anew, as it was stored without gaps."""

    @property
    def text(self) -> str:
        return self.document.text[self.start : self.end]

    @property
    def context(self) -> str:
        return context(self.document.title, place_at(self.document.places, self.start))


def passages_of(
    document: Document, record: Record, spans: Sequence[tuple[int, int]]
) -> Iterator[Passage]:
    last = 0
    for position, (start, end) in enumerate(spans):
        yield Passage(document, record, position, start, end, len(spans), document.text[last:start])
        last = end


def passage_id(write: str | None, position: int) -> str:
    return f"{write}-{position}"


def add_passages(
    cluster: Cluster, layout: Layout, passages: Sequence[Passage], vectors: NDArray[np.float32]
) -> dict[str, str]:
    """Returns the error of each document that had a passage refused."""
    operations = (_create(layout, *pair) for pair in zip(passages, vectors, strict=True))
    results = bulk.send(cluster, layout.name, layout.passages, operations)
    return {
        passage.record.doc_id: result.error
        for passage, result in zip(passages, results, strict=True)
        # Ids are unique to a write, so a conflict means that a proxy delivered this twice.
        if result.error and result.status != bulk.CONFLICT
    }


def _create(layout: Layout, passage: Passage, vector: NDArray[np.float32]) -> bytes:
    document, record = passage.document, passage.record
    for_copies = {"total": passage.total, "gap": passage.gap, "old_cuts": passage.old_cuts}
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
        | (for_copies if layout.takes_copies else {})
        | (_placed(passage) if document.places else {})
    )
    # Nine digits restore a float32 exactly; `json` would print seventeen.
    numbers = ",".join(["%.9g"] * len(vector)) % tuple(vector.tolist())
    header = {"_id": passage_id(record.write, passage.position)}
    return bulk.operation("create", header, f'{source[:-1]},"vector":[{numbers}]}}')


def _placed(passage: Passage) -> dict[str, object]:
    places = within(passage.document.places, passage.start, passage.end)
    heading = context("", place_at(places, passage.start))
    return {"heading": heading, "places": [place.stored for place in places]}


def refresh_passages(cluster: Cluster, layout: Layout) -> None:
    action = f"refresh {layout.name!r}"
    with cluster.translating(action):
        try:
            shards = cluster.client.indices.refresh(index=layout.passages)["_shards"]
        except exceptions.NotFoundError as error:
            if error.error != "index_not_found_exception":
                raise
            raise missing_index(layout.name) from None
    check_refresh(shards, action)
