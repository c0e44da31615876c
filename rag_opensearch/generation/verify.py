"""From retrieved passages to a verdict on a claim: the FEVER task of Lewis et al. 2020."""

from dataclasses import replace
from typing import Final, get_args

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, UnsuitedGeneratorError, check_text
from rag_opensearch.generation import marginals
from rag_opensearch.generation.checking import (
    REFUTES,
    SUPPORTS,
    UNSETTLED,
    checked,
    nearest_sentences,
    values_allow,
)
from rag_opensearch.generation.conflicts import find_conflicts
from rag_opensearch.generation.records import as_named, with_plain_flags
from rag_opensearch.generation.rows import named_part
from rag_opensearch.models.batching import Steps
from rag_opensearch.models.prompts import CANNOT_CHECK
from rag_opensearch.models.protocols import Checker, Reader, Reranker, TokenModel
from rag_opensearch.retrieval.checkboxes import as_chosen
from rag_opensearch.settings import MAX_QUESTION_LENGTH
from rag_opensearch.text import keywords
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
# The reranker's logit. It is lower for a false claim than for a true one, but seldom this low.
_RELEVANCE_FLOOR: Final = -2.0
_PRIOR_MASS: Final = 0.95
# A passage is evidence for a label to which it gives this much.
_DECISIVE: Final = 0.7
# One that is this sure counts for more, as the others' silence is no evidence against it.
_SURE: Final = 0.95
_SURE_WEIGHT: Final = 10.0
# int8 can lift a neighbouring subject from 0.01 to 0.05. This keeps 68 of the 71 right refutations
# that 0.05 keeps, on the last 250 claims of fool-me-twice.
_MUTUAL: Final = 0.15
# A generator that checks is less sure the other way round.
_MUTUAL_FOR_A_GENERATOR: Final = 0.05
_MAX_CITATIONS: Final = 3
_SENTENCES_TRIED: Final = 3


def check_claim(claim: str) -> None:
    check_text(claim, "The claim")
    if len(claim) > MAX_QUESTION_LENGTH:
        raise InputError(
            f"The claim has {len(claim):,} characters; the limit is {MAX_QUESTION_LENGTH:,}. "
            "Check one statement at a time."
        )
    if not claim.strip():
        raise InputError("The claim is empty. State something.")


def verify(
    checker: Checker | None, retrieved: Retrieved, reranker: Reranker | None = None
) -> Steps[Verdict]:
    if checker is None:
        raise UnsuitedGeneratorError(CANNOT_CHECK)
    claim = retrieved.as_typed or retrieved.question
    retrieved = as_named(retrieved, is_yes_no=False)
    order = np.argsort(np.negative(retrieved.log_prior), kind="stable")
    hits, prior = [retrieved.hits[z] for z in order], np.exp(retrieved.log_prior)[order]
    read = worth_reading(claim, hits, prior, reranked=retrieved.relevant is not None)
    if not read:
        # The same whether the fact is forbidden, absent, or the index is empty for this asker.
        return Verdict(_LABELS[UNSETTLED], Probabilities(0.0, 0.0, 1.0))

    conflicts = yield from find_conflicts(retrieved, reranker, checker)
    outdated = {hits.index(each.outdated): hits.index(each.current) for each in conflicts}
    read = sorted({*read, *outdated, *outdated.values()})
    # A passage that is left unread settles nothing.
    likelihood = np.tile(np.eye(len(_LABELS))[UNSETTLED], (len(hits), 1))
    shown = {z: _fitted(checker, claim, hits[z]) for z in read}
    likelihood[read] = yield from _checked(checker, claim, list(shown.values()))
    deciding: dict[int, Hit] = {}
    for z, hit in shown.items():
        if likelihood[z].argmax() == REFUTES:
            deciding[z] = yield from _deciding_part(checker, claim, hit, REFUTES)
            if not (yield from _contradicts(checker, claim, deciding[z])):
                likelihood[z] = likelihood[z, SUPPORTS], 0, 1 - likelihood[z, SUPPORTS]
    weights = prior * np.where(likelihood[:, :UNSETTLED].max(axis=1) >= _SURE, _SURE_WEIGHT, 1)
    for old, new in outdated.items():
        if likelihood[new, :UNSETTLED].max() >= _DECISIVE:
            weights[new], weights[old] = weights[new] + weights[old], 0.0
    marginal, posterior = marginals.classify(weights / weights.sum(), likelihood)

    def evidence(side: int) -> Steps[list[Citation]]:
        decisive = [z for z in read if likelihood[z, side] >= _DECISIVE]
        quotes = []
        for z in sorted(decisive, key=lambda z: -posterior[z, side])[:_MAX_CITATIONS]:
            part = deciding.get(z) or (yield from _deciding_part(checker, claim, shown[z], side))
            quotes.append(part.citation(float(posterior[z, side])))
        return quotes

    label = int(marginal.argmax())
    citations = [] if label == UNSETTLED else (yield from evidence(label))
    label = label if citations else UNSETTLED
    other_side = REFUTES if label == SUPPORTS else SUPPORTS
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
        nearest := nearest_sentences(claim, hit)
    ):
        return hit
    return hit.part(nearest[0].start - hit.start, len(hit.text))


def _checked(checker: Checker, claim: str, hits: list[Hit]) -> Steps[NDArray[np.float64]]:
    """A label that the passage's values rule out settles nothing."""
    hits = [replace(hit, text=with_plain_flags(named_part(claim, hit))) for hit in hits]
    scores = yield from checked(checker, claim, [(hit.context, hit.text) for hit in hits])
    scores[:, :UNSETTLED] *= [values_allow(claim, hit) for hit in hits]
    scores[:, UNSETTLED] = np.maximum(1 - scores[:, :UNSETTLED].sum(axis=1), 0)
    return scores


def _deciding_part(checker: Checker, claim: str, hit: Hit, side: int) -> Steps[Hit]:
    """The sentence that gives this label when read alone, or else the whole passage."""
    for sentence in nearest_sentences(claim, hit)[:_SENTENCES_TRIED]:
        if sentence.text == hit.text.strip():
            return sentence
        if sentence.text.endswith(":"):  # It says nothing without its list.
            return hit
        # Under the passage's own heading, as it was first read.
        alone = replace(hit, text=sentence.text)
        if (yield from _checked(checker, claim, [alone])).argmax() == side:
            return sentence
    return hit


def _contradicts(checker: Checker, claim: str, quote: Hit) -> Steps[bool]:
    """Whether the claim contradicts the quote in turn, as it must if the quote contradicts it.

    A checker often takes a neighbouring subject for a refutation, but seldom both ways.
    """
    try:
        statement = as_chosen("", with_plain_flags(quote.text))
        (labels,) = yield from checked(checker, statement, [("", claim)])
    except InputError:  # The quote is too long to be a statement.
        return True
    least = _MUTUAL_FOR_A_GENERATOR if isinstance(checker, Reader | TokenModel) else _MUTUAL
    return bool(labels[REFUTES] >= least)


def _named(probabilities: marginals.Array) -> Probabilities:
    return Probabilities(*np.minimum(probabilities, 1).tolist())


def _covers(claim: str, hit: Hit) -> bool:
    """Whether the passage and its title have half of the claim's words."""
    claimed, held = set(keywords(claim)), set(keywords(f"{hit.context} {hit.text}"))
    return bool(claimed) and 2 * len(claimed & held) >= len(claimed)
