"""What calamine does not report of a workbook: what it hides, and an .xlsx sheet's errors.

Each format has a `survey_` function. That of .xlsx takes one sheet, and also finds its styles and
refuses one that would fill the memory. The others give every sheet's survey by its name.
"""

import io
import posixpath
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Final
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

import xlrd

from rag_opensearch.errors import InputError
from rag_opensearch.formats.fonts import is_symbol_font

# calamine allocates every cell between the outermost ones, at 32 bytes each.
_MAX_EMPTY_CELLS: Final = 15_000_000
# In points, and in characters. Nothing can be read in a lower row, and a narrower column is gone.
_LEAST_HEIGHT: Final = 2
_LEAST_WIDTH: Final = 0.1
_MOST_COLUMNS: Final = 16_384
_BUILT_IN_PERCENTS: Final = {"9": "0%", "10": "0.00%"}
_ON: Final = ("1", "true")
_COLOURS: Final = {
    ("theme", "0"): "FFFFFF", ("indexed", "1"): "FFFFFF", ("indexed", "9"): "FFFFFF",
    ("theme", "1"): "000000", ("indexed", "0"): "000000", ("indexed", "8"): "000000",
}  # fmt: skip
# These can give a cell another background than its own style does.
_REPAINTS: Final = ("conditionalFormatting", "tablePart", "picture")

# The binary formats count twentieths of a point, and 256ths of a character.
_LEAST_BINARY_HEIGHT: Final = _LEAST_HEIGHT * 20
_LEAST_BINARY_WIDTH: Final = _LEAST_WIDTH * 256
# Record types and row flags of [MS-XLSB].
_ROW, _FORMAT, _STYLE, _COLUMNS, _SHEET, _DEFAULTS, _CELL_STYLES = 0, 44, 47, 60, 156, 485, 617
_CELLS: Final = (*range(2, 12), 62)
_ROW_HIDDEN, _ROW_SIZED = 0x1000, 0x2000
_TABLE: Final = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_STYLES: Final = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_OFFICE: Final = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_POINTS: Final = {"in": 72, "cm": 28.35, "mm": 2.835, "pc": 12, "pt": 1, "px": 0.75}


@dataclass(frozen=True)
class Style:
    number_format: str = ""
    font: str = ""
    struck: bool = False
    blends_in: bool = False
    """Its text has the colour of its background."""


@dataclass
class Survey:
    """What was found in one sheet. Cells are keyed by row and column, from 0."""

    errors: dict[tuple[int, int], str] = field(default_factory=dict)
    """calamine reads them as empty, and an empty deny cell lets people in."""
    styles: dict[tuple[int, int], Style] = field(default_factory=dict)
    """Only those that change what a cell says."""
    uncalculated: bool = False
    hidden_rows: set[int] = field(default_factory=set)
    hidden_cells: set[tuple[int, int]] = field(default_factory=set)
    formats: dict[tuple[int, int], str] = field(default_factory=dict)
    """Number formats, which may hide a value."""
    columns: dict[int, bool] = field(default_factory=dict)
    """Whether each is hidden, for those that the sheet describes."""
    hides_other_columns: bool = False
    has_merges: bool = True
    """calamine gives none for .ods, and raises if asked."""

    def describe_columns(self, first: int, last: int, hidden: bool) -> None:
        self.columns |= dict.fromkeys(range(first, min(last + 1, _MOST_COLUMNS)), hidden)

    def hides_column(self, column: int) -> bool:
        return self.columns.get(column, self.hides_other_columns)


