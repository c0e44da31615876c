"""Documents in, passages out. One batch is encoded while the one before is written."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Final, Protocol

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.ingest.batches import Batch, batches
from rag_opensearch.store import Store
from rag_opensearch.store.passages import Passage
from rag_opensearch.store.records import Record
from rag_opensearch.store.writer import Change, Outcome, Writer, new_write, revision_of
from rag_opensearch.types import (
    Document,
    EncoderIdentity,
    Failure,
    IngestError,
    IngestProgress,
    IngestReport,
)

MAX_PASSAGES: Final = 320
MAX_FAILURES: Final = 100

Spans = Sequence[tuple[int, int]]
Split = Callable[[str, str], Spans]


class PassageEncoder(Protocol):
    @property
    def identity(self) -> EncoderIdentity: ...

    def encode_passages(self, passages: Sequence[tuple[str, str]], /) -> NDArray[np.float32]: ...


def ingest(
    items: Iterable[Document | Failure],
    store: Store,
    encoder: PassageEncoder,
    split: Split,
    progress: IngestProgress | None = None,
) -> IngestReport:
    """Store every good document, then raise `IngestError` if any was not."""
    writer = store.writer(encoder.identity)
    with ThreadPoolExecutor(1, thread_name_prefix="rag-writer") as thread:
        lane = _Lane(thread, progress)
        try:
            for batch in batches(items):
                _ingest_batch(batch, writer, encoder, split, lane)
        finally:
            lane.wait()
    if lane.report.failed:
        raise IngestError(lane.report)
    return lane.report


class _Lane:
    """The writer thread, with one task at a time, and the sum of its tasks' reports."""

    def __init__(self, thread: ThreadPoolExecutor, progress: IngestProgress | None) -> None:
        self._thread = thread
        self._progress = progress
        self._task: Future[IngestReport] | None = None
        self.doc_ids: frozenset[str] = frozenset()
        self.report = IngestReport()

    def submit(self, task: Callable[[], IngestReport], doc_ids: Iterable[str]) -> None:
        self.wait()
        self._task, self.doc_ids = self._thread.submit(task), frozenset(doc_ids)

    def wait(self) -> None:
        task, self._task, self.doc_ids = self._task, None, frozenset()
        if task:
            self.report = _sum(self.report, task.result())
            if self._progress:
                self._progress(self.report)


def _ingest_batch(
    batch: Batch, writer: Writer, encoder: PassageEncoder, split: Split, lane: _Lane
) -> None:
    # Otherwise this batch would read a record that the last one is about to change.
    if not lane.doc_ids.isdisjoint(batch.documents):
        lane.wait()
    plans: list[tuple[Document, Change, Spans]] = []
    for doc_id, record in writer.records(batch.documents).items():
        document = batch.documents[doc_id]
        try:
            plans.append((document, *_plan(document, record, split)))
        except InputError as error:
            batch.failures.append(Failure(str(document.source), str(error)))
    changes = [change for _, change, _ in plans]
    passages = (
        Passage(document, change.new, position, start, end)
        for document, change, spans in plans
        for position, (start, end) in enumerate(spans)
    )
    refused: dict[str, str] = {}

    def task(part: list[Passage], last: bool) -> Callable[[], IngestReport]:
        vectors = _encode(encoder, part)

        def write() -> IngestReport:
            refused.update(writer.add(part, vectors))
            added = IngestReport(passages=len(part))
            if not last:
                return added
            return _sum(added, _tally(batch, changes, writer.commit(changes, refused)))

        return write

    for part, last in _parts(passages):
        lane.submit(task(part, last), batch.documents)


def _plan(document: Document, record: Record, split: Split) -> tuple[Change, Spans]:
    assert document.acl is not None
    revision = revision_of(document)
    if record.holds(revision, document.acl):
        return Change(record, record), []
    if not record.deleted and record.revision == revision:
        return Change(record, record.with_acl(document.acl)), []
    if not (spans := split(document.title, document.text)):
        raise InputError("The text has nothing to index. Give it text, or delete the document.")
    return Change(record, record.with_text(revision, new_write(), len(spans), document.acl)), spans


def _parts(passages: Iterator[Passage]) -> Iterator[tuple[list[Passage], bool]]:
    """At least one slice, each with whether it is the last."""
    part = list(islice(passages, MAX_PASSAGES))
    while following := list(islice(passages, MAX_PASSAGES)):
        yield part, False
        part = following
    yield part, True


def _encode(encoder: PassageEncoder, passages: Sequence[Passage]) -> NDArray[np.float32]:
    shape = (len(passages), encoder.identity.dimension)
    if not passages:
        return np.empty(shape, np.float32)
    vectors = encoder.encode_passages([(each.document.title, each.text) for each in passages])
    if vectors.shape != shape or not np.isfinite(vectors).all():
        raise ModelError(
            f"The encoder {encoder.identity.name!r} did not give {shape[1]} finite numbers for "
            "each passage. Export it again, or choose another."
        )
    return vectors


def _tally(
    batch: Batch, changes: Sequence[Change], outcomes: Mapping[str, Outcome | str]
) -> IngestReport:
    failures = batch.failures + [
        Failure(str(batch.documents[doc_id].source), outcome)
        for doc_id, outcome in outcomes.items()
        if isinstance(outcome, str)
    ]
    # Passages are counted as they are sent, so that a long document shows progress.
    withdrawn = sum(
        change.new.passages
        for change in changes
        if change.intent is Outcome.WRITTEN and outcomes[change.new.doc_id] is not Outcome.WRITTEN
    )
    results = list(outcomes.values())
    return IngestReport(
        written=results.count(Outcome.WRITTEN),
        acl_changed=results.count(Outcome.ACL_CHANGED),
        unchanged=results.count(Outcome.UNCHANGED),
        failed=len(failures),
        passages=-withdrawn,
        failures=tuple(failures),
    )


def _sum(first: IngestReport, second: IngestReport) -> IngestReport:
    return IngestReport(
        written=first.written + second.written,
        acl_changed=first.acl_changed + second.acl_changed,
        unchanged=first.unchanged + second.unchanged,
        failed=first.failed + second.failed,
        passages=first.passages + second.passages,
        failures=(first.failures + second.failures)[:MAX_FAILURES],
    )
