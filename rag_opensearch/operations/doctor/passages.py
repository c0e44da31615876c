"""Checks of the stored passages against their records, the encoder and an exact search."""

import json
import random
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

import numpy as np

from rag_opensearch.acl import Acl, Principal, StoredAcl
from rag_opensearch.errors import IncompatibleIndexError, InputError, ModelError
from rag_opensearch.ingest.copying import copy_missing
from rag_opensearch.ingest.source_vectors import SourceVectors
from rag_opensearch.models.onnx.runtime import MAX_DRIFT
from rag_opensearch.operations.doctor.findings import (
    REBUILD,
    Finding,
    Run,
    counted,
    in_bytes,
    repaired,
)
from rag_opensearch.settings import SourceFields
from rag_opensearch.store import Layout
from rag_opensearch.store.diagnostics import compare_searches, read_settings, read_size, take_census
from rag_opensearch.store.guard import MOST_NAMED, listed
from rag_opensearch.store.passages import complete_documents
from rag_opensearch.store.reads import read_checkpoints
from rag_opensearch.store.records import Record, RecordFeed, read_records, swap_records
from rag_opensearch.store.repair import Fault, Pair, repair, reread_passages, scan_passages
from rag_opensearch.store.source.ledger import Ledger
from rag_opensearch.store.writer import reconcile

PAGE: Final = 1000

Suspect = tuple[Any, str, str]
"""A key that JSON can hold, the document's id, and the fault."""

_ORPHAN_CHECKS: Final = ("orphans", "acl_copies")
_ORPHANS: Final = {
    Fault.UNRECORDED: "without a record",
    Fault.UNCOMMITTED: "of a write that was not committed",
    Fault.DEAD: "of a replaced or deleted text",
}
_MAY_COMMIT: Final = (Fault.UNRECORDED, Fault.UNCOMMITTED)
MOMENT: Final = 2.0
# Longer than a writer usually takes to encode the passages of its next request.
PAUSE: Final = 10.0
_MOST_PAUSES: Final = 6
_MOST_LEFT_BY_A_KILL: Final = 20_000
CREATED_TOGETHER: Final = 2.0
_MISSING: Final = "missing"

_SAMPLES_ENCODED: Final = 8
# Export bounds int8's drift on its own test sentences, and other texts may drift further.
_DRIFT_TOLERANCE: Final = 5 * MAX_DRIFT["encoder"]
_K: Final = 10
# Below the 0.99 that the index is built for, as a small sample is noisy.
_LEAST_RECALL: Final = 0.97
_RECALL_SECONDS: Final = 60
MOST_SCORED: Final = 1_000_000

_DENY_CHECK: Final = "deny_entries"
_AS_TYPED: Final = "as typed"
_DOUBTFUL: Final = "doubtful"


@dataclass(frozen=True)
class _Tally:
    by_fault: dict[str, int]
    documents: str
    """Such as "7 documents ('a', 'b' and 5 more)"."""

    @property
    def total(self) -> int:
        return sum(self.by_fault.values())


class _Suspects:
    """Passages or documents to look at again, which may be too many for memory."""

    def __init__(self) -> None:
        # Without a name, SQLite spills to a temporary file.
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE suspects (key TEXT PRIMARY KEY, doc TEXT, fault TEXT)")

    def close(self) -> None:
        self._db.close()

    def add(self, suspects: Iterable[Suspect]) -> None:
        rows = ((json.dumps(key), repr(doc_id), fault) for key, doc_id, fault in suspects)
        self._db.executemany("REPLACE INTO suspects VALUES (?, ?, ?)", rows)

    def replace(self, keys: Iterable[Any], suspects: Iterable[Suspect]) -> None:
        self._db.executemany("DELETE FROM suspects WHERE key = ?", ([json.dumps(k)] for k in keys))
        self.add(suspects)

    def pages(self) -> Iterator[list[Any]]:
        """Yield the keys. Those of a page may be replaced before the next is asked for."""
        query, after = "SELECT key FROM suspects WHERE key > ? ORDER BY key LIMIT ?", ""
        while rows := self._db.execute(query, (after, PAGE)).fetchall():
            yield [json.loads(key) for (key,) in rows]
            after = rows[-1][0]

    def tally(self, faults: Collection[str]) -> _Tally:
        among, values = f"FROM suspects WHERE fault IN ({','.join('?' * len(faults))})", [*faults]
        by_fault = self._db.execute(f"SELECT fault, COUNT(*) {among} GROUP BY fault", values)
        [(count,)] = self._db.execute(f"SELECT COUNT(DISTINCT doc) {among}", values)
        first = self._db.execute(f"SELECT DISTINCT doc {among} LIMIT {MOST_NAMED}", values)
        names = listed(sorted(doc for (doc,) in first), count)
        return _Tally(dict(by_fault), f"{counted(count, 'document')} ({names})")


