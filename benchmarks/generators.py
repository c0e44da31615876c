"""Generators side by side on nq dev: the same passages, both modes, and no abstention."""

import argparse
import sys
import time
from functools import partial

import harness
import numpy as np
from harness import READER

from rag_opensearch import Decoding, Rag
from rag_opensearch.evaluation import MODES
from rag_opensearch.evaluation.metrics import exact_match, f1, paired_difference
from rag_opensearch.settings import PROFILES

# Only the default generator has a calibration, and would alone pay for its signals.
DECODING = Decoding(abstain=False, calibrated=False)


def answered(rag, mode, retrieved):
    """With its processor time, which other work on the machine disturbs less than the clock."""
    began = time.process_time()
    return rag.answer(retrieved, mode=mode, decoding=DECODING), time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--generator", action="append", default=[PROFILES["default"].generator])
    parser.add_argument("--threads", type=int)
    own, sys.argv[1:] = parser.parse_known_args()
    options = harness.arguments(
        f"{__doc__} Add each to the default with --generator NAME. --threads N is as for ask.",
        questions=60,
    )
    asked, searcher = harness.questions(options), harness.indexed(options, threads=own.threads)
    rags = {
        name: Rag(searcher.index, url=options.url, generator=name, threads=own.threads)
        for name in own.generator
    }
    methods = {
        f"{name}, {mode}": partial(answered, rag, mode)
        for name, rag in rags.items()
        for mode in MODES
    }
    found = [searcher.retrieve(each.text, READER) for each in asked]
    results, seconds = harness.interleaved(methods, found)
    answers = {name: [answer for answer, _ in pairs] for name, pairs in results.items()}

    def scores(metric, name):
        return [metric(a.text, q.answers) for a, q in zip(answers[name], asked, strict=True)]

    default = scores(exact_match, next(iter(methods)))
    print(f"nq dev, {len(asked)} questions, k = 5; per cent, with 95% intervals")
    harness.table(
        ["Generator and mode", "EM", "F1", "Cited", "EM, less the first's", "Seconds", "Processor"],
        [
            [
                name,
                *(f"{100 * np.mean(scores(metric, name)):.1f}" for metric in (exact_match, f1)),
                f"{100 * np.mean([bool(answer.citations) for answer in answers[name]]):.1f}",
                harness.percent(paired_difference(scores(exact_match, name), default)),
                f"{np.mean(seconds[name]):.2f}",
                f"{np.mean([spent for _, spent in results[name]]):.2f}",
            ]
            for name in methods
        ],
    )


if __name__ == "__main__":
    main()
