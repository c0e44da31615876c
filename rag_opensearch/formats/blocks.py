"""The paragraphs and tables of Word, PowerPoint and HTML files, and how they become text.

A table is written one row to a paragraph, each cell after the name of its column. Files seldom mark
their header rows, so most of this module is about finding them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from typing import Final

from rag_opensearch.formats.parsed import Origin, Outline

PAGE_TURN: Final = "\f"
BULLET: Final = "-"
_LONGEST_HEADING: Final = 250
_LONGEST_GUESSED_HEADING: Final = 80
# In characters: some fifteen pages.
_LONGEST_SECTION: Final = 40_000
_RAISED: Final = str.maketrans("0123456789+-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_ROMAN: Final = (
    *((1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l")),
    *((40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")),
)

_EMPTY: Final = "(empty)"
_MARK: Final = re.compile(r"yes|no|y|n|true|false|ja|nein|oui|non|x|n/a|\W", re.IGNORECASE)

# Telling a table's header from its rows.
_LONGEST_NAME: Final = 100
_MOST_HEADER_ROWS: Final = 4
# A cell of several paragraphs and more characters than this is a part of the page.
_LONGEST_VALUE: Final = 300
_FIGURE: Final = re.compile(r"(?!(?:19|20)\d\d$)\W*\d")
# A figure that is no date, range or measure, any of which can name a column.
_NUMBER: Final = re.compile(r"(?!\W*(?:19|20)\d\d\b)\W*\d+(?:,\d{3})*(?:[.,]\d+)?\W*")
_AMOUNT: Final = re.compile(r"[\d\W]+")
_OPENS_AMOUNT: Final = re.compile(r"\(?[$€£¥]\(?|\(")
_CLOSES_AMOUNT: Final = re.compile(r"\)|\)? ?%\)?")


@dataclass(frozen=True)
class Paragraph:
    text: str
    level: int | None = None
    """A heading's level. 1 is the outermost."""
    bold: bool = False
    page: int | None = None
    """Where it begins. Each `PAGE_TURN` in the text begins the next."""
    origins: Sequence[Origin] = field(default=(), compare=False)

    @property
    def line(self) -> str:
        return " ".join(self.text.replace(PAGE_TURN, "").split())

    @property
    def is_heading(self) -> bool:
        """True only for short text, as authors also style whole paragraphs as headings."""
        return self.level is not None and len(self.line) <= _LONGEST_HEADING


@dataclass(frozen=True, eq=False)
class Cell:
    """A cell that covers the columns `start:stop`. One merged downwards is in each of its rows."""

    blocks: Sequence["Block"]
    start: int
    stop: int


@dataclass(frozen=True)
class TableRow:
    cells: Sequence[Cell]
    header: bool = False
    """The file says that it holds column names."""
    styled: bool = False
    """The table's style sets it apart, which a new table's does unasked."""


@dataclass(frozen=True)
class Table:
    rows: Sequence[TableRow]


Block = Paragraph | Table


def write_blocks(outline: Outline, blocks: Iterable[Block], paged: bool = False) -> None:
    """Write blocks to the outline, with their page numbers if `paged`."""
    for block in blocks:
        if isinstance(block, Table):
            _write_table(outline, block, paged)
            continue
        page = block.page if paged else None
        outline.page(page)
        if block.level and block.is_heading:
            outline.heading(block.level, block.line)
        elif page is None:
            outline.paragraph(block.line)
        else:
            _write_across_pages(outline, block.text, page)
        outline.trace(block.origins)


def with_guessed_headings(blocks: Sequence[Block]) -> Sequence[Block]:
    """Make headings of short bold or capital lines, in long stretches that have no real ones."""
    styled = [n for n, each in enumerate(blocks) if isinstance(each, Paragraph) and each.is_heading]
    if not styled:
        return _guessed(blocks)
    found = list(blocks)
    for heading, stop in pairwise([-1, *styled, len(blocks)]):
        stretch = blocks[heading + 1 : stop]
        if (
            sum(len(each.text) for each in stretch if isinstance(each, Paragraph))
            > _LONGEST_SECTION
        ):
            found[heading + 1 : stop] = _guessed(stretch)
    return found


def superscript(text: str) -> str:
    """Raise the digits, so that ten to the sixth does not read as 106."""
    return text.translate(_RAISED)


