"""Cuts a search result's text into passages while its asker waits.

Ingest counts tokens, which takes thirty times as long. Bytes are near enough in most scripts.
"""

import re
from collections.abc import Iterator
from typing import Final

from rag_opensearch.sentences import sentence_spans

MAX_BYTES: Final = 1000
# Of a sentence that is too long: whole words, or failing that characters, that surely fit.
_FRAGMENT: Final = re.compile(r"\S(?:.{0,248}\S)?(?!\S)|\S{1,250}", re.DOTALL)


def cut(text: str) -> list[tuple[int, int]]:
    """Each passage's (start, end). Only white space lies outside them."""
    spans: list[tuple[int, int]] = []
    for start, end in _units(text):
        if spans and _fits(text, spans[-1][0], end):
            start, _ = spans.pop()
        spans.append((start, end))
    return spans


def _units(text: str) -> Iterator[tuple[int, int]]:
    for start, end in sentence_spans(text):
        if _fits(text, start, end):
            yield start, end
        else:
            yield from (fragment.span() for fragment in _FRAGMENT.finditer(text, start, end))


def _fits(text: str, start: int, end: int) -> bool:
    return end - start <= MAX_BYTES and len(text[start:end].encode()) <= MAX_BYTES
