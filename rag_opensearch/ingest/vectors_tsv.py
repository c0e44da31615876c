"""Tab-separated passages as DPR ships them: a header, then rows that are quoted as in CSV."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.jsonl import Row, unreadable, wrong_encoding
from rag_opensearch.types import Failure


def read_tsv(path: Path, encoding: str) -> Iterator[Row | Failure]:
    """Each row, or why it is not one. A fault of the whole file is raised."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding, newline="") as file:
            yield from _rows(path, file, encoding)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: The gzip data is cut short or damaged. Copy it again.") from None
    except UnicodeError:
        raise InputError(f"{path}: {wrong_encoding(encoding)}") from None
    except OSError as error:
        raise InputError(str(unreadable(path, error))) from None


def _rows(path: Path, file: IO[str], encoding: str) -> Iterator[Row | Failure]:
    header: list[str] = []
    for source, cells in _records(path, file):
        if not header:
            header = _header(source, cells, encoding)
        elif cells is None:
            yield Failure(
                source,
                f"A quote is not closed, or a field has over {csv.field_size_limit():,} "
                'characters. Put a field that starts with " in quotes, and double those inside.',
            )
        elif len(cells) != len(header):
            yield Failure(
                source,
                f"The row has {len(cells)} fields and the header {len(header)}. "
                "Put a field that holds a tab or a line break in quotes.",
            )
        else:
            pairs = zip(header, cells, strict=True)
            yield Row(source, {name: cell for name, cell in pairs if name or cell})


def _records(path: Path, file: IO[str]) -> Iterator[tuple[str, list[str] | None]]:
    """The fields of each record that is not blank, or None if they cannot be told apart."""
    lines = (line if n else line.removeprefix("\ufeff") for n, line in enumerate(file))
    reader = csv.reader(lines, delimiter="\t", strict=True)
    while True:
        source = f"{path}:{reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield source, None
            continue
        if any(map(str.strip, cells)):
            yield source, cells


def _header(source: str, cells: list[str] | None, encoding: str) -> list[str]:
    names = [cell.strip() for cell in cells or ()]
    folded = [name.lower() for name in names if name]
    if "\0" in "".join(names):
        raise InputError(f"{source}: {wrong_encoding(encoding)}")
    if not {"id", "text"} <= set(folded) or len(set(folded)) < len(folded):
        raise InputError(
            f"{source}: The first line must name the columns, each once and with tabs between "
            "them: id, text and, if there is one, title."
        )
    return names
