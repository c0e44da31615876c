"""Finds the quote that bears out a whole sentence.

Words cannot tell a synonym from an opposite, so the sentence may only shorten its quote, or move
a phrase from one end to the other.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Final

from rag_opensearch.generation.evidence import cite
from rag_opensearch.text import is_negated, keywords, sentence_spans
from rag_opensearch.types import Citation, Hit

# Fewer words than this are an answer, not a statement, and are checked as one.
_MIN_KEYWORDS: Final = 4
_CONNECTING: Final = frozenset(
    keywords("according also answer been being context its long passage their they this")
)
_EXCLUDING: Final = re.compile(
    r"\b(except|excluding|unless|neither|nor|kein\w*|nicht|nie|ohne|pas|jamais|sans|aucune?|nunca"
    r"|não|niet|geen)\b",
    re.IGNORECASE,
)


def cite_sentence(
    question: str, said: str, passages: Sequence[tuple[Hit, float]]
) -> list[Citation]:
    """One quote of one or two sentences, or none."""
    if len(keywords(said)) < _MIN_KEYWORDS:
        return cite(question, said, passages)[:1]
    bearing = (
        quote.citation(posterior)
        for width in (1, 2)
        for hit, posterior in sorted(passages, key=lambda passage: -passage[1])
        for quote in _windows(hit, width)
        if _bears_out(quote, said, whole=width > 1)
    )
    return [quote] if (quote := next(bearing, None)) else []


def _windows(hit: Hit, width: int) -> list[Hit]:
    spans = sentence_spans(hit.text)
    return [hit.part(a[0], b[1]) for a, b in zip(spans, spans[width - 1 :], strict=False)]


def _bears_out(quote: Hit, said: str, whole: bool) -> bool:
    """With `whole`, the words keep their order, or one sentence's would pass for the other's."""
    held = keywords(f"{quote.context} {quote.text}")
    wanted = [word for word in keywords(said) if word in held or word not in _CONNECTING]
    if not wanted or not set(wanted) <= set(held) or _polarity(said) != _polarity(quote.text):
        return False
    turns = (wanted[at:] + wanted[:at] for at in range(1 if whole else len(wanted)))
    return any(_in_order(each, held) and _keeps_units(each, held) for each in turns)


def _polarity(text: str) -> tuple[bool, bool]:
    return is_negated(text), _EXCLUDING.search(text) is not None


def _in_order(wanted: list[str], held: list[str]) -> bool:
    remaining = iter(held)
    return all(word in remaining for word in wanted)


def _keeps_units(wanted: list[str], held: list[str]) -> bool:
    """A quote of 26 weeks after 3 years does not give 26 years."""
    neighbours = set(pairwise(held))
    return all(pair in neighbours for pair in pairwise(wanted) if pair[0][-1].isdigit())
