"""Keeping an attached index in step with its source.

There is no cursor to lose: each pass lists where the source and the ledger differ, and reads those
documents again.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from threading import Event
from typing import Final

from rag_opensearch.acl import lets_in
from rag_opensearch.errors import (
    ClusterError,
    ConflictError,
    EndpointError,
    InputError,
    check_instance,
)
from rag_opensearch.ingest.chunking import EmbedderFor
from rag_opensearch.ingest.pipeline import Batch, FetchedDocument, Ingestion, Outcomes
from rag_opensearch.ingest.source_vectors import SourceVectors, digest_of
from rag_opensearch.settings import MAX_TIMEOUT, Slice, SourceFields
from rag_opensearch.store import Cluster, Layout, Store
from rag_opensearch.store.guard import NO_CONSENT, Consent
from rag_opensearch.store.layout import create_companions
from rag_opensearch.store.reads import read_checkpoints, read_primaries, refresh
from rag_opensearch.store.records import HIDDEN_BY_SYNC, Origin, Record, find_records, read_records
from rag_opensearch.store.security import check_account, require_whole_view
from rag_opensearch.store.source.documents import (
    Copy,
    Location,
    Member,
    SourceMovedError,
    check_view,
    fetch_copies,
    identity_of,
    locate_copies,
    read_members,
    sample_source,
)
from rag_opensearch.store.source.fields import (
    Body,
    has_comments,
    has_key,
    read_acl,
    read_document,
    read_text,
    unknown_entries,
)
from rag_opensearch.store.source.ledger import (
    Difference,
    Ledger,
    Remark,
    Summary,
    differences,
    shard_key,
)
from rag_opensearch.store.source.schema import has_new_doubts, review_fields
from rag_opensearch.store.source.view import with_digests
from rag_opensearch.store.writer import Change, reconcile
from rag_opensearch.types import Document, Failure, IngestReport, Notify

_MAX_COUNTED: Final = 20_000
_UNFIT: Final = ("without_text", "refused")
_PAGE: Final = 4096
_RECORDS_PAGE: Final = 1000
_MAX_PASSES: Final = 3
# Among this many documents that had vectors, this many new ones may mean another encoder.
_VECTORS_SEEN, _VECTORS_CHANGED = 64, 8


@dataclass(frozen=True, kw_only=True)
class Unseen:
    """Counts of the source documents that nobody is shown. `examples` names a few."""

    without_permissions: int = 0
    without_text: int = 0
    refused: int = 0
    hidden: int = 0
    """Stored, but missing from a source that was replaced, or left without their text fields."""
    without_vector: int = 0
    """Shown, but found only by their words."""
    with_comments: int = 0
    """Shown, but without their HTML comments."""
    with_unknown_entries: int = 0
    """Shown, but some of their allow entries are of an unknown kind and grant nothing."""
    examples: tuple[Failure, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SyncReport(Unseen):
    """What one sync did. `duplicates` counts the ids that it met more than once in the source."""

    written: int = 0
    acl_changed: int = 0
    unchanged: int = 0
    deleted: int = 0
    passages: int = 0
    duplicates: int = 0

    def plus(self, report: IngestReport, deleted: int = 0, duplicates: int = 0) -> "SyncReport":
        return replace(
            self,
            written=self.written + report.written,
            acl_changed=self.acl_changed + report.acl_changed,
            unchanged=self.unchanged + report.unchanged,
            passages=self.passages + report.passages,
            deleted=self.deleted + deleted,
            duplicates=self.duplicates + duplicates,
        )


SyncProgress = Callable[[SyncReport], None]


@dataclass(frozen=True, kw_only=True)
class Lag(Unseen):
    """How far an index is behind its source."""

    behind: int
    """How many documents have changed since they were synced, or more if `at_least`."""
    at_least: bool
    synced_at: float | None
    """The Unix time at which the last complete sync began."""


class Sync:
    """Syncs an index. Several may run at once: none can undo what another stored."""

    def __init__(
        self,
        store: Store,
        embedder_for: EmbedderFor,
        part: Slice | None = None,
        progress: SyncProgress | None = None,
        consent: Consent = NO_CONSENT,
    ) -> None:
        check_instance(part, Slice, "part")
        self._store, self._embedder_for, self._part, self._progress = (
            store,
            embedder_for,
            part,
            progress,
        )
        self._consent = consent
        self._done: dict[str, set[_SourceShard]] = {}

    def once(
        self, *, full: bool = False, prune: bool = False, allow_unknown: bool = False
    ) -> SyncReport:
        """Take in what the source held when this began. `full` rereads unchanged documents too."""
        if not isinstance(prune, bool):
            raise InputError("`prune` must be True or False.")
        report = SyncReport()
        for left in reversed(range(_MAX_PASSES)):
            layout = self._store.require()
            require_source(layout)
            create_companions(self._store.cluster, layout)
            ingestion = Ingestion(self._store.cluster, layout, self._embedder_for).guarded(
                self._consent
            )
            vectors = None
            if layout.uses_source_vectors:
                vectors = SourceVectors(require_source(layout), self._embedder_for(layout).encoder)
            work = _Pass(ingestion, vectors, self._part, self._progress, report)
            # A pass that fails may have undone what an earlier one did.
            done, self._done = self._done.get(layout.ledger, set()), {}
            with suppress(*[SourceMovedError] if left else []):
                done = work.run(() if full else done, full, prune, allow_unknown)
                if not work.unfinished:
                    self._done = {layout.ledger: done}
                    return replace(work.report, **vars(_unseen(work.ledger.summary())))
            report = work.report
        doc_id, reason = next(iter(work.unfinished.items()))
        raise ConflictError(
            f"Could not sync every document, for example {doc_id!r}: {reason} "
            "The others are stored. Run `sync` again."
        )

    def follow(self, interval: float, stop: Event, report: SyncProgress, notify: Notify) -> None:
        """Sync every `interval` seconds until `stop` is set, through the cluster's bad moments."""
        if not isinstance(interval, int | float) or not 0 < interval <= MAX_TIMEOUT:
            raise InputError(f"The interval must be above 0 and at most {MAX_TIMEOUT} seconds.")
        while not stop.is_set():
            try:
                report(self.once())
            except (ClusterError, ConflictError, EndpointError) as error:
                notify(f"{error} Trying again in {interval:g} s.")
            stop.wait(interval)


