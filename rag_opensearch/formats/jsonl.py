"""JSON Lines, plain or gzipped, one row at a time; and strict parsing of JSON and YAML."""

import gzip
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Final, NoReturn

import yaml

from rag_opensearch.errors import InputError
from rag_opensearch.formats.parsed import Row
from rag_opensearch.formats.text import TextStream, unreadable, wrong_encoding
from rag_opensearch.types import Failure, Place

MAX_LINE_LENGTH: Final = 64_000_000
# What `surrogateescape` leaves in place of a byte that the encoding does not allow.
_BAD_BYTE = re.compile("[\udc80-\udcff]")


def read_rows(path: Path, encoding: str | None = None) -> Iterator[Row | Failure]:
    """Yield each row, or why it is not one. A bad line does not stop the rest."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    number = 0
    try:
        with opener(path, "rb") as data:
            stream = TextStream(data, encoding, "surrogateescape")
            for number, line in enumerate(_lines(stream.text()), 1):
                source = f"{path}:{number}"
                if number == 1 and "\0" in line:
                    yield Failure(
                        source, f"The line has NUL characters. {wrong_encoding(stream.codec)}"
                    )
                    return
                try:
                    if (fields := _parse(line, stream.codec)) is not None:
                        place = Place(0, row=number)
                        yield Row(source, fields, place, guess=stream.guess, codec=stream.codec)
                except InputError as error:
                    yield Failure(source, str(error))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        message = f"The gzip data is cut short or damaged ({error}). Copy or compress it again."
        yield Failure(f"{path}:{number + 1}", message)
    except UnicodeError:
        yield Failure(f"{path}:{number + 1}", wrong_encoding(stream.codec))
    except OSError as error:
        yield unreadable(path, error)


def parse_json(text: str) -> Any:
    """Strict JSON. Python's own keeps the last of two equal keys, which could drop a `deny`."""
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        raise InputError(f"Not valid JSON: {cause} at {line}column {error.colno}.") from None
    except (RecursionError, ValueError):
        raise InputError("The JSON is nested too deeply, or has too long a number.") from None


def parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def fold_keys(fields: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Spell the `known` keys in lower case, however the row spelt them."""
    return _unique(
        (folded if (folded := key.strip().lower()) in known else key, value)
        for key, value in fields.items()
    )


def read_id(value: object, what: str) -> str:
    """An id as text. Databases often number theirs."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{what} must be text or a whole number, not {describe(value)}.")
    return str(value)


def describe(value: object) -> str:
    """A JSON value, short enough for a message."""
    text = json.dumps(value)
    return text if len(text) <= 40 else f"{text[:37]}..."


def leaves(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the path and text of each value that is not empty. A flat list is one value."""
    if isinstance(value, dict):
        for key, held in value.items():
            yield from leaves(held, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for number, item in enumerate(value, 1):
            yield from leaves(item, f"{path}[{number}]")
    else:
        items = value if isinstance(value, list) else [value]
        texts = (i.strip() if isinstance(i, str) else json.dumps(i) for i in items if i is not None)
        if said := ", ".join(filter(None, texts)):
            yield path, said


class _Loader(yaml.BaseLoader):  # type: ignore[misc]
    """Every value is text, and a key that comes twice is refused: one might be a `deny`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        fields: dict[Any, Any] = super().construct_mapping(node, deep)
        if len(fields) != len(node.value):
            raise InputError(f"A key comes twice near line {node.start_mark.line + 1}. Keep one.")
        return fields


def _lines(file: IO[Any]) -> Iterator[str]:
    """Each line, cut just past the limit so that none fills the memory."""
    while line := file.readline(MAX_LINE_LENGTH + 1):
        yield line.removesuffix("\n")
        while line and not line.endswith("\n"):
            line = file.readline(1 << 20)


def _parse(line: str, encoding: str) -> dict[str, Any] | None:
    if len(line) > MAX_LINE_LENGTH:
        raise InputError(f"The line has over {MAX_LINE_LENGTH:,} characters. Split it up.")
    if _BAD_BYTE.search(line):
        raise InputError(wrong_encoding(encoding))
    # Joining files leaves byte-order marks on later lines too.
    line = line.removeprefix("\ufeff")
    if not line.strip():
        return None
    try:
        value = parse_json(line)
        if not isinstance(value, dict):
            raise InputError(f"Expected an object, not {describe(value)}.")
    except InputError as error:
        raise InputError(f"{error} Write each row as one JSON object on one line.") from None
    return value


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise InputError(f"The key {key!r} appears twice. Keep one.")
        fields[key] = value
    return fields


def _refuse_constant(name: str) -> NoReturn:
    raise InputError(f"{name} is not valid JSON. Use null for a missing number.")
