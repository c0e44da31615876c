"""What a page has besides text: rules and pictures."""

import ctypes
from typing import Final

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from rag_opensearch.ingest.readers.pdf.grids import Rule

# In points. PDFium's bounds include the width of the stroke, and more.
_THICKEST_RULE: Final = 4.5
_MOST_OBJECTS: Final = 20_000


def frame_of(page: pdfium.PdfPage) -> tuple[int, int, float, float]:
    """The cosine and sine of its rotation, and the corner that is displayed at the top left."""
    left, bottom, right, top = page.get_bbox()
    return {
        0: (1, 0, left, top),
        90: (0, 1, left, bottom),
        180: (-1, 0, right, bottom),
        270: (0, -1, right, top),
    }[page.get_rotation()]


def rules_of(page: pdfium.PdfPage) -> tuple[list[Rule], list[Rule]]:
    """The level ones and the upright ones: thin shapes, and the sides of outlined boxes."""
    level, upright = [], []
    handle, (cos, sin, x0, y0) = page.raw, frame_of(page)
    bounds = [ctypes.c_float() for _ in range(4)]
    for index in range(min(raw.FPDFPage_CountObjects(handle), _MOST_OBJECTS)):
        shape = raw.FPDFPage_GetObject(handle, index)
        if raw.FPDFPageObj_GetType(shape) != raw.FPDF_PAGEOBJ_PATH:
            continue
        if not raw.FPDFPageObj_GetBounds(shape, *bounds):
            continue
        corners = [(bounds[i].value - x0, bounds[i + 1].value - y0) for i in (0, 2)]
        left, right = sorted(x * cos + y * sin for x, y in corners)
        top, bottom = sorted(x * sin - y * cos for x, y in corners)
        if bottom - top < min(_THICKEST_RULE, right - left):
            level.append(Rule((top + bottom) / 2, left, right))
        elif right - left < _THICKEST_RULE:
            upright.append(Rule((left + right) / 2, top, bottom))
        elif _is_outlined_box(shape):
            level += [Rule(y, left, right) for y in (top, bottom)]
            upright += [Rule(x, top, bottom) for x in (left, right)]
    return level, upright


def _is_outlined_box(shape: object) -> bool:
    filled, stroked = ctypes.c_int(), ctypes.c_int()
    raw.FPDFPath_GetDrawMode(shape, filled, stroked)
    return bool(stroked.value) and raw.FPDFPath_CountSegments(shape) == 5


def is_picture(page: pdfium.PdfPage, has_text: bool) -> bool:
    width, height = page.get_size()
    drawn = 0
    for each in page.get_objects():
        drawn += each.type == raw.FPDF_PAGEOBJ_PATH
        if each.type == raw.FPDF_PAGEOBJ_IMAGE:
            left, bottom, right, top = each.get_bounds()
            if not has_text or (right - left) * (top - bottom) > width * height / 2:
                return True
    # Letters that were turned into outlines, unlike a blank page's rule or border.
    return not has_text and drawn > 20
