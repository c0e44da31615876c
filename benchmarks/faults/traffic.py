"""Reads and writes that go on during a trial, with every read checked against the writes."""

import itertools
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from benchmarks.faults.corpus import Corpus
from benchmarks.faults.jobs import Job, until_acknowledged
from rag_opensearch import Acl, Document, Principal, Rag, RagError
from rag_opensearch.store import Cluster

ASKER = Principal("reader")
GRANTED, REVOKED = Acl(allow=["user:reader"]), Acl(allow=["user:other"])
PROBES = 40
K = 50

Seen = list[tuple[str, str]]
"""Each hit's document and text."""
Write = Callable[[str, Document | None, Document | None], object]
"""Takes an id from one state to another. None is deleted."""


@dataclass
class State:
    document: Document | None
    begun: float = -math.inf
    acknowledged: float = -math.inf

    @property
    def visible(self) -> str | None:
        return self.document.text if self.document and self.document.acl == GRANTED else None


class Traffic:
    """The asker may see only the probes: fewer than K, of one passage each.

    So a read must return every probe that is granted, and nothing else.
    """

    def __init__(self, pause: float = 0.1) -> None:
        self._pause = pause
        probes = (
            Document(id=f"probe{n}", text=f"probe {n} is 0", acl=GRANTED) for n in range(PROBES)
        )
        self._history = {probe.id: [State(probe)] for probe in probes}
        self._stopped = threading.Event()
        self._lock = threading.Lock()
        self.counts: Counter[str] = Counter()
        self.reports: list[str] = []
        """The errors that reads and writes ended in."""
        self.violations: list[str] = []

    @property
    def documents(self) -> Corpus:
        latest = (states[-1].document for states in self._history.values())
        return {document.id: document for document in latest if document}

    @contextmanager
    def flowing(self, *tasks: Callable[[], object]) -> Iterator[None]:
        """Repeat each task in a thread of its own."""

        def repeat(task: Callable[[], object]) -> None:
            while not self._stopped.wait(self._pause):
                task()

        self._stopped.clear()
        with ThreadPoolExecutor(len(tasks)) as pool:
            running = [pool.submit(repeat, task) for task in tasks]
            try:
                yield
            finally:
                self._stopped.set()
            for each in running:
                each.result()

    def read(self, search: Callable[[], Seen], whole: bool = True) -> None:
        """A read that is not `whole`, such as an answer's passages, is checked for leaks only."""
        begun = time.monotonic()
        try:
            seen = search()
        except RagError as error:
            self._count("failed reads", error)
            return
        ended = time.monotonic()
        self._count("reads")
        found = dict(seen)
        if len(found) < len(seen):
            self.violations.append("a document came twice")
        for doc_id in found.keys() | (self._history.keys() if whole else ()):
            if found.get(doc_id) not in self._possible(doc_id, begun, ended):
                fault = "leaked or stale" if doc_id in found else "left out"
                states = self._history.get(doc_id, ())
                busy = any(each.begun < ended and each.acknowledged > begun for each in states)
                self.violations.append(f"{doc_id} was {fault}{' during its write' * busy}")

    def _possible(self, doc_id: str, begun: float, ended: float) -> set[str | None]:
        """A state can show from when its write begins until the next is acknowledged."""
        states = list(self._history.get(doc_id, ()))
        ends = [state.acknowledged for state in states[1:]] + [math.inf]
        spans = zip(states, ends, strict=False)
        return {state.visible for state, end in spans if state.begun < ended and end > begun}

    def searches(self, rag: Rag) -> Callable[[], None]:
        kinds = itertools.cycle(["dense", "bm25"])

        def search() -> Seen:
            hits = rag.search("probe", ASKER, k=K, retrieval=next(kinds))
            return [(hit.doc_id, hit.text) for hit in hits]

        return lambda: self.read(search)

    def write(self, doc_id: str, document: Document | None, write: Write) -> None:
        old, new = self._history[doc_id][-1], State(document, time.monotonic(), math.inf)
        self._history[doc_id].append(new)
        until_acknowledged(
            lambda: write(doc_id, old.document, document),
            lambda error: self._count("failed writes", error),
        )
        new.acknowledged = time.monotonic()
        self._count("writes")

    def edits(self, rag: Rag) -> Callable[[], None]:
        """Revokes, edits, deletes, grants and adds again. A quarter of the probes are spared."""
        turns = itertools.count()

        def write(doc_id: str, old: Document | None, new: Document | None) -> None:
            if new is None:
                rag.delete(doc_id)
            elif old and old.text == new.text:
                rag.set_acl(doc_id, new.acl)
            else:
                rag.ingest([new])

        def step() -> None:
            turn = next(turns)
            number = turn % (PROBES * 3 // 4)
            fresh = Document(id=f"probe{number}", text=f"probe {number} is {turn + 1}", acl=GRANTED)
            old = self._history[fresh.id][-1].document
            if old is None:
                self.write(fresh.id, fresh, write)
                return
            toggled = replace(old, acl=REVOKED if old.acl == GRANTED else GRANTED)
            self.write(fresh.id, [toggled, fresh, None][number % 3], write)

        return step

    def source_revocations(self, job: Job, cluster: Cluster) -> Callable[[], None]:
        """Revokes or deletes at the source, which must hold without a sync."""
        waiting = list(self.documents.values())[: PROBES * 3 // 4]

        def write(doc_id: str, _old: Document | None, new: Document | None) -> None:
            job.write_source(cluster, [new] if new else [], [] if new else [doc_id])

        def step() -> None:
            # Slowly, so that some are left for the time of the fault.
            if waiting and not self._stopped.wait(8 * self._pause):
                old = waiting.pop()
                self.write(old.id, replace(old, acl=REVOKED) if len(waiting) % 2 else None, write)

        return step

    def _count(self, what: str, error: RagError | None = None) -> None:
        with self._lock:
            self.counts[what] += 1
            if error:
                self.reports.append(str(error))
