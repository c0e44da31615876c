"""Starts `haystack_worker` in its own environment, and puts questions to it."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rag_opensearch.settings import cache_folder

HERE = Path(__file__).parent


def environment() -> Path:
    folder = cache_folder() / "benchmarks" / "haystack"
    python, wanted = folder / "bin" / "python", HERE / "haystack_requirements.txt"
    installed = folder / wanted.name
    if not installed.exists() or installed.read_text() != wanted.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        shutil.copy(wanted, installed)
    return python


@contextmanager
def haystack(**settings: Any) -> Iterator[Callable[[str], str]]:
    command = [environment(), "-P", HERE / "haystack_worker.py", json.dumps(settings)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:

        def ask(question: str) -> str:
            print(json.dumps(question), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        yield ask
