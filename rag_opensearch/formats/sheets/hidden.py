"""What calamine does not report of a workbook: its cells' styles, and what it hides."""

import io
import posixpath
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from itertools import chain, pairwise, product
from pathlib import Path
from typing import IO, Final
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

import xlrd

from rag_opensearch.errors import InputError
from rag_opensearch.formats.fonts import is_symbol_font
from rag_opensearch.formats.sheets.number_formats import BUILT_IN, DAY_ZERO

# calamine allocates every cell between the outermost ones, at 32 bytes each.
_MAX_EMPTY_CELLS: Final = 15_000_000
# In points, and in characters. Nothing can be read in a lower row, and a narrower column is gone.
_LEAST_HEIGHT: Final = 2
_LEAST_WIDTH: Final = 0.1
_MOST_COLUMNS: Final = 16_384
_DAYS_ZERO: Final = {False: DAY_ZERO, True: datetime(1904, 1, 1)}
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
_ROW, _FONT, _FORMAT, _STYLE, _COLUMNS = 0, 43, 44, 47, 60
_BOOK, _SHEET, _DEFAULTS, _CELL_STYLES = 153, 156, 485, 617
_CELLS: Final = (*range(2, 12), 62)
_ROW_HIDDEN, _ROW_SIZED = 0x1000, 0x2000
_TABLE: Final = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_STYLES: Final = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_TEXT: Final = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_OFFICE: Final = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_LINE_THROUGH: Final = (f"{_STYLES}text-line-through-style", f"{_STYLES}text-line-through-type")
_POINTS: Final = {"in": 72, "cm": 28.35, "mm": 2.835, "pc": 12, "pt": 1, "px": 0.75}


@dataclass(frozen=True)
class Style:
    number_format: str = ""
    font: str = ""
    struck: bool = False
    blends_in: bool = False
    """Its text has the colour of its background."""


PLAIN: Final = Style()
At = tuple[int, int]
"""A row and a column, from 0."""
_Runs = Sequence[tuple[str, bool | None]]
"""The pieces of a cell's text, and whether each is struck out. None leaves that to the cell."""


@dataclass
class Survey:
    """What was found in one sheet."""

    day_zero: datetime = DAY_ZERO
    styles: dict[At, Style] = field(default_factory=dict)
    texts: dict[At, str] = field(default_factory=dict)
    """What a cell shows, where the file saves that or strikes out a part."""
    numbers: dict[At, float] = field(default_factory=dict)
    """In a file of Excel 5 or 95, where calamine may take them for dates."""
    has_struck: bool = False
    uncalculated: set[At] = field(default_factory=set)
    """calamine reads these formulas as empty, and an empty deny cell lets people in."""
    hidden_rows: set[int] = field(default_factory=set)
    hidden_cells: set[At] = field(default_factory=set)
    columns: dict[int, bool] = field(default_factory=dict)
    """Whether each is hidden, for those that the sheet describes."""
    hides_other_columns: bool = False

    def note(self, at: At, style: Style, runs: _Runs = ()) -> None:
        kept = [text for text, struck in runs if not (style.struck if struck is None else struck)]
        self.has_struck |= style.struck or len(kept) < len(runs)
        if runs and (style.struck or len(kept) < len(runs)):
            style = replace(style, struck=not "".join(kept).strip())
            self.texts |= {} if style.struck else {at: "".join(kept)}
        if style is not PLAIN:
            self.styles[at] = style

    def describe_columns(self, first: int, last: int, hidden: bool) -> None:
        self.columns |= dict.fromkeys(range(first, min(last + 1, _MOST_COLUMNS)), hidden)

    def hides_column(self, column: int) -> bool:
        return self.columns.get(column, self.hides_other_columns)


def survey(path: Path, zipped: bool, names: Sequence[str]) -> tuple[str, dict[str, Survey]]:
    """The file's true format, and a survey of at least the sheets with these names."""
    if not zipped:
        return "xls", _survey_xls(path)
    with ZipFile(path) as package:
        if "xl/workbook.bin" in (parts := _parts(package)):
            return "xlsb", _survey_xlsb(package)
        if "content.xml" in parts:
            return "ods", _survey_ods(package)
        return "xlsx", _survey_xlsx(package, names)


