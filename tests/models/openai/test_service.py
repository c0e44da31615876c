"""Slow requests in the service, and every command with a model that reasons."""

import json
import re
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest
from typer.testing import CliRunner

from rag_opensearch import Acl, Document, Endpoint, Principal, Rag, Turn
from rag_opensearch.cli import app
from rag_opensearch.evaluation import Question, calibrate
from rag_opensearch.models.batching import awaited, run
from rag_opensearch.server.queue import Job, WorkQueue, run_calls
from tests.support import tls_proxy
from tests.support.endpoint import LEAVE, TWENTY, Held, completion, mocked, reasoning_model
from tests.support.service import back_end, eventually, serving

PATIENCE = 60
SLOW = "Directors get 52 weeks of parental leave."
PLACES = ["Oslo", "Lima", "Rome", "Bern", "Riga", "Kyiv", "Baku", "Doha", "Suva", "Apia"]
WHO = Principal("ana")


@pytest.fixture(scope="module")
def open_rag(opensearch_url):
    name = f"test-{uuid.uuid4().hex[:12]}"
    documents = [Document("leave", TWENTY, acl=Acl(public=True))]
    documents += [Document("slow", SLOW, acl=Acl(allow=["user:slow"]))]
    documents += [
        Document(place, f"The {place} office has {n} desks.", acl=Acl(public=True))
        for n, place in enumerate(PLACES, 31)
    ]

    def opened(url):
        endpoint = Endpoint(url, "small")
        return Rag(name, url=opensearch_url, reranker="none", checker="none", endpoint=endpoint)

    with Rag(name, url=opensearch_url) as rag:
        rag.ingest(documents)
        opened.options = ["--url", opensearch_url, "--index", name, "--reranker", "none"]
        yield opened
        rag.drop()


@pytest.fixture
def service(open_rag, tmp_path):
    """Every request that speaks of directors is held."""
    held = Held(after="52 weeks")

    def reply(request):
        return held(request) if "irectors" in request.asked else completion("20 weeks")

    with ExitStack() as stack:
        mock = stack.enter_context(mocked(reply))
        mock.verdict = lambda to: held(to) if "irectors" in to.asked else completion("Yes")
        rag = stack.enter_context(open_rag(mock.url))
        api = stack.enter_context(serving(rag, tmp_path, batch_size=4))
        pool = stack.enter_context(ThreadPoolExecutor(8))
        stack.callback(held.go_on.set)
        yield api, mock, held, pool


def post(api, user, path="/v1/ask", **body):
    return api.post(path, back_end(user), retrieval="bm25", k=1, **body)


DIRECTORS = "How much parental leave do directors get?"
SLOW_REQUESTS = [
    ("/v1/ask", {"question": DIRECTORS}),
    ("/v1/ask", {"question": "And how long?", "history": [{"question": DIRECTORS}]}),
    ("/v1/ask/stream", {"question": DIRECTORS, "length": "sentences"}),
    ("/v1/verify", {"claim": SLOW}),
    ("/v1/write-question", {"answer": "52 weeks"}),
]


@pytest.mark.parametrize(("path", "body"), SLOW_REQUESTS)
def test_a_slow_request_delays_no_other_user_and_ends_when_its_client_leaves(service, path, body):
    api, _, held, _ = service
    url, sent = api.client.base_url, json.dumps(body | {"retrieval": "bm25", "k": 1})
    headers = back_end("slow") | {"Content-Type": "application/json"}
    connection = HTTPConnection(url.host, url.port)
    connection.request("POST", path, sent, headers)
    assert held.reached.wait(PATIENCE)
    assert "20 weeks" in post(api, "ana", question=LEAVE)["text"]
    assert not held.left.is_set()
    connection.close()
    assert held.left.wait(PATIENCE)


def test_a_slow_trial_delays_no_other_user(service):
    api, mock, held, pool = service
    usual, mock.trial = mock.trial, held
    first = pool.submit(post, api, "slow", question=LEAVE)
    assert held.reached.wait(PATIENCE)
    mock.trial = usual
    assert "20 weeks" in post(api, "ana", question=LEAVE)["text"]
    assert not first.done()


def test_one_user_gets_half_of_the_places(service):
    api, mock, held, pool = service
    waiting = [pool.submit(post, api, "slow", question=DIRECTORS) for _ in range(5)]
    eventually(lambda: (len(mock.requests), api.metric("queued", queue="questions")) == (2, 3))
    assert "20 weeks" in post(api, "ana", question=LEAVE)["text"]
    assert sum("irectors" in each.asked for each in mock.requests) == 2
    held.go_on.set()
    assert all("52 weeks" in each.result()["text"] for each in waiting)


def test_only_a_job_that_waits_for_a_server_lends_out_its_turn():
    queue = WorkQueue("test", run_calls, size=8, workers=1, places=3)
    reply, computing, computed, order = Future(), threading.Event(), threading.Event(), []

    def compute():
        computing.set()
        assert computed.wait(PATIENCE)
        order.append("computed")

    works = [lambda: order.append(run(awaited(reply))), compute, lambda: order.append("last")]
    for job in (jobs := [Job(work) for work in works]):
        queue.submit(job)
    assert computing.wait(PATIENCE)
    reply.set_result("replied")
    assert len(queue) == 1
    computed.set()
    wait([job.result for job in jobs], PATIENCE)
    assert (order[0], len(order)) == ("computed", 3)
    queue.close(0)


def obliging(asked):
    """What a good model says to each task."""
    if "capital of France" in asked:
        return "It is Paris."
    if "Can we conclude" in asked:
        return "Yes"
    if "Last question" in asked:
        return LEAVE
    if "Write a question" in asked:
        return "Question: How long is parental leave?"
    if any(asked.count(place) == 1 for place in re.findall(r"Question: .* ([A-Z]\w+)", asked)):
        return "unanswerable"
    return re.findall(r"\d+ (?:weeks|desks)|$", asked)[0]


@pytest.mark.parametrize("kind", ["probabilities", "plain", "tags", "hosted"])
def test_every_command_works_with_any_endpoint(kind, open_rag, tmp_path):
    def reply(request):
        body = json.loads(request.body)
        if kind == "hosted":
            return reasoning_model(obliging)(body)
        said = obliging([e["content"] for e in body["messages"] if e["role"] == "user"][-1])
        thought = "<think>No, 12 weeks.</think>" if kind == "tags" else ""
        return completion(thought, {said: 0.9}, logprobs=kind != "plain")

    desks = [
        Question(asked.format(place), (f"{n} desks",), (place,))
        for n, place in enumerate(PLACES, 31)
        for asked in ("How many desks has the {} office?", "How many desks are in {}?")
    ]
    row = {"question": LEAVE, "answers": ["20 weeks"], "gold": ["leave"]}
    (file := tmp_path / "questions.jsonl").write_text(json.dumps(row))
    with tls_proxy.serving(reply) as url, open_rag(url) as rag:
        assert rag.verify(TWENTY, WHO, k=1).label == "supports"
        assert rag.question_for("20 weeks", WHO).text == LEAVE
        answer = rag.ask("How long is it?", WHO, k=1, history=[Turn("Who gets parental leave?")])
        assert (answer.rewritten, answer.text) == (LEAVE, "20 weeks")
        report = calibrate(rag, desks, WHO, save=False)
        assert (report.questions, report.risk.value) == (20, 0)
        words = ["eval", str(file), "--user", "ana", "--checker", "none", "-k", "1", "--json"]
        words += [*open_rag.options, "--endpoint", url, "--endpoint-model", "small"]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert [*json.loads(result.stdout)["methods"]] == ["sequence"]
