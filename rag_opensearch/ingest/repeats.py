"""Keeps only the last row of each id.

Storing them in turn would end the same way. But on every run an earlier row, with its earlier
ACL, would be served until the last one was reached, and for good if the run were killed.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Final

from rag_opensearch.types import Document, Failure, Notify

_MAX_NOTICES: Final = 10


def last_of_each_id(
    preview: Iterable[Document | Failure], items: Iterable[Document | Failure], notify: Notify
) -> Iterator[Document | Failure]:
    """`preview` is a separate reading of the items that can share an id."""
    # Without a name, SQLite spills to a temporary file, so memory does not grow with the ids.
    with closing(sqlite3.connect("", check_same_thread=False)) as index:
        index.execute("CREATE TABLE last (id TEXT PRIMARY KEY, source TEXT) WITHOUT ROWID")
        index.executemany(
            "REPLACE INTO last VALUES (?, ?)",
            (_key(item) for item in preview if isinstance(item, Document)),
        )
        repeats = 0
        for item in items:
            later = None
            if isinstance(item, Document):
                query = "SELECT source FROM last WHERE id = ? AND source != ?"
                later = index.execute(query, _key(item)).fetchone()
            if later is None:
                yield item
            elif (repeats := repeats + 1) <= _MAX_NOTICES:
                notify(f"Passed over {item.source}: {later[0]} has the same id, and replaces it.")
        if repeats > _MAX_NOTICES:
            notify(f"Passed over {repeats:,} rows in all whose id comes again later.")


def _key(document: Document) -> tuple[str, str]:
    # An id or a path may hold a broken character, which SQLite would refuse.
    return ascii(document.id), str(document.source).encode(errors="backslashreplace").decode()
