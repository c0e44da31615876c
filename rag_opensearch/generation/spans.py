"""Which passage RAG-Token drew each part of its answer from."""

import re
from collections.abc import Callable
from itertools import groupby

import numpy as np

from rag_opensearch.generation.sources import Candidate
from rag_opensearch.types import Span, Tokens


def token_spans(answer: str, winner: Candidate, text: Callable[[Tokens], str]) -> list[Span]:
    """Runs of the answer's words that RAG-Token drew from the same passage."""
    if winner.token_posteriors is None:
        return []
    ends = np.array([len(text(winner.tokens[: i + 1])) for i in range(len(winner.tokens))])
    # Respelling may have changed the length a little.
    ends = ends * len(answer) / max(ends[-1], 1)
    words = []
    for word in re.finditer(r"\S+", answer):
        first, last = np.searchsorted(ends, [word.start() + 0.5, word.end() - 0.5])
        words.append((word, winner.token_posteriors[:, first : last + 1].mean(axis=1)))
    spans = []
    for passage, group in groupby(words, lambda entry: int(entry[1].argmax())):
        run_of_words, posteriors = zip(*group, strict=True)
        posterior = float(np.mean(posteriors, axis=0)[passage])
        spans.append(Span(run_of_words[0].start(), run_of_words[-1].end(), passage, posterior))
    return spans
