"""Recognises the text of scanned pages, with the `ocr` extra: RapidOCR, on ONNX Runtime."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import chain, pairwise
from time import monotonic
from typing import Any, Final

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rag_opensearch.formats.options import LimitError
from rag_opensearch.formats.pdf.layout import (
    SCAN_PIXELS,
    Page,
    Span,
    Word,
    lines_of,
    merged,
    spans_of,
)
from rag_opensearch.formats.pdf.tables import Rule, with_grids

# Lines are found in a smaller copy, as that step's time and memory grow with the size.
_PIXELS_TO_FIND: Final = 2_000_000
# Each thread takes memory, and more of them gain little.
_MOST_THREADS: Final = 4
# The pace is judged after this many pages.
_TRIAL_PAGES: Final = 5

_LEAST_SCORE: Final = 0.85
# Narrow characters for each em of a line. A script that the model lacks leaves most of it blank.
_LEAST_DENSITY: Final = 1.0
# The model skips most Vietnamese vowels, and is sure of the rest.
_VIETNAMESE: Final = re.compile("[ơưƠƯ]")
# If less of a page than this is legible, the rest is not believed either.
_LEAST_SHARE: Final = 0.6
# Each page is scaled so that its usual type has this size.
_BODY: Final = 10.0
_EMS_IN_A_BOX: Final = 1.25

_Corners = NDArray[np.float64]
"""For each line of text, its four corners clockwise from the top left."""


def recognised(
    pictures: Iterable[tuple[int, Image.Image]], count: int, seconds: float
) -> Iterator[Page]:
    """Read `count` numbered pages. Stops early if they cannot be read within `seconds`."""
    began = monotonic()
    for done, (number, picture) in enumerate(pictures, 1):
        yield _page(number, picture)
        needed = (monotonic() - began) / done * count
        if _TRIAL_PAGES <= done < count and needed > seconds:
            raise LimitError(
                f"Recognising its {count:,} scanned pages would take about {needed:,.0f} s. "
                f"Split it up, or pass --max-seconds {math.ceil(needed / 50) * 100}."
            )


@cache
def _engine() -> Any:
    from rapidocr import RapidOCR

    cv2.setNumThreads(1)
    models, threads = files("rapidocr") / "models", min(os.cpu_count() or 1, _MOST_THREADS)
    return RapidOCR(
        params={
            # Without a path, a model that is missing or changed would be downloaded.
            "Det.model_path": str(models / "PP-OCRv6_det_small.onnx"),
            "Rec.model_path": str(models / "PP-OCRv6_rec_small.onnx"),
            "Det.limit_type": "max",
            "Det.limit_side_len": 10_000,
            "Det.max_candidates": 5_000,
            "Rec.rec_batch_num": 1,
            "Global.use_cls": False,
            "Global.use_rec": False,
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Global.return_word_box": True,
            "Global.log_level": "critical",
            "EngineConfig.onnxruntime.intra_op_num_threads": threads,
        }
    )


def _page(number: int, picture: Image.Image) -> Page:
    picture = _within(picture, SCAN_PIXELS).convert("RGB")
    if not len(boxes := _boxes(picture)):
        return Page(number, picture.height, [], scanned=True)
    picture, boxes = _upright(picture, boxes)
    widths, heights = _sizes(boxes)
    usual = float(np.median(np.repeat(heights, np.ceil(widths / heights).astype(int))))
    scale = _BODY * _EMS_IN_A_BOX / usual
    read = _read(picture, boxes)
    legible = [
        _is_legible(*each[:2], ems) for each, ems in zip(read, widths / heights, strict=True)
    ]
    if widths[legible].sum() < widths.sum() * _LEAST_SHARE:
        return Page(number, picture.height, [], scanned=True)
    lines = [
        _words(read[n][0], read[n][2], boxes[n] * scale, heights[n] / usual)
        for n in np.flatnonzero(legible)
    ]
    starts = np.array([words[0].left for words in lines])
    spans = [span for words in lines for span in _spans(words, starts)]
    spans = with_grids(_levelled(spans), *_rules(picture, usual, scale), number)
    # A speck or a logo is no line of text.
    lost = int((widths > 3 * heights)[np.logical_not(legible)].sum())
    return Page(number, picture.height * scale, lines_of(spans), recognised=True, illegible=lost)


def _within(picture: Image.Image, pixels: int) -> Image.Image:
    scale = min(math.sqrt(pixels / (picture.width * picture.height)), 1)
    return picture.resize((math.ceil(picture.width * scale), math.ceil(picture.height * scale)))


def _boxes(picture: Image.Image) -> _Corners:
    small = _within(picture, _PIXELS_TO_FIND)
    # The model takes multiples of 32, and misses text that touches the edge.
    border = 32
    framed = cv2.copyMakeBorder(
        np.asarray(small), border, border, border, border, cv2.BORDER_REPLICATE
    )
    found = getattr(_engine()(framed), "boxes", None)
    boxes = np.array([] if found is None else found, np.float64).reshape(-1, 4, 2)
    return (boxes - border) * (picture.width / small.width, picture.height / small.height)


def _sizes(boxes: _Corners) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    width, height = (np.linalg.norm(boxes[:, n] - boxes[:, 0], axis=1) for n in (1, 3))
    return np.maximum(width, 1), np.maximum(height, 1)


def _upright(picture: Image.Image, boxes: _Corners) -> tuple[Image.Image, _Corners]:
    """Level the longest lines, and turn the page over if they read better that way."""
    widths, heights = _sizes(boxes)
    sideways = heights[heights > 2 * widths].sum() > widths[widths > 2 * heights].sum()
    longest = np.argsort(-(heights if sideways else widths))[:9]
    along = boxes[longest, 3 if sideways else 1] - boxes[longest, 0]
    degrees = float(np.median(np.degrees(np.arctan2(along[:, 1], along[:, 0]))))
    ways = [_turned(picture, boxes, degrees + more) for more in (0, 180)]
    scores = [sum(each[1] for each in _read(way, own[longest[:3]])) for way, own in ways]
    return ways[scores[1] > scores[0]]


def _turned(picture: Image.Image, boxes: _Corners, degrees: float) -> tuple[Image.Image, _Corners]:
    turned = picture.rotate(degrees, Image.Resampling.BILINEAR, expand=True, fillcolor="white")
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    moved = (boxes - np.divide(picture.size, 2)) @ np.array([[cos, -sin], [sin, cos]])
    return turned, np.roll(moved + np.divide(turned.size, 2), -round(degrees / 90), axis=1)


def _read(picture: Image.Image, boxes: _Corners) -> list[tuple[str, float, list[float]]]:
    """Each line's text and score, and how far along it each character stands, from 0 to 1."""
    crops = (
        picture.transform(
            (round(width), round(height)),
            Image.Transform.QUAD,
            box[[0, 3, 2, 1]].flatten().tolist(),
            Image.Resampling.BILINEAR,
            fillcolor="white",
        )
        for box, width, height in zip(boxes, *_sizes(boxes), strict=True)
    )
    found = _engine().recognize_txt([np.asarray(crop) for crop in crops])
    return [
        (text, score, [(at + 0.5) / words.line_txt_len for at in chain(*words.word_cols)])
        for text, score, words in zip(found.txts, found.scores, found.word_results, strict=True)
    ]


