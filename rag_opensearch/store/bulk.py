"""Bulk writes in requests of bounded size, with a result for every item."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.errors import ClusterError
from rag_opensearch.store.cluster import Cluster, log
from rag_opensearch.store.failures import attempts, is_lasting_block
from rag_opensearch.store.layout import missing_index
from rag_opensearch.store.reads import error_types

# Small managed clusters refuse requests over 10 MiB.
MAX_REQUEST_BYTES: Final = 4 * 2**20
_BUSY: Final = 429
CONFLICT: Final = 409
ABSENT: Final = 404


@dataclass(frozen=True)
class Result:
    status: int
    error: str | None = None


def send(
    cluster: Cluster, name: str, alias: str, operations: Iterable[bytes], *, refresh: bool = False
) -> list[Result]:
    """Return a result for each operation. A failure that is not the item's own is raised."""
    return [
        result
        for request in _requests(operations)
        for result in _send_patiently(cluster, name, alias, request, refresh)
    ]


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def operation(action: str, header: Mapping[str, Any], body: str | None = None) -> bytes:
    line = compact({action: header})
    return (f"{line}\n" if body is None else f"{line}\n{body}\n").encode()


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
    results = [Result(_BUSY)] * len(request)
    waiting = list(range(len(request)))
    for attempt in attempts():
        if attempt:
            log.info("Trying again after %s", "a busy bulk")
        replies = _send_once(cluster, name, alias, [request[n] for n in waiting], refresh)
        for n, result in zip(waiting, replies, strict=True):
            results[n] = result
        waiting = [n for n in waiting if results[n].status == _BUSY]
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
            if error.status_code != _BUSY or is_lasting_block(body.get("error")):
                raise
            return [Result(_BUSY, "HTTP 429")] * len(request)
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
