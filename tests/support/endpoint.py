"""A chat endpoint that says what a test tells it to, and passages to ask it about."""

import json
import math
import re
import select
import threading
from contextlib import closing, contextmanager

from rag_opensearch import Endpoint, Hit, Rag
from rag_opensearch.models import Prompt
from rag_opensearch.models.batching import call, run
from rag_opensearch.models.openai.generator import EndpointReader
from rag_opensearch.types import Retrieved
from tests.support.tls_proxy import serving

KEY = "sk-test-0123456789"
LEAVE = "How long is parental leave?"
TWENTY, TWELVE = "Parental leave lasts 20 weeks.", "Parental leave lasts 12 weeks."


def passages(*weighed, question=LEAVE):
    """From pairs of a text and its prior."""
    hits = [
        Hit(str(n), "1", "", text, 0, len(text), 5.0, {}) for n, (text, _) in enumerate(weighed)
    ]
    return Retrieved(question, hits, [math.log(prior) for _, prior in weighed], relevant=True)


def rag_at(url, checker="none", **settings):
    """The endpoint checks too, so that no local model is loaded."""
    return Rag(reranker="none", checker=checker, endpoint=Endpoint(url, "small", **settings))


def reader_at(url, **settings):
    return EndpointReader(Endpoint(url, "small", **settings), print)


def read(reader, task="answer"):
    """What a reader, or one at this URL, makes of a passage."""
    reader = reader_at(reader) if isinstance(reader, str) else reader
    return run(call(reader.read, [Prompt(LEAVE, [("", TWENTY)], task)]))[0]


def draft_of(reader):
    return reader.draft(Prompt(LEAVE, [("", TWENTY)], "sentences"))


def finished(draft):
    with closing(draft):
        while not draft.ended:
            before = draft.text
            run(draft.more())
            assert draft.text.startswith(before)
    return draft


def completion(*steps, finish="stop", logprobs=True):
    """A step is a token that is certain, or tokens with probabilities, the chosen one first."""
    entries = []
    for step in steps:
        options = step.items() if isinstance(step, dict) else [(step, 1)]
        listed = [{"token": token, "logprob": math.log(chance)} for token, chance in options]
        entries.append(listed[0] | {"top_logprobs": listed})
    choice = {
        "message": {"role": "assistant", "content": "".join(each["token"] for each in entries)},
        "finish_reason": finish,
        "logprobs": {"content": entries} if logprobs else None,
    }
    return 200, "application/json", json.dumps({"choices": [choice]}).encode()


def refusal(name, status=400):
    error = {"message": f"Unsupported parameter: '{name}' is not supported with this model."}
    return status, "application/json", json.dumps({"error": error}).encode()


def reasoning_model(say, efforts=("low",)):
    """The strictest of OpenAI's. Its reasoning is not shown, and takes 200 tokens of the limit."""

    def reply(body):
        if unsupported := sorted(body.keys() & {"max_tokens", "temperature", "prompt_logprobs"}):
            return refusal(unsupported[0])
        if "logprobs" in body:
            return refusal("logprobs", 403)
        if body["messages"][0]["role"] == "system":
            return refusal("messages[0].role")
        if "reasoning_effort" in body and body["reasoning_effort"] not in efforts:
            return refusal("reasoning_effort")
        if body["max_completion_tokens"] < 200:
            return completion(finish="length", logprobs=False)
        return completion(say(body["messages"][-1]["content"]), logprobs=False)

    return reply


def chunk(content=None, finish=None, logprobs=None, **delta):
    choice = {"delta": {"content": content, **delta}, "finish_reason": finish, "logprobs": logprobs}
    return {"choices": [choice]}


def chunks_of(body):
    """A completion token by token, or word by word if it lists no tokens."""
    (choice,) = json.loads(body)["choices"]
    if choice["logprobs"]:
        listed = choice["logprobs"]["content"]
        said = [chunk(each["token"], logprobs={"content": [each]}) for each in listed]
    else:
        said = [chunk(word) for word in re.findall(r"\s*\S+", choice["message"]["content"])]
    return [*said, chunk(finish=choice["finish_reason"])]


def send_events(request, chunks):
    request.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
    for each in chunks:
        request.wfile.write(f"data: {json.dumps(each)}\n\n".encode())
    request.wfile.write(b"data: [DONE]\n\n")


class Held:
    """A reply that stops after the text `before`, until `go_on` is set or the client has `left`.

    One that is not streamed sends nothing until then.
    """

    def __init__(self, before="", after="", logprobs=True):
        self.before, self.after, self.logprobs = before, after, logprobs
        self.reached, self.go_on, self.left = (threading.Event() for _ in range(3))

    def __call__(self, request):
        if json.loads(request.body).get("stream"):
            return send_events(request, self._chunks(request))
        self._hold(request)
        return completion(self.before + self.after, logprobs=self.logprobs)

    def _chunks(self, request):
        yield from chunks_of(completion(self.before, logprobs=self.logprobs)[2])[:-1]
        self._hold(request)
        yield from chunks_of(completion(self.after, logprobs=self.logprobs)[2])

    def _hold(self, request):
        self.reached.set()
        while not self.go_on.is_set():
            # The client has nothing more to send, so only its leaving can be read.
            if select.select([request.connection], [], [], 0.01)[0]:
                self.left.set()
                raise ConnectionError


class Mock:
    """`reply(request)` is called for all but the trial of the endpoint and the checks of an answer.

    `verdict` replies to those checks. If it is None, `reply` does. A `completion` is streamed if
    that was asked for and `streams` is left on.
    """

    def __init__(self, reply, logprobs):
        self.reply, self.logprobs, self.streams = reply, logprobs, True
        self.requests, self.trials, self.checks = [], [], []
        self.trial = lambda _: completion("It", " is", " Paris", logprobs=logprobs)
        self.verdict = lambda _: completion("Yes", logprobs=logprobs)

    def __call__(self, request):
        request.json = json.loads(request.body)
        reply = self._reply(request)
        if self.streams and request.json.get("stream") and reply and reply[0] == 200:
            return send_events(request, chunks_of(reply[2]))
        return reply

    def _reply(self, request):
        request.asked = next(
            each["content"] for each in request.json["messages"][::-1] if each["role"] == "user"
        )
        if "capital of France" in request.asked:
            self.trials.append(request)
            return self.trial(request)
        if self.verdict and "Can we conclude" in request.asked:
            self.checks.append(request)
            return self.verdict(request)
        self.requests.append(request)
        return self.reply(request)


@contextmanager
def mocked(reply, logprobs=True, tls=None):
    mock = Mock(reply, logprobs)
    with serving(mock, tls) as url:
        mock.url = f"{url}/v1"
        yield mock


def by_passage(replies):
    def reply(request):
        found = next(reply for text, reply in replies.items() if text in request.asked)
        return found(request) if callable(found) else found

    return reply
