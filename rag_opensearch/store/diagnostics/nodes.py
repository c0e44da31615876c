"""What the cluster's nodes run, and the memory that they have."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.replies import incomplete

BREAKER: Final = "knn.memory.circuit_breaker"


@dataclass(frozen=True)
class Node:
    name: str
    version: str
    plugins: frozenset[str]


@dataclass(frozen=True)
class Memory:
    node: str
    outside_heap: int


@dataclass(frozen=True)
class Breaker:
    """The k-NN plugin's cap on native graphs. `limit` is such as `50%` or `8gb`, if enabled."""

    limit: str | None
    triggered: bool


def greet(cluster: Cluster) -> None:
    """Raise unless OpenSearch answers and knows this account."""
    with cluster.translating("connect"):
        try:
            cluster.client.info()
        except exceptions.AuthorizationException as error:
            # The security plugin refuses only an account that it has authenticated.
            if "security_exception" not in str(error.info):
                raise


def read_nodes(cluster: Cluster) -> list[Node]:
    action = "list the nodes"
    with cluster.translating(action):
        reply = cluster.client.nodes.info(metric="plugins")
    return [
        Node(node["name"], node["version"], frozenset(each["name"] for each in node["plugins"]))
        for node in _all(reply, action).values()
    ]


def read_memory(cluster: Cluster) -> dict[str, Memory]:
    """By the node's id."""
    action = "read the nodes' memory"
    with cluster.translating(action):
        reply = cluster.client.nodes.stats(metric="os,jvm")
    return {
        key: Memory(node["name"], _total(node["os"]) - node["jvm"]["mem"]["heap_max_in_bytes"])
        for key, node in _all(reply, action).items()
    }


def read_breaker(cluster: Cluster) -> Breaker:
    with cluster.translating("read the k-NN circuit breaker"):
        reply = cluster.client.cluster.get_settings(include_defaults=True, flat_settings=True)
    settings = reply["defaults"] | reply["persistent"] | reply["transient"]
    limit = settings[f"{BREAKER}.limit"] if settings[f"{BREAKER}.enabled"] == "true" else None
    return Breaker(limit, settings["knn.circuit_breaker.triggered"] == "true")


def _total(system: Mapping[str, Any]) -> int:
    physical: int = system["mem"]["total_in_bytes"]
    # A container's limit is text, and may be "max".
    limit = str(system.get("cgroup", {}).get("memory", {}).get("limit_in_bytes"))
    return min(physical, int(limit)) if limit.isdigit() else physical


def _all(reply: Mapping[str, Any], action: str) -> dict[str, Any]:
    if (tally := reply["_nodes"])["failed"]:
        raise incomplete(action, f"{tally['successful']} of {tally['total']} nodes answered")
    return dict(reply["nodes"])
