"""Servers' differences. These mocks follow each server's documentation or source."""

import json
import math
import re

import pytest

from rag_opensearch import Decoding
from rag_opensearch.errors import EndpointError
from rag_opensearch.generation.checking import checked
from rag_opensearch.models.batching import run
from rag_opensearch.models.openai.replies import Reply
from tests.support.endpoint import (
    KEY,
    TWELVE,
    TWENTY,
    chunk,
    completion,
    draft_of,
    finished,
    mocked,
    passages,
    rag_at,
    read,
    reader_at,
    reasoning_model,
    refusal,
    send_events,
)
from tests.support.tls_proxy import serving

GOOD = completion("20 weeks")
THOUGHT = "No, perhaps 12 weeks."


class Server:
    """Answers every request alike, the trial's too, unless `refuses` returns a refusal."""

    def __init__(self, refuses=lambda _body: None, reply=lambda _body: GOOD):
        self.refuses, self.reply, self.bodies, self.refused = refuses, reply, [], 0

    def __call__(self, request):
        self.last, body = request, json.loads(request.body)
        self.bodies.append(body)
        self.refused += bool(refused := self.refuses(body))
        return refused or self.reply(body)


@pytest.mark.parametrize(
    ("efforts", "sent"), [(["minimal", "low"], "minimal"), (["low"], "low"), ([], None)]
)
def test_a_reasoning_model_is_asked_as_it_wants_from_then_on(efforts, sent):
    with serving(server := Server(reply=reasoning_model(lambda _: "20 weeks", efforts))) as url:
        reader = reader_at(url)
        first, before = read(reader), len(server.bodies)
        assert (first.answers, first.vote) == ({"20 weeks": 0}, True)
        assert read(reader).answers == first.answers
    (body,) = server.bodies[before:]
    assert body.pop("reasoning_effort", None) == sent
    assert body.keys() == {"model", "messages", "max_completion_tokens"}
    assert "a few words copied" in body["messages"][0]["content"]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("name", ["temperature", "top_logprobs", "reasoning_effort", "max_tokens"])
def test_a_parameter_that_is_first_refused_after_the_trial_is_left_out(name, named):
    with serving(server := Server()) as url:
        read(reader := reader_at(url))
        accepted = server.bodies[-1].keys()
        server.refuses = lambda body: name in body and refusal(name if named else "it")
        assert read(reader).answers == {"20 weeks": 0}
        refused = server.refused
        read(reader)
    assert server.refused == refused
    assert accepted - server.bodies[-1].keys() == {name}


@pytest.mark.parametrize("name", ["logprobs", "stream"])
def test_what_is_refused_only_in_streams_is_left_out_only_there(name):
    server = Server(lambda body: body.get("stream") and name in body and refusal(name))
    with serving(server) as url:
        reader = reader_at(url)
        assert finished(draft_of(reader)).text == "20 weeks"
        refused = server.refused
        assert finished(draft_of(reader)).text == "20 weeks"
        assert name not in server.bodies[-1]
        assert not read(reader).vote
    assert server.refused == refused


def test_one_askers_refused_request_switches_nothing_off():
    # vLLM's words for a long prompt name a parameter, and an asker can make a server echo any.
    too_long = refusal("max_tokens is too large: the temperature of the system logprobs")
    with serving(server := Server()) as url:
        read(reader := reader_at(url))
        before = server.bodies[-1]
        server.refuses = lambda body: TWELVE in str(body) and too_long
        with pytest.raises(EndpointError, match="that its context holds"):
            run(checked(reader, TWELVE, [("", TWELVE)]))
        read(reader)
    assert (server.bodies[-1], server.refused) == (before, 1)


DEPLOYMENT, VERSION = "/openai/deployments/d", "?api-version=2025-04-01-preview"


