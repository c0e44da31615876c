"""The endpoint as a reader and a checker, and with prefill as a token model too."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import Final

import numpy as np

from rag_opensearch.errors import EndpointError
from rag_opensearch.models.openai.client import Client, Messages, Reply, Session, Step, Trial
from rag_opensearch.models.prompts import LABEL_WORDS, NO_ANSWER, STEERS, request
from rag_opensearch.models.protocols import (
    ALL_TASKS,
    Passages,
    Prompt,
    Reading,
    Row,
    TokenRules,
    Traits,
)
from rag_opensearch.settings import Endpoint
from rag_opensearch.text import sentence_spans
from rag_opensearch.types import Notify, Tokens

# In characters, as only the server has the tokenizer.
_MAX_TITLE: Final = 300
_MAX_PASSAGE: Final = 6000
# Room for a quotation mark and a long word.
_FIRST_WORD_TOKENS: Final = 6
# A token that the server did not list counts for nothing. Odds and mixtures need that finite.
_NEXT_TO_NOTHING: Final = -40.0
# A continuation often follows the answer that is being scored, which saves requests.
_LOOKAHEAD: Final = 4
_MAX_VOCABULARY: Final = 2**18
_END: Final = 0


class EndpointReader:
    """One request for each prompt, side by side."""

    traits = Traits(tasks=ALL_TASKS, max_beams=1)

    def __init__(self, endpoint: Endpoint, notify: Notify) -> None:
        # A calibration holds for one name, and a vote's signals are not those of probabilities.
        self.name = f"{endpoint.model} at an endpoint{'' if endpoint.logprobs else ', by vote'}"
        self._client = Client(endpoint)
        self._trial = Trial(endpoint, self._client, notify)

    def read(self, prompts: Sequence[Prompt]) -> list[Reading | EndpointError]:
        return [
            reply if isinstance(reply, EndpointError) else self._reading(prompt, reply)
            for prompt, reply in zip(prompts, self._replies(prompts), strict=True)
        ]

    def check(self, claim: str, passages: Passages) -> list[list[float]]:
        rows = []
        for reply in self._replies([Prompt(claim, [passage], "claim") for passage in passages]):
            if isinstance(reply, EndpointError):
                raise reply
            rows.append([reply.opens_with(word) for word in LABEL_WORDS])
        return rows

    def fits(self, claim: str, passage: tuple[str, str]) -> bool:
        return len(passage[1]) <= _MAX_PASSAGE

    def _replies(self, prompts: Sequence[Prompt]) -> list[Reply | EndpointError]:
        options = self._trial.options()

        async def reply(prompt: Prompt, session: Session) -> Reply:
            tokens = _FIRST_WORD_TOKENS if prompt.task in ("doubt", "claim") else prompt.max_tokens
            return await _complete(session, _messages(prompt), tokens, options)

        return self._client.run([partial(reply, prompt) for prompt in prompts])

    def _reading(self, prompt: Prompt, reply: Reply) -> Reading:
        if prompt.task == "doubt":
            chance, least = reply.opens_with(NO_ANSWER), math.exp(_NEXT_TO_NOTHING)
            return Reading({}, no_answer=math.log(max(chance, least) / max(1 - chance, least)))
        text = reply.text.strip()
        cut_short = prompt.task == "sentences" and not reply.finished
        if cut_short and (whole := sentence_spans(text)[:-1]):
            text = text[: whole[-1][1]]
        return Reading({text: reply.log_probability}, vote=not self._trial.options())


@dataclass(eq=False)
class _Listed:
    """The likeliest tokens that the server has listed after each prefix of one prompt's reply."""

    prompt: Prompt
    options: int
    after: dict[Tokens, dict[int, float]] = field(default_factory=dict)

    def needs(self, prefix: Tokens) -> bool:
        # RAG-Sequence has no use for what follows a token that this passage did not list.
        ruled_out = self.prompt.method != "token" and any(
            token not in self.after.get(prefix[:length], (token,))
            for length, token in enumerate(prefix)
        )
        return prefix not in self.after and not ruled_out

    def row(self, prefix: Tokens) -> Row:
        rest = _NEXT_TO_NOTHING if self.prompt.method == "token" else -math.inf
        row, listed = np.full(_MAX_VOCABULARY, rest, np.float32), self.after.get(prefix, {})
        row[list(listed)] = list(listed.values())
        return row


