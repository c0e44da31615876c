"""Reads a cleaned file with anydoc. Marks in its text carry what anydoc has no field for."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Final, Literal, TypeAlias
from zipfile import ZipFile

import anydoc
from lxml import etree

from rag_opensearch.errors import InputError
from rag_opensearch.formats.blocks import (
    BULLET,
    PAGE_TURN,
    Block,
    Cell,
    Paragraph,
    Table,
    TableRow,
    numeral,
    with_guessed_headings,
    write_blocks,
)
from rag_opensearch.formats.options import Limits
from rag_opensearch.formats.parsed import Extracted, Outline, hidden_notices, unread_notices

Element: TypeAlias = etree._Element

ENCRYPTED: Final = "The file is encrypted. Save it again without a password."
RIGHTS_MANAGED: Final = "\x06DataSpaces"
"""A binary file with this folder holds only a note that its text is encrypted."""
BOXES: Final = {True: " ☒ ", False: " ☐ "}
WHITE, BLACK = "FFFFFF", "000000"
_MARK: Final = re.compile("\ufdd0([a-z]+)([0-9]{0,5})\ufdd1")
_NUMERALS: Final = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}
_MOST_TURNS: Final = 100


def mark(name: Literal["page", "slide", "header", "styled"], number: int | str = "") -> str:
    """Text that gives the page or slide of what follows, or says what its table row is."""
    return f"\ufdd0{name}{number}\ufdd1"


def unmarked(text: str) -> str:
    return _MARK.sub("", text).strip()


def is_unseen(points: float, ink: str | None, marker: str | None, shading: str | None) -> bool:
    """True for tiny text, or text in the colour behind it. None is automatic, or not known."""
    # Automatic text turns white on dark shading, but not on a marker.
    blends_in = marker == (ink or BLACK) if marker else ink is not None and ink == shading
    return points <= 1 or blends_in


def lists_contents(field_code: str) -> bool:
    return field_code.upper().split()[:1] in (["TOC"], ["INDEX"])


def read_package(path: Path, limits: Limits) -> dict[str, Element | None]:
    """A zip file's members, with the XML ones parsed."""
    limits.check_package(path)
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    with ZipFile(path) as package:
        if "META-INF/manifest.xml" in package.namelist() and re.search(
            rb":encryption-data\b", package.read("META-INF/manifest.xml")
        ):
            raise InputError(ENCRYPTED)
        return {
            member.filename: etree.fromstring(package.read(member), parser)
            if member.file_size
            and member.filename.lower().endswith((".xml", ".rels"))
            and not member.filename.startswith("customXml/")
            else None
            for member in package.infolist()
        }


def packed(parts: Mapping[str, Element | None]) -> bytes:
    """The parts as a zip file. All else is left empty, so that nothing uncleaned gets through."""
    with ZipFile(data := io.BytesIO(), "w") as package:
        for name, root in parts.items():
            package.writestr(name, b"" if root is None else etree.tostring(root, encoding="utf-8"))
    return data.getvalue()


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


@dataclass
class Findings:
    """What cleaning a file found."""

    title: str = ""
    paged: bool = False
    hidden: int = 0
    unread: Counter[str] = field(default_factory=Counter)
    notices: list[str] = field(default_factory=list)
    stand_ins: dict[int, str] = field(default_factory=dict)
    """Characters that were written in place of text for which the file has no room."""
    afterword: str = ""
    """Lines that anydoc would not find."""

    def hide(self, text: str) -> None:
        self.hidden += len("".join(text.split()))


def convert(data: bytes, kind: anydoc.Format, found: Findings) -> Extracted:
    try:
        # Unlike `to_markdown`, this call has no option to upload the file.
        document = anydoc.to_document(data, kind)
    except anydoc.EncryptedError:
        raise InputError(ENCRYPTED) from None
    except anydoc.ResourceLimitError:
        raise InputError("The file is too long, or nested too deeply. Split it up.") from None
    reader, outline = _Reader(document, found), Outline()
    slides: dict[int, list[Block]] = {}
    for each in document.blocks:
        blocks = reader.blocks([each])
        slides.setdefault(reader.slide, []).extend(blocks)
    slides.setdefault(0, []).extend(map(Paragraph, found.afterword.splitlines()))
    for number, blocks in slides.items():
        if number:
            outline.slide(number)
        write_blocks(outline, blocks if number else with_guessed_headings(blocks), found.paged)
    notices = [*unread_notices(found.unread), *hidden_notices({"character": found.hidden})]
    return outline.extracted(found.title, found.notices + notices)


