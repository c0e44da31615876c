"""A column's lines as paragraphs and headings, with what a line or page break cut rejoined."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Final, NamedTuple

from rag_opensearch.formats.parsed import MAX_HEADING_LENGTH
from rag_opensearch.formats.pdf.layout import (
    BULLET,
    ITEM_MARK,
    SECTION_NUMBER,
    Block,
    Line,
    Paragraph,
    Table,
    ends_sentence,
    lines_of,
    same_size,
    usual_size,
)
from rag_opensearch.formats.pdf.tables import tables_in

_CAPTION: Final = re.compile(r"(?:Fig|Tab|Abb|Chart|Exhibit)\w*\.? ?\d")
_ITEM: Final = re.compile(rf"{ITEM_MARK}\s")
_BULLETED: Final = re.compile(rf"(?![\u2013\u2014]){BULLET}\s")
_SYMBOL_BULLET: Final = re.compile(r"^[\ue000-\uf8ff](?=\s)")
_FIRST_WORD: Final = re.compile(r"[\u3000-\u9fff]|\S*")
# Footnotes, captions and tables that may stand between the halves of a paragraph.
_MOST_BETWEEN: Final = 12

# Headings and titles.
_LARGER: Final = 1.15
_NUMBERED: Final = re.compile(rf"({SECTION_NUMBER})\s+(?=[^\W\d])")
_LABEL: Final = re.compile(r"^(?:\w+\s)?(?:[\d.]+|[A-Z]|[IVX]+)[.:)]?\s")
_NO_HEADING: Final = re.compile(rf"^{BULLET}\s|[.,;:。]$|\. ?\. ?\.|[=@]")
_WORD: Final = re.compile(r"[^\W_]+")
_JUNK_TITLE: Final = re.compile(
    r"^microsoft \w+ - |\.(?:docx?|pptx?|xlsx?|pdf|indd|dvi|tex|rtf|odt|txt)$|\\"
    r"|^(?:untitled|title|document|slide|(?:powerpoint )?presentation)?[\W\d]*$",
    re.IGNORECASE,
)

# Chinese and Japanese have no spaces between words. Korean has.
_UNSPACED: Final = "[\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003134f]"
_NEEDLESS_SPACE: Final = re.compile(rf"(?<={_UNSPACED})\s(?={_UNSPACED})")
_HYPHENS: Final = "-\u2010\xad"
_BROKEN: Final = re.compile(rf"\b(\w++)[{_HYPHENS}]\n(\w++)")
_LETTERS: Final = re.compile(r"\w+")
_COMPOUND: Final = re.compile(r"\b(?=(\w++[-\u2010]\w++))")
_TAIL: Final = re.compile(rf"(\w[-\u2010])?\b(\w+)[{_HYPHENS}]$")
# As in "pre- and post-war".
_CONJUNCTIONS: Final = frozenset({"and", "or", "und", "oder", "bzw"})
_COMPOUNDING: Final = frozenset({"self", "well", "non", "cross", "half", "third", "high", "low"})
_LONGEST_WORD: Final = 80


def blocks_of(column: Sequence[Line], page: int) -> Iterator[Block]:
    start = 0
    for i, line in enumerate(column):
        if ruled := [span.table for span in line.spans if span.table]:
            beside = lines_of(span for span in line.spans if not span.table)
            yield from _unruled([*column[start:i], *beside], page)
            yield from ruled
            start = i + 1
    yield from _unruled(column[start:], page)


def rejoined(blocks: Sequence[Block], headings: set[int]) -> list[list[int]]:
    """Group the blocks' indexes: the parts of one paragraph together, ahead of what parted them."""
    groups: list[list[int]] = []
    for i, block in enumerate(blocks):
        if i not in headings and (earlier := _first_half(block, blocks, groups, headings)):
            earlier.append(i)
        else:
            groups.append([i])
    return groups


