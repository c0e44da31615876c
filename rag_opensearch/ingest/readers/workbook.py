"""Excel and OpenDocument spreadsheets."""

import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Final

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.jsonl import Entry
from rag_opensearch.ingest.readers.kinds import Options
from rag_opensearch.ingest.readers.number_formats import formatted
from rag_opensearch.ingest.readers.outline import Extracted
from rag_opensearch.ingest.readers.sheet_text import content
from rag_opensearch.ingest.readers.sheets import Book, Line, Sheet
from rag_opensearch.ingest.readers.symbols import shown_in
from rag_opensearch.ingest.readers.workbook_survey import Style, Survey, survey

_PLAIN: Final = Style()


def read(path: Path, options: Options) -> Extracted | list[Entry]:
    return content(path, read_book(path, options), options.columns)


def read_book(path: Path, options: Options) -> Book:
    ending = path.suffix.lower()
    if ending != ".xls" or zipfile.is_zipfile(path):
        options.limits.check_package(path)
    surveyed = ending in (".xlsx", ".xlsm")
    sheets, notices = [], []
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for each in workbook.sheets_metadata:
                if each.visible != SheetVisibleEnum.Visible:
                    notices.append(f"The hidden sheet {each.name!r} is left out.")
                elif each.typ == SheetTypeEnum.WorkSheet:
                    found = survey(path, each.name) if surveyed else Survey()
                    sheets.append(_sheet(workbook.get_sheet_by_name(each.name), found))
                    if any(line.struck for line in sheets[-1].lines):
                        notices.append(
                            f"The sheet {each.name!r} has struck-out cells. "
                            "A row of only such cells is left out."
                        )
                    if found.uncalculated:
                        notices.append(
                            f"Formulas in the sheet {each.name!r} have no saved result. "
                            "Open the file and save it again."
                        )
    except PasswordError:
        raise InputError("The file is encrypted. Save it again without a password.") from None
    return Book(sheets, notices, sure_of_blanks=surveyed)


def _sheet(sheet: CalamineSheet, found: Survey) -> Sheet:
    rows: dict[int, dict[int, str]] = {}
    # `iter_rows` begins at the sheet's first row, but at the first column that is in use.
    for row, values in enumerate(sheet.iter_rows() if sheet.start else ()):
        if values.count("") < len(values):
            rows[row] = {
                column: text
                for column, value in enumerate(values, (sheet.start or (0, 0))[1])
                if (text := _shown(value, found.styles.get((row, column), _PLAIN)))
            }
    for (row, column), error in found.errors.items():
        rows.setdefault(row, {})[column] = error
    rows = {row: cells for row, cells in sorted(rows.items()) if cells}
    merged = _covered(sheet, rows)
    struck = _struck(sheet, rows, found)
    lines = [
        Line(n + 1, cells, merged.get(n, {}), struck=struck.get(n, frozenset()))
        for n, cells in rows.items()
    ]
    return Sheet(sheet.name, lines)


def _struck(
    sheet: CalamineSheet, rows: Mapping[int, Mapping[int, str]], found: Survey
) -> dict[int, frozenset[int]]:
    """Each row's struck-out columns, with those that a struck-out merged cell covers."""
    if not (places := {at for at, style in found.styles.items() if style.struck}):
        return {}
    own = {
        row: {column: text if (row, column) in places else "" for column, text in cells.items()}
        for row, cells in rows.items()
    }
    covered = _covered(sheet, own)
    return {
        row: frozenset(c for c, text in (cells | covered.get(row, {})).items() if text)
        for row, cells in own.items()
    }


def _covered(
    sheet: CalamineSheet, rows: Mapping[int, Mapping[int, str]]
) -> dict[int, dict[int, str]]:
    """Only in rows and columns that are in use, as a merged cell can span a whole sheet."""
    numbers, columns = list(rows), sorted({column for cells in rows.values() for column in cells})
    covered: dict[int, dict[int, str]] = {}
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if text := rows.get(top, {}).get(left):
            for row in numbers[bisect_left(numbers, top) : bisect_right(numbers, bottom)]:
                for column in columns[bisect_left(columns, left) : bisect_right(columns, right)]:
                    if (row, column) != (top, left):
                        covered.setdefault(row, {})[column] = text
    return covered


def _shown(value: object, style: Style) -> str:
    match value:
        case str():
            return shown_in(style.font, value.replace("\r\n", "\n")).strip()
        case bool():
            return str(value).upper()
        case int() | float():
            return formatted(value, style.number_format)
        case datetime():
            rounded = value + timedelta(milliseconds=500)
            return f"{rounded.date()} {_clock(rounded.time())}".removesuffix(" 00:00")
        case time():
            return _clock((datetime.combine(date.min, value) + timedelta(milliseconds=500)).time())
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            sign = "-" if value < timedelta() else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _clock(value: time) -> str:
    return value.isoformat("seconds" if value.second else "minutes")
