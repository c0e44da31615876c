"""What sync has seen in the source. Readers never consult it, and `sync --full` rebuilds it."""

import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final, Literal

from rag_opensearch.errors import ClusterError
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.permissions import Query
from rag_opensearch.store.shards import PAGE, refresh, search_stored
from rag_opensearch.store.source.members import Member

EXAMPLES: Final = 10
STATE: Final = "state"
FIELDS: Final = "fields"

Note = Literal["without_permissions", "without_text", "refused"]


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
    note: Note
    reason: str


@dataclass(frozen=True)
class Summary:
    entries: int
    notes: dict[str, int]
    examples: list[tuple[str, str]]
    """The id and the reason of a few documents that have a note."""
    synced_at: float | None


def shard_key(member: Member, shard: int) -> str:
    return f"{member.key}:{shard}"


class Ledger:
    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self.cluster, self.alias = cluster, layout.ledger
        self._name = layout.name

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
        """Those of indices that the source no longer has."""
        others = {
            "filter": {"term": {"kind": "entry"}},
            "must_not": {"terms": {"shard": [*shards]}},
        }
        return self._entries({"bool": others})

    def mark_synced(self, started: float) -> None:
        self._send([_put(STATE, {"kind": STATE, "detail": {"synced_at": started}})])

    def hiding_fields(self) -> set[str]:
        """The deny and tenant fields that the source was last seen to have."""
        self.refresh()
        stored = self._scan({"term": {"kind": FIELDS}}, size=2)
        return {path for each in stored for path in each["detail"]["paths"]}

    def note_hiding_fields(self, paths: Collection[str]) -> None:
        body = {"kind": FIELDS, "shard": FIELDS, "seq_no": 0, "detail": {"paths": sorted(paths)}}
        self._send([_put(FIELDS, body)])

    def summary(self) -> Summary:
        self.refresh()
        first = {"top_hits": {"size": EXAMPLES, "sort": ["doc_id"]}}
        aggs = {
            "entries": {"filter": {"term": {"kind": "entry"}}},
            "notes": {"terms": {"field": "note"}, "aggs": {"first": first}},
        }
        body = {"size": 1, "post_filter": {"term": {"kind": STATE}}, "aggs": aggs}
        reply = search_stored(self.cluster, self.alias, body)
        notes = reply["aggregations"]["notes"]["buckets"]
        examples = (hit["_source"] for note in notes for hit in note["first"]["hits"]["hits"])
        states = (hit["_source"]["detail"]["synced_at"] for hit in reply["hits"]["hits"])
        return Summary(
            reply["aggregations"]["entries"]["doc_count"],
            {note["key"]: note["doc_count"] for note in notes},
            [(each["doc_id"], each["detail"]["reason"]) for each in examples],
            next(states, None),
        )

    def _entries(self, query: Query) -> Iterator[Entry]:
        for stored in self._scan(query, PAGE):
            yield Entry(stored["shard"], stored["seq_no"], stored["doc_id"])

    def _scan(self, query: Query, size: int) -> Iterator[dict[str, Any]]:
        body = {"query": query, "sort": ["shard", "seq_no"], "size": size}
        while page := search_stored(self.cluster, self.alias, body)["hits"]["hits"]:
            yield from (hit["_source"] for hit in page)
            body["search_after"] = page[-1]["sort"]

    def _send(self, operations: list[bytes]) -> None:
        for result in bulk.send(self.cluster, self._name, self.alias, operations):
            if result.error:
                raise ClusterError(
                    f"Could not note the progress of {self._name!r} ({result.error}). "
                    "Check the cluster's log, then sync again."
                )


def _id(entry: Entry) -> str:
    return f"{entry.shard}:{entry.seq_no}"


def _stored(entry: Entry, remark: Remark | None) -> dict[str, Any]:
    noted = {"note": remark.note, "detail": {"reason": remark.reason}} if remark else {}
    return {"kind": "entry", **vars(entry), **noted}


def _put(key: str, body: Mapping[str, Any]) -> bytes:
    return bulk.operation("index", {"_id": key}, bulk.compact(body))


def _remove(key: str) -> bytes:
    return bulk.operation("delete", {"_id": key})
