"""Which failures pass by themselves, and how long to wait for that."""

import random
import time
from collections.abc import Iterator, Mapping
from typing import Any, Final

ATTEMPTS: Final = 8
FIRST_PAUSE: Final = 0.1

PASSING_STATUSES: Final = (429, 502, 503, 504)
# These come with any status, or with none inside a reply of 200.
PASSING_TYPES: Final = frozenset(
    {
        "already_closed_exception",
        "circuit_breaking_exception",
        "cluster_manager_not_discovered_exception",
        "connect_transport_exception",
        "illegal_index_shard_state_exception",
        "index_shard_closed_exception",
        "no_shard_available_action_exception",
        "node_closed_exception",
        "node_disconnected_exception",
        "node_not_connected_exception",
        "rejected_execution_exception",
        "retry_on_primary_exception",
        "search_context_missing_exception",
        "shard_not_found_exception",
        "unavailable_shards_exception",
    }
)


def attempts() -> Iterator[int]:
    """Count tries, with a doubling, jittered pause before each repeat: 13 s in all at most."""
    for attempt in range(ATTEMPTS):
        if attempt:
            time.sleep(FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1))
        yield attempt


def is_lasting_block(error: Any) -> bool:
    """A full disk's block comes as a 429, and the lack of a cluster manager as a block."""
    return any(
        cause.get("type") == "cluster_block_exception"
        and "SERVICE_UNAVAILABLE/" not in str(cause.get("reason"))
        for cause in _causes(error)
    )


def passing_cause(error: Any, status: object = None) -> str | None:
    """A name for the failure, unless waiting would not help."""
    types = [str(cause.get("type")) for cause in _causes(error)]
    # Too many buckets is a 503.
    if is_lasting_block(error) or "too_many_buckets_exception" in types:
        return None
    for kind in types:
        if kind in PASSING_TYPES or kind == "cluster_block_exception":
            return kind
    # The index was there when the search began, so a node gave up its shard meanwhile.
    if "search_phase_execution_exception" in types and "index_not_found_exception" in types:
        return "shard_not_found_exception"
    return f"HTTP {status}" if status in PASSING_STATUSES else None


def passing_cause_within(reply: Any) -> str | None:
    """The same for a reply of 200, whose searches, documents and shards fail one by one."""
    causes = [passing_cause(*failure) for failure in _failures(reply)]
    return causes[0] if causes and all(causes) else None


def _failures(reply: Any) -> Iterator[tuple[Any, object]]:
    match reply:
        case {"responses": [*parts]} | {"docs": [*parts]}:
            for part in parts:
                yield from _failures(part)
        case {"error": error}:
            yield error, reply.get("status")
        case {"_shards": {"failures": [*failures]}}:
            yield from ((failure.get("reason"), None) for failure in failures)


def _causes(error: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(error, Mapping):
        yield error
        shards = [shard.get("reason") for shard in error.get("failed_shards", ())]
        for inner in (error.get("caused_by"), *error.get("root_cause", ()), *shards):
            yield from _causes(inner)
