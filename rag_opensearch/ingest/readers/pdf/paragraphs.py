"""Groups a column's lines into paragraphs, and finds those that a column or a page cut in two."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Final

from rag_opensearch.ingest.readers.pdf.layout import (
    BULLET,
    ITEM_MARK,
    Block,
    Line,
    Paragraph,
    Table,
    ends_sentence,
    lines_of,
    same_size,
    usual_size,
)
from rag_opensearch.ingest.readers.pdf.tables import tables_in

CAPTION: Final = re.compile(r"(?:Fig|Tab|Abb|Chart|Exhibit)\w*\.? ?\d")
_ITEM: Final = re.compile(rf"{ITEM_MARK}\s")
_BULLETED: Final = re.compile(rf"(?![\u2013\u2014]){BULLET}\s")
_SYMBOL_BULLET: Final = re.compile(r"^[\ue000-\uf8ff](?=\s)")
_FIRST_WORD: Final = re.compile(r"[\u3000-\u9fff]|\S*")
# Footnotes, captions and tables that may stand between the halves of a paragraph.
_MOST_BETWEEN: Final = 12


def blocks_of(column: Sequence[Line], page: int) -> Iterator[Block]:
    start = 0
    for i, line in enumerate(column):
        if ruled := [span.table for span in line.spans if span.table]:
            beside = lines_of(span for span in line.spans if not span.table)
            yield from _unruled([*column[start:i], *beside], page)
            yield from ruled
            start = i + 1
    yield from _unruled(column[start:], page)


def _unruled(column: Sequence[Line], page: int) -> Iterator[Block]:
    if not column:
        return
    width = max(line.right for line in column) - min(line.left for line in column)
    body, done = usual_size(column), 0
    for start, end, table in tables_in(column, page):
        yield from _paragraphs(column[done:start], page, width, body, opens=not done)
        yield table
        done = end
    yield from _paragraphs(column[done:], page, width, body, opens=not done)


def _paragraphs(
    lines: Sequence[Line], page: int, width: float, body: float, opens: bool
) -> Iterator[Paragraph]:
    gaps = [(line.baseline - above.baseline) / line.size for above, line in pairwise(lines)]
    full = [_is_full(lines, i, width) for i in range(len(lines))]
    wrapped = sorted(gap for gap, is_full in zip(gaps, full, strict=False) if is_full)
    leading = min(max(wrapped[len(wrapped) // 3], 1.15), 2.4) if wrapped else 1.25
    start = 0
    for i, line in enumerate(lines):
        if i < len(gaps):
            below = lines[i + 1]
            # A formula pushes lines apart.
            stretch = 1.6 if full[i] and below.text[:1].islower() else 1.25
            # Headings wrap short of the edge.
            large = line.size > body * 1.15 and not _ITEM.match(below.text)
            if gaps[i] < leading * stretch and _wraps(line, below, full[i] or large, i == start):
                continue
        own = lines[start : i + 1]
        yield Paragraph(
            page,
            _SYMBOL_BULLET.sub("•", "\n".join(each.text for each in own)),
            usual_size(own),
            all(each.bold for each in own),
            opens_column=opens and not start,
            unfinished=full[i] and not ends_sentence(line.text),
            gapped=any(b.left - a.right > 4 * line.size for a, b in pairwise(line.spans)),
        )
        start = i + 1


def _is_full(lines: Sequence[Line], i: int, width: float) -> bool:
    """Whether the next word would not have fitted. Nearby lines show an inset's own edge."""
    line = lines[i]
    room = max(each.right for each in lines[max(i - 2, 0) : i + 3]) - line.right
    needed = 4 * line.size
    if i + 1 < len(lines) and (word := _FIRST_WORD.match((after := lines[i + 1]).text)):
        needed = (after.right - after.left) * len(word[0]) / max(len(after.text), 1)
    return room < needed + 1.5 * line.size and line.right - line.left > max(
        width * 0.55, 9 * line.size
    )


def _wraps(line: Line, below: Line, full: bool, first: bool) -> bool:
    ended = ends_sentence(line.text)
    if _BULLETED.match(below.text) or (_ITEM.match(below.text) and (ended or not full)):
        return False
    if _ITEM.match(below.text) and (_ITEM.match(line.text) or below.left < line.left - line.size):
        return False
    indented = below.left > line.left + 0.6 * line.size and not _ITEM.match(line.text)
    listed = indented or line.bold or line.right - line.left < 9 * line.size
    if below.text[:1].islower() and not ended and (full or not listed):
        return abs(line.size - below.size) < 0.25 * line.size
    if not full or not same_size(line.size, below.size):
        return False
    if line.bold != below.bold and (ended or (first and line.bold) or below.left < line.left - 1):
        return False
    return not (ended and indented)


def rejoined(blocks: Sequence[Block], headings: set[int]) -> list[list[int]]:
    """Indexes of blocks. Those of one paragraph are together, and ahead of what parted them."""
    groups: list[list[int]] = []
    for i, block in enumerate(blocks):
        if i not in headings and (earlier := _first_half(block, blocks, groups, headings)):
            earlier.append(i)
        else:
            groups.append([i])
    return groups


def _first_half(
    rest: Block, blocks: Sequence[Block], groups: list[list[int]], headings: set[int]
) -> list[int] | None:
    if isinstance(rest, Table) or _ITEM.match(rest.text) or CAPTION.match(rest.text):
        return None
    lower, crossed = rest.text[:1].islower(), rest.opens_column
    if not (lower or crossed):
        return None
    for group in reversed(groups[-_MOST_BETWEEN:]):
        block = blocks[group[-1]]
        if group[0] in headings or block.page < rest.page - 1:
            break
        if isinstance(block, Table):
            crossed = True
            if not lower:
                break
        elif CAPTION.match(block.text) or block.size < rest.size * 0.94:
            crossed = crossed or block.opens_column
        else:
            alike = same_size(block.size, rest.size) and (lower or block.bold == rest.bold)
            return group if crossed and alike and block.unfinished else None
    return None


def with_names_carried(blocks: Sequence[Block]) -> Iterator[Block]:
    """A table that goes on over the page keeps its column names."""
    before: Block | None = None
    for block in blocks:
        if (
            isinstance(block, Table)
            and isinstance(before, Table)
            and block.page == before.page + 1
            and not block.names
            and len(block.columns) == len(before.columns)
            and all(
                a[0] < b[1] and b[0] < a[1]
                for a, b in zip(block.columns, before.columns, strict=True)
            )
        ):
            rows = block.rows[1:] if block.rows[0] == before.names else block.rows
            block = replace(block, names=before.names, rows=rows)
        yield (before := block)
