"""An embeddings server whose models are bags of hashed words."""

import json
import re
import zlib
from contextlib import contextmanager
from functools import cache

import numpy as np

from rag_opensearch import Endpoint
from tests.support.tls_proxy import serving

DIMENSION = 96


@cache
def word_vector(word, weights):
    return np.random.default_rng([weights, zlib.crc32(word.encode())]).normal(size=DIMENSION)


def embedded(text, weights=0):
    """Not of length 1. "Automobile" means "car", which no search by words can know."""
    words = re.findall(r"\w+", text.lower().replace("automobile", "car"))
    return sum(word_vector(word, weights) for word in words).tolist()


class Embeddings:
    """`weights` chooses the model, whatever its name. `reply` replaces the answer."""

    def __init__(self):
        self.requests, self.weights, self.reply, self.longest = [], 0, None, 10**6

    def __call__(self, request):
        request.json = body = json.loads(request.body)
        self.requests.append(request)
        if self.reply:
            return self.reply
        if max(map(len, body["input"])) > self.longest:
            return 400, "application/json", json.dumps({"error": body["input"]}).encode()
        rows = [
            {"index": n, "embedding": embedded(text, self.weights)[: body.get("dimensions")]}
            for n, text in enumerate(body["input"])
        ]
        return 200, "application/json", json.dumps({"data": rows[::-1]}).encode()

    def endpoint(self, model="words", **settings):
        return Endpoint(self.url, model, **settings)

    def texts(self):
        """What was sent since this was last called, but for the trial of the server."""
        texts = [text for request in self.requests for text in request.json["input"]]
        self.requests.clear()
        return [text for text in texts if "capital of France" not in text]


@contextmanager
def embeddings_server():
    server = Embeddings()
    with serving(server) as url:
        server.url = f"{url}/v1"
        yield server
