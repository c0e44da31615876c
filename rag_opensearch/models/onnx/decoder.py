"""The decoder's state for a block of passages.

Every prefix that the decoder has seen is a node in a tree, with one slot in an append-only
key-value cache. A node attends to its ancestors and to its own passage. So beams and candidates
share their prefixes and their passage's cross-attention keys, and nothing is ever reordered.
"""

import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from rag_opensearch.errors import InputError
from rag_opensearch.models.manifest import GeneratorManifest
from rag_opensearch.models.onnx.runtime import TextTokenizer
from rag_opensearch.models.prompts import Passages, Task, instruction
from rag_opensearch.settings import Device
from rag_opensearch.types import Tokens

HIDDEN: Final = -1e30
"""An attention bias whose weight after the softmax is exactly 0."""
# A block shares each pass over the weights, but its cross-attention grows with its square.
BLOCK_PASSAGES: Final = 8
_PASS_QUERIES: Final = 64
_SLOTS_PER_PASSAGE: Final = 16
_MIN_SLOT_LIMIT: Final = 512


@dataclass(frozen=True, eq=False)
class Context:
    """One encoded passage: its columns in the block."""

    block: "Tree"
    columns: slice


Rows = dict[tuple[Context, Tokens], int]
"""The nodes to feed, each with its row in the pass."""


class Tree(ABC):
    """The prefixes of a block. Their slots follow whatever `cache` holds already."""

    def __init__(
        self,
        decoder: ort.InferenceSession,
        memory: dict[str, ort.OrtValue],
        cache: list[NDArray[np.float32]],
        passages: int,
        device: Device,
    ) -> None:
        self._decoder, self._memory, self._device = decoder, memory, device
        self._inputs = {given.name for given in decoder.get_inputs()}
        self._heads = cache[0].shape[1]
        self._capacity, self._limit = _SLOTS_PER_PASSAGE * passages, _MIN_SLOT_LIMIT
        self._paths: dict[tuple[int, Tokens], list[int]] = {}
        """The slots along each known prefix, by its passage's first column."""
        self._bind(cache, self._capacity)

    @abstractmethod
    def _feeds(self, rows: Rows) -> dict[str, NDArray[Any]]: ...

    def predict(self, queries: Sequence[tuple[Context, Tokens]]) -> NDArray[np.float32]:
        """log p(next token | passage, prefix) for each query, in one pass."""
        rows = self._rows(queries)
        if len(self._paths) > self._limit:
            # Most nodes are by now dead beams and scored answers. The live ones are fed again.
            self._paths.clear()
            rows = self._rows(queries)
            self._limit = max(self._limit, 4 * len(self._paths))
        if len(self._paths) > self._capacity:
            self._grow()

        feeds = self._feeds(rows)
        feeds["wanted"] = np.array([rows[query] for query in queries], np.int64)
        for name in feeds.keys() & self._inputs:
            self._binding.bind_cpu_input(name, feeds[name])
        self._binding.bind_output("log_probs", "cpu")
        self._decoder.run_with_iobinding(self._binding)
        log_probs: NDArray[np.float32] = self._binding.get_outputs()[0].numpy().copy()
        return log_probs

    def _rows(self, queries: Sequence[tuple[Context, Tokens]]) -> Rows:
        rows: Rows = {}
        for context, prefix in queries:
            for node in self._extend(context.columns.start, prefix):
                rows.setdefault((context, node), len(rows))
        return rows

    def _extend(self, passage: int, prefix: Tokens) -> list[Tokens]:
        """Give a slot to the prefix and to each ancestor that has none. Returns what to feed."""
        paths, known = self._paths, len(prefix)
        while known >= 0 and (passage, prefix[:known]) not in paths:
            known -= 1
        added = [prefix[:length] for length in range(known + 1, len(prefix) + 1)]
        for node in added:
            paths[passage, node] = [*(paths[passage, node[:-1]] if node else []), len(paths)]
        return added or [prefix]

    def _grow(self) -> None:
        extra = max(self._capacity, len(self._paths) - self._capacity)
        self._capacity += extra
        self._bind([value.numpy() for value in self._cache], extra)

    def _bind(self, cache: list[NDArray[np.float32]], extra: int) -> None:
        cache = [np.pad(array, ((0, 0), (0, 0), (0, extra), (0, 0))) for array in cache]
        self._cache = [ort.OrtValue.ortvalue_from_numpy(array, self._device) for array in cache]
        self._binding = self._decoder.io_binding()
        # Bound first so that it is output 0, and again for each pass, as its shape changes.
        self._binding.bind_output("log_probs", "cpu")
        for name, value in self._memory.items():
            self._binding.bind_ortvalue_input(name, value)
        for index, value in enumerate(self._cache):
            # With one buffer as both input and output, ScatterND writes in place.
            self._binding.bind_ortvalue_input(f"cache.{index}", value)
            self._binding.bind_ortvalue_output(f"updated.{index}", value)


