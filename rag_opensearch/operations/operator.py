"""The half of the facade that runs long jobs on a whole index."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from threading import Event

from rag_opensearch.acl import Acl
from rag_opensearch.calibration import Calibration
from rag_opensearch.errors import InputError, check_instance
from rag_opensearch.formats.options import Columns, Limits
from rag_opensearch.ingest.files import Files
from rag_opensearch.ingest.vectors import EncodedFiles
from rag_opensearch.models.registry import Name
from rag_opensearch.operations import folders, reindex
from rag_opensearch.operations.attach import Preview, attach, preview
from rag_opensearch.operations.doctor import Diagnosis, examine
from rag_opensearch.operations.index import Index
from rag_opensearch.operations.reindex import (
    CopyProgress,
    Question,
    ReindexReport,
    check_questions,
    compare,
)
from rag_opensearch.operations.sync import Lag, Sync, SyncProgress, SyncReport, lag
from rag_opensearch.settings import (
    DEFAULT_SYNC_INTERVAL,
    Chunking,
    IndexSettings,
    Slice,
    SourceFields,
)
from rag_opensearch.store.guard import Consent
from rag_opensearch.store.index_versions import store_calibration
from rag_opensearch.types import IngestProgress, IngestReport, Notify


class Operator(ABC):
    _notify: Notify

    @property
    @abstractmethod
    def _bench(self) -> Index: ...

    def ingest_files(
        self,
        paths: Iterable[str | Path],
        acl: Acl | None = None,
        *,
        rules: str | Path | None = None,
        columns: Columns | None = None,
        exclude: Sequence[str] = (),
        encoding: str = "utf-8",
        limits: Limits | None = None,
        prune: bool = False,
        widen: bool = False,
        change_tenant: bool = False,
        take_over: bool = False,
        progress: IngestProgress | None = None,
        part: Slice | None = None,
    ) -> IngestReport:
        """Like `ingest` of `read_documents`, but a file that has not changed is not read.

        Documents from these paths whose files or rows are gone are hidden, or with `prune` removed.
        """
        check_instance(part, Slice, "part")
        if not isinstance(prune, bool):
            raise InputError("`prune` must be True or False.")
        bench, consent = self._bench, Consent(widen, change_tenant, take_over)
        files = Files(paths, acl, rules, columns, exclude, encoding, limits, bench.models.notify)
        return folders.ingest_files(bench, files, consent, prune, part, progress)

    def import_vectors(
        self,
        paths: Iterable[str | Path],
        acl: Acl | None = None,
        *,
        encoding: str = "utf-8",
        limit: int | None = None,
        verify: bool = True,
        widen: bool = False,
        change_tenant: bool = False,
        take_over: bool = False,
        progress: IngestProgress | None = None,
        part: Slice | None = None,
    ) -> IngestReport:
        """Like `ingest`, from files of passages that this index's encoder has already encoded."""
        check_instance(part, Slice, "part")
        files = EncodedFiles.named(paths, acl, encoding, limit)
        consent = Consent(widen, change_tenant, take_over)
        return folders.import_files(self._bench, files, verify, consent, part, progress)

    def attach(
        self,
        fields: SourceFields,
        *,
        allow_unknown: bool = False,
        trust_acl_fields: bool = False,
        part: Slice | None = None,
        progress: SyncProgress | None = None,
    ) -> SyncReport:
        """Build this index from one that is only read. Run it again to resume.

        `trust_acl_fields` says, once, that `fields` decide who sees what, whatever roles say.
        """
        bench, notify = self._bench, self._notify
        return attach(bench, fields, allow_unknown, trust_acl_fields, part, progress, notify)

    def preview(
        self, fields: SourceFields, *, allow_unknown: bool = False, trust_acl_fields: bool = False
    ) -> Preview:
        """What `attach` would read, and its time and size. Nothing is created."""
        return preview(self._bench, fields, allow_unknown, trust_acl_fields)

    def sync(
        self,
        *,
        full: bool = False,
        prune: bool = False,
        change_tenant: bool = False,
        allow_unknown: bool = False,
        part: Slice | None = None,
        progress: SyncProgress | None = None,
    ) -> SyncReport:
        """Take in the source's changes. `full` reads the unchanged documents again too.

        `prune` removes the documents that have been hidden since the source was replaced.
        """
        consent = Consent(change_tenant=change_tenant)
        sync = Sync(self._bench.store, self._bench.tools, part, progress, consent)
        return sync.once(full=full or change_tenant, prune=prune, allow_unknown=allow_unknown)

    def follow(
        self,
        stop: Event,
        *,
        interval: float = DEFAULT_SYNC_INTERVAL,
        change_tenant: bool = False,
        part: Slice | None = None,
        synced: SyncProgress | None = None,
    ) -> None:
        """`sync` until `stop` is set. `notify` is told of failures that may pass."""
        consent = Consent(change_tenant=change_tenant)
        sync = Sync(self._bench.store, self._bench.tools, part, consent=consent)
        sync.follow(interval, stop, synced or (lambda _report: None), self._notify)

    def lag(self) -> Lag:
        """For operators: how far an attached index is behind its source."""
        return lag(self._bench.store.cluster, self._bench.store.require())

    def reindex(
        self,
        *,
        encoder: Name = None,
        query_encoder: Name = None,
        chunking: Chunking | None = None,
        index_settings: IndexSettings | None = None,
        questions: Sequence[Question] | None = None,
        swap: bool = True,
        force: bool = False,
        part: Slice | None = None,
        progress: CopyProgress | None = None,
    ) -> ReindexReport:
        """Rebuild the passages while serving, then swap. Left out means this Rag's, or as it is.

        A result that retrieves clearly worse raises `RegressionError`, unless `force` is set.
        """
        check_questions(questions)
        bench = self._bench
        wish = bench.wish(encoder, query_encoder, chunking, index_settings)
        judge = partial(compare, bench.store.cluster, bench.own_encoder, questions)
        report = reindex.reindex(
            bench.store,
            wish,
            bench.own_tools,
            None if force else judge,
            swap=swap,
            part=part,
            progress=progress,
        )
        if report.serving:
            bench.adopt(bench.store.require())
        return report

    def rollback(self, *, progress: CopyProgress | None = None) -> ReindexReport:
        """Serve the index from before the last reindex, with every change made since."""
        bench = self._bench
        report = reindex.rollback(bench.store, bench.own_tools, progress)
        bench.adopt(bench.store.require())
        return report

    def discard_spares(self) -> list[str]:
        """Remove the rollback and any unfinished reindex. Returns the indices' names."""
        return reindex.discard(self._bench.store, self._bench.own_tools)

    def swap_to(self, other: str, *, widen: bool = False) -> None:
        """Serve the corpus of the index `other` under this name. Its own name swaps back.

        One that shows what was revoked under this name is refused, unless `widen` is set.
        """
        reindex.swap_to(self._bench.store, other, Consent(widen))

    def prepare_for_swap(self) -> None:
        """Load the encoder that a reindex under way will call for, so no question waits for it."""
        self._bench.prepare_for_swap()

    def set_calibration(self, calibration: Calibration | None) -> None:
        """Store what `evaluation.calibrate` fitted, for every reader of this index."""
        check_instance(calibration, Calibration, "calibration")
        store = self._bench.store
        store_calibration(store.cluster, store.require(), calibration)
        store.require()

    def doctor(self, fix: bool = False, *, progress: Notify | None = None) -> Diagnosis:
        """Check the index and its cluster. With `fix`, repair what is safe to repair."""
        return examine(self._bench.store, self._bench.tools, fix=fix, progress=progress)
