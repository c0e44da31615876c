"""The folder beside the result, where a run keeps what it needs to resume."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Final

from filelock import FileLock, Timeout

from rag_opensearch.errors import ConflictError, InputError

FORMAT: Final = 1
_LOCK: Final = "lock"
_RUN: Final = "rag-training.json"
_STATE: Final = "state.pt"


@dataclass(frozen=True)
class Workplace:
    folder: Path

    @property
    def state(self) -> Path:
        return self.folder / _STATE

    def emptied(self, name: str) -> Path:
        """A path in it at which nothing is."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name


@contextmanager
def workplace(out: Path, key: str, restart: bool) -> Iterator[Workplace]:
    """It is removed when the run succeeds, or fails with nothing to resume."""
    place = Workplace(out.with_name(f"{out.name}.training"))
    try:
        place.folder.mkdir(parents=True, exist_ok=True)
        held = {each.name for each in place.folder.iterdir()}
        if _RUN not in held and not held <= {_LOCK, f"{_RUN}.new"}:
            raise InputError(f"{place.folder} holds other files. Choose another folder to write.")
        # For its owner alone: the weights in it may have seen restricted passages.
        place.folder.chmod(0o700)
        lock = FileLock(place.folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise ConflictError(f"Another run is training {out}. Wait for it to end.") from None
    except OSError as error:
        raise InputError(f"Could not write beside {out} ({error}). Choose another.") from None
    with lock:
        _claim(place, json.dumps({"format": FORMAT, "key": key}).encode(), restart)
        try:
            yield place
            place.state.unlink(missing_ok=True)
        finally:
            if not place.state.exists():
                shutil.rmtree(place.folder)


def _claim(place: Workplace, run: bytes, restart: bool) -> None:
    record = place.folder / _RUN
    if restart:
        place.state.unlink(missing_ok=True)
    if place.state.exists() and not (record.exists() and record.read_bytes() == run):
        raise InputError(
            f"{place.folder} holds an unfinished run with other examples, options, models or "
            "reader. Repeat that command to resume it, or pass --restart to discard it."
        )
    with replacing(record) as stream:
        stream.write(run)


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """A kill leaves the old file or the new one."""
    new = file.with_name(f"{file.name}.new")
    try:
        with new.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        new.replace(file)
    finally:
        new.unlink(missing_ok=True)
