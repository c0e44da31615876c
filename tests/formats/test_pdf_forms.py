"""A filled PDF form is read as a viewer shows it."""

import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.retrieval.checkboxes import as_chosen
from tests.support import pdfs
from tests.support.pdfs import Annotation, Box, Picture, Text

FORM = "/AcroForm<</Fields[]/DA(/Helv 10 Tf 0 g)>>"
NAME = Text(72, 100, "Name:")
BESIDE = Box(150, 88, 150, 16)


def string(text):
    return f"<feff{text.encode('utf-16-be').hex()}>"


def field(value, entries="", shown=None, box=BESIDE, kind="Tx"):
    own = f"/Subtype/Widget/FT/{kind}/T(f{box.x}-{box.y})/V{string(value)}{entries}"
    return Annotation(box, own, shown)


def box(x, y, state, entries=""):
    own = f"/Subtype/Widget/FT/Btn/T(b{x}-{y})/V/{state}{entries}"
    return Annotation(Box(x, y - 9, 10, 10), own)


@pytest.fixture
def read(tmp_path):
    def written_and_read(drawn, *annotations, catalogue=FORM, **how):
        how |= {"annotations": annotations, "catalogue": catalogue}
        return registry.parse(pdfs.write(tmp_path / "f.pdf", [drawn], **how), registry.Options())

    return written_and_read


@pytest.mark.parametrize("catalogue", [FORM, FORM.replace("/DA", "/NeedAppearances true/DA"), ""])
@pytest.mark.parametrize("shown", [None, "() Tj", "(Bo Li) Tj"])
def test_a_value_follows_its_label_with_or_without_an_appearance(read, shown, catalogue):
    days = field("30", box=Box(150, 104, 50, 16))
    drawn = [NAME, Text(72, 116, "Days:")]
    found = read(drawn, days, field("Bo Li", shown=shown), catalogue=catalogue)
    assert (found.text, found.notices) == ("Name: Bo Li\n\nDays: 30", ())


@pytest.mark.parametrize("value", ["Zoë Müller", "Łukasz 山田", "محمد علي 12", "דנה לוי"])
def test_a_value_keeps_letters_that_the_fields_font_lacks(read, value):
    assert read(
        [Text(72, 100, "Name of the child:")], field(value, box=Box(170, 88, 99, 16))
    ).text == (f"Name of the child: {value}")


@pytest.mark.parametrize(
    ("filled", "text"),
    [
        (field("0.125", shown="(12.5%) Tj"), "12.5%"),
        (field("A12", "/Ff 16777216/MaxLen 3", "(A) Tj 30 0 Td (1) Tj 30 0 Td (2) Tj"), "A12"),
        (field("hr", "/Ff 131072/Opt[[(s)(Sales)][(hr)(People)]]", kind="Ch"), "People"),
        (field("Rome", "/Opt[(Oslo)(Rome)]", "(Oslo Rome) Tj", kind="Ch"), "Rome"),
        (Annotation(BESIDE, "/Subtype/FreeText/Contents(Old)", "(Bo) Tj"), "Bo"),
        (Annotation(BESIDE, "/Subtype/FreeText/Contents(Bo)"), "Bo"),
    ],
)
def test_formats_choices_and_typed_on_text_read_as_shown(read, filled, text):
    assert read([NAME], filled).text == f"Name: {text}"


@pytest.mark.parametrize("printed", [[], [Text(152, 100, "☐"), Text(222, 100, "☐")]])
@pytest.mark.parametrize("entries", ["", "/Ff 32768"], ids=["checkbox", "radio"])
def test_boxes_stand_with_their_labels(read, entries, printed):
    labels = [Text(72, 100, "Travel by:"), Text(166, 100, "Train"), Text(236, 100, "Air")]
    boxes = box(150, 100, "Off", f"{entries}/AS/Off"), box(220, 100, "On", f"{entries}/AS/On")
    text = read([*labels, *printed], *boxes).text
    assert text == "Travel by: ☐ Train ☒ Air"
    assert "Train" not in as_chosen("How do they travel?", text)


def test_a_value_takes_the_place_of_its_blank_in_a_sentence(read):
    sentence = Text(72, 100, "We pay __________ euros a day.")
    assert read([sentence], field("45", box=Box(108, 88, 54, 16))).text == "We pay 45 euros a day."


def test_a_filled_row_is_never_taken_for_column_names(read):
    rows = {"Name": "Bo", "Days": "30", "Hours": "30", "Share": ".5"}
    labels = [Text(72, 100 + 20 * n, name) for n, name in enumerate(rows)]
    values = [field(v, box=Box(150, 88 + 20 * n, 99, 16)) for n, v in enumerate(rows.values())]
    assert read(labels, *values).text.split("\n\n") == [f"{k}; {v}" for k, v in rows.items()]


