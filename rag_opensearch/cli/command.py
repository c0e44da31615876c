"""What every command shares: groups of options, and how a failure ends it."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

import typer

from rag_opensearch.cli.terminal import notify
from rag_opensearch.errors import RagError


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass parameter as its fields, so that options are declared once."""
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
                values[name] = group(**{field.name: values.pop(field.name) for field in _of(group)})
            function(**values)

    own = [parameter for name, parameter in signature.parameters.items() if name not in groups]
    shared = [parameter for group in groups.values() for parameter in _of(group)]
    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own + shared]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def _of(group: Callable[..., object]) -> list[inspect.Parameter]:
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
