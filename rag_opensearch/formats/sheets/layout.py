"""A sheet as rows of text, and its tables: titles, headers and rows, told apart by shape."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Final

_MAX_LEVELS: Final = 3
_RECENT_ROWS: Final = 200
_CURRENCY: Final = (
    r"[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CNY|INR|[AC][AU]D|[DNS][EKO]K|PLN|kr|zł"
)
_FIGURE: Final = re.compile(
    rf"(?:[-+\u2212( ]|{_CURRENCY})*\d[\d.,:/'\u2019\s-]*([eE][-+]\d+)?(?:[%) ]|{_CURRENCY})*"
)
_YEAR: Final = re.compile(r"(19|20)\d\d")
_PERIOD: Final = re.compile(
    r"(19|20)\d\d([-/]\d\d?){0,2}|(\d\d?[./-]\d\d?[./-]|(\d\d?|(19|20)\d\d)[-/])(19|20)\d\d"
    r"|\d\d?/\d\d?/\d\d"
)
_NEAR_YEARS: Final = 10
_NO_VALUE: Final = re.compile(
    r"\W*|n[./]?a\.?|tb[acd]|none|null|nan|unknown|#.*[!?A]", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Line:
    """A row that is not empty. Cells are keyed by column, from 0, and empty ones are left out."""

    number: int
    """From 1, as a spreadsheet shows it."""
    own: Mapping[int, str]
    merged: Mapping[int, str] = field(default_factory=dict)
    """The cells that a merged cell covers, with its text."""
    width: int | None = None
    """How many fields a CSV row has."""
    struck: frozenset[int] = frozenset()
    """The columns whose cells are struck out."""
    hidden: frozenset[int] = frozenset()
    """The columns whose cells the sheet does not show. They may still restrict their row."""
    skipped: int = 0
    """How many hidden lines above it were left out."""
    formatted: Mapping[int, str] = field(default_factory=dict)
    """What its cells show, where that is not their plain value: `£1,410` for `1410`."""

    def as_shown(self) -> "Line":
        own, merged = (
            {column: self.formatted.get(column, text) for column, text in cells.items()}
            for cells in (self.own, self.merged)
        )
        return replace(self, own=own, merged=merged)

    @property
    def position(self) -> int:
        """Its number among the rows that are shown, as a hidden row leaves no gap."""
        return self.number - self.skipped

    @property
    def is_hidden(self) -> bool:
        return self.hidden.issuperset(self.own) and self.hidden.issuperset(self.merged)

    @property
    def is_struck(self) -> bool:
        return self.struck.issuperset(self.own)

    @property
    def cells(self) -> dict[int, str]:
        return dict(sorted({**self.own, **self.merged}.items()))

    @property
    def is_one_merged_cell(self) -> bool:
        return bool(self.merged) and len(self.own) == len({*self.cells.values()}) == 1


@dataclass(frozen=True)
class Sheet:
    name: str | None
    lines: Sequence[Line]

    @property
    def shown(self) -> list[Line]:
        """The lines as a person who opens the sheet sees them."""
        lines: list[Line] = []
        for count, line in enumerate(self.lines):
            if line.is_hidden:
                continue
            if line.hidden or count > len(lines):
                own, merged = (
                    {column: text for column, text in cells.items() if column not in line.hidden}
                    for cells in (line.own, line.merged)
                )
                # A merged cell still shows its text when its first column is hidden.
                own = own or {(first := min(merged)): merged.pop(first)}
                line = replace(line, own=own, merged=merged, skipped=count - len(lines))
            lines.append(line)
        return lines


@dataclass(frozen=True)
class Book:
    sheets: Sequence[Sheet]
    notices: Sequence[str] = ()
    sure_of_blanks: bool = True
    """False where a merged cell or a formula's error can read as an empty cell."""


@dataclass
class Table:
    above: list[Line]
    """Lines of one cell: its titles, or notes on the table before."""
    header: list[Line]
    rows: list[Line] = field(default_factory=list)

    @property
    def names(self) -> dict[int, str]:
        levels = [_spread(upper, lower) for upper, lower in pairwise(self.header)]
        levels += [line.cells for line in self.header[-1:]]
        return {
            column: " ".join(dict.fromkeys(level[column] for level in levels if column in level))
            for column in sorted({column for level in levels for column in level})
        }


def find_tables(lines: Sequence[Line]) -> tuple[list[Table], list[Line]]:
    """The tables, and the lines of one cell that follow the last."""
    tables: list[Table] = []
    loose: list[Line] = []
    position = 0
    while position < len(lines):
        line, ahead = lines[position], lines[position + 1 : position + _MAX_LEVELS + 2]
        if _stands_alone(line, ahead):
            loose.append(line)
            position += 1
            continue
        if not tables or _begins_table(tables[-1], loose, line, ahead):
            header = [] if tables and _may_be_a_value(line, tables[-1]) else _header(line, ahead)
            tables.append(Table(loose, header))
        else:
            tables[-1].rows += loose
            header = []
        if not header:
            tables[-1].rows.append(line)
        loose, position = [], position + max(len(header), 1)
    return tables, loose