@pytest.mark.parametrize(
    ("given", "base", "query", "header"),
    [
        (f"{DEPLOYMENT}{VERSION}", DEPLOYMENT, VERSION, "api-key"),
        (f"{DEPLOYMENT}/chat/completions{VERSION}", DEPLOYMENT, VERSION, "api-key"),
        ("/openai/v1/", "/openai/v1", "", "authorization"),
        ("/openai/v1?api-version=preview", "/openai/v1", "?api-version=preview", "authorization"),
        ("/v1/chat/completions/", "/v1", "", "authorization"),
        ("", "", "", "authorization"),
    ],
)
def test_a_url_is_taken_as_its_server_shows_it(given, base, query, header):
    with serving(server := Server()) as url:
        read(reader_at(url + given, api_key=KEY))
    assert server.last.path == f"{base}/chat/completions{query}"
    holding = {name.lower(): text for name, text in server.last.headers.items() if KEY in text}
    assert holding == {header: KEY if header == "api-key" else f"Bearer {KEY}"}


@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
@pytest.mark.parametrize(
    ("said", "thinking", "text"),
    [
        (f"<think>{THOUGHT}</think>\n\n{TWENTY}", False, TWENTY),
        (f"\n[THINK]{THOUGHT}[/THINK]Answer: {TWENTY}", False, TWENTY),
        (f"{THOUGHT}\n</think>\n{TWENTY}", True, TWENTY),
        (f"{TWENTY}<think>{THOUGHT}</think> It is paid.", False, f"{TWENTY} It is paid."),
        (f"{TWENTY}<think>{THOUGHT}", False, TWENTY),
        (f"<think>{THOUGHT}", False, ""),
        (THOUGHT, True, ""),
        ("Answers: a <b, [1] or <th", False, "Answers: a <b, [1] or <th"),
    ],
)
def test_reasoning_is_left_out_wherever_the_chunks_split(said, thinking, text, size):
    reply = Reply(False, "Answer:", thinking)
    for start in range(0, len(said), size):
        reply.add(chunk(said[start : start + size]))
        assert text.startswith(reply.text)
    reply.add(chunk(finish="stop"))
    assert reply.text == text


def with_message(reply, **message):
    body = json.loads(reply[2])
    body["choices"][0]["message"] |= message
    return 200, "application/json", json.dumps(body).encode()


TAGGED = completion("<think>", {"No": 0.1}, "</think>", "\n\n", {"Yes": 0.8, "No": 0.2}, "")
PARTS = [{"type": "thinking", "thinking": [{"text": "No"}]}, {"type": "text", "text": "Yes"}]


@pytest.mark.parametrize(
    "reply",
    [
        TAGGED,
        with_message(TAGGED, content="No</think>\n\nYes"),
        with_message(TAGGED, content="Yes", reasoning_content="No"),
        with_message(TAGGED, content="\n\nYes", reasoning="No"),
        with_message(TAGGED, content=PARTS),
    ],
)
def test_reasoning_counts_for_neither_a_probability_nor_a_verdict(reply):
    with mocked(lambda _: reply) as mock:
        mock.verdict = None
        reader = reader_at(mock.url)
        assert read(reader).answers == {"Yes": pytest.approx(math.log(0.8))}
        (labels,) = run(checked(reader, TWENTY, [("", TWENTY)]))
    assert labels == pytest.approx([0.8, 0.2, 0])


def test_tokens_that_do_not_spell_the_answer_are_not_taken_for_its_own():
    with mocked(lambda _: with_message(TAGGED, content="20 weeks", reasoning="No")) as mock:
        assert read(mock.url).answers == {"20 weeks": 0}


def test_a_streams_reasoning_has_no_part_in_its_probabilities():
    def token(text, chance, field):
        listed = {"content": [{"token": text, "logprob": math.log(chance)}]}
        return chunk(logprobs=listed, **{field: text})

    said = [token("No", 0.1, "reasoning"), token("Yes", 0.8, "content"), chunk(finish="stop")]
    with mocked(lambda request: send_events(request, said)) as mock:
        draft = finished(draft_of(reader_at(mock.url)))
    assert (draft.text, draft.log_probabilities) == ("Yes", [math.log(0.8)])


