"""The changes that `doctor --fix` makes. Each is safe beside running writers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rag_opensearch.errors import ClusterError
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.diagnostics.copies import Fault, Pair, header
from rag_opensearch.store.holdings import whole
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.passages import refresh_passages
from rag_opensearch.store.reconcile import reconcile
from rag_opensearch.store.records import Record, read_records, swap_records


def restore_alias(cluster: Cluster, alias: str) -> None:
    with cluster.translating(f"restore the alias {alias!r}"):
        cluster.client.indices.put_alias(index=alias.removesuffix("~alias"), name=alias)


def repair(cluster: Cluster, serving: Layout, layout: Layout, faulty: Sequence[Pair]) -> None:
    """Remove or correct these passages of `layout`, as far as their records then allow."""
    raised = _raised(faulty)
    # A writer that is restoring a document's lost passages, and loses its commit to a record
    # of the same text, would call that document unchanged.
    held = whole(cluster, serving, raised)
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
