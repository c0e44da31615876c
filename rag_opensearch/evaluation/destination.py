"""Write a report whole or not at all, for its owner alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rag_opensearch.errors import InputError


def check_destination(path: str | Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse now what could not be written after a long run, or would replace one of `inputs`."""
    with _draft(path) as (_, target):
        if target.exists() and any(map(target.samefile, inputs)):
            raise InputError(f"The report would replace its own input, {path}. Name another file.")


def write_whole(path: str | Path, text: str) -> None:
    with _draft(path) as (draft, target):
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            file.write(text.encode(errors="backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


@contextmanager
def _draft(path: str | Path) -> Iterator[tuple[Path, Path]]:
    """A path to write, and the file that it can then replace in one step."""
    try:
        given = Path(path).expanduser()
        if given.exists() and not (given.is_file() and os.access(given, os.W_OK)):
            raise InputError(f"{path} is not a file that can be replaced. Name another.")
        target = Path(os.path.realpath(given))
        with TemporaryDirectory(prefix=".report-", dir=target.parent) as folder:
            yield Path(folder, "draft"), target
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. "
            "Name a file in a folder that exists, has room and lets you write."
        ) from None
