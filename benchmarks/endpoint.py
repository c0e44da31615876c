"""Exact match on nq dev through an OpenAI-compatible endpoint, with and without log-probabilities.

It starts the tests' llama.cpp server.
"""

import numpy as np

from benchmarks.support.harness import ASKER, DATA, Run, percent, table
from rag_opensearch import Decoding, Endpoint, Rag
from rag_opensearch.evaluation.metrics import exact_match, paired_difference
from tests.support.llama_server import BUILD, MODEL, llama_server

ARGUMENTS = DATA | {"--questions": 40}


def main(run: Run) -> None:
    asked, index = run.questions(run.options.questions), run.indexed()
    found = [index.retrieve(each.text, ASKER) for each in asked]
    decoding = Decoding(abstain=False, calibrated=False, length="short")
    with llama_server() as url:
        rags = [
            Rag(endpoint=Endpoint(url, MODEL, logprobs=logprobs, concurrency=1))
            for logprobs in (True, False)
        ]
        answers = run.each(
            "answers", lambda each: [rag.answer(each, decoding=decoding) for rag in rags], found
        )

    print(f"nq dev, {len(asked)} questions, k = 5; {MODEL} in Q8_0 on llama.cpp b{BUILD}")
    rows, right = [], []
    for own in zip(*answers, strict=True):
        right.append([exact_match(a.text, q.answers) for a, q in zip(own, asked, strict=True)])
        sent = np.mean([sum(p.posterior is not None for p in a.passages) for a in own])
        rows.append([own[0].method, f"{100 * np.mean(right[-1]):.1f}", f"{sent:.1f}"])
    table(["Method", "EM", "Passages sent"], rows)
    print(f"\nEM, first less second: {percent(paired_difference(*right))}")
