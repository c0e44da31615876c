"""NumPy's `.npy` files of vectors, a block at a time. Nothing is ever unpickled."""

from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any, Final

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.jsonl import unreadable

BLOCK_ROWS: Final = 1024


def open_vectors(path: Path) -> NDArray[Any]:
    """The file's array, mapped and not yet read."""
    try:
        array: NDArray[Any] = open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(str(unreadable(path, error))) from None
    except (ValueError, OverflowError, SyntaxError, TokenError):
        raise InputError(
            f"{path}: The file is cut short, or is not a plain array. Pickles are never read. "
            "Write it with numpy.save, from an array of floats with a row for each passage."
        ) from None
    if array.ndim != 2 or array.dtype.kind != "f":
        raise InputError(
            f"{path}: The array is {array.dtype} with shape {array.shape}. "
            "Save floats, with a row for each passage."
        )
    return array


def read_vectors(path: Path) -> Iterator[NDArray[Any]]:
    for start in range(0, len(open_vectors(path)), BLOCK_ROWS):
        # Mapped anew each time, as what was read stays resident for as long as its map lives.
        yield from np.array(open_vectors(path)[start : start + BLOCK_ROWS], order="C")
