"""Filled form fields, typed-on text, and marks that strike text out.

They are annotations, which PDFium's text leaves out. So they are flattened into the page, in
memory, and are then placed, and tested for being seen, like its printed text.
"""

import ctypes
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any, Final, NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from rag_opensearch.formats.pdf.bidi import is_right_to_left, reordered
from rag_opensearch.formats.pdf.layout import WIDEST_SPACE, Span, Word, lines_of, merged, usual_size

Rect = tuple[float, float, float, float]
"""Left, bottom, right and top, in the page's own coordinates."""
Areas = Sequence[Sequence[float]]
"""The left, top, right and bottom of each field, from the top left of the page as it is shown."""

BOXES: Final = {"\ue610": "☐", "\ue612": "☒"}
"""The codes in which checkboxes are drawn, to tell them from a box that is printed beneath."""
_HIDDEN: Final = raw.FPDF_ANNOT_FLAG_HIDDEN
_FILLED: Final = (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT)
_CHECKED: Final = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOSEN: Final = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
# ISO 32000-1, table 228: a field with a cell for each character.
_COMB: Final = 1 << 24
_DRAWS_TEXT: Final = re.compile(r"Tf.*(?:[^(<\s]\s*[)>]\s*Tj|TJ)|Do", re.DOTALL)
_FOREIGN: Final = re.compile(r"[^\W\0-\xff]")
_TEXT_BLOCK: Final = re.compile(r"\bBT\b.*\bET\b", re.DOTALL)
# In points: a lower field has one line.
_ONE_LINE: Final = 30
# In ems.
_FARTHEST_LABEL: Final = 2
_ADVANCE: Final = 0.5


class _State(NamedTuple):
    """An annotation as the file has it."""

    ticked: bool
    has_appearance: bool


@contextmanager
def form_of(pdf: pdfium.PdfDocument) -> Iterator[Any]:
    # Not `init_forms`, which passes over the fields of a file that lost its form in a merge.
    settings = raw.FPDF_FORMFILLINFO(version=2)
    form = raw.FPDFDOC_InitFormFillEnvironment(pdf, settings)
    try:
        yield form
    finally:
        raw.FPDFDOC_ExitFormFillEnvironment(form)


def annotations(page: pdfium.PdfPage, *kinds: int) -> Iterator[Any]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, index)
        if not kinds or raw.FPDFAnnot_GetSubtype(note) in kinds:
            yield note
        raw.FPDFPage_CloseAnnot(note)


def black_out(page: pdfium.PdfPage) -> None:
    """Cover what is struck out or marked for redaction, and hide what a viewer may not show."""
    for note in annotations(page):
        kind = raw.FPDFAnnot_GetSubtype(note)
        # PDFium draws an annotation's layer even if it is off. A plain shape stays, as a cover.
        layered = raw.FPDFAnnot_HasKey(note, b"OC") and (
            kind in _FILLED or _DRAWS_TEXT.search(_appearance(note))
        )
        unseen = raw.FPDFAnnot_GetFlags(note) & (_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW)
        # A sticky note's icon is not put there to cover anything.
        hidden = unseen or layered or kind == raw.FPDF_ANNOT_TEXT
        # Flattening reads the other flags otherwise than a viewer does.
        raw.FPDFAnnot_SetFlags(note, _HIDDEN if hidden else 0)
    for note in annotations(page, raw.FPDF_ANNOT_STRIKEOUT, raw.FPDF_ANNOT_REDACT):
        quad = raw.FS_QUADPOINTSF()
        areas: list[Rect] = []
        while raw.FPDFAnnot_GetAttachmentPoints(note, len(areas), quad):
            xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
            areas.append((min(xs), min(ys), max(xs), max(ys)))
        fills = (f"{x:f} {y:f} {r - x:f} {t - y:f} re f" for x, y, r, t in areas or [_rect(note)])
        _set_appearance(note, " ".join(["0 g", *fills]))


