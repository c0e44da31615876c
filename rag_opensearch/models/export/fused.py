"""Torch operations that each export as one ONNX Runtime operator."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.autograd import Function

from rag_opensearch.models.decoder import HIDDEN


def split_heads(rows: Tensor, heads: int, head_size: int) -> Tensor:
    """[1, tokens, heads * size] -> [1, heads, tokens, size]"""
    return rows.reshape(1, -1, heads, head_size).transpose(1, 2)


class _Attention(Function):
    @staticmethod
    def forward(
        _ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, heads: int, scale: float
    ) -> Tensor:
        def by_head(rows: Tensor) -> Tensor:
            return (
                rows if rows.dim() == 4 else torch.unflatten(rows, -1, (heads, -1)).transpose(1, 2)
            )

        scores = by_head(query) @ by_head(key).transpose(-1, -2) * scale + bias
        return (scores.softmax(-1) @ by_head(value)).transpose(1, 2).flatten(2)

    @staticmethod
    def symbolic(
        g: Any, query: Any, key: Any, value: Any, bias: Any, heads: int, scale: float
    ) -> Any:
        absent = g.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
        inputs = (query, key, value, absent, absent, bias)
        result = g.op(
            "com.microsoft::MultiHeadAttention", *inputs, num_heads_i=heads, scale_f=scale
        )
        return result.setType(query.type())


class _Scatter(Function):
    @staticmethod
    def forward(_ctx: Any, cache: Tensor, slots: Tensor, rows: Tensor) -> Tensor:
        return cache.index_put(slots.unbind(-1), rows)

    @staticmethod
    def symbolic(g: Any, cache: Any, slots: Any, rows: Any) -> Any:
        return g.op("ScatterND", cache, slots, rows)


class _Rotation(Function):
    @staticmethod
    def forward(_ctx: Any, rows: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        first, second = torch.unflatten(rows, -1, (-1, 2, cos.shape[1])).unbind(-2)
        cos, sin = cos[positions][:, :, None], sin[positions][:, :, None]
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).flatten(2)

    @staticmethod
    def symbolic(g: Any, rows: Any, positions: Any, cos: Any, sin: Any) -> Any:
        result = g.op("com.microsoft::RotaryEmbedding", rows, positions, cos, sin)
        return result.setType(rows.type())


class _Regroup(Function):
    """Reshapes all but the first two axes, without the shape arithmetic that tracing adds."""

    @staticmethod
    def forward(_ctx: Any, rows: Tensor, *sizes: int) -> Tensor:
        return rows.reshape(*rows.shape[:2], *sizes)

    @staticmethod
    def symbolic(g: Any, rows: Any, *sizes: int) -> Any:
        return g.op("Reshape", rows, g.op("Constant", value_t=torch.tensor([0, 0, *sizes])))


def attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, heads: int, scale: float
) -> Tensor:
    """The query is [batch, tokens, width]. Keys and values are too, or are split into heads."""
    result: Tensor = _Attention.apply(query, key, value, bias, heads, scale)
    return result


def scatter(cache: Tensor, slots: Tensor, rows: Tensor) -> Tensor:
    result: Tensor = _Scatter.apply(cache, slots, rows)
    return result


def rotated(rows: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary positions for [1, tokens, width]. The tables are [positions, half a head's size]."""
    result: Tensor = _Rotation.apply(rows, positions, cos, sin)
    return result


def fused_attention() -> AbstractContextManager[Any]:
    """While this holds, a bidirectional transformers model traces to fused attention."""
    unfused = torch.nn.functional.scaled_dot_product_attention

    def fused(
        query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, **options: Any
    ) -> Tensor:
        if options.get("is_causal") or options.get("enable_gqa") or attn_mask is None:
            return unfused(query, key, value, attn_mask, **options)
        heads, size = int(query.shape[1]), int(query.shape[3])
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, HIDDEN)
        if attn_mask.shape[2] == 1:
            attn_mask = attn_mask.expand(-1, -1, query.shape[2], -1)
        query, key, value = (
            _Regroup.apply(x.transpose(1, 2), heads * size) for x in (query, key, value)
        )
        result = attention(query, key, value, attn_mask, heads, options.get("scale") or size**-0.5)
        by_head: Tensor = _Regroup.apply(result, heads, size)
        return by_head.transpose(1, 2)

    return patch("torch.nn.functional.scaled_dot_product_attention", fused)
