"""`rag-opensearch serve` in a process of its own, with secrets made for the run."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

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
