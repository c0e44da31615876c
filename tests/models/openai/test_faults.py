"""A server that fails, and settings that would send something astray."""

import gzip
import logging
import socket
import ssl
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from rag_opensearch import Endpoint, Rag
from rag_opensearch.errors import EndpointError, InputError
from rag_opensearch.generation.pending import Pending
from rag_opensearch.models.openai import client
from tests.support.endpoint import (
    KEY,
    TWELVE,
    TWENTY,
    Held,
    by_passage,
    completion,
    mocked,
    passages,
    rag_at,
)
from tests.support.tls_proxy import serving

FOUND = passages((TWENTY, 1))
CLAIM = passages((TWENTY, 1), question=TWENTY)
GOOD = completion("20 weeks")
ECHO = f'{{"error": "{KEY} {TWENTY}"}}'.encode()
ZIPPED = f"content-encoding: gzip\r\ncontent-length: {len(gzip.compress(GOOD[2]))}"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0)


def raw(head, body=b""):
    def reply(request):
        request.wfile.write(f"HTTP/1.1 {head}\r\n\r\n".encode() + body)

    return reply


def plain(body, status=200):
    return lambda _: (status, "application/json", body)


@pytest.mark.parametrize(
    ("reply", "said", "tries"),
    [
        (plain(ECHO, 400), "status 400. Check the model's name", 1),
        (plain(ECHO, 401), "status 401. Check its key", 1),
        (plain(ECHO, 429), "status 429. It is over its rate", 3),
        (plain(ECHO, 503), "status 503", 3),
        (raw("429 Busy\r\nretry-after: 3600\r\ncontent-length: 0"), "wait of 3600 s", 1),
        (raw("429 Busy\r\nretry-after: 90\r\ncontent-length: 0"), "wait of 90 s", 1),
        (raw("200 OK\r\ncontent-length: 999", ECHO), "broke off", 3),
        (raw(f"{KEY} {TWENTY}"), "broke off", 3),
        (lambda _: None, "broke off", 3),
        (plain(ECHO), "not a chat completion", 1),
        (plain(GOOD[2][:-9]), "not a chat completion", 1),
        (plain(b"[" * 100_000), "not a chat completion", 1),
        (plain(GOOD[2].replace(b"0.0", b"NaN")), "not a chat completion", 1),
        (plain(GOOD[2].replace(b"20 weeks", b"\\ud800")), "not a chat completion", 1),
        (plain(b" " * (client.MAX_REPLY_BYTES + 1)), "sent over 8 MiB", 1),
        (plain(b" " * (client.MAX_REPLY_BYTES + 1), 400), "sent over 8 MiB", 1),
        (raw(f"200 OK\r\n{ZIPPED}", gzip.compress(GOOD[2])), "not a chat completion", 1),
        (lambda _: completion("week " * 2000), "ignored `max_tokens`", 1),
        (lambda _: completion("20", finish="content_filter"), "withheld", 1),
        (lambda _: completion(finish="length"), "reasoning model", 2),
        (lambda _: completion("20", logprobs=False), "stopped giving log-probabilities", 1),
    ],
)
def test_a_fault_is_named_without_the_key_or_the_passage(reply, said, tries, caplog):
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "openai")  # As OPENAI_LOG=debug does.
    with mocked(reply) as mock, pytest.raises(EndpointError, match=said) as failure:
        rag_at(mock.url, api_key=KEY).answer(FOUND)
    assert len(mock.requests) == tries
    assert failure.value.related == FOUND.hits
    error = failure.value
    while error:  # Even one that a traceback leaves out would hold the server's reply.
        assert (type(error), error.__cause__) == (EndpointError, None)
        error = error.__context__
    shown = "".join(traceback.format_exception(failure.value)) + caplog.text
    assert KEY not in shown
    assert TWENTY not in shown


def test_a_passing_fault_is_ridden_out():
    replies = iter([(503, "text/plain", b""), None, GOOD])
    with mocked(lambda _: next(replies)) as mock:
        assert rag_at(mock.url).answer(FOUND).text == "20 weeks"


def test_the_time_out_ends_a_reply_that_never_stops_arriving():
    over = threading.Event()

    def drip(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
        while not over.wait(0.02):
            request.wfile.write(b"a")

    with mocked(drip) as mock, pytest.raises(EndpointError, match=r"its reply in 0\.3 s"):
        rag_at(mock.url, timeout=0.3, logprobs=False).answer(FOUND)
    over.set()


def test_an_endpoint_that_is_down_is_named():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}/v1"
        with pytest.raises(EndpointError, match=f"{url} could not be reached"):
            rag_at(url).answer(FOUND)


def test_a_failed_trial_is_tried_again():
    replies = iter([(401, "text/plain", b"")])
    with serving(lambda _: next(replies, completion("Yes"))) as url:
        rag = rag_at(url)
        with pytest.raises(EndpointError, match="status 401"):
            rag.judge(CLAIM)
        assert rag.judge(CLAIM).label == "supports"


