"""Failed requests: which are worth trying again, and how to explain the rest to a user."""

import random
import ssl
import time
from collections.abc import Iterator, Mapping
from typing import Any, Final

from opensearchpy import exceptions
from urllib3.exceptions import ConnectTimeoutError

from rag_opensearch.errors import RagError

_MAX_REASON_LENGTH: Final = 300
ATTEMPTS: Final = 8
FIRST_PAUSE: Final = 0.1

_PASSING_STATUSES: Final = (429, 502, 503, 504)
# These come with any status, or with none inside a reply of 200.
_PASSING_TYPES: Final = frozenset(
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


class NotOpenSearch(exceptions.OpenSearchException):
    """Something answered, but not as OpenSearch would."""


class ReplyLost(exceptions.OpenSearchException):
    """The node at `address` may have got the request, but gave no reply."""

    def __init__(self, error: exceptions.TransportError, address: str, wrote: bool) -> None:
        super().__init__(address)
        self.error, self.address, self.wrote = error, address, wrote


def attempts() -> Iterator[int]:
    """Count tries, with a doubling, jittered pause before each repeat: 13 s in all at most."""
    for attempt in range(ATTEMPTS):
        if attempt:
            time.sleep(FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1))
        yield attempt


def passing_cause(error: Any, status: object = None) -> str | None:
    """Name a failure that may pass by itself. None if waiting would not help."""
    types = [str(cause.get("type")) for cause in _reported_causes(error)]
    # Too many buckets is a 503.
    if is_lasting_block(error) or "too_many_buckets_exception" in types:
        return None
    for kind in types:
        if kind in _PASSING_TYPES or kind == "cluster_block_exception":
            return kind
    # The index was there when the search began, so a node gave up its shard meanwhile.
    if "search_phase_execution_exception" in types and "index_not_found_exception" in types:
        return "shard_not_found_exception"
    return f"HTTP {status}" if status in _PASSING_STATUSES else None


def passing_cause_within(reply: Any) -> str | None:
    """Name a passing failure in a reply of 200, whose parts fail one by one."""
    causes = [passing_cause(*failure) for failure in _failures(reply)]
    return causes[0] if causes and all(causes) else None


def is_lasting_block(error: Any) -> bool:
    """Tell whether a block needs an operator, as a full disk's does, though it comes as a 429.

    The lack of a cluster manager comes as a block too, but passes.
    """
    return any(
        cause.get("type") == "cluster_block_exception"
        and "SERVICE_UNAVAILABLE/" not in str(cause.get("reason"))
        for cause in _reported_causes(error)
    )


def never_sent(error: exceptions.TransportError) -> bool:
    """Tell whether connecting failed. A refusal and an unknown host count as this time-out."""
    return isinstance(error.args[2], ConnectTimeoutError)


def explain(error: exceptions.OpenSearchException, address: str) -> str:
    """Return the cause, then the remedy."""
    if isinstance(error, ReplyLost):
        unsent = isinstance(
            _causes(error.error.args[2])[-1], RagError | ssl.SSLCertVerificationError
        )
        doubt = " The write may still take effect, and it is safe to run this again."
        return explain(error.error, error.address) + (doubt if error.wrote and not unsent else "")
    if isinstance(error, exceptions.ConnectionError):
        return _explain_no_reply(error, address)
    if isinstance(error, exceptions.TransportError):
        return _explain_refusal(error, address)
    # A serialisation error's first argument is the text that it could not read, or the value
    # that it could not write. Neither is quoted: both may hold documents.
    if isinstance(error, exceptions.SerializationError) and not isinstance(error.args[0], str):
        return "the request holds a value that JSON cannot express. Use plain JSON values."
    if isinstance(error, NotOpenSearch | exceptions.SerializationError):
        return (
            f"what answers at {address} is not OpenSearch's REST API. Check the URL's port and "
            "path; OpenSearch listens on 9200 by default, and Dashboards on 5601."
        )
    return f"a request to {address} failed ({type(error).__name__}). See the cluster's log."


