"""What the endpoint has said about one prompt, as the rows that decoding asks for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import EndpointError
from rag_opensearch.models.endpoint.client import Session
from rag_opensearch.models.endpoint.replies import Reply, Step
from rag_opensearch.models.endpoint.requests import Request
from rag_opensearch.models.endpoint.vocabulary import END, FIRST_TOKEN, OPENINGS, SIZE, Vocabulary
from rag_opensearch.sentences import sentence_spans
from rag_opensearch.types import Tokens

FIRST_WORD_TASKS: Final = ("doubt", "claim")
# A token that the server did not list counts for nothing. Odds and mixtures need that finite.
_NEXT_TO_NOTHING: Final = -40.0
# A continuation often follows the answer that is being scored, which saves requests.
_LOOKAHEAD: Final = 4


@dataclass(eq=False)
class Reading(ABC):
    request: Request
    vocabulary: Vocabulary

    @abstractmethod
    def knows(self, prefix: Tokens) -> bool: ...

    @abstractmethod
    async def learn(self, session: Session, prefixes: Sequence[Tokens]) -> None: ...

    @abstractmethod
    def row(self, prefix: Tokens) -> NDArray[np.float32]: ...

    async def _ask(self, session: Session, max_tokens: int, started: str = "") -> Reply:
        options = self.request.options
        reply = await session.complete(self.request.messages, max_tokens, options, started)
        if options and not reply.steps and reply.text not in ("", started):
            raise EndpointError(
                "The endpoint has stopped giving log-probabilities. Restore them, or turn them off."
            )
        return reply


@dataclass(eq=False)
class WholeReply(Reading):
    """One request. Its reply is spelt in bytes, and its probability is put on the first."""

    _reply: Reply | None = None
    _spelt: Tokens = ()

    def knows(self, prefix: Tokens) -> bool:
        return self._reply is not None

    async def learn(self, session: Session, prefixes: Sequence[Tokens]) -> None:
        self._reply = await self._ask(session, self.request.max_tokens)
        text = self._reply.text.strip()
        if self.request.task == "sentences" and not self._reply.finished:
            whole = sentence_spans(text)[:-1]
            text = text[: whole[-1][1]] if whole else text
        self._spelt = (*text.encode(), END)

    def row(self, prefix: Tokens) -> NDArray[np.float32]:
        assert self._reply is not None
        listed = {}
        if len(prefix) < len(self._spelt) and self._spelt[: len(prefix)] == prefix:
            listed[self._spelt[len(prefix)]] = 0.0 if prefix else self._reply.log_probability
        return _row(FIRST_TOKEN, listed, -math.inf)


class FirstWord(WholeReply):
    """Only how likely the reply is to open with each word. `END` stands for any other."""

    def row(self, prefix: Tokens) -> NDArray[np.float32]:
        assert self._reply is not None
        chances = {token: self._reply.opens_with(word) for word, token in OPENINGS.items()}
        chances[END] = 1 - math.fsum(chances.values())
        listed = {token: math.log(chance) for token, chance in chances.items() if chance > 0}
        return _row(FIRST_TOKEN, listed, _NEXT_TO_NOTHING)


class Continuations(Reading):
    """The likeliest tokens after any prefix, which is sent as the start of the reply."""

    def __init__(self, request: Request, vocabulary: Vocabulary) -> None:
        super().__init__(request, vocabulary)
        self._listed: dict[Tokens, dict[int, float]] = {}

    def knows(self, prefix: Tokens) -> bool:
        return prefix in self._listed or self._is_ruled_out(prefix)

    async def learn(self, session: Session, prefixes: Sequence[Tokens]) -> None:
        # One at a time, shortest first, so that the server can reuse the prompt's keys and values.
        for prefix in sorted(prefixes, key=len):
            if not self.knows(prefix):
                await self._continue(session, prefix)

    def row(self, prefix: Tokens) -> NDArray[np.float32]:
        rest = _NEXT_TO_NOTHING if self.request.use == "mixing" else -math.inf
        return _row(SIZE, self._listed.get(prefix, {}), rest)

    def _is_ruled_out(self, prefix: Tokens) -> bool:
        """RAG-Sequence has no use for what follows a token that this passage did not list."""
        return self.request.use == "rescoring" and any(
            token not in self._listed.get(prefix[:length], (token,))
            for length, token in enumerate(prefix)
        )

    async def _continue(self, session: Session, prefix: Tokens) -> None:
        left = self.request.max_tokens - len(prefix)
        count = min(left, _LOOKAHEAD) if prefix else left
        reply = await self._ask(session, count, self.vocabulary.text(prefix))
        steps = list(_whole_characters(reply.steps))
        # Not every server lists the token that ended the reply.
        if not steps or (reply.finished and steps[-1].piece):
            steps.append(Step(b"", {b"": 0.0}))
        for step in steps:
            listed = {self.vocabulary.token(piece): p for piece, p in step.options.items()}
            self._listed.setdefault(prefix, listed)
            prefix += (self.vocabulary.token(step.piece),)


def reading_of(request: Request, vocabulary: Vocabulary) -> Reading:
    if request.task in FIRST_WORD_TASKS:
        return FirstWord(request, vocabulary)
    return (WholeReply if request.use == "reply" else Continuations)(request, vocabulary)


def _whole_characters(steps: Sequence[Step]) -> Iterator[Step]:
    """A reply cannot be started with part of a character, so such tokens are joined."""
    piece, log_probability, others = b"", 0.0, {}
    for step in steps:
        if not piece:
            others = {other: p for other, p in step.options.items() if _is_text(other)}
        piece, log_probability = piece + step.piece, log_probability + step.options[step.piece]
        if _is_text(piece):
            yield Step(piece, others | {piece: log_probability})
            piece, log_probability = b"", 0.0


def _is_text(piece: bytes) -> bool:
    return piece.decode(errors="ignore").encode() == piece


def _row(size: int, listed: dict[int, float], rest: float) -> NDArray[np.float32]:
    row = np.full(size, rest, np.float32)
    row[list(listed)] = list(listed.values())
    return row