def test_one_questions_failure_stays_its_own():
    batch = [Pending(passages((text, 1))) for text in (TWENTY, TWELVE, TWENTY)]
    with mocked(by_passage({TWENTY: GOOD, TWELVE: (400, "text/plain", b"")})) as mock:
        rag_at(mock.url).settle(batch)
    assert [batch[n].answer.result(0).text for n in (0, 2)] == ["20 weeks"] * 2
    assert isinstance(batch[1].answer.exception(0), EndpointError)


def test_a_batchs_requests_are_sent_together():
    both = threading.Barrier(2)

    def reply(_):
        both.wait(30)
        return GOOD

    batch = [Pending(FOUND), Pending(FOUND)]
    with mocked(reply) as mock:
        rag_at(mock.url).settle(batch)
    assert [each.answer.result(0).text for each in batch] == ["20 weeks"] * 2


def test_a_batch_sends_no_more_requests_at_a_time_than_one_question_may():
    held, batch = Held(after="20 weeks"), [Pending(FOUND) for _ in range(3)]
    with mocked(held) as mock, ThreadPoolExecutor() as pool:
        settled = pool.submit(rag_at(mock.url, concurrency=1).settle, batch)
        assert held.reached.wait(30)
        time.sleep(0.3)
        under_way = len(mock.requests)
        held.go_on.set()
        settled.result()
    assert (under_way, len(mock.requests)) == (1, 3)


def test_nothing_goes_to_a_redirect_a_proxy_or_another_products_address(monkeypatch):
    with mocked(lambda _: GOOD) as other:
        for name in ("OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT", "http_proxy", "all_proxy"):
            monkeypatch.setenv(name, other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        moved = raw(f"307 Moved\r\nlocation: {other.url}/chat/completions\r\ncontent-length: 0")
        with mocked(moved) as mock, pytest.raises(EndpointError, match="Redirects are not"):
            rag_at(mock.url).answer(FOUND)
    assert not other.requests + other.trials


@pytest.mark.parametrize("key", [None, KEY])
def test_no_header_comes_from_the_environment(key, monkeypatch, tmp_path):
    names = "API_KEY ADMIN_KEY ORG_ID PROJECT_ID API_VERSION AD_TOKEN"
    for name in names.split():
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
        monkeypatch.setenv(f"AZURE_OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: ambient")
    (netrc := tmp_path / "netrc").write_text("machine 127.0.0.1 login me password ambient")
    monkeypatch.setenv("NETRC", str(netrc))
    with mocked(lambda _: GOOD) as mock:
        rag_at(mock.url, api_key=key).answer(FOUND)
    for request in mock.trials + mock.requests:
        assert "ambient" not in f"{request.path} {request.headers}"
        assert request.headers["authorization"] == (key and f"Bearer {key}")


def test_tls_is_verified(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    with mocked(lambda _: GOOD, tls=tls) as mock:
        with pytest.raises(EndpointError, match="certificate verify failed"):
            rag_at(mock.url, api_key=KEY).answer(FOUND)
        with pytest.raises(InputError, match=r"CA file .* cannot be read"):
            rag_at(mock.url, ca_file=tmp_path / "absent").answer(FOUND)
        assert not mock.trials
        assert rag_at(mock.url, api_key=KEY, ca_file=ca_file).answer(FOUND).text == "20 weeks"
    assert mock.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"url": "http://models.test/v1"}, "in clear"),
        ({"url": "http://localhost.models.test/v1"}, "in clear"),
        ({"url": f"https://me:{KEY}@models.test/v1"}, "URL is not valid"),
        ({"url": f"https://models.test/v1?key={KEY}"}, "URL is not valid"),
        ({"url": f"https://models.test/v1?api-version={KEY}"}, "URL is not valid"),
        ({"url": f"https://models.test?api-version=2024-10-21&api-key={KEY}"}, "URL is not valid"),
        ({"url": "https://models.test:port"}, "URL is not valid"),
        ({"url": "models.test/v1"}, "URL is not valid"),
        ({"url": None}, "URL is not valid"),
        ({"model": " "}, "needs a model"),
        ({"api_key": f"{KEY}\n"}, "without white space"),
        ({"timeout": float("nan")}, "time-out"),
        ({"concurrency": 0}, "concurrency"),
        ({"prefill": True, "logprobs": False}, "needs log-probabilities"),
    ],
)
def test_bad_settings_are_refused_without_the_key(changes, said):
    with pytest.raises(InputError, match=said) as failure:
        Endpoint(**{"url": "https://models.test/v1", "model": "m", "api_key": KEY} | changes)
    assert KEY not in str(failure.value)


@pytest.mark.parametrize("url", ["https://models.test", "http://localhost:1", "http://[::1]:1/v1"])
def test_a_key_is_accepted_where_it_stays_private_and_is_not_shown(url):
    assert KEY not in repr(Endpoint(url, "m", api_key=KEY))


def test_an_endpoint_and_a_generator_exclude_each_other():
    with pytest.raises(InputError, match="only one"):
        Rag(generator="google/flan-t5-small", endpoint=Endpoint("https://models.test", "m"))
