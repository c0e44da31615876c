"""How a command meets the terminal: results go to stdout; progress and errors to stderr."""

import inspect
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Any, TextIO

import typer

from rag_opensearch.errors import RagError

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


def notify(message: str) -> None:
    _write(sys.stderr, message)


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


def _fields(group: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())


@contextmanager
def _one_message_on_failure() -> Iterator[None]:
    try:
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


def _write(stream: TextIO, text: str, end: str = "\n") -> None:
    text = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(
        text.encode(encoding, "backslashreplace").decode(encoding), end=end, file=stream, flush=True
    )
