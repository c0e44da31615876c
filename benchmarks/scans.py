"""How many words OCR gets right, on pages of the office PDFs that are rendered as scans.

The truth is what the PDF reader makes of the page's own text. A word is a run of letters and
digits, and case counts. "Right" is the share of true words that were read, "in order" the share
that were read in their order, and "wrong" the share of read words that the page does not have.
"""

import io
import re
import tempfile
import time
import unicodedata
from collections import Counter
from contextlib import closing
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
from PIL import Image, ImageFilter

from benchmarks.support.harness import DATA, Run, log, table
from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry

ARGUMENTS = {
    "data": DATA["data"],
    "--pages": {"type": int, "default": 8, "help": "the most of one file, evenly spread"},
}


def clean(page: pdfium.PdfPage, seed: int) -> Image.Image:
    return page.render(300 / 72, grayscale=True).to_pil()


def degraded(page: pdfium.PdfPage, seed: int) -> Image.Image:
    """At 200 dpi, askew by 1 to 2 degrees, blurred, on grey and noisy paper, as a poor JPEG."""
    random = np.random.default_rng(seed)
    degrees = random.uniform(1, 2) * random.choice([-1, 1])
    image = page.render(200 / 72, grayscale=True).to_pil()
    image = image.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=255)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7))) * 0.8 + 30
    noisy = np.clip(pixels + random.normal(0, 12, pixels.shape), 0, 255).astype(np.uint8)
    Image.fromarray(noisy).save(saved := io.BytesIO(), "JPEG", quality=40)
    return Image.open(saved)


def words_of(path: Path) -> list[str]:
    try:
        text = registry.parse(path, registry.Options()).text
    except InputError:
        return []
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text))


def measure(path: Path, index: int, render) -> Counter:
    with tempfile.TemporaryDirectory() as folder, closing(pdfium.PdfDocument(path)) as pdf:
        printed, scanned = Path(folder, "printed.pdf"), Path(folder, "scanned.pdf")
        with closing(pdfium.PdfDocument.new()) as one:
            one.import_pages(pdf, [index])
            one.save(printed)
        image = render(pdf[index], index)
        image.save(scanned, resolution=72 * image.width / pdf[index].get_width(), quality=95)
        true = words_of(printed)
        began, processor = time.perf_counter(), time.process_time()
        read = words_of(scanned)
        seconds, processor = time.perf_counter() - began, time.process_time() - processor
    log(f"{path.name}, page {index + 1}, {render.__name__}")
    matches = SequenceMatcher(None, true, read, autojunk=False).get_matching_blocks()
    return Counter(
        pages=1,
        refused=int(not read),
        true=len(true),
        read=len(read),
        right=(Counter(true) & Counter(read)).total(),
        ordered=sum(match.size for match in matches),
        seconds=seconds,
        processor=processor,
    )


def row(name: str, render: str, pages: list[Counter]) -> list[object]:
    total = sum(pages, Counter())
    return [
        *(name, render, total["pages"], total["refused"], total["true"]),
        *(f"{total[count] / total['true']:.1%}" for count in ("right", "ordered")),
        f"{1 - total['right'] / total['read']:.1%}" if total["read"] else "",
        *(f"{total[clock] / total['pages']:.1f}" for clock in ("seconds", "processor")),
    ]


def main(run: Run) -> None:
    rows = []
    for render in clean, degraded:
        every = []
        for path in sorted((run.options.data / "office").glob("*.pdf")):
            with closing(pdfium.PdfDocument(path)) as pdf:
                count = min(len(pdf), run.options.pages)
                indexes = [int((n + 0.5) * len(pdf) / count) for n in range(count)]
            key = path.name, render.__name__
            pages = [run.saved((key, n), measure, path, n, render) for n in indexes]
            rows.append(row(*key, pages))
            every += pages
        rows.append(row("All", render.__name__, every))
    counts = ["File", "Render", "Pages", "Refused", "Words"]
    table([*counts, "Right", "In order", "Wrong", "Seconds a page", "Processor seconds"], rows)
