"""What `doctor` asks of a cluster: its nodes, its indices, our privileges and sampled vectors.

Nothing here changes anything. A privilege is probed by a request that is authorised first and then
does nothing: a write carries a condition that cannot hold, and a change to an index names one that
cannot exist.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, Literal

from opensearchpy import exceptions

from rag_opensearch.acl import UNRESTRICTED, Acl, Asker
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.permissions import Query, permission_clause
from rag_opensearch.store.reads import error_types, incomplete, search_stored
from rag_opensearch.store.records import read_records
from rag_opensearch.store.search import exact_query, knn_query
from rag_opensearch.store.security import REFUSAL
from rag_opensearch.types import context_of, place_at, stored_places

BREAKER: Final = "knn.memory.circuit_breaker"
_IMPOSSIBLE_WRITE: Final = {"_id": "doctor-probe", "if_seq_no": 2**62, "if_primary_term": 1}
_EMPTY_SEARCH: Final = {"size": 0, "query": {"match_none": {}}}
# What the probes are built to run into, once they have been let through.
_EXPECTED_ERRORS: Final = (
    "version_conflict_engine_exception",
    "document_missing_exception",
    "invalid_index_name_exception",
)

State = Literal["granted", "refused", "filtered", "unknown"]

_HAS_VECTOR: Final = {"exists": {"field": "vector"}}
_TIE: Final = 1e-6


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


@dataclass(frozen=True)
class Probe:
    """`detail` is the privilege that was refused, or why the result is unknown."""

    state: State
    detail: str = ""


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
    """Return each node's memory, by its id."""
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


def read_mapping(cluster: Cluster, index: str) -> dict[str, Any]:
    with cluster.translating(f"read the mapping of {index!r}"):
        [body] = cluster.client.indices.get_mapping(index=index).values()
    return dict(body["mappings"])


def read_settings(cluster: Cluster, index: str) -> dict[str, Any]:
    """Return flat settings, with the defaults."""
    with cluster.translating(f"read the settings of {index!r}"):
        [body] = cluster.client.indices.get_settings(
            index=index, flat_settings=True, include_defaults=True
        ).values()
    return dict(body["defaults"] | body["settings"])


def read_blocks(cluster: Cluster, indices: Sequence[str]) -> dict[str | None, list[str]]:
    """Describe each block, by index. The key None stands for the whole cluster."""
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


def probe_reading(cluster: Cluster, index: str) -> Iterator[Probe]:
    client = cluster.client
    yield _try(
        cluster,
        "indices:data/read/msearch",
        lambda: client.msearch(body=[{}, _EMPTY_SEARCH], index=index),
    )
    yield probe_getting(cluster, index)


def probe_getting(cluster: Cluster, index: str) -> Probe:
    request = partial(
        cluster.client.mget, body={"ids": [_IMPOSSIBLE_WRITE["_id"]]}, index=index, _source=False
    )
    return _try(cluster, "indices:data/read/mget", request)


def probe_writing(cluster: Cluster, index: str) -> Iterator[Probe]:
    # One request each, as a refusal fails all that go to the same shard.
    for action, body in (("index", "{}"), ("delete", None), ("update", '{"doc":{}}')):
        yield _write(cluster, index, action, body)
    yield _try(
        cluster, "indices:admin/refresh", lambda: cluster.client.indices.refresh(index=index)
    )


def probe_following(cluster: Cluster, source: str) -> Iterator[Probe]:
    # A source's default search pipeline could refuse a probe, or call a model.
    client, unpiped = cluster.client, {"search_pipeline": "_none"}
    requests = {
        "indices:data/read/search": partial(client.search, body=_EMPTY_SEARCH, params=unpiped),
        "indices:monitor/settings/get": client.indices.get_settings,
        "indices:monitor/stats": partial(client.indices.stats, metric="docs"),
        "indices:admin/refresh": client.indices.refresh,
    }
    for action, request in requests.items():
        yield _try(cluster, action, partial(request, index=source))


def probe_operating(cluster: Cluster, name: str) -> Iterator[Probe]:
    indices = cluster.client.indices
    # An index's name cannot hold capitals.
    impossible = f"{name}~PROBE"
    unalias = {"actions": [{"remove": {"index": impossible, "alias": name}}]}
    requests = {
        "indices:admin/create": partial(indices.create, index=impossible),
        "indices:admin/aliases": partial(indices.update_aliases, body=unalias),
        "indices:admin/mapping/put": partial(
            indices.put_mapping, index=impossible, body={"properties": {}}
        ),
        "indices:admin/aliases/get": partial(indices.get_alias, index=f"{name}~*"),
        "indices:admin/settings/update": partial(
            indices.put_settings, index=impossible, body={"index.number_of_replicas": 0}
        ),
        "indices:admin/delete": partial(indices.delete, index=impossible),
    }
    for action, request in requests.items():
        yield _try(cluster, action, request, "index_not_found_exception")


