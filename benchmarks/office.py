"""A shared drive's files: what reading them costs, and whether answers are found and placed.

Times are processor seconds with one thread. The index is kept.
"""

import json
import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

import docx
import psutil

from benchmarks.support.harness import (
    ASKER,
    DATA,
    SHORT,
    STAFF_ONLY,
    Run,
    log,
    rate,
    ratio,
    saved_whole,
    table,
)
from benchmarks.support.processes import in_new_process
from rag_opensearch import Answer, Citation, Columns, Document, Hit, IngestReport, Limits, Rag
from rag_opensearch.evaluation.metrics import contains, is_right
from rag_opensearch.formats import registry
from rag_opensearch.types import HEADING_SEPARATOR
from tests.support import pdfs

ARGUMENTS = DATA | {
    "--only": {"choices": ["ingest", "reading", "questions"], "default": ""},
    "--pages": 200,
    "--rounds": 3,
}
INDEX = "benchmark-office"
SCRATCH_INDEX = "benchmark-office-tenth"
HANDBOOK = "handbook-872p.docx"
QUESTIONS = Path(__file__).with_name("office_questions.jsonl")
SAMPLING_SECONDS = 0.05


@dataclass(frozen=True)
class Cost:
    report: IngestReport
    seconds: float
    parser_seconds: float
    """The child's part of `seconds`, with its start."""
    loaded_megabytes: float
    peak_megabytes: float


@dataclass(frozen=True)
class Labelled:
    question: str
    answers: list[str]
    files: list[str]
    evidence: list[str]
    """Phrases that a passage must all have. The first stands at one of `places`."""
    places: list[dict[str, Any]]
    """Empty where the original has no page, slide, row or heading there."""
    table: bool

    def evidence_in(self, hit: Hit) -> Citation | None:
        if Path(hit.doc_id).name not in self.files:
            return None
        if not all(contains(f"{hit.context}\n{hit.text}", words) for words in self.evidence):
            return None
        words = r"\W+".join(re.findall(r"\w+", self.evidence[0]))
        found = re.search(rf"\b{words}\b", hit.text, re.IGNORECASE)
        return hit.part(*found.span()).citation(1) if found else None

    def is_placed(self, citation: Citation) -> bool:
        placed = not self.places or any(stands_at(citation, place) for place in self.places)
        return placed and Path(citation.doc_id).name in self.files


def stands_at(citation: Citation, place: Mapping[str, Any]) -> bool:
    innermost = (citation.heading or "").rpartition(HEADING_SEPARATOR)[2]
    return all(
        contains(innermost, value) if name == "heading" else getattr(citation, name) == value
        for name, value in place.items()
    )


def megabytes_with_children() -> float:
    parent, resident = psutil.Process(), 0
    for process in [parent, *parent.children()]:
        with suppress(psutil.NoSuchProcess):
            # Until it starts its own program, a child shows its parent's memory.
            if process is parent or process.cmdline() != parent.cmdline():
                resident += process.memory_info().rss
    return resident / 1e6


def watch_memory(done: Event) -> tuple[float, float]:
    """The peak, and the processor seconds that watching took."""
    began, peak = time.thread_time(), megabytes_with_children()
    while not done.wait(SAMPLING_SECONDS):
        peak = max(peak, megabytes_with_children())
    return peak, time.thread_time() - began


def children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def ingest(url: str, index: str, path: Path, afresh: bool) -> Cost:
    with Rag(index, url=url, threads=1) as rag, ThreadPoolExecutor(1) as watcher:
        if afresh:
            rag.drop()
        rag.ingest([Document("warm-up", "This loads the encoder.", acl=STAFF_ONLY)])
        rag.delete("warm-up")
        loaded, done = megabytes_with_children(), Event()
        own, parser = time.process_time(), children_seconds()
        watched = watcher.submit(watch_memory, done)
        try:
            report = rag.ingest_files([path], STAFF_ONLY)
        finally:
            done.set()
        peak, watching = watched.result()
        own, parser = time.process_time() - own - watching, children_seconds() - parser
    return Cost(report, own + parser, parser, loaded, peak)


