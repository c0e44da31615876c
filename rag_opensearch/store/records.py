"""One record per document: the authority on its ACL and on which passages are current."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal

from rag_opensearch.acl import Acl
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout, missing_index
from rag_opensearch.store.migration import fit_record, migrate_record
from rag_opensearch.store.permissions import Query, acl_source, any_of, parse_acl
from rag_opensearch.store.reads import (
    PAGE,
    Checkpoints,
    error_types,
    every_hit,
    incomplete,
    read_changes,
    read_together,
    search_whole,
)
from rag_opensearch.store.security import check_account
from rag_opensearch.types import Filing

DELETE: Final = "delete"
Hold = Acl | Literal["delete"]
"""An operator's override of a file's document, which outlasts reruns."""

_STORED: Final = {"term": {"deleted": False}}
HELD: Final = {"exists": {"field": "hold"}}
# The ACL of a pruned document waits for its file to come back, and meanwhile overrules nothing.
OVERRULED: Final = {"bool": {"filter": [HELD, any_of([_STORED, {"term": {"hold": "delete"}}])]}}
# No hidden record has a whole ACL. Only a file's says why, in a field that older indices lack.
HIDDEN: Final = {"exists": {"field": "hidden"}}
HIDDEN_BY_SYNC: Final = {
    "bool": {"filter": _STORED, "must_not": {"exists": {"field": "acl.public"}}}
}


class Hidden(StrEnum):
    """Why a file's document is kept but not served."""

    GONE = "gone"
    EXCLUDED = "excluded"
    UNREADABLE = "unreadable"
    CLOSED = "closed"


@dataclass(frozen=True)
class Origin:
    """The version of a source document that a record was made from."""

    member: str
    """The key of the index that held it."""
    routing: str | None
    term: int
    seq_no: int
    digests: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Of each field's values, where the source's security rules decide."""
    starts: Mapping[str, int] = field(default_factory=dict, compare=False)
    """There too, the offset of each text field."""
    vectors: str = field(default="", compare=False)
    """A hash of the source's own vectors, if they are used."""


@dataclass(frozen=True)
class Record:
    """A document's state. The default is that of an id which was never written."""

    doc_id: str
    revision: str | None = None
    write: str | None = None
    """The token of the write whose passages are current. No token is used twice."""
    generation: int = 0
    acl: Acl | None = None
    acl_version: int = 0
    deleted: bool = True
    passages: int = 0
    """How many it has in the version of the index that it was written to."""
    read_at: tuple[int, int] | None = field(default=None, compare=False)
    """The sequence number and primary term that a change of this record must still find."""
    origin: Origin | None = None
    filing: Filing | None = None
    hold: Hold | None = None
    hidden: Hidden | None = None
    """If set, `acl` is None, which nobody may read."""
    hidden_tenant: str | None = None
    """Its tenant when sync hid it. A file's document keeps that in its filing."""

    @property
    def stamp(self) -> str:
        """The value that a passage carries when it agrees with this record."""
        return f"{self.write}:{self.acl_version}"

    @property
    def vectors(self) -> str:
        return self.origin.vectors if self.origin else ""

    def holds(self, revision: str | None, acl: Acl | None) -> bool:
        return not self.deleted and (self.revision, self.acl) == (revision, acl)

    def with_acl(self, acl: Acl | None) -> "Record":
        tenant = self.acl.tenant if self.acl and not (acl or self.filing) else None
        return replace(self, acl=acl, acl_version=self.acl_version + 1, hidden_tenant=tenant)

    def showing(self, acl: Acl | None) -> "Record":
        """Give it `acl`. The version rises only if that is a change."""
        return self if acl == self.acl else self.with_acl(acl)

    def hiding(self, reason: Hidden) -> "Record":
        """Hide it. `CLOSED` is kept as the reason, as that opens again only on purpose."""
        closed = self.hidden is Hidden.CLOSED
        return replace(self, hidden=self.hidden if closed else reason).showing(None)

    def with_text(self, revision: str, write: str, passages: int, acl: Acl) -> "Record":
        return replace(
            self.with_acl(acl),
            revision=revision,
            write=write,
            generation=self.generation + 1,
            deleted=False,
            passages=passages,
        )

    def tombstone(self) -> "Record":
        """Delete it. A hold stays, in case the file comes back."""
        return Record(
            self.doc_id,
            revision=self.revision or "",
            generation=self.generation + 1,
            acl_version=self.acl_version + 1,
            read_at=self.read_at,
            filing=self.filing if self.hold else None,
            hold=self.hold,
        )


