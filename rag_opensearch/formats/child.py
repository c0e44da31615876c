"""Runs the parsers in a child process, so that a crash or a hang costs only one file."""

import faulthandler
import os
import resource
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from tempfile import TemporaryDirectory

from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.formats.options import MEGABYTE, Options
from rag_opensearch.formats.parsed import Parsed, damaged

_GRACE_SECONDS = 10
_Running = tuple[subprocess.Popen[bytes], Connection, TemporaryDirectory[str]]


class ParserProcess:
    """The child process. It starts with the first file, and again after one that ended it."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._running: _Running | None = None

    def parse(self, path: Path) -> Parsed:
        limits = self._options.limits
        _, pipe, _ = self._running = self._running or _start()
        try:
            pipe.send((path, self._options))
            if not pipe.poll(limits.seconds):
                self.close()
                raise InputError(
                    f"Reading it took over {limits.seconds:,} s. "
                    "Save it again, split it up, or raise --max-seconds."
                )
            found: Parsed | InputError | OSError = pipe.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise InputError(
                f"It crashed the reader, or needs over {limits.memory_megabytes:,} MB of memory. "
                "Open it and save it again, or split it up."
            ) from None
        if isinstance(found, Exception):
            raise found
        return found

    def close(self) -> None:
        if self._running:
            (process, pipe, scratch), self._running = self._running, None
            pipe.close()
            process.kill()
            process.wait()
            scratch.cleanup()


def _start() -> _Running:
    # Ours to remove, so that a parser that is killed leaves no copy of an attachment behind.
    scratch = TemporaryDirectory(prefix="rag-opensearch-")
    # Not `multiprocessing.Process`: it would run the caller's main script again.
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                "TMPDIR": scratch.name,
                # NumPy would reserve memory for each core, which counts against the limit.
                "OPENBLAS_NUM_THREADS": "1",
                # Otherwise glibc asks the kernel anew for the pixels of each page that is drawn.
                "MALLOC_MMAP_THRESHOLD_": str(16 * MEGABYTE),
                "MALLOC_TRIM_THRESHOLD_": str(64 * MEGABYTE),
            },
        )
    return process, ours, scratch


def _serve(pipe: Connection) -> None:
    with suppress(EOFError):
        while True:
            path, options = pipe.recv()
            with suppress(ValueError):  # macOS has no such limit, and a container's may be lower.
                most = options.limits.memory_megabytes * MEGABYTE
                resource.setrlimit(resource.RLIMIT_DATA, (most, most))
            # Should the parent be killed, a parser that hangs still ends.
            faulthandler.dump_traceback_later(options.limits.seconds + _GRACE_SECONDS, exit=True)
            found = _attempt(path, options)
            faulthandler.cancel_dump_traceback_later()
            pipe.send(found)


def _attempt(path: Path, options: Options) -> Parsed | InputError | OSError:
    try:
        return registry.parse(path, options)
    except (InputError, PermissionError, FileNotFoundError) as error:
        return error
    except MemoryError:
        raise
    except Exception as error:  # Parsers raise every kind.
        return damaged(path.suffix, error)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
