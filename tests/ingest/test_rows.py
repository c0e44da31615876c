"""A document in each row, by the columns that are named."""

import json

import pytest

from rag_opensearch.acl import Acl
from rag_opensearch.errors import InputError
from rag_opensearch.formats.options import Columns
from rag_opensearch.formats.sheets.documents import chosen_rows
from rag_opensearch.formats.sheets.layout import Book
from rag_opensearch.ingest.files import read_documents
from rag_opensearch.types import Document
from tests.support.files import parse_in_process
from tests.support.tables import write_workbook

PUBLIC = Acl(public=True)
GUARDED = {"text": ["text"], "allow_groups": ["may"], "deny_users": ["not"]}
HEADER = ["id", "text", "may", "not"]


@pytest.fixture
def read(tmp_path, monkeypatch, notices):
    monkeypatch.chdir(tmp_path)
    parse_in_process(monkeypatch)

    def read(content, name="d.csv", acl=PUBLIC, layout=None, **columns):
        if isinstance(content, list):
            name = write_workbook("d.xlsx", content, **layout or {})
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_documents([name], acl, columns=Columns(**columns), notify=notices.append))

    return read


def test_every_format_gives_the_same_document_from_a_child_process(tmp_path):
    row = {"Key": 7, "Body": "Text.", "Name": "N", "Team": "a", "May": 42, "Other": "x"}
    table = [[*row], [*row.values()]]
    write_workbook(tmp_path / "a.xlsx", [["Title"], [], *table])
    (tmp_path / "b.csv").write_text("\n".join(";".join(map(str, each)) for each in table))
    (tmp_path / "c.json").write_text(json.dumps({"count": 1, "rows": [row | {"Key": 8}]}))
    (tmp_path / "d.jsonl").write_text("\n" + json.dumps(row | {"Key": 9}), "utf-16")
    columns = Columns(
        id="KEY", text=["body"], title="name", metadata=["team"], allow_groups=["may"]
    )
    found = [*read_documents([tmp_path / "a.xlsx"], columns=columns)]
    found += read_documents([tmp_path], columns=columns, exclude=["*.xlsx"])
    assert [(each.id, each.places[0].sheet, each.places[0].row) for each in found] == [
        ("7", "Main", 4),
        ("7", None, 2),
        ("8", None, 1),
        ("9", None, 2),
    ]
    for each in found:
        assert (each.text, each.title, each.metadata) == ("Text.", "N", {"team": "a"})
        assert each.acl == Acl(["group:42"])


def test_a_json_array_with_ids_and_texts_is_read_as_json_lines(read):
    rows = [{"ID": 1, "text": "A", "acl": {"allow": ["user:a"]}}, {"id": 2, "groups": ["hr"]}]
    document, failure = read(json.dumps(rows), "d.json")
    assert document == Document("1", "A", acl=Acl(["user:a"]))
    assert failure.source == "d.json, row 2"


def test_without_an_id_or_a_text_column_a_row_is_its_place_and_its_other_cells(read, tmp_path):
    [document] = read("Q,A,Team\nWhy?,So.,hr", metadata=["Team"])
    assert (document.id, document.text) == (f"{tmp_path}/d.csv#2", "Q: Why?\n\nA: So.")
    assert "--id-column" in read("Q,Team\nWhy?,hr", allow_groups=["Team"])[0].message


@pytest.mark.parametrize(
    ("cell", "allow"),
    [
        ("hr; Sales North;", ["group:hr", "group:Sales North"]),
        ("hr, legal", ["group:hr", "group:legal"]),
        ("HR,Legal", ["group:HR", "group:Legal"]),
        ("hr\nlegal", ["group:hr", "group:legal"]),
        ('["Sales, North", 7]', ["group:Sales, North", "group:7"]),
        ("user:bo|Group:hr", ["user:bo", "group:hr"]),
        ("auth0|123", ["group:auth0|123"]),
        ("hr; user:google-oauth2|1", ["group:hr", "user:google-oauth2|1"]),
        ("samlp|acme|jo|auth0|2", ["group:samlp|acme|jo", "group:auth0|2"]),
    ],
)
def test_a_list_in_a_cell_is_split(read, cell, allow):
    assert read([HEADER, [1, "A", cell]], **GUARDED)[0].acl == Acl(allow)


@pytest.mark.parametrize(
    "cell",
    [
        *["Smith, Jo", "a,b;c", "CN=bo,OU=staff", "['bo']", "a@x.org b@x.org", "Bo <b@x.org>"],
        *["*", "temp-*", "42.0", "#N/A", "=A1", 12345678901234567890, "user:"],
    ],
)
def test_a_deny_cell_that_might_miss_its_person_refuses_the_row(read, cell):
    failure, document = read([HEADER, [1, "A", "hr", cell], [2, "B", "hr"]], **GUARDED)
    assert (failure.source, document.id) == ("d.xlsx, sheet 'Main', row 2", "2")


@pytest.mark.parametrize(
    ("cell", "deny"),
    [("auth0|123", ["auth0|123"]), ("acme|7", ["7", "acme", "acme|7"]), ("a;b", ["a", "b"])],
)
def test_an_id_with_a_bar_is_denied_whole(read, cell, deny):
    [document] = read(f"id,text,may,not\n1,A,hr,{cell}", **GUARDED)
    assert document.acl.deny == tuple(f"user:{name}" for name in deny)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"not": None, "org": "t"}, "is null"),
        ({"barred": ["bo"], "org": "t"}, "no 'not'"),
        ({"not": [None], "org": "t"}, "only text"),
        ({"not": [], "org": None}, "one tenant"),
        ({"not": [], "org": " "}, "one tenant"),
        ({"not": [], "org": [""]}, "The tenant"),
        ({"not": [], "company": "t"}, "no 'org'"),
    ],
)
def test_a_deny_or_tenant_that_was_lost_refuses_the_row(read, more, cause):
    rows = [{"id": 1, "text": "A", **more}, {"id": 2, "text": "B", "not": "", "org": "t"}]
    failure, document = read(json.dumps(rows), "d.json", deny_users=["not"], tenant="org")
    assert cause in failure.message
    assert document.acl == Acl(public=True, tenant="t")


