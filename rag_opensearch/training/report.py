"""What came of a training run."""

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
from rag_opensearch.retrieval.ranking import lifts
from rag_opensearch.settings import Decoding
from rag_opensearch.training.data import Candidates, holds, label_of
from rag_opensearch.types import Filter

_COLLAPSE: Final = 0.5
# In right verdicts. At 1, a model that only learnt to guess would break even.
_COST_OF_WRONG: Final = 2


@dataclass(frozen=True)
class Check:
    """One validation."""

    epoch: float
    loss: float
    passages: int
    """How many different ones the validation questions find among their best five."""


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
    """The first is of the start."""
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
    """Whether the generator answers only the training reader, unless it is shared."""


def collapsed(start: Check, now: Check) -> bool:
    return now.passages < _COLLAPSE * start.passages


def harms(scores: dict[str, Change]) -> list[str]:
    """Why these scores are worse than at the start, if they are."""
    main, recall = next(iter(scores.values())), scores.get("recall")
    wrong, found = scores.get("wrong_verdicts"), []
    if main.after < main.before:
        found.append("Its answers are right less often.")
    elif wrong and main.gain.value < _COST_OF_WRONG * wrong.gain.value:
        found.append("Too many of its new verdicts are wrong.")
    if recall and recall.gain.high < 0:
        found.append("Its search finds less. --learn generator leaves the search as it is.")
    return found


# ~ Served models' scores, example by example, so that two sets of models can be paired.


Scores = dict[str, float]


@dataclass(frozen=True)
class Scorer:
    reader: Asker
    are_claims: bool
    filter: Filter | None = None

    def score(self, rag: Rag, example: Question) -> Scores:
        """As served, but F1 and EM are with abstention off, which would blur the comparison."""
        text, who = example.text, self.reader
        found = rag.retrieve(text, who, filter=self.filter)
        if self.are_claims:
            label, right = rag.judge(found).label, label_of(example)
            wrong = label not in (right, "not_enough_information")
            scores = {"accuracy": float(label == right), "wrong_verdicts": float(wrong)}
        else:
            said = rag.answer(found, decoding=Decoding(abstain=False)).text
            answers = example.answers
            scores = {"f1": f1(said, answers), "exact_match": float(exact_match(said, answers))}
            scores["answered"] = float(not rag.answer(found).abstained)
        if example.gold or not self.are_claims:
            dense = rag.search(text, who, k=5, retrieval="dense", filter=self.filter)
            for name, hits in ("recall", found.hits), ("dense_recall", dense):
                scores[name] = float(any(holds(hit, example) for hit in hits))
        return scores


def changes(before: Sequence[Scores], after: Sequence[Scores]) -> dict[str, Change]:
    def change(name: str) -> Change:
        old, new = ([each[name] for each in side if name in each] for side in (before, after))
        return Change(fmean(old), fmean(new), paired_difference(new, old))

    return {name: change(name) for name in dict.fromkeys(name for each in before for name in each)}


# ~ How much a trained encoder's prior counts beside the reranker's.


USUAL_WEIGHT: Final = 0.5
WEIGHTS: Final = (USUAL_WEIGHT, 0.25, 1.0, 0.0, 2.0, 4.0)
# Another weight must make the right passages this much likelier, in nats over all questions.
_EVIDENCE: Final = 1.0
_RERANKED: Final = 8


def best_weight(
    cases: Sequence[tuple[Question, Candidates]], reranker: Reranker | None, temperature: float
) -> float:
    """The one under which the served prior falls most on the passages that hold the answer."""
    if reranker is None:
        return USUAL_WEIGHT
    rows = []
    for question, found in cases:
        hits, lifted = found.hits[:_RERANKED], lifts(found.dense, 1 / temperature)
        if any(holding := [holds(hit, question) for hit in hits]):
            logits = reranker.score(question.text, [(hit.context, hit.text) for hit in hits])
            own = np.array([lifted.get((hit.doc_id, hit.end), 0.0) for hit in hits])
            rows.append((logits, own, holding))

    def likelihood(weight: float) -> float:
        priors = [((logits + weight * own).tolist(), holding) for logits, own, holding in rows]
        # The calibration fits the temperature afterwards.
        best = max(prior_likelihood(priors, each) for each in TEMPERATURES)
        return best + _EVIDENCE * (weight == USUAL_WEIGHT)

    return max(WEIGHTS, key=likelihood)
