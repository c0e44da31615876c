"""Gets replies from a server, on a background event loop, in the dialect that it accepts.

Only a trial with a fixed text changes the dialect, so no asker's request can change another's.
"""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import cache
from typing import Final
from weakref import WeakKeyDictionary

from rag_opensearch.batch import this_thread
from rag_opensearch.errors import EndpointError
from rag_opensearch.models.batching import Steps, awaited
from rag_opensearch.models.openai.client import Client, RefusedError, event_loop
from rag_opensearch.models.openai.dialect import Ask, Dialect
from rag_opensearch.models.openai.replies import Reply, spelling
from rag_opensearch.settings import Endpoint
from rag_opensearch.types import Notify

# In characters. They turn a limit in tokens into one that can be checked without the tokenizer.
_LONGEST_TOKEN: Final = 128
_LONG_TOKEN: Final = 8
_ROOM: Final = 2048
_TRIAL: Final = Ask(
    [
        {"role": "system", "content": "Answer in one short sentence."},
        {"role": "user", "content": "What is the capital of Italy?"},
        {"role": "assistant", "content": "It is Rome."},
        {"role": "user", "content": "What is the capital of France?"},
    ],
    max_tokens=32,
)
# Between two runs, a log-probability moves with what shares the server's batch.
_SAME: Final = 0.5
OnText = Callable[[Reply], None]


class _Batch:
    """A thread leads one batch of questions at a time, and waits for no other's requests."""

    def __init__(self, concurrency: int) -> None:
        self.turns, self.trying = asyncio.Semaphore(concurrency), asyncio.Lock()


