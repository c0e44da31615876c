"""Dense, BM25 and hybrid search, and the prior over what they find."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.models.encoder import Encoder
from rag_opensearch.models.reranker import Reranker
from rag_opensearch.retrieval import prior
from rag_opensearch.retrieval.fusion import fuse
from rag_opensearch.retrieval.hop import bridge_of, leads
from rag_opensearch.retrieval.reranking import Reranking
from rag_opensearch.retrieval.shortlist import SHORTLIST, check_results, shortlist
from rag_opensearch.retrieval.timing import Timings, stage
from rag_opensearch.settings import MAX_K, MAX_QUESTION_LENGTH, check_choice, check_count
from rag_opensearch.softmax import log_softmax
from rag_opensearch.store import Store
from rag_opensearch.store.permissions import check_reader
from rag_opensearch.types import Document, Filter, Hit, Reader, Retrieval, Retrieved, check_text
from rag_opensearch.words import keywords

CANDIDATES: Final = 20
"""How many hits each leg of a hybrid search brings to the fusion, at least."""
RERANK_MARGIN: Final = 3
"""How many fused hits beyond k the cross-encoder reads. More find no more on nq train."""


def check_question(question: str, what: str = "question") -> None:
    check_text(question, f"The {what}")
    if len(question) > MAX_QUESTION_LENGTH:
        raise InputError(
            f"The {what} has {len(question):,} characters; the limit is "
            f"{MAX_QUESTION_LENGTH:,}. Shorten it."
        )
    if not question.strip():
        raise InputError(f"The {what} is empty. Write something.")


@dataclass(frozen=True)
class Request:
    question: str
    reader: Reader
    k: int
    retrieval: Retrieval
    filter: Filter | None

    def __post_init__(self) -> None:
        check_question(self.question)
        check_reader(self.reader)
        check_count(self.k, "k", MAX_K)
        check_choice(self.retrieval, Retrieval, "retrieval")


@dataclass(frozen=True)
class Retriever:
    store: Store
    encoder: Encoder | None
    """BM25 alone needs none."""
    reranker: Reranker | None

    def search(self, request: Request) -> list[Hit]:
        hits, lifts = self._candidates(request, {})
        if self.reranker is None:
            return hits[: request.k]
        return Reranking(self.reranker, request.question, {}, lifts=lifts).best(hits, request.k)

    def retrieve(self, request: Request) -> Retrieved:
        timings: Timings = {}
        return self._weighed(request, *self._candidates(request, timings), timings)

    def hop(self, request: Request, first: Retrieved) -> Retrieved:
        """Other passages than the first search's best, found with its best sentence's words too.

        That sentence changes only the words that are searched for, never the reader or the filter.
        """
        timings: Timings = {}
        bridge = bridge_of(first)
        if bridge is None or not (added := leads(request.question, bridge)):
            return Retrieved(request.question, [], [])
        words = f"{request.question} {bridge.text}"[:MAX_QUESTION_LENGTH]
        wider = replace(request, question=words, k=min(request.k + 1, MAX_K))
        source = first.hits[0]
        found, lifts = self._candidates(wider, timings)
        hits = [
            hit
            for hit in found
            if (hit.doc_id, hit.end) != (source.doc_id, source.end)
            and not added.isdisjoint(keywords(f"{hit.context} {hit.text}"))
        ]
        return replace(self._weighed(request, hits, lifts, timings, bridge), bridge=bridge)

    def _weighed(
        self,
        request: Request,
        hits: list[Hit],
        lifts: prior.Lifts,
        timings: Timings,
        bridge: Hit | None = None,
    ) -> Retrieved:
        if self.reranker is not None:
            reranking = Reranking(self.reranker, request.question, timings, bridge, lifts)
            return reranking.judged(hits, request.k)
        hits = hits[: request.k]
        if self.encoder is not None and request.retrieval == "dense":
            temperature = prior.dense_temperature(self.encoder.manifest.unit_vectors)
            log_prior = log_softmax([hit.score for hit in hits], temperature)
        else:
            log_prior = prior.rank_prior(len(hits))
        return Retrieved(request.question, hits, log_prior, None, timings)

    def _candidates(self, request: Request, timings: Timings) -> tuple[list[Hit], prior.Lifts]:
        hybrid = request.retrieval == "hybrid"
        vector = None
        if self.encoder is not None:
            with stage(timings, "encode"):
                (vector,) = self.encoder.encode_questions([request.question])
        with stage(timings, "search"):
            found = self.store.search(
                request.reader,
                encoder=self.encoder.identity if self.encoder else None,
                vector=vector,
                text=None if request.retrieval == "dense" else request.question,
                k=max(request.k + RERANK_MARGIN, CANDIDATES) if hybrid else request.k,
                filter=request.filter,
            )
        lifts = {}
        if self.encoder is not None and self.encoder.weight:
            temperature = prior.dense_temperature(self.encoder.manifest.unit_vectors)
            lifts = prior.lifts(found.dense, self.encoder.weight / temperature)
        if not hybrid:
            return found.dense or found.lexical, lifts
        return fuse(found.dense, found.lexical)[: request.k + RERANK_MARGIN], lifts


def rank(
    question: str, results: Sequence[Sequence[Document]], k: int, reranker: Reranker | None
) -> Retrieved:
    """The best passages of results that another search found, and their prior."""
    check_question(question)
    check_count(k, "k", MAX_K)
    check_results(results)
    timings: Timings = {}
    with stage(timings, "select"):
        hits = shortlist(question, results, max(k + RERANK_MARGIN, SHORTLIST))
    return rank_hits(question, hits, k, reranker, timings)


def rank_hits(
    question: str, hits: list[Hit], k: int, reranker: Reranker | None, timings: Timings
) -> Retrieved:
    """The best k of hits that come in their search's order, and their prior."""
    if reranker is None:
        return Retrieved(question, hits[:k], prior.rank_prior(len(hits[:k])), None, timings)
    return Reranking(reranker, question, timings).judged(hits, k)
