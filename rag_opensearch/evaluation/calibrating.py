"""Fit a calibration to a user's own questions: its temperature, weights and threshold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Final, TypeVar

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.acl import Asker
from rag_opensearch.calibration import DEFAULT_CALIBRATION, SHIPPED, SIGNALS, Calibration, Logistic
from rag_opensearch.errors import InputError, check_share
from rag_opensearch.evaluation.metrics import (
    Estimate,
    answers_rightly,
    calibration_error,
    contains,
    share,
)
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.generation.forms import kind_of
from rag_opensearch.rag import Rag
from rag_opensearch.settings import Decoding, Length
from rag_opensearch.types import Filter, Hit, Notify, Retrieved

TEMPERATURES: Final = (1.0, 0.7, 1.4, 0.5, 2.0, 0.35, 3.0)
# Another temperature must make the right passages this much likelier, in nats over all questions.
_TEMPERATURE_EVIDENCE: Final = 2.0
_FOLDS: Final = 10
_NEWTON_STEPS: Final = 50
MIN_ANSWERS: Final = 20
_MIN_KEPT: Final = 10
_REFIT_HIDDEN: Final = 0.5
_REFUSALS: Final = 0.1

_Numbers = NDArray[np.float64]
_Priors = Sequence[tuple[Sequence[float], Sequence[bool]]]
"""For each question, its passages' log prior and whether each holds the answer."""
_Retrievals = list[tuple[int, Retrieved]]
"""Each retrieval with its question's number. A question may have a second, without its gold."""
Model = TypeVar("Model", bound=Logistic)


@dataclass(frozen=True)
class Example:
    """One answer to a question. It has no signals if it was declined before they were taken."""

    question: int
    signals: Mapping[str, float]
    right: bool
    quoted: bool = False
    """It is in the source's own sentences, which have a model of their own."""


@dataclass(frozen=True)
class Point:
    threshold: float
    coverage: float
    """The share of examples that are answered."""
    risk: float
    """The share of those answers that are wrong."""


@dataclass(frozen=True)
class CalibrationReport:
    """Its figures are cross-validated, but the threshold was chosen on them."""

    calibration: Calibration
    saved: bool
    model_labelled: bool
    questions: int
    hidden: int
    """How many were asked once more, with the documents that answer them left out."""
    error_rate: float
    coverage: float
    risk: Estimate | None
    calibration_error: float
    curve: list[Point]
    changed: bool = True
    """False if written questions gave no reason to change the present calibration."""


def calibrate(
    rag: Rag,
    questions: Sequence[Question] | None,
    reader: Asker,
    *,
    error_rate: float = 0.1,
    hide: float = 0.25,
    count: int = 200,
    save: bool = True,
    progress: Callable[[str], None] | None = None,
) -> CalibrationReport:
    """Fit so that at most `error_rate` of the answers given are wrong, and store it in the index.

    The share `hide` of the answerable questions is also asked without their documents, as by a
    user who may not see those. Without `questions`, up to `count` are written from the passages.
    Those fit nothing: they can only make the present calibration decline less.
    """
    rag.indices.only()
    check_share(error_rate, "The error rate")
    check_share(hide, "The share to hide")
    notify = progress or (lambda _message: None)
    present = None
    if questions is None:
        present = _present(rag)
        notify("Writing questions")
    asked = written_questions(rag, reader, count, notify) if questions is None else list(questions)
    if not all(isinstance(question, Question) for question in asked):
        raise InputError("`calibrate` takes Questions. Read a file with `read_questions`.")
    _check_enough(len(asked), "questions")
    retrievals = _retrieve_all(rag, asked, reader, hide, notify)
    start = present or starting_point(rag, _temperature(retrievals, asked))
    examples = _examples(rag, retrievals, asked, start, notify, "short" if present else "auto")
    if present:
        examples = _leading_back(examples)
        fitted = loosened(present, examples)
        confidences = np.array([fitted.confidence(e.signals) if e.signals else 0 for e in examples])
    else:
        _check_enough(sum(bool(each.signals) for each in examples), "answers with a citation")
        fitted, confidences = _fit_both(examples, start, error_rate)
    changed = fitted != present
    if save and changed:
        rag.set_calibration(fitted)

    right = [each.right for each in examples]
    given = [(c, r) for c, r in zip(confidences.tolist(), right, strict=True) if c > 0]
    gate = fitted.answerable
    wrong = [
        not each.right
        for each, confidence in zip(examples, confidences.tolist(), strict=True)
        if each.signals and confidence >= fitted.threshold
        if gate is None or gate.accepts(each.signals)
    ]
    distinct = len({each.question for each in examples})
    return CalibrationReport(
        fitted,
        saved=save and changed,
        model_labelled=questions is None,
        questions=distinct,
        hidden=len(examples) - distinct,
        error_rate=error_rate,
        coverage=len(wrong) / len(examples),
        risk=share(wrong) if wrong else None,
        calibration_error=calibration_error([c for c, _ in given], [r for _, r in given]),
        curve=risk_coverage(confidences, right),
        changed=changed,
    )


