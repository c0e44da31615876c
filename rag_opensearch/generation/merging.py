"""Candidates that differ only in case, articles or punctuation are one answer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from rag_opensearch.generation.sources import Candidate
from rag_opensearch.text import words
from rag_opensearch.types import Tokens

_ARTICLES: Final = ("a", "an", "the")


def merged(candidates: Sequence[Candidate], spell: Callable[[Tokens], str]) -> list[Candidate]:
    """One for each answer, in the order given. It keeps its first spelling and has their sum."""
    groups: dict[tuple[str, ...], list[Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(_meaning(spell(candidate.tokens)), []).append(candidate)
    return [_sum(group) for group in groups.values()]


def _meaning(text: str) -> tuple[str, ...]:
    """Only a leading article goes: "vitamin A" is not "vitamin"."""
    found = words(text)
    return tuple(found[1:] if len(found) > 1 and found[0] in _ARTICLES else found or [text])


def _sum(group: Sequence[Candidate]) -> Candidate:
    logs = np.array([each.log_probability for each in group])
    total = float(np.logaddexp.reduce(logs))
    if len(group) == 1 or total == -np.inf:
        return group[0]
    posterior = np.zeros(max(len(each.posterior) for each in group))
    for each, share in zip(group, np.exp(logs - total), strict=True):
        posterior[: len(each.posterior)] += share * each.posterior
    return replace(group[0], log_probability=total, posterior=posterior)
