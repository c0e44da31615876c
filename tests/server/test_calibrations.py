"""A calibration as the service's background job."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from rag_opensearch import Acl, Document, Principal, Rag
from rag_opensearch.calibration import DEFAULT_CALIBRATION
from rag_opensearch.server.queue import WorkQueue
from tests.support.service import INTERN, LEAVE, WRITER, eventually, token

STAFF = {"user": "u", "groups": ["staff"]}
ROWS = [{"question": LEAVE, "answers": ["20 weeks"]}] * 20


def start(api, status=202, headers=WRITER, **changes):
    body = {"reader": STAFF, "questions": ROWS, "hide": 0} | changes
    return api.post("/v1/calibrate", headers, status, **body)


def job(api):
    return api.get("/v1/calibrate/status", WRITER)


def ended(api):
    eventually(lambda: job(api)["state"] not in ("running", "cancelling"))
    return job(api)


@pytest.fixture
def small(opensearch_url, index_name):
    """One passage and no reranker, so that twenty questions take seconds."""
    models = {"generator": "google/flan-t5-small", "reranker": "none"}
    with Rag(index_name, url=opensearch_url, **models) as rag:
        text = "Parental leave lasts 20 weeks."
        rag.ingest([Document("leave", text, acl=Acl(allow=["group:staff"]))])
        yield rag


def test_a_calibration_holds_for_readers_until_it_is_reset_and_reports_no_text(serve, small):
    api = serve(small)
    assert "has run no calibration" in api.get("/v1/calibrate/status", WRITER, 404)
    start(api, reader={"user": "outsider"})
    assert "answers with a citation, and has 0" in ended(api)["error"]["message"]

    started = start(api)
    done = ended(api)
    assert (done["id"], done["state"], done["report"]["saved"]) == (started["id"], "done", True)
    eventually(lambda: len(api.audit()) == 4)
    assert [line["outcome"] for line in api.audit()] == [
        "started",
        "invalid_input",
        "started",
        "done",
    ]
    assert api.audit()[2]["reader"] == STAFF | {"tenant": None}
    assert not any(word in json.dumps([done, api.audit()]) for word in ("leave", "weeks"))

    assert api.post("/v1/ask", INTERN, question=LEAVE)["signals"]
    api.post("/v1/calibrate/reset", WRITER)
    assert api.post("/v1/ask", INTERN, question=LEAVE)["signals"] == {}


def test_it_waits_for_a_question_runs_alone_and_stores_nothing_if_cancelled(
    serve, small, brake, monkeypatch
):
    api, pauses, wait = serve(small), [], WorkQueue.wait_until_idle

    def patient(queue, _seconds):
        pauses.append(queue)
        wait(queue, 60)

    monkeypatch.setattr(WorkQueue, "wait_until_idle", patient)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(api.post, "/v1/ask", INTERN, question=LEAVE)
        assert brake.holding.wait(60)
        started = start(api)
        eventually(lambda: pauses)
        assert "under way" in start(api, 409)
        assert "under way" in api.post("/v1/calibrate/reset", WRITER, 409)
        assert "another id" in api.post("/v1/calibrate/cancel", WRITER, 404, id="earlier")
        assert api.post("/v1/calibrate/cancel", WRITER, id=started["id"])["state"] == "cancelling"
        assert job(api)["state"] == "cancelling"
        brake.released.set()
    assert "20 weeks" in answer.result()["text"]
    assert (ended(api)["state"], job(api)["progress"]) == ("cancelled", "Retrieved 1 of 20")
    assert "cancelled" in [line.get("outcome") for line in api.audit()]
    assert small.retrieve(LEAVE, Principal("u")).calibrations == ()


def test_without_questions_it_writes_some_in_steps(serve, small):
    api = serve(small)
    start(api, questions=None)
    assert "no calibration yet" in ended(api)["error"]["message"]

    generator, reranker = small.model_names()
    small.set_calibration(replace(DEFAULT_CALIBRATION, generator=generator, reranker=reranker))
    start(api, questions=None, limit=20)
    assert "at least 20 questions" in ended(api)["error"]["message"]
    assert job(api)["progress"].endswith("of up to 20 questions")


def test_it_does_not_start_for_a_tenant_or_without_the_audit_log(serve):
    api = serve()
    assert "no tenant" in start(api, 403, token(scope="rag:write", tenant="acme"))
    api.audit_log.unlink()
    api.audit_log.mkdir()
    assert "audit log" in start(api, 503)
    assert (job(api)["state"], job(api)["progress"]) == ("failed", "Starting")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"questions": ROWS[:19]}, "at least 20"),
        ({"questions": ROWS * 101}, "at most 2000"),
        ({"questions": [*ROWS, {"question": "Why?"}]}, "questions[20]: The row has no `answers`"),
        ({"questions": [{"question": "Why?", "answers": ["so"] * 101}] * 20}, "over 100"),
        ({"questions": None, "limit": 5000}, "`limit`"),
        ({"error_rate": 10}, "`error_rate`"),
        ({"reader": None}, "`reader`"),
        ({"questions": [row | {"reader": STAFF} for row in ROWS]}, "audit log"),
    ],
)
def test_bad_input_is_refused_before_it_starts(api, changes, cause):
    assert cause in start(api, 422, **changes)
