"""A workbook or CSV file as one document, or as the rows under a header with named columns."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rag_opensearch.errors import InputError
from rag_opensearch.formats.acl_fields import refuse_stated
from rag_opensearch.formats.blocks import in_position
from rag_opensearch.formats.options import Columns, fold
from rag_opensearch.formats.parsed import (
    MAX_HEADING_LENGTH,
    Entry,
    Extracted,
    Notice,
    Outline,
    Parsed,
    Row,
)
from rag_opensearch.formats.sheets.layout import Book, Line, Sheet, Table, find_tables
from rag_opensearch.types import Failure, Place


@dataclass(frozen=True)
class Wanted:
    """The column names by which a header is found."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    one_table: bool = False
    """Whether to refuse a sheet where other rows might be read under this header."""
    stored_as: Columns | None = None
    """Given for rows that become documents, which leave out what the sheet hides."""


def parse_book(path: Path, book: Book, columns: Columns) -> Parsed:
    return chosen_rows(path, book, columns) if columns.named else _whole(book)


def chosen_rows(path: Path, book: Book, columns: Columns) -> list[Entry]:
    if columns.denials:
        check_blanks(book, columns.denials[0])
    unnamed = [role for role in ("id", "text", "title") if not getattr(columns, role)]
    wanted = Wanted(columns.named, unnamed, bool(columns.permissions), columns)
    entries = rows_under(path, book, wanted)
    named = {fold(name) for name in columns.named}
    rows = [entry for entry in entries if isinstance(entry, Row)]
    others = {name for name in {n for row in rows for n in row.fields} if fold(name) not in named}
    for row in rows:
        for name, text in row.fields.items():
            if name in others:
                refuse_stated(name, text)
    return entries


def rows_under(path: Path, book: Book, wanted: Wanted) -> list[Entry]:
    """List each sheet's rows. One with no wanted column is left out; one with some is refused."""
    sheets = [sheet for sheet in book.sheets if sheet.lines]
    headers = [_find_header(sheet, wanted.required) for sheet in sheets]
    telling = [*wanted.required, *(wanted.optional if wanted.one_table else ())]
    used = [any(_held(line, telling) for line in sheet.lines) for sheet in sheets]
    entries: list[Entry] = [Notice(notice) for notice in book.notices]
    for sheet, header, is_used in zip(sheets, headers, used, strict=True):
        if is_used or not any(used):
            try:
                entries += _rows(path, sheet, header, wanted)
            except InputError as error:
                raise InputError(
                    f"Sheet {sheet.name!r}: {error}" if sheet.name else error
                ) from None
        else:
            entries.append(
                Notice(f"The sheet {sheet.name!r} has no named column, and is left out.")
            )
    return entries


def check_blanks(book: Book, column: str) -> None:
    """Refuse a format that can lose cells, for a column where an empty one lifts a restriction."""
    if not book.sure_of_blanks:
        raise InputError(
            f"In this format, a merged cell or a formula's error in {column!r} could be read as "
            "empty. Save the file as .xlsx."
        )


def _find_header(sheet: Sheet, required: Sequence[str]) -> Line:
    """The first line that holds most of the names. A title may be one of them."""
    best, most = sheet.lines[0], (0, False)
    for line in sheet.lines:
        if (fit := (_held(line, required), len(line.own) > 1)) > most:
            best, most = line, fit
        if most == (len({*map(fold, required)}), True):
            break
    return best


def _held(line: Line, names: Collection[str]) -> int:
    return len(_folded(line) & {*map(fold, names)})


def _folded(line: Line) -> set[str]:
    return {fold(text) for text in line.cells.values()}


