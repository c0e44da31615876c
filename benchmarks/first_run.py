"""Time and disk from empty caches to the demo's answer, against the released checkout.

Each side gets a new virtual environment, and runs `pip install` and then `rag-opensearch demo`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support.harness import ROOT, Run, log, table
from benchmarks.support.processes import Checkout

ARGUMENTS = {"--released": {"type": Checkout, "help": "a checkout of 2aeb131; default: no peer"}}

# Each variable's folder. The node's installer keeps conda's and Maven's files in our cache.
CACHES = {
    "PIP_CACHE_DIR": "pip",
    "HF_HOME": "huggingface",
    "RAG_OPENSEARCH_CACHE": "cache",
    "XDG_CACHE_HOME": "other",
}
PARTS = {
    "Packages": "venv",
    "Hugging Face's cache": "huggingface",
    "Models, less linked weights": "cache/models",
    "The node": "cache/local",
}
ANSWER = "9,000"


def megabytes(folder: Path, seen: set[int]) -> float:
    """The blocks of the files that are not in `seen`, so that a hard link counts once."""
    blocks = {file.st_ino: file.st_blocks for file in map(Path.lstat, folder.rglob("*"))}
    new = blocks.keys() - seen
    seen |= new
    return sum(blocks[inode] for inode in new) * 512 / 1e6


def first_run(checkout: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="rag-opensearch-first-run-") as name:
        # Root's node runs as `nobody`, and would be kept elsewhere if that user could not enter.
        (folder := Path(name)).chmod(0o755)
        ours = ("RAG_OPENSEARCH_", "PYTHON", "HF_HUB_CACHE", "HF_XET_CACHE")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        environment |= {key: str(folder / cache) for key, cache in CACHES.items()}
        began, command = time.perf_counter(), folder / "venv/bin/rag-opensearch"

        def step(*words: object) -> str:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen(
                [*map(str, words)], env=environment, cwd=folder, **pipes
            ) as child:
                for line in child.stderr:
                    log(f"{time.perf_counter() - began:6.1f} {line.rstrip()}")
                printed = child.stdout.read()
            if child.returncode:
                raise SystemExit(f"{words[0]} failed.")
            return printed

        step(sys.executable, "-m", "venv", "venv")
        step(folder / "venv/bin/pip", "install", "--quiet", checkout.resolve())
        installed = time.perf_counter()
        try:
            answers = json.loads(step(command, "demo", "--json"))["answers"]
            ended = time.perf_counter()
        finally:
            step(command, "local", "stop")
        if ANSWER not in answers[0]["answer"]["text"]:
            raise SystemExit(f"The demo answered {answers[0]['answer']['text']!r}.")

        seen = set[int]()
        sizes = {f"{part}, MB": megabytes(folder / path, seen) for part, path in PARTS.items()}
        pip = megabytes(folder / "pip", seen)
        disk = sum(sizes.values()) + megabytes(folder, seen)
        return {
            "`pip install`, seconds": installed - began,
            "`demo`, seconds": ended - installed,
            "**Time, seconds**": ended - began,
            **sizes,
            "**Disk, MB**": disk,
            "With pip's cache, MB": disk + pip,
        }


def main(run: Run) -> None:
    ours = run.saved("ours", first_run, ROOT)
    if not run.options.released:
        table(["Measure", "Ours"], [[name, f"{value:,.0f}"] for name, value in ours.items()])
        return
    old = run.saved("released", first_run, run.options.released.folder)
    rows = [[n, f"{ours[n]:,.0f}", f"{old[n]:,.0f}", f"{ours[n] / old[n]:.2f}"] for n in ours]
    table(["Measure", "Ours", "Released", "Ratio"], rows)
