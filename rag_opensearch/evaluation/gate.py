"""What a run must reach to pass: limits on its scores, and no drop from an earlier run.

A real drop is told from noise by pairing each question with itself in the earlier report.
"""

import json
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Final, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.metrics import mean
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.evaluation.report import (
    FORMAT_VERSION,
    FORMS,
    Change,
    Check,
    Comparison,
    FormChange,
    FormUse,
    Report,
    form_use,
)
from rag_opensearch.formats.jsonl import describe
from rag_opensearch.formats.text import unreadable
from rag_opensearch.types import Baseline, Form

_SIGNIFICANCE: Final = 0.05
# Four questions all fall by chance one time in 16, so fewer than five could never fail.
_FEWEST_PAIRS: Final = 5
_FLIPS: Final = 20_000
_AT_ONCE: Final = 200
_ROUNDING: Final = 1e-9
# The name in a limit, and the field that it reads.
_RETRIEVAL_SCORES: Final = {
    "recall": "recall_at_k",
    "recall_at_1": "recall_at_1",
    "mrr": "mrr",
    "answer_recall": "answer_recall_at_k",
    "answer_recall_at_1": "answer_recall_at_1",
}
_METHOD_SCORES: Final = {
    "em": "exact_match",
    "f1": "f1",
    "wrong": "wrong",
    "abstained": "abstained",
    "abstained_on_unanswerable": "abstained_on_unanswerable",
    "ece": "calibration_error",
    "quote_has_answer": "quote_has_answer",
    "cites_gold": "cites_gold",
    "useful": "useful",
    "dead_ends": "dead_ends",
    "unanswerable_answered": "unanswerable_answered",
}
# These are no shares.
FORM_SCORES: Final = {
    f"{form}_{what}": (form, what) for form in FORMS for what in ("count", "words")
}
_BETTER_LOW: Final = ("dead_ends", "unanswerable_answered")
_NAMES: Final = {field: name for name, field in (_RETRIEVAL_SCORES | _METHOD_SCORES).items()}

_Bound = Literal["minimum", "maximum"]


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
        self._earlier = None if against is None else _saved_outcomes(against)
        self._tolerance = tolerance

    def check_applies(self, questions: Sequence[Question], methods: Sequence[str]) -> None:
        """Refuse, before any question is asked, a run that this gate could not judge."""
        for _, method, score, _ in self._limits:
            _subjects(method, score, methods)
        if self._earlier:
            _pair(self._earlier, [question.key for question in questions])
            _shared_modes(self._earlier, _modes(methods))

    def apply(self, report: Report) -> Report:
        """Return the report with this gate's `checks` and `comparison`, which decide `passed`."""
        methods = list(report.methods)
        checks = [
            _check(report, subject, score, bound, limit)
            for bound, method, score, limit in self._limits
            for subject in _subjects(method, score, methods)
        ]
        comparison = None
        if self._earlier:
            now = _saved_outcomes(report)
            comparison = _compare(self._earlier, now, _modes(methods), self._tolerance)
        return replace(report, checks=checks, comparison=comparison)


def _limits(
    given: Mapping[str, float] | None, bound: _Bound
) -> Iterator[tuple[_Bound, str, str, float]]:
    if not isinstance(given, Mapping | None):
        raise InputError(f'`{bound}` must map scores to limits, as in {{"em": 0.6}}.')
    for name, limit in (given or {}).items():
        method, _, score = str(name).rpartition(".")
        score = _NAMES.get(score, score)
        if score in FORM_SCORES:
            _check_amount(limit, f"The {bound} of {name}")
        elif score in _METHOD_SCORES or (not method and score in _RETRIEVAL_SCORES):
            _check_share(limit, f"The {bound} of {name}")
        else:
            known = ", ".join([*_NAMES.values(), *FORM_SCORES])
            raise InputError(f"Unknown score {name!r}. Choose from: {known}.")
        yield bound, method, score, limit


