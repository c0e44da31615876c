"""The cross-encoder's order, and its verdict on what a question's passages are worth."""

from dataclasses import dataclass, field, replace
from typing import Final

from rag_opensearch.models.reranker import Reranker
from rag_opensearch.retrieval import prior
from rag_opensearch.retrieval.shortlist import bm25
from rag_opensearch.retrieval.timing import Timings, stage
from rag_opensearch.sentences import sentence_spans
from rag_opensearch.softmax import log_softmax
from rag_opensearch.types import Hit, Retrieved
from rag_opensearch.words import keywords

# With a logit this high among the passages, none is read again.
_CONVINCING: Final = 4.0
_SECOND_CHANCES: Final = 3
_LEAD_IN_CHARACTERS: Final = 120


@dataclass(frozen=True)
class Reranking:
    reranker: Reranker
    question: str
    timings: Timings
    bridge: Hit | None = None
    """It goes before each passage, as it will for the generator."""
    lifts: prior.Lifts = field(default_factory=dict)

    def best(self, hits: list[Hit], k: int) -> list[Hit]:
        return [replace(hit, score=self._lifted(hit)) for hit in self._top(self._scored(hits), k)]

    def judged(self, hits: list[Hit], k: int) -> Retrieved:
        """The best k of the hits, which come in their search's order, and their prior."""
        hits = self._scored(hits)
        if all(hit.score < _CONVINCING for hit in hits):
            hits[:_SECOND_CHANCES] = map(self._read_again, hits[:_SECOND_CHANCES])
        relevant = any(hit.score >= prior.RELEVANCE_FLOOR for hit in hits)
        hits = self._top(hits, k)
        log_prior = log_softmax(list(map(self._lifted, hits)), prior.RERANKER_TEMPERATURE)
        return Retrieved(self.question, hits, log_prior, relevant, self.timings)

    def _read_again(self, hit: Hit) -> Hit:
        """A cross-encoder judges a passage by its opening, and misses a fact after other topics.

        Only a rejected passage is cut: cutting the others loses answers on nq train.
        """
        if hit.score >= prior.RELEVANCE_FLOOR or not (start := self._lead_in(hit.text)):
            return hit
        (tail,) = self._scored([replace(hit, text=hit.text[start:], start=hit.start + start)])
        return tail if tail.score >= prior.RELEVANCE_FLOOR else hit

    def _lead_in(self, text: str) -> int:
        """The start of a sentence shortly before the one that shares most with the question."""
        spans = sentence_spans(text)
        scores = bm25(keywords(self.question), [keywords(text[a:b]) for a, b in spans])
        if not any(scores):
            return 0
        best, _ = spans[scores.index(max(scores))]
        return next(start for start, _ in spans if best - start <= _LEAD_IN_CHARACTERS)

    def _scored(self, hits: list[Hit]) -> list[Hit]:
        lead = f"{self.bridge.text} " if self.bridge else ""
        with stage(self.timings, "rerank"):
            logits = self.reranker.score(self.question, [(h.context, lead + h.text) for h in hits])
        return [replace(hit, score=float(logit)) for hit, logit in zip(hits, logits, strict=True)]

    def _lifted(self, hit: Hit) -> float:
        return hit.score + self.lifts.get((hit.doc_id, hit.end), 0.0)

    def _top(self, hits: list[Hit], k: int) -> list[Hit]:
        return sorted(hits, key=lambda hit: -self._lifted(hit))[:k]
