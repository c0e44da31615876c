"""Which parser takes which file."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Final

from rag_opensearch.extras import has_extra
from rag_opensearch.formats.options import Options, ends_with
from rag_opensearch.formats.parsed import Parsed

PARSERS: Final = {
    # The module of this package that has `parse`: the endings of its files, in lower case.
    "pdf": (".pdf",),
    "office.docx": (".docx", ".docm"),
    "office.pptx": (".pptx", ".pptm"),
    "office.doc": (".doc", ".rtf"),
    "office.ppt": (".ppt",),
    "office.odf": (".odt", ".odp"),
    "sheets.workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "html": (".html", ".htm", ".xhtml"),
    "markdown": (".md", ".markdown"),
    "sheets.delimited": (".csv", ".tsv"),
    "json": (".json",),
    "text": (".txt",),
    "epub": (".epub",),
    "rst": (".rst",),
    "mail": (".eml", ".msg"),
    "image": (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"),
}
VERSION: Final = 6
"""Raise it when the text of every format may change, so that all files are read again."""
VERSIONS: Final[dict[str, int]] = {}
"""Raise a parser's number here when only its own text changes."""

JSON_LINES: Final = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
"""These have no parser: `jsonl` streams them in the main process."""
SUPPORTED: Final = (*(ending for endings in PARSERS.values() for ending in endings), *JSON_LINES)
JSON: Final = (*PARSERS["json"], *JSON_LINES)
TABULAR: Final = (*PARSERS["sheets.workbook"], *PARSERS["sheets.delimited"], *JSON)
"""These can hold a document in each row. A format whose parser may return rows belongs here."""


def parse(path: Path, options: Options) -> Parsed:
    """Parse a file in this process. A parser's library is loaded only when a file needs it."""
    parsed: Parsed = import_module(f"{__package__}.{parser_of(path)}").parse(path, options)
    return parsed


def parser_of(path: Path) -> str | None:
    return next((name for name, endings in PARSERS.items() if ends_with(path, endings)), None)


def version_of(path: Path) -> tuple[object, ...]:
    """All that decides a file's text, besides the file and the options."""
    name = parser_of(path) or ""
    # A mail's attachments may be of any format.
    own = sorted(VERSIONS.items()) if name == "mail" else VERSIONS.get(name)
    return VERSION, own, name in ("pdf", "image", "mail") and has_ocr()


@cache
def has_ocr() -> bool:
    return has_extra("ocr")
