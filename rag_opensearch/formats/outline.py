"""Builds a document's text, and its places, from what a reader finds in order."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.settings import MAX_DOCUMENT_LENGTH
from rag_opensearch.types import HEADING_SEPARATOR, Place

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


class Headings:
    """The headings that are open, as a `Place` names them."""

    def __init__(self) -> None:
        self._open: dict[int, str] = {}

    def enter(self, level: int, text: str) -> str:
        outer = {depth: name for depth, name in self._open.items() if depth < level}
        self._open = outer | {level: text[:MAX_HEADING_LENGTH]}
        return HEADING_SEPARATOR.join(self._open.values())


class Outline:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0
        self._places = [Place(0)]
        self._here = Place(0)
        self._headings = Headings()
        self._bare: int | None = None
        """The first place of a run of headings that has no text under it yet."""

    def page(self, number: int | None) -> None:
        self._move(page=number)

    def slide(self, number: int) -> None:
        self._begin(slide=number)

    def sheet(self, name: str) -> None:
        self._begin(sheet=tidy(name))

    def heading(self, level: int, text: str) -> None:
        """Level 1 is the outermost."""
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
        """More of the last paragraph, as after a page break."""
        self._write(tidy(text), joint)

    def row(self, names: Sequence[str], cells: Sequence[str], number: int | None = None) -> None:
        """Each cell after its column's name. `number` is the row's in a sheet or a CSV file."""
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
        if self._length > MAX_DOCUMENT_LENGTH:
            raise InputError(f"The file has over {MAX_DOCUMENT_LENGTH:,} characters. Split it up.")


def hidden_notices(counts: Mapping[str, int], where: str = "") -> list[str]:
    """As "Left out as hidden: 2 rows, 1 cell.", or nothing if every count is 0."""
    said = ", ".join(f"{n:,} {thing}{'s' * (n > 1)}" for thing, n in counts.items() if n)
    return [f"Left out as hidden{where}: {said}."] if said else []


def tidy(text: str) -> str:
    return " ".join(_UNPRINTABLE.sub("", text).split())


# ~ The paragraphs and tables that Word, PowerPoint and HTML files are made of.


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


# ~ Fonts that draw other signs than their codes say, as Symbol draws µ for m.


UNKNOWN: Final = "\ufffd"
# Windows files a symbol font's codes here, 0xF000 higher.
PRIVATE: Final = re.compile("[\uf020-\uf0ff]")
_CODE: Final = re.compile("[!-~\x80-\x9f\xa1-\xff\uf020-\uf0ff]")


def _from(code: int, signs: str) -> dict[int, str]:
    return dict(enumerate(signs, code))


def _each(codes: str, signs: str) -> dict[int, str]:
    return dict(zip(map(ord, codes), signs, strict=True))


# Adobe's Symbol encoding, without the pieces of tall brackets.
_SYMBOL: Final = {
    **_from(0x21, "!∀#∃%&∋()*+,−./0123456789:;<=>?"),  # noqa: RUF001
    **_from(0x40, "≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_"),
    **_from(0x60, "‾αβχδεφγηιϕκλµνοπθρστυϖωξψζ{|}∼"),  # noqa: RUF001
    **_from(0xA0, "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵"),  # noqa: RUF001
    **_from(0xC0, "ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓"),  # noqa: RUF001
    **_from(0xE0, "◊⟨®©™∑"),
    **_from(0xF1, "⟩∫"),
}
_WINGDINGS_MARKS: Final = _each("\xa7\xa8\xd8\xfb\xfc\xfd\xfe", "•☐•✗✓☒☑")
_WINGDINGS: Final = {
    **_WINGDINGS_MARKS,
    **dict.fromkeys(b"lnstuvw\x9e\x9f\xa0", "•"),
    **dict.fromkeys(b"opqr", "☐"),
    **_each("(*FJLmx\xa1\xa4\xab", "☎✉☞☺☹○☒○◉★"),
    **_each("\xdf\xe0\xe1\xe2\xe7\xe8\xe9\xea\xef\xf0\xf1\xf2", "←→↑↓" * 3),
    **_from(0x81, "①②③④⑤⑥⑦⑧⑨⑩"),
    **_from(0x8C, "❶❷❸❹❺❻❼❽❾❿"),
}
_FONTS: Final[Mapping[str, Mapping[int, str]]] = {
    "symbol": _SYMBOL,
    "wingdings": _WINGDINGS,
    "wingdings2": _each("OPQRST\x97\xa3", "✗✓☒☑☒☒•☐"),
    "wingdings3": {},
    "webdings": _each("ar", "✓✗"),
}
# Unicode fonts, which LibreOffice puts in place of both Symbol and Wingdings.
_STAND_INS: Final = dict.fromkeys(("opensymbol", "starsymbol"), _SYMBOL | _WINGDINGS_MARKS)
_BULLET_ONLY: Final = {0xB7: "•"}


def shown_in(font: str, text: str) -> str:
    """What a reader sees of `text` when it is set in `font`."""
    signs = _FONTS.get(_family(font))
    return private_shown_in(font, text) if signs is None else _mapped(_CODE, signs, text)


def private_shown_in(font: str, text: str) -> str:
    """For text whose other characters are already what they seem."""
    family = _family(font)
    return _mapped(PRIVATE, _FONTS.get(family, _STAND_INS.get(family, _BULLET_ONLY)), text)


def is_symbol_font(font: str) -> bool:
    return _family(font) in _FONTS


def draws_pictures(font: str) -> bool:
    return _family(font).startswith(("wingdings", "webdings"))


def _mapped(codes: re.Pattern[str], signs: Mapping[int, str], text: str) -> str:
    def sign(found: re.Match[str]) -> str:
        code = ord(found[0]) & 0xFF
        return " " if code == ord(" ") else signs.get(code, UNKNOWN)

    return codes.sub(sign, text)


@lru_cache(256)
def _family(font: str) -> str:
    """A PDF names Symbol as in "ABCDEF+SymbolMT,Bold"."""
    name = re.sub("[^a-z0-9]", "", font.rpartition("+")[2].lower())
    return re.sub("(?:mt|ps|regular|bold|italic|identityh)+$", "", name)
