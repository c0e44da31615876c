"""Passages as sentences, list items, table rows and headings, and such units as text again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Final, Literal

from rag_opensearch.text import keywords, row_spans, sentence_spans, without_markup
from rag_opensearch.types import HEADING_SEPARATOR, Citation, Hit, Place, place_at

Role = Literal["text", "item", "row", "header", "code", "heading"]
"""A `header` is the row that names a table's columns."""
Joint = Literal["none", "sentence", "item", "row", "paragraph", "heading"]
"""What lies between a unit and the one before. `none` is within a sentence or a row."""

# Only white space lies between two chunks that follow each other.
_MAX_GAP: Final = 16
_ITEM: Final = re.compile(r"(?:[-*+•☐☒☑]|\(?\d{1,2}[.)]|\(?[a-z]\))\s")
_HASHES: Final = re.compile(r"#{1,6}\s+")
_HALF_BOLD: Final = re.compile(r"(?<!\S)\*\*(?=[A-Z])|(?<=[.!?:])\*\*(?!\S)|^_ ")
_QUOTING: Final = re.compile(r"^[ \t]*(?:> |>$)+(?![\d=])", re.MULTILINE)
_FENCE: Final = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
COLONS: Final = (":", "\uff1a")
_ASKS: Final = ("?", "\uff1f", "\u061f")
_CLOSED: Final = re.compile(r"[.!?:。\uff01\uff1f\u061f।][\W_]{0,8}$")
# Two characters of Chinese or Japanese say about as much as a word.
_WORD: Final = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W_\u3040-\u9fff]+")
# A template's tag, an HTML tag or a page number, which may be all that a line has.
_NO_TEXT: Final = re.compile(r"\{%[^{}]*%\}|</?[a-z][^<>]*>|^- \d+ -$")


@dataclass(frozen=True, eq=False)
class Unit:
    """The least that an answer can quote."""

    passage: Hit
    start: int
    """This and `end` count from the passage's start."""
    end: int
    text: str
    """On one line, and without markup."""
    role: Role
    joint: Joint
    indent: int
    """That of the line that it stands in."""
    place: Place
    headings: tuple[str, ...]
    """Those that it stands under, or is the last of."""

    @cached_property
    def size(self) -> int:
        return len(_WORD.findall(self.text))

    @property
    def context(self) -> str:
        """Its passage's, with a heading or question that only the text has."""
        known = self.passage.context
        own = [each for each in self.headings[-1:] if each not in known]
        return HEADING_SEPARATOR.join(filter(None, [known, *own]))

    @property
    def leads_in(self) -> bool:
        """It announces or asks for what follows, and says nothing without it."""
        is_open = self.role in ("text", "item") and self.text.endswith((*COLONS, *_ASKS))
        return is_open or self.role in ("heading", "header")

    def is_in(self, text: Hit | Citation) -> bool:
        """If only in part."""
        start, end = text.start - self.passage.start, text.end - self.passage.start
        return self.passage.document == text.document and start < self.end and self.start < end


def pages(passages: Sequence[Hit]) -> list[list[Unit]]:
    """The units of each run of passages that follow each other in a document."""
    found: list[list[Unit]] = []
    by_place = sorted(passages, key=lambda hit: (hit.document, hit.revision, hit.start, -hit.end))
    for _, hits in groupby(by_place, lambda hit: (hit.document, hit.revision)):
        done = None
        for hit in hits:
            if done is not None and hit.start < done:
                continue
            if done is None or hit.start - done > _MAX_GAP:
                found.append([])
            page, rows, done = found[-1], row_spans(hit.text), hit.end
            for start, end in _spans(hit.text):
                is_row = any(first <= start < last for first, last in rows)
                if unit := _unit(hit, start, end, is_row, page[-1] if page else None):
                    page.append(unit)
    return [page for page in found if page]


