"""Which reader takes which file."""

from importlib import import_module
from pathlib import Path
from typing import Final

from rag_opensearch.formats.jsonl import Entry
from rag_opensearch.formats.options import Options, ends_with
from rag_opensearch.formats.outline import Extracted

VERSION: Final = 3
"""Raise it when a reader gives other text than before, so that unchanged files are read again."""
JSON_LINES: Final = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
READERS: Final = {
    "pdf.read": (".pdf",),
    "docx": (".docx", ".docm"),
    "pptx": (".pptx", ".pptm"),
    "sheets.workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "html": (".html", ".htm", ".xhtml"),
    "markdown": (".md", ".markdown"),
    "sheets.delimited": (".csv", ".tsv"),
    "json": (".json",),
    "text": (".txt",),
}
SUPPORTED: Final = (*(ending for endings in READERS.values() for ending in endings), *JSON_LINES)
TABULAR: Final = (
    *READERS["sheets.workbook"],
    *READERS["sheets.delimited"],
    *READERS["json"],
    *JSON_LINES,
)
"""These can hold a document in each row."""


def read(path: Path, options: Options) -> Extracted | list[Entry]:
    """A reader's library is loaded only when a file needs it."""
    name = next(name for name, endings in READERS.items() if ends_with(path, endings))
    found: Extracted | list[Entry] = import_module(f"{__package__}.{name}").read(path, options)
    return found