def _survey_xlsx(package: ZipFile, names: Sequence[str]) -> dict[str, Survey]:
    book, sheet = (_root(package, f"xl/{name}.xml") for name in ("workbook", "styles"))
    codes = BUILT_IN | {
        int(each.attrib["numFmtId"]): each.get("formatCode", "")
        for each in sheet.findall("{*}numFmts/{*}numFmt")
    }
    fonts, fills, cell_styles = (
        {str(n): each for n, each in enumerate(sheet.findall(path))}
        for path in ("{*}fonts/{*}font", "{*}fills/{*}fill", "{*}cellXfs/{*}xf")
    )
    styles = {
        number: _style(
            codes.get(int(each.get("numFmtId", 0)), ""),
            fonts.get(each.get("fontId", ""), Element("")),
            fills.get(each.get("fillId", "0"), Element("")),
        )
        for number, each in cell_styles.items()
    }
    shared = {str(number): runs for number, runs in enumerate(_shared_runs(package)) if runs}
    from_1904 = any(each.get("date1904") in _ON for each in book.findall("{*}workbookPr"))
    surveys = {}
    for listed in book.findall(".//{*}sheet"):
        if (name := listed.attrib["name"]) in names:
            [link] = (value for key, value in listed.items() if key.endswith("}id"))
            surveys[name] = found = Survey(_DAYS_ZERO[from_1904])
            with package.open(_linked_part(package, "xl/_rels/workbook.xml.rels", link)) as xml:
                _xlsx_sheet(name, xml, found, styles, shared)
    return surveys


def _xlsx_sheet(
    sheet: str, xml: IO[bytes], found: Survey, styles: dict[str, Style], shared: dict[str, _Runs]
) -> None:
    rows, columns, tags, filled = set(), set(), set[str](), 0
    for at, cell in _cells(xml, found, tags):
        inside, kind = {child.tag.rpartition("}")[2]: child for child in cell}, cell.get("t", "n")
        value = (inside["v"].text if "v" in inside else "") or ""
        if not value and (kind == "e" or (kind == "n" and "f" in inside)):
            found.uncalculated.add(at)
        runs = (
            _runs(inside["is"]) if "is" in inside else shared.get(value, ()) if kind == "s" else ()
        )
        found.note(at, styles.get(cell.get("s", "0"), PLAIN), runs)
        filled += 1
        rows.add(at[0])
        columns.add(at[1])
    if tags:
        found.styles |= {
            at: replace(s, blends_in=False) for at, s in found.styles.items() if s.blends_in
        }
    area = (max(rows) - min(rows) + 1) * (max(columns) - min(columns) + 1) if filled else 0
    if area - filled > _MAX_EMPTY_CELLS:
        raise InputError(
            f"The sheet {sheet!r} reaches row {max(rows) + 1:,} and column {max(columns) + 1:,}, "
            "but is nearly empty. Delete the cells that lie far from the rest; Ctrl+End finds them."
        )


def _survey_xls(path: Path) -> dict[str, Survey]:
    surveys = {}
    with xlrd.open_workbook(path, io.StringIO(), formatting_info=True, ragged_rows=True) as book:
        codes = BUILT_IN | {n: e.format_str for n, e in book.format_map.items() if e.format_str}
        struck: dict[object, bool] = {
            n: bool(font.struck_out) for n, font in enumerate(book.font_list)
        }
        styles = [
            Style(codes.get(each.format_key, ""), struck=struck.get(each.font_index, False))
            for each in book.xf_list
        ]
        for sheet in book.sheets():
            found = surveys[sheet.name] = Survey(_DAYS_ZERO[bool(book.datemode)])
            found.hides_other_columns = sheet.standardwidth == 0
            for n, column in sheet.colinfo_map.items():
                found.columns[n] = bool(column.hidden) or column.width < _LEAST_BINARY_WIDTH
            for n, row in sheet.rowinfo_map.items():
                if row.hidden or (row.height_mismatch and row.height < _LEAST_BINARY_HEIGHT):
                    found.hidden_rows.add(n)
            for row in range(sheet.nrows):
                for column, text in enumerate(sheet.row_values(row)):
                    starts = sheet.rich_text_runlist_map.get((row, column), ())
                    spans = pairwise([(0, None), *starts, (None, None)] if starts else ())
                    runs = [
                        (text[start:end], struck.get(font)) for (start, font), (end, _) in spans
                    ]
                    if (
                        book.biff_version < 80
                        and sheet.cell_type(row, column) == xlrd.XL_CELL_NUMBER
                    ):
                        found.numbers[row, column] = text
                    if text != "":
                        found.note((row, column), styles[sheet.cell_xf_index(row, column)], runs)
    return surveys


