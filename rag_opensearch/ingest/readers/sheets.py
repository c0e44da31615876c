"""A sheet or a CSV file as the text that its cells show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Line:
    """A row that is not empty. Cells are keyed by column, from 0, and empty ones are left out."""

    number: int
    """As a spreadsheet shows it."""
    own: Mapping[int, str]
    merged: Mapping[int, str] = field(default_factory=dict)
    """The cells that a merged cell covers, with its text."""
    width: int | None = None
    """How many fields a CSV row has."""
    struck: frozenset[int] = frozenset()
    """The columns whose cells are struck out."""

    @property
    def is_struck(self) -> bool:
        return self.struck.issuperset(self.own)

    @property
    def cells(self) -> dict[int, str]:
        return dict(sorted({**self.own, **self.merged}.items()))

    @property
    def is_one_merged_cell(self) -> bool:
        return bool(self.merged) and len(self.own) == len({*self.cells.values()}) == 1


@dataclass(frozen=True)
class Sheet:
    name: str | None
    lines: Sequence[Line]


@dataclass(frozen=True)
class Book:
    sheets: Sequence[Sheet]
    notices: Sequence[str] = ()
    sure_of_blanks: bool = True
    """False where a merged cell or a formula's error can read as an empty cell."""
