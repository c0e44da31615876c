"""Each profile's quality with abstention off, and its time beside the default's."""

from functools import partial

import numpy as np

from benchmarks.support.harness import ASKER, DATA, SHORT, Run, percent, ratio, table
from rag_opensearch import Decoding

ARGUMENTS = DATA | {"--nq": 250, "--german": 100, "--timed": 12, "--only": ""}
PROFILES = ("fast", "default", "accurate", "multilingual")
SETS = {"nq": PROFILES, "xquad-de": ("default", "multilingual")}


def main(run: Run) -> None:
    options = run.options
    rows = []
    for dataset, count in ("nq", options.nq), ("xquad-de", options.german):
        for profile in (each for each in SETS[dataset] if count and options.only in ("", each)):
            asked, rag = run.questions(count, dataset), run.indexed(dataset, profile=profile)
            always = Decoding(abstain=False, length="short")
            report = run.evaluate((dataset, profile), rag, asked, ["sequence"], decoding=always)
            scores, recall = report.methods["sequence"], report.retrieval.recall_at_k
            figures = map(percent, (scores.exact_match, scores.f1, recall))
            rows.append([dataset, profile, len(asked), *figures])
    table(["Set", "Profile", "Questions", "EM", "F1", "Recall@5"], rows)
    if options.timed:
        asked = run.questions(options.timed)
        methods = {
            name: partial(run.indexed(profile=name).ask, who=ASKER, decoding=SHORT)
            for name in PROFILES
        }
        _, seconds = run.interleaved("times", methods, [question.text for question in asked])
        rows = [
            [name, f"{np.mean(own):.2f}", ratio(own, seconds["default"])]
            for name, own in seconds.items()
        ]
        table(["Profile", "Mean seconds", "Over the default's"], rows)
