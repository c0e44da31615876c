"""What a spreadsheet hides is not stored, and still restricts its row."""

import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest
from openpyxl import Workbook, load_workbook
from openpyxl.formatting.rule import CellIsRule
from openpyxl.styles import Font, PatternFill

from rag_opensearch.acl import Acl
from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.formats.options import Columns
from rag_opensearch.ingest.files import read_documents
from rag_opensearch.types import place_at
from tests.support.tables import write_binary_workbook, write_workbook

SAMPLES = Path(__file__).with_name("samples")
STAFF = Acl(allow=["group:staff"])
NOTICE = "Left out as hidden in the sheet 'Main': 4 rows, 2 columns, 3 cells."


def hiding(path):
    """LibreOffice 7.4 saved this as `samples/hiding.xls` and `samples/hiding.ods`."""
    book = Workbook()
    sheet = book.active
    sheet.title = "Main"
    for row in [
        ["Name", "Key", "Team", "City", "Days"],
        ["Al", "k1", "hr", "Oslo", 25],
        ["Hidden", "k2", "hr", "Rome", 1],
        ["Flat", "k3", "hr", "Rome", 2],
        ["Folded", "k4", "hr", "Rome", 3],
        ["Filtered", "k5", "hr", "Rome", 4],
        ["Bo", "k6", "legal", "Bern", 777],
        ["Cy", "k7", "legal", "Secret", 30],
        ["Di", "k8", "legal", "Graz", 888],
    ]:
        sheet.append(row)
    sheet.column_dimensions["B"].hidden = True
    sheet.column_dimensions["C"].width = 0.01
    sheet.row_dimensions[3].hidden = True
    sheet.row_dimensions[4].height = 1.5
    sheet.row_dimensions.group(5, 5, hidden=True)
    sheet.auto_filter.ref = "A1:E9"
    sheet.auto_filter.add_filter_column(0, ["Al", "Hidden", "Flat", "Folded", "Bo", "Cy", "Di"])
    sheet.row_dimensions[6].hidden = True
    sheet["E7"].number_format = sheet["D8"].number_format = ";;;"
    sheet["E9"].number_format = '"***"'
    book.save(path)
    return path


@pytest.fixture(params=["xlsx", "xlsm", "xlsb", "xls", "ods"])
def file(request, tmp_path):
    path = tmp_path / f"hiding.{request.param}"
    if request.param in ("xls", "ods"):
        return Path(shutil.copy(SAMPLES / path.name, path))
    if request.param == "xlsb":
        return write_binary_workbook(path, load_workbook(hiding(tmp_path / "first.xlsx")).active)
    return hiding(path)


@pytest.fixture
def edited(tmp_path):
    """Writes the rows, hides those named by number and columns by letter, and styles cells."""

    def edited(rows, *hidden, edit=lambda sheet: None, **layout):
        book = load_workbook(path := write_workbook(tmp_path / "d.xlsx", rows, **layout))
        for each in hidden:
            sizes = (
                book.active.row_dimensions
                if isinstance(each, int)
                else book.active.column_dimensions
            )
            sizes[each].hidden = True
        edit(book.active)
        book.save(path)
        return path

    return edited


def said(path):
    return registry.parse(path, registry.Options()).text.split("\n\n")


def rows(path, notify=None, **columns):
    return list(read_documents([path], STAFF, columns=Columns(**columns), notify=notify))


def test_a_whole_file_has_only_what_its_reader_sees(file):
    found = registry.parse(file, registry.Options())
    assert found.text.split("\n\n") == [
        "Name: Al; City: Oslo; Days: 25",
        "Name: Bo; City: Bern",
        "Name: Cy; Days: 30",
        "Name: Di; City: Graz",
    ]
    assert place_at(found.places, found.text.index("Bo")).row == 7
    assert found.notices == (NOTICE,)


def test_rows_lose_their_hidden_text_and_keep_their_hidden_ids_and_readers(file):
    notices = []
    found = rows(file, notices.append, id="Key", allow_groups=["Team"], metadata=["Days"])
    assert [(each.id, each.text, each.metadata, *each.acl.allow) for each in found] == [
        ("k1", "Name: Al\n\nCity: Oslo", {"Days": "25"}, "group:hr"),
        ("k6", "Name: Bo\n\nCity: Bern", {}, "group:legal"),
        ("k7", "Name: Cy", {"Days": "30"}, "group:legal"),
        ("k8", "Name: Di\n\nCity: Graz", {}, "group:legal"),
    ]
    assert notices == [f"{file}: {NOTICE}"]


