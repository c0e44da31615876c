"""Word documents (.docx), as they read with every tracked change accepted."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Final

from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.part import XmlPart
from docx.opc.rel import Relationships
from docx.oxml.ns import nsmap
from docx.oxml.parser import parse_xml
from docx.oxml.xmlchemy import BaseOxmlElement as Element
from docx.package import Package

from rag_opensearch.formats.blocks import (
    BULLET,
    PAGE_TURN,
    Block,
    Cell,
    Paragraph,
    Table,
    TableRow,
    numeral,
    superscript,
    with_guessed_headings,
    write_blocks,
)
from rag_opensearch.formats.fonts import UNKNOWN, shown_in
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted, Outline, hidden_notices

_W: Final = f"{{{nsmap['w']}}}"
_OFF: Final = ("0", "false", "off")
# Word stores the names of its own styles in English, whatever language it shows them in.
_HEADING: Final = re.compile(r"heading ([1-9])")
_CONTENTS: Final = re.compile(r"toc (?:[1-9]|heading)|table of figures")
_MARKERS: Final = {"black": "000000", "white": "FFFFFF", "yellow": "FFFF00"}
_BODY_LEVEL: Final = 9
_FIRST_ROW: Final = 0x20
_FIRST_NUMERALS: Final = {
    "decimal": "1",
    "decimalZero": "01",
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
}

# The elements of a document's body.
_CHARACTERS: Final = {"tab": " ", "ptab": " ", "br": " ", "cr": " ", "noBreakHyphen": "-"}
_NOTES: Final = {"footnote": RELATIONSHIP_TYPE.FOOTNOTES, "endnote": RELATIONSHIP_TYPE.ENDNOTES}
_STORY: Final = re.compile(r"\.(main|header|footer)\+xml")
_BACKDROP: Final = re.compile(rb"<\w+:(anchor|background|pict|txbxContent)[ />]")
_UNREAD: Final = {
    "oMath": "equations",
    "chart": "charts",
    "relIds": "SmartArt",
    "OLEObject": "embedded files",
    "altChunk": "embedded files",
}


def parse(path: Path, options: Options) -> Extracted:
    options.limits.check_package(path)
    # Not `docx.Document`, which refuses a .docm file.
    package = Package.open(str(path))
    document = _related(package.rels, RELATIONSHIP_TYPE.OFFICE_DOCUMENT)
    if (body := _find(document, "body")) is None:
        raise ValueError("Not a Word document.")
    stories = (part.blob for part in package.iter_parts() if _STORY.search(part.content_type))
    parser = _Parser(package.main_document_part.rels, not any(map(_BACKDROP.search, stories)))
    blocks = parser.blocks(body)
    # Word marks where most pages began, but not all, and other programs keep stale marks.
    properties = _related(package.rels, RELATIONSHIP_TYPE.EXTENDED_PROPERTIES)
    pages = None if properties is None else properties.findtext("{*}Pages")
    paged = parser.page > 1 and pages == str(parser.page)
    outline = Outline()
    write_blocks(outline, with_guessed_headings(blocks), paged)
    return outline.extracted(parser.title, parser.notices)


def _related(relationships: Relationships, kind: str) -> Element | None:
    try:
        part = relationships.part_with_reltype(kind)
    except KeyError:
        return None
    return part.element if isinstance(part, XmlPart) else parse_xml(part.blob)


@dataclass
class _Field:
    code: str = ""
    in_result: bool = False

    @property
    def shown(self) -> bool:
        return self.in_result and not _lists_contents(self.code)


@dataclass
class _Draft:
    """A paragraph while it is read."""

    style: str | None
    pieces: list[str] = field(default_factory=list)
    bold: bool = True
    attached: list[Block] = field(default_factory=list)
    """Its text boxes and notes, which follow it."""


class _Parser:
    def __init__(self, related: Relationships, on_white: bool) -> None:
        self.title, self.page, self._hidden = "", 1, 0
        self._styles = _Styles(_related(related, RELATIONSHIP_TYPE.STYLES), on_white)
        self._numbering = _Numbering(_related(related, RELATIONSHIP_TYPE.NUMBERING), self._styles)
        self._notes = {
            (name, note.get(f"{_W}id")): note
            for name, kind in _NOTES.items()
            if (notes := _related(related, kind)) is not None
            for note in notes.iterfind(_W + name)
        }
        self._fields: list[_Field] = []
        self._row_page = 1
        self._unread: set[str] = set()

    @property
    def notices(self) -> list[str]:
        unread = sorted(self._unread)
        if not all(each.shown for each in self._fields):
            unread.append("text after a field that never ends")
        notices = [f"Left out its {', '.join(unread)}."] if unread else []
        return notices + hidden_notices({"character": self._hidden})

    def blocks(self, parent: Element, shown: bool = True) -> list[Block]:
        """Collect the blocks. Hidden ones are walked too, for their page breaks and field ends."""
        found: list[Block] = []
        for name, element, visible in _children(parent, ("p", "tbl", "altChunk"), shown):
            if name == "p":
                found += self._paragraph(element, visible)
            elif name == "tbl":
                found.append(self._table(element, visible))
            elif visible:
                self._unread.add(_UNREAD[name])
        return found

    def _paragraph(self, paragraph: Element, shown: bool) -> list[Block]:
        draft = _Draft(style := _value(paragraph, "pPr/pStyle"))
        page, shown = self.page, shown and not self._styles.lists_contents(style)
        for name, element, visible in _children(paragraph, ("r", "oMath"), shown):
            if name == "r":
                self._run(element, draft, visible)
            elif visible:
                self._unread.add(_UNREAD[name])
        whole = "".join(draft.pieces)
        text = whole.lstrip()
        page += whole.count(PAGE_TURN, 0, len(whole) - len(text))
        gone = any(_value(paragraph, f"pPr/rPr/{mark}") for mark in ("del", "moveFrom"))
        hidden = _is_on(_value(paragraph, "pPr/rPr/vanish"))
        numbered = shown and not gone and (bool(text) or not hidden)
        label = self._numbering.next_label(paragraph, style) if numbered else ""
        if not text:
            return draft.attached
        level = self._styles.heading_level(paragraph, style)
        text = f"{label} {text}".lstrip()
        found = Paragraph(text, level, draft.bold, max(page, self._row_page))
        if not self.title and self._styles.name(style) == "title":
            self.title = found.line
        return [found, *draft.attached]

    def _run(self, run: Element, draft: _Draft, shown: bool) -> None:
        look = self._styles.look(run, draft.style)
        for element in _chosen(run):
            name = _name(element)
            if name == "lastRenderedPageBreak":
                self.page += 1
                draft.pieces.append(PAGE_TURN)
            elif name in ("fldChar", "instrText"):
                self._follow_field(element)
            # What is struck out no longer holds, and as plain text it would seem to.
            elif not shown or look.struck or not all(each.shown for each in self._fields):
                continue
            elif look.hidden:
                text = (element.text or "") if name == "t" else ""
                self._hidden += len("".join(text.split()))
                # Unlike vanished text, a white space still parts its neighbours.
                draft.pieces.append(" " if look.takes_room and name in ("t", *_CHARACTERS) else "")
            elif name in ("t", "sym"):
                text = shown_in(look.font, element.text or "") if name == "t" else _symbol(element)
                draft.pieces.append(superscript(text) if look.raised else text)
                draft.bold &= look.bold or not text.strip()
            elif name in _CHARACTERS:
                draft.pieces.append(_CHARACTERS[name])
            elif name in ("footnoteReference", "endnoteReference"):
                draft.attached += self._note(name.removesuffix("Reference"), element.get(f"{_W}id"))
            elif name == "ruby":
                for _, base, visible in _children(element, ("r",), shown):
                    self._run(base, draft, visible)
            elif name in ("drawing", "pict", "object"):
                draft.attached += self._text_boxes(element)

    def _follow_field(self, mark: Element) -> None:
        step = mark.get(f"{_W}fldCharType")
        if step == "begin":
            self._fields.append(_Field())
        elif self._fields and step == "end":
            self._fields.pop()
        elif self._fields and step == "separate":
            self._fields[-1].in_result = True
        elif self._fields:
            self._fields[-1].code += mark.text or ""

    def _note(self, kind: str, number: str) -> list[Block]:
        if (note := self._notes.pop((kind, number), None)) is None:
            return []
        blocks = self._aside(note)
        text = " ".join(block.line for block in blocks if isinstance(block, Paragraph))
        # An endnote is printed elsewhere.
        page = max(self.page, self._row_page) if kind == "footnote" else None
        said = [Paragraph(f"{kind.title()}: {text}", page=page)] if text else []
        return [*said, *(block for block in blocks if isinstance(block, Table))]

    def _text_boxes(self, drawing: Element) -> Iterator[Block]:
        for name, element, visible in _children(drawing, ("txbxContent", *_UNREAD), True):
            if visible and name in _UNREAD:
                self._unread.add(_UNREAD[name])
            elif visible:
                for block in self._aside(element):
                    # A box's heading does not head the text that runs on after the box.
                    if isinstance(block, Paragraph):
                        block = Paragraph(block.line, page=block.page)
                    yield block

    def _aside(self, story: Element) -> list[Block]:
        page = self.page
        blocks = self.blocks(story)
        self.page = page
        return blocks

    def _table(self, table: Element, shown: bool) -> Table:
        rows: list[TableRow] = []
        for _, row, visible in _children(table, ("tr",), shown):
            above = {cell.start: cell for cell in rows[-1].cells} if rows else {}
            gone = _find(row, "trPr/del") is not None or _is_on(_value(row, "trPr/hidden"))
            cells = self._cells(row, above, visible and not gone)
            header = _is_on(_value(row, "trPr/tblHeader"))
            rows.append(TableRow(cells, header, not rows and self._styles.marks_first_row(table)))
        return Table(rows)

    def _cells(self, row: Element, above: dict[int, Cell], shown: bool) -> list[Cell]:
        cells: list[Cell] = []
        start = int(_value(row, "trPr/gridBefore") or 0)
        first_page = last_page = self.page
        for _, cell, visible in _children(row, ("tc",), shown):
            # A row that crosses a page has the break in each cell that does.
            self.page = first_page
            blocks = self.blocks(cell, visible and _find(cell, "tcPr/cellDel") is None)
            last_page = max(last_page, self.page)
            # A row that begins a page may have it in its first cell only.
            if not cells and blocks and isinstance(blocks[0], Paragraph):
                self._row_page = max(self._row_page, blocks[0].page or 1)
            stop = start + int(_value(cell, "tcPr/gridSpan") or 1)
            continues = _value(cell, "tcPr/vMerge") not in (None, "restart") and start in above
            cells.append(above[start] if continues else Cell(blocks, start, stop))
            start = stop
        self.page = last_page
        return cells


def _symbol(symbol: Element) -> str:
    try:
        character = chr(int(symbol.get(f"{_W}char", ""), 16))
    except (ValueError, OverflowError):
        return UNKNOWN
    shown = shown_in(symbol.get(f"{_W}font", ""), character)
    return shown if shown.isprintable() or shown.isspace() else UNKNOWN


def _children(
    parent: Element, names: tuple[str, ...], shown: bool
) -> Iterator[tuple[str, Element, bool]]:
    """Yield the nearest descendants of those names, each with whether it is shown."""
    for child in _chosen(parent):
        if (name := _name(child)) in names:
            yield name, child, shown
        elif not name.endswith("Pr"):
            yield from _children(child, names, shown and not _conceals(child, name))


def _chosen(parent: Element) -> Iterator[Element]:
    """Yield the children, with one form of each that is stored for newer and older programs."""
    for child in parent.iterchildren("{*}*"):
        if _name(child) != "AlternateContent":
            yield child
        elif forms := sorted(child, key=lambda form: form.find(f".//{_W}t") is None):
            yield from _chosen(forms[0])


def _conceals(wrapper: Element, name: str) -> bool:
    if name == "sdt":
        gallery = _value(wrapper, "sdtPr/docPartObj/docPartGallery")
        return gallery == "Table of Contents" or _is_on(_value(wrapper, "sdtPr/showingPlcHdr"))
    if name == "fldSimple":
        return _lists_contents(wrapper.get(f"{_W}instr", ""))
    if name in ("anchor", "inline", "wsp"):
        properties = wrapper.iterchildren("{*}docPr", "{*}cNvPr")
        return any(_is_on(each.get("hidden")) for each in properties)
    return name in ("del", "moveFrom", "rt") or "visibility:hidden" in wrapper.get("style", "")


def _lists_contents(code: str) -> bool:
    return code.upper().split()[:1] in (["TOC"], ["INDEX"])


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


@dataclass(frozen=True)
class _Look:
    hidden: bool
    takes_room: bool
    struck: bool
    bold: bool
    raised: bool
    font: str


class _Styles:
    """What a paragraph or run inherits from its styles."""

    def __init__(self, styles: Element | None, on_white: bool) -> None:
        """`on_white` is false if a shape or a page colour may lie behind any text."""
        self._on_white = on_white
        found = () if styles is None else styles.iterfind(f"{_W}style")
        self._by_id = {style.get(f"{_W}styleId"): style for style in found}
        self._lineage = cache(self._trace)
        self.inherited = cache(self._inherit)
        self._font = cache(lambda style: _font_of(self._lineage(style)))

    def name(self, style: str | None) -> str:
        return (_value(self._by_id.get(style), "name") or "").lower()

    def lists_contents(self, style: str | None) -> bool:
        return bool(_CONTENTS.fullmatch(self.name(style)))

    def heading_level(self, paragraph: Element, style: str | None) -> int | None:
        for source in paragraph, *self._lineage(style):
            if (level := _value(source, "pPr/outlineLvl")) is not None:
                return int(level) + 1 if int(level) < _BODY_LEVEL else None
            if named := _HEADING.fullmatch((_value(source, "name") or "").lower()):
                return int(named[1])
        return None

    def look(self, run: Element, paragraph_style: str | None) -> _Look:
        properties = run.find(f"{_W}rPr")
        own = {} if properties is None else {e.tag: e.get(f"{_W}val", "1") for e in properties}

        def setting(name: str) -> str | None:
            return (
                own.get(_W + name)
                or self.inherited(own.get(f"{_W}rStyle"), f"rPr/{name}")
                or self.inherited(paragraph_style, f"rPr/{name}")
            )

        ink, marker = (setting("color") or "auto").upper(), setting("highlight") or "none"
        if marker != "none":  # Automatic text turns white on dark shading, but not on a marker.
            blends_in = _MARKERS.get(marker) == ink.replace("AUTO", "000000")
        else:
            blends_in = ink != "AUTO" and ink == self._shading(run, paragraph_style)
        vanished = _is_on(setting("vanish"))
        hidden = vanished or blends_in or setting("sz") in ("0", "1", "2")
        struck = _is_on(setting("strike")) or _is_on(setting("dstrike"))
        font = _font_of([run]) or self._font(own.get(f"{_W}rStyle")) or self._font(paragraph_style)
        raised = setting("vertAlign") == "superscript"
        return _Look(hidden, not vanished, struck, _is_on(setting("b")), raised, font)

    def _shading(self, run: Element, paragraph_style: str | None) -> str | None:
        """The colour behind a run, or None if a table's style or a shape may decide it."""
        styles = (*self._lineage(_value(run, "rPr/rStyle")), *self._lineage(paragraph_style))
        cell = next(run.iterancestors(f"{_W}tc"), None)
        for source, path in (
            *((each, "rPr/shd") for each in (run, *styles)),
            *((each, "pPr/shd") for each in (next(run.iterancestors(f"{_W}p"), None), *styles)),
            (cell, "tcPr/shd"),
        ):
            shading = _find(source, path)
            if _attribute(shading, "val") not in ("", "clear", "nil"):
                return None
            if (fill := _attribute(shading, "fill").upper()) not in ("", "AUTO"):
                return fill
        return "FFFFFF" if self._on_white and cell is None else None

    def marks_first_row(self, table: Element) -> bool:
        """True if the table asks for a header's look, as most do, and its style has one."""
        if (look := _find(table, "tblPr/tblLook")) is None:
            return False
        asked = look.get(f"{_W}firstRow") or str(int(look.get(f"{_W}val", "0"), 16) & _FIRST_ROW)
        return _is_on(asked) and any(
            part.get(f"{_W}type") == "firstRow"
            for style in self._lineage(_value(table, "tblPr/tblStyle"))
            for part in style.iterfind(f"{_W}tblStylePr")
        )

    def _trace(self, style: str | None) -> Iterable[Element]:
        lineage: dict[str, Element] = {}
        while style is not None and style in self._by_id and style not in lineage:
            lineage[style] = self._by_id[style]
            style = _value(lineage[style], "basedOn")
        return lineage.values()

    def _inherit(self, style: str | None, path: str) -> str | None:
        return next(filter(None, (_value(each, path) for each in self._lineage(style))), None)


