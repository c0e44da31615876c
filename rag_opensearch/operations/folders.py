"""Makes an index follow files: reads those that changed, and hides or prunes what is gone."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Final, TypeVar

from rag_opensearch.acl import lets_in
from rag_opensearch.errors import IncompatibleIndexError
from rag_opensearch.formats.options import ends_with
from rag_opensearch.formats.registry import SUPPORTED, TABULAR
from rag_opensearch.ingest.files import Files, is_empty, needs_ocr, ocr_message
from rag_opensearch.ingest.pipeline import (
    MAX_FAILURES,
    Batch,
    Ingestion,
    Outcomes,
    share_of,
    sum_reports,
    tally,
)
from rag_opensearch.ingest.rows import Item, RowIds, inode
from rag_opensearch.ingest.vectors import EncodedFiles
from rag_opensearch.operations.index import Index
from rag_opensearch.settings import Slice
from rag_opensearch.store.guard import Consent, RefusedError, has_moved, hide, is_missing, revoke
from rag_opensearch.store.passages import complete_documents
from rag_opensearch.store.permissions import NOBODY, opened
from rag_opensearch.store.records import (
    DELETE,
    Hidden,
    Record,
    absolute_path,
    canonical_path,
    find_records,
    path_text,
    under_paths,
    with_digest,
)
from rag_opensearch.store.writer import Change, Outcome
from rag_opensearch.types import (
    Document,
    Failure,
    Filing,
    IngestError,
    IngestProgress,
    IngestReport,
)

_BATCH: Final = 500
_ROWS_STORED: Final = (
    "Its rows are stored with permissions of their own, and as one document it would show them "
    "to others. Name its columns again, or leave it out with --exclude."
)

_T = TypeVar("_T")


def ingest_files(
    index: Index,
    files: Files,
    consent: Consent,
    prune: bool,
    part: Slice | None,
    progress: IngestProgress | None,
) -> IngestReport:
    failures = tuple(files.scan.failures)
    report = IngestReport(failed=len(failures), failures=failures[:MAX_FAILURES])
    # A mistyped path creates no index.
    if files.scan.files or (files.scan.roots and not failures) or index.store.layout():
        with closing(RowIds(consent.take_over)) as row_ids:
            leftovers = _Leftovers(files, row_ids, consent, prune)
            ingestion = index.ingestion().guarded(consent, leftovers.is_free)
            if prune and not ingestion.layout.takes_places:
                raise IncompatibleIndexError(
                    "This index does not note files yet, so it cannot be pruned. Ingest once with "
                    "an account that may change its mapping."
                )
            run = _Run(ingestion, files.paths, row_ids, part, progress, report)
            report = _FolderRun(run, files, leftovers).finish()
    if prune and failures:
        files.notify("Nothing was pruned, as a path is missing, empty or cannot be listed.")
    return _checked(report)


def import_files(
    index: Index,
    files: EncodedFiles,
    verify: bool,
    consent: Consent,
    part: Slice | None,
    progress: IngestProgress | None,
) -> IngestReport:
    with closing(RowIds(consent.take_over)) as row_ids:
        encoder = index.encoder(index.store.layout())
        documents = files.checked(encoder, verify, index.models.notify, row_ids)
        # This ingest stops at a swap to another encoder, whose index these vectors would spoil.
        split = index.embedder(index.ingestion().layout).split
        ingestion = Ingestion.with_encoder(index.store, encoder, split).guarded(consent)
        run = _Run(ingestion, files.passages, row_ids, part, progress, IngestReport())
        run.store(documents)

        def leftover(record: Record) -> Record:
            if row_ids.was_handled(record.doc_id, file := Path(_filing(record).file)):
                return record
            reason = Hidden.GONE if row_ids.lacks(record.doc_id, file) else Hidden.UNREADABLE
            return hide(record, reason, files.acl, consent)

        if files.limit is None:
            run.sweep(leftover)
    return _checked(run.report)


def _checked(report: IngestReport) -> IngestReport:
    if report.failed:
        raise IngestError(report)
    return report


class _Run:
    """Stores what some paths give, and then looks at what else was stored from them."""

    def __init__(
        self,
        ingestion: Ingestion,
        paths: Sequence[Path],
        row_ids: RowIds,
        part: Slice | None,
        progress: IngestProgress | None,
        report: IngestReport,
    ) -> None:
        self.ingestion, self.row_ids, self.report = ingestion, row_ids, report
        self._part = part
        self.written: set[str] = set()
        """The files from which a document was written."""
        self.progress: IngestProgress = progress or (lambda _report: None)
        named = {absolute_path(path): canonical_path(path) for path in paths}
        places = set(named.values())
        self._roots = [root for root, place in named.items() if places.isdisjoint(place.parents)]

    def is_ours(self, doc_id: str) -> bool:
        return self._part is None or self._part.holds(doc_id)

    def store(self, items: Iterable[Item]) -> None:
        def committed(batch: Batch, outcomes: Outcomes) -> None:
            handled = {id_ for id_, outcome in outcomes.items() if not isinstance(outcome, str)}
            self.row_ids.note_handled(batch.documents[doc_id] for doc_id in handled)
            written = (batch.documents[id_] for id_ in handled if outcomes[id_] is Outcome.WRITTEN)
            self.written.update(each.filing.file for each in written if each.filing)

        before = self.report
        stored = self.ingestion.run(
            share_of(items, self._part), lambda r: self.progress(sum_reports(before, r)), committed
        )
        self.report = sum_reports(before, stored)

    def stored_under(self, roots: Sequence[Path]) -> Iterator[Record]:
        for some in _batches(roots):
            yield from find_records(
                self.ingestion.cluster, self.ingestion.layout, under_paths(some)
            )

    def sweep(self, decide: Callable[[Record], Record]) -> None:
        hidden = removed = 0
        ours = (record for record in self.stored_under(self._roots) if self.is_ours(record.doc_id))
        for some in _batches(ours):
            changes = [Change(record, decide(record)) for record in some]
            lost = self.amend(changes)
            hidden += sum(each.new.hidden is not None for each in changes)
            removed += sum(each.new.deleted for each in changes if each.new.doc_id not in lost)
        self.report = replace(self.report, hidden=hidden, removed=self.report.removed + removed)

    def amend(self, changes: Iterable[Change]) -> set[str]:
        """Commit changes that store no document, and return the ids of those that failed."""
        failures = self.commit([c for c in changes if c.new != c.old], Batch()).failures
        self.report = sum_reports(
            self.report, IngestReport(failed=len(failures), failures=failures)
        )
        return {failure.source for failure in failures}

    def commit(self, changes: Sequence[Change], batch: Batch) -> IngestReport:
        outcomes = self.ingestion.commit(self.ingestion.writer(), changes, {}) if changes else {}
        return tally(batch, changes, outcomes)


class _Leftovers:
    """Decides what becomes of a stored document that a run over its folder did not store again."""

    def __init__(self, files: Files, row_ids: RowIds, consent: Consent, prune: bool) -> None:
        self._consent = consent
        self._files, self._row_ids, self._scan = files, row_ids, files.scan
        self._prune = prune and not files.scan.failures
        self._roots = {canonical_path(path) for path in files.paths}
        self._parents = {root.parent for root in self._roots}
        # A record spells a name that is not valid Unicode in another way.
        self._listed = {Path(path_text(file)): file for file in files.scan.files}
        self.skipped: set[Path] = set()
        """The files that have not changed, and so are not read."""
        self.spared: set[Path] = set()
        """Unchanged files that fail because the run gives no ACL at all."""
        self.faulty: set[Path] = set()
        self.unmounted: set[Path] = set()
        """Empty folders that may be mount points, so that nothing in them was pruned."""

    def before_reading(self, record: Record) -> Record:
        """Hide a document whose file is not listed. Rows wait, as another file may have them."""
        filing = _filing(record)
        if record.doc_id != filing.file or Path(filing.file) in self._listed:
            return record
        return self._hidden(record, self._reason(record))

    def after_reading(self, record: Record) -> Record:
        reason = self._reason(record)
        return record.tombstone() if self._prunes(record, reason) else self._hidden(record, reason)

    def if_moved(self, record: Record, read: Mapping[str, Filing]) -> Record:
        """Hide a document whose file has moved. `read` gives the file that now has each text."""
        old = _filing(record)
        same_tenant = old.acl.tenant in (None, read[old.digest].acl.tenant)
        moved = same_tenant and old.root != old.file and is_missing(record)
        return self._hidden(record, Hidden.GONE if moved else None)

    def is_free(self, record: Record, same_text: bool) -> bool:
        """True if its id may go to another file: it has only moved, or is to be pruned."""
        if has_moved(record, same_text):
            return True
        in_reach = self._is_in_reach(_filing(record)) or self._was_beside(record)
        reason = self._reason(record) if in_reach else None
        return (same_text and reason is Hidden.GONE) or self._prunes(record, reason)

    def _hidden(self, record: Record, reason: Hidden | None) -> Record:
        if reason is None:
            return record
        filing = _filing(record)
        shared = self._files.shared(Path(filing.file)) if self._is_in_reach(filing) else None
        return hide(record, reason, shared, self._consent)

    def _reason(self, record: Record) -> Hidden | None:
        filing = _filing(record)
        file = self._listed.get(Path(filing.file), Path(filing.file))
        if file in self.skipped or file in self.spared:
            return None if record.doc_id == filing.file else Hidden.GONE
        if file in self._scan.files:
            if self._row_ids.was_handled(record.doc_id, file):
                return None
            gone = self._row_ids.lacks(record.doc_id, file) or _is_empty(file)
            return Hidden.GONE if gone and file not in self.faulty else Hidden.UNREADABLE
        if not _is_within(file, self._roots) or _is_gone(file):
            return Hidden.GONE
        if self._files.closes(file):
            return Hidden.CLOSED
        if self._is_other_runs(record):
            return None
        if _is_within(file, self._scan.excluded):
            return Hidden.EXCLUDED
        # Otherwise it is newer than the scan, and another run has stored it.
        return Hidden.UNREADABLE if self._scan.failures or self._is_exposed(filing) else None

    def _is_other_runs(self, record: Record) -> bool:
        """True if another command, with its own options, stored this part of the folder."""
        filing = _filing(record)
        root = canonical_path(Path(filing.root)) if filing.root else None
        inner = root is not None and root not in self._roots and _is_within(root, self._roots)
        return inner and not self._is_exposed(filing)

    def _is_exposed(self, filing: Filing) -> bool:
        if not self._files.ruled or filing.own_acl:
            return False
        return bool(opened(self._files.shared(Path(filing.file)) or NOBODY, filing.acl))

    def _is_in_reach(self, filing: Filing) -> bool:
        named = bool(filing.root) and canonical_path(Path(filing.root)) in self._roots
        return named or _is_within(Path(filing.file), self._roots)

    def _was_beside(self, record: Record) -> bool:
        """True if its file is gone from the folder of a named one, as an earlier export is."""
        return is_missing(record) and Path(_filing(record).file).parent in self._parents

    def _prunes(self, record: Record, reason: Hidden | None) -> bool:
        if not self._prune or reason not in (Hidden.GONE, Hidden.EXCLUDED):
            return False
        filing = _filing(record)
        if reason is Hidden.EXCLUDED and not filing.root:  # It may be another command's.
            return False
        folder = next(each for each in Path(filing.file).parents if os.path.isdir(each))  # noqa: PTH112
        if inode(folder) != filing.folder and is_empty(folder):
            self.unmounted.add(folder)
            return False
        return True


def _filing(record: Record) -> Filing:
    assert record.filing is not None
    return record.filing


def _is_within(path: Path, places: Collection[Path]) -> bool:
    return any(each in places for each in (path, *path.parents))


def _is_gone(file: Path) -> bool:
    try:
        # What a link now leads to is no part of the folder.
        return not file.is_file() or file.is_symlink() or canonical_path(file) != file
    except OSError:
        return False


def _is_empty(file: Path) -> bool:
    try:
        return file.is_file() and not file.stat().st_size
    except OSError:
        return False


class _FolderRun:
    """The steps of `ingest_files`: revoke, skip unchanged files, store the rest, then sweep."""

    def __init__(self, run: _Run, files: Files, leftovers: _Leftovers) -> None:
        self._run, self._files, self._leftovers = run, files, leftovers
        self._read: dict[str, Filing] = {}
        """The files that were read whole, by the digest of their text."""
        self._known: set[str] = set()
        """The files from which something was stored before this run."""

    def finish(self) -> IngestReport:
        run, leftovers = self._run, self._leftovers
        files = [f for f in self._files.scan.files if ends_with(f, TABULAR) or run.is_ours(str(f))]
        # Revocations come first, as reading the files that changed may take hours.
        run.sweep(self._before_reading)
        for some in _batches(files):
            self._check([file for file in some if run.is_ours(str(file))])
            if run.report.unchanged:
                run.progress(run.report)
        files = [file for file in files if file not in leftovers.skipped]
        if images := [file for file in files if needs_ocr(file)]:
            # One message serves for all.
            failure = Failure(str(self._files.scan.files[images[0]]), ocr_message(len(images)))
            failed = IngestReport(failed=len(images), failures=(failure,))
            run.report = sum_reports(run.report, failed)
        run.store(self._items([file for file in files if not needs_ocr(file)]))
        new = Counter(map(_ending, sorted(run.written - self._known)))
        run.report = sum_reports(run.report, IngestReport(new_files=new))
        self._hide_moved()
        run.sweep(leftovers.after_reading)
        self._notify_totals()
        return run.report

    def _before_reading(self, record: Record) -> Record:
        self._known.add(_filing(record).file)
        return self._leftovers.before_reading(record)

    def _check(self, files: Sequence[Path]) -> None:
        """Give unchanged files' documents their ACLs, and take from the others what is revoked."""
        run, batch, changes, first = self._run, Batch(), [], []
        writer = run.ingestion.writer()
        records = writer.records([path_text(file) for file in files])
        stored = [each for each in records.values() if not each.deleted]
        self._known.update(each.doc_id for each in stored)
        kept = complete_documents(run.ingestion.cluster, writer.layout, stored, old_cuts=False)
        for file in files:
            old, filing = (
                records[path_text(file)],
                self._files.filing(file, self._files.shared(file)),
            )
            was = old.filing
            same = was is not None and was.stamp is not None and was.stamp == filing.stamp
            # A table may have been hidden as its rows took its place, which only reading tells.
            same = same and not (old.hidden and ends_with(file, TABULAR))
            granted = lets_in(filing.acl)
            if was and same and granted and (old.doc_id in kept or old.hold == DELETE):
                self._leftovers.skipped.add(file)
                filing = replace(filing, digest=was.digest)
                try:
                    changes.append(
                        Change(old, run.ingestion.guard.admit(old, filing.acl, filing, True))
                    )
                except RefusedError as refusal:
                    batch.refuse(old.doc_id, str(self._files.scan.files[file]), refusal)
                    changes.append(Change(old, refusal.record or old))
            elif same and not (granted or self._files.ruled):
                self._leftovers.spared.add(file)
            elif not old.deleted:
                first.append(Change(old, revoke(old, filing)))
        run.amend(first)
        run.report = sum_reports(run.report, run.commit(changes, batch))

    def _items(self, files: Sequence[Path]) -> Iterator[Item]:
        failed = len(self._run.report.failures)
        for item in self._files.read(files, self._run.row_ids):
            if isinstance(item, Document) and self._hides_rows(item):
                item = Failure(str(item.source), _ROWS_STORED)
            if isinstance(item, Failure) and (failed := failed + 1) > MAX_FAILURES:
                self._files.notify(str(item))  # The report has no room for it.
            if isinstance(item, Document) and item.filing and item.id == item.filing.file:
                self._read[item.filing.digest] = item.filing
            yield item

    def _hide_moved(self) -> None:
        """Hide the old copies of files that came from a folder which this run does not name."""
        ingestion = self._run.ingestion
        for some in _batches(self._read):
            alike = find_records(ingestion.cluster, ingestion.layout, with_digest(some))
            self._run.amend(Change(r, self._leftovers.if_moved(r, self._read)) for r in alike)

    def _hides_rows(self, document: Document) -> bool:
        """True if it is a whole table, whose rows are stored with permissions of their own."""
        assert document.filing is not None
        file = Path(document.filing.file)
        if document.id != str(file) or not ends_with(file, TABULAR):
            return False
        rows = (each for each in self._run.stored_under([file]) if each.doc_id != document.id)
        if guarded := any(_has_own_permissions(each) for each in rows):
            self._leftovers.faulty.add(file)
        return guarded

    def _notify_totals(self) -> None:
        report, tell = self._run.report, self._files.notify
        if report.hidden:
            tell(
                f"Documents hidden, as their file or row is gone, excluded or cannot be stored: "
                f"{report.hidden:,}. A later run brings them back, or --prune removes what is gone."
            )
        if report.held:
            tell(
                f"Documents on which `acl set` or `delete` overrules the file: {report.held:,}. "
                "`status` lists them, and `acl lift` undoes that."
            )
        for folder in sorted(self._leftovers.unmounted):
            tell(f"Nothing in {folder} was pruned. Unless its drive is not mounted, remove it.")


def _ending(file: str) -> str:
    return next(ending for ending in SUPPORTED if file.lower().endswith(ending))


def _has_own_permissions(record: Record) -> bool:
    row = record.filing
    return row is not None and (row.own_acl or row.acl != row.shared)


def _batches(items: Iterable[_T]) -> Iterator[list[_T]]:
    remaining = iter(items)
    while some := list(islice(remaining, _BATCH)):
        yield some
