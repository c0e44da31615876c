"""Whether ten times the rules, files, rows or attachments take about ten times as long.

Times are processor seconds of this process and its parser. The encoder costs next to nothing, so
that it hides nothing. Files and stored rows go to the cluster, whose time shows by the clock.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.support.harness import STAFF_ONLY, URL, Run, log, ratio, table
from rag_opensearch import Columns, Document, Rag, read_documents
from rag_opensearch.ingest.files import Files
from rag_opensearch.models import Encoder
from tests.support.files import write
from tests.support.mails import compound_file, eml, message
from tests.support.tables import write_workbook

ARGUMENTS = URL | {"--rounds": 3, "--only": {"default": "", "help": "a word of the jobs' names"}}
FILES_A_RULE = 3
Job = Callable[[], object]
Index = Callable[[int], Rag]
"""Opens an empty index for the job of this size."""


class Constant(Encoder):
    name, dimension = "constant", 8

    def encode_questions(self, questions: Sequence[object]) -> np.ndarray:
        return np.full((len(questions), self.dimension), self.dimension**-0.5, np.float32)

    encode_passages = encode_questions


def rules(pattern: str, under: str, _index: Index, folder: Path, count: int) -> Job:
    """Load the rules, list and check the files `under` a folder, and give each its ACL."""
    for number in range(count * FILES_A_RULE):
        team = number % count
        write(folder / f"site{team % 10}" / f"team-{team}-files" / f"{number}.txt", "Notes.")
    lines = (
        f"- {{path: '{pattern.format(site=n % 10, team=n)}', allow: [group:{n}]}}\n"
        for n in range(count)
    )
    listed = write(folder / "rules.yaml", "".join(lines))

    def job() -> object:
        files = Files([folder / under], None, listed, None, (), "utf-8", None, log)
        return [files.acl_of(file) for file in files.scan.files]

    return job


def files(again: bool, index: Index, folder: Path, count: int) -> Job:
    for number in range(count):
        write(folder / f"{number // 20}" / f"{number}.txt", f"Desk {number} is free.")
    job = partial(store, index(count), folder, again)
    if again:
        job()
    return job


def store(rag: Rag, path: Path, again: bool = False) -> None:
    if not again:
        rag.drop()
    rag.ingest_files([path], STAFF_ONLY)


def stored_rows(ending: str, index: Index, folder: Path, count: int) -> Job:
    rows(ending, None, index, folder, count)
    return partial(store, index(count), folder)


def rows(ending: str, columns: Columns | None, _index: Index, folder: Path, count: int) -> Job:
    cells = [["id", "text"], *([f"d{n}", f"Desk {n} is free."] for n in range(count))]
    path = folder / f"rows{ending}"
    if ending == ".xlsx":
        write_workbook(path, cells)
    elif ending == ".csv":
        write(path, "\n".join(map(",".join, cells)))
    else:
        write(path, "\n".join(json.dumps({"id": id_, "text": text}) for id_, text in cells[1:]))
    return partial(read, [path], columns)


def attachments(ending: str, _index: Index, folder: Path, count: int) -> Job:
    named = [(f"{n}.csv", b"Desk,Floor\n" + b"%d,2\n" % n * 50) for n in range(count)]
    if ending == ".eml":
        data = bytes(eml(files=named))
    else:
        data = compound_file(message({}, (), [{0x3707: name, 0x3701: d} for name, d in named]))
    return partial(read, [write(folder / f"mail{ending}", data)], None)


def read(paths: list[Path], columns: Columns | None) -> None:
    for each in read_documents(paths, STAFF_ONLY, columns=columns):
        assert isinstance(each, Document), each


BY_ROW = Columns(id="id")
JOBS = {
    # The smaller number, and what prepares the job.
    "rules, literal": (200, partial(rules, "site{site}/team-{team}-files", "")),
    "rules, only wildcards": (200, partial(rules, "**/*-{team}-*", "")),
    "rules, only wildcards, run on a tenth": (200, partial(rules, "**/*-{team}-*", "site0")),
    "files, first run": (300, partial(files, False)),
    "files, unchanged": (300, partial(files, True)),
    "rows of CSV, one document": (5000, partial(rows, ".csv", None)),
    "rows of CSV, a document each": (2000, partial(rows, ".csv", BY_ROW)),
    "rows of .xlsx, one document": (3000, partial(rows, ".xlsx", None)),
    "rows of .xlsx, a document each": (2000, partial(rows, ".xlsx", BY_ROW)),
    "rows of JSON Lines": (3000, partial(rows, ".jsonl", None)),
    "rows of CSV, one document, stored": (3000, partial(stored_rows, ".csv")),
    "rows of JSON Lines, stored": (1000, partial(stored_rows, ".jsonl")),
    "attachments of .eml": (90, partial(attachments, ".eml")),
    "attachments of .msg": (90, partial(attachments, ".msg")),
}


def timed(job: Job) -> tuple[float, float]:
    """Seconds of processor and of clock."""

    def now() -> np.ndarray:
        times = os.times()
        processor = time.process_time() + times.children_user + times.children_system
        return np.array([processor, time.perf_counter()])

    began = now()
    job()
    return tuple(now() - began)


def measure(run: Run, name: str) -> list[object]:
    count, prepare = JOBS[name]
    with ExitStack() as stack:

        def index(size: int) -> Rag:
            return stack.enter_context(run.scratch(f"growth-{size}", encoder=Constant()))

        def folder() -> Path:
            return Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()

        jobs = [prepare(index, folder(), size) for size in (count, 10 * count)]
        jobs[0]()
        small, large = np.transpose(
            [[timed(job) for job in jobs] for _ in range(run.options.rounds)], (1, 2, 0)
        )
    log(name)
    seconds = (f"{np.median(each[0]):.2f}" for each in (small, large))
    return [name, f"{count:,}", *seconds, ratio(large[0], small[0]), ratio(large[1], small[1])]


def main(run: Run) -> None:
    table(
        ["Job", "Number", "Seconds", "At ten times", "Ratio", "By the clock"],
        (run.saved(name, measure, run, name) for name in JOBS if run.options.only in name),
    )
