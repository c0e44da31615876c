"""From retrieved passages to a verdict on a claim: the FEVER task of Lewis et al. 2020.

A checker is trained on pairs that speak of the same thing, so it takes a passage about anything
else for a contradiction. Checks on shared words stand between such a passage and "refutes".
"""

from dataclasses import replace
from typing import Final, get_args

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, ModelError, UnsuitedGeneratorError, check_text
from rag_opensearch.generation import marginals
from rag_opensearch.models.batching import Steps, call
from rag_opensearch.models.prompts import CANNOT_CHECK
from rag_opensearch.models.protocols import Checker, Passages
from rag_opensearch.retrieval.checkboxes import as_chosen
from rag_opensearch.settings import MAX_QUESTION_LENGTH
from rag_opensearch.text import keywords, sentence_spans
from rag_opensearch.types import (
    Citation,
    Hit,
    JudgedPassage,
    Label,
    Probabilities,
    Retrieved,
    Verdict,
)

_LABELS: Final[tuple[Label, ...]] = get_args(Label)
_SUPPORTS, _REFUTES, _UNSETTLED = range(3)
# The reranker's logit. It is lower for a false claim than for a true one, but seldom this low.
_RELEVANCE_FLOOR: Final = -2.0
_PRIOR_MASS: Final = 0.95
# What is believed of a "no" from a passage that does not name the claim's subject.
_OFF_SUBJECT: Final = 0.25
# A passage is evidence for a label to which it gives this much.
_DECISIVE: Final = 0.7
_MAX_CITATIONS: Final = 3
_SENTENCES_TRIED: Final = 3
_CHECKED_TOGETHER: Final = 8
# A generator that follows the prompt gives the labels nearly all of its probability.
_FOLLOWING: Final = 0.5
_TRIAL: Final = "The door is open."
# Words that can open a claim without naming what it is about.
_OPENERS: Final = frozenset(
    keywords(
        "according after all any before both during each every he her his if its most no not "
        "only our she since some their these they this those you your"
    )
)


def check_claim(claim: str) -> None:
    check_text(claim, "The claim")
    if len(claim) > MAX_QUESTION_LENGTH:
        raise InputError(
            f"The claim has {len(claim):,} characters; the limit is {MAX_QUESTION_LENGTH:,}. "
            "Check one statement at a time."
        )
    if not claim.strip():
        raise InputError("The claim is empty. State something.")


def verify(checker: Checker | None, retrieved: Retrieved) -> Steps[Verdict]:
    if checker is None:
        raise UnsuitedGeneratorError(CANNOT_CHECK)
    claim = retrieved.question
    order = np.argsort(np.negative(retrieved.log_prior), kind="stable")
    hits, prior = [retrieved.hits[z] for z in order], np.exp(retrieved.log_prior)[order]
    read = worth_reading(claim, hits, prior, reranked=retrieved.relevant is not None)
    if not read:
        # The same whether the fact is forbidden, absent, or the index is empty for this asker.
        return Verdict(_LABELS[_UNSETTLED], Probabilities(0.0, 0.0, 1.0))

    # A passage that is left unread settles nothing.
    likelihood = np.tile(np.eye(len(_LABELS))[_UNSETTLED], (len(hits), 1))
    shown = {z: _fitted(checker, claim, hits[z]) for z in read}
    likelihood[read] = yield from _checked(checker, claim, list(shown.values()))
    for z, hit in shown.items():
        if likelihood[z, _REFUTES] > likelihood[z, _SUPPORTS] and not _names_subject(claim, hit):
            likelihood[z] *= _OFF_SUBJECT
            likelihood[z, _UNSETTLED] += 1 - _OFF_SUBJECT
    marginal, posterior = marginals.classify(prior, likelihood)

    def evidence(side: int) -> Steps[list[Citation]]:
        deciding = [z for z in read if likelihood[z, side] >= _DECISIVE]
        quotes = []
        for z in sorted(deciding, key=lambda z: -posterior[z, side])[:_MAX_CITATIONS]:
            part = yield from _deciding_part(checker, claim, shown[z], side)
            quotes.append(part.citation(float(posterior[z, side])))
        return quotes

    label = int(marginal.argmax())
    citations = [] if label == _UNSETTLED else (yield from evidence(label))
    label = label if citations else _UNSETTLED
    other_side = _REFUTES if label == _SUPPORTS else _SUPPORTS
    opposing = (yield from evidence(other_side)) if citations else []
    passages = [
        JudgedPassage(hit, float(prior[z]), float(posterior[z, label]), _named(likelihood[z]))
        if z in shown
        else JudgedPassage(hit, float(prior[z]), None, None)
        for z, hit in enumerate(hits)
    ]
    return Verdict(_LABELS[label], _named(marginal), citations, opposing, passages)


