"""Source documents as applications really shape them."""

from dataclasses import replace

import pytest

from rag_opensearch import Acl, Principal, Slice, SourceFields
from rag_opensearch.errors import InputError
from rag_opensearch.store.security import may_match
from rag_opensearch.store.source.fields import has_comments, read_document
from rag_opensearch.tables import with_captions

FIELDS = SourceFields(
    "articles",
    text=["lead", "page.parts"],
    title="title",
    metadata=["info.year", "tags", "authors.name"],
    allow="entries",
    allow_groups="acl.groups",
    deny_users="acl.banned",
    public="open",
    tenant="org",
    share_without_tenant=True,
)
HR = Acl(["group:hr"])


def read(body, fields=FIELDS):
    return read_document(fields, "a", body)


@pytest.mark.parametrize(
    ("body", "acl"),
    [
        ({"acl": {"groups": ["hr"]}}, HR),
        ({"acl": {"groups": "hr", "banned": None}}, HR),
        ({"acl.groups": ["hr", "", None]}, HR),
        ({"acl": [{"groups": [["hr"]]}, {"banned": "u7"}]}, Acl(["group:hr"], ["user:u7"])),
        ({"acl": {"groups": "hr"}, "acl.banned": 7}, Acl(["group:hr"], ["user:7"])),
        ({"acl": {"groups": "user:ann, hr"}}, Acl(["group:user:ann, hr"])),
        ({"entries": ["user:ann"], "org": ["acme"]}, Acl(["user:ann"], tenant="acme")),
        ({"entries": ["group:hr", "email:ann@example.com", "ann", "user:"]}, HR),
        ({"entries": "email:ann@example.com"}, Acl()),
        ({"entries": "email:ann@example.com", "open": True}, Acl(public=True)),
        ({"open": True}, Acl(public=True)),
        ({"open": "true", "org": 12}, Acl(public=True, tenant="12")),
        ({"open": "false"}, Acl()),
        ({"open": [True, False]}, Acl()),
        ({"open": []}, Acl()),
        ({}, Acl()),
    ],
)
def test_permissions_are_read_in_every_shape_that_opensearch_indexes(body, acl):
    assert read(body).acl == acl


@pytest.mark.parametrize(
    "fault",
    [
        {"acl": {"banned": {"name": "u7"}}},
        {"acl": {"banned": True}},
        {"acl": {"banned": 7.5}},
        {"acl": {"banned": "u" * 2000}},
        {"entries": "hr"},
        {"entries": ["group:hr", "deny:ann"]},
        {"entries": ["group:hr", "-user:ann"]},
        {"entries": ["group:hr", "user_denied:ann"]},
        {"entries": ["group:hr", "banned:ann"]},
        {"org": ["acme", "globex"]},
        {"org": ""},
    ],
)
def test_permissions_that_cannot_be_understood_allow_nobody(fault):
    assert read({"open": True, **fault}).acl == Acl()


@pytest.mark.parametrize("stated", [{}, {"require_tenant": True}, {"require_tenant": False}])
def test_a_document_without_a_tenant_is_hidden_unless_sharing_was_asked_for(stated):
    fields = SourceFields("s", text="t", all_public=True, tenant="org", **stated)
    assert fields == SourceFields("s", text="t", all_public=True, tenant="org")
    for body in ({}, {"org": None}, {"org": []}, {"org": [None]}):
        assert read(body, fields).acl == Acl()
    assert read({"org": "acme"}, fields).acl == Acl(public=True, tenant="acme")


@pytest.mark.parametrize(
    ("denied", "group"),
    [
        ("interns,contractors", "contractors"),
        ("interns; contractors", "contractors"),
        ([" interns "], "interns"),
        ("*", "interns"),
        ("intern*", "interns"),
        ("CN=Ops,OU=Bonn", "CN=Ops,OU=Bonn"),
        ("auth0|123", "auth0|123"),
    ],
)
def test_a_deny_field_keeps_out_whom_it_means(denied, group):
    fields = SourceFields("s", text="t", all_public=True, deny_groups="barred")
    acl = read({"barred": denied}, fields).acl
    assert not acl.access(Principal("u", groups=[group])).visible
    assert acl.access(Principal("u", groups=["staff"])).visible == ("*" not in denied)


@pytest.mark.parametrize(
    ("twin", "acl"),
    [
        ({"acl": {"groups": ["hr"]}}, HR),
        ({"open": True, "acl": {"banned": "u7"}}, Acl(["group:hr", "group:it"], ["user:u7"])),
        ({"acl": {"groups": ["hr"]}, "org": "acme"}, Acl(["group:hr"], tenant="acme")),
        ({"acl": {"groups": ["board"]}}, Acl()),
        ({}, Acl()),
    ],
)
def test_copies_under_several_routings_are_shown_to_those_who_may_read_all(twin, acl):
    body = {"acl": {"groups": ["hr", "it"]}}
    assert read_document(FIELDS, "a", body, [twin]).acl == acl
    assert read_document(FIELDS, "a", twin, [body]).acl == acl


