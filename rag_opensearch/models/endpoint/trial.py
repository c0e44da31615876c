"""Finds out what an endpoint can do, with a fixed text and before any passage is sent."""

import math
import time
from contextlib import suppress
from threading import Lock
from typing import Final

from rag_opensearch.errors import EndpointError
from rag_opensearch.models.endpoint.client import Client, RefusedError, Session
from rag_opensearch.models.endpoint.replies import Reply
from rag_opensearch.models.endpoint.settings import Endpoint
from rag_opensearch.types import Notify

_MESSAGES: Final = ({"role": "user", "content": "Finish this sentence: The capital of France"},)
_TOKENS: Final = 3
# The most that OpenAI's API allows, and then a lower limit for servers that refuse it.
_OPTION_COUNTS: Final = (20, 5)
# Between two runs, a log-probability moves with what shares the server's batch.
_SAME: Final = 0.5
# The other questions of a batch do not each wait for a server that has just failed.
_FAILURE_SECONDS: Final = 1.0


class Trial:
    def __init__(self, endpoint: Endpoint, client: Client, notify: Notify) -> None:
        self._endpoint, self._client, self._notify = endpoint, client, notify
        self._options: int | None = None if endpoint.logprobs else 0
        self._failure, self._failed_at = "", -math.inf
        self._lock = Lock()

    def options(self) -> int:
        """How many log-probabilities to ask for at each token; 0 if the server gives none."""
        with self._lock:
            if self._options is None and time.monotonic() - self._failed_at > _FAILURE_SECONDS:
                (found,) = self._client.run([self._find])
                if isinstance(found, EndpointError):
                    self._failure, self._failed_at = str(found), time.monotonic()
                else:
                    self._options = found
            if self._options is None:
                raise EndpointError(self._failure)
            return self._options

    async def _find(self, session: Session) -> int:
        reply, options = await _first_accepted(session)
        if self._endpoint.prefill and not await _continues(session, reply, options):
            raise EndpointError(
                f"The endpoint {self._endpoint.url} does not continue a started reply with its "
                "log-probabilities. Turn prefill off."
            )
        if not reply.steps:
            self._notify("The endpoint gives no log-probabilities, so the passages vote.")
        return options if reply.steps else 0


async def _first_accepted(session: Session) -> tuple[Reply, int]:
    for options in _OPTION_COUNTS:
        with suppress(RefusedError):
            return await session.complete(_MESSAGES, _TOKENS, options), options
    return await session.complete(_MESSAGES, _TOKENS, 0), 0


async def _continues(session: Session, reply: Reply, options: int) -> bool:
    """Given the start of its own reply, it must find the next token as likely as it did."""
    if len(reply.steps) < 2:
        return False
    *before, last = reply.steps
    started = b"".join(step.piece for step in before).decode(errors="replace")
    try:
        steps = (await session.complete(_MESSAGES, 1, options, started)).steps
    except RefusedError:
        return False
    again = steps[0].options.get(last.piece, -math.inf) if steps else -math.inf
    return abs(again - last.options[last.piece]) < _SAME
