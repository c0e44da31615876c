"""Which parser takes which file."""

from importlib import import_module
from pathlib import Path
from typing import Final

from rag_opensearch.formats.options import Options, ends_with
from rag_opensearch.formats.parsed import Parsed

PARSERS: Final = {
    # The module of this package that has `parse`: the endings of its files, in lower case.
    "pdf": (".pdf",),
    "docx": (".docx", ".docm"),
    "pptx": (".pptx", ".pptm"),
    "sheets.workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "html": (".html", ".htm", ".xhtml"),
    "markdown": (".md", ".markdown"),
    "sheets.delimited": (".csv", ".tsv"),
    "json": (".json",),
    "text": (".txt",),
}
VERSION: Final = 5
"""Raise it when a parser's text changes, so that files are read again. A new format need not."""

JSON_LINES: Final = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
"""These have no parser: `jsonl` streams them in the main process."""
SUPPORTED: Final = (*(ending for endings in PARSERS.values() for ending in endings), *JSON_LINES)
JSON: Final = (*PARSERS["json"], *JSON_LINES)
TABULAR: Final = (*PARSERS["sheets.workbook"], *PARSERS["sheets.delimited"], *JSON)
"""These can hold a document in each row. A format whose parser may return rows belongs here."""


def parse(path: Path, options: Options) -> Parsed:
    """Parse a file in this process. A parser's library is loaded only when a file needs it."""
    name = next(name for name, endings in PARSERS.items() if ends_with(path, endings))
    parsed: Parsed = import_module(f"{__package__}.{name}").parse(path, options)
    return parsed
