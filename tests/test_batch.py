"""Questions that share a batch share its requests, and nothing else."""

import threading
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from opensearchpy import exceptions

from rag_opensearch import Decoding, Principal, Rag, SourceFields
from rag_opensearch.batch import merged, side_by_side
from rag_opensearch.driver import Driver
from rag_opensearch.errors import ClusterError
from rag_opensearch.generation.pending import Pending
from rag_opensearch.models import Reader, Reading, TokenModel, TokenRules, Traits
from rag_opensearch.models.batching import awaited, call, run
from rag_opensearch.models.generator import Generator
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


@pytest.mark.parametrize("doing", ["a merged call", "its own passes", "an endpoint's request"])
def test_an_interrupted_batch_has_stopped_its_questions_when_it_raises(doing):
    """One that went on would cost cores or money, and abort the process as it exits."""
    threads, passes, request = [], [], Future()

    def interrupted(_arguments):
        raise KeyboardInterrupt

    def reading():
        while len(passes) < 3000:
            passes.extend((yield from call(lambda _: [time.sleep(0.01)], [None])))

    works = {
        "a merged call": partial(merged, interrupted, None),
        "its own passes": lambda: run(reading()),
        "an endpoint's request": lambda: run(awaited(request)),
    }

    def question(work):
        threads.append(threading.current_thread())
        works[work]()

    batch = [partial(question, work) for work in ["a merged call", *[doing] * 4]]
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(side_by_side, batch).result()
    assert [thread.is_alive() for thread in threads] == [False] * 5
    assert len(passes) < 3000
    assert request.cancelled() == (doing == "an endpoint's request")


def test_a_servers_questions_may_share_one_context(rag, monkeypatch):
    both, request = threading.Barrier(2), ContextVar("request")
    request.set("r7")
    found, context = rag.retrieve(LEAVE, STAFF), copy_context()
    seen, respond = [], Driver.respond

    def meeting(*given, **options):
        both.wait(5)
        seen.append(request.get())
        return (yield from respond(*given, **options))

    batch = [Pending(found, context=context) for _ in range(2)]
    monkeypatch.setattr(Driver, "respond", meeting)
    rag.settle(batch)
    assert ([each.answer.result().text for each in batch], seen) == (["26 weeks"] * 2, ["r7"] * 2)


def test_a_question_that_is_cancelled_while_it_waits_for_its_turn_is_not_read(rag, opensearch_url):
    reading, read = threading.Barrier(3), []

    class Slow(Reader):
        name, traits = "slow", Traits(shares_passes=False)

        def read(self, prompts):
            read.append(threading.current_thread())
            if read.count(read[-1]) == 1 and len(set(read)) <= 2:
                reading.wait(60), reading.wait(60)
            return [Reading({"26 weeks": -0.1}) for _ in prompts]

    found = rag.retrieve(LEAVE, STAFF)
    batch = [Pending(found) for _ in range(5)]
    slow = Rag(rag.index, url=opensearch_url, generator=Slow(), threads=1)
    with ThreadPoolExecutor(1) as pool:
        settled = pool.submit(slow.settle, batch)
        reading.wait(60)
        time.sleep(0.5)  # The others come to wait.
        assert all(each.answer.cancel() for each in batch)
        reading.wait(60)
    assert (settled.result(), len(set(read))) == (None, 2)


def test_a_token_model_of_ones_own_prepares_each_prompt_once():
    class Marking(TokenModel):
        name, rules, read = "marking", TokenRules(start=0, end=0), ()

        def prepare(self, prompt):
            return replace(prompt, question=f"Q: {prompt.question}")

        def encode(self, inputs):
            self.read += tuple(each.question for each in inputs)
            return inputs

        def predict(self, queries):
            return [np.log([0.9, 0.1]) for _ in queries]

        def text(self, tokens):
            return ""

    generator = Generator(model := Marking(), own=True)
    run(generator.conditional("Why?", [], "answer", Decoding()).propose())
    run(generator.draft("Why?", [], Decoding()).more())
    assert model.read == ("Q: Why?", "Q: Why?")
