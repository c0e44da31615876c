"""Dense, BM25 and hybrid search, and the prior over what they find."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from rag_opensearch.acl import Asker
from rag_opensearch.errors import InputError, check_choice, check_count, check_text
from rag_opensearch.models.onnx.encoders import Encoder, Reranker
from rag_opensearch.retrieval import ranking
from rag_opensearch.retrieval.external_hits import SHORTLIST, check_results, shortlist
from rag_opensearch.retrieval.ranking import Reranking, Timings, bm25, fuse, log_softmax, stage
from rag_opensearch.settings import MAX_K, MAX_QUESTION_LENGTH
from rag_opensearch.store import Store
from rag_opensearch.store.permissions import check_asker
from rag_opensearch.text import keywords, names_in, numbers, sentence_spans
from rag_opensearch.types import Document, Filter, Hit, Retrieval, Retrieved

# ~ A second search, for a question whose first passages only point to the answer.


_MAX_BRIDGE_CHARACTERS: Final = 400


def bridge_of(first: Retrieved) -> Hit | None:
    """The best passage's sentence that shares most with the question, if any shares a word."""
    for hit in first.hits[:1]:
        spans = sentence_spans(hit.text)
        scores = bm25(keywords(first.question), [keywords(hit.text[a:b]) for a, b in spans])
        if any(scores):
            start, end = spans[scores.index(max(scores))]
            return hit.part(start, min(end, start + _MAX_BRIDGE_CHARACTERS))
    return None


def leads(question: str, bridge: Hit) -> set[str]:
    """The names and numbers that the bridge adds. A passage with none of them does not follow."""
    return (names_in(f"- {bridge.text}") | numbers(bridge.text)) - set(keywords(question))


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
    reader: Asker
    k: int
    retrieval: Retrieval
    filter: Filter | None

    def __post_init__(self) -> None:
        check_question(self.question)
        check_asker(self.reader)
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
        lifts: ranking.Lifts,
        timings: Timings,
        bridge: Hit | None = None,
    ) -> Retrieved:
        if self.reranker is not None:
            reranking = Reranking(self.reranker, request.question, timings, bridge, lifts)
            return reranking.judged(hits, request.k)
        hits = hits[: request.k]
        if self.encoder is not None and request.retrieval == "dense":
            temperature = ranking.dense_temperature(self.encoder.manifest.unit_vectors)
            log_prior = log_softmax([hit.score for hit in hits], temperature)
        else:
            log_prior = ranking.rank_prior(len(hits))
        return Retrieved(request.question, hits, log_prior, None, timings)

    def _candidates(self, request: Request, timings: Timings) -> tuple[list[Hit], ranking.Lifts]:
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
            temperature = ranking.dense_temperature(self.encoder.manifest.unit_vectors)
            lifts = ranking.lifts(found.dense, self.encoder.weight / temperature)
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
        return Retrieved(question, hits[:k], ranking.rank_prior(len(hits[:k])), None, timings)
    return Reranking(reranker, question, timings).judged(hits, k)


# ~ Passages at random, through the same permission checks as any search.


PER_DIRECTION: Final = 20


def some_passages(store: Store, reader: Asker, count: int) -> list[Hit]:
    """Up to `count`, and the same each time: those nearest to seeded random directions."""
    encoder, random = store.require().encoder, np.random.default_rng(0)
    found: dict[tuple[str, int], Hit] = {}
    for _ in range(4 * -(-count // PER_DIRECTION)):
        vector = random.normal(size=encoder.dimension) / np.sqrt(encoder.dimension)
        hits = store.search(reader, encoder=encoder, vector=vector, text=None, k=PER_DIRECTION)
        found |= {(hit.doc_id, hit.start): hit for hit in hits.dense}
        if len(found) >= count:
            break
    return list(found.values())[:count]
