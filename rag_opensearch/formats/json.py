"""JSON files of any shape, as one document or as one for each object of an array."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rag_opensearch.errors import InputError
from rag_opensearch.formats.acl_fields import refuse_keys, refuse_stated
from rag_opensearch.formats.jsonl import describe, leaves, parse_json
from rag_opensearch.formats.options import Columns, Options, fold
from rag_opensearch.formats.parsed import Entry, Extracted, Outline, Parsed, Row
from rag_opensearch.formats.text import decode
from rag_opensearch.types import Failure, Place


def parse(path: Path, options: Options) -> Parsed:
    decoded = decode(path.read_bytes(), options.encoding)
    found = _parse(path, decoded.text, options.columns)
    return decoded.noted(found) if isinstance(found, Extracted) else decoded.marked(found)


def _parse(path: Path, text: str, columns: Columns) -> Parsed:
    if not text.strip():
        return Extracted("")
    try:
        value = parse_json(text)
    except InputError as error:
        raise InputError(f"{error} Mend it, or if it is JSON Lines, name it .jsonl.") from None
    if columns.named:
        return array_rows(path, _array(value, columns))
    # One is enough: a faulty row must not turn the others into one document.
    if isinstance(value, list) and any(map(_is_document, value)):
        return array_rows(path, value)
    return whole(value)


def array_rows(path: Path, array: list[Any]) -> list[Entry]:
    return [
        Row(f"{path}, row {number}", item, Place(0, row=number))
        if isinstance(item, dict)
        else Failure(f"{path}, row {number}", f"Expected an object, not {describe(item)}.")
        for number, item in enumerate(array, 1)
    ]


def _is_document(item: object) -> bool:
    return isinstance(item, dict) and {"id", "text"} <= {*map(fold, item)}


def _is_table(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict | list) for item in value)


def _array(value: object, columns: Columns) -> list[Any]:
    """Find the rows. An object is one row if it has a named key, and otherwise may wrap them."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if {*map(fold, value)} & {fold(name).partition(".")[0] for name in columns.named}:
        return [value]
    arrays = _tables(value)
    if len(arrays) > 1:
        raise InputError("The file has several arrays of rows. Give each a file of its own.")
    if not arrays:
        return [value]
    refuse_keys(value, "It stands beside the rows. State it in each row, or rename it.", arrays)
    return arrays[0]


def _tables(value: object) -> list[list[Any]]:
    return [part for _, part in _parts(value, "") if _is_table(part)]


def whole(value: object) -> Extracted:
    # `{"users": [{...}]}` is a table of users, as a sheet of that name would be.
    refuse_keys(value, apart=(tables := _tables(value)))
    refuse_keys(tables)
    outline = Outline()
    # A heading holds until the next, so the arrays that have one come last.
    for path, part in sorted(_parts(value, ""), key=lambda each: _is_table(each[1])):
        if _is_table(part):
            outline.heading(1, path)
            _write_rows(outline, part)
        else:
            for name, said in leaves(part, path):
                outline.row([name], [said])
    return outline.extracted()


def _write_rows(outline: Outline, array: list[Any]) -> None:
    # The first of several lists may name columns.
    names = array[0] if isinstance(array[0], list) else []
    for number, item in enumerate(array, 1):
        for name, value in zip(names, item if isinstance(item, list) else (), strict=False):
            if isinstance(name, str):
                refuse_stated(name, "" if number == 1 else value)
        cells = list(leaves(item))
        outline.row([name for name, _ in cells], [said for _, said in cells], number)


def _parts(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path of each array or scalar that is reached through objects alone."""
    if isinstance(value, dict):
        for key, held in value.items():
            yield from _parts(held, f"{path}.{key}" if path else key)
    else:
        yield path, value
