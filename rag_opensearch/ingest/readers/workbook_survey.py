"""What calamine does not tell of an .xlsx sheet: errors, styles, and its size."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Final
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.readers.symbols import is_symbol_font

# calamine allocates every cell between the outermost ones, at 32 bytes each.
MAX_EMPTY_CELLS: Final = 15_000_000
_BUILT_IN_PERCENTS: Final = {"9": "0%", "10": "0.00%"}


@dataclass(frozen=True)
class Style:
    number_format: str = ""
    font: str = ""
    struck: bool = False


@dataclass
class Survey:
    """Cells are keyed by row and column, from 0."""

    errors: dict[tuple[int, int], str] = field(default_factory=dict)
    """calamine reads them as empty, and an empty deny cell lets people in."""
    styles: dict[tuple[int, int], Style] = field(default_factory=dict)
    """Only those that change what a cell says."""
    uncalculated: bool = False


def survey(path: Path, sheet: str) -> Survey:
    found, filled = Survey(), 0
    rows, columns = set(), set()
    with ZipFile(path) as package:
        part, styles = _part_and_styles(package, sheet)
        with package.open(part) as xml:
            for at, cell in _cells(xml):
                inside = {child.tag.rpartition("}")[2]: child.text for child in cell}
                if cell.get("t") == "e":
                    found.errors[at] = inside.get("v") or "#N/A"
                elif "f" in inside and not inside.get("v") and cell.get("t", "n") == "n":
                    found.errors[at], found.uncalculated = "#N/A", True
                if style := styles.get(cell.get("s", "0")):
                    found.styles[at] = style
                filled += 1
                rows.add(at[0])
                columns.add(at[1])
    area = (max(rows) - min(rows) + 1) * (max(columns) - min(columns) + 1) if filled else 0
    if area - filled > MAX_EMPTY_CELLS:
        raise InputError(
            f"The sheet {sheet!r} reaches row {max(rows) + 1:,} and column {max(columns) + 1:,}, "
            "but is nearly empty. Delete the cells that lie far from the rest; Ctrl+End finds them."
        )
    return found


def _part_and_styles(package: ZipFile, sheet: str) -> tuple[str, dict[str, Style]]:
    parts = {name.lower().replace("\\", "/"): name for name in package.namelist()}

    def elements(part: str, path: str) -> list[Element]:
        return fromstring(package.read(parts[part])).findall(path) if part in parts else []

    [listed] = (e for e in elements("xl/workbook.xml", ".//{*}sheet") if e.get("name") == sheet)
    [link] = (value for name, value in listed.items() if name.endswith("}id"))
    [target] = (
        each.attrib["Target"]
        for each in elements("xl/_rels/workbook.xml.rels", "{*}Relationship")
        if each.get("Id") == link
    )
    codes = _BUILT_IN_PERCENTS | {
        each.get("numFmtId", ""): each.get("formatCode", "")
        for each in elements("xl/styles.xml", "{*}numFmts/{*}numFmt")
    }
    fonts = {str(n): each for n, each in enumerate(elements("xl/styles.xml", "{*}fonts/{*}font"))}
    styles = {
        str(number): style
        for number, each in enumerate(elements("xl/styles.xml", "{*}cellXfs/{*}xf"))
        if (
            style := _style(
                codes.get(each.get("numFmtId", ""), ""), fonts.get(each.get("fontId", ""))
            )
        )
        != Style()
    }
    return parts[posixpath.normpath(posixpath.join("/xl", target)).lower()[1:]], styles


def _style(number_format: str, font: Element | None) -> Style:
    settings = () if font is None else font
    said = {each.tag.rpartition("}")[2]: each.get("val", "1") for each in settings}
    name = said.get("name", "")
    struck = said.get("strike") in ("1", "true")
    return Style(number_format, name if is_symbol_font(name) else "", struck)


def _cells(xml: IO[bytes]) -> Iterator[tuple[tuple[int, int], Element]]:
    """Those that hold something. A row or a cell without an address follows the one before."""
    row = -1
    for _, element in iterparse(xml):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                letters = (address := cell.get("r", "")).rstrip("0123456789")
                column = _column(letters) if letters else column + 1
                if len(cell):
                    yield (int(address[len(letters) :] or row + 1) - 1, column), cell
            element.clear()


@cache
def _column(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1
