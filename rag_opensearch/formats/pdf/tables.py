"""Tables in a PDF: found by their ruled lines, or else by the white space between columns."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, pairwise
from typing import Final, NamedTuple

from rag_opensearch.formats.blocks import heads_marks, in_position
from rag_opensearch.formats.pdf.layout import (
    ITEM_MARK,
    SECTION_NUMBER,
    Line,
    Span,
    Table,
    lines_of,
    merged,
    same_size,
    spans_of,
    usual_size,
)

_Extent = tuple[float, float]

# In ems.
_NARROWEST_GUTTER: Final = 0.4
_WIDEST_ROW_GAP: Final = 3.5
_WIDEST_LEADING: Final = 1.6
_MOST_COLUMNS: Final = 60
_LONGEST_SHORT_VALUE: Final = 12
_MARK: Final = re.compile(f"{ITEM_MARK}|{SECTION_NUMBER}|o")
_QUANTITY: Final = re.compile(r"\W{0,3}\d[-\d.,'/ ]*\W{0,3}")
_YEAR: Final = re.compile(r"(?:19|20)\d\d(?:[-/]\d{2,4})?")
_CURRENCY: Final = frozenset("$€£¥")

# In points. A double border is one rule.
_TOUCHING: Final = 3.5
# More than this is a drawing, and comparing its strokes in pairs would be slow.
_MOST_RULES: Final = 300

_Cells = dict[tuple[int, int], list[Span]]


class Rule(NamedTuple):
    """A ruled line. `at` is a horizontal one's y or a vertical one's x; the others run along it."""

    at: float
    start: float
    end: float

    def covers(self, point: float) -> bool:
        return self.start - _TOUCHING <= point <= self.end + _TOUCHING


def with_grids(
    spans: list[Span], level: Iterable[Rule], upright: Iterable[Rule], page: int
) -> list[Span]:
    """Replace the spans of each ruled table by one, which takes its place in reading order."""
    across, down = _joined(level), _joined(upright)
    if len(across) + len(down) > _MOST_RULES:
        return spans
    for grid in _grids(across, down):
        inside = [span for span in spans if grid.holds(span)]
        # The frames of a form's fields may touch too, but their labels stand outside.
        if any(span.filled for span in inside) and any(map(grid.is_beside, spans)):
            continue
        if inside and len(grid.xs) > 2 and (table := grid.table(inside, page)):
            middle = (grid.ys[0] + grid.ys[-1]) / 2
            whole = replace(merged(inside), baseline=middle, size=usual_size(inside), table=table)
            spans = [*(span for span in spans if not grid.holds(span)), whole]
    return spans


def tables_in(lines: Sequence[Line], page: int) -> Iterator[tuple[int, int, Table]]:
    """Yield each table that white space marks out, after the start and end of its lines."""
    start = 0
    while start < len(lines):
        if found := _under_groups(lines, start, page) or _table_at(lines, start, page):
            yield start, *found
            start = found[0]
        else:
            start += 1


def with_gaps_marked(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Mark a headerless table's empty cells. A drawing's labels line up too, with more gaps."""
    used = [any(column) for column in zip(*rows, strict=True)]
    kept = [[*compress(row, used)] for row in rows]
    dense = sum(bool(cell) for row in kept for cell in row) >= sum(used) * len(kept) * 2 / 3
    if sum(used) < 2 or not (dense or all(kept[0][1:])):
        return kept
    return [row if _is_indented(row) else in_position(row) for row in kept]


def _table_at(lines: Sequence[Line], start: int, page: int) -> tuple[int, Table] | None:
    end = _end(lines, start) if _has_cells(lines[start]) else start
    table = _table(lines[start:end], page) if end > start + 1 else None
    return (end, table) if table else None


def _under_groups(lines: Sequence[Line], start: int, page: int) -> tuple[int, Table] | None:
    """Find a table with "2025" and "2026" over "Plan, Actual, Plan, Actual", by what repeats."""
    if start + 2 >= len(lines):
        return None
    upper, lower = lines[start : start + 2]
    close = lower.baseline - upper.baseline < _WIDEST_ROW_GAP * lower.size
    if not (close and _has_cells(upper) and _groups([span.text for span in lower.spans])):
        return None
    if not (found := _table_at(lines, start + 1, page)):
        return None
    end, table = found
    names, columns = list(table.names), table.columns
    if not (groups := _groups(names)):
        return None
    labels = [[s for s in upper.spans if _is_over(s, group, columns)] for group in groups]
    if any(len(own) != 1 for own in labels):
        return None
    reaches = {label: group for [label], group in zip(labels, groups, strict=True)}
    for span in upper.spans:
        if not (reach := reaches.get(span) or _under(span, columns)):
            return None
        for column in reach:
            names[column] = f"{span.text} {names[column]}".strip()
    return end, replace(table, names=tuple(names))


