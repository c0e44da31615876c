"""From retrieved passages to a verdict on a claim: the FEVER task of Lewis et al. 2020.

p(label | claim) = sum_z p(z | claim) p(label | claim, z). The label is one token, so RAG-Sequence
and RAG-Token are the same model. A passage that is left unread settles nothing.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, check_text
from rag_opensearch.generation.claims_verdict import JudgedPassage, Label, Probabilities, Verdict
from rag_opensearch.generation.claims_words import covers, names_subject, nearest_sentences
from rag_opensearch.settings import MAX_QUESTION_LENGTH
from rag_opensearch.types import Citation, Hit, Retrieved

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


class Reader(Protocol):
    def fits(self, claim: str, title: str, text: str) -> bool: ...

    def read(self, claim: str, passages: Sequence[tuple[str, str]]) -> NDArray[np.float64]:
        """p(label | claim, z) for each (title, text), as [passages, labels]."""


def check_claim(claim: str) -> None:
    check_text(claim, "The claim")
    if len(claim) > MAX_QUESTION_LENGTH:
        raise InputError(
            f"The claim has {len(claim):,} characters; the limit is {MAX_QUESTION_LENGTH:,}. "
            "Check one statement at a time."
        )
    if not claim.strip():
        raise InputError("The claim is empty. State something.")


def judge(reader: Reader, retrieved: Retrieved) -> Verdict:
    began = time.perf_counter()
    verdict = _verdict(reader, retrieved)
    stages = {**retrieved.timings, "generate": time.perf_counter() - began}
    return replace(verdict, timings={**stages, "total": sum(stages.values())})


def _verdict(reader: Reader, retrieved: Retrieved) -> Verdict:
    claim = retrieved.question
    order = np.argsort(np.negative(retrieved.log_prior), kind="stable")
    hits, prior = [retrieved.hits[z] for z in order], np.exp(retrieved.log_prior)[order]
    read = worth_reading(claim, hits, prior, reranked=retrieved.relevant is not None)
    if not read:
        # The same whether the fact is forbidden, absent, or the index is empty for this reader.
        return Verdict(_LABELS[_UNSETTLED], Probabilities(0.0, 0.0, 1.0))

    likelihood = np.tile(np.eye(len(_LABELS))[_UNSETTLED], (len(hits), 1))
    shown = {z: _fitted(reader, claim, hits[z]) for z in read}
    likelihood[read] = _opinions(reader, claim, list(shown.values()))
    joint = prior[:, None] * likelihood
    marginal = joint.sum(axis=0)
    posterior = joint / np.maximum(marginal, np.finfo(float).tiny)

    def evidence(side: int) -> list[Citation]:
        deciding = [z for z in read if likelihood[z, side] >= _DECISIVE]
        deciding.sort(key=lambda z: -posterior[z, side])
        return [
            _deciding_part(reader, claim, shown[z], side).citation(float(posterior[z, side]))
            for z in deciding[:_MAX_CITATIONS]
        ]

    label = int(marginal.argmax())
    citations = [] if label == _UNSETTLED else evidence(label)
    label = label if citations else _UNSETTLED
    opposing = evidence(_REFUTES if label == _SUPPORTS else _SUPPORTS) if citations else []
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
        and ((reranked and before[z] < _PRIOR_MASS) or covers(claim, hit))
    ]


def _fitted(reader: Reader, claim: str, hit: Hit) -> Hit:
    """The prompt cuts a long passage's end, so that one starts where it is nearest the claim."""
    if reader.fits(claim, hit.context, hit.text) or not (nearest := nearest_sentences(claim, hit)):
        return hit
    return hit.part(nearest[0].start - hit.start, len(hit.text))


def _opinions(reader: Reader, claim: str, hits: list[Hit]) -> NDArray[np.float64]:
    opinions = reader.read(claim, [(hit.context, hit.text) for hit in hits])
    for hit, opinion in zip(hits, opinions, strict=True):
        if opinion[_REFUTES] > opinion[_SUPPORTS] and not names_subject(claim, hit):
            opinion *= _OFF_SUBJECT
            opinion[_UNSETTLED] += 1 - _OFF_SUBJECT
    return opinions


def _deciding_part(reader: Reader, claim: str, hit: Hit, side: int) -> Hit:
    """The sentence that gives this label when read alone, or else the whole passage."""
    for sentence in nearest_sentences(claim, hit)[:_SENTENCES_TRIED]:
        if sentence.text == hit.text.strip():
            return sentence
        if reader.read(claim, [(hit.context, sentence.text)])[0].argmax() == side:
            return sentence
    return hit


def _named(probabilities: NDArray[np.float64]) -> Probabilities:
    return Probabilities(*np.minimum(probabilities, 1).tolist())
