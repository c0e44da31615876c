"""Reads and writes over HTTP."""

import json
from dataclasses import asdict

import pytest

from rag_opensearch import Principal, Rag
from rag_opensearch.server.settings import MAX_READ_BYTES
from tests.support.service import (
    BONUS,
    INTERN,
    LEAVE,
    PLUGIN,
    RECRUITER,
    WRITER,
    back_end,
    checked,
    events,
)

JSON = {"Content-Type": "application/json"}


def untimed(answer):
    return json.loads(json.dumps(answer | {"timings": None}))


@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_an_answer_is_the_librarys_whether_streamed_or_not(api, rag, mode):
    expected = untimed(asdict(rag.ask(BONUS, Principal("recruiter", ["staff", "hr"]), mode=mode)))
    assert expected["text"] == "9,000 euros"
    assert untimed(api.post("/v1/ask", RECRUITER, question=BONUS, mode=mode)) == expected

    body = {"question": BONUS, "mode": mode}
    reply = api.client.post("/v1/ask/stream", headers=RECRUITER, json=body)
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert reply.headers["cache-control"] == "no-store"
    (first, found), (last, answer) = events(reply.text)
    assert (first, last, untimed(answer)) == ("passages", "answer", expected)
    assert [each["hit"] for each in found["passages"]] == [p["hit"] for p in answer["passages"]]


def test_a_forbidden_fact_and_an_absent_one_stream_alike(api):
    def streamed(question):
        reply = api.client.post("/v1/ask/stream", headers=INTERN, json={"question": question})
        return [(name, untimed(data)) for name, data in events(reply.text)]

    forbidden = streamed(BONUS)
    assert forbidden == streamed("Who painted the Mona Lisa?")
    assert forbidden[0] == ("passages", untimed({"passages": []}))
    assert forbidden[1][1]["abstained"]


def test_a_filter_only_narrows(api):
    people = {"term": {"metadata.department": "people"}}
    assert api.found(INTERN, filter=people) == {"leave", "remote-work"}
    assert api.found(INTERN, filter={"bool": {"should": [{"match_all": {}}]}}) == api.found(INTERN)


@pytest.mark.parametrize("path", ["/v1/ask", "/v1/ask/stream", "/v1/search"])
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "Not valid JSON"),
        (b'{"question": ', 400, "Not valid JSON"),
        (b'{"question": "a", "question": "b"}', 400, "twice"),
        (b'{"question": "a", "k": NaN}', 400, "NaN"),
        (b'{"question": "caf\xe9"}', 400, "UTF-8"),
        (b"[" * 100_000, 400, "nested"),
        (b"[]", 422, "`body`"),
        (b"null", 422, "`body`"),
        (b"{}", 422, "`question`: Field required"),
        (b'{"question": " "}', 422, "empty"),
        (b'{"question": 7}', 422, "`question`"),
        (b'{"question": "\\ud800"}', 422, "nicode"),
        (b'{"question": "a", "\\ud800": 1}', 422, "unknown"),
        (json.dumps({"question": "a" * 2001}), 422, "limit is 2,000"),
        (b'{"question": "a", "k": 0}', 422, "`k`"),
        (b'{"question": "a", "k": true}', 422, "`k`"),
        (b'{"question": "a", "k": 51}', 422, "limit is 50"),
        (b'{"question": "a", "k": 1' + b"0" * 400 + b"}", 422, "`k`"),
        (b'{"question": "a", "retrieval": "fuzzy"}', 422, "hybrid"),
        (b'{"question": "a", "filters": {}}', 422, "`filters` is unknown"),
        (b'{"question": "a", "filter": {"script": {}}}', 422, "script"),
        (b" " * (MAX_READ_BYTES + 1), 413, "1,048,576 bytes"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_body_is_refused_with_its_cause(api, path, body, status, cause):
    assert cause in checked(api.client.post(path, headers=INTERN | JSON, content=body), status)


def test_a_body_of_unstated_length_is_cut_off_at_the_limit(api):
    chunks = (b" " * 65_536 for _ in range(MAX_READ_BYTES // 65_536 + 1))
    assert "limit" in checked(
        api.client.post("/v1/ask", headers=INTERN | JSON, content=chunks), 413
    )


def test_oversized_headers_are_refused(api):
    assert "headers" in api.get("/v1/me", INTERN | {"X-Padding": "a" * 1_500_000}, 413)


def test_unknown_routes_and_methods_say_where_to_look(api):
    assert "openapi.json" in api.get("/v1/nothing", status=404)
    assert "openapi.json" in api.get("/v1/ask", status=405)
    api.get("/page/..%2Fsettings.py", status=404)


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


def test_a_service_is_ready_before_its_index_exists(serve, opensearch_url, index_name):
    with Rag(index_name, url=opensearch_url, generator="google/flan-t5-small") as rag:
        api = serve(rag)
        api.get("/ready")
        assert "no index" in api.post("/v1/ask/stream", INTERN, 404, question=LEAVE)
        row = {"id": "leave", "text": "Parental leave lasts 9 weeks.", "acl": {"public": True}}
        api.post("/v1/ingest", WRITER, documents=[row])
        assert api.post("/v1/ask", INTERN, question=LEAVE)["text"] == "9 weeks"


def test_with_another_encoder_than_the_indexs_it_is_not_ready(serve, rag, opensearch_url):
    models = {
        "encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "generator": "google/flan-t5-small",
    }
    api = serve(Rag(rag.index, url=opensearch_url, **models))
    assert api.client.head("/ready").status_code == 503
    assert "all-MiniLM" in api.post("/v1/ask", INTERN, 409, question=LEAVE)


def test_without_its_cluster_it_is_up_but_not_ready(serve, closed_port):
    url = f"http://127.0.0.1:{closed_port}"
    api = serve(Rag("absent", url=url, generator="google/flan-t5-small"))
    api.get("/health")
    api.get("/ready", status=503)
    message = api.post("/v1/ask", INTERN, 503, question=LEAVE)
    assert "OpenSearch" in message
    assert str(closed_port) not in message
    assert api.post("/v1/plugin/answer", PLUGIN, question=LEAVE, hits=[])["abstained"]
