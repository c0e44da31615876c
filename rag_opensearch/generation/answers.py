"""From retrieved passages to a cited answer, or an abstention."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Final, get_args

import numpy as np

from rag_opensearch.calibration import Calibration
from rag_opensearch.generation.evidence import cite, respelled, shares_a_word
from rag_opensearch.generation.merging import merged
from rag_opensearch.generation.rivals import dissenting, rivals
from rag_opensearch.generation.sequence import rag_sequence
from rag_opensearch.generation.signals import cited_hit, signals_of, unanswerable
from rag_opensearch.generation.sources import Candidate, Source
from rag_opensearch.generation.spans import token_spans
from rag_opensearch.generation.steps import Steps, run, together
from rag_opensearch.generation.token import rag_token
from rag_opensearch.models.language import LanguageModel
from rag_opensearch.settings import Decoding
from rag_opensearch.types import (
    Alternative,
    Answer,
    Baseline,
    Citation,
    Hit,
    Mode,
    Retrieved,
    Tokens,
    WeighedPassage,
)
from rag_opensearch.words import contains

# One wording whether the fact is forbidden, absent, or the index is empty for this reader.
NOTHING_RELEVANT: Final = "No passage that you may see is relevant to this question."
UNSUPPORTED: Final = "No passage that you may see supports an answer to this question."
_MAX_ALTERNATIVES: Final = 5
# A passage stands behind an alternative only if the generator took it from there.
_MIN_SOURCE_POSTERIOR: Final = 0.25


def answer_all(
    generator: LanguageModel, batch: Sequence[Retrieved], mode: Mode | Baseline, decoding: Decoding
) -> list[Answer]:
    """The questions share the generator's passes, and the time that those take."""
    began = time.perf_counter()
    if mode in get_args(Baseline):
        decoding = replace(decoding, abstain=False, calibrated=False)
    answers = run(generator, together([answering(generator, one, mode, decoding) for one in batch]))
    seconds = (time.perf_counter() - began) / len(batch)
    return [timed(answer, one, seconds) for answer, one in zip(answers, batch, strict=True)]


def answering(
    generator: LanguageModel, retrieved: Retrieved, mode: Mode | Baseline, decoding: Decoding
) -> Steps[Answer]:
    irrelevant = decoding.abstain and retrieved.relevant is False
    if mode != "no-retrieval" and (irrelevant or not retrieved.hits):
        return _abstention(NOTHING_RELEVANT)
    method, decoding = generator.plan(mode, decoding)
    question, rules = retrieved.question, generator.rules_for(decoding)
    calibration = _calibration(generator, retrieved) if decoding.calibrated else None
    if calibration and calibration.temperature != 1:
        retrieved = tempered(retrieved, calibration.temperature)
    readings = {
        Source(generator.prompt(question, [(h.title, h.text) for h in shown]), prior, rules): shown
        for shown, prior in _readings(retrieved, mode)
    }
    sources = list(readings)
    decode = rag_token if method == "token" else rag_sequence

    def spell(tokens: Tokens) -> str:
        return respelled(generator.text(tokens), retrieved.hits)

    def support(tokens: Tokens, weighed: Iterable[tuple[Hit, float | None]]) -> list[Citation]:
        # Where no reranker has judged relevance, a passage must at least touch the question.
        judged = retrieved.relevant is not None
        usable = [
            (hit, posterior)
            for hit, posterior in weighed
            if posterior is not None and (judged or shares_a_word(question, hit))
        ]
        return cite(question, spell(tokens), usable)

    while True:
        candidates = merged((yield from decode(sources, rules, decoding)), spell)
        # RAG-Token's search has its own order, which is not that of whole answers' probability.
        winner, *others = candidates if method == "token" else _likeliest(candidates)
        passages = _weighed(readings, winner)
        citations = support(winner.tokens, [(each.hit, each.posterior) for each in passages])
        # An unread passage cannot have changed the answer, but it may be the one that says it.
        saying = (
            index
            for index, each in enumerate(passages)
            if each.posterior is None and support(winner.tokens, [(each.hit, 1.0)])
        )
        if citations or (index := next(saying, None)) is None:
            break
        sources = list(readings)[: index + 1]
        decoding = replace(decoding, prior_mass=1, stop_early=False)

    if decoding.abstain and not citations:
        return _abstention(UNSUPPORTED)
    text, probability = spell(winner.tokens), _probability(winner)
    if decoding.calibrated:
        unheard = yield from rivals(list(readings), dissenting(passages, text))
        others = merged([winner, *others, *unheard], spell)[1:]

    def sources_of(other: Candidate) -> list[Citation]:
        # Neither a longer form of the answer nor a second guess from its passage disagrees.
        if contains(text, spell(other.tokens)) or contains(spell(other.tokens), text):
            return []
        own = cited_hit(passages, citations)
        used = [(e.hit, e.posterior or 0.0) for e in _weighed(readings, other) if e.hit is not own]
        return support(other.tokens, [pair for pair in used if pair[1] >= _MIN_SOURCE_POSTERIOR])

    alternatives = _alternatives(others, spell, sources_of)
    confidence, signals = probability, {}
    if calibration:
        hit = cited_hit(passages, citations)
        signals = signals_of(text, probability, passages, hit.score if calibration.reranker else 0)
        signals["unanswerable"] = yield from unanswerable(generator, question, hit)
        confidence = min(calibration.confidence(signals), _share(probability, alternatives))
    usual = calibration.threshold if calibration else 0.0
    least = usual if decoding.threshold is None else decoding.threshold
    if decoding.abstain and confidence < least:
        return _abstention(UNSUPPORTED)

    return Answer(
        text=text,
        abstained=False,
        reason=None,
        confidence=confidence,
        citations=citations,
        alternatives=alternatives,
        passages=passages,
        spans=token_spans(text, winner, generator.text),
        unread_mass=math.fsum(each.prior for each in passages if each.posterior is None),
        probability=probability,
        signals=signals,
        method=method,
    )


