"""A table or a JSON file as one document."""

import json
from datetime import date, datetime, time, timedelta

import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.readers import kinds
from rag_opensearch.places import place_at
from tests.tables import write_workbook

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
        return kinds.read(path, kinds.Options(encoding))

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


def test_a_windows_encoding_is_refused_until_it_is_named(read):
    with pytest.raises(InputError, match=r"Line 2: .*--encoding"):
        read(STAFF.encode("cp1252"))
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
        "7%": 0.07,
        "00042": 42,
        "TRUE": True,
        "2026-01-31": date(2026, 1, 31),
        "2026-01-31 09:30": datetime(2026, 1, 31, 9, 29, 59, 999000),
        "17:45": time(17, 45),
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
