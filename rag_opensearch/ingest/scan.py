"""Lists the files that the named paths stand for. No link leads outside a folder."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from rag_opensearch.ingest.jsonl import unreadable
from rag_opensearch.ingest.rules import matcher, matches
from rag_opensearch.types import Failure, Notify

# Hidden files, Office's lock files, and what Windows and file servers leave in folders.
_CLUTTER: Final = re.compile(
    r"[.].*|~[$].*|thumbs[.]db|desktop[.]ini|[$]recycle[.]bin|#recycle|@eadir", re.I | re.S
)


@dataclass
class Scan:
    files: dict[Path, Path] = field(default_factory=dict)
    """Each file as it was named, by its identity."""
    roots: list[Path] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    """If there are any, a file that is not listed may still exist."""


def identity(path: Path) -> Path:
    """Only the absolute path is the same however a file was reached, and no other file's."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def scan(paths: Sequence[Path], exclude: Sequence[str], notify: Notify) -> Scan:
    found, unwanted = Scan(), [matcher(pattern) for pattern in exclude]
    for path in paths:
        listed: Sequence[Path | Failure]
        try:
            path.stat()
            found.roots.append(identity(path))
            listed = list(_walk(path, unwanted, notify)) if path.is_dir() else [path]
        except OSError as error:
            listed = [unreadable(path, error)]
        # A drive that is not mounted looks like this.
        empty = Failure(str(path), "No file in this folder can be read. Check the path.")
        for each in listed or [empty]:
            if isinstance(each, Failure):
                found.failures.append(each)
            else:
                found.files.setdefault(identity(each), each)
    return found


def _walk(
    folder: Path, unwanted: Sequence[re.Pattern[str]], notify: Notify
) -> Iterator[Path | Failure]:
    root = folder.resolve()
    pending = [folder]
    while pending:
        path = pending.pop()
        if path != folder and any(matches(each, path.relative_to(folder)) for each in unwanted):
            continue
        try:
            link = path != folder and path.is_symlink()
            if link and not (path.is_file() and path.resolve().is_relative_to(root)):
                notify(f"Passed over {path}: a link, but not to a file in {folder}.")
            elif path.is_dir():
                visible = (child for child in path.iterdir() if not _CLUTTER.fullmatch(child.name))
                pending.extend(sorted(visible, reverse=True))
            elif path.is_file():
                yield path
            else:
                notify(f"Passed over {path}: not a regular file.")
        except OSError as error:
            yield unreadable(path, error)
