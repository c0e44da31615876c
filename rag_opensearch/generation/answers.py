"""From retrieved passages to a cited answer, or an abstention."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, get_args

from rag_opensearch.calibration import Calibration
from rag_opensearch.generation.excerpt import excerpted
from rag_opensearch.generation.longform import MAX_TOKENS, long_answer
from rag_opensearch.generation.reading import Reading
from rag_opensearch.generation.short import share_of_what_is_said, short_answer
from rag_opensearch.generation.signals import signals_of
from rag_opensearch.generation.steps import Steps, run, together
from rag_opensearch.models.protocols import LanguageModel
from rag_opensearch.retrieval.ranking import log_softmax
from rag_opensearch.settings import Decoding
from rag_opensearch.types import Answer, Baseline, Mode, Retrieved

# One wording whether the fact is forbidden, absent, or the index is empty for this reader.
NOTHING_RELEVANT: Final = "No passage that you may see is relevant to this question."
UNSUPPORTED: Final = "No passage that you may see supports an answer to this question."


def answer_all(
    generator: LanguageModel, batch: Sequence[Retrieved], mode: Mode | Baseline, decoding: Decoding
) -> list[Answer]:
    """The questions share the generator's passes, and the time that those take."""
    began = time.perf_counter()
    if mode in get_args(Baseline):
        decoding = replace(decoding, abstain=False, calibrated=False)
        batch = [replace(one, again=None) for one in batch]
    answers = run(generator, together([answering(generator, one, mode, decoding) for one in batch]))
    seconds = (time.perf_counter() - began) / len(batch)
    return [timed(answer, one, seconds) for answer, one in zip(answers, batch, strict=True)]


def answering(
    generator: LanguageModel, retrieved: Retrieved, mode: Mode | Baseline, decoding: Decoding
) -> Steps[Answer]:
    answer = yield from _attempt(generator, retrieved, mode, decoding)
    if retrieved.again and not answer.citations:
        further = replace(retrieved.again(), calibrations=retrieved.calibrations)
        second = yield from _attempt(generator, further, mode, decoding)
        answer = _bridged(second, further) if second.citations else answer
    return replace(answer, rewritten=retrieved.question) if retrieved.rewritten else answer


def timed(answer: Answer, retrieved: Retrieved, generating: float) -> Answer:
    stages = {**retrieved.timings, "generate": generating}
    return replace(answer, timings={**stages, "total": sum(stages.values())})


def _attempt(
    generator: LanguageModel, retrieved: Retrieved, mode: Mode | Baseline, decoding: Decoding
) -> Steps[Answer]:
    method, decoding = generator.plan(mode, decoding)
    irrelevant = decoding.abstain and retrieved.relevant is False
    if mode != "no-retrieval" and (irrelevant or not retrieved.hits):
        return _abstention(NOTHING_RELEVANT)
    calibration = _calibration(generator, retrieved) if decoding.calibrated else None
    if calibration and calibration.temperature != 1:
        log_prior = log_softmax(retrieved.log_prior, calibration.temperature)
        retrieved = replace(retrieved, log_prior=log_prior)

    if decoding.length == "sentences" and not generator.terse:
        # A calibration is fitted on short answers, and says nothing of these.
        calibration = None
        rules = generator.rules_for(replace(decoding, max_tokens=decoding.max_tokens or MAX_TOKENS))
        reading = Reading(generator, retrieved, method, rules, "sentences")
        answer = yield from long_answer(reading, decoding)
    else:
        taught = generator.trained is not None and generator.trained.task == "doubt"
        one_pass = taught or (calibration is not None and calibration.one_pass)
        doubting = one_pass and generator.answers_while_doubting and method != "fusion"
        rules = generator.rules_for(decoding)
        reading = Reading(generator, retrieved, method, rules, "doubt" if doubting else "answer")
        answer = yield from short_answer(reading, decoding)
    if decoding.abstain and not answer.citations:
        return _abstention(UNSUPPORTED)

    if calibration:
        answer = yield from _calibrated(reading, answer, calibration, decoding)
    if decoding.abstain and _is_doubtful(answer, calibration, decoding):
        return _abstention(UNSUPPORTED)
    if decoding.length == "sentences" and generator.terse:
        answer = excerpted(retrieved.question, answer)
    unread = math.fsum(each.prior for each in answer.passages if each.posterior is None)
    return replace(answer, unread_mass=unread, method=method)


def _calibration(generator: LanguageModel, retrieved: Retrieved) -> Calibration | None:
    return next((each for each in retrieved.calibrations if each.generator == generator.name), None)


def _calibrated(
    reading: Reading, answer: Answer, calibration: Calibration, decoding: Decoding
) -> Steps[Answer]:
    signals = yield from signals_of(reading, answer)
    confidence = min(calibration.confidence(signals), share_of_what_is_said(answer))
    return replace(answer, confidence=confidence, signals=signals)


def _is_doubtful(answer: Answer, calibration: Calibration | None, decoding: Decoding) -> bool:
    if decoding.threshold is not None:
        return answer.confidence < decoding.threshold
    if calibration is None:
        return False
    gate = calibration.answerable
    return answer.confidence < calibration.threshold or bool(
        gate and not gate.accepts(answer.signals)
    )


def _bridged(answer: Answer, further: Retrieved) -> Answer:
    """The sentence that led to the second hop is part of the evidence."""
    if (bridge := further.bridge) is None:
        return replace(answer, hops=2)
    return replace(answer, hops=2, citations=[*answer.citations, bridge.citation(0.0)])


def _abstention(reason: str) -> Answer:
    return Answer(text=None, abstained=True, reason=reason, confidence=0.0)
