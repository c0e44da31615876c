"""Picks passages from results that another search found, such as the plugin's.

The asker waits while they are cut. Ingest counts tokens, which takes thirty times as long, so
this counts bytes, which are near enough in most scripts.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise
from typing import Final

from rag_opensearch.errors import InputError, check_count, check_text
from rag_opensearch.links import clear_date, web_link
from rag_opensearch.models.protocols import Reranker
from rag_opensearch.retrieval.exact import holders_first
from rag_opensearch.retrieval.planted import without_orders
from rag_opensearch.retrieval.ranking import (
    QUOTED,
    RERANK_MARGIN,
    bm25,
    fuse,
    is_convincing,
    rank_hits,
)
from rag_opensearch.retrieval.retriever import check_question
from rag_opensearch.retrieval.typos import corrected
from rag_opensearch.settings import MAX_K
from rag_opensearch.tables import passage_breaks, with_captions
from rag_opensearch.text import keywords, sentence_spans
from rag_opensearch.tracing import Timings, stage
from rag_opensearch.types import Document, Hit, Place, Retrieved

SHORTLIST: Final = 12
"""How many passages the reranker reads, at least."""
MAX_BYTES: Final = 1000
# Of a sentence that is too long: whole words, or failing that characters, that surely fit.
_FRAGMENT: Final = re.compile(r"\S(?:.{0,248}\S)?(?!\S)|\S{1,250}", re.DOTALL)


def rank(
    question: str, results: Sequence[Sequence[Document]], k: int, reranker: Reranker | None
) -> Retrieved:
    """The best passages of results that another search found, and their prior."""
    check_question(question)
    check_count(k, "k", MAX_K)
    check_results(results)
    timings: Timings = {}
    with stage(timings, "select"):
        by_result = [[hit for part in parts for hit in _passages(part)] for parts in results]
        hits = shortlist(question, by_result, max(k + RERANK_MARGIN, SHORTLIST))
    found = rank_hits(question, hits, k, reranker, timings)
    meant = question if is_convincing(found.hits) else corrected(question, hits, reranker)
    if meant != question:
        found = rank_hits(meant, hits, k, reranker, timings)
        found = replace(found, rewritten=True, as_typed=question)
    best = found.hits[:QUOTED]
    nearby = [other for other in chain(*by_result) if any(_is_near(other, hit) for hit in best)]
    return replace(found, nearby=without_orders(question, nearby))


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
        if not isinstance(part.places, list | tuple) or not all(
            isinstance(place, Place) and place.start in range(len(part.text))
            for place in part.places
        ):
            raise InputError("A result's `places` must be a list of Places within its text.")
        if part.id in ids:
            raise InputError(f"The id {part.id[:100]!r} is in `results` twice. Make each unique.")
        ids.add(part.id)


def shortlist(question: str, by_result: Sequence[Sequence[Hit]], size: int) -> list[Hit]:
    """Fuses the passages that share most with the question and the best one of each result.

    The second ranking keeps the search's own order, which may know more than shared words.
    """
    passages = [hit for hits in by_result for hit in hits]
    of_title = cache(keywords)
    scores = bm25(
        keywords(question), [of_title(hit.title) + keywords(hit.text) for hit in passages]
    )
    score_of = {id(hit): score for hit, score in zip(passages, scores, strict=True)}
    by_words = sorted(passages, key=lambda hit: -score_of[id(hit)])
    leaders = [max(hits, key=lambda hit: score_of[id(hit)]) for hits in by_result if hits]
    fused = fuse(by_words[:size], leaders[:size])
    seen = {(hit.doc_id, hit.start) for hit in fused}
    rest = [hit for hit in by_words if (hit.doc_id, hit.start) not in seen]
    return holders_first(question, fused + rest)[:size]


def cut(text: str) -> list[tuple[int, int]]:
    """Each passage's (start, end). Only white space lies outside them."""
    spans: list[tuple[int, int]] = []
    for start, end in _units(text):
        if spans and _fits(text, spans[-1][0], end):
            start, _ = spans.pop()
        spans.append((start, end))
    return spans


def _is_near(one: Hit, other: Hit) -> bool:
    return one.doc_id == other.doc_id and abs(one.start - other.start) <= 3 * MAX_BYTES


def _units(text: str) -> Iterator[tuple[int, int]]:
    for start, end in sentence_spans(text):
        if _fits(text, start, end):
            yield start, end
        else:
            yield from (fragment.span() for fragment in _FRAGMENT.finditer(text, start, end))


def _fits(text: str, start: int, end: int) -> bool:
    return end - start <= MAX_BYTES and len(text[start:end].encode()) <= MAX_BYTES


def _passages(part: Document) -> list[Hit]:
    text, places = part.text, with_captions(part.text, part.places)
    whole = Hit(part.id, "", part.title, text, 0, len(text), 0.0, dict(part.metadata), places)
    whole = replace(whole, url=web_link(part.url), updated=clear_date(part.updated))
    return [
        whole.part(begin + start, begin + end)
        for begin, stop in pairwise(sorted({0, *passage_breaks(places), len(text)}))
        for start, end in cut(text[begin:stop])
    ]
