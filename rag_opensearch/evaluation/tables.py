"""A report's figures as rows of text, the first being the heading, for any kind of output."""

from typing import Final

from rag_opensearch.evaluation.causes import CAUSES
from rag_opensearch.evaluation.intervals import Estimate
from rag_opensearch.evaluation.report import MethodScores, Report, RetrievalScores

Table = list[list[str]]
FAILED: Final = "FAILED"


def heading(report: Report) -> str:
    return f"Questions: {report.questions:,}. Scores in percent, with [95% intervals]."


def scores(report: Report) -> list[Table]:
    kinds = (_retrieval, _answers, _confidence, _citations, _latency, _differences)
    return _filled([kind(report) for kind in kinds])


def misses(report: Report) -> Table:
    return [["Misses", "All", *map(str.capitalize, CAUSES)]] + [
        [name, *(f"{count:,}" for count in (sum(each.misses.values()), *each.misses.values()))]
        for name, each in report.methods.items()
    ]


def gate(report: Report) -> list[Table]:
    return _filled([_limits(report), _changes(report)])


def coverage(report: Report) -> list[str]:
    """What the comparison and the leak check went over. Nothing for one that was not asked for."""
    lines = []
    if compared := report.comparison:
        lines.append(
            f"Questions paired with the earlier report: {compared.paired:,}. Left out: "
            f"{compared.added:,} added or edited, {compared.removed:,} removed or edited. "
            f"Tolerance: {100 * compared.tolerance:g} points."
        )
    if (watched := report.leak_check).questions:
        lines.append(
            f"Leaks: {len(watched.leaks):,}. Questions checked: {watched.questions:,}. "
            f"Forbidden documents: {watched.documents:,}. Forbidden texts: {watched.texts:,}."
        )
    return lines


def verdict(report: Report) -> str | None:
    """None where nothing could have failed."""
    if not (report.checks or report.comparison or report.leak_check.questions):
        return None
    return "Passed" if report.passed else "Failed"


def _filled(tables: list[Table]) -> list[Table]:
    return [table for table in tables if len(table) > 1]


def _retrieval(report: Report) -> Table:
    scores = report.retrieval
    return [
        ["Retrieval", "Recall@1", f"Recall@{report.k}", "MRR"],
        ["gold document", *_percent(scores.recall_at_1, scores.recall_at_k, scores.mrr)],
        ["answer in text", *_percent(scores.answer_recall_at_1, scores.answer_recall_at_k, None)],
    ]


def _answers(report: Report) -> Table:
    return [["Answers", "EM", "F1", "Abstained", "Abstained if unanswerable"]] + [
        [name, *_percent(each.exact_match, each.f1, each.abstained, each.abstained_on_unanswerable)]
        for name, each in report.methods.items()
    ]


def _confidence(report: Report) -> Table:
    return [["Confidence", "Wrong answers", "Calibration error"]] + [
        [name, *_percent(each.wrong, each.calibration_error)]
        for name, each in report.methods.items()
    ]


def _citations(report: Report) -> Table:
    return [["Citations", "First quote has the answer", "Cites a gold document"]] + [
        [name, *_percent(each.quote_has_answer, each.cites_gold)]
        for name, each in report.methods.items()
    ]


def _latency(report: Report) -> Table:
    timed: dict[str, RetrievalScores | MethodScores] = {"retrieval alone": report.retrieval}
    timed.update(report.methods)
    return [["Latency (ms)", "Median", "95th percentile"]] + [
        [name, _cell(each.latency_median, 1000, ".0f"), _cell(each.latency_p95, 1000, ".0f")]
        for name, each in timed.items()
    ]


def _differences(report: Report) -> Table:
    return [["Paired differences", "EM", "F1"]] + [
        [f"{each.first} - {each.second}", *_percent(each.exact_match, each.f1)]
        for each in report.differences
    ]


def _limits(report: Report) -> Table:
    return [["Limits", "Score", "Limit", "Result"]] + [
        [
            each.score,
            "-" if each.value is None else f"{100 * each.value:.1f}",
            f"{each.bound} {100 * each.limit:g}",
            _result(each.passed),
        ]
        for each in report.checks
    ]


def _changes(report: Report) -> Table:
    return [["Since earlier", "Before", "Now", "Change", "Worse", "Better", "p", "Result"]] + [
        [
            each.score,
            f"{100 * each.before:.1f}",
            f"{100 * each.after:.1f}",
            *_percent(each.difference),
            f"{each.worse:,}",
            f"{each.better:,}",
            f"{each.p_value:.3f}",
            _result(each.passed),
        ]
        for each in (report.comparison.changes if report.comparison else ())
    ]


def _result(passed: bool) -> str:
    return "passed" if passed else FAILED


def _percent(*estimates: Estimate | None) -> list[str]:
    return [_cell(estimate, 100, ".1f") if estimate else "-" for estimate in estimates]


def _cell(estimate: Estimate, scale: int, style: str) -> str:
    value, low, high = (scale * x for x in (estimate.value, estimate.low, estimate.high))
    return f"{value:{style}} [{low:{style}}, {high:{style}}]"
