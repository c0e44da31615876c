"""Passages that disagree with their records: orphans, and stale copies of an ACL."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Final

from rag_opensearch.operations.doctor.case import Case
from rag_opensearch.operations.doctor.findings import Finding, counted
from rag_opensearch.operations.doctor.suspects import Suspect, Suspects, Tally, treat
from rag_opensearch.store import Layout
from rag_opensearch.store.diagnostics.copies import Fault, Pair, read_copies, scan_copies
from rag_opensearch.store.diagnostics.indices import read_settings
from rag_opensearch.store.diagnostics.repairs import repair
from rag_opensearch.store.shards import read_checkpoints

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