def take_census(cluster: Cluster, layout: Layout) -> Census:
    body = {
        "query": permission_clause(UNRESTRICTED),
        "aggs": {"vectors": {"filter": _HAS_VECTOR}},
        "size": 0,
        "track_total_hits": True,
    }
    reply = search_stored(cluster, layout.index, body)
    total, vectors = reply["hits"]["total"]["value"], reply["aggregations"]["vectors"]["doc_count"]
    return Census(total, total - vectors, reply["_shards"]["total"])


def draw_samples(cluster: Cluster, layout: Layout, size: int) -> list[Sample]:
    """Draw up to `size` current passages at random."""
    body = {
        "query": {"function_score": {"query": _HAS_VECTOR, "random_score": {}}},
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


def compare_searches(
    cluster: Cluster, layout: Layout, query: Sample, asker: Asker, k: int, shard: int | None
) -> tuple[int, int]:
    """Return how many of the true `k` best the k-NN search finds, and how many there are."""

    def run(body: Query) -> list[dict[str, Any]]:
        reply = search_stored(cluster, layout.index, body | {"_source": False}, shard)
        return list(reply["hits"]["hits"])

    def others(body: Query) -> list[dict[str, Any]]:
        # A stored vector finds itself, which proves nothing.
        return [hit for hit in run(body) if hit["_id"] != query.passage_id][:k]

    clause = permission_clause(asker)
    best = others(exact_query(query.vector, clause, k + 1))
    found = others(knn_query(query.vector, clause, k + 1))
    # A search repeats a short result as an exact one.
    if len(found) < k or not best:
        return len(best), len(best)
    # Scored exactly, so that one of several equally near passages is as good as another.
    chosen = {"ids": {"values": [hit["_id"] for hit in found]}}
    least = best[-1]["_score"] * (1 - _TIE)
    good = sum(hit["_score"] >= least for hit in run(exact_query(query.vector, chosen, k)))
    return min(good, len(best)), len(best)


def _total(system: Mapping[str, Any]) -> int:
    physical: int = system["mem"]["total_in_bytes"]
    # A container's limit is text, and may be "max".
    limit = str(system.get("cgroup", {}).get("memory", {}).get("limit_in_bytes"))
    return min(physical, int(limit)) if limit.isdigit() else physical


def _all(reply: Mapping[str, Any], action: str) -> dict[str, Any]:
    if (tally := reply["_nodes"])["failed"]:
        raise incomplete(action, f"{tally['successful']} of {tally['total']} nodes answered")
    return dict(reply["nodes"])


def _write(cluster: Cluster, index: str, action: str, body: str | None) -> Probe:
    operation = bulk.operation(action, _IMPOSSIBLE_WRITE, body)
    # With `require_alias`, a missing index is not created. A delete never creates one.
    request = partial(cluster.client.bulk, body=operation, index=index, require_alias=True)
    return _try(cluster, f"indices:data/write/{action}", request)


def _try(cluster: Cluster, action: str, request: Callable[[], Any], *expected: str) -> Probe:
    with cluster.translating("try this account's privileges"):
        try:
            error = next(_item_errors(request()), None)
        except exceptions.TransportError as failure:
            if isinstance(failure, exceptions.ConnectionError):
                raise
            error = failure.info.get("error") if isinstance(failure.info, dict) else None
            if not isinstance(error, dict):
                # A gateway in front of the cluster, with an error format of its own.
                if failure.status_code == 403:
                    return Probe("refused", action)
                return Probe("unknown", f"HTTP {failure.status_code}")
    if error is None or error.get("type") in (*_EXPECTED_ERRORS, *expected):
        return Probe("granted")
    if "security_exception" not in error_types(error):
        return Probe("unknown", error_types(error))
    reason = str(error.get("reason"))
    if REFUSAL.search(reason):
        return Probe("filtered", action)
    named = re.search(r"no permissions for \[(.+?)\] and User", reason)
    return Probe("refused", named[1] if named else action)


def _item_errors(reply: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    written = [result for item in reply.get("items", ()) for result in item.values()]
    items = [*written, *reply.get("responses", ()), *reply.get("docs", ())]
    return (item["error"] for item in items if "error" in item)


def _context(source: dict[str, Any]) -> str:
    return context_of(
        source.get("title", ""), place_at(stored_places(source), source.get("start", 0))
    )
