"""Dense, BM25 and hybrid search, and the prior over what they find."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from rag_opensearch.acl import Asker
from rag_opensearch.batch import this_thread
from rag_opensearch.errors import InputError, check_choice, check_count, check_text
from rag_opensearch.models.protocols import Encoder, Reranker
from rag_opensearch.retrieval import ranking
from rag_opensearch.retrieval.exact import holders_first
from rag_opensearch.retrieval.long_documents import with_best_passages
from rag_opensearch.retrieval.merging import among_best, merge_dense, merge_lexical
from rag_opensearch.retrieval.planted import without_orders
from rag_opensearch.retrieval.ranking import RERANK_MARGIN, Reranking, fuse, log_softmax
from rag_opensearch.retrieval.typos import corrected
from rag_opensearch.settings import MAX_K, MAX_QUESTION_LENGTH, MAX_TURN_LENGTH, MAX_TURNS
from rag_opensearch.store import Store
from rag_opensearch.store.permissions import check_asker
from rag_opensearch.store.search import Found
from rag_opensearch.tracing import Timings, stage
from rag_opensearch.types import Hit, Request, Retrieval, Retrieved, Turn

CANDIDATES: Final = 20
"""How many hits each leg of a hybrid search brings to the fusion, at least."""
PER_DIRECTION: Final = 20


def check_question(question: str, what: str = "question") -> None:
    check_text(question, f"The {what}")
    if len(question) > MAX_QUESTION_LENGTH:
        raise InputError(
            f"The {what} has {len(question):,} characters; the limit is "
            f"{MAX_QUESTION_LENGTH:,}. Shorten it."
        )
    if not question.strip():
        raise InputError(f"The {what} is empty. Write something.")


def check_request(request: Request) -> None:
    check_question(request.question)
    check_asker(request.asker)
    check_count(request.k, "k", MAX_K)
    check_choice(request.retrieval, Retrieval, "retrieval")
    check_history(request.history)
    if not isinstance(request.second_hop, bool):
        raise InputError("`second_hop` must be True or False.")


@dataclass(frozen=True)
class Candidates:
    """What a search brings to the reranker."""

    hits: list[Hit]
    bonuses: ranking.Bonuses
    hints: ranking.Bonuses
    indices: int
    """How many found anything."""


@dataclass(frozen=True)
class Retriever:
    stores: Sequence[Store]
    encoders: Sequence[Encoder]
    """One for each store. BM25 alone needs none."""
    reranker: Reranker | None

    @property
    def encoder(self) -> Encoder | None:
        """The one that all the stores share, if they do. Only then do dense scores compare."""
        return self.encoders[0] if len({each.identity for each in self.encoders}) == 1 else None

    def search(self, request: Request) -> list[Hit]:
        found = self.candidates(request, {})
        if self.reranker is None:
            return found.hits[: request.k]
        reranking = Reranking(self.reranker, request.question, {}, bonuses=found.bonuses)
        return reranking.best(found.hits[: (request.k + RERANK_MARGIN) * found.indices], request.k)

    def retrieve(self, request: Request) -> Retrieved:
        timings: Timings = {}
        candidates = self.candidates(request, timings)
        found = self.weighed(request, candidates, timings)
        if ranking.is_convincing(found.hits):
            return found
        meant = corrected(request.question, candidates.hits, self.reranker)
        if meant == request.question:
            return found
        again = replace(request, question=meant)
        found = self.weighed(again, self.candidates(again, timings), timings)
        return replace(found, as_typed=request.question)

    def weighed(
        self, request: Request, found: Candidates, timings: Timings, bridge: Hit | None = None
    ) -> Retrieved:
        if self.reranker is not None:
            given = timings, bridge, found.bonuses, found.hints, found.indices
            return Reranking(self.reranker, request.question, *given).judged(found.hits, request.k)
        hits = without_orders(request.question, found.hits)[: request.k]
        if self.encoder is not None and request.retrieval == "dense":
            temperature = ranking.dense_temperature(self.encoder.unit_vectors)
            log_prior = log_softmax([hit.score for hit in hits], temperature)
        else:
            log_prior = ranking.rank_prior(len(hits))
        return Retrieved(request.question, hits, log_prior, None, timings)

    def candidates(self, request: Request, timings: Timings) -> Candidates:
        question, k, hybrid = request.question, request.k, request.retrieval == "hybrid"
        depth = max(k + RERANK_MARGIN, CANDIDATES) if hybrid else k
        each = self._search_each(request, depth, timings)
        made_by = [encoder.identity for encoder in self.encoders]
        dense = merge_dense(question, [one.dense for one in each], made_by) if made_by else []
        lexical = merge_lexical(question, [one.lexical for one in each])
        bonuses = {}
        if self.encoder is not None and self.encoder.weight:
            temperature = ranking.dense_temperature(self.encoder.unit_vectors)
            bonuses = ranking.encoder_bonuses(dense[:depth], self.encoder.weight / temperature)
        indices = sum(bool(one.dense or one.lexical) for one in each)
        if not hybrid:
            return Candidates(dense or lexical, bonuses, {}, indices)
        fused = holders_first(question, fuse(dense, lexical))
        own = [fused]
        if indices > 1:
            own = [holders_first(question, fuse(one.dense, one.lexical)) for one in each]
        # The reranker reads of each index what it would read of that one alone.
        fused = among_best(fused, own, k + RERANK_MARGIN, k + ranking.UNSURE_MARGIN)
        return Candidates(fused, bonuses, ranking.search_hints(fused, dense[:depth]), indices)

    def _search_each(self, request: Request, depth: int, timings: Timings) -> list[Found]:
        vectors = {}
        for identity, encoder in {each.identity: each for each in self.encoders}.items():
            with stage(timings, "encode"):
                (vectors[identity],) = encoder.encode_questions([request.question])

        def search(number: int) -> Found:
            identity = self.encoders[number].identity if self.encoders else None
            found = (store := self.stores[number]).search(
                request.asker,
                encoder=identity,
                vector=vectors[identity] if identity else None,
                text=None if request.retrieval == "dense" else request.question,
                k=depth,
                filter=request.filter,
            )
            whole = store.known().uses_source_vectors
            return with_best_passages(store, request, found) if whole else found

        with stage(timings, "search"):
            if (count := len(self.stores)) == 1:
                return [search(0)]
            if this_thread.member:  # Only this thread's requests are merged with its batch's.
                return _once_each(self.stores, list(map(search, range(count))))
            with ThreadPoolExecutor(count) as pool:
                return _once_each(self.stores, list(pool.map(search, range(count))))


def _once_each(stores: Sequence[Store], found: Sequence[Found]) -> list[Found]:
    """After a swap, two names can serve the same documents. The first to find one keeps it."""
    finders: dict[tuple[str, str, str], Store] = {}

    def own(store: Store, hits: list[Hit]) -> list[Hit]:
        corpus = store.known().records
        return [
            hit
            for hit in hits
            if finders.setdefault((corpus, hit.doc_id, hit.revision), store) is store
        ]

    return [
        Found(own(store, one.dense), own(store, one.lexical))
        for store, one in zip(stores, found, strict=True)
    ]


def some_passages(store: Store, asker: Asker, count: int) -> list[Hit]:
    """A sample that `asker` may see, the same each time: the nearest to seeded directions."""
    encoder, random = store.require().encoder, np.random.default_rng(0)
    found: dict[tuple[str, int], Hit] = {}
    for _ in range(4 * -(-count // PER_DIRECTION)):
        vector = random.normal(size=encoder.dimension) / np.sqrt(encoder.dimension)
        hits = store.search(asker, encoder=encoder, vector=vector, text=None, k=PER_DIRECTION)
        found |= {(hit.doc_id, hit.start): hit for hit in hits.dense}
        if len(found) >= count:
            break
    return list(found.values())[:count]


def check_history(history: object) -> None:
    if not isinstance(history, list | tuple) or not all(isinstance(t, Turn) for t in history):
        raise InputError("`history` must be a list of Turns, the oldest first.")
    if len(history) > MAX_TURNS:
        raise InputError(f"`history` has over {MAX_TURNS} turns. Send only the latest ones.")
    for turn in history:
        for text in (turn.question, "" if turn.answer is None else turn.answer):
            check_text(text, "A turn's question or answer")
            if len(text) > MAX_TURN_LENGTH:
                raise InputError(f"A turn has over {MAX_TURN_LENGTH:,} characters. Shorten it.")
