"""PDF files. A PDF holds only glyphs and their positions, so its structure is inferred.

`content` asks PDFium what is drawn and visible, helped by `forms` and `bidi`, and `ocr` reads
scanned pages. `layout` drops running headers and orders the columns, `tables` and `prose` group the
text, and `parse` runs them in turn.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any, Final

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from rag_opensearch.errors import InputError
from rag_opensearch.extras import has_extra, install_command
from rag_opensearch.formats.options import Limits, Options
from rag_opensearch.formats.parsed import (
    Extracted,
    Outline,
    check_length,
    hidden_notices,
    tidy,
    unread_notices,
)
from rag_opensearch.formats.pdf import bidi, forms
from rag_opensearch.formats.pdf.content import picture_of, read_page
from rag_opensearch.formats.pdf.layout import (
    Block,
    Page,
    Paragraph,
    Table,
    columns_of,
    lines_of,
    spans_of,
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
_ILLEGIBLE: Final = (
    "OCR reads clear print in Latin letters, Chinese and Japanese. "
    "For other text, add a text layer, as with ocrmypdf."
)
# PDFium keeps every object that it has parsed, pictures too, until the file is closed.
_PAGES_PER_OPENING: Final = 200
_MOST_BOOKMARKS: Final = 50_000
_MOST_RANGES: Final = 20


def parse(path: Path, options: Options) -> Extracted:
    with closing(_open(path)) as pdf:
        options.limits.check_pages(count := len(pdf))
        declared, bookmarks = _declared_title(pdf), list(_bookmarks(pdf))
        # Its pages only ask for a viewer that can draw it.
        dynamic = pdf.get_formtype() == raw.FORMTYPE_XFA_FULL
        others = Counter({"XFA form": int(dynamic), "embedded file": pdf.count_attachments()})
    reading = Reading(options.limits)
    damaged: list[int] = []
    reading.add(_pages(path, count, damaged, others))
    reading.recognise(_pictures(path, [*reading.scanned]))
    if damaged and not (reading.blocks or reading.scanned):
        raise InputError(_DAMAGED)
    notices = unread_notices(others)
    if damaged:
        notices.append(f"Damaged, and not read: {_page_list(damaged)}. Open it and save it again.")
    return reading.extracted(count, declared, bookmarks, notices)


class Reading:
    """Collects the pages of a PDF or of a picture file."""

    def __init__(self, limits: Limits, scanned: Iterable[int] = ()) -> None:
        self.blocks: list[Block] = []
        self.scanned = list(scanned)
        """The pages that need OCR, and after it those on which it read nothing."""
        self._limits, self._length = limits, 0
        self._recognised: set[int] = set()
        self._hidden: Counter[int] = Counter()
        self._illegible: Counter[int] = Counter()
        self._pictures: Counter[int] = Counter()

    def add(self, pages: Iterable[Page]) -> None:
        for page in without_margins(pages):
            for column in columns_of(page.lines):
                # A page may have a column in each direction.
                if bidi.is_right_to_left(line.text for line in column) != page.mirrored:
                    column = lines_of(bidi.mirrored(spans_of(column)))
                self.blocks += blocks_of(column, page.number)
            if page.aside:
                self.blocks.append(Paragraph(page.number, page.aside, size=0))
            if page.scanned:
                self.scanned.append(page.number)
            if page.recognised:
                self._recognised.add(page.number)
            self._hidden[page.number] += page.hidden
            self._illegible[page.number] += page.illegible
            self._pictures[page.number] += page.pictures
            self._length += sum(len(line.text) for line in page.lines)
            check_length(self._length)

    def recognise(self, pictures: Iterable[tuple[int, Any]]) -> None:
        """Read the scanned pages, given each one's number and picture, if OCR is installed."""
        if self.scanned and has_extra("ocr"):
            from rag_opensearch.formats.pdf.ocr import recognised

            count, self.scanned = len(self.scanned), []
            self.add(recognised(pictures, count, self._limits.seconds))
            self.blocks.sort(key=lambda block: block.page)

    def extracted(
        self,
        count: int,
        declared: str = "",
        bookmarks: Sequence[Bookmark] = (),
        notices: Sequence[str] = (),
    ) -> Extracted:
        remedy = _ILLEGIBLE if has_extra("ocr") else f"For OCR, run: {install_command('ocr')}"
        if self.scanned and (not self.blocks or len(self.scanned) == count):
            raise InputError(
                f"The file is a scan or a picture, or its text cannot be copied. {remedy}"
            )
        hidden = +self._hidden
        said = hidden_notices({"character": hidden.total()}, f" on {_page_list([*hidden])}")
        for kind, each in ("illegible line", +self._illegible), ("large picture", +self._pictures):
            said += unread_notices({kind: each.total()}, f" on {_page_list([*each])}")
        pictures = {"scanned or picture page": len(self.scanned)}
        where = f" on {_page_list(self.scanned)}"
        said += (f"{notice} {remedy}" for notice in unread_notices(pictures, where))
        blocks = list(with_names_carried(self.blocks))
        spelling = Spelling(_texts(blocks))
        outline = _outline(blocks, levels_of(blocks, bookmarks), spelling, self._recognised)
        return outline.extracted(spelling.unwrapped(title_of(blocks, declared)), [*said, *notices])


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