class _Reader:
    def __init__(self, document: anydoc.Document, found: Findings) -> None:
        self._found = found
        self._notes = {note.id: note for note in document.notes}
        self._objects = {each.id for each in document.assets if "ole-object" in each.media_type}
        self._row: set[str] = set()
        self._page, self.slide = 1, 0

    def blocks(self, blocks: Iterable[anydoc.Block]) -> list[Block]:
        found: list[Block] = []
        for block in blocks:
            if table := block.table:
                found.append(self._table(table))
            elif items := block.list:
                found += self._items(items)
            elif text := block.text:
                found += (each for line in text.splitlines() for each in self._paragraph([line]))
            elif content := block.content:
                found += self._paragraph(content, block.level)
            else:
                found += self.blocks(block.blocks or ())
        return found

    def _items(self, items: anydoc.List) -> Iterator[Block]:
        for number, item in enumerate(items.items, items.start):
            label = item.marker_label or f"{numeral(number, _NUMERALS.get(items.marker, '1'))}."
            inner = item.blocks
            blocks = self.blocks(inner[:1])
            if blocks and isinstance(first := blocks[0], Paragraph) and not inner[0].list:
                text = f"{BULLET if items.marker == 'bullet' else label} {first.text}"
                blocks[0] = Paragraph(text, first.level, first.bold, first.page)
            yield from (*blocks, *self.blocks(inner[1:]))

    def _table(self, table: anydoc.Table) -> Table:
        # Not `header_rows`, which is a guess that takes a key and its value for column names.
        rows, cells, outer = [], {}, self._row
        for number, slots in enumerate(table.grid):
            self._row, own = set(), []
            for start, slot in enumerate(slots):
                if cell := slot.cell:
                    blocks = self.blocks(cell.blocks)
                    cells[number, start] = Cell(blocks, start, start + cell.col_span)
                    own.append(cells[number, start])
                elif slot.origin_col == start:
                    own.append(cells[slot.origin_row or 0, start])
            rows.append(TableRow(own, "header" in self._row, "styled" in self._row))
        self._row = outer
        return Table(rows)

    def _paragraph(
        self, content: Iterable[anydoc.Inline | str], level: int | None = None
    ) -> Iterator[Block]:
        notes: list[anydoc.Note] = []
        pieces: list[str] = []
        bold, page = True, None
        for is_bold, runs in groupby(self._runs(content, notes), lambda run: run[1]):
            parts = _MARK.split("".join(text for text, _ in runs))
            for index, text in enumerate(parts[::3]):
                if index:
                    turns = self._follow(*parts[3 * index - 2 : 3 * index])
                    pieces.append(PAGE_TURN * turns if page else "")
                pieces.append(text.translate(self._found.stand_ins))
                if pieces[-1].strip():
                    bold, page = bold and is_bold, page or self._page
        if page:
            yield Paragraph("".join(pieces).lstrip(), level, bold, page)
        for note in notes:
            # An endnote is printed elsewhere.
            page = self._page if note.kind == "footnote" else None
            blocks = self.blocks(note.blocks)
            if text := " ".join(each.line for each in blocks if isinstance(each, Paragraph)):
                yield Paragraph(f"{note.kind.title()}: {text}", page=page)
            yield from (each for each in blocks if isinstance(each, Table))

    def _runs(
        self, content: Iterable[anydoc.Inline | str], notes: list[anydoc.Note]
    ) -> Iterator[tuple[str, bool]]:
        """Each text, with whether it is bold."""
        for each in content:
            if isinstance(each, str):
                yield each, False
            elif each.kind == "link":
                yield from self._runs(each.content or (), notes)
            elif each.kind == "image":
                is_object = each.source is not None and each.source.asset_id in self._objects
                self._found.unread["embedded file" if is_object else "picture"] += 1
            elif note := self._notes.pop(each.note_id or "", None):
                notes.append(note)
            elif each.kind == "line_break":
                yield " ", False
            elif each.kind == "math":
                yield f" {each.text} ", False
            elif text := each.text:
                yield text, each.style is not None and each.style.bold

    def _follow(self, name: str, number: str) -> int:
        """Take note of a mark, and return how many pages it turns."""
        before = self._page
        if name == "page" and number:
            self._page = max(int(number), 1)
        elif name == "slide" and number:
            self.slide = int(number)
        self._row.add(name)
        return min(self._page - before, _MOST_TURNS)
