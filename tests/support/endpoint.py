"""A chat endpoint that says what a test tells it to, and passages to ask it about."""

import json
import math
from contextlib import contextmanager

from rag_opensearch import Endpoint, Hit, Rag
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


def rag_at(url, **settings):
    return Rag(reranker="none", endpoint=Endpoint(url, "small", **settings))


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


class Mock:
    """`reply(request)` is called for all but the trial of the endpoint and the checks of an answer.

    `verdict` replies to those checks. If it is None, `reply` does.
    """

    def __init__(self, reply, logprobs):
        self.reply, self.logprobs = reply, logprobs
        self.requests, self.trials, self.checks = [], [], []
        self.verdict = lambda _: completion("Yes", logprobs=logprobs)

    def __call__(self, request):
        request.json = json.loads(request.body)
        request.asked = next(
            each["content"] for each in request.json["messages"][::-1] if each["role"] == "user"
        )
        if "capital of France" in request.asked:
            self.trials.append(request)
            return completion("It", " is", " Paris", logprobs=self.logprobs)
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
    return lambda request: next(reply for text, reply in replies.items() if text in request.asked)