def _pages(path: Path, count: int, damaged: list[int], others: Counter[str]) -> Iterator[Page]:
    for first in range(0, count, _PAGES_PER_OPENING):
        with closing(_open(path)) as pdf, forms.form_of(pdf) as form:
            for index in range(first, min(first + _PAGES_PER_OPENING, count)):
                try:
                    with closing(pdf[index]) as page:
                        attached = forms.annotations(page, raw.FPDF_ANNOT_FILEATTACHMENT)
                        others["embedded file"] += sum(1 for _ in attached)
                        yield read_page(page, index + 1, form)
                except pdfium.PdfiumError:
                    damaged.append(index + 1)


def _pictures(path: Path, numbers: Iterable[int]) -> Iterator[tuple[int, Any]]:
    for number in numbers:
        with closing(_open(path)) as pdf, closing(pdf[number - 1]) as page:
            yield number, picture_of(page)


def _texts(blocks: Sequence[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Table):
            yield from map("\t".join, (block.names, *block.rows))
        else:
            yield block.text


def _outline(
    blocks: Sequence[Block], levels: dict[int, int], spelling: Spelling, recognised: set[int]
) -> Outline:
    outline = Outline()
    for group in rejoined(blocks, set(levels)):
        block = blocks[group[0]]
        outline.page(block.page, block.page in recognised)
        if isinstance(block, Table):
            _write_table(outline, block, spelling)
        elif group[0] in levels:
            outline.heading(levels[group[0]], spelling.unwrapped(block.text))
        else:
            parts = [part for i in group if isinstance(part := blocks[i], Paragraph)]
            _write_paragraph(outline, parts, spelling, recognised)
    return outline


def _write_table(outline: Outline, table: Table, spelling: Spelling) -> None:
    outline.paragraph(spelling.unwrapped(table.caption))
    names = [spelling.unwrapped(name) for name in table.names]
    rows = [[tidy(spelling.unwrapped(cell)) for cell in row] for row in table.rows]
    for row in rows if names else with_gaps_marked(rows):
        outline.row(names, row)


def _write_paragraph(
    outline: Outline, parts: Sequence[Paragraph], spelling: Spelling, recognised: set[int]
) -> None:
    texts = [spelling.unwrapped(part.text) for part in parts]
    ends = [*(spelling.joined(text, rest) for text, rest in pairwise(texts)), (texts[-1], "")]
    outline.paragraph(ends[0][0])
    for part, ((_, joint), (text, _)) in zip(parts[1:], pairwise(ends), strict=True):
        outline.page(part.page, part.page in recognised)
        outline.run_on(text, joint)


def _page_list(pages: Sequence[int]) -> str:
    """Name pages as in "pages 2, 5-9"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(pages), lambda e: e[1] - e[0])]
    named = ", ".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else f"{r[0]}" for r in runs[:_MOST_RANGES])
    more = sum(map(len, runs[_MOST_RANGES:]))
    return f"page{'s' * (len(pages) > 1)} {named}" + (f" and {more:,} more" if more else "")