def worth_reading(
    claim: str, hits: list[Hit], prior: NDArray[np.float64], reranked: bool
) -> list[int]:
    """The relevant passages that hold most of the prior, and any other that may contradict them.

    A reranker prefers the passage that agrees with a claim, so the other side has little prior.
    """
    before = np.cumsum(prior) - prior
    return [
        z
        for z, hit in enumerate(hits)
        if (not reranked or hit.score >= _RELEVANCE_FLOOR)
        and ((reranked and before[z] < _PRIOR_MASS) or _covers(claim, hit))
    ]


def _fitted(checker: Checker, claim: str, hit: Hit) -> Hit:
    """The prompt cuts a long passage's end, so that one starts where it is nearest the claim."""
    if checker.fits(claim, (hit.context, hit.text)) or not (
        nearest := _nearest_sentences(claim, hit)
    ):
        return hit
    return hit.part(nearest[0].start - hit.start, len(hit.text))


def _checked(checker: Checker, claim: str, hits: list[Hit]) -> Steps[NDArray[np.float64]]:
    """p(label | claim, z) as [passages, labels]. A reply that is no label settles nothing."""

    def check(passages: Passages) -> list[NDArray[np.float64]]:
        scores = np.array(checker.check(claim, passages), np.float64)
        if scores.shape != (len(passages), len(_LABELS)) or not _are_probabilities(scores):
            raise ModelError("A checker must give three probabilities for each passage.")
        return list(scores)

    rows: list[NDArray[np.float64]] = []
    for start in range(0, len(hits), _CHECKED_TOGETHER):
        some = hits[start : start + _CHECKED_TOGETHER]
        rows += yield from call(check, [(hit.context, as_chosen("", hit.text)) for hit in some])
    scores = np.array(rows)
    # The trial tells a generator that never follows from a passage that led it astray.
    astray = (scores.sum(axis=1) < _FOLLOWING).any()
    if astray and np.sum(checker.check(_TRIAL, [("", _TRIAL)])) < _FOLLOWING:
        raise UnsuitedGeneratorError(CANNOT_CHECK)
    scores[:, -1] = np.maximum(1 - scores[:, :-1].sum(axis=1), 0)
    return scores


def _deciding_part(checker: Checker, claim: str, hit: Hit, side: int) -> Steps[Hit]:
    """The sentence that gives this label when read alone, or else the whole passage."""
    for sentence in _nearest_sentences(claim, hit)[:_SENTENCES_TRIED]:
        if sentence.text == hit.text.strip():
            return sentence
        # Under the passage's own heading, as it was first read.
        alone = replace(hit, text=sentence.text)
        if (yield from _checked(checker, claim, [alone])).argmax() == side:
            return sentence
    return hit


def _named(probabilities: marginals.Array) -> Probabilities:
    return Probabilities(*np.minimum(probabilities, 1).tolist())


def _covers(claim: str, hit: Hit) -> bool:
    """Whether the passage and its title have half of the claim's words."""
    claimed = set(keywords(claim))
    return bool(claimed) and 2 * len(claimed & _held(hit)) >= len(claimed)


def _names_subject(claim: str, hit: Hit) -> bool:
    """The first word that carries meaning stands for the subject."""
    naming = (word for word in keywords(claim) if word.isalpha() and word not in _OPENERS)
    return next(naming, None) in _held(hit)


def _nearest_sentences(claim: str, hit: Hit) -> list[Hit]:
    """Those that share most words with the claim, best first, down to half as many as the best."""
    claimed = set(keywords(claim))
    shared = [
        (len(claimed.intersection(keywords(hit.text[start:end]))), hit.part(start, end))
        for start, end in sentence_spans(hit.text)
    ]
    shared.sort(key=lambda entry: -entry[0])
    return [sentence for count, sentence in shared if 2 * count >= shared[0][0]]


def _held(hit: Hit) -> set[str]:
    return set(keywords(f"{hit.context} {hit.text}"))


def _are_probabilities(rows: NDArray[np.float64]) -> bool:
    return bool((rows >= 0).all() and (rows.sum(axis=1) < 1.05).all())
