"""Documents in, passages out, in batches: one is encoded while the one before is written."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.chunking import (
    MAX_PASSAGES,
    Embedder,
    EmbedderFor,
    PassageEncoder,
    SourceDocument,
    Spans,
    Split,
    given_vectors,
)
from rag_opensearch.ingest.copying import copy_missing, copy_writes
from rag_opensearch.ingest.files import excludes
from rag_opensearch.ingest.validation import source_of, validated
from rag_opensearch.settings import Slice
from rag_opensearch.store import Cluster, Layout, Store
from rag_opensearch.store.guard import Consent, Guard, IsFree, RefusedError, has_moved, release
from rag_opensearch.store.index_versions import successor
from rag_opensearch.store.passages import Passage, complete_documents, passages_of, read_back
from rag_opensearch.store.records import DELETE, Origin, Record, read_records
from rag_opensearch.store.writer import (
    Change,
    Outcome,
    Writer,
    new_write,
    revision_of,
    same_content,
)
from rag_opensearch.types import (
    Document,
    EncodedDocument,
    Failure,
    IngestError,
    IngestProgress,
    IngestReport,
    context_of,
    place_at,
    stored_places,
)

MAX_ITEMS: Final = 256
# About 200 passages: a few seconds of encoding on a CPU.
_MAX_CHARACTERS: Final = 200_000
_MAX_METADATA_AND_ACL: Final = 4_000_000
MAX_GROWTH: Final = 16
_QUICK_SECONDS: Final = 2.0
_SLOW_SECONDS: Final = 15.0

_Plan = tuple[Document, Change, Spans]
_Vectors = Mapping[tuple[str, str, str], NDArray[np.float32]]
"""By a passage's document, and the context and text that the encoder was given."""

MAX_FAILURES: Final = 100

Outcomes = Mapping[str, Outcome | str]


@dataclass(frozen=True, kw_only=True)
class FetchedDocument(SourceDocument):
    """A source document. `record` was read before it, so it cannot replace a later version."""

    record: Record
    origin: Origin


@dataclass
class Batch:
    """Valid documents by id, each with a `source`, and the items that were not valid."""

    documents: dict[str, Document] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    characters: int = 0
    metadata_and_acl: int = 0
    refused: dict[str, RefusedError] = field(default_factory=dict)
    """What the guard refused. These are among the failures too."""

    def refuse(self, doc_id: str, source: str, refusal: RefusedError) -> None:
        self.refused[doc_id] = refusal
        self.failures.append(Failure(source, str(refusal)))

    def has_conflict(self, item: object) -> bool:
        """True if another file or tenant has the item's id here, which the guard must see."""
        if not (isinstance(item, Document) and isinstance(item.id, str)):
            return False
        return item.id in self.documents and _owner(self.documents[item.id]) != _owner(item)

    def add(self, item: object, number: int) -> None:
        if isinstance(item, Failure):
            self.failures.append(item)
            return
        source = source_of(item, number)
        try:
            document = replace(validated(item), source=source)
        except InputError as error:
            self.failures.append(Failure(source, str(error)))
            return
        self.documents[document.id] = document
        self.characters += len(document.title) + len(document.text)
        self.metadata_and_acl += len(json.dumps(document.metadata)) + len(repr(document.acl))

    @property
    def size(self) -> int:
        return len(self.documents) + len(self.failures)

    def full(self, growth: int) -> bool:
        return (
            self.size >= growth * MAX_ITEMS
            or self.characters >= growth * _MAX_CHARACTERS
            or self.metadata_and_acl >= _MAX_METADATA_AND_ACL
        )


_Committed = Callable[[Batch, Outcomes], None]