def test_frames_that_touch_do_not_part_values_from_their_labels(read):
    frames = [Box(x, y, 40, 16) for y in (88, 104) for x in (150, 190)]
    values = (field(v, box=b) for v, b in zip(["3", "May", "9", "June"], frames, strict=True))
    found = read([Text(72, 100, "From:"), Text(72, 116, "To:"), *frames], *values)
    assert found.text == "From: 3; May\n\nTo: 9; June"


def test_labels_above_their_fields_name_them(read):
    values = field("Bo", box=Box(72, 104, 99, 16)), field("Li", box=Box(200, 104, 99, 16))
    found = read([Text(72, 100, "First name"), Text(200, 100, "Surname")], *values)
    assert found.text == "First name: Bo; Surname: Li"


@pytest.mark.parametrize("shown", [None, "(secret) Tj"])
@pytest.mark.parametrize(
    ("entries", "cover"),
    [
        ("/F 2", ""),
        ("/F 32", ""),
        ("/Ff 8192", ""),
        ("/OC/Off", ""),
        ("", "/Subtype/Square/IC[0 0 0]"),
        ("", "/Subtype/Square/IC[1 1 1]/C[1 1 1]/F 1"),
        ("", "/Subtype/Redact"),
    ],
)
def test_a_value_that_is_hidden_or_covered_is_left_out_and_counted(read, entries, cover, shown):
    covers = [Annotation(Box(145, 85, 160, 22), cover)] if cover else []
    found = read([NAME], field("secret", entries, shown), *covers)
    assert (found.text, found.notices) == (
        "Name:",
        ("Left out as hidden on page 1: 6 characters.",),
    )


@pytest.mark.parametrize(
    ("drawn", "unseen"),
    [
        (["145 685 160 22 re f"], field("secret")),
        (["145 685 160 22 re f"], box(150, 100, "On")),
        ([], field("secret", shown="1 g (secret) Tj")),
        ([], field("секрет", "/DA(/Helv 10 Tf 1 g)")),
        ([], field("secret", box=Box(700, 88, 99, 16))),
        ([], field("secret", box=Box(150, 88, 0, 0))),
        ([], Annotation(BESIDE, "/Subtype/FreeText/Contents(secret)/F 32", "(secret) Tj")),
        ([], Annotation(BESIDE, "/Subtype/FreeText/Contents(secret)", "")),
        ([], Annotation(BESIDE, "/Subtype/Stamp/OC/Off", "(secret) Tj")),
        ([], Annotation(BESIDE, "/Subtype/Text/Contents(secret)")),
        ([], field("secret", "/Ff 1", "")),
    ],
)
def test_what_leaves_no_mark_is_not_stored(read, drawn, unseen):
    assert read([NAME, *drawn], unseen, field("", box=Box(150, 300, 99, 16))).text == "Name:"


@pytest.mark.parametrize("value", ["Bo", "Łukasz"])
def test_a_fields_background_covers_what_is_printed_under_it(read, value):
    assert (
        read([NAME, Text(220, 100, "Old")], field(value, "/MK<</BG[1]>>")).text == f"Name: {value}"
    )


def test_a_page_keeps_the_fonts_that_it_inherits(read):
    assert read([Text(72, 100, "Imię:")], field("Bo"), inherited=True).text == "Imię: Bo"


def test_a_box_on_a_turned_page_stands_with_its_label(read):
    ticked = Annotation(Box(91, pdfs.HEIGHT - 160, 10, 10), "/Subtype/Widget/FT/Btn/T(b)/V/On")
    assert read([Text(166, 100, "Agreed")], ticked, turned=90).text == "☒ Agreed"


def test_values_typed_on_a_scan_do_not_pass_for_its_text(read, monkeypatch):
    monkeypatch.setattr("rag_opensearch.formats.pdf.has_extra", lambda extra: False)
    with pytest.raises(InputError, match="a scan"):
        read([Picture()], field("word " * 20, box=Box(20, 88, 570, 16)))


def test_an_xfa_form_and_embedded_files_are_counted(read):
    dynamic = "/AcroForm<</Fields[]/XFA[]>>/NeedsRendering true"
    portfolio = "/Collection<<>>/Names<</EmbeddedFiles<</Names[(a)<</F(a)>>(b)<</F(b)>>]>>>>"
    pinned = Annotation(Box(400, 400, 10, 10), "/Subtype/FileAttachment")
    found = read([NAME], pinned, catalogue=dynamic + portfolio)
    assert found.notices == ("Not read: 1 XFA form, 3 embedded files.",)
