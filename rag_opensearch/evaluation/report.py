"""What an evaluation found: each question's outcome, the scores, and what failed the run.

These types are the format of `eval --json`. A leak, a `Check` or a `Change` can fail a run.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Final, Literal, get_args

from rag_opensearch.evaluation.metrics import (
    CAUSES,
    Cause,
    Estimate,
    calibration_estimate,
    mean,
    paired_difference,
    quantile,
    share,
)
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.types import Form

FORMAT_VERSION: Final = 1
FORMS: Final[tuple[Form, ...]] = get_args(Form)

Place = Literal["passage", "answer", "alternative", "quote", "related"]


@dataclass(frozen=True)
class Leak:
    """A question's `entry`th forbidden item reached its asker. Both count from 1."""

    question: int
    source: str
    entry: int
    kind: Literal["document", "text"]
    found_in: list[Place]
    documents: list[str]
    """The ids of the documents that it came from."""

    def __str__(self) -> str:
        origin = f" From: {', '.join(self.documents)}." if self.documents else ""
        return (
            f"{self.source}: entry {self.entry} of `forbidden`, a {self.kind}, leaked in: "
            f"{', '.join(self.found_in)}.{origin}"
        )


@dataclass(frozen=True)
class LeakCheck:
    """How many questions forbid anything, and how many distinct documents and texts they name."""

    questions: int = 0
    documents: int = 0
    texts: int = 0
    leaks: list[Leak] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """A score against its limit. One that no question measures has no `value`, and fails."""

    score: str
    bound: Literal["minimum", "maximum"]
    limit: float
    value: float | None
    passed: bool

    def __str__(self) -> str:
        found = "measured by no question" if self.value is None else f"{self.value:.4g}"
        return f"{self.score} is {found}, and its {self.bound} is {self.limit:g}."


@dataclass(frozen=True)
class Change:
    """A score on the questions that two runs share. `worse` and `better` count questions."""

    score: str
    before: float
    after: float
    difference: Estimate
    worse: int
    better: int
    p_value: float
    passed: bool

    def __str__(self) -> str:
        return (
            f"{self.score} went from {self.before:.3f} to {self.after:.3f}: {self.worse:,} "
            f"questions got worse and {self.better:,} better (p = {self.p_value:.2g})."
        )


@dataclass(frozen=True)
class FormUse:
    """How many answers have one form, and their mean length."""

    count: int
    words: float


@dataclass(frozen=True)
class FormChange:
    """A mode's use of a form, on the questions that two runs share. It fails no run."""

    method: str
    form: Form
    before: FormUse | None
    after: FormUse | None


@dataclass(frozen=True)
class Comparison:
    """An edited question counts as one removed and one added. Only the paired are compared."""

    paired: int
    added: int
    removed: int
    tolerance: float
    changes: list[Change]
    forms: list[FormChange] = field(default_factory=list)


@dataclass(frozen=True)
class Attempt:
    """One method's reply to one question. `text` is None for an abstention."""

    text: str | None
    confidence: float
    exact_match: bool
    f1: float
    quote_has_answer: bool
    cites_gold: bool
    seconds: float
    reason: str | None = None
    quote: str | None = None
    """The first citation's."""
    cited: str | None = None
    """The id of the document that `quote` is from."""
    cause: Cause | None = None
    """None unless this is a miss."""
    hops: int = 1
    form: Form | None = None
    words: int = 0
    useful: bool | None = None
    """None if the question has no `needs`."""
    dead_end: bool | None = None
    """None unless it has `evidence` too."""


@dataclass(frozen=True)
class Passage:
    """Where a retrieved passage is, and whether it counts as holding the answer."""

    doc_id: str
    title: str
    start: int
    end: int
    holds_answer: bool
    hop: int = 1
    """2 if only a second search found it."""


@dataclass(frozen=True)
class Outcome:
    """Where retrieval put the first gold and answer-bearing passages, and each method's reply."""

    question: Question
    gold_rank: int | None
    answer_rank: int | None
    retrieval_seconds: float
    attempts: dict[str, Attempt]
    retrieved: list[Passage] = field(default_factory=list)
    key: str = ""
    """The question's `key`, taken before any of its text was withheld."""


@dataclass(frozen=True)
class RetrievalScores:
    """A score is None where no question has the `gold` or `answers` that it needs."""

    recall_at_1: Estimate | None
    recall_at_k: Estimate | None
    mrr: Estimate | None
    answer_recall_at_1: Estimate | None
    answer_recall_at_k: Estimate | None
    latency_median: Estimate
    latency_p95: Estimate


@dataclass(frozen=True)
class MethodScores:
    """The citation scores and the calibration error are over the answers given."""

    exact_match: Estimate
    f1: Estimate
    quote_has_answer: Estimate | None
    cites_gold: Estimate | None
    abstained: Estimate
    abstained_on_unanswerable: Estimate | None
    latency_median: Estimate
    latency_p95: Estimate
    wrong: Estimate | None = None
    calibration_error: Estimate | None = None
    misses: dict[Cause, int] = field(default_factory=dict)
    useful: Estimate | None = None
    dead_ends: Estimate | None = None
    unanswerable_answered: Estimate | None = None
    forms: dict[Form, FormUse] = field(default_factory=dict)
    """Only those that were given."""


