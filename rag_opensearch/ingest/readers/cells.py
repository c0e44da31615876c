"""What the tables of every format have in common."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Final

EMPTY: Final = "(empty)"
_MARK: Final = re.compile(r"yes|no|y|n|true|false|ja|nein|oui|non|x|n/a|\W", re.IGNORECASE)


def in_position(cells: Sequence[str]) -> list[str]:
    """Without names, only its position tells a cell's column."""
    last = max((n for n, cell in enumerate(cells) if cell), default=-1)
    return [cell or EMPTY for cell in cells[: last + 1]]


def heads_marks(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether words stand over neighbouring columns of only ticks, or of yes and no."""
    if len(rows) < 2 or not all(first[1:]) or any(map(_MARK.fullmatch, first)):
        return False
    columns = ([cell for cell in column if cell] for column in zip(*rows, strict=True))
    marked = [bool(column) and all(map(_MARK.fullmatch, column)) for column in columns]
    return any(map(all, pairwise(marked)))
