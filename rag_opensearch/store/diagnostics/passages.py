"""What each passage says of its document, to be held against the record. No text is read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Final

from rag_opensearch.acl import UNRESTRICTED, Acl, Asker
from rag_opensearch.errors import ClusterError
from rag_opensearch.store import bulk, search
from rag_opensearch.store.bulk import error_types, incomplete
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.passages import complete_documents, refresh_passages
from rag_opensearch.store.permissions import Query, parse_acl, permission_clause
from rag_opensearch.store.records import (
    Record,
    read_changes,
    read_records,
    search_stored,
    swap_records,
)
from rag_opensearch.store.writer import reconcile
from rag_opensearch.types import context, from_stored, place_at

FIELDS: Final = ("doc_id", "write", "generation", "acl_version", "stamp", "acl")

Address = tuple[str, str | None]
"""A passage's `_id` and routing."""


class Fault(StrEnum):
    UNRECORDED = "unrecorded"
    UNCOMMITTED = "uncommitted"
    DEAD = "dead"
    STALE_ACL = "stale_acl"
    LATER_ACL = "later_acl"
    """The copy is newer than the record, which must have been put back to an earlier state."""


@dataclass(frozen=True)
class Copy:
    address: Address
    doc_id: str
    write: str | None
    generation: int
    acl_version: int
    stamp: str | None
    acl: Acl | None

    def fault(self, record: Record) -> Fault | None:
        """`record` must have been read after this passage."""
        if not self.doc_id or not self.write:
            return Fault.DEAD
        if record.read_at is None:
            return Fault.UNRECORDED
        if record.deleted or self.write != record.write:
            return Fault.DEAD if self.generation <= record.generation else Fault.UNCOMMITTED
        # The ACL of an attached document is checked against the source, whatever the record says.
        if self.acl_version > record.acl_version and self.acl != record.acl and not record.origin:
            return Fault.LATER_ACL
        agrees = (self.acl, self.acl_version, self.stamp) == (
            record.acl,
            record.acl_version,
            record.stamp,
        )
        return None if agrees else Fault.STALE_ACL


Pair = tuple[Copy, Record]


def scan_copies(cluster: Cluster, layout: Layout) -> Iterator[list[Pair]]:
    """Every passage with its record. One that changes meanwhile may be left out."""
    for hits in read_changes(cluster, layout.index, {}, FIELDS):
        yield _with_records(cluster, layout, hits)


def read_copies(cluster: Cluster, layout: Layout, addresses: Sequence[Address]) -> list[Pair]:
    """Those of the passages that are still there, as they are now."""
    action = f"read the passages of {layout.name!r}"
    body = {"docs": [{**header(address), "_source": FIELDS} for address in addresses]}
    with cluster.translating(action):
        docs = cluster.client.mget(body=body, index=layout.index, realtime=True)["docs"]
    for doc in docs:
        if "error" in doc:
            raise incomplete(action, error_types(doc["error"]))
    return _with_records(cluster, layout, [doc for doc in docs if doc["found"]])


def header(address: Address) -> dict[str, str]:
    passage_id, routing = address
    return {"_id": passage_id} | ({} if routing is None else {"routing": routing})


def _with_records(cluster: Cluster, layout: Layout, hits: Sequence[Any]) -> list[Pair]:
    copies = [_parse(hit) for hit in hits]
    records = read_records(cluster, layout, {copy.doc_id for copy in copies})
    return [(copy, records[copy.doc_id]) for copy in copies]


def _parse(hit: Mapping[str, Any]) -> Copy:
    """Something other than this program may have written it."""
    source = hit.get("_source", {})

    def typed(field: str, kind: type, otherwise: object) -> Any:
        return value if isinstance(value := source.get(field), kind) else otherwise

    return Copy(
        (hit["_id"], hit.get("_routing")),
        typed("doc_id", str, ""),
        typed("write", str, None),
        typed("generation", int, 0),
        typed("acl_version", int, 0),
        typed("stamp", str, None),
        parse_acl(source.get("acl")),
    )


# ~ Random passages, and how well the graph finds their neighbours.


HAS_VECTOR: Final = {"exists": {"field": "vector"}}
TIE: Final = 1e-6


@dataclass(frozen=True)
class Sample:
    passage_id: str
    doc_id: str
    acl: Acl | None
    context: str = field(repr=False)
    text: str = field(repr=False)
    vector: list[float] = field(repr=False)


@dataclass(frozen=True)
class Census:
    passages: int
    without_vector: int
    shards: int


def take_census(cluster: Cluster, layout: Layout) -> Census:
    body = {
        "query": permission_clause(UNRESTRICTED),
        "aggs": {"vectors": {"filter": HAS_VECTOR}},
        "size": 0,
        "track_total_hits": True,
    }
    reply = search_stored(cluster, layout.index, body)
    total, vectors = reply["hits"]["total"]["value"], reply["aggregations"]["vectors"]["doc_count"]
    return Census(total, total - vectors, reply["_shards"]["total"])