def lag(cluster: Cluster, layout: Layout) -> Lag:
    fields, ledger = require_source(layout), Ledger(cluster, layout)
    members = list(map(ledger.field_notes().applied, read_members(cluster, fields)))
    check_view(cluster, fields, members)
    shards = _source_shards(cluster, fields.source, members)
    counted = list(islice(_backlog(ledger, shards), _MAX_COUNTED))
    behind, at_least = len({each.entry.doc_id for each in counted}), len(counted) == _MAX_COUNTED
    summary = ledger.summary()
    if at_least:
        behind = max(behind, abs(sample_source(cluster, fields, 0)[0] - summary.entries))
    return Lag(
        **vars(_unseen(summary)), behind=behind, at_least=at_least, synced_at=summary.synced_at
    )


def require_source(layout: Layout) -> SourceFields:
    if layout.source is None:
        raise InputError(
            f"Index {layout.name!r} follows no source. Use `attach` to make one that does."
        )
    return layout.source


@dataclass(frozen=True)
class _SourceShard:
    member: Member
    number: int
    checkpoint: int


@dataclass
class _Applied:
    report: IngestReport = field(default_factory=IngestReport)
    deleted: int = 0
    duplicates: int = 0
    stored: dict[str, Origin] = field(default_factory=dict)
    remarks: dict[str, Remark] = field(default_factory=dict)
    unfinished: dict[str, str] = field(default_factory=dict)
    """Ids that must be tried again, with the reason."""
    overtaken: set[str] = field(default_factory=set)
    """Ids that changed while they were read, and are left to the next sync."""
    textless: set[str] = field(default_factory=set)
    """Ids without even an empty text field, which may only have been renamed."""


