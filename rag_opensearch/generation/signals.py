"""The signals that tell a right answer from a wrong one. They fail in different ways."""

import math
from collections.abc import Sequence
from typing import Final

from rag_opensearch.generation.reading import Reading
from rag_opensearch.generation.steps import Steps
from rag_opensearch.text import contains
from rag_opensearch.types import Answer, Citation, Hit, WeighedPassage

# Beyond this, a difference says nothing more.
_LOG_LIMIT: Final = 10.0


def cited_hit(passages: Sequence[WeighedPassage], citations: Sequence[Citation]) -> Hit:
    """The passage of the first quote, or else the one that the generator used most."""
    quoted = [each for quote in citations[:1] for each in passages if each.hit.holds(quote)]
    return max(quoted or passages, key=lambda each: each.posterior or 0.0).hit


def signals_of(reading: Reading, answer: Answer) -> Steps[dict[str, float]]:
    hit, text = cited_hit(answer.passages, answer.citations), answer.text or ""
    doubt = yield from reading.doubt(hit)
    return {
        "relevance": 0.0 if reading.retrieved.relevant is None else hit.score,
        "log_probability": math.log(max(answer.probability, math.exp(-_LOG_LIMIT))),
        "agreement": math.fsum(e.prior for e in answer.passages if contains(e.hit.text, text)),
        "unanswerable": min(max(doubt, -_LOG_LIMIT), _LOG_LIMIT),
    }
