"""Reading order: cuts a page at the gutters between columns of prose, but not through tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median
from typing import Final

from rag_opensearch.ingest.readers.pdf.layout import Line, Span, lines_of, spans_of, usual_size

# In ems.
_NARROWEST_GUTTER: Final = 0.6
_NARROWEST_COLUMN: Final = 9
_BAND_GAP: Final = 3.5
# These bound the work on a page that is a map or a chart.
_MOST_GUTTERS: Final = 12
_MOST_CUTS: Final = 12


def columns_of(lines: Sequence[Line], cuts: int = _MOST_CUTS) -> Iterator[Sequence[Line]]:
    """Stretches of the page that each read from top to bottom, in the order to read them."""
    em = usual_size(lines)
    for start, end, x in _gutters(lines, em) if cuts else ():
        left, right = _sides(lines[start:end], x)
        if _are_columns(left, right, em):
            for part in lines[:start], lines_of(left), lines_of(right), lines[end:]:
                yield from columns_of(part, cuts - 1)
            return
    if lines:
        yield lines


def _gutters(lines: Sequence[Line], em: float) -> list[tuple[int, int, float]]:
    """Each run of lines that leaves some x blank, with that x: the tallest and widest first."""
    margin = min((line.left for line in lines), default=0)
    starts: Counter[int] = Counter()
    for span in spans_of(lines):
        if span.left > margin + _NARROWEST_COLUMN * em:
            starts[round(span.left)] += len(span.text)
    found = []
    for edge, _ in starts.most_common(_MOST_GUTTERS):
        x = edge - em * _NARROWEST_GUTTER * 0.75
        for start, end in _blank_runs(lines, x, em):
            left, right = _sides(lines[start:end], x)
            if left and right:
                width = min(span.left for span in right) - max(span.right for span in left)
                if width >= em * _NARROWEST_GUTTER:
                    found.append((end - start, width, start, end, x))
    return [(start, end, x) for _, _, start, end, x in sorted(found, reverse=True)]


def _blank_runs(lines: Sequence[Line], x: float, em: float) -> Iterator[tuple[int, int]]:
    crossed = [any(span.left < x < span.right for span in line.spans) for line in lines]
    for is_crossed, group in groupby(range(len(lines)), crossed.__getitem__):
        run = list(group)
        if is_crossed or len(run) < 3:
            continue
        start, end = run[0], run[-1] + 1
        gaps = {i: lines[i].baseline - lines[i - 1].baseline for i in run[1:]}
        # The heading of what follows the columns is too short to cross the gutter.
        if end < len(lines) and lines[end - 1].right < x and gaps[end - 1] > 1.8 * em:
            end -= 1
        # White space across both columns, as for a figure, starts them anew,
        # unless the file itself draws one whole column and then the other.
        bands = [
            i
            for i in range(start + 1, end)
            if gaps[i] > _BAND_GAP * em and not any(s.table for s in spans_of(lines[i - 1 : i + 1]))
        ]
        if bands and _crossings(*_sides(lines[start:end], x)) == 1:
            bands = []
        yield from pairwise([start, *bands, end])


def _sides(lines: Sequence[Line], x: float) -> tuple[list[Span], list[Span]]:
    spans = spans_of(lines)
    return [span for span in spans if span.left < x], [span for span in spans if span.left >= x]


def _crossings(left: Sequence[Span], right: Sequence[Span]) -> int:
    """How often drawing changes sides. Programs draw a table by rows, and prose by columns."""
    turns = sorted([(span.drawn, 0) for span in left] + [(span.drawn, 1) for span in right])
    return sum(one[1] != other[1] for one, other in pairwise(turns))


def _are_columns(left: Sequence[Span], right: Sequence[Span], em: float) -> bool:
    prose = [_is_prose(side) for side in (left, right)]
    widths = (max(s.right for s in side) - min(s.left for s in side) for side in (left, right))
    if not any(prose) or min(widths) < _NARROWEST_COLUMN * em:
        return False
    ours, theirs = lines_of(left), lines_of(right)
    if _one_line_rows(ours, theirs):
        return False
    if _crossings(left, right) <= 2:
        return all(prose) or not _start_together(ours, theirs)
    return all(prose) and not _start_together(ours, theirs)


def _is_prose(spans: Sequence[Span]) -> bool:
    long = [span for span in spans if span.right - span.left >= _NARROWEST_COLUMN * span.size]
    return len(long) >= 3 and sum(len(s.text) for s in long) > sum(len(s.text) for s in spans) / 2


def _one_line_rows(ours: Sequence[Line], theirs: Sequence[Line]) -> bool:
    """Wrapped prose has lines that start in the middle of a sentence."""
    return all(_beside(line, ours) for line in theirs) and (
        len(theirs) * 2 > len(ours)
        and any(all(map(_starts_afresh, side)) for side in (ours, theirs))
    )


def _start_together(ours: Sequence[Line], theirs: Sequence[Line]) -> bool:
    """The cells of a row start level with each other; paragraphs do so only by chance."""
    em = usual_size([*ours, *theirs])
    if any(line.size > 1.4 * em for line in (*ours, *theirs)):
        return False  # Cells have no headings.
    gaps = [b.baseline - a.baseline for side in (ours, theirs) for a, b in pairwise(side)]
    leading = min(median(gaps or [0]), 1.5 * em)
    starts = [
        [line for above, line in pairwise(side) if line.baseline - above.baseline > leading * 1.2]
        for side in (ours, theirs)
    ]
    level = [
        (other := _beside(line, across)) is not None and (other in fresh or _starts_afresh(other))
        for own, across, fresh in ((starts[0], theirs, starts[1]), (starts[1], ours, starts[0]))
        for line in own
    ]
    return len(level) >= 3 and sum(level) >= 0.8 * len(level)


def _beside(line: Line, others: Sequence[Line]) -> Line | None:
    return next((each for each in others if abs(each.baseline - line.baseline) < 1), None)


def _starts_afresh(line: Line) -> bool:
    return line.text[:1].isupper() or line.text[:1].isdigit()
