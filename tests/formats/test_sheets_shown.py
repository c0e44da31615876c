"""A cell reads as it is shown, while ids, permissions and filters keep its plain value."""

import struct
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zipfile import ZipFile

import pytest
from openpyxl import Workbook, load_workbook
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.chart import BarChart
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from rag_opensearch.acl import Acl
from rag_opensearch.evaluation.questions import read_questions
from rag_opensearch.formats import registry
from rag_opensearch.formats.options import Columns
from rag_opensearch.formats.sheets.number_formats import clarified
from rag_opensearch.ingest.files import read_documents
from tests.support.mails import compound_file
from tests.support.tables import write_binary_workbook, write_workbook

SAMPLES = Path(__file__).with_name("samples")
ACCOUNTING = '_-[$£-809]* #,##0.00_-;\\-[$£-809]* #,##0.00_-;_-[$£-809]* "-"??_-;_-@_-'
DAY = datetime(2025, 3, 4, 17, 45, 40)


def parsed(path):
    return registry.parse(path, registry.Options())


def rows(path, **columns):
    return list(read_documents([path], Acl(public=True), columns=Columns(**columns)))


def saved(path, book):
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("code", "value", "shown", "plain"),
    [
        ('"£"#,##0', 410, "£410", "410"),
        ("£#,##0.00", -1410, "-£1,410.00", "-1410"),
        ("#,##0.00\\ [$€-407]", 1234.5, "1,234.50 €", "1234.5"),
        ("[$CHF]* #,##0", 12, "CHF 12", "12"),
        ("[$-409]#,##0", 1234, "1,234", "1234"),
        ("[$€-2] General", 7.5, "€ 7.5", "7.5"),
        (ACCOUNTING, -81, "-£81.00", "-81"),
        (ACCOUNTING, 0, "0", "0"),
        ('_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', -1234.5, "$(1,234.50)", "-1234.5"),
        ("#,##0_);(#,##0)", -81, "(81)", "-81"),
        ("0.00;[Red]0.00", -81, "-81.00", "-81"),
        ("0.00", 2.675, "2.68", "2.675"),
        ("0.00", -0.001, "0.00", "-0.001"),
        ("#.##", 0.5, "0.5", "0.5"),
        ('#,##0.## "kg"', 410, "410 kg", "410 kg"),
        ("0%", 0.125, "13%", "12.5%"),
        ("0.0%;[Red](0.0%)", -0.07, "(7.0%)", "-7%"),
        ('0%;-0%;"-"', 0, "0%", "0%"),
        ('0.0"%"', 12.5, "12.5%", "12.5%"),
        (r"0.0\%", 12.5, "12.5%", "12.5%"),
        ("#,##0,", 1_500_000, "1,500", "1500"),
        ("#,##0,_);(#,##0,)", -1_500_000, "(1,500)", "-1500"),
        ('0.0,,"M"', 1_500_000, "1.5M", "1.5M"),
        ('[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', 2500, "2.5K", "2.5K"),
        ('[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', -25, "-25", "-25"),
        ('0 "kg, net"', 12, "12 kg, net", "12 kg, net"),
        ("General\\ \\m", 12, "12 m", "12 m"),
        ('"No. "0000', 42, "No. 0042", "No. 0042"),
        ("(000) 000-0000", 2025550143, "(202) 555-0143", "2025550143"),
        ('"Yes";;"No"', 0, "No", "No"),
        ("0.00E+00", 1200, "1.20E+03", "1200"),
        ("0.0E+00", 0.0999, "1.0E-01", "0.0999"),
        ("##0.0E+0", 12345, "12.3E+3", "12345"),
        ("# ?/?", 2.675, "2 2/3", "2.675"),
        ("# ??/16", 0.5, "8/16", "0.5"),
        ("# ?/?", -3, "-3", "-3"),
        ("d mmmm yyyy", DAY, "4 March 2025", "2025-03-04 17:45:40"),
        ("ddd, mmm d", DAY.date(), "Tue, Mar 4", "2025-03-04"),
        ("d-mmm-yy", DAY.date(), "4-Mar-25", "2025-03-04"),
        ("mmm-yy", DAY.date(), "Mar-2025", "2025-03-04"),
        ("mmm-dd", DAY.date(), "Mar-04", "2025-03-04"),
        ("dd/mm/yyyy", DAY, "2025-03-04", "2025-03-04 17:45:40"),
        ("m/d/yy h:mm", DAY, "2025-03-04 17:45", "2025-03-04 17:45:40"),
        ("mm/yy", DAY.date(), "2025-03", "2025-03-04"),
        ("dd.mm.", DAY.date(), "4 Mar", "2025-03-04"),
        ('yyyy"年"m"月"d"日"', DAY.date(), "2025年3月4日", "2025-03-04"),
        ("h:mm AM/PM", DAY, "5:45 PM", "2025-03-04 17:45:40"),
        ("mm:ss.0", time(0, 4, 30, 260000), "04:30.3", "00:04:30"),
        ("[h]:mm", timedelta(hours=26.5), "26:30", "26:30:00"),
        ("d mmm yyyy", 0, "00:00", "00:00"),
    ],
)
def test_text_is_as_shown_and_an_id_is_plain(tmp_path, code, value, shown, plain):
    path = write_workbook(tmp_path / "d.xlsx", [["A", "B"], ["a", value]], formats={"B2": code})
    assert parsed(path).text in (f"A: a; B: {shown}", f"A; B\n\na; {shown}")
    [row] = rows(path, id="B", title="B", text=["B"], metadata=["B"])
    assert (row.text, row.title, row.id, row.metadata) == (shown, shown, plain, {"B": plain})


