"""Passages that disagree with their records: orphans, and stale copies of an ACL."""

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
from rag_opensearch.models.onnx.runtime import MAX_DRIFT
from rag_opensearch.operations.doctor.findings import (
    MOST_NAMED,
    REBUILD,
    Case,
    Finding,
    counted,
    in_bytes,
    repaired,
    some,
)
from rag_opensearch.store import Layout
from rag_opensearch.store.diagnostics.cluster import read_settings, read_size
from rag_opensearch.store.diagnostics.passages import (
    Fault,
    Pair,
    compare_searches,
    read_copies,
    repair,
    scan_copies,
    take_census,
)
from rag_opensearch.store.passages import complete_documents
from rag_opensearch.store.records import (
    Record,
    read_checkpoints,
    read_records,
    scan_records,
    swap_records,
)
from rag_opensearch.store.writer import reconcile

# ~ A list of passages or documents to look at again, too long for memory.


PAGE: Final = 1000

Suspect = tuple[Any, str, str]
"""A key that JSON can hold, the document's id, and the fault."""


@dataclass(frozen=True)
class Tally:
    by_fault: dict[str, int]
    documents: str
    """Such as "7 documents ('a', 'b' and 5 more)"."""

    @property
    def total(self) -> int:
        return sum(self.by_fault.values())


class Suspects:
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
        """The keys. Those of a page may be replaced before the next is asked for."""
        query, after = "SELECT key FROM suspects WHERE key > ? ORDER BY key LIMIT ?", ""
        while rows := self._db.execute(query, (after, PAGE)).fetchall():
            yield [json.loads(key) for (key,) in rows]
            after = rows[-1][0]

    def tally(self, faults: Collection[str]) -> Tally:
        among, values = f"FROM suspects WHERE fault IN ({','.join('?' * len(faults))})", [*faults]
        by_fault = self._db.execute(f"SELECT fault, COUNT(*) {among} GROUP BY fault", values)
        [(count,)] = self._db.execute(f"SELECT COUNT(DISTINCT doc) {among}", values)
        first = self._db.execute(f"SELECT DISTINCT doc {among} LIMIT {MOST_NAMED}", values)
        names = some(sorted(doc for (doc,) in first), count)
        return Tally(dict(by_fault), f"{counted(count, 'document')} ({names})")


def treat(
    case: Case,
    count: Callable[[], Tally],
    describe: Callable[[Tally], Finding],
    repair: Callable[[], None],
) -> Iterator[Finding]:
    """Report the suspects, as fixed only if none is left after the repair."""
    if (before := count()).total:
        yield from case.mend(describe(before).check, repair)
        yield describe(after) if (after := count()).total else repaired(describe(before))


CHECKS: Final = ("orphans", "acl_copies")
ORPHANS: Final = {
    Fault.UNRECORDED: "without a record",
    Fault.UNCOMMITTED: "of a write that was not committed",
    Fault.DEAD: "of a replaced or deleted text",
}
MAY_COMMIT: Final = (Fault.UNRECORDED, Fault.UNCOMMITTED)
MOMENT: Final = 2.0
# Longer than a writer usually takes to encode the passages of its next request.
PAUSE: Final = 10.0
MOST_PAUSES: Final = 6
MOST_LEFT_BY_A_KILL: Final = 20_000
CREATED_TOGETHER: Final = 2.0


def orphans(case: Case) -> Iterator[Finding]:
    yield from _examine(case, case.layout)
    for spare in case.spares:
        for finding in case.attempt(CHECKS, _examine(case, spare)):
            if finding.level != "ok":
                yield replace(finding, found=f"In the spare index {spare.index}: {finding.found}")


def _examine(case: Case, layout: Layout) -> Iterator[Finding]:
    with closing(Suspects()) as suspects:
        seen = 0
        for pairs in scan_copies(case.cluster, layout):
            seen += len(pairs)
            suspects.add(_faulty(pairs))
            case.progress(f"Compared {seen:,} passages with their records")
        _look_again(case, layout, suspects)
        among = f"among {counted(seen, 'passage')}"
        problems = list(_orphans(case, layout, suspects, seen))
        yield from problems or [Finding("orphans", "ok", f"No orphans {among}.")]
        problems = list(_acl_copies(case, layout, suspects))
        yield from problems or [Finding("acl_copies", "ok", f"No stale copy of an ACL {among}.")]