def with_names_carried(blocks: Sequence[Block]) -> Iterator[Block]:
    """Give a table that continues over the page the column names of its first part."""
    before: Block | None = None
    for block in blocks:
        if (
            isinstance(block, Table)
            and isinstance(before, Table)
            and block.page == before.page + 1
            and not block.names
            and len(block.columns) == len(before.columns)
            and all(
                a[0] < b[1] and b[0] < a[1]
                for a, b in zip(block.columns, before.columns, strict=True)
            )
        ):
            rows = block.rows[1:] if block.rows[0] == before.names else block.rows
            block = replace(block, names=before.names, rows=rows)
        yield (before := block)


class Bookmark(NamedTuple):
    level: int
    title: str
    page: int


def levels_of(blocks: Sequence[Block], bookmarks: Sequence[Bookmark]) -> dict[int, int]:
    """Find each heading's level, by its block's index. In doubt, a paragraph is no heading."""
    marked = _bookmarked(blocks, bookmarks)
    # Bookmarks may instead be the names of merged files, or of pages.
    if len(marked) < max(len(bookmarks) / 2, 2):
        return _by_type(blocks)
    # A preface or an index often has no bookmark, but is set like the chapters that have.
    paragraphs = {i: block for i, block in enumerate(blocks) if isinstance(block, Paragraph)}
    large = usual_size(paragraphs.values()) * _LARGER
    styles = {(paragraphs[i].size, paragraphs[i].bold): level for i, level in marked.items()}
    alike = {
        i: styles[each.size, each.bold]
        for i, each in paragraphs.items()
        if each.size >= large
        and (each.size, each.bold) in styles
        and _could_head(each, MAX_HEADING_LENGTH)
    }
    return alike | marked


def title_of(blocks: Sequence[Block], declared: str) -> str:
    """Choose the title. A declared one may be the template's, so the first pages must show it."""
    paragraphs = [block for block in blocks if isinstance(block, Paragraph)]
    opening = " ".join(each.text for each in paragraphs if each.page <= 3).casefold()
    words = _WORD.findall(declared.casefold())[:40]
    if not _JUNK_TITLE.search(declared) and sum(w in opening for w in words) > 0.7 * len(words):
        return declared
    first = [each for each in paragraphs[:8] if each.page == 1 and _could_head(each, 250)]
    largest = max(first, key=lambda each: each.size, default=None)
    if not largest or largest.size < usual_size(paragraphs) * _LARGER:
        return ""
    # Type that comes again is a section's.
    return largest.text if sum(each.size == largest.size for each in paragraphs) == 1 else ""