@dataclass(frozen=True)
class _Applier:
    """Makes the index agree with the source on a set of ids, whatever happened to them."""

    cluster: Cluster
    fields: SourceFields
    members: Sequence[Member]
    ingestion: Ingestion
    verify: Callable[[], None]
    """Raises if what was just read from the source cannot be relied on."""
    refilling: bool
    """The source was replaced by a far smaller one, so what it lacks may be yet to come."""
    prune: bool
    vectors: SourceVectors | None

    def apply(self, doc_ids: Sequence[str], progress: Callable[[IngestReport], None]) -> _Applied:
        # The records come first: each write is conditional on them, so a slow sync undoes nothing.
        records = read_records(self.cluster, self.ingestion.layout, doc_ids)
        copies = locate_copies(self.cluster, self.fields, self.members, doc_ids)
        self.verify()
        if self.vectors:
            self._check_vectors(self.vectors, copies, records)
        applied = _Applied(duplicates=sum(copy.rivals > 0 for copy in copies.values()))
        gone = [record for id_, record in records.items() if id_ not in copies]
        self._retire(gone, {record.doc_id for record in gone if self._may_return(record)}, applied)

        guarded: set[str] = set()  # The guard has hidden these, and kept their tenants.

        def committed(batch: Batch, outcomes: Outcomes) -> None:
            applied.unfinished |= {id_: o for id_, o in outcomes.items() if isinstance(o, str)}
            applied.remarks |= {f.source: Remark("refused", f.message) for f in batch.failures}
            guarded.update(batch.refused)

        documents = self._documents(copies, records, applied)
        applied.report = self.ingestion.run(documents, progress, committed)
        unfit = [id_ for id_, each in applied.remarks.items() if each.note in _UNFIT]
        stored = [records[id_] for id_ in unfit if not (records[id_].deleted or id_ in guarded)]
        self._retire(stored, applied.textless, applied)
        for doc_id in unfit:
            applied.stored.pop(doc_id, None)
        return applied

    def _check_vectors(
        self, vectors: SourceVectors, copies: Mapping[str, Copy], records: Mapping[str, Record]
    ) -> None:
        """Check the first vectors that the source ever has, and any that it replaces in bulk."""

        def fetched(doc_ids: Sequence[str]) -> Iterator[tuple[str, Body]]:
            found = self._fetch([copies[id_].location for id_ in doc_ids])
            return ((copy.location.doc_id, body) for copy, body in found)

        ledger = Ledger(self.cluster, self.ingestion.layout)
        if not ledger.has_checked_vectors():
            if vectors.check(fetched([*copies])):
                ledger.note_checked_vectors()
        elif len(had := [id_ for id_ in copies if records[id_].vectors]) >= _VECTORS_CHANGED:
            some = fetched(had[:: max(len(had) // _VECTORS_SEEN, 1)])
            new = ((i, b) for i, b in some if digest_of(vectors.read(b)) != records[i].vectors)
            vectors.check(new, _VECTORS_CHANGED)

    def _may_return(self, record: Record) -> bool:
        present = {member.identity for member in self.members}
        left = record.origin is not None and identity_of(record.origin.member) not in present
        return left and (self.refilling or record.acl is None)

    def _documents(
        self, copies: Mapping[str, Copy], records: Mapping[str, Record], applied: _Applied
    ) -> Iterator[Document]:
        applied.overtaken = set(copies)
        twins: dict[str, list[Body]] = {}
        for copy, body in self._fetch(
            [location for each in copies.values() for location in each.twins]
        ):
            twins.setdefault(copy.location.doc_id, []).append(body)
        for copy, body in self._fetch([each.location for each in copies.values()]):
            doc_id, member = copy.location.doc_id, copy.location.member
            if member.partly_shown and copy.origin != copies[doc_id].origin:
                continue
            applied.overtaken.remove(doc_id)
            others = twins.get(doc_id, [])
            document = read_document(self.fields, doc_id, body, others, member.doubted)
            if not document.text.strip():
                applied.remarks[doc_id] = self._why_textless(body)
                if not any(has_key(body, path) for path in self.fields.text):
                    applied.textless.add(doc_id)
                continue
            vectors = self.vectors.read(body) if self.vectors else None
            if not (lets_in(document.acl) or self.fields.source_security):
                reason = self._why_hidden(body, others, member)
                applied.remarks[doc_id] = Remark("without_permissions", reason)
            elif unknown := unknown_entries(self.fields, body):
                reason = f"Its allow entry {unknown[0][:200]!r} grants nothing."
                applied.remarks[doc_id] = Remark("with_unknown_entries", reason)
            elif vectors is not None and not len(vectors):
                applied.remarks[doc_id] = Remark("without_vector", "It has no usable vector.")
            elif has_comments(self.fields, body):
                applied.remarks[doc_id] = Remark("with_comments", "Its comments are left out.")
            applied.stored[doc_id] = origin = with_digests(copy.origin, self.fields, body, document)
            if vectors is not None:
                origin = replace(origin, vectors=digest_of(vectors))
            yield FetchedDocument(
                **vars(document), record=records[doc_id], origin=origin, vectors=vectors
            )

    def _fetch(self, locations: Sequence[Location]) -> Iterator[tuple[Copy, Body]]:
        return fetch_copies(self.cluster, self.fields, locations, self.verify, vectors=True)

    def _retire(self, records: Sequence[Record], doubtful: Set[str], applied: _Applied) -> None:
        """Delete the documents, but only hide the `doubtful`, which keeps their vectors."""
        if not records:
            return
        changes = [
            Change(record, record.showing(None))
            if record.doc_id in doubtful and not (self.prune or record.deleted)
            else Change(record, record.tombstone())
            for record in records
        ]
        writer = self.ingestion.writer()
        writer.refresh()  # A killed sync may have left text that no search sees yet.
        outcomes = writer.commit(changes, {})
        for change in changes:
            if isinstance(outcome := outcomes[change.old.doc_id], str):
                applied.unfinished[change.old.doc_id] = outcome
            else:
                applied.deleted += change.new.deleted and not change.old.deleted

    def _why_textless(self, body: Body) -> Remark:
        try:
            read_text(self.fields, body)
        except InputError as error:
            return Remark("refused", str(error))
        return Remark("without_text", "It has no text.")

    def _why_hidden(self, body: Body, twins: Sequence[Body], member: Member) -> str:
        try:
            read_acl(self.fields, body, twins, member.doubted)
        except InputError as error:
            return f"Its permissions cannot be read. {error}"[:300]
        if unknown := unknown_entries(self.fields, body):
            return f"Its allow entries, such as {unknown[0][:200]!r}, are not user: or group:."
        return "Its permissions allow nobody."


class _Pass:
    """One comparison of the source with the ledger, and the writes that follow from it."""

    def __init__(
        self,
        ingestion: Ingestion,
        vectors: SourceVectors | None,
        part: Slice | None,
        progress: SyncProgress | None,
        report: SyncReport,
    ) -> None:
        self._started = time.time()
        self._ingestion, layout = ingestion, ingestion.layout
        self._cluster, self._layout, self._part = ingestion.cluster, layout, part
        self._progress: SyncProgress = progress or (lambda _report: None)
        self._fields, self._vectors = require_source(layout), vectors
        self.ledger = Ledger(self._cluster, layout)
        self._notes = self.ledger.field_notes()
        self._members = self._read_members()
        check_account(self._cluster, layout)
        self._require_whole_view()
        self.report = report
        self.unfinished: dict[str, str] = {}
        """The unfinished ids of the last page that had any."""

    def run(
        self, done: Collection[_SourceShard], full: bool, prune: bool, allow_unknown: bool
    ) -> set[_SourceShard]:
        shards = _source_shards(self._cluster, self._fields.source, self._members)
        primaries = read_primaries(self._cluster, self._fields.source)
        changed = {shard.member for shard in shards if shard not in done}
        if changed or allow_unknown:
            self._review_fields(changed, allow_unknown)
            shards = [replace(each, member=self._notes.applied(each.member)) for each in shards]
        refilling = self._is_refilling()
        applier = _Applier(
            self._cluster,
            self._fields,
            self._members,
            self._ingestion,
            self._verify,
            refilling,
            prune,
            self._vectors,
        )
        changes = _backlog(self.ledger, shards, done, everything=full)
        mine = (change for change in changes if self._is_mine(change.entry.doc_id))
        # Several batches to a page, so that one is read while another is written.
        while page := list(islice(mine, 4 * _PAGE if self._vectors else _PAGE)):
            self._take(applier, [*dict.fromkeys(change.entry.doc_id for change in page)], page)
        self.ledger.refresh()
        for token, doc_ids in self.ledger.promises():
            if all(map(self._is_mine, doc_ids)):
                self._take(applier, doc_ids, [], token)
        if full or prune:
            self._recheck_records(applier, full)
        if self._read_members() != self._members:
            raise self._moved()
        if read_primaries(self._cluster, self._fields.source) != primaries:
            raise self._moved()
        if self._part is None and not self.unfinished:
            self.ledger.mark_synced(self._started)
            if refilling:
                self.ledger.note_refilling(False)
        return set(shards)

    def _read_members(self) -> list[Member]:
        return list(map(self._notes.applied, read_members(self._cluster, self._fields)))

    def _review_fields(self, changed: Collection[Member], allow_unknown: bool) -> None:
        notes = review_fields(
            self._cluster, self._fields, self._members, changed, self._notes, allow_unknown
        )
        if notes != self._notes:
            self.ledger.note_fields(notes)
            self._notes, self._members = notes, list(map(notes.applied, self._members))

    def _is_refilling(self) -> bool:
        """Tell whether a source of under half the size replaced it. Noted, to outlast a kill."""
        if self.ledger.is_refilling():
            return True
        if not (before := self.ledger.replaced_entries(self._members)):
            return False
        refresh(self._cluster, self._fields.source)
        if refilling := 2 * sample_source(self._cluster, self._fields, 0)[0] < before:
            self.ledger.note_refilling(True)
        return refilling

    def _require_whole_view(self) -> None:
        indices = [member.index for member in self._members]
        require_whole_view(self._cluster, indices, f"the source {self._fields.source!r}")

    def _verify(self) -> None:
        self._require_whole_view()
        if has_new_doubts(self._cluster, self._fields, self._members, self._notes):
            raise self._moved()

    def _moved(self) -> SourceMovedError:
        return SourceMovedError(
            f"The source {self._fields.source!r} keeps changing its indices or moving its shards. "
            "Sync again."
        )

    def _is_mine(self, doc_id: str) -> bool:
        return self._part is None or self._part.holds(doc_id)

    def _take(
        self,
        applier: _Applier,
        doc_ids: list[str],
        page: Sequence[Difference],
        token: str | None = None,
    ) -> None:
        """Sync these ids. Each keeps an entry or a promise, so its delete cannot be missed."""
        token = self.ledger.promise(doc_ids, token)
        before = self.report
        applied = applier.apply(doc_ids, lambda now: self._progress(before.plus(now)))
        self.report = before.plus(applied.report, applied.deleted, applied.duplicates)
        self._progress(self.report)
        self.unfinished = applied.unfinished or self.unfinished
        found = {*applied.stored, *applied.remarks}
        # Deleted since they were listed, or not yet shown by a replica that was just promoted.
        unfound = {change.entry.doc_id for change in page if change.in_source} - found
        left = {*applied.unfinished, *applied.overtaken, *unfound}
        finished = [change for change in page if change.entry.doc_id not in left]
        seen = {c.entry: applied.remarks.get(c.entry.doc_id) for c in finished if c.in_source}
        self.ledger.update(seen, [change.entry for change in finished if not change.in_source])
        listed = {(entry.doc_id, entry.version) for entry in seen}
        self.ledger.promise(left | self._without_entry(applied, listed), token)

    def _without_entry(
        self, applied: _Applied, listed: set[tuple[str, tuple[str, int]]]
    ) -> set[str]:
        """Return the ids that were stored in a later version than the one that was listed."""
        stored = {(id_, (origin.member, origin.seq_no)) for id_, origin in applied.stored.items()}
        if stored := stored - listed:
            self.ledger.refresh()
            entries = self.ledger.entries_of([doc_id for doc_id, _ in stored])
            stored -= {(entry.doc_id, entry.version) for entry in entries}
        return {doc_id for doc_id, _ in stored}

    def _recheck_records(self, applier: _Applier, full: bool) -> None:
        """Sync hidden records again, and with `full` those that a restore left without an entry."""
        layout = self._layout
        refresh(self._cluster, layout.records)
        found = find_records(self._cluster, layout, {"match_all": {}} if full else HIDDEN_BY_SYNC)
        mine = (record for record in found if self._is_mine(record.doc_id))
        while records := list(islice(mine, _RECORDS_PAGE)):
            reconcile(self._cluster, layout, [each for each in records if each.deleted])
            doc_ids = {record.doc_id for record in records if not record.deleted}
            doc_ids -= {entry.doc_id for entry in self.ledger.entries_of(doc_ids)}
            doc_ids |= {each.doc_id for each in records if not each.deleted and each.acl is None}
            if doc_ids:
                self._take(applier, sorted(doc_ids), [])


def _unseen(summary: Summary) -> Unseen:
    examples = tuple(Failure(*each) for each in summary.examples)
    return Unseen(**summary.notes, hidden=summary.hidden, examples=examples)


def _source_shards(cluster: Cluster, source: str, members: Sequence[Member]) -> list[_SourceShard]:
    """List the shards in the order of `members`, each with its checkpoint."""
    checkpoints = read_checkpoints(cluster, source)
    by_index = {member.index: member for member in members}
    if {shard.index for shard in checkpoints} != by_index.keys():
        raise SourceMovedError(
            f"The source {source!r} has a closed index, or changed its indices just now. "
            "Open that index or take it out of the alias, then sync again."
        )
    ranks = {index: rank for rank, index in enumerate(by_index)}
    ordered = sorted(checkpoints, key=lambda shard: (ranks[shard.index], shard.number))
    return [_SourceShard(by_index[each.index], each.number, checkpoints[each]) for each in ordered]


def _backlog(
    ledger: Ledger,
    shards: Sequence[_SourceShard],
    done: Collection[_SourceShard] = (),
    *,
    everything: bool = False,
) -> Iterator[Difference]:
    """Yield the differences. `done` shards had none at the same checkpoint, and are skipped."""
    # A filter can hide a document without any write, as one on `now` does.
    due = [shard for shard in shards if shard.member.partly_shown or shard not in done]
    for index in dict.fromkeys([ledger.alias, *(shard.member.index for shard in due)]):
        refresh(ledger.cluster, index)
    for shard in due:
        yield from differences(
            ledger, shard.member, shard.number, shard.checkpoint, everything=everything
        )
    for entry in ledger.entries_outside([shard_key(each.member, each.number) for each in shards]):
        yield Difference(entry, in_source=False)
