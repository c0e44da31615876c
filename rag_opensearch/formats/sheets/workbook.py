"""Excel and OpenDocument spreadsheets, each cell as the text that it shows."""

import operator
import re
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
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
from rag_opensearch.formats.fonts import shown_in
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Parsed, hidden_notices
from rag_opensearch.formats.sheets.documents import parse_book
from rag_opensearch.formats.sheets.hidden import (
    Style,
    Survey,
    parts_of,
    survey_ods,
    survey_xls,
    survey_xlsb,
    survey_xlsx,
)
from rag_opensearch.formats.sheets.layout import Book, Line, Sheet

# Excel keeps this many digits. Any after them are noise.
_DIGITS: Final = 15
_TOKEN: Final = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|E[-+]|.', re.IGNORECASE)
_CONDITION: Final = re.compile(r"\[(<>|[<>]=?|=) *(-?\d+(?:\.\d+)?)\]")
_COMPARISONS: Final = {
    "<": operator.lt, "<=": operator.le, "=": operator.eq,
    ">": operator.gt, ">=": operator.ge, "<>": operator.ne,
}  # fmt: skip
_PLACEHOLDERS: Final = ("0", "#", "?", "@", "general")
_UNIT: Final = re.compile(r"[^\W\d_]|[%‰°]")

_PLAIN: Final = Style()

_Range = tuple[tuple[int, int], tuple[int, int]]


def parse(path: Path, options: Options) -> Parsed:
    return parse_book(path, read_book(path, options), options.columns)


def read_book(path: Path, options: Options) -> Book:
    with path.open("rb") as file:
        # Not `is_zipfile`: an .xls file may hold its theme as a zip file.
        zipped = file.read(2) == b"PK"
    if zipped or path.suffix.lower() != ".xls":
        options.limits.check_package(path)
    sheets, notices = [], []
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            surveys = _surveys(path) if zipped else survey_xls(path)
            for each in workbook.sheets_metadata:
                if each.visible != SheetVisibleEnum.Visible:
                    notices.append(f"The hidden sheet {each.name!r} is left out.")
                elif each.typ == SheetTypeEnum.WorkSheet:
                    found = survey_xlsx(path, each.name) if surveys is None else surveys[each.name]
                    sheet = workbook.get_sheet_by_name(
                        each.name, load_merged_cells=found.has_merges
                    )
                    sheets.append(_sheet(sheet, found))
                    counts = _hidden_counts(sheets[-1].lines, found)
                    notices += hidden_notices(counts, f" in the sheet {each.name!r}")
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
    return Book(sheets, notices, sure_of_blanks=surveys is None)


def _surveys(path: Path) -> dict[str, Survey] | None:
    """Survey every sheet, or return None for .xlsx and .xlsm, which are surveyed one by one."""
    with zipfile.ZipFile(path) as package:
        parts = parts_of(package)
        if "xl/workbook.bin" in parts:
            return survey_xlsb(package)
        return survey_ods(package) if "content.xml" in parts else None


def _hidden_counts(lines: Sequence[Line], found: Survey) -> dict[str, int]:
    others = [line for line in lines if line.number - 1 not in found.hidden_rows]
    cells = [column for line in others for column in line.hidden if column in line.own]
    columns = set(filter(found.hides_column, cells))
    return {
        "row": len(lines) - len(others),
        "column": len(columns),
        "cell": sum(column not in columns for column in cells),
    }


def _sheet(sheet: CalamineSheet, found: Survey) -> Sheet:
    rows: dict[int, dict[int, str]] = {}
    concealed = set(found.hidden_cells)
    # `iter_rows` begins at the sheet's first row, but at the first column that is in use.
    for row, values in enumerate(sheet.iter_rows() if sheet.start else ()):
        if values.count("") < len(values):
            rows[row] = {
                column: text
                for column, value in enumerate(values, (sheet.start or (0, 0))[1])
                if (text := _shown(value, found.styles.get((row, column), _PLAIN)))
            }
            concealed.update(
                (row, column)
                for column, value in enumerate(values, (sheet.start or (0, 0))[1])
                if (code := found.formats.get((row, column))) and _format_hides(value, code)
            )
    for (row, column), error in found.errors.items():
        rows.setdefault(row, {})[column] = error
    rows = {row: cells for row, cells in sorted(rows.items()) if cells}
    merges = (found.has_merges and sheet.merged_cell_ranges) or []
    merged = _covered(merges, rows)
    struck = _struck(merges, rows, found)
    for corner, at in _merged_cells(merges, rows):
        # A merged cell shows its first cell, whatever the others still hold.
        first, own = rows.get(corner[0], {}).get(corner[1]), rows[at[0]].get(at[1])
        if corner in concealed or (own and own != first):
            concealed.add(at)
    lines = []
    for n, cells in rows.items():
        hidden = frozenset(
            column
            for column in (*cells, *merged.get(n, ()))
            if n in found.hidden_rows or found.hides_column(column) or (n, column) in concealed
        )
        lines.append(
            Line(n + 1, cells, merged.get(n, {}), None, struck.get(n, frozenset()), hidden)
        )
    return Sheet(sheet.name, lines)