class Spelling:
    """Joins lines. The file's own spelling tells a hyphen that breaks a word from a real one."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._seen: Counter[str] = Counter()
        broken: list[tuple[str, str]] = []
        for text in map(str.lower, texts):
            broken += _BROKEN.findall(text)
            whole = _BROKEN.sub(" ", text)
            if whole.endswith(tuple(_HYPHENS)):  # Broken by the end of a column.
                whole = whole.rpartition(" ")[0]
            self._seen.update(_LETTERS.findall(whole))
            self._seen.update(_COMPOUND.findall(whole.replace("\u2010", "-")))
        # Word processors break lines only at real hyphens, unless told otherwise.
        self._breaks_words = sum(self._lead(*halves) for halves in broken) >= 0

    def unwrapped(self, text: str) -> str:
        lines = _NEEDLESS_SPACE.sub("", text).split("\n")
        pieces: list[str] = []
        for line, below in pairwise(lines):
            pieces += self.joined(line, below)
        return "".join([*pieces, lines[-1]])

    def joined(self, line: str, below: str) -> tuple[str, str]:
        """The line as it should end, and what goes between it and the next."""
        if not line.endswith(tuple(_HYPHENS)):
            closed = line[-1:] in "\u2013\u2014/" and line[-2:-1].isalnum()
            return line, "" if closed or _NEEDLESS_SPACE.search(f"{line[-1:]} {below[:1]}") else " "
        tail, head = _TAIL.search(line[-_LONGEST_WORD:]), _LETTERS.match(below)
        if not tail or not head:
            return line, " " if line[-2:-1].isspace() else ""
        first, second = tail[2], head[0]
        if lead := self._lead(first.lower(), second.lower()):
            return line[:-1] if lead > 0 else line, ""
        if second in _CONJUNCTIONS:
            return line, " "
        in_compound = bool(tail[1]) or below[head.end() : head.end() + 1] == "-"
        return line if self._belongs(first, second, in_compound) else line[:-1], ""

    def _lead(self, first: str, second: str) -> int:
        """1 if the file mostly writes them as one word, -1 if with a hyphen, else 0."""
        closed, hyphenated = self._seen[first + second], self._seen[f"{first}-{second}"]
        return (closed > hyphenated) - (closed < hyphenated)

    def _belongs(self, first: str, second: str, in_compound: bool) -> bool:
        if not (first[-1].isalpha() and second[0].isalpha()) or len(first) == 1:
            return True
        if first[-1].isupper() != second[0].isupper():
            return True
        words = [len(half) > 2 and self._seen[half.lower()] > 0 for half in (first, second)]
        return (
            all(words)
            or (in_compound and (any(words) or len(first) < 4))
            or (first.lower() in _COMPOUNDING and (words[1] or len(second) > 6))
            or not self._breaks_words
        )


def _unruled(column: Sequence[Line], page: int) -> Iterator[Block]:
    if not column:
        return
    width = max(line.right for line in column) - min(line.left for line in column)
    body, done = usual_size(column), 0
    for start, end, table in tables_in(column, page):
        yield from _paragraphs(column[done:start], page, width, body, opens=not done)
        yield table
        done = end
    yield from _paragraphs(column[done:], page, width, body, opens=not done)


def _paragraphs(
    lines: Sequence[Line], page: int, width: float, body: float, opens: bool
) -> Iterator[Paragraph]:
    gaps = [(line.baseline - above.baseline) / line.size for above, line in pairwise(lines)]
    full = [_is_full(lines, i, width) for i in range(len(lines))]
    wrapped = sorted(gap for gap, is_full in zip(gaps, full, strict=False) if is_full)
    leading = min(max(wrapped[len(wrapped) // 3], 1.15), 2.4) if wrapped else 1.25
    start = 0
    for i, line in enumerate(lines):
        if i < len(gaps):
            below = lines[i + 1]
            # A formula pushes lines apart.
            stretch = 1.6 if full[i] and below.text[:1].islower() else 1.25
            # Headings wrap short of the edge.
            large = line.size > body * 1.15 and not _ITEM.match(below.text)
            if gaps[i] < leading * stretch and _wraps(line, below, full[i] or large, i == start):
                continue
        own = lines[start : i + 1]
        yield Paragraph(
            page,
            _SYMBOL_BULLET.sub("•", "\n".join(each.text for each in own)),
            usual_size(own),
            all(each.bold for each in own),
            opens_column=opens and not start,
            unfinished=full[i] and not ends_sentence(line.text),
            gapped=any(b.left - a.right > 4 * line.size for a, b in pairwise(line.spans)),
        )
        start = i + 1


def _is_full(lines: Sequence[Line], i: int, width: float) -> bool:
    """True if the next word would not have fitted. Nearby lines show an inset's own edge."""
    line = lines[i]
    room = max(each.right for each in lines[max(i - 2, 0) : i + 3]) - line.right
    needed = 4 * line.size
    if i + 1 < len(lines) and (word := _FIRST_WORD.match((after := lines[i + 1]).text)):
        needed = (after.right - after.left) * len(word[0]) / max(len(after.text), 1)
    return room < needed + 1.5 * line.size and line.right - line.left > max(
        width * 0.55, 9 * line.size
    )


def _wraps(line: Line, below: Line, full: bool, first: bool) -> bool:
    ended = ends_sentence(line.text)
    if _BULLETED.match(below.text) or (_ITEM.match(below.text) and (ended or not full)):
        return False
    if _ITEM.match(below.text) and (_ITEM.match(line.text) or below.left < line.left - line.size):
        return False
    if line.spans[-1].filled and below.text[:1].isupper() and ":" in below.text:
        return False  # A form's next label.
    indented = below.left > line.left + 0.6 * line.size and not _ITEM.match(line.text)
    listed = indented or line.bold or line.right - line.left < 9 * line.size
    if below.text[:1].islower() and not ended and (full or not listed):
        return abs(line.size - below.size) < 0.25 * line.size
    if not full or not same_size(line.size, below.size):
        return False
    if line.bold != below.bold and (ended or (first and line.bold) or below.left < line.left - 1):
        return False
    return not (ended and indented)