def flatten(page: pdfium.PdfPage, index: int, form: Any) -> tuple[list[Rect], int]:
    """Returns where fields and typed-on text lie, and how many characters hidden ones hold."""
    if not (fields := [_rect(note) for note in annotations(page, *_FILLED)]):
        return [], 0
    states = [
        _State(_is_ticked(note), bool(_appearance(note))) for note in annotations(page, *_FILLED)
    ]
    # These draw the fields and shapes that have no appearance, and untick a box without a state.
    raw.FORM_OnAfterLoadPage(page, form)
    page.render(1 / max(page.get_size()))
    pairs = zip(annotations(page, *_FILLED), states, strict=True)
    hidden = sum(_prepare(form, note, state, page.get_rotation()) for note, state in pairs)
    raw.FORM_OnBeforeClosePage(page, form)
    # Flattening overlooks a size that the page inherits.
    page.set_mediabox(*(box := page.get_bbox()))
    page.set_cropbox(*box)
    if raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        # The result shows only in the page loaded again, which has lost any inherited fonts.
        with closing(page.pdf[index]) as again:
            drawn = raw.FPDFPage_GetObject(again, raw.FPDFPage_CountObjects(again) - 1)
            if raw.FPDFPage_RemoveObject(again, drawn):
                raw.FPDFPage_InsertObject(page, drawn)
    return fields, hidden


def area_at(areas: Areas, x: float, y: float) -> Sequence[float] | None:
    """The field in which a glyph's origin lies. That may be on its very edge."""
    return next((a for a in areas if a[0] - 1 <= x <= a[2] and a[1] <= y <= a[3] + 1), None)


def with_values_marked(spans: Sequence[Span], areas: Areas) -> list[Span]:
    """Mark the values, and level each with its label."""
    placed = [(s, area_at(areas, (s.left + s.right) / 2, s.baseline)) for s in spans]
    printed = [span for span, area in placed if not area]
    # A value's type says nothing of headings or paragraphs.
    size = usual_size(printed or spans)

    def value(span: Span, left: float, top: float, right: float, bottom: float) -> Span:
        beside = (s for s in printed if top < s.baseline - s.size / 3 < bottom < top + _ONE_LINE)
        label = min(beside, key=lambda s: max(left - s.right, s.left - right), default=span)
        return replace(span, baseline=label.baseline, size=size, bold=False, filled=True)

    return printed + [value(span, *area) for span, area in placed if area]


def with_labels(spans: Sequence[Span]) -> list[Span]:
    """Join each value to its label, or the two would be read as cells of a table."""
    runs: list[list[Span]] = []
    for line in lines_of(spans):
        runs.append([line.spans[0]])
        for before, span in pairwise(line.spans):
            if _belong_together(before, span):
                runs[-1].append(span)
            else:
                runs.append([span])
    # As one word, so that no column parts them again.
    return [
        replace(span, words=(Word(span.text, span.left, span.right),)) if span.filled else span
        for span in map(merged, runs)
    ]


def _belong_together(before: Span, span: Span) -> bool:
    if before.table or span.table or not (before.filled or span.filled):
        return False
    one_box = (before.text in BOXES.values()) != (span.text in BOXES.values())
    near = span.left - before.right < span.size * (_FARTHEST_LABEL if one_box else WIDEST_SPACE)
    return near or (span.filled and before.text.endswith(":"))


def _prepare(form: Any, note: Any, state: _State, rotation: int) -> int:
    """Draw its value anew where its appearance will not do. Returns the characters left out."""
    kind, old = raw.FPDFAnnot_GetFormFieldType(form, note), _appearance(note)
    flags = max(raw.FPDFAnnot_GetFormFieldFlags(form, note), 0)
    typed = flags if kind == raw.FPDF_FORMFIELD_TEXTFIELD else 0
    value = [*BOXES][state.ticked] if kind in _CHECKED else _value(form, note, kind)
    blank = not _DRAWS_TEXT.search(old) and kind not in _CHECKED
    # A click shows a value that a blank appearance lacks, but only in a field that can be edited.
    locked = kind < 0 or flags & raw.FPDF_FORMFLAG_READONLY
    # Its background may cover something.
    ground = "" if kind in _CHECKED else _TEXT_BLOCK.sub("", old)
    ground = "q 1 0 0 1 {:f} {:f} cm ".format(*_rect(note)) + f"{ground} Q"
    if (
        raw.FPDFAnnot_GetFlags(note) & _HIDDEN
        or typed & raw.FPDF_FORMFLAG_TEXT_PASSWORD
        or (value and blank and locked and state.has_appearance)
    ):
        _set_appearance(note, ground)
        return len("".join(value.split()))
    # An appearance has a number's or a date's format, but its font may have only Western letters.
    foreign = (kind >= 0 or not state.has_appearance) and _FOREIGN.search(value)
    if kind in (*_CHECKED, raw.FPDF_FORMFIELD_LISTBOX) or (
        value and (blank or foreign or typed & _COMB)
    ):
        _set_appearance(note, f"{ground} {_drawing(form, note, value, rotation)}")
    return 0


