"""From retrieved passages to a cited answer, or an abstention."""

import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Final, Protocol, get_args

import numpy as np

from rag_opensearch.generation.evidence import cite, respelled
from rag_opensearch.generation.sequence import rag_sequence
from rag_opensearch.generation.sources import Candidate, Source
from rag_opensearch.generation.steps import Generator, Steps, run, together
from rag_opensearch.generation.token import rag_token
from rag_opensearch.settings import Decoding, TokenRules
from rag_opensearch.types import (
    Alternative,
    Answer,
    Baseline,
    Mode,
    Retrieved,
    Span,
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
    answers = run(generator, together([_answer(generator, one, mode, decoding) for one in batch]))
    seconds = (time.perf_counter() - began) / len(batch)
    return [
        _timed(answer, {**retrieved.timings, "generate": seconds})
        for answer, retrieved in zip(answers, batch, strict=True)
    ]


def _answer(
    generator: TextGenerator, retrieved: Retrieved, mode: Mode | Baseline, decoding: Decoding
) -> Steps[Answer]:
    question = retrieved.question
    order = np.argsort(np.negative(retrieved.log_prior), kind="stable")
    hits, log_prior = [retrieved.hits[i] for i in order], [retrieved.log_prior[i] for i in order]
    if mode != "no-retrieval" and (not hits or (decoding.abstain and not retrieved.relevant)):
        return _abstention(NOTHING_RELEVANT)
    if mode == "sequence" or mode == "token":
        readings = [[hit] for hit in hits]
    else:
        hits = {"no-retrieval": [], "top-passage": hits[:1], "one-prompt": hits}[mode]
        readings, log_prior = [hits], [0.0]

    rules = generator.rules_for(decoding)
    sources = [
        Source(generator.prompt(question, [(hit.title, hit.text) for hit in shown]), prior, rules)
        for shown, prior in zip(readings, log_prior, strict=True)
    ]
    decode = rag_token if mode == "token" else rag_sequence
    winner, *others = yield from decode(sources, rules, decoding)

    # Passages that share one prompt share its weight.
    passages = [
        WeighedPassage(
            hit,
            source.prior / len(shown),
            float(winner.posterior[index]) / len(shown) if index < len(winner.posterior) else None,
        )
        for index, (source, shown) in enumerate(zip(sources, readings, strict=True))
        for hit in shown
    ]
    read = [
        (passage.hit, passage.posterior) for passage in passages if passage.posterior is not None
    ]

    def spell(tokens: Tokens) -> str:
        return respelled(generator.text(tokens), [hit for hit, _ in read])

    text = spell(winner.tokens)
    citations = cite(question, text, read) if read else []
    if decoding.abstain and not citations:
        return _abstention(UNSUPPORTED)
    return Answer(
        text=text,
        abstained=False,
        reason=None,
        confidence=_probability(winner),
        citations=citations,
        alternatives=_alternatives(text, others, spell),
        passages=passages,
        spans=_spans(text, winner, generator.text),
        unread_mass=math.fsum(source.prior for source in sources[len(winner.posterior) :]),
    )


def _abstention(reason: str) -> Answer:
    return Answer(text=None, abstained=True, reason=reason, confidence=0.0)


def _timed(answer: Answer, stages: dict[str, float]) -> Answer:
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


def _spans(answer: str, winner: Candidate, text: Callable[[Tokens], str]) -> list[Span]:
    """Runs of the answer's words that RAG-Token drew from the same passage."""
    if winner.token_posteriors is None:
        return []
    ends = np.array([len(text(winner.tokens[: i + 1])) for i in range(len(winner.tokens))])
    # Respelling may have changed the length a little.
    ends = ends * len(answer) / max(ends[-1], 1)
    words = []
    for word in re.finditer(r"\S+", answer):
        first, last = np.searchsorted(ends, [word.start() + 0.5, word.end() - 0.5])
        words.append((word, winner.token_posteriors[:, first : last + 1].mean(axis=1)))
    spans = []
    for passage, group in groupby(words, lambda entry: int(entry[1].argmax())):
        run_of_words, posteriors = zip(*group, strict=True)
        posterior = float(np.mean(posteriors, axis=0)[passage])
        spans.append(Span(run_of_words[0].start(), run_of_words[-1].end(), passage, posterior))
    return spans