def _rows(path: Path, sheet: Sheet, header: Line, wanted: Wanted) -> Iterator[Entry]:
    names, folded = _names(header, wanted), _folded(header)
    above = sheet.lines[: sheet.lines.index(header)]
    if any(len(line.own) > 1 for line in above):
        yield Notice(f"The rows above the header, row {header.number}, are left out.")
    lines = sheet.lines[len(above) + 1 :]
    if wanted.one_table:
        _check_one_table(header, lines, wanted)
    for line in lines:
        cells = line.cells
        if fold(next(iter(cells.values()))) in folded and _folded(line) == folded:
            header, names = line, _names(line, wanted)
            continue
        if line.is_struck or (wanted.stored_as and line.is_hidden):
            continue
        in_sheet = f", sheet {sheet.name!r}" if sheet.name else ""
        source = f"{path}{in_sheet}, row {line.number}"
        if fault := _misfit(line, header) or _struck_grant(line, names, wanted.stored_as):
            yield Failure(source, fault)
            continue
        fields = {name: cells.get(column, "") for column, name in names.items()}
        unseen = dict.fromkeys(line.hidden | line.struck, "")
        shown = {at: text for at, text in line.formatted.items() if at not in unseen}
        # Words in a number's place hide it too.
        unseen |= {at: text for at, text in shown.items() if _is_in_place_of(cells[at], text)}
        if wanted.stored_as and unseen:
            fields = _without(_by_name(unseen, names), fields, wanted.stored_as)
        if fields:
            place = Place(0, sheet=sheet.name, row=line.number)
            yield Row(source, fields, place, of_table=True, shown=_by_name(shown, names))


def _struck_grant(line: Line, names: dict[int, str], columns: Columns | None) -> str | None:
    """Whoever struck a name out may think that its access has ended."""
    if not columns or not columns.grants:
        return None
    for column, text in line.cells.items():
        in_part = not re.match(r"-?\d", text) and text not in line.formatted.get(column, text)
        name = names.get(column, "")
        if (in_part or column in line.struck) and fold(name) in map(fold, columns.grants):
            return f"{name!r} is struck out, wholly or in part. Delete what no longer holds."
    return None


def _is_in_place_of(value: str, shown: str) -> bool:
    return bool(re.fullmatch(r"-?[\d.]+(E.\d+)?", value)) and not re.search(r"\d", shown)


def _by_name(cells: dict[int, str], names: dict[int, str]) -> dict[str, str]:
    return {names[column]: text for column, text in cells.items() if column in names}


def _without(hidden: dict[str, str], fields: dict[str, str], columns: Columns) -> dict[str, str]:
    """Replace unseen cells, but for the id and permissions. Empty if that leaves no text."""
    named = {*map(fold, columns.named)}
    kept = {*map(fold, (columns.id or "id", *columns.permissions))}
    texts = [name for name in fields if fold(name) in map(fold, columns.text or ["text"])]
    for name in hidden:
        if fold(name) not in named:
            refuse_stated(name, fields[name])
    shown = fields | {name: text for name, text in hidden.items() if fold(name) not in kept}
    lost = any(fields[name] for name in texts) and not any(shown[name] for name in texts)
    return {} if lost else shown


def _names(header: Line, wanted: Wanted) -> dict[int, str]:
    """Name each column. A name that is not wanted is numbered if it comes again."""
    cells = {column: " ".join(text.split()) for column, text in header.cells.items()}
    folded = [fold(name) for name in cells.values()]
    for name in (*wanted.required, *wanted.optional):
        if folded.count(fold(name)) > 1:
            raise InputError(f"Row {header.number} has the column {name!r} twice. Rename one.")
    for name in wanted.required:
        if fold(name) not in folded:
            seen = ", ".join(repr(each[:40]) for each in [*cells.values()][:20])
            raise InputError(
                f"There is no column {name!r}; row {header.number} has {seen}. Check the name."
            )
    return {
        column: name if folded.index(folded[n]) == n else f"{name} ({column + 1})"
        for n, (column, name) in enumerate(cells.items())
    }


def _check_one_table(header: Line, lines: Sequence[Line], wanted: Wanted) -> None:
    """Refuse a second header, under which a column may mean something else."""
    folded, required = _folded(header), {*map(fold, wanted.required)}
    later = [table.header[0] for table in find_tables([header, *lines])[0][1:] if table.header]
    if len(required) > 1:
        later += [line for line in lines if required <= _folded(line)]
    for line in later:
        if _folded(line) != folded:
            raise InputError(
                f"Row {line.number} seems to be a second header. Give each table a sheet or file "
                "of its own and one row of names, or remove the empty rows."
            )


