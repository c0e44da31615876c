"""Turns the rows of a table or JSON file into documents. A row with an unclear ACL is refused."""

import hashlib
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

from rag_opensearch.acl import Acl, lets_in
from rag_opensearch.errors import InputError, check_text
from rag_opensearch.formats.acl_fields import (
    FALSE,
    TRUE,
    acl_from_json,
    check_value,
    inherit,
    narrowed,
    refuse_keys,
    split_names,
)
from rag_opensearch.formats.jsonl import describe, fold_keys, leaves, read_id
from rag_opensearch.formats.options import Columns, fold
from rag_opensearch.formats.parsed import Entry, Notice, Row
from rag_opensearch.formats.text import guess_notice, refuse_guessed
from rag_opensearch.links import read_date, web_link
from rag_opensearch.store.records import absolute_path, path_text
from rag_opensearch.types import Document, Failure, Filing, Notify, escaped

_PREFIXED: Final = re.compile(r"(user|group):\s*(.*)", re.IGNORECASE | re.DOTALL)
# A wildcard, or a whole number that an export wrote as a fraction, would deny nobody.
_MATCHES_NOBODY: Final = re.compile(r"\*|\d+\.0+")

_MAX_NOTICES: Final = 10

Item = Document | Failure

_ROW_KEYS = ("id", "text", "title", "metadata", "acl")


def documents_from_rows(
    path: Path,
    rows: Iterable[Entry],
    shared: Acl | None,
    columns: Columns,
    notify: Notify,
    filing: Filing,
) -> Iterator[Document | Failure]:
    file, empty, told = Path(filing.file), True, False
    unfilled = [*columns.metadata, *filter(None, [columns.title, columns.url, columns.updated])]
    stated, guess = LinksAndDates(columns), None
    for row in rows:
        if isinstance(row, Notice):
            notify(f"{path}: {row.message}")
            continue
        empty = False
        if isinstance(row, Failure):
            yield row
            continue
        if row.guess and not guess:
            notify(f"{path}: {guess_notice(guess := row.guess)}")
        # To name a link or a date changes nothing else about rows that are documents already.
        chosen = bool(columns.shaping or (columns.named and not _is_document(row)))
        try:
            if chosen:
                document = _document_from_columns(file, row, columns, shared)
            else:
                document = document_from_row(row, shared)
        except InputError as error:
            yield refused_row(row, columns, error)
            continue
        if not told and (remark := _closed_remark(document) if chosen else _metadata_remark(row)):
            told = True
            notify(f"{row.source}: {remark}")
        document = stated.added(document, row)
        own = {columns.title: document.title, columns.url: document.url}
        filled = [*document.metadata, *(name for name, value in own.items() if value)]
        filled += [columns.updated] * bool(document.updated)
        unfilled = [name for name in unfilled if name not in filled]
        yield filed_row(document, row, columns, filing)
    for notice in stated.notices:
        notify(notice)
    if empty:
        yield Emptied(str(path), "The file has no rows. Check what wrote it, or leave it out.")
    elif unfilled:
        notify(f"{path}: no stored row has a value for {unfilled[0]!r}.")


def document_from_row(row: Row, shared: Acl | None) -> Document:
    """Make a document of a row's `id`, `text` and `acl`. `shared` is the whole run's ACL."""
    fields = fold_keys(row.fields, _ROW_KEYS)
    for key in ("id", "text"):
        if key not in fields:
            raise InputError(f"The row has no `{key}`; its keys are {describe([*fields])}. Add it.")
    title = "" if fields.get("title") is None else fields["title"]
    check_text(title, "`title`")
    check_text(fields["text"], "`text`")
    refuse_guessed(fields.get("acl"), row)
    return Document(
        id=read_id(fields["id"], "`id`"),
        text=fields["text"],
        title=title,
        metadata=_json_metadata(fields),
        acl=narrowed(acl_from_json(fields["acl"]), shared) if "acl" in fields else inherit(shared),
        source=row.source,
    )


def filed_row(document: Document, row: Row, columns: Columns, filing: Filing) -> Document:
    assert document.acl is not None
    noted = replace(
        filing,
        acl=document.acl,
        own_acl=bool(columns.grants) or any(fold(key) == "acl" for key in row.fields),
        grant_columns=tuple(sorted(map(fold, columns.grants))),
        deny_columns=tuple(sorted(map(fold, columns.denials))),
        digest=digest(document.text) if document.id.startswith(f"{filing.file}#") else "",
    )
    return replace(document, filing=noted)


