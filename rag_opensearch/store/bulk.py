"""Bulk requests of bounded size, with a result for every item."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.errors import ClusterError, InputError
from rag_opensearch.store.cluster import Cluster, log
from rag_opensearch.store.failures import attempts, is_lasting_block
from rag_opensearch.store.layout import missing_index

# ~ Failures that OpenSearch reports inside a successful reply.


class IncompleteReplyError(ClusterError):
    """Part of a read failed, so none of it may be used."""


def error_types(error: Mapping[str, Any] | None) -> str:
    """The chain of an error's types. Its reasons are left out, as they can quote documents."""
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


def search_whole(
    cluster: Cluster, name: str, alias: str, body: Mapping[str, Any], action: str
) -> dict[str, Any]:
    """Search one of the indices of `name`, and accept only a complete reply.

    It asks the primaries: a replica that copies segments lags behind a refresh.
    """
    with cluster.translating(action):
        try:
            reply: dict[str, Any] = cluster.client.search(
                index=alias, body=body, allow_partial_search_results=False, preference="_primary"
            )
        except exceptions.NotFoundError as error:
            # A shard that has just moved is a 404 too.
            if error.error != "index_not_found_exception":
                raise
            raise missing_index(name) from None
    check_search(reply, action)
    return reply


def every_hit(
    cluster: Cluster, name: str, alias: str, body: Mapping[str, Any], action: str
) -> Iterator[dict[str, Any]]:
    """Page after page. The body has a `size`, and a `sort` on which no two hits tie."""
    paged = {**body, "track_total_hits": False}
    while True:
        page = search_whole(cluster, name, alias, paged, action)["hits"]["hits"]
        yield from page
        if len(page) < paged["size"]:
            return
        paged["search_after"] = page[-1]["sort"]


# Small managed clusters refuse requests over 10 MiB.
MAX_REQUEST_BYTES: Final = 4 * 2**20
BUSY: Final = 429
CONFLICT: Final = 409
ABSENT: Final = 404


@dataclass(frozen=True)
class Result:
    status: int
    error: str | None = None


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def operation(action: str, header: Mapping[str, Any], body: str | None = None) -> bytes:
    line = compact({action: header})
    return (f"{line}\n" if body is None else f"{line}\n{body}\n").encode()


def send(
    cluster: Cluster, name: str, alias: str, operations: Iterable[bytes], *, refresh: bool = False
) -> list[Result]:
    """One result for each operation. A failure that is not the item's own is raised."""
    return [
        result
        for request in _requests(operations)
        for result in _send_patiently(cluster, name, alias, request, refresh)
    ]


def _requests(operations: Iterable[bytes]) -> Iterator[list[bytes]]:
    request: list[bytes] = []
    size = 0
    for item in operations:
        if request and size + len(item) > MAX_REQUEST_BYTES:
            yield request
            request, size = [], 0
        request.append(item)
        size += len(item)
    if request:
        yield request


def _send_patiently(
    cluster: Cluster, name: str, alias: str, request: list[bytes], refresh: bool
) -> list[Result]:
    results = [Result(BUSY)] * len(request)
    waiting = list(range(len(request)))
    for attempt in attempts():
        if attempt:
            log.info("Trying again after %s", "a busy bulk")
        replies = _send_once(cluster, name, alias, [request[n] for n in waiting], refresh)
        for n, result in zip(waiting, replies, strict=True):
            results[n] = result
        waiting = [n for n in waiting if results[n].status == BUSY]
        if not waiting:
            return results
    raise ClusterError(
        f"Could not write to {name!r}: OpenSearch stayed too busy "
        f"({results[waiting[0]].error}). Lower its load and run this again."
    )


def _send_once(
    cluster: Cluster, name: str, alias: str, request: list[bytes], refresh: bool
) -> list[Result]:
    with cluster.translating(f"write to {name!r}"):
        try:
            # With `require_alias`, a write that follows a drop cannot auto-create an index.
            reply = cluster.client.bulk(
                body=b"".join(request), index=alias, require_alias=True, refresh=refresh
            )
        except exceptions.TransportError as error:
            body = error.info if isinstance(error.info, dict) else {}
            if error.status_code != BUSY or is_lasting_block(body.get("error")):
                raise
            return [Result(BUSY, "HTTP 429")] * len(request)
    return [_result(name, *item.values()) for item in reply["items"]]


def _result(name: str, item: Mapping[str, Any]) -> Result:
    if not (error := item.get("error")):
        return Result(item["status"])
    if error["type"] == "index_not_found_exception":
        raise missing_index(name)
    if is_lasting_block(error):
        raise ClusterError(
            f"Could not write to {name!r}: {error.get('reason')} "
            "Free disk space or lift the block, then run this again."
        )
    if error["type"] == "security_exception":
        raise ClusterError(
            f"Could not write to {name!r}: this account may not. "
            f"Grant it write access to '{name}~*'."
        )
    return Result(item["status"], error_types(error))
