"""Child processes: the service, workers that speak JSON, and a call in a process of its own."""

import json
import os
import secrets
import subprocess
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.support.harness import ROOT, revision
from rag_opensearch.settings import cache_folder

API_KEY, PLUGIN_SECRET, JWT_SECRET = (secrets.token_hex(32) for _ in range(3))
ISSUER = AUDIENCE = "benchmark"
PEERS = Path(__file__).with_name("peers")
WORKER = Path(__file__).with_name("checkout_worker.py")


@dataclass(frozen=True)
class Running:
    url: str
    pid: int


class Checkout:
    """Its `repr` keys the saved results, so they follow the code in it."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        if not (self.folder / "rag_opensearch").is_dir():
            raise ArgumentTypeError(f"{folder} is not a checkout of this project")

    def __repr__(self) -> str:
        return revision(self.folder)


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


def checkout_worker(checkout: Path, url: str) -> AbstractContextManager[Callable[..., Any]]:
    """Calls the methods of `checkout_worker.py`, in a process that imports this checkout."""
    variables = {"PYTHONPATH": str(checkout.resolve()), "CLUSTER": url}
    if not checkout.samefile(ROOT):  # The release must run its own exports, and cannot read ours.
        variables["RAG_OPENSEARCH_CACHE"] = str(cache_folder() / "benchmarks" / "released")
    return json_worker([sys.executable, WORKER], **variables)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it in a new process, so that memory that earlier work used or freed does not count."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def peer_python(name: str, requirements: str) -> Path:
    """The interpreter of a peer's own environment, installed on first use."""
    folder = cache_folder() / "benchmarks" / name
    python, installed = folder / "bin" / "python", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != requirements:
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        (wanted := folder / "wanted.txt").write_text(requirements)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        wanted.rename(installed)
    return python
