"""The one graph of a Llama-like model. It feeds any rows, as `chat_decoder.py` lays them out."""

from pathlib import Path
from typing import Any, Final

import torch
from torch import Tensor, nn

from rag_opensearch.errors import ModelError
from rag_opensearch.models.export.fused import attention, rotated, scatter, split_heads
from rag_opensearch.models.export.graphs import write_graph
from rag_opensearch.models.export.ranges import Ranges

FAMILY: Final = ("llama", "mistral", "qwen2", "qwen3")
# The others change their frequencies with the length of the input, so no table holds them.
_FIXED_ROTATIONS: Final = ("default", "linear", "llama3", "yarn")


def check_settings(config: Any, positions: int) -> None:
    if getattr(config, "quantization_config", None):
        raise ModelError("its weights are quantised. Choose the original checkpoint.")
    scaling = getattr(config, "rope_scaling", None) or {}
    if (kind := scaling.get("rope_type", scaling.get("type", "default"))) not in _FIXED_ROTATIONS:
        raise ModelError(
            f"it scales its rotary positions by the method {kind}. Choose a model that uses one "
            f"of these: {', '.join(_FIXED_ROTATIONS)}."
        )
    # Mistral's window holds for every layer, and Qwen's for those listed. Llama has none.
    slides = config.model_type == "mistral" or "sliding_attention" in (
        getattr(config, "layer_types", None) or []
    )
    if slides and (config.sliding_window or positions) < positions:
        raise ModelError(
            f"it attends through a sliding window of {config.sliding_window} tokens. Choose a "
            f"model with full attention, or a window of at least {positions}."
        )


class _Decoder(nn.Module):
    def __init__(self, model: Any, positions: int) -> None:
        super().__init__()
        self.model: Any = model
        config = model.config
        self.heads, self.head_size = (
            config.num_key_value_heads,
            model.model.layers[0].self_attn.head_dim,
        )
        self.group = config.num_attention_heads // self.heads
        tables = model.model.rotary_emb(torch.zeros(1), torch.arange(positions)[None])
        # As parameters they are stored once, and not as a constant in every layer.
        self.cos, self.sin = (
            nn.Parameter(table[0, :, : self.head_size // 2].clone()) for table in tables
        )

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        bias: Tensor,
        slots: Tensor,
        wanted: Tensor,
        cache: list[Tensor],
    ) -> list[Tensor]:
        body, updated = self.model.model, []
        bias = torch.cat([bias] * self.group, 2)
        states = body.embed_tokens(tokens)
        for index, layer in enumerate(body.layers):
            own, normed = layer.self_attn, _normed(layer.input_layernorm, states)
            query, key = own.q_proj(normed), own.k_proj(normed)
            if hasattr(own, "q_norm"):  # Qwen3
                query, key = self._by_head(own.q_norm, query), self._by_head(own.k_norm, key)
            query, key = (rotated(rows, positions, self.cos, self.sin) for rows in (query, key))
            keys, values = (
                scatter(held, slots, split_heads(rows, self.heads, self.head_size))
                for held, rows in zip(cache[2 * index :], (key, own.v_proj(normed)), strict=False)
            )
            updated += [keys, values]
            states = states + own.o_proj(self._attend(query, keys, values, bias, own.scaling))
            states = states + layer.mlp(_normed(layer.post_attention_layernorm, states))
        logits = self.model.lm_head(_normed(body.norm, states.index_select(1, wanted)))
        return [logits.log_softmax(-1).squeeze(0), *updated]

    def _attend(
        self, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float
    ) -> Tensor:
        """Query heads that share their keys become further rows, so the cache is never repeated."""
        heads, group, size = self.heads, self.group, self.head_size
        query = query.reshape(-1, heads, group, size).permute(2, 0, 1, 3)
        mixed = attention(query.reshape(1, -1, heads * size), keys, values, bias, heads, scale)
        mixed = mixed.reshape(group, -1, heads, size).permute(1, 2, 0, 3)
        return mixed.reshape(1, -1, heads * group * size)

    def _by_head(self, norm: Any, rows: Tensor) -> Tensor:
        return _normed(norm, rows.reshape(-1, self.head_size)).reshape(1, -1, int(rows.shape[2]))


def _normed(norm: Any, rows: Tensor) -> Tensor:
    """RMSNorm, in the form that ONNX Runtime fuses into one operator."""
    spread = (rows.pow(2).mean(-1, keepdim=True) + norm.variance_epsilon).sqrt()
    result: Tensor = rows / spread * norm.weight
    return result


def write_decoder(folder: Path, model: Any, positions: int, ranges: Ranges) -> None:
    decoder, rows, capacity = _Decoder(model, positions), 3, 7
    held = range(2 * model.config.num_hidden_layers)
    example: dict[str, Tensor | list[Tensor]] = {
        "tokens": torch.ones(1, rows, dtype=torch.int64),
        "positions": torch.zeros(1, rows, dtype=torch.int64),
        "bias": torch.zeros(1, 1, rows, capacity),
        "slots": torch.zeros(1, decoder.heads, rows, 3, dtype=torch.int64),
        "wanted": torch.arange(2),
        "cache": [torch.zeros(1, decoder.heads, capacity, decoder.head_size) for _ in held],
    }
    inputs = {
        "tokens": {1: "rows"},
        "positions": {1: "rows"},
        "bias": {2: "rows", 3: "capacity"},
        "slots": {2: "rows"},
        "wanted": {0: "wanted"},
        **{f"cache.{index}": {2: "capacity"} for index in held},
    }
    outputs = {"log_probs": {0: "wanted"}, **{f"updated.{i}": {2: "capacity"} for i in held}}
    write_graph(folder, "decoder", decoder, ranges, example, inputs, outputs)