def _misfit(line: Line, header: Line) -> str | None:
    if line.width != header.width:
        return (
            f"The row has {line.width} fields and the header {header.width}. Put a field that "
            "holds the separator in quotes, and keep the separators of empty fields."
        )
    if line.is_one_merged_cell:
        return "The row is one merged cell. If it is a note, move it above the header."
    # Exports often number their rows in a first column that has no name.
    if any(column > min(header.own) for column in line.own.keys() - header.cells.keys()):
        return "The row has a value in a column with no name. Move it, or name the column."
    return None


def _whole(book: Book) -> Extracted:
    outline, notices = Outline(), list(book.notices)
    for sheet in book.sheets:
        if sheet.name is not None:
            outline.sheet(sheet.name)
        tables, notes = find_tables(shown := sheet.shown)
        _refuse_permissions(shown, tables)
        if any(line.hidden for line in sheet.lines):  # Hiding a column does not lift it.
            _refuse_permissions(sheet.lines, find_tables(sheet.lines)[0])
        depth = 0
        for table in tables:
            above, header, rows = (
                [*map(Line.as_shown, part)] for part in (table.above, table.header, table.rows)
            )
            depth = _write_titles(outline, above, depth)
            if overlong := _write_rows(outline, Table(above, header, rows)):
                notices.append(
                    f"Rows with more fields than the header, such as row {overlong[0]}, are "
                    "stored without column names. Put a field that holds the separator in quotes."
                )
        for line in notes:
            _write_plain(outline, line.as_shown())
    return outline.extracted(notices=notices)


def _refuse_permissions(lines: Sequence[Line], tables: Sequence[Table]) -> None:
    for table in tables:
        names = table.names
        for name in names.values():
            refuse_stated(name)
        for line in table.rows:
            for column, text in line.own.items():
                refuse_stated(names.get(column, f"Column {column + 1}"), text)
    for line in (*_widest_so_far(lines), *(line for table in tables for line in table.header)):
        for text in line.own.values():
            refuse_stated(text)


def _widest_so_far(lines: Sequence[Line]) -> Iterator[Line]:
    """Yield each line that is wider than all before it: it may be a header taken for a row."""
    widest = 1
    for line in lines:
        if len(line.own) > widest:
            widest = len(line.own)
            yield line


def _write_titles(outline: Outline, lines: Sequence[Line], depth: int) -> int:
    """Write a table's titles in place of the innermost of the `depth` open headings."""
    titles = [line for line in lines if _is_title(*line.own.values()) and not line.struck][-3:]
    level = max(depth - len(titles), 0)
    for line in lines:
        if line in titles:
            outline.heading(level := level + 1, *line.own.values())
        else:
            _write_plain(outline, line)
    return level


def _is_title(text: str) -> bool:
    is_note = text.endswith(".") or text.startswith(("(", "*"))
    return len(text) <= MAX_HEADING_LENGTH and not is_note and any(map(str.isalnum, text))


def _write_rows(outline: Outline, table: Table) -> list[int]:
    """Write the rows, and return the numbers of those with more fields than the header."""
    names, overlong = table.names, []
    width = table.header[-1].width if table.header else None
    used = sorted({column for line in table.rows if len(line.own) > 1 for column in line.own})
    for line in table.rows or table.header:
        if line.is_struck:
            continue
        cells = {column: text for column, text in line.cells.items() if column not in line.struck}
        if width and max(cells) >= width:
            overlong.append(line.number)
        if not table.rows or line.is_one_merged_cell:
            _write_plain(outline, line)
        elif overlong[-1:] == [line.number] or (not names and len(cells) > 1):
            placed = in_position([cells.get(column, "") for column in sorted({*used, *cells})])
            outline.row([], placed, line.number)
        else:
            outline.row([names.get(column, "") for column in cells], [*cells.values()], line.number)
    return overlong


def _write_plain(outline: Outline, line: Line) -> None:
    cells = [text for column, text in line.own.items() if column not in line.struck]
    joint = " " if len(cells) == 2 and cells[0].endswith(":") else "; "
    outline.paragraph(joint.join(cells), line.number)
