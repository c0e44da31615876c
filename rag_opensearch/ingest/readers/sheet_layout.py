"""Tells a sheet's titles, headers and rows apart, by the shape of their cells."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Final

from rag_opensearch.ingest.readers.sheets import Line

_MAX_LEVELS: Final = 3
_RECENT_ROWS: Final = 200
_FIGURE: Final = re.compile(r"[-+\u2212($€£¥ ]*\d[\d.,:/'\u2019\s-]*([eE][-+]\d+)?[%)$€£¥ ]*")
_YEAR: Final = re.compile(r"(19|20)\d\d")
_PERIOD: Final = re.compile(r"(19|20)\d\d([-/]\d\d?){0,2}|\d\d?[./-]\d\d?[./-](19|20)\d\d")
_NO_VALUE: Final = re.compile(
    r"\W*|n[./]?a\.?|tb[acd]|none|null|nan|unknown|#.*[!?A]", re.IGNORECASE
)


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
            tables.append(Table(loose, header := _header(line, ahead)))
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
    levels = [line]
    for lower, below in zip(ahead[: _MAX_LEVELS - 1], [*ahead[1:], None], strict=False):
        upper = levels[-1]
        divided = lower.own.keys() - upper.own.keys()
        if not (below and divided and lower.number == upper.number + 1 and _could_name(lower)):
            break
        spanned = {column for column, text in upper.merged.items() if text in upper.own.values()}
        if not (divided & spanned or _labels_figures(lower, below)):
            break
        levels.append(lower)
    return levels


def _begins_table(table: Table, loose: Sequence[Line], line: Line, ahead: Sequence[Line]) -> bool:
    """An empty row alone does not end a table."""
    last = (table.rows or table.header)[-1]
    gap = line.number - last.number > len(loose) + 1
    if table.header and line.own == table.header[0].own:
        return True
    if not ((gap or loose or not table.header) and ahead and (header := _header(line, ahead))):
        return False
    below = ahead[len(header) - 1]
    if not table.header:
        return gap or len(line.own) > len(last.own)
    if gap and len(line.own) > len(names := table.names) and below.own.keys() - names.keys():
        return True
    if not table.rows or _is_like_the_rows(line, table.rows[-_RECENT_ROWS:]):
        return False
    if not gap and line.own.keys() == table.names.keys():
        return False
    if _labels_figures(header[-1], below) or _labels_figures(line, last):
        return len(header) > 1 or bool(loose) or _capitals(line) >= _capitals(table.header[-1])
    # Where the first row is a label too, such labels divide one table into sections.
    titled = gap and bool(loose) and len(table.rows[0].own) > 1
    return titled and not any(map(_FIGURE.fullmatch, line.own.values()))


def _is_like_the_rows(line: Line, rows: Sequence[Line]) -> bool:
    """Whether one of its words is already a value in that column."""
    words = [(column, text) for column, text in line.own.items() if not _FIGURE.fullmatch(text)]
    return any(row.own.get(column) == text for row in rows for column, text in words)


def _could_name(line: Line) -> bool:
    return all(_PERIOD.fullmatch(text) or not _FIGURE.fullmatch(text) for text in line.own.values())


def _is_label_and_value(line: Line) -> bool:
    """As in "Exported: | 2026-01-31"."""
    first, *rest = line.own.values()
    if len(rest) != 1 or rest[0].endswith(":"):
        return False
    return first.endswith(":") or bool(_PERIOD.fullmatch(rest[0]) and not _YEAR.fullmatch(rest[0]))


def _labels_figures(line: Line, other: Line) -> bool:
    """Whether it has words, or a run of years, in all its columns where `other` has figures."""
    figured = [column for column, text in other.own.items() if _FIGURE.fullmatch(text)]
    labels = [line.own[column] for column in figured if column in line.own]
    years = [int(label) for label in labels if _YEAR.fullmatch(label)]
    is_run = {abs(a - b) for a, b in pairwise(years)} == {1} and not _could_name(other)
    words = [
        label for label in labels if not (_FIGURE.fullmatch(label) or _NO_VALUE.fullmatch(label))
    ]
    return bool(labels) and len(words) + (len(years) if is_run else 0) == len(labels)


def _capitals(line: Line) -> bool:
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
