"""What sync has seen in a source, and where the source differs from that. No search reads it.

Every write gives a document a new `_seq_no`, and the ledger has an entry for each that was seen.
So an insert, an edit and a delete all change the set of numbers in some range. Both sides sum a
hash of their numbers by range, and only the ranges whose sums differ are listed. A cursor on
`_seq_no` would not do, as it shows no deletes.
"""

import heapq
import secrets
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from typing import Any, Final, Literal

from rag_opensearch.errors import ClusterError
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.permissions import Query, any_of
from rag_opensearch.store.reads import PAGE, pages, refresh, search_stored
from rag_opensearch.store.records import HIDDEN_BY_SYNC
from rag_opensearch.store.source.documents import Member

_EXAMPLES: Final = 10
_STATE: Final = "state"
_FIELDS: Final = "fields"
_TRUST: Final = "trust"
_REFILL: Final = "refill"
_VECTORS: Final = "vectors"

Note = Literal[
    "without_permissions",
    "without_text",
    "refused",
    "with_comments",
    "with_unknown_entries",
    "without_vector",
]
IndexField = tuple[str, str]
"""An index's identity, and the path of a deny or tenant field."""

MAX_BUCKETS: Final = 4096
_MIN_WIDTH: Final = 16
_FEW: Final = 64
_END: Final = 2**62
_RANGES_PER_QUERY: Final = 256
# 28 bits, so that a double holds the sum of 33 million exactly. A rounded sum only costs a look.
_HASH: Final = (
    "long x = (doc[params.field].value + 1) * 6364136223846793005L; x ^= x >>> 32; "
    "return (x * 6364136223846793005L) >>> 36"
)

Range = tuple[int, int]
"""From the first number up to, and without, the second."""


@dataclass(frozen=True)
class Entry:
    """One version of one source document."""

    shard: str
    seq_no: int
    doc_id: str

    @property
    def version(self) -> tuple[str, int]:
        """Its index's key and its number, as an `Origin` has them."""
        return self.shard.partition(":")[0], self.seq_no


@dataclass(frozen=True)
class Remark:
    """Why a source document is not shown, or not shown as it is."""

    note: Note
    reason: str


@dataclass(frozen=True)
class Summary:
    entries: int
    notes: dict[str, int]
    examples: list[tuple[str, str]]
    """The id and the reason of a few documents that nobody is shown."""
    synced_at: float | None
    hidden: int


@dataclass(frozen=True)
class FieldNotes:
    """What is known of the source's deny and tenant fields."""

    paths: frozenset[str] = frozenset()
    """The fields that it was last seen to have."""
    vouched: frozenset[IndexField] = frozenset()
    """Unmapped, but seen in documents, or said by the operator not to have been renamed."""
    doubted: frozenset[IndexField] = frozenset()

    def applied(self, member: Member) -> Member:
        paths = frozenset(path for identity, path in self.doubted if identity == member.identity)
        return replace(member, doubted=paths)


@dataclass(frozen=True)
class Difference:
    entry: Entry
    in_source: bool
    """False if only the ledger has this version."""