def _first_half(
    rest: Block, blocks: Sequence[Block], groups: list[list[int]], headings: set[int]
) -> list[int] | None:
    if isinstance(rest, Table) or _ITEM.match(rest.text) or _CAPTION.match(rest.text):
        return None
    lower, crossed = rest.text[:1].islower(), rest.opens_column
    if not (lower or crossed):
        return None
    for group in reversed(groups[-_MOST_BETWEEN:]):
        block = blocks[group[-1]]
        if group[0] in headings or block.page < rest.page - 1:
            break
        if isinstance(block, Table):
            crossed = True
            if not lower:
                break
        elif _CAPTION.match(block.text) or block.size < rest.size * 0.94:
            crossed = crossed or block.opens_column
        else:
            alike = same_size(block.size, rest.size) and (lower or block.bold == rest.bold)
            return group if crossed and alike and block.unfinished else None
    return None


def _bookmarked(blocks: Sequence[Block], bookmarks: Sequence[Bookmark]) -> dict[int, int]:
    printed: dict[tuple[int, str], list[int]] = defaultdict(list)
    for i, block in enumerate(blocks):
        if isinstance(block, Paragraph) and len(block.text) <= 2 * MAX_HEADING_LENGTH:
            for wording in _wordings(block.text):
                printed[block.page, wording].append(i)
    levels: dict[int, int] = {}
    for level, title, page in bookmarks:
        found = (i for each in _wordings(title) for i in printed.get((page, each), ()))
        if (index := next((i for i in found if i not in levels), None)) is not None:
            levels[index] = level
    return levels


def _wordings(text: str) -> list[str]:
    """The text with and without its number, which a bookmark or its heading may leave out."""
    wordings = ("".join(_WORD.findall(each.casefold())) for each in (text, _LABEL.sub("", text)))
    return [each for each in wordings if each]


def _by_type(blocks: Sequence[Block]) -> dict[int, int]:
    body = usual_size(block for block in blocks if isinstance(block, Paragraph))
    ranks: dict[int, tuple[int, int]] = {}
    # From the end, since a heading is one only if it has text or a lesser heading under it.
    for i in reversed(range(len(blocks) - 1)):
        block, below = blocks[i], blocks[i + 1]
        if not isinstance(block, Paragraph) or not (rank := _rank(block, body)):
            continue
        if i + 1 in ranks:
            heads = rank < ranks[i + 1]
        elif isinstance(below, Paragraph):
            stands_out = block.size >= below.size * _LARGER or not below.bold
            # A form explains an entry in brackets below it.
            explained = below.text.startswith("(") and below.text.endswith(")")
            heads = stands_out and not explained and body * 0.8 <= below.size < body * 1.08
        else:
            heads = True
        if heads:
            ranks[i] = rank
    levels = {rank: level for level, rank in enumerate(sorted(set(ranks.values())), 1)}
    return {i: levels[rank] for i, rank in ranks.items()}


def _rank(paragraph: Paragraph, body: float) -> tuple[int, int] | None:
    """A heading's sort key, outermost first: by size, then by the depth of its number."""
    if not _could_head(paragraph, MAX_HEADING_LENGTH):
        return None
    number = _NUMBERED.match(paragraph.text)
    if paragraph.size < body * _LARGER:
        short = len(paragraph.text) <= 60 and "\n" not in paragraph.text
        plain = short and not re.search(r"[,:]", paragraph.text)
        large_enough = paragraph.size > body or same_size(paragraph.size, body)
        if not (paragraph.bold and large_enough and (number or plain)):
            return None
    unnumbered = 1 if paragraph.size > body * 1.06 else 9
    return -round(paragraph.size), len(_WORD.findall(number[1])) if number else unnumbered


def _could_head(paragraph: Paragraph, longest: int) -> bool:
    text = paragraph.text
    return (
        len(text) <= longest
        and not paragraph.gapped
        and sum(map(str.isalpha, text)) >= max(len(text) / 2, 2)
        and not (text[0].islower() or _NO_HEADING.search(text) or _CAPTION.match(text))
    )
