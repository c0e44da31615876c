"""Making an index follow files: reading those that changed, and removing what is gone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Final, TypeVar

from rag_opensearch.errors import IncompatibleIndexError, InputError
from rag_opensearch.ingest.files import Files
from rag_opensearch.ingest.pipeline import MAX_FAILURES, Ingestion, sum_reports
from rag_opensearch.ingest.planning import FiledDocument
from rag_opensearch.ingest.readers.kinds import TABULAR, ends_with
from rag_opensearch.ingest.rows import inherit
from rag_opensearch.operations.workbench import Workbench
from rag_opensearch.settings import Slice
from rag_opensearch.store import Cluster
from rag_opensearch.store.filed import records_under
from rag_opensearch.store.holdings import whole
from rag_opensearch.store.records import Record
from rag_opensearch.store.writer import Change, Outcome
from rag_opensearch.types import Acl, Document, Failure, IngestError, IngestProgress, IngestReport

_BATCH: Final = 500

T = TypeVar("T")


def ingest_files(
    bench: Workbench, files: Files, prune: bool, part: Slice | None, progress: IngestProgress
) -> IngestReport:
    failures = tuple(files.scan.failures)
    report = IngestReport(failed=len(failures), failures=failures[:MAX_FAILURES])
    # A mistyped path creates no index.
    if files.scan.files:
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
        self._stamps: dict[Path, str | None] = {}
        """Of the files that are to be read, from before they are."""
        self._faulty: set[Path] = set()
        self._in_rows: set[Path] = set()
        self._seen: set[int] = set()
        """Hashes of the ids that the files gave. A collision only spares a document."""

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
        read = self._ingestion.run(self._items(), lambda now: progress(sum_reports(before, now)))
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
            if record.doc_id in kept and (acl := self._granted(file)):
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
        self._stamps |= {file: stamps[file] for file in files if file not in skipped}

    def _granted(self, file: Path) -> Acl | None:
        try:
            return inherit(self._files.acl_of(file))
        except InputError:
            return None

    def _items(self) -> Iterator[Document | Failure]:
        failed = self._report.failed
        for file, item in self._files.read(list(self._stamps)):
            if isinstance(item, Failure):
                self._faulty.add(file)
                if (failed := failed + 1) > MAX_FAILURES:  # The report has no room for it.
                    self._files.notify(str(item))
                yield item
                continue
            self._seen.add(hash(item.id))
            if item.id != str(file):
                self._in_rows.add(file)
            if self._ours(item.id):
                stamp = self._stamps[file] if item.id == str(file) else None
                yield FiledDocument(**vars(item), file=_text(file), file_stamp=stamp)

    def _sweep(self, prune: bool) -> None:
        """The documents from these paths that this run did not meet."""
        layout, gone, hidden = self._ingestion.layout, 0, 0
        roots = self._files.scan.roots if layout.takes_places else []
        roots = [root for root in dict.fromkeys(roots) if set(roots).isdisjoint(root.parents)]
        records = (each for root in roots for each in records_under(self._cluster, layout, root))
        unmet = (r for r in records if self._ours(r.doc_id) and hash(r.doc_id) not in self._seen)
        for some in _batches(unmet):
            lost = [record for record in some if self._is_gone(Path(str(record.file)))]
            removed = {record.doc_id for record in lost if prune}
            exposed = [r for r in some if r.doc_id not in removed and self._is_exposed(r)]
            changes = [Change(record, record.tombstone()) for record in lost if prune]
            outcomes = self._commit(changes + [Change(r, r.with_acl(Acl())) for r in exposed])
            self._add(removed=[*outcomes.values()].count(Outcome.WRITTEN))
            gone, hidden = gone + len(lost), hidden + len(exposed)
        tell = self._files.notify
        if gone and not prune and not self._files.scan.failures:
            tell(f"Documents whose file or row is gone: {gone:,}. --prune removes them.")
        if hidden:
            tell(
                f"Documents hidden until their file is read under its new permissions: {hidden:,}."
            )

    def _is_gone(self, file: Path) -> bool:
        if file in self._stamps:
            return file not in self._faulty
        try:
            return not file.is_file()
        except OSError:
            return False

    def _is_exposed(self, record: Record) -> bool:
        """Whether old text, which this run did not replace, has readers that the run leaves out."""
        file = Path(str(record.file))
        if file in self._in_rows and record.doc_id == record.file:
            # It was stored whole, before its rows had permissions of their own.
            return record.acl != Acl()
        if self._files.ruled:
            return not _is_narrower(record.acl or Acl(), self._granted(file) or Acl())
        # A row may have had an ACL of its own.
        granted = (
            self._granted(file) if file in self._faulty and record.doc_id == record.file else None
        )
        return granted is not None and not _is_narrower(record.acl or Acl(), granted)

    def _commit(self, changes: Sequence[Change]) -> dict[str, Outcome | str]:
        outcomes = self._ingestion.writer().commit(changes, {}) if changes else {}
        failures = [Failure(id_, why) for id_, why in outcomes.items() if isinstance(why, str)]
        failed = IngestReport(failed=len(failures), failures=tuple(failures))
        self._report = sum_reports(self._report, failed)
        return outcomes

    def _add(self, unchanged: int = 0, acl_changed: int = 0, removed: int = 0) -> None:
        counts = IngestReport(unchanged=unchanged, acl_changed=acl_changed, removed=removed)
        self._report = sum_reports(self._report, counts)


def _is_narrower(acl: Acl, other: Acl) -> bool:
    """Whether it is sure that `other` lets in everyone whom `acl` does."""
    if not (acl.public or acl.allow):
        return True
    return (
        (other.public or (not acl.public and set(acl.allow) <= set(other.allow)))
        and set(other.deny) <= set(acl.deny)
        and other.tenant in (None, acl.tenant)
    )


def _text(file: Path) -> str:
    """A name that is not valid Unicode is refused later, as an id."""
    return str(file).encode(errors="replace").decode()


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while some := list(islice(remaining, _BATCH)):
        yield some