def _is_legible(text: str, score: float, length: float) -> bool:
    filled = sum(1 + (unicodedata.east_asian_width(c) == "W") for c in text if not c.isspace())
    dense = filled >= max((length - 1) * _LEAST_DENSITY, 1)
    return score >= _LEAST_SCORE and dense and not _VIETNAMESE.search(text)


def _words(text: str, places: Sequence[float], box: _Corners, height: float) -> list[Span]:
    """A span for each word of a line. `height` is 1 for the usual type."""
    # A box's height varies with its letters, so only a clear difference is one of type.
    size = _BODY * (1 if 0.7 < height < 1.35 else round(height * 2) / 2 or 0.5)
    left, right, baseline = box[0, 0], box[1, 0], box[:, 1].mean() + size * 0.3
    xs = iter(left + place * (right - left) for place in places)
    words = []
    for word in text.split():
        own = [next(xs) for _ in word]
        # A little short of the ink, as places are rough and a gutter must stay open.
        start, end = own[0] - size * 0.15, own[-1] + size * 0.15
        words.append(Span(word, (Word(word, start, end),), start, end, baseline, size, False, 0))
    return words


def _spans(words: Sequence[Span], starts: NDArray[np.float64]) -> Iterator[Span]:
    """Part a line that ran across a gutter: at a wide gap, or where other lines start."""
    first = 0
    for n, (before, word) in enumerate(pairwise(words), 1):
        aligned = np.sum(np.abs(starts - word.left) < word.size / 2) >= 3
        if word.left - before.right > word.size * (0.8 if aligned else 1.5):
            yield merged(words[first:n])
            first = n
    yield merged(words[first:])


def _levelled(spans: Sequence[Span]) -> list[Span]:
    """Give spans that are nearly level one baseline, and number them row by row."""
    lines = lines_of(spans)
    levels = [line.baseline for line in lines for _ in line.spans]
    return [
        replace(span, drawn=n, baseline=y if abs(span.baseline - y) < _BODY / 4 else span.baseline)
        for n, (span, y) in enumerate(zip(spans_of(lines), levels, strict=True))
    ]


def _rules(picture: Image.Image, usual: float, scale: float) -> tuple[list[Rule], list[Rule]]:
    """The horizontal and the vertical rules: thin runs of ink, longer than a letter's stroke."""
    grey = np.asarray(picture.convert("L"))
    ink = cv2.adaptiveThreshold(grey, 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, 31, 30)

    def along(marks: Any) -> list[Rule]:
        runs = cv2.morphologyEx(marks, cv2.MORPH_OPEN, np.ones((1, round(usual * 1.5)), np.uint8))
        shapes = cv2.connectedComponentsWithStats(runs)[2][1:, :4] * scale
        return [Rule(y + h / 2, x, x + w) for x, y, w, h in shapes.tolist() if h < _BODY / 2]

    return along(ink), along(np.ascontiguousarray(ink.T))
