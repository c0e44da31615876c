"""Generators side by side on nq dev: the same passages, both modes, and no abstention."""

import time
from functools import partial

import numpy as np

from benchmarks.support.harness import ASKER, DATA, Run, percent, table
from rag_opensearch import Decoding, Rag
from rag_opensearch.evaluation import MODES
from rag_opensearch.evaluation.metrics import exact_match, f1, paired_difference
from rag_opensearch.settings import PROFILES

ARGUMENTS = DATA | {
    "--questions": 60,
    "--generator": {
        "action": "append",
        "default": [PROFILES["default"].generator],
        "help": "one to add to the default; may be repeated",
    },
    "--threads": {"type": int, "help": "as for ask"},
}
# Only the default generator has a calibration, and would alone pay for its signals.
DECODING = Decoding(abstain=False, calibrated=False, length="short")


def answered(rag, mode, retrieved):
    """With its processor time, which other work on the machine disturbs less than the clock."""
    began = time.process_time()
    return rag.answer(retrieved, mode=mode, decoding=DECODING), time.process_time() - began


def main(run: Run) -> None:
    options = run.options
    asked, searcher = run.questions(options.questions), run.indexed(threads=options.threads)
    rags = {
        name: Rag(searcher.index, url=run.url, generator=name, threads=options.threads)
        for name in options.generator
    }
    methods = {
        f"{name}, {mode}": partial(answered, rag, mode)
        for name, rag in rags.items()
        for mode in MODES
    }
    found = [searcher.retrieve(each.text, ASKER) for each in asked]
    results, seconds = run.interleaved("answers", methods, found)
    answers = {name: [answer for answer, _ in pairs] for name, pairs in results.items()}

    def scores(metric, name):
        return [metric(a.text, q.answers) for a, q in zip(answers[name], asked, strict=True)]

    default = scores(exact_match, next(iter(methods)))
    print(f"nq dev, {len(asked)} questions, k = 5; per cent, with 95% intervals")
    table(
        ["Generator and mode", "EM", "F1", "Cited", "EM, less the first's", "Seconds", "Processor"],
        [
            [
                name,
                *(f"{100 * np.mean(scores(metric, name)):.1f}" for metric in (exact_match, f1)),
                f"{100 * np.mean([bool(answer.citations) for answer in answers[name]]):.1f}",
                percent(paired_difference(scores(exact_match, name), default)),
                f"{np.mean(seconds[name]):.2f}",
                f"{np.mean([spent for _, spent in results[name]]):.2f}",
            ]
            for name in methods
        ],
    )
