"""Each profile's quality with abstention off, and its time beside the default's."""

from functools import partial

import numpy as np

from benchmarks.support.harness import ASKER, DATA, SHORT, Run, percent, ratio, table
from rag_opensearch import Decoding
from rag_opensearch.evaluation import Question

ARGUMENTS = DATA | {"--nq": 250, "--german": 200, "--timed": 12, "--only": ""}
PROFILES = ("fast", "default", "accurate", "multilingual")
SETS = {"nq": PROFILES, "xquad-de": ("default", "multilingual")}


def held_out(run: Run, dataset: str) -> list[Question]:
    """The set has no train split, so every fourth article is kept for tuning."""
    titles = {document.id: document.title for document in run.documents(dataset)}
    tuning = sorted(set(titles.values()))[::4]
    return [each for each in run.questions(None, dataset) if titles[each.gold[0]] not in tuning]


def main(run: Run) -> None:
    options = run.options
    rows = []
    for dataset, count in ("nq", options.nq), ("xquad-de", options.german):
        for profile in (each for each in SETS[dataset] if count and options.only in ("", each)):
            asked = run.questions(count) if dataset == "nq" else held_out(run, dataset)[:count]
            rag = run.indexed(dataset, profile=profile)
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