def orphans(run: Run) -> Iterator[Finding]:
    """Find passages that disagree with their records: orphans, and stale copies of an ACL."""
    yield from _examine(run, run.layout)
    for spare in run.spares:
        for finding in run.attempt(_ORPHAN_CHECKS, _examine(run, spare)):
            if finding.level != "ok":
                yield replace(finding, found=f"In the spare index {spare.index}: {finding.found}")


def missing_passages(run: Run) -> Iterator[Finding]:
    with closing(_Suspects()) as suspects:
        seen = 0
        for records, seen in _live(run):
            suspects.add(_lacking(run, run.layout, records))
            run.progress(f"Looked for the passages of {seen:,} documents")
        count = partial(suspects.tally, [_MISSING])
        if count().total:
            # A document that was being replaced, or copied after a swap, is whole by then.
            time.sleep(MOMENT)
            _review(run, suspects, copy=False)
        copy = partial(_review, run, suspects, copy=True)
        problems = list(_report_and_fix(run, count, partial(_missing, run), copy))
    found = f"No passage is missing from {counted(seen, 'document')}."
    yield from problems or [Finding("missing_passages", "ok", found)]


def deny_entries(run: Run) -> Iterator[Finding]:
    """Find deny entries stored as typed. Reads heed them, but the exact match does not."""
    with closing(_Suspects()) as suspects:
        for page in RecordFeed(run.cluster, run.layout).changes():
            suspects.add(_suspects(page))
        count = partial(suspects.tally, [_AS_TYPED])
        problems = list(_report_and_fix(run, count, _as_typed, partial(_rewrite, run, suspects)))
        if (doubtful := suspects.tally([_DOUBTFUL])).total:
            found = f"A deny entry that names nobody exactly hides {doubtful.documents} from all."
            remedy = "`acl explain` names it. Mend it where it was written, or use `acl set`."
            problems.append(Finding(_DENY_CHECK, "error", found, remedy))
    yield from problems or [
        Finding(_DENY_CHECK, "ok", "Every deny entry is stored as it is matched.")
    ]


def reindex(run: Run) -> Iterator[Finding]:
    for spare in run.spares:
        yield from run.attempt(["reindex"], _spare(run, spare))
    if not run.spares:
        yield Finding("reindex", "ok", "No reindex is under way, and no rollback index is kept.")


def encoder(run: Run) -> Iterator[Finding]:
    built_by = run.layout.encoder
    try:
        run.layout.check_encoder(run.embedder_for(run.layout).encoder.identity)
    except (IncompatibleIndexError, ModelError) as error:
        found = "The encoder that built the index is not the one at hand."
        yield Finding("encoder", "error", found, str(error))
    else:
        found = f"{built_by.name} has the index's fingerprint, {built_by.fingerprint[:16]}."
        yield Finding("encoder", "ok", found)


def vectors(run: Run) -> Iterator[Finding]:
    if run.layout.source and run.layout.source.vector:
        yield from _source_vectors(run, run.layout.source)
        return
    if lost := take_census(run.cluster, run.layout).without_vector:
        found = f"The vector is missing from {counted(lost, 'passage')}."
        yield Finding("vectors", "error", found, REBUILD)
    if not (samples := run.samples[:_SAMPLES_ENCODED]):
        yield Finding("vectors", "not_checked", "There is no stored vector to sample.")
        return
    texts = [(each.context, each.text) for each in samples]
    fresh = run.embedder_for(run.layout).encoder.encode_passages(texts)
    stored = np.array([each.vector for each in samples], np.float32)
    # For unit vectors this is 1 - cosine. It also sees a change of length, as the scores would.
    drifts = ((fresh - stored) ** 2).sum(1) / (2 * (fresh**2).sum(1)).clip(1e-12)
    wrong = [each for each, drift in zip(samples, drifts, strict=True) if drift > _DRIFT_TOLERANCE]
    sampled = f"{counted(samples, 'sampled vector')} (largest drift {drifts.max():.4f})"
    if wrong:
        names = listed(sorted({repr(each.doc_id) for each in wrong}))
        yield Finding(
            "vectors",
            "error",
            f"A fresh encoding differs from {len(wrong)} of {sampled}, in {names}.",
            f"They were imported from another encoder, or edited. {REBUILD}",
        )
    elif not lost:
        yield Finding("vectors", "ok", f"A fresh encoding agrees with {sampled}.")