def _groups(names: Sequence[str]) -> list[list[int]]:
    """The columns of each run of two or more names that comes again."""
    repeated = {name: count for name, count in Counter(names).items() if name and count > 1}
    columns = [column for column, name in enumerate(names) if name in repeated]
    if (size := len(repeated)) < 2 or len(set(repeated.values())) > 1:
        return []
    groups = [columns[first : first + size] for first in range(0, len(columns), size)]
    return groups if all(len({names[c] for c in group}) == size for group in groups) else []


def _is_over(span: Span, group: Sequence[int], columns: Sequence[_Extent]) -> bool:
    return columns[group[0]][0] <= (span.left + span.right) / 2 <= columns[group[-1]][1]


def _has_cells(line: Line) -> bool:
    first, *rest = line.spans
    if rest and _MARK.fullmatch(first.text) and rest[0].left - first.right < 2.5 * line.size:
        return len(rest) > 1 or bool(_QUANTITY.fullmatch(rest[0].text))
    return 0 < len(rest) < _MOST_COLUMNS


def _end(lines: Sequence[Line], start: int) -> int:
    """Find the table's end: it goes on while its lines leave the gutters open."""
    columns, end = _extents(lines[start].spans), start + 1
    for i in range(start + 1, len(lines)):
        line, above = lines[i], lines[i - 1]
        gap = (line.baseline - above.baseline) / line.size
        widened = _extents(line.spans, columns)
        bridges = any(sum(_overlap(a, b) > 0 for b in columns) > 1 for a in widened)
        # Cells can come so close that they are one span, but the others still line up.
        crowded = bridges and _has_cells(line) and len(widened) > max(2, len(columns) * 0.6)
        if gap > _WIDEST_ROW_GAP or line.size > above.size * 1.3 or (bridges and not crowded):
            break
        # Cells within what was one column are another table's, under a caption or a header.
        if len(line.spans) > len(widened) + 1 and end == start + 1:
            break
        columns = columns if crowded else widened
        wraps = end == i and gap < _WIDEST_LEADING and same_size(line.size, above.size)
        if _has_cells(line) or (wraps and (line.left > columns[0][1] or line.text[:1].islower())):
            end = i + 1
    return end


def _table(lines: Sequence[Line], page: int) -> Table | None:
    divided = [line for line in lines if _has_cells(line)]
    columns = _columns(divided)
    if len(divided) < 2 or len(columns) < 2:
        return None
    # Two lines of justified text can have wide spaces above each other.
    if len(divided) == 2 and max(b[0] - a[1] for a, b in pairwise(columns)) < lines[0].size * 1.2:
        return None
    # A caption or a heading over several columns is not the first row.
    straddling = [any(len(_under(span, columns)) > 1 for span in line.spans) for line in lines]
    if sum(straddling) * 2 >= len(lines):
        return None
    if straddling[0] and len(lines[0].spans) <= len(columns) * 0.6:
        return None
    cells = [_cells(line, columns) for line in lines]
    bounds = [0, *_row_starts(lines, cells), len(lines)]
    rows = tuple(
        tuple("\n".join(filter(None, parts)) for parts in zip(*cells[start:end], strict=True))
        for start, end in pairwise(bounds)
    )
    if len(rows) > 1 and _are_names(rows, lines[: bounds[1]], lines[bounds[1] :]):
        return Table(page, rows[0], rows[1:], tuple(columns))
    return Table(page, (), rows, tuple(columns))


def _columns(lines: Sequence[Line]) -> list[_Extent]:
    """Find the columns. The fullest lines decide; the others add only what bridges no gutter."""
    columns: list[_Extent] = []
    for line in sorted(lines, key=lambda line: -len(line.spans)):
        spans = [span for span in line.spans if span.text not in _CURRENCY]
        columns = _extents((s for s in spans if len(_under(s, columns)) < 2), columns)
    return columns


def _extents(spans: Iterable[Span], known: Sequence[_Extent] = ()) -> list[_Extent]:
    found = [(span.left, span.right, span.size * _NARROWEST_GUTTER) for span in spans]
    joined: list[_Extent] = []
    slack = min((each[2] for each in found), default=0)
    for left, right in sorted([*known, *(each[:2] for each in found)]):
        if joined and left < joined[-1][1] + slack:
            joined[-1] = joined[-1][0], max(joined[-1][1], right)
        else:
            joined.append((left, right))
    return joined


def _overlap(one: _Extent, other: _Extent) -> float:
    """How far two extents overlap. A negative number is the distance between them."""
    return min(one[1], other[1]) - max(one[0], other[0])


