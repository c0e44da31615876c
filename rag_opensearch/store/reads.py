"""Reads that are complete or raise: OpenSearch reports partial failures in a successful reply."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Final, TypeVar

from opensearchpy import exceptions

from rag_opensearch.batch import merged
from rag_opensearch.errors import ClusterError, InputError
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.failures import attempts
from rag_opensearch.store.layout import missing_index

PAGE: Final = 1000
T = TypeVar("T")
U = TypeVar("U")


class IncompleteReplyError(ClusterError):
    """Part of a read failed, so none of it may be used."""


@dataclass(frozen=True, order=True)
class Shard:
    index: str
    number: int
    node: str
    """The primary's node. What was read before a failover says nothing of the next primary."""


Checkpoints = dict[Shard, int]


def read_together(key: object, read: Callable[[list[T]], list[U]], items: list[T]) -> list[U]:
    """`read(items)`, in one request with a batch's other reads that have the same `key`.

    If that fails, or a part for these items does, they are read again alone. So an error is never
    caused by another asker's request, and never quotes it.
    """
    parts: list[U] | None = merged(_Read(key, read), items)
    if parts is None or any(isinstance(part, dict) and "error" in part for part in parts):
        return read(items)
    return parts


@dataclass(frozen=True)
class _Read:
    key: object = field(hash=False)
    read: Callable[[list[Any]], Sequence[Any]] = field(compare=False)

    def __call__(self, asked: Sequence[list[Any]]) -> Sequence[list[Any] | None]:
        if len(asked) > 1:
            with suppress(Exception):
                parts = iter(self.read([*chain(*asked)]))
                return [[next(parts) for _ in items] for items in asked]
        return [None] * len(asked)


def search_whole(
    cluster: Cluster, name: str, alias: str, body: Mapping[str, Any], action: str
) -> dict[str, Any]:
    """Search one of the indices of `name`, and accept only a complete reply.

    It asks the primaries: a replica that copies segments lags behind a refresh.
    """
    with cluster.translating(action), requiring_index(name):
        reply: dict[str, Any] = cluster.client.search(
            index=alias, body=body, allow_partial_search_results=False, preference="_primary"
        )
    check_search(reply, action)
    return reply


def search_stored(
    cluster: Cluster, target: str, body: Mapping[str, Any], shard: int | None = None
) -> dict[str, Any]:
    """Search the primaries of any index, past its default pipeline. The reply is complete."""
    action = f"read {target!r}"
    params = {
        "allow_partial_search_results": "false",
        "search_pipeline": "_none",
        "preference": "_primary" if shard is None else f"_shards:{shard}|_primary",
    }
    with cluster.translating(action):
        reply: dict[str, Any] = cluster.client.search(index=target, body=body, params=params)
    check_search(reply, action)
    return reply


def every_hit(
    cluster: Cluster, name: str, alias: str, body: Mapping[str, Any], action: str
) -> Iterator[dict[str, Any]]:
    """Yield the hits of `search_whole`, from all its `pages`."""
    search = partial(search_whole, cluster, name, alias, action=action)
    return (hit for page in pages(search, body) for hit in page)


def pages(
    search: Callable[[dict[str, Any]], Mapping[str, Any]], body: Mapping[str, Any]
) -> Iterator[list[dict[str, Any]]]:
    """Yield pages of hits. `body` needs a `size`, and a `sort` on which no two hits tie."""
    paged = {**body, "track_total_hits": False}
    while True:
        yield (page := search(paged)["hits"]["hits"])
        if len(page) < paged["size"]:
            return
        paged["search_after"] = page[-1]["sort"]


def refresh(cluster: Cluster, target: str) -> None:
    action = f"refresh {target!r}"
    with cluster.translating(action):
        shards = cluster.client.indices.refresh(index=target)["_shards"]
    check_refresh(shards, action)


