"""The endpoint as a reader and a checker, and with prefill as a token model too."""

import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock
from typing import Any, Final

import numpy as np

from rag_opensearch.errors import EndpointError
from rag_opensearch.models.batching import Steps, awaited, together
from rag_opensearch.models.drafts import Draft
from rag_opensearch.models.openai.chat import Chat
from rag_opensearch.models.openai.dialect import Ask, inert
from rag_opensearch.models.openai.replies import Reply, Step, spelling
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
# Room for a repeated cue, a quotation mark and a long word.
_FIRST_WORD_TOKENS: Final = 16
_QUOTED: Final = re.compile(r'["\u201c]([^"\u201c\u201d]*)["\u201d]\.?')
# A token that the server did not list counts for nothing. Odds and mixtures need that finite.
_NEXT_TO_NOTHING: Final = -40.0
# A continuation often follows the answer that is being scored, which saves requests.
_LOOKAHEAD: Final = 4
_MAX_VOCABULARY: Final = 2**18
_END: Final = 0


class EndpointReader:
    """Its results are coroutines, so that waiting for one holds back no other question."""

    traits = Traits(tasks=ALL_TASKS, max_beams=1, answers_while_doubting=True)

    def __init__(self, endpoint: Endpoint, notify: Notify) -> None:
        # A calibration holds for one name, and a vote's signals are not those of probabilities.
        self.name = f"{endpoint.model} at an endpoint{'' if endpoint.logprobs else ', by vote'}"
        self._chat, self._prefill = Chat(endpoint, notify), endpoint.prefill

    def read(self, prompts: Sequence[Prompt]) -> list[Steps[Reading]]:
        return [self._reading(prompt) for prompt in prompts]

    def draft(self, prompt: Prompt) -> Draft:
        return _Streamed(self._chat, _ask(prompt))

    def check(self, claim: str, passages: Passages) -> Steps[list[list[float]]]:
        prompts = [Prompt(claim, [passage], "claim", _FIRST_WORD_TOKENS) for passage in passages]
        replies = yield from together([self._chat.reply(_ask(prompt)) for prompt in prompts])
        return [[reply.opens_with(word) for word in LABEL_WORDS] for reply in replies]

    def fits(self, claim: str, passage: tuple[str, str]) -> bool:
        return len(passage[1]) <= _MAX_PASSAGE

    def _reading(self, prompt: Prompt) -> Steps[Reading]:
        reply = yield from self._chat.reply(ask := _ask(prompt))
        text, vote = reply.text.strip(), self._chat.dialect.options is None
        if quoted := _QUOTED.fullmatch(text):
            text = quoted[1].strip()
        if prompt.task == "sentences" and reply.is_cut and (whole := sentence_spans(text)[:-1]):
            text = text[: whole[-1][1]]
        odds, answering = None, 0.0
        if prompt.task == "doubt":
            chance, least = reply.opens_with(NO_ANSWER), math.exp(_NEXT_TO_NOTHING)
            answering = math.log(max(1 - chance, least))
            odds = math.log(max(chance, least)) - answering
            if reply.first_word() == NO_ANSWER:
                return Reading({}, no_answer=odds, vote=vote)
        # As for a local model, an answer's probability is that given that the model answers.
        answers = {text: min(reply.log_probability - answering, 0.0)}

        def score(answer: str) -> Steps[float]:
            scored = self._at_once if self._chat.dialect.scores else self._token_by_token
            return min((yield from scored(ask, answer)) - answering, 0.0)

        can_score = self._chat.dialect.scores or self._prefill
        return Reading(answers, score if can_score else None, odds, vote)

    def _at_once(self, ask: Ask, answer: str) -> Steps[float]:
        """vLLM scores the answer as the end of a prompt, and lists the tokens that may follow."""
        reply = yield from self._chat.reply(replace(ask, max_tokens=1, started=answer, scored=True))
        if not (steps := spelling(inert(answer), reply.prompt_steps)):
            return -math.inf
        following = reply.steps[0].options if reply.steps else {b"": 0.0}
        ending = following.get(b"", _NEXT_TO_NOTHING if reply.is_cut else max(following.values()))
        return math.fsum(step.log_probability for step in steps) + ending

    def _token_by_token(self, ask: Ask, answer: str) -> Steps[float]:
        """The likeliest listed token that fits is taken at each step, until the answer ends."""
        said, whole, total = b"", answer.encode(), 0.0
        while True:
            rest = replace(ask, max_tokens=_LOOKAHEAD, cue="", started=said.decode())
            for step in _listed_steps((yield from self._chat.reply(rest))):
                left = whole[len(said) :]
                fitting = [p for p in step.options if left.startswith(p) and (p or not left)]
                if not fitting:
                    return -math.inf
                piece = max(fitting, key=step.options.__getitem__)
                said, total = said + piece, total + step.options[piece]
                if not piece:
                    return total
                if piece != step.piece:
                    break