def _survey_xlsb(package: ZipFile) -> dict[str, Survey]:
    parts, codes, surveys, from_1904 = _parts(package), BUILT_IN.copy(), {}, False
    struck: dict[int, bool] = {}
    styles: dict[int, Style] = {}
    for kind, data in _records(package, parts.get("xl/styles.bin")):
        if kind == _FORMAT:
            codes[int.from_bytes(data[:2], "little")] = _string(data[2:])
        elif kind == _FONT:
            struck[len(struck)] = bool(data[2] & 8)
        elif kind == _CELL_STYLES:
            styles.clear()  # Those before were named styles, which cells do not point at.
        elif kind == _STYLE:
            code, font = struct.unpack_from("<2xHH", data)
            styles[len(styles)] = Style(codes.get(code, ""), struck=struck.get(font, False))
    for kind, data in _records(package, parts["xl/workbook.bin"]):
        if kind == _BOOK:
            from_1904 = bool(data[0] & 1)
        elif kind == _SHEET and data[8:12] != b"\xff" * 4:
            link = _string(data[8:])
            part = _linked_part(package, "xl/_rels/workbook.bin.rels", link)
            found = surveys[_string(data[12 + 2 * len(link) :])] = Survey(_DAYS_ZERO[from_1904])
            _xlsb_sheet(_records(package, part), found, styles)
    return surveys


def _survey_ods(package: ZipFile) -> dict[str, Survey]:
    surveys: dict[str, Survey] = {}
    found, row, column = Survey(), 0, 0
    flat: set[str | None] = set()
    struck: dict[str | None, bool] = {}
    column_styles: list[str | None] = []
    groups: list[bool] = []
    parts = filter(_parts(package).__contains__, ("styles.xml", "content.xml"))
    for event, element in chain(*(iterparse(package.open(p), ("start", "end")) for p in parts)):
        tag = element.tag.removeprefix(_TABLE)
        if tag in ("table-row-group", "table-column-group"):
            folded = element.get(f"{_TABLE}display") == "false"
            groups = [*groups, folded] if event == "start" else groups[:-1]
        elif event == "start":
            if tag == "table":
                found, row, column, column_styles = Survey(), 0, 0, []
                surveys[element.get(f"{_TABLE}name", "")] = found
        elif tag == f"{_STYLES}style":
            name, parent = (element.get(_STYLES + key) for key in ("name", "parent-style-name"))
            flat |= {name} if any(map(_has_no_size, element)) else set()
            lines = {each.get(key) for each in element for key in _LINE_THROUGH} - {None}
            if lines or parent in struck:
                struck[name] = "none" not in lines if lines else struck[parent]
        elif tag in ("table-row", "table-column"):
            hidden = any(groups) or element.get(f"{_TABLE}style-name") in flat
            hidden |= element.get(f"{_TABLE}visibility", "visible") != "visible"
            default = element.get(f"{_TABLE}default-cell-style-name")
            if tag == "table-column":
                first, column = column, min(column + _repeats(element, "columns"), _MOST_COLUMNS)
                found.describe_columns(first, column - 1, hidden)
                column_styles += [default] * (column - first)
                continue
            rows = range(row, row := row + _repeats(element, "rows"))
            if hidden and any(len(c) or c.get(f"{_OFFICE}value-type") for c in element):
                found.hidden_rows.update(rows)
            for at, cell in _ods_cells(element, rows):
                own = cell.get(f"{_TABLE}style-name") or default
                name = own or next(iter(column_styles[at[1] : at[1] + 1]), None)
                _note_ods_cell(found, at, cell, struck.get(name, False), struck)
            element.clear()
    return surveys


def _parts(package: ZipFile) -> dict[str, str]:
    """Map the name that Excel knows each member by to its name in the zip file."""
    return {name.lower().replace("\\", "/"): name for name in package.namelist()}


def _root(package: ZipFile, part: str) -> Element:
    name = _parts(package).get(part)
    return fromstring(package.read(name)) if name else Element("")


def _linked_part(package: ZipFile, links: str, link: str) -> str:
    [target] = (each.attrib["Target"] for each in _root(package, links) if each.get("Id") == link)
    return _parts(package)[posixpath.normpath(posixpath.join("/xl", target)).lower()[1:]]


