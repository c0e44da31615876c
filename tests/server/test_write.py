"""Ingest, ACL changes and deletes over HTTP."""

import json

import pytest

from tests.support.service import (
    RECRUITER,
    WRITER,
    back_end,
    checked,
)

JSON = {"Content-Type": "application/json"}


def test_writes_hold_when_they_return(api):
    doc_id, guest = "../a/b?c#d é", back_end("guest")
    row = {"id": doc_id, "text": "The ferry leaves at nine.", "acl": {"allow": ["user:guest"]}}
    assert api.post("/v1/ingest", WRITER, documents=[row])["written"] == 1
    assert api.post("/v1/ingest", WRITER, documents=[row])["unchanged"] == 1
    assert doc_id in api.found(guest)
    api.post("/v1/acl", WRITER, doc_id=doc_id, acl={"allow": ["user:other"]})
    assert doc_id not in api.found(guest)
    assert doc_id in api.found(back_end("other"))
    assert api.post("/v1/delete", WRITER, doc_id=doc_id) == {"doc_id": doc_id, "deleted": True}
    assert doc_id not in api.found(back_end("other"))
    assert "no document" in api.post("/v1/acl", WRITER, 404, doc_id=doc_id, acl={"public": True})


def test_a_link_and_a_date_come_back_and_an_unclear_one_is_named(api):
    link, acl = "https://wiki.example/tram", {"allow": ["user:rider"]}
    rows = [
        {"id": "tram", "text": "A tram.", "url": link, "updated": "14 March 2025", "acl": acl},
        {"id": "bus", "text": "A bus.", "updated": "03/04/2025", "acl": acl},
    ]
    (notice,) = api.post("/v1/ingest", WRITER, documents=rows)["notices"]
    assert notice.startswith("documents[1]: The date '03/04/2025' is ambiguous")
    found = api.post("/v1/text", back_end("rider"), doc_id="tram")
    assert (found["url"], found["updated"]) == (link, "2025-03-14")
    assert all(api.post("/v1/delete", WRITER, doc_id=row["id"])["deleted"] for row in rows)


def test_a_tenant_is_dropped_only_on_purpose(api):
    acl, outsider = {"allow": ["user:x"]}, back_end("x", tenant="beta")
    row = {"id": "own", "text": "Tenants' text.", "acl": acl | {"tenant": "acme"}}
    api.post("/v1/ingest", WRITER, documents=[row])
    assert "all tenants" in api.post("/v1/acl", WRITER, 409, doc_id="own", acl=acl)
    assert "own" not in api.found(outsider)
    changed = api.post("/v1/acl", WRITER, doc_id="own", acl=acl | {"tenant": None})
    assert changed["acl"] == {"allow": ["user:x"], "deny": [], "public": False, "tenant": None}
    assert "own" in api.found(outsider)
    api.post("/v1/delete", WRITER, doc_id="own")


def test_bad_documents_are_named_and_the_rest_stored(api):
    acl = {"allow": ["user:mixed"]}
    rows = [
        {"id": "bare", "text": "No ACL."},
        {"id": 7, "text": "A good one.", "acl": acl},
        {"id": "typo", "text": "Misspelt.", "acl": acl | {"denied": ["user:mixed"]}},
        "text",
        {"id": "\ud800", "text": "Broken.", "acl": acl},
    ]
    reply = api.client.post(
        "/v1/ingest", headers=WRITER | JSON, content=json.dumps({"documents": rows})
    )
    assert "4 not stored, 1 stored" in checked(reply, 422)
    assert reply.json()["error"]["type"] == "partly_stored"
    sources = [each["source"] for each in reply.json()["report"]["failures"]]
    assert sources == [f"documents[{number}]" for number in (0, 2, 3, 4)]
    assert api.found(back_end("mixed")) == {"welcome", "7"}
    assert api.post("/v1/delete", WRITER, doc_id=7)["deleted"]


@pytest.mark.parametrize("acl", [None, {}, [], {"allow": "group:hr"}, {"allow": ["hr"]}])
def test_a_bad_acl_changes_nothing(api, acl):
    api.post("/v1/acl", WRITER, 422, doc_id="pay", acl=acl)
    assert "pay" in api.found(RECRUITER)
