"""Finding passages that disagree with their records, and the repairs of `doctor --fix`.

No text is read, and each repair is safe beside running writers.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Final

from rag_opensearch.acl import Acl
from rag_opensearch.errors import ClusterError
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.passages import complete_documents, refresh_passages
from rag_opensearch.store.permissions import parse_acl
from rag_opensearch.store.reads import error_types, incomplete, read_changes
from rag_opensearch.store.records import Record, read_records, swap_records
from rag_opensearch.store.writer import reconcile

_FIELDS: Final = ("doc_id", "write", "generation", "acl_version", "stamp", "acl")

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
class PassageState:
    """What a passage says of its document."""

    address: Address
    doc_id: str
    write: str | None
    generation: int
    acl_version: int
    stamp: str | None
    acl: Acl | None

    def fault(self, record: Record) -> Fault | None:
        """Say how it disagrees with `record`, which must have been read after it."""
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


Pair = tuple[PassageState, Record]


def scan_passages(cluster: Cluster, layout: Layout) -> Iterator[list[Pair]]:
    """Yield every passage with its record. One that changes meanwhile may be left out."""
    for hits in read_changes(cluster, layout.index, {}, _FIELDS):
        yield _with_records(cluster, layout, hits)


def reread_passages(cluster: Cluster, layout: Layout, addresses: Sequence[Address]) -> list[Pair]:
    """Read these passages in realtime, leaving out those that are gone."""
    action = f"read the passages of {layout.name!r}"
    body = {"docs": [{**_header(address), "_source": _FIELDS} for address in addresses]}
    with cluster.translating(action):
        docs = cluster.client.mget(body=body, index=layout.index, realtime=True)["docs"]
    for doc in docs:
        if "error" in doc:
            raise incomplete(action, error_types(doc["error"]))
    return _with_records(cluster, layout, [doc for doc in docs if doc["found"]])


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
    records = read_records(cluster, layout, {passage.doc_id for passage, _ in faulty})
    faults = [(passage, passage.fault(records[passage.doc_id])) for passage, _ in faulty]
    dead = [
        bulk.operation("delete", _header(c.address)) for c, fault in faults if fault is Fault.DEAD
    ]
    _check(bulk.send(cluster, layout.name, layout.passages, dead), bulk.ABSENT, layout)
    refresh_passages(cluster, layout)
    stale = {passage.doc_id for passage, fault in faults if fault is Fault.STALE_ACL}
    reconcile(cluster, layout, [records[doc_id] for doc_id in stale])


def _header(address: Address) -> dict[str, str]:
    passage_id, routing = address
    return {"_id": passage_id} | ({} if routing is None else {"routing": routing})


def _with_records(cluster: Cluster, layout: Layout, hits: Sequence[Any]) -> list[Pair]:
    passages = [_parse(hit) for hit in hits]
    records = read_records(cluster, layout, {passage.doc_id for passage in passages})
    return [(passage, records[passage.doc_id]) for passage in passages]


def _parse(hit: Mapping[str, Any]) -> PassageState:
    """Parse leniently: something other than this program may have written it."""
    source = hit.get("_source", {})

    def typed(field: str, kind: type, otherwise: object) -> Any:
        return value if isinstance(value := source.get(field), kind) else otherwise

    return PassageState(
        (hit["_id"], hit.get("_routing")),
        typed("doc_id", str, ""),
        typed("write", str, None),
        typed("generation", int, 0),
        typed("acl_version", int, 0),
        typed("stamp", str, None),
        parse_acl(source.get("acl")),
    )


def _raised(faulty: Sequence[Pair]) -> list[Record]:
    """Return the records whose counters must rise first. Each keeps its text and its ACL."""
    raised: dict[str, Record] = {}
    for passage, record in faulty:
        fault, new = passage.fault(record), raised.get(record.doc_id, record)
        if fault in (Fault.UNRECORDED, Fault.UNCOMMITTED):
            # The fence: a writer that read the record before this can no longer commit.
            raised[new.doc_id] = replace(new, generation=max(new.generation, passage.generation, 1))
        elif fault is Fault.STALE_ACL and (
            passage.acl_version >= record.acl_version or passage.stamp == record.stamp
        ):
            # Reconciling passes over a copy that claims to be up to date.
            version = max(new.acl_version, passage.acl_version + 1, record.acl_version + 1)
            raised[new.doc_id] = replace(new, acl_version=version)
    return list(raised.values())


def _check(results: Iterable[bulk.Result], harmless: int, layout: Layout) -> None:
    for result in results:
        if result.error and result.status != harmless:
            raise ClusterError(
                f"Could not repair {layout.name!r}: OpenSearch refused a write ({result.error}). "
                "Check the cluster's log and run this again."
            )