def _under(span: Span, columns: Sequence[_Extent]) -> list[int]:
    return [i for i, (left, right) in enumerate(columns) if left < span.right and span.left < right]


def _cells(line: Line, columns: Sequence[_Extent]) -> list[str]:
    cells: list[list[str]] = [[] for _ in columns]
    sign = ""
    for span in line.spans:
        # Accounts set the currency's sign far to the left of its amount.
        if span.text in _CURRENCY and span is not line.spans[-1] and not sign:
            sign = span.text
            continue
        if len(under := _under(span, columns)) == 1:
            cells[under[0]].append(sign + span.text)
        else:
            for text, left, right in span.words:
                overlaps = [_overlap((left, right), column) for column in columns]
                cells[overlaps.index(max(overlaps))].append(sign + text)
                sign = ""
        sign = ""
    return [" ".join(cell) for cell in cells]


def _row_starts(lines: Sequence[Line], cells: Sequence[Sequence[str]]) -> Iterator[int]:
    """The lines that begin a row, as against those that a cell wraps onto."""
    gaps = [(line.baseline - above.baseline) / line.size for above, line in pairwise(lines)]
    leading = min(max(min(gaps), 1.15) * 1.15, _WIDEST_LEADING)
    keyed = [
        gap
        for gap, own in zip(gaps, cells[1:], strict=True)
        if own[0] and any(own[1:]) and not any(cell[:1].islower() for cell in own)
    ]
    # Where rows have room between them, a close line is a wrap even if it has a first cell.
    padded = sum(gap > leading for gap in keyed) > max(len(keyed) / 2, 1)
    row = list(cells[0])
    for i, (gap, own) in enumerate(zip(gaps, cells[1:], strict=True), 1):
        pairs = list(zip(row, own, strict=True))
        stacked = any(_QUANTITY.fullmatch(a) and _QUANTITY.fullmatch(b) for a, b in pairs)
        wraps = own[0][:1].islower() and row[0][:1].isupper()
        wraps = wraps and (not all(own) or all(cell[0].islower() for cell in own))
        # The first row may be the columns' names, whatever the case of what follows.
        wraps = wraps and (i > 1 or not all(own) or lines[0].text.count(" ") > 3 * len(own))
        restyled = lines[i - 1].bold and not lines[i].bold
        keys = bool(own[0] and row[0]) and not wraps and not padded
        if gap > leading or stacked or restyled or keys:
            yield i
            row = list(own)
        else:
            row = [old or new for old, new in pairs]


def _is_indented(row: Sequence[str]) -> bool:
    """True if an empty first column is only an indent, as in a table of contents."""
    return all(row[1:]) and len(row[1]) > _LONGEST_SHORT_VALUE


def _are_names(rows: Sequence[Sequence[str]], head: Sequence[Line], body: Sequence[Line]) -> bool:
    """True only on evidence, as a row of data taken for names would mislabel all the others."""
    names = rows[0]
    if any(span.filled for span in spans_of(head)):
        return False
    if len(rows) == 2 and all(span.filled for span in spans_of(body)):
        return True
    if any(_QUANTITY.fullmatch(name) and not _YEAR.fullmatch(name) for name in names):
        return False
    if all(line.bold for line in head) and not all(line.bold for line in body):
        return True
    if not any(same_size(head[0].size, span.size) for span in spans_of(body)):
        return True
    if heads_marks(names, rows[1:]):
        return True
    for name, *values in zip(*rows, strict=True):
        filled = [value for value in values if value]
        counted = [value for value in filled if any(map(str.isdigit, value))]
        if name and filled and len(counted) >= 0.8 * len(filled):
            years = _YEAR.fullmatch(name) and not any(map(_YEAR.fullmatch, filled))
            if years or (not any(map(str.isdigit, name)) and len(filled) * len(names) > 2):
                return True
    return False


