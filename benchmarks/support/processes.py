"""Child processes: the service, workers that speak JSON, and a call in a process of its own."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

API_KEY, PLUGIN_SECRET, JWT_SECRET = (secrets.token_hex(32) for _ in range(3))
ISSUER = AUDIENCE = "benchmark"


@dataclass(frozen=True)
class Running:
    url: str
    pid: int


def as_user(user: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {API_KEY}", "X-Rag-Principal": json.dumps({"user": user})}


@contextmanager
def service(cluster: str, index: str, *more: str) -> Iterator[Running]:
    """`rag-opensearch serve`, with secrets made for the run."""
    settings = {
        "URL": cluster,
        "API_KEY": API_KEY,
        "PLUGIN_SECRET": PLUGIN_SECRET,
        "JWT_SECRET": JWT_SECRET,
        "JWT_ISSUER": ISSUER,
        "JWT_AUDIENCE": AUDIENCE,
    }
    options = ["--port", "0", "--index", index, *more]
    with subprocess.Popen(
        [sys.executable, "-m", "rag_opensearch", "serve", *options],
        env=os.environ | {f"RAG_OPENSEARCH_{name}": value for name, value in settings.items()},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = process.stderr.readline().split()[-1]
            if not any("are loaded" in line for line in process.stderr):
                raise SystemExit("The service did not start.")
            yield Running(url, process.pid)
        finally:
            process.terminate()


@contextmanager
def json_worker(command: Sequence[Any], **variables: str) -> Iterator[Callable[..., Any]]:
    """Yields a function that sends its arguments as a line of JSON, and returns the reply."""
    pipe, env = subprocess.PIPE, os.environ | variables
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as process:

        def call(*message: object) -> Any:
            print(json.dumps(message, default=str), file=process.stdin, flush=True)
            if not (reply := process.stdout.readline()):
                raise SystemExit("A worker has stopped. Its error is above.")
            return json.loads(reply)

        yield call


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it in a new process, so that memory that earlier work used or freed does not count."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
