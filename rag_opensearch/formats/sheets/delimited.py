"""CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted, Parsed
from rag_opensearch.formats.sheets.documents import parse_book
from rag_opensearch.formats.sheets.layout import Book, Line, Sheet
from rag_opensearch.formats.text import decode

# Excel obeys this first line, and does not count it as a row.
_DECLARED: Final = re.compile(r'"?sep=([^\r\n"])"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)
_DECIMAL_COMMA: Final = re.compile(r"(?<=\d),(?=\d)")
_SAMPLE_ROWS: Final = 100
_SAMPLE_LENGTH: Final = 1_000_000


def parse(path: Path, options: Options) -> Parsed:
    decoded = decode(path.read_bytes(), options.encoding)
    found = parse_book(path, read_book(path, decoded.text), options.columns)
    return decoded.noted(found) if isinstance(found, Extracted) else decoded.marked(found)


def read_book(path: Path, text: str) -> Book:
    usual_limit = csv.field_size_limit(max(len(text), 1))
    try:
        if declared := _DECLARED.match(text):
            text, delimiter = text[declared.end() :], declared[1]
        else:
            delimiter = _delimiter(text, "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|")
        return Book([Sheet(None, list(_lines(text, delimiter)))])
    finally:
        csv.field_size_limit(usual_limit)


def _delimiter(text: str, candidates: str) -> str:
    """Choose the one that gives most rows one width. Titles and prose mislead `csv.Sniffer`."""
    sample = text[:_SAMPLE_LENGTH]
    without_decimals = _DECIMAL_COMMA.sub("", sample)

    def fit(delimiter: str) -> tuple[int, int, int]:
        widths: Counter[int] = Counter()
        with suppress(InputError):
            for line in islice(_lines(sample, delimiter), _SAMPLE_ROWS):
                widths[line.width or 0] += 1
        fits = ((rows, width) for width, rows in widths.items() if width > 1)
        rows, width = max(fits, default=(0, 0))
        # A single column may hold any character in one row, or decimal commas in all.
        if widths[1] and rows > 1 and width == 2 and delimiter not in without_decimals:
            return -1, 0, 0
        if not rows or (widths[1] and rows == 1):
            return 0, 0, 0
        # Punctuation has a space after it.
        bare = without_decimals.count(delimiter) - without_decimals.count(f"{delimiter} ")
        return rows, bare, width

    return max(candidates, key=fit)


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    rows = csv.reader(
        io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = 0
    try:
        for number, fields in enumerate(rows, 1):
            if cells := {n: cell for n, field in enumerate(fields) if (cell := field.strip())}:
                yield Line(number, cells, width=len(fields))
    except csv.Error:
        raise InputError(
            f"Row {number + 1}: A quote is not closed, or text follows it. Put a field that starts "
            'with " in quotes, and double those inside.'
        ) from None
