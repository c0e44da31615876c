"""Search by words against a released checkout: what hidden documents move, recall, and time."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from benchmarks.groups import group
from benchmarks.support.harness import DATA, ROOT, Run, percent, ratio, saved_whole, table
from benchmarks.support.processes import Checkout, checkout_worker
from rag_opensearch.evaluation import Estimate
from rag_opensearch.store import Cluster

ARGUMENTS = DATA | {
    "released": {"type": Checkout, "help": "a checkout of the release"},
    "--questions": 488,
    "--passages": 100_000,
    "--searches": 200,
    "--parts": "moved,recall,time",
}
RETRIEVALS = ("bm25", "hybrid")
WARM_UP = 300

Versions = Mapping[str, Callable[..., Any]]
"""Both versions read indices that the release builds, as it cannot read a newer format."""


@saved_whole
def moved(run: Run, versions: Versions) -> None:
    """The asker sees so few passages that dense search is exact."""
    index, file = "benchmark-ranking-moved", run.file("nq")
    asked, release = run.questions(run.options.questions)[:50], versions["released"]
    gold = [doc_id for question in asked for doc_id in question.gold]
    ids = [*dict.fromkeys([*gold, *(row.id for row in run.documents("nq"))])]

    def results() -> dict[tuple[str, str], list[Any]]:
        return {
            (name, retrieval): [call("hits", index, each.text, retrieval) for each in asked]
            for name, call in versions.items()
            for retrieval in RETRIEVALS
        }

    try:
        release("ingest", index, file, "staff", ids[:200])
        before = results()
        release("ingest", index, file, "legal", ids[200:400])
        after = results()
    finally:
        release("drop", index)
    table(
        ["Version", "Retrieval", f"Results that moved, of {len(asked)}"],
        [
            [*key, sum(a != b for a, b in zip(before[key], after[key], strict=True))]
            for key in after
        ],
    )


def recall(run: Run, versions: Versions) -> None:
    index, count = "benchmark-ranking-nq", run.options.questions
    versions["released"]("ingest", index, run.file("nq"), "staff")
    for retrieval in RETRIEVALS:
        rows, asked = [], (index, run.file("nq", "dev"), count, retrieval)
        for name, call in versions.items():
            scores = run.saved((name, retrieval), call, "recall", *asked)
            rows.append([name, *(percent(Estimate(**each)) for each in scores)])
        table([f"{retrieval}, {count} questions", "Recall@1", "Recall@5", "MRR"], rows)


def time(run: Run, versions: Versions) -> None:
    """No question is asked twice, as OpenSearch would keep its counts."""
    index, file = "benchmark-ranking", run.file("wikipedia")
    versions["released"]("fill", index, file, run.options.passages)
    Cluster(run.url).client.indices.clear_cache(index=index)
    fresh = enumerate(each.text for each in run.questions(split="train"))
    for seed, question in islice(fresh, WARM_UP):
        for call in versions.values():
            call("store", index, question, ["staff"], seed)

    def timed(call: Callable[..., float], part: str, groups: list[str], case: Any) -> float:
        return call(part, index, case[1], groups, case[0])

    for part, size in ("whole", 1), ("store", 1), ("store", 5000):
        groups = ["staff", *map(group, range(size - 1))]
        methods = {name: partial(timed, call, part, groups) for name, call in versions.items()}
        warm_up, *cases = islice(fresh, run.options.searches + 1)
        seconds, _ = run.interleaved((part, size), methods, cases, warm_up)
        means = [f"{1000 * np.mean(seconds[name]):.1f}" for name in ("this", "released")]
        table(
            ["Part", "Groups", "Searches", "Mean ms", "Released", "Ratio"],
            [[part, size, len(cases), *means, ratio(seconds["this"], seconds["released"])]],
        )


def main(run: Run) -> None:
    parts = {"moved": moved, "recall": recall, "time": time}
    with (
        checkout_worker(run.options.released.folder, run.url) as old,
        checkout_worker(ROOT, run.url) as new,
    ):
        for name in run.options.parts.split(","):
            parts[name](run, {"released": old, "this": new})
