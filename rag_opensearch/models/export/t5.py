"""T5, Flan-T5 and mT5 in the form that `seq2seq` exports."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rag_opensearch.models.export.fused import attention
from rag_opensearch.models.export.seq2seq import Architecture, Pass


class T5(Architecture):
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

    def decode(self, tokens: Tensor, positions: Tensor, state: Pass) -> Tensor:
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
