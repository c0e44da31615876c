"""Ranks a question's hits, and gives the prior p(z|x): a softmax over the visible passages."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np

from rag_opensearch.errors import ModelError
from rag_opensearch.languages import share_held
from rag_opensearch.models.protocols import Passages, Reranker, reads
from rag_opensearch.retrieval.checkboxes import as_chosen
from rag_opensearch.retrieval.exact import as_spelt, rescored
from rag_opensearch.retrieval.planted import without_echoes, without_orders
from rag_opensearch.text import keywords, sentence_spans, without_markup
from rag_opensearch.tracing import Timings, stage
from rag_opensearch.types import DocumentKey, Hit, Retrieved
from rag_opensearch.values import values_in

RERANK_MARGIN: Final = 3
"""How many fused hits beyond k the cross-encoder reads. More find no more on nq train."""
UNSURE_MARGIN: Final = 7
"""The same, if none of those is convincing."""
RERANKER_TEMPERATURE: Final = 1.0
QUOTED: Final = 3
"""How many of the best passages a long answer can start in."""
# Cosines lie so close together that their plain softmax is nearly flat.
COSINE_TEMPERATURE: Final = 0.02
# The paper's prior.
INNER_PRODUCT_TEMPERATURE: Final = 1.0
# A question whose best reranker logit is below this has no relevant passage.
RELEVANCE_FLOOR: Final = -2.0
# Everyday wording can put the right passage far below that. Text on another subject is below this.
UNRELATED: Final = -10.5
# A newer passage in other words than the question's can score this low, and still outdate the best.
MAY_DISAGREE: Final = -6.0
# The customary 60 suits long lists. In short ones it lets anything that both searches found
# bury the other's best hit, such as BM25's exact match of a part number.
_RANK_CONSTANT: Final = 2
_K1, _B = 1.2, 0.75
# With a logit this high among the passages, none is read again and no typo is looked for.
_CONVINCING: Final = 4.0
# In logits. If the last of k is this far behind, the search has run out of relevant passages: on
# 320 train questions, those after its first k + 1 then never had over 2% of the prior.
_FAR_BEHIND: Final = 8.0
_FUSED_HINT, _DENSE_HINT = 4.0, 3.0
# Copies of one text score within this many logits.
_ALIKE: Final = 4.0
# The logits of a passage that has none, and all, of the words of a question in another script.
_NONE_HELD, _ALL_HELD = -11.0, 5.0
_SECOND_CHANCES: Final = 3
_LEAD_IN_CHARACTERS: Final = 120
Bonuses = dict[tuple[DocumentKey, int], float]
"""What is added to the reranker's logit, by a passage's document and end."""


@dataclass(frozen=True)
class Reranking:
    """The cross-encoder's order, and whether it finds any passage relevant."""

    reranker: Reranker
    question: str
    timings: Timings
    bridge: Hit | None = None
    """It goes before each passage, as it will for the generator."""
    bonuses: Bonuses = field(default_factory=dict)
    hints: Bonuses = field(default_factory=dict)
    """The search's own opinion. It counts, and more hits are read, where none is convincing."""
    indices: int = 1
    """How many the hits come from. As many more are read, so that none crowds another out."""

    def best(self, hits: list[Hit], k: int) -> list[Hit]:
        hits = rescored(self.question, self._scored(hits), RELEVANCE_FLOOR)
        return [replace(hit, score=self._with_bonus(hit)) for hit in self._top(hits, k)]

    def judged(self, hits: list[Hit], k: int) -> Retrieved:
        """The best k of the hits, which come in their search's order, and their prior."""
        hits = without_orders(self.question, hits)
        at_first = (k + RERANK_MARGIN) * self.indices if self.hints else len(hits)
        early = self._scored(hits[: k + 1]) if self._may_stop(hits[k + 1 : at_first]) else []
        if is_convincing(early):
            found = self._weighed(early, k)
            if found.log_prior[0] - found.log_prior[-1] >= _FAR_BEHIND:
                return found
        hits, rest = early + self._scored(hits[len(early) : at_first]), hits[at_first:]
        if is_convincing(hits):
            if _may_be_copies(self._top(hits, k)):
                hits += self._scored(rest)
            return self._weighed(hits, k)
        hits[:_SECOND_CHANCES] = self._read_again(hits[:_SECOND_CHANCES])
        bonuses = {key: hint + self.bonuses.get(key, 0.0) for key, hint in self.hints.items()}
        unsure = replace(self, bonuses=self.bonuses | bonuses)
        return unsure._weighed(hits + self._scored(rest), k)

    def _may_stop(self, later: list[Hit]) -> bool:
        """Whether these can be left unread. A date or an exact value can outweigh any score."""
        is_ordered = bool(self.hints) and self.indices == 1 and not self.bonuses
        return is_ordered and not values_in(self.question) and not any(h.updated for h in later)

    def _weighed(self, hits: list[Hit], k: int) -> Retrieved:
        hits = rescored(self.question, hits, RELEVANCE_FLOOR)
        relevant = any(hit.score >= RELEVANCE_FLOOR for hit in hits)
        hits = _with_a_newer(self._top(hits, len(hits)), k)
        scores = list(map(self._with_bonus, hits))
        hits, scores = without_echoes(self.question, hits, scores, self._logits)
        log_prior = log_softmax(scores, RERANKER_TEMPERATURE)
        return Retrieved(self.question, hits, log_prior, relevant, self.timings)

    def _read_again(self, hits: list[Hit]) -> list[Hit]:
        """A cross-encoder judges a passage by its opening, and misses a fact after other topics.

        Only a rejected passage is cut: cutting the others loses answers on nq train.
        """
        tails = {
            at: replace(hit, text=hit.text[start:], start=hit.start + start)
            for at, hit in enumerate(hits)
            if hit.score < RELEVANCE_FLOOR and (start := self._lead_in(hit.text))
        }
        scored = zip(tails, self._scored([*tails.values()]), strict=True)
        better = {at: tail for at, tail in scored if tail.score >= RELEVANCE_FLOOR}
        return [better.get(at, hit) for at, hit in enumerate(hits)]

    def _lead_in(self, text: str) -> int:
        """The start of a sentence shortly before the one that shares most with the question."""
        if not (best := nearest_sentence(self.question, text)):
            return 0
        return next(at for at, _ in sentence_spans(text) if best[0] - at <= _LEAD_IN_CHARACTERS)

    def _scored(self, hits: list[Hit]) -> list[Hit]:
        if not hits:
            return []
        asked = replace(self, question=as_spelt(self.question, hits))
        scores = asked._logits([(hit.context, as_chosen(self.question, hit.text)) for hit in hits])
        return [replace(hit, score=score) for hit, score in zip(hits, scores, strict=True)]

    def _logits(self, passages: Passages) -> list[float]:
        lead = f"{self.bridge.text} " if self.bridge else ""
        with stage(self.timings, "rerank"):
            led = [(context, lead + text) for context, text in passages]
            return logits(self.reranker, self.question, led)

    def _with_bonus(self, hit: Hit) -> float:
        return hit.score + self.bonuses.get((hit.document, hit.end), 0.0)

    def _top(self, hits: list[Hit], k: int) -> list[Hit]:
        return sorted(hits, key=lambda hit: -self._with_bonus(hit))[:k]


