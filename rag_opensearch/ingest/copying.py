"""Copies the passages that one version of an index lacks from the others. Safe to repeat."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from rag_opensearch.errors import ClusterError, InputError
from rag_opensearch.ingest.chunking import (
    MAX_PASSAGES,
    Embedder,
    EmbedderFor,
    SourceDocument,
    Spans,
    Split,
    cut,
)
from rag_opensearch.store import Cluster, Layout
from rag_opensearch.store.index_versions import read_versions
from rag_opensearch.store.passages import (
    Passage,
    Stored,
    add_passages,
    complete_documents,
    join_passages,
    passages_of,
    read_back,
    refresh_passages,
)
from rag_opensearch.store.records import Record, read_records
from rag_opensearch.store.writer import reconcile
from rag_opensearch.types import Document


@dataclass
class Copied:
    documents: int = 0
    passages: int = 0
    old_cuts: int = 0
    """Documents that were stored without their white space, and so kept their old cuts."""
    missing: int = 0
    """Documents that no version of the index holds whole."""

    def add(self, other: "Copied") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)


def copy_missing(
    cluster: Cluster, target: Layout, records: Collection[Record], embedder_for: EmbedderFor
) -> Copied:
    """Make `target` agree with these records, without changing any of them."""
    held = complete_documents(cluster, target, records)
    lacking = {r.doc_id: r for r in records if not r.deleted and r.doc_id not in held}
    copied, lost = copy_writes(cluster, target, lacking.values(), embedder_for)
    # Either this read sees a change made meanwhile, or that change's writer sees these passages.
    latest = read_records(cluster, target, lacking, primary=True)
    reconcile(cluster, target, [latest.get(record.doc_id, record) for record in records])
    copied.missing = sum(latest[record.doc_id].write == record.write for record in lost)
    return copied


def copy_writes(
    cluster: Cluster, target: Layout, records: Collection[Record], embedder_for: EmbedderFor
) -> tuple[Copied, list[Record]]:
    """Add the passages of these writes, committed or not. Also return those found nowhere."""
    wanted, copied = {record.doc_id: record for record in records}, Copied()
    if not wanted:
        return copied, []
    versions = read_versions(cluster, target)
    for origin in sorted(versions, key=lambda each: not _has_vectors_for(each, target)):
        if wanted and origin.index != target.index:
            for passage in _copy(cluster, origin, target, [*wanted.values()], embedder_for):
                if passage.position == 0:
                    del wanted[passage.record.doc_id]
                    copied.add(Copied(1, passage.total, passage.old_cuts))
    refresh_passages(cluster, target)
    return copied, [*wanted.values()]


def _has_vectors_for(origin: Layout, target: Layout) -> bool:
    same = target.uses_source_vectors or origin.encoder.encodes_passages_as(target.encoder)
    return same and origin.chunking == target.chunking


def _copy(
    cluster: Cluster,
    origin: Layout,
    target: Layout,
    records: Sequence[Record],
    embedder_for: EmbedderFor,
) -> Iterator[Passage]:
    """Copy from one index, and yield each passage once it is written."""
    given, recut = target.uses_source_vectors, origin.chunking != target.chunking
    alike = _has_vectors_for(origin, target)
    documents = read_back(cluster, origin, records, vectors=alike or given)
    embedder = None if alike else embedder_for(target)
    pairs = (pair for each in documents for pair in _rebuilt(*each, embedder, recut, given))
    none = [np.nan] * target.encoder.dimension
    while part := list(islice(pairs, MAX_PASSAGES)):
        passages = [passage for passage, _ in part]
        vectors = (
            embedder.vectors(passages)
            if embedder
            else np.array([kept or none for _, kept in part], np.float32)
        )
        for doc_id, error in add_passages(cluster, target, passages, vectors).items():
            raise ClusterError(
                f"Could not copy {doc_id!r}: OpenSearch refused the write ({error}). "
                "Check the cluster's log and run this again."
            )
        yield from passages


def _rebuilt(
    record: Record, stored: list[Stored], embedder: Embedder | None, recut: bool, given: bool
) -> Iterator[tuple[Passage, list[float] | None]]:
    """The document's passages for the new index. Without `embedder`, with the vectors they have."""
    document = join_passages(record, stored)
    if given and embedder:
        vectors = np.array([each["vector"] for each in stored if "vector" in each], np.float32)
        document = SourceDocument(**vars(document), vectors=vectors)
    unknown = {each["start"] for each in stored if each.get("gap") is None}
    if embedder is None:
        spans = [(each["start"], each["end"]) for each in stored]
    else:
        spans = list(_cut(document, unknown, embedder.split))
    old_cuts = len(stored) > 1 and bool(unknown) and (recut or stored[0].get("old_cuts", False))
    for passage in passages_of(document, record, spans):
        gap = None if passage.start in unknown else passage.gap
        vector = None if embedder else stored[passage.position].get("vector")
        yield replace(passage, gap=gap, old_cuts=old_cuts), vector


def _cut(document: Document, starts: set[int], split: Split) -> Spans:
    """Chunk anew, but never across `starts`, where the white space is only a guess."""
    try:
        return cut(document, split, starts)
    except InputError as error:
        raise InputError(f"Document {document.id!r} cannot be cut anew. {error}") from None