def survey_xlsx(path: Path, sheet: str) -> Survey:
    found, filled = Survey(), 0
    rows, columns, tags = set(), set(), set[str]()
    with ZipFile(path) as package:
        part, styles = _part_and_styles(package, sheet)
        with package.open(part) as xml:
            for at, cell in _cells(xml, found, tags):
                inside = {child.tag.rpartition("}")[2]: child.text for child in cell}
                if cell.get("t") == "e":
                    found.errors[at] = inside.get("v") or "#N/A"
                elif "f" in inside and not inside.get("v") and cell.get("t", "n") == "n":
                    found.errors[at], found.uncalculated = "#N/A", True
                if style := styles.get(cell.get("s", "0")):
                    found.styles[at], found.formats[at] = style, style.number_format
                filled += 1
                rows.add(at[0])
                columns.add(at[1])
    if tags.isdisjoint(_REPAINTS):
        found.hidden_cells = {at for at, style in found.styles.items() if style.blends_in}
    area = (max(rows) - min(rows) + 1) * (max(columns) - min(columns) + 1) if filled else 0
    if area - filled > _MAX_EMPTY_CELLS:
        raise InputError(
            f"The sheet {sheet!r} reaches row {max(rows) + 1:,} and column {max(columns) + 1:,}, "
            "but is nearly empty. Delete the cells that lie far from the rest; Ctrl+End finds them."
        )
    return found


def survey_xls(path: Path) -> dict[str, Survey]:
    surveys = {}
    with xlrd.open_workbook(path, io.StringIO(), formatting_info=True, ragged_rows=True) as book:
        codes = [getattr(book.format_map.get(s.format_key), "format_str", "") for s in book.xf_list]
        for sheet in book.sheets():
            found = surveys[sheet.name] = Survey(hides_other_columns=sheet.standardwidth == 0)
            for n, column in sheet.colinfo_map.items():
                found.columns[n] = bool(column.hidden) or column.width < _LEAST_BINARY_WIDTH
            for n, row in sheet.rowinfo_map.items():
                if row.hidden or (row.height_mismatch and row.height < _LEAST_BINARY_HEIGHT):
                    found.hidden_rows.add(n)
            for row in range(sheet.nrows):
                for column in range(sheet.row_len(row)):
                    _note_format(found, (row, column), codes[sheet.cell_xf_index(row, column)])
    return surveys


def survey_xlsb(package: ZipFile) -> dict[str, Survey]:
    parts, codes, surveys = parts_of(package), {}, {}
    styles: list[str] = []
    for kind, data in _records(package, parts.get("xl/styles.bin")):
        if kind == _FORMAT:
            codes[data[:2]] = _string(data[2:])
        elif kind == _CELL_STYLES:
            styles.clear()  # Those before were named styles, which cells do not point at.
        elif kind == _STYLE:
            styles.append(codes.get(data[2:4], ""))
    for kind, data in _records(package, parts["xl/workbook.bin"]):
        if kind == _SHEET and data[8:12] != b"\xff" * 4:
            link = _string(data[8:])
            part = _linked_part(package, "xl/_rels/workbook.bin.rels", link)
            name = _string(data[12 + 2 * len(link) :])
            surveys[name] = _xlsb_sheet(_records(package, part), dict(enumerate(styles)))
    return surveys


def survey_ods(package: ZipFile) -> dict[str, Survey]:
    surveys: dict[str, Survey] = {}
    found, row, column = Survey(), 0, 0
    flat: set[str | None] = set()
    groups: list[bool] = []
    with package.open("content.xml") as xml:
        for event, element in iterparse(xml, ("start", "end")):
            tag = element.tag.removeprefix(_TABLE)
            if tag in ("table-row-group", "table-column-group"):
                folded = element.get(f"{_TABLE}display") == "false"
                groups = [*groups, folded] if event == "start" else groups[:-1]
            elif event == "start":
                if tag == "table":
                    found, row, column = Survey(has_merges=False), 0, 0
                    surveys[element.get(f"{_TABLE}name", "")] = found
            elif tag == f"{_STYLES}style" and any(map(_has_no_size, element)):
                flat.add(element.get(f"{_STYLES}name"))
            elif tag in ("table-row", "table-column"):
                hidden = any(groups) or element.get(f"{_TABLE}style-name") in flat
                hidden |= element.get(f"{_TABLE}visibility", "visible") != "visible"
                if tag == "table-column":
                    first, column = column, column + _repeats(element, "columns")
                    found.describe_columns(first, column - 1, hidden)
                    continue
                rows = range(row, row := row + _repeats(element, "rows"))
                if hidden and any(len(c) or c.get(f"{_OFFICE}value-type") for c in element):
                    found.hidden_rows.update(rows)
                found.hidden_cells.update((r, c) for c in _blanked(element) for r in rows)
                element.clear()
    return surveys


