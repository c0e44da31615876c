"""PowerPoint 97-2003 presentations (.ppt). Records and names are those of [MS-PPT]."""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Final, NamedTuple

from olefile import OleFileIO

from rag_opensearch.errors import InputError
from rag_opensearch.formats.blocks import (
    Block,
    Cell,
    Paragraph,
    Table,
    TableRow,
    superscript,
    write_blocks,
)
from rag_opensearch.formats.fonts import shown_in_either
from rag_opensearch.formats.office.convert import ENCRYPTED, RIGHTS_MANAGED
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import (
    Extracted,
    Outline,
    hidden_notices,
    slide_notices,
    unread_notices,
)

_DOCUMENT, _NOTES, _SHOW, _ENTRY, _LIST = 0x3E9, 0x3F1, 0x3F9, 0x3F3, 0xFF0
_REFERENCE, _TEXT, _WIDE, _STYLES, _NARROW = 0xF9E, 0xF9F, 0xFA0, 0xFA1, 0xFA8
_GROUP, _BOX, _INNER_ANCHOR, _ANCHOR = 0xF003, 0xF00D, 0xF00F, 0xF010
_PLACEHOLDER, _OBJECT, _PROPERTIES = 0xBC3, 0xBC1, (0xF00B, 0xF122)
_PICTURE, _FILL, _FILLED, _IS_TABLE, _FLAGS = 0x104, 0x181, 0x1BF, 0x39F, 0x3BF
_FONT_NAME: Final = 0xFB7
# Each gives the place of an asterisk that stands for a slide's number, a date or a footer.
_FIELDS: Final = (0xFD8, 0xFF7, 0xFF8, 0xFF9, 0xFFA, 0x1015)
_TITLES, _NOTES_TEXT, _MARGINS = (0, 6), 2, (7, 8, 9, 10)
# The fields that may follow a mask, in their order: the bits that ask for each, and its bytes.
_OF_PARAGRAPHS: Final = (
    (0xF, 2), (0x80, 2), (0x10, 2), (0x40, 2), (0x20, 4), (0x800, 2), (0x1000, 2), (0x2000, 2),
    (0x4000, 2), (0x100, 2), (0x400, 2), (0x8000, 2), (0x100000, 0), (0x10000, 2), (0xE0000, 2),
    (0x200000, 2),
)  # fmt: skip
_STYLE, _SIZE, _INK, _POSITION = 0x3EB7, 0x20000, 0x40000, 0x80000
_FONT, _SYMBOL_FONT = 0x10000, 0x800000
_OF_CHARACTERS: Final = (
    (_STYLE, 2), (_FONT, 2), (0x200000, 2), (0x400000, 2), (_SYMBOL_FONT, 2), (_SIZE, 2), (_INK, 4),
    (_POSITION, 2),
)  # fmt: skip


class _Record(NamedTuple):
    kind: int
    instance: int
    holds_records: bool
    data: memoryview

    def children(self, *kinds: int) -> list["_Record"]:
        found, at = [], 0
        while self.holds_records and at + 8 <= len(self.data):
            found.append(_record(self.data, at))
            at += 8 + len(found[-1].data)
        return [each for each in found if not kinds or each.kind in kinds]

    def inside(self, kind: int) -> Iterator["_Record"]:
        """The outermost records of a kind, at any depth."""
        for each in self.children():
            yield from [each] if each.kind == kind else each.inside(kind)

    def number(self, at: int, size: int = 4) -> int:
        return int.from_bytes(self.data[at : at + size], "little")


