import zipfile

import pytest

from rag_opensearch.acl import Acl
from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.formats.options import Limits
from rag_opensearch.ingest.files import read_documents
from rag_opensearch.types import place_at
from tests.support.office import zipped

FORMATS = "http://schemas.openxmlformats.org"
RELATIONS = f"{FORMATS}/officeDocument/2006/relationships"
WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml"
SPACES = (
    f'xmlns:w="{FORMATS}/wordprocessingml/2006/main" '
    f'xmlns:mc="{FORMATS}/markup-compatibility/2006" '
    f'xmlns:m="{FORMATS}/officeDocument/2006/math"'
)
TURN = "<w:r><w:lastRenderedPageBreak/></w:r>"
BOLD = "<w:b/>"


def save(path, body, pages=1, main=f"{WORD}.document.main+xml", **parts):
    def related(targets):
        each = (f'<Relationship Id="{k}" Type="{RELATIONS}/{k}" Target="{v}"/>' for k, v in targets)
        space = f"{FORMATS}/package/2006/relationships"
        return f'<Relationships xmlns="{space}">{"".join(each)}</Relationships>'

    types = {"document": main} | {name: f"{WORD}.{name}+xml" for name in parts}
    overrides = (
        f'<Override PartName="/word/{k}.xml" ContentType="{v}"/>' for k, v in types.items()
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr(
            "[Content_Types].xml",
            f'<Types xmlns="{FORMATS}/package/2006/content-types">'
            f'<Default Extension="xml" ContentType="application/xml"/>{"".join(overrides)}</Types>',
        )
        roots = [("officeDocument", "word/document.xml"), ("extended-properties", "app.xml")]
        package.writestr("_rels/.rels", related(roots))
        package.writestr("app.xml", f"<Properties><Pages>{pages}</Pages></Properties>")
        package.writestr("word/_rels/document.xml.rels", related((k, f"{k}.xml") for k in parts))
        for name, xml in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            package.writestr(f"word/{name}.xml", f"<w:{name} {SPACES}>{xml}</w:{name}>")
    return path


@pytest.fixture
def read(tmp_path):
    return lambda *body, name="d.docx", **parts: registry.parse(
        save(tmp_path / name, "".join(body), **parts), registry.Options()
    )


def lines(found):
    return found.text.split("\n\n")


def at(found, words):
    return place_at(found.places, found.text.index(words))


def tag(name, value):
    return f'<w:{name} w:val="{value}"/>'


def run(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def p(*runs, style=None, look=""):
    content = "".join(each if each.startswith("<") else run(each) for each in runs)
    return f"<w:p><w:pPr>{tag('pStyle', style) if style else ''}{look}</w:pPr>{content}</w:p>"


def style(key, name, more=""):
    return f'<w:style w:styleId="{key}">{tag("name", name)}{more}</w:style>'


def mark(step):
    return f'<w:r><w:fldChar w:fldCharType="{step}"/></w:r>'


def code(text):
    return f"{mark('begin')}<w:r><w:instrText>{text}</w:instrText></w:r>"


def cell(content, look=""):
    return f"<w:tc><w:tcPr>{look}</w:tcPr>{content if '<w:p>' in content else p(content)}</w:tc>"


def row(*cells, look=""):
    content = "".join(each if each.startswith("<w:tc>") else cell(each) for each in cells)
    return f"<w:tr><w:trPr>{look}</w:trPr>{content}</w:tr>"


def table(*rows, look=""):
    return f"<w:tbl><w:tblPr>{look}</w:tblPr>{''.join(rows)}</w:tbl>"


def test_headings_come_from_styles_in_any_language_and_from_outline_levels(read):
    found = read(
        p("Handbuch", style="Titel"),
        p("Urlaub", style="berschrift1"),
        p("Antrag", style="Firma"),
        p("Vorher."),
        p("Frist", look=tag("outlineLvl", 1)),
        p("Kein Titel", style="Firma", look=tag("outlineLvl", 9)),
        p("Lang. " * 60, style="Firma"),
        p("Ende.", style="Kreis"),
        styles=style("Titel", "Title")
        + style("berschrift1", "heading 1")
        + style("berschrift2", "heading 2")
        + style("Firma", "Firma", tag("basedOn", "berschrift2"))
        + style("Kreis", "Kreis", tag("basedOn", "Kreis")),
    )
    assert found.title == "Handbuch"
    assert at(found, "Vorher").heading == "Urlaub > Antrag"
    assert at(found, "Ende").heading == "Urlaub > Frist"


def test_bold_or_capital_lines_are_headings_only_where_there_are_no_others(read):
    body = [p(run("Leave", BOLD)), p("Ask."), p(run("Never on Monday.", BOLD)), p("Wait.")]
    body += [p("PAY"), p("Monthly.")]
    found = read(*body)
    assert (at(found, "Wait").heading, at(found, "Monthly").heading) == ("Leave", "PAY")
    assert at(read(p("All", look=tag("outlineLvl", 0)), *body), "Monthly").heading == "All"
    assert read(*body[:4]).places == ()


def test_what_word_does_not_show_as_holding_is_left_out(read):
    found = read(
        p(
            "Leave is ",
            "<w:del><w:r><w:delText>secret</w:delText></w:r></w:del>",
            f"<w:moveFrom>{run('secret')}</w:moveFrom><w:ins>{run('30')}</w:ins>",
            run("secret", "<w:vanish/>"),
            run("secret", "<w:strike/>"),
            run("secret", tag("rStyle", "Quiet")),
            f"<w:hyperlink>{run(' days')}</w:hyperlink>",
            '<w:r><w:commentReference w:id="1"/></w:r>',
        ),
        p("secret", run("Shown.", tag("vanish", 0)), style="Quieter"),
        table(row("secret", "secret", look="<w:del/>")),
        f"<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{p('secret')}</w:sdtContent>"
        f"</w:sdt><w:sdt><w:sdtContent>{p('Filled in.')}</w:sdtContent></w:sdt>",
        styles=style("Quiet", "Quiet", "<w:rPr><w:vanish/></w:rPr>")
        + style("Quieter", "Quieter", tag("basedOn", "Quiet")),
        comments=f'<w:comment w:id="1">{p("secret")}</w:comment>',
        header=p("secret"),
    )
    assert lines(found) == ["Leave is 30 days", "Shown.", "Filled in."]


def test_a_field_gives_its_result_unless_it_is_a_table_of_contents(read):
    inner = code("REF a") + mark("separate") + run("secret") + mark("end")
    found = read(
        p(code(" TOC \\o "), mark("separate"), "Leave 1"),
        p("Pay 2", inner, mark("end")),
        p("Sick 3", style="Verzeichnis1"),
        p("Due ", code("IF "), inner, mark("separate"), "today", mark("end"), "."),
        styles=style("Verzeichnis1", "toc 1"),
    )
    assert (found.text, found.notices) == ("Due today.", ())


def test_what_could_not_be_read_is_named(read):
    found = read(p("Area", "<m:oMath><m:r><m:t>12</m:t></m:r></m:oMath>"), p(code("A")), p("Lost"))
    assert found.text == "Area 12"
    assert found.notices == ("Not read: the text after a field that never ends.",)
    assert read(p("Text"), "<w:altChunk/>").notices == ("Not read: 1 embedded file.",)


def test_a_default_style_a_tables_style_or_a_clear_fill_hides_text(read):
    gone = "<w:rPr><w:vanish/></w:rPr>"
    default = f'<w:style w:type="paragraph" w:default="1" w:styleId="N">{gone}</w:style>'
    assert read(p("secret"), styles=default).text == ""
    clear = run("secret", '<textFill xmlns="w14"><noFill/></textFill>')
    hidden = table(row("secret"), look=tag("tblStyle", "T"))
    assert read(hidden, p("Shown.", clear), styles=style("T", "T", gone)).text == "Shown."


def test_word_art_is_read(read):
    assert read(p('<w:r><w:pict><textpath xmlns="v" string="Sale"/></w:pict></w:r>')).text == "Sale"


def test_an_equation_reads_with_its_changes_accepted(read):
    changed = "<m:r><w:ins><m:t>1</m:t></w:ins></m:r><m:r><w:del><m:t>2</m:t></w:del></m:r>"
    equation = f"<m:oMath>{changed}</m:oMath>"
    assert read(p("Area", equation, code("IF"), equation, mark("end"))).text == "Area 1"


@pytest.mark.parametrize(("look", "text"), [(tag("sz", 2), "Boxed."), ("<w:vanish/>", "")])
def test_a_text_box_shows_unless_its_run_has_vanished(read, look, text):
    box = f"<w:drawing><w:txbxContent>{p('Boxed.')}</w:txbxContent></w:drawing>"
    assert read(p(f"<w:r><w:rPr>{look}</w:rPr>{box}</w:r>")).text == text


def test_text_boxes_and_notes_follow_their_paragraph_once(read):
    box = f"<w:txbxContent>{p('Boxed.')}</w:txbxContent>"
    found = read(
        p(
            f"<w:r><mc:AlternateContent><mc:Choice><w:drawing>{box}</w:drawing></mc:Choice>"
            f"<mc:Fallback><w:pict>{box}</w:pict></mc:Fallback></mc:AlternateContent></w:r>",
            "Up to 10",
            run("6", tag("vertAlign", "superscript")),
            '<w:r><w:footnoteReference w:id="2"/></w:r>',
            '<w:del><w:r><w:footnoteReference w:id="3"/></w:r></w:del>',
        ),
        footnotes=f'<w:footnote w:id="2">{p("A year.")}</w:footnote>'
        f'<w:footnote w:id="3">{p("secret")}</w:footnote>',
    )
    assert lines(found) == ["Up to 10⁶", "Footnote: A year.", "Boxed."]


def test_lists_are_numbered_as_word_counts(read):
    def item(text, depth, number=1, more=""):
        return p(text, look=f"<w:numPr>{tag('ilvl', depth)}{tag('numId', number)}</w:numPr>{more}")

    forms = [("decimal", "%1."), ("decimal", "%1.%2"), ("lowerRoman", "(%3)"), ("bullet", "o")]
    levels = "".join(
        f'<w:lvl w:ilvl="{n}">{tag("start", 1)}{tag("numFmt", form)}{tag("lvlText", text)}</w:lvl>'
        for n, (form, text) in enumerate(forms)
    )
    scheme = tag("abstractNumId", 0)
    restart = f'<w:lvlOverride w:ilvl="0">{tag("startOverride", 1)}</w:lvlOverride>'
    found = read(
        *(item(text, depth) for text, depth in zip("abcdef", [0, 1, 2, 2, 3, 0], strict=True)),
        item("", 1, more="<w:rPr><w:del/></w:rPr>"),
        item("g", 1),
        item("h", 0, 2),
        item("i", 0, 2),
        item("j", 0, 0),
        numbering=f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        f'<w:num w:numId="1">{scheme}</w:num><w:num w:numId="2">{scheme}{restart}</w:num>',
    )
    assert "|".join(lines(found)) == "1. a|1.1 b|(i) c|(ii) d|- e|2. f|2.1 g|1. h|2. i|j"


def test_merged_and_nested_cells_keep_their_column_names(read):
    header = "<w:tblHeader/>"
    inner = table(row("Day", "Night", look=header), row("8", "6"))
    found = read(
        table(
            row("Site", "Team", "Hours", look=header),
            row(cell("Oslo", tag("vMerge", "restart")), "Sales", inner),
            row(cell("", "<w:vMerge/>"), cell("Closed", tag("gridSpan", 2))),
            row("Legal", "7", look=tag("gridBefore", 1)),
        )
    )
    assert lines(found) == [
        "Site: Oslo; Team: Sales; Hours: (Day: 8; Night: 6)",
        "Site: Oslo; Team / Hours: Closed",
        "Team: Legal; Hours: 7",
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Banded", ["Site: Oslo; Team: Law"]), ("Grid", ["Site; Team", "Oslo; Law"])],
)
def test_a_first_row_names_columns_only_if_the_style_sets_it_apart(read, name, expected):
    look = tag("tblStyle", name) + tag("tblLook", "04A0")
    styles = style("Grid", "Grid") + style("Banded", "Banded", '<w:tblStylePr w:type="firstRow"/>')
    found = read(table(row("Site", "Team"), row("Oslo", "Law"), look=look), styles=styles)
    assert lines(found) == expected


def test_pages_are_given_only_when_the_marks_add_up_to_the_page_count(read):
    body = [
        p("One ", TURN, "two."),
        table(row(p("Still") + p(TURN, "on"), p("and") + p(TURN, "on")), row(p(TURN, "Four"), "4")),
        p("Last."),
    ]
    found = read(*body, pages=4)
    assert lines(found)[0] == "One two."
    assert [at(found, each).page for each in ("One", "two", "Still", "Four", "Last")] == [
        1,
        2,
        2,
        4,
        4,
    ]
    assert read(*body, pages=5).places == read(p("Never laid out."), pages=1).places == ()


def test_a_document_with_macros_is_read(read):
    main = "application/vnd.ms-word.document.macroEnabled.main+xml"
    assert read(p("Text"), name="d.docm", main=main).text == "Text"


@pytest.mark.parametrize("name", ["d.docx", "d.pptx"])
def test_a_package_that_unpacks_too_far_or_is_encrypted_is_refused(tmp_path, name):
    path = save(tmp_path / name, p("a" * 1_100_000))
    with pytest.raises(InputError, match="unpacks to over 1 MB"):
        registry.parse(path, registry.Options(limits=Limits(unpacked_megabytes=1)))
    path.write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504))
    with pytest.raises(InputError, match="encrypted"):
        registry.parse(path, registry.Options())