class Ledger:
    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self.cluster, self.alias = cluster, layout.ledger
        self._name, self._records = layout.name, layout.records

    def refresh(self) -> None:
        refresh(self.cluster, self.alias)

    def update(self, seen: Mapping[Entry, Remark | None], gone: Iterable[Entry]) -> None:
        additions = (_put(_id(entry), _stored(entry, remark)) for entry, remark in seen.items())
        self._send([*(_remove(_id(entry)) for entry in gone), *additions])

    def promise(self, doc_ids: Collection[str], token: str | None = None) -> str:
        """Note ids that must be looked at again, should no entry come to stand for them."""
        token = token or secrets.token_hex(12)
        promise = {"kind": "promise", "shard": token, "seq_no": 0, "detail": {"ids": [*doc_ids]}}
        self._send([_put(token, promise) if doc_ids else _remove(token)])
        return token

    def promises(self) -> Iterator[tuple[str, list[str]]]:
        for stored in self._scan({"term": {"kind": "promise"}}, size=4):
            yield stored["shard"], stored["detail"]["ids"]

    def entries_of(self, doc_ids: Collection[str]) -> Iterator[Entry]:
        return self._entries({"terms": {"doc_id": [*doc_ids]}})

    def entries_outside(self, shards: Collection[str]) -> Iterator[Entry]:
        """Yield the entries of indices that the source no longer has."""
        others = {
            "filter": {"term": {"kind": "entry"}},
            "must_not": {"terms": {"shard": [*shards]}},
        }
        return self._entries({"bool": others})

    def mark_synced(self, started: float) -> None:
        self._send([_put(_STATE, {"kind": _STATE, "detail": {"synced_at": started}})])

    def field_notes(self) -> FieldNotes:
        detail = self._read(_FIELDS)
        pairs = (frozenset(map(tuple, detail.get(key, ()))) for key in ("vouched", "doubted"))
        return FieldNotes(frozenset(detail.get("paths", ())), *pairs)

    def note_fields(self, notes: FieldNotes) -> None:
        self._write(_FIELDS, {key: sorted(each) for key, each in vars(notes).items()})

    def is_trusted(self) -> bool:
        """Tell whether the operator said that the ACL fields decide, whatever roles say."""
        return bool(self._read(_TRUST))

    def note_trust(self) -> None:
        self._write(_TRUST, {"acl_fields": True})

    def has_checked_vectors(self) -> bool:
        return bool(self._read(_VECTORS))

    def note_checked_vectors(self) -> None:
        self._write(_VECTORS, {"checked": True})

    def is_refilling(self) -> bool:
        return bool(self._read(_REFILL).get("under_way"))

    def note_refilling(self, under_way: bool) -> None:
        self._write(_REFILL, {"under_way": under_way})

    def replaced_entries(self, members: Sequence[Member]) -> int:
        """Count the entries if none is of these indices. Otherwise return 0."""
        theirs = any_of([{"prefix": {"shard": member.identity}} for member in members])
        if self._count(self.alias, theirs):
            return 0
        return self._count(self.alias, {"term": {"kind": "entry"}})

    def summary(self) -> Summary:
        self.refresh()
        first = {"top_hits": {"size": _EXAMPLES, "sort": ["doc_id"]}}
        aggs = {
            "entries": {"filter": {"term": {"kind": "entry"}}},
            "notes": {"terms": {"field": "note"}, "aggs": {"first": first}},
        }
        body = {"size": 1, "post_filter": {"term": {"kind": _STATE}}, "aggs": aggs}
        reply = search_stored(self.cluster, self.alias, body)
        notes = reply["aggregations"]["notes"]["buckets"]
        shown = ("with_", "without_vector")
        unseen = (note for note in notes if not note["key"].startswith(shown))
        examples = (hit["_source"] for note in unseen for hit in note["first"]["hits"]["hits"])
        states = (hit["_source"]["detail"]["synced_at"] for hit in reply["hits"]["hits"])
        return Summary(
            reply["aggregations"]["entries"]["doc_count"],
            {note["key"]: note["doc_count"] for note in notes},
            [(each["doc_id"], each["detail"]["reason"]) for each in examples],
            next(states, None),
            self._count(self._records, HIDDEN_BY_SYNC),
        )

    def _count(self, alias: str, query: Query) -> int:
        body = {"query": query, "size": 0, "track_total_hits": True}
        return int(search_stored(self.cluster, alias, body)["hits"]["total"]["value"])

    def _read(self, kind: str) -> dict[str, Any]:
        self.refresh()
        return next((each["detail"] for each in self._scan({"term": {"kind": kind}}, size=2)), {})

    def _write(self, kind: str, detail: Mapping[str, Any]) -> None:
        self._send([_put(kind, {"kind": kind, "shard": kind, "seq_no": 0, "detail": detail})])

    def _entries(self, query: Query) -> Iterator[Entry]:
        for stored in self._scan(query, PAGE):
            yield Entry(stored["shard"], stored["seq_no"], stored["doc_id"])

    def _scan(self, query: Query, size: int) -> Iterator[dict[str, Any]]:
        body = {"query": query, "sort": ["shard", "seq_no"], "size": size}
        for page in pages(partial(search_stored, self.cluster, self.alias), body):
            yield from (hit["_source"] for hit in page)

    def _send(self, operations: list[bytes]) -> None:
        for result in bulk.send(self.cluster, self._name, self.alias, operations):
            if result.error:
                raise ClusterError(
                    f"Could not note the progress of {self._name!r} ({result.error}). "
                    "Check the cluster's log, then sync again."
                )


