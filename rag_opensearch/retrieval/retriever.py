"""Dense, BM25 and hybrid search, and the prior over what they find."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.models.encoder import Encoder
from rag_opensearch.models.reranker import Reranker
from rag_opensearch.retrieval import prior
from rag_opensearch.retrieval.fusion import fuse
from rag_opensearch.settings import MAX_K, MAX_QUESTION_LENGTH, check_choice, check_count
from rag_opensearch.store import Store
from rag_opensearch.store.permissions import check_reader
from rag_opensearch.types import Filter, Hit, Reader, Retrieval, Retrieved, check_text

CANDIDATES: Final = 20
"""How many hits each leg of a hybrid search brings to the fusion, at least."""
RERANK_MARGIN: Final = 3
"""How many fused hits beyond k the cross-encoder reads. More find no more on nq train."""

Timings = dict[str, float]


@dataclass(frozen=True)
class Request:
    question: str
    reader: Reader
    k: int
    retrieval: Retrieval
    filter: Filter | None

    def __post_init__(self) -> None:
        check_text(self.question, "The question")
        if len(self.question) > MAX_QUESTION_LENGTH:
            raise InputError(
                f"The question has {len(self.question):,} characters; the limit is "
                f"{MAX_QUESTION_LENGTH:,}. Shorten it."
            )
        if not self.question.strip():
            raise InputError("The question is empty. Ask something.")
        check_reader(self.reader)
        check_count(self.k, "k", MAX_K)
        check_choice(self.retrieval, Retrieval, "retrieval")


@dataclass(frozen=True)
class Retriever:
    store: Store
    encoder: Encoder | None
    """BM25 alone needs none."""
    reranker: Reranker | None

    def search(self, request: Request, timings: Timings) -> list[Hit]:
        hybrid = request.retrieval == "hybrid"
        vector = None
        if self.encoder is not None:
            with _timing(timings, "encode"):
                (vector,) = self.encoder.encode_questions([request.question])
        with _timing(timings, "search"):
            found = self.store.search(
                request.reader,
                encoder=self.encoder.identity if self.encoder else None,
                vector=vector,
                text=None if request.retrieval == "dense" else request.question,
                k=max(request.k + RERANK_MARGIN, CANDIDATES) if hybrid else request.k,
                filter=request.filter,
            )
        if not hybrid:
            return found.dense or found.lexical
        hits = fuse(found.dense, found.lexical)[: request.k + RERANK_MARGIN]
        if self.reranker is not None:
            logits = _logits(self.reranker, request.question, hits, timings)
            hits = [replace(hit, score=logit) for hit, logit in zip(hits, logits, strict=True)]
        return sorted(hits, key=lambda hit: -hit.score)[: request.k]

    def retrieve(self, request: Request) -> Retrieved:
        timings: Timings = {}
        hits = self.search(request, timings)
        scores = [hit.score for hit in hits]
        relevant = None
        if self.reranker is not None:
            if request.retrieval != "hybrid":
                scores = _logits(self.reranker, request.question, hits, timings)
            log_prior = prior.softmax_prior(scores, prior.RERANKER_TEMPERATURE)
            relevant = any(score >= prior.RELEVANCE_FLOOR for score in scores)
        elif self.encoder is not None and request.retrieval == "dense":
            cosines = self.encoder.manifest.unit_vectors
            temperature = prior.COSINE_TEMPERATURE if cosines else prior.INNER_PRODUCT_TEMPERATURE
            log_prior = prior.softmax_prior(scores, temperature)
        else:
            log_prior = prior.rank_prior(len(hits))
        return Retrieved(request.question, hits, log_prior, relevant, timings)


def _logits(reranker: Reranker, question: str, hits: list[Hit], timings: Timings) -> list[float]:
    with _timing(timings, "rerank"):
        return list(map(float, reranker.score(question, [(hit.title, hit.text) for hit in hits])))


@contextmanager
def _timing(timings: Timings, stage: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    timings[stage] = time.perf_counter() - began