def is_convincing(hits: Sequence[Hit]) -> bool:
    return any(hit.score >= _CONVINCING for hit in hits)


def _may_be_copies(best: Sequence[Hit]) -> bool:
    return len(best) > 1 and all(h.updated and h.score >= best[0].score - _ALIKE for h in best)


def _with_a_newer(ranked: list[Hit], k: int) -> list[Hit]:
    """The best k. Copies of an old text must not crowd out the one that may have replaced it."""
    if _may_be_copies(best := ranked[:k]):
        latest = max(hit.updated or "" for hit in best)
        for hit in ranked[k:]:
            if (hit.updated or "") > latest and hit.score >= MAY_DISAGREE:
                return [*best[:-1], hit]
    return best


def logits(reranker: Reranker | None, question: str, passages: Passages) -> list[float]:
    """The reranker's scores. Where it lacks the script, the words that they share decide."""
    plain = [(context, without_markup(text)) for context, text in passages]
    readable = plain if reads(reranker, question) else []
    known = [each for each in readable if reads(reranker, each[1])]
    scores: dict[tuple[str, str], float] = {}
    if reranker and known:
        found = np.asarray(reranker.score(question, known), float)
        if found.shape != (len(known),) or not np.isfinite(found).all():
            raise ModelError(f"{reranker.name} must give one finite score for each passage.")
        scores = dict(zip(known, found.tolist(), strict=True))
    return [
        scores[each]
        if each in scores
        else _NONE_HELD + (_ALL_HELD - _NONE_HELD) * share_held(question, " ".join(each))
        for each in plain
    ]