def recall(run: Run) -> Iterator[Finding]:
    if run.layout.ruling_source:
        yield Finding("recall", "not_checked", "It would take the credentials of users.")
        return
    census = take_census(run.cluster, run.layout)
    askers = [who for each in run.samples if each.acl and (who := _admitted_by(each.acl))]
    # An asker's own passages would be the easy case: the filter would agree with the query.
    random.shuffle(askers)
    found = wanted = asked = 0
    deadline = time.monotonic() + _RECALL_SECONDS
    for query, asker in zip(run.samples, askers, strict=False):
        # An exact search scores every visible passage. Each shard has a graph of its own.
        shard = random.randrange(census.shards) if census.passages > MOST_SCORED else None
        hits, best = compare_searches(run.cluster, run.layout, query, asker, _K, shard)
        found, wanted, asked = found + hits, wanted + best, asked + bool(best)
        run.progress(f"Measuring recall: {asked} of {len(askers)} queries")
        if time.monotonic() > deadline:
            break
    if not wanted:
        yield Finding("recall", "not_checked", "Too few passages are visible to anyone.")
        return
    text = (
        f"Filtered recall@{_K} is {found / wanted:.3f}: {found} of {wanted}, in {asked} searches."
    )
    if found >= _LEAST_RECALL * wanted:
        yield Finding("recall", "ok", text)
    else:
        remedy = "`reindex` with more shards, or without quantisation, builds better graphs."
        yield Finding("recall", "warning", text, remedy)


def _source_vectors(run: Run, fields: SourceFields) -> Iterator[Finding]:
    encoder = run.embedder_for(run.layout).encoder
    try:
        compared = SourceVectors(fields, encoder).check_source(run.cluster)
    except InputError as error:
        yield Finding(
            "vectors", "error", "The source's vectors do not fit the encoder.", str(error)
        )
        return
    if not compared:
        yield Finding("vectors", "not_checked", "The source has no vector to sample.")
    elif lacking := Ledger(run.cluster, run.layout).summary().notes.get("without_vector"):
        found = f"Only words find {counted(lacking, 'document')}, for want of a usable vector."
        yield Finding("vectors", "warning", found, f"Fill {fields.vector!r} there, and run `sync`.")
    else:
        found = f"The encoder agrees with a sample of {compared} of the source's vectors."
        yield Finding("vectors", "ok", found)


def _report_and_fix(
    run: Run,
    count: Callable[[], _Tally],
    describe: Callable[[_Tally], Finding],
    repair: Callable[[], None],
) -> Iterator[Finding]:
    """Report the suspects, as fixed only if none is left after the repair."""
    if (before := count()).total:
        yield from run.mend(describe(before).check, repair)
        yield describe(after) if (after := count()).total else repaired(describe(before))


def _examine(run: Run, layout: Layout) -> Iterator[Finding]:
    with closing(_Suspects()) as suspects:
        seen = 0
        for pairs in scan_passages(run.cluster, layout):
            seen += len(pairs)
            suspects.add(_faulty(pairs))
            run.progress(f"Compared {seen:,} passages with their records")
        _look_again(run, layout, suspects)
        among = f"among {counted(seen, 'passage')}"
        problems = list(_orphans(run, layout, suspects, seen))
        yield from problems or [Finding("orphans", "ok", f"No orphans {among}.")]
        problems = list(_acl_copies(run, layout, suspects))
        yield from problems or [Finding("acl_copies", "ok", f"No stale copy of an ACL {among}.")]


def _orphans(run: Run, layout: Layout, suspects: _Suspects, seen: int) -> Iterator[Finding]:
    faults = {*_ORPHANS}
    if _records_seem_lost(run, layout, unrecorded := suspects.tally([Fault.UNRECORDED]), seen):
        faults.remove(Fault.UNRECORDED)
        yield _lost_records(unrecorded)
    mend = partial(_repair, run, layout, suspects, faults)
    yield from _report_and_fix(run, partial(suspects.tally, faults), _orphaned, mend)


