"""Sentences, fusion, thresholds, follow-ups, a second hop and written questions."""

import pytest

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
from tests.support.service import BONUS, INTERN, LEAVE, RECRUITER, events

HOPPING = {"question": BIRTHPLACE, "k": 1, "second_hop": True}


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
        ({"history": [{"question": "Why?", "user": "ceo"}]}, "`user` is unknown"),
        ({"history": [{"question": "Why?"}] * 101}, "at most 100"),
        ({"history": [{"question": "\ud83d"}]}, "`history.0.question`"),
    ],
)
def test_a_bad_option_is_refused_by_name(api, options, cause):
    assert cause in api.post("/v1/ask", INTERN, 422, question=LEAVE, **options)
