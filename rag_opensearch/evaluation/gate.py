"""What a run must reach to pass: limits on its scores, and no drop from an earlier run."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.metrics import mean
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.evaluation.report import (
    Change,
    Check,
    Comparison,
    Report,
    SavedOutcome,
    saved_outcomes,
)
from rag_opensearch.types import Baseline

# ~ Tell a real drop from noise, by pairing each question with itself in an earlier run.


SIGNIFICANCE: Final = 0.05
# Four questions all fall by chance one time in 16, so fewer than five could never fail.
_FEWEST_PAIRS: Final = 5
_FLIPS: Final = 20_000
_AT_ONCE: Final = 200
_ROUNDING: Final = 1e-9


def pair(earlier: Sequence[SavedOutcome], keys: Sequence[str]) -> dict[int, SavedOutcome]:
    """The earlier outcome of each question that has one, by its index. Repeats pair in order."""
    waiting: defaultdict[str, deque[SavedOutcome]] = defaultdict(deque)
    for outcome in earlier:
        waiting[outcome.key].append(outcome)
    pairs = {index: waiting[key].popleft() for index, key in enumerate(keys) if waiting[key]}
    if len(pairs) < max(_FEWEST_PAIRS, len(keys) / 2):
        raise InputError(
            f"The earlier report has {len(pairs):,} of these {len(keys):,} questions, with the "
            f"same answers, gold and reader. A comparison needs half, and at least "
            f"{_FEWEST_PAIRS}. Save a new report of these questions, or use a minimum score."
        )
    return pairs


def shared_modes(earlier: Sequence[SavedOutcome], modes: Sequence[str]) -> list[str]:
    shared = [mode for mode in modes if all(mode in outcome.attempts for outcome in earlier)]
    if modes and not shared:
        raise InputError(
            f"The earlier report did not score {' or '.join(modes)}. Use the same --mode for both."
        )
    return shared


def compare(
    earlier: Sequence[SavedOutcome],
    now: Sequence[SavedOutcome],
    modes: Sequence[str],
    tolerance: float,
) -> Comparison:
    pairs = pair(earlier, [outcome.key for outcome in now])
    modes = shared_modes(earlier, modes)
    old = [_scores(outcome, modes) for outcome in pairs.values()]
    new = [_scores(now[index], modes) for index in pairs]
    # [questions, scores]
    before, after = (np.array([[*row.values()] for row in run], np.float64) for run in (old, new))
    p_values = chance_of_drops(np.nan_to_num(before - after))
    changes = [
        _change(name, before[:, column], after[:, column], float(p_values[column]), tolerance)
        for column, name in enumerate(old[0])
        if not np.isnan(before[:, column]).all()
    ]
    paired = len(pairs)
    return Comparison(paired, len(now) - paired, len(earlier) - paired, tolerance, changes)


def chance_of_drops(drops: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each column of [questions, scores], how often chance makes any score fall as far.

    If neither run is better, each question's two results could as well be swapped. Setting each
    score against the worst of all of them under such swaps allows for there being several.
    """
    moved = drops[drops.any(axis=1)]
    scaled = moved / np.maximum(np.linalg.norm(moved, axis=0), _ROUNDING)
    random = np.random.default_rng(0)
    worst = np.concatenate(
        [
            (random.choice([-1.0, 1.0], (_AT_ONCE, len(scaled))) @ scaled).max(axis=1)
            for _ in range(_FLIPS // _AT_ONCE)
        ]
    )
    as_far = (worst[:, None] >= scaled.sum(axis=0) - _ROUNDING).sum(axis=0)
    return np.asarray((as_far + 1) / (_FLIPS + 1), dtype=np.float64)


def _scores(outcome: SavedOutcome, modes: Sequence[str]) -> dict[str, float]:
    """NaN where the question does not measure that score."""
    asked = outcome.question
    scores = {
        "recall": outcome.gold_rank is not None if asked.gold else np.nan,
        "answer_recall": outcome.answer_rank is not None if asked.answers else np.nan,
    }
    for mode in modes:
        scores[f"{mode}.em"] = outcome.attempts[mode].exact_match
        scores[f"{mode}.f1"] = outcome.attempts[mode].f1
    return scores


def _change(
    name: str,
    before: NDArray[np.float64],
    after: NDArray[np.float64],
    p_value: float,
    tolerance: float,
) -> Change:
    measured = ~np.isnan(before)
    gains = (after - before)[measured]
    difference = mean(gains.tolist())
    return Change(
        score=name,
        before=float(before[measured].mean()),
        after=float(after[measured].mean()),
        difference=difference,
        worse=int((gains < 0).sum()),
        better=int((gains > 0).sum()),
        p_value=p_value,
        passed=p_value >= SIGNIFICANCE or -difference.value <= tolerance + _ROUNDING,
    )


Bound = Literal["minimum", "maximum"]

# The name in a limit, and the field that it reads.
_OF_RETRIEVAL: Final = {
    "recall": "recall_at_k",
    "recall_at_1": "recall_at_1",
    "mrr": "mrr",
    "answer_recall": "answer_recall_at_k",
    "answer_recall_at_1": "answer_recall_at_1",
}
_OF_METHODS: Final = {
    "em": "exact_match",
    "f1": "f1",
    "wrong": "wrong",
    "abstained": "abstained",
    "abstained_on_unanswerable": "abstained_on_unanswerable",
    "ece": "calibration_error",
    "quote_has_answer": "quote_has_answer",
    "cites_gold": "cites_gold",
}
_NAMES: Final = {field: name for name, field in (_OF_RETRIEVAL | _OF_METHODS).items()}


class Gate:
    """Limits such as `{"em": 0.6}` or `{"token.f1": 0.7}`, and a report to compare with.

    `against` is a Report or a file of one, which is read at once. `tolerance` is the drop from it
    that is allowed even when it is beyond chance.
    """

    def __init__(
        self,
        *,
        minimum: Mapping[str, float] | None = None,
        maximum: Mapping[str, float] | None = None,
        against: str | Path | Report | None = None,
        tolerance: float = 0.0,
    ) -> None:
        self._limits = [*_limits(minimum, "minimum"), *_limits(maximum, "maximum")]
        _check_share(tolerance, "The tolerance")
        if tolerance and against is None:
            raise InputError("A tolerance needs an earlier report. Name one with --against.")
        if not isinstance(against, str | Path | Report | None):
            raise InputError("`against` must be a Report, or the path of a saved one.")
        self._earlier = None if against is None else saved_outcomes(against)
        self._tolerance = tolerance

    def check_applies(self, questions: Sequence[Question], methods: Sequence[str]) -> None:
        """Refuse, before any question is asked, a run that this gate could not judge."""
        for _, method, score, _ in self._limits:
            _subjects(method, score, methods)
        if self._earlier:
            pair(self._earlier, [question.key for question in questions])
            shared_modes(self._earlier, _modes(methods))

    def apply(self, report: Report) -> Report:
        """The report with this gate's `checks` and `comparison`, and so its `passed`."""
        methods = list(report.methods)
        checks = [
            _check(report, subject, score, bound, limit)
            for bound, method, score, limit in self._limits
            for subject in _subjects(method, score, methods)
        ]
        comparison = None
        if self._earlier:
            now = saved_outcomes(report)
            comparison = compare(self._earlier, now, _modes(methods), self._tolerance)
        return replace(report, checks=checks, comparison=comparison)


def _limits(
    given: Mapping[str, float] | None, bound: Bound
) -> Iterator[tuple[Bound, str, str, float]]:
    if not isinstance(given, Mapping | None):
        raise InputError(f'`{bound}` must map scores to limits, as in {{"em": 0.6}}.')
    for name, limit in (given or {}).items():
        method, _, score = str(name).rpartition(".")
        score = _NAMES.get(score, score)
        if score not in _OF_METHODS and (method or score not in _OF_RETRIEVAL):
            raise InputError(f"Unknown score {name!r}. Choose from: {', '.join(_NAMES.values())}.")
        _check_share(limit, f"The {bound} of {name}")
        yield bound, method, score, limit


def _check_share(value: object, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{what} must be from 0 to 1, not {value!r}. Write 5% as 0.05.")


def _modes(methods: Sequence[str]) -> list[str]:
    """The baselines are there to be beaten, so they fail no build unless a limit names them."""
    return [method for method in methods if method not in get_args(Baseline)]


def _subjects(method: str, score: str, methods: Sequence[str]) -> Sequence[str | None]:
    """The methods that a limit holds for. None stands for retrieval."""
    if score in _OF_RETRIEVAL:
        return [None]
    subjects = [each for each in methods if each == method] if method else _modes(methods)
    if not subjects:
        raise InputError(
            f"The limit on {score} is for {method or 'a mode'}, which this run does not score. "
            f"It scores: {', '.join(methods) or 'retrieval alone'}."
        )
    return subjects


def _check(report: Report, method: str | None, score: str, bound: Bound, limit: float) -> Check:
    if method is None:
        name, estimate = score, getattr(report.retrieval, _OF_RETRIEVAL[score])
    else:
        name, estimate = f"{method}.{score}", getattr(report.methods[method], _OF_METHODS[score])
    if estimate is None:
        return Check(name, bound, limit, None, passed=False)
    margin = estimate.value - limit if bound == "minimum" else limit - estimate.value
    return Check(name, bound, limit, estimate.value, passed=margin >= -_ROUNDING)