def draw(cluster: Cluster, layout: Layout, size: int) -> list[Sample]:
    """Up to `size` current passages."""
    body = {
        "query": {"function_score": {"query": HAS_VECTOR, "random_score": {}}},
        "_source": ["doc_id", "write", "title", "text", "start", "places", "vector"],
        # Some may be orphans.
        "size": 4 * size,
        "track_total_hits": False,
    }
    hits = search_stored(cluster, layout.index, body)["hits"]["hits"]
    stored = {hit["_id"]: hit["_source"] for hit in hits if "vector" in hit.get("_source", ())}
    records = read_records(cluster, layout, {str(each.get("doc_id")) for each in stored.values()})
    current = [
        Sample(key, record.doc_id, record.acl, _context(s), s.get("text", ""), s["vector"])
        for key, s in stored.items()
        if not (record := records[str(s.get("doc_id"))]).deleted and record.write == s.get("write")
    ]
    return current[:size]


def _context(source: dict[str, Any]) -> str:
    return context(source.get("title", ""), place_at(from_stored(source), source.get("start", 0)))


def compare_searches(
    cluster: Cluster, layout: Layout, query: Sample, reader: Asker, k: int, shard: int | None
) -> tuple[int, int]:
    """How many of the true `k` best the approximate search finds, and how many there are."""

    def run(body: Query) -> list[dict[str, Any]]:
        reply = search_stored(cluster, layout.index, body | {"_source": False}, shard)
        return list(reply["hits"]["hits"])

    def others(body: Query) -> list[dict[str, Any]]:
        # A stored vector finds itself, which proves nothing.
        return [hit for hit in run(body) if hit["_id"] != query.passage_id][:k]

    clause = permission_clause(reader)
    best = others(search.exact(query.vector, clause, k + 1))
    found = others(search.approximate(query.vector, clause, k + 1))
    # A search repeats a short result as an exact one.
    if len(found) < k or not best:
        return len(best), len(best)
    # Scored exactly, so that one of several equally near passages is as good as another.
    chosen = {"ids": {"values": [hit["_id"] for hit in found]}}
    least = best[-1]["_score"] * (1 - TIE)
    good = sum(hit["_score"] >= least for hit in run(search.exact(query.vector, chosen, k)))
    return min(good, len(best)), len(best)


# ~ The changes that `doctor --fix` makes. Each is safe beside running writers.


def restore_alias(cluster: Cluster, alias: str) -> None:
    with cluster.translating(f"restore the alias {alias!r}"):
        cluster.client.indices.put_alias(index=alias.removesuffix("~alias"), name=alias)


def repair(cluster: Cluster, serving: Layout, layout: Layout, faulty: Sequence[Pair]) -> None:
    """Remove or correct these passages of `layout`, as far as their records then allow."""
    raised = _raised(faulty)
    # A writer that is restoring a document's lost passages, and loses its commit to a record
    # of the same text, would call that document unchanged.
    held = complete_documents(cluster, serving, raised)
    swaps = [record for record in raised if record.deleted or record.doc_id in held]
    _check(swap_records(cluster, layout, swaps), bulk.CONFLICT, layout)

    # A fence that lost to a writer's commit fenced nothing, so only the stored records decide.
    records = read_records(cluster, layout, {copy.doc_id for copy, _ in faulty})
    faults = [(copy, copy.fault(records[copy.doc_id])) for copy, _ in faulty]
    dead = [
        bulk.operation("delete", header(c.address)) for c, fault in faults if fault is Fault.DEAD
    ]
    _check(bulk.send(cluster, layout.name, layout.passages, dead), bulk.ABSENT, layout)
    refresh_passages(cluster, layout)
    stale = {copy.doc_id for copy, fault in faults if fault is Fault.STALE_ACL}
    reconcile(cluster, layout, [records[doc_id] for doc_id in stale])


def _raised(faulty: Sequence[Pair]) -> list[Record]:
    """The records that must change first. Each keeps its text and its ACL."""
    raised: dict[str, Record] = {}
    for copy, record in faulty:
        fault, new = copy.fault(record), raised.get(record.doc_id, record)
        if fault in (Fault.UNRECORDED, Fault.UNCOMMITTED):
            # The fence: a writer that read the record before this can no longer commit.
            raised[new.doc_id] = replace(new, generation=max(new.generation, copy.generation, 1))
        elif fault is Fault.STALE_ACL and (
            copy.acl_version >= record.acl_version or copy.stamp == record.stamp
        ):
            # Reconciling passes over a copy that claims to be up to date.
            version = max(new.acl_version, copy.acl_version + 1, record.acl_version + 1)
            raised[new.doc_id] = replace(new, acl_version=version)
    return list(raised.values())


def _check(results: Iterable[bulk.Result], harmless: int, layout: Layout) -> None:
    for result in results:
        if result.error and result.status != harmless:
            raise ClusterError(
                f"Could not repair {layout.name!r}: OpenSearch refused a write ({result.error}). "
                "Check the cluster's log and run this again."
            )
