"""What PDFium finds on a page: its visible words, joined into spans, and its rules and pictures."""

import ctypes
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, Final, NamedTuple

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw
from numpy.typing import NDArray

from rag_opensearch.formats.blocks import superscript
from rag_opensearch.formats.fonts import draws_pictures, private_shown_in, shown_in
from rag_opensearch.formats.pdf import bidi, forms
from rag_opensearch.formats.pdf.layout import (
    NARROWEST_SPACE,
    SCAN_PIXELS,
    WIDEST_SPACE,
    Page,
    Span,
    Word,
    lines_of,
)
from rag_opensearch.formats.pdf.tables import Rule, with_grids

# In points. PDFium's bounds include the width of the stroke, and more.
_THICKEST_RULE: Final = 4.5
_MOST_OBJECTS: Final = 20_000

# A scan may bear a stamp or a page number as real text.
_MOST_IN_A_STAMP: Final = 80
# Of the page. A smaller one is mostly a logo or a photograph.
_LARGE_PICTURE: Final = 0.2
_PIXELS_PER_POINT: Final = 1.25
_MOST_PIXELS_PER_POINT: Final = 8
_MOST_PIXELS: Final = 16_000_000
# Of 255, in any of red, green and blue.
_LEAST_CONTRAST: Final = 8
# In points. Smaller type is a speck.
_SMALLEST_TYPE: Final = 1.25
_MOST_LAYERS: Final = 4
_UNPAINTED: Final = (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)

_Boxes = NDArray[np.float64]
"""Rows of left, top, right and bottom, in pixels."""
_Flags = NDArray[np.bool_]
_Pixels = NDArray[np.uint8]

# PDFium gives U+FFFE for a hyphen that ends a line, and no line break after it.
_WORD: Final = re.compile(r"[^\s\ufffe]+\ufffe?")
_LAST_DIGITS: Final = re.compile(r"[0-9]{1,3}(?=[.,;:)]*$)")
_LEADER: Final = re.compile(r"\.(?: ?\.){4,}")
_BLANK: Final = re.compile(r"_{3,}")
_LINE: Final = re.compile(r"[^\r\n]+")
_NO_LETTER: Final = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ue000-\uf8ff\ufffd]")
# A symbol font's own codes. A tick in Wingdings may also come as a lone "ü".
_MAYBE_SYMBOL: Final = re.compile(r"[\uf020-\uf0ff]|[\xa1-\xff](?<!\S.)(?!\S)")
# Weights are guessed from stems and often wrong. The last two are TeX's bold faces.
_BOLD_NAME: Final = re.compile(rb"(?i:bold|black|heavy|demi)|-Medi(?!um)|(?:CM|SF)(?:BX|SX|SSBX)")
_SAMPLES: Final = 24


def read_page(page: pdfium.PdfPage, number: int, form: Any) -> Page:
    forms.black_out(page)
    fields, hidden = forms.flatten(page, number - 1, form)
    with closing(page.get_textpage()) as textpage:
        glyphs = _Glyphs(textpage, page)
        upright = glyphs.usual_rotation()
        if upright == page.get_rotation():
            return _page(page, number, glyphs, fields, hidden)
    # PDFium orders the pieces of a line as they are displayed.
    page.set_rotation(upright)
    with closing(page.get_textpage()) as textpage:
        return _page(page, number, _Glyphs(textpage, page), fields, hidden)


def picture_of(page: pdfium.PdfPage) -> Any:
    """The page as it is seen, without the text that `read_page` reads."""
    forms.black_out(page)
    with closing(page.get_textpage()) as textpage:
        for each in () if _Glyphs(textpage, page).garbled() else _texts(page.raw):
            raw.FPDFPageObj_SetIsActive(each, False)
    scale = min(math.sqrt(SCAN_PIXELS / math.prod(page.get_size())), _MOST_PIXELS_PER_POINT)
    return page.render(scale).to_pil()


class _Style(NamedTuple):
    size: float
    bold: bool
    degrees: int
    """Anticlockwise from the page's own x axis."""


