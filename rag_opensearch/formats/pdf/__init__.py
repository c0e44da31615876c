"""PDF files. A PDF holds only glyphs and their positions, so its structure is inferred.

`content` asks PDFium what is drawn and visible. `layout` drops running headers and orders the
columns, `tables` and `prose` group the text, and `parse` runs them in turn.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Final

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from rag_opensearch.errors import InputError
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted, Outline, check_length, hidden_notices, tidy
from rag_opensearch.formats.pdf.content import read_page
from rag_opensearch.formats.pdf.layout import (
    Block,
    Page,
    Paragraph,
    Table,
    columns_of,
    without_margins,
)
from rag_opensearch.formats.pdf.prose import (
    Bookmark,
    Spelling,
    blocks_of,
    levels_of,
    rejoined,
    title_of,
    with_names_carried,
)
from rag_opensearch.formats.pdf.tables import with_gaps_marked

_DAMAGED: Final = "The file is damaged, or is no PDF. Open it and save it again."
_REFUSALS: Final = {
    raw.FPDF_ERR_PASSWORD: "The file is encrypted. Save it again without a password.",
    raw.FPDF_ERR_SECURITY: "The file is encrypted by a rights manager. Save an unprotected copy.",
}
_RUN_OCR: Final = "Run OCR on it, as with ocrmypdf."
# PDFium keeps every object that it has parsed, pictures too, until the file is closed.
_PAGES_PER_OPENING: Final = 200
_MOST_BOOKMARKS: Final = 50_000
_MOST_RANGES: Final = 20


def parse(path: Path, options: Options) -> Extracted:
    with closing(_open(path)) as pdf:
        options.limits.check_pages(count := len(pdf))
        declared, bookmarks = _declared_title(pdf), list(_bookmarks(pdf))
    blocks: list[Block] = []
    scanned: list[int] = []
    damaged: list[int] = []
    hidden: dict[int, int] = {}
    length = 0
    for page in without_margins(_pages(path, count, damaged)):
        for column in columns_of(page.lines):
            blocks += blocks_of(column, page.number)
        if page.aside:
            blocks.append(Paragraph(page.number, page.aside, size=0))
        if page.hidden:
            hidden[page.number] = page.hidden
        if page.scanned:
            scanned.append(page.number)
        length += sum(len(line.text) for line in page.lines)
        check_length(length)
    if scanned and (not blocks or len(scanned) == count):
        raise InputError(f"The file is scanned, or its text cannot be copied. {_RUN_OCR}")
    if damaged and not blocks:
        raise InputError(_DAMAGED)
    notices = hidden_notices({"character": sum(hidden.values())}, f" on {_page_list([*hidden])}")
    if scanned:
        notices.append(
            f"Scanned, or only a picture, and not read: {_page_list(scanned)}. {_RUN_OCR}"
        )
    if damaged:
        notices.append(f"Damaged, and not read: {_page_list(damaged)}. Open it and save it again.")
    blocks = list(with_names_carried(blocks))
    spelling = Spelling(_texts(blocks))
    outline = _outline(blocks, levels_of(blocks, bookmarks), spelling)
    return outline.extracted(spelling.unwrapped(title_of(blocks, declared)), notices)


def _open(path: Path) -> pdfium.PdfDocument:
    path.open("rb").close()  # PDFium does not say why it could not open a file.
    try:
        return pdfium.PdfDocument(path)
    except pdfium.PdfiumError as error:
        raise InputError(_REFUSALS.get(error.err_code, _DAMAGED)) from None


def _declared_title(pdf: pdfium.PdfDocument) -> str:
    try:
        return str(pdf.get_metadata_value("Title")).strip()
    except UnicodeDecodeError:
        return ""


def _bookmarks(pdf: pdfium.PdfDocument) -> Iterator[Bookmark]:
    for mark in islice(pdf.get_toc(), _MOST_BOOKMARKS):
        if (target := mark.get_dest()) and (index := target.get_index()) is not None:
            try:
                yield Bookmark(mark.level + 1, mark.get_title(), index + 1)
            except UnicodeDecodeError:
                continue


def _pages(path: Path, count: int, damaged: list[int]) -> Iterator[Page]:
    for first in range(0, count, _PAGES_PER_OPENING):
        with closing(_open(path)) as pdf:
            for index in range(first, min(first + _PAGES_PER_OPENING, count)):
                try:
                    with closing(pdf[index]) as page:
                        yield read_page(page, index + 1)
                except pdfium.PdfiumError:
                    damaged.append(index + 1)


def _texts(blocks: Sequence[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Table):
            yield from map("\t".join, (block.names, *block.rows))
        else:
            yield block.text


def _outline(blocks: Sequence[Block], levels: dict[int, int], spelling: Spelling) -> Outline:
    outline = Outline()
    for group in rejoined(blocks, set(levels)):
        block = blocks[group[0]]
        outline.page(block.page)
        if isinstance(block, Table):
            _write_table(outline, block, spelling)
        elif group[0] in levels:
            outline.heading(levels[group[0]], spelling.unwrapped(block.text))
        else:
            parts = [part for i in group if isinstance(part := blocks[i], Paragraph)]
            _write_paragraph(outline, parts, spelling)
    return outline


def _write_table(outline: Outline, table: Table, spelling: Spelling) -> None:
    outline.paragraph(spelling.unwrapped(table.caption))
    names = [spelling.unwrapped(name) for name in table.names]
    rows = [[tidy(spelling.unwrapped(cell)) for cell in row] for row in table.rows]
    for row in rows if names else with_gaps_marked(rows):
        outline.row(names, row)


def _write_paragraph(outline: Outline, parts: Sequence[Paragraph], spelling: Spelling) -> None:
    texts = [spelling.unwrapped(part.text) for part in parts]
    ends = [*(spelling.joined(text, rest) for text, rest in pairwise(texts)), (texts[-1], "")]
    outline.paragraph(ends[0][0])
    for part, ((_, joint), (text, _)) in zip(parts[1:], pairwise(ends), strict=True):
        outline.page(part.page)
        outline.run_on(text, joint)


def _page_list(pages: Sequence[int]) -> str:
    """Name pages as in "pages 2, 5-9"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(pages), lambda e: e[1] - e[0])]
    named = ", ".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else f"{r[0]}" for r in runs[:_MOST_RANGES])
    more = sum(map(len, runs[_MOST_RANGES:]))
    return f"page{'s' * (len(pages) > 1)} {named}" + (f" and {more:,} more" if more else "")
