"""How sure an answer is, and when to decline in its place."""

import math
from dataclasses import replace
from typing import Final

from rag_opensearch.calibration import Calibration, Logistic
from rag_opensearch.generation.citations import cited_hit
from rag_opensearch.generation.mixture import Mixture
from rag_opensearch.generation.statements import bears_out
from rag_opensearch.models.batching import Steps
from rag_opensearch.models.protocols import Checker
from rag_opensearch.settings import Decoding
from rag_opensearch.text import contains
from rag_opensearch.types import Answer, Hit

# One wording whether the fact is forbidden, absent, or the index is empty for this asker.
NOTHING_RELEVANT: Final = "No passage that you may see is relevant to this question."
UNSUPPORTED: Final = "No passage that you may see supports an answer to this question."
# Log signals are clipped here, as a larger value tells nothing more.
_LOG_LIMIT: Final = 10.0


def checked(
    mixture: Mixture,
    answer: Answer,
    calibration: Calibration | None,
    decoding: Decoding,
    checker: Checker | None,
) -> Steps[Answer]:
    """The answer with its calibrated confidence, or an abstention."""
    if decoding.abstain and not answer.citations:
        return abstention(UNSUPPORTED)
    if calibration:
        found = yield from signals(mixture, answer, checker if calibration.asks_checker else None)
        confidence = min(calibration.confidence(found), _share_among_cited_answers(answer))
        answer = replace(answer, confidence=confidence, signals=found)
    if decoding.abstain and _is_doubtful(answer, calibration, decoding):
        return abstention(UNSUPPORTED)
    unread = math.fsum(each.prior for each in answer.passages if each.posterior is None)
    return replace(answer, unread_mass=unread, method=mixture.method)


def checked_excerpt(
    mixture: Mixture, answer: Answer, model: Logistic, decoding: Decoding
) -> Steps[Answer]:
    """As `checked`, for the source's own sentences. They are the mixture's one passage."""
    (read,) = mixture.retrieved.hits
    found = yield from _signals(mixture, answer, read, agreement=answer.confidence)
    confidence = model.confidence(found)
    least = model.threshold if decoding.threshold is None else decoding.threshold
    if decoding.abstain and confidence < least:
        return abstention(UNSUPPORTED)
    return replace(answer, confidence=confidence, signals=found)


def signals(mixture: Mixture, answer: Answer, checker: Checker | None) -> Steps[dict[str, float]]:
    """A value for each of `calibration.SIGNALS`. They are chosen to fail in different ways."""
    hit, text = cited_hit(answer.passages, answer.citations), answer.text or ""
    agreement = math.fsum(e.prior for e in answer.passages if contains(e.hit.text, text))
    found = yield from _signals(mixture, answer, hit, agreement)
    for quote in answer.citations[:1]:
        part = hit.part(quote.start - hit.start, quote.end - hit.start)
        borne_out = yield from bears_out(checker, mixture.retrieved.question, text, part, hit)
        found["off_topic"] = 1 - borne_out
    return found


def _signals(
    mixture: Mixture, answer: Answer, hit: Hit, agreement: float
) -> Steps[dict[str, float]]:
    no_answer = yield from mixture.no_answer(hit)
    return {
        "relevance": 0.0 if mixture.retrieved.relevant is None else hit.score,
        "log_probability": math.log(max(answer.probability, math.exp(-_LOG_LIMIT))),
        "agreement": agreement,
        "unanswerable": min(max(no_answer, -_LOG_LIMIT), _LOG_LIMIT),
        "off_topic": 0.0,
    }


def abstention(reason: str) -> Answer:
    return Answer(text=None, abstained=True, reason=reason, confidence=0.0)


def _share_among_cited_answers(answer: Answer) -> float:
    """Where passages disagree, an answer is no surer than this."""
    against = math.fsum(each.probability for each in answer.alternatives if each.citations)
    return answer.probability / (answer.probability + against) if against else 1.0


def _is_doubtful(answer: Answer, calibration: Calibration | None, decoding: Decoding) -> bool:
    if decoding.threshold is not None:
        return answer.confidence < decoding.threshold
    if calibration is None:
        return False
    gate = calibration.answerable
    return answer.confidence < calibration.threshold or bool(
        gate and not gate.accepts(answer.signals)
    )
