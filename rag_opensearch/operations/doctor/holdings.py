"""Whether the serving index, and each spare one, has the passages of every document."""

import time
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import partial
from typing import Final

from rag_opensearch.ingest.copying import copy_missing
from rag_opensearch.operations.doctor import orphans
from rag_opensearch.operations.doctor.case import Case
from rag_opensearch.operations.doctor.findings import Finding, counted, in_bytes
from rag_opensearch.operations.doctor.suspects import Suspect, Suspects, Tally, treat
from rag_opensearch.store import Layout
from rag_opensearch.store.diagnostics.indices import read_size
from rag_opensearch.store.holdings import whole
from rag_opensearch.store.records import Record, read_records
from rag_opensearch.store.shards import scan_records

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
            time.sleep(orphans.MOMENT)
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
    held = whole(case.cluster, layout, records)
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
