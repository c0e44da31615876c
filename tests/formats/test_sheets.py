"""A table or a JSON file as one document."""

import json
from datetime import date, datetime, time, timedelta

import pytest
from openpyxl import load_workbook
from openpyxl.styles import Font

from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.formats.options import Columns
from rag_opensearch.formats.parsed import Row
from rag_opensearch.types import place_at
from tests.support.tables import write_workbook

STAFF = "Name,City,Days\nZoë,Oslo,25\nBo,Bern,30\n"
SAID = ["Name: Zoë; City: Oslo; Days: 25", "Name: Bo; City: Bern; Days: 30"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="d.csv", encoding="utf-8", **layout):
        if isinstance(content, list):
            path = write_workbook(tmp_path / "d.xlsx", content, **layout)
        else:
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return registry.parse(path, registry.Options(encoding))

    return read


def said(found):
    return found.text.split("\n\n")


def place(found, words):
    return place_at(found.places, found.text.index(words))


@pytest.mark.parametrize(
    "content",
    [
        STAFF,
        "\ufeff" + STAFF.replace("\n", "\r\n"),
        STAFF.replace("\n", "\r"),
        STAFF.replace(",", "\t").encode("utf-16"),
        STAFF.replace(",", ";"),
        STAFF.replace(",", " , "),
        "sep=^\n" + STAFF.replace(",", "^"),
        STAFF.replace("\n", "\n\n,,\n"),
        STAFF.replace("\n", ",\n"),
    ],
)
def test_ways_of_saving_a_table_give_the_same_text(read, content):
    assert said(read(content)) == SAID


def test_a_file_that_is_not_in_the_named_encoding_is_refused(read):
    with pytest.raises(InputError, match=r"Line 2: .*--encoding"):
        read(STAFF.encode("cp1252"), encoding="utf-8")
    assert said(read(STAFF.encode("cp1252"), encoding="cp1252")) == SAID


def test_decimal_commas_do_not_separate(read):
    assert said(read("Tea;Rice\n1,5;2,5\n3,5;4,5")) == [
        "Tea: 1,5; Rice: 2,5",
        "Tea: 3,5; Rice: 4,5",
    ]


def test_rows_are_numbered_as_a_spreadsheet_shows_them_under_their_title(read):
    found = read('sep=;\nLeave, 2026\n\nName;Note\nZoë;"two\nlines"\nBo;none')
    assert (place(found, "Bo").row, place(found, "Bo").heading) == (5, "Leave, 2026")


def test_a_row_with_too_many_fields_gets_no_wrong_names(read):
    found = read(STAFF + "Lee, Al,Rome,20")
    assert said(found) == [*SAID, "Lee; Al; Rome; 20"]
    assert "row 4" in found.notices[0]


def test_an_open_quote_is_named_rather_than_swallowing_rows(read):
    with pytest.raises(InputError, match="Row 4: A quote"):
        read(STAFF + 'Al,"Rome,20\nCy,Riga,21\n')


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ("Name,Days\nBo,30\n\nCity,Desks\nOslo,12", "City: Oslo; Desks: 12"),
        ("Name,Team\nBo,Legal\n\nOffices\nCity,Head\nOslo,Al", "City: Oslo; Head: Al"),
        ("Name,Days\nBo,30\n\nCity,2025,2026\nOslo,1,2", "City: Oslo; 2025: 1; 2026: 2"),
        ("Author,Bo\n\nName,City,Team\nAl,Oslo,Legal", "Name: Al; City: Oslo; Team: Legal"),
        ("Exported:,today\nName,City,Team\nAl,Oslo,Legal", "Name: Al; City: Oslo; Team: Legal"),
        ("Name,Days\nBo,30\n\nAl,n/a\nCy,20", "Name: Cy; Days: 20"),
        ("Name,Days\nBo,30\n\nAl,pending\nCy,20", "Name: Cy; Days: 20"),
        ("Name,City\nLegal\nBo,Oslo\n\nSales\nAl,Rome\nCy,Riga", "Name: Cy; City: Riga"),
        ("Name,Days\nBo,\nAl,pending\nCy,20", "Name: Cy; Days: 20"),
        ("Name,Note,Days\nBo,,30\nAl,,\nEd,Away,Open\nCy,,20", "Name: Cy; Days: 20"),
        ("Name,Days\nEd,Open\nBo,30\n\nAl,Open\nCy,20", "Name: Cy; Days: 20"),
        ("Bo,30\nAl,20", "Al; 20"),
        (",2025,,2026,\nCity,In,Out,In,Out\nOslo,,2,3,", "City: Oslo; 2025 Out: 2; 2026 In: 3"),
        ("Euros,,Old,,New\n,In,Out,In,Out\nOslo,1,,3,", "Euros: Oslo; Old In: 1; New In: 3"),
    ],
)
def test_each_row_gets_the_names_of_its_own_table(read, content, last):
    assert said(read(content))[-1] == last


def test_a_later_title_replaces_the_innermost_heading(read):
    found = read("Report\nStaff\nName,Days\nBo,30\nAll are full time.\n\nSites\nCity,Desks\nOslo,9")
    assert place(found, "full time").heading == "Report > Staff"
    assert place(found, "Oslo").heading == "Report > Sites"


