"""Bringing passages into line with their records. Safe to repeat, and to run late."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Final

from rag_opensearch.errors import ClusterError
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.passages import refresh_passages
from rag_opensearch.store.permissions import acl_source
from rag_opensearch.store.records import Record
from rag_opensearch.store.replies import search_whole

PAGE: Final = 1000
# A partial update would merge the ACLs, and a late one would restore an old ACL.
COPY_ACL: Final = (
    "if (ctx._source.acl_version < params.acl_version) { ctx._source.putAll(params) } "
    "else { ctx.op = 'noop' }"
)


def reconcile(
    cluster: Cluster, layout: Layout, records: Collection[Record], abandoned: Collection[str] = ()
) -> None:
    """Remove dead passages, among them those of `abandoned` writes, and copy changed ACLs.

    Each record must have been stored at some time. It need not be current.
    """
    if not records:
        return
    by_id = {record.doc_id: record for record in records}
    repaired = False
    for page in _disagreeing(cluster, layout, records):
        repairs = (_repair(hit, by_id[hit["_source"]["doc_id"]], abandoned) for hit in page)
        for result in bulk.send(cluster, layout.name, layout.passages, filter(None, repairs)):
            repaired = True
            if result.error and result.status != bulk.ABSENT:
                raise ClusterError(
                    f"The change to {layout.name!r} is in force, but OpenSearch did not update "
                    f"all its passages ({result.error}). Run it again to finish."
                )
    if repaired:
        refresh_passages(cluster, layout)


def _disagreeing(
    cluster: Cluster, layout: Layout, records: Collection[Record]
) -> Iterator[list[dict[str, Any]]]:
    action = f"tidy the passages of {layout.name!r}"
    body: dict[str, Any] = {
        "query": {
            "bool": {
                "filter": {"terms": {"doc_id": [record.doc_id for record in records]}},
                "must_not": {"terms": {"stamp": [record.stamp for record in records]}},
            }
        },
        "_source": ["doc_id", "write", "generation", "acl_version"],
        "sort": ["write", "position"],
        "size": PAGE,
        "track_total_hits": False,
    }
    while True:
        reply = search_whole(cluster, layout.name, layout.passages, body, action)
        yield (page := reply["hits"]["hits"])
        if len(page) < PAGE:
            return
        body["search_after"] = page[-1]["sort"]


def _repair(hit: Mapping[str, Any], record: Record, abandoned: Collection[str]) -> bytes | None:
    passage, header = hit["_source"], {"_id": hit["_id"]}
    write = passage.get("write")
    if record.deleted or write != record.write:
        # A later generation may belong to a writer that is still at work.
        dead = passage.get("generation", 0) <= record.generation or write in abandoned
        return bulk.operation("delete", header) if dead else None
    if passage["acl_version"] > record.acl_version:
        return None
    copy = {"acl": acl_source(record.acl), "acl_version": record.acl_version, "stamp": record.stamp}
    script = bulk.compact({"script": {"source": COPY_ACL, "params": copy}})
    return bulk.operation("update", {**header, "retry_on_conflict": 10}, script)
