"""What the local generators share: a key-value cache for a block of passages, and its passes.

Every prefix that the decoder has seen is a node in a tree, with one slot in an append-only
key-value cache. A node attends to its ancestors and to its own passage. So beams and candidates
share their prefixes and their passage's cross-attention keys, and nothing is ever reordered.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Final

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from rag_opensearch.errors import InputError
from rag_opensearch.models.batching import run
from rag_opensearch.models.onnx.session import Session
from rag_opensearch.models.onnx.tensors import ALL, Part, joined
from rag_opensearch.models.prompts import LABEL_WORDS, PromptFormat
from rag_opensearch.models.protocols import Checker, Passages, Prompt, Task, TokenizingModel, Traits
from rag_opensearch.models.search import TokenConditional, score_all
from rag_opensearch.models.trained import Trained
from rag_opensearch.types import Tokens

HIDDEN: Final = -1e30
"""An attention bias whose weight after the softmax is exactly 0."""
# A block shares each pass over the weights, but its cross-attention grows with its square.
BLOCK_PASSAGES: Final = 8
_PASS_QUERIES: Final = 64
_SLOTS_PER_PASSAGE: Final = 16
_MIN_SLOT_LIMIT: Final = 512
# Reading the weights takes as long as computing a dozen rows.
_GUESSED_TOKENS: Final = 6
_GUESSED_ROWS: Final = 24
_MATCHED_TOKENS: Final = 3


@dataclass(frozen=True, eq=False)
class Context:
    """One encoded passage: its columns in the block."""

    block: "Tree"
    columns: slice
    prompt: Tokens
    ahead: dict[Tokens, NDArray[np.float32]] = field(default_factory=dict)
    """Predictions after guessed prefixes, which nobody has asked for yet."""


Rows = dict[tuple[Context, Tokens], int]
"""The nodes to feed, each with its row in the pass."""


class Tree(ABC):
    """The prefixes of a block. Their slots follow whatever `cache` holds already."""

    def __init__(
        self,
        decoder: Session,
        memory: dict[str, ort.OrtValue],
        cache: Iterable[Sequence[Part]],
        passages: int,
    ) -> None:
        self._decoder, self._memory = decoder, memory
        self._capacity, self._limit = _SLOTS_PER_PASSAGE * passages, _MIN_SLOT_LIMIT
        self._paths: dict[tuple[int, Tokens], list[int]] = {}
        """The slots along each known prefix, by its passage's first column."""
        self._cache = [joined(parts, self._capacity) for parts in cache]
        self._heads = self._cache[0].shape()[1]

    @abstractmethod
    def _feeds(self, rows: Rows) -> dict[str, NDArray[Any]]: ...

    def predict(self, queries: Sequence[tuple[Context, Tokens]]) -> NDArray[np.float32]:
        """log p(next token | passage, prefix) for each query, in one pass."""
        rows = self._rows(queries)
        if len(self._paths) > max(self._limit, sum(len(prefix) + 1 for _, prefix in queries)):
            # Most nodes are by now dead beams and scored answers. The live ones are fed again.
            self._paths.clear()
            rows = self._rows(queries)
            self._limit = max(self._limit, 4 * len(self._paths))
        if len(self._paths) > self._capacity:
            self._grow()

        feeds = self._feeds(rows)
        feeds["wanted"] = np.array([rows[query] for query in queries], np.int64)
        return self._decoder.run(feeds | self._memory | cache_feeds(self._cache))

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
        add_room(self._cache, extra)


def add_room(cache: list[ort.OrtValue], slots: int) -> None:
    """Each layer is let go once it is copied, so the cache is never in memory twice."""
    for index, held in enumerate(cache):
        cache[index] = joined([(held, ALL)], slots)


def cache_feeds(cache: Iterable[ort.OrtValue]) -> dict[str, ort.OrtValue]:
    return {f"cache.{index}": held for index, held in enumerate(cache)}


