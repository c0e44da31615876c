"""Source documents as applications really shape them."""

import pytest

from rag_opensearch import Acl, Slice, SourceFields
from rag_opensearch.errors import InputError
from rag_opensearch.store.source.reading import read_document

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
        {"org": ["acme", "globex"]},
        {"org": ""},
    ],
)
def test_permissions_that_cannot_be_understood_allow_nobody(fault):
    assert read({"open": True, **fault}).acl == Acl()


def test_a_required_tenant_hides_documents_without_one():
    fields = SourceFields("s", text="t", all_public=True, tenant="org", require_tenant=True)
    assert read({}, fields).acl == Acl()
    assert read({"org": "acme"}, fields).acl == Acl(public=True, tenant="acme")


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
    ],
)
def test_unclear_fields_are_refused(source, fields, message):
    with pytest.raises(InputError, match=message):
        SourceFields(source, text="body", **fields)


@pytest.mark.parametrize("text", ["", "1", "3/2", "1/0", "-1/2", "a/b", "1/99999"])
def test_a_bad_slice_is_refused(text):
    with pytest.raises(InputError, match="slice"):
        Slice.parse(text)
