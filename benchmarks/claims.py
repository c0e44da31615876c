"""Verdicts on fever and fool-me-twice with the defaults, and with the gold passages hidden."""

from functools import partial

from benchmarks.support.harness import ASKER, DATA, Run, percent, rate, table
from rag_opensearch import Rag, Verdict
from rag_opensearch.evaluation import Question
from rag_opensearch.evaluation.calibrating import without
from rag_opensearch.evaluation.metrics import paired_difference
from rag_opensearch.types import Probabilities

ARGUMENTS = DATA | {"--fever": 355, "--fool": 300, "--hidden": 60, "--threads": 1}
# The checker and its thresholds were chosen on this many claims at the end of fool-me-twice.
TUNED_ON = 200


def main(run: Run) -> None:
    options = run.options
    for name, count, kept in ("fever", options.fever, 0), ("fool-me-twice", options.fool, TUNED_ON):
        if count == 0:
            continue
        claims = run.questions(dataset=name)
        claims = claims[: min(count, len(claims) - kept)]
        truths = [claim.answers[0].lower() for claim in claims]
        with run.indexed(name, threads=options.threads) as rag:
            verdicts = run.each(name, partial(verify, rag, False), claims)
            blind = run.each((name, "hidden"), partial(verify, rag, True), claims[: options.hidden])
        print(f"\n{name}, {len(claims)} claims, k = 5; per cent, with 95% intervals")
        two_way(verdicts, truths)
        table(
            ["Gold passages", "Claims", "Right", "Wrong", "No verdict", "Right when given"],
            [["visible", *three_way(verdicts, truths)], ["hidden", *three_way(blind, truths)]],
        )
        given = [(v, claim) for v, claim in zip(verdicts, claims, strict=True) if v.citations]
        print()
        print("Verdicts citing gold:", rate([v.citations[0].doc_id in c.gold for v, c in given]))
        print("Verdicts with opposing quotes:", rate([bool(v.opposing) for v, _ in given]))
        read = [sum(each.posterior is not None for each in v.passages) for v in verdicts]
        print(f"Passages read for a claim: {sum(read) / len(read):.1f}")
        print("Claims with none read:", read.count(0), flush=True)


def verify(rag: Rag, hide_gold: bool, claim: Question) -> Verdict:
    return rag.verify(claim.text, ASKER, filter=without(claim.gold) if hide_gold else None)


def two_way(verdicts: list[Verdict], truths: list[str]) -> None:
    pairs = list(zip(verdicts, truths, strict=True))
    marginal = [leaning(verdict.probabilities) == truth for verdict, truth in pairs]
    top = [
        bool(verdict.passages) and leaning(verdict.passages[0].probabilities) == truth
        for verdict, truth in pairs
    ]
    table(
        ["Two-way, marginalised", "Top passage alone", "Difference"],
        [[rate(marginal), rate(top), percent(paired_difference(marginal, top))]],
    )


def leaning(probabilities: Probabilities | None) -> str | None:
    """With no passage read there is none, which counts as wrong."""
    if probabilities is None or probabilities.supports == probabilities.refutes:
        return None
    return "supports" if probabilities.supports > probabilities.refutes else "refutes"


def three_way(verdicts: list[Verdict], truths: list[str]) -> list[object]:
    pairs = list(zip(verdicts, truths[: len(verdicts)], strict=True))
    return [
        len(pairs),
        rate([verdict.label == truth for verdict, truth in pairs]),
        rate([bool(verdict.citations) and verdict.label != truth for verdict, truth in pairs]),
        rate([not verdict.citations for verdict in verdicts]),
        rate([verdict.label == truth for verdict, truth in pairs if verdict.citations]),
    ]