class _Glyphs:
    """A page's glyphs, indexed as `text` is. Calls are slow, so few of a word's are asked for."""

    def __init__(self, textpage: pdfium.PdfTextPage, page: pdfium.PdfPage) -> None:
        self._handle, self._count = textpage.raw, max(textpage.count_chars(), 0)
        self.text: str = textpage.get_text_range(errors="replace") if self._count else ""
        if len(self.text) != self._count:
            # Control codes are left out of the text, and a surrogate pair is two glyphs.
            codes = (raw.FPDFText_GetUnicode(self._handle, i) for i in range(self._count))
            self.text = "".join(
                "\ufffe" if code == 2 else chr(code if code < 0x110000 else 0) for code in codes
            )
        self.rotation: int = page.get_rotation()
        self._page, self._frame = page.raw, _frame_of(page)
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._box, self._matrix = raw.FS_RECTF(), raw.FS_MATRIX()
        self._font = ctypes.create_string_buffer(128)

    def origin(self, index: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(self._handle, index, self._x, self._y)
        cos, sin, x0, y0 = self._frame
        x, y = self._x.value - x0, self._y.value - y0
        return x * cos + y * sin, x * sin - y * cos

    def right(self, index: int) -> float:
        box = self._box
        raw.FPDFText_GetLooseCharBox(self._handle, index, box)
        cos, sin, x0, y0 = self._frame
        if cos:
            return float(box.right - x0 if cos > 0 else x0 - box.left)
        return float(box.top - y0 if sin > 0 else y0 - box.bottom)

    def style(self, index: int) -> _Style:
        handle, matrix, font = self._handle, self._matrix, self._font
        raw.FPDFText_GetMatrix(handle, index, matrix)
        size = raw.FPDFText_GetFontSize(handle, index)
        length = raw.FPDFText_GetFontInfo(handle, index, font, len(font), None)
        return _Style(
            max(round(abs(size) * math.hypot(matrix.c, matrix.d), 1), 1),
            0 < length <= len(font) and bool(_BOLD_NAME.search(font.value)),
            round(math.degrees(math.atan2(matrix.b * size, matrix.a * size))) % 360,
        )

    def drop_hidden(self, page: pdfium.PdfPage, rules: Sequence[Rule]) -> tuple[int, bool]:
        """Blank the characters that the page does not show, or strikes out.

        Returns their number, and whether the rest has a scan's text layer.
        """
        before = self.text
        self.text, recognised = _only_visible(page, self._handle, before, rules)
        return self.text.count(" ") - before.count(" "), recognised

    def blank(self, pattern: re.Pattern[str]) -> None:
        self.text = pattern.sub(lambda found: " " * len(found[0]), self.text)

    def read_boxes(self) -> None:
        """Give checkboxes their signs, in place of any that are printed under them."""
        boxes = [self.origin(n) for n, each in enumerate(self.text) if each in forms.BOXES]

        def shown(sign: re.Match[str]) -> str:
            covered = any(math.dist(self.origin(sign.start()), box) < 8 for box in boxes)
            return " " if covered else sign[0]

        self.text = re.sub("[☐□❏❑○◯]", shown, self.text).translate(str.maketrans(forms.BOXES))

    def clusters(self, start: int, end: int) -> Iterator[Span]:
        """Each glyph with all of its characters, and each space that has a width."""
        drawn = (n for n in range(start, end) if self.text[n] != " " or self._is_space(n))
        for (x, y, _), group in groupby(drawn, lambda n: (*self.origin(n), self.text[n] == " ")):
            own = list(group)
            parts = [Word(self.text[n], x, self.right(n)) for n in own]
            size, bold, _ = self.style(own[0])
            if text := _paired(bidi.spelled(parts)).strip() or " " * (self.text[own[0]] == " "):
                right = max(part.right for part in parts)
                if len(text) > 1 and unicodedata.combining(text[-1]):
                    right += self._overhang(own[0])
                yield Span(text, (), x, right, y, size, bold, own[0])

    def _overhang(self, index: int) -> float:
        """Chromium draws a vowel sign and then its letter, and PDFium gives both the sign's box."""
        sign = raw.FPDFText_GetTextObject(self._handle, index)
        if not (letter := self._ownerless_after.get(_address(sign))):
            return 0
        rights = [ctypes.c_float(), ctypes.c_float()]
        for each, right in zip((sign, letter), rights, strict=True):
            raw.FPDFPageObj_GetBounds(each, *[ctypes.c_float()] * 2, right, ctypes.c_float())
        return max(rights[1].value - rights[0].value, 0)

    @cached_property
    def _ownerless_after(self) -> dict[int, Any]:
        owners = {_address(raw.FPDFText_GetTextObject(self._handle, n)) for n in range(self._count)}
        texts = pairwise(_texts(self._page))
        return {_address(one): other for one, other in texts if _address(other) not in owners}

    def _is_space(self, index: int) -> bool:
        wide = self.right(index) > self.origin(index)[0] + 0.5
        return wide and raw.FPDFText_GetUnicode(self._handle, index) == ord(" ")

    def is_upright(self, degrees: int) -> bool:
        return abs((degrees - self.rotation + 180) % 360 - 180) < 10

    def read_symbols(self) -> None:
        def shown(code: re.Match[str]) -> str:
            font = self._font
            length = raw.FPDFText_GetFontInfo(self._handle, code.start(), font, len(font), None)
            name = font.value.decode("latin-1") if 0 < length <= len(font) else ""
            return (shown_in if draws_pictures(name) else private_shown_in)(name, code[0])

        self.text = _MAYBE_SYMBOL.sub(shown, self.text)

    def usual_rotation(self) -> int:
        turns = Counter(round(self.style(i).degrees / 90) % 4 * 90 for i in self._sample())
        return max(turns, key=turns.__getitem__, default=self.rotation)

    def garbled(self) -> bool:
        """True if fonts have no map to Unicode and give their own codes, which may be ASCII."""
        sample = self._sample()
        unmapped = sum(raw.FPDFText_HasUnicodeMapError(self._handle, i) == 1 for i in sample)
        return unmapped > len(sample) / 2 and len(_NO_LETTER.findall(self.text)) > self._count / 12

    def _sample(self) -> list[int]:
        spread = range(0, self._count, self._count // _SAMPLES + 1)
        return [index for index in spread if not self.text[index].isspace()]


def _page(
    page: pdfium.PdfPage, number: int, glyphs: _Glyphs, fields: Sequence[forms.Rect], hidden: int
) -> Page:
    height = page.get_height()
    if glyphs.garbled():
        return Page(number, height, [], scanned=True)
    level, upright = _rules_of(page)
    if fields:
        glyphs.blank(_BLANK)
    dropped, recognised = glyphs.drop_hidden(page, level)
    glyphs.read_symbols()
    glyphs.blank(_LEADER)
    if fields:
        glyphs.read_boxes()
    written = len(glyphs.text) - dropped
    mirrored = bidi.is_right_to_left([glyphs.text])
    areas = _placed(page, fields).tolist()
    spans, aside = list(bidi.spans_from(_take_disordered(glyphs, mirrored, areas), mirrored)), []
    for span, degrees in _spans(glyphs):
        if glyphs.is_upright(degrees):
            spans.append(span)
        else:
            aside.append(span.text)
    if fields:
        spans = forms.with_values_marked(spans, areas)
        written = sum(len(span.text) for span in spans if not span.filled)
    shares = [] if recognised else _picture_shares(page)
    scanned = not recognised and written <= _MOST_IN_A_STAMP
    scanned = scanned and (sum(shares) > 0.5 if spans else bool(shares) or _is_drawing(page))
    pictures = 0 if scanned else sum(share > _LARGE_PICTURE for share in shares)
    if mirrored:
        spans = bidi.mirrored(spans)
        level = [Rule(y, -right, -left) for y, left, right in level]
        upright = [Rule(-x, top, bottom) for x, top, bottom in upright]
    spans = with_grids(spans, level, upright, number)
    lines, hidden = lines_of(forms.with_labels(spans) if fields else spans), hidden + dropped
    found = Page(number, height, lines, " ".join(aside), scanned, hidden, recognised)
    return replace(found, mirrored=mirrored, pictures=pictures)


def _take_disordered(glyphs: _Glyphs, whole_page: bool, areas: forms.Areas) -> list[Span]:
    """Remove from the text the lines that PDFium may have out of order, and return their glyphs.

    Those have right-to-left letters, or values: it runs those of different fields together.
    """
    taken: list[Span] = []

    def take(line: re.Match[str]) -> str:
        words = list(_WORD.finditer(glyphs.text, *line.span()))
        filled = areas and any(forms.area_at(areas, *glyphs.origin(w.end() - 1)) for w in words)
        wanted = words and (whole_page or filled or bidi.RIGHT_TO_LEFT.search(line[0]))
        if not wanted or not glyphs.is_upright(glyphs.style(words[0].start()).degrees):
            return line[0]
        taken.extend(glyphs.clusters(*line.span()))
        return " " * len(line[0])

    glyphs.text = _LINE.sub(take, glyphs.text)
    return taken


def _spans(glyphs: _Glyphs) -> Iterator[tuple[Span, int]]:
    """Yield each run of close words, with its direction in degrees."""
    words: list[Word] = []
    found: list[re.Match[str]] = []
    size = baseline = 0.0
    upright = True
    for match in _WORD.finditer(glyphs.text):
        first, last = match.start(), match.end() - 1
        left, y = glyphs.origin(first)
        right = glyphs.right(last)
        if right < left:  # Written from right to left.
            left, right = glyphs.origin(last)[0], glyphs.right(first)
        level = y
        if words:
            gap = max(left - words[-1].right, words[-1].left - right)
            if gap > size * WIDEST_SPACE or abs(y - baseline) > size * 0.6:
                yield _span(glyphs, words, found)
                words, found = [], []
            elif gap < size * NARROWEST_SPACE:
                level = max(y, baseline)
        if not words:
            size, _, degrees = glyphs.style((first + last) // 2)
            baseline, upright = y, degrees == glyphs.rotation
        if not (text := match[0]).isalpha():
            text = _spelled(glyphs, match, level - size * 0.2 if upright else -math.inf)
        words.append(Word(text, left, right))
        found.append(match)
    if words:
        yield _span(glyphs, words, found)


def _spelled(glyphs: _Glyphs, match: re.Match[str], raised: float) -> str:
    """A word's text with raised digits kept raised, so that ten squared is not read as 102."""
    text = match[0]
    if digits := _LAST_DIGITS.search(text):
        start = end = digits.end()
        while start > digits.start() and glyphs.origin(match.start() + start - 1)[1] < raised:
            start -= 1
        text = text[:start] + superscript(text[start:end]) + text[end:]
    return _paired(text)


def _paired(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore").replace("\ufffe", "-")


def _span(
    glyphs: _Glyphs, words: Sequence[Word], found: Sequence[re.Match[str]]
) -> tuple[Span, int]:
    longest = max(found, key=lambda match: len(match[0]))
    middle = (longest.start() + longest.end() - 1) // 2
    size, bold, degrees = glyphs.style(middle)
    bold = bold and all(glyphs.style(found[end].start()).bold for end in (0, -1))
    pieces = [words[0].text]
    for i in range(1, len(words)):
        # PDFium also breaks the line around raised type, where there may be no space.
        broken = glyphs.text[found[i - 1].end()] == "\r"
        touching = broken and abs(words[i].left - words[i - 1].right) < size * NARROWEST_SPACE
        pieces.append(words[i].text if touching else f" {words[i].text}")
    left, right = min(word.left for word in words), max(word.right for word in words)
    baseline = glyphs.origin(middle)[1]
    span = Span("".join(pieces), tuple(words), left, right, baseline, size, bold, found[0].start())
    return span, degrees


def _frame_of(page: pdfium.PdfPage) -> tuple[int, int, float, float]:
    """The cosine and sine of the page's rotation, and the corner that is shown at the top left."""
    left, bottom, right, top = page.get_bbox()
    return {
        0: (1, 0, left, top),
        90: (0, 1, left, bottom),
        180: (-1, 0, right, bottom),
        270: (0, -1, right, top),
    }[page.get_rotation()]


def _placed(page: pdfium.PdfPage, bounds: Any) -> _Boxes:
    """Convert rows of left, bottom, right and top on the page to points from its top left."""
    cos, sin, x0, y0 = _frame_of(page)
    corners = np.reshape(bounds, (-1, 2, 2)) - (x0, y0)
    boxes: _Boxes = np.sort(corners @ np.array([[cos, sin], [sin, -cos]]), axis=1).reshape(-1, 4)
    return boxes


def _rules_of(page: pdfium.PdfPage) -> tuple[list[Rule], list[Rule]]:
    """The horizontal and the vertical rules: thin shapes, and the sides of outlined boxes."""
    level, upright = [], []
    handle, (cos, sin, x0, y0) = page.raw, _frame_of(page)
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


def _picture_bounds(page: pdfium.PdfPage) -> Iterator[forms.Rect]:
    for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        bounds, inner = picture.get_bounds(), picture
        while inner := inner.container:
            bounds = inner.get_matrix().on_rect(*bounds)
        yield bounds


def _picture_shares(page: pdfium.PdfPage) -> list[float]:
    """How much of the page each picture covers."""
    area = math.prod(page.get_size())
    return [(right - x) * (top - y) / area for x, y, right, top in _picture_bounds(page)]


def _is_drawing(page: pdfium.PdfPage) -> bool:
    """True for letters that were turned into outlines, unlike a blank page's rule or border."""
    return sum(1 for _ in page.get_objects([raw.FPDF_PAGEOBJ_PATH])) > 20


def _only_visible(
    page: pdfium.PdfPage, textpage: Any, text: str, rules: Sequence[Rule]
) -> tuple[str, bool]:
    """Return `text`, which has a character for each glyph, with spaces for the hidden ones.

    A PDF has many ways to hide text: a render mode, alpha, a layer, a clip, the background's colour
    or a box on top. So the page is drawn without its text and with it, and a glyph counts as seen
    if it changed the pixels in its place. Also returns whether a scan's text layer was kept.
    """
    if not (indices := [n for n, character in enumerate(text) if not character.isspace()]):
        return text, False
    canvas = _Canvas(page)
    boxes = canvas.placed(_outlines(textpage, indices))
    objects = [raw.FPDFText_GetTextObject(textpage, n) for n in indices]
    owners = np.frombuffer(b"".join(map(bytes, objects)), np.uintp)
    layers = _layers(owners, boxes, canvas.shape)
    layer_of = dict(zip(owners.tolist(), layers.tolist(), strict=True))
    # One that owns no glyph repeats another, as in a shadow, and may be the copy that is seen.
    texts = [(each, layer_of.get(_address(each), 0)) for each in _texts(page.raw)]
    for each, _ in texts:
        raw.FPDFPageObj_SetIsActive(each, False)
    bare = drawn = canvas.draw()
    seen = np.zeros(len(indices), np.bool_)
    for layer in sorted({layer for _, layer in texts}):
        for each in (each for each, own in texts if own == layer):
            raw.FPDFPageObj_SetIsActive(each, True)
        before, drawn = drawn, canvas.draw()
        seen[layers == layer] = _filled(_differ(before, drawn), boxes[layers == layer])
    sizes = boxes[:, 2:] - boxes[:, :2]
    # A font that this machine lacks has no outlines, and draws nothing even where it is seen.
    for n in np.flatnonzero(~seen & (sizes < 0.05).any(axis=1)):
        boxes[n] = canvas.placed(_cell(textpage, indices[n]))[0]
        seen[n] = _stands_out(objects[n], boxes[n], drawn)
    for n in np.flatnonzero(seen & (sizes < 2).all(axis=1)):
        left, bottom, right, top = _cell(textpage, indices[n])
        seen[n] = max(right - left, top - bottom) >= _SMALLEST_TYPE
    # The box of a vowel sign is often only a share of its letter's.
    for n in np.flatnonzero(~seen):
        if unicodedata.combining(text[indices[n]]):
            seen[n] = seen[owners == owners[n]].any()
    layer_kept = np.zeros_like(seen)
    if not seen.all():
        words = np.cumsum(np.diff(indices, prepend=0) > 1, dtype=np.intp)
        layer_kept = _scanned(canvas, bare, boxes, words, seen, objects)
    letters = np.array([text[n].isalnum() for n in indices])
    seen = (seen | layer_kept) & ~_struck(boxes / canvas.stretch, letters, rules)
    characters = list(text)
    for n in np.flatnonzero(~seen):
        characters[indices[n]] = " "
    return "".join(characters), bool(layer_kept.any())


def _struck(boxes: _Boxes, letters: _Flags, rules: Sequence[Rule]) -> _Flags:
    """Flag the glyphs of each rule that runs through their middle, and ends where they do."""
    left, top, right, bottom = boxes.T
    x, struck = (left + right) / 2, np.zeros(len(boxes), np.bool_)
    for y, start, end in rules:
        along = (start < x) & (x < end)
        crossed = along & (np.abs(y - (top + bottom) / 2) < (bottom - top) * 0.3)
        if not letters[crossed].any():
            continue
        high, low = top[crossed].min(), bottom[crossed].max()
        own = along & (top < low) & (bottom > high)
        overhang = max(left[own].min() - start, end - right[own].max())
        if overhang < low - high and (right - left)[crossed].sum() > (end - start) / 2:
            struck |= own
    return struck


class _Canvas:
    def __init__(self, page: pdfium.PdfPage) -> None:
        self.page, (width, height) = page, page.get_size()
        self._scale = min(_PIXELS_PER_POINT, math.sqrt(_MOST_PIXELS / (width * height)))
        self.shape = math.ceil(height * self._scale), math.ceil(width * self._scale)
        self.stretch = np.array([self.shape[1] / width, self.shape[0] / height] * 2)

    def draw(self) -> _Pixels:
        bitmap = self.page.render(self._scale, may_draw_forms=False, prefer_bgrx=True)
        pixels: _Pixels = bitmap.to_numpy()
        return pixels

    def placed(self, bounds: Any) -> _Boxes:
        boxes: _Boxes = _placed(self.page, bounds) * self.stretch
        return boxes


def _outlines(textpage: Any, indices: list[int]) -> list[tuple[float, ...]]:
    left, bottom, right, top = (ctypes.c_double() for _ in range(4))
    found: list[tuple[float, ...]] = []
    for index in indices:
        raw.FPDFText_GetCharBox(textpage, index, left, right, bottom, top)
        found.append((left.value, bottom.value, right.value, top.value))
    return found


def _cell(textpage: Any, index: int) -> tuple[float, ...]:
    box = raw.FS_RECTF()
    raw.FPDFText_GetLooseCharBox(textpage, index, box)
    return box.left, box.bottom, box.right, box.top


def _address(pointer: Any) -> int:
    return ctypes.c_size_t.from_buffer(pointer).value


def _texts(parent: Any, in_form: bool = False) -> Iterator[Any]:
    count, get = (
        (raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject)
        if in_form
        else (raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject)
    )
    for index in range(count(parent)):
        if (kind := raw.FPDFPageObj_GetType(each := get(parent, index))) == raw.FPDF_PAGEOBJ_TEXT:
            yield each
        elif kind == raw.FPDF_PAGEOBJ_FORM:
            yield from _texts(each, True)


def _layers(owners: NDArray[np.uintp], boxes: _Boxes, shape: tuple[int, int]) -> NDArray[np.intp]:
    """Put overlapping texts in separate layers, or the seen one would vouch for the other."""
    _, first, owner = np.unique(owners, return_index=True, return_inverse=True)
    low, high = np.full((len(first), 2), np.inf), np.full((len(first), 2), -np.inf)
    np.minimum.at(low, owner, boxes[:, :2])
    np.maximum.at(high, owner, boxes[:, 2:])
    # Neighbours may touch.
    inset = np.minimum((high - low) / 2 - 0.5, 1.5)
    spans = _pixel_boxes(np.hstack([low + inset, high - inset]), shape).tolist()
    taken, layers = np.zeros(shape, np.uint8), np.zeros(len(first), np.intp)
    for n in np.argsort(first).tolist():
        left, top, right, bottom = spans[n]
        layers[n] = layer = min(taken[top:bottom, left:right].max(initial=0), _MOST_LAYERS - 1)
        taken[top:bottom, left:right] = layer + 1
    return layers[owner]


def _pixel_boxes(boxes: _Boxes, shape: tuple[int, ...]) -> NDArray[np.intp]:
    rounded = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])])
    return np.asarray(np.clip(np.nan_to_num(rounded), 0, (shape[1], shape[0]) * 2), np.intp)


