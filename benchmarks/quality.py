"""Answers and retrieval on nq dev, uncalibrated, beside the baselines and exact fp32."""

from benchmarks.support.harness import DATA, Run, percent, table
from rag_opensearch import Decoding
from rag_opensearch.evaluation import BASELINES, MODES
from rag_opensearch.evaluation.metrics import paired_difference

ARGUMENTS = DATA | {"--questions": 488}


def main(run: Run) -> None:
    questions = run.questions(run.options.questions)
    usual, whole = (
        Decoding(calibrated=False, length="short"),
        Decoding(prior_mass=1, calibrated=False, length="short"),
    )
    report = run.evaluate("all", run.indexed(), questions, [*MODES, *BASELINES], decoding=usual)
    fp32 = run.indexed(precision="fp32")
    exact = run.evaluate("exact", fp32, questions, ["sequence"], decoding=whole)
    print(f"nq dev, {len(questions)} questions, k = 5; per cent, with 95% intervals")

    found = {"hybrid, reranked": report.retrieval}
    alone = run.indexed(reranker="none")
    for retrieval in ("dense", "bm25"):
        searched = run.evaluate(retrieval, alone, questions, [], retrieval=retrieval)
        found[retrieval] = searched.retrieval
    table(
        ["Retrieval", "Recall@1", "Recall@5", "MRR"],
        [
            [name, percent(each.recall_at_1), percent(each.recall_at_k), percent(each.mrr)]
            for name, each in found.items()
        ],
    )

    scored = {**report.methods, "sequence, exact fp32": exact.methods["sequence"]}
    rows = []
    for name, each in scored.items():
        others = each.f1, each.abstained, each.quote_has_answer, each.cites_gold
        values = (f"{100 * estimate.value:.1f}" if estimate else "" for estimate in others)
        rows.append([name, percent(each.exact_match), *values])
    table(["Method", "EM", "F1", "Declined", "Quote has the answer", "Cites gold"], rows)

    right = [
        [outcome.attempts["sequence"].exact_match for outcome in each.outcomes]
        for each in (report, exact)
    ]
    differences = {
        f"{each.first} - {each.second}": each.exact_match
        for each in report.differences
        if each.first in MODES
    } | {"sequence - exact fp32": paired_difference(*right)}
    table(["Paired difference", "EM"], [[name, percent(d)] for name, d in differences.items()])
