"""Tables whose cells are ruled off. Rules tell cells apart where white space is too narrow."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from rag_opensearch.ingest.readers.pdf.layout import Span, Table, lines_of, usual_size
from rag_opensearch.ingest.readers.pdf.tables import QUANTITY, are_names

# In points. A double border is one rule.
_TOUCHING: Final = 3.5
# More than this is a drawing, and comparing its strokes in pairs would be slow.
_MOST_RULES: Final = 300

_Cells = dict[tuple[int, int], list[Span]]


class Rule(NamedTuple):
    """`at` is the y of a level rule or the x of an upright one. The others run along it."""

    at: float
    start: float
    end: float

    def covers(self, point: float) -> bool:
        return self.start - _TOUCHING <= point <= self.end + _TOUCHING


def with_grids(
    spans: list[Span], level: Iterable[Rule], upright: Iterable[Rule], page: int
) -> list[Span]:
    """One span stands in for all those of a table, and so finds its place in reading order."""
    across, down = _joined(level), _joined(upright)
    if len(across) + len(down) > _MOST_RULES:
        return spans
    for grid in _grids(across, down):
        inside = [span for span in spans if grid.holds(span)]
        if inside and len(grid.xs) > 2 and (table := grid.table(inside, page)):
            whole = replace(
                inside[0],
                text=" ".join(span.text for span in inside),
                left=min(span.left for span in inside),
                right=max(span.right for span in inside),
                baseline=(grid.ys[0] + grid.ys[-1]) / 2,
                size=usual_size(inside),
                table=table,
            )
            spans = [*(span for span in spans if not grid.holds(span)), whole]
    return spans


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
            if are_names([names, *rows[end:]], head, body):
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
    """Some tables rule off only their columns and their head, and a frame may hold a page."""
    if any(sum(bool(QUANTITY.fullmatch(line)) for line in own) > 2 for own in texts.values()):
        return True
    heights = defaultdict(list)
    for (row, _), own in texts.items():
        heights[row].append(len(own))
    tallest = max(heights.values(), key=max)
    most = max(tallest) > 0.6 * sum(map(max, heights.values()))
    return most and max(tallest) > 3 and min(tallest) > 0.7 * max(tallest)


def _joined(pieces: Iterable[Rule]) -> list[Rule]:
    """Borders are often drawn a cell at a time."""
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
    """With the rules on each. A table that is open at a side ends where the others do."""
    ends = min(other.start for other in others), max(other.end for other in others)
    groups = _in_line([*rules, *(Rule(end, 0, 0) for end in ends)])
    return [group[0].at for group in groups], groups