def record_id(doc_id: str) -> str:
    # An `_id` holds 512 bytes at most, and a document's id may be longer.
    return hashlib.sha256(doc_id.encode()).hexdigest()


def read_records(
    cluster: Cluster, layout: Layout, doc_ids: Collection[str], *, primary: bool = False
) -> dict[str, Record]:
    """Read the records in realtime. Refuses an account that may be shown less than all.

    Every replica has the acknowledged changes. Only the `primary` is sure to have those under way.
    Under segment replication OpenSearch sends these reads to primaries; for 2.19.1 that was read
    from its source, and not run.
    """
    if not doc_ids:
        return {}
    get = partial(_get, cluster, layout, primary=primary)
    docs = read_together((cluster, layout, primary), get, [*map(record_id, doc_ids)])
    return {
        id_: parse_record(id_, doc) if doc["found"] else Record(id_)
        for id_, doc in zip(doc_ids, docs, strict=True)
    }


def doc_id_of(cluster: Cluster, layout: Layout, hashed: str) -> str | None:
    """The document id whose `record_id` this is. It checks no permission."""
    [doc] = _get(cluster, layout, [hashed], primary=False)
    return doc["_source"].get("doc_id") if doc["found"] else None


def _get(cluster: Cluster, layout: Layout, ids: list[str], primary: bool) -> list[dict[str, Any]]:
    action, distinct = f"read the records of {layout.name!r}", [*dict.fromkeys(ids)]
    with cluster.translating(action):
        docs: list[dict[str, Any]] = cluster.client.mget(
            body={"ids": distinct},
            index=layout.records,
            realtime=True,
            preference="_primary" if primary else None,
        )["docs"]
    for error in (error_types(doc["error"]) for doc in docs if "error" in doc):
        if "index_not_found_exception" in error:
            raise missing_index(layout.name)
        raise incomplete(action, error)
    check_account(cluster, layout)
    by_id = dict(zip(distinct, docs, strict=True))
    return [by_id[id_] for id_ in ids]


def swap_records(cluster: Cluster, layout: Layout, records: Sequence[Record]) -> list[bulk.Result]:
    """Store each record unless it has changed since it was read, which gives a 409."""
    # Counts search the records, and must agree even if this process dies next.
    operations = (_swap(layout, record) for record in records)
    return bulk.send(cluster, layout.name, layout.records, operations, refresh=True)


def parse_record(doc_id: str, doc: Mapping[str, Any]) -> Record:
    source = migrate_record(doc["_source"])
    deleted = source.get("deleted") is not False
    acl = None if deleted else parse_acl(source.get("acl"))
    return Record(
        doc_id,
        revision=source.get("revision"),
        write=source.get("write"),
        generation=source.get("generation", 0),
        acl=acl,
        acl_version=source.get("acl_version", 0),
        deleted=deleted,
        passages=source.get("passages", 0),
        read_at=(doc["_seq_no"], doc["_primary_term"]),
        origin=Origin(**source["origin"]) if "origin" in source else None,
        filing=_parse_filing(source) if source.get("file") else None,
        hold=_parse_hold(source),
        hidden=Hidden(source["hidden"]) if "hidden" in source else None,
        hidden_tenant=None if acl else (source.get("acl") or {}).get("tenant"),
    )


class RecordFeed:
    """Follows changes to the records. None is ever removed, so deletes show as well."""

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self._cluster, self._layout = cluster, layout
        self._read: Checkpoints = {}

    def changes(self) -> Iterator[list[Record]]:
        """Yield the records changed since the last call: at first, all.

        One that changes meanwhile may be left for the next call.
        """
        for hits in read_changes(self._cluster, self._layout.records, self._read):
            yield [parse_record(hit["_source"]["doc_id"], hit) for hit in hits]
        check_account(self._cluster, self._layout)


def find_records(cluster: Cluster, layout: Layout, query: Query) -> Iterator[Record]:
    """Yield matches by id. The order of changes takes privileges that `rag_sync` lacks."""
    body = {"query": query, "sort": ["doc_id"], "size": PAGE, "seq_no_primary_term": True}
    action = f"read the records of {layout.name!r}"
    for hit in every_hit(cluster, layout.name, layout.records, body, action):
        yield parse_record(hit["_source"]["doc_id"], hit)


def count_records(cluster: Cluster, layout: Layout, query: Query) -> int:
    body = {"query": query, "size": 0, "track_total_hits": True}
    reply = search_whole(cluster, layout.name, layout.records, body, f"count in {layout.name!r}")
    return int(reply["hits"]["total"]["value"])