def _check_share(value: object, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{what} must be from 0 to 1, not {value!r}. Write 5% as 0.05.")


def _check_amount(value: object, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise InputError(f"{what} must be a number, 0 or more, not {value!r}.")


def _modes(methods: Sequence[str]) -> list[str]:
    """Leave out the baselines, which fail no run unless a limit names them."""
    return [method for method in methods if method not in get_args(Baseline)]


def _subjects(method: str, score: str, methods: Sequence[str]) -> Sequence[str | None]:
    """Return the methods that a limit holds for. None stands for retrieval."""
    if score in _RETRIEVAL_SCORES:
        return [None]
    subjects = [each for each in methods if each == method] if method else _modes(methods)
    if not subjects:
        raise InputError(
            f"The limit on {score} is for {method or 'a mode'}, which this run does not score. "
            f"It scores: {', '.join(methods) or 'retrieval alone'}."
        )
    return subjects


def _check(report: Report, method: str | None, score: str, bound: _Bound, limit: float) -> Check:
    name = score if method is None else f"{method}.{score}"
    if (value := _value(report, method, score)) is None:
        return Check(name, bound, limit, None, passed=False)
    margin = value - limit if bound == "minimum" else limit - value
    return Check(name, bound, limit, value, passed=margin >= -_ROUNDING)


def _value(report: Report, method: str | None, score: str) -> float | None:
    if method is None:
        estimate = getattr(report.retrieval, _RETRIEVAL_SCORES[score])
    elif score in FORM_SCORES:
        form, what = FORM_SCORES[score]
        use = report.methods[method].forms.get(form)
        if what == "count":
            return use.count if use else 0
        return use.words if use else None
    else:
        estimate = getattr(report.methods[method], _METHOD_SCORES[score])
    return None if estimate is None else float(estimate.value)


class _Question(BaseModel):
    text: str
    answers: tuple[str, ...]
    gold: tuple[str, ...]
    needs: tuple[str, ...] = ()
    evidence: str | None = None
    kind: str | None = None

    @property
    def standard(self) -> object:
        """What usefulness is judged by. No key holds it, so that a report of 0.1.0 still pairs."""
        return self.needs, self.evidence, self.kind


class _Attempt(BaseModel):
    exact_match: bool
    f1: Annotated[float, Field(ge=0, le=1)]
    form: Form | None = None
    words: int = 0
    useful: bool | None = None
    dead_end: bool | None = None


class _SavedOutcome(BaseModel):
    """The part of an outcome that a comparison reads. Other keys are free to change."""

    question: _Question
    gold_rank: int | None
    answer_rank: int | None
    attempts: dict[str, _Attempt]
    key: str = ""

    def model_post_init(self, _context: object) -> None:
        # An unversioned report has no keys, and its questions name no askers.
        asked = self.question
        self.key = self.key or Question(asked.text, asked.answers, asked.gold).key


class _Saved(BaseModel):
    outcomes: Annotated[list[_SavedOutcome], Field(min_length=1)]


def _saved_outcomes(source: str | Path | Report) -> list[_SavedOutcome]:
    if isinstance(source, Report):
        return _Saved.model_validate(source, from_attributes=True).outcomes
    remedy = "Save the output of `eval --json`, to another file than this run's."
    try:
        # As bytes, so that the UTF-16 of a redirection in PowerShell is read too.
        fields = json.loads(Path(source).expanduser().read_bytes())
    except OSError as error:
        raise InputError(str(unreadable(Path(source), error))) from None
    except (ValueError, RecursionError):
        raise InputError(f"{source} is empty or is not one JSON value. {remedy}") from None
    if isinstance(fields, dict) and fields.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(
            f"{source} has report format {describe(fields['version'])}, and this release reads "
            f"format {FORMAT_VERSION}. Upgrade, or save the report again with this release."
        )
    try:
        return _Saved.model_validate(fields).outcomes
    except ValidationError as error:
        # Pydantic's own message quotes the value, which may be a document's text.
        where = ".".join(map(str, error.errors()[0]["loc"])) or "outcomes"
        raise InputError(
            f"{source} is not a report: `{where}` is missing or wrong. {remedy}"
        ) from None


def _compare(
    earlier: Sequence[_SavedOutcome],
    now: Sequence[_SavedOutcome],
    modes: Sequence[str],
    tolerance: float,
) -> Comparison:
    pairs = _pair(earlier, [outcome.key for outcome in now])
    modes = _shared_modes(earlier, modes)
    then, later = list(pairs.values()), [now[index] for index in pairs]
    old, new = (
        [_scores(own, other, modes) for own, other in zip(*runs, strict=True)]
        for runs in ((then, later), (later, then))
    )
    # [questions, scores]
    before, after = (np.array([[*row.values()] for row in run], np.float64) for run in (old, new))
    signs = np.array([_sign(name) for name in old[0]])
    p_values = chance_of_drops(np.nan_to_num(signs * (before - after)))
    changes = [
        _change(name, before[:, column], after[:, column], float(p_values[column]), tolerance)
        for column, name in enumerate(old[0])
        if not np.isnan(before[:, column]).all()
    ]
    paired = len(pairs)
    forms = [each for mode in modes for each in _form_changes(then, later, mode)]
    return Comparison(paired, len(now) - paired, len(earlier) - paired, tolerance, changes, forms)


def _form_changes(
    earlier: Sequence[_SavedOutcome], now: Sequence[_SavedOutcome], mode: str
) -> list[FormChange]:
    def use(run: Sequence[_SavedOutcome]) -> dict[Form, FormUse]:
        return form_use((each.attempts[mode].form, each.attempts[mode].words) for each in run)

    before, after = use(earlier), use(now)
    # A report of 0.1.0 names no forms.
    given = [form for form in FORMS if form in before or form in after] if before else []
    return [FormChange(mode, form, before.get(form), after.get(form)) for form in given]


def _pair(earlier: Sequence[_SavedOutcome], keys: Sequence[str]) -> dict[int, _SavedOutcome]:
    """Map each question's position to its earlier outcome, if any. Repeats pair in order."""
    waiting: defaultdict[str, deque[_SavedOutcome]] = defaultdict(deque)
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


def _shared_modes(earlier: Sequence[_SavedOutcome], modes: Sequence[str]) -> list[str]:
    shared = [mode for mode in modes if all(mode in outcome.attempts for outcome in earlier)]
    if modes and not shared:
        raise InputError(
            f"The earlier report did not score {' or '.join(modes)}. Use the same --mode for both."
        )
    return shared


def chance_of_drops(drops: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a p-value per column of [questions, scores]: how often any score falls as far.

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


def _scores(
    outcome: _SavedOutcome, other: _SavedOutcome, modes: Sequence[str]
) -> dict[str, float | None]:
    """Return a question's scores, with None for those that it and its pair do not measure alike."""
    asked, alike = outcome.question, outcome.question.standard == other.question.standard
    scores: dict[str, float | None] = {
        "recall": outcome.gold_rank is not None if asked.gold else None,
        "answer_recall": outcome.answer_rank is not None if asked.answers else None,
    }
    for mode in modes:
        attempt = outcome.attempts[mode]
        scores |= {
            f"{mode}.em": attempt.exact_match,
            f"{mode}.f1": attempt.f1,
            f"{mode}.useful": attempt.useful if alike else None,
            f"{mode}.dead_ends": attempt.dead_end if alike else None,
            f"{mode}.unanswerable_answered": None if asked.answers else not attempt.exact_match,
        }
    return scores


def _sign(name: str) -> int:
    return -1 if name.endswith(_BETTER_LOW) else 1


def _change(
    name: str,
    before: NDArray[np.float64],
    after: NDArray[np.float64],
    p_value: float,
    tolerance: float,
) -> Change:
    measured = ~np.isnan(before)
    differences = (after - before)[measured]
    difference, gains = mean(differences.tolist()), _sign(name) * differences
    return Change(
        score=name,
        before=float(before[measured].mean()),
        after=float(after[measured].mean()),
        difference=difference,
        worse=int((gains < 0).sum()),
        better=int((gains > 0).sum()),
        p_value=p_value,
        passed=p_value >= _SIGNIFICANCE or -float(gains.mean()) <= tolerance + _ROUNDING,
    )