def _differ(one: _Pixels, other: _Pixels) -> _Flags:
    whole = [each.view(np.uint32)[..., 0] for each in (one, other)]
    changed: _Flags = whole[0] != whole[1]
    # Most of a page is the same, so only the rest is compared by colour.
    old, new = (each[changed].view(np.uint8) for each in whole)
    channels = np.maximum(old, new) - np.minimum(old, new) >= _LEAST_CONTRAST
    changed[changed.copy()] = channels.view(np.uint32) != 0
    return changed


def _marked(marks: _Flags, boxes: _Boxes) -> _Flags:
    """Flag each box that has a mark in it."""
    left, top, right, bottom = _pixel_boxes(boxes, marks.shape).T
    # Each row of each box is a range of the marks' sorted positions.
    heights = bottom - top
    box = np.repeat(np.arange(len(boxes)), heights)
    rows = (np.arange(len(box)) - (np.cumsum(heights) - heights - top)[box]) * marks.shape[1]
    starts, stops = np.searchsorted(np.flatnonzero(marks), [rows + left[box], rows + right[box]])
    return np.bincount(box[stops > starts], minlength=len(boxes)) > 0


def _filled(marks: _Flags, boxes: _Boxes) -> _Flags:
    """Flag each box with marks towards every side. Those at one edge only are a neighbour's."""
    # They may also be a tip that stands out from under a box that covers the glyph.
    sides = np.repeat(boxes[None], 4, axis=0)
    for side in range(4):
        sides[side, :, side] += 0.4 * (boxes[:, side - 2] - boxes[:, side])
    # Glyphs are drawn at whole pixels, so a minus sign may lie just outside its box.
    thin = np.tile(boxes[:, 2:] - boxes[:, :2] < 2, 2)
    sides = np.where(thin, boxes + np.array([-1, -1, 1, 1]), sides)
    return np.asarray(_marked(marks, sides.reshape(-1, 4)).reshape(4, -1).all(axis=0))


