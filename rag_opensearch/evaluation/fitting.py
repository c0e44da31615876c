"""The arithmetic of a calibration: its temperature, its weights and its threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final, TypeVar

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.calibration import SIGNALS, Logistic

TEMPERATURES: Final = (1.0, 0.7, 1.4, 0.5, 2.0, 0.35, 3.0)
# Another temperature must make the right passages this much likelier, in nats over all questions.
TEMPERATURE_EVIDENCE: Final = 2.0
FOLDS: Final = 10
NEWTON_STEPS: Final = 50

Numbers = NDArray[np.float64]
Priors = Sequence[tuple[Sequence[float], Sequence[bool]]]
"""For each question, its passages' log prior and whether each holds the answer."""
Model = TypeVar("Model", bound=Logistic)


@dataclass(frozen=True)
class Example:
    """One asking of a question. It has no signals if it was declined before they were taken."""

    question: int
    signals: Mapping[str, float]
    right: bool


@dataclass(frozen=True)
class Point:
    threshold: float
    coverage: float
    """The share of askings that are answered."""
    risk: float
    """The share of those answers that are wrong."""


def prior_likelihood(cases: Priors, temperature: float) -> float:
    """The log of the prior that falls on the passages that hold the answer, over all questions."""
    scaled = [(np.array(prior) / temperature, np.array(good)) for prior, good in cases]
    logs = (
        np.logaddexp.reduce(prior[good]) - np.logaddexp.reduce(prior)
        for prior, good in scaled
        if good.any()
    )
    return float(sum(logs))


def best_temperature(cases: Priors) -> float:
    return max(
        TEMPERATURES,
        key=lambda each: prior_likelihood(cases, each) + TEMPERATURE_EVIDENCE * (each == 1),
    )


def fit_weights(examples: Sequence[Example], start: Model) -> Model:
    """Logistic regression. A unit Gaussian prior holds it near `start` while examples are few."""
    usable = [each for each in examples if each.signals]
    inputs = np.array([[1.0, *(each.signals[name] for name in SIGNALS)] for each in usable])
    inputs, right = inputs.reshape(-1, len(SIGNALS) + 1), np.array([each.right for each in usable])
    weights = centre = np.array([start.bias, *(start.weights[name] for name in SIGNALS)])

    def loss(candidate: Numbers) -> float:
        logits = inputs @ candidate
        misfit = np.logaddexp(0, logits).sum() - logits @ right
        return float(misfit + np.square(candidate - centre).sum() / 2)

    for _ in range(NEWTON_STEPS):
        chances = (1 + np.tanh(inputs @ weights / 2)) / 2
        curvature = inputs.T * (chances * (1 - chances)) @ inputs + np.eye(len(weights))
        step = np.linalg.solve(curvature, inputs.T @ (chances - right) + weights - centre)
        # A whole step overshoots when it starts far from the answer.
        weights = min((weights - step / 2**halvings for halvings in range(12)), key=loss)
    bias, *rest = weights.round(4).tolist()
    return replace(start, bias=bias, weights=dict(zip(SIGNALS, rest, strict=True)))


def held_out(examples: Sequence[Example], start: Logistic) -> Numbers:
    """Each example's confidence under weights that never saw its question. 0 if declined."""
    folds = [
        fit_weights([each for each in examples if each.question % FOLDS != fold], start)
        for fold in range(FOLDS)
    ]
    return np.array(
        [folds[e.question % FOLDS].confidence(e.signals) if e.signals else 0.0 for e in examples]
    )


def risk_coverage(confidences: Numbers, right: Sequence[bool]) -> list[Point]:
    """A point for each threshold that changes what is answered, from the strictest."""
    order = [row for row in np.argsort(-confidences, kind="stable") if confidences[row] > 0]
    wrong = np.cumsum([not right[row] for row in order])
    points = {
        float(confidences[row]): (answered / len(right), float(wrong[answered - 1]) / answered)
        for answered, row in enumerate(order, 1)
    }
    return [Point(threshold, *point) for threshold, point in points.items()]


def widest(curve: Sequence[Point], error_rate: float) -> Point | None:
    """The point that answers most while it stays within the error rate."""
    return next((point for point in reversed(curve) if point.risk <= error_rate), None)
