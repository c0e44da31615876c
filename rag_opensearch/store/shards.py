"""Reading an index in the order of its changes, one shard at a time.

`_seq_no` is per shard and becomes visible out of order. All changes up to a shard's global
checkpoint are on every copy, so after a refresh a search sees each of them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.records import Record, parse_record
from rag_opensearch.store.replies import check_refresh, check_search, incomplete
from rag_opensearch.store.retries import attempts

PAGE: Final = 1000


@dataclass(frozen=True, order=True)
class Shard:
    index: str
    number: int


Checkpoints = dict[Shard, int]


def read_checkpoints(cluster: Cluster, target: str) -> Checkpoints:
    """Each shard's checkpoint, once it covers the writes that came before this call."""
    action = f"read the progress of {target!r}"
    wanted: Checkpoints = {}
    reached: Checkpoints = {}
    for _ in attempts():
        if not (progress := _progress(cluster, target, action)):
            continue
        wanted = wanted or {shard: numbers["max_seq_no"] for shard, numbers in progress.items()}
        reached = {shard: numbers["global_checkpoint"] for shard, numbers in progress.items()}
        if all(checkpoint >= wanted.get(shard, -1) for shard, checkpoint in reached.items()):
            return reached
    if not reached:
        raise incomplete(action, "a primary shard is missing")
    # A translog that is synced rarely holds the checkpoint back, but the writes are long applied.
    return {shard: max(checkpoint, wanted.get(shard, -1)) for shard, checkpoint in reached.items()}


def _progress(cluster: Cluster, target: str, action: str) -> dict[Shard, dict[str, int]]:
    """Empty unless every primary answered."""
    with cluster.translating(action):
        stats = cluster.client.indices.stats(index=target, metric="docs", level="shards")
        sizes = cluster.client.indices.get_settings(index=target, name="index.number_of_shards")
    progress = {
        Shard(index, int(number)): copy["seq_no"]
        for index, body in stats["indices"].items()
        for number, copies in body["shards"].items()
        for copy in copies
        if copy["routing"]["primary"] and copy.get("seq_no")
    }
    expected = sum(int(body["settings"]["index"]["number_of_shards"]) for body in sizes.values())
    return progress if len(progress) == expected else {}


def refresh(cluster: Cluster, target: str) -> None:
    action = f"refresh {target!r}"
    with cluster.translating(action):
        shards = cluster.client.indices.refresh(index=target)["_shards"]
    check_refresh(shards, action)


def search_stored(
    cluster: Cluster, target: str, body: Mapping[str, Any], shard: int | None = None
) -> dict[str, Any]:
    """A complete reply that no default pipeline has rewritten."""
    action = f"read {target!r}"
    params = {"allow_partial_search_results": "false", "search_pipeline": "_none"}
    if shard is not None:
        params["preference"] = f"_shards:{shard}"
    with cluster.translating(action):
        reply: dict[str, Any] = cluster.client.search(index=target, body=body, params=params)
    check_search(reply, action)
    return reply


def scan_records(cluster: Cluster, layout: Layout) -> Iterator[list[Record]]:
    """Every record, tombstones too. One that changes meanwhile may be left out."""
    return RecordFeed(cluster, layout).changes()


class RecordFeed:
    """Records are never removed, so the order of their changes shows deletes as well."""

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self._cluster, self._records = cluster, layout.records
        self._read: Checkpoints = {}

    def changes(self) -> Iterator[list[Record]]:
        """The records that changed since the last call: at first, all."""
        checkpoints = read_checkpoints(self._cluster, self._records)
        refresh(self._cluster, self._records)
        for shard, checkpoint in sorted(checkpoints.items()):
            while (after := self._read.get(shard, -1)) < checkpoint:
                body = {
                    "query": {"range": {"_seq_no": {"gt": after, "lte": checkpoint}}},
                    "sort": ["_seq_no"],
                    "seq_no_primary_term": True,
                    "size": PAGE,
                    "track_total_hits": False,
                }
                hits = search_stored(self._cluster, shard.index, body, shard.number)["hits"]["hits"]
                if hits:
                    yield [parse_record(hit["_source"]["doc_id"], hit) for hit in hits]
                self._read[shard] = hits[-1]["_seq_no"] if len(hits) == PAGE else checkpoint
