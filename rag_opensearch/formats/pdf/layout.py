"""The text of a page as lines and columns, without its running headers and footers.

Positions are in points from the top left, and an em is the size of the type.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from operator import attrgetter
from statistics import median
from typing import Final, NamedTuple

BULLET: Final = r"[-*•●○◦▪■□‣∙·\u2013\u2014\u2212➢►→✓✗☐☑☒※\ue000-\uf8ff\ufffd]"
ITEM_MARK: Final = rf"(?:{BULLET}|\(?(?:\d{{1,2}}|[a-z]|[ivx]{{2,4}})[.)]|\[\d{{1,3}}\])"
SECTION_NUMBER: Final = r"\d{1,2}(?:\.\d{1,2})*\.?"
_SENTENCE_END: Final = re.compile(r"[.!?:。\uff01\uff1f\u061f\u06d4][\"'”\u2019)」]*[⁰¹²³⁴-⁹]*$")

SCAN_PIXELS: Final = 6_000_000
"""OCR reads a page at this size, about 250 dpi for A4."""
# In ems. A fixed-width font's space is 0.6.
WIDEST_SPACE: Final = 0.65
NARROWEST_SPACE: Final = 0.12

# Columns, in ems.
_NARROWEST_GUTTER: Final = 0.6
_NARROWEST_COLUMN: Final = 9
_BAND_GAP: Final = 3.5
# These bound the work on a page that is a map or a chart.
_MOST_GUTTERS: Final = 12
_MOST_CUTS: Final = 12

# Running headers are sought this many pages to either side: two left pages and two right ones.
_REACH: Final = 4
# Shares of the page's height. Body text starts within the wider one.
_MARGIN: Final = 0.09
_WIDE_MARGIN: Final = 0.2
_MOST_LINES: Final = 4
_PAGE_WORD: Final = r"\b(?:page|seite|p[aá]gina|sida|side|strona|pg?\.)"
_TOTAL: Final = r" ?(?:/|of|von|de|sur|di|van) ?\d+"
_ALONE: Final = re.compile(rf"\W*(?:{_PAGE_WORD} ?)?(\d{{1,5}})(?:{_TOTAL})?\W*", re.IGNORECASE)
_AMONG_WORDS: Final = re.compile(
    rf"(?:{_PAGE_WORD}|[|·•]) ?(\d{{1,5}})\b|\b(\d{{1,5}})(?:{_TOTAL}$| ?[|·•])", re.IGNORECASE
)
_ROMAN: Final = re.compile(r"(?=.)x{0,3}(?:ix|iv|v?i{0,3})")
_NUMBER: Final = re.compile(r"\b\d{1,5}\b")


class Word(NamedTuple):
    text: str
    left: float
    right: float


@dataclass(frozen=True, slots=True)
class Span:
    """Words with no more than a space between them: a line of a column, or of a cell."""

    text: str
    words: tuple[Word, ...]
    left: float
    right: float
    baseline: float
    size: float
    bold: bool
    drawn: int
    """Its turn in the page's content stream."""
    table: "Table | None" = None
    """A ruled table, which it stands in for."""
    filled: bool = False
    """It holds a form field's value."""


class Line:
    """Spans side by side, from the left."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = sorted(spans, key=attrgetter("left"))
        longest = max(self.spans, key=lambda span: len(span.text))
        self.baseline, self.size = longest.baseline, longest.size
        self.left, self.right = self.spans[0].left, max(span.right for span in self.spans)
        self.bold = all(span.bold for span in self.spans)
        self.text = " ".join(span.text for span in self.spans)


@dataclass(frozen=True)
class Page:
    number: int
    height: float
    lines: list[Line]
    aside: str = ""
    """Text that runs in another direction than the rest, such as a stamp."""
    scanned: bool = False
    """It may show text that was not read."""
    hidden: int = 0
    """How many characters were left out, as the page does not show them."""
    recognised: bool = False
    illegible: int = 0
    """How many lines OCR found but could not read."""
    mirrored: bool = False
    """It reads from right to left, so its x is negated."""
    pictures: int = 0
    """How many large pictures stand with its text. They are not read."""


@dataclass(frozen=True, slots=True)
class Paragraph:
    page: int
    text: str
    """Its lines, with the breaks between them."""
    size: float
    bold: bool = False
    opens_column: bool = False
    unfinished: bool = False
    """Its last line is full, and stops within a sentence."""
    gapped: bool = False
    """It has a wide gap, as before the page's number in a table of contents."""


