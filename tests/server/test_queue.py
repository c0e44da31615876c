"""Batches, refusals, rates, clients that leave, and shutdown."""

import random
import socket
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import httpx
import pytest

from rag_opensearch import Acl
from rag_opensearch.batch import side_by_side
from rag_opensearch.server import Server
from rag_opensearch.server.problems import Refusal
from rag_opensearch.server.queue import Job, RateLimiter, WorkQueue
from tests.support.service import (
    BONUS,
    INTERN,
    LEAVE,
    RECRUITER,
    WRITER,
    Api,
    back_end,
    checked,
    eventually,
    impatient_client,
    settings,
)
from tests.support.serving import started


@pytest.fixture
def pool(brake):
    with ThreadPoolExecutor(16) as pool:
        yield pool
        brake.released.set()


def ask(api, headers, question=LEAVE, **more):
    return api.client.post("/v1/ask", headers=headers, json={"question": question, **more})


def occupy(api, pool, brake):
    first = pool.submit(ask, api, back_end("first", "staff"))
    assert brake.holding.wait(60)
    return first


def queued(api, count):
    eventually(lambda: api.metric("queued", queue="questions") == count)


def test_waiting_questions_share_a_batch_and_each_gets_its_own_result(serve, pool, brake):
    api = serve()
    first = occupy(api, pool, brake)
    too_long = LEAVE + " a b" * 490
    asked = [(RECRUITER, BONUS), (INTERN, BONUS), (INTERN, too_long), (INTERN, LEAVE)]
    waiting = [pool.submit(ask, api, *each) for each in asked]
    waiting.append(pool.submit(ask, api, RECRUITER, BONUS, mode="token"))
    queued(api, 5)
    brake.released.set()
    bonus, hidden, refused, leave, by_token = (each.result() for each in waiting)
    assert bonus.json()["text"] == by_token.json()["text"] == "9,000 euros"
    assert (bool(bonus.json()["spans"]), bool(by_token.json()["spans"])) == (False, True)
    assert hidden.json()["abstained"]
    assert "no room" in checked(refused, 422)
    assert leave.json()["text"] == first.result().json()["text"]
    assert (api.metric("batch_size_count"), api.metric("batch_size_sum")) == (2, 6)


def test_a_reply_is_the_same_in_every_field_whoever_shares_its_batch(serve, pool, brake):
    api, staff = serve(), back_end("other", "staff")
    asked = [
        (RECRUITER, "/v1/ask", {"question": BONUS}),
        (INTERN, "/v1/ask", {"question": BONUS}),
        (INTERN, "/v1/ask", {"question": LEAVE, "mode": "token"}),
        (staff, "/v1/ask", {"question": "Is parental leave paid?"}),
        (staff, "/v1/ask", {"question": "How do I claim expenses?", "k": 3}),
        (RECRUITER, "/v1/ask", {"question": LEAVE, "filter": {"ids": {"values": ["leave"]}}}),
        (INTERN, "/v1/verify", {"claim": "Parental leave lasts 20 weeks."}),
    ]

    def reply(number):
        headers, path, body = asked[number]
        return api.post(path, headers, **body) | {"timings": None}

    brake.released.set()
    alone = [reply(number) for number in range(len(asked))]
    assert sum(0 < each.get("confidence", 0) < 1 for each in alone) >= 3
    for batch in [range(7), [5, 2, 0], [6, 4, 3, 2, 2]]:
        brake.released.clear()
        brake.holding.clear()
        occupy(api, pool, brake)
        waiting = [pool.submit(reply, number) for number in batch]
        queued(api, len(batch))
        brake.released.set()
        assert [each.result() for each in waiting] == [alone[number] for number in batch]
    assert api.metric("batch_size_count") == len(asked) + 6


def test_a_batch_that_is_nearly_done_lets_the_next_one_start():
    submitted, answered = threading.Event(), threading.Event()
    queue = WorkQueue("test", lambda jobs: side_by_side([job.work for job in jobs]), 8, workers=1)
    waited = Future()
    works = [submitted.wait, list, lambda: waited.set_result(answered.wait(60)), answered.set]
    for work, weight in zip(works, [1, 0.5, 0.5, 1], strict=True):
        queue.submit(Job(work, weight=weight))
    submitted.set()
    assert waited.result()
    queue.close(0)


