"""A decoder-only chat model: it reads each prompt once, then predicts after any prefix.

A block's cache starts with the prompts' shared preamble, then has the rest of each prompt, end to
end. The tree of replies comes after them. A prompt's last token is the root of its tree, so
reading a prompt needs no logits.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise
from pathlib import Path
from threading import Lock
from typing import Any, Final, cast
from weakref import WeakSet

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from rag_opensearch.batch import this_thread
from rag_opensearch.errors import UnsuitedGeneratorError
from rag_opensearch.models.batching import Steps, call
from rag_opensearch.models.manifest import ChatManifest
from rag_opensearch.models.onnx.decoder import (
    BLOCK_PASSAGES,
    HIDDEN,
    Context,
    OnnxGenerator,
    Rows,
    Tree,
    add_room,
    cache_feeds,
    slot_indices,
)
from rag_opensearch.models.onnx.runtime import Runtime, TextTokenizer
from rag_opensearch.models.onnx.session import Session
from rag_opensearch.models.onnx.tensors import ALL
from rag_opensearch.models.prompts import STEERS, PromptFormat, Steer, request
from rag_opensearch.models.protocols import ALL_TASKS, Passages, Task, TokenRules, Traits
from rag_opensearch.types import Tokens

Parts = Sequence[int | str]
"""Control tokens by their ids, and plain text. Text never becomes a control token."""
Cache = list[ort.OrtValue]
"""Each layer's keys and its values, as [1, heads, tokens, head size]."""
_CLOSING_QUOTE: Final = re.compile(r'[.,]?"')
# Bounds the attention scores that are in memory at once.
_READ_AT_ONCE: Final = 512
# Of keys and values, for questions that share passes. Only a batch's first may take more.
_HELD_BYTES: Final = 2 << 30
_TRIAL: Final = ("The door is open.", "The door is closed.")
"""A true claim and a false one, given the first."""


class ChatModel(OnnxGenerator):
    format: "ChatFormat"

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.manifest = manifest = ChatManifest.read(folder)
        self.name = manifest.name
        self.traits = Traits(
            tasks=ALL_TASKS,
            answers_while_doubting=True,
            max_tokens=manifest.max_reply_tokens,
            shares_passes=runtime.device == "cuda",
        )
        # No token starts the decoder. `start` is looked at only by bans, and these rules have none.
        self.rules = TokenRules(start=manifest.end_tokens[0], end=manifest.end_tokens[0])
        self.format = chat_format(folder, manifest)
        self.tokenizer = self.format.tokenizer
        self._decoder = runtime.open(folder, manifest, "always")["decoder"]
        self._endings = {self.format.preamble(task): self.format.endings(task) for task in STEERS}
        """By the preamble that tells a prompt's task."""
        self._endings[()] = Endings(manifest.end_tokens, [])
        # Only our own wording is kept between questions, so nothing passes from one to another.
        self._kept: dict[Tokens, Cache] = {}
        self._blocks, self._lock = WeakSet[ChatBlock](), Lock()
        shapes = [each.shape() for each in empty_cache(self._decoder)]
        token_bytes = sum(4 * heads * head_size for _, heads, _, head_size in shapes)
        self._room = _HELD_BYTES // token_bytes
        # No `cached_property`: the trial waits for a turn, whose holder could wait for that lock.
        self._passed_trial: bool | None = None

    def check(self, claim: str, passages: Passages) -> NDArray[np.float64]:
        if self._passed_trial is None:
            self._passed_trial = self._tells_true_from_false()
        if not self._passed_trial:
            raise UnsuitedGeneratorError(
                f"{self.name} could not tell a true claim from a false one in a trial, so it "
                "cannot check claims. Use a larger chat model, or google/flan-t5-base."
            )
        return super().check(claim, passages)

    def _tells_true_from_false(self) -> bool:
        """A small model gives much the same reply to every claim, and that may be "Yes"."""
        check, door = super().check, [("", _TRIAL[0])]
        return all(check(claim, door)[0, label] > 0.5 for label, claim in enumerate(_TRIAL))

    def opening(self, text: str) -> Tokens:
        return self.format.after_quote(text)

    def encode(self, inputs: Sequence[Tokens]) -> list[Context | Steps[Context]]:
        count = self._admit(inputs)
        contexts: list[Context | Steps[Context]] = []
        for preamble, alike in groupby(inputs[:count], self._preamble_of):
            if preamble not in self._kept:
                self._kept[preamble] = extended(self._decoder, empty_cache(self._decoder), preamble)
            endings = self._endings[preamble]
            while some := list(islice(alike, BLOCK_PASSAGES)):
                block = ChatBlock(self._decoder, self._kept[preamble], some, endings)
                contexts += [
                    Context(block, *each) for each in zip(block.columns, some, strict=True)
                ]
                with self._lock:
                    self._blocks.add(block)
        return [*contexts, *map(self._later, inputs[count:])]

    def _admit(self, prompts: Sequence[Tokens]) -> int:
        """How many to read now. The others wait for earlier questions to end."""
        if not self.traits.shares_passes:
            # They are one question's, and to part them by the load would change its rounding.
            if member := this_thread.member:
                member.read_alone(on_all_cores=True)
            return len(prompts)
        with self._lock:
            held = sum(block.slots for block in self._blocks)
        return max(sum(held + end <= self._room for end in accumulate(map(len, prompts))), 1)

    def _later(self, prompt: Tokens) -> Steps[Context]:
        (context,) = yield from call(self.encode, [prompt], costly=True)
        return cast(Context, context)

    def text(self, tokens: Tokens) -> str:
        text = self.tokenizer.text([each for each in tokens if each != self.rules.end]).strip()
        # One token can hold both the end of an answer and the quote mark that closes it.
        return text.strip('"') if text.count('"') % 2 else text

    def _preamble_of(self, prompt: Tokens) -> Tokens:
        # Each prompt needs a column of its own, and a token for the root of its tree.
        return next(each for each in self._endings if prompt[:-2][: len(each)] == each)


