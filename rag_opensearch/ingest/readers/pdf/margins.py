"""Drops running headers, footers and page numbers, by comparing a page with those near it."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Final

from rag_opensearch.ingest.readers.pdf.layout import Line, Page, usual_size

# Pages to either side. Left and right pages may differ, so this gives two of each.
_REACH: Final = 4
# Shares of the page's height. Body text starts within the wider one.
_MARGIN: Final = 0.09
_WIDE_MARGIN: Final = 0.2
_MOST_LINES: Final = 4
_PAGE_WORD: Final = r"\b(?:page|seite|p[aá]gina|sida|side|strona|pg?\.)"
_TOTAL: Final = r" ?(?:/|of|von|de|sur|di|van) ?\d+"
_ALONE: Final = re.compile(rf"\W*(?:{_PAGE_WORD} ?)?(\d{{1,5}})(?:{_TOTAL})?\W*", re.IGNORECASE)
_AMONG_WORDS: Final = re.compile(
    rf"(?:{_PAGE_WORD}|[|·•]) ?(\d{{1,5}})\b|\b(\d{{1,5}})(?:{_TOTAL}$| ?[|·•])", re.IGNORECASE
)
_ROMAN: Final = re.compile(r"(?=.)x{0,3}(?:ix|iv|v?i{0,3})")
_NUMBER: Final = re.compile(r"\b\d{1,5}\b")


@dataclass(frozen=True)
class _Candidate:
    line: Line
    depth: float
    """From the top edge, or negative from the bottom edge."""
    wordings: frozenset[str]
    """Its text, and the same with a number that may count pages put relative to this page."""
    numbering: frozenset[int]
    """How far each thing that looks like a page number is ahead of the page."""
    only_a_number: bool


def without_margins(pages: Iterable[Page]) -> Iterator[Page]:
    """It holds only a few pages at a time."""
    window: deque[tuple[Page, list[_Candidate]] | None] = deque(
        [None] * _REACH, maxlen=2 * _REACH + 1
    )
    for entry in chain(((page, _candidates(page)) for page in pages), [None] * _REACH):
        window.append(entry)
        if len(window) > 2 * _REACH and (middle := window[_REACH]):
            yield _stripped(*middle, [each for each in window if each and each is not middle])


def _stripped(
    page: Page, candidates: list[_Candidate], near: Sequence[tuple[Page, list[_Candidate]]]
) -> Page:
    others = [theirs for _, theirs in near]
    running = [each.line for each in candidates if _is_running(each, others)]
    watermark = sum(other.aside == page.aside for other, _ in near) >= max(len(near) - 1, 2)
    lines = [line for line in page.lines if line not in running]
    return replace(page, lines=lines, aside="" if watermark else page.aside)


def _is_running(one: _Candidate, others: Sequence[list[_Candidate]]) -> bool:
    if one.only_a_number:
        return True
    level = [[c for c in page if abs(c.depth - one.depth) < one.line.size / 2] for page in others]
    repeats = sum(any(c.wordings & one.wordings for c in page) for page in level)
    counts = sum(any(c.numbering & one.numbering for c in page) for page in level)
    return max(repeats, counts) >= (2 if len(others) > 2 else 1)


def _candidates(page: Page) -> list[_Candidate]:
    body, found = usual_size(page.lines), []
    for lines, edge in (page.lines, 0.0), (page.lines[::-1], page.height):
        for line in _set_apart(lines, edge, page.height * _WIDE_MARGIN):
            depth = line.baseline - edge
            outside = abs(depth) < page.height * _MARGIN
            numbers = list(_page_numbers(line)) if line.size <= body * 1.1 or edge else []
            wordings = set()
            if line.size < body * 0.95 or (outside and line.size <= body * 1.25):
                wordings.add(line.text)
                # At the top of a page, "Article 3" is more likely a heading than a page number.
                for number in _NUMBER.finditer(line.text) if edge else ():
                    before, after = line.text[: number.start()], line.text[number.end() :]
                    wordings.add(f"{before}\0{int(number[0]) - page.number}\0{after}")
            numbering = frozenset(number - page.number for number in numbers)
            alone = 0 in numbering and _ALONE.fullmatch(line.text)
            plain = bool(alone or _ROMAN.fullmatch(line.text))
            found.append(_Candidate(line, depth, frozenset(wordings), numbering, plain))
    return found


def _set_apart(lines: Sequence[Line], edge: float, reach: float) -> Sequence[Line]:
    """The outermost lines, if white space parts them from the body."""
    if len(lines) == 1:
        return lines if _ALONE.fullmatch(lines[0].text) else []
    count = 0
    for i, (line, inner) in enumerate(pairwise(lines[: _MOST_LINES + 1])):
        depth = abs(line.baseline - edge)
        if depth > reach or _same_columns(line, inner):
            break
        # Past the first gap, only the margin proper can hold more.
        if count and depth > reach * _MARGIN / _WIDE_MARGIN:
            break
        if abs(inner.baseline - line.baseline) > 1.7 * min(line.size, inner.size):
            count = i + 1
    return lines[:count]


def _same_columns(line: Line, inner: Line) -> bool:
    """A table's column names come again on every page, and are not a header."""
    pairs = zip(line.spans, inner.spans, strict=False)
    return (
        len(line.spans) == len(inner.spans) > 1
        and line.size * 1.3 < abs(inner.baseline - line.baseline) < line.size * 2.6
        and all(one.left < other.right and other.left < one.right for one, other in pairs)
        and not any(_page_numbers(line))
    )


def _page_numbers(line: Line) -> Iterator[int]:
    for span in line.spans[0], line.spans[-1]:
        # Close to other text, a number is a section's or a footnote's.
        crowded = any(
            max(other.left - span.right, span.left - other.right) < 2 * span.size
            for other in line.spans
            if other is not span
        )
        if (alone := _ALONE.fullmatch(span.text)) and not crowded:
            yield int(alone[1])
        elif (among := _AMONG_WORDS.search(span.text)) and not span.text.endswith("."):
            yield int(among[1] or among[2])
