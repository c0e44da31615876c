"""The older and the open formats: .doc, .rtf, .odt, .ppt, .odp and .epub."""

import random
import struct
import tarfile
from pathlib import Path

import pytest

from rag_opensearch.acl import Acl
from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.formats.options import Limits, Options
from rag_opensearch.ingest.files import read_documents
from rag_opensearch.types import Document, place_at
from tests.support import office

VANISHED, DELETED, RAISED = b"\x3c\x08\x01", b"\x00\x08\x01", b"\x48\x2a\x01"
RULES = [
    *("Staff rules", "Leave", "Leave is 30 days in Zürich, 東京 and Київ.", "One two"),
    *("White on navy.", "Rated for 10⁶ cycles at 50 µg.", "Paid by ☐ Cheque ☒ Bank transfer"),
    *("Site: Oslo", "Name: Finance", "See the guide.", "Travel", "1. Book early."),
    *("2. Keep receipts.", "- Trains first.", "City: Oslo; Limit: 120; Note: Breakfast"),
    *("City: Rome; Limit: 90; Note: Ask first", "The end."),
]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A .docx and a .pptx that hide "secret" in many ways, also as LibreOffice 7.4 saves them."""
    folder = tmp_path_factory.mktemp("converted")
    with tarfile.open(Path(__file__).with_name("samples") / "converted.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def read(path, **limits):
    return registry.parse(path, Options(limits=Limits(**limits)))


def lines(found):
    return found.text.split("\n\n")


def at(found, words):
    return place_at(found.places, found.text.index(words))


@pytest.fixture
def rtf(tmp_path):
    def written_and_read(body, name="a.rtf"):
        fonts = r"{\fonttbl{\f0 Arial;}{\f1\fcharset2 Symbol;}{\f2\fcharset204 Arial Cyr;}}"
        colours = r"{\colortbl;\red255\green255\blue255;\red0\green0\blue0;}"
        (tmp_path / name).write_text(rf"{{\rtf1\ansi\ansicpg1252{fonts}{colours}\pard {body}}}")
        return read(tmp_path / name)

    return written_and_read


@pytest.mark.parametrize("ending", ["docx", "doc", "odt", "rtf"])
def test_a_document_reads_alike_in_each_format(converted, ending):
    found, expected = read(converted / f"rules.{ending}"), [*RULES]
    if ending == "rtf":  # LibreOffice does not save which box is ticked.
        expected[6], expected[13] = "Paid by Cheque Bank transfer", "• Trains first."
        assert found.notices[0] == "Not read: 2 form fields."
    assert lines(found) == expected
    assert found.notices[-1] == "Left out as hidden: 43 characters."
    assert at(found, "Rome").heading == "Travel"
    assert at(found, "Rome").page == (2 if ending == "odt" else None)


@pytest.mark.parametrize("ending", ["pptx", "ppt", "odp"])
def test_a_presentation_reads_alike_in_each_format(converted, ending):
    found = read(converted / f"plan.{ending}")
    assert [line.removeprefix("- ") for line in lines(found)] == [
        *("Plan for 2031", "Zürich and 東京", "Costs", "Rent", "Power", "Up to 10⁶"),
        *("Notes: Rent doubled.", "Limits", "City: Oslo; Limit: 120; Note: Breakfast"),
        "City: Rome; Limit: 90; Note: Ask",
    ]
    assert [(p.slide, p.heading) for p in found.places][1:] == [(3, "Costs"), (4, "Limits")]
    assert found.notices == ("Left out hidden slides: 2.", "Left out as hidden: 28 characters.")
    with pytest.raises(InputError, match="4 pages"):
        read(converted / f"plan.{ending}", pages=3)


def test_a_doc_of_one_byte_characters_gets_signs_that_those_lack(tmp_path):
    form = bytes(4) + struct.pack("<H", 6) + b"\xff" * 4 + struct.pack("<H12x", 1 | 1 << 2)
    found = read(
        office.doc(
            tmp_path / "a.doc",
            *("Zoë pays €10", ("6", RAISED), (" secret", VANISHED), (" secret", DELETED)),
            *(
                " by \x13 FORMCHECKBOX ",
                ("\1", b"\x06\x08\x01\x03\x6a" + bytes(4)),
                "\x15card ÿ.\r",
            ),
            "\x13 TOC \x14secret 1\r\x15\x13 EMBED Excel \x14\x15\x13 REF secret \x14End.\x15\r",
            data=form,
            boxes="Boxed\x13 PAGEREF secret \x15.\r",
        )
    )
    assert lines(found) == ["Zoë pays €10⁶ by ☒ card ÿ.", "End.", "Boxed."]
    assert found.notices == ("Not read: 1 embedded file.", "Left out as hidden: 6 characters.")


@pytest.mark.parametrize(("look", "notes"), [(b"", ["Footnote: A year."]), (VANISHED, [])])
def test_a_docs_footnote_goes_with_its_reference(tmp_path, look, notes):
    path = office.doc(tmp_path / "a.doc", "Leave", ("\2", look), ".\r", footnote="\2A year.\r")
    assert lines(read(path)) == ["Leave.", *notes]


@pytest.mark.parametrize(("look", "boxes"), [(b"", ["Boxed."]), (VANISHED, []), (DELETED, [])])
def test_a_docs_text_box_goes_with_its_anchor(tmp_path, look, boxes):
    path = office.doc(tmp_path / "a.doc", "Leave", ("\b", look), ".\r", boxes="Box\x1fed.\r")
    assert lines(read(path)) == ["Leave.", *boxes]


def test_a_docs_struck_item_keeps_its_number_and_a_deleted_one_does_not(tmp_path):
    items = "One\r", ("secret", b"\x37\x08\x01"), "\r", ("secret\r", DELETED), "Three\r"
    found = read(office.doc(tmp_path / "a.doc", *items, boxes="Boxed\r", listed=True))
    assert lines(found) == ["1. One", "3. Three", "Boxed"]
    assert found.notices == ("Not read: 1 list label.",)


def test_a_doc_may_list_sectors_past_its_end(tmp_path):
    data = bytearray((path := office.doc(tmp_path / "a.doc", "Shown.\r")).read_bytes())
    struct.pack_into("<i", data, 512 * (struct.unpack_from("<I", data, 0x4C)[0] + 2) - 4, -2)
    path.write_bytes(data)
    assert read(path).text == "Shown."


@pytest.mark.parametrize("how", [{"encrypted": True}, {"\x06DataSpaces": {"Version": b"1"}}])
def test_an_encrypted_doc_is_named_as_such(tmp_path, how):
    with pytest.raises(InputError, match="encrypted"):
        read(office.doc(tmp_path / "a.doc", "This document is restricted.\r", **how))


def test_a_file_is_read_by_what_it_is_whichever_of_words_endings_it_has(rtf, tmp_path):
    assert rtf(r"Shown{\v secret}.", name="a.doc").text == "Shown."
    assert read(office.doc(tmp_path / "a.rtf", "Shown.\r")).text == "Shown."


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (r"Zo\'eb {\f2 \'ca\'e8\'bf\'e2} \u26481?{\uc2\u20140\'3f\'3f}.", "Zoë Київ 東京."),
        (r"10{\super 6} \{x\} {\f1 m}g {\f1\u-3987\'6d}g", "10⁶ {x} µg µg"),
        (r"A\v secret\u252?\emdash\v0  b\deleted secret\plain  c{\strike secret}", "A b c"),
        (r"A{\cf1 secret}b{\fs2 secret}c{\highlight2 secret}{\cf1\chcbpat2 d}", "A b c d"),
        (r"A{\v {\footnote\plain secret}}{\footnote Note.}", "A\n\nFootnote: Note."),
        (r"{\header {\shp{\*\shpinst{\shptxt secret}}}}{\*\annotation secret}A", "A"),
        (
            r"{\field{\*\fldinst TOC}{\fldrslt secret\par}}A {\field{\*\fldinst X}{\fldrslt b}}",
            "A b",
        ),
        (r"Mid{\shp{\*\shpinst{\shptxt Box\par}}}dle\par End", "Middle\n\nBox\n\nEnd"),
        (r"A{\shp{\*\shpinst{\sp{\sn fHidden}{\sv 1}}{\shptxt secret}}}", "A"),
        (r"A{\field{\*\fldinst IF {\footnote secret}}{\fldrslt b}}", "Ab"),
        (r"\f2\'df\plain  Zo\'eb", "Я Zoë"),
        (r"A{\*\do{\dptxbxtext Box}}", "A\n\nBox"),
        (r"A{\mmath{\*\moMath{\mr 1}{\deleted{\mr 2}}{\mr\v 3}}}", "A 1"),
        (r"{\listtext 4.2\tab}\ls1 Notice.", "4.2 Notice."),
        (r"{\pict\bin3 }}}}A\*\cs7 b", "Ab"),
        (
            r"{\field{\*\fldinst FORMCHECKBOX{\*\formfield{\fftype1\ffres25\ffdefres0}}}}Cheque"
            r"{\field{\*\fldinst FORMCHECKBOX{\*\formfield{\fftype1\ffres1}}}{\fldrslt}}Card",
            "☐ Cheque ☒ Card",
        ),
        (
            r"\trowd\trhdr\cellx1\cellx2\intbl Site\cell Team\cell\row"
            r"\trowd\cellx1\cellx2\intbl Oslo{\shp{\shptxt\pard Box\par}}\cell Law\cell\row\pard",
            "Site: Oslo; Team: Law\n\nBox",
        ),
    ],
)
def test_rtf_reads_as_it_is_shown(rtf, body, text):
    assert rtf(body).text == text


def test_an_rtf_heading_is_known_by_the_name_of_its_style(rtf):
    found = rtf(r"{\stylesheet{\s7\fs32 Heading 1;}}\pard\s7 Leave\par\pard Ask.")
    assert at(found, "Ask").heading == "Leave"


def test_rtf_that_is_cut_short_says_so(rtf):
    assert "cut short" in rtf("{Half").notices[0]


def p(text):
    return f"<text:p>{text}</text:p>"


@pytest.mark.parametrize(
    "hidden",
    [
        p(f"<office:annotation>{p('secret')}</office:annotation>"),
        f"<text:tracked-changes>{p('secret')}</text:tracked-changes>",
        f'<text:section text:display="none">{p("secret")}</text:section>',
        f'<text:section text:is-hidden="true">{p("secret")}</text:section>',
        p('<text:hidden-paragraph text:is-hidden="true"/>secret'),
        p('<text:hidden-text text:is-hidden="true">secret</text:hidden-text>'),
        p('<text:variable-set text:display="none">secret</text:variable-set>'),
        '<text:p text:style-name="Quieter"><text:a>secret</text:a></text:p>',
        p(
            '<text:span text:style-name="Gone"><text:note><text:note-body>'
            '<text:p text:style-name="Plain">secret</text:p>'
            "</text:note-body></text:note></text:span>"
        ),
        p(
            '<text:span text:style-name="Gone"><draw:frame><draw:object>'
            '<math xmlns="http://www.w3.org/1998/Math/MathML"><mi>secret</mi></math>'
            "</draw:object></draw:frame></text:span>"
        ),
        p("<draw:custom-shape><svg:title>secret</svg:title></draw:custom-shape>"),
        f"<text:table-of-content><text:index-body>{p('secret')}</text:index-body>"
        "</text:table-of-content>",
    ],
)
def test_what_an_odt_hides_is_left_out(tmp_path, hidden):
    def style(name, family, properties, more=""):
        return (
            f'<style:style style:name="{name}" style:family="{family}" {more}>'
            f"<style:text-properties {properties}/></style:style>"
        )

    styles = style("Quiet", "paragraph", 'text:display="none"')
    styles += style("Quieter", "paragraph", "", 'style:parent-style-name="Quiet"')
    styles += style("Plain", "paragraph", 'text:display="true"')
    styles += style("Gone", "text", 'text:display="none"')
    assert read(office.odf(tmp_path / "a.odt", hidden + p("Shown."), styles)).text == "Shown."


def test_an_odt_has_pages_forms_frames_and_named_columns(tmp_path):
    def row(*cells):
        content = "".join(f"<table:table-cell>{p(each)}</table:table-cell>" for each in cells)
        return f"<table:table-row>{content}</table:table-row>"

    body = (
        '<office:forms><form:checkbox form:id="a" form:label="Card" form:current-state="checked"/>'
        '<form:password form:id="b" form:current-value="secret"/></office:forms>'
        f'<draw:frame text:anchor-type="page"><draw:text-box>{p("Boxed.")}</draw:text-box>'
        "</draw:frame>"
        + p('<draw:control draw:control="a"/><draw:control draw:control="b"/>')
        + p("One <text:soft-page-break/>two.")
        + f"<table:table><table:table-header-rows>{row('Site', 'Team')}</table:table-header-rows>"
        + f"{row('Oslo', 'Law')}</table:table><table:table>{row('Owner', 'Law')}{row('By', 'Bo')}"
        + "</table:table>"
    )
    found = read(office.odf(tmp_path / "a.odt", body, pages=2))
    rows = ["Site: Oslo; Team: Law", "Owner; Law", "By; Bo"]
    assert lines(found) == ["Boxed.", "☒ Card", "One two.", *rows]
    assert [at(found, words).page for words in ("One", "two", "Oslo")] == [1, 2, 2]
    assert read(office.odf(tmp_path / "a.odt", body, pages=3)).places == ()


def listing(*items, how='text:style-name="L"'):
    content = "".join(f"<text:list-item>{each}</text:list-item>" for each in items)
    return f"<text:list {how}>{content}</text:list>"


NUMBERED = (
    '<text:list-style style:name="L">'
    '<text:list-level-style-number text:level="1" style:num-format="1" style:num-suffix="."/>'
    '<text:list-level-style-number text:level="2" style:num-format="a" text:display-levels="2"/>'
    "</text:list-style>"
)


def test_an_odt_list_counts_on_where_it_is_taken_up_again(tmp_path):
    again = 'text:style-name="L" text:continue-'
    body = listing(p("A") + listing(p("B"), how=""), how='text:style-name="L" xml:id="a"')
    body += p("Break") + listing(listing(p("C"), how=""), p("D"), how=f'{again}list="a"')
    body += listing(p("E") + p("More"), how=f'{again}numbering="true"') + listing(p("F"))
    found = read(office.odf(tmp_path / "a.odt", body, NUMBERED))
    assert lines(found) == ["1. A", "1.a B", "Break", "1.b C", "2. D", "3. E", "More", "1. F"]


def test_an_odt_heading_has_one_number(tmp_path):
    def h(text, how=""):
        return f'<text:h text:outline-level="1" {how}>{text}</text:h>'

    outline = (
        '<text:outline-style style:name="O">'
        '<text:outline-level-style text:level="1" style:num-format="I"/></text:outline-style>'
    )
    body = h("A") + h("B", 'text:is-list-header="true"') + listing(h("C")) + h("D")
    found = read(office.odf(tmp_path / "a.odt", body, NUMBERED + outline))
    assert lines(found) == ["I A", "B", "1. C", "II D"]


def test_an_odts_notes_and_shapes_stand_apart_from_the_text_that_holds_them(tmp_path):
    raised = (
        '<style:style style:name="Up" style:family="text">'
        '<style:text-properties style:text-position="super 58%"/></style:style>'
    )
    note = f"<text:note><text:note-body>{p('30 days')}</text:note-body></text:note>"
    table = f"<table xmlns='own'><table-row><table-cell>{p('C')}</table-cell></table-row></table>"
    shape = f"<draw:custom-shape>{listing(p('A'), p('B'))}{table}</draw:custom-shape>"
    body = p(f'Le{shape}ave<text:span text:style-name="Up">{note}</text:span>')
    found = read(office.odf(tmp_path / "a.odt", body, NUMBERED + raised))
    assert lines(found) == ["Leave", "Footnote: 30 days", "1. A", "2. B", "C"]


def test_an_odp_reads_as_its_slides_show(tmp_path):
    size = (
        '<style:page-layout style:name="P"><style:page-layout-properties fo:page-width="9in" '
        'fo:page-height="6in"/></style:page-layout><style:master-page style:page-layout-name="P"/>'
    )
    text = p("Rent<text:page-number>&lt;number></text:page-number>")
    shapes = f"<draw:circle>{text}{listing(p('A'))}{listing(p('B'))}</draw:circle>"
    shapes += f'<draw:g><draw:rect svg:x="10in">{p("secret")}</draw:rect></draw:g>'
    body = f"<draw:page/><draw:page>{shapes}</draw:page>"
    found = read(office.odf(tmp_path / "a.odp", body, NUMBERED + size))
    assert (lines(found), at(found, "Rent").slide) == (["Rent", "1. A", "2. B"], 2)


def test_a_ppt_shows_symbols_and_no_asterisk_for_its_slide_number(tmp_path):
    assert read(office.ppt(tmp_path / "a.ppt", ["50 m *"], font="Symbol")).text == "50 µ"


def test_a_ppt_reads_as_it_was_last_saved(tmp_path):
    slides = ("secret", "secret"), ("Costs", "Rent\rPower")
    path = office.ppt(
        tmp_path / "a.ppt", *slides, hidden=[1], superseded=[("secret", "secret")] * 3
    )
    found = read(path)
    assert lines(found) == ["Costs", "Rent", "Power"]
    assert (at(found, "Power").slide, at(found, "Power").heading) == (2, "Costs")


def test_a_book_is_read_in_order_without_what_its_style_sheets_hide(tmp_path):
    head = '<html><head><title/><link href="../a.css" rel="stylesheet"/></head>'
    first = f'{head}<body><h1>Leave</h1><p class="x">secret</p><a id="b"/><p>Zoë&nbsp;asks.</p>'
    second = '<h1>Pay</h1><p class="x">Monthly.</p>'
    sheet = {"book/a.css": ".x { visibility: hidden }"}
    found = read(office.epub(tmp_path / "a.epub", first, second, title="Rules", **sheet))
    assert (found.title, lines(found)) == ("Rules", ["Leave", "Zoë asks.", "Pay", "Monthly."])
    assert at(found, "Monthly").heading == "Pay"
    assert "hidden: 1 element" in found.notices[0]


@pytest.mark.parametrize(
    ("how", "text"), [('"stylesheet"', "Shown."), ('"alternate stylesheet"', "Shown. More.")]
)
def test_a_books_style_sheet_brings_those_that_it_imports(tmp_path, how, text):
    page = f'<link href="../a.css" rel={how}/><p>Shown. <span class="x">More.</span></p>'
    sheets = {
        "book/a.css": '@import url("more/b.css");',
        "book/more/b.css": "@import '../a.css'; .x { display: none }",
    }
    assert read(office.epub(tmp_path / "a.epub", page, **sheets)).text == text


def test_encrypted_and_oversized_packages_are_refused(tmp_path):
    def book(locked):
        listed = {"META-INF/encryption.xml": f'<e><CipherReference URI="{locked}"/></e>'}
        return office.epub(tmp_path / "a.epub", "<p>Open.</p>", **listed)

    assert read(book("book/font.otf")).text == "Open."
    sealed = {"META-INF/manifest.xml": "<manifest:encryption-data/>"}
    for path in book("book/text/c%200.xhtml"), office.odf(tmp_path / "a.odt", "<", **sealed):
        with pytest.raises(InputError, match="encrypted"):
            read(path)
    long = p("a" * 1_100_000)
    for path in office.epub(tmp_path / "a.epub", long), office.odf(tmp_path / "a.odt", long):
        with pytest.raises(InputError, match="unpacks to over 1 MB"):
            read(path, unpacked_megabytes=1)


def test_cut_and_foreign_files_are_named_and_the_others_go_in(converted, tmp_path):
    for sample in converted.iterdir():
        (tmp_path / sample.name).write_bytes(data := sample.read_bytes())
        (tmp_path / f"junk-{sample.name}").write_bytes(random.Random(0).randbytes(3000))
        if sample.suffix != ".rtf":
            (tmp_path / f"cut-{sample.name}").write_bytes(data[: len(data) // 3])
    items = list(read_documents([tmp_path], Acl(["group:hr"])))
    stored = [Path(item.id).name for item in items if isinstance(item, Document)]
    assert stored == sorted(sample.name for sample in converted.iterdir())
    assert ["damaged" in e.message for e in items if not isinstance(e, Document)] == [True] * 13