def _acl_copies(run: Run, layout: Layout, suspects: _Suspects) -> Iterator[Finding]:
    if (later := suspects.tally([Fault.LATER_ACL])).total:
        yield _later_acls(later)
    faults, describe = [Fault.STALE_ACL], partial(_stale, serving=layout == run.layout)
    mend = partial(_repair, run, layout, suspects, faults)
    yield from _report_and_fix(run, partial(suspects.tally, faults), describe, mend)


def _faulty(pairs: Sequence[Pair]) -> Iterator[Suspect]:
    for passage, record in pairs:
        if fault := passage.fault(record):
            yield passage.address, passage.doc_id, fault


def _look_again(run: Run, layout: Layout, suspects: _Suspects) -> None:
    """Clear the passages that a running writer was about to commit or tidy."""
    for _ in range(_MOST_PAUSES if suspects.tally([*Fault]).total else 0):
        run.progress("Waiting to see whether a writer is at work")
        before = read_checkpoints(run.cluster, layout.index)
        time.sleep(PAUSE if suspects.tally(_MAY_COMMIT).total else MOMENT)
        for addresses in suspects.pages():
            suspects.replace(addresses, _faulty(reread_passages(run.cluster, layout, addresses)))
        if not suspects.tally(_MAY_COMMIT).total:
            return
        if read_checkpoints(run.cluster, layout.index) == before:
            return


def _repair(run: Run, layout: Layout, suspects: _Suspects, faults: Collection[Fault]) -> None:
    done = 0
    for addresses in suspects.pages():
        pairs = reread_passages(run.cluster, layout, addresses)
        if chosen := [
            (passage, record) for passage, record in pairs if passage.fault(record) in faults
        ]:
            repair(run.cluster, run.layout, layout, chosen)
            pairs = reread_passages(run.cluster, layout, addresses)
            done += len(chosen)
            run.progress(f"Repairing passages: {done:,} so far")
        suspects.replace(addresses, _faulty(pairs))


def _records_seem_lost(run: Run, layout: Layout, unrecorded: _Tally, seen: int) -> bool:
    """Detect a records index that an ingest recreated empty, which orphans every passage."""
    if 2 * unrecorded.total <= seen:
        return False
    passages, records = (
        int(read_settings(run.cluster, index)["index.creation_date"]) / 1000
        for index in (layout.index, layout.records)
    )
    return unrecorded.total > _MOST_LEFT_BY_A_KILL or records - passages > CREATED_TOGETHER


def _lost_records(tally: _Tally) -> Finding:
    return Finding(
        "orphans",
        "error",
        f"Most passages have no record, so the records seem to have been lost: {tally.total:,} "
        f"of {tally.documents}.",
        "Restore the records index from a snapshot, or ingest or `sync --full` again. "
        "`doctor --fix` leaves these passages alone.",
    )


def _orphaned(tally: _Tally) -> Finding:
    counts = tally.by_fault
    parts = [f"{counts[fault]:,} {text}" for fault, text in _ORPHANS.items() if fault in counts]
    return Finding(
        "orphans",
        "warning",
        f"{counted(tally.total, 'orphaned passage')} of {tally.documents}: {', '.join(parts)}.",
        "They are never served, but keep their text and slow searches. "
        "`doctor --fix` removes them, once their documents lack no passages.",
    )


def _stale(tally: _Tally, *, serving: bool) -> Finding:
    return Finding(
        "acl_copies",
        "error" if serving else "warning",
        f"A stale copy of the ACL is on {counted(tally.total, 'passage')} of {tally.documents}.",
        "Nothing leaks, but people who may see them may not find them. "
        "`doctor --fix` copies the record's ACL.",
    )


def _later_acls(tally: _Tally) -> Finding:
    return Finding(
        "acl_copies",
        "error",
        f"The passages of {tally.documents} have a later ACL than their records, as after "
        "restoring older records.",
        "Copying the record's could undo a revocation. Delete these documents and store them "
        "again.",
    )