def refused_row(row: Row, columns: Columns, error: InputError) -> Failure:
    with suppress(InputError):
        doc_id = read_id(_Fields(row, columns).value(columns.id or "id"), "The id")
        return _RefusedRow(row.source, str(error), doc_id, not row.guess or doc_id.isascii())
    return Failure(row.source, str(error))


class LinksAndDates:
    """Gives documents the link and the date of their rows. A bad value costs only itself."""

    def __init__(self, columns: Columns | None = None) -> None:
        self._names = (columns and columns.url) or "url", (columns and columns.updated) or "updated"
        self._first: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def added(self, document: Document, row: Row) -> Document:
        address, day = (_value_at(row.fields, name) for name in self._names)
        if not (url := web_link(address)) and address:
            # The value is not quoted, as it may hold a password.
            self._note("link", row, f"{self._names[0]!r} is not an http or https address.")
        try:
            updated = read_date(day)
        except InputError as error:
            updated = None
            self._note("date", row, str(error))
        return replace(document, url=url, updated=updated) if url or updated else document

    @property
    def notices(self) -> list[str]:
        return [
            f"{first} Rows stored without their {what}: {self._counts[what]:,}."
            for what, first in self._first.items()
        ]

    def _note(self, what: str, row: Row, cause: str) -> None:
        self._first.setdefault(what, f"{row.source}: {cause}")
        self._counts[what] += 1


class Emptied(Failure):
    """The file was read, and has nothing in it."""


class RowIds:
    """The ids that each file of a run gives, so that only the last row of each is stored.

    Storing them in turn would end the same way. But an earlier row, with its earlier ACL, would be
    served until the last was reached, and for good if the run were killed. `shared_ids` lets a
    later file's row replace an earlier file's, which is otherwise refused.
    """

    def __init__(self, shared_ids: bool = False) -> None:
        # Without a name, SQLite spills to a temporary file, so memory does not grow with the ids.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE rows (id, file, source, tenant, handled, UNIQUE (id, file))")
        self._shared_ids = shared_ids
        self._read: set[Path] = set()
        self._faulty: set[Path] = set()

    def close(self) -> None:
        self._db.close()

    def preview(self, file: Path, items: Iterable[Item]) -> None:
        for item in items:
            self._note(file, item)
        self._read.add(file)

    def last(self, file: Path, items: Iterable[Item], notify: Notify) -> Iterator[Item]:
        """Yield the items that no later row replaces."""
        previewed, repeats = file in self._read, 0
        for item in items:
            if not previewed or isinstance(item, Failure):
                self._note(file, item, previewed)
            if isinstance(item, Failure):
                yield Failure(item.source, item.message)
            elif (later := self._later(file, item)) is None:
                yield item
            elif (repeats := repeats + 1) <= _MAX_NOTICES:
                notify(
                    escaped(f"Passed over {item.source}: {later} has the same id, and replaces it.")
                )
        if repeats > _MAX_NOTICES:
            notify(escaped(f"Passed over {repeats:,} rows of {file} whose id comes again later."))
        self._read.add(file)

    def _note(self, file: Path, item: Item, previewed: bool = False) -> None:
        if isinstance(item, _RefusedRow) and not item.is_sure:
            self._faulty.add(file)
        if not isinstance(item, Document | _RefusedRow | Emptied):
            self._faulty.add(file)
        elif not (isinstance(item, Emptied) or previewed):
            row = *_key(item.id, file), path_text(item.source), _tenant_of_row(item)
            self._db.execute("REPLACE INTO rows VALUES (?, ?, ?, ?, 0)", row)

    def _later(self, file: Path, document: Document) -> str | None:
        query = "SELECT source, tenant FROM rows WHERE id = ? AND (file = ? OR ?) ORDER BY -rowid"
        key = *_key(document.id, file), self._shared_ids
        source, tenant = self._db.execute(query, key).fetchone() or (None, None)
        # Another tenant's row replaces nothing: the guard refuses it.
        rival = tenant is not None and tenant != _tenant_of_row(document)
        return None if rival or source == path_text(document.source) else source

    def note_handled(self, documents: Iterable[Document]) -> None:
        """Note that the store has dealt with these."""
        keys = (_key(each.id, Path(each.filing.file)) for each in documents if each.filing)
        self._db.executemany("UPDATE rows SET handled = 1 WHERE id = ? AND file = ?", keys)

    def was_handled(self, doc_id: str, file: Path) -> bool:
        return self._handled(doc_id, file) == (1,)

    def lacks(self, doc_id: str, file: Path) -> bool:
        """True if it is certain that the file no longer has this id."""
        whole = file in self._read and file not in self._faulty
        return whole and self._handled(doc_id, file) is None

    def _handled(self, doc_id: str, file: Path) -> object:
        query = "SELECT handled FROM rows WHERE id = ? AND file = ?"
        return self._db.execute(query, _key(doc_id, file)).fetchone()