def parts_of(package: ZipFile) -> dict[str, str]:
    """Map the name that Excel knows each member by to its name in the zip file."""
    return {name.lower().replace("\\", "/"): name for name in package.namelist()}


def _linked_part(package: ZipFile, links: str, link: str) -> str:
    parts = parts_of(package)
    [target] = (
        each.attrib["Target"]
        for each in fromstring(package.read(parts[links]))
        if each.get("Id") == link
    )
    return parts[posixpath.normpath(posixpath.join("/xl", target)).lower()[1:]]


def _part_and_styles(package: ZipFile, sheet: str) -> tuple[str, dict[str, Style]]:
    parts = parts_of(package)

    def elements(part: str, path: str) -> list[Element]:
        return fromstring(package.read(parts[part])).findall(path) if part in parts else []

    [listed] = (e for e in elements("xl/workbook.xml", ".//{*}sheet") if e.get("name") == sheet)
    [link] = (value for name, value in listed.items() if name.endswith("}id"))
    codes = _BUILT_IN_PERCENTS | {
        each.get("numFmtId", ""): each.get("formatCode", "")
        for each in elements("xl/styles.xml", "{*}numFmts/{*}numFmt")
    }
    fonts = {str(n): each for n, each in enumerate(elements("xl/styles.xml", "{*}fonts/{*}font"))}
    fills = {str(n): each for n, each in enumerate(elements("xl/styles.xml", "{*}fills/{*}fill"))}
    styles = {
        str(number): style
        for number, each in enumerate(elements("xl/styles.xml", "{*}cellXfs/{*}xf"))
        if (
            style := _style(
                codes.get(each.get("numFmtId", ""), ""),
                fonts.get(each.get("fontId", "")),
                fills.get(each.get("fillId", "0")),
            )
        )
        != Style()
    }
    return _linked_part(package, "xl/_rels/workbook.xml.rels", link), styles


def _style(number_format: str, font: Element | None, fill: Element | None) -> Style:
    settings = () if font is None else font
    said = {each.tag.rpartition("}")[2]: each.get("val", "1") for each in settings}
    name = said.get("name", "")
    struck = said.get("strike") in _ON
    ink = _colour(None if font is None else font.find("{*}color"))
    # A format such as `[Red]0` has a colour of its own.
    blends_in = ink is not None and ink == _background(fill) and "[" not in number_format
    return Style(number_format, name if is_symbol_font(name) else "", struck, blends_in)


def _background(fill: Element | None) -> str | None:
    if fill is None or (pattern := fill.find("{*}patternFill")) is None:
        return None
    kind = pattern.get("patternType", "none")
    return {"none": "FFFFFF", "solid": _colour(pattern.find("{*}fgColor"))}.get(kind)


def _colour(colour: Element | None) -> str | None:
    """A key that is equal for equal colours, or None for an automatic one."""
    for kind in ("rgb", "theme", "indexed"):
        if colour is not None and (name := colour.get(kind)) and name != "64":
            base = name[-6:].upper() if kind == "rgb" else _COLOURS.get((kind, name), kind + name)
            return f"{base}{float(colour.get('tint', 0)) or ''}"
    return None


