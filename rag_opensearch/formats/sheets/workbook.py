"""Excel and OpenDocument spreadsheets, each cell as its plain value and the text that it shows."""

import re
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from rag_opensearch.errors import InputError
from rag_opensearch.formats.fonts import shown_in
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Parsed, hidden_notices, unread_notices
from rag_opensearch.formats.sheets.documents import parse_book
from rag_opensearch.formats.sheets.hidden import PLAIN, At, Survey, survey
from rag_opensearch.formats.sheets.layout import Book, Line, Sheet
from rag_opensearch.formats.sheets.number_formats import clarified, has_colour, plain, shown

# How each is marked in .xlsx and .xlsb, in .ods, and by the OBJ records of [MS-XLS].
_DRAWN: Final = {
    "chart": rb"<cx?:chart |<draw:object |\x15\0\x12\0\x05\0",
    "picture": rb"<(xdr:)?pic>|<draw:image (?![^>]*ObjectReplacements)|\x15\0\x12\0\x08\0",
    "text box": rb'cNvPr (?![^>]*hidden="[1t])(?:(?!cNvPr ).)*?<a:t>|<draw:text-box'
    rb"|<draw:custom-shape [^>]*><text:p[^>/]*>"
    rb"|\x15\0\x12\0[\x02\x03\x06\x1e]\0.{32}\xb6\x01",
    "diagram": rb"<dgm:relIds ",
    "form control": rb'ObjectType="(Checkbox|Radio|Drop|List)"|<draw:control '
    rb"|\x15\0\x12\0[\x0b\x0c\x12]\0",
}


class _Cell(NamedTuple):
    plain: str
    shown: str
    """Empty if it shows nothing."""
    struck: bool


def parse(path: Path, options: Options) -> Parsed:
    return parse_book(path, read_book(path, options), options.columns)


def read_book(path: Path, options: Options) -> Book:
    with path.open("rb") as file:
        # Not `is_zipfile`: an .xls file may hold its theme as a zip file.
        zipped = file.read(2) == b"PK"
    if zipped or path.suffix.lower() != ".xls":
        options.limits.check_package(path)
    sheets, notices = [], list[str]()
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            listed = workbook.sheets_metadata
            hidden = [each.name for each in listed if each.visible != SheetVisibleEnum.Visible]
            grids = [each.name for each in listed if each.typ == SheetTypeEnum.WorkSheet]
            names = [name for name in grids if name not in hidden]
            kind, surveys = survey(path, zipped, names)
            for name in names:
                cells = workbook.get_sheet_by_name(name, load_merged_cells=kind != "ods")
                sheets.append(_sheet(cells, found := surveys.pop(name), kind))
                notices += _notices(sheets[-1], found)
    except PasswordError:
        raise InputError("The file is encrypted. Save it again without a password.") from None
    notices += [f"The hidden sheet {name!r} is left out." for name in hidden]
    return Book(sheets, notices + unread_notices(_drawn(path, zipped)), kind == "xlsx")


def _drawn(path: Path, zipped: bool) -> dict[str, int]:
    """Count what floats over the cells."""
    embedded = 0
    if zipped:
        with zipfile.ZipFile(path) as package:
            names = filter(re.compile(r"xl/drawings/[^/]+$|content.xml").match, package.namelist())
            data = b"".join(map(package.read, names))
            embedded = len([*filter(re.compile("xl/embeddings/.").match, package.namelist())])
    else:
        data = path.read_bytes()
    drawn = {thing: len(re.findall(mark, data, re.DOTALL)) for thing, mark in _DRAWN.items()}
    return drawn | {"embedded file": embedded}


def _notices(sheet: Sheet, found: Survey) -> Iterator[str]:
    others = [line for line in sheet.lines if line.number - 1 not in found.hidden_rows]
    cells = [column for line in others for column in line.hidden if column in line.own]
    columns = set(filter(found.hides_column, cells))
    counts = {
        "row": len(sheet.lines) - len(others),
        "column": len(columns),
        "cell": sum(column not in columns for column in cells),
    }
    yield from hidden_notices(counts, f" in the sheet {sheet.name!r}")
    if found.has_struck:
        yield f"The sheet {sheet.name!r} has struck-out text, which is left out."
    if found.uncalculated:
        yield (
            f"Formulas in the sheet {sheet.name!r} have no saved result. "
            "Open the file and save it again."
        )


