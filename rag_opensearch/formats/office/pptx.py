"""PowerPoint presentations (.pptx): what each slide shows, then its speaker's notes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Final

from pptx import Presentation
from pptx.opc.package import Part
from pptx.oxml import parse_xml
from pptx.oxml.ns import qn
from pptx.oxml.xmlchemy import BaseOxmlElement as Element
from pptx.slide import Slide

from rag_opensearch.formats.blocks import (
    Block,
    Cell,
    Paragraph,
    Table,
    TableRow,
    numeral,
    superscript,
    write_blocks,
)
from rag_opensearch.formats.fonts import shown_in_either
from rag_opensearch.formats.office.charts import chart_lines
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import (
    Extracted,
    Outline,
    hidden_notices,
    slide_notices,
    unread_notices,
)

_ON: Final = ("1", "true")
_TITLES: Final = ("title", "ctrTitle")
_FIRST_NUMERALS: Final = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
# In hundredths of a point.
_TINY: Final = 100
_UNREAD: Final = {"pic": "picture", "oleObj": "embedded file", "oMath": "equation"}
_MARGINS: Final = ("dt", "ftr", "hdr", "sldNum")


def parse(path: Path, options: Options) -> Extracted:
    options.limits.check_package(path)
    deck = Presentation(str(path))
    options.limits.check_pages(len(deck.slides))
    outline, title, hidden, wordless = Outline(), "", [], []
    unseen, unread = 0, Counter[str]()
    for number, slide in enumerate(deck.slides, 1):
        if slide.element.get("show") in ("0", "false"):
            hidden.append(number)
            continue
        tree = _in_order(slide)
        on_slide = (e for e in tree if not _is_beside(e, deck.slide_width, deck.slide_height))
        shapes = [shape for element in on_slide for shape in _shapes(element)]
        unseen += _drop_unseen(slide, shapes)
        unread.update(_UNREAD[e.tag.rpartition("}")[2]] for e in _unread(slide.shapes.element))
        heading = " ".join(_text(shape) for shape in shapes if _role(shape) in _TITLES).strip()
        if number == 1 and any(_role(shape) == "ctrTitle" for shape in shapes):
            title = heading
        others = (shape for shape in shapes if _role(shape) not in _TITLES)
        blocks = [block for shape in others for block in _blocks(shape, slide.part)]
        blocks += _notes(slide)
        if not heading and not blocks:
            wordless.append(number)
        outline.slide(number)
        write_blocks(outline, [Paragraph(heading, level=1), *blocks])
    notices = slide_notices("hidden slides", hidden)
    notices += slide_notices("slides without text", wordless)
    return outline.extracted(
        title, notices + unread_notices(unread) + hidden_notices({"character": unseen})
    )


def _unread(tree: Element) -> Iterator[Element]:
    for element in tree.iter(*(f"{{*}}{name}" for name in _UNREAD)):
        # Each of these comes with a picture of itself.
        if next(element.iterancestors("{*}Fallback", "{*}oleObj"), None) is None:
            yield element


def _drop_unseen(slide: Slide, shapes: list[Element]) -> int:
    """Blank the invisible runs. Count their characters, and those of shapes not in `shapes`."""
    shown = {text for shape in shapes for text in shape.iter(qn("a:t"))}
    count = 0
    for text in slide.shapes.element.iter(qn("a:t")):
        holder = next(text.iterancestors(qn("p:sp"), qn("p:graphicFrame")), None)
        spare = next(text.iterancestors("{*}Fallback"), None) is not None
        if holder is None or spare or _role(holder) in _MARGINS:
            continue
        if text not in shown or _is_invisible(text.getparent().find(qn("a:rPr")), holder):
            count += len("".join((text.text or "").split()))
            text.text = " "
    return count


def _is_invisible(look: Element | None, shape: Element) -> bool:
    """True if a run is tiny, clear, or of its own shape's colour, and has no outline."""
    if look is None or look.find("{*}ln/{*}solidFill") is not None:
        return False
    ink, paper = (
        [(each.tag, each.get("val")) for each in holder.iterfind(f"{path}{{*}}solidFill//*")]
        for holder, path in ((look, ""), (shape, "{*}spPr/"))
    )
    return (
        int(look.get("sz", _TINY + 1)) <= _TINY
        or look.find("{*}noFill") is not None
        or (qn("a:alpha"), "0") in ink
        or (len(ink) > 0 and ink == paper and qn("a:alpha") not in dict(ink))
    )


def _in_order(slide: Slide) -> list[Element]:
    """Order the shapes from the top if they are stacked, else as PowerPoint reads them aloud."""
    stored = list(slide.shapes.element)
    middles, spans = {}, []
    for shape in slide.shapes:
        if shape.top is None or shape.height is None:
            return stored
        if _role(shape.element) not in (*_TITLES, *_MARGINS):
            middles[shape.element] = shape.top + shape.height / 2
            spans.append((middles[shape.element], shape.top, shape.top + shape.height))
    # Frames are roomier than their text, so a little overlap is still a stack.
    if any(
        upper[0] >= lower[1] or upper[2] >= lower[0] for upper, lower in pairwise(sorted(spans))
    ):
        return stored
    return sorted(stored, key=lambda element: middles.get(element, inf))


