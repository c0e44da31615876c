"""The endpoint behind the interface of a generator."""

import json
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from threading import Lock
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import EndpointError, InputError, RagError
from rag_opensearch.models.openai.client import LONGEST_TOKEN, Client, Reply, Session, Step, Trial
from rag_opensearch.models.prompts import STEERS, WAY_OUT, Passages, Task, request
from rag_opensearch.models.protocols import LanguageModel
from rag_opensearch.settings import Decoding, Endpoint, TokenRules
from rag_opensearch.text import sentence_spans
from rag_opensearch.types import Baseline, Method, Mode, Notify, Tokens

# ~ A prompt for the endpoint. Decoding carries it as tokens, which here are the bytes of JSON.


Use = Literal["reply", "rescoring", "mixing"]


@dataclass(frozen=True)
class Request:
    task: Task
    messages: list[dict[str, str]]
    max_tokens: int
    options: int
    """How many log-probabilities to ask for at each token."""
    use: Use
    """Whether only its own reply is needed, or also what it makes of other passages' tokens."""

    @property
    def tokens(self) -> Tokens:
        return tuple(json.dumps(asdict(self)).encode())

    @classmethod
    def from_tokens(cls, tokens: Tokens) -> "Request":
        return cls(**json.loads(bytes(tokens)))


# ~ Ids for a generator whose tokenizer is elsewhere. An id never changes its meaning.
#
# They are the 256 bytes, the end of a reply, the words that a reply may open with, and then the
# server's own tokens in the order in which they were met.


END: Final = 256
OPENINGS: Final = {word: END + n for n, word in enumerate((WAY_OUT, "Yes", "No", "It"), 1)}
FIRST_TOKEN: Final = END + 1 + len(OPENINGS)
SIZE: Final = FIRST_TOKEN + 2**18


class Vocabulary:
    def __init__(self) -> None:
        self._pieces = {byte: bytes([byte]) for byte in range(END)} | {END: b""}
        self._pieces |= {token: word.encode() for word, token in OPENINGS.items()}
        self._tokens: dict[bytes, int] = {}
        self._lock = Lock()

    def token(self, piece: bytes) -> int:
        if not piece:
            return END
        with self._lock:
            if piece not in self._tokens:
                if (new := FIRST_TOKEN + len(self._tokens)) == SIZE:
                    raise EndpointError("The endpoint has too many tokens. Turn prefill off.")
                self._tokens[piece], self._pieces[new] = new, piece
            return self._tokens[piece]

    def text(self, tokens: Tokens) -> str:
        return b"".join(self._pieces[token] for token in tokens).decode(errors="replace")


# ~ What the endpoint has said about one prompt, as the rows that decoding asks for.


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


# In characters, as only the server has the tokenizer.
_MAX_TITLE: Final = 300
_MAX_PASSAGE: Final = 6000
# Room for a quotation mark and a long word.
_FIRST_WORD_TOKENS: Final = 6


@dataclass(frozen=True, kw_only=True)
class _ByteRules(TokenRules):
    """For a reply that decoding follows byte by byte. Only the server can count its tokens."""

    server_tokens: int


class EndpointGenerator(LanguageModel):
    def __init__(self, endpoint: Endpoint, notify: Notify) -> None:
        # A calibration holds for one name, and a vote's signals are not those of probabilities.
        self.name = f"{endpoint.model} at an endpoint{'' if endpoint.logprobs else ', by vote'}"
        self.rules = TokenRules(start=END, end=END)
        self._prefill = endpoint.prefill
        self._client = Client(endpoint)
        self._trial = Trial(endpoint, self._client, notify)
        self._vocabulary = Vocabulary()

    def plan(self, mode: Mode | Baseline, decoding: Decoding) -> tuple[Method, Decoding]:
        if mode == "token" and not self._prefill:
            raise InputError(
                "RAG-Token needs an endpoint that continues a started reply. Choose the mode "
                "sequence, or turn the endpoint's prefill on."
            )
        if mode == "token":
            return mode, replace(decoding, rescoring="thorough")
        if not (self._prefill and mode == "sequence" and decoding.length == "short"):
            decoding = replace(decoding, rescoring="fast")
        return "vote" if mode == "sequence" and not self._trial.options() else mode, decoding

    def rules_for(self, decoding: Decoding) -> TokenRules:
        tokens = super().rules_for(decoding).max_tokens
        if self._prefill and decoding.rescoring == "thorough":
            return replace(self.rules, max_tokens=tokens)
        most_bytes = tokens * LONGEST_TOKEN
        return _ByteRules(start=END, end=END, max_tokens=most_bytes + 1, server_tokens=tokens)

    def prompt(self, question: str, passages: Passages, task: Task = "answer") -> Tokens:
        shown = [(title[:_MAX_TITLE], text[:_MAX_PASSAGE]) for title, text in passages]
        messages = _messages(task, request(task, question, shown))
        tokens = _FIRST_WORD_TOKENS if task in FIRST_WORD_TASKS else self.rules.max_tokens
        use: Use = "rescoring" if self._prefill else "reply"
        return Request(task, messages, tokens, self._trial.options(), use).tokens

    def searched(self, prompt: Tokens, rules: TokenRules, method: Method) -> Tokens:
        asked = Request.from_tokens(prompt)
        if isinstance(rules, _ByteRules):
            return replace(asked, max_tokens=rules.server_tokens, use="reply").tokens
        use: Use = "mixing" if method == "token" else "rescoring"
        return replace(asked, max_tokens=rules.max_tokens, use=use).tokens

    def fits(self, question: str, passages: Passages, task: Task) -> bool:
        return all(len(text) <= _MAX_PASSAGE for _, text in passages)

    def opening(self, word: str) -> Tokens:
        return (OPENINGS[word],) if word in OPENINGS else tuple(word.encode())

    def read(self, prompts: Sequence[Tokens]) -> list[Reading]:
        return [reading_of(Request.from_tokens(each), self._vocabulary) for each in prompts]

    def predict(
        self, queries: Sequence[tuple[Reading, Tokens]]
    ) -> list[NDArray[np.float32] | RagError]:
        unknown = defaultdict(list)
        for reading, prefix in queries:
            if not reading.knows(prefix):
                unknown[reading].append(prefix)
        jobs = [partial(reading.learn, prefixes=prefixes) for reading, prefixes in unknown.items()]
        failures = dict(zip(unknown, self._client.run(jobs) if jobs else (), strict=True))
        return [failures.get(reading) or reading.row(prefix) for reading, prefix in queries]

    def text(self, tokens: Tokens) -> str:
        return self._vocabulary.text(tokens).strip()


def _messages(task: Task, asked: str) -> list[dict[str, str]]:
    """The cue ends each request, as not every server lets a reply be started with it."""
    steer = STEERS[task]
    cue = steer.cue.rstrip(' "')
    messages = [{"role": "system", "content": steer.system}]
    for example, reply in steer.examples:
        messages.append({"role": "user", "content": f"{example}\n{cue}"})
        messages.append({"role": "assistant", "content": reply})
    return [*messages, {"role": "user", "content": f"{asked}\n{cue}"}]
