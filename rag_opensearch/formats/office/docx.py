"""Word documents (.docx), as they read with every tracked change accepted."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Final

from lxml import etree

from rag_opensearch.formats.blocks import BULLET, numeral, superscript
from rag_opensearch.formats.fonts import UNKNOWN, shown_in
from rag_opensearch.formats.office.charts import chart_lines
from rag_opensearch.formats.office.convert import (
    BLACK,
    BOXES,
    WHITE,
    Element,
    Findings,
    convert,
    is_unseen,
    lists_contents,
    local_name,
    mark,
    packed,
    read_package,
    unmarked,
)
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted

_W: Final = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_STRICT: Final = "{http://purl.oclc.org/ooxml/wordprocessingml/main}"
_OFF: Final = ("0", "false", "off")
# Word stores the names of its own styles in English, whatever language it shows them in.
_CONTENTS: Final = re.compile(r"toc (?:[1-9]|heading)|table of figures")
_MARKERS: Final = {"black": BLACK, "white": WHITE, "yellow": "FFFF00"}
_FIRST_ROW: Final = 0x20
_FIRST_NUMERALS: Final = {
    "decimalZero": "01", "lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i",
    "upperRoman": "I",
}  # fmt: skip
_CHARACTERS: Final = {"tab": " ", "ptab": " ", "br": " ", "cr": " ", "noBreakHyphen": "-"}
_BACKDROPS: Final = ("{*}anchor", "{*}background", "{*}pict", "{*}txbxContent")
# anydoc takes two million elements, and these would be most of them.
_LOOKS: Final = "rFonts sz szCs lang color shd spacing ind jc tabs tcW tcBorders tcMar proofErr"


def parse(path: Path, options: Options) -> Extracted:
    parts = read_package(path, options.limits)
    roots: dict[str, Element] = {name: root for name, root in parts.items() if root is not None}
    for root in roots.values():
        for each in root.iter(f"{_STRICT}*"):
            each.tag = each.tag.replace(_STRICT, _W)
            each.attrib.update({key.replace(_STRICT, _W): value for key, value in each.items()})

    def named(*names: str) -> dict[str, Element]:
        tags = [_W + name for name in names]
        # The glossary holds the templates of building blocks, with styles of its own.
        return {k: root for k, root in roots.items() if root.tag in tags and "glossary/" not in k}

    drawn = named("document", "hdr", "ftr").values()
    on_white = all(next(root.iter(*_BACKDROPS), None) is None for root in drawn)
    styles = _Styles(named("styles").values(), on_white)
    numbering = _Numbering(next(iter(named("numbering").values()), None), styles)
    found = Findings()
    for name, root in named("document", "footnotes", "endnotes").items():
        cleaner = _Cleaner(styles, numbering, found, _links(roots, name))
        cleaner.clean(root)
        if root.tag == f"{_W}document":
            # Word marks where most pages began, but not all, and other programs keep stale marks.
            counted = (r.findtext("{*}Pages") for r in roots.values() if "Properties" in r.tag)
            found.paged = cleaner.page > 1 and str(cleaner.page) in counted
    for root in named("numbering").values():
        root.clear()
    return convert(packed(parts), "docx", found)


def _links(roots: Mapping[str, Element], name: str) -> dict[str, Element | None]:
    folder, file = posixpath.split(name)
    return {
        link.get("Id"): roots.get(posixpath.normpath(target).lstrip("/"))
        for link in roots.get(posixpath.join(folder, "_rels", f"{file}.rels"), ())
        for target in [posixpath.join(folder, link.get("Target", ""))]
    }


@dataclass
class _Field:
    code: str = ""
    in_result: bool = False

    @property
    def shown(self) -> bool:
        return self.in_result and not lists_contents(self.code)


class _Cleaner:
    """Leaves in each run only the text that it shows. Hidden ones still end pages and fields."""

    def __init__(
        self,
        styles: "_Styles",
        numbering: "_Numbering",
        found: Findings,
        links: Mapping[str, Element | None],
    ) -> None:
        self._styles, self._numbering, self._found, self._links = styles, numbering, found, links
        self._texts: list[Element] = []
        """Those of the paragraph that is being read."""
        self._fields: list[_Field] = []
        self.page, self._row_page, self._row_mark = 1, 0, ""
        self._in_body, self._in_box = True, False
        self._table_style: str | None = None

    def clean(self, root: Element) -> None:
        self._in_body = root.tag == f"{_W}document"
        # Some things are stored in two forms, for newer and older programs.
        for forms in [*root.iter("{*}AlternateContent")]:
            forms[:] = sorted(forms, key=lambda form: form.find(f".//{_W}t") is None)[:1]
        etree.strip_tags(root, "{*}AlternateContent", "{*}Choice", "{*}Fallback", f"{_W}ins")
        self._walk(root, None, True)
        if not self._in_result:
            self._found.notices.append("Not read: the text after a field that never ends.")
        etree.strip_elements(root, *(_W + name for name in [*_LOOKS.split(), "rt", "sdtPr"]))
        # anydoc would pass over the rows or text inside these.
        etree.strip_tags(root, *(_W + n for n in ("sdt", "sdtContent", "customXml", "fldSimple")))

    @property
    def _in_result(self) -> bool:
        """True outside fields too."""
        return all(each.shown for each in self._fields)

    def _walk(self, parent: Element, style: str | None, shown: bool) -> None:
        for element in [*parent.iterchildren("{*}*")]:
            name = local_name(element)
            visible = shown and not _conceals(element, name)
            if element.tag == f"{_W}r":
                self._run(element, style, visible)
            elif element.tag == f"{_W}p":
                self._paragraph(element, visible)
            elif name == "tr":
                self._row(element, visible)
            elif name == "r":  # Of an equation.
                look = self._styles.look(element, style, self._table_style)
                if not visible or look.hidden or look.struck or not self._in_result:
                    element.clear()
            elif name in ("chart", "relIds", "blip", "imagedata", "OLEObject") and not visible:
                parent.remove(element)
            elif name == "chart":
                link = next((v for key, v in element.items() if key.endswith("}id")), "")
                element.tag, chart = f"{_W}txbxContent", self._links.get(link)
                for line in () if chart is None else chart_lines(chart):
                    _add(element, "p/r/t").text = line
            elif name == "textpath" and visible:  # WordArt.
                element.tag = f"{_W}txbxContent"
                _add(element, "p/r/t").text = element.get("string")
            elif element.tag == f"{_W}tbl":
                around, self._table_style = self._table_style, _value(element, "tblPr/tblStyle")
                self._walk(element, style, visible)
                self._table_style = around
            elif name == "altChunk":
                self._found.unread["embedded file"] += visible
            elif name == "txbxContent":
                outer, self._in_box = (self.page, self._in_box), True
                self._walk(element, None, visible)
                self.page, self._in_box = outer
            elif not name.endswith("Pr"):
                self._walk(element, style, visible)

    def _paragraph(self, paragraph: Element, shown: bool) -> None:
        style = _value(paragraph, "pPr/pStyle") or self._styles.default
        name = self._styles.name(style)
        outer, self._texts = self._texts, []
        self._walk(paragraph, style, shown := shown and not _CONTENTS.fullmatch(name))
        texts, self._texts = self._texts, outer
        if name == "title" and not self._found.title:
            self._found.title = unmarked("".join(each.text for each in texts))
        first = next((each for each in texts if each.text.strip()), None)
        gone = any(_value(paragraph, f"pPr/rPr/{each}") for each in ("del", "moveFrom"))
        if (
            shown
            and not gone
            and not (first is None and _is_on(_value(paragraph, "pPr/rPr/vanish")))
        ):
            label = self._numbering.next_label(paragraph, style)
            if label and first is not None:
                marks, end, text = first.text.rpartition(mark("page")[-1])
                first.text = f"{marks}{end}{label} {text}"
        # A box's heading does not head the text that runs on after the box.
        if self._in_box or name == "title":
            etree.strip_elements(paragraph, f"{_W}pStyle", f"{_W}outlineLvl")

    def _run(self, run: Element, style: str | None, shown: bool) -> None:
        look = self._styles.look(run, style, self._table_style)
        for element in [*run]:
            name, text = local_name(element), ""
            # What is struck out no longer holds, and as plain text it would seem to.
            said = shown and not look.struck and self._in_result
            # A shape or a note shows however small or pale the run that holds it.
            holds = said and look.takes_room
            if name == "lastRenderedPageBreak":
                self.page += 1
            elif name in ("fldChar", "instrText"):
                self._follow_field(element)
                text = _choice(element) if said and not look.hidden else ""
            elif name in ("drawing", "pict", "object", "ruby"):
                self._walk(element, style, holds)
                if name == "ruby":
                    for base in element.iterfind(f"{_W}rubyBase//{_W}t"):
                        element.addprevious(base)
                elif (paragraph := next(run.iterancestors(f"{_W}p"), None)) is not None:
                    _add(paragraph, "r").append(element)  # Not in the middle of a sentence.
                continue
            elif name == "rPr" or (name.endswith("noteReference") and holds):
                continue
            elif said and name in ("t", "sym", *_CHARACTERS):
                text = _CHARACTERS.get(name) or _text(element, look.font)
                if look.hidden:
                    self._found.hide(text)
                    # Unlike vanished text, a white space still parts its neighbours.
                    text = " " * look.takes_room
            element.clear()
            element.tag = f"{_W}t"
            element.text = self._marked(superscript(text) if look.raised else text)
            self._texts.append(element)

    def _marked(self, text: str) -> str:
        if not text.strip():
            return text
        # A row that begins a page may have the break in its first cell only.
        self._row_page = self._row_page or self.page
        page = mark("page", max(self.page, self._row_page)) if self._in_body else ""
        return page + self._row_mark + text

    def _follow_field(self, element: Element) -> None:
        step = element.get(f"{_W}fldCharType")
        if step == "begin":
            self._fields.append(_Field())
        elif self._fields and step == "end":
            self._fields.pop()
        elif self._fields and step == "separate":
            self._fields[-1].in_result = True
        elif self._fields:
            self._fields[-1].code += element.text or ""

    def _row(self, row: Element, shown: bool) -> None:
        outer, first_page, last_page = self._row_mark, self.page, self.page
        table = next(row.iterancestors(f"{_W}tbl"), None)
        if _is_on(_value(row, "trPr/tblHeader")):
            self._row_mark = mark("header")
        else:
            first = table is not None and next(table.iter(f"{_W}tr")) is row
            self._row_mark = mark("styled") * (first and self._styles.marks_first_row(table))
        self._row_page = 0
        for cell in row:
            # A row that crosses a page has the break in each cell that does.
            self.page = first_page
            self._walk(cell, None, shown and not _conceals(cell, local_name(cell)))
            last_page = max(last_page, self.page)
        self.page, self._row_mark = last_page, outer


def _text(element: Element, font: str) -> str:
    if local_name(element) == "t":
        return shown_in(font, element.text or "")
    try:
        character = chr(int(_attribute(element, "char"), 16))
    except (ValueError, OverflowError):
        return UNKNOWN
    shown = shown_in(_attribute(element, "font"), character)
    return shown if shown.isprintable() or shown == "\xa0" else UNKNOWN


def _choice(field: Element) -> str:
    """What a form's checkbox or drop-down list shows. Neither has a result, as other fields do."""
    if (box := _find(field, "ffData/checkBox")) is not None:
        return BOXES[_is_on(_value(box, "checked") or _value(box, "default"))]
    if (choices := _find(field, "ffData/ddList")) is None:
        return ""
    chosen = int(_value(choices, "result") or _value(choices, "default") or 0)
    entries = choices.findall(f"{_W}listEntry")[chosen : chosen + 1]
    return "".join(_attribute(each, "val") for each in entries)