def differences(
    ledger: Ledger, member: Member, shard: int, checkpoint: int, *, everything: bool = False
) -> Iterator[Difference]:
    """Yield one shard's differences. With `everything`, also what both sides have."""
    key, shown = shard_key(member, shard), member.filter or {"match_all": {}}
    source = _Side(
        ledger.cluster, member.index, shard, shown, "_seq_no", None, min(PAGE, member.window)
    )
    seen = _Side(ledger.cluster, ledger.alias, None, {"term": {"shard": key}}, "seq_no", "doc_id")
    whole = (0, checkpoint + 1)
    ranges = iter([(0, _END)]) if everything else _differing(source, seen, whole)
    latest = iter(()) if everything else source.since(checkpoint)
    while some := list(islice(ranges, _RANGES_PER_QUERY)) or list(latest):
        both = heapq.merge(
            ((pair, True) for pair in source.listed(some)),
            ((pair, False) for pair in seen.listed(some)),
        )
        for pair, group in groupby(both, key=lambda listed: listed[0]):
            sides = [in_source for _, in_source in group]
            if everything or len(sides) == 1:
                yield Difference(Entry(key, *pair), any(sides))


def shard_key(member: Member, shard: int) -> str:
    """Name a shard. The key changes with the doubted fields, so that it is read again."""
    doubts = zlib.crc32(",".join(sorted(member.doubted)).encode())
    return f"{member.key}:{shard}:{doubts:x}"


@dataclass(frozen=True)
class _Side:
    """The sequence numbers of one shard, in the source or in the ledger."""

    cluster: Cluster
    target: str
    shard: int | None
    filter: Query
    field: str
    id_field: str | None
    page: int = PAGE

    def since(self, checkpoint: int) -> Iterator[Range]:
        """Yield the range past `checkpoint`, where documents rewritten meanwhile are."""
        body = {"sort": self._order("desc"), "size": 1, "_source": False}
        for hit in self._search([(checkpoint + 1, _END)], body)["hits"]["hits"]:
            yield checkpoint + 1, hit["sort"][0] + 1

    def sums(self, span: Range, width: int) -> dict[int, tuple[int, float]]:
        """Return the count and summed hash of each range that has numbers, by its start."""
        buckets = {"field": self.field, "interval": width, "min_doc_count": 1}
        summed = {"sum": {"script": {"source": _HASH, "params": {"field": self.field}}}}
        aggs = {"ranges": {"histogram": buckets, "aggs": {"hash": summed}}}
        reply = self._search([span], {"size": 0, "aggs": aggs})
        return {
            int(bucket["key"]): (bucket["doc_count"], bucket["hash"]["value"])
            for bucket in reply["aggregations"]["ranges"]["buckets"]
        }

    def listed(self, ranges: Sequence[Range]) -> Iterator[tuple[int, str]]:
        """Yield each number with its document's id, in order."""
        body = {"sort": self._order("asc"), "size": self.page, "_source": self.id_field or False}
        for page in pages(partial(self._search, ranges), body):
            for hit in page:
                yield hit["sort"][0], hit["_source"][self.id_field] if self.id_field else hit["_id"]

    def _order(self, order: str) -> list[Query]:
        # An index that has no mapping yet does not know even `_seq_no`.
        return [{self.field: {"order": order, "unmapped_type": "long"}}]

    def _search(self, ranges: Sequence[Range], body: Mapping[str, Any]) -> dict[str, Any]:
        within = any_of([{"range": {self.field: {"gte": low, "lt": high}}} for low, high in ranges])
        query = {"query": {"bool": {"filter": [self.filter, within]}}, "track_total_hits": False}
        return search_stored(self.cluster, self.target, {**body, **query}, self.shard)


def _differing(source: _Side, seen: _Side, span: Range) -> Iterator[Range]:
    low, high = span
    width = max(_MIN_WIDTH, -((low - high) // MAX_BUCKETS))
    theirs, ours = source.sums(span, width), seen.sums(span, width)
    for start in sorted(theirs.keys() | ours.keys()):
        there, here = theirs.get(start, (0, 0.0)), ours.get(start, (0, 0.0))
        part = max(start, low), min(start + width, high)
        if there != here:
            yield from _differing(source, seen, part) if min(there[0], here[0]) > _FEW else [part]


def _id(entry: Entry) -> str:
    return f"{entry.shard}:{entry.seq_no}"


def _stored(entry: Entry, remark: Remark | None) -> dict[str, Any]:
    noted = {"note": remark.note, "detail": {"reason": remark.reason}} if remark else {}
    return {"kind": "entry", **vars(entry), **noted}


def _put(key: str, body: Mapping[str, Any]) -> bytes:
    return bulk.operation("index", {"_id": key}, bulk.compact(body))


def _remove(key: str) -> bytes:
    return bulk.operation("delete", {"_id": key})