@dataclass(frozen=True, slots=True)
class Table:
    page: int
    names: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    columns: tuple[tuple[float, float], ...]
    caption: str = ""


Block = Paragraph | Table


def lines_of(spans: Iterable[Span]) -> list[Line]:
    """Group spans into lines, from the top. Raised and lowered type stays in its line."""
    groups: list[list[Span]] = []
    anchor = None
    for span in sorted(spans, key=attrgetter("baseline")):
        if anchor and span.baseline - anchor.baseline < _rise(span.size, anchor.size):
            groups[-1].append(span)
            anchor = max(anchor, span, key=lambda each: len(each.text))
        else:
            groups.append([anchor := span])
    return [Line(group) for group in groups]


def merged(spans: Sequence[Span], joint: str = " ") -> Span:
    """One span of several that are in reading order."""
    return replace(
        max(spans, key=lambda span: len(span.text)),
        text=joint.join(span.text for span in spans),
        words=tuple(word for span in spans for word in span.words),
        left=min(span.left for span in spans),
        right=max(span.right for span in spans),
        bold=all(span.bold for span in spans),
        drawn=spans[0].drawn,
        filled=any(span.filled for span in spans),
    )


def spans_of(lines: Iterable[Line]) -> list[Span]:
    return [span for line in lines for span in line.spans]


def usual_size(texts: Iterable[Span | Line | Paragraph]) -> float:
    """The size of type that most characters have."""
    counts: Counter[float] = Counter()
    for each in texts:
        counts[each.size] += len(each.text)
    return max(counts, key=counts.__getitem__, default=0)


def same_size(one: float, other: float) -> bool:
    return abs(one - other) <= 0.06 * max(one, other)


def ends_sentence(text: str) -> bool:
    return bool(_SENTENCE_END.search(text[-12:]))


def columns_of(lines: Sequence[Line], cuts: int = _MOST_CUTS) -> Iterator[Sequence[Line]]:
    """Cut a page at the gutters between columns of prose, not through tables, in reading order."""
    em = usual_size(lines)
    for start, end, x in _gutters(lines, em) if cuts else ():
        left, right = _sides(lines[start:end], x)
        if _are_columns(left, right, em):
            for part in lines[:start], lines_of(left), lines_of(right), lines[end:]:
                yield from columns_of(part, cuts - 1)
            return
    if lines:
        yield lines


def without_margins(pages: Iterable[Page]) -> Iterator[Page]:
    """Drop headers, footers and page numbers, by comparing each page with the few near it."""
    window: deque[tuple[Page, list[_Candidate]] | None] = deque(
        [None] * _REACH, maxlen=2 * _REACH + 1
    )
    for entry in chain(((page, _candidates(page)) for page in pages), [None] * _REACH):
        window.append(entry)
        if len(window) > 2 * _REACH and (middle := window[_REACH]):
            yield _stripped(*middle, [each for each in window if each and each is not middle])


def _rise(one: float, other: float) -> float:
    small, large = sorted((one, other))
    return min(0.6 * large, 0.9 * small)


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
    """True if the sides pair up as rows. Wrapped prose has lines that start in mid-sentence."""
    return all(_beside(line, ours) for line in theirs) and (
        len(theirs) * 2 > len(ours)
        and any(all(map(_starts_afresh, side)) for side in (ours, theirs))
    )


def _start_together(ours: Sequence[Line], theirs: Sequence[Line]) -> bool:
    """True if blocks start level on both sides, as cells do and paragraphs only by chance."""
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