def _conceals(wrapper: Element, name: str) -> bool:
    if name == "sdt":
        gallery = _value(wrapper, "sdtPr/docPartObj/docPartGallery")
        return gallery == "Table of Contents" or _is_on(_value(wrapper, "sdtPr/showingPlcHdr"))
    if name == "fldSimple":
        return lists_contents(_attribute(wrapper, "instr"))
    if name == "tr":
        return _find(wrapper, "trPr/del") is not None or _is_on(_value(wrapper, "trPr/hidden"))
    if name == "tc":
        return _find(wrapper, "tcPr/cellDel") is not None
    if name in ("anchor", "inline", "wsp"):
        properties = wrapper.iterchildren("{*}docPr", "{*}cNvPr")
        return any(_is_on(each.get("hidden")) for each in properties)
    return name in ("del", "moveFrom", "rt") or "visibility:hidden" in wrapper.get("style", "")


def _add(parent: Element, path: str) -> Element:
    for name in path.split("/"):
        parent = etree.SubElement(parent, _W + name)
    return parent


@dataclass(frozen=True)
class _Look:
    hidden: bool
    takes_room: bool
    struck: bool
    raised: bool
    font: str


class _Styles:
    """What a paragraph or run inherits from its styles."""

    def __init__(self, sheets: Iterable[Element], on_white: bool) -> None:
        """`on_white` is false if a shape or a page colour may lie behind any text."""
        self._on_white = on_white
        found = (style for sheet in sheets for style in sheet.iterfind(f"{_W}style"))
        self._by_id = {style.get(f"{_W}styleId"): style for style in found}
        defaults = (
            key
            for key, style in self._by_id.items()
            if _attribute(style, "type") == "paragraph" and _is_on(style.get(f"{_W}default"))
        )
        self.default = next(defaults, None)
        self._lineage = cache(self._trace)
        self.inherited = cache(self._inherit)
        self._font = cache(lambda style: _font_of(self._lineage(style)))

    def name(self, style: str | None) -> str:
        return (_value(self._by_id.get(style), "name") or "").lower()

    def look(self, run: Element, paragraph_style: str | None, table_style: str | None) -> _Look:
        properties = run.find(f"{_W}rPr")
        own = {} if properties is None else {e.tag: e.get(f"{_W}val", "1") for e in properties}

        def setting(name: str) -> str | None:
            return (
                own.get(_W + name)
                or self.inherited(own.get(f"{_W}rStyle"), f"rPr/{name}")
                or self.inherited(paragraph_style, f"rPr/{name}")
                or self.inherited(table_style, f"rPr/{name}")
            )

        ink, marker = (setting("color") or "auto").upper(), setting("highlight") or "none"
        vanished = _is_on(setting("vanish"))
        clear = properties is not None and properties.find("{*}textFill/{*}noFill") is not None
        clear = clear and run.find("*/{*}textOutline/{*}solidFill") is None
        hidden = (
            vanished
            or clear
            or is_unseen(
                1 if setting("sz") in ("0", "1", "2") else 10,
                None if ink == "AUTO" else ink,
                None if marker == "none" else _MARKERS.get(marker, marker),
                None if ink == "AUTO" else self._shading(run, paragraph_style),
            )
        )
        struck = _is_on(setting("strike")) or _is_on(setting("dstrike"))
        font = _font_of([run]) or self._font(own.get(f"{_W}rStyle")) or self._font(paragraph_style)
        raised = setting("vertAlign") == "superscript"
        return _Look(hidden, not vanished, struck, raised, font)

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
            style = _value(last := lineage[style], "basedOn")
            # Word opens a file whose styles form a cycle, and anydoc does not.
            if style in lineage:
                etree.strip_elements(last, f"{_W}basedOn")
        return lineage.values()

    def _inherit(self, style: str | None, path: str) -> str | None:
        return next(filter(None, (_value(each, path) for each in self._lineage(style))), None)


class _Numbering:
    """Labels list items, as Word stores no "4.2" before a clause. anydoc miscounts them."""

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