def _fit_both(
    examples: Sequence[Example], start: Calibration, error_rate: float
) -> tuple[Calibration, _Numbers]:
    """Fit phrases and excerpts apart, under one threshold. With each held-out confidence."""
    excerpt = start.excerpt or DEFAULT_CALIBRATION.excerpt
    assert excerpt is not None
    phrases, quoted = ([e for e in examples if e.quoted is side] for side in (False, True))
    is_quoted, confidences = np.array([e.quoted for e in examples]), np.zeros(len(examples))
    confidences[~is_quoted] = held_out(phrases, start)
    confidences[is_quoted] = held_out(quoted, excerpt)
    threshold = _choose_threshold(confidences, examples, error_rate)
    # Facts alone say nothing of how sure an excerpt must be.
    if any(each.right for each in quoted):
        excerpt = replace(fit_weights(quoted, excerpt), threshold=threshold)
    return replace(fit_weights(phrases, start), threshold=threshold, excerpt=excerpt), confidences


def loosened(present: Calibration, examples: Sequence[Example]) -> Calibration:
    """Lower the gate if it declines over a tenth of the written questions that it should answer.

    They echo their passages, so real ones score lower still. For the same reason they cannot show
    that a higher threshold, other weights or another temperature would suit real ones.
    """
    right = [each.signals for each in examples if each.right]
    if (gate := present.answerable) is None or len(right) < MIN_ANSWERS:
        return present
    threshold = min(gate.threshold, refusing([*map(gate.confidence, right)]))
    return replace(present, answerable=replace(gate, threshold=threshold))


def refit(
    rag: Rag, asked: Sequence[Question], asker: Asker, start: Calibration, notify: Notify
) -> Calibration:
    """Fit a calibration like the shipped ones, for models that have changed since `start`.

    Unlike `calibrate` it aims at no error rate, and so cannot fail. What too few answers
    would overfit stays as in `start`.
    """
    retrievals = _retrieve_all(rag, asked, asker, _REFIT_HIDDEN, notify)
    start = replace(start, temperature=_temperature(retrievals, asked))
    examples = _examples(rag, retrievals, asked, start, notify)
    if sum(bool(each.signals) for each in examples) < MIN_ANSWERS:
        return start
    fitted = fit_weights(examples, start)
    if (gate := start.answerable) is None:
        return fitted
    answerable = [
        replace(each, right=each.right or any(_is_source(hit, asked[n]) for hit in found.hits))
        for each, (n, found) in zip(examples, retrievals, strict=True)
    ]
    chances = zip(held_out(answerable, gate).tolist(), answerable, strict=True)
    due = [chance for chance, each in chances if each.right and each.signals]
    if len(due) < MIN_ANSWERS:
        return fitted
    gate = replace(gate, threshold=refusing(due))
    return replace(fitted, answerable=fit_weights(answerable, gate))


def refusing(scores: Sequence[float], share: float = _REFUSALS) -> float:
    """Return the highest threshold that refuses no more than this share of the scores."""
    return sorted(scores)[int(share * len(scores))]


