"""Traces a torch model of token sequences to an fp32 graph with fused attention, by optimum."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import onnx
import torch
from optimum.exporters.onnx import OnnxConfig, export
from optimum.utils import NormalizedConfig
from torch import Tensor, nn
from torch.autograd import Function
from transformers import PretrainedConfig

from rag_opensearch.models.build.probes import QUESTIONS
from rag_opensearch.models.manifest import graph_path
from rag_opensearch.models.onnx.decoder import HIDDEN

Compute = Callable[[dict[str, Tensor]], Tensor]
_Axes = Mapping[str, Mapping[int, str]]


def write_graph(
    folder: Path, graph: str, model: nn.Module, tokenizer: Any, compute: Compute
) -> None:
    # The example has padding, or transformers would trace a shortcut that ignores the mask.
    example = dict(tokenizer(QUESTIONS[:2], padding=True, return_tensors="pt"))
    module = _Sequences(model, compute, list(example))
    example.setdefault("token_type_ids", torch.zeros_like(example["input_ids"]))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, "traced.onnx")
        export(module, _Signature(example), path, disable_dynamic_axes_fix=True)
        traced = onnx.load(path)
    # Weights beside the graph are mapped, so an embedding row costs memory only once it is used.
    path, weights = graph_path(folder, graph, "fp32"), folder / f"{graph}.fp32.weights"
    onnx.save(traced, path, save_as_external_data=True, location=weights.name)
    weights.chmod(path.stat().st_mode)  # onnx creates it for its owner alone.


class _Sequences(nn.Module):
    def __init__(self, model: nn.Module, compute: Compute, names: list[str]) -> None:
        super().__init__()
        self.model, self.compute, self.names = model, compute, names
        self.config = PretrainedConfig()  # optimum sets options on every module that it exports.

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        given = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "token_type_ids": token_type_ids,
        }
        with _fused_attention():
            return self.compute({name: given[name] for name in self.names})


def _fused_attention() -> AbstractContextManager[Any]:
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
        scale = options.get("scale") or size**-0.5
        result = _Attention.apply(query, key, value, attn_mask, heads, scale)
        by_head: Tensor = _Regroup.apply(result, heads, size)
        return by_head.transpose(1, 2)

    return patch("torch.nn.functional.scaled_dot_product_attention", fused)


class _Signature(OnnxConfig):  # type: ignore[misc]
    NORMALIZED_CONFIG_CLASS = NormalizedConfig

    def __init__(self, example: Mapping[str, Any]) -> None:
        super().__init__(PretrainedConfig())
        self._example = example

    @property
    def inputs(self) -> _Axes:
        return {name: {0: "batch", 1: "tokens"} for name in self._example}

    @property
    def outputs(self) -> _Axes:
        return {"result": {0: "batch"}}

    def generate_dummy_inputs(self, **_shapes: Any) -> dict[str, Any]:
        return dict(self._example)


# Each of these torch functions exports as one ONNX Runtime operator.
class _Attention(Function):
    @staticmethod
    def forward(
        _ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, heads: int, scale: float
    ) -> Tensor:
        def by_head(rows: Tensor) -> Tensor:
            return torch.unflatten(rows, -1, (heads, -1)).transpose(1, 2)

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


class _Regroup(Function):
    """Reshapes all but the first two axes, without the shape arithmetic that tracing adds."""

    @staticmethod
    def forward(_ctx: Any, rows: Tensor, *sizes: int) -> Tensor:
        return rows.reshape(*rows.shape[:2], *sizes)

    @staticmethod
    def symbolic(g: Any, rows: Any, *sizes: int) -> Any:
        return g.op("Reshape", rows, g.op("Constant", value_t=torch.tensor([0, 0, *sizes])))
