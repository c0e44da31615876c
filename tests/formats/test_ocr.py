"""Scans and pictures, read by the real models. Each picture is a strip of a page, for speed."""

import functools
import itertools
import os
import textwrap
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.formats.child import ParserProcess
from rag_opensearch.formats.options import Limits, Options
from rag_opensearch.formats.pdf import ocr
from rag_opensearch.types import place_at
from tests.support import pdfs
from tests.support.pdfs import Annotation, Box, Picture, Text

LEAVE, PAY = "Parental leave lasts 20 weeks.", "Wages are paid on the last Friday."
BOTH = f"{LEAVE}\n\n{PAY}"


@pytest.fixture
def scan(tmp_path):
    return lambda *drawn, height=70: pdfs.scan(tmp_path / "drawn.pdf", [drawn], height)[0]


@pytest.fixture
def note(scan):
    return scan(Text(20, 25, LEAVE), Text(20, 55, PAY)).crop((0, 0, 400, 140))


@pytest.fixture
def read(tmp_path):
    def saved_and_read(image, name="scan.png", **how):
        image.save(tmp_path / name, **how)
        return registry.parse(tmp_path / name, Options())

    return saved_and_read


@pytest.mark.parametrize("ending", [".bmp", ".webp"])
def test_a_picture_is_read_and_marked(read, note, ending):
    found = read(note, f"scan{ending}")
    assert (found.text, found.notices) == (BOTH, ())
    assert [(place.page, place.recognised) for place in found.places] == [(1, True)]


@pytest.mark.parametrize("degrees", [88, 184, 270])
def test_a_scan_may_be_skewed_sideways_or_upside_down(read, note, degrees):
    turned = note.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    assert read(turned).text.split() == BOTH.split()


def test_exif_depth_and_a_faxs_pixels_are_honoured(read, note):
    exif = Image.Exif()
    exif[0x0112] = 2
    assert read(note.transpose(Image.Transpose.FLIP_LEFT_RIGHT), "a.jpg", exif=exif).text == BOTH
    deep = np.asarray(note.convert("L"), np.uint16) * 200 + 5000
    assert read(Image.fromarray(deep)).text == BOTH
    assert read(note.resize((800, 140)), "fax.tif", dpi=(204, 98)).text == BOTH


def test_what_is_transparent_or_too_faint_to_see_is_not_read(read, scan, note):
    note.putalpha(255)
    pixels = np.array(note)
    pixels[70:, :, 3] = 0
    assert read(Image.fromarray(pixels)).text == LEAVE
    assert read(scan(Text(20, 25, LEAVE), "0.98 g", Text(20, 55, PAY))).text == LEAVE


def test_each_frame_of_a_tiff_is_a_page_and_an_unread_one_is_named(read, scan):
    first, blank, last = scan(Text(20, 25, LEAVE)), scan(), scan(Text(20, 25, PAY))
    found = read(first, "fax.tiff", save_all=True, append_images=[blank, last])
    assert (found.text, [place.page for place in found.places]) == (BOTH, [1, 3])
    assert found.notices[0].startswith("Not read on page 2: 1 scanned or picture page. OCR reads")


def test_columns_and_a_ruled_table_are_laid_out_as_in_print(read, scan):
    text = (
        "Staff who have worked here for a year may take unpaid leave of up to three months, "
        "provided that their manager agrees and that the work can be covered by others in the same "
        "team, and they keep their grade and their pension rights."
    )
    parts = textwrap.wrap(text, 42)
    rows = [["City", "Limit", "Note"], ["Oslo", "120", "Breakfast"], ["Rome", "7", "Ask first"]]
    rules = [Box(16 + 150 * c, 88 + 18 * r, 150, 18) for r in range(3) for c in range(3)]
    columns = [*pdfs.lines(20, 25, parts[:3]), *pdfs.lines(260, 25, parts[3:])]
    found = read(scan(*columns, *rules, *pdfs.grid([20, 170, 320], 100, rows), height=160))
    assert found.text.split("\n\n") == [
        text,
        "City: Oslo; Limit: 120; Note: Breakfast",
        "City: Rome; Limit: 7; Note: Ask first",
    ]


def test_a_line_that_ran_across_a_narrow_gutter_is_parted_where_others_start():
    box = np.array([[0, 0], [100, 0], [100, 9], [0, 9]])
    words = ocr._words("ab cd ef", [0.03, 0.08, 0.2, 0.25, 0.39, 0.44], box, 1)
    parted = [[span.text for span in ocr._spans(words, np.full(3, x))] for x in (36, 70)]
    assert parted == [["ab cd", "ef"], ["ab cd ef"]]


