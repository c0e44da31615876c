"""What a trial counts, and what it found wrong."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from benchmarks.faults.contents import losses, orphans, read_contents
from benchmarks.faults.corpus import Corpus
from benchmarks.faults.traffic import Traffic
from rag_opensearch import RagError
from rag_opensearch.store.cluster import log

MOST_SHOWN = 20


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    reports: list[str] = field(default_factory=list)
    """The errors that callers got, which are allowed."""
    violations: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{len(self.violations)} violations"]
        lines += [f"{what}: {count}" for what, count in sorted(self.counts.items())]
        for label, texts in (("reported", self.reports), ("VIOLATION", self.violations)):
            lines += [
                f"{label} ({n}): {text}" for text, n in Counter(texts).most_common(MOST_SHOWN)
            ]
        return "\n  ".join(lines)

    def report(self, error: RagError) -> None:
        self.counts["failed runs"] += 1
        self.reports.append(str(error))

    def add(self, other: "Outcome | Traffic") -> None:
        self.counts.update(other.counts)
        self.reports += other.reports
        self.violations += other.violations

    def audit(self, url: str, name: str, expected: Corpus) -> None:
        contents = read_contents(url, name)
        self.violations += losses(contents, expected)
        self.counts.update({"documents checked": len(expected), "orphans": orphans(contents)})

    @contextmanager
    def counting_retries(self) -> Iterator[None]:
        handler, level = logging.Handler(), log.level
        handler.emit = lambda record: self.counts.update([f"retried after {record.args[0]}"])
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            yield
        finally:
            log.setLevel(level)
            log.removeHandler(handler)
