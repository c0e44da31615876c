"""The audit log, metrics and traces."""

import os
import stat

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rag_opensearch.server import telemetry
from tests.support.service import (
    BONUS,
    INTERN,
    RECRUITER,
    WRITER,
    back_end,
    eventually,
)

STAGES = ["encode", "search", "rerank", "generate"]


def test_the_audit_log_has_each_revision_shown_and_no_text(serve, rag):
    api = serve()
    answer = api.post("/v1/ask", RECRUITER, question=BONUS)
    api.client.post("/v1/ask/stream", headers=RECRUITER, json={"question": BONUS})
    refusal = api.post("/v1/ask", INTERN, question=BONUS)
    api.found(back_end('eve"\n{'))
    body = {"doc_id": "absent", "acl": {"allow": ["group:hr"]}}
    request_id = api.client.post("/v1/acl", headers=WRITER, json=body).headers["X-Request-Id"]

    asked, streamed, declined, searched, changed, ended = api.audit()
    assert (changed["outcome"], ended["outcome"]) == ("started", "not_found")
    assert changed["request_id"] == ended["request_id"] == request_id != asked["request_id"]
    assert asked["principal"] == {"user": "recruiter", "groups": ["staff", "hr"], "tenant": None}
    assert asked["shown"] == streamed["shown"]
    assert asked["shown"] == [
        {"index": rag.index, "doc_id": each["hit"]["doc_id"], "revision": each["hit"]["revision"]}
        for each in answer["passages"]
    ]
    assert [each["doc_id"] for each in declined["shown"]] == [
        hit["doc_id"] for hit in refusal["related"]
    ]
    assert (searched["via"], searched["principal"]["user"]) == ("api_key", 'eve"\n{')
    assert (changed["action"], changed["documents"][0]["acl"]["allow"]) == ("acl", ["group:hr"])
    assert not any(text in api.audit_log.read_text() for text in ("bonus", "9,000", "Bearer"))
    assert stat.S_IMODE(api.audit_log.stat().st_mode) == 0o600


def test_the_audit_log_can_be_rotated_and_nothing_happens_without_it(serve):
    api = serve()
    api.audit_log.unlink()
    api.audit_log.mkdir()
    for path in ("/v1/ask", "/v1/ask/stream", "/v1/search"):
        assert "audit log" in api.post(path, RECRUITER, 503, question=BONUS)
    api.post("/v1/delete", WRITER, 503, doc_id="pay")
    api.audit_log.rmdir()
    assert "pay" in api.found(RECRUITER)
    assert len(api.audit()) == 1


def test_a_log_that_nobody_reads_refuses_requests_until_it_is_read(serve, monkeypatch):
    monkeypatch.setattr(telemetry, "WRITE_SECONDS", 0.2)
    api = serve()
    api.audit_log.unlink()
    os.mkfifo(api.audit_log)
    assert "audit log" in api.post("/v1/search", RECRUITER, 503, question=BONUS)
    eventually(lambda: api.client.get("/ready").status_code == 503)
    api.audit_log.read_text()
    eventually(lambda: api.client.get("/ready").status_code == 200)


def test_metrics_count_requests_outcomes_and_stages(serve):
    api = serve()
    api.post("/v1/ask", RECRUITER, question=BONUS)
    api.post("/v1/ask", INTERN, question=BONUS)
    api.post("/v1/ask", {}, 401, question=BONUS)
    assert api.metric("requests_total", route="/v1/ask", status="200") == 2
    assert api.metric("requests_total", route="/v1/ask", status="401") == 1
    assert api.metric("answers_total", outcome="abstained") == 1
    assert [api.metric("stage_seconds_count", stage=name) for name in STAGES] == [2] * 4
    assert "recruiter" not in api.client.get("/metrics").text


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def test_each_stage_is_a_span_in_the_callers_trace(spans, serve):
    api, trace_id = serve(), "4bf92f3577b34da6a3ce929d0e0e4736"
    parent = {"traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"}
    api.post("/v1/ask", RECRUITER | parent, question=BONUS)
    eventually(lambda: len(spans()) == 7)
    request, *stages = sorted(spans(), key=lambda span: span.name)
    assert request.name == "POST /v1/ask"
    # The second search is for the passages around the best ones.
    names = sorted(["queue", "search", *STAGES])
    assert [span.name for span in stages] == [f"rag.{name}" for name in names]
    assert {span.parent.span_id for span in stages} == {request.context.span_id}
    assert f"{request.context.trace_id:032x}" == api.audit()[0]["trace_id"] == trace_id
    assert not any("bonus" in span.to_json() for span in spans())


def test_a_whole_text_is_recorded_and_a_forbidden_one_is_not_found(serve):
    api = serve()
    (hit, *_) = api.post("/v1/search", RECRUITER, question=BONUS)["hits"]
    whole = api.post("/v1/text", RECRUITER, doc_id=hit["doc_id"])
    assert whole["text"][hit["start"] : hit["end"]] == hit["text"]
    last = api.audit()[-1]
    assert (last["action"], last["shown"][0]["doc_id"]) == ("text", hit["doc_id"])
    forbidden = api.post("/v1/text", INTERN, 404, doc_id=hit["doc_id"])
    assert forbidden == api.post("/v1/text", INTERN, 404, doc_id="absent")
    api.post("/v1/text", {}, 401, doc_id=hit["doc_id"])
