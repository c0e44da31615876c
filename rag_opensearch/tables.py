"""Finds a text's tables, and gives each the sentence that says what it counts.

Two tables can differ in nothing else. It works on the stored text, so it holds for every format.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Final

from rag_opensearch.text import row_spans, sentence_spans, trim
from rag_opensearch.types import HEADING_SEPARATOR, Place, place_at, places_within

_Span = tuple[int, int]
_LONGEST_CAPTION: Final = 200
_NUMBERED: Final = re.compile(r"\W*(?:table|tab\.|tabelle|tableau|tabla|exhibit) ?\d", re.I)
_PARAGRAPH_BREAK: Final = re.compile(r"\n\s*\n")


def with_captions(text: str, places: Sequence[Place]) -> tuple[Place, ...]:
    """The places, with each table's caption before its `columns`, from the caption to its end."""
    by_start = {place.start: place for place in places}
    for start, end, caption in _captioned(text, places):
        for edge in start, end:
            by_start.setdefault(edge, replace(place_at(places, edge), start=edge))
        for at in {start, *(each.start for each in _between(places, start, end))}:
            names = (by_start[at].columns or "").split(HEADING_SEPARATOR)
            columns = HEADING_SEPARATOR.join(filter(None, dict.fromkeys([caption, *names])))
            by_start[at] = replace(by_start[at], columns=columns)
    return tuple(by_start[at] for at in sorted(by_start) if at < len(text))


def passage_breaks(places: Sequence[Place]) -> set[int]:
    """The offsets that no passage crosses: where another section or table starts."""
    sections = (b.start for a, b in pairwise([Place(0), *places]) if a.section != b.section)
    return {*sections, *later_tables(places)}


def later_tables(places: Sequence[Place]) -> Iterator[int]:
    """Where a section's second and later tables start. No passage should hold two."""
    last = None
    for before, place in pairwise([Place(0), *places]):
        if before.section != place.section:
            last = None
        if place.columns:
            name = place.columns.split(HEADING_SEPARATOR)[0]
            if last not in (None, name):
                yield place.start
            last = name


def _captioned(text: str, places: Sequence[Place]) -> Iterator[tuple[int, int, str]]:
    """Each table that has a caption: where the first of the two starts, and what follows them."""
    tables, done = list(_tables(text, places)), 0
    for (start, end), (following, _) in pairwise([*tables, (len(text), 0)]):
        here = place_at(places, start)
        above = [
            span
            for span in _sentences(text, max(done, start - 3 * _LONGEST_CAPTION), start)
            if place_at(places, span[0]).section == here.section
            and not _is_heading(text[span[0] : span[1]], here)
        ]
        caption, done = _last_paragraph(text, above), trim(text, end, following)[0]
        below = text[done : min(following, done + _LONGEST_CAPTION)].partition("\n")[0]
        after = place_at(places, done)
        together = (after.field, after.attachment) == (here.field, here.attachment)
        is_below = together and _NUMBERED.match(below)
        if is_below and not (caption and _NUMBERED.match(text, caption[0])):
            # Directly above the next table, it could be that one's.
            is_next = following < len(text) and not text[done + len(below) : following].strip()
            if not (is_next and not _is_followed_by_caption(text, tables[-1][1])):
                done = trim(text, done + len(below), following)[0]
                yield start, done, _plain(below)
                continue
        if caption:
            yield caption[0], done, _plain(text[caption[0] : caption[1]])


def _is_followed_by_caption(text: str, end: int) -> bool:
    return bool(_NUMBERED.match(text[end : end + _LONGEST_CAPTION]))


def _tables(text: str, places: Sequence[Place]) -> Iterator[_Span]:
    """Runs of two or more rows."""
    run: list[_Span] = []
    for row in [*row_spans(text), None]:
        if run and not (
            row
            and text[run[-1][1] : row[0]].isspace()
            and place_at(places, run[-1][0]).section == place_at(places, row[0]).section
        ):
            if len(run) > 1:
                yield run[0][0], run[-1][1]
            run = []
        run += [row] if row else []


def _sentences(text: str, start: int, end: int) -> list[_Span]:
    return [(start + a, start + b) for a, b in sentence_spans(text[start:end])]


def _is_heading(sentence: str, place: Place) -> bool:
    """The models read that anyway."""
    words = sentence.strip("#=- \n")
    return not words or words in (place.heading or "").split(HEADING_SEPARATOR)


def _last_paragraph(text: str, sentences: list[_Span]) -> _Span | None:
    """As many of its last sentences as fit, and the one before a mere "(in millions)"."""
    if not sentences:
        return None
    start, end = sentences[-1]
    for first, last in reversed(sentences[:-1]):
        apart = _PARAGRAPH_BREAK.search(text, last, start) and text[start] != "("
        if apart or end - first > _LONGEST_CAPTION:
            break
        start = first
    return start, end


def _plain(caption: str) -> str:
    words = " ".join(caption.strip("#*_ ").split()).replace(HEADING_SEPARATOR, " \uff1e ")
    return words[: 2 * _LONGEST_CAPTION].rstrip()


def _between(places: Sequence[Place], start: int, end: int) -> Iterator[Place]:
    return (each for each in places_within(places, start, end) if each.start >= start)