def _is_ticked(note: Any) -> bool:
    state, value = (_string(raw.FPDFAnnot_GetStringValue, note, key) for key in (b"AS", b"V"))
    return (state or value) not in ("", "Off")


def _value(form: Any, note: Any, kind: int) -> str:
    if raw.FPDFAnnot_GetSubtype(note) == raw.FPDF_ANNOT_FREETEXT:
        return _string(raw.FPDFAnnot_GetStringValue, note, b"Contents")
    options = range(raw.FPDFAnnot_GetOptionCount(form, note) if kind in _CHOSEN else 0)
    chosen = (n for n in options if raw.FPDFAnnot_IsOptionSelected(form, note, n))
    labels = ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, note, n) for n in chosen)
    typed = kind in (*_CHOSEN, raw.FPDF_FORMFIELD_TEXTFIELD)
    return labels or (_string(raw.FPDFAnnot_GetFormFieldValue, form, note) if typed else "")


def _drawing(form: Any, note: Any, text: str, rotation: int) -> str:
    """Operators that fit `text` into the annotation. One glyph stands in for every character."""
    left, bottom, right, top = _rect(note)
    width, height = (right - left, top - bottom)[:: -1 if rotation % 180 else 1]
    for size in (10 * 0.9**step for step in range(16)):
        room = max(int(width / size / _ADVANCE), 1)
        wrapper = textwrap.TextWrapper(room, break_long_words=False, break_on_hyphens=False)
        lines = [line for part in text.splitlines() for line in wrapper.wrap(part)]
        if (len(lines) * 1.2 - 0.2) * size <= height and all(len(each) <= room for each in lines):
            break
    colour = [ctypes.c_uint() for _ in range(3)]
    raw.FPDFAnnot_GetFontColor(form, note, *colour)
    corner = {
        0: f"1 0 0 1 {left:f} {top:f}",
        90: f"0 1 -1 0 {left:f} {bottom:f}",
        180: f"-1 0 0 -1 {right:f} {bottom:f}",
        270: f"0 -1 1 0 {right:f} {top:f}",
    }[rotation]
    drawn = [f"{corner} cm", *(f"{part.value / 255:f}" for part in colour), "rg"]
    # One line stands in the middle of a low field, as its label does.
    first = height / 2 + size * 0.35 if len(lines) == 1 and height < _ONE_LINE else size
    from_right = is_right_to_left([text])
    for row, line in enumerate(lines):
        for column, n in enumerate(reordered(line, from_right)):
            at = f"{column * size * _ADVANCE:f} {-first - row * size * 1.2:f}"
            meaning = f"/Span<</ActualText<feff{line[n].encode('utf-16-be').hex()}>>>BDC"
            glyph = "xz"[column % 2] if line[n] != " " else " "
            drawn.append(f"{meaning} BT /Helv {size:f} Tf {at} Td ({glyph}) Tj ET EMC")
    return " ".join(drawn)


def _rect(note: Any) -> Rect:
    raw.FPDFAnnot_GetRect(note, box := raw.FS_RECTF())
    (left, right), (bottom, top) = sorted((box.left, box.right)), sorted((box.bottom, box.top))
    return left, bottom, right, top


def _appearance(note: Any) -> str:
    return _string(raw.FPDFAnnot_GetAP, note, raw.FPDF_ANNOT_APPEARANCEMODE_NORMAL)


def _set_appearance(note: Any, operators: str) -> None:
    mode = raw.FPDF_ANNOT_APPEARANCEMODE_NORMAL
    text = ctypes.create_string_buffer(f"{operators}\0".encode("utf-16-le"))
    raw.FPDFAnnot_SetAP(note, mode, None)  # Others may share the old one.
    raw.FPDFAnnot_SetAP(note, mode, ctypes.cast(text, raw.FPDF_WIDESTRING))


def _string(get: Any, *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(size := get(*arguments, None, 0))
    get(*arguments, ctypes.cast(buffer, raw.FPDF_WIDESTRING), size)
    return buffer.raw[:-2].decode("utf-16-le", "ignore")
