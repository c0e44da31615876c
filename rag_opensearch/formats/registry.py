"""Which reader takes which file."""

from importlib import import_module
from pathlib import Path
from typing import Final

from rag_opensearch.formats.options import Options, ends_with
from rag_opensearch.formats.parsed import Entry, Extracted

VERSION: Final = 3
"""Raise it when a reader gives other text than before, so that unchanged files are read again."""
JSON_LINES: Final = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
PARSERS: Final = {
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
SUPPORTED: Final = (*(ending for endings in PARSERS.values() for ending in endings), *JSON_LINES)
TABULAR: Final = (
    *PARSERS["sheets.workbook"],
    *PARSERS["sheets.delimited"],
    *PARSERS["json"],
    *JSON_LINES,
)
"""These can hold a document in each row."""


def parse(path: Path, options: Options) -> Extracted | list[Entry]:
    """A reader's library is loaded only when a file needs it."""
    name = next(name for name, endings in PARSERS.items() if ends_with(path, endings))
    found: Extracted | list[Entry] = import_module(f"{__package__}.{name}").parse(path, options)
    return found