def _cells(
    xml: IO[bytes], found: Survey, tags: set[str]
) -> Iterator[tuple[tuple[int, int], Element]]:
    """Yield the cells that hold something. One without an address follows the one before."""
    row = -1
    for _, element in iterparse(xml):
        if (tag := element.tag.rpartition("}")[2]) in _REPAINTS:
            tags.add(tag)
        elif tag == "sheetFormatPr":
            found.hides_other_columns = _is_hidden(element, "defaultColWidth", _LEAST_WIDTH)
        elif tag == "col" and "min" in element.attrib:
            first, last = int(element.attrib["min"]), int(element.attrib["max"])
            found.describe_columns(first - 1, last - 1, _is_hidden(element, "width", _LEAST_WIDTH))
        elif tag == "row":
            row, column = int(element.get("r", row + 2)) - 1, -1
            if _is_hidden(element, "ht", _LEAST_HEIGHT):
                found.hidden_rows.add(row)
            for cell in element:
                letters = (address := cell.get("r", "")).rstrip("0123456789")
                column = _column(letters) if letters else column + 1
                if len(cell):
                    yield (int(address[len(letters) :] or row + 1) - 1, column), cell
            element.clear()


def _is_hidden(element: Element, size: str, least: float) -> bool:
    """True for a hidden or tiny row or column. Filters and collapsed groups set `hidden` too."""
    return element.get("hidden") in _ON or float(element.get(size) or least) < least


@cache
def _column(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def _xlsb_sheet(records: Iterator[tuple[int, bytes]], codes: dict[int, str]) -> Survey:
    found, row = Survey(), 0
    for kind, data in records:
        if kind in _CELLS:
            column, style = struct.unpack_from("<II", data)
            _note_format(found, (row, column), codes.get(style & 0xFFFFFF, ""))
        elif kind == _ROW:
            row, _, height, flags = struct.unpack_from("<IIHH", data)
            if flags & _ROW_HIDDEN or (flags & _ROW_SIZED and height < _LEAST_BINARY_HEIGHT):
                found.hidden_rows.add(row)
        elif kind == _COLUMNS:
            first, last, width, _, flags = struct.unpack_from("<IIIIH", data)
            found.describe_columns(first, last, bool(flags & 1) or width < _LEAST_BINARY_WIDTH)
        elif kind == _DEFAULTS:
            found.hides_other_columns = data[:4] == bytes(4)
    return found


def _note_format(found: Survey, at: tuple[int, int], code: str | None) -> None:
    if code and code != "General":
        found.formats[at] = code
        if '"' in code and not re.search("[0#?]|General", code):  # Words in the number's place.
            found.styles[at] = Style(code)


def _records(package: ZipFile, part: str | None) -> Iterator[tuple[int, bytes]]:
    """Yield an .xlsb part's records. Each begins with its type and length, seven bits to a byte."""
    data, at = package.read(part) if part else b"", 0
    while at < len(data):
        header = [0, 0]
        for which in (0, 1):
            for shift in range(0, 28, 7):
                byte, at = data[at], at + 1
                header[which] |= (byte & 0x7F) << shift
                if byte < 0x80:
                    break
        yield header[0], data[at : at + header[1]]
        at += header[1]


def _string(data: bytes) -> str:
    return data[4 : 4 + 2 * int.from_bytes(data[:4], "little")].decode("utf-16-le")


def _blanked(row: Element) -> Iterator[int]:
    column = 0
    for cell in row:
        columns = range(column, column := column + _repeats(cell, "columns"))
        if (paragraphs := cell.findall("{*}p")) and (
            cell.tag == f"{_TABLE}covered-table-cell"
            or _masks(cell, "".join(text for each in paragraphs for text in each.itertext()))
        ):
            yield from columns


def _masks(cell: Element, shown: str) -> bool:
    """True if the text that a cell shows, which is saved beside its value, hides that value."""
    if not shown.strip():
        return True
    if (text := cell.get(f"{_OFFICE}string-value")) is not None:
        return "".join(text.split()) not in "".join(shown.split())
    # A zero may be shown as a dash.
    return cell.get(f"{_OFFICE}value", "0") != "0" and not any(map(str.isdigit, shown))


def _repeats(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}-repeated", 1))


def _has_no_size(properties: Element) -> bool:
    for name, least in (("row-height", _LEAST_HEIGHT), ("column-width", 0.5)):
        if size := re.fullmatch(r"([\d.]+)(\w\w)", properties.get(_STYLES + name, "")):
            return float(size[1]) * _POINTS[size[2]] < least
    return False
