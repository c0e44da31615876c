"""Claims, through the library and the service. The small generator is sure of few."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest

from rag_opensearch import Principal
from rag_opensearch.errors import InputError
from rag_opensearch.models import Traits
from tests.support.service import INTERN, LEAVE, RECRUITER, WRITER, eventually

UNPAID = "Parental leave is unpaid."
BONUS = "The signing bonus for a senior engineer is 9,000 euros."
STAFF = Principal("intern", ["staff"])


def untimed(verdict):
    return json.loads(json.dumps(verdict | {"timings": None}))


def test_a_verdict_is_the_librarys_and_is_audited_and_counted(serve, rag):
    api = serve()
    verdict = api.post("/v1/verify", INTERN, claim=UNPAID)
    assert untimed(verdict) == untimed(asdict(rag.verify(UNPAID, STAFF)))
    assert verdict["label"] == "refutes"
    assert verdict["citations"][0]["quote"] == "Parental leave lasts 20 weeks on full pay."
    (line,) = api.audit()
    assert line["action"] == "verify"
    assert [each["doc_id"] for each in line["shown"]] == [
        each["hit"]["doc_id"] for each in verdict["passages"]
    ]
    assert api.metric("answers_total", outcome="refutes") == 1
    assert api.metric("stage_seconds_count", stage="generate") == 1

    api.audit_log.unlink()
    api.audit_log.mkdir()
    assert "audit log" in api.post("/v1/verify", INTERN, 503, claim=UNPAID)


def test_a_forbidden_fact_and_an_absent_one_look_alike(api):
    allowed = api.post("/v1/verify", RECRUITER, claim=BONUS)
    assert allowed["passages"][0]["hit"]["doc_id"] == "pay"
    forbidden = api.post("/v1/verify", INTERN, claim=BONUS)
    absent = api.post("/v1/verify", INTERN, claim="The moon is made of cheese.")
    finance = {"term": {"metadata.department": "finance"}}
    filtered = api.post("/v1/verify", RECRUITER, claim=BONUS, filter=finance)
    assert untimed(forbidden) == untimed(absent) == untimed(filtered)
    assert (forbidden["label"], forbidden["passages"]) == ("not_enough_information", [])


@pytest.mark.parametrize(
    ("headers", "body", "status", "cause"),
    [
        ({}, {"claim": UNPAID}, 401, "Bearer"),
        (WRITER, {"claim": UNPAID}, 403, "do not allow"),
        (INTERN, {"claim": " "}, 422, "The claim is empty"),
        (INTERN, {"claim": "a" * 2001}, 422, "limit is 2,000"),
        (INTERN, {"claim": UNPAID, "k": 51}, 422, "limit is 50"),
        (INTERN, {"claim": UNPAID, "groups": ["hr"]}, 422, "`groups` is unknown"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(api, headers, body, status, cause):
    assert cause in api.post("/v1/verify", headers, status, **body)


def test_the_library_refuses_what_is_no_claim(rag):
    with pytest.raises(InputError, match="The claim must be text"):
        rag.verify(None, STAFF)
    with pytest.raises(InputError, match="call `verify`"):
        rag.judge(UNPAID)


def test_the_caller_hears_of_an_unsuited_generator(api, rag, monkeypatch):
    monkeypatch.setattr(rag.handle.models.generator(), "traits", Traits())
    assert "instruction-tuned" in api.post("/v1/verify", INTERN, 501, claim=UNPAID)


def test_claims_and_questions_share_a_batch_and_end_apart(serve, brake, rag, monkeypatch):
    api, generator, too_long = serve(), rag.handle.models.generator().model, f"{UNPAID} " * 12
    monkeypatch.setattr(generator, "format", replace(generator.format, max_tokens=110))
    with ThreadPoolExecutor(4) as pool:
        pool.submit(api.post, "/v1/verify", RECRUITER, claim=UNPAID)
        assert brake.holding.wait(60)
        refused = pool.submit(api.post, "/v1/verify", INTERN, 422, claim=too_long)
        verdict = pool.submit(api.post, "/v1/verify", INTERN, claim=UNPAID)
        answer = pool.submit(api.post, "/v1/ask", INTERN, question=LEAVE)
        eventually(lambda: api.metric("queued", queue="questions") == 3)
        brake.released.set()
    assert "no room" in refused.result()
    assert verdict.result()["label"] == "refutes"
    assert "20 weeks" in answer.result()["text"]
    assert api.metric("batch_size_count") == 2
