"""A PDF's text that cannot be seen is not stored, unless it is a scan's own."""

import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from tests.support import pdfs
from tests.support.pdfs import Picture, Text

SEEN, SECRET = Text(72, 100, "Leave lasts 20 weeks."), Text(72, 200, "Jump to pay, 900")
# More than a stamp on a scan.
PAGE = pdfs.wrapped(72, 120, "Staff may take leave after a year. " * 4)
BOX = "70 588 200 14 re f"
ON_SEEN = Text(73, 100, SECRET.text)
NOTICE = "Left out as hidden on page 1: 13 characters."
LARGE = "Not read on page 1: 1 large picture."
# Fine upright stripes, for the ink of a scan.
SCAN = f"q 612 0 0 792 0 0 cm BI /W 200/H 1/BPC 8/CS/G/F/AHx ID {'00ff' * 100}> EI Q"


@pytest.fixture
def read(tmp_path):
    return lambda *drawn, **how: registry.parse(
        pdfs.write(tmp_path / "d.pdf", [drawn], **how), registry.Options()
    )


@pytest.mark.parametrize("turned", [0, 90])
@pytest.mark.parametrize(
    "drawn",
    [
        ["3 Tr", SECRET],
        ["7 Tr", SECRET],
        ["/Clear gs", SECRET],
        ["1 g", SECRET],
        ["0.99 g", SECRET],
        ["1 0 0 rg", BOX, SECRET],
        [SECRET, BOX],
        [SECRET, "1 g", BOX],
        [SECRET, "70 591.5 200 6.5 re f"],
        [SECRET, "q 200 0 0 14 70 588 cm BI /W 2/H 1/BPC 8/CS/G/F/AHx ID 0080> EI Q"],
        ["/OC /Off BDC", SECRET, "EMC"],
        ["0 0 10 10 re W n", SECRET],
        [Text(700, 200, SECRET.text)],
        [Text(72, 200, SECRET.text, size=0.3)],
        ["3 Tr", ON_SEEN],
        ["/OC /Off BDC", ON_SEEN, "EMC"],
        [ON_SEEN, "1 g 70 688 200 14 re f"],
        ["/Form Do", BOX],
        ["1 g /Form Do"],
    ],
    ids=str,
)
def test_text_that_cannot_be_seen_is_left_out_and_counted(read, drawn, turned):
    found = read("q", *drawn, "Q", SEEN, form=[SECRET], turned=turned)
    assert (found.text, found.notices) == (SEEN.text, (NOTICE,))


@pytest.mark.parametrize(
    "entries",
    ["/CropBox[0 650 612 792]", "/Annots[<</Subtype/Square/Rect[68 585 270 605]/IC[0 0 0]>>]"],
)
def test_a_crop_box_or_an_annotation_hides_too(read, entries):
    found = read(SEEN, SECRET, entries=entries)
    assert (found.text, found.notices) == (SEEN.text, (NOTICE,))


RATE = Text(72, 200, "The rate is 45 cents, 50 cents a mile.")


@pytest.mark.parametrize("turned", [0, 90])
@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("121.5 594.5 40.5 0.6 re f", "The rate is 50 cents a mile."),
        ("0.5 w 121.5 595 m 162 595 l S", "The rate is 50 cents a mile."),
        ("121.5 590.5 40.5 0.6 re f", RATE.text),
        ("20 594.5 500 0.6 re f", RATE.text),
    ],
)
def test_a_line_strikes_out_only_words_that_it_runs_through_and_ends_with(read, line, text, turned):
    assert read(RATE, line, turned=turned).text == text


@pytest.mark.parametrize("kind", ["StrikeOut", "Redact"])
def test_text_that_is_marked_to_go_is_left_out(read, kind):
    quad = "121.5 601 162 601 121.5 589 162 589"
    found = read(
        RATE, entries=f"/Annots[<</Subtype/{kind}/Rect[121.5 589 162 601]/QuadPoints[{quad}]>>]"
    )
    assert found.text == "The rate is 50 cents a mile."
    assert found.notices == ("Left out as hidden on page 1: 8 characters.",)


