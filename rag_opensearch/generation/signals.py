"""The signals that tell a right answer from a wrong one. They fail in different ways."""

import math
from collections.abc import Sequence
from typing import Final

from rag_opensearch.generation.sources import Source
from rag_opensearch.generation.steps import Steps
from rag_opensearch.models.language import LanguageModel
from rag_opensearch.models.wording import WAY_OUT
from rag_opensearch.types import Citation, Hit, WeighedPassage
from rag_opensearch.words import contains

# Beyond this, a difference says nothing more.
_LOG_LIMIT: Final = 10.0


def cited_hit(passages: Sequence[WeighedPassage], citations: Sequence[Citation]) -> Hit:
    """The passage of the first quote, or else the one that the generator used most."""
    quoted = [
        each
        for quote in citations[:1]
        for each in passages
        if each.hit.doc_id == quote.doc_id and each.hit.start <= quote.start < each.hit.end
    ]
    return max(quoted or passages, key=lambda each: each.posterior or 0.0).hit


def signals_of(
    answer: str, probability: float, passages: Sequence[WeighedPassage], relevance: float
) -> dict[str, float]:
    return {
        "relevance": relevance,
        "log_probability": math.log(max(probability, math.exp(-_LOG_LIMIT))),
        "agreement": math.fsum(each.prior for each in passages if contains(each.hit.text, answer)),
    }


def unanswerable(generator: LanguageModel, question: str, hit: Hit) -> Steps[float]:
    """The log odds that the generator, when it is allowed to, says the passage has no answer."""
    if not generator.instructable:
        return 0.0
    way_out = generator.opening(WAY_OUT)
    source = Source(
        generator.prompt(question, [(hit.title, hit.text)], "doubt"), 0.0, generator.rules
    )
    yield from source.score([way_out])
    return log_odds(float(source.log_probs(way_out).sum()))


def log_odds(log_probability: float) -> float:
    bounded = min(max(log_probability, -_LOG_LIMIT), -math.exp(-_LOG_LIMIT))
    return bounded - math.log(-math.expm1(bounded))