class Ingestion:
    """Writes to one corpus, and follows it to another index if a reindex swaps meanwhile."""

    def __init__(self, cluster: Cluster, layout: Layout, embedder_for: EmbedderFor) -> None:
        self.cluster, self._embedder_for = cluster, embedder_for
        self.layout = layout
        self.guard = Guard(cluster, layout, excludes)
        self._first_encoder = layout.encoder
        # With nothing to encode, small batches would only leave small graphs to be merged.
        self._least_growth = MAX_GROWTH if layout.uses_source_vectors else 1
        self._pace = _Pace(self._least_growth)

    @classmethod
    def with_encoder(cls, store: Store, encoder: PassageEncoder, split: Split) -> Self:
        """An ingestion that stops if a reindex swaps to another encoder or chunking."""
        first = store.require(encoder.identity)

        def embedder_for(layout: Layout) -> Embedder:
            layout.check_encoder(encoder.identity)
            layout.check_chunking(first.chunking)
            return Embedder(encoder, split)

        return cls(store.cluster, first, embedder_for)

    def guarded(self, consent: Consent, is_free: IsFree = has_moved) -> Self:
        self.guard = Guard(self.cluster, self.layout, excludes, consent, is_free)
        return self

    def store(
        self, items: Iterable[Document | Failure], progress: IngestProgress | None = None
    ) -> IngestReport:
        """Store every good document, then raise `IngestError` if any was not."""
        if (report := self.run(items, progress)).failed:
            raise IngestError(report)
        return report

    def run(
        self,
        items: Iterable[Document | Failure],
        progress: IngestProgress | None = None,
        committed: _Committed | None = None,
    ) -> IngestReport:
        with ThreadPoolExecutor(1, thread_name_prefix="rag-writer") as pool:
            thread = _WriterThread(pool, progress)
            try:
                for batch in batches(items, self._pace):
                    self._submit(batch, thread, committed)
            finally:
                thread.wait()
        return thread.report

    def writer(self) -> Writer:
        self.layout = successor(self.cluster, self.layout) or self.layout
        return Writer(self.cluster, self.layout)

    def commit(
        self, writer: Writer, changes: Sequence[Change], refused: Mapping[str, str]
    ) -> Outcomes:
        outcomes = writer.commit(changes, refused)
        for new in (each.new for each in changes if each.new.hold):
            donor = self.guard.donors.pop(new.doc_id, None)
            if donor and not isinstance(outcomes[new.doc_id], str):
                writer.amend(donor, release)
        return outcomes

    def _submit(self, batch: Batch, thread: "_WriterThread", committed: _Committed | None) -> None:
        # Otherwise this batch would read a record that the last one is about to change.
        if not thread.doc_ids.isdisjoint(batch.documents):
            thread.wait()
        writer = self.writer()
        if any(isinstance(each, EncodedDocument) for each in batch.documents.values()):
            writer.layout.check_encoder(self._first_encoder)
        embedder = self._embedder_for(writer.layout)
        plans = _plan(self.cluster, writer.layout, batch, embedder, self.guard)
        changes = [change for _, change, _ in plans]
        passages = (
            passage
            for document, change, spans in plans
            for passage in passages_of(document, change.new, spans)
        )
        refused: dict[str, str] = {}
        kept = _kept_vectors(self.cluster, writer.layout, plans)

        def task(part: list[Passage], last: bool) -> Callable[[], IngestReport]:
            vectors = _vectors(embedder, part, kept)

            def write() -> IngestReport:
                refused.update(writer.add(part, vectors))
                added = IngestReport(passages=len(part))
                if not last:
                    return added
                self._precede_swap(writer, changes)
                outcomes = self.commit(writer, changes, refused)
                self._follow_swap(writer, batch)
                if committed:
                    committed(batch, outcomes)
                return sum_reports(added, tally(batch, changes, outcomes))

            return write

        for part, last in _passage_groups(passages, self._least_growth * MAX_PASSAGES):
            thread.submit(task(part, last), batch.documents)

    def _precede_swap(self, writer: Writer, changes: Sequence[Change]) -> None:
        """Copy the new text to an index swapped in meanwhile, before a commit retires the old."""
        writes = [change.new for change in changes if change.intent is Outcome.WRITTEN]
        if writes:
            writer.refresh()
            if later := successor(self.cluster, writer.layout):
                copy_writes(self.cluster, later, writes, self._embedder_for)

    def _follow_swap(self, writer: Writer, batch: Batch) -> None:
        """Copy the batch to each index that was swapped in during the commit."""
        layout = writer.layout
        while (later := successor(self.cluster, layout)) is not None:
            records = writer.records(batch.documents).values()
            copy_missing(self.cluster, later, records, self._embedder_for)
            self.layout = layout = later


