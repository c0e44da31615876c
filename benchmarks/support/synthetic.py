"""Seeded, clustered unit vectors, made block by block so that any number takes little memory."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rag_opensearch import Principal
from rag_opensearch.ingest import pipeline
from rag_opensearch.settings import Chunking, IndexSettings
from rag_opensearch.store import Store
from rag_opensearch.types import EncodedDocument, EncoderIdentity, IngestProgress, IngestReport

CLUSTERS = 100
BLOCK = 1000
K = 10
# Keep the random streams apart.
CENTRES, PASSAGES, QUERIES = range(3)

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Block:
    """Passages by number, each with a draw from 0 to 1 to decide its permissions."""

    numbers: NDArray[np.int64]
    clusters: NDArray[np.int64]
    draws: NDArray[np.float64]
    vectors: Vectors


class Space:
    """Stands where an encoder would. It has no model, and takes next to no time."""

    def __init__(self, dimension: int) -> None:
        self.identity = EncoderIdentity("synthetic", f"synthetic-{dimension}", dimension)
        self._centres = np.random.default_rng(CENTRES).normal(size=(CLUSTERS, dimension))

    def blocks(self, count: int) -> Iterator[Block]:
        for start in range(0, count, BLOCK):
            random = np.random.default_rng([PASSAGES, start])
            numbers = np.arange(start, min(start + BLOCK, count))
            clusters = random.integers(CLUSTERS, size=len(numbers))
            yield Block(
                numbers, clusters, random.random(len(numbers)), self._near(clusters, random)
            )

    def queries(self, count: int, seed: int, clusters: range = range(CLUSTERS)) -> Vectors:
        random = np.random.default_rng([QUERIES, seed])
        return self._near(random.choice(clusters, count), random)

    def encode_passages(self, passages: Sequence[tuple[str, str]], /) -> Vectors:
        return self.queries(len(passages), zlib.crc32(repr(passages).encode()))

    def store(
        self,
        store: Store,
        documents: Iterable[EncodedDocument],
        settings: IndexSettings | None = None,
        progress: IngestProgress | None = None,
    ) -> IngestReport:
        store.create(self.identity, Chunking(), settings)
        return pipeline.Ingestion.with_encoder(store, self, whole_text).store(documents, progress)

    def search(self, store: Store, who: Principal, query: Vectors) -> list[str]:
        found = store.search(who, encoder=self.identity, vector=query, text=None, k=K)
        return [hit.doc_id for hit in found.dense]

    def _near(self, clusters: NDArray[np.int64], random: np.random.Generator) -> Vectors:
        """The noise is as long as the centre, so two of a cluster have a cosine of about 0.5."""
        centres = self._centres[clusters]
        vectors = centres + random.normal(size=centres.shape)
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def whole_text(_title: str, text: str) -> list[tuple[int, int]]:
    """A chunker that makes one passage of each document."""
    return [(0, len(text))]


def nearest(queries: Vectors, parts: Iterable[tuple[NDArray[np.int64], Vectors]]) -> list[set[str]]:
    """Exact search: for each query, the best K of the numbered vectors in `parts`."""
    scores = np.empty((len(queries), 0), np.float32)
    best = np.empty((len(queries), 0), np.int64)
    for numbers, vectors in parts:
        scores = np.hstack([scores, queries @ vectors.T])
        best = np.hstack([best, np.broadcast_to(numbers, (len(queries), len(numbers)))])
        if best.shape[1] > K:
            kept = np.argpartition(-scores, K, axis=1)[:, :K]
            scores, best = (np.take_along_axis(each, kept, 1) for each in (scores, best))
    return [set(map(str, row)) for row in best]


def recall(found: Iterable[Iterable[str]], best: Iterable[set[str]]) -> float:
    pairs = zip(found, best, strict=True)
    return float(np.mean([len(truth.intersection(ids)) / len(truth) for ids, truth in pairs]))