def _explain_no_reply(error: exceptions.ConnectionError, address: str) -> str:
    causes = _causes(error.args[2])
    last = causes[-1]
    if isinstance(causes[0], RagError):
        return str(causes[0])
    if isinstance(error, exceptions.ConnectionTimeout):
        return (
            f"{address} did not answer in time. Check the cluster's load, or raise the time-out "
            "(RAG_OPENSEARCH_TIMEOUT)."
        )
    if isinstance(last, ssl.SSLCertVerificationError):
        return (
            f"the TLS certificate of {address} could not be verified "
            f"({last.verify_message.rstrip('.')}). Use a host name that it lists, and give the "
            "CA that signed it (RAG_OPENSEARCH_CA_FILE)."
        )
    if isinstance(last, ssl.SSLError):
        return (
            f"TLS with {address} failed ({last.reason or 'connection closed'}). If the cluster "
            "has no TLS, write http://. If it wants a client certificate, give one "
            "(RAG_OPENSEARCH_CLIENT_CERT and RAG_OPENSEARCH_CLIENT_KEY)."
        )
    if isinstance(last, ConnectionResetError | BrokenPipeError):
        wants = "a client certificate" if address.startswith("https:") else "https://"
        return (
            f"{address} closed the connection without answering. Check that the cluster is "
            f"running, and whether it wants {wants}."
        )
    cause = (isinstance(last, OSError) and last.strerror) or type(last).__name__
    return f"cannot reach OpenSearch at {address} ({cause}). Check the URL, and that it is running."


def _causes(error: BaseException) -> list[BaseException]:
    """List the error and those it wraps. urllib3 wraps by argument as well as by cause."""
    inner = error.__cause__ or next((a for a in error.args if isinstance(a, BaseException)), None)
    return [error, *_causes(inner)] if inner else [error]


def _explain_refusal(error: exceptions.TransportError, address: str) -> str:
    status = error.status_code
    kind, reason = _root_cause(error.info)
    detail = f"HTTP {status}, {kind}: {reason}" if kind else f"HTTP {status}"
    if status == 401:
        return (
            f"{address} did not accept the credentials (HTTP 401). Check the user name and "
            "password (RAG_OPENSEARCH_USERNAME and RAG_OPENSEARCH_PASSWORD). For the local node, "
            "leave the URL out, or take it from `rag-opensearch local status --json`."
        )
    # What the security plugin says to most requests once a `dls` query holds a terms lookup.
    if "filter level DLS" in reason:
        return (
            f"document security limits this account on that index ({detail}). Use an account "
            "whose roles have no `dls` there."
        )
    # A block comes as a 403 or a 429, so it is told apart first.
    if kind in ("cluster_block_exception", "index_create_block_exception") and status != 503:
        return (
            f"{address} blocks this, as it does when an index is read-only or a disk is nearly "
            f"full ({detail}). Free some disk space, or lift the block."
        )
    if status == 403:
        return (
            f"{address} does not permit this ({detail}). Check the account's credentials, "
            "and grant it access to the index."
        )
    if status == 413:
        return f"the request is too large for {address} ({detail}). Raise http.max_content_length."
    if status == 429:
        return f"{address} is overloaded ({detail}). Wait and try again, or send less at once."
    if status in (502, 503, 504):
        return f"{address} is unavailable ({detail}). Check the cluster's health and try again."
    return f"{address} answered with an error ({detail}). Mend that, or see the cluster's log."


def _root_cause(body: Any) -> tuple[str, str]:
    """Return OpenSearch's type and reason. A proxy's text is left out: AWS's echoes the token."""
    match body:
        case {"error": {"root_cause": [{"type": kind} as root, *_]} | ({"type": kind} as root)}:
            reason = " ".join(str(root.get("reason")).split())
            cut = "..." if len(reason) > _MAX_REASON_LENGTH else ""
            return str(kind), reason[:_MAX_REASON_LENGTH] + cut
    return "", ""


def _failures(reply: Any) -> Iterator[tuple[Any, object]]:
    match reply:
        case {"responses": [*parts]} | {"docs": [*parts]}:
            for part in parts:
                yield from _failures(part)
        case {"error": error}:
            yield error, reply.get("status")
        case {"_shards": {"failures": [*failures]}}:
            yield from ((failure.get("reason"), None) for failure in failures)


def _reported_causes(error: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(error, Mapping):
        yield error
        shards = [shard.get("reason") for shard in error.get("failed_shards", ())]
        for inner in (error.get("caused_by"), *error.get("root_cause", ()), *shards):
            yield from _reported_causes(inner)