def _style(number_format: str, font: Element, fill: Element) -> Style:
    name = next((each.get("val", "") for each in font.findall("{*}name")), "")
    ink, background = _colour(font.find("{*}color")), None
    for pattern in fill.findall("{*}patternFill"):
        kind = pattern.get("patternType", "none")
        background = {"none": "FFFFFF", "solid": _colour(pattern.find("{*}fgColor"))}.get(kind)
    style = Style(
        "" if number_format == "General" else number_format,
        name if is_symbol_font(name) else "",
        _is_struck(font),
        ink is not None and ink == background,
    )
    return PLAIN if style == PLAIN else style


def _is_struck(font: Element) -> bool:
    return any(each.get("val", "1") in _ON for each in font.findall("{*}strike"))


def _shared_runs(package: ZipFile) -> Iterator[_Runs]:
    part = _parts(package).get("xl/sharedstrings.xml")
    for _, element in iterparse(package.open(part)) if part else ():
        if element.tag.rpartition("}")[2] == "si":
            yield _runs(element)
            element.clear()


def _runs(string: Element) -> _Runs:
    fonts = ((run, run.find("{*}rPr")) for run in string.findall("{*}r"))
    return [(run.findtext("{*}t", ""), None if f is None else _is_struck(f)) for run, f in fonts]


def _colour(colour: Element | None) -> str | None:
    """A key that is equal for equal colours, or None for an automatic one."""
    for kind in ("rgb", "theme", "indexed"):
        if colour is not None and (name := colour.get(kind)) and name != "64":
            base = name[-6:].upper() if kind == "rgb" else _COLOURS.get((kind, name), kind + name)
            return f"{base}{float(colour.get('tint', 0)) or ''}"
    return None


def _cells(xml: IO[bytes], found: Survey, tags: set[str]) -> Iterator[tuple[At, Element]]:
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


def _xlsb_sheet(
    records: Iterator[tuple[int, bytes]], found: Survey, styles: dict[int, Style]
) -> None:
    row = 0
    for kind, data in records:
        if kind in _CELLS:
            column, style = struct.unpack_from("<II", data)
            found.note((row, column), styles.get(style & 0xFFFFFF, PLAIN))
        elif kind == _ROW:
            row, _, height, flags = struct.unpack_from("<IIHH", data)
            if flags & _ROW_HIDDEN or (flags & _ROW_SIZED and height < _LEAST_BINARY_HEIGHT):
                found.hidden_rows.add(row)
        elif kind == _COLUMNS:
            first, last, width, _, flags = struct.unpack_from("<IIIIH", data)
            found.describe_columns(first, last, bool(flags & 1) or width < _LEAST_BINARY_WIDTH)
        elif kind == _DEFAULTS:
            found.hides_other_columns = data[:4] == bytes(4)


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


def _ods_cells(row: Element, rows: range) -> Iterator[tuple[At, Element]]:
    column = 0
    for cell in row:
        columns = range(column, column := column + _repeats(cell, "columns"))
        if cell.find(f"{_TEXT}p") is not None:
            yield from ((at, cell) for at in product(rows, columns))


def _note_ods_cell(
    found: Survey, at: At, cell: Element, is_struck: bool, struck: dict[str | None, bool]
) -> None:
    def runs_of(element: Element, outer: bool | None) -> Iterator[tuple[str, bool | None]]:
        own = struck.get(element.get(f"{_TEXT}style-name"), outer)
        # An empty element is a space, a tab or a line break.
        yield element.text or " " * (not len(element)), own
        for inner in element:
            yield from (*runs_of(inner, own), (inner.tail or "", own))

    runs = [run for p in cell.findall(f"{_TEXT}p") for run in (*runs_of(p, None), ("\n", None))]
    shown, held = "".join(text for text, _ in runs), cell.get(f"{_OFFICE}string-value", "")
    if held or cell.get(f"{_OFFICE}value-type") != "string":
        found.texts[at] = " ".join(shown.split())
    is_masked = "".join(held.split()) not in "".join(shown.split())
    if is_masked or cell.tag == f"{_TABLE}covered-table-cell":
        found.hidden_cells.add(at)
    found.note(at, Style(struck=True) if is_struck else PLAIN, runs)


def _repeats(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}-repeated", 1))


def _has_no_size(properties: Element) -> bool:
    for name, least in (("row-height", _LEAST_HEIGHT), ("column-width", 0.5)):
        if size := re.fullmatch(r"([\d.]+)(\w\w)", properties.get(_STYLES + name, "")):
            return float(size[1]) * _POINTS[size[2]] < least
    return False