@pytest.mark.parametrize("name", ["shown.xls", "shown.ods"])
def test_files_that_libreoffice_saved(name):
    """They have a struck-out word, cell and row, a comment, and four things over the cells."""
    found = parsed(SAMPLES / name)
    assert found.text.split("\n\n") == [
        "Item: Desk; Price: £1,410.00; Share: 12.5%; Due: 2025-03-04; Note: Ships in two days",
        "Item: Lamp; Price: -£81.00; Share: 5%; Due: Jan-2026",
        "Item: Rug; Share: 50%; Due: Jan-2025; Note: #DIV/0!",
    ]
    assert found.notices[-1] == "Not read: 1 chart, 1 picture, 1 text box, 1 form control."
    desk, *_ = rows(SAMPLES / name, id="Price", text=["Price"], metadata=["Share"], updated="Due")
    assert (desk.id, desk.text, desk.metadata) == ("1410", "£1,410.00", {"Share": "0.125"})
    assert desk.updated == "2025-03-04"


def test_an_xlsb_file_has_its_formats_but_its_ids_have_none(tmp_path):
    table = [["id", "Price", "Share"], [42, 410, 0.125]]
    formats = {"A2": "0000", "B2": '"£"0', "C2": "0.0%"}
    sheet = load_workbook(write_workbook(tmp_path / "d.xlsx", table, formats=formats)).active
    path = write_binary_workbook(tmp_path / "d.xlsb", sheet)
    assert parsed(path).text == "id: 0042; Price: £410; Share: 12.5%"
    assert rows(path, text=["Price"])[0].id == "42"


def test_a_format_makes_no_deny_miss_and_changes_no_question(tmp_path):
    table = [["id", "question", "answer", "Barred"], [1234, "How much?", 1410, 5678]]
    formats = {"A2": "#,##0", "C2": '"£"#,##0.00', "D2": "#,##0.00"}
    path = write_workbook(tmp_path / "d.xlsx", table, formats=formats)
    [row] = rows(path, deny_users=["Barred"])
    assert (row.id, *row.acl.deny) == ("1234", "user:5678")
    assert read_questions(path)[0].answers == ("1410",)


def test_what_a_format_replaces_is_not_stored_as_metadata(tmp_path):
    table = [["id", "Paid", "Name"], [1, 9000, "Secret"]]
    formats = {"B2": '"✓"', "C2": ';;;"Withheld"'}
    path = write_workbook(tmp_path / "d.xlsx", table, formats=formats)
    [row] = rows(path, text=["Paid", "Name"], metadata=["Paid", "Name"])
    assert (row.text, row.metadata) == ("Paid: ✓", {"Paid": "✓"})


def test_a_header_of_months_is_found_and_shown(tmp_path):
    table = [["Depot", date(2025, 2, 1), date(2025, 3, 1)], ["Leeds", 12, -81]]
    formats = {"B1": "mmm-yy", "C1": "mmmm", "B2": '[$CHF] 0" net"', "C2": "0;(0)"}
    path = write_workbook(tmp_path / "d.xlsx", table, formats=formats)
    assert parsed(path).text == "Depot: Leeds; Feb-2025: CHF 12 net; March: (81)"