@dataclass(frozen=True, kw_only=True)
class Template:
    """What the chat template puts between messages. The template itself is never run."""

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


def empty_cache(decoder: Session) -> Cache:
    shapes = [shape for name, shape in decoder.inputs.items() if name.startswith("cache.")]
    _, heads, _, head_size = shapes[0]
    empty = np.zeros((1, heads, 0, head_size), np.float32)
    return [ort.OrtValue.ortvalue_from_numpy(empty, decoder.device)] * len(shapes)


def extended(decoder: Session, cache: Cache, tokens: Tokens) -> Cache:
    """A new cache that also holds these tokens."""
    cache = list(cache)
    for start in range(0, len(tokens), _READ_AT_ONCE):
        some, (_, heads, known, _) = tokens[start : start + _READ_AT_ONCE], cache[0].shape()
        positions = known + np.arange(len(some), dtype=np.int64)
        later = np.arange(positions[-1] + 1) > positions[:, None]
        feeds = {
            "tokens": np.array([some], np.int64),
            "positions": positions[None],
            "bias": np.where(later, HIDDEN, 0).astype(np.float32)[None, None],
            "slots": slot_indices(heads, positions.tolist()),
            "wanted": np.zeros(0, np.int64),
        }
        # Room is added only as it is needed, as every column costs attention, even a hidden one.
        add_room(cache, len(some))
        decoder.run(feeds | cache_feeds(cache))
    return cache


class ChatBlock(Tree):
    """`preamble` holds the first tokens of every prompt."""

    def __init__(
        self, decoder: Session, preamble: Cache, prompts: Sequence[Tokens], endings: Endings
    ) -> None:
        self._endings = endings
        self._shared = shared = preamble[0].shape()[2]
        # Read one by one, so that nothing is padded and no prompt is scored against another.
        own = [extended(decoder, preamble, each[shared:-1]) for each in prompts]
        edges = list(accumulate((len(each) - 1 - shared for each in prompts), initial=shared))
        self.columns = [slice(start, end) for start, end in pairwise(edges)]
        self._first_slot: int = edges[-1]
        # Each layer is let go as it is copied, so the cache is never in memory twice.
        cache = (
            [(start, ALL), *((each.pop(0), slice(shared, None)) for each in own)]
            for start in preamble
        )
        super().__init__(decoder, {}, cache, len(prompts))

    @property
    def slots(self) -> int:
        return self._first_slot + self._capacity

    def predict(self, queries: Sequence[tuple[Context, Tokens]]) -> NDArray[np.float32]:
        rows = super().predict(queries)
        for row, (_, prefix) in zip(rows, queries, strict=True):
            self._endings.pool(row, prefix)
        return rows

    def _feeds(self, rows: Rows) -> dict[str, NDArray[Any]]:
        bias = np.full((len(rows), self.slots), HIDDEN, np.float32)
        bias[:, : self._shared] = 0
        tokens, positions, slots = [], [], []
        for (context, prefix), row in rows.items():
            path = [self._first_slot + slot for slot in self._paths[context.columns.start, prefix]]
            bias[row, context.columns] = bias[row, path] = 0
            tokens.append((prefix or context.prompt)[-1])
            positions.append(len(context.prompt) - 1 + len(prefix))
            slots.append(path[-1])
        return {
            "tokens": np.array([tokens], np.int64),
            "positions": np.array([positions], np.int64),
            "bias": bias[None, None],
            "slots": slot_indices(self._heads, slots),
        }