def test_a_full_queue_refuses_and_one_user_gets_only_half(serve, pool, brake):
    api = serve(queue_size=4)
    waiting = [occupy(api, pool, brake), *(pool.submit(ask, api, INTERN) for _ in range(2))]
    queued(api, 2)
    assert "half of the queue" in checked(ask(api, INTERN), 429)
    waiting += [pool.submit(ask, api, RECRUITER) for _ in range(2)]
    queued(api, 4)
    refused = ask(api, back_end("late"))
    assert "full" in checked(refused, 429)
    assert int(refused.headers["Retry-After"]) >= 1
    assert "leave" in api.found(INTERN, LEAVE)
    brake.released.set()
    assert [each.result().status_code for each in waiting] == [200] * 5


def test_a_revocation_overtakes_a_waiting_question(serve, rag, pool, brake):
    api = serve()
    occupy(api, pool, brake)
    waiting = pool.submit(ask, api, RECRUITER, BONUS)
    queued(api, 1)
    try:
        api.post("/v1/acl", WRITER, doc_id="pay", acl={"allow": ["group:board"]})
        brake.released.set()
        assert waiting.result().json()["abstained"]
    finally:
        rag.set_acl("pay", Acl(allow=["group:hr"]))


@pytest.mark.parametrize("path", ["/v1/ask", "/v1/ask/stream"])
def test_a_client_that_leaves_stops_its_work(serve, brake, path):
    api = serve()
    with impatient_client(api, path):
        assert brake.holding.wait(60)
        with impatient_client(api, path):
            queued(api, 1)
        queued(api, 0)
    eventually(lambda: api.metric("answers_total", outcome="abandoned") == 2)
    brake.released.set()
    # This one needs no generator, and comes back only when the worker is free.
    assert ask(api, INTERN, BONUS).json()["abstained"]
    assert brake.passes == 1


def test_shutdown_finishes_what_was_accepted(rag, pool, brake, tmp_path):
    server = Server(rag, settings(audit_log=tmp_path / "audit"), port=0)
    with started(server), httpx.Client(base_url=server.url, timeout=60) as client:
        api = Api(client, tmp_path / "audit")
        waiting = [occupy(api, pool, brake), pool.submit(ask, api, INTERN)]
        queued(api, 1)
        server.stop()

        def refuses_connections():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0

        eventually(refuses_connections)
        brake.released.set()
        assert all("20 weeks" in each.result().json()["text"] for each in waiting)


def test_a_user_past_the_rate_is_told_when_to_return(serve):
    api = serve(requests_per_minute=1)
    api.get("/v1/me", INTERN)
    refused = ask(api, INTERN)
    assert "1 requests a minute" in checked(refused, 429)
    assert 1 <= int(refused.headers["Retry-After"]) <= 60
    api.get("/v1/me", RECRUITER)
    api.get("/v1/me", back_end("intern", tenant="another"))


def test_concurrent_users_get_only_their_own_passages(serve, rag):
    api, users = serve(workers=2), [f"u{number}" for number in range(8)]
    rows = [
        {"id": user, "text": f"The locker code is {4100 + n}.", "acl": {"allow": [f"user:{user}"]}}
        for n, user in enumerate(users)
    ]
    api.post("/v1/ingest", WRITER, documents=rows)
    order = random.Random(0).choices(users, k=32)
    try:
        with ThreadPoolExecutor(16) as pool:
            replies = list(
                pool.map(lambda u: ask(api, back_end(u), "What is the locker code?"), order)
            )
    finally:
        for user in users:
            rag.delete(user)
    for user, reply in zip(order, replies, strict=True):
        answer = checked(reply, 200)
        assert answer["text"].rstrip(".") == str(4100 + users.index(user))
        assert {each["hit"]["doc_id"] for each in answer["passages"]} == {user, "welcome"}


@pytest.mark.parametrize("per_minute", [1, 7, 600])
def test_a_minutes_worth_can_be_spent_at_once_and_then_refills_evenly(per_minute):
    now = 1_000_000.0
    rates = RateLimiter(per_minute, lambda: now)
    for _ in range(per_minute):
        rates.spend("a")
    for _ in range(3):
        with pytest.raises(Refusal) as refused:
            rates.spend("a")
        assert refused.value.retry_after == pytest.approx(60 / per_minute)
        now += refused.value.retry_after
        rates.spend("a")
    rates.spend("b")