@dataclass(frozen=True)
class _Candidate:
    line: Line
    depth: float
    """From the top edge, or negative from the bottom edge."""
    wordings: frozenset[str]
    """Its text, and the same with a number that may count pages put relative to this page."""
    numbering: frozenset[int]
    """How far each thing that looks like a page number is ahead of the page."""
    only_a_number: bool


def _stripped(
    page: Page, candidates: list[_Candidate], near: Sequence[tuple[Page, list[_Candidate]]]
) -> Page:
    others = [theirs for _, theirs in near]
    running = [each.line for each in candidates if _is_running(each, others)]
    watermark = sum(other.aside == page.aside for other, _ in near) >= max(len(near) - 1, 2)
    lines = [line for line in page.lines if line not in running]
    return replace(page, lines=lines, aside="" if watermark else page.aside)


def _is_running(one: _Candidate, others: Sequence[list[_Candidate]]) -> bool:
    if one.only_a_number:
        return True
    level = [[c for c in page if abs(c.depth - one.depth) < one.line.size / 2] for page in others]
    repeats = sum(any(c.wordings & one.wordings for c in page) for page in level)
    counts = sum(any(c.numbering & one.numbering for c in page) for page in level)
    return max(repeats, counts) >= (2 if len(others) > 2 else 1)


def _candidates(page: Page) -> list[_Candidate]:
    body, found = usual_size(page.lines), []
    for lines, edge in (page.lines, 0.0), (page.lines[::-1], page.height):
        for line in _set_apart(lines, edge, page.height * _WIDE_MARGIN):
            depth = line.baseline - edge
            outside = abs(depth) < page.height * _MARGIN
            numbers = list(_page_numbers(line)) if line.size <= body * 1.1 or edge else []
            wordings = set()
            if line.size < body * 0.95 or (outside and line.size <= body * 1.25):
                wordings.add(line.text)
                # At the top of a page, "Article 3" is more likely a heading than a page number.
                for number in _NUMBER.finditer(line.text) if edge else ():
                    before, after = line.text[: number.start()], line.text[number.end() :]
                    wordings.add(f"{before}\0{int(number[0]) - page.number}\0{after}")
            numbering = frozenset(number - page.number for number in numbers)
            alone = 0 in numbering and _ALONE.fullmatch(line.text)
            plain = bool(alone or _ROMAN.fullmatch(line.text))
            found.append(_Candidate(line, depth, frozenset(wordings), numbering, plain))
    return found


def _set_apart(lines: Sequence[Line], edge: float, reach: float) -> Sequence[Line]:
    """The outermost lines, if white space parts them from the body."""
    if len(lines) == 1:
        return lines if _ALONE.fullmatch(lines[0].text) else []
    count = 0
    for i, (line, inner) in enumerate(pairwise(lines[: _MOST_LINES + 1])):
        depth = abs(line.baseline - edge)
        if depth > reach or _same_columns(line, inner):
            break
        # Past the first gap, only the margin proper can hold more.
        if count and depth > reach * _MARGIN / _WIDE_MARGIN:
            break
        if abs(inner.baseline - line.baseline) > 1.7 * min(line.size, inner.size):
            count = i + 1
    return lines[:count]


def _same_columns(line: Line, inner: Line) -> bool:
    """True if it lines up with the next, as a table's column names do on every page."""
    pairs = zip(line.spans, inner.spans, strict=False)
    return (
        len(line.spans) == len(inner.spans) > 1
        and line.size * 1.3 < abs(inner.baseline - line.baseline) < line.size * 2.6
        and all(one.left < other.right and other.left < one.right for one, other in pairs)
        and not any(_page_numbers(line))
    )


def _page_numbers(line: Line) -> Iterator[int]:
    for span in line.spans[0], line.spans[-1]:
        # Close to other text, a number is a section's or a footnote's.
        crowded = any(
            max(other.left - span.right, span.left - other.right) < 2 * span.size
            for other in line.spans
            if other is not span
        )
        if (alone := _ALONE.fullmatch(span.text)) and not crowded:
            yield int(alone[1])
        elif (among := _AMONG_WORDS.search(span.text)) and not span.text.endswith("."):
            yield int(among[1] or among[2])