def test_damaged_files_are_named_without_their_text_and_the_rest_are_read(tmp_path):
    save(tmp_path / "a.docx", "<w:p><secret></w:p>")
    (tmp_path / "b.pptx").write_bytes(b"secret")
    whole = save(tmp_path / "c.pptx", p("secret")).read_bytes()
    (tmp_path / "d.docx").write_bytes(whole[: len(whole) // 2])
    save(tmp_path / "e.docx", p("Fine."))
    *failures, document = read_documents([tmp_path], Acl(["group:hr"]))
    assert ["damaged" in f.message and "secret" not in f.message for f in failures] == [True] * 4
    assert document.text == "Fine."


@pytest.mark.parametrize(
    ("font", "character", "shown"),
    [
        ("Symbol", "F06D", "µ"),
        ("Symbol", "F02D", "\u2212"),
        ("Symbol", "00A3", "≤"),
        ("Wingdings", "F0FC", "✓"),
        ("Wingdings 2", "F0A3", "☐"),
        ("Arial", "2264", "≤"),
        ("Wingdings", "F021", "\ufffd"),
        ("House Signs", "F06D", "\ufffd"),
        ("Symbol", "", "\ufffd"),
    ],
)
def test_a_symbol_is_read_or_leaves_a_mark(read, font, character, shown):
    symbol = f'<w:r><w:sym w:font="{font}" w:char="{character}"/></w:r>'
    assert read(p("50 ", symbol, "g")).text == f"50 {shown}g"


def test_letters_in_a_symbol_font_are_its_signs(read):
    font = '<w:rFonts w:ascii="Symbol"/>'
    styles = style("Sign", "Sign", f"<w:rPr>{font}</w:rPr>")
    found = read(p(run("\uf0b1 5 m", font), "g, ", run("W", tag("rStyle", "Sign"))), styles=styles)
    assert found.text == "± 5 µg, Ω"


def test_text_that_blends_in_or_is_tiny_is_left_out_and_counted(read):
    white, navy = tag("color", "ffffff"), '<w:shd w:val="clear" w:fill="000080"/>'
    found = read(
        p("One", run(" pay ", white), "two", run("pay", tag("highlight", "black"))),
        p(run("pay", tag("sz", 2)), run("pay", "<w:vanish/>")),
        p(run("pay", tag("color", "000080")), run("Three", white), look=navy),
        f"<w:tbl><w:tr>{cell(p(run('Four', white)))}</w:tr></w:tbl>",
    )
    assert lines(found) == ["One two", "Three", "Four"]
    assert found.notices == ("Left out as hidden: 15 characters.",)
    assert read(p("<w:r><w:pict/></w:r>"), p(run("On a shape", white))).text == "On a shape"


def test_a_forms_boxes_and_lists_read_as_they_are_filled(read):
    def field(data):
        begin = f'<w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar>'
        return f"<w:r>{begin}</w:r>{mark('end')}"

    def box(*settings):
        return field(f"<w:checkBox>{''.join(settings)}</w:checkBox>")

    sites = tag("result", 1) + tag("listEntry", "Rome") + tag("listEntry", "Oslo")
    found = read(
        p(box(tag("default", 1), tag("checked", 0)), "Cheque", box("<w:checked/>"), "Card"),
        p("Site: ", field(f"<w:ddList>{sites}</w:ddList>")),
        table(f"<w:sdt><w:sdtContent>{row('Repeated', 'row')}</w:sdtContent></w:sdt>"),
    )
    assert lines(found) == ["☐ Cheque ☒ Card", "Site: Oslo", "Repeated; row"]


def test_a_chart_keeps_each_figure_with_its_category(read):
    def points(*pairs):
        return "".join(f'<pt idx="{index}"><v>{value}</v></pt>' for index, value in pairs)

    chart = f"<ser><cat>{points((0, 'May'), (1, 'June'))}</cat><val>{points((1, 7))}</val></ser>"
    drawing = f'<w:r><w:drawing><chart xmlns:r="{RELATIONS}" r:id="plot"/></w:drawing></w:r>'
    assert lines(read(p("Sales", drawing), plot=chart)) == ["Sales", "June; 7"]


def test_strict_open_xml_hides_text_too(tmp_path):
    path = save(tmp_path / "d.docx", p("Shown.", run("secret", "<w:vanish/>")))
    spaces = (
        f"{FORMATS}/wordprocessingml/2006/main",
        "http://purl.oclc.org/ooxml/wordprocessingml/main",
    )
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name).decode().replace(*spaces) for name in old.namelist()}
    assert registry.parse(zipped(path, members), registry.Options()).text == "Shown."
