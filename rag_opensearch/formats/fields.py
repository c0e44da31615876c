"""The values of an index's fields as their readers see them, for `attach` and the plugin alike."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.formats.markup import Piece, Shown, read_text
from rag_opensearch.formats.parsed import tidy
from rag_opensearch.types import Place

# Values that say nothing without their field's name.
_FLAGS: Final = {"true": "yes", "false": "no", "yes": "yes", "no": "no"}
_FIGURE: Final = re.compile(
    r"(?i:true|false|yes|no)|-?\d{1,40}(?:\.\d{1,40})?(?:[eE][-+]?\d{1,3})?"
    r"|\d{4}([-/])\d\d(?:\1\d\d(?:[T ]\d\d:\d\d[\d:.]{0,13}(?:Z|[-+][\d:]{2,5})?)?)?"
    r"|\d\d?([-/.])\d\d?\2\d{4}",
    re.ASCII,
)
_NAME_BREAK: Final = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])")
_LONGEST_NAME: Final = 80
_OF_A_DATE: Final = re.compile(
    r"\b(?:date|datetime|timestamp|epoch|created|updated|modified|published|released|expires"
    r"|expiry|deadline)\b(?!.*\b(?:by|id|count)$)|\b(?:at|on|since|until|due|ts)$"
    r"|\b(?:start|end|creation|update|event|expiration) time$"
)
# From 1973 to 2100. Milliseconds are a thousand times as many, so the two cannot be confused.
_EPOCH_SECONDS: Final = range(10**8, 4_102_444_800)


@dataclass(frozen=True)
class Figures:
    """A field of numbers, dates or booleans, which are read after its name: `in stock: no`."""

    path: str
    values: Mapping[int, str]
    """By their positions in the field."""
    places: tuple[Place, ...] = ()

    @cached_property
    def _said(self) -> list[str]:
        name = spoken(self.path)
        is_date = _OF_A_DATE.search(name)
        first, *rest = (
            _FLAGS.get(each.lower()) or (is_date and _epoch_date(each)) or each
            for each in self.values.values()
        )
        return [f"{name}: {first}".removeprefix(": "), *(f", {each}" for each in rest)]

    @property
    def text(self) -> str:
        return "".join(self._said)

    def pieces(self, start: int, end: int) -> list[Piece]:
        """Each value that `text[start:end]` touches, whole."""
        stops = accumulate(map(len, self._said))
        return [
            Piece(position, 0, len(value), said.removeprefix(", "))
            for (position, value), said, stop in zip(
                self.values.items(), self._said, stops, strict=True
            )
            if start < stop and stop - len(said) < end
        ]


def read_field(path: str, values: Sequence[str | None], *, strict: bool) -> list[Shown | Figures]:
    """Read the values, each spelt as JSON does unless it is a string.

    HTML that would take too long is left out, or raises InputError if `strict`.
    """
    given = {position: value for position, value in enumerate(values) if value}
    if given and all(map(is_figure, given.values())):
        return [Figures(path, given)]
    parts: list[Shown | Figures] = []
    for position, value in given.items():
        with suppress(*[] if strict else [InputError]):
            parts.append(replace(read_text(value), position=position))
    return [part for part in parts if part.text]


def read_title(value: str) -> str:
    """On one line if it was HTML, and empty if that would take too long."""
    try:
        shown = read_text(value)
    except InputError:
        return ""
    return tidy(shown.text) if shown.is_html else shown.text


def is_figure(value: str) -> bool:
    """True for a number, a date or a boolean."""
    return _FIGURE.fullmatch(value) is not None


def spoken(path: str) -> str:
    """A field's name as words: `specs.maxLoad_kg` is "specs max load kg"."""
    return _NAME_BREAK.sub(" ", path[-_LONGEST_NAME:]).strip().lower()


def _epoch_date(figure: str) -> str | None:
    whole = figure.partition(".")[0]
    for seconds in (int(whole), int(whole) // 1000) if whole.isdecimal() else ():
        if seconds in _EPOCH_SECONDS:
            moment = datetime.fromtimestamp(seconds, UTC)
            return f"{moment:%Y-%m-%d %H:%M} UTC".removesuffix(" 00:00 UTC")
    return None