class Chat:
    def __init__(self, endpoint: Endpoint, notify: Notify) -> None:
        self._endpoint, self._client = endpoint, Client(endpoint)
        self._notify = cache(lambda message: notify(message))  # Each message once.
        self._batches = WeakKeyDictionary[threading.Thread, _Batch]()
        self._dialects: dict[bool, Dialect] = {}
        """For whole replies and for streams, of which a server may refuse more."""

    @property
    def dialect(self) -> Dialect:
        """Known once there has been a reply."""
        return self._dialects[False]

    def reply(self, ask: Ask) -> Steps[Reply]:
        return (yield from awaited(self.start(ask)))

    def start(self, ask: Ask, on_text: OnText | None = None) -> Future[Reply]:
        """With `on_text` the reply is streamed. Cancelling the future closes its connection."""
        leader = this_thread.member.leader if this_thread.member else threading.current_thread()
        batch = self._batches.setdefault(leader, _Batch(self._endpoint.concurrency))
        job = self._reply(ask, on_text, batch.turns, batch.trying)
        return asyncio.run_coroutine_threadsafe(job, event_loop())

    async def _reply(
        self, ask: Ask, on_text: OnText | None, turns: asyncio.Semaphore, trying: asyncio.Lock
    ) -> Reply:
        streams = on_text is not None
        try:
            async with turns:
                dialect = await self._dialect(streams, trying)
                try:
                    reply = await self._with_room(ask, dialect, on_text)
                except RefusedError:
                    # If the trial's text passes, the fault was this request's, such as its length.
                    if (other := await self._dialect(streams, trying, dialect)) == dialect:
                        raise
                    reply = await self._with_room(ask, dialect := other, on_text)
            return _checked(reply, ask, dialect)
        except EndpointError as error:
            failure = EndpointError(str(error), error.fault)
        raise failure  # Anew, as the first one's context holds the server's reply.

    async def _dialect(
        self, streams: bool, trying: asyncio.Lock, refused: Dialect | None = None
    ) -> Dialect:
        known = self._dialects
        if known.get(streams) not in (None, refused):
            return known[streams]
        with self._client.in_time():
            async with trying:
                if not known:
                    first = Dialect() if self._endpoint.logprobs else Dialect(options=None)
                    known[False] = await self._tried(first)
                if streams not in known:  # A draft has no use for a token's alternatives.
                    options = None if known[False].options is None else 0
                    known[True] = replace(known[False], stream=True, options=options, scores=False)
                if known[streams] is refused:
                    known[streams] = await self._tried(refused, streams)
        return known[streams]

    async def _tried(self, dialect: Dialect, streams: bool = False) -> Dialect:
        """What the server accepts and does, as far as the trial's text shows it."""
        dialect, reply = await self._accepted(dialect)
        reasons = reply.reasoned or (reply.is_cut and not reply.text)
        if reply.is_cut and not reasons:  # A closing tag may be still to come.
            with suppress(RefusedError):
                reply = await self._post(_TRIAL, replace(dialect, room=_ROOM // 2))
        if reasons or reply.reasoned:
            # After its reasoning, a model is sure of whatever it says.
            thinking = dialect.thinking or reply.closed_unopened
            dialect = replace(dialect, room=_ROOM, thinking=thinking, options=None)
        elif not reply.steps:
            dialect = replace(dialect, options=None)
        if streams:
            return dialect
        if self._endpoint.prefill and not await self._agrees(reply, dialect, scored=False):
            raise EndpointError(
                f"The endpoint {self._client.url} does not continue a started reply with its "
                "log-probabilities. Turn prefill off."
            )
        if dialect.options is None and self._endpoint.logprobs:
            why = "'s model reasons" if dialect.room else " gives no log-probabilities"
            self._notify(f"The endpoint{why}, so the passages vote.")
        with suppress(EndpointError):
            return replace(dialect, scores=await self._agrees(reply, dialect, scored=True))
        return replace(dialect, scores=False)

    async def _accepted(self, dialect: Dialect) -> tuple[Dialect, Reply]:
        try:
            return dialect, await self._post(_TRIAL, dialect)
        except RefusedError as refusal:
            if lesser := dialect.without(refusal.reason):
                return await self._accepted(lesser)
            for guess in dialect.guesses():
                with suppress(RefusedError):
                    return guess, await self._post(_TRIAL, guess)
            raise

    async def _agrees(self, reply: Reply, dialect: Dialect, scored: bool) -> bool:
        """Given the start of its own reply, it must find the second token as likely as it did."""
        if not dialect.options or len(reply.steps) < 2:
            return False
        first, second = reply.steps[:2]
        started = (first.piece + (second.piece if scored else b"")).decode(errors="replace")
        with suppress(RefusedError):
            ask = Ask(_TRIAL.messages, 1, started=started, scored=scored)
            again = await self._post(ask, replace(dialect, scores=True))
            for step in spelling(started, again.prompt_steps)[-1:] if scored else again.steps[:1]:
                found = step.options.get(step.piece if scored else second.piece, -math.inf)
                return abs(found - second.log_probability) < _SAME
        return False

    async def _with_room(self, ask: Ask, dialect: Dialect, on_text: OnText | None) -> Reply:
        reply = await self._post(ask, dialect, on_text)
        starved = not reply.text or (reply.reasoned and not dialect.room and not on_text)
        if reply.is_cut and starved and not ask.started:
            reply = await self._post(ask, replace(dialect, room=4 * dialect.room or _ROOM), on_text)
            if reply.is_cut and not reply.text:
                raise EndpointError(
                    "The endpoint used all its tokens without replying, as a reasoning model does. "
                    "Turn reasoning off in the server, or choose another model."
                )
        return reply

    async def _post(self, ask: Ask, dialect: Dialect, on_text: OnText | None = None) -> Reply:
        reply = Reply(dialect.options is not None, ask.cue, dialect.thinking)
        body = {"model": self._endpoint.model} | dialect.body(ask)
        most = (ask.max_tokens + dialect.room) * _LONGEST_TOKEN + 2 * len(ask.started)
        with self._client.in_time():
            async with aclosing(self._client.post(body)) as chunks:
                async for chunk in chunks:
                    reply.add(chunk)
                    if max(reply.size, len(reply.steps)) > most:
                        raise EndpointError(
                            "The endpoint ignored `max_tokens`. Use a server that honours it."
                        )
                    if on_text and reply.text:
                        on_text(reply)
                    if reply.ended:
                        return reply
                    # The room is for reasoning, and not for a longer answer.
                    if dialect.room and len(reply.text) > ask.max_tokens * _LONG_TOKEN:
                        reply.is_cut = True
                        return reply
        raise self._client.broke_off()


def _checked(reply: Reply, ask: Ask, dialect: Dialect) -> Reply:
    """A reply without probabilities counts as certain, so it must not be mixed with others."""
    silent = not reply.lists_tokens and reply.text not in ("", ask.started.lstrip())
    if silent and dialect.options is not None and not dialect.stream:
        raise EndpointError(
            "The endpoint has stopped giving log-probabilities. Restore them, or turn them off."
        )
    return reply
