"""How indices are defined and how they fare. Each function needs one privilege."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rag_opensearch.store.cluster import Cluster


@dataclass(frozen=True)
class Health:
    status: str
    replicas: int
    data_nodes: int


@dataclass(frozen=True)
class Size:
    """`disk` counts replicas, as does `on_node`: the documents that each node's id holds."""

    documents: int
    disk: int
    on_node: Counter[str]


def read_mapping(cluster: Cluster, index: str) -> dict[str, Any]:
    with cluster.translating(f"read the mapping of {index!r}"):
        [body] = cluster.client.indices.get_mapping(index=index).values()
    return dict(body["mappings"])


def read_settings(cluster: Cluster, index: str) -> dict[str, Any]:
    """Flat, with the defaults."""
    with cluster.translating(f"read the settings of {index!r}"):
        [body] = cluster.client.indices.get_settings(
            index=index, flat_settings=True, include_defaults=True
        ).values()
    return dict(body["defaults"] | body["settings"])


def read_blocks(cluster: Cluster, indices: Sequence[str]) -> dict[str | None, list[str]]:
    """OpenSearch's description of each block, by index. None stands for the whole cluster."""
    with cluster.translating("read the cluster's blocks"):
        blocks = cluster.client.cluster.state(metric="blocks")["blocks"]
    places: dict[str | None, Any] = {None: blocks.get("global")}
    places |= {index: blocks.get("indices", {}).get(index) for index in indices}
    return {
        place: [block["description"] for block in found.values()]
        for place, found in places.items()
        if found
    }


def read_health(cluster: Cluster, indices: Sequence[str]) -> dict[str, Health]:
    with cluster.translating("read the shards' health"):
        reply = cluster.client.cluster.health(index=list(indices), level="indices")
    return {
        index: Health(body["status"], body["number_of_replicas"], reply["number_of_data_nodes"])
        for index, body in reply["indices"].items()
    }


def read_size(cluster: Cluster, index: str) -> Size:
    with cluster.translating(f"read the size of {index!r}"):
        reply = cluster.client.indices.stats(index=index, metric="docs,store", level="shards")
    size = Size(0, 0, Counter())
    if (stats := reply["indices"].get(index)) is None:
        return size
    for copies in stats["shards"].values():
        for copy in copies:
            size.on_node[copy["routing"]["node"]] += copy["docs"]["count"]
    documents = stats["primaries"].get("docs", {}).get("count", 0)
    return Size(documents, stats["total"]["store"]["size_in_bytes"], size.on_node)