def test_a_box_takes_only_the_characters_under_it(read):
    assert read(Text(72, 200, "Card 12345678 is lost."), "96 588 22.4 14 re f").text == (
        "Card 5678 is lost."
    )


@pytest.mark.parametrize(
    "drawn",
    [
        [BOX, "1 g", SECRET],
        ["0.9 g", SECRET],
        ["1 Tr", SECRET],
        [Picture(), *PAGE, SECRET],
        [SECRET, "70 594 200 0.7 re f"],
        ["/OC /On BDC", SECRET, "EMC"],
        [Text(72, 200, SECRET.text, size=3)],
        ["1 g", SECRET, "0 g", SECRET],
        ["/Form Do"],
    ],
    ids=str,
)
def test_text_that_can_be_seen_is_kept(read, drawn):
    found = read("q", *drawn, "Q", SEEN, form=[SECRET])
    assert (SECRET.text in found.text, found.notices) == (True, (LARGE,) * (Picture() in drawn))


def test_thin_glyphs_are_kept_wherever_they_fall_between_pixels(read):
    line = "It fell by -1.5 _ or so."
    drawn = [Text(72 + n / 7, 100 + n * 20.13, line, size=5 + n % 6) for n in range(30)]
    assert read("0.6 g", *drawn).text.count(line) == 30


def test_a_font_that_this_machine_lacks_is_judged_by_its_colour(read):
    def japanese(y, text):
        return f"BT /J 10 Tf 72 {y} Td <{text.encode('utf-16-be').hex()}> Tj ET"

    found = read(japanese(700, "休暇"), japanese(592, "給与"), BOX, "1 g", japanese(500, "秘密"))
    assert found.text == "休暇"


@pytest.mark.parametrize(
    "drawn",
    [[SCAN, "3 Tr", *PAGE, SECRET], [*PAGE, SECRET, SCAN], [Picture(), "3 Tr", *PAGE, SECRET]],
    ids=["over", "under", "faint"],
)
def test_a_scans_own_text_layer_is_kept(read, drawn):
    found, printed = read(*drawn), read(*PAGE, SECRET)
    assert (found.text, found.notices) == (printed.text, ())
    assert [each.places[0].recognised for each in (found, printed)] == [True, False]


def test_a_box_on_a_scan_hides_its_text_layer_there(read):
    found = read(SCAN, "3 Tr", *PAGE, SECRET, BOX)
    assert (found.text, found.notices) == (read(*PAGE).text, (NOTICE,))


def test_a_picture_behind_a_page_of_text_makes_no_scan_of_it(read):
    found = read(SCAN, "1 0 0 rg", *pdfs.lines(72, 100, [SEEN.text] * 6), "3 Tr", SECRET)
    assert ("pay" in found.text, found.notices) == (False, (NOTICE, LARGE))


def test_a_file_of_only_hidden_text_has_none(read):
    assert read("3 Tr", SECRET).text == ""


@pytest.mark.parametrize(("scale", "count"), [(0.6, 1), (0.2, 0)])
def test_a_large_picture_beside_text_is_named_but_a_logo_is_not(read, scale, count):
    found = read(f"q {scale} 0 0 {scale} 0 0 cm /Form Do Q", *PAGE, form=[SCAN])
    assert found.notices == (LARGE,) * count


def test_a_stamped_scan_in_strips_is_a_scan(read, monkeypatch):
    monkeypatch.setattr("rag_opensearch.formats.pdf.has_extra", lambda extra: False)
    strips = [f"q 1 0 0 0.25 0 {198 * n} cm {SCAN} Q" for n in range(3)]
    with pytest.raises(InputError, match="a scan"):
        read(*strips, Text(72, 40, "Received"))