def test_a_line_that_is_no_writing_is_left_out_and_counted(read, scan):
    mirrored = (
        scan(Text(450, 20, "Quickly jab, vex fog, 47 kegs")).transpose(0).crop((0, 0, 400, 60))
    )
    page = scan(Text(20, 25, LEAVE), Text(20, 45, PAY), height=90)
    page.paste(mirrored, (0, 110))
    found = read(page)
    assert "kegs" not in found.text
    assert (found.text.split(), found.notices) == (
        BOTH.split(),
        ("Not read on page 1: 1 illegible line.",),
    )


@pytest.mark.parametrize(
    ("text", "score", "length", "legible"),
    [
        ("Leave lasts 20 weeks.", 0.98, 9, True),
        ("休暇は二十日です", 0.98, 8, True),
        ("7", 0.99, 0.7, True),
        ("it X = t t t (", 0.65, 6, False),
        ("CU, GS25, L", 0.93, 14, False),
        ("Mi nhân viên đưc ngh phép", 0.98, 12, False),
    ],
)
def test_what_is_left_of_a_script_that_the_model_lacks_is_not_believed(
    text, score, length, legible
):
    assert ocr._is_legible(text, score, length) == legible


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (300, 200)])
def test_a_picture_without_text_is_refused(read, size):
    noise = np.random.default_rng(0).integers(255, size=(20, 30, 3), dtype=np.uint8)
    with pytest.raises(InputError, match=r"picture.*OCR reads clear print"):
        read(Image.fromarray(noise).resize(size))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 14_000])
def test_too_many_pixels_are_refused(read, side):
    with pytest.raises(InputError, match=r"80,000,000 pixels.*lower resolution"):
        read(Image.new("1", (side, side)), "large.bmp")


def test_without_the_extra_a_picture_is_refused_with_the_command(read, note, monkeypatch):
    monkeypatch.setattr("rag_opensearch.formats.pdf.has_extra", lambda extra: False)
    with pytest.raises(InputError, match=r"pip install .*\[ocr\]"):
        read(note)


def test_only_a_pdfs_pages_without_text_are_recognised(tmp_path, scan, monkeypatch):
    monkeypatch.setattr("rag_opensearch.formats.pdf.content.SCAN_PIXELS", 700_000)
    picture = Picture(scan(Text(20, 25, PAY), Text(20, 55, "The safe's code is 4711.")))
    pages = [[Text(72, 300, LEAVE)], [picture], [Text(72, 300, "Ask the office.")]]
    redaction = Annotation(Box(10, 42, 200, 20), "/Subtype/Redact")
    found = registry.parse(
        pdfs.write(tmp_path / "a.pdf", pages, annotations=[redaction]), Options()
    )
    assert found.text == f"{BOTH}\n\nAsk the office."
    places = [place_at(found.places, found.text.index(word)) for word in ("20", "Wages", "Ask")]
    assert [(place.page, place.recognised) for place in places] == [
        (1, False),
        (2, True),
        (3, False),
    ]


def test_a_scan_that_cannot_end_in_time_is_refused_early(monkeypatch):
    clock = itertools.count(step=4)
    monkeypatch.setattr(ocr, "monotonic", lambda: next(clock))
    pictures = ((n, Image.new("L", (8, 8))) for n in range(1, 201))
    with pytest.raises(InputError, match=r"200 scanned pages.*800 s.*--max-seconds 1600"):
        list(ocr.recognised(pictures, 200, seconds=300))
    assert next(pictures)[0] == 6


def test_too_many_frames_are_refused(tmp_path, note):
    note.save(tmp_path / "a.tif", save_all=True, append_images=[note] * 2)
    with pytest.raises(InputError, match=r"3 pages.*--max-pages"):
        registry.parse(tmp_path / "a.tif", Options(limits=Limits(pages=2)))


def test_a_missing_model_is_never_downloaded(read, note, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("rapidocr.utils.download_file.DownloadFile.run", asked.append)
    monkeypatch.setattr(ocr, "_engine", functools.cache(ocr._engine.__wrapped__))
    assert read(note).text == BOTH
    ocr._engine.cache_clear()
    monkeypatch.setattr(ocr, "files", lambda package: tmp_path)
    with pytest.raises(FileNotFoundError):
        read(note)
    assert (asked, os.environ["ORT_DISABLE_TELEMETRY"]) == ([], "1")


def test_a_page_is_read_within_the_default_limits(tmp_path, scan):
    scan(Text(72, 300, LEAVE, 12), height=pdfs.HEIGHT).resize((1700, 2200)).save(tmp_path / "a.jpg")
    with closing(ParserProcess(Options())) as child:
        assert child.parse(tmp_path / "a.jpg").text == LEAVE