def _orphans(case: Case, layout: Layout, suspects: Suspects, seen: int) -> Iterator[Finding]:
    faults = {*ORPHANS}
    if _records_seem_lost(case, layout, unrecorded := suspects.tally([Fault.UNRECORDED]), seen):
        faults.remove(Fault.UNRECORDED)
        yield _lost_records(unrecorded)
    mend = partial(_repair, case, layout, suspects, faults)
    yield from treat(case, partial(suspects.tally, faults), _orphaned, mend)


def _acl_copies(case: Case, layout: Layout, suspects: Suspects) -> Iterator[Finding]:
    if (later := suspects.tally([Fault.LATER_ACL])).total:
        yield _later_acls(later)
    faults, describe = [Fault.STALE_ACL], partial(_stale, serving=layout == case.layout)
    mend = partial(_repair, case, layout, suspects, faults)
    yield from treat(case, partial(suspects.tally, faults), describe, mend)


def _faulty(pairs: Sequence[Pair]) -> Iterator[Suspect]:
    for copy, record in pairs:
        if fault := copy.fault(record):
            yield copy.address, copy.doc_id, fault


def _look_again(case: Case, layout: Layout, suspects: Suspects) -> None:
    """Clear the passages that a running writer was about to commit or tidy."""
    for _ in range(MOST_PAUSES if suspects.tally([*Fault]).total else 0):
        case.progress("Waiting to see whether a writer is at work")
        before = read_checkpoints(case.cluster, layout.index)
        time.sleep(PAUSE if suspects.tally(MAY_COMMIT).total else MOMENT)
        for addresses in suspects.pages():
            suspects.replace(addresses, _faulty(read_copies(case.cluster, layout, addresses)))
        if not suspects.tally(MAY_COMMIT).total:
            return
        if read_checkpoints(case.cluster, layout.index) == before:
            return


def _repair(case: Case, layout: Layout, suspects: Suspects, faults: Collection[Fault]) -> None:
    done = 0
    for addresses in suspects.pages():
        pairs = read_copies(case.cluster, layout, addresses)
        if chosen := [(copy, record) for copy, record in pairs if copy.fault(record) in faults]:
            repair(case.cluster, case.layout, layout, chosen)
            pairs = read_copies(case.cluster, layout, addresses)
            done += len(chosen)
            case.progress(f"Repairing passages: {done:,} so far")
        suspects.replace(addresses, _faulty(pairs))


def _records_seem_lost(case: Case, layout: Layout, unrecorded: Tally, seen: int) -> bool:
    """An ingest recreates a deleted records index, empty, and then every passage is an orphan."""
    if 2 * unrecorded.total <= seen:
        return False
    passages, records = (
        int(read_settings(case.cluster, index)["index.creation_date"]) / 1000
        for index in (layout.index, layout.records)
    )
    return unrecorded.total > MOST_LEFT_BY_A_KILL or records - passages > CREATED_TOGETHER


def _lost_records(tally: Tally) -> Finding:
    return Finding(
        "orphans",
        "error",
        f"Most passages have no record, so the records seem to have been lost: {tally.total:,} "
        f"of {tally.documents}.",
        "Restore the records index from a snapshot, or ingest or `sync --full` again. "
        "`doctor --fix` leaves these passages alone.",
    )


def _orphaned(tally: Tally) -> Finding:
    counts = tally.by_fault
    parts = [f"{counts[fault]:,} {text}" for fault, text in ORPHANS.items() if fault in counts]
    return Finding(
        "orphans",
        "warning",
        f"{counted(tally.total, 'orphaned passage')} of {tally.documents}: {', '.join(parts)}.",
        "They are never served, but keep their text and slow searches. "
        "`doctor --fix` removes them, once their documents lack no passages.",
    )


def _stale(tally: Tally, *, serving: bool) -> Finding:
    return Finding(
        "acl_copies",
        "error" if serving else "warning",
        f"A stale copy of the ACL is on {counted(tally.total, 'passage')} of {tally.documents}.",
        "Nothing leaks, but people who may see them may not find them. "
        "`doctor --fix` copies the record's ACL.",
    )


def _later_acls(tally: Tally) -> Finding:
    return Finding(
        "acl_copies",
        "error",
        f"The passages of {tally.documents} have a later ACL than their records, as after "
        "restoring older records.",
        "Copying the record's could undo a revocation. Delete these documents and store them "
        "again.",
    )


# ~ Whether the serving index, and each spare one, has the passages of every document.


MISSING: Final = "missing"


