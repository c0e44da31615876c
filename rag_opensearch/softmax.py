"""Scores as log-probabilities."""

from collections.abc import Sequence

import numpy as np


def log_softmax(scores: Sequence[float], temperature: float) -> list[float]:
    scaled = np.array(scores, np.float64) / temperature
    return [float(value) for value in scaled - np.logaddexp.reduce(scaled)]