def parse(path: Path, options: Options) -> Extracted:
    with path.open("rb") as file, OleFileIO(file) as streams:
        user = streams.openstream("Current User").read()
        data = memoryview(streams.openstream("PowerPoint Document").read())
        if user[12:16] == b"\xdf\xc4\xd1\xf3" or streams.exists(RIGHTS_MANAGED):
            raise InputError(ENCRYPTED)
    document, stored = _latest(data, int.from_bytes(user[16:20], "little"))
    slides, notes = (_pages(document, instance, stored) for instance in (0, 2))
    options.limits.check_pages(len(slides))
    notes_of = {page.children(_NOTES)[0].number(0): (page, texts) for _, page, texts in notes}
    reader, outline, hidden = _Reader(document), Outline(), []
    for number, (slide_id, slide, texts) in enumerate(slides, 1):
        if any(show.number(10, 2) & 4 for show in slide.children(_SHOW)):
            hidden.append(number)
            continue
        blocks = reader.page(slide, texts)
        blocks.sort(key=lambda block: not (isinstance(block, Paragraph) and block.level))
        if slide_id in notes_of:
            said = [
                b.text for b in reader.page(*notes_of[slide_id], True) if isinstance(b, Paragraph)
            ]
            blocks += [Paragraph("Notes: " * (not n) + text) for n, text in enumerate(said)]
        outline.slide(number)
        write_blocks(outline, blocks)
    notices = slide_notices("hidden slides", hidden)
    notices += unread_notices(reader.unread) + hidden_notices({"character": reader.hidden})
    return outline.extracted(notices=notices)


def _record(data: memoryview, at: int) -> _Record:
    options, kind, size = struct.unpack_from("<HHI", data, at)
    return _Record(kind, options >> 4, options & 0xF == 0xF, data[at + 8 : at + 8 + size])


def _latest(data: memoryview, edit_at: int) -> tuple[_Record, dict[int, _Record]]:
    """The document, and the newest version of each record. A fast save keeps the older ones."""
    stored: dict[int, _Record] = {}
    document = _record(data, edit_at).number(16)
    while edit_at:
        edit = _record(data, edit_at)
        directory, at = _record(data, edit.number(12)), 0
        while at < len(directory.data):
            count, first = divmod(directory.number(at), 1 << 20)
            for n in range(count):
                stored.setdefault(first + n, _record(data, directory.number(at + 4 + 4 * n)))
            at += 4 + 4 * count
        edit_at = edit.number(8) if edit.number(8) < edit_at else 0
    return stored[document], stored


def _pages(
    document: _Record, instance: int, stored: dict[int, _Record]
) -> list[tuple[int, _Record, list[list[_Record]]]]:
    """Each slide or page of notes, with its id and the texts that its placeholders refer to."""
    pages: list[tuple[int, _Record, list[list[_Record]]]] = []
    for listing in (each for each in document.children(_LIST) if each.instance == instance):
        for record in listing.children():
            if record.kind == _ENTRY:
                pages.append((record.number(12), stored[record.number(0)], []))
            elif record.kind == _TEXT:
                pages[-1][2].append([record])
            elif pages and pages[-1][2]:
                pages[-1][2][-1].append(record)
    return pages