def test_merged_cells_hold_for_all_that_they_cover(read):
    rows = [["Desks"], ["Team", "Office"], [None, "City", "Floor"], ["Legal", "Oslo", "top"]]
    found = read([*rows, [None, "Bern"]], merges=["A1:C1", "A2:A3", "B2:C2", "A4:A5"])
    assert said(found) == [
        "Desks",
        "Team: Legal; Office City: Oslo; Office Floor: top",
        "Team: Legal; Office City: Bern",
    ]


def test_values_read_as_a_person_would_write_them(read):
    values = {
        "25": 25.0,
        "0.3": 0.1 + 0.2,
        "0.00002": 2e-5,
        "7.0%": 0.07,
        "00042": 42,
        "TRUE": True,
        "2026-01-31": date(2026, 1, 31),
        "2026-01-31 9:30:00": datetime(2026, 1, 31, 9, 29, 59, 999000),
        "17:45:00": time(17, 45),
        "26:30:00": timedelta(hours=26.5),
        "#DIV/0!": "#DIV/0!",
    }
    rows = [["Kind", "Value"], *(["k", value] for value in values.values())]
    found = read(rows, formats={"B5": "0.0%", "B6": "00000"})
    assert said(found) == [f"Kind: k; Value: {text}" for text in values]


def test_a_table_away_from_the_corner_keeps_its_rows_and_formats(read):
    found = read(
        [], cells={"C4": "Tax", "D4": "Rate", "C5": "VAT", "D5": 0.2}, formats={"D5": "0%"}
    )
    assert found.text == "Tax: VAT; Rate: 20%"
    assert (found.places[0].sheet, found.places[0].row) == ("Main", 5)


def test_hidden_sheets_and_formulas_without_results_are_told_of(read):
    others = {"Pay": [["Bo", 9000]], "Blank": []}
    found = read([["Name", "Days"], ["Bo", "=1+1"]], others=others, hidden=["Pay"])
    assert "9000" not in found.text
    assert "no saved result" in found.notices[0]
    assert "hidden sheet 'Pay'" in found.notices[1]


def test_a_far_cell_is_read_or_refused_before_it_fills_the_memory(read):
    rows = [["Name", "Days"], ["Bo", 30]]
    assert place(read(rows, cells={"B20000": "Stray"}), "Stray").row == 20_000
    with pytest.raises(InputError, match="'Main' reaches row 1,048,576"):
        read(rows, cells={"XFD1048576": "Stray"})


def test_an_encrypted_workbook_is_named_so(read):
    with pytest.raises(InputError, match="encrypted"):
        read(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(512), "d.xlsx")


def test_json_of_any_shape_is_paths_and_rows(read):
    staff = [{"name": "Bo", "desk": {"floor": 2}, "note": None}, {"name": "Al", "cars": [{"n": 1}]}]
    found = read(json.dumps({"staff": staff, "site": {"open": True, "tags": ["a", 1]}}), "d.json")
    assert said(found) == [
        "site.open: true",
        "site.tags: a, 1",
        "staff",
        "name: Bo; desk.floor: 2",
        "name: Al; cars[1].n: 1",
    ]
    assert (place(found, "Al").heading, place(found, "Al").row) == ("staff", 2)


def test_broken_json_names_its_line(read):
    with pytest.raises(InputError, match="line 3, column 1"):
        read('{\n"a": 1\n"b": 2}', "d.json")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, "hr") for name in ("ACL", "allow", "Deny", "allowed_groups", "Denied Users")],
        *[(name, "hr") for name in ("allowedGroups", "Visible to", "Readers", "tenant_id")],
        ("deny", ""),
        ("Who", "group:hr"),
        ("Visibility", "Private"),
        ("public", "false"),
    ],
)
def test_a_file_that_states_permissions_is_never_one_document(read, name, value):
    nested = json.dumps({"rows": [{"note": "Pay", "more": {name: [value]}}]})
    for content, file in ((f"Title\n\nNote,{name}\nPay,{value}", "d.csv"), (nested, "d.json")):
        with pytest.raises(InputError, match="--allow-groups-column"):
            read(content, file)


def test_ordinary_columns_are_no_permissions(read):
    found = read("Group,Role,Allowed,Readers,Visibility,Rule\nA,Chair,Yes,120,Good,allow")
    assert found.text.startswith("Group: A; Role: Chair")


