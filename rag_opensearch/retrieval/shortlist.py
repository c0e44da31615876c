"""Picks passages for the reranker from results that another search found."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.retrieval.cutting import cut
from rag_opensearch.retrieval.fusion import fuse
from rag_opensearch.types import Document, Hit, check_text
from rag_opensearch.words import keywords

SHORTLIST: Final = 12
"""How many passages the reranker reads, at least."""
_K1, _B = 1.2, 0.75


def check_results(results: Sequence[Sequence[Document]]) -> None:
    if not isinstance(results, list | tuple) or not all(
        isinstance(parts, list | tuple) and all(isinstance(part, Document) for part in parts)
        for parts in results
    ):
        raise InputError("`results` must be a list that has a list of Documents for each result.")
    ids = set()
    for part in (part for parts in results for part in parts):
        for what, value in ("id", part.id), ("title", part.title), ("text", part.text):
            check_text(value, f"A result's {what}")
        if part.id in ids:
            raise InputError(f"The id {part.id[:100]!r} is in `results` twice. Make each unique.")
        ids.add(part.id)


def shortlist(question: str, results: Sequence[Sequence[Document]], size: int) -> list[Hit]:
    """Fuses the passages that share most with the question and the best one of each result.

    The second ranking keeps the search's own order, which may know more than shared words.
    """
    by_result = [[hit for part in parts for hit in _passages(part)] for parts in results]
    passages = [hit for hits in by_result for hit in hits]
    of_title = cache(keywords)
    scores = bm25(
        keywords(question), [of_title(hit.title) + keywords(hit.text) for hit in passages]
    )
    score_of = {id(hit): score for hit, score in zip(passages, scores, strict=True)}
    by_words = sorted(passages, key=lambda hit: -score_of[id(hit)])
    leaders = [max(hits, key=lambda hit: score_of[id(hit)]) for hits in by_result if hits]
    return fuse(by_words[:size], leaders[:size])[:size]


def bm25(question: list[str], texts: Sequence[list[str]]) -> list[float]:
    """Robertson and Zaragoza's BM25, with the statistics of these texts alone."""
    asked = set(question)
    counts = [Counter(term for term in each if term in asked) for each in texts]
    holding = Counter(term for each in counts for term in each)
    rarity = {term: math.log1p((len(texts) - n + 0.5) / (n + 0.5)) for term, n in holding.items()}
    mean_length = sum(map(len, texts)) / max(len(texts), 1)
    return [
        sum(
            rarity[term] * n * (_K1 + 1) / (n + _K1 * (1 - _B + _B * len(each) / mean_length))
            for term, n in found.items()
        )
        for each, found in zip(texts, counts, strict=True)
    ]


def _passages(part: Document) -> list[Hit]:
    return [
        Hit(part.id, "", part.title, part.text[start:end], start, end, 0.0, dict(part.metadata))
        for start, end in cut(part.text)
    ]