def rank_hits(
    question: str, hits: list[Hit], k: int, reranker: Reranker | None, timings: Timings
) -> Retrieved:
    """The best k of hits that come in their search's order, and their prior."""
    if reranker is None:
        hits = without_orders(question, hits)[:k]
        return Retrieved(question, hits, rank_prior(len(hits)), None, timings)
    return Reranking(reranker, question, timings).judged(hits, k)


def log_softmax(scores: Sequence[float], temperature: float) -> list[float]:
    scaled = np.array(scores, np.float64) / temperature
    return [float(value) for value in scaled - np.logaddexp.reduce(scaled)]


def dense_temperature(unit_vectors: bool) -> float:
    return COSINE_TEMPERATURE if unit_vectors else INNER_PRODUCT_TEMPERATURE


def encoder_bonuses(dense: Sequence[Hit], scale: float) -> Bonuses:
    """What a trained encoder adds to each logit, or the reranker would undo what it learnt.

    A passage that only BM25 found gets none, like the last that the encoder found.
    """
    return {(hit.document, hit.end): scale * (hit.score - dense[-1].score) for hit in dense}


def search_hints(fused: Sequence[Hit], dense: Sequence[Hit]) -> Bonuses:
    """In logits, by the fused score and the place between the last and the best similarity.

    Everyday wording misleads a reranker more than an encoder. Tuned on three sets' train questions.
    """
    spread = dense[0].score - dense[-1].score if dense else 0.0
    near = encoder_bonuses(dense, _DENSE_HINT / spread) if spread > 0 else {}
    keyed = {(hit.document, hit.end): hit.score for hit in fused}
    return {key: _FUSED_HINT * score + near.get(key, 0.0) for key, score in keyed.items()}


def rank_prior(count: int) -> list[float]:
    """log p(z|x) in proportion to 1 / rank², for rankings whose scores say nothing more."""
    return log_softmax([-2 * float(np.log(rank)) for rank in range(1, count + 1)], 1.0)


def fuse(*rankings: Sequence[Hit]) -> list[Hit]:
    """Reciprocal rank fusion (Cormack et al. 2009). A tie goes to the earlier ranking."""
    fused: dict[tuple[DocumentKey, int], Hit] = {}
    for ranking in rankings:
        for rank, hit in enumerate(ranking, start=1):
            key = (hit.document, hit.start)
            so_far = fused[key].score if key in fused else 0.0
            fused[key] = replace(hit, score=so_far + 1 / (_RANK_CONSTANT + rank))
    return sorted(fused.values(), key=lambda hit: -hit.score)


def bm25(question: list[str], texts: Sequence[list[str]]) -> list[float]:
    """Robertson and Zaragoza's BM25, with the statistics of these texts alone."""
    asked = set(question)
    counts = [Counter(term for term in each if term in asked) for each in texts]
    holding = Counter(term for each in counts for term in each)
    rarity = {term: math.log1p((len(texts) - n + 0.5) / (n + 0.5)) for term, n in holding.items()}
    mean_length = sum(map(len, texts)) / max(len(texts), 1)
    return [
        sum(
            rarity[term] * n * (_K1 + 1) / (n + _K1 * (1 - _B + _B * len(each) / mean_length))
            for term, n in found.items()
        )
        for each, found in zip(texts, counts, strict=True)
    ]


def nearest_sentence(question: str, text: str) -> tuple[int, int] | None:
    """The span of the sentence that shares most with the question, if any shares a word."""
    spans = sentence_spans(text)
    scores = bm25(keywords(question), [keywords(text[start:end]) for start, end in spans])
    return spans[scores.index(max(scores))] if any(scores) else None
