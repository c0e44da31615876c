"""Sending a request to one of several nodes, and again where that can do no harm."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, Final

from opensearchpy import Transport, exceptions

from rag_opensearch.store.failures import ReplyLost, never_sent
from rag_opensearch.store.retries import attempts, passing_cause, passing_cause_within

REPEATABLE_POSTS: Final = ("/_search", "/_msearch", "/_mget", "/_count", "/_refresh")
PATIENCE_SECONDS: Final = 15

log = logging.getLogger("rag_opensearch.store")

Send = Callable[[Transport], Any]


class Failover(Transport):
    """Stays with one node until that fails. `nodes` has a transport for each address."""

    def __init__(self, _hosts: object, nodes: Mapping[str, Transport]) -> None:
        super().__init__([])
        self._nodes = list(nodes.items())
        self._current = 0

    def perform_request(
        self, method: str, url: str, params: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        def send(node: Transport) -> Any:
            # The library takes its own options out of `params`.
            return node.perform_request(method, url, dict(params or {}), *args, **kwargs)

        if method in ("GET", "HEAD") or url.endswith(REPEATABLE_POSTS):
            return self._read_patiently(send)
        return self._deliver(send, repeatable=False)

    def close(self) -> None:
        for _, node in self._nodes:
            node.close()

    def _read_patiently(self, send: Send) -> Any:
        """The last reply may still hold failures: its reader must check it."""
        # A node without a cluster manager takes 30 s to say so, which is patience enough.
        deadline = time.monotonic() + PATIENCE_SECONDS
        reply, refusal, cause = None, None, None
        for _ in attempts():
            if cause:
                log.info("Trying again after %s", cause)
            try:
                reply, refusal = self._deliver(send, repeatable=True), None
                cause = passing_cause_within(reply)
            except exceptions.TransportError as error:
                refusal, cause = error, _passing(error)
            if not cause or time.monotonic() > deadline:
                break
        if refusal:
            raise refusal
        return reply

    def _deliver(self, send: Send, repeatable: bool) -> Any:
        """The reply of the first node that gives one."""
        count = len(self._nodes)
        position, unreached = self._current, 0
        # A load balancer may have dropped an idle connection, so a lone node gets a second try.
        spare_drops, spare_time_outs = (count, min(count - 1, 1)) if repeatable else (0, 0)
        while True:
            address, node = self._nodes[position]
            try:
                return send(node)
            except exceptions.TransportError as error:
                unanswered = isinstance(error, exceptions.ConnectionError)
                if unanswered or _passing(error):
                    self._current = position = (position + 1) % count
                if not unanswered:
                    raise
                if never_sent(error):
                    unreached += 1
                    if unreached >= count:
                        raise
                    cause = "an unreachable node"
                elif isinstance(error, exceptions.ConnectionTimeout) and spare_time_outs:
                    spare_time_outs, cause = spare_time_outs - 1, "a time-out"
                elif not isinstance(error, exceptions.ConnectionTimeout) and spare_drops:
                    spare_drops, cause = spare_drops - 1, "a dropped connection"
                else:
                    raise ReplyLost(error, address, wrote=not repeatable) from None
                log.info("Trying again after %s", cause)


def _passing(error: exceptions.TransportError) -> str | None:
    body = error.info if isinstance(error.info, dict) else {}
    return passing_cause(body.get("error"), error.status_code)
