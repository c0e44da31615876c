"""`ask_many` against one `ask` at a time, and where an answer's time goes."""

from collections import Counter
from itertools import chain

import harness
from harness import READER

BATCH = 16


def main() -> None:
    options = harness.arguments(__doc__, questions=64)
    rag = harness.indexed(options)
    asked = [question.text for question in harness.questions(options)]
    results, seconds = harness.interleaved(
        {
            "alone": lambda batch: [rag.ask(question, READER) for question in batch],
            "batched": lambda batch: rag.ask_many(batch, READER),
        },
        [asked[start : start + BATCH] for start in range(0, len(asked), BATCH)],
    )
    alone, batched = (list(chain(*results[name])) for name in ("alone", "batched"))
    same = sum(one.text == other.text for one, other in zip(alone, batched, strict=True))
    print(f"nq dev, {len(asked)} questions; the same answers: {same}")
    print("Speed-up of ask_many:", harness.ratio(seconds["alone"], seconds["batched"]))

    stages: Counter[str] = Counter()
    for answer in alone:
        stages.update(answer.timings)
    harness.table(
        ["Stage of ask", "Mean ms"],
        [[stage, round(1000 * total / len(alone))] for stage, total in stages.items()],
    )


if __name__ == "__main__":
    main()
