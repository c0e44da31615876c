"""An example's passages from the live index, and which of them the generator is to read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import NotFoundError
from rag_opensearch.evaluation.metrics import contains
from rag_opensearch.retrieval.fusion import fuse
from rag_opensearch.store import Store
from rag_opensearch.types import Acl, EncoderIdentity, Filter, Hit, Reader, Retrieval


@dataclass(frozen=True)
class Candidates:
    hits: list[Hit]
    """In the order of the fused searches."""
    vectors: NDArray[np.float32]
    """Each hit's, as the index holds it."""
    dense: list[Hit]

    def holding(self, answers: Sequence[str]) -> list[int]:
        texts = enumerate(hit.text for hit in self.hits)
        return [n for n, text in texts if any(contains(text, answer) for answer in answers)]

    def to_read(self, holding: Sequence[int], k: int) -> list[int]:
        """The best k, but up to half of them are the best that have the answer's words.

        An unread passage adds nothing to p(y|x), so this picks the terms that matter most. Without
        it, a passage that ranks low could never earn a higher rank.
        """
        return sorted([*dict.fromkeys([*holding[: (k + 1) // 2], *range(len(self.hits))])][:k])


@dataclass
class Finder:
    store: Store
    reader: Reader
    encoder: EncoderIdentity
    retrieval: Retrieval
    count: int
    filter: Filter | None

    def find(self, question: str, vector: NDArray[np.float32] | None) -> Candidates:
        found = self.store.search(
            self.reader,
            encoder=self.encoder,
            vector=vector,
            text=None if self.retrieval == "dense" else question,
            k=self.count,
            filter=self.filter,
            with_vectors=True,
        )
        hits = fuse(found.dense, found.lexical)
        hits = [hit for hit in hits if (hit.doc_id, hit.start) in found.vectors]
        vectors = np.array([found.vectors[hit.doc_id, hit.start] for hit in hits], np.float32)
        return Candidates(hits, vectors, found.dense)

    def acl(self, doc_id: str) -> Acl:
        try:
            return self.store.acl(doc_id)
        except NotFoundError:  # It was deleted just now, so nobody may see it.
            return Acl()