def _sheet(sheet: CalamineSheet, found: Survey, kind: str) -> Sheet:
    rows: dict[int, dict[int, _Cell]] = {}
    # `iter_rows` begins at the sheet's first row, but at the first column that is in use.
    grid: Iterable[Sequence[object]] = sheet.iter_rows(preserve_errors=True) if sheet.start else ()
    for row, values in enumerate(grid):
        for column, value in enumerate(values, (sheet.start or (0, 0))[1]):
            if value != "" and (cell := _cell(value, (row, column), found, kind)).plain:
                rows.setdefault(row, {})[column] = cell
    for row, column in found.uncalculated:
        rows.setdefault(row, {})[column] = _Cell("#N/A", "#N/A", False)
    rows = dict(sorted(rows.items()))
    covered: dict[int, dict[int, _Cell]] = {}
    merges = sheet.merged_cell_ranges if kind != "ods" else []
    for (top, left), (row, column) in _merged(merges, rows):
        # A merged cell shows its first cell, whatever the others still hold.
        first, own = rows.get(top, {}).get(left), rows[row].get(column)
        if first:
            covered.setdefault(row, {})[column] = first
        if own and own.plain != (first and first.plain):
            found.hidden_cells.add((row, column))
    return Sheet(sheet.name, [_line(n, rows[n], covered.get(n, {}), found) for n in rows])


def _cell(value: object, at: At, found: Survey, kind: str) -> _Cell:
    style = found.styles.get(at, PLAIN)
    value, code = found.numbers.get(at, value), style.number_format
    if isinstance(value, CellError):
        value, code = value.value, ""
    typed = partial(_typed, style.font if isinstance(value, str) else "")
    # Stored ids rest on this: in .xls and .xlsb, only words in a number's place count.
    is_in_words = '"' in code and not re.search("[0#?]|General", code)
    text = said = typed(plain(value, code if kind == "xlsx" or is_in_words else ""))
    if style.blends_in and not has_colour(value, code):
        said = ""
    elif code or at in found.texts:
        said = clarified(
            typed(shown(found.texts.get(at, value), code, found.day_zero)), value, text
        )
    return _Cell(text, said, style.struck)


def _typed(font: str, text: str) -> str:
    return shown_in(font, text.replace("\r\n", "\n")).strip()


def _line(row: int, own: dict[int, _Cell], merged: dict[int, _Cell], found: Survey) -> Line:
    cells = own | merged
    hidden = [
        column
        for column, cell in cells.items()
        if row in found.hidden_rows
        or found.hides_column(column)
        or (row, column) in found.hidden_cells
        or not cell.shown
    ]
    return Line(
        row + 1,
        {column: cell.plain for column, cell in own.items()},
        {column: cell.plain for column, cell in merged.items()},
        struck=frozenset(column for column, cell in cells.items() if cell.struck),
        hidden=frozenset(hidden),
        formatted={
            column: cell.shown for column, cell in cells.items() if cell.shown != cell.plain
        },
    )


def _merged(
    merges: Sequence[tuple[At, At]], rows: Mapping[int, Mapping[int, _Cell]]
) -> Iterator[tuple[At, At]]:
    """The first cell of each merged one, with each cell that it covers.

    Only in rows and columns that are in use, as a merged cell can span a whole sheet.
    """
    numbers, columns = list(rows), sorted({column for cells in rows.values() for column in cells})
    for (top, left), (bottom, right) in merges:
        for row in numbers[bisect_left(numbers, top) : bisect_right(numbers, bottom)]:
            for column in columns[bisect_left(columns, left) : bisect_right(columns, right)]:
                if (row, column) != (top, left):
                    yield (top, left), (row, column)
