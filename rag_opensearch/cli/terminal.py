"""How a command meets the terminal: results go to stdout; progress and errors to stderr."""

import inspect
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, is_dataclass
from functools import wraps
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, Final, TextIO

import typer

from rag_opensearch.errors import RagError

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

# Control codes and direction overrides: a document could redraw or reorder the screen with them.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_BETWEEN_LOG_LINES = 10


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function for typer, so that a failure ends in one message.

    Each dataclass parameter becomes one option per field, so shared options are declared once.
    """
    signature = inspect.signature(function)
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if is_dataclass(parameter.annotation)
    }

    @wraps(function)
    def run(**values: Any) -> None:
        with _one_message_on_failure():
            for name, group in groups.items():
                values[name] = group(
                    **{each.name: values.pop(each.name) for each in _fields(group)}
                )
            function(**values)

    own = [parameter for name, parameter in signature.parameters.items() if name not in groups]
    shared = [parameter for group in groups.values() for parameter in _fields(group)]
    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own + shared]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def show(value: object, text: str, as_json: bool, *, indent: int | None = 2) -> None:
    """Print a command's result: `value` for programs, or `text` for people."""
    _write(sys.stdout, json.dumps(value, default=_jsonable, indent=indent) if as_json else text)


class GrowingResult:
    """A result that is printed while it is made. Each text must begin with the one before it."""

    def __init__(self) -> None:
        self._printed = 0

    def show(self, text: str, end: str = "") -> None:
        # Counted first, so that an interruption never has it printed twice.
        new, self._printed = text[self._printed :], len(text)
        _write(sys.stdout, new, end)


class _Screen:
    """Prints messages to stderr, above a row for each thing that is under way on a terminal."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._rows: dict[str, TaskID] = {}
        self._live: Progress | None = None
        self._is_open = True

    def __call__(self, message: str) -> None:
        with self._lock:
            if self._live:
                self._live.console.out(_escaped(message), highlight=False)
            else:
                _write(sys.stderr, message)

    def draw(self, what: str, done: int, size: int) -> bool:
        text = f"{what}: {done / 1e6:,.0f} of {size / 1e6:,.0f} MB"
        return self.row(what, text, done, size)

    def row(self, key: str, text: str, done: int = 0, size: int | None = None) -> bool:
        """False where rows cannot be shown."""
        with self._lock:
            if not (self._is_open and sys.stderr.isatty()):
                return False
            live = self._live = self._live or _start_rows()
            if key not in self._rows:
                self._rows[key] = live.add_task(_escaped(text), total=size)
            live.update(self._rows[key], description=_escaped(text), completed=done)
            return True

    def erase(self, what: str) -> None:
        with self._lock:
            if self._live and what in self._rows:
                self._live.remove_task(self._rows.pop(what))
                if not self._rows:
                    self._live.stop()
                    self._live = None

    def close(self) -> None:
        """Leave the terminal to the result, though a download may still be under way."""
        with self._lock:
            self._is_open = False
            for what in list(self._rows):
                self.erase(what)


notify: Final = _Screen()


def _start_rows() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    live = Progress(
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
        console=Console(file=sys.stderr),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    live.start()
    # A signal may end the process before it could show the cursor again.
    live.console.show_cursor()
    return live


def log_to_stderr() -> None:
    """Log warnings and errors with their time, for commands that stay up."""
    import logging

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")


def one_line(text: str) -> str:
    """Collapse white space, so that a document's text cannot pass for more lines of output."""
    return " ".join(text.split())


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


@contextmanager
def progress(opening: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that reports progress: in place on a terminal, now and then in a log."""
    due = 0.0

    def report(message: str) -> None:
        nonlocal due
        if not notify.row(opening, message) and time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
            notify(message)

    notify.row(opening, opening)
    try:
        yield report
    finally:
        notify.erase(opening)


def _fields(group: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())


@contextmanager
def _one_message_on_failure() -> Iterator[None]:
    try:
        with closing(notify):
            yield
    except KeyboardInterrupt:
        notify("Interrupted. What was finished is kept.")
        raise typer.Exit(130) from None
    except BrokenPipeError:
        with suppress(BrokenPipeError):
            notify("Error: the output was closed before all of it was written.")
        # Python would try to flush it again on the way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(141) from None
    except (RagError, OSError) as error:
        notify(f"Error: {error}")
        raise typer.Exit(1) from None


def _jsonable(value: Any) -> object:
    return str(value) if isinstance(value, Path) else asdict(value)


def _escaped(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def _write(stream: TextIO, text: str, end: str = "\n") -> None:
    if stream is sys.stdout:
        notify.close()
    text = _escaped(text)
    encoding = stream.encoding or "utf-8"
    print(
        text.encode(encoding, "backslashreplace").decode(encoding), end=end, file=stream, flush=True
    )
