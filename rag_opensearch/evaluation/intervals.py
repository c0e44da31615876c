"""95% confidence intervals over a sample of questions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rag_opensearch.evaluation.metrics import calibration_error

_Z = 1.959963984540054
_RESAMPLES = 2000
_AT_ONCE = 100
_Array = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, from `n` questions."""

    value: float
    low: float
    high: float
    n: int


def share(outcomes: Sequence[bool]) -> Estimate:
    """The share that is true, with Wilson's (1927) score interval."""
    n = len(outcomes)
    value = sum(outcomes) / n
    centre = (value + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    radius = _Z * math.sqrt(value * (1 - value) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    # Rounding can put a bound a hair past 0, 1 or the value.
    low, high = max(0.0, centre - radius), min(1.0, centre + radius)
    return Estimate(value, min(low, value), max(high, value), n)


def mean(values: Sequence[float]) -> Estimate:
    return _bootstrap(values, lambda samples: samples.mean(axis=1))


def quantile(values: Sequence[float], level: float) -> Estimate:
    return _bootstrap(values, lambda samples: np.quantile(samples, level, axis=1))


def paired_difference(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """The mean of first - second. Pairing cancels how hard each question is."""
    return mean([a - b for a, b in zip(first, second, strict=True)])


def calibration(confidences: Sequence[float], right: Sequence[bool]) -> Estimate:
    """The expected calibration error."""
    pairs = np.column_stack([confidences, right])
    found = _bootstrap(
        pairs, lambda samples: np.array([calibration_error(*each.T) for each in samples])
    )
    # Resampling adds noise, which reads as miscalibration and can lift the interval off the value.
    return replace(found, low=min(found.low, found.value))


def _bootstrap(values: ArrayLike, statistic: Callable[[_Array], _Array]) -> Estimate:
    """The percentile bootstrap, seeded so that the same scores give the same interval.

    `statistic` takes a stack of samples, and gives a value for each.
    """
    sample = np.asarray(values, dtype=np.float64)
    random = np.random.default_rng(0)
    resampled = [
        statistic(random.choice(sample, (_AT_ONCE, len(sample))))
        for _ in range(_RESAMPLES // _AT_ONCE)
    ]
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Estimate(float(statistic(sample[None])[0]), float(low), float(high), len(sample))
