"""Asks the checker about a statement, and holds its reply to the statement's exact values."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, ModelError, UnsuitedGeneratorError
from rag_opensearch.models.batching import Steps, resolved
from rag_opensearch.models.prompts import CANNOT_CHECK
from rag_opensearch.models.protocols import Checker, Passages, reads
from rag_opensearch.retrieval.checkboxes import as_chosen
from rag_opensearch.text import keywords, sentence_spans
from rag_opensearch.types import Hit
from rag_opensearch.values import Value, is_like, is_same, is_within, settled, values_in

SUPPORTS, REFUTES, UNSETTLED = range(3)
_CHECKED_TOGETHER: Final = 8
# A generator that follows the prompt gives the labels nearly all of its probability.
_FOLLOWING: Final = 0.5
_TRIAL: Final = "The door is open."


def checked(checker: Checker, statement: str, passages: Passages) -> Steps[NDArray[np.float64]]:
    """p(label | statement, z) as [passages, labels]. A reply that is no label settles nothing."""
    rows: list[NDArray[np.float64]] = []
    for start in range(0, len(passages), _CHECKED_TOGETHER):
        some = passages[start : start + _CHECKED_TOGETHER]
        # Even "not chosen: Cheque" passes for support, so no such option is shown.
        read = [(context, as_chosen("", text)) for context, text in some]
        scores = yield from _scores(checker, statement, read)
        if scores.shape != (len(some), 3) or not _are_probabilities(scores):
            raise ModelError("A checker must give three probabilities for each passage.")
        # The trial tells a generator that never follows from a passage that led it astray.
        astray = (scores.sum(axis=1) < _FOLLOWING).any()
        if astray and (yield from _scores(checker, _TRIAL, [("", _TRIAL)])).sum() < _FOLLOWING:
            raise UnsuitedGeneratorError(CANNOT_CHECK)
        scores[[not (reads(checker, statement) and reads(checker, text)) for _, text in some]] = 0
        scores[:, UNSETTLED] = np.maximum(1 - scores[:, :UNSETTLED].sum(axis=1), 0)
        rows.extend(scores)
    return np.array(rows)


def _scores(checker: Checker, statement: str, passages: Passages) -> Steps[NDArray[np.float64]]:
    yield []  # A cancelled question stops here.
    (scores,) = yield from resolved([checker.check(statement, passages)])
    return np.array(scores, np.float64)


def judged(
    checker: Checker | None, statement: str, premise: tuple[str, str]
) -> Steps[NDArray[np.float64] | None]:
    """None if the checker cannot judge it. What is cut from a long premise may be its condition."""
    if checker is None or not checker.fits(statement, premise):
        return None
    try:
        labels: NDArray[np.float64] = (yield from checked(checker, statement, [premise]))[0]
    except (InputError, UnsuitedGeneratorError):
        return None
    return labels


def values_allow(statement: str, evidence: Hit) -> tuple[bool, bool]:
    """Whether the values let the evidence support the statement, and whether to refute it.

    A model takes any other number for a contradiction, though two days are within "up to three",
    and what holds for version 2.1 says nothing of 3.1. It also overlooks a changed digit.
    """
    supports = refutes = True
    for value in _lacking(statement, evidence):
        # Of several limits, the one in the nearest sentence is meant.
        parts = [*nearest_sentences(statement, evidence), evidence]
        rivals = next(filter(None, (_rivals(value, part) for part in parts)), [])
        within = any(is_within(value, each) for each in rivals)
        supports &= within or value.reach is not None
        refutes &= not within and value.kind not in ("code", "version")
    return supports, refutes


def are_comparable(told: str, statement: str, evidence: Hit) -> bool:
    """Whether the evidence has something to set against each value of a question.

    What the asker tells of themselves must be the rule's own value, or a number within its limit.
    """
    return all(
        value.kind == "number" and any(is_within(value, each) for each in _rivals(value, evidence))
        for value in _lacking(told, evidence)
    ) and all(
        any(value.kind != "number" or _count_alike(value, e) for e in _rivals(value, evidence))
        for value in _lacking(statement, evidence)
    )


def nearest_sentences(statement: str, hit: Hit) -> list[Hit]:
    """Those that share most words with it, best first, down to half as many as the best."""
    stated = set(keywords(statement))
    shared = [
        (len(stated.intersection(keywords(hit.text[start:end]))), hit.part(start, end))
        for start, end in sentence_spans(hit.text)
    ]
    shared.sort(key=lambda entry: -entry[0])
    return [sentence for count, sentence in shared if 2 * count >= shared[0][0]]


def is_stated_by(value: Value, found: Value) -> bool:
    return is_same(value, found) and _has_unit_of(value, found)


def _lacking(statement: str, evidence: Hit) -> list[Value]:
    found = _values_of(evidence)
    return [
        value
        for value in values_in(statement)
        if not _is_a_word(value) and not any(is_stated_by(value, each) for each in found)
    ]


def _rivals(value: Value, evidence: Hit) -> list[Value]:
    found = _values_of(evidence)
    return [each for each in found if is_like(value, each) and _has_unit_of(value, each)]


def _values_of(evidence: Hit) -> list[Value]:
    found = values_in(f"{evidence.context}\n{evidence.text}")
    return settled(found, found)


def _has_unit_of(value: Value, other: Value) -> bool:
    return not (value.is_amount and other.is_amount) or value.unit == other.unit


def _count_alike(value: Value, other: Value) -> bool:
    """Other numbers may be names, like those of tank 7 and tank 8."""
    return bool(value.unit) and value.unit == other.unit


def _is_a_word(value: Value) -> bool:
    """More often than not, "one" and "first" count nothing."""
    return value.text.isalpha() and value.key == "1" and not value.is_amount


def _are_probabilities(rows: NDArray[np.float64]) -> bool:
    return bool((rows >= 0).all() and (rows.sum(axis=1) < 1.05).all())