def _share(probability: float, alternatives: Sequence[Alternative]) -> float:
    """Where passages disagree, an answer is no surer than its share of what they say."""
    against = math.fsum(each.probability for each in alternatives if each.citations)
    return probability / (probability + against) if against else 1.0


def _calibration(generator: LanguageModel, retrieved: Retrieved) -> Calibration | None:
    return next((each for each in retrieved.calibrations if each.generator == generator.name), None)


def tempered(retrieved: Retrieved, temperature: float) -> Retrieved:
    scaled = np.array(retrieved.log_prior) / temperature
    return replace(retrieved, log_prior=(scaled - np.logaddexp.reduce(scaled)).tolist())


def _readings(retrieved: Retrieved, mode: Mode | Baseline) -> list[tuple[list[Hit], float]]:
    """The passages of each prompt and its log prior, in order of prior."""
    pairs = sorted(zip(retrieved.hits, retrieved.log_prior, strict=True), key=lambda pair: -pair[1])
    if mode in get_args(Mode):
        return [([hit], log_prior) for hit, log_prior in pairs]
    count = {"no-retrieval": 0, "top-passage": 1, "one-prompt": len(pairs)}[mode]
    return [([hit for hit, _ in pairs[:count]], 0.0)]


def _weighed(readings: dict[Source, list[Hit]], winner: Candidate) -> list[WeighedPassage]:
    """Passages that share one prompt share its weight."""
    return [
        WeighedPassage(
            hit, source.prior / len(shown), None if posterior is None else posterior / len(shown)
        )
        for (source, shown), posterior in zip_longest(readings.items(), winner.posterior.tolist())
        for hit in shown
    ]


def _abstention(reason: str) -> Answer:
    return Answer(text=None, abstained=True, reason=reason, confidence=0.0)


def timed(answer: Answer, retrieved: Retrieved, generating: float) -> Answer:
    stages = {**retrieved.timings, "generate": generating}
    return replace(answer, timings={**stages, "total": sum(stages.values())})


def _probability(candidate: Candidate) -> float:
    return min(float(np.exp(candidate.log_probability)), 1.0)


def _likeliest(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.log_probability)


def _alternatives(
    candidates: Sequence[Candidate],
    spell: Callable[[Tokens], str],
    sources_of: Callable[[Candidate], list[Citation]],
) -> list[Alternative]:
    spelt = [each for each in _likeliest(candidates) if spell(each.tokens)][:_MAX_ALTERNATIVES]
    return [Alternative(spell(each.tokens), _probability(each), sources_of(each)) for each in spelt]
