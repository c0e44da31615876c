"""Exact match on nq dev through an OpenAI-compatible endpoint, with and without log-probabilities.

It starts the tests' llama.cpp server, so run it with the repository's root on PYTHONPATH.
"""

import harness
import numpy as np
from harness import READER, percent, table

from rag_opensearch import Decoding, Endpoint, Rag
from rag_opensearch.evaluation.metrics import exact_match, paired_difference
from tests.support.llama_server import BUILD, MODEL, llama_server


def main() -> None:
    options = harness.arguments(__doc__, questions=40)
    asked, index = harness.questions(options), harness.indexed(options)
    found = [index.retrieve(each.text, READER) for each in asked]
    decoding = Decoding(abstain=False, calibrated=False)
    with llama_server() as url:
        rags = [
            Rag(endpoint=Endpoint(url, MODEL, logprobs=logprobs, concurrency=1))
            for logprobs in (True, False)
        ]
        answers = [[rag.answer(each, decoding=decoding) for rag in rags] for each in found]

    print(f"nq dev, {len(asked)} questions, k = 5; {MODEL} in Q8_0 on llama.cpp b{BUILD}")
    rows, right = [], []
    for own in zip(*answers, strict=True):
        right.append([exact_match(a.text, q.answers) for a, q in zip(own, asked, strict=True)])
        sent = np.mean([sum(p.posterior is not None for p in a.passages) for a in own])
        rows.append([own[0].method, f"{100 * np.mean(right[-1]):.1f}", f"{sent:.1f}"])
    table(["Method", "EM", "Passages sent"], rows)
    print(f"\nEM, first less second: {percent(paired_difference(*right))}")


if __name__ == "__main__":
    main()