def under_paths(roots: Collection[Path]) -> Query:
    """Match the stored documents of these files and folders, and of what they once linked to."""
    paths = {path_text(canonical_path(root)) for root in roots}
    folders = (path.rstrip(os.sep) + os.sep for path in paths if not os.path.isfile(path))  # noqa: PTH113
    places: list[Query] = [
        {"terms": {"file": sorted(paths)}},
        {"terms": {"filing.root": [path_text(root) for root in roots]}},
        *({"prefix": {"file": folder}} for folder in folders),
    ]
    return {"bool": {"filter": [_STORED, any_of(places)]}}


def with_digest(digests: Collection[str]) -> Query:
    return {"bool": {"filter": [_STORED, {"terms": {"filing.digest": sorted(digests)}}]}}


def nearest_around(cluster: Cluster, layout: Layout, folder: Path) -> Filing | None:
    """Find the filing of a document near `folder`, from a run over it or a folder above."""
    above = [folder, *folder.parents]
    nearness = [{"prefix": {"file": path_text(each.resolve()) + os.sep}} for each in above]
    query = {
        "filter": [_STORED, {"terms": {"filing.root": [*map(path_text, above)]}}],
        "should": [{"constant_score": {"filter": each}} for each in nearness],
    }
    body = {"query": {"bool": query}, "size": 1, "seq_no_primary_term": True}
    reply = search_whole(cluster, layout.name, layout.records, body, f"read {layout.name!r}")
    return next((parse_record("", hit).filing for hit in reply["hits"]["hits"]), None)


def canonical_path(path: Path) -> Path:
    """Return the one path that names a file, however it was reached."""
    return path.resolve() if os.path.isdir(path) else path.parent.resolve() / path.name  # noqa: PTH112


def absolute_path(path: Path) -> Path:
    """Make a path absolute, keeping its links, but for those before a `..`."""
    parts = path.absolute().parts
    last = max((n + 1 for n, part in enumerate(parts) if part == ".."), default=1)
    return Path(*parts[:last]).resolve().joinpath(*parts[last:])


def path_text(path: object) -> str:
    """Return a path as it is stored. One that is not valid Unicode is refused later, as an id."""
    return str(path).encode(errors="replace").decode()


def _parse_filing(source: Mapping[str, Any]) -> Filing:
    fields = {key: value for key, value in source["filing"].items() if key != "held_acl"}
    fields |= {key: tuple(fields[key]) for key in ("grant_columns", "deny_columns", "exclude")}
    fields |= {key: parse_acl(fields[key]) or Acl() for key in ("acl", "shared")}
    return Filing(source["file"], own_acl=source["own_acl"], stamp=source["file_stamp"], **fields)


def _parse_hold(source: Mapping[str, Any]) -> Hold | None:
    if source.get("hold") == "acl":
        return parse_acl(source["filing"]["held_acl"]) or Acl()
    return DELETE if "hold" in source else None


def _source(record: Record) -> dict[str, Any]:
    source: dict[str, Any] = {
        "doc_id": record.doc_id,
        "revision": record.revision,
        "write": record.write,
        "generation": record.generation,
        "acl": acl_source(record.acl),
        "acl_version": record.acl_version,
        "deleted": record.deleted,
        "passages": record.passages,
    }
    if record.hidden_tenant:
        source["acl"] = {"tenant": record.hidden_tenant}  # An ACL in part lets nobody in.
    if record.origin:
        source["origin"] = {
            k: v for k, v in vars(record.origin).items() if v not in ({}, "") or k == "routing"
        }
    if record.hold == DELETE:
        source["hold"] = DELETE
    if not (filing := record.filing):
        return source
    source |= {"file": filing.file, "file_stamp": filing.stamp, "own_acl": filing.own_acl}
    noted = {k: v for k, v in vars(filing).items() if k not in ("file", "stamp", "own_acl")}
    source["filing"] = noted | {"acl": acl_source(filing.acl), "shared": acl_source(filing.shared)}
    if isinstance(record.hold, Acl):
        source["hold"], source["filing"]["held_acl"] = "acl", acl_source(record.hold)
    return source | ({"hidden": record.hidden} if record.hidden else {})


def _swap(layout: Layout, record: Record) -> bytes:
    source = bulk.compact(fit_record(_source(record), layout.unmapped))
    header = {"_id": record_id(record.doc_id)}
    if record.read_at is None:
        return bulk.operation("create", header, source)
    seq_no, term = record.read_at
    return bulk.operation("index", {**header, "if_seq_no": seq_no, "if_primary_term": term}, source)