def _stands_alone(line: Line, ahead: Sequence[Line]) -> bool:
    if len(line.own) > 1:
        return False
    [(column, text)] = line.own.items()
    if any(other != text for other in line.merged.values()):
        return False
    # Merged over only the later columns, it is the upper level of a header.
    return not (line.merged and ahead and min(ahead[0].own) < column and len(ahead[0].own) > 1)


def _header(line: Line, ahead: Sequence[Line]) -> list[Line]:
    if not _could_name(line) or _is_label_and_value(line):
        return []
    # In a CSV file, rows with more fields than their header are told of.
    if _is_too_narrow(line, ahead) and (line.width == ahead[0].width or _is_title(line, ahead)):
        return []
    levels = [line]
    for lower, below in zip(ahead[: _MAX_LEVELS - 1], [*ahead[1:], None], strict=False):
        upper = levels[-1]
        divided = lower.own.keys() - upper.own.keys()
        if not (below and divided and lower.position == upper.position + 1 and _could_name(lower)):
            break
        spanned = {column for column, text in upper.merged.items() if text in upper.own.values()}
        # Under an empty corner, any row has a cell that the header lacks.
        is_level = max(divided) > min(upper.own) or _has_only_periods(lower, upper.own.keys())
        if not (divided & spanned or (is_level and _labels_figures(lower, below))):
            break
        levels.append(lower)
    return levels


def _is_too_narrow(line: Line, ahead: Sequence[Line]) -> bool:
    """True if it leaves unnamed a column that all the next lines fill, and groups none."""
    if len(ahead) < 2 or line.merged or ahead[0].position != line.position + 1:
        return False
    lower = ahead[0]
    unnamed = {column for column in lower.own.keys() - line.own.keys() if column > min(line.own)}
    return (
        len(line.own) <= max(2, len(lower.own) / 2)
        and min(line.own) <= min(lower.own)
        and line.own.keys() <= lower.own.keys()
        and len({*lower.own.values()}) == len(lower.own)
        and _could_name(lower)
        and bool(unnamed)
        and all(unnamed & each.own.keys() for each in ahead[1:3])
    )


def _is_title(line: Line, ahead: Sequence[Line]) -> bool:
    """True if a narrow line is a title over the real header. In doubt, neither is a header."""
    lower, *rows = ahead
    if _is_like_the_rows(lower, rows) or _is_capitalised(lower) < _is_capitalised(line):
        return False
    wordy = _most_words(line) > max(_most_words(lower), 2)
    return wordy or _labels_figures(lower, rows[0])


def _most_words(line: Line) -> int:
    return max(len(text.split()) for text in line.own.values())


def _has_only_periods(line: Line, columns: Iterable[int]) -> bool:
    return all(_PERIOD.fullmatch(line.own.get(column, "")) for column in columns)


def _begins_table(table: Table, loose: Sequence[Line], line: Line, ahead: Sequence[Line]) -> bool:
    """True if `line` starts another table. An empty row alone does not end one."""
    last = (table.rows or table.header)[-1]
    gap = line.position - last.position > len(loose) + 1
    if table.header and line.own == table.header[0].own:
        return True
    if table.header and table.rows and ahead and _names_anew(table, loose, gap, line, ahead):
        return True
    wider = len(line.own) > max(len(each.cells) for each in table.header or [last])
    if not ((gap or loose or wider) and ahead and (header := _header(line, ahead))):
        return False
    below = ahead[len(header) - 1]
    if not table.header:
        return gap or (wider and not _could_be_under_header(last, [line, *ahead]))
    outgrown = len(line.own) > len(names := table.names) and below.own.keys() - names.keys()
    if outgrown and (gap or _is_preamble(table, header[-1], below)):
        return True
    if not (gap or loose):
        return False
    if not table.rows or _is_like_the_rows(line, table.rows[-_RECENT_ROWS:]):
        return False
    if not gap and line.own.keys() == table.names.keys():
        return False
    if _labels_figures(header[-1], below) or _labels_figures(line, last):
        return (
            len(header) > 1
            or bool(loose)
            or _is_capitalised(line) >= _is_capitalised(table.header[-1])
        )
    # Where the first row is a label too, such labels divide one table into sections.
    titled = gap and bool(loose) and len(table.rows[0].own) > 1
    return titled and not any(map(_FIGURE.fullmatch, line.own.values()))


def _may_be_a_value(line: Line, before: Table) -> bool:
    """Under "Item | Value", "Founded | 2026" may be a header or one more row."""
    (_, label), *rest = line.own.items()
    if len(rest) != 1 or not _YEAR.fullmatch(rest[0][1]) or _PERIOD.fullmatch(label):
        return False
    names = before.names
    is_new = names.keys() == line.own.keys() and label not in names.values()
    return is_new and not _YEAR.search(names[rest[0][0]])