def share_of(
    items: Iterable[Document | Failure], part: Slice | None
) -> Iterator[Document | Failure]:
    """The items of one slice. One without a usable id is in every slice, so each reports it."""
    for item in items:
        doc_id = item.id if isinstance(item, Document) else None
        if part is None or not isinstance(doc_id, str) or part.holds(doc_id):
            yield item


def batches(items: Iterable[object], pace: "_Pace | None" = None) -> Iterator[Batch]:
    """Group items into validated batches. If `items` raises, what came before is still yielded."""
    batch, pace = Batch(), pace or _Pace()
    try:
        for number, item in enumerate(items, 1):
            if batch.has_conflict(item):
                yield batch
                batch = Batch()
            batch.add(item, number)
            if batch.full(pace.growth):
                started = time.monotonic()
                yield batch
                pace.note(time.monotonic() - started)
                batch = Batch()
    except Exception:
        yield batch
        raise
    if batch.size:
        yield batch


def tally(batch: Batch, changes: Sequence[Change], outcomes: Outcomes) -> IngestReport:
    lost = {doc_id: why for doc_id, why in outcomes.items() if isinstance(why, str)}
    sources = {doc_id: str(document.source) for doc_id, document in batch.documents.items()}
    failures = batch.failures + [
        Failure(sources.get(doc_id, doc_id), why)
        for doc_id, why in lost.items()
        if doc_id not in batch.refused
    ]
    # Passages are counted as they are sent, so that a long document shows progress.
    withdrawn = sum(
        change.new.passages
        for change in changes
        if change.intent is Outcome.WRITTEN and outcomes[change.new.doc_id] is not Outcome.WRITTEN
    )
    done = [
        c.new for c in changes if c.new.doc_id not in lost and c.new.doc_id not in batch.refused
    ]
    results = [outcomes[record.doc_id] for record in done if record.hold != DELETE]
    return IngestReport(
        written=results.count(Outcome.WRITTEN),
        acl_changed=results.count(Outcome.ACL_CHANGED),
        unchanged=results.count(Outcome.UNCHANGED),
        failed=len(failures),
        passages=-withdrawn,
        failures=tuple(failures),
        held=sum(record.hold is not None for record in done),
        openings=dict(Counter(whom for each in batch.refused.values() for whom in each.opens)),
    )


def sum_reports(first: IngestReport, second: IngestReport) -> IngestReport:
    counts = {k: v + getattr(second, k) for k, v in vars(first).items() if isinstance(v, int)}
    openings = Counter(first.openings) + Counter(second.openings)
    return IngestReport(
        **counts,
        failures=(first.failures + second.failures)[:MAX_FAILURES],
        openings=dict(openings.most_common(MAX_FAILURES)),
        new_files=dict((Counter(first.new_files) + Counter(second.new_files)).most_common()),
    )


class _WriterThread:
    """The writer thread, with one task at a time, and the sum of its tasks' reports."""

    def __init__(self, pool: ThreadPoolExecutor, progress: IngestProgress | None) -> None:
        self._pool = pool
        self._progress = progress
        self._task: Future[IngestReport] | None = None
        self.doc_ids: frozenset[str] = frozenset()
        self.report = IngestReport()

    def submit(self, task: Callable[[], IngestReport], doc_ids: Iterable[str]) -> None:
        self.wait()
        self._task, self.doc_ids = self._pool.submit(task), frozenset(doc_ids)

    def wait(self) -> None:
        task, self._task, self.doc_ids = self._task, None, frozenset()
        if task:
            self.report = sum_reports(self.report, task.result())
            if self._progress:
                self._progress(self.report)


