"""A list of passages or documents to look at again, too long for memory."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Final

from rag_opensearch.operations.doctor.case import Case, repaired
from rag_opensearch.operations.doctor.findings import MOST_NAMED, Finding, counted, some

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