def _is_preamble(table: Table, header: Line, below: Line) -> bool:
    """True for a few pairs such as "Author | Bo" right above a wider table."""
    return (
        0 < len(table.rows) < _MAX_LEVELS
        and all(max(line.own) < max(header.own) for line in (*table.header, *table.rows))
        and _is_capitalised(header) >= _is_capitalised(table.header[-1])
        and _labels_figures(header, below)
    )


def _could_be_under_header(above: Line, lines: Sequence[Line]) -> bool:
    could_head = _could_name(above) and not _is_label_and_value(above)
    return could_head and _is_too_narrow(above, lines) and not _is_title(above, lines)


def _names_anew(
    table: Table, loose: Sequence[Line], gap: bool, line: Line, ahead: Sequence[Line]
) -> bool:
    """True if it has the header's own first word, other periods, or a title in a few cells."""
    column, text = next(iter(line.own.items()))
    same_corner = any(level.own.get(column) == text for level in table.header)
    if not (same_corner or gap or loose):
        return False
    rows = table.rows[-_RECENT_ROWS:]
    if _is_like_the_rows(line, rows):
        return False
    periods = [at for at, cell in line.own.items() if _PERIOD.fullmatch(cell)]
    if same_corner and not _FIGURE.fullmatch(text):
        return bool(gap or loose or periods or _labels_figures(line, ahead[0]))
    if not _could_name(line):
        return False
    if gap and _is_too_narrow(line, ahead) and _labels_figures(ahead[0], ahead[1]):
        return _is_capitalised(ahead[0]) and not _is_like_the_rows(ahead[0], rows)
    # Where the first row is a label too, such labels divide one table into sections.
    titled = gap and bool(loose) and len(table.rows[0].own) > 1
    names = table.names
    return bool(periods) and all(
        _is_period_over(line.own[at], names.get(at, ""), _values(at, [*rows, ahead[0]]), titled)
        for at in periods
    )


def _values(column: int, rows: Sequence[Line]) -> list[str]:
    return [row.own[column] for row in rows if column in row.own]


def _is_period_over(period: str, name: str, values: Sequence[str], titled: bool) -> bool:
    """True if `period` names the column that was `name`, and is not one more of its values."""
    figures = [value for value in values if _FIGURE.fullmatch(value)]
    if not _YEAR.fullmatch(period):
        dated = any(_PERIOD.fullmatch(v) and not _YEAR.fullmatch(v) for v in values)
        return bool(figures or _PERIOD.fullmatch(name)) and not dated
    # 2026 may be an amount.
    if year := _YEAR.search(name):
        near = abs(int(year[0]) - int(period)) <= _NEAR_YEARS
        return near and (titled or not any(map(_YEAR.fullmatch, figures)))
    alike = any(len(figure) in (3, 4) and figure.isdigit() for figure in figures)
    return titled and bool(figures) and not alike


def _is_like_the_rows(line: Line, rows: Sequence[Line]) -> bool:
    """True if one of its words is already a value in that column."""
    words = [(column, text) for column, text in line.own.items() if not _FIGURE.fullmatch(text)]
    return any(row.own.get(column) == text for row in rows for column, text in words)


def _could_name(line: Line) -> bool:
    return all(_PERIOD.fullmatch(text) or not _FIGURE.fullmatch(text) for text in line.own.values())


def _is_label_and_value(line: Line) -> bool:
    """True for a pair such as "Exported: | 2026-01-31"."""
    first, *rest = line.own.values()
    if len(rest) != 1 or rest[0].endswith(":") or _PERIOD.fullmatch(first):
        return False
    return first.endswith(":") or bool(_PERIOD.fullmatch(rest[0]) and not _YEAR.fullmatch(rest[0]))


def _labels_figures(line: Line, other: Line) -> bool:
    """True if it has words, or a run of years, in all its columns where `other` has figures."""
    figured = [column for column, text in other.own.items() if _FIGURE.fullmatch(text)]
    labels = [line.own[column] for column in figured if column in line.own]
    years = [int(label) for label in labels if _YEAR.fullmatch(label)]
    is_run = {abs(a - b) for a, b in pairwise(years)} == {1} and not _could_name(other)
    words = [
        label for label in labels if not (_FIGURE.fullmatch(label) or _NO_VALUE.fullmatch(label))
    ]
    return bool(labels) and len(words) + (len(years) if is_run else 0) == len(labels)


def _is_capitalised(line: Line) -> bool:
    return not any(text[0].islower() for text in line.own.values())


def _spread(upper: Line, lower: Line) -> Mapping[int, str]:
    """The upper level's label for each column. Unless merged, it stands at one end of its span."""
    if upper.merged:
        return upper.cells
    columns, labels = sorted(lower.own), dict(upper.own)
    has_corner = min(upper.own) < columns[0]
    label = None
    if has_corner and columns[0] not in labels and columns[-1] in labels:
        columns.reverse()
    for column in columns:
        if label := upper.own.get(column, label):
            labels[column] = label
    return labels
