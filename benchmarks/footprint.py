"""Peak memory of a process that answers or ingests, and the time that `--help` takes."""

import gzip
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from benchmarks.support.harness import DATA, Run, peak_megabytes, ratio, table

ARGUMENTS = DATA | {"--questions": 30, "--rounds": 30}

COMMAND = str(Path(sys.executable).with_name("rag-opensearch"))


def peak_of(*words: object) -> int:
    child = subprocess.Popen([COMMAND, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"rag-opensearch {words[0]} failed.")
    return peak_megabytes(usage)


def peak_of_ingest(run: Run, count: int) -> int:
    with tempfile.TemporaryDirectory() as folder, run.scratch("memory") as rag:
        sample = Path(folder, "sample.jsonl")
        with gzip.open(run.file("wikipedia")) as lines:
            sample.write_bytes(b"".join(islice(lines, count)))
        return peak_of("ingest", sample, "--public", "--index", rag.index)


def main(run: Run) -> None:
    os.environ["RAG_OPENSEARCH_URL"] = run.url  # Not --url: it may hold a password.
    # In a child too: a child's peak starts from its parent's, so this process must stay small.
    target = ["--index", "benchmark-nq"]
    peak_of("ingest", run.file("nq"), "--allow", "group:staff", *target)
    answer = ["eval", run.file("nq", "dev"), "--limit", run.options.questions, *target]
    answer += ["--user", "reader", "--group", "staff"]
    processes = {
        "Answering in both modes, defaults": (peak_of, *answer),
        "The same in fp32": (peak_of, *answer, "--precision", "fp32"),
    } | {f"Ingesting {count:,} documents": (peak_of_ingest, run, count) for count in (1000, 4000)}
    rows = [[name, run.saved(name, *call)] for name, call in processes.items()]
    table(["Process", "Peak resident MB"], rows)

    commands = {"help": [COMMAND, "--help"], "typer": [sys.executable, "-c", "import typer"]}
    _, seconds = run.interleaved(
        "help",
        {
            name: lambda _, words=words: subprocess.check_output(words, stderr=subprocess.PIPE)
            for name, words in commands.items()
        },
        range(run.options.rounds),
    )
    print("\n--help against importing typer:", ratio(seconds["help"], seconds["typer"]))