class _Reader:
    def __init__(self, document: _Record) -> None:
        sizes = document.children(_DOCUMENT)[0]
        self._fonts = {
            font.instance: str(font.data[:64], "utf-16-le", "ignore").partition("\0")[0]
            for font in document.inside(_FONT_NAME)
        }
        self.hidden, self.unread = 0, Counter[str]()
        self._width, self._height = sizes.number(0), sizes.number(4)
        self._texts: Sequence[list[_Record]] = ()
        self._of_notes = False

    def page(
        self, page: _Record, texts: list[list[_Record]], of_notes: bool = False
    ) -> list[Block]:
        self._texts, self._of_notes = texts, of_notes
        return [block for group in page.inside(_GROUP) for block in self._blocks(group, True)]

    def _blocks(self, record: _Record, shown: bool) -> list[Block]:
        # A group's first shape describes the group.
        shape, *members = record.children() if record.kind == _GROUP else [record]
        settings = {
            name & 0x3FFF: value
            for table in shape.children(*_PROPERTIES)
            for name, value in struct.iter_unpack("<HI", table.data[: 6 * table.instance])
            if name != _FLAGS or value & 0x20000
        }
        shown = shown and not (settings.get(_FLAGS, 0) & 2 or self._is_beside(shape))
        if settings.get(_IS_TABLE, 0) & 1:
            return [self._table(members, shown)]
        if members:
            return [block for each in members for block in self._blocks(each, shown)]
        if any(each.number(4, 1) in _MARGINS for each in shape.inside(_PLACEHOLDER)):
            return []
        if _PICTURE in settings:
            self.unread["embedded file" if [*shape.inside(_OBJECT)] else "picture"] += shown
        filled = (
            settings.get(_FILLED, 0) & 0x10 and not settings.get(0x180) and 0x182 not in settings
        )
        return self._paragraphs(shape, shown, settings.get(_FILL) if filled else None)

    def _is_beside(self, shape: _Record) -> bool:
        """True for a shape outside the slide, where authors park drafts that no audience sees."""
        for anchor in () if self._of_notes else shape.children(_ANCHOR):
            top, left, right, bottom = struct.unpack(
                "<4h" if len(anchor.data) == 8 else "<4i", anchor.data
            )
            return bool(min(right, bottom) < 0 or left > self._width or top > self._height)
        return False

    def _table(self, shapes: list[_Record], shown: bool) -> Table:
        """Its cells are shapes, and so are its lines."""
        placed = sorted(
            ((top, left, right, bottom), n)
            for n, shape in enumerate(shapes)
            for anchor in shape.children(_INNER_ANCHOR)
            for left, top, right, bottom in [struct.unpack("<4i", anchor.data)]
            if left < right and top < bottom
        )
        columns = {x: n for n, x in enumerate(sorted({x for box, _ in placed for x in box[1:3]}))}
        rows: list[TableRow] = []
        reaching: dict[Cell, int] = {}
        for top, own in groupby(placed, lambda each: each[0][0]):
            reaching = {cell: bottom for cell, bottom in reaching.items() if bottom > top}
            for (_, left, right, bottom), n in own:
                reaching[Cell(self._blocks(shapes[n], shown), columns[left], columns[right])] = (
                    bottom
                )
            rows.append(TableRow(sorted(reaching, key=lambda cell: cell.start)))
        return Table(rows)

    def _paragraphs(self, shape: _Record, shown: bool, fill: int | None) -> list[Block]:
        records = [each for box in shape.children(_BOX) for each in box.children()]
        if records and records[0].kind == _REFERENCE:
            records = self._texts[records[0].number(0)]
        own = {record.kind: record for record in records}
        wide = bytearray(own[_WIDE].data if _WIDE in own else b"")
        if _NARROW in own:
            wide = bytearray(str(own[_NARROW].data, "latin-1"), "utf-16-le")
        if not wide or (self._of_notes and own[_TEXT].number(0) != _NOTES_TEXT):
            return []
        for at in (2 * each.number(0) for each in records if each.kind in _FIELDS):
            wide[at : at + 2] = wide[at : at + 2].replace(b"*\0", b" \0")
        text, bold = "", True
        for start, end, look in _runs(own.get(_STYLES), len(wide) // 2):
            words = str(wide[2 * start : 2 * end], "utf-16-le", "ignore")
            # An ink that ends in FE is red, green and blue, as a fill that ends in 0 is.
            blends_in = fill is not None and look.get(_INK) == fill | 0xFE000000
            if not shown or blends_in or look.get(_SIZE, 2) <= 1:
                self.hidden += len("".join(words.split()))
                words = "\r" if "\r" in words else " "
            letters, symbols = (self._fonts.get(look.get(f, -1), "") for f in (_FONT, _SYMBOL_FONT))
            words = shown_in_either(letters, symbols, words)
            text += superscript(words) if 0 < look.get(_POSITION, 0) <= 100 else words
            bold &= bool(look.get(_STYLE, 0) & 1) or not words.strip()
        if own[_TEXT].number(0) in _TITLES:
            return [Paragraph(text, level=1)]
        return [Paragraph(line, bold=bold) for line in text.split("\r") if line.strip()]


def _runs(styles: _Record | None, length: int) -> Iterator[tuple[int, int, dict[int, int]]]:
    """Where each run of characters starts and ends, and its look. Paragraphs are styled first."""
    at = start = 0
    for fields, opening in ((_OF_PARAGRAPHS, 6), (_OF_CHARACTERS, 4)):
        start = 0
        while styles and start <= length and at < len(styles.data):
            end, mask, look = start + styles.number(at), styles.number(at + opening), {}
            at += opening + 4
            for bits, size in (each for each in fields if mask & each[0]):
                look[bits] = styles.number(at, size)
                at += size or 2 + 4 * styles.number(at, 2)  # A list of tab stops.
            if fields is _OF_CHARACTERS:
                yield start, end, look
            start = end
    yield start, length, {}