def _live(run: Run) -> Iterator[tuple[list[Record], int]]:
    """Yield pages of stored records, each with how many there have been so far."""
    seen = 0
    for page in RecordFeed(run.cluster, run.layout).changes():
        live = [record for record in page if not record.deleted]
        seen += len(live)
        yield live, seen


def _lacking(run: Run, layout: Layout, records: Collection[Record]) -> list[Suspect]:
    held = complete_documents(run.cluster, layout, records)
    return [
        (r.doc_id, r.doc_id, _MISSING) for r in records if not r.deleted and r.doc_id not in held
    ]


def _review(run: Run, suspects: _Suspects, *, copy: bool) -> None:
    for doc_ids in suspects.pages():
        if copy and run.spares:
            run.progress("Copying missing passages from a spare index")
            records = read_records(run.cluster, run.layout, doc_ids).values()
            copy_missing(run.cluster, run.layout, records, run.embedder_for)
        records = read_records(run.cluster, run.layout, doc_ids).values()
        suspects.replace(doc_ids, _lacking(run, run.layout, records))


def _missing(run: Run, tally: _Tally) -> Finding:
    remedy = "Run `sync --full`." if run.layout.source else "Ingest these documents again."
    if run.spares:
        remedy = f"`doctor --fix` copies those that a spare index has. For the rest: {remedy}"
    found = f"Passages are missing from {tally.documents}."
    return Finding("missing_passages", "error", found, remedy)


def _spare(run: Run, spare: Layout) -> Iterator[Finding]:
    size = read_size(run.cluster, spare.index)
    named = f"{spare.index} ({counted(size.documents, 'passage')}, {in_bytes(size.disk)})"
    discard = "`reindex --discard` frees the space."
    if spare.index == run.layout.replaces:
        yield Finding("reindex", "ok", f"{named} is kept for a rollback.", discard)
        return
    lacking = seen = 0
    for records, seen in _live(run):
        lacking += len(_lacking(run, spare, records))
        run.progress(f"Looked for {seen:,} documents in {spare.index}")
    if lacking:
        yield Finding(
            "reindex",
            "warning",
            f"A reindex is unfinished, or was rolled back: {named}, for the encoder "
            f"{spare.encoder.name!r}, lacks {lacking:,} of {counted(seen, 'document')}.",
            f"Unless it is still running, run the same `reindex` again. Or {discard}",
        )
    else:
        remedy = f"Run the same `reindex` again to swap to it. Or {discard}"
        yield Finding("reindex", "ok", f"{named} is complete, and does not serve.", remedy)


def _admitted_by(acl: Acl) -> Principal | None:
    """Make up a principal with just one of the entries that this ACL allows."""
    entries = [*acl.allow, *(["user:doctor"] if acl.public else [])]
    for entry in random.sample(entries, len(entries)):
        kind, _, name = entry.partition(":")
        user, groups = (name, []) if kind == "user" else ("doctor", [name])
        if acl.access(who := Principal(user, groups, acl.tenant)).visible:
            return who
    return None


def _as_typed(tally: _Tally) -> Finding:
    found = (
        f"A deny entry of {tally.documents} has stray spaces or may be a list. Those whom it "
        "names cannot read them, but their counts include them."
    )
    return Finding(_DENY_CHECK, "warning", found, "`doctor --fix` adds an entry for each name.")


def _suspects(records: Iterable[Record]) -> Iterator[Suspect]:
    for record in records:
        if isinstance(record.acl, StoredAcl):
            yield record.doc_id, record.doc_id, _AS_TYPED if _meant(record) else _DOUBTFUL


def _meant(record: Record) -> Acl | None:
    try:
        return record.acl.as_meant() if isinstance(record.acl, StoredAcl) else None
    except InputError:
        return None


def _rewrite(run: Run, suspects: _Suspects) -> None:
    cluster, layout = run.cluster, run.layout
    for doc_ids in suspects.pages():
        records = read_records(cluster, layout, doc_ids).values()
        # A writer that is restoring a document's lost passages must not lose its commit.
        held = complete_documents(cluster, layout, records)
        mended = [r.with_acl(acl) for r in records if r.doc_id in held and (acl := _meant(r))]
        swap_records(cluster, layout, mended)
        # One that was refused, or that lost to a writer, is judged as it now stands.
        records = read_records(cluster, layout, doc_ids).values()
        reconcile(cluster, layout, records)
        suspects.replace(doc_ids, _suspects(records))
