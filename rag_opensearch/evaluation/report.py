"""What an evaluation found: each question's outcome, and the scores over all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from rag_opensearch.evaluation.intervals import Estimate, mean, paired_difference, quantile, share
from rag_opensearch.evaluation.questions import Question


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


@dataclass(frozen=True)
class Outcome:
    """Where retrieval put the first gold and answer-bearing passages, and each method's reply."""

    question: Question
    gold_rank: int | None
    answer_rank: int | None
    retrieval_seconds: float
    attempts: dict[str, Attempt]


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
    """The two citation scores are shares of the answers given, not of the questions."""

    exact_match: Estimate
    f1: Estimate
    quote_has_answer: Estimate | None
    cites_gold: Estimate | None
    abstained: Estimate
    abstained_on_unanswerable: Estimate | None
    latency_median: Estimate
    latency_p95: Estimate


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
    return MethodScores(
        exact_match=share([attempt.exact_match for attempt in attempts]),
        f1=mean([attempt.f1 for attempt in attempts]),
        quote_has_answer=_share_if_any([attempt.quote_has_answer for _, attempt in answered]),
        cites_gold=_share_if_any(
            [attempt.cites_gold for question, attempt in answered if question.gold]
        ),
        abstained=share([attempt.text is None for attempt in attempts]),
        abstained_on_unanswerable=_share_if_any(
            [attempt.text is None for question, attempt in pairs if not question.answers]
        ),
        latency_median=quantile(seconds, 0.5),
        latency_p95=quantile(seconds, 0.95),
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