class _Numbering:
    """Counts list items to label them, as Word stores no "4.2" before a clause."""

    def __init__(self, numbering: Element | None, styles: _Styles) -> None:
        self._styles = styles
        self._lists = _by_attribute(numbering, "num", "numId")
        self._schemes = _by_attribute(numbering, "abstractNum", "abstractNumId")
        self._counts: dict[str, dict[int, int]] = {}
        self._restarted: set[tuple[str, int]] = set()
        self._levels = cache(self._find_levels)

    def next_label(self, paragraph: Element, style: str | None) -> str:
        def setting(path: str) -> str:
            return _value(paragraph, path) or self._styles.inherited(style, path) or "0"

        name, depth = setting("pPr/numPr/numId"), int(setting("pPr/numPr/ilvl"))
        scheme, levels, restarts = self._levels(name)
        if depth not in levels:
            return ""
        # Lists of one scheme count on from each other, unless one says where to start.
        counts = self._counts.setdefault(scheme, {})
        if depth in restarts and (name, depth) not in self._restarted:
            self._restarted.add((name, depth))
            counts[depth] = restarts[depth] - 1
        for outer in levels.keys() & range(depth):
            counts.setdefault(outer, _start(levels[outer]))
        counts[depth] = counts[depth] + 1 if depth in counts else _start(levels[depth])
        for inner, level in levels.items():
            if inner > depth and depth < int(_value(level, "lvlRestart") or inner):
                counts.pop(inner, None)
        return _label(levels, counts, depth)

    def _find_levels(self, name: str) -> tuple[str, dict[int, Element], dict[int, int]]:
        scheme = _value(self._lists.get(name), "abstractNumId") or ""
        if link := _value(self._schemes.get(scheme), "numStyleLink"):
            linked = self._lists.get(self._styles.inherited(link, "pPr/numPr/numId") or "")
            scheme = _value(linked, "abstractNumId") or ""
        found = _by_attribute(self._schemes.get(scheme), "lvl", "ilvl")
        levels, restarts = {int(depth): level for depth, level in found.items()}, {}
        for depth, override in _by_attribute(self._lists.get(name), "lvlOverride", "ilvl").items():
            if (level := _find(override, "lvl")) is not None:
                levels[int(depth)] = level
            if start := _value(override, "startOverride"):
                restarts[int(depth)] = int(start)
        return scheme, levels, restarts