def test_html_comments_are_left_out_of_text_title_and_metadata():
    body = {
        "lead": "Pay<!-- 90k -->day<!-- open",
        "page": {"parts": ["<!-- all of it -->", "a < b --> c"]},
        "title": "Pay<!-- draft -->",
        "tags": [{"note": "x<!-- y -->"}],
    }
    document = read(body)
    assert (document.text, document.title) == ("Payday\n\na < b --> c", "Pay")
    assert document.metadata == {"tags": [{"note": "x"}]}
    assert has_comments(FIELDS, body)
    assert not has_comments(FIELDS, {"lead": "a < b --> c", "other": "<!-- not read -->"})


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("docs-1", True),
        ("docs", False),
        ("docs.1", False),
        ("d*", True),
        ("docs-?", True),
        ("docs-??", False),
        (r"/docs-\d+/", True),
        ("/docs/", False),
        (r"/\p{Lower}+-1/", True),
        ("docs-${user.name}", True),
        ("${attr.internal.team}-2", False),
        ("<docs-{now/d}>", True),
    ],
)
def test_a_roles_index_pattern_is_read_as_the_security_plugin_reads_it(pattern, matches):
    assert may_match(pattern, ["docs-1"]) == matches


def test_figures_are_read_after_their_fields_names_and_titles_as_they_are_shown():
    body = {"name": "<b>Fjord</b> &amp; Co", "price": 49, "in_stock": False, "size": [{"l": 1e-7}]}
    fields = SourceFields("s", text=["price", "in_stock", "size.l"], title="name", all_public=True)
    document = read(body, fields)
    assert document.text == "price: 49\n\nin stock: no\n\nsize l: 0.0000001"
    assert (document.title, document.places) == ("Fjord & Co", ())


def test_no_heading_or_caption_reaches_into_another_field():
    table = "<table><tr><th>A<th>B<tr><td>1<td>2<tr><td>3<td>4</table>"
    body = {"a": f"<h1>Secret</h1>{table}", "b": ["Table 1: salaries", "Cuts:"], "c": table}
    fields = SourceFields("s", text=["a", "b", "c"], source_security=True)
    document = read(body, fields)
    places = with_captions(document.text, document.places)
    assert [(each.field, each.heading, each.columns) for each in places] == [
        ("a", "Secret", None),
        ("b", None, None),
        ("c", None, None),
    ]
    assert document.text[places[1].start :].startswith("Table 1")
    open_to_all = read(body, replace(fields, source_security=False, all_public=True))
    assert [each.heading for each in open_to_all.places] == ["Secret", None]


def test_texts_are_joined_in_order_and_metadata_keeps_its_paths():
    document = read(
        {
            "page": [{"parts": ["two", None, 3]}, {"parts": " four "}],
            "lead": "one",
            "title": ["Leave", "policy"],
            "info.year": 2026,
            "tags": ["hr"],
            "authors": [{"name": "a"}, {"name": "b"}],
        }
    )
    assert (document.title, document.text) == ("Leave policy", "one\n\ntwo\n\n3\n\n four ")
    metadata = {"info": {"year": 2026}, "tags": ["hr"], "authors": {"name": ["a", "b"]}}
    assert document.metadata == metadata


@pytest.mark.parametrize(
    ("source", "fields", "message"),
    [
        ("logs-*", {"all_public": True}, "give them an alias"),
        ("a,b", {"all_public": True}, "give them an alias"),
        ("_all", {"all_public": True}, "give them an alias"),
        ("a", {}, "Say who may see"),
        ("a", {"deny_groups": "d"}, "Say who may see"),
        ("a", {"all_public": True, "allow_groups": "g"}, "Say who may see"),
        ("a", {"allow_groups": "g,h"}, "not one field"),
        ("a", {"allow_groups": "acl.*"}, "not one field"),
        ("a", {"all_public": "no"}, "True or False"),
        ("a", {"all_public": True, "require_tenant": True}, "needs --tenant-field"),
        ("a", {"all_public": True, "share_without_tenant": True}, "needs --tenant-field"),
        ("a", {"public": "p", "require_tenant": True, "share_without_tenant": True}, "not both"),
    ],
)
def test_unclear_fields_are_refused(source, fields, message):
    with pytest.raises(InputError, match=message):
        SourceFields(source, text="body", **fields)


@pytest.mark.parametrize("text", ["", "1", "3/2", "1/0", "-1/2", "a/b", "1/99999"])
def test_a_bad_slice_is_refused(text):
    with pytest.raises(InputError, match="slice"):
        Slice.parse(text)
