"""One rule says, for every format, which keys look like permissions."""

import csv
import io
import json

import pytest

from rag_opensearch import Acl, Columns, read_documents
from rag_opensearch.types import Failure
from tests.support.files import parse_in_process

PERMISSIONS = [
    *[(key, "hr") for key in ("user_group", "group_id", "Okta groups", "Allowed emails")],
    *[("access", False), ("denied", True), ("Extra groups", ["hr"])],
    *[(key, ["hr"]) for key in ("visible_to", "groups", "group", "Role", "users", "blocked")],
    *[(key, "hr") for key in ("security.visibleTo", "AD Groups", "roles", "access", "visibility")],
    *[(key, "hr") for key in ("required_role", "sp_acl", "access_policy", "restricted_for")],
    *[(key, "hr") for key in ("allowed_orgs", "denied_sids", "role_required", "access_label")],
    *[(key, "acme") for key in ("tenant", "Tenant name", "tenant_key", "owner_tenant")],
    *[(key, True) for key in ("private", "isPrivate", "Restricted", "private_note")],
    *[(key, False) for key in ("public", "is-public", "allow_guests", "public_access")],
    *[("deny", ""), ("tenant", ""), ("deny_ids", 7), ("access_level", 3), ("group_ids", 12)],
    *[("groups", "12;15"), ("groups", "3rd-floor"), ("groups", []), ("Who", "group:hr")],
    *[("allowed_emails", "bo@x.org"), ("privacy", "Private"), ("\uff24\uff25\uff2e\uff39", "hr")],
]
DATA = [
    *[("Muscle groups", "Legs"), ("Wheelchair access", "Ramp"), ("Pets allowed", "Cats")],
    *[("Private room", "Yes"), ("Restricted stock", "RSU"), ("ACL injury", "No")],
    *[("Roles and responsibilities", "Leads"), ("Planning permission", "Granted")],
    *[("Group", "A"), ("Role", "Chair"), ("Team", "hr"), ("group_id", 7), ("Blood group", "B")],
    *[("private", False), ("public", True), ("visibility", "public"), ("Visibility", "Good")],
    *[("groups", 12), ("Active users", "1,200"), ("users", "1.2M"), ("Principal", "$5,000.50")],
    *[("Days allowed", 25), ("Allowed", "Yes"), ("allow_comments", False), ("Rule", "allow")],
    *[("Last access", "2026-01-31"), ("Public holiday", "Easter"), ("Tenant phone", "555 0100")],
    *[("Private notes", "Call back"), ("Denied reason", "Too late"), ("tags", ["private"])],
    *[("Max users allowed", 5), ("Principal investigator", "Bo"), ("Access road", "B12")],
]


@pytest.fixture
def refused(tmp_path, monkeypatch):
    parse_in_process(monkeypatch)

    def refused(content, name, columns=None):
        (tmp_path / name).write_text(content)
        [item] = read_documents([tmp_path / name], Acl(["group:staff"]), columns=columns)
        assert not isinstance(item, Failure) or "looks like a permission" in item.message
        return isinstance(item, Failure)

    return refused


def formats(key, value):
    name, said = json.dumps(key), json.dumps(value)
    row = {"id": "a", "text": "Pay", key: value}
    cells = [[*row], ["a", "Pay", value if isinstance(value, str) else said]]
    csv.writer(table := io.StringIO()).writerows(cells)
    columns = Columns(id="id", text=["text"])
    return {
        "csv": (table.getvalue(), "d.csv"),
        "csv columns": (table.getvalue(), "d.csv", columns),
        "json": (json.dumps({"note": "Pay", "more": {key: value}}), "d.json"),
        "json table": (json.dumps({"rows": [{"note": "Pay", key: value}]}), "d.json"),
        "json lists": (json.dumps(cells), "d.json"),
        "json rows": (json.dumps([row]), "d.json"),
        "beside rows": (json.dumps({key: value, "r": [{"id": 1, "text": "A"}]}), "d.json", columns),
        "jsonl": (json.dumps(row), "d.jsonl"),
        "jsonl columns": (json.dumps(row), "d.jsonl", columns),
        "yaml": (f"---\ntitle: Pay\n{name}: {said}\n---\nText", "d.md"),
        "toml": (f"+++\r\n[params]\r\n{name} = {said}\r\n+++\r\nText", "d.md"),
        "json front matter": (f"{{\n{name}: {said}\n}}\nText", "d.md"),
    }


@pytest.mark.parametrize(("key", "value"), PERMISSIONS, ids=str)
def test_a_permission_is_refused_in_every_format(refused, key, value):
    assert [name for name, file in formats(key, value).items() if not refused(*file)] == []


@pytest.mark.parametrize(("key", "value"), DATA, ids=str)
def test_data_is_stored_in_every_format(refused, key, value):
    assert [name for name, file in formats(key, value).items() if refused(*file)] == []


@pytest.mark.parametrize("key", ["deny", "tenant", "groups", "public"])
@pytest.mark.parametrize("value", [None, ""])
def test_a_permission_key_whose_value_was_lost_is_refused(refused, key, value):
    assert refused(json.dumps({"id": 1, "text": "A", key: value}), "d.jsonl")


@pytest.mark.parametrize(
    "front",
    [
        "---\nprivate = true\n---",
        "---\ntitle: Pay: 2026\nprivate: true # for now\n---",
        "---\nauthor: [\ngroups:\n  - hr\n---",
        "---\nprivate: true\nprivate: false\n---",
        "+++\nprivate = True\n+++",
        "+++\nsecurity.groups = ['hr']\n+++",
        '{\n"title": "Pay",\n"private": true,,\n}',
        ';;;\n"title": "Pay",\n"private": true\n;;;',
        "\ufeff\n---\n" + "# remark\n" * 2000 + "access:\n  read: [hr]\n...",
    ],
    ids=lambda front: front[-30:],
)
def test_front_matter_is_checked_however_it_is_written(refused, front):
    assert refused(f"{front}\nText", "d.md")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("# Settings\n\n---\nprivate: true\n---\n", "d.md"),
        ("---\nsummary: |\n  access: by car\n---\nText", "d.md"),
        ("Question,We may deny a claim\nWhy?,Yes", "d.csv"),
        ('{"users": [{"name": "Bo"}], "total": 1}', "d.json"),
    ],
)
def test_prose_and_a_table_of_users_state_no_permission(refused, content, name):
    assert not refused(content, name)