class Block(Tree):
    """Holds passages' cross-attention keys and values, and the cache, on the device."""

    def __init__(
        self,
        decoder: ort.InferenceSession,
        memory: dict[str, ort.OrtValue],
        passages: int,
        start_token: int,
        device: Device,
    ) -> None:
        self._start_token = start_token
        _, heads, self._columns, head_size = memory["memory.0"].shape()
        cache = [np.zeros((1, heads, 0, head_size), np.float32) for _ in memory]
        super().__init__(decoder, memory, cache, passages, device)

    def _feeds(self, rows: Rows) -> dict[str, NDArray[Any]]:
        distance = np.full((len(rows), self._capacity), -1, np.int64)
        memory_bias = np.full((1, 1, len(rows), self._columns), HIDDEN, np.float32)
        slots = []
        for (context, prefix), row in rows.items():
            path = self._paths[context.columns.start, prefix]
            distance[row, path] = range(len(prefix), -1, -1)
            memory_bias[..., row, context.columns] = 0
            slots.append(path[-1])
        tokens = [prefix[-1] if prefix else self._start_token for _, prefix in rows]
        return {
            "tokens": np.array([tokens], np.int64),
            "positions": np.array([[len(prefix) for _, prefix in rows]], np.int64),
            "distance": distance,
            "memory_bias": memory_bias,
            "slots": slot_indices(self._heads, slots),
        }


def slot_indices(heads: int, slots: Sequence[int]) -> NDArray[np.int64]:
    """ScatterND's [1, heads, rows, 3]: where each row's keys and values go in the cache."""
    indices = np.zeros((1, heads, len(slots), 3), np.int64)
    indices[..., 1] = np.arange(heads)[:, None]
    indices[..., 2] = slots
    return indices


def predict_by_block(queries: Sequence[tuple[Context, Tokens]]) -> list[NDArray[np.float32]]:
    by_block = defaultdict(list)
    for query in dict.fromkeys(queries):
        by_block[query[0].block].append(query)
    rows: dict[tuple[Context, Tokens], NDArray[np.float32]] = {}
    for block, asked in by_block.items():
        for start in range(0, len(asked), _PASS_QUERIES):
            some = asked[start : start + _PASS_QUERIES]
            rows.update(zip(some, block.predict(some), strict=True))
    return [rows[query] for query in queries]


# ~ The text that a generator expects. Where it is too long, the passage is cut, not the question.


@dataclass(frozen=True)
class PromptFormat(ABC):
    tokenizer: TextTokenizer
    max_tokens: int
    max_positions: int | None

    @abstractmethod
    def render(self, question: str, passages: Passages, task: Task = "answer") -> str: ...

    def encode(self, text: str) -> Tokens:
        return tuple(self.tokenizer.raw.post_process(self.tokenizer.pieces(text)).ids)

    def tokens(self, question: str, passages: Passages, task: Task) -> Tokens:
        return self.encode(self.render(question, passages, task))

    def fits(self, question: str, passages: Passages, task: Task) -> bool:
        return len(self.tokens(question, passages, task)) <= self.max_tokens

    def prompt(self, question: str, passages: Passages, task: Task = "answer") -> Tokens:
        """The input for a question and its (title, text) passages.

        Only a baseline passes several. It is allowed as many tokens as they would have apart,
        where the architecture has the positions.
        """
        count = max(len(passages), 1)
        limit = min(self.max_tokens * count, self.max_positions or self.max_tokens * count)
        share, clip = self.max_tokens, self.tokenizer.clipped
        while True:
            shown = [
                (clip(title, self.max_tokens // 8), clip(text, share)) for title, text in passages
            ]
            ids = self.tokens(question, shown, task)
            if len(ids) <= limit:
                return ids
            longest = max((len(self.tokenizer.pieces(text)) for _, text in shown), default=0)
            share = min(share, longest) - math.ceil((len(ids) - limit) / count)
            if share <= 0:
                raise InputError(
                    f"The question that starts {question[:40]!r} leaves no room for a passage in "
                    f"the generator's {self.max_tokens} tokens. Shorten it."
                )


class InstructionFormat(PromptFormat):
    """For instruction-tuned models such as Flan-T5."""

    def render(self, question: str, passages: Passages, task: Task = "answer") -> str:
        return instruction(task, question, passages)


@dataclass(frozen=True)
class PaperFormat(PromptFormat):
    """`title / text // question`, as the checkpoints of Lewis et al. 2020 were trained."""

    question_tokenizer: TextTokenizer
    prefix: str
    title_separator: str
    passage_separator: str
    tidy_spaces: bool

    def render(self, question: str, passages: Passages, task: Task = "answer") -> str:
        # The model has only ever seen questions that went through DPR's tokenizer and back.
        question = self.question_tokenizer.text(self.question_tokenizer.pieces(question).ids)
        if self.tidy_spaces:
            question = re.sub(r" (?=[.?!,]|n't|'(?:m|s|ve|re))", "", question.replace(" ' ", "'"))
        context = "".join(
            title.removeprefix('"').removesuffix('"')
            + self.title_separator
            + text
            + self.passage_separator
            for title, text in passages
        )
        return (self.prefix + context + question).replace("  ", " ")


def prompt_format(folder: Path, manifest: GeneratorManifest) -> PromptFormat:
    tokenizer = TextTokenizer(folder / "tokenizer.json")
    limits = manifest.max_input_tokens, manifest.max_positions
    if manifest.paper_format is None:
        return InstructionFormat(tokenizer, *limits)
    questions = TextTokenizer(folder / "question.tokenizer.json")
    return PaperFormat(tokenizer, *limits, questions, **manifest.paper_format)