def test_a_hidden_deny_or_tenant_is_enforced(edited):
    table = [["id", "text", "Barred", "Firm"], ["1", "a", "cy", "acme"], ["2", "b", "di", "acme"]]
    path = edited([*table, ["3", "c", "ed", "acme"]], "A", "D", formats={"C2": ";;;", "B4": ";;;"})
    found = rows(path, deny_users=["Barred"], tenant="Firm")
    assert [(each.id, *each.acl.deny, each.acl.tenant) for each in found] == [
        ("1", "user:cy", "acme"),
        ("2", "user:di", "acme"),
    ]


@pytest.mark.parametrize(("name", "value"), [("Deny", "cy"), ("Visibility", "private")])
@pytest.mark.parametrize("hidden", ["C", 1])
def test_a_hidden_column_of_permissions_still_refuses_the_file(edited, name, value, hidden):
    path = edited([["id", "text", name], ["1", "Hello", value]], hidden)
    with pytest.raises(InputError, match=name):
        said(path)
    [failure] = rows(path, text=["text"])
    assert name in str(failure)


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (5, ";;", None),
        ("five", ";;", "five"),
        (5, '"";"";"";""', None),
        ("five", "0;0;0;", None),
        ("five", ";;;**", None),
        ("five", '0;0;0;"No. "@', "No. five"),
        (-5, "0;;", None),
        (5, "0;;", "5"),
        (5000, '[>1000]" ";0', None),
        (5, '[>1000]" ";0', "5"),
        (5, "[Red]", "5"),
        (0, '0;-0;"-"', "0"),
        (True, ";;;", None),
    ],
)
def test_a_format_hides_the_values_that_it_shows_nothing_of(edited, value, code, shown):
    path = edited([["Name", "Days"], ["Bo", value], ["Al", 1]], formats={"B2": code})
    assert said(path)[0] == (f"Name: Bo; Days: {shown}" if shown else "Name: Bo")


def test_hidden_rows_and_columns_leave_the_layout_as_it_looks(edited):
    table = [["Staff"], ["n", "name", "city"], ["No", "Name", "City"], ["a", "Al", "Oslo"]]
    path = edited([*table, ["b", "Bo", "Rome"], ["c", "Cy", "Bern"]], "A", 2, 5, merges=["A1:C1"])
    assert said(path) == ["Staff", "Name: Al; City: Oslo", "Name: Cy; City: Bern"]


def test_a_merged_cell_hides_with_its_format(edited):
    table = [["Name", "City"], ["Al", "Oslo"], ["Bo", "Secret"], ["Cy", None], ["Di", "Graz"]]
    path = edited(table, merges=["B3:B4"], formats={"B3": ";;;"})
    assert said(path)[1:3] == ["Name: Bo", "Name: Cy"]


@pytest.mark.parametrize(
    ("ink", "fill", "repainted", "shown"),
    [
        ("FFFFFF", None, False, False),
        ("000080", "000080", False, False),
        ("FFFFFF", "000080", False, True),
        ("FFFFFF", None, True, True),
    ],
)
def test_a_cell_in_its_backgrounds_colour_is_hidden(edited, ink, fill, repainted, shown):
    def edit(sheet):
        sheet["B3"].font = Font(color=ink)
        sheet["B3"].fill = PatternFill(fill and "solid", fill or "000000")
        if repainted:
            rule = CellIsRule("notEqual", ["0"], fill=PatternFill(bgColor="000080"))
            sheet.conditional_formatting.add("B3", rule)

    path = edited([["Name", "City"], ["Al", "Oslo"], ["Bo", "Bern"], ["Cy", "Graz"]], edit=edit)
    assert said(path)[1] == ("Name: Bo; City: Bern" if shown else "Name: Bo")


def test_an_xls_file_is_read_though_it_holds_a_zip_file_as_excels_do(tmp_path):
    path = Path(shutil.copy(SAMPLES / "hiding.xls", tmp_path))
    with ZipFile(path, "a") as theme:
        theme.writestr("theme.xml", "")
    with path.open("ab") as file:
        file.write(bytes(-path.stat().st_size % 512))
    assert said(path)[0] == "Name: Al; City: Oslo; Days: 25"