class _Grid:
    def __init__(self, across: Sequence[Rule], down: Sequence[Rule]) -> None:
        self.xs, self._down = _edges(down, across)
        self.ys, self._across = _edges(across, down)

    def holds(self, span: Span) -> bool:
        return (
            not span.table
            and self.xs[0] < (span.left + span.right) / 2 < self.xs[-1]
            and self.ys[0] < span.baseline < self.ys[-1]
        )

    def is_beside(self, span: Span) -> bool:
        return span.right < self.xs[0] and self.ys[0] < span.baseline < self.ys[-1]

    def table(self, spans: Sequence[Span], page: int) -> Table | None:
        cells = self._cells(spans)
        texts = {at: [line.text for line in lines_of(own)] for at, own in cells.items()}
        used, columns = sorted({row for row, _ in cells}), range(len(self.xs) - 1)
        if len({column for _, column in cells}) < (2 if len(used) > 1 else 3) or _hides_rows(texts):
            return None

        def said(row: int, column: int) -> str:
            return "\n".join(texts.get(self._origin(row, column), ()))

        # A cell merged downward holds for each of its rows; one merged across is said once.
        rows = [
            tuple(said(row, c) if self._origin(row, c)[1] == c else "" for c in columns)
            for row in used
        ]
        extents = tuple((self.xs[c], self.xs[c + 1]) for c in columns)
        # A first row that is one cell is the table's caption.
        first = int(len(used) > 1 and len({self._origin(used[0], c) for c in columns}) == 1)
        grouped = len({self._origin(used[first], c) for c in columns}) < len(columns)
        end = first + 1 + grouped
        if end < len(used):
            tiers = ([said(row, c) for row in used[first:end]] for c in columns)
            names = tuple(" ".join(filter(None, dict.fromkeys(tier))) for tier in tiers)
            head, body = (
                lines_of(span for at, own in cells.items() if at[0] in part for span in own)
                for part in (used[first:end], used[end:])
            )
            if _are_names([names, *rows[end:]], head, body):
                caption = "".join(rows[0]) if first else ""
                return Table(page, names, tuple(rows[end:]), extents, caption)
        return Table(page, (), tuple(rows), extents)

    def _cells(self, spans: Sequence[Span]) -> _Cells:
        cells: _Cells = defaultdict(list)
        for span in spans:
            row = max(bisect_right(self.ys, span.baseline - span.size / 4) - 1, 0)
            parts = defaultdict(list)
            for word in span.words:
                column = bisect_right(self.xs, (word.left + word.right) / 2, 1, len(self.xs) - 1)
                parts[self._origin(row, column - 1)].append(word.text)
            for at, words in parts.items():
                cells[at].append(replace(span, text=" ".join(words)) if len(parts) > 1 else span)
        return cells

    def _origin(self, row: int, column: int) -> tuple[int, int]:
        """Where the merged cell starts that this one is part of."""
        y = (self.ys[row] + self.ys[row + 1]) / 2
        while column and not any(rule.covers(y) for rule in self._down[column]):
            column -= 1
        x = (self.xs[column] + self.xs[column + 1]) / 2
        while row and not any(rule.covers(x) for rule in self._across[row]):
            row -= 1
        return row, column


def _hides_rows(texts: dict[tuple[int, int], list[str]]) -> bool:
    """True if cells hold many rows: some tables rule only their columns, and frames hold pages."""
    if any(sum(bool(_QUANTITY.fullmatch(line)) for line in own) > 2 for own in texts.values()):
        return True
    heights = defaultdict(list)
    for (row, _), own in texts.items():
        heights[row].append(len(own))
    tallest = max(heights.values(), key=max)
    most = max(tallest) > 0.6 * sum(map(max, heights.values()))
    return most and max(tallest) > 3 and min(tallest) > 0.7 * max(tallest)


def _joined(pieces: Iterable[Rule]) -> list[Rule]:
    """Join the pieces of each rule, as borders are often drawn a cell at a time."""
    rules: list[Rule] = []
    for group in _in_line(pieces):
        first = len(rules)
        for piece in sorted(group, key=lambda each: each.start):
            if len(rules) > first and rules[-1].covers(piece.start):
                rules[-1] = rules[-1]._replace(end=max(rules[-1].end, piece.end))
            else:
                rules.append(piece)
    return [rule for rule in rules if rule.end - rule.start > 2 * _TOUCHING]


def _in_line(rules: Iterable[Rule]) -> list[list[Rule]]:
    groups: list[list[Rule]] = []
    for rule in sorted(rules):
        if groups and rule.at - groups[-1][0].at <= _TOUCHING:
            groups[-1].append(rule)
        else:
            groups.append([rule])
    return groups


def _grids(across: Sequence[Rule], down: Sequence[Rule]) -> Iterator[_Grid]:
    """Each set of rules that touch one another."""
    sets: list[tuple[set[Rule], list[Rule]]] = []
    for rule in down:
        met = {other for other in across if rule.covers(other.at) and other.covers(rule.at)}
        linked = [each for each in sets if each[0] & met]
        sets = [each for each in sets if not each[0] & met]
        uprights = [rule, *(other for each in linked for other in each[1])]
        sets.append((met.union(*(each[0] for each in linked)), uprights))
    return (_Grid(list(level), upright) for level, upright in sets if len(level) > 1)


def _edges(rules: Sequence[Rule], others: Sequence[Rule]) -> tuple[list[float], list[list[Rule]]]:
    """The grid's edges, and the rules on each. An open side ends where the other rules do."""
    ends = min(other.start for other in others), max(other.end for other in others)
    groups = _in_line([*rules, *(Rule(end, 0, 0) for end in ends)])
    return [group[0].at for group in groups], groups
