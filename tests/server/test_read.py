"""Answers, verdicts and written questions over HTTP, streamed or not."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest

from rag_opensearch import Acl, Decoding, Document, Principal
from rag_opensearch.errors import InputError
from rag_opensearch.models import Traits
from tests.support.harder import (
    BIRTHPLACE,
    BRIDGE,
    CHAIN,
    EARLIER,
    EARLIER_ANSWER,
    FOLLOW_UP,
    REWRITTEN,
)
from tests.support.service import (
    BONUS,
    INTERN,
    LEAVE,
    RECRUITER,
    WRITER,
    events,
    eventually,
)

UNPAID = "Parental leave is unpaid."
BONUS_CLAIM = "The signing bonus for a senior engineer is 9,000 euros."
STAFF = Principal("intern", ["staff"])
HOPPING = {"question": BIRTHPLACE, "k": 1, "second_hop": True, "length": "short"}


def untimed(verdict):
    return json.loads(json.dumps(verdict | {"timings": None}))


@pytest.fixture(scope="module")
def chain(rag):
    rag.ingest(CHAIN)
    yield
    for document in CHAIN:
        rag.delete(document.id)


def shown(api):
    return [[each["doc_id"] for each in line["shown"]] for line in api.audit()]


def streamed(api, headers, body):
    return events(api.client.post("/v1/ask/stream", headers=headers, json=body).text)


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


def test_a_forbidden_fact_and_an_absent_one_stream_alike(api, rag):
    def told():
        body = {"question": "How much is the bonus for parental leave?", "threshold": 1}
        return [(name, untimed(data)) for name, data in streamed(api, INTERN, body)]

    absent = told()
    secret = "The bonus for parental leave is 700 euros."
    rag.ingest([Document("secret", secret, acl=Acl(allow=["group:hr"]))])
    try:
        assert told() == absent
    finally:
        rag.delete("secret")
    assert absent[1][1]["abstained"]
    assert absent[1][1]["related"][0]["doc_id"] == "leave"


@pytest.mark.parametrize("path", ["/v1/ask", "/v1/ask/stream"])
def test_related_passages_are_search_hits_and_are_audited(serve, path):
    api, body = serve(), {"question": "Is there a crèche during parental leave?", "threshold": 1}
    reply = api.client.post(path, headers=INTERN, json=body)
    related = (events(reply.text)[-1][1] if "stream" in path else reply.json())["related"]
    assert related
    assert {hit["doc_id"] for hit in related} <= {name for line in shown(api) for name in line}
    hits = api.post("/v1/search", INTERN, question=body["question"], k=5)["hits"]
    assert all(hit in hits for hit in related)


def test_the_schema_has_the_librarys_length_and_an_answers_form(api):
    schemas = api.get("/openapi.json")["components"]["schemas"]
    for name in "Ask", "AnswerFromHits":
        length = schemas[name]["properties"]["length"]
        assert (length["default"], len(length["enum"])) == (Decoding.length, 3)
    assert {"form", "related"} <= schemas["Answer"]["properties"].keys()
    assert "FieldHit" in schemas["FieldAnswer"]["properties"]["related"]["items"]["$ref"]


def test_a_filter_only_narrows(api):
    people = {"term": {"metadata.department": "people"}}
    assert api.found(INTERN, filter=people) == {"leave", "remote-work"}
    assert api.found(INTERN, filter={"bool": {"should": [{"match_all": {}}]}}) == api.found(INTERN)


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
    allowed = api.post("/v1/verify", RECRUITER, claim=BONUS_CLAIM)
    assert allowed["passages"][0]["hit"]["doc_id"] == "pay"
    forbidden = api.post("/v1/verify", INTERN, claim=BONUS_CLAIM)
    absent = api.post("/v1/verify", INTERN, claim="The moon is made of cheese.")
    finance = {"term": {"metadata.department": "finance"}}
    filtered = api.post("/v1/verify", RECRUITER, claim=BONUS_CLAIM, filter=finance)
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
    monkeypatch.setattr(rag.handle.models, "checker_for", lambda _asker: None)
    assert "instruction-tuned" in api.post("/v1/verify", INTERN, 501, claim=UNPAID)


def test_claims_and_questions_share_a_batch_and_end_apart(serve, brake, rag, monkeypatch):
    api, generator, too_long = serve(), rag.handle.models.generator().model, f"{UNPAID} " * 12
    monkeypatch.setattr(generator, "format", replace(generator.format, max_tokens=110))
    monkeypatch.setattr(rag.handle.models, "checker_for", lambda _asker: generator)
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


def test_fused_sentences_are_each_cited_and_only_from_what_one_may_see(api):
    options = {"mode": "fusion", "length": "sentences", "k": 2}
    answer = api.post("/v1/ask", INTERN, question=LEAVE, **options)
    assert answer["method"] == "fusion"
    first = answer["sentences"][0]
    assert "20 weeks" in answer["text"][first["start"] : first["end"]]
    assert "20 weeks" in answer["citations"][first["citations"][0]]["quote"]
    assert api.post("/v1/ask", INTERN, question=BONUS, **options)["abstained"]


def test_a_threshold_holds_for_its_own_request(api):
    assert api.post("/v1/ask", INTERN, question=LEAVE, k=1, threshold=1)["abstained"]
    assert "20 weeks" in api.post("/v1/ask", INTERN, question=LEAVE, k=1)["text"]


def test_a_follow_up_is_rewritten_and_its_history_grants_nothing(api):
    body = {"question": FOLLOW_UP, "history": [{"question": EARLIER, "answer": EARLIER_ANSWER}]}
    allowed, denied = (api.post("/v1/ask", who, k=1, **body) for who in (RECRUITER, INTERN))
    assert allowed["rewritten"] == denied["rewritten"] == REWRITTEN
    assert (allowed["text"], denied["text"], denied["passages"]) == ("9,000 euros", None, [])


def test_a_second_hop_keeps_permissions_and_is_audited_with_its_bridge(serve, chain):
    api = serve()
    answer = api.post("/v1/ask", RECRUITER, **HOPPING)
    assert (answer["text"], answer["hops"]) == ("Tromsø", 2)
    assert answer["citations"][-1]["quote"] == BRIDGE
    assert streamed(api, RECRUITER, HOPPING)[-1][1]["citations"] == answer["citations"]
    assert shown(api) == [["marwick", "gauge"], ["gauge"], ["marwick"]]
    assert api.audit()[1]["request_id"] == api.audit()[2]["request_id"]

    denied = streamed(api, INTERN, HOPPING)
    assert denied[-1][1]["abstained"]
    assert "Tromsø" not in str(denied)


def test_a_nested_question_takes_no_more_hops_than_allowed(api, chain):
    nested = {"question": "Where was the person who designed the Heron gauge born?", "k": 1}
    assert "Tromsø" in api.post("/v1/ask", RECRUITER, **nested)["text"]
    assert "Tromsø" not in str(api.post("/v1/ask", RECRUITER, max_hops=1, **nested))


def test_a_streamed_second_hop_is_withheld_if_it_cannot_be_audited(serve, chain, brake):
    api = serve()
    with api.client.stream("POST", "/v1/ask/stream", headers=RECRUITER, json=HOPPING) as reply:
        api.audit_log.unlink()
        api.audit_log.mkdir()
        brake.released.set()
        (first, _), (last, problem) = events(reply.read().decode())
    assert (first, last) == ("passages", "error")
    assert "audit log" in problem["error"]["message"]


def test_a_question_is_written_only_from_what_one_may_see_and_is_audited(serve):
    api = serve()
    written = api.post("/v1/write-question", RECRUITER, answer="9,000 euros")
    assert "signing bonus" in written["text"]
    forbidden = api.post("/v1/write-question", INTERN, answer="9,000 euros", k=1)
    assert forbidden == api.post("/v1/write-question", INTERN, answer="7,500 euros", k=1)
    assert forbidden["text"] is None
    assert shown(api) == [["pay"], [], []]
    assert api.metric("answers_total", outcome="no_question") == 2

    api.audit_log.unlink()
    api.audit_log.mkdir()
    assert "audit log" in api.post("/v1/write-question", RECRUITER, 503, answer="9,000 euros", k=1)


def test_the_caller_hears_of_a_generator_that_writes_no_questions(api, rag, monkeypatch):
    generator = rag.handle.models.generator()
    monkeypatch.setattr(generator, "traits", Traits())
    assert "instruction-tuned" in api.post("/v1/write-question", INTERN, 501, answer="28", k=1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threshold": 50}, "`threshold`"),
        ({"length": "long"}, "'short' or 'sentences'"),
        ({"second_hop": "yes"}, "`second_hop`"),
        ({"max_hops": 9}, "`max_hops`"),
        ({"history": [{"question": "Why?", "user": "ceo"}]}, "`user` is unknown"),
        ({"history": [{"question": "Why?"}] * 101}, "at most 100"),
        ({"history": [{"question": "\ud83d"}]}, "`history.0.question`"),
    ],
)
def test_a_bad_option_is_refused_by_name(api, options, cause):
    assert cause in api.post("/v1/ask", INTERN, 422, question=LEAVE, **options)