def test_merged_and_padded_cells_deny_whom_they_show(read):
    layout = {"merges": ["D2:D3"], "formats": {"D2": "0000"}}
    documents = read([HEADER, [1, "A", "hr", 42], [2, "B", "hr"]], layout=layout, **GUARDED)
    assert [each.acl.deny for each in documents] == [("user:0042",)] * 2


def test_deny_columns_need_a_format_whose_blanks_are_sure(tmp_path):
    with pytest.raises(InputError, match=r"\.xlsx"):
        chosen_rows(tmp_path / "d.ods", Book([], sure_of_blanks=False), Columns(**GUARDED))


def test_an_empty_allow_cell_lets_nobody_in_even_in_a_public_run(read, notices):
    assert read("id,text,may,not\n1,A,,", **GUARDED)[0].acl == Acl()
    assert "nobody" in notices[0]


def test_the_runs_deny_and_tenant_still_narrow(read):
    run = Acl(["group:all"], ["user:x"], tenant="t")
    content = "id,text,not,org\n1,A,bo,t\n2,B,,other\n3,C,,"
    document, other, blank = read(content, acl=run, deny_users=["not"], tenant="org")
    assert document.acl == Acl(["group:all"], ["user:bo", "user:x"], tenant="t")
    assert "this run's is 't'" in other.message
    assert "one tenant" in blank.message


def test_only_a_clear_yes_makes_a_row_public(read):
    *documents, failure = read("id,text,open\n1,A,Yes\n2,B,FALSE\n3,C,\n4,D,maybe", public="open")
    assert [each.acl.public for each in documents] == [True, False, False]
    assert "true, false" in failure.message


@pytest.mark.parametrize("row", ["1,Hello, all,hr,", "1,A,hr"])
def test_a_ragged_row_is_refused_rather_than_shifted(read, row):
    failure, document = read(f"id,text,may,not\n{row}\n2,B,hr,", **GUARDED)
    assert "and the header 4" in failure.message
    assert document.id == "2"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,text,may\n1,A,hr", "no column 'not'"),
        ("id,text,may,not,NOT\n1,A,hr,,bo", "twice"),
        ("id,ID,text,may,not\n1,2,A,hr,", "twice"),
        ("id,text,may,not,denied_groups\n1,A,hr,,temps", "would not be enforced"),
        ("id,text,may,not\n1,A,hr,\n\nKey,Note,Barred,Open\n2,B,temps,hr", "second header"),
    ],
)
def test_doubt_about_a_column_refuses_the_file(read, content, cause):
    [failure] = read(content, **GUARDED)
    assert failure.source == "d.csv"
    assert cause in failure.message


def test_a_header_that_comes_again_in_another_order_is_followed(read):
    _, second = read("id,text,may,not\n1,A,hr,bo\nid,text,not,may\n2,B,bo,hr", **GUARDED)
    assert second.acl == Acl(["group:hr"], ["user:bo"])


def test_a_sheet_without_the_columns_is_left_out_and_one_with_some_refuses(read, notices):
    rows = [HEADER, [1, "A", "hr"]]
    [document] = read(rows, layout={"others": {"Help": [["Read me"]]}}, **GUARDED)
    assert document.id == "1"
    assert "'Help'" in notices[0]
    [failure] = read(rows, layout={"others": {"More": [HEADER[:3], [2, "B", "hr"]]}}, **GUARDED)
    assert "Sheet 'More'" in failure.message


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"who": {}}, "no 'who.may'"),
        ({"who": {"may": ["hr"], "deny": ["bo"]}}, "permission"),
        ({"who": {"may": ["hr"], "MAY": []}}, "twice"),
        ({"who": {"may": [{"name": "hr"}]}}, "only text"),
        ({"who": {"may": ["hr"]}, "acl": {"deny": ["user:bo"]}}, "would not be enforced"),
    ],
)
def test_a_json_row_fails_closed(read, more, cause):
    rows = [{"id": 1, "text": "A", **more}, {"id": 2, "text": "B", "who": {"may": "hr"}}]
    failure, document = read("\n".join(map(json.dumps, rows)), "d.jsonl", allow_groups=["who.may"])
    assert cause in failure.message
    assert document.acl == Acl(["group:hr"])


def test_a_json_rows_own_acl_holds_when_only_its_text_is_named(read):
    row = {"id": 1, "body": "A", "acl": {"allow": ["user:a"]}}
    assert read(json.dumps(row), "d.jsonl", text=["body"])[0].acl == Acl(["user:a"])
    wrapped = json.dumps({"acl": row.pop("acl"), "rows": [row]})
    assert "beside the rows" in read(wrapped, "d.json", text=["body"])[0].message


@pytest.mark.parametrize(
    "given",
    [{"text": "body"}, {"id": ["a"]}, {"title": " "}, {"allow_users": ["A"], "deny_users": ["a"]}],
)
def test_columns_are_checked_when_they_are_named(given):
    with pytest.raises(InputError, match="column"):
        Columns(**given)
