"""What a first run's downloads share: files that resume, their progress, and threads."""

import errno
import io
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import Any, Final, Protocol, TypeVar, runtime_checkable

from rag_opensearch.types import Notify

DISK_FULL: Final = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SECONDS_BETWEEN_LINES: Final = 10
T = TypeVar("T")


@runtime_checkable
class Bars(Protocol):
    """A `Notify` that also draws progress. Any other gets a line now and then."""

    def draw(self, what: str, done: int, size: int) -> bool:
        """False if it cannot, as in a log."""

    def erase(self, what: str) -> None: ...


class PartialFile(io.BufferedWriter):
    """A download of `size` bytes, opened to go on where an earlier run stopped."""

    def __init__(self, path: Path, size: int, what: str, notify: Notify) -> None:
        self._size, self._what, self._notify = size, what, notify
        self._bars = notify if isinstance(notify, Bars) else None
        self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
        super().__init__(io.FileIO(path, "ab"))
        if self.tell() > size:
            self.truncate(self.seek(0))
        if 0 < self.tell() < size:
            notify(f"Resuming {what} at {self._share()}.")

    def write(self, data: Any, /) -> int:
        written = super().write(data)
        drawn = self._bars and self._bars.draw(self._what, self.tell(), self._size)
        if not drawn and time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
            self._notify(f"Downloading {self._what}: {self._share()}.")
        return written

    def __exit__(self, *_exception: object) -> None:
        if self._bars:
            self._bars.erase(self._what)
        self.close()

    def _share(self) -> str:
        return f"{self.tell() / 1e6:,.0f} of {megabytes(self._size)}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def without_secrets(message: str) -> str:
    """A mirror's or a proxy's URL may hold a password, and a redirect's a signature."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://\S*@", "://", message))


def in_background(task: Callable[[], T]) -> Future[T]:
    """Unlike a pool's thread, this one holds up neither a failure, nor Ctrl-C, nor the exit."""
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
