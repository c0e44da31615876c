"""Making an index follow files: reading those that changed, and removing what is gone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Final, TypeVar

from rag_opensearch.errors import IncompatibleIndexError
from rag_opensearch.ingest.batches import Batch
from rag_opensearch.ingest.files import Files
from rag_opensearch.ingest.pipeline import MAX_FAILURES, Ingestion, Outcomes, sum_reports
from rag_opensearch.ingest.planning import FiledDocument
from rag_opensearch.ingest.readers.kinds import TABULAR, ends_with
from rag_opensearch.operations.leftovers import Leftovers
from rag_opensearch.operations.workbench import Workbench
from rag_opensearch.settings import Slice
from rag_opensearch.store import Cluster
from rag_opensearch.store.filed import records_under
from rag_opensearch.store.holdings import whole
from rag_opensearch.store.writer import Change, Outcome
from rag_opensearch.types import Acl, Document, Failure, IngestError, IngestProgress, IngestReport

_BATCH: Final = 500
_ROWS_STORED: Final = (
    "Its rows are stored with permissions of their own, and as one document it would show them "
    "to others. Name its columns again, or leave it out with --exclude."
)

T = TypeVar("T")


def ingest_files(
    bench: Workbench, files: Files, prune: bool, part: Slice | None, progress: IngestProgress
) -> IngestReport:
    failures = tuple(files.scan.failures)
    report = IngestReport(failed=len(failures), failures=failures[:MAX_FAILURES])
    # A mistyped path creates no index.
    if files.scan.files or (files.scan.roots and not failures):
        run = _Run(bench.store.cluster, bench.ingestion(), files, part, report)
        report = run.finish(prune, progress)
    if prune and failures:
        files.notify("Nothing was pruned, as not every folder could be listed.")
    if report.failed:
        raise IngestError(report)
    return report


class _Run:
    def __init__(
        self,
        cluster: Cluster,
        ingestion: Ingestion,
        files: Files,
        part: Slice | None,
        report: IngestReport,
    ) -> None:
        self._cluster, self._ingestion, self._files, self._part = cluster, ingestion, files, part
        self._report = report
        self._left = Leftovers(files)

    def finish(self, prune: bool, progress: IngestProgress) -> IngestReport:
        if prune and not self._ingestion.layout.takes_places:
            raise IncompatibleIndexError(
                "This index does not note files yet, so it cannot be pruned. Ingest once with an "
                "account that may change its mapping."
            )
        files = [f for f in self._files.scan.files if ends_with(f, TABULAR) or self._ours(str(f))]
        # Revocations for unchanged files come first, as reading the others may take hours.
        for some in _batches(files):
            self._check(some)
            if self._report.unchanged:
                progress(self._report)
        before = self._report
        read = self._ingestion.run(
            self._items(), lambda now: progress(sum_reports(before, now)), self._note_stored
        )
        self._report = sum_reports(before, read)
        self._sweep(prune and not self._files.scan.failures)
        return self._report

    def _ours(self, doc_id: str) -> bool:
        return self._part is None or self._part.holds(doc_id)

    def _check(self, files: Sequence[Path]) -> None:
        """Give unchanged files' documents their ACLs, and note the files that must be read."""
        writer = self._ingestion.writer()
        records = writer.records([_text(file) for file in files])
        stamps = {file: self._files.stamp(file) for file in files}
        stored = {
            f: r for f in files if not (r := records[_text(f)]).deleted and self._ours(r.doc_id)
        }
        same = [r for file, r in stored.items() if r.file_stamp and r.file_stamp == stamps[file]]
        kept = whole(self._cluster, writer.layout, same, old_cuts=False)
        changes, skipped = [], set()
        for file, record in stored.items():
            if record.doc_id in kept and (acl := self._files.granted(file)):
                skipped.add(file)
                changes.append(
                    Change(record, record if record.acl == acl else record.with_acl(acl))
                )
            elif record.file is None and writer.layout.takes_places:
                # An earlier release stored it. The sweep must find it, should its file now fail.
                changes.append(Change(record, replace(record, file=record.doc_id)))
        outcomes = self._commit(changes)
        tally = [outcomes[_text(file)] for file in skipped]
        self._add(
            unchanged=tally.count(Outcome.UNCHANGED), acl_changed=tally.count(Outcome.ACL_CHANGED)
        )
        self._left.read |= {file: stamps[file] for file in files if file not in skipped}

    def _items(self) -> Iterator[Document | Failure]:
        failed, left = self._report.failed, self._left
        for file, item in self._files.read(list(left.read), left.note_refused):
            if isinstance(item, Document) and item.id == str(file) and self._has_own_acls(file):
                item = Failure(str(item.source), _ROWS_STORED)
            if isinstance(item, Failure):
                left.faulty.add(file)
                if (failed := failed + 1) > MAX_FAILURES:  # The report has no room for it.
                    self._files.notify(str(item))
                yield item
                continue
            if is_row := item.id != str(file):
                left.in_rows.add(file)
            own_acl = is_row and item.acl != self._files.granted(file)
            left.note_given(item.id, own_acl)
            if self._ours(item.id):
                yield FiledDocument(
                    **vars(item),
                    file=_text(file),
                    file_stamp=None if is_row else left.read[file],
                    own_acl=own_acl,
                )

    def _has_own_acls(self, file: Path) -> bool:
        if not ends_with(file, TABULAR):
            return False
        stored = records_under(self._cluster, self._ingestion.layout, Path(_text(file)))
        return any(record.own_acl for record in stored)

    def _note_stored(self, _batch: Batch, outcomes: Outcomes) -> None:
        stored = (doc_id for doc_id, outcome in outcomes.items() if not isinstance(outcome, str))
        self._left.stored.update(map(hash, stored))

    def _sweep(self, prune: bool) -> None:
        """The documents from these paths that this run did not store."""
        layout, left, gone, hidden = self._ingestion.layout, self._left, 0, 0
        named = set(self._files.scan.roots if layout.takes_places else ())
        roots = (root for root in named if named.isdisjoint(root.parents))
        records = (each for root in roots for each in records_under(self._cluster, layout, root))
        unmet = (r for r in records if self._ours(r.doc_id) and not left.is_current(r))
        for some in _batches(unmet):
            lost = [record for record in some if left.is_gone(record)]
            removed = {record.doc_id for record in lost if prune}
            exposed = [r for r in some if r.doc_id not in removed and left.is_exposed(r)]
            changes = [Change(record, record.tombstone()) for record in lost if prune]
            # Without its stamp, only a reading of its file can show it again.
            changes += [Change(r, replace(r.with_acl(Acl()), file_stamp=None)) for r in exposed]
            outcomes = self._commit(changes)
            self._add(removed=[*outcomes.values()].count(Outcome.WRITTEN))
            gone, hidden = gone + len(lost), hidden + len(exposed)
        tell = self._files.notify
        if gone and not prune and not self._files.scan.failures:
            tell(f"Documents whose file or row is gone: {gone:,}. --prune removes them.")
        if hidden:
            tell(
                f"Documents hidden until their file is read under its new permissions: {hidden:,}."
            )

    def _commit(self, changes: Sequence[Change]) -> dict[str, Outcome | str]:
        outcomes = self._ingestion.writer().commit(changes, {}) if changes else {}
        failures = [Failure(id_, why) for id_, why in outcomes.items() if isinstance(why, str)]
        failed = IngestReport(failed=len(failures), failures=tuple(failures))
        self._report = sum_reports(self._report, failed)
        return outcomes

    def _add(self, unchanged: int = 0, acl_changed: int = 0, removed: int = 0) -> None:
        counts = IngestReport(unchanged=unchanged, acl_changed=acl_changed, removed=removed)
        self._report = sum_reports(self._report, counts)


def _text(file: Path) -> str:
    """A name that is not valid Unicode is refused later, as an id."""
    return str(file).encode(errors="replace").decode()


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while some := list(islice(remaining, _BATCH)):
        yield some
