"""Each profile's quality with abstention off, and its time beside the default's."""

from functools import partial

import harness
import numpy as np
from harness import READER, percent, table

from rag_opensearch import Decoding
from rag_opensearch.evaluation import evaluate, read_questions

PROFILES = ("fast", "default", "accurate", "multilingual")
SETS = {"nq": PROFILES, "xquad-de": ("default", "multilingual")}


def main() -> None:
    options = harness.arguments(__doc__, nq=250, german=100, timed=12, only="")
    rows = []
    for dataset, count in ("nq", options.nq), ("xquad-de", options.german):
        for profile in (each for each in SETS[dataset] if count and options.only in ("", each)):
            asked = read_questions(options.data / dataset / "dev.jsonl.gz", count)
            rag, always = (
                harness.indexed(options, dataset, profile=profile),
                Decoding(abstain=False),
            )
            report = evaluate(rag, asked, READER, ["sequence"], decoding=always)
            scores, recall = report.methods["sequence"], report.retrieval.recall_at_k
            figures = map(percent, (scores.exact_match, scores.f1, recall))
            rows.append([dataset, profile, len(asked), *figures])
    table(["Set", "Profile", "Questions", "EM", "F1", "Recall@5"], rows)
    if options.timed:
        asked = read_questions(options.data / "nq" / "dev.jsonl.gz", options.timed)
        methods = {
            name: partial(harness.indexed(options, profile=name).ask, who=READER)
            for name in PROFILES
        }
        _, seconds = harness.interleaved(methods, [question.text for question in asked])
        rows = [
            [name, f"{np.mean(own):.2f}", harness.ratio(own, seconds["default"])]
            for name, own in seconds.items()
        ]
        table(["Profile", "Mean seconds", "Over the default's"], rows)


if __name__ == "__main__":
    main()
