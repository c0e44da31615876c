"""Judges a training run: its report, the scores before and after, and the encoder's best weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Final

import numpy as np

from rag_opensearch.acl import Asker
from rag_opensearch.evaluation.calibrating import TEMPERATURES, prior_likelihood
from rag_opensearch.evaluation.metrics import Estimate, exact_match, f1, paired_difference
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.models.protocols import Reranker
from rag_opensearch.rag import Rag
from rag_opensearch.retrieval.ranking import encoder_bonuses
from rag_opensearch.settings import Decoding
from rag_opensearch.training.data import Candidates, is_relevant, label_of
from rag_opensearch.types import Filter

# Retrieval has collapsed if it finds less than this share of the passages that it first did.
_COLLAPSE: Final = 0.5
# In right verdicts. At 1, a model that only learnt to guess would break even.
_COST_OF_WRONG: Final = 2
Scores = dict[str, float]
_USUAL_WEIGHT: Final = 0.5
_WEIGHTS: Final = (_USUAL_WEIGHT, 0.25, 1.0, 0.0, 2.0, 4.0)
# Another weight must make the right passages this much likelier, in nats over all questions.
_EVIDENCE: Final = 1.0
_RERANKED: Final = 8


@dataclass(frozen=True)
class Check:
    """One validation during training."""

    epoch: float
    loss: float
    passages: int
    """How many different passages the validation questions find among their best five."""


@dataclass(frozen=True)
class Change:
    """A score of the served models on the validation examples."""

    before: float
    after: float
    gain: Estimate


@dataclass(frozen=True)
class TrainingReport:
    out: Path
    """A worse result replaces no models, and goes beside them as `NAME.worse`."""
    examples: int
    held_out: int
    checks: list[Check]
    """The first is from before any training."""
    kept: Check
    """The validation whose weights were exported."""
    stopped_early: bool
    collapsed: bool
    scores: dict[str, Change]
    """The first is the main one: `f1`, or `accuracy` for claims."""
    worse: bool
    """Whether `harms` finds any in the scores, or the validation loss never fell."""
    encoder_weight: float | None
    restricted: bool
    """Whether the generator answers only the asker who trained it, unless it is shared."""


def collapsed(start: Check, now: Check) -> bool:
    """Detect retrieval collapse, in which every question finds the same few passages."""
    return now.passages < _COLLAPSE * start.passages


def harms(scores: dict[str, Change]) -> list[str]:
    """A sentence for each way in which the scores are worse than before training."""
    main, recall = next(iter(scores.values())), scores.get("recall")
    wrong, found = scores.get("wrong_verdicts"), []
    if main.after < main.before:
        found.append("Its answers are right less often.")
    elif wrong and main.gain.value < _COST_OF_WRONG * wrong.gain.value:
        found.append("Too many of its new verdicts are wrong.")
    if recall and recall.gain.high < 0:
        found.append("Its search finds less. --learn generator leaves the search as it is.")
    return found


@dataclass(frozen=True)
class Scorer:
    """Scores one example at a time, so that two sets of models can be compared in pairs."""

    asker: Asker
    are_claims: bool
    filter: Filter | None = None

    def score(self, rag: Rag, example: Question) -> Scores:
        """Score as served, but take F1 and EM without abstention, which would blur them."""
        text, who = example.text, self.asker
        found = rag.retrieve(text, who, filter=self.filter)
        if self.are_claims:
            label, right = rag.judge(found).label, label_of(example)
            wrong = label not in (right, "not_enough_information")
            scores = {"accuracy": float(label == right), "wrong_verdicts": float(wrong)}
        else:
            said = rag.answer(found, decoding=Decoding(abstain=False, length="short")).text
            answers = example.answers
            scores = {"f1": f1(said, answers), "exact_match": float(exact_match(said, answers))}
            scores["answered"] = float(
                not rag.answer(found, decoding=Decoding(length="short")).abstained
            )
        if example.gold or not self.are_claims:
            dense = rag.search(text, who, k=5, retrieval="dense", filter=self.filter)
            for name, hits in ("recall", found.hits), ("dense_recall", dense):
                scores[name] = float(any(is_relevant(hit, example) for hit in hits))
        return scores


def changes(before: Sequence[Scores], after: Sequence[Scores]) -> dict[str, Change]:
    def change(name: str) -> Change:
        old, new = ([each[name] for each in side if name in each] for side in (before, after))
        return Change(fmean(old), fmean(new), paired_difference(new, old))

    return {name: change(name) for name in dict.fromkeys(name for each in before for name in each)}


def best_encoder_weight(
    candidates: Sequence[tuple[Question, Candidates]], reranker: Reranker | None, temperature: float
) -> float:
    """Choose how much a trained encoder's prior counts beside the reranker's.

    The best weight puts the most of the served prior on the passages that have the answer.
    """
    if reranker is None:
        return _USUAL_WEIGHT
    rows = []
    for question, found in candidates:
        hits, bonuses = found.hits[:_RERANKED], encoder_bonuses(found.dense, 1 / temperature)
        if any(holding := [is_relevant(hit, question) for hit in hits]):
            logits = reranker.score(question.text, [(hit.context, hit.text) for hit in hits])
            own = np.array([bonuses.get((hit.document, hit.end), 0.0) for hit in hits])
            rows.append((logits, own, holding))

    def likelihood(weight: float) -> float:
        priors = [((logits + weight * own).tolist(), holding) for logits, own, holding in rows]
        # The calibration fits the temperature afterwards.
        best = max(prior_likelihood(priors, each) for each in TEMPERATURES)
        return best + _EVIDENCE * (weight == _USUAL_WEIGHT)

    return max(_WEIGHTS, key=likelihood)
