"""An answer as server-sent events.

Tokens are not streamed: until the last passage is weighed and the quote is checked, the words so
far may still be replaced or withdrawn.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from rag_opensearch.server.guard import unless_left
from rag_opensearch.server.problems import refusal_for
from rag_opensearch.types import Answer, WeighedPassage


class AnswerStream(EventSourceResponse):
    def __init__(
        self,
        passages: list[WeighedPassage],
        answer: asyncio.Future[Answer],
        record: Callable[[Answer], Awaitable[None]],
    ) -> None:
        """The answer is sent only if `record` returns."""
        self._answer, self._record = answer, record
        # The header stops nginx from holding the first event back.
        super().__init__(self._events(passages), headers={"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with suppress(ClientDisconnect, OSError):
                await unless_left(receive, self.stream_response(send))
        finally:
            self._answer.cancel()

    async def _events(self, passages: list[WeighedPassage]) -> AsyncIterator[bytes]:
        yield format_sse_event(event="passages", data_str=to_json({"passages": passages}).decode())
        try:
            await self._record(answer := await self._answer)
            event = format_sse_event(event="answer", data_str=to_json(answer).decode())
        except Exception as error:
            event = format_sse_event(event="error", data_str=json.dumps(refusal_for(error).body()))
        yield event
