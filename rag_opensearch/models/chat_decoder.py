"""A chat model's state for a block of prompts.

The cache starts with the prompts' shared preamble, then has the rest of each prompt, end to end.
The tree of replies comes after them. A prompt's last token is the root of its tree, so reading a
prompt needs no logits.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Final

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from rag_opensearch.models.chat_prompts import Endings
from rag_opensearch.models.decoder import HIDDEN, Context, Rows, Tree, slot_indices
from rag_opensearch.settings import Device
from rag_opensearch.types import Tokens

Cache = NDArray[np.float32]
"""[each layer's keys and values, 1, heads, tokens, head size]"""

# Bounds the attention scores that are in memory at once.
_READ_AT_ONCE: Final = 512


def empty_cache(decoder: ort.InferenceSession) -> Cache:
    shapes = [given.shape for given in decoder.get_inputs() if given.name.startswith("cache.")]
    _, heads, _, head_size = shapes[0]
    return np.zeros((len(shapes), 1, heads, 0, head_size), np.float32)


def extended(decoder: ort.InferenceSession, cache: Cache, tokens: Tokens) -> Cache:
    """A new cache that also holds these tokens."""
    for start in range(0, len(tokens), _READ_AT_ONCE):
        some = tokens[start : start + _READ_AT_ONCE]
        positions = cache.shape[3] + np.arange(len(some), dtype=np.int64)
        later = np.arange(positions[-1] + 1) > positions[:, None]
        feeds = {
            "tokens": np.array([some], np.int64),
            "positions": positions[None],
            "bias": np.where(later, HIDDEN, 0).astype(np.float32)[None, None],
            "slots": slot_indices(cache.shape[2], positions.tolist()),
            "wanted": np.zeros(0, np.int64),
        }
        room = np.pad(cache, [(0, 0), (0, 0), (0, 0), (0, len(some)), (0, 0)])
        feeds |= {f"cache.{index}": each for index, each in enumerate(room)}
        cache = np.stack(decoder.run([f"updated.{index}" for index in range(len(room))], feeds))
    return cache


class ChatBlock(Tree):
    """`preamble` holds the first tokens of every prompt."""

    def __init__(
        self,
        decoder: ort.InferenceSession,
        preamble: Cache,
        prompts: Sequence[Tokens],
        endings: Endings,
        device: Device,
    ) -> None:
        self._endings = endings
        self._shared = shared = preamble.shape[3]
        # Read one by one, so that nothing is padded and no prompt is scored against another.
        own = [extended(decoder, preamble, each[shared:-1])[:, :, :, shared:] for each in prompts]
        edges = list(accumulate((each.shape[3] for each in own), initial=shared))
        self.columns = [slice(start, end) for start, end in pairwise(edges)]
        self._prompts = dict(zip(edges, prompts, strict=False))
        self._first_slot = edges[-1]
        cache = np.concatenate([preamble, *own], axis=3)
        super().__init__(decoder, {}, list(cache), len(prompts), device)

    def predict(self, queries: Sequence[tuple[Context, Tokens]]) -> NDArray[np.float32]:
        rows = super().predict(queries)
        for row, (_, prefix) in zip(rows, queries, strict=True):
            self._endings.pool(row, prefix)
        return rows

    def _feeds(self, rows: Rows) -> dict[str, NDArray[Any]]:
        bias = np.full((len(rows), self._first_slot + self._capacity), HIDDEN, np.float32)
        bias[:, : self._shared] = 0
        tokens, positions, slots = [], [], []
        for (context, prefix), row in rows.items():
            prompt = self._prompts[context.columns.start]
            path = [self._first_slot + slot for slot in self._paths[context.columns.start, prefix]]
            bias[row, context.columns] = bias[row, path] = 0
            tokens.append((prefix or prompt)[-1])
            positions.append(len(prompt) - 1 + len(prefix))
            slots.append(path[-1])
        return {
            "tokens": np.array([tokens], np.int64),
            "positions": np.array([positions], np.int64),
            "bias": bias[None, None],
            "slots": slot_indices(self._heads, slots),
        }
