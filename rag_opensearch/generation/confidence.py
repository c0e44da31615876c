"""How sure an answer is, and when to decline in its place."""

import math
import re
from dataclasses import replace
from itertools import pairwise
from typing import Final

from rag_opensearch.calibration import Calibration, Logistic
from rag_opensearch.generation.citations import cited_hit
from rag_opensearch.generation.forms import Kind, is_personal
from rag_opensearch.generation.mixture import Mixture
from rag_opensearch.generation.statements import BORNE_OUT, bears_out, speaks_of
from rag_opensearch.languages import share_held
from rag_opensearch.models.batching import Steps
from rag_opensearch.models.protocols import Checker, Reranker, reads
from rag_opensearch.retrieval.ranking import UNRELATED, logits
from rag_opensearch.settings import Decoding
from rag_opensearch.text import contains, keywords, names_in, sentence_spans
from rag_opensearch.types import HEADING_SEPARATOR, Answer, Hit
from rag_opensearch.values import values_in

# One wording whether the fact is forbidden, absent, or the index is empty for this asker.
NOTHING_RELEVANT: Final = "No passage that you may see is relevant to this question."
UNSUPPORTED: Final = "No passage that you may see supports an answer to this question."
REFUSED: Final = 2.0
"""The log odds from which a chat model is taken to have found no answer."""
# Log signals are clipped here, as a larger value tells nothing more.
_LOG_LIMIT: Final = 10.0
# Everyday wording lowers every passage's score, but leaves the right one ahead of the fifth.
_RIVAL: Final = 4
_LEAD_LIMIT: Final = 8.0
_ON_TOPIC: Final = 0.15
# In logits. Set on 41 questions in five scripts, and not fitted.
_HELD_WEIGHT, _BEARS_ON, _UNREAD_SCALE = 6.0, 3.5, 8.0
_STEPS: Final = re.compile(r"(?:.*\n)?1[.)] .*\n")


def checked(
    mixture: Mixture,
    answer: Answer,
    calibration: Calibration | None,
    decoding: Decoding,
    checker: Checker | None,
) -> Steps[Answer]:
    """The generator's answer with its calibrated confidence, or an abstention."""
    if decoding.abstain and not answer.citations:
        return abstention(UNSUPPORTED)
    unread = math.fsum(each.prior for each in answer.passages if each.posterior is None)
    answer = replace(answer, unread_mass=unread, method=mixture.method)
    if not (decoding.calibrated and answer.passages):
        return _unless_doubtful(answer, decoding)

    hit, text = cited_hit(answer.passages, answer.citations), answer.text or ""
    is_doubted = False
    if calibration:
        agreement = math.fsum(e.prior for e in answer.passages if contains(e.hit.text, text))
        found = (yield from _signals(mixture, answer, hit, "fact")) | {"agreement": agreement}
        # The checker costs as much as several passages, and can only lower these confidences.
        models = filter(None, (calibration, calibration.answerable))
        if all(each.weights["off_topic"] <= 0 for each in models):
            at_best, is_doubted = _calibrated(answer, found, calibration)
            if (declined := _unless_doubtful(at_best, decoding, is_doubted)).abstained:
                return declined
    # One figure passes for another more easily than a name does, and does more harm.
    is_amount = any(value.is_amount for value in values_in(text))
    borne_out = 1.0
    if answer.citations and (calibration or is_amount):
        quote = hit.part(answer.citations[0].start - hit.start, answer.citations[0].end - hit.start)
        borne_out = yield from bears_out(checker, mixture.retrieved.question, text, quote, hit)
    if calibration:
        answer, is_doubted = _calibrated(answer, found | {"off_topic": 1 - borne_out}, calibration)
    elif mixture.task == "doubt":  # A local model's reply is then the one it gives if it must.
        is_doubted = (yield from mixture.no_answer(hit)) > 0
    if is_amount and borne_out < BORNE_OUT:
        return ruled_out(answer, decoding)
    return _unless_doubtful(answer, decoding, is_doubted)


def checked_excerpt(
    mixture: Mixture,
    answer: Answer,
    kind: Kind,
    model: Logistic,
    decoding: Decoding,
    checker: Checker | None,
) -> Steps[Answer]:
    """As `checked`, for the source's own sentences. They are the mixture's one passage."""
    question, (shown,) = mixture.retrieved.question, mixture.retrieved.hits
    found = yield from _signals(mixture, answer, shown, kind)
    # The doubt is of these sentences only, and a chat model has yet to read the other passages.
    if mixture.method == "vote":
        found["unanswerable"] = 0.0 if found["unanswerable"] > 0 else -REFUSED
    elif mixture.generator.is_chat:
        found["unanswerable"] = min(found["unanswerable"], REFUSED)
    confidence = model.confidence(found)
    if kind != "yes-no":
        confidence *= not _names_another(question, shown, [each.hit for each in answer.passages])
    # A rule need not name the asker's own case, but it must name any other thing asked about.
    elif found["unanswerable"] > 0 and not found["own_case"]:
        confidence *= (yield from speaks_of(checker, question, shown)) >= _ON_TOPIC
    answer = replace(answer, confidence=confidence, signals=found)
    return _unless_doubtful(answer, decoding, confidence < model.threshold)


