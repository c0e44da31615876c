"""DeBERTa's attention (He et al. 2021), in a form that traces to a fast graph.

Each layer scores every token against the embeddings of 512 distances, which transformers projects
anew on every pass. Here they are projected once, and only the distances that occur are scored.
"""

from contextlib import AbstractContextManager
from typing import Any, Final
from unittest.mock import patch

import torch
from torch import Tensor, nn

from rag_opensearch.models.export.graphs import attention
from rag_opensearch.models.onnx.decoder import HIDDEN

MODEL_TYPE: Final = "deberta-v2"
"""Also that of version 3."""


def importable() -> AbstractContextManager[Any]:
    """transformers decorates DeBERTa's helpers with `torch.jit.script`, which torch has dropped."""
    return patch("torch.jit.script", lambda function: function, create=True)


def fuse_attention(model: Any, max_tokens: int) -> None:
    """Rewrite the model in place. A variant that attends in another way is left as it is."""
    encoder = model.base_model.encoder
    first = encoder.layer[0].attention.self
    if not (
        first.relative_attention
        and first.share_att_key
        and set(first.pos_att_type) == {"c2p", "p2c"}
    ):
        return
    span = first.pos_ebd_size
    distances = encoder.get_rel_pos(torch.empty(max_tokens, 1))[0]
    encoder.register_buffer("rows", (distances + span).clamp(0, 2 * span - 1))
    with torch.no_grad():
        embeddings = encoder.get_rel_embedding()[: 2 * span]
        for layer in encoder.layer:
            layer.attention.self = _Attention(layer.attention.self, embeddings)

    def positions(states: Tensor, *_unused: object) -> tuple[Tensor, Tensor]:
        """The embeddings' rows that occur, and which of those each query and key have."""
        rows = encoder.rows[: states.shape[1], : states.shape[1]]
        lowest, highest = rows[0, -1], rows[-1, 0]
        shape = (states.shape[0], first.num_attention_heads, -1, -1)
        return torch.arange(lowest, highest + 1), (rows - lowest).expand(shape)

    encoder.get_rel_pos = positions
    encoder.get_attention_mask = lambda mask: torch.where(mask[:, None, None] > 0, 0.0, HIDDEN)


class _Attention(nn.Module):
    distance_keys: Tensor
    distance_queries: Tensor

    def __init__(self, own: Any, embeddings: Tensor) -> None:
        super().__init__()
        self.query, self.key, self.value = own.query_proj, own.key_proj, own.value_proj
        self.heads, self.size = own.num_attention_heads, own.attention_head_size
        self.scale = (3 * self.size) ** -0.5
        for name, project in ("distance_keys", self.key), ("distance_queries", self.query):
            self.register_buffer(name, self._by_head(project(embeddings)[None])[0] * self.scale)

    def forward(
        self, states: Tensor, padding: Tensor, *_unused: Any, relative_pos: Any, **_options: Any
    ) -> tuple[Tensor, None]:
        occurring, rows = relative_pos
        query, key = self.query(states), self.key(states)
        keys = self.distance_keys.index_select(1, occurring)
        queries = self.distance_queries.index_select(1, occurring)
        bias = (
            (self._by_head(query) @ keys.transpose(1, 2)).gather(3, rows)
            + (queries @ self._by_head(key).transpose(2, 3)).gather(2, rows)
            + padding
        )
        return attention(query, key, self.value(states), bias, self.heads, self.scale), None

    def _by_head(self, rows: Tensor) -> Tensor:
        return rows.reshape(rows.shape[0], -1, self.heads, self.size).transpose(1, 2)