def _is_beside(shape: Element, width: int | None, height: int | None) -> bool:
    """True for a shape outside the slide, where authors park drafts that no audience sees."""
    frame = next(iter([*shape.iterfind("{*}xfrm"), *shape.iterfind("*/{*}xfrm")]), None)
    if frame is None or not width or not height or int(frame.get("rot", 0)):
        return False
    corner, size = frame.find("{*}off"), frame.find("{*}ext")
    if corner is None or size is None:
        return False
    across = -int(size.get("cx")) <= int(corner.get("x")) <= width
    return not (across and -int(size.get("cy")) <= int(corner.get("y")) <= height)


def _shapes(element: Element) -> Iterator[Element]:
    properties = element.find("*/{*}cNvPr")
    if properties is not None and properties.get("hidden") in _ON:
        return
    if element.tag == qn("p:grpSp"):
        members = element.iterfind("*")
    elif element.tag in (qn("p:sp"), qn("p:graphicFrame")):
        members = ()
        if _role(element) not in _MARGINS:
            yield element
    else:  # A shape with newer features, such as an equation, is stored in two forms.
        members = element.iterfind("{*}Choice[1]/*")
    for member in members:
        yield from _shapes(member)


def _role(shape: Element) -> str | None:
    placeholder = shape.find("*/{*}nvPr/{*}ph")
    return None if placeholder is None else placeholder.get("type")


def _blocks(shape: Element, slide: Part) -> list[Block]:
    if (table := shape.find(f".//{qn('a:tbl')}")) is not None:
        return [_table(table)]
    if (chart := shape.find(f".//{qn('c:chart')}")) is not None:
        lines = chart_lines(parse_xml(slide.related_part(chart.get(qn("r:id"))).blob))
        return [*map(Paragraph, lines)]
    if (smart_art := shape.find(".//{*}relIds")) is not None:
        return [*_paragraphs(parse_xml(slide.related_part(smart_art.get(qn("r:dm"))).blob))]
    return [*_paragraphs(shape)]


def _notes(slide: Slide) -> list[Paragraph]:
    holder = slide.notes_slide.notes_placeholder if slide.has_notes_slide else None
    notes = [] if holder is None else list(_paragraphs(holder.element))
    return [*(replace(first, text=f"Notes: {first.text}") for first in notes[:1]), *notes[1:]]


def _table(table: Element) -> Table:
    styled = any(each.get("firstRow") in _ON for each in table.iterfind(qn("a:tblPr")))
    rows: list[TableRow] = []
    for row in table.iterfind(qn("a:tr")):
        above = {cell.start: cell for cell in rows[-1].cells} if rows else {}
        cells = []
        # The cells that a merged one covers are still in the file, some with their old text.
        for start, cell in enumerate(row.iterfind(qn("a:tc"))):
            if cell.get("vMerge") in _ON:
                cells += [above[start]] if start in above else []
            elif cell.get("hMerge") not in _ON:
                stop = start + int(cell.get("gridSpan", 1))
                cells.append(Cell(list(_paragraphs(cell)), start, stop))
        rows.append(TableRow(cells, styled=styled and not rows))
    return Table(rows)


def _text(shape: Element) -> str:
    return " ".join(paragraph.line for paragraph in _paragraphs(shape))


def _paragraphs(holder: Element) -> Iterator[Paragraph]:
    counts: dict[int, int] = {}
    for paragraph in holder.iter(qn("a:p")):
        text, bold = "", True
        for run in paragraph.iterchildren(qn("a:r"), qn("a:fld"), qn("a:br")):
            look = next(run.iterfind(qn("a:rPr")), run)
            if look.get("strike", "noStrike") != "noStrike" or run.get("type") == "slidenum":
                continue
            words = _as_shown(run.findtext(qn("a:t"), " "), look)
            raised = float(look.get("baseline", "0").removesuffix("%")) > 0
            text += superscript(words) if raised else words
            bold &= look.get("b") in _ON or not words.strip()
        if text.strip():
            yield Paragraph(_next_number(paragraph, counts) + text, bold=bold)


def _as_shown(text: str, look: Element) -> str:
    fonts = {each.tag: each.get("typeface", "") for each in look}
    return shown_in_either(fonts.get(qn("a:latin"), ""), fonts.get(qn("a:sym"), ""), text)


def _next_number(paragraph: Element, counts: dict[int, int]) -> str:
    """Label a list item. `counts` has each depth's last number; a plain paragraph ends a list."""
    depth = int(next(paragraph.iterfind(qn("a:pPr")), paragraph).get("lvl", 0))
    scheme = paragraph.find("{*}pPr/{*}buAutoNum")
    for ended in [each for each in counts if each > depth or (each == depth and scheme is None)]:
        del counts[ended]
    if scheme is None:
        return ""
    counts[depth] = counts.get(depth, 0) + 1
    number = int(scheme.get("startAt", 1)) + counts[depth] - 1
    return f"{numeral(number, _FIRST_NUMERALS.get(scheme.get('type')[:7], '1'))}. "
