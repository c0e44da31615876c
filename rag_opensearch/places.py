"""Where a piece of a document's text stands in its file."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Final

HEADING_SEPARATOR: Final = " > "


@dataclass(frozen=True)
class Place:
    """It holds from the offset `start` until the next place. Numbers count from 1."""

    start: int
    page: int | None = None
    slide: int | None = None
    sheet: str | None = None
    row: int | None = None
    heading: str | None = None
    """The headings that the text stands under, from the outermost."""
    columns: str | None = None
    """A table's column names, where its rows do not repeat them."""

    @property
    def section(self) -> tuple[object, ...]:
        """No passage holds two of these. It may cross a page or a row."""
        return self.slide, self.sheet, self.heading

    @property
    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def from_stored(source: Mapping[str, Any]) -> tuple[Place, ...]:
    return tuple(Place(**each) for each in source.get("places", ()))


def within(places: Sequence[Place], start: int, end: int) -> tuple[Place, ...]:
    """Those that hold for some of `start:end`."""
    first = max(bisect_right(places, start, key=_start) - 1, 0)
    return tuple(places[first : bisect_left(places, max(end, start + 1), key=_start)])


def place_at(places: Sequence[Place], offset: int) -> Place:
    return next(iter(within(places, offset, offset)), Place(0))


def context(title: str, place: Place) -> str:
    """What the models read before a passage."""
    headings = (place.heading or "").split(HEADING_SEPARATOR)
    parts = dict.fromkeys([title, place.sheet, *headings, place.columns])
    return HEADING_SEPARATOR.join(filter(None, parts))


def _start(place: Place) -> int:
    return place.start
