"""Score answers, give a miss its cause, and put 95% intervals on the scores.

A prediction of `None` is an abstention.
"""

import math
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.needs import MOST_WORDS, has_evidence, is_useful, plain_words
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.text import contains as contains_phrase
from rag_opensearch.text import keywords, numbers
from rag_opensearch.types import Answer, Form, Hit

RIGHT_F1: Final = 0.5
_BINS: Final = 10
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")
_VERDICT = re.compile(r"\s*(yes|no)(?:[.,;:!](?:\s|$)|\s*$)", re.IGNORECASE)
_NUMBERED = re.compile(r"\s*no\.\s*\d", re.IGNORECASE)
_Z = 1.959963984540054
_RESAMPLES = 2000
_AT_ONCE = 100

_Array = NDArray[np.float64]
Cause = Literal["retrieval", "generation", "abstention"]
CAUSES: Final[tuple[Cause, ...]] = get_args(Cause)


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, from `n` questions."""

    value: float
    low: float
    high: float
    n: int


def normalise(text: str) -> list[str]:
    """Split as SQuAD does: lower case, no punctuation or articles (Rajpurkar et al., 2016)."""
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def exact_match(prediction: str | None, answers: Sequence[str]) -> bool:
    if prediction is None:
        return not answers
    return _scored_words(prediction, answers) in map(normalise, answers)


def f1(prediction: str | None, answers: Sequence[str]) -> float:
    """Return the word overlap with the closest answer."""
    if prediction is None or not answers:
        return float(exact_match(prediction, answers))
    predicted = _scored_words(prediction, answers)
    return max(_overlap(predicted, normalise(answer)) for answer in answers)


def verdict_of(text: str | None) -> str | None:
    """Return the "yes" or "no" that a text opens with. "No more than two" has none."""
    found = _VERDICT.match(text or "")
    return found[1].lower() if found else None


def is_right(prediction: str | None, answers: Sequence[str], form: Form | None = "phrase") -> bool:
    """Check that F1 is at least a half, with an answer whose numbers it does not contradict.

    Where both give a verdict, that decides. More than a phrase is also right if it holds most of
    an answer. An abstention is right only where there are no answers.
    """
    if prediction is None or not answers:
        return exact_match(prediction, answers)
    expected = {verdict_of(answer) for answer in answers if not _NUMBERED.match(answer)} - {None}
    if expected and (verdict := verdict_of(prediction)):
        return verdict in expected
    is_long = form not in ("phrase", None) and len(plain_words(prediction)) <= MOST_WORDS
    if is_long and any(_holds_most(prediction, answer) for answer in answers):
        return True
    agreeing = [answer for answer in answers if not _numbers_clash(prediction, answer)]
    return f1(prediction, agreeing) >= RIGHT_F1


def answers_rightly(answer: Answer, question: Question) -> bool:
    """Judge by the question's `needs`, or without them by its `answers`."""
    if question.needs:
        return is_useful(answer.text, question.needs, question.kind)
    return is_right(answer.text, question.answers, answer.form)


def shows_evidence(answer: Answer, evidence: str) -> bool:
    """Look in the related passages and the quotes. It may run from one quote into the next."""
    quotes = sorted(answer.citations, key=lambda each: (each.document, each.start))
    shown = [" ".join(each.quote for each in quotes), *(hit.text for hit in answer.related)]
    return any(has_evidence(text, evidence) for text in shown)


def is_quoted(answer: Answer) -> bool:
    """Check that the first quote has a phrase, or that the quotes have a longer answer's words."""
    text, quotes = answer.text or "", [each.quote for each in answer.citations]
    if not quotes or answer.form in ("phrase", None):
        return bool(quotes) and contains(quotes[0], text)
    said = plain_words(text)[answer.form == "verdict" :]
    return set(said) <= set(plain_words(" ".join(quotes)))


def contains(text: str, answer: str) -> bool:
    """Look for the answer's words in a row. "Paris's" has "Paris"; "1984" lacks "19"."""
    words = _words(answer)
    return bool(words) and f" {words} " in f" {_words(text)} "


def holds_answer(hit: Hit, question: Question) -> bool:
    """Check both gold and words: gold alone credits any chunk, and words a coincidence."""
    text = f"{hit.title}\n{hit.text}"
    if question.evidence:
        return has_evidence(text, question.evidence)
    if not question.gold:
        return any(contains_phrase(text, answer) for answer in question.answers)
    return hit.doc_id in question.gold and any(
        _loosely_contains(text, each) for each in question.answers
    )


def cause_of(
    answer: Answer, question: Question, method: str, holding: Sequence[bool]
) -> Cause | None:
    """Return a miss's cause, or None if it is right. `holding` marks passages with the answer."""
    if answers_rightly(answer, question):
        return None
    if not question.answers:
        return "abstention"
    given = holding[:1] if method == "top-passage" else holding
    if method != "no-retrieval" and not any(given):
        return "retrieval"
    return "abstention" if answer.text is None else "generation"


def first_rank(relevant: Iterable[bool]) -> int | None:
    """Return the rank of the first relevant item, counted from 1."""
    return next((rank for rank, found in enumerate(relevant, 1) if found), None)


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


def share(outcomes: Sequence[bool]) -> Estimate:
    """Estimate the share that is true, with Wilson's (1927) score interval."""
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
    """Estimate the mean of first - second. Pairing cancels how hard each question is."""
    return mean([a - b for a, b in zip(first, second, strict=True)])


def calibration_estimate(confidences: Sequence[float], right: Sequence[bool]) -> Estimate:
    """Estimate the expected calibration error."""
    pairs = np.column_stack([confidences, right])
    found = _bootstrap(
        pairs, lambda samples: np.array([calibration_error(*each.T) for each in samples])
    )
    # Resampling adds noise, which reads as miscalibration and can lift the interval off the value.
    return replace(found, low=min(found.low, found.value))


def _is_yes_or_no(answer: str) -> bool:
    return normalise(answer) in (["yes"], ["no"])


def _scored_words(prediction: str, answers: Sequence[str]) -> list[str]:
    """Against a bare yes or no, the sentences that follow a verdict do not count."""
    verdict = verdict_of(prediction) if any(map(_is_yes_or_no, answers)) else None
    return normalise(verdict or prediction)


def _holds_most(text: str, answer: str) -> bool:
    """Look for over half of its keywords, and of its numbers. A stray "no" is no verdict."""
    if _is_yes_or_no(answer) or not _loosely_contains(text, answer):
        return False
    wanted = numbers(answer)
    return not wanted or len(wanted & numbers(text)) > len(wanted) / 2


def _numbers_clash(first: str, second: str) -> bool:
    """Detect a clash, as of "12 weeks" with "20 weeks". "2005" only shortens "July 1, 2005"."""
    ours, theirs = numbers(first), numbers(second)
    return bool(ours - theirs and theirs - ours)


def _overlap(predicted: list[str], expected: list[str]) -> float:
    if not predicted or not expected:
        return float(predicted == expected)
    shared = (Counter(predicted) & Counter(expected)).total()
    return 2 * shared / (len(predicted) + len(expected))


def _words(text: str) -> str:
    words = re.findall(r"\w+", text.casefold())
    return " ".join(word for word in words if not _ARTICLE.fullmatch(word))


def _loosely_contains(text: str, answer: str) -> bool:
    """Match loosely: an answer may be reworded, and a yes or no is not in the passage at all."""
    if _is_yes_or_no(answer) or contains_phrase(text, answer):
        return True
    wanted = set(keywords(answer))
    return len(wanted.intersection(keywords(text))) > len(wanted) / 2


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
