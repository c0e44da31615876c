"""What the likely passages that decoding left unread would have answered."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from rag_opensearch.generation.sources import Candidate, Source
from rag_opensearch.generation.steps import Steps, together
from rag_opensearch.text import contains
from rag_opensearch.types import WeighedPassage

MIN_PRIOR: Final = 0.1


def dissenting(passages: Sequence[WeighedPassage], answer: str) -> list[int]:
    """They could not have changed the answer, but they may contradict it."""
    return [
        index
        for index, each in enumerate(passages)
        if each.posterior is None
        and each.prior >= MIN_PRIOR
        and not contains(each.hit.text, answer)
    ]


def rivals(sources: Sequence[Source], indices: Sequence[int]) -> Steps[list[Candidate]]:
    """Each one's own answer, with only that passage's share of its probability."""
    proposed = yield from together([sources[index].propose() for index in indices])
    candidates = []
    for index, (tokens, *_) in zip(indices, proposed, strict=True):
        source = sources[index]
        yield from source.score([tokens])
        log_probability = source.log_prior + float(source.log_probs(tokens).sum())
        candidates.append(Candidate(tokens, log_probability, np.eye(len(sources))[index]))
    return candidates
