"""`ask_many` against one `ask` at a time, and where an answer's time goes."""

from collections import Counter
from dataclasses import replace
from itertools import chain

from benchmarks.support.harness import ASKER, DATA, Run, ratio, table

ARGUMENTS = DATA | {"--questions": 64}

BATCH = 16


def main(run: Run) -> None:
    rag = run.indexed()
    asked = [question.text for question in run.questions(run.options.questions)]
    results, seconds = run.interleaved(
        "batches",
        {
            "alone": lambda batch: [rag.ask(question, ASKER) for question in batch],
            "batched": lambda batch: rag.ask_many(batch, ASKER),
        },
        [asked[start : start + BATCH] for start in range(0, len(asked), BATCH)],
    )
    alone, batched = (list(chain(*results[name])) for name in ("alone", "batched"))
    pairs = zip(alone, batched, strict=True)
    same = sum(replace(one, timings=other.timings) == other for one, other in pairs)
    print(f"nq dev, {len(asked)} questions; the same in every field: {same}")
    print("Speed-up of ask_many:", ratio(seconds["alone"], seconds["batched"]))

    stages: Counter[str] = Counter()
    for answer in alone:
        stages.update(answer.timings)
    table(
        ["Stage of ask", "Mean ms"],
        [[stage, round(1000 * total / len(alone))] for stage, total in stages.items()],
    )