@pytest.mark.parametrize(
    ("first", "between", "second", "last"),
    [
        ("Region,2025", "\nForecast\n", "Region,2026", "Region: North; 2026: 11"),
        ("Region,2025", "Forecast\n", "Region,2026", "Region: North; 2026: 11"),
        ("Region,2025", "", "Region,2026", "Region: North; 2026: 11"),
        ("Region,2025", "\n", "Area,2026", "Area: North; 2026: 11"),
        ("Region,Sales", "\nForecast\n", "Founded,2026", "North; 11"),
        ("Region,2025", "South,2010\n\nForecast\n", "Area,2026", "Area: North; 2026: 11"),
        ("Region,FY25", "", "Region,FY26", "Region: North; FY26: 11"),
        ("Region,2025", "\n", "Region,2026-01-31", "North; 11"),
        ("Region,2025", "\n", "South,1950", "Region: North; 2025: 11"),
        ("Region,Sales", "\n", "South,2026", "Region: North; Sales: 11"),
    ],
)
def test_stacked_tables_keep_their_own_years(read, first, between, second, last):
    assert said(read(f"Actuals\n{first}\nNorth,10\n{between}{second}\nNorth,11"))[-1] == last


@pytest.mark.parametrize("corner", ["Region", ""])
@pytest.mark.parametrize("month", ["20{}-0{}-28", "0{1}/20{0}", "{1}/28/{0}", "20{}-0{}"])
def test_stacked_tables_keep_their_own_months(read, corner, month):
    old, new = (f"{corner},{month.format(y, 1)},{month.format(y, 2)}" for y in (25, 26))
    found = said(read(f"{old}\nNorth,10,20\n\n{new}\nNorth,11,21"))
    assert found[-1].endswith(f"North; {month.format(26, 1)}: 11; {month.format(26, 2)}: 21")


def test_a_workbook_s_stacked_dates_are_names_but_a_column_of_dates_is_not(read):
    old, new = (["Region", date(year, 1, 1), date(year, 2, 1)] for year in (2025, 2026))
    found = read([old, ["North", 10, 20], [], ["Plan"], new, ["North", 11, 21]])
    assert said(found)[-1] == "Region: North; 2026-01-01: 11; 2026-02-01: 21"
    found = read("Name,City,Start\nBo,Oslo,2025-01-01\n\nAl,Rome,2026-01-01\nCy,Riga,2024-01-01")
    assert said(found)[-1] == "Name: Cy; City: Riga; Start: 2024-01-01"


@pytest.mark.parametrize(
    ("content", "last"),
    [
        (",Q1,Q2\nNorth,closed,closed\nSouth,10,20", "South; Q1: 10; Q2: 20"),
        (",,Q1,Q2\nNorth,A,Shut,Open\nSouth,B,10,20", "South; B; Q1: 10; Q2: 20"),
        (",Old,New\nCity,2025,2026\nOslo,1,2", "City: Oslo; Old 2025: 1; New 2026: 2"),
        ("Staff,Updated by Jo\nName,Head,City\nAl,Bo,Bern", "Name: Al; Head: Bo; City: Bern"),
        ("Staff,,Updated by Jo\nName,Head,City\nAl,Bo,Bern", "Name: Al; Head: Bo; City: Bern"),
        ("Staff,Draft,\nName,Head,Days\nAl,Bo,30", "Name: Al; Head: Bo; Days: 30"),
        ("Author,Bo\nTeam,Legal\nName,Head,Days\nAl,Bo,30", "Name: Al; Head: Bo; Days: 30"),
        (
            "Name,Days\nBo,3\n\nSites,Draft\nCity,Head,Desks\nOslo,Al,9",
            "City: Oslo; Head: Al; Desks: 9",
        ),
        ("Staff,Draft,\nName,Head,City\nAl,Bo,Bern", "Al; Bo; Bern"),
        ("Name,City,\nBo,Oslo,new\nAl,Rome,\nCy,Riga,", "Name: Cy; City: Riga"),
        ("Grade,1,2,3\nA,100,110,120\nB,,210,220", "B; (empty); 210; 220"),
        ("Artikel;Preis, netto\nSchraube;1,50", "Artikel: Schraube; Preis, netto: 1,50"),
        ("Name,Team; site\nBo,Legal; Oslo", "Name: Bo; Team; site: Legal; Oslo"),
        ("Bo,CHF 12\nAl,CHF 20", "Al; CHF 20"),
        ("Bo;12,50 €\nAl;(81) kr", "Al; (81) kr"),
        ("Preis\n1,50\n2,75", "2,75"),
    ],
)
def test_a_cell_stands_under_its_own_name_or_in_its_position(read, content, last):
    assert said(read(content))[-1] == last


def test_struck_out_cells_are_left_out_and_ticks_are_read(tmp_path):
    rows = [["Item", "Old", "Price"], ["Bolt", 4, 5], ["Nut", 6, 7], ["Pin", "ü", 8]]
    book = load_workbook(path := write_workbook(tmp_path / "d.xlsx", rows))
    for address in ("A2", "B2", "C2", "B3"):
        book["Main"][address].font = Font(strike=True)
    book["Main"]["B4"].font = Font(name="Wingdings")
    book.save(path)
    found = registry.parse(path, registry.Options())
    assert said(found) == ["Item: Nut; Price: 7", "Item: Pin; Old: ✓; Price: 8"]
    assert "struck-out" in found.notices[0]
    entries = registry.parse(path, registry.Options(columns=Columns(id="Item")))
    kept = [(each.fields["Item"], each.fields["Old"]) for each in entries if isinstance(each, Row)]
    assert kept == [("Nut", ""), ("Pin", "✓")]
