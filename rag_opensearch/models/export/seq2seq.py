"""The three graphs of an encoder-decoder generator, and how T5 and BART fill them.

`encoder` reads a prompt. `memory` turns its states into every layer's cross-attention keys and
values. `decoder` takes any set of prefix-tree nodes, as `models/onnx/decoder.py` lays them out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rag_opensearch.models.export.graphs import Ranges, attention, scatter, split_heads, write_graph
from rag_opensearch.models.onnx.decoder import HIDDEN


@dataclass
class _DecoderPass:
    """What one run of the decoder attends to. Lists alternate each layer's keys and values."""

    heads: int
    head_size: int
    scale: float
    slots: Tensor
    self_bias: Tensor
    memory_bias: Tensor
    cache: list[Tensor]
    memory: list[Tensor]
    updated: list[Tensor] = field(default_factory=list)

    def attend_to_prefix(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        for cache, rows in zip(self.cache[2 * layer : 2 * layer + 2], (key, value), strict=True):
            split = split_heads(rows, self.heads, self.head_size)
            self.updated.append(scatter(cache, self.slots, split))
        keys, values = self.updated[-2:]
        return attention(query, keys, values, self.self_bias, self.heads, self.scale)

    def attend_to_passage(self, layer: int, query: Tensor) -> Tensor:
        keys, values = self.memory[2 * layer : 2 * layer + 2]
        return attention(query, keys, values, self.memory_bias, self.heads, self.scale)


class Architecture(nn.Module, ABC):
    """A transformers model's weights, arranged for these graphs."""

    heads: int
    head_size: int
    scale: float
    max_positions: int | None

    @abstractmethod
    def encode(self, input_ids: Tensor) -> Tensor: ...

    @abstractmethod
    def memory_projections(self) -> list[Callable[[Tensor], Tensor]]: ...

    @abstractmethod
    def distance_bias(self) -> Tensor:
        """[heads or 1, n]: self-attention's bias by distance. The last holds from there on."""

    @abstractmethod
    def decode(self, tokens: Tensor, positions: Tensor, state: _DecoderPass) -> Tensor: ...

    @abstractmethod
    def logits(self, states: Tensor) -> Tensor: ...


class T5(Architecture):
    """T5, Flan-T5 and mT5."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model
        config = model.config
        self.heads, self.head_size, self.scale = config.num_heads, config.d_kv, 1.0
        self.max_positions = None
        # Beyond this distance every position falls into the last bucket.
        self.reach = reach = config.relative_attention_max_distance
        relative = model.encoder.block[0].layer[0].SelfAttention
        self.offset_bias = relative.compute_bias(reach + 1, 2 * reach + 1)[:, :, reach].detach()

    def encode(self, input_ids: Tensor) -> Tensor:
        encoder = self.model.encoder
        positions = torch.arange(input_ids.shape[1])
        offsets = (positions[None] - positions[:, None]).clamp(-self.reach, self.reach)
        bias = self.offset_bias[:, :, offsets + self.reach]
        states = encoder.embed_tokens(input_ids)
        for block in encoder.block:
            attend, feed_forward = block.layer
            own, normed = attend.SelfAttention, attend.layer_norm(states)
            mixed = attention(own.q(normed), own.k(normed), own.v(normed), bias, self.heads, 1.0)
            states = feed_forward(states + own.o(mixed))
        result: Tensor = encoder.final_layer_norm(states)
        return result

    def memory_projections(self) -> list[Callable[[Tensor], Tensor]]:
        layers = [block.layer[1].EncDecAttention for block in self.model.decoder.block]
        return [project for layer in layers for project in (layer.k, layer.v)]

    def distance_bias(self) -> Tensor:
        relative = self.model.decoder.block[0].layer[0].SelfAttention
        bias: Tensor = relative.compute_bias(self.reach + 1, 1)[0, :, :, 0]
        return bias

    def decode(self, tokens: Tensor, positions: Tensor, state: _DecoderPass) -> Tensor:
        decoder = self.model.decoder
        states: Tensor = decoder.embed_tokens(tokens)
        for index, block in enumerate(decoder.block):
            prefix, passage, feed_forward = block.layer
            own, normed = prefix.SelfAttention, prefix.layer_norm(states)
            mixed = state.attend_to_prefix(index, own.q(normed), own.k(normed), own.v(normed))
            states = states + own.o(mixed)
            cross = passage.EncDecAttention
            mixed = state.attend_to_passage(index, cross.q(passage.layer_norm(states)))
            states = feed_forward(states + cross.o(mixed))
        return states

    def logits(self, states: Tensor) -> Tensor:
        states = self.model.decoder.final_layer_norm(states)
        if self.model.config.tie_word_embeddings:
            states = states * self.model.model_dim**-0.5
        logits: Tensor = self.model.lm_head(states)
        return logits


class Bart(Architecture):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model
        config = model.config
        self.heads = config.decoder_attention_heads
        self.head_size = config.d_model // self.heads
        self.scale = self.head_size**-0.5
        self.max_positions = config.max_position_embeddings

    def encode(self, input_ids: Tensor) -> Tensor:
        encoder, length = self.model.model.encoder, input_ids.shape[1]
        states = _embed(encoder, input_ids, torch.arange(length)[None])
        no_bias = torch.zeros(1, 1, length, length)
        for layer in encoder.layers:
            own = layer.self_attn
            query, key, value = own.q_proj(states), own.k_proj(states), own.v_proj(states)
            mixed = attention(query, key, value, no_bias, own.num_heads, own.scaling)
            states = _feed_forward(layer, layer.self_attn_layer_norm(states + own.out_proj(mixed)))
        return states

    def memory_projections(self) -> list[Callable[[Tensor], Tensor]]:
        layers = [layer.encoder_attn for layer in self.model.model.decoder.layers]
        return [project for layer in layers for project in (layer.k_proj, layer.v_proj)]

    def distance_bias(self) -> Tensor:
        return torch.zeros(1, 1)

    def decode(self, tokens: Tensor, positions: Tensor, state: _DecoderPass) -> Tensor:
        decoder = self.model.model.decoder
        states = _embed(decoder, tokens, positions)
        for index, layer in enumerate(decoder.layers):
            own, cross = layer.self_attn, layer.encoder_attn
            query, key, value = own.q_proj(states), own.k_proj(states), own.v_proj(states)
            mixed = state.attend_to_prefix(index, query, key, value)
            states = layer.self_attn_layer_norm(states + own.out_proj(mixed))
            mixed = state.attend_to_passage(index, cross.q_proj(states))
            states = layer.encoder_attn_layer_norm(states + cross.out_proj(mixed))
            states = _feed_forward(layer, states)
        return states

    def logits(self, states: Tensor) -> Tensor:
        logits: Tensor = self.model.lm_head(states) + self.model.final_logits_bias
        return logits


def write_graphs(folder: Path, model: Architecture, ranges: Ranges) -> None:
    input_ids = torch.ones(1, 5, dtype=torch.int64)
    with torch.no_grad():
        states = model.encode(input_ids)
        memory = _Memory(model)(states)

    def layers(name: str, axis: str) -> dict[str, dict[int, str]]:
        return {f"{name}.{index}": {2: axis} for index in range(len(memory))}

    by_token = {1: "tokens"}
    write_graph(
        folder,
        "encoder",
        _Encoder(model),
        ranges,
        {"input_ids": input_ids},
        {"input_ids": by_token},
        {"states": by_token},
    )
    write_graph(
        folder,
        "memory",
        _Memory(model),
        ranges,
        {"states": states},
        {"states": by_token},
        layers("memory", "tokens"),
    )
    steps, capacity = 3, 7
    example: dict[str, Tensor | list[Tensor]] = {
        "tokens": torch.ones(1, steps, dtype=torch.int64),
        "positions": torch.zeros(1, steps, dtype=torch.int64),
        "distance": torch.zeros(steps, capacity, dtype=torch.int64),
        "memory_bias": torch.zeros(1, 1, steps, input_ids.shape[1]),
        "slots": torch.zeros(1, model.heads, steps, 3, dtype=torch.int64),
        "wanted": torch.arange(2),
        "cache": [torch.zeros(1, model.heads, capacity, model.head_size) for _ in memory],
        "memory": memory,
    }
    inputs = {
        "tokens": {1: "steps"},
        "positions": {1: "steps"},
        "distance": {0: "steps", 1: "capacity"},
        "memory_bias": {2: "steps", 3: "tokens"},
        "slots": {2: "steps"},
        "wanted": {0: "wanted"},
        **layers("cache", "capacity"),
        **layers("memory", "tokens"),
    }
    outputs = {"log_probs": {0: "wanted"}, **layers("updated", "capacity")}
    write_graph(folder, "decoder", _Decoder(model), ranges, example, inputs, outputs)


class _Graph(nn.Module):
    def __init__(self, model: Architecture) -> None:
        super().__init__()
        self.model = model


class _Encoder(_Graph):
    def forward(self, input_ids: Tensor) -> Tensor:
        return self.model.encode(input_ids)


class _Memory(_Graph):
    def forward(self, states: Tensor) -> list[Tensor]:
        model = self.model
        return [
            split_heads(project(states), model.heads, model.head_size)
            for project in model.memory_projections()
        ]


class _Decoder(_Graph):
    def __init__(self, model: Architecture) -> None:
        super().__init__(model)
        table = model.distance_bias().detach()
        self.farthest = table.shape[1] - 1
        # Distance -1 marks a slot that is no ancestor, and picks this last column.
        self.table = nn.functional.pad(table, (0, 1), value=HIDDEN)[None]

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        distance: Tensor,
        memory_bias: Tensor,
        slots: Tensor,
        wanted: Tensor,
        cache: list[Tensor],
        memory: list[Tensor],
    ) -> list[Tensor]:
        model = self.model
        self_bias = self.table[:, :, distance.clamp(max=self.farthest)]
        state = _DecoderPass(
            model.heads, model.head_size, model.scale, slots, self_bias, memory_bias, cache, memory
        )
        states = model.decode(tokens, positions, state)
        logits = model.logits(states.index_select(1, wanted))
        return [logits.log_softmax(-1).squeeze(0), *state.updated]


def _embed(stack: Any, tokens: Tensor, positions: Tensor) -> Tensor:
    learned = stack.embed_positions
    placed = stack.embed_tokens(tokens) + learned.weight[positions + learned.offset]
    states: Tensor = stack.layernorm_embedding(placed)
    return states


def _feed_forward(layer: Any, states: Tensor) -> Tensor:
    result: Tensor = layer.final_layer_norm(
        states + layer.fc2(layer.activation_fn(layer.fc1(states)))
    )
    return result