def read_changes(
    cluster: Cluster, target: str, read: Checkpoints, source: Sequence[str] | bool = True
) -> Iterator[list[dict[str, Any]]]:
    """Yield the hits beyond `read` in the order of their changes, and advance it.

    `_seq_no` is per shard and becomes visible out of order. All changes up to a shard's global
    checkpoint are applied, so after a refresh a search of the primary sees each of them. After
    a failover, a shard's hits come again.
    """
    while True:
        checkpoints = read_checkpoints(cluster, target)
        refresh(cluster, target)
        for shard, checkpoint in sorted(checkpoints.items()):
            while (after := read.get(shard, -1)) < checkpoint:
                body = {
                    "query": {"range": {"_seq_no": {"gt": after, "lte": checkpoint}}},
                    "sort": ["_seq_no"],
                    "_source": source,
                    "seq_no_primary_term": True,
                    "size": PAGE,
                    "track_total_hits": False,
                }
                hits = search_stored(cluster, shard.index, body, shard.number)["hits"]["hits"]
                if hits:
                    yield hits
                read[shard] = hits[-1]["_seq_no"] if len(hits) == PAGE else checkpoint
        if not (moved := checkpoints.keys() - read_primaries(cluster, target)):
            return
        for shard in moved:
            read.pop(shard, None)


def read_checkpoints(cluster: Cluster, target: str) -> Checkpoints:
    """Return each shard's checkpoint, once it covers the writes that came before this call."""
    wanted: Checkpoints = {}
    for progress in _progress(cluster, target):
        wanted = {shard: wanted.get(shard, each["max_seq_no"]) for shard, each in progress.items()}
        reached = {shard: each["global_checkpoint"] for shard, each in progress.items()}
        if all(reached[shard] >= wanted[shard] for shard in reached):
            break
    # A translog that is synced rarely holds the checkpoint back, but the writes are long applied.
    return {shard: max(reached[shard], wanted[shard]) for shard in reached}


def read_primaries(cluster: Cluster, target: str) -> set[Shard]:
    """Return the primary shards. If they differ after a read, repeat that read.

    A replica that copies segments answers as the primary as soon as it is promoted, while it
    still lags. A refresh waits for it to catch up.
    """
    return set(next(_progress(cluster, target)))


def error_types(error: Mapping[str, Any] | None) -> str:
    """List the chain of an error's types. Its reasons are left out: they can quote documents."""
    types = []
    while error:
        types.append(str(error.get("type")))
        error = error.get("caused_by") or next(iter(error.get("root_cause", ())), None)
    return ", ".join(dict.fromkeys(types)) or "no reason given"


def incomplete(action: str, cause: str) -> IncompleteReplyError:
    return IncompleteReplyError(
        f"Could not {action}: OpenSearch did not complete the request ({cause}). "
        "Check the cluster's health and log, then try again."
    )


def check_search(reply: Mapping[str, Any], action: str) -> None:
    if "too_complex_to_determinize" in error_types(reply.get("error")):
        raise InputError("The filter's wildcard pattern is too complex. Use fewer wildcards.")
    if "error" in reply:
        raise incomplete(action, error_types(reply["error"]))
    if reply["timed_out"]:
        raise incomplete(action, "it timed out")
    shards = reply["_shards"]
    if shards["failed"] or shards["successful"] < shards["total"]:
        raise incomplete(action, f"{shards['successful']} of {shards['total']} shards answered")


def check_refresh(shards: Mapping[str, int], action: str) -> None:
    if shards["failed"] or not shards["successful"]:
        raise incomplete(action, f"{shards['successful']} of {shards['total']} shards answered")


@contextmanager
def requiring_index(name: str) -> Iterator[None]:
    """Report a missing index under the name that the user knows."""
    try:
        yield
    except exceptions.NotFoundError as error:
        # A shard that has just moved is a 404 too.
        if error.error != "index_not_found_exception":
            raise
        raise missing_index(name) from None


def _progress(cluster: Cluster, target: str) -> Iterator[dict[Shard, dict[str, int]]]:
    """Yield the sequence numbers from each try that every primary answered, or raise."""
    action, answered = f"read the progress of {target!r}", False
    for _ in attempts():
        with cluster.translating(action):
            indices = cluster.client.indices
            stats = indices.stats(index=target, metric="docs", level="shards")
            sizes = indices.get_settings(index=target, name="index.number_of_shards")
        progress = {
            Shard(index, int(number), copy["routing"]["node"]): copy["seq_no"]
            for index, body in stats["indices"].items()
            for number, copies in body["shards"].items()
            for copy in copies
            if copy["routing"]["primary"] and copy.get("seq_no")
        }
        counts = (int(body["settings"]["index"]["number_of_shards"]) for body in sizes.values())
        if progress and len(progress) == sum(counts):
            answered = True
            yield progress
    if not answered:
        raise incomplete(action, "a primary shard is missing")