class _Pace:
    """Scales the batches. A commit costs two refreshes, so they grow while they are quick."""

    def __init__(self, least: int = 1) -> None:
        self.growth = self._least = least

    def note(self, seconds: float) -> None:
        if seconds < _QUICK_SECONDS:
            self.growth = min(2 * self.growth, MAX_GROWTH)
        elif seconds > _SLOW_SECONDS:
            self.growth = max(self.growth // 2, self._least)


def _owner(document: Document) -> tuple[object, object]:
    return getattr(document.filing, "file", None), getattr(document.acl, "tenant", None)


def _plan(
    cluster: Cluster, layout: Layout, batch: Batch, embedder: Embedder, guard: Guard
) -> list[_Plan]:
    """Decide what each document changes: its text, only its ACL, or nothing.

    One that is refused, or cannot be chunked, joins the batch's failures.
    """
    documents = batch.documents
    if not layout.takes_places:
        documents = {doc_id: replace(each, places=()) for doc_id, each in documents.items()}
    if "url" in layout.unmapped:
        documents = {id_: replace(each, url=None, updated=None) for id_, each in documents.items()}
    records = {id_: d.record for id_, d in documents.items() if isinstance(d, FetchedDocument)}
    records |= read_records(cluster, layout, [id_ for id_ in documents if id_ not in records])
    revisions = {doc_id: revision_of(document) for doc_id, document in documents.items()}
    unchanged = [each for id_, each in records.items() if each.revision == revisions[id_]]
    unchanged = [each for each in unchanged if not _has_new_vectors(documents[each.doc_id])]
    kept = complete_documents(cluster, layout, unchanged, old_cuts=False)

    plans: list[_Plan] = []
    for doc_id, document in documents.items():
        assert document.acl is not None
        old = records[doc_id]
        same_text = same_content(old.revision, revisions[doc_id])
        try:
            new = guard.admit(old, document.acl, document.filing, same_text)
            spans = [] if doc_id in kept or new.hold == DELETE else embedder.spans(document)
        except RefusedError as refusal:
            batch.refuse(doc_id, str(document.source), refusal)
            if refusal.record:
                plans.append((document, Change(old, refusal.record), []))
            continue
        except InputError as error:
            batch.failures.append(Failure(str(document.source), str(error)))
            continue
        if spans:
            assert new.acl is not None
            unversioned = replace(new, acl_version=old.acl_version)
            new = unversioned.with_text(revisions[doc_id], new_write(), len(spans), new.acl)
        if isinstance(document, FetchedDocument):
            new = replace(new, origin=document.origin)
        plans.append((document, Change(old, new), spans))
    return plans


def _has_new_vectors(document: Document) -> bool:
    """The revision leaves them out, so that a document is served while only they are stale."""
    return (
        isinstance(document, FetchedDocument) and document.record.vectors != document.origin.vectors
    )


def _kept_vectors(cluster: Cluster, layout: Layout, plans: Sequence[_Plan]) -> _Vectors:
    """The stored vectors of the documents that are written again. An index has one encoder."""
    records = [
        change.old
        for document, change, spans in plans
        if spans
        and not isinstance(document, EncodedDocument)
        and given_vectors(document) is None
        and _has_own_vectors(change)
    ]
    kept = {}
    for record, stored in read_back(cluster, layout, records, vectors=True):
        for each in (each for each in stored if "vector" in each):
            context = context_of(each["title"], place_at(stored_places(each), each["start"]))
            kept[record.doc_id, context, each["text"]] = np.array(each["vector"], np.float32)
    return kept


def _has_own_vectors(change: Change) -> bool:
    """False if they may have been imported, or be a source's, and the content has changed."""
    old, new = change.old, change.new
    if old.revision != new.revision and same_content(old.revision, new.revision):
        return True
    # No record says that it was imported, but that gives one passage, and never a whole file.
    is_file = old.filing is not None and old.filing.file == old.doc_id
    return (is_file or old.passages > 1) and not old.vectors


def _vectors(embedder: Embedder, part: Sequence[Passage], kept: _Vectors) -> NDArray[np.float32]:
    known = [kept.get((p.record.doc_id, p.context, p.text)) if kept else None for p in part]
    new = iter(embedder.vectors([p for p, old in zip(part, known, strict=True) if old is None]))
    return np.array([next(new) if old is None else old for old in known], np.float32)


def _passage_groups(passages: Iterator[Passage], size: int) -> Iterator[tuple[list[Passage], bool]]:
    """Yield at least one group of passages to encode, each with whether it is the last."""
    part = list(islice(passages, size))
    while following := list(islice(passages, size)):
        yield part, False
        part = following
    yield part, True
