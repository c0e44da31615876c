"""A chat server whose replies are saved, so that a change of our code asks it nothing twice."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import urllib3

from benchmarks.support.harness import Run
from rag_opensearch import Endpoint
from rag_opensearch.models.onnx.runtime import usable_cores
from tests.support.llama_server import LARGE, llama_server
from tests.support.tls_proxy import serving

PRECISION = "Q4_K_M"
SERVER = {
    "--llama-server": {"help": "a build of it for this processor; default: conda-forge's"},
    "--running": {"help": f"the URL of a llama-server that has {LARGE} in {PRECISION}"},
}


@dataclass
class Saved:
    url: str = ""
    seconds: float = 0.0
    """What the server took for the streamed replies so far, when it wrote them."""

    def endpoint(self, logprobs: bool = True) -> Endpoint:
        return Endpoint(self.url, LARGE, logprobs=logprobs, timeout=900)

    def reply(self, text: str, max_tokens: int) -> str:
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": max_tokens}
        given = urllib3.request("POST", f"{self.url}/chat/completions", json=body, timeout=900)
        return given.json()["choices"][0]["message"]["content"].strip()


@contextmanager
def saved_replies(run: Run) -> Iterator[Saved]:
    """The real server starts at the first request that has no saved reply."""
    folder, saved = run.options.results / f"replies-{PRECISION}", Saved()
    folder.mkdir(parents=True, exist_ok=True)

    @cache
    def server() -> str:
        started = llama_server(None, LARGE, PRECISION, usable_cores(), run.options.llama_server)
        return run.options.running or stack.enter_context(started)

    def respond(request: Any) -> tuple[int, str, bytes]:
        asked = json.loads(request.body)
        tokens = asked.get("max_tokens") or asked["max_completion_tokens"]
        body = {"messages": asked["messages"], "max_tokens": tokens}
        file = folder / hashlib.sha256(json.dumps(body).encode()).hexdigest()[:24]
        if not file.exists():
            body |= {"temperature": 0, "logprobs": True, "top_logprobs": 20}
            url = f"{server()}/chat/completions"
            given = urllib3.request("POST", url, json=body, timeout=900, retries=False)
            if given.status != 200:
                return given.status, "application/json", given.data
            file.with_suffix(".new").write_bytes(given.data)
            file.with_suffix(".new").replace(file)
        reply = json.loads(file.read_bytes())
        if asked.get("stream"):
            saved.seconds += (
                reply["timings"]["prompt_ms"] + reply["timings"]["predicted_ms"]
            ) / 1e3
        if not asked.get("logprobs"):
            reply["choices"][0]["logprobs"] = None
        return 200, "application/json", json.dumps(reply).encode()

    with ExitStack() as stack:
        saved.url = f"{stack.enter_context(serving(respond))}/v1"
        yield saved