def starting_point(rag: Rag, temperature: float = 1.0, gated: bool = False) -> Calibration:
    """Return the calibration for these models, else the default, to start a fit from."""
    generator, reranker = rag.model_names()
    known = filter(None, (rag.handle.models.bundle.calibration, *SHIPPED))
    own = (each for each in known if (each.generator, each.reranker) == (generator, reranker))
    nearest = replace(next(own, DEFAULT_CALIBRATION), generator=generator, reranker=reranker)
    # Without the gate the user's threshold alone decides, so their error rate is the one measured.
    gate = nearest.answerable if gated else None
    return replace(nearest, temperature=temperature, answerable=gate)


def written_questions(
    rag: Rag, asker: Asker, count: int, progress: Callable[[str], None] | None = None
) -> list[Question]:
    """Write model-labelled questions about passages that `asker` may see."""
    return [
        Question(question, (answer,), (hit.doc_id,))
        for hit, question, answer in rag.write_questions(asker, count, progress=progress)
    ]


def prior_likelihood(priors: _Priors, temperature: float) -> float:
    """Sum, over questions, the log of the prior on the passages that hold the answer."""
    scaled = [(np.array(prior) / temperature, np.array(good)) for prior, good in priors]
    logs = (
        np.logaddexp.reduce(prior[good]) - np.logaddexp.reduce(prior)
        for prior, good in scaled
        if good.any()
    )
    return float(sum(logs))


def best_temperature(priors: _Priors) -> float:
    return max(
        TEMPERATURES,
        key=lambda each: prior_likelihood(priors, each) + _TEMPERATURE_EVIDENCE * (each == 1),
    )


def fit_weights(examples: Sequence[Example], start: Model) -> Model:
    """Fit a logistic regression. A unit Gaussian prior holds it near `start` on few examples."""
    usable = [each for each in examples if each.signals]
    inputs = np.array([[1.0, *(each.signals[name] for name in SIGNALS)] for each in usable])
    inputs, right = inputs.reshape(-1, len(SIGNALS) + 1), np.array([each.right for each in usable])
    weights = centre = np.array([start.bias, *(start.weights[name] for name in SIGNALS)])

    def loss(candidate: _Numbers) -> float:
        logits = inputs @ candidate
        misfit = np.logaddexp(0, logits).sum() - logits @ right
        return float(misfit + np.square(candidate - centre).sum() / 2)

    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(inputs @ weights / 2)) / 2
        curvature = inputs.T * (chances * (1 - chances)) @ inputs + np.eye(len(weights))
        step = np.linalg.solve(curvature, inputs.T @ (chances - right) + weights - centre)
        # A whole step overshoots when it starts far from the answer.
        weights = min((weights - step / 2**halvings for halvings in range(12)), key=loss)
    bias, *rest = weights.round(4).tolist()
    return replace(start, bias=bias, weights=dict(zip(SIGNALS, rest, strict=True)))


def held_out(examples: Sequence[Example], start: Logistic) -> _Numbers:
    """Cross-validate each example's confidence, with folds by question. 0 if declined."""
    folds = [
        fit_weights([each for each in examples if each.question % _FOLDS != fold], start)
        for fold in range(_FOLDS)
    ]
    return np.array(
        [folds[e.question % _FOLDS].confidence(e.signals) if e.signals else 0.0 for e in examples]
    )


def risk_coverage(confidences: _Numbers, right: Sequence[bool]) -> list[Point]:
    """Return a point for each threshold that changes what is answered, from the strictest."""
    order = [row for row in np.argsort(-confidences, kind="stable") if confidences[row] > 0]
    wrong = np.cumsum([not right[row] for row in order])
    points = {
        float(confidences[row]): (answered / len(right), float(wrong[answered - 1]) / answered)
        for answered, row in enumerate(order, 1)
    }
    return [Point(threshold, *point) for threshold, point in points.items()]


def widest(curve: Sequence[Point], error_rate: float) -> Point | None:
    """Return the point that answers most while it stays within the error rate."""
    return next((point for point in reversed(curve) if point.risk <= error_rate), None)


