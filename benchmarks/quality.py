"""Answers and retrieval on nq dev, uncalibrated, beside the baselines and exact fp32."""

import harness
from harness import READER, percent, table

from rag_opensearch import Decoding
from rag_opensearch.evaluation import BASELINES, MODES, evaluate
from rag_opensearch.evaluation.metrics import paired_difference


def main() -> None:
    options = harness.arguments(__doc__, questions=488)
    questions = harness.questions(options)
    report = evaluate(
        harness.indexed(options),
        questions,
        READER,
        [*MODES, *BASELINES],
        decoding=Decoding(calibrated=False),
    )
    exact = evaluate(
        harness.indexed(options, precision="fp32"),
        questions,
        READER,
        ["sequence"],
        decoding=Decoding(prior_mass=1, calibrated=False),
    )
    print(f"nq dev, {len(questions)} questions, k = 5; per cent, with 95% intervals")

    found = {"hybrid, reranked": report.retrieval}
    alone = harness.indexed(options, reranker="none")
    for retrieval in ("dense", "bm25"):
        found[retrieval] = evaluate(alone, questions, READER, [], retrieval=retrieval).retrieval
    table(
        ["Retrieval", "Recall@1", "Recall@5", "MRR"],
        [
            [name, percent(each.recall_at_1), percent(each.recall_at_k), percent(each.mrr)]
            for name, each in found.items()
        ],
    )

    scored = {**report.methods, "sequence, exact fp32": exact.methods["sequence"]}
    table(
        ["Method", "EM", "F1", "Declined", "Quote has the answer", "Cites gold"],
        [
            [
                name,
                percent(each.exact_match),
                *(
                    f"{100 * estimate.value:.1f}" if estimate else ""
                    for estimate in (
                        each.f1,
                        each.abstained,
                        each.quote_has_answer,
                        each.cites_gold,
                    )
                ),
            ]
            for name, each in scored.items()
        ],
    )

    right = [
        [outcome.attempts["sequence"].exact_match for outcome in run.outcomes]
        for run in (report, exact)
    ]
    differences = {
        f"{each.first} - {each.second}": each.exact_match
        for each in report.differences
        if each.first in MODES
    } | {"sequence - exact fp32": paired_difference(*right)}
    table(["Paired difference", "EM"], [[name, percent(d)] for name, d in differences.items()])


if __name__ == "__main__":
    main()
