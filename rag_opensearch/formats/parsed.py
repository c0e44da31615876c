"""What a parser returns: one document, which an `Outline` builds, or a list of rows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.settings import MAX_DOCUMENT_LENGTH
from rag_opensearch.types import HEADING_SEPARATOR, Failure, Place

MAX_HEADING_LENGTH: Final = 120
# Sentences and passages end at a blank line.
_BREAK: Final = "\n\n"
_UNPRINTABLE: Final = re.compile("[\0-\x08\x0e-\x1b\x7f\xad\u200b\ufeff\ufffe\uffff\ud800-\udfff]")


@dataclass(frozen=True)
class Extracted:
    """A whole file as one document. Without a title, it takes the file's name."""

    text: str
    title: str = ""
    places: tuple[Place, ...] = ()
    notices: tuple[str, ...] = ()
    """What the user should know was left out, such as pages that are only pictures."""
    declared: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The links and dates in its front matter or head, by name."""


@dataclass(frozen=True)
class Row:
    """A JSON object or a table's row, with its `file:line`."""

    source: str
    fields: dict[str, Any]
    place: Place | None = None
    of_table: bool = False
    """Its fields are cells, which hold only text."""
    shown: Mapping[str, str] = field(default_factory=dict)
    """What its cells show, where that is not their field's value: `£1,410` for `1410`."""
    guess: str | None = None
    """Its file's encoding, if that was only guessed."""
    codec: str = field(default="utf-8", compare=False)


@dataclass(frozen=True)
class Notice:
    """What the user should know was left out of a file's rows."""

    message: str


Origin = tuple[int, str]
"""The number of a stretch of the source, and the text that was read from it."""
Entry = Row | Failure | Notice
Parsed = Extracted | list[Entry]


class Outline:
    """Collects a document's text in reading order, and notes each piece's page and headings."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0
        self._places = [Place(0)]
        self._here = Place(0)
        self._headings = Headings()
        self._bare: int | None = None
        """The first place of a run of headings that has no text under it yet."""
        self.origins: list[tuple[int, int, int]] = []
        """The start and end of what came from each numbered stretch of the source."""

    def trace(self, origins: Iterable[Origin]) -> None:
        """Note where the text that was written last came from."""
        last, found = self._pieces[-1] if self._pieces else "", []
        offset, end = self._length - len(last), len(last)
        # From the end, as a cell stands after its column's name, which may hold the same words.
        for number, text in reversed([*origins]):
            if (text := tidy(text)) and (start := last.rfind(text, 0, end)) >= 0:
                found.append((offset + start, offset + start + len(text), number))
                end = start
        self.origins += reversed(found)

    def page(self, number: int | None, recognised: bool = False) -> None:
        self._move(page=number, recognised=recognised)

    def slide(self, number: int) -> None:
        self._begin(slide=number)

    def sheet(self, name: str) -> None:
        self._begin(sheet=tidy(name))

    def heading(self, level: int, text: str) -> None:
        """Write a heading. Level 1 is the outermost."""
        if not (text := tidy(text)):
            return
        self._move(heading=self._headings.enter(level, text), row=None)
        bare = self._bare
        self._write(text, _BREAK)
        self._bare = len(self._places) - 1 if bare is None else bare
        # A heading with only another under it would be a passage that says nothing.
        self._places[self._bare :] = [
            replace(place, heading=self._here.heading) for place in self._places[self._bare :]
        ]

    def paragraph(self, text: str, row: int | None = None) -> None:
        self._move(row=row)
        self._write(tidy(text), _BREAK)

    def run_on(self, text: str, joint: str = " ") -> None:
        """Continue the last paragraph, as after a page break."""
        self._write(tidy(text), joint)

    def row(self, names: Sequence[str], cells: Sequence[str], number: int | None = None) -> None:
        """Write each cell after its column's name. `number` is the row's in a sheet or CSV file."""
        named = [*map(tidy, names), *[""] * (len(cells) - len(names))]
        pairs = zip(named, map(tidy, cells), strict=False)
        said = (f"{name}: {cell}" if name else cell for name, cell in pairs if cell)
        self.paragraph("; ".join(said), number)

    def extracted(self, title: str = "", notices: Sequence[str] = ()) -> Extracted:
        places = tuple(place for place in self._places if place != Place(0))
        return Extracted("".join(self._pieces), tidy(title), places, tuple(notices))

    def _begin(self, **where: Any) -> None:
        self._here, self._headings, self._bare = Place(0, **where), Headings(), None

    def _move(self, **where: Any) -> None:
        self._here = replace(self._here, **where)

    def _write(self, text: str, joint: str) -> None:
        if not text:
            return
        joint = joint if self._pieces else ""
        if replace(self._places[-1], start=0) != self._here:
            self._places.append(replace(self._here, start=self._length + len(joint)))
        self._pieces += [joint, text]
        self._length += len(joint) + len(text)
        self._bare = None
        check_length(self._length)


class Headings:
    """The headings that are open, as a `Place` names them."""

    def __init__(self) -> None:
        self._open: dict[int, str] = {}

    def enter(self, level: int, text: str) -> str:
        outer = {depth: name for depth, name in self._open.items() if depth < level}
        self._open = outer | {level: text[:MAX_HEADING_LENGTH]}
        return HEADING_SEPARATOR.join(self._open.values())


def joined(pieces: Iterable[Extracted]) -> Extracted:
    """One text of several, each with its own places."""
    texts: list[str] = []
    notices: list[str] = []
    places: dict[int, Place] = {}
    start = 0
    for piece in pieces:
        notices += piece.notices
        if piece.text:
            for place in (Place(0), *piece.places):
                places[start + place.start] = replace(place, start=start + place.start)
            texts.append(piece.text)
            check_length(start := start + len(piece.text) + 2)
    return Extracted("\n\n".join(texts), places=tuple(places.values()), notices=tuple(notices))


def check_length(characters: int) -> None:
    if characters > MAX_DOCUMENT_LENGTH:
        raise InputError(f"The file has over {MAX_DOCUMENT_LENGTH:,} characters. Split it up.")


def damaged(ending: str, error: Exception) -> InputError:
    """Only the error's kind is given, as a library's message can quote the file."""
    return InputError(
        f"The file is damaged, or is no {ending.lower()} file ({type(error).__name__}). "
        "Open it and save it again."
    )


def hidden_notices(counts: Mapping[str, int], where: str = "") -> list[str]:
    """A notice such as "Left out as hidden: 2 rows, 1 cell.", or none if every count is 0."""
    return _counted(f"Left out as hidden{where}", counts)


def unread_notices(counts: Mapping[str, int], where: str = "") -> list[str]:
    """A notice of what is shown but cannot be read, such as "Not read: 2 embedded files."."""
    return _counted(f"Not read{where}", counts)


def slide_notices(what: str, numbers: Sequence[int]) -> list[str]:
    """A notice of slides that were left out, such as "Left out hidden slides: 2, 5."."""
    return [f"Left out {what}: {', '.join(map(str, numbers))}."] if numbers else []


def _counted(opening: str, counts: Mapping[str, int]) -> list[str]:
    plurals = {thing: "es" if thing.endswith("x") else "s" for thing in counts}
    said = ", ".join(f"{n:,} {thing}{plurals[thing] * (n > 1)}" for thing, n in counts.items() if n)
    return [f"{opening}: {said}."] if said else []


def tidy(text: str) -> str:
    return " ".join(_UNPRINTABLE.sub("", text).split())
