"""Tell a real drop from noise, by pairing each question with itself in an earlier run."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.intervals import mean
from rag_opensearch.evaluation.saved import SavedOutcome
from rag_opensearch.evaluation.verdict import Change, Comparison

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
