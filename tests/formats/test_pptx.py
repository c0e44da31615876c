import zipfile
from datetime import date

import pytest
from pptx import Presentation
from pptx.chart.data import CategoryChartData
from pptx.dml.color import RGBColor
from pptx.enum.chart import XL_CHART_TYPE
from pptx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from pptx.opc.package import Part
from pptx.opc.packuri import PackURI
from pptx.oxml import parse_xml
from pptx.oxml.ns import nsdecls
from pptx.util import Pt

from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.formats.options import Limits

BOX = (0, 0, 900_000, 900_000)
COVER, TITLE_ONLY = 0, 5


@pytest.fixture
def deck():
    return Presentation()


@pytest.fixture
def read(deck, tmp_path):
    def saved(**limits):
        deck.save(tmp_path / "d.pptx")
        return registry.parse(tmp_path / "d.pptx", registry.Options(limits=Limits(**limits)))

    return saved


def add(deck, title="", layout=TITLE_ONLY):
    slide = deck.slides.add_slide(deck.slide_layouts[layout])
    slide.shapes.title.text = title
    return slide


def box(shapes, text, where=BOX):
    shape = shapes.add_textbox(*where)
    shape.text = text
    return shape


def test_slides_keep_their_numbers_titles_groups_and_notes(deck, read):
    add(deck, "Plan\vfor 2031", COVER)
    add(deck, "secret").element.set("show", "0")
    add(deck)
    slide = add(deck, "Costs")
    box(slide.shapes.add_group_shape().shapes.add_group_shape().shapes, "Rent\nPower")
    slide.notes_slide.notes_text_frame.text = "Rent doubled.\nPower fell."
    box(add(deck).shapes, "Questions?")
    found = read()
    assert found.title == "Plan for 2031"
    assert found.text.split("\n\n")[1:] == [
        *("Costs", "Rent", "Power", "Notes: Rent doubled.", "Power fell.", "Questions?")
    ]
    places = [(place.slide, place.heading) for place in found.places]
    assert places == [(1, "Plan for 2031"), (4, "Costs"), (5, None)]
    assert found.notices == ("Left out hidden slides: 2.", "Left out slides without text: 3.")
    with pytest.raises(InputError, match="has 5 pages"):
        read(pages=4)


def test_margins_and_what_the_audience_cannot_see_are_left_out(deck, read):
    slide = add(deck, "Costs")
    for role in ("ftr", "sldNum", "dt"):
        holder = parse_xml(f'<p:ph {nsdecls("p")} type="{role}"/>')
        box(slide.shapes, "secret").element.find(".//{*}nvPr").append(holder)
    group = slide.shapes.add_group_shape()
    box(group.shapes, "secret")
    group.element.find(".//{*}cNvPr").set("hidden", "1")
    box(slide.shapes, "secret", (deck.slide_width + 1, 0, 10, 10))
    box(slide.shapes, "Partly on it", (-5, 0, 10, 10))
    assert read().text == "Costs\n\nPartly on it"


def test_a_stack_is_read_from_the_top_and_columns_as_they_are_stored(deck, read):
    stack, columns = add(deck).shapes, add(deck).shapes
    for text, top in ("b", 20), ("a", 0):
        box(stack, text, (0, top, 10, 10))
    for text, left, top in ("c", 0, 0), ("d", 0, 20), ("e", 20, 0), ("f", 20, 20):
        box(columns, text, (left, top, 10, 10))
    assert read().text.split() == list("abcdef")


def test_numbered_items_count_on_past_deeper_ones(deck, read):
    items = box(add(deck).shapes, "One\nInner\nTwo\nPlain\nAnew").text_frame.paragraphs
    items[1].level = 1
    for index, kind in (0, "arabic"), (1, "alphaLc"), (2, "arabic"), (4, "arabic"):
        scheme = parse_xml(f'<a:buAutoNum {nsdecls("a")} type="{kind}Period"/>')
        items[index]._p.get_or_add_pPr().append(scheme)
    assert read().text.split("\n\n") == ["1. One", "a. Inner", "2. Two", "Plain", "1. Anew"]


