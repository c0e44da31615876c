"""BART in the form that `seq2seq` exports."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rag_opensearch.models.export.fused import attention
from rag_opensearch.models.export.seq2seq import Architecture, Pass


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

    def decode(self, tokens: Tensor, positions: Tensor, state: Pass) -> Tensor:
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
