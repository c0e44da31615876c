"""Questions that share a batch share its requests, and nothing else."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
from opensearchpy import exceptions

from rag_opensearch import Principal, Rag, SourceFields
from rag_opensearch.batch import merged, side_by_side
from rag_opensearch.errors import ClusterError
from rag_opensearch.models.batching import call, run
from rag_opensearch.store.cluster import _Failover
from tests.support.harder import staff_and_hr

STAFF, HR = Principal("s", ["staff"]), Principal("h", ["staff", "hr"])
LEAVE, BONUS = "How long is parental leave?", "How large is the signing bonus?"
TEXTS = {
    "leave": "Parental leave lasts 26 weeks.",
    "sick": "Sick leave lasts 10 days.",
    "hr-bonus": "The signing bonus is 9,000 euros.",
}
SMALL = "google/flan-t5-small"
ASKED = [(BONUS, HR), (BONUS, STAFF), (LEAVE, STAFF), (LEAVE, HR)]


@pytest.fixture(scope="module")
def rag(opensearch_url):
    yield from staff_and_hr(opensearch_url, TEXTS)


@pytest.fixture
def sent(monkeypatch):
    """The endpoint of each request. `disturb(body, send)` stands before each `_msearch`."""

    class Sent(list):
        disturb = staticmethod(lambda _body, send: send(_body))

    sent, perform = Sent(), _Failover.perform_request

    def watched(transport, method, url, params=None, body=None, **options):
        sent.append(url.rsplit("/", 1)[-1])
        send = partial(perform, transport, method, url, params, **options)
        return sent.disturb(body, send) if url.endswith("_msearch") else send(body)

    monkeypatch.setattr(_Failover, "perform_request", watched)
    # A busy machine must not split a batch.
    monkeypatch.setattr("rag_opensearch.batch._PATIENCE_SECONDS", 60)
    return sent


def plain(results):
    return [replace(each, timings={}) for each in results]


def test_a_batch_makes_no_more_requests_than_one_question_and_gives_the_same_answers(rag, sent):
    alone = [rag.ask(*each) for each in ASKED]
    assert [each.text for each in alone] == ["9,000 euros", None, "26 weeks", "26 weeks"]
    sent.clear()
    rag.ask(BONUS, HR)
    of_one = sent.copy()
    sent.clear()
    assert plain(rag.ask_many(*map(list, zip(*ASKED, strict=True)))) == plain(alone)
    assert sent == of_one


def test_models_that_pad_as_on_a_gpu_make_one_pass_for_a_batch(
    rag, opensearch_url, sent, monkeypatch
):
    rag = Rag(rag.index, url=opensearch_url, precision="fp32", generator=SMALL, checker="none")
    models, passes = rag.indices.models, []
    alone, generator = [rag.ask(*each) for each in ASKED], models.generator()
    reranker = models.reranker().model

    def counted(name, function):
        return lambda *given: passes.append((name, len(given[-1]))) or function(*given)

    monkeypatch.setattr(reranker, "_batch", 32)
    monkeypatch.setattr(reranker, "run_batch", counted("rerank", reranker.run_batch))
    monkeypatch.setattr(generator, "traits", replace(generator.traits, shares_passes=True))
    monkeypatch.setattr(generator.model, "encode", counted("read", generator.model.encode))
    answers = rag.ask_many(*map(list, zip(*ASKED, strict=True)))
    assert [each.text for each in answers] == [each.text for each in alone]
    assert passes[0] == ("rerank", 3 + 2 + 2 + 3)
    assert next(count for name, count in passes if name == "read") >= 3


def test_an_attached_source_is_asked_once_for_a_batch(opensearch_url, index_name, sent):
    source = f"{index_name}-source"
    with Rag(index_name, url=opensearch_url) as rag:
        client = rag.handle.store.cluster.client

        def store(name, group):
            body = {"text": TEXTS[name], "groups": [group]}
            client.index(index=source, id=name, body=body, refresh=True)

        for name in TEXTS:
            store(name, "hr" if name.startswith("hr") else "staff")
        rag.attach(SourceFields(source, text=["text"], allow_groups=["groups"]))
        rag.sync()
        store("sick", "board")
        alone = [rag.retrieve(*each) for each in ASKED]
        sent.clear()
        rag.retrieve(BONUS, HR)
        of_one = sent.copy()
        sent.clear()
        found = side_by_side([partial(rag.retrieve, *each) for each in ASKED])
    assert plain(found) == plain(alone)
    assert sent == of_one
    assert [{hit.doc_id for hit in each.hits} for each in found[:2]] == [
        {"hr-bonus", "leave"},
        {"leave"},
    ]


@pytest.mark.parametrize("fault", ["the request", "its part"])
def test_a_search_that_the_cluster_refuses_fails_only_its_own_question(rag, sent, fault):
    secret = uuid.uuid4().hex

    def disturb(body, send):
        if secret in body and fault == "the request":
            error = {"error": {"type": "parsing_exception", "reason": body[-200:] + secret}}
            raise exceptions.RequestError(400, "parsing_exception", error)
        # OpenSearch refuses a word where it wants a number, and answers the other searches.
        return send(body.replace(f'"doc_id":["{secret}"]', f'"start":["{secret}"]'))

    def outcome(*asked, **options):
        try:
            return rag.retrieve(*asked, **options)
        except ClusterError as error:
            return error

    alone, sent.disturb = [rag.retrieve(*each) for each in ASKED], disturb
    refused = partial(outcome, LEAVE, STAFF, filter={"ids": {"values": [secret]}})
    failure, *others = side_by_side([refused, *(partial(outcome, *each) for each in ASKED)])
    assert isinstance(failure, ClusterError)
    assert plain(others) == plain(alone)


def test_a_question_that_is_held_up_holds_back_no_other():
    answered = threading.Event()

    def slow():
        assert answered.wait(60)
        return merged(list, "slow")

    def quick():
        return merged(list, "quick"), merged(list, "again"), answered.set()

    assert side_by_side([slow, quick]) == ["slow", ("quick", "again", None)]


def test_only_a_few_questions_are_read_at_a_time():
    reading, most, three = set(), [], threading.Barrier(3)

    def read(questions):
        reading.update(questions)
        three.wait(60)
        most.append(len(reading))
        three.wait(60)
        reading.difference_update(questions)
        return questions

    found = side_by_side([partial(run, call(read, [number])) for number in range(9)], cores=2)
    assert (found, max(most)) == ([[number] for number in range(9)], 3)


def test_a_call_that_fails_ends_only_those_who_made_it():
    def failing(_arguments):
        raise MemoryError

    results = []
    with pytest.raises(MemoryError):
        side_by_side([partial(merged, failing, 1), lambda: results.append(merged(list, 2))])
    assert results == [2]


def test_an_interrupted_batch_stops_its_questions():
    threads = []

    def interrupted(_arguments):
        raise KeyboardInterrupt

    def question():
        threads.append(threading.current_thread())
        merged(interrupted, None)

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(side_by_side, [question, question]).result()
    for thread in threads:
        thread.join(60)
    assert [thread.is_alive() for thread in threads] == [False, False]
