"""Scores for answers and their confidences. `None` stands for an abstention."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

import numpy as np

from rag_opensearch.errors import InputError
from rag_opensearch.words import numbers

RIGHT_F1: Final = 0.5
_BINS: Final = 10
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")


def normalise(text: str) -> list[str]:
    """SQuAD's words: lower case, no ASCII punctuation, no articles (Rajpurkar et al., 2016)."""
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def exact_match(prediction: str | None, answers: Sequence[str]) -> bool:
    if prediction is None:
        return not answers
    return normalise(prediction) in map(normalise, answers)


def f1(prediction: str | None, answers: Sequence[str]) -> float:
    """Word overlap with the closest answer."""
    if prediction is None or not answers:
        return float(exact_match(prediction, answers))
    return max(_overlap(normalise(prediction), normalise(answer)) for answer in answers)


def is_right(prediction: str | None, answers: Sequence[str]) -> bool:
    """Whether F1 is at least a half, with an answer whose numbers it does not contradict.

    An abstention is right only where there are no answers.
    """
    if prediction is None or not answers:
        return exact_match(prediction, answers)
    agreeing = [answer for answer in answers if not _other_numbers(prediction, answer)]
    return f1(prediction, agreeing) >= RIGHT_F1


def _other_numbers(first: str, second: str) -> bool:
    """Half of "12 weeks" is in "20 weeks". "2005" only leaves out some of "July 1, 2005"."""
    ours, theirs = numbers(first), numbers(second)
    return bool(ours - theirs and theirs - ours)


def calibration_error(confidences: Sequence[float], right: Sequence[bool]) -> float:
    """Expected calibration error, over the ten bins [0, 0.1), [0.1, 0.2) ... [0.9, 1].

    Each bin adds the gap between its mean confidence and its share right, weighted by its size.
    """
    claimed = np.asarray(confidences, dtype=np.float64)
    if not 0 < len(claimed) == len(right):
        raise InputError("Give at least one confidence, and for each whether it was right.")
    # A sum of probabilities can round to a hair over 1.
    if not ((claimed >= 0) & (claimed <= 1 + 1e-6)).all():
        raise InputError("Each confidence must be a probability, from 0 to 1.")
    bins = np.minimum((claimed * _BINS).astype(np.intp), _BINS - 1)
    gaps = np.bincount(bins, weights=claimed - np.asarray(right, dtype=np.float64))
    return float(np.abs(gaps).sum() / len(claimed))


def contains(text: str, answer: str) -> bool:
    """Whether `text` has the answer's words in a row. "Paris's" has "Paris"; "1984" lacks "19"."""
    words = _words(answer)
    return bool(words) and f" {words} " in f" {_words(text)} "


def first_rank(relevant: Iterable[bool]) -> int | None:
    """The place of the first relevant item, counted from 1."""
    return next((rank for rank, found in enumerate(relevant, 1) if found), None)


def _overlap(predicted: list[str], expected: list[str]) -> float:
    if not predicted or not expected:
        return float(predicted == expected)
    shared = (Counter(predicted) & Counter(expected)).total()
    return 2 * shared / (len(predicted) + len(expected))


def _words(text: str) -> str:
    words = re.findall(r"\w+", text.casefold())
    return " ".join(word for word in words if not _ARTICLE.fullmatch(word))
