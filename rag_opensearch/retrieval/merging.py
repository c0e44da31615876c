"""Makes one ranking of several indices' hits. Each index's own order is kept.

Only the hits themselves are compared, so nothing that the asker may not see has a say.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from rag_opensearch.retrieval.ranking import bm25
from rag_opensearch.text import keywords
from rag_opensearch.types import EncoderIdentity, Hit

Rankings = Sequence[list[Hit]]


def merge_lexical(question: str, rankings: Rankings) -> list[Hit]:
    """By BM25 over all these hits, as each index weighs a word by its own texts. Scores 1/rank."""
    if len(rankings) == 1:
        return rankings[0]
    ordered = sorted(_by_words(question, rankings), key=lambda each: (-each[0], each[1]))
    return _scored_by_rank([hit for _, _, hit in ordered])


def merge_dense(question: str, rankings: Rankings, made_by: Sequence[EncoderIdentity]) -> list[Hit]:
    """One encoder's hits by their scores. Several encoders take turns, and score 1/rank."""
    groups: dict[EncoderIdentity, list[Hit]] = {}
    for encoder, hits in zip(made_by, rankings, strict=True):
        groups.setdefault(encoder, []).extend(hits)
    merged = [sorted(hits, key=lambda hit: -hit.score) for hits in groups.values()]
    if len(merged) == 1:
        return merged[0]
    ordered = sorted(_by_words(question, merged), key=lambda each: (each[1], -each[0]))
    return _scored_by_rank([hit for _, _, hit in ordered])


def among_best(merged: Sequence[Hit], rankings: Rankings, *depths: int) -> list[Hit]:
    """Those within the first depth of their own index's ranking, then within the next."""
    own = {(hit.document, hit.start): rank for hits in rankings for rank, hit in enumerate(hits)}
    return [
        hit
        for start, end in zip((0, *depths), depths, strict=False)
        for hit in merged
        if start <= own[hit.document, hit.start] < end
    ]


def _by_words(question: str, rankings: Rankings) -> list[tuple[float, int, Hit]]:
    """Each hit's score and rank. The nth hit of a ranking gets the nth best score in it."""
    texts = [keywords(f"{hit.context} {hit.text}") for hit in chain(*rankings)]
    scores = iter(bm25(keywords(question), texts))
    return [
        (score, rank, hits[rank])
        for hits in rankings
        for rank, score in enumerate(sorted(islice(scores, len(hits)), reverse=True))
    ]


def _scored_by_rank(hits: Sequence[Hit]) -> list[Hit]:
    return [replace(hit, score=1 / rank) for rank, hit in enumerate(hits, 1)]
