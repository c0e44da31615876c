"""One process at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rag_opensearch.types import Notify


@contextmanager
def exclusively(path: Path, notify: Notify, waiting: str) -> Iterator[None]:
    """Hold a lock that ends with its process, and say so if that means waiting."""
    # Imported here: it loads asyncio, and finding a running node takes no lock.
    from filelock import FileLock, Timeout

    lock = FileLock(path, mode=0o600)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        notify(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
