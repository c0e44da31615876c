"""The documents of a file that has one in each row."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.chosen import document_from_columns
from rag_opensearch.ingest.columns import Columns
from rag_opensearch.ingest.jsonl import Entry, Notice, Row
from rag_opensearch.ingest.refused import OnRefusal, refused_row
from rag_opensearch.ingest.rows import ROW_KEYS, document_from_row
from rag_opensearch.types import Acl, Document, Failure, Notify


def documents_from_rows(
    path: Path,
    rows: Iterable[Entry],
    shared: Acl | None,
    columns: Columns,
    notify: Notify,
    on_refusal: OnRefusal,
) -> Iterator[Document | Failure]:
    file, chosen = path.parent.resolve() / path.name, bool(columns.named)
    empty, told = True, False
    unfilled = [*columns.metadata, *filter(None, [columns.title])]
    for row in rows:
        if isinstance(row, Notice):
            notify(f"{path}: {row.message}")
            continue
        empty = False
        if isinstance(row, Failure):
            yield row
            continue
        try:
            if chosen:
                document = document_from_columns(file, row, columns, shared)
            else:
                document = document_from_row(row, shared)
        except InputError as error:
            if refused := refused_row(row, columns):
                on_refusal(refused)
            yield Failure(row.source, str(error))
            continue
        if not told and (remark := _unseen(document) if chosen else _other_keys(row)):
            told = True
            notify(f"{row.source}: {remark}")
        filled = [*document.metadata, columns.title if document.title else None]
        unfilled = [name for name in unfilled if name not in filled]
        yield document
    if empty:
        yield Failure(str(path), "The file has no rows. Check what wrote it, or leave it out.")
    elif unfilled:
        notify(f"{path}: no stored row has a value for {unfilled[0]!r}.")


def _unseen(document: Document) -> str | None:
    if document.acl and (document.acl.public or document.acl.allow):
        return None
    return "a row that lets nobody in, as this one, is stored where nobody can see it."


def _other_keys(row: Row) -> str | None:
    others = [key for key in row.fields if key.strip().lower() not in ROW_KEYS]
    return f"other keys, such as {others[0]!r}, are stored as metadata." if others else None
