"""The paragraphs and tables that Word, PowerPoint and HTML files are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Final

PAGE_TURN: Final = "\f"
BULLET: Final = "-"
_LONGEST_HEADING: Final = 250
_LONGEST_GUESSED_HEADING: Final = 80
# In characters: some fifteen pages.
_LONGEST_SECTION: Final = 40_000
_RAISED: Final = str.maketrans("0123456789+-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_ROMAN: Final = (
    *((1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l")),
    *((40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")),
)


@dataclass(frozen=True)
class Paragraph:
    text: str
    level: int | None = None
    """Of a heading. 1 is the outermost."""
    bold: bool = False
    page: int | None = None
    """Where it begins. Each `PAGE_TURN` in the text begins the next."""

    @property
    def line(self) -> str:
        return " ".join(self.text.replace(PAGE_TURN, "").split())

    @property
    def is_heading(self) -> bool:
        """Authors also give a heading's style to whole paragraphs."""
        return self.level is not None and len(self.line) <= _LONGEST_HEADING


@dataclass(frozen=True, eq=False)
class Cell:
    """It covers the columns `start:stop`. A cell merged downwards is in each of its rows."""

    blocks: Sequence["Block"]
    start: int
    stop: int


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    header: bool = False
    """The file says that it holds column names."""
    styled: bool = False
    """The table's style sets it apart, which a new table's does unasked."""


@dataclass(frozen=True)
class Table:
    rows: Sequence[Row]


Block = Paragraph | Table


def with_guessed_headings(blocks: Sequence[Block]) -> Sequence[Block]:
    """Short bold or capital lines stand for headings, where there are none for a long way."""
    styled = [n for n, each in enumerate(blocks) if isinstance(each, Paragraph) and each.is_heading]
    if not styled:
        return _guessed(blocks)
    found = list(blocks)
    for heading, stop in pairwise([-1, *styled, len(blocks)]):
        stretch = blocks[heading + 1 : stop]
        if (
            sum(len(each.text) for each in stretch if isinstance(each, Paragraph))
            > _LONGEST_SECTION
        ):
            found[heading + 1 : stop] = _guessed(stretch)
    return found


def _guessed(blocks: Sequence[Block]) -> Sequence[Block]:
    paragraphs = [block for block in blocks if isinstance(block, Paragraph)]
    guessed = set(filter(_looks_like_heading, paragraphs))
    # One alone would claim the whole rest, and what most lines share marks nothing.
    if not 2 <= len(guessed) <= len(blocks) / 2:
        return blocks
    return [
        replace(block, level=1) if isinstance(block, Paragraph) and block in guessed else block
        for block in blocks
    ]


def _looks_like_heading(paragraph: Paragraph) -> bool:
    line = paragraph.line
    return (
        len(line) <= _LONGEST_GUESSED_HEADING
        and (paragraph.bold or line.isupper())
        and sum(map(str.isalpha, line)) > max(2, len(line) / 2)
        and line[0].isalnum()
        and line[-1] not in ".,;!。"
        and ": " not in line
    )


def superscript(text: str) -> str:
    """Keeps ten to the sixth from reading as 106."""
    return text.translate(_RAISED)


def _roman(number: int) -> str:
    numeral = ""
    for value, letters in _ROMAN:
        times, number = divmod(number, value)
        numeral += letters * times
    return numeral


def numeral(number: int, like: str) -> str:
    """`like` is how the list writes its first item: 1, 01, a, A, i or I."""
    if like in ("a", "A") and 1 <= number <= 26:
        return chr(ord(like) + number - 1)
    if like in ("i", "I") and 1 <= number < 4000:
        return _roman(number) if like == "i" else _roman(number).upper()
    return str(number).zfill(len(like))