def checked_unread(
    question: str, answer: Answer, shown: Hit, reranker: Reranker | None, decoding: Decoding
) -> Answer:
    """As `checked_excerpt`, for sentences that the generator cannot read.

    A reranker takes Beijing's office for Shanghai's, so the question's own words count too.
    """
    spans = sentence_spans(shown.text)
    texts = [shown.text, *(shown.text[start:end] for start, end in spans if len(spans) > 1)]
    parts = [(shown.context, text) for text in texts]
    best = max(
        score + _HELD_WEIGHT * share_held(question, " ".join(part)) ** 2
        for score, part in zip(logits(reranker, question, parts), parts, strict=True)
    )
    confidence = (1 + math.tanh((best - _BEARS_ON) / _UNREAD_SCALE)) / 2
    if reranker is None or not (reads(reranker, question) and reads(reranker, shown.text)):
        confidence /= 2  # Shared words do not make an answer.
    return _unless_doubtful(replace(answer, confidence=confidence), decoding, best < _BEARS_ON)


def ruled_out(answer: Answer, decoding: Decoding) -> Answer:
    return _unless_doubtful(replace(answer, confidence=0.0), decoding, is_doubted=True)


def abstention(reason: str) -> Answer:
    return Answer(text=None, abstained=True, reason=reason, confidence=0.0)


def _signals(mixture: Mixture, answer: Answer, hit: Hit, kind: Kind) -> Steps[dict[str, float]]:
    """A value for each of `calibration.SIGNALS`. They are chosen to fail in different ways."""
    found, no_answer = mixture.retrieved, (yield from mixture.no_answer(hit))
    relevance = 0.0 if found.relevant is None else hit.score
    scores = sorted((each.hit.score for each in answer.passages), reverse=True)
    rival = scores[_RIVAL] if len(scores) > _RIVAL and found.relevant is not None else UNRELATED
    own_case = kind in ("fact", "yes-no") and is_personal(found.question)
    own_case &= not (kind == "yes-no" and _STEPS.match(hit.text))  # A procedure is no rule.
    if own_case and kind == "yes-no":  # It finds no answer in a rule that must first be applied.
        no_answer /= 2
    return {
        "relevance": relevance,
        "log_probability": math.log(max(answer.probability, math.exp(-_LOG_LIMIT))),
        "agreement": 0.0,
        "unanswerable": min(max(no_answer, -_LOG_LIMIT), _LOG_LIMIT),
        "off_topic": 0.0,
        "own_case": float(own_case),
        "lead": min(relevance - rival, _LEAD_LIMIT),
    }


def _calibrated(
    answer: Answer, signals: dict[str, float], calibration: Calibration
) -> tuple[Answer, bool]:
    """The answer with its confidence, and whether the calibration would decline it."""
    confidence = min(calibration.confidence(signals), _share_among_cited_answers(answer))
    gate = calibration.answerable
    is_doubted = confidence < calibration.threshold or bool(gate and not gate.accepts(signals))
    return replace(answer, confidence=confidence, signals=signals), is_doubted


def _unless_doubtful(answer: Answer, decoding: Decoding, is_doubted: bool = False) -> Answer:
    """A caller's own threshold decides alone."""
    if decoding.threshold is not None:
        is_doubted = answer.confidence < decoding.threshold
    return abstention(UNSUPPORTED) if decoding.abstain and is_doubted else answer


def _share_among_cited_answers(answer: Answer) -> float:
    """Where passages disagree, an answer is no surer than this."""
    against = math.fsum(each.probability for each in answer.alternatives if each.citations)
    return answer.probability / (answer.probability + against) if against else 1.0


def _names_another(question: str, shown: Hit, hits: list[Hit]) -> bool:
    """Whether it asks for a named case that no passage has, as of Azure where they have S3.

    A name can also be a mere detail, as of "a flight to Oslo". That of a case stands before a word
    of the headings, or the passages are sections for other cases under the heading asked for.
    """
    asked, names = keywords(question), names_in(question) - {"m", "ve", "ll", "d"}
    held = {word for hit in hits for word in keywords(f"{hit.context} {hit.text}")}
    if not (missing := names - held) or all(word[0].isupper() for word in question.split()[1:3]):
        return False
    headed = set(keywords(shown.context))
    if any(name in missing and word in headed for name, word in pairwise(asked)):
        return True
    above, _, own = (shown.place.heading or "").rpartition(HEADING_SEPARATOR)
    cases = {h.place.heading for h in hits if (h.place.heading or "").startswith(f"{above} >")}
    is_a_case = set(keywords(own)).isdisjoint(asked)
    return len(cases) > 1 and is_a_case and len(set(asked).intersection(keywords(above))) > 1
