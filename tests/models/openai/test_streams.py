"""Replies that are read while they are written, and requests that are slow or given up."""

import math
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

from rag_opensearch import Decoding
from rag_opensearch.errors import EndpointError
from rag_opensearch.generation.checking import checked
from rag_opensearch.generation.pending import Pending
from rag_opensearch.models.batching import run, until
from tests.support.endpoint import (
    KEY,
    TWELVE,
    TWENTY,
    Held,
    by_passage,
    chunk,
    completion,
    draft_of,
    finished,
    mocked,
    passages,
    rag_at,
    reader_at,
    send_events,
)

PAID = " It is paid."
PATIENCE = 60


def draft_at(url, **settings):
    return draft_of(reader_at(url, **settings))


def test_a_draft_is_read_while_the_server_writes():
    with mocked(held := Held(TWENTY, PAID)) as mock:
        draft = draft_at(mock.url)
        assert not mock.trials
        run(draft.more())
        assert (draft.text, draft.ended) == (TWENTY, False)
        held.go_on.set()
        assert (finished(draft).text, draft.is_cut) == (TWENTY + PAID, False)


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("logprobs", [True, False])
def test_a_draft_has_its_tokens_probabilities_even_if_it_comes_whole(streams, logprobs):
    reply = completion("Ans", "wer:", {" It": 0.5}, " is", finish="length", logprobs=logprobs)
    with mocked(lambda _: reply, logprobs) as mock:
        mock.streams = streams
        draft = finished(draft_at(mock.url))
    assert (draft.text, draft.is_cut) == ("It is", True)
    assert draft.log_probabilities == ([math.log(0.5), 0] if logprobs else [])


def test_chunks_without_choices_or_without_text_are_passed_over():
    filtered = {"choices": [{"content_filter_results": {}, "finish_reason": None}]}
    chunks = [{"choices": []}, chunk(role="assistant"), chunk(TWENTY), filtered, chunk("", "stop")]
    with mocked(lambda request: send_events(request, chunks)) as mock:
        assert finished(draft_at(mock.url)).text == TWENTY


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ([], "broke off"),
        ([{"error": {"message": KEY}}], "broke off"),
        ([chunk(finish="content_filter")], "withheld"),
        ([[KEY]], "not a chat completion"),
        ([chunk("week " * 2000)], "ignored `max_tokens`"),
        ([{"choices": [], "padding": " " * 2**20}] * 9, "sent over 8 MiB"),
    ],
)
def test_a_stream_that_breaks_off_is_an_error_and_is_not_sent_again(last, said):
    with mocked(lambda request: send_events(request, [chunk(TWENTY), *last])) as mock:
        draft = draft_at(mock.url)
        with pytest.raises(EndpointError, match=said) as failure:
            finished(draft)
    assert (draft.text, len(mock.requests)) == (TWENTY, 1)
    assert KEY not in str(failure.value)
    assert (failure.value.__cause__, failure.value.__context__) == (None, None)


def test_the_time_out_ends_a_stream_that_trickles():
    over = threading.Event()

    def trickle():
        while not over.wait(0.02):
            yield chunk("")

    with mocked(lambda request: send_events(request, trickle())) as mock:
        with pytest.raises(EndpointError, match=r"its reply in 0\.5 s"):
            finished(draft_at(mock.url, timeout=0.5, logprobs=False))
        over.set()


@pytest.mark.parametrize("before", ["", TWENTY])
def test_closing_a_draft_closes_its_connection(before):
    with mocked(held := Held(before, PAID)) as mock:
        draft = draft_at(mock.url)

        def read():
            while True:
                yield from draft.more()

        with pytest.raises(CancelledError):
            run(until(lambda: held.reached.is_set() and draft.text == before, read()))
        draft.close()
        assert held.left.wait(PATIENCE)


def test_a_cancelled_check_stops_its_request():
    with mocked(held := Held()) as mock:
        mock.verdict = None
        with pytest.raises(CancelledError):
            run(until(held.reached.is_set, checked(reader_at(mock.url), TWENTY, [("", TWENTY)])))
        assert held.left.wait(PATIENCE)


@pytest.mark.parametrize("length", ["short", "sentences"])
def test_a_slow_question_holds_back_no_other_and_stops_when_it_is_cancelled(length):
    slow = Pending(passages((TWELVE, 1)), decoding=Decoding(length=length))
    quick, held = Pending(passages((TWENTY, 1))), Held()
    replies = by_passage({TWELVE: held, TWENTY: completion("20 weeks")})
    with mocked(replies) as mock, ThreadPoolExecutor() as pool:
        settled = pool.submit(rag_at(mock.url).settle, [slow, quick])
        assert quick.answer.result(PATIENCE).text == "20 weeks"
        assert held.reached.wait(PATIENCE)
        assert slow.answer.cancel()
        assert held.left.wait(PATIENCE)
        settled.result()


def test_one_passages_failure_stops_the_others_request():
    held, both = Held(), passages((TWENTY, 0.5), (TWELVE, 0.5))

    def fail(_):
        assert held.reached.wait(PATIENCE)
        return 401, "application/json", b"{}"

    with mocked(by_passage({TWELVE: held, TWENTY: fail})) as mock:
        with pytest.raises(EndpointError, match="status 401") as kept:
            rag_at(mock.url).answer(both, decoding=Decoding(stop_early=False))
        assert held.left.wait(PATIENCE)
    assert kept.tb  # It kept the coroutines alive, so no collector has closed them.