def test_the_trial_finds_a_template_that_opens_the_reasoning():
    def reply(request):
        body = json.loads(request.body)
        if body.get("stream"):
            words = re.findall(r"\S*\s*", f"{THOUGHT} </think> {TWENTY}")
            return send_events(request, [*map(chunk, words), chunk(finish="stop")])
        is_cut = body["max_tokens"] < 100
        return completion(THOUGHT, finish="length") if is_cut else completion("So.</think>Paris")

    with serving(reply) as url:
        assert finished(draft_of(reader_at(url))).text == TWENTY


def test_a_stream_that_turns_out_to_have_been_reasoning_is_an_error():
    with mocked(lambda _: completion(THOUGHT, "</think>", TWENTY)) as mock:
        draft = draft_of(reader_at(mock.url))
        with pytest.raises(EndpointError, match="sent its reasoning as its reply"):
            finished(draft)


USED_UP = "Could not finish the message because max_tokens or model output limit was reached."


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "used_up",
    [completion("<think>", THOUGHT, finish="length"), (400, "text/plain", USED_UP.encode())],
)
def test_a_reply_that_reasoning_has_used_up_gets_room_for_that_request(streamed, used_up):
    def reply(request):
        if request.json["max_tokens"] < 100:
            return used_up
        return completion("<think>", THOUGHT, "</think>", "20 weeks")

    with mocked(reply) as mock:
        reader = reader_at(mock.url)
        for _ in range(2):
            said = [finished(draft_of(reader)).text] if streamed else [*read(reader).answers]
            assert said == ["20 weeks"]
    assert [each.json["max_tokens"] for each in mock.requests] == [48, 48 + 2048] * 2


def test_the_room_for_reasoning_does_not_lengthen_a_draft():
    with mocked(lambda _: completion(*["week "] * 999)) as mock:
        mock.trial = lambda _: completion("<think>So.</think>Paris")
        draft = finished(draft_of(reader_at(mock.url)))
    assert draft.is_cut
    assert 48 < draft.text.count("week") < 96


def vllm(body):
    """Each passage's second choice is "12". The end of a reply is listed by its name."""
    *_, asked, last = messages = body["messages"]
    first = {"20": 0.6, "12": 0.4} if TWENTY in str(messages) else {"12": 0.7, "20": 0.1}
    if last["role"] == "user":
        reply = completion(first, {" weeks": 0.5}, {"<|im_end|>": 0.9})
        return with_message(reply, content=f"{next(iter(first))} weeks")
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)
    assert (body["prompt_logprobs"], body["max_tokens"]) == (0, 1)
    number = last["content"].split()[0]
    given = [(asked["content"], 0.01), ("\n", 1), (number, first[number]), (" weeks", 0.5)]
    listed = [{"7": {"logprob": math.log(p), "rank": 2, "decoded_token": t}} for t, p in given]
    reply = json.loads(with_message(completion({"<|im_end|>": 0.9}), content="")[2])
    return (
        200,
        "application/json",
        json.dumps(reply | {"prompt_logprobs": [None, *listed]}).encode(),
    )


@pytest.mark.parametrize(
    ("rescoring", "text", "first", "scored"),
    [("thorough", "12 weeks", 0.6 * 0.4 + 0.4 * 0.7, 2), ("fast", "20 weeks", 0.6 * 0.6, 0)],
)
def test_vllm_scores_another_passages_answer_in_one_request(rescoring, text, first, scored):
    found = passages((TWENTY, 0.6), (TWELVE, 0.4))
    decoding = Decoding(rescoring=rescoring, length="short")
    with mocked(lambda request: vllm(request.json)) as mock:
        mock.trial = mock.reply
        answer = rag_at(mock.url).answer(found, decoding=decoding)
    assert (answer.text, answer.probability) == (text, pytest.approx(first * 0.5 * 0.9))
    assert len(mock.requests) == 2 + scored