def written(run: Sequence[Unit]) -> str:
    """Units that follow each other, with a line for each item, row and paragraph."""
    margin = min(unit.indent for unit in run)
    lines: list[tuple[Unit, str]] = []
    for last, unit in pairwise([run[0], *run]):
        source = unit.passage.text[unit.start : unit.end]
        if lines and unit.joint in ("none", "sentence"):
            # A link can be cut with its sentence, so markup goes only from whole lines.
            touches = last.passage.start + last.end == unit.passage.start + unit.start
            lines[-1] = lines[-1][0], lines[-1][1] + "\n" * (not touches) + source
        else:
            lines.append((unit, source))
    return "\n".join(
        source
        if first.role == "code"
        else "\n" * (first.role == "heading") + " " * (first.indent - margin) + _shown(source)
        for first, source in lines
    ).lstrip()


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Sentences, with each block of code as one."""
    at = 0
    for start, end in [*(found.span() for found in _FENCE.finditer(text)), (len(text), len(text))]:
        yield from ((at + first, at + last) for first, last in sentence_spans(text[at:start]))
        if start < end:
            yield start, end
        at = end


def _shown(source: str) -> str:
    line = " ".join(_HALF_BOLD.sub("", without_markup(_QUOTING.sub("", source))).split())
    return line[hashes.end() :] if (hashes := _HASHES.match(line)) else line


def _unit(hit: Hit, start: int, end: int, is_row: bool, last: Unit | None) -> Unit | None:
    source, place = hit.text[start:end], place_at(hit.places, hit.start + start)
    if not re.search(r"[^\W_]", _NO_TEXT.sub("", text := _shown(source))):
        return None
    margin, rest = hit.text[:start].rpartition("\n")[2], hit.text[end:].partition("\n")[0]
    # A question on a line of its own heads its answer, as on a page of FAQs.
    is_question = text.endswith(_ASKS) and not (margin + rest).strip() and not _ITEM.match(source)
    role: Role = "text"
    if _FENCE.match(source):
        role = "code"
    elif (
        _HASHES.match(source)
        or text in (place.heading or hit.title).split(HEADING_SEPARATOR)
        or is_question
    ):
        role = "heading"
    elif is_row or place.row or source.startswith("|"):
        role = "row"
    elif _ITEM.match(source):
        role = "item"

    indent = 0 if margin.strip() else len(margin.expandtabs(4))
    joint = _joint(last, hit, start, role, text, place, indent) if last else "paragraph"
    if last and joint in ("none", "sentence"):
        role, indent = last.role, last.indent
    elif last and joint == "item" and role == "text":  # A further paragraph of an item.
        role = "item"
    elif role == "row" and joint != "row" and ": " not in text and not place.row:
        # A page can start in the middle of a table.
        is_named = set(keywords(text)) <= set(keywords(place.columns or ""))
        role = "header" if last or is_named or not place.columns else role
    headings = _headings(source, text, role, place, last)
    return Unit(hit, start, end, text, role, joint, indent, place, headings)


def _headings(
    source: str, text: str, role: Role, place: Place, last: Unit | None
) -> tuple[str, ...]:
    """The place's, and those that only the text shows: an FAQ's, or Markdown's in a row."""
    placed = tuple(place.heading.split(HEADING_SEPARATOR)) if place.heading else ()
    if role != "heading":
        is_below = (
            last and last.place.heading == place.heading and len(last.headings) >= len(placed)
        )
        return last.headings if last and is_below else placed
    if text in placed:
        return placed[: placed.index(text) + 1]
    outer = last.headings if last and not placed else placed
    if hashes := _HASHES.match(source):
        depth = hashes[0].count("#") - 1
        return (*(*outer, *[""] * depth)[:depth], text)
    return (*(each for each in outer if each in placed or not each.endswith(_ASKS)), text)


def _joint(
    last: Unit, hit: Hit, start: int, role: Role, text: str, place: Place, indent: int
) -> Joint:
    if last.passage is hit:
        breaks = hit.text.count("\n", last.end, start)
    else:  # The white space between two chunks is known only by its length.
        breaks = 2 if hit.start - last.passage.end > 1 else int(role != "text")
        is_open = last.role in ("text", "item") and not _CLOSED.search(last.text)
        if is_open and role == "text" and not (breaks and text[0].isupper()):
            return "none"
    if not breaks and last.role != "code":
        return "sentence" if last.role in ("text", "item") else "none"
    if role == "heading" or (last.role != "heading" and last.place.section != place.section):
        return "heading"
    if role == "row":
        return "row" if last.role in ("row", "header") else "paragraph"
    if role in ("item", "code") or (indent and breaks > 1 and last.role in ("item", "code")):
        return "item"
    if breaks > 1 or last.role not in ("text", "item"):
        return "paragraph"
    # A hard wrap seldom falls between two sentences, so this is a line of its own.
    return "item" if last.role == "text" else "sentence"
