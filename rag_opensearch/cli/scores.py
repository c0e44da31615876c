"""An evaluation's report as tables."""

from typing import TYPE_CHECKING

from rag_opensearch.cli.render import table

if TYPE_CHECKING:
    from rag_opensearch.evaluation import Estimate, Report
    from rag_opensearch.evaluation.report import MethodScores, RetrievalScores


def report(found: "Report") -> str:
    heading = f"Questions: {found.questions:,}. Scores in percent, with [95% intervals]."
    tables = [_retrieval(found), _answers(found), _citations(found), _latency(found)]
    if found.differences:
        tables.append(_differences(found))
    return "\n\n".join([heading, *map(table, tables)])


def _retrieval(found: "Report") -> list[list[str]]:
    scores = found.retrieval
    return [
        ["Retrieval", "Recall@1", f"Recall@{found.k}", "MRR"],
        ["gold document", *_percent(scores.recall_at_1, scores.recall_at_k, scores.mrr)],
        ["answer in text", *_percent(scores.answer_recall_at_1, scores.answer_recall_at_k, None)],
    ]


def _answers(found: "Report") -> list[list[str]]:
    return [["Answers", "EM", "F1", "Abstained", "Abstained if unanswerable"]] + [
        [name, *_percent(each.exact_match, each.f1, each.abstained, each.abstained_on_unanswerable)]
        for name, each in found.methods.items()
    ]


def _citations(found: "Report") -> list[list[str]]:
    return [["Citations", "First quote has the answer", "Cites a gold document"]] + [
        [name, *_percent(each.quote_has_answer, each.cites_gold)]
        for name, each in found.methods.items()
    ]


def _latency(found: "Report") -> list[list[str]]:
    timed: dict[str, RetrievalScores | MethodScores] = {"retrieval alone": found.retrieval}
    timed.update(found.methods)
    return [["Latency (ms)", "Median", "95th percentile"]] + [
        [name, _cell(each.latency_median, 1000, ".0f"), _cell(each.latency_p95, 1000, ".0f")]
        for name, each in timed.items()
    ]


def _differences(found: "Report") -> list[list[str]]:
    return [["Paired differences", "EM", "F1"]] + [
        [f"{each.first} - {each.second}", *_percent(each.exact_match, each.f1)]
        for each in found.differences
    ]


def _percent(*estimates: "Estimate | None") -> list[str]:
    return [_cell(estimate, 100, ".1f") if estimate else "-" for estimate in estimates]


def _cell(estimate: "Estimate", scale: int, style: str) -> str:
    value, low, high = (scale * x for x in (estimate.value, estimate.low, estimate.high))
    return f"{value:{style}} [{low:{style}}, {high:{style}}]"