def _struck(
    merges: Sequence[_Range], rows: Mapping[int, Mapping[int, str]], found: Survey
) -> dict[int, frozenset[int]]:
    """Each row's struck-out columns, with those that a struck-out merged cell covers."""
    if not (places := {at for at, style in found.styles.items() if style.struck}):
        return {}
    own = {
        row: {column: text if (row, column) in places else "" for column, text in cells.items()}
        for row, cells in rows.items()
    }
    covered = _covered(merges, own)
    return {
        row: frozenset(c for c, text in (cells | covered.get(row, {})).items() if text)
        for row, cells in own.items()
    }


def _covered(
    merges: Sequence[_Range], rows: Mapping[int, Mapping[int, str]]
) -> dict[int, dict[int, str]]:
    covered: dict[int, dict[int, str]] = {}
    for (top, left), (row, column) in _merged_cells(merges, rows):
        if text := rows.get(top, {}).get(left):
            covered.setdefault(row, {})[column] = text
    return covered


def _merged_cells(
    merges: Sequence[_Range], rows: Mapping[int, Mapping[int, str]]
) -> Iterator[_Range]:
    """The first cell of each merged one, with each cell that it covers.

    Only in rows and columns that are in use, as a merged cell can span a whole sheet.
    """
    numbers, columns = list(rows), sorted({column for cells in rows.values() for column in cells})
    for (top, left), (bottom, right) in merges:
        for row in numbers[bisect_left(numbers, top) : bisect_right(numbers, bottom)]:
            for column in columns[bisect_left(columns, left) : bisect_right(columns, right)]:
                if (row, column) != (top, left):
                    yield (top, left), (row, column)


def _shown(value: object, style: Style) -> str:
    match value:
        case str():
            return shown_in(style.font, value.replace("\r\n", "\n")).strip()
        case bool():
            return str(value).upper()
        case int() | float():
            return _formatted(value, style.number_format)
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


@dataclass(frozen=True)
class _Section:
    """One part of an Excel number format, reduced to what changes the meaning: scale and unit."""

    condition: tuple[str, float] | None
    before: str = ""
    after: str = ""
    power: int = 0
    """Of ten, by which the number is multiplied."""
    width: int = 0
    has_digits: bool = True
    has_marks: bool = True
    """Without digits it may still show something, as a dash for zero."""


def _formatted(value: float, code: str) -> str:
    if not code:
        return _number(value)
    section = _section_for(value, _sections(code))
    if not section.has_digits:
        return section.before or _number(value)
    scaled = float(Decimal(value).scaleb(section.power))
    return f"{section.before}{_number(scaled).zfill(section.width)}{section.after}".strip()


def _format_hides(value: object, code: str) -> bool:
    """True if the format shows nothing of the value, as `;;;` does, or only a mask such as ***."""
    if not code or not isinstance(value, str | int | float):
        return False
    parts = _parts(code)
    if isinstance(value, str | bool):
        return len(parts) > 3 and not _section(parts[3]).has_digits
    sections = _sections(code)
    if any(section.condition for section in sections):
        section = _section_for(value, sections)
    else:
        section = _section_by_sign(value, sections)
    # A colour alone, as in `[Red]`, is a format that shows the number as it is.
    if len(parts) == 1 and all(token[0] == "[" for token in parts[0]):
        return False
    return not (section.has_digits or section.before or (value == 0 and section.has_marks))


def _number(value: float) -> str:
    text = f"{value + 0:.{_DIGITS}G}"
    return f"{Decimal(text):f}" if 1e-9 <= abs(value) < 1 else text


def _section_for(value: float, sections: tuple[_Section, ...]) -> _Section:
    if not any(section.condition for section in sections):
        own = _section_by_sign(value, sections)
        # A zero that is shown as a dash is still in the unit of the others.
        return own if own.has_digits or own.before else sections[0]
    for section in sections:
        if not section.condition or _COMPARISONS[section.condition[0]](value, section.condition[1]):
            return section
    return _Section(None)


def _section_by_sign(value: float, sections: tuple[_Section, ...]) -> _Section:
    """Without conditions, sections are for positive numbers, negative ones and zero."""
    index = 1 if value < 0 else 2 if value == 0 else 0
    return sections[index if index < len(sections) else 0]


@lru_cache(1024)
def _sections(code: str) -> tuple[_Section, ...]:
    return tuple(map(_section, _parts(code)[:3]))


@lru_cache(1024)
def _parts(code: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _section(tokens: list[str]) -> _Section:
    stated = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
    condition = (stated[1], float(stated[2])) if stated else None
    digits = [n for n, token in enumerate(tokens) if token.lower() in _PLACEHOLDERS]
    if not digits:
        marks = any(token[0] not in "[_" and token.strip('"\\* ') for token in tokens)
        return _Section(condition, _unit(tokens).strip(), has_digits=False, has_marks=marks)
    start, stop = digits[0], digits[-1] + 1
    before, body, after = tokens[:start], tokens[start:stop], tokens[stop:]
    # A comma that no digit follows divides by a thousand.
    bare = "".join(token for token in [*body, *after] if len(token) == 1)
    thousands = sum(map(len, re.findall(r"(?<=[0#?.]),++(?![0#?])", bare)))
    power = 2 * tokens.count("%") - 3 * thousands
    width = len(body) if set(body) == {"0"} else 0
    return _Section(condition, _unit(before), _unit(after), power, width)


def _unit(tokens: list[str]) -> str:
    """Words and signs beside the number, without padding, brackets or a currency's sign."""
    literals = (token for token in tokens if token[0] not in "[_*,.")
    text = "".join(token.removeprefix("\\").strip('"') for token in literals)
    return text.strip("()").lstrip("-+") if _UNIT.search(text) else ""