class PrefillEndpoint(EndpointReader):
    """A server that continues a started reply. Its tokens are numbered as they are first seen."""

    rules = TokenRules(start=_END, end=_END)

    def __init__(self, endpoint: Endpoint, notify: Notify) -> None:
        super().__init__(endpoint, notify)
        self._pieces, self._ids, self._lock = [b""], {b"": _END}, Lock()

    def prepare(self, prompt: Prompt) -> _Listed:
        return _Listed(prompt, self._trial.options())

    def encode(self, inputs: Sequence[_Listed]) -> Sequence[_Listed]:
        return inputs

    def predict(self, queries: Sequence[tuple[_Listed, Tokens]]) -> list[Row | EndpointError]:
        unknown = defaultdict(list)
        for listed, prefix in queries:
            if listed.needs(prefix):
                unknown[listed].append(prefix)
        jobs = [partial(self._continue, listed, prefixes) for listed, prefixes in unknown.items()]
        failures = dict(zip(unknown, self._client.run(jobs) if jobs else (), strict=True))
        return [failures.get(listed) or listed.row(prefix) for listed, prefix in queries]

    def text(self, tokens: Tokens) -> str:
        return self._spelt(tokens).strip()

    async def _continue(self, listed: _Listed, prefixes: list[Tokens], session: Session) -> None:
        # One at a time, shortest first, so that the server can reuse the prompt's keys and values.
        for prefix in filter(listed.needs, sorted(prefixes, key=len)):
            left, messages = listed.prompt.max_tokens - len(prefix), _messages(listed.prompt)
            count = min(left, _LOOKAHEAD) if prefix else left
            reply = await _complete(session, messages, count, listed.options, self._spelt(prefix))
            steps = list(_whole_characters(reply.steps))
            # Not every server lists the token that ended the reply.
            if not steps or (reply.finished and steps[-1].piece):
                steps.append(Step(b"", {b"": 0.0}))
            for step in steps:
                listed.after.setdefault(prefix, {self._id(p): v for p, v in step.options.items()})
                prefix += (self._id(step.piece),)

    def _spelt(self, tokens: Tokens) -> str:
        return b"".join(self._pieces[token] for token in tokens).decode(errors="replace")

    def _id(self, piece: bytes) -> int:
        with self._lock:
            if piece not in self._ids:
                if len(self._pieces) == _MAX_VOCABULARY:
                    raise EndpointError("The endpoint has too many tokens. Turn prefill off.")
                self._ids[piece] = len(self._pieces)
                self._pieces.append(piece)
            return self._ids[piece]


async def _complete(
    session: Session, messages: Messages, max_tokens: int, options: int, started: str = ""
) -> Reply:
    reply = await session.complete(messages, max_tokens, options, started)
    if options and not reply.steps and reply.text not in ("", started):
        raise EndpointError(
            "The endpoint has stopped giving log-probabilities. Restore them, or turn them off."
        )
    return reply


def _messages(prompt: Prompt) -> Messages:
    """The cue ends each request, as not every server lets a reply be started with it."""
    steer = STEERS[prompt.task]
    shown = [(title[:_MAX_TITLE], text[:_MAX_PASSAGE]) for title, text in prompt.passages]
    messages = [{"role": "system", "content": steer.system}]
    for example, reply in steer.examples:
        messages.append({"role": "user", "content": f"{example}\n{steer.cue}"})
        messages.append({"role": "assistant", "content": reply})
    asked = request(prompt.task, prompt.question, shown)
    return [*messages, {"role": "user", "content": f"{asked}\n{steer.cue}"}]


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