def _find(element: Element | None, path: str) -> Element | None:
    return None if element is None else element.find(_qualified(path))


def _value(element: Element | None, path: str) -> str | None:
    """The `val` of the element at `path`. A switch that is there without one is on."""
    found = _find(element, path)
    return None if found is None else str(found.get(f"{_W}val", "1"))


def _is_on(setting: str | None) -> bool:
    return setting is not None and setting not in _OFF


@cache
def _qualified(path: str) -> str:
    return "/".join(_W + step for step in path.split("/"))


def _font_of(sources: Iterable[Element]) -> str:
    fonts = (_find(source, "rPr/rFonts") for source in sources)
    names = (_attribute(each, name) for each in fonts for name in ("asciiTheme", "ascii"))
    return next(filter(None, names), "")


def _start(level: Element) -> int:
    return int(_value(level, "start") or 0)


def _label(levels: dict[int, Element], counts: dict[int, int], depth: int) -> str:
    form = _value(levels[depth], "numFmt")
    if form == "bullet":
        return BULLET
    all_decimal = _is_on(_value(levels[depth], "isLgl"))

    def number(placeholder: re.Match[str]) -> str:
        shown = int(placeholder[1]) - 1
        form = _value(levels.get(shown), "numFmt") or "decimal"
        if shown not in counts or form in ("none", "bullet"):
            return ""
        return numeral(counts[shown], "1" if all_decimal else _FIRST_NUMERALS.get(form, "1"))

    return re.sub(r"%([1-9])", number, _attribute(_find(levels[depth], "lvlText"), "val"))


def _attribute(element: Element | None, name: str) -> str:
    return "" if element is None else str(element.get(_W + name, ""))


def _by_attribute(parent: Element | None, tag: str, name: str) -> dict[str, Element]:
    children = () if parent is None else parent.iterfind(_W + tag)
    return {_attribute(child, name): child for child in children}
