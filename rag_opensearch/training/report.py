"""What came of a training run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final

from rag_opensearch.evaluation.intervals import Estimate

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