def copied_on(prompt: Tokens, prefix: Tokens, length: int) -> Tokens:
    """How the prompt goes on from where it best matches the end of the prefix."""
    places = [at + 1 for at, token in enumerate(prompt) if prefix[-1:] == (token,)]
    for count in range(2, min(len(prefix), _MATCHED_TOKENS) + 1):
        places = [at for at in places if prompt[at - count : at] == prefix[-count:]] or places
    following = prompt[places[0] :][:length] if places else ()
    return tuple(takewhile(lambda token: token >= 0, following))  # Not a fused prompt's seam.


def slot_indices(heads: int, slots: Sequence[int]) -> NDArray[np.int64]:
    """ScatterND's [1, heads, rows, 3]: where each row's keys and values go in the cache."""
    indices = np.zeros((1, heads, len(slots), 3), np.int64)
    indices[..., 1] = np.arange(heads)[:, None]
    indices[..., 2] = slots
    return indices


def _guesses(
    asked: Sequence[tuple[Context, Tokens]], longest: int | None
) -> Iterator[tuple[Context, Tokens]]:
    """Answers are mostly copies, so the prefixes that a greedy search asks for next can be guessed.

    They cost the pass little, and a wrong one is never asked for.
    """
    if len({context for context, _ in asked}) < len(asked):  # Beams, or answers to score.
        return
    for context, prefix in asked:
        context.ahead.clear()
        room = longest - 1 - len(prefix) if longest else _GUESSED_TOKENS
        most = min(room, _GUESSED_TOKENS, _GUESSED_ROWS // len(asked))
        guess = copied_on(context.prompt, prefix, max(most, 0))
        yield from ((context, prefix + guess[:length]) for length in range(1, len(guess) + 1))


class OnnxGenerator(TokenizingModel, Checker):
    """A token model, which checks a claim by the probabilities of its reply's first token."""

    format: PromptFormat
    traits: Traits
    trained: Trained | None = None

    def prompt(self, question: str, passages: Passages, task: Task = "answer") -> Tokens:
        return self.format.prompt(question, passages, task)

    def prepare(self, prompt: Prompt) -> Tokens:
        return self.prompt(prompt.question, prompt.passages, prompt.task)

    def predict(self, queries: Sequence[tuple[Context, Tokens]]) -> list[NDArray[np.float32]]:
        rows: dict[tuple[Context, Tokens], NDArray[np.float32]] = {}
        by_block = defaultdict(list)
        for query in dict.fromkeys(queries):
            context, prefix = query
            if prefix in context.ahead:
                rows[query] = context.ahead.pop(prefix)
            else:
                by_block[context.block].append(query)
        for block, asked in by_block.items():
            fed = [*asked, *_guesses(asked, self.traits.max_tokens)]
            for start in range(0, len(fed), _PASS_QUERIES):
                some = fed[start : start + _PASS_QUERIES]
                rows.update(zip(some, block.predict(some), strict=True))
            for context, prefix in fed[len(asked) :]:
                context.ahead[prefix] = rows[context, prefix]
        return [rows[query] for query in queries]

    def fits(self, claim: str, passage: tuple[str, str]) -> bool:
        return self.format.fits(claim, [passage], "claim")

    def check(self, claim: str, passages: Passages) -> NDArray[np.float64]:
        try:
            prompts = [self.prompt(claim, [passage], "claim") for passage in passages]
        except InputError:
            raise InputError(
                "The claim leaves no room for a passage in the generator's input. Shorten it."
            ) from None
        conditionals, labels = (
            [TokenConditional(self, each, self.rules) for each in prompts],
            self.labels(),
        )
        run(score_all(conditionals, labels))
        return np.exp(
            [[conditional.log_probs(label)[-1] for label in labels] for conditional in conditionals]
        )

    def labels(self) -> list[Tokens]:
        """How a reply starts, for each label of a claim."""
        first = 1 if self.rules.begin is None else 2
        return [self.opening(word)[:first] for word in LABEL_WORDS]
