"""Whatever the service does, the hits arrive and `ext.rag.error` names the cause."""

import os
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from rag_opensearch.server import ServiceSettings
from tests.support.plugin import QUEUE, SECRET, THREADS, TIMEOUT_SECONDS, hits
from tests.support.plugin_stand_in import (
    ANSWER,
    ENCODE_PATH,
    PATIENCE,
    after,
    endless,
    forward,
    refuse,
    reply,
    send_and_close,
)
from tests.support.serving import running
from tests.support.written import busy, writing

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
FAULTS = {
    "busy": (refuse(429, "Try later."), "The service replied 429: Try later."),
    "wrong secret": (refuse(401, "No."), "refused this node's secret"),
    "restricted": (reply(403, {"error": {"type": "restricted"}}), "--share-with everyone"),
    "echoed secret": (refuse(400, f"Bad {SECRET}."), "replied 400: Bad [secret]."),
    "proxy's page": (reply(502, b"<html>Bad gateway</html>"), "replied 502."),
    "redirect": (reply(307, b"", Location="/elsewhere"), "replied 307."),
    "not JSON": (reply(200, b'{"abstained": tr\xff'), "is not an answer"),
    "other JSON": (reply(200, {"status": "green"}), "is not an answer"),
    "not HTTP": (send_and_close(b"SSH-2.0\r\n\r\n"), "connection to the service failed"),
    "cut short": (send_and_close(OK + b"Content-Length: 99\r\n\r\n{"), "connection to the service"),
    "too large": (reply(200, ANSWER | {"text": "x" * 2**20}), "larger than 1 MiB"),
}


def error_of(found):
    assert hits(found)
    return found["ext"]["rag"]["error"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_reply_is_an_error_beside_the_hits(node, articles, service, fault):
    service.answer, cause = FAULTS[fault]
    found = node.ask(articles, {"aggs": {"teams": {"terms": {"field": "team"}}}})
    assert cause in error_of(found)
    assert list(found["ext"]["rag"]) == ["error"]
    assert len(found["aggregations"]["teams"]["buckets"]) == 2
    assert "/elsewhere" not in service.paths
    for hidden in (SECRET, service.url.removeprefix("http://")):
        assert hidden not in str(found)
    assert SECRET not in node.log.read_text()


def test_the_hits_arrive_when_the_generators_endpoint_fails(node, articles, service):
    settings = ServiceSettings(plugin_secret=SECRET, audit_log=os.devnull)
    with writing(node.url, "unused", busy) as (rag, mock), running(rag, settings) as url:
        service.answer = forward(url)
        found = node.ask(articles)
    assert "503: The generator's endpoint is over its rate" in error_of(found)
    assert mock.url not in str(found)


def test_an_endless_reply_is_hung_up_on(node, articles, service):
    service.answer = endless(CHUNKED, b"1000\r\n" + b"x" * 0x1000 + b"\r\n")
    assert "larger than 1 MiB" in error_of(node.ask(articles))
    assert service.calls[0].hung_up.wait(PATIENCE)


def test_answers_resume_when_the_service_is_back(node, articles, service):
    with service.down():
        assert "could not be reached" in error_of(node.ask(articles))
    assert node.ask(articles)["ext"]["rag"] == ANSWER


def test_a_connection_is_reused(node, articles, service):
    for _ in range(20):
        node.ask(articles)
    assert len({call.client_port for call in service.calls}) <= THREADS


def test_a_call_on_a_connection_that_was_closing_is_repeated_once(node, articles, service):
    behaviours = [send_and_close(b""), reply(200, ANSWER)]
    service.answer = lambda handler: behaviours.pop(0)(handler)
    assert node.ask(articles)["ext"]["rag"] == ANSWER
    service.answer = send_and_close(b"")
    assert "connection to the service failed" in error_of(node.ask(articles))
    assert len(service.calls) == 4


def test_a_stalled_service_holds_only_the_pool_and_only_until_the_deadline(node, articles, service):
    """One test, so that the timeout passes once."""
    passages = node.create_passages("stalled", [("a", [1, 0])])
    service.encode = after(PATIENCE, reply(200, {"vector": [1, 0]}))
    behaviours = {
        "silent": after(PATIENCE, reply(200, ANSWER)),
        "dripping headers": endless(OK + b"X-Slow: ", b"x", pause=0.1),
        "dripping body": endless(CHUNKED, b"1\r\n \r\n", pause=0.1),
        # In time, if the wait in the queue did not count.
        "queued": after(TIMEOUT_SECONDS * 0.9, reply(200, ANSWER)),
    }
    service.answer = lambda handler: behaviours[handler.call.body["question"]](handler)
    with ThreadPoolExecutor(THREADS + QUEUE + 1) as pool:
        encoding, stalled = pool.submit(node.ask, passages), []
        running = [service.arrivals.get(timeout=PATIENCE)]
        # One by one: an idle thread takes its call from the queue, which a burst would overflow.
        for each in list(behaviours)[: THREADS - 1]:
            stalled.append(pool.submit(node.ask, articles, question=each))
            running.append(service.arrivals.get(timeout=PATIENCE))
        queued = [pool.submit(node.ask, articles, question="queued") for _ in range(QUEUE + 1)]

        refused = next(as_completed(queued))
        assert "Too many questions" in error_of(refused.result())
        assert hits(node.call("POST", f"{articles}/_search", search_pipeline="rag"))
        [rag_pool] = node.call("GET", "_cat/thread_pool/rag", format="json")
        assert (int(rag_pool["active"]), int(rag_pool["queue"])) == (THREADS, QUEUE)

        queued.remove(refused)
        for search in [encoding, *stalled, *queued]:
            assert f"did not answer within {TIMEOUT_SECONDS}s" in error_of(search.result())
    assert all(call.hung_up.wait(PATIENCE / 2) for call in running)
    assert "shared words" in encoding.result()["ext"]["rag"]["warnings"][0]
    unwaited = [call.path for call in service.calls if call.body["question"] not in behaviours]
    assert unwaited == [ENCODE_PATH]
    service.reset()
    assert node.ask(articles)["ext"]["rag"] == ANSWER