def missing_passages(case: Case) -> Iterator[Finding]:
    with closing(Suspects()) as suspects:
        seen = 0
        for records, seen in _live(case):
            suspects.add(_lacking(case, case.layout, records))
            case.progress(f"Looked for the passages of {seen:,} documents")
        count = partial(suspects.tally, [MISSING])
        if count().total:
            # A document that was being replaced, or copied after a swap, is whole by then.
            time.sleep(MOMENT)
            _review(case, suspects, copy=False)
        copy = partial(_review, case, suspects, copy=True)
        problems = list(treat(case, count, partial(_missing, case), copy))
    found = f"No passage is missing from {counted(seen, 'document')}."
    yield from problems or [Finding("missing_passages", "ok", found)]


def _live(case: Case) -> Iterator[tuple[list[Record], int]]:
    """Pages of records, each with how many there have been so far."""
    seen = 0
    for page in scan_records(case.cluster, case.layout):
        live = [record for record in page if not record.deleted]
        seen += len(live)
        yield live, seen


def _lacking(case: Case, layout: Layout, records: Collection[Record]) -> list[Suspect]:
    held = complete_documents(case.cluster, layout, records)
    return [
        (r.doc_id, r.doc_id, MISSING) for r in records if not r.deleted and r.doc_id not in held
    ]


def _review(case: Case, suspects: Suspects, *, copy: bool) -> None:
    for doc_ids in suspects.pages():
        if copy and case.spares:
            case.progress("Copying missing passages from a spare index")
            records = read_records(case.cluster, case.layout, doc_ids).values()
            copy_missing(case.cluster, case.layout, records, case.tools_for)
        records = read_records(case.cluster, case.layout, doc_ids).values()
        suspects.replace(doc_ids, _lacking(case, case.layout, records))


def _missing(case: Case, tally: Tally) -> Finding:
    remedy = "Run `sync --full`." if case.layout.source else "Ingest these documents again."
    if case.spares:
        remedy = f"`doctor --fix` copies those that a spare index has. For the rest: {remedy}"
    found = f"Passages are missing from {tally.documents}."
    return Finding("missing_passages", "error", found, remedy)


def reindex(case: Case) -> Iterator[Finding]:
    for spare in case.spares:
        yield from case.attempt(["reindex"], _spare(case, spare))
    if not case.spares:
        yield Finding("reindex", "ok", "No reindex is under way, and no rollback index is kept.")


def _spare(case: Case, spare: Layout) -> Iterator[Finding]:
    size = read_size(case.cluster, spare.index)
    named = f"{spare.index} ({counted(size.documents, 'passage')}, {in_bytes(size.disk)})"
    discard = "`reindex --discard` frees the space."
    if spare.index == case.layout.replaces:
        yield Finding("reindex", "ok", f"{named} is kept for a rollback.", discard)
        return
    lacking = seen = 0
    for records, seen in _live(case):
        lacking += len(_lacking(case, spare, records))
        case.progress(f"Looked for {seen:,} documents in {spare.index}")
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


# ~ Whether the stored vectors are the encoder's, and the graph finds them.


ENCODED: Final = 8
# Export bounds int8's drift on its own test sentences, and other texts may drift further.
TOLERANCE: Final = 5 * MAX_DRIFT["encoder"]
K: Final = 10
# Below the 0.99 that the index is built for, as a small sample is noisy.
LEAST_RECALL: Final = 0.97
RECALL_SECONDS: Final = 60
MOST_SCORED: Final = 1_000_000


def encoder(case: Case) -> Iterator[Finding]:
    built_by = case.layout.encoder
    try:
        case.layout.check_encoder(case.tools_for(case.layout).encoder.identity)
    except (IncompatibleIndexError, ModelError) as error:
        found = "The encoder that built the index is not the one at hand."
        yield Finding("encoder", "error", found, str(error))
    else:
        found = f"{built_by.name} has the index's fingerprint, {built_by.fingerprint[:16]}."
        yield Finding("encoder", "ok", found)


