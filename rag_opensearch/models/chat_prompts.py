"""Lays a conversation out as a chat model's template does, without running the template."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.models.chat_wording import STEERS, Steer, request
from rag_opensearch.models.decoder import HIDDEN
from rag_opensearch.models.manifest import ChatManifest
from rag_opensearch.models.prompts import PromptFormat
from rag_opensearch.models.tokens import TextTokenizer
from rag_opensearch.models.wording import Passages, Task
from rag_opensearch.types import Tokens

Parts = Sequence[int | str]
"""Control tokens by their ids, and plain text. Text never becomes a control token."""

_CLOSING_QUOTE: Final = re.compile(r'[.,]?"')


@dataclass(frozen=True, kw_only=True)
class Template:
    """What stands between the messages."""

    start: Parts
    after_system: Parts
    after_user: Parts
    after_assistant: Parts
    before_reply: Parts

    def preamble(self, steer: Steer) -> Parts:
        parts = [*self.start, steer.system, *self.after_system]
        for asked, reply in steer.examples:
            parts += [asked, *self.after_user, steer.reply(reply), *self.after_assistant]
        return parts


@dataclass(frozen=True)
class Endings:
    """However a reply ends it is the same answer, so the first end token stands for all."""

    tokens: list[int]
    closers: list[int]
    """These end a reply only once it has begun."""

    def pool(self, row: NDArray[np.float32], prefix: Tokens) -> None:
        ends = [*self.tokens, *(self.closers if prefix else ())]
        row[ends[0]], row[ends[1:]] = np.logaddexp.reduce(row[ends]), HIDDEN


@dataclass(frozen=True)
class ChatFormat(PromptFormat):
    template: Template
    end_tokens: list[int]

    def render(self, question: str, passages: Passages, task: Task = "answer") -> str:
        return request(task, question, passages)

    def tokens(self, question: str, passages: Passages, task: Task) -> Tokens:
        steer, template = STEERS[task], self.template
        message = self.render(question, passages, task)
        return self._joined(
            [*template.preamble(steer), message, *template.before_reply, steer.started]
        )

    def preamble(self, task: Task) -> Tokens:
        """The tokens that start every prompt for this task."""
        # The last may merge with the start of the request.
        return self._joined(self.template.preamble(STEERS[task]))[:-1]

    def endings(self, task: Task) -> Endings:
        return Endings(self.end_tokens, self._closing_quotes if STEERS[task].quoted else [])

    @cached_property
    def _closing_quotes(self) -> list[int]:
        vocabulary = self.tokenizer.raw.get_vocab()
        return sorted(id_ for token, id_ in vocabulary.items() if _CLOSING_QUOTE.match(token))

    def after_quote(self, word: str) -> Tokens:
        # Encoded alone, a word gains or lacks a leading space, depending on the tokenizer.
        started = STEERS["claim"].started
        return self._joined([started, word])[len(self._joined([started])) :]

    def _joined(self, parts: Parts) -> Tokens:
        tokens: list[int] = []
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            if is_text:
                tokens += self.tokenizer.pieces("".join(map(str, run))).ids
            else:
                tokens += map(int, run)
        return tuple(tokens)


def chat_format(folder: Path, manifest: ChatManifest) -> ChatFormat:
    return ChatFormat(
        TextTokenizer(folder / "tokenizer.json"),
        manifest.max_input_tokens,
        manifest.max_positions - manifest.max_reply_tokens,
        Template(**manifest.template),
        manifest.end_tokens,
    )