def first_tenth(handbook: Path, out: Path) -> Path:
    document = docx.Document(str(handbook))
    body = document.element.body
    # The last child holds the page settings.
    for block in body[len(body) // 10 : -1]:
        body.remove(block)
    document.save(str(out))
    return out


@saved_whole
def measure_ingest(run: Run, samples: Path, tenth: Path) -> None:
    ingests = {
        "A tenth of the handbook, before": (SCRATCH_INDEX, tenth, True),
        "The handbook": (INDEX, samples / HANDBOOK, True),
        "A tenth of the handbook, after": (SCRATCH_INDEX, tenth, True),
        "The other files": (INDEX, samples, False),
        "A second run": (INDEX, samples, False),
    }
    costs = {name: in_new_process(ingest, run.url, *each) for name, each in ingests.items()}
    with Rag(SCRATCH_INDEX, url=run.url) as rag:
        rag.drop()
    table(
        ["Run", "Written", "Unchanged", "Passages", "Seconds", "Extraction", "Loaded MB", "More"],
        [
            [
                name,
                cost.report.written,
                cost.report.unchanged,
                cost.report.passages,
                f"{cost.seconds:.2f}",
                f"{cost.parser_seconds:.2f} ({cost.parser_seconds / cost.seconds:.1%})",
                round(cost.loaded_megabytes),
                round(cost.peak_megabytes - cost.loaded_megabytes),
            ]
            for name, cost in costs.items()
        ],
    )
    before, whole, after, others, _ = costs.values()
    extraction = (whole.parser_seconds + others.parser_seconds) / (whole.seconds + others.seconds)
    print(f"\nExtraction's share for the folder: {extraction:.1%}")
    tenth_seconds = (before.seconds + after.seconds) / 2
    print(f"The handbook over its tenth: {whole.seconds / tenth_seconds:.2f}")


def read(path: Path) -> tuple[float, int]:
    """Seconds and characters. In this process, as a child's start would flatter the larger file."""
    began = time.process_time()
    found = registry.parse(path, registry.Options("utf-8", Columns(), Limits()))
    return time.process_time() - began, len(found.text)


def measure_reading(run: Run, pairs: Mapping[str, tuple[Path, Path]]) -> None:
    rows, rounds = [], run.options.rounds
    for name, pair in pairs.items():
        methods = {path.name: lambda _, path=path: read(path) for path in pair}
        results, _ = run.interleaved(name, methods, range(rounds))
        tenth, whole = ([seconds for seconds, _ in results[path.name]] for path in pair)
        few, many = (results[path.name][0][1] for path in pair)
        means = (f"{sum(seconds) / rounds:.2f}" for seconds in (tenth, whole))
        rows.append([name, *means, ratio(whole, tenth), f"{many / few:.2f}"])
    table(["Extraction", "A tenth, s", "The whole, s", "Times as long", "Times the text"], rows)


def outcomes(label: Labelled, hits: Sequence[Hit], answer: Answer) -> dict[str, bool | None]:
    """None where a measure does not apply."""
    evidence = next(filter(None, map(label.evidence_in, hits)), None)
    right = is_right(answer.text, label.answers)
    cited = bool(answer.citations) and label.is_placed(answer.citations[0])
    return {
        "Recall@5": evidence is not None,
        "Evidence placed rightly": label.is_placed(evidence) if evidence and label.places else None,
        "Answered": not answer.abstained,
        "Answer right": None if answer.abstained else right,
        "Answer cites the place": None if answer.abstained else cited,
        "Right answer cites the place": cited if right else None,
    }


def tally(results: Sequence[bool | None]) -> str:
    counted = [result for result in results if result is not None]
    return f"{sum(counted)} of {len(counted)}: {rate(counted)}" if counted else ""


def measure_questions(run: Run, samples: Path) -> None:
    labels = [Labelled(**json.loads(line)) for line in QUESTIONS.read_text("utf-8").splitlines()]
    with Rag(INDEX, url=run.url, threads=1, notify=log) as rag:
        rag.ingest_files([samples], STAFF_ONLY)

        def score(label: Labelled) -> dict[str, bool | None]:
            retrieved = rag.retrieve(label.question, ASKER, k=5)
            answer = rag.answer(retrieved, decoding=SHORT)
            results = outcomes(label, retrieved.hits, answer)
            if missed := [name for name, result in results.items() if result is False]:
                log(f"{label.question} {missed}: {answer.text or answer.reason}")
                log(f"    {answer.citations[:1]}")
            return results

        scored = list(zip(labels, run.each("questions", score, labels), strict=True))
    groups = {
        "All": [results for _, results in scored],
        "Tables": [results for label, results in scored if label.table],
        "Other text": [results for label, results in scored if not label.table],
    }
    table(
        ["Measure", *groups],
        [
            [name, *(tally([results[name] for results in group]) for group in groups.values())]
            for name in groups["All"][0]
        ],
    )


def main(run: Run) -> None:
    options = run.options
    samples = options.data / "office"
    with tempfile.TemporaryDirectory() as folder:
        tenth = first_tenth(samples / HANDBOOK, Path(folder, "handbook-87p.docx"))
        if options.only in ("", "ingest"):
            measure_ingest(run, samples, tenth)
        if options.only in ("", "reading"):
            short = pdfs.handbook(Path(folder, "short.pdf"), options.pages // 10)
            long = pdfs.handbook(Path(folder, "long.pdf"), options.pages)
            pairs = {"The handbook": (tenth, samples / HANDBOOK), "A PDF": (short, long)}
            measure_reading(run, pairs)
    if options.only in ("", "questions"):
        measure_questions(run, samples)