def filing_of(file: Path, root: Path, shared: Acl | None) -> Filing:
    """Note where a document came from. `file` is absolute, and `root` as it was named."""
    named = path_text(absolute_path(root))
    acl, folder = shared or Acl(), inode(file.parent)
    return Filing(path_text(file), acl, acl, named, options=digest(repr(shared)), folder=folder)


def inode(folder: Path) -> str:
    try:
        status = folder.stat()
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}"


def digest(text: str) -> str:
    return hashlib.sha256(text.strip().encode(errors="replace")).hexdigest()[:20]


class _Fields:
    """A row's values by folded name. `a.b` names a key inside an object."""

    def __init__(self, row: Row, columns: Columns) -> None:
        self._named = {fold(name) for name in columns.named}
        self._found: dict[str, list[tuple[str, Any]]] = {}
        for name, value in self._opened(row.fields, ""):
            self._found.setdefault(fold(name), []).append((name, value))
        self._unread = set(self._found) - self._named

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._found

    def default(self, name: str) -> str | None:
        """`name`, if the row has it and no option gives it another meaning."""
        return name if name in self._unread else None

    def pair(self, name: str) -> tuple[str, Any]:
        """The name as the row spells it, and its value."""
        found = self._found.get(fold(name), [])
        if not found:
            raise InputError(
                f"The row has no {name!r}; its keys are {describe([*self._found])}. "
                "Add it, even if it is empty."
            )
        if len(found) > 1:
            raise InputError(f"The key {name!r} appears twice. Keep one.")
        self._unread.discard(fold(name))
        return found[0]

    def value(self, name: str) -> Any:
        return self.pair(name)[1]

    def others(self) -> list[tuple[str, Any]]:
        return [
            pair for name, found in self._found.items() if name in self._unread for pair in found
        ]

    def _opened(self, fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in fields.items():
            inner = f"{prefix}{key}."
            if isinstance(value, dict) and any(n.startswith(fold(inner)) for n in self._named):
                yield from self._opened(value, inner)
            else:
                yield prefix + key, value


def _document_from_columns(file: Path, row: Row, columns: Columns, shared: Acl | None) -> Document:
    """Make a document of the named columns. `file` is absolute; `shared` is the run's ACL."""
    fields = _Fields(row, columns)
    doc_id, acl = _id(file, row, fields, columns), _acl(fields, columns, shared, row)
    title = columns.title or fields.default("title")
    heading = _said(row.shown.get(*fields.pair(title))) if title and title in fields else ""
    metadata = _metadata(fields, columns)
    texts = columns.text or filter(None, [fields.default("text")])
    chosen = [fields.pair(name) for name in texts]
    if not row.of_table:
        refuse_keys(dict(fields.others()))
    shown = [(name, row.shown.get(name, value)) for name, value in chosen or fields.others()]
    if not (text := _text(shown, bare=len(chosen) == 1)):
        raise InputError("The row has no text. Fill it in, or name another --text-column.")
    places = (row.place,) if row.place else ()
    return Document(doc_id, text, heading, metadata, acl, row.source, places=places)


def _is_document(row: Row) -> bool:
    return not row.of_table and {"id", "text"} <= {*map(fold, row.fields)}


def _value_at(fields: Mapping[str, Any], name: str) -> Any:
    """The value of a key in any letter case, or None. `a.b` names a key inside an object."""
    name = fold(name)
    for key, value in fields.items():
        if (folded := fold(key)) == name:
            return value
        if isinstance(value, dict) and name.startswith(f"{folded}."):
            return _value_at(value, name.removeprefix(f"{folded}."))
    return None


def _id(file: Path, row: Row, fields: _Fields, columns: Columns) -> str:
    if name := columns.id or fields.default("id"):
        if (value := fields.value(name)) in ("", None):
            raise InputError(f"The row's {name!r} is empty. Give it an id.")
        check_value(doc_id := read_id(value, repr(name)), repr(name))
        return doc_id
    if columns.permissions or "acl" in fields or row.place is None:
        raise InputError(
            "A row with its own permissions needs an id, so that a change to them reaches the "
            "stored document. Pass --id-column."
        )
    return f"{file}#{row.place.sheet + ':' if row.place.sheet else ''}{row.place.row}"


def _text(chosen: Sequence[tuple[str, Any]], bare: bool) -> str:
    if bare and isinstance(text := chosen[0][1], str):
        return text if text.strip() else ""
    return "\n\n".join(f"{path}: {said}" for path, said in leaves(dict(chosen)))


def _said(value: object) -> str:
    return " ".join(" ".join(said for _, said in leaves(value)).split())


def _metadata(fields: _Fields, columns: Columns) -> dict[str, Any]:
    """Collect the metadata. Keys are spelt as in the options, so one filter serves every file."""
    named = {name: fields.value(name) for name in columns.metadata if name in fields}
    own = fields.value("metadata") if fields.default("metadata") else None
    joined = (own if isinstance(own, dict) else {"metadata": own}) | named
    return {name: value for name, value in joined.items() if value not in ("", None)}


def _acl(fields: _Fields, columns: Columns, shared: Acl | None, row: Row) -> Acl:
    refuse_guessed([fields.value(column) for column in columns.permissions], row)
    if fields.default("acl") and not columns.grants:
        refuse_guessed(stated := fields.value("acl"), row)
        own = acl_from_json(stated)
    elif columns.grants:
        allow = _entries(fields, columns.allow_users, columns.allow_groups)
        own = Acl(allow, public=columns.public is not None and _is_public(fields, columns.public))
    else:
        own = replace(inherit(shared), tenant=None)
    for column in columns.denials:
        if fields.value(column) is None:
            raise InputError(f"{column!r} is null, as a lost value is. Write [] to deny nobody.")
    deny = _entries(fields, columns.deny_users, columns.deny_groups, denying=True)
    tenant = None if columns.tenant is None else _tenant(fields, columns.tenant)
    return narrowed(narrowed(own, Acl(deny=deny, tenant=tenant)), shared)


def _entries(
    fields: _Fields, users: Sequence[str], groups: Sequence[str], denying: bool = False
) -> list[str]:
    entries = []
    for kind, named in (("user", users), ("group", groups)):
        for column in named:
            for name in split_names(fields.value(column), repr(column), denying):
                written = _PREFIXED.fullmatch(name)
                if _MATCHES_NOBODY.fullmatch(written[2] if written else name):
                    raise InputError(f"{column!r} holds {name!r}. Write each exact name.")
                entries.append(
                    f"{written[1].lower()}:{written[2]}" if written else f"{kind}:{name}"
                )
    return entries


def _is_public(fields: _Fields, column: str) -> bool:
    value = fields.value(column)
    if (said := "" if value is None else fold(str(value))) not in (*TRUE, *FALSE, ""):
        raise InputError(f"{column!r} must be true, false, yes, no, 1 or 0, not {describe(value)}.")
    return said in TRUE


def _tenant(fields: _Fields, column: str) -> str:
    names = split_names(fields.value(column), repr(column))
    if len(names) != 1:
        raise InputError(f"{column!r} must name one tenant, not {len(names)}. Mend the row.")
    return names[0]


@dataclass(frozen=True)
class _RefusedRow(Failure):
    """A bad row with an id. It may be a revocation, so no earlier row stands in for it."""

    id: str
    is_sure: bool
    """False if the id may be misread, so that its stored document would seem to be gone."""


def _key(doc_id: str, file: Path) -> tuple[str, str]:
    # An id or a path may hold a broken character, which SQLite would refuse.
    return ascii(doc_id), path_text(file)


def _tenant_of_row(item: Document | _RefusedRow) -> str | None:
    return ascii(item.acl and item.acl.tenant) if isinstance(item, Document) else None


def _closed_remark(document: Document) -> str | None:
    if lets_in(document.acl):
        return None
    return "a row that lets nobody in, as this one, is stored where nobody can see it."


def _metadata_remark(row: Row) -> str | None:
    others = [key for key in row.fields if fold(key) not in (*_ROW_KEYS, "url", "updated")]
    return f"other keys, such as {others[0]!r}, are stored as metadata." if others else None


def _json_metadata(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`metadata`, joined by the row's other keys so that none is lost."""
    metadata = {} if fields.get("metadata") is None else fields["metadata"]
    if not isinstance(metadata, dict):
        raise InputError(f"`metadata` must be an object, not {describe(metadata)}.")
    others = {key: value for key, value in fields.items() if key not in _ROW_KEYS}
    refuse_keys(others, "State it in `acl`, or move it into `metadata` if it is only data.")
    for key in others:
        if key in metadata:
            raise InputError(f"The key {key!r} is both in `metadata` and beside it. Keep one.")
    return metadata | others