def _stands_out(text: Any, box: _Boxes, page: _Pixels) -> bool:
    red, green, blue, alpha = colour = [ctypes.c_uint() for _ in range(4)]
    raw.FPDFPageObj_GetFillColor(text, *colour)
    x, y = (box[:2] + box[2:]) / 2
    if not (0 <= y < page.shape[0] and 0 <= x < page.shape[1]):
        return False
    contrast = np.abs(page[int(y), int(x), :3] - np.array([blue.value, green.value, red.value]))
    painted = raw.FPDFTextObj_GetTextRenderMode(text) not in _UNPAINTED
    return painted and bool(contrast.max() * alpha.value / 255 >= _LEAST_CONTRAST)


def _scanned(
    canvas: _Canvas,
    bare: _Pixels,
    boxes: _Boxes,
    words: NDArray[np.intp],
    seen: _Flags,
    objects: list[Any],
) -> _Flags:
    """The glyphs of a scan's text layer: most of the page's text, on the ink of its pictures."""
    pictured = np.zeros(canvas.shape, np.bool_)
    for bounds in _picture_bounds(canvas.page):
        left, top, right, bottom = _pixel_boxes(canvas.placed(bounds), canvas.shape)[0]
        pictured[top:bottom, left:right] = True
    layer = ~seen & _marked(pictured, boxes)
    if seen.sum() > max(layer.sum(), _MOST_IN_A_STAMP) or (seen.any() and pictured.mean() < 0.5):
        return np.zeros_like(layer)
    # A box over a word leaves no ink there. Its upper and lower edges do not count as ink.
    inked = layer & _marked(_differ(bare, np.roll(bare, 1, axis=1)), boxes)
    if not inked.any():  # Too faint a scan to tell.
        modes = np.array([raw.FPDFTextObj_GetTextRenderMode(each) for each in objects])
        unpainted: _Flags = modes == raw.FPDF_TEXTRENDERMODE_INVISIBLE
        return layer & unpainted & ~seen.any()
    on_ink: _Flags = np.bincount(words, inked) > np.bincount(words) / 2
    return layer & on_ink[words]