def test_an_east_asian_built_in_date_counts_from_its_workbooks_first_day(tmp_path):
    book = Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.active["A1"] = 44258
    book.active["A1"].number_format = "0"
    book.active["A1"]._style.numFmtId = 31
    assert parsed(saved(tmp_path / "d.xlsx", book)).text == "2025-03-04"


def test_text_saved_in_another_language_is_only_made_unambiguous():
    assert clarified("1.234,50 €", -1234.5, "-1234.5") == "-1.234,50 €"
    assert clarified("Di, 04.03.25", DAY, "") == "Di, 2025-03-04"
    assert clarified("4. März 2025", DAY, "") == "4. März 2025"


@pytest.mark.parametrize("is_cell_struck", [False, True])
def test_struck_out_words_of_a_cell_are_left_out(tmp_path, is_cell_struck):
    """A first piece without a font of its own has the cell's."""
    book = Workbook()
    old = "45 " if is_cell_struck else TextBlock(InlineFont(strike=True), "45 ")
    book.active["A1"] = CellRichText(old, TextBlock(InlineFont(b=True), "50 cents"))
    book.active["A1"].font = Font(strike=is_cell_struck)
    assert parsed(saved(tmp_path / "d.xlsx", book)).text == "50 cents"


@pytest.mark.parametrize("in_part", [False, True])
def test_a_struck_out_grant_lets_nobody_in(tmp_path, in_part):
    table = [["id", "text", "Teams"], [1, "Pay", "hr"], [2, "Leave", "hr"]]
    book = load_workbook(path := write_workbook(tmp_path / "d.xlsx", table))
    if in_part:
        book.active["C2"] = CellRichText("hr; ", TextBlock(InlineFont(strike=True), "interns"))
    else:
        book.active["C2"].font = Font(strike=True)
    refused, stored = rows(saved(path, book), allow_groups=["Teams"])
    assert "'Teams' is struck out" in refused.message
    assert stored.acl.allow == ("group:hr",)


def test_a_struck_out_deny_still_counts(tmp_path):
    table = [["id", "Old", "New", "Barred"], [1, 45, 50, "cy"]]
    book = load_workbook(path := write_workbook(tmp_path / "d.xlsx", table))
    book.active["B2"].font = book.active["D2"].font = Font(strike=True)
    [row] = rows(saved(path, book), deny_users=["Barred"])
    assert (row.text, *row.acl.deny) == ("New: 50", "user:cy")


@pytest.mark.parametrize(
    ("code", "value", "text"),
    [("[$£-809]0", 5, ""), ("0;[Red]-0", 5, ""), ("0;[Red]-0", -5, "-5"), ("[Red]0", "a", "")],
)
def test_white_text_shows_only_where_its_format_gives_it_a_colour(tmp_path, code, value, text):
    book = Workbook()
    cell = book.active.cell(1, 1, value)
    cell.font, cell.number_format = Font(color="FFFFFF"), code
    assert parsed(saved(tmp_path / "d.xlsx", book)).text == text


def test_charts_are_counted(tmp_path):
    book = Workbook()
    book.active.add_chart(BarChart())
    book.create_chartsheet().add_chart(BarChart())
    assert parsed(saved(tmp_path / "d.xlsx", book)).notices == ("Not read: 2 charts.",)


def test_diagrams_and_embedded_files_are_counted(tmp_path):
    with ZipFile(path := saved(tmp_path / "d.xlsx", Workbook()), "a") as package:
        package.writestr("xl/drawings/drawing1.xml", '<dgm:relIds r:dm="rId1"/>')
        package.writestr("xl/embeddings/oleObject1.bin", "")
    assert parsed(path).notices == ("Not read: 1 diagram, 1 embedded file.",)


def test_a_number_of_excel_5_is_no_date(tmp_path):
    def records(kind, *inner):
        listed = [(0x809, struct.pack("<4H", 0x500, kind, 1, 1995)), *inner, (0x0A, b"")]
        return b"".join(struct.pack("<HH", id_, len(data)) + data for id_, data in listed)

    def book(start):
        styles = [(0xE0, struct.pack("<3H10x", 0, 164, 4))] * 16
        sheet = 0x85, struct.pack("<IH", start, 0) + b"\x01A"
        return records(5, (0x42, b"\xe4\x04"), (0x41E, b"\xa4\0\x07GENERAL"), *styles, sheet)

    data = book(len(book(0))) + records(0x10, (0x203, struct.pack("<3Hd", 0, 0, 15, 144)))
    (path := tmp_path / "d.xls").write_bytes(compound_file({"Book": data.ljust(4096, b"\0")}))
    assert parsed(path).text == "144"
