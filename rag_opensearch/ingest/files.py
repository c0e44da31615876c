"""Read documents from files and folders, one at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.jsonl import Row, check_encoding, read_rows, unreadable, wrong_encoding
from rag_opensearch.ingest.markdown import markdown_title
from rag_opensearch.ingest.repeats import last_of_each_id
from rag_opensearch.ingest.rows import ROW_KEYS, document_from_row, inherit
from rag_opensearch.settings import MAX_DOCUMENT_LENGTH
from rag_opensearch.types import Acl, Document, Failure, Notify

MAX_FILE_BYTES: Final = 4 * MAX_DOCUMENT_LENGTH
_JSON_LINES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
_MARKDOWN = (".md", ".markdown")
_SUPPORTED = (*_JSON_LINES, ".txt", *_MARKDOWN)


def read_documents(
    paths: Iterable[str | Path],
    acl: Acl | None = None,
    *,
    encoding: str = "utf-8",
    notify: Notify | None = None,
) -> Iterator[Document | Failure]:
    """The documents in `paths`, with a `Failure` for each row or file that is not one.

    `acl` serves documents that have none; its deny entries and tenant apply to all.
    `notify` hears of what was passed over.
    """
    check_encoding(encoding)
    if acl is not None and not isinstance(acl, Acl):
        raise InputError(f"`acl` must be an Acl, not {type(acl).__name__}.")
    # A bare string would otherwise be read as one path per letter, "/" among them.
    named = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not all(isinstance(path, str | Path) and "\0" not in str(path) for path in named):
        raise InputError("`paths` must be a list of file and folder paths.")
    if "" in named:
        raise InputError("A path is empty. Write . to read the current folder.")
    notify = notify or _unheard
    return last_of_each_id(
        _read(filter(_can_be_read_twice, map(Path, named)), acl, encoding, _unheard),
        _read(map(Path, named), acl, encoding, notify),
        notify,
    )


def _can_be_read_twice(path: Path) -> bool:
    try:
        return path.is_file() or path.is_dir()
    except OSError:
        return False


def _unheard(_message: str) -> None:
    pass


def _read(
    paths: Iterable[Path], acl: Acl | None, encoding: str, notify: Notify
) -> Iterator[Document | Failure]:
    for path in paths:
        for file in _files(path, notify):
            if isinstance(file, Failure):
                yield file
            elif _ends_with(file, _JSON_LINES):
                yield from _read_json_lines(file, acl, encoding, notify)
            else:
                yield _read_text(file, acl, encoding)


def _files(path: Path, notify: Notify) -> Iterator[Path | Failure]:
    """The supported files that one named path stands for."""
    try:
        path.stat()
    except OSError as error:
        yield unreadable(path, error)
        return
    found = False
    for file in _walk(path, notify) if path.is_dir() else [path]:
        if isinstance(file, Failure) or _ends_with(file, _SUPPORTED):
            found = True
            yield file
        elif file != path:
            notify(f"Passed over {file}: not a supported type of file.")
    if not found:
        problem = "No file in this folder can be read" if path.is_dir() else "Unsupported file type"
        yield Failure(str(path), f"{problem}. Give files that end in {', '.join(_SUPPORTED)}.")


def _walk(folder: Path, notify: Notify) -> Iterator[Path | Failure]:
    root = folder.resolve()
    pending = [folder]
    while pending:
        path = pending.pop()
        try:
            link = path != folder and path.is_symlink()
            if link and not (path.is_file() and path.resolve().is_relative_to(root)):
                notify(f"Passed over {path}: a link, but not to a file in {folder}.")
            elif path.is_dir():
                visible = (child for child in path.iterdir() if not child.name.startswith("."))
                pending.extend(sorted(visible, reverse=True))
            elif path.is_file():
                yield path
            else:
                notify(f"Passed over {path}: not a regular file.")
        except OSError as error:
            yield unreadable(path, error)


def _read_json_lines(
    path: Path, acl: Acl | None, encoding: str, notify: Notify
) -> Iterator[Document | Failure]:
    empty, told = True, False
    for row in read_rows(path, encoding):
        empty = False
        if not isinstance(row, Row):
            yield row
            continue
        try:
            document = document_from_row(row, acl)
        except InputError as error:
            yield Failure(row.source, str(error))
            continue
        others = [key for key in row.fields if key.strip().lower() not in ROW_KEYS]
        if others and not told:
            told = True
            notify(f"{row.source}: other keys, such as {others[0]!r}, are stored as metadata.")
        yield document
    if empty:
        yield Failure(str(path), "The file has no rows. Check what wrote it, or leave it out.")


def _read_text(path: Path, acl: Acl | None, encoding: str) -> Document | Failure:
    try:
        acl = inherit(acl)
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"The file has over {MAX_FILE_BYTES:,} bytes. Split it up.")
        with path.open("rb") as file:
            text = file.read(MAX_FILE_BYTES).decode(encoding).removeprefix("\ufeff")
        if "\0" in text:
            raise InputError(f"The file has NUL characters. {wrong_encoding(encoding)}")
        title = markdown_title(text) if _ends_with(path, _MARKDOWN) else ""
    except InputError as error:
        return Failure(str(path), str(error))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        return Failure(f"{path}:{line}", wrong_encoding(encoding))
    except OSError as error:
        return unreadable(path, error)
    # Only the absolute path is the same however the file was reached, and no other file's.
    identity = path.parent.resolve() / path.name
    return Document(str(identity), text, title or path.stem, acl=acl, source=str(path))


def _ends_with(path: Path, endings: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(endings)