class _Streamed(Draft):
    """The event loop's thread leaves the reply so far in `_latest`, and sets `_news`."""

    def __init__(self, chat: Chat, ask: Ask) -> None:
        super().__init__()
        self._start = partial(chat.start, ask, self._note)
        self._request: Future[Reply] | None = None
        self._latest: tuple[str, list[Step]] = "", []
        self._news: Future[None] = Future()

    def more(self) -> Steps[None]:
        while not self.ended:
            if self._request is None:
                self._request = self._start()
                self._request.add_done_callback(self._wake)
            self._news = Future()
            is_done, (text, steps) = self._request.done(), self._latest
            is_new, self.text = text != self.text, text
            self.log_probabilities = [step.log_probability for step in steps]
            # What came before a failure is given first.
            if is_done and not (is_new and self._request.exception()):
                self.is_cut, self.ended = self._request.result().is_cut, True
            if is_new or is_done:
                return
            yield from awaited(self._news)

    def close(self) -> None:
        super().close()
        if self._request:
            self._request.cancel()

    def _note(self, reply: Reply) -> None:
        self._latest = reply.text, list(reply.steps)
        self._wake()

    def _wake(self, _request: Any = None) -> None:
        with suppress(InvalidStateError):
            self._news.set_result(None)


@dataclass(eq=False)
class _Listed:
    """The likeliest tokens that the server has listed after each prefix of one prompt's reply."""

    prompt: Prompt
    after: dict[Tokens, dict[int, float]] = field(default_factory=dict)
    last_turn: Future[None] | None = None

    def row(self, prefix: Tokens) -> Row:
        row, listed = np.full(_MAX_VOCABULARY, _NEXT_TO_NOTHING, np.float32), self.after[prefix]
        row[list(listed)] = list(listed.values())
        return row


class PrefillEndpoint(EndpointReader):
    """For RAG-Token. The server's tokens are numbered as they are first seen."""

    rules = TokenRules(start=_END, end=_END)

    def __init__(self, endpoint: Endpoint, notify: Notify) -> None:
        super().__init__(endpoint, notify)
        self._pieces, self._ids, self._lock = [b""], {b"": _END}, Lock()

    def prepare(self, prompt: Prompt) -> _Listed:
        return _Listed(prompt)

    def encode(self, inputs: Sequence[_Listed]) -> Sequence[_Listed]:
        return inputs

    def predict(self, queries: Sequence[tuple[_Listed, Tokens]]) -> list[Steps[Row]]:
        return [self._row(listed, prefix) for listed, prefix in queries]

    def text(self, tokens: Tokens) -> str:
        return self._spelt(tokens).strip()

    def _row(self, listed: _Listed, prefix: Tokens) -> Steps[Row]:
        # One at a time, so that the server can reuse the prompt's keys and values.
        earlier, turn = listed.last_turn, Future[None]()
        listed.last_turn = turn
        if earlier:
            yield from awaited(earlier)
        if prefix not in listed.after:
            yield from self._continue(listed, prefix)
        turn.set_result(None)
        return listed.row(prefix)

    def _continue(self, listed: _Listed, prefix: Tokens) -> Steps[None]:
        left = listed.prompt.max_tokens - len(prefix)
        count = min(left, _LOOKAHEAD) if prefix else left
        ask = Ask(_ask(listed.prompt).messages, count, started=self._spelt(prefix))
        for step in _listed_steps((yield from self._chat.reply(ask))):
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


def _ask(prompt: Prompt) -> Ask:
    """The cue ends each request, as not every server lets a reply be started with it."""
    steer = STEERS[prompt.task]
    shown = [(title[:_MAX_TITLE], text[:_MAX_PASSAGE]) for title, text in prompt.passages]
    messages = [{"role": "system", "content": steer.system}]
    for example, reply in steer.examples:
        messages.append({"role": "user", "content": f"{example}\n{steer.cue}".rstrip()})
        messages.append({"role": "assistant", "content": reply})
    asked = request(prompt.task, prompt.question, shown)
    messages.append({"role": "user", "content": f"{asked}\n{steer.cue}".rstrip()})
    return Ask(messages, prompt.max_tokens, steer.cue)


def _listed_steps(reply: Reply) -> list[Step]:
    """Not every server lists the token that ended the reply."""
    steps = list(_whole_characters(reply.steps))
    is_unlisted = not steps or (not reply.is_cut and steps[-1].piece)
    return [*steps, Step(b"", {b"": 0.0})] if is_unlisted else steps


def _whole_characters(steps: Sequence[Step]) -> Iterator[Step]:
    """A reply cannot be started with part of a character, so such tokens are joined."""
    piece, log_probability, others = b"", 0.0, {}
    for step in steps:
        if not piece:
            others = {other: p for other, p in step.options.items() if _is_text(other)}
        piece, log_probability = piece + step.piece, log_probability + step.log_probability
        if _is_text(piece):
            yield Step(piece, others | {piece: log_probability})
            piece, log_probability = b"", 0.0


def _is_text(piece: bytes) -> bool:
    return piece.decode(errors="ignore").encode() == piece