def test_a_table_has_column_names_and_no_text_of_covered_cells(deck, read):
    table = add(deck).shapes.add_table(3, 3, *BOX).table
    table.cell(1, 0).merge(table.cell(2, 0))
    table.cell(2, 1).merge(table.cell(2, 2))
    texts = ["Site", "Day", "Night", "Oslo", "8", "6", "secret", "Shut", "secret"]
    for cell, text in zip(table.iter_cells(), texts, strict=True):
        cell.text = text
    assert read().text == "Site: Oslo; Day: 8; Night: 6\n\nSite: Oslo; Day / Night: Shut"


def test_a_chart_gives_its_figures_with_dates_percentages_and_groups(deck, read):
    shares, sales = CategoryChartData(number_format="0%"), CategoryChartData()
    shares.categories = [date(2031, 3, 1), date(2031, 4, 1)]
    shares.add_series("North", [0.07, None])
    shares.add_series("South", [0.5, 0.25])
    year = sales.add_category("2031")
    for quarter in ("Q1", "Q2"):
        year.add_sub_category(quarter)
    sales.add_series("Sales", [1200, 3.5])
    shapes = add(deck).shapes
    chart = shapes.add_chart(XL_CHART_TYPE.LINE, *BOX, shares).chart
    chart.chart_title.text_frame.text = "Share"
    shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, *BOX, sales)
    assert read().text.split("\n\n") == [
        "Share",
        "2031-03-01; North: 7%; South: 50%",
        "2031-04-01; South: 25%",
        "2031 Q1; Sales: 1200",
        "2031 Q2; Sales: 3.5",
    ]


def test_smart_art_is_read_from_its_own_part_once(deck, read):
    slide = add(deck)
    data = f"<dataModel {nsdecls('a')}><a:p><a:r><a:t>Hire</a:t></a:r></a:p></dataModel>".encode()
    part = Part(PackURI("/ppt/data.xml"), CONTENT_TYPE.DML_DIAGRAM_DATA, deck.part.package, data)
    key = slide.part.relate_to(part, RELATIONSHIP_TYPE.DIAGRAM_DATA)
    frame = f'<p:graphicFrame {nsdecls("p", "r")}><relIds r:dm="{key}"/></p:graphicFrame>'
    forms = f"<Choice>{frame}</Choice><Fallback>{frame}</Fallback>"
    slide.shapes.element.append(parse_xml(f"<AlternateContent>{forms}</AlternateContent>"))
    assert read().text == "Hire"


def test_a_presentation_with_macros_is_read(deck, tmp_path):
    add(deck, "Costs")
    deck.save(tmp_path / "d.pptx")
    types = CONTENT_TYPE.PML_PRESENTATION_MAIN.encode(), CONTENT_TYPE.PML_PRES_MACRO_MAIN.encode()
    with (
        zipfile.ZipFile(tmp_path / "d.pptx") as old,
        zipfile.ZipFile(tmp_path / "d.pptm", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(*types))
    assert registry.parse(tmp_path / "d.pptm", registry.Options()).text == "Costs"


def test_symbol_fonts_are_read_as_their_signs(deck, read):
    paragraph = add(deck).shapes.add_textbox(*BOX).text_frame.paragraphs[0]
    for text, font in (("50 \uf06dg max ", "sym"), ("W", "latin")):
        (run := paragraph.add_run()).text = text
        run.font._rPr.append(parse_xml(f'<a:{font} {nsdecls("a")} typeface="Symbol"/>'))
    assert read().text == "50 µg max Ω"


def test_text_that_cannot_be_seen_is_left_out_and_counted(deck, read):
    shapes = add(deck, "Costs").shapes

    def font(text):
        box(shapes, text).fill.solid()
        shapes[-1].fill.fore_color.rgb = RGBColor(0, 0, 0)
        return shapes[-1].text_frame.paragraphs[0].runs[0].font

    font("Rent").color.rgb = RGBColor(255, 255, 255)
    font("pay").color.rgb = RGBColor(0, 0, 0)
    font("pay").size = Pt(1)
    font("pay").fill.background()
    box(shapes, "pay", (-2_000_000, 0, 900_000, 900_000))
    found = read()
    assert (found.text, found.notices) == ("Costs\n\nRent", ("Left out as hidden: 12 characters.",))