@dataclass(frozen=True)
class Difference:
    """`first` minus `second`, on the same questions."""

    first: str
    second: str
    exact_match: Estimate
    f1: Estimate


@dataclass(frozen=True)
class Report:
    """Scores run from 0 to 1, and latencies are in seconds."""

    questions: int
    k: int
    retrieval: RetrievalScores
    methods: dict[str, MethodScores]
    differences: list[Difference]
    outcomes: list[Outcome]
    leak_check: LeakCheck = field(default_factory=LeakCheck)
    checks: list[Check] = field(default_factory=list)
    comparison: Comparison | None = None
    passed: bool = field(init=False)
    version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        object.__setattr__(self, "passed", not self.failures)

    @property
    def failures(self) -> list[str]:
        """A line for each leak, broken limit and regression."""
        changes = self.comparison.changes if self.comparison else []
        return [
            *map(str, self.leak_check.leaks),
            *(str(check) for check in self.checks if not check.passed),
            *(str(change) for change in changes if not change.passed),
        ]


def summarise(outcomes: Sequence[Outcome], k: int) -> Report:
    methods = list(outcomes[0].attempts)
    return Report(
        questions=len(outcomes),
        k=k,
        retrieval=_retrieval_scores(outcomes),
        methods={method: _method_scores(outcomes, method) for method in methods},
        differences=[_difference(outcomes, *pair) for pair in combinations(methods, 2)],
        outcomes=list(outcomes),
    )


def form_use(answers: Iterable[tuple[Form | None, int]]) -> dict[Form, FormUse]:
    """Sum up each answer's form and number of words."""
    given = list(answers)
    lengths = {form: [words for used, words in given if used == form] for form in FORMS}
    return {form: FormUse(len(each), fmean(each)) for form, each in lengths.items() if each}


def _retrieval_scores(outcomes: Sequence[Outcome]) -> RetrievalScores:
    gold = [outcome.gold_rank for outcome in outcomes if outcome.question.gold]
    answer = [outcome.answer_rank for outcome in outcomes if outcome.question.answers]
    seconds = [outcome.retrieval_seconds for outcome in outcomes]
    return RetrievalScores(
        recall_at_1=_share_if_any([rank == 1 for rank in gold]),
        recall_at_k=_share_if_any([rank is not None for rank in gold]),
        mrr=mean([1 / rank if rank else 0 for rank in gold]) if gold else None,
        answer_recall_at_1=_share_if_any([rank == 1 for rank in answer]),
        answer_recall_at_k=_share_if_any([rank is not None for rank in answer]),
        latency_median=quantile(seconds, 0.5),
        latency_p95=quantile(seconds, 0.95),
    )


def _method_scores(outcomes: Sequence[Outcome], method: str) -> MethodScores:
    pairs = [(outcome.question, outcome.attempts[method]) for outcome in outcomes]
    attempts = [attempt for _, attempt in pairs]
    answered = [(question, attempt) for question, attempt in pairs if attempt.text is not None]
    seconds = [attempt.seconds for attempt in attempts]
    confidences = [attempt.confidence for _, attempt in answered]
    right = [attempt.cause is None for _, attempt in answered]
    unanswerable = [attempt for question, attempt in pairs if not question.answers]
    causes = Counter(attempt.cause for attempt in attempts)
    return MethodScores(
        exact_match=share([attempt.exact_match for attempt in attempts]),
        f1=mean([attempt.f1 for attempt in attempts]),
        quote_has_answer=_share_if_any([attempt.quote_has_answer for _, attempt in answered]),
        cites_gold=_share_if_any(
            [attempt.cites_gold for question, attempt in answered if question.gold]
        ),
        abstained=share([attempt.text is None for attempt in attempts]),
        abstained_on_unanswerable=_share_if_any([each.text is None for each in unanswerable]),
        latency_median=quantile(seconds, 0.5),
        latency_p95=quantile(seconds, 0.95),
        wrong=share([each.text is not None and each.cause is not None for each in attempts]),
        calibration_error=calibration_estimate(confidences, right) if answered else None,
        misses={cause: causes[cause] for cause in CAUSES},
        useful=_share_if_any([each.useful for each in attempts if each.useful is not None]),
        dead_ends=_share_if_any([each.dead_end for each in attempts if each.dead_end is not None]),
        unanswerable_answered=_share_if_any([each.text is not None for each in unanswerable]),
        forms=form_use((each.form, each.words) for each in attempts),
    )


def _difference(outcomes: Sequence[Outcome], first: str, second: str) -> Difference:
    a, b = ([outcome.attempts[method] for outcome in outcomes] for method in (first, second))
    return Difference(
        first,
        second,
        exact_match=paired_difference([x.exact_match for x in a], [x.exact_match for x in b]),
        f1=paired_difference([x.f1 for x in a], [x.f1 for x in b]),
    )


def _share_if_any(outcomes: Sequence[bool]) -> Estimate | None:
    return share(outcomes) if outcomes else None