def vectors(case: Case) -> Iterator[Finding]:
    if lost := take_census(case.cluster, case.layout).without_vector:
        found = f"The vector is missing from {counted(lost, 'passage')}."
        yield Finding("vectors", "error", found, REBUILD)
    if not (samples := case.samples[:ENCODED]):
        yield Finding("vectors", "not_checked", "There is no stored vector to sample.")
        return
    texts = [(each.context, each.text) for each in samples]
    fresh = case.tools_for(case.layout).encoder.encode_passages(texts)
    stored = np.array([each.vector for each in samples], np.float32)
    # For unit vectors this is 1 - cosine. It also sees a change of length, as the scores would.
    drifts = ((fresh - stored) ** 2).sum(1) / (2 * (fresh**2).sum(1)).clip(1e-12)
    wrong = [each for each, drift in zip(samples, drifts, strict=True) if drift > TOLERANCE]
    sampled = f"{counted(samples, 'sampled vector')} (largest drift {drifts.max():.4f})"
    if wrong:
        names = some(sorted({repr(each.doc_id) for each in wrong}))
        yield Finding(
            "vectors",
            "error",
            f"A fresh encoding differs from {len(wrong)} of {sampled}, in {names}.",
            f"They were imported from another encoder, or edited. {REBUILD}",
        )
    elif not lost:
        yield Finding("vectors", "ok", f"A fresh encoding agrees with {sampled}.")


def recall(case: Case) -> Iterator[Finding]:
    census = take_census(case.cluster, case.layout)
    readers = [who for each in case.samples if each.acl and (who := _admitted_by(each.acl))]
    # A reader's own passages would be the easy case: the filter would agree with the query.
    random.shuffle(readers)
    found = wanted = asked = 0
    deadline = time.monotonic() + RECALL_SECONDS
    for query, reader in zip(case.samples, readers, strict=False):
        # An exact search scores every visible passage. Each shard has a graph of its own.
        shard = random.randrange(census.shards) if census.passages > MOST_SCORED else None
        hits, best = compare_searches(case.cluster, case.layout, query, reader, K, shard)
        found, wanted, asked = found + hits, wanted + best, asked + bool(best)
        case.progress(f"Measuring recall: {asked} of {len(readers)} queries")
        if time.monotonic() > deadline:
            break
    if not wanted:
        yield Finding("recall", "not_checked", "Too few passages are visible to anyone.")
        return
    text = f"Filtered recall@{K} is {found / wanted:.3f}: {found} of {wanted}, in {asked} searches."
    if found >= LEAST_RECALL * wanted:
        yield Finding("recall", "ok", text)
    else:
        remedy = "`reindex` with more shards, or without quantisation, builds better graphs."
        yield Finding("recall", "warning", text, remedy)


def _admitted_by(acl: Acl) -> Principal | None:
    """Someone with just one of the entries that this ACL allows."""
    entries = [*acl.allow, *(["user:doctor"] if acl.public else [])]
    for entry in random.sample(entries, len(entries)):
        kind, _, name = entry.partition(":")
        user, groups = (name, []) if kind == "user" else ("doctor", [name])
        if acl.access(who := Principal(user, groups, acl.tenant)).visible:
            return who
    return None


# ~ Deny entries that were stored as typed. Reads heed them, but the index's exact match does not.


CHECK: Final = "deny_entries"
AS_TYPED: Final = "as typed"
DOUBTFUL: Final = "doubtful"


def deny_entries(case: Case) -> Iterator[Finding]:
    with closing(Suspects()) as suspects:
        for page in scan_records(case.cluster, case.layout):
            suspects.add(_suspects(page))
        count = partial(suspects.tally, [AS_TYPED])
        problems = list(treat(case, count, _as_typed, partial(_rewrite, case, suspects)))
        if (doubtful := suspects.tally([DOUBTFUL])).total:
            found = f"A deny entry that names nobody exactly hides {doubtful.documents} from all."
            remedy = "`acl explain` names it. Mend it where it was written, or use `acl set`."
            problems.append(Finding(CHECK, "error", found, remedy))
    yield from problems or [Finding(CHECK, "ok", "Every deny entry is stored as it is matched.")]


def _as_typed(tally: Tally) -> Finding:
    found = (
        f"A deny entry of {tally.documents} has stray spaces or may be a list. Those whom it "
        "names cannot read them, but their counts include them."
    )
    return Finding(CHECK, "warning", found, "`doctor --fix` adds an entry for each name.")


def _suspects(records: Iterable[Record]) -> Iterator[Suspect]:
    for record in records:
        if isinstance(record.acl, StoredAcl):
            yield record.doc_id, record.doc_id, AS_TYPED if _meant(record) else DOUBTFUL


def _meant(record: Record) -> Acl | None:
    try:
        return record.acl.as_meant() if isinstance(record.acl, StoredAcl) else None
    except InputError:
        return None


def _rewrite(case: Case, suspects: Suspects) -> None:
    cluster, layout = case.cluster, case.layout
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