def numeral(number: int, like: str) -> str:
    """Write a list item's number in the style of `like`, the first: 1, 01, a, A, i or I."""
    if like in ("a", "A") and 1 <= number <= 26:
        return chr(ord(like) + number - 1)
    if like in ("i", "I") and 1 <= number < 4000:
        return _roman(number) if like == "i" else _roman(number).upper()
    return str(number).zfill(len(like))


def in_position(cells: Sequence[str]) -> list[str]:
    """Mark the empty cells of a row that has no column names, so that positions still tell."""
    last = max((n for n, cell in enumerate(cells) if cell), default=-1)
    return [cell or _EMPTY for cell in cells[: last + 1]]


def heads_marks(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """True if `first` has words over neighbouring columns of only ticks, or of yes and no."""
    if len(rows) < 2 or not all(first[1:]) or any(map(_MARK.fullmatch, first)):
        return False
    columns = ([cell for cell in column if cell] for column in zip(*rows, strict=True))
    marked = [bool(column) and all(map(_MARK.fullmatch, column)) for column in columns]
    return any(map(all, pairwise(marked)))


def _guessed(blocks: Sequence[Block]) -> Sequence[Block]:
    paragraphs = [block for block in blocks if isinstance(block, Paragraph)]
    guessed = set(filter(_looks_like_heading, paragraphs))
    # One alone would claim the whole rest, and what most lines share marks nothing.
    if not 2 <= len(guessed) <= len(blocks) / 2:
        return blocks
    return [
        replace(block, level=1) if isinstance(block, Paragraph) and block in guessed else block
        for block in blocks
    ]


def _looks_like_heading(paragraph: Paragraph) -> bool:
    line = paragraph.line
    return (
        len(line) <= _LONGEST_GUESSED_HEADING
        and (paragraph.bold or line.isupper())
        and sum(map(str.isalpha, line)) > max(2, len(line) / 2)
        and line[0].isalnum()
        and line[-1] not in ".,;!。"
        and ": " not in line
    )


def _roman(number: int) -> str:
    numeral = ""
    for value, letters in _ROMAN:
        times, number = divmod(number, value)
        numeral += letters * times
    return numeral


@dataclass(frozen=True)
class _Entry:
    """A cell that has text."""

    cell: Cell
    text: str
    bold: bool


@dataclass(frozen=True)
class _Line:
    """A row that has text."""

    entries: Sequence[_Entry]
    header: bool
    styled: bool

    @property
    def bold(self) -> bool:
        """True if all of it is bold but its corner, as "(in millions)" is often plain."""
        return all(entry.bold for entry in self.entries[len(self.entries) > 2 :])


def _write_across_pages(outline: Outline, text: str, page: int) -> None:
    before, *pieces = text.split(PAGE_TURN)
    outline.paragraph(before)
    for number, piece in enumerate(pieces, page + 1):
        outline.page(number)
        outline.run_on(piece, " " if before[-1:].isspace() or piece[:1].isspace() else "")
        before += piece


def _write_table(outline: Outline, table: Table, paged: bool) -> None:
    flowed: set[Cell] = set()
    for line, pairs in _named_lines(_lines(table.rows)):
        cells = [entry.cell for entry in line.entries]
        if pairs is None:
            unwritten = (cell for cell in cells if cell not in flowed)
            write_blocks(outline, (block for cell in unwritten for block in cell.blocks), paged)
            flowed.update(cells)
        else:
            # A cell merged from above may have begun on an earlier page.
            page = max(_first_page(cell.blocks) for cell in cells) if paged else 0
            outline.page(page or None)
            outline.row([name for name, _ in pairs], [text for _, text in pairs])
            outline.trace(_origins(cells))


def _origins(cells: Iterable[Cell]) -> Iterator[Origin]:
    for block in (block for cell in cells for block in cell.blocks):
        if isinstance(block, Paragraph):
            yield from block.origins
        else:
            yield from _origins(dict.fromkeys(cell for row in block.rows for cell in row.cells))


def _first_page(blocks: Sequence[Block]) -> int:
    return next((block.page or 0 for block in blocks if isinstance(block, Paragraph)), 0)


def _lines(rows: Sequence[TableRow]) -> list[_Line]:
    entry = cache(_entry)
    lines: list[_Line] = []
    for row in rows:
        entries = [each for each in map(entry, row.cells) if each.text]
        # A row that only a merged cell reaches into says nothing new.
        if set(entries).difference(lines[-1].entries if lines else ()):
            lines.append(_Line(entries, row.header, row.styled))
    return lines


def _entry(cell: Cell) -> _Entry:
    texts = (
        block.line if isinstance(block, Paragraph) else _nested(block) for block in cell.blocks
    )
    bold = all(isinstance(b, Paragraph) and (b.bold or b.is_heading) for b in cell.blocks)
    return _Entry(cell, " ".join(filter(None, texts)), bold)


def _nested(table: Table) -> str:
    rows = (
        pairs or [("", entry.text) for entry in line.entries]
        for line, pairs in _named_lines(_lines(table.rows))
    )
    said = ("; ".join(f"{name}: {text}" if name else text for name, text in row) for row in rows)
    return " ".join(f"({row})" for row in said)


def _named_lines(lines: Sequence[_Line]) -> Iterator[tuple[_Line, list[tuple[str, str]] | None]]:
    """Each line with its (name, text) pairs, or with None if it only lays the page out."""
    for part in _parts(lines):
        left = min(line.entries[0].cell.start for line in part)
        begin = 0
        while begin < len(part) and _is_caption(part[begin], left):
            yield part[begin], None
            begin += 1
        end = begin + _header_height(part[begin:], left)
        header, body = part[begin:end], part[end:]
        spans = {(entry.cell.start, entry.cell.stop) for line in body for entry in line.entries}
        names = {span: _name(header, *span) for span in spans}
        for line in header:
            # The name of an empty column would be lost.
            if any(all(e.text not in name for name in names.values()) for e in line.entries):
                yield line, [("", entry.text) for entry in line.entries]
        merged_down = {entry.cell for line in header for entry in line.entries}
        columns = [] if header else _columns(body)
        for line in body:
            if not header:
                yield line, None if _is_layout(line) else _with_signs(_unnamed(line, columns))
            elif _is_banner(line, header):
                yield line, None
            elif own := [entry for entry in line.entries if entry.cell not in merged_down]:
                yield line, _with_signs((names[e.cell.start, e.cell.stop], e.text) for e in own)


def _parts(lines: Sequence[_Line]) -> list[list[_Line]]:
    """Split a table wherever a later header row begins another."""
    parts: list[list[_Line]] = []
    for line in lines:
        if not parts or (_names_anew(line) and not parts[-1][-1].header):
            parts.append([])
        parts[-1].append(line)
    return parts


def _names_anew(line: _Line) -> bool:
    return line.header and len(line.entries) > 1 and not _has_figures(line)


def _is_caption(line: _Line, left: int) -> bool:
    return len(line.entries) == 1 and line.entries[0].cell.start == left


def _is_banner(line: _Line, header: Sequence[_Line]) -> bool:
    first, names = line.entries[0].cell, header[-1].entries
    across = first.start <= names[0].cell.start and first.stop > names[-1].cell.start
    return across and len(line.entries) == 1 < len(names)


def _is_layout(line: _Line) -> bool:
    return len(line.entries) == 1 or any(
        (len(entry.cell.blocks) > 1 and len(entry.text) > _LONGEST_VALUE)
        or any(isinstance(block, Table) or block.is_heading for block in entry.cell.blocks)
        for entry in line.entries
    )


def _header_height(lines: Sequence[_Line], left: int) -> int:
    """Count the header's rows. A false name misleads more than none, so it takes evidence."""
    if len(lines) < 2 or not _begins_header(lines[0], lines[1:], left):
        return 0
    if all(line.header for line in lines):
        return 1
    height = 1
    while height < min(len(lines) - 1, _MOST_HEADER_ROWS) and (
        lines[height].header or _subdivides(lines[height], lines[height - 1], left)
    ):
        height += 1
    return height


def _begins_header(first: _Line, rest: Sequence[_Line], left: int) -> bool:
    if first.header:
        return True
    if not all(map(_could_be_name, first.entries)):
        return False
    has_corner = first.entries[0].cell.start == left
    # A key with its value, or a row of totals, whatever its look.
    if has_corner and (_has_figures if len(first.entries) == 2 else _has_numbers)(first):
        return False
    if first.styled:
        return True
    if first.bold:
        return not all(line.bold for line in rest)
    if _has_figures(first):
        return False
    if _stands_over_marks(first, rest):
        return True
    if not has_corner:
        return any(_has_figures(line) and line.entries[0].cell.start == left for line in rest)
    return _stands_over_figures(first, rest)


def _could_be_name(entry: _Entry) -> bool:
    plain = all(isinstance(block, Paragraph) for block in entry.cell.blocks)
    return plain and len(entry.text) <= _LONGEST_NAME and not entry.text.endswith(":")


def _stands_over_marks(first: _Line, rest: Sequence[_Line]) -> bool:
    starts = sorted({entry.cell.start for line in (first, *rest) for entry in line.entries})
    texts = ({e.cell.start: e.text for e in line.entries} for line in (first, *rest))
    names, *rows = ([own.get(start, "") for start in starts] for own in texts)
    return heads_marks(names, rows)


def _stands_over_figures(first: _Line, rest: Sequence[_Line]) -> bool:
    """True if it heads columns of figures. Two columns, or four, may be keys and values instead."""
    rows = [line for line in rest if len(line.entries) > 1]
    if len(rows) < 2 or any(entry.bold for entry in first.entries):
        return False
    figures = set.intersection(
        *({e.cell.start for e in line.entries if _FIGURE.match(e.text)} for line in rows)
    )
    over = [entry.cell.start in figures for entry in first.entries]
    if len(over) == 4:
        return over[0] or over[2] or (over[3] and not over[1] and len(rows) > 3)
    return len(over) > 2 and any(over)


def _subdivides(line: _Line, above: _Line, left: int) -> bool:
    """True if it divides a wide cell above, as "2023" and "2024" do under "Year ended"."""
    divided = any(
        sum(wide.cell.start <= entry.cell.start < wide.cell.stop for entry in line.entries) > 1
        for wide in above.entries
    )
    corner = line.entries[0]
    set_apart = line.bold or corner.cell.start > left or corner in above.entries
    return divided and set_apart and not _has_numbers(line)


def _has_figures(line: _Line) -> bool:
    return any(_FIGURE.match(entry.text) for entry in line.entries)


def _has_numbers(line: _Line) -> bool:
    return any(_NUMBER.fullmatch(entry.text) for entry in line.entries)


def _name(header: Sequence[_Line], start: int, stop: int) -> str:
    levels = (
        " / ".join(e.text for e in line.entries if e.cell.start < stop and start < e.cell.stop)
        for line in header
    )
    return " ".join(dict.fromkeys(filter(None, levels))).removesuffix(":")


def _columns(lines: Sequence[_Line]) -> list[Cell]:
    """A cell of each column, from the fullest rows. Spacers and lone signs make no column."""
    columns: list[Cell] = []
    taken: set[int] = set()
    for line in sorted(lines, key=lambda line: -len(line.entries)):
        for entry in () if _is_layout(line) else line.entries:
            is_sign = _OPENS_AMOUNT.fullmatch(entry.text) or _CLOSES_AMOUNT.fullmatch(entry.text)
            if not is_sign and taken.isdisjoint(_reach(entry.cell)):
                columns.append(entry.cell)
                taken.update(_reach(entry.cell))
    return columns


def _reach(cell: Cell) -> range:
    return range(cell.start, cell.stop)


def _unnamed(line: _Line, columns: Sequence[Cell]) -> Iterator[tuple[str, str]]:
    """Pair a headerless row's cells: one that ends in a colon, or is bold, names the next."""
    entries = line.entries
    keys, values = entries[::2], entries[1::2]
    if len(keys) == len(values) and all(
        not value.text.endswith(":") and (key.text.endswith(":") or (key.bold and not value.bold))
        for key, value in zip(keys, values, strict=True)
    ):
        return ((k.text.rstrip(": "), v.text) for k, v in zip(keys, values, strict=True))
    filled = {column for entry in entries for column in _reach(entry.cell)}
    earlier = (cell for cell in columns if cell.start < entries[-1].cell.start)
    blanks = [(cell.start, _EMPTY) for cell in earlier if filled.isdisjoint(_reach(cell))]
    return (("", text) for _, text in sorted([*blanks, *((e.cell.start, e.text) for e in entries)]))


def _with_signs(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Rejoin amounts. Financial tables give "$", ")" and "%" cells of their own."""
    joined: list[tuple[str, str]] = []
    for name, text in pairs:
        last_name, last = joined[-1] if joined else ("", "")
        one_amount = (_OPENS_AMOUNT.fullmatch(last) and _AMOUNT.fullmatch(text)) or (
            _CLOSES_AMOUNT.fullmatch(text) and _AMOUNT.fullmatch(last)
        )
        if one_amount and (name in last_name or last_name in name):
            joined[-1] = max(last_name, name, key=len), last + text
        else:
            joined.append((name, text))
    return joined