def example(
    rag: Rag,
    number: int,
    question: Question,
    found: Retrieved,
    calibration: Calibration,
    length: Length = "short",
) -> Example:
    """A fact is judged by its phrase, even where the asker would be shown more."""
    quoted = length != "short" and kind_of(found.question) != "fact"
    decoding = Decoding(threshold=0, length=length if quoted else "short")
    answer = rag.answer(replace(found, calibrations=(calibration,)), decoding=decoding)
    right = not answer.abstained and answers_rightly(answer, question)
    # The checker can rule an answer out, whatever its signals.
    return Example(number, answer.signals if answer.confidence else {}, right, quoted)


def without(doc_ids: Sequence[str]) -> Filter:
    return {"bool": {"must_not": {"terms": {"doc_id": list(doc_ids)}}}}


def _present(rag: Rag) -> Calibration:
    generator, _ = rag.model_names()
    known = rag.handle.models.calibrations(rag.handle.store.require().calibration)
    if (present := next((each for each in known if each.generator == generator), None)) is None:
        raise InputError(
            "These models have no calibration yet, and written questions are too unlike real ones "
            f"to make one. Give a file of at least {MIN_ANSWERS} questions of your own."
        )
    return present


def _leading_back(examples: Sequence[Example]) -> list[Example]:
    """Keep the written questions that get their own answer. Most of the others make no sense."""
    with_source = {each.question: each for each in reversed(examples)}
    sound = {number for number, each in with_source.items() if each.right}
    if not sound:
        raise InputError(
            "No written question leads back to its answer. Give questions of your own."
        )
    return [each for each in examples if each.question in sound]


def _temperature(retrievals: _Retrievals, asked: Sequence[Question]) -> float:
    return best_temperature(
        [
            (found.log_prior, [_is_source(hit, asked[n]) for hit in found.hits])
            for n, found in retrievals
        ]
    )


def _examples(
    rag: Rag,
    retrievals: _Retrievals,
    asked: Sequence[Question],
    start: Calibration,
    notify: Notify,
    length: Length = "short",
) -> list[Example]:
    examples = []
    for done, (number, found) in enumerate(retrievals, 1):
        examples.append(example(rag, number, asked[number], found, start, length))
        notify(f"Answered {done:,} of {len(retrievals):,}")
    return examples


def _retrieve_all(
    rag: Rag, asked: Sequence[Question], asker: Asker, hide: float, notify: Notify
) -> _Retrievals:
    retrievals = []
    for number, question in enumerate(asked):
        who = question.reader or asker
        retrieve = partial(rag.retrieve, question.text, who, history=question.history)
        retrievals.append((number, found := retrieve()))
        sources = question.gold or [hit.doc_id for hit in found.hits if _is_source(hit, question)]
        if question.answers and sources and int((number + 1) * hide) > int(number * hide):
            retrievals.append((number, retrieve(filter=without(sources))))
        notify(f"Retrieved {number + 1:,} of {len(asked):,}")
    return retrievals


def _is_source(hit: Hit, question: Question) -> bool:
    if question.gold:
        return hit.doc_id in question.gold
    return any(contains(hit.text, answer) for answer in question.answers)


def _check_enough(count: int, what: str) -> None:
    if count < MIN_ANSWERS:
        raise InputError(
            f"Calibration needs at least {MIN_ANSWERS} {what}, and has {count}. Give it more "
            "questions, and a user who may see their documents."
        )


def _choose_threshold(
    confidences: _Numbers, examples: Sequence[Example], error_rate: float
) -> float:
    """Ignore the curve's top, which meets any error rate by luck."""
    curve = risk_coverage(confidences, [each.right for each in examples])
    usable = [point for point in curve if round(point.coverage * len(examples)) >= _MIN_KEPT]
    if (point := widest(usable, error_rate)) is None:
        raise InputError(
            f"No threshold keeps the wrong answers within {error_rate:.0%}: the lowest rate on "
            f"these questions is {min(each.risk for each in usable):.0%}. Nothing was changed. "
            "Allow a higher --error-rate, or check the questions' answers with `eval`."
        )
    return point.threshold
