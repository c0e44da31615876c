"""From retrieved passages to a cited answer, or an abstention."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Final, Protocol, get_args

import numpy as np

from rag_opensearch.generation.evidence import cite, respelled, shares_a_word
from rag_opensearch.generation.sequence import rag_sequence
from rag_opensearch.generation.sources import Candidate, Source
from rag_opensearch.generation.spans import token_spans
from rag_opensearch.generation.steps import Generator, Steps, run, together
from rag_opensearch.generation.token import rag_token
from rag_opensearch.settings import Decoding, TokenRules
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

# One wording whether the fact is forbidden, absent, or the index is empty for this reader.
NOTHING_RELEVANT: Final = "No passage that you may see is relevant to this question."
UNSUPPORTED: Final = "No passage that you may see supports an answer to this question."
_MAX_ALTERNATIVES: Final = 5


class TextGenerator(Generator, Protocol):
    def prompt(self, question: str, passages: Sequence[tuple[str, str]]) -> Tokens: ...

    def text(self, tokens: Tokens) -> str: ...

    def rules_for(self, decoding: Decoding) -> TokenRules: ...


def answer_all(
    generator: TextGenerator, batch: Sequence[Retrieved], mode: Mode | Baseline, decoding: Decoding
) -> list[Answer]:
    """The questions share the generator's passes, and the time that those take."""
    began = time.perf_counter()
    if mode in get_args(Baseline):
        decoding = replace(decoding, abstain=False)
    answers = run(generator, together([answering(generator, one, mode, decoding) for one in batch]))
    seconds = (time.perf_counter() - began) / len(batch)
    return [timed(answer, one, seconds) for answer, one in zip(answers, batch, strict=True)]


def answering(
    generator: TextGenerator, retrieved: Retrieved, mode: Mode | Baseline, decoding: Decoding
) -> Steps[Answer]:
    irrelevant = decoding.abstain and retrieved.relevant is False
    if mode != "no-retrieval" and (irrelevant or not retrieved.hits):
        return _abstention(NOTHING_RELEVANT)
    question, rules = retrieved.question, generator.rules_for(decoding)
    readings = {
        Source(generator.prompt(question, [(h.title, h.text) for h in shown]), prior, rules): shown
        for shown, prior in _readings(retrieved, mode)
    }
    sources = list(readings)
    decode = rag_token if mode == "token" else rag_sequence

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
        winner, *others = yield from decode(sources, rules, decoding)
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
    text = spell(winner.tokens)
    return Answer(
        text=text,
        abstained=False,
        reason=None,
        confidence=_probability(winner),
        citations=citations,
        alternatives=_alternatives(text, others, spell),
        passages=passages,
        spans=token_spans(text, winner, generator.text),
        unread_mass=math.fsum(each.prior for each in passages if each.posterior is None),
    )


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


def _alternatives(
    answer: str, candidates: Sequence[Candidate], spell: Callable[[Tokens], str]
) -> list[Alternative]:
    probabilities: dict[str, float] = {}
    for candidate in sorted(candidates, key=_probability, reverse=True):
        if (text := spell(candidate.tokens)) not in ("", answer):
            probabilities.setdefault(text, _probability(candidate))
    return [Alternative(*entry) for entry in probabilities.items()][:_MAX_ALTERNATIVES]
