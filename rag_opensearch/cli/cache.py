"""Commands that show and clear the models and programs that are kept on this machine."""

from typing import TYPE_CHECKING

from typer import Context

from rag_opensearch.cli.options import Json
from rag_opensearch.cli.terminal import show
from rag_opensearch.downloads import megabytes

if TYPE_CHECKING:
    from rag_opensearch.operations.cache import Entry


def describe(context: Context, json: Json = False) -> None:
    """Show the models and programs on this machine, with their sizes."""
    from rag_opensearch.operations.cache import survey

    if context.invoked_subcommand:
        context.meta["json"] = json
        return
    cache = survey()
    total = (
        f"{megabytes(cache.size)} in all, for the cache {cache.folder}. "
        f"`rag-opensearch cache clear` would free {megabytes(cache.frees)}."
    )
    show(cache, "\n".join([*map(_line, cache.entries), total]), json)


def clear(context: Context, json: Json = False) -> None:
    """Delete what the next run can fetch or make again. Indices are never deleted."""
    from rag_opensearch.operations.cache import survey

    cache = survey(clear=True)
    lines = [_line(entry) for entry in cache.entries if entry.kept]
    total = f"Freed {megabytes(cache.frees)}, and kept {megabytes(cache.size - cache.frees)}."
    show(cache, "\n".join([*lines, total]), json or context.meta["json"])


def _line(entry: "Entry") -> str:
    line = f"{megabytes(entry.size):>9}  {entry.kind:10}  {entry.name}"
    return f"{line}\n{'':23}kept, as {entry.kept}: {entry.path}" if entry.kept else line
