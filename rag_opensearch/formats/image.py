"""Pictures of text, which are read as a PDF's scanned pages are. They need the `ocr` extra."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

import numpy as np
from PIL import Image, ImageOps

from rag_opensearch.errors import InputError
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted
from rag_opensearch.formats.pdf import Reading

# Whatever the file's name says, no other decoder runs: Pillow's EPS one starts Ghostscript.
_FORMATS: Final = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
# An A3 page at 600 dpi has 70 million.
_MOST_PIXELS: Final = 80_000_000
_TOO_LARGE: Final = f"The picture has over {_MOST_PIXELS:,} pixels. Save it at a lower resolution."


def parse(path: Path, options: Options) -> Extracted:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            # The further frames of other formats are animations or previews.
            count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            options.limits.check_pages(count)
            reading = Reading(options.limits, scanned=range(1, count + 1))
            reading.recognise(_pages(image, count))
    except Image.DecompressionBombError:
        raise InputError(_TOO_LARGE) from None
    return reading.extracted(count)


def _pages(image: Image.Image, count: int) -> Iterator[tuple[int, Image.Image]]:
    for index in range(count):
        image.seek(index)
        if image.width * image.height > _MOST_PIXELS:
            raise InputError(_TOO_LARGE)
        yield index + 1, _as_shown(image)


def _as_shown(image: Image.Image) -> Image.Image:
    across, down = image.info.get("dpi", (1, 1))
    shown = ImageOps.exif_transpose(image)
    if shown.mode.startswith("I;16"):  # `convert` would clip it to white.
        shown = Image.fromarray((np.asarray(shown) >> 8).astype(np.uint8))
    # What is transparent keeps its colours in the file, but is not seen.
    shown, paper = shown.convert("RGBA"), Image.new("RGB", shown.size, "white")
    paper.paste(shown, mask=shown)
    # A fax has pixels twice as high as they are wide.
    return paper.resize((paper.width, paper.height * 2)) if 0 < down * 1.8 < across else paper
