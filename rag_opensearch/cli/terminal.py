"""All writing to the terminal: results to stdout, everything else to stderr."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

# Control codes and direction overrides: a document could redraw or reorder the screen with them.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_BETWEEN_LOG_LINES = 10


def show(value: object, text: str, as_json: bool, *, indent: int | None = 2) -> None:
    """Print a command's result: `value` for programs, or `text` for people."""
    _write(sys.stdout, json.dumps(value, default=_plain, indent=indent) if as_json else text)


def notify(message: str) -> None:
    _write(sys.stderr, message)


def log_to_stderr() -> None:
    """For commands that stay up: warnings and errors, each with its time."""
    import logging

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")


def one_line(text: str) -> str:
    """A document's text, unable to pass for further lines of our output."""
    return " ".join(text.split())


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


@contextmanager
def progress(opening: str) -> Iterator[Callable[[str], None]]:
    """Give a function that reports progress: in place on a terminal, now and then in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(opening)) as status:
            yield lambda message: status.update(Text(message))
        return

    due = 0.0

    def log(message: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
            notify(message)

    yield log


def _plain(value: Any) -> object:
    return str(value) if isinstance(value, Path) else asdict(value)


def _write(stream: TextIO, text: str) -> None:
    text = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
