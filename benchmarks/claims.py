"""Verdicts on fever and fool-me-twice with the defaults, and with the gold passages hidden."""

import harness
from harness import READER, percent, table

from rag_opensearch import Verdict
from rag_opensearch.evaluation import read_questions
from rag_opensearch.evaluation.metrics import paired_difference, share
from rag_opensearch.generation.claims_verdict import Probabilities

# The prompt and the thresholds were chosen on this many claims at the end of fool-me-twice.
TUNED_ON = 120


def main() -> None:
    options = harness.arguments(__doc__, fever=355, fool=300, hidden=60, threads=1)
    for name, count, kept in ("fever", options.fever, 0), ("fool-me-twice", options.fool, TUNED_ON):
        if count == 0:
            continue
        claims = read_questions(options.data / name / "dev.jsonl.gz")
        claims = claims[: min(count, len(claims) - kept)]
        truths = [claim.answers[0].lower() for claim in claims]
        with harness.indexed(options, name, threads=options.threads) as rag:
            verdicts = [rag.verify(claim.text, READER) for claim in claims]
            blind = [
                rag.verify(
                    claim.text,
                    READER,
                    filter={"bool": {"must_not": {"terms": {"doc_id": list(claim.gold)}}}},
                )
                for claim in claims[: options.hidden]
            ]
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


def rate(outcomes: list[bool]) -> str:
    return percent(share(outcomes)) if outcomes else ""


if __name__ == "__main__":
    main()
