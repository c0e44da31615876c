"""95% confidence intervals over a sample of questions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_Z = 1.959963984540054
_RESAMPLES = 2000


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
    return _bootstrap(values, lambda sample: float(sample.mean()))


def quantile(values: Sequence[float], level: float) -> Estimate:
    return _bootstrap(values, lambda sample: float(np.quantile(sample, level)))


def paired_difference(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """The mean of first - second. Pairing cancels how hard each question is."""
    return mean([a - b for a, b in zip(first, second, strict=True)])


def _bootstrap(
    values: Sequence[float], statistic: Callable[[NDArray[np.float64]], float]
) -> Estimate:
    """The percentile bootstrap, seeded so that the same scores give the same interval."""
    sample = np.asarray(values, dtype=np.float64)
    random = np.random.default_rng(0)
    resampled = [statistic(random.choice(sample, len(sample))) for _ in range(_RESAMPLES)]
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Estimate(statistic(sample), float(low), float(high), len(sample))
