"""Writes a torch module as two ONNX graphs, in fp32 and int8, with fused operators.

ONNX Runtime's own dynamic quantiser takes one scale for a whole activation tensor. One outlier
then blurs every token, and a row's result depends on what shares its batch. Here each token has
its own scale, and channels that are always large share their range with the weights first, as in
SmoothQuant (Xiao et al. 2023).
"""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Final
from unittest.mock import patch

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from optimum.exporters.onnx import OnnxConfig, export
from optimum.utils import NormalizedConfig
from torch import Tensor, nn
from torch.autograd import Function
from transformers import PretrainedConfig

from rag_opensearch.models.manifest import graph_path
from rag_opensearch.models.onnx.decoder import HIDDEN

Ranges = dict[bytes, NDArray[np.float32]]
"""The largest magnitude in each input channel of each linear layer, by `weight_key`."""
_Axes = Mapping[str, Mapping[int, str]]
"""The varying axes of each input or output. A list's members are named `name.0`, `name.1`..."""
_Arrays = dict[str, NDArray[Any]]

# Without VNNI, x86 adds two products in 16 bits: 2 * 255 * 63 cannot overflow, 2 * 255 * 127 can.
_WEIGHT_LEVELS: Final = 63
_STEP: Final = np.float32(1 / 127)
_CONSTANTS: Final[_Arrays] = {
    "int8.last_axis": np.array([-1], np.int64),
    "int8.step": np.array(_STEP),
    "int8.zero_point": np.array(128, np.uint8),
}


def write_graph(
    folder: Path,
    graph: str,
    module: nn.Module,
    ranges: Ranges,
    example: Mapping[str, Tensor | list[Tensor]],
    inputs: _Axes,
    outputs: _Axes,
) -> None:
    module.config = PretrainedConfig()  # optimum sets options on every module that it exports.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        traced = Path(scratch, "traced.onnx")
        export(module, _Signature(example, inputs, outputs), traced, disable_dynamic_axes_fix=True)
        model = onnx.load(traced)
    # Weights beside the graph are mapped, so an embedding row costs memory only once it is used.
    onnx.save(
        model,
        graph_path(folder, graph, "fp32"),
        save_as_external_data=True,
        location=f"{graph}.fp32.weights",
    )
    # What is not quantised still points into the fp32 weights.
    added = quantise(model, folder, ranges)
    _spill(added, folder / f"{graph}.int8.weights")
    onnx.save(model, graph_path(folder, graph, "int8"))
    for weights in folder.glob("*.weights"):  # onnx creates them for their owner alone.
        weights.chmod(graph_path(folder, graph, "fp32").stat().st_mode)


@contextmanager
def recording_ranges(model: nn.Module) -> Iterator[Ranges]:
    """Collect the ranges of whatever the model is given inside the block."""
    ranges: Ranges = {}
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
    keys = {layer: weight_key(layer.weight.detach().numpy().T) for layer in layers}

    def record(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        key = keys[layer]
        seen = inputs[0].detach().abs().flatten(0, -2).amax(0).numpy()
        ranges[key] = np.maximum(ranges.get(key, seen), seen)

    hooks = [layer.register_forward_pre_hook(record) for layer in keys]
    try:
        yield ranges
    finally:
        for hook in hooks:
            hook.remove()


def weight_key(matrix: NDArray[np.float32]) -> bytes:
    """Identify an [inputs, outputs] matrix by its values, as an export drops its layer's name."""
    return hashlib.sha256(matrix[:4].tobytes()).digest()


def quantise(model: onnx.ModelProto, folder: Path, ranges: Ranges) -> list[onnx.TensorProto]:
    """Rewrite the products with constant weights to int8, in place. Returns the new weights."""
    graph = model.graph
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    products = defaultdict(list)
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            products[node.input[0]].append(node)

    arrays, nodes = dict(_CONSTANTS), []
    for node in graph.node:
        sharing = products.get(node.input[0], []) if node.op_type == "MatMul" else []
        if node not in sharing:
            nodes.append(node)
        elif node == sharing[0]:
            x = node.input[0]
            weights = {
                product.output[0]: numpy_helper.to_array(matrices[product.input[1]], str(folder))
                for product in sharing
            }
            smoothing = _smoothing(list(weights.values()), ranges)
            arrays[f"{x}.smoothing"] = 1 / smoothing
            nodes += _round_rows(x)
            for result, weight in weights.items():
                arrays |= _round_columns(result, weight * smoothing[:, None])
                nodes.append(_product(x, result))

    used = {name for node in nodes for name in node.input}
    added = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    kept = [tensor for tensor in [*graph.initializer, *added] if tensor.name in used]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(kept)
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return [tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8]


def split_heads(rows: Tensor, heads: int, head_size: int) -> Tensor:
    """[1, tokens, heads * size] -> [1, heads, tokens, size]"""
    return rows.reshape(1, -1, heads, head_size).transpose(1, 2)


def attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, heads: int, scale: float
) -> Tensor:
    """Multi-head attention on [batch, tokens, width]. Keys and values may be split into heads."""
    result: Tensor = _Attention.apply(query, key, value, bias, heads, scale)
    return result


def scatter(cache: Tensor, slots: Tensor, rows: Tensor) -> Tensor:
    result: Tensor = _Scatter.apply(cache, slots, rows)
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


class _Signature(OnnxConfig):  # type: ignore[misc]
    NORMALIZED_CONFIG_CLASS = NormalizedConfig

    def __init__(self, example: Mapping[str, Any], inputs: _Axes, outputs: _Axes) -> None:
        super().__init__(PretrainedConfig())
        self._example, self._inputs, self._outputs = example, inputs, outputs

    @property
    def inputs(self) -> _Axes:
        return self._inputs

    @property
    def outputs(self) -> _Axes:
        return self._outputs

    def generate_dummy_inputs(self, **_shapes: Any) -> dict[str, Any]:
        return dict(self._example)


def _spill(tensors: list[onnx.TensorProto], file: Path) -> None:
    for tensor in tensors:
        onnx.external_data_helper.set_external_data(tensor, file.name)
        onnx.external_data_helper.save_external_data(tensor, str(file.parent))
        tensor.ClearField("raw_data")


def _smoothing(weights: list[NDArray[np.float32]], ranges: Ranges) -> NDArray[np.float32]:
    """What to divide each input channel by, and to multiply its row of the weights by."""
    if (seen := ranges.get(weight_key(weights[0]))) is None:  # The product is no linear layer.
        return np.ones(len(weights[0]), np.float32)
    # A channel that stayed small on the few probes may not stay so on other text.
    seen = np.maximum(seen, max(float(np.median(seen)), 1e-5))
    weight_range = np.max([np.abs(weight).max(axis=1) for weight in weights], axis=0)
    smoothing: NDArray[np.float32] = np.sqrt(seen / np.maximum(weight_range, 1e-5))
    return smoothing


def _round_columns(result: str, weight: NDArray[np.float32]) -> _Arrays:
    scale = np.maximum(np.abs(weight).max(axis=0) / _WEIGHT_LEVELS, np.float32(1e-20))
    return {
        f"{result}.weight": np.round(weight / scale).astype(np.int8),
        f"{result}.weight_scale": scale * _STEP,
    }


def _round_rows(x: str) -> list[onnx.NodeProto]:
    node = helper.make_node
    return [
        node("Mul", [x, f"{x}.smoothing"], [f"{x}.smooth"]),
        node("Abs", [f"{x}.smooth"], [f"{x}.abs"]),
        node("ReduceMax", [f"{x}.abs", "int8.last_axis"], [f"{x}.scale"]),
        # A row of zeros rounds to anything here, and its scale of 0 then makes the product 0.
        node("Div", [f"{x}.smooth", f"{x}.scale"], [f"{x}.scaled"]),
        node("QuantizeLinear", [f"{x}.scaled", "int8.step", "int8.zero_point"], [f"{x}.uint8"]),
    ]


def _product(x: str, result: str) -> onnx.NodeProto:
    inputs = [f"{x}.uint8", f"{result}.weight", f"{x}.scale", f"{result}.weight_scale"]
    return helper.make_node(
        "MatMulIntegerToFloat", [*inputs, "int8.zero_point"], [result], domain="com.microsoft"
    )


# Each of these torch functions exports as one ONNX Runtime operator.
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


class _Regroup(Function):
    """Reshapes all but the first two axes, without the shape arithmetic that tracing adds."""

    @staticmethod
    def forward(_ctx: Any, rows: Tensor, *sizes: int) -> Tensor:
        return rows.reshape(*rows.shape[:2], *sizes)

    @staticmethod
    def symbolic(g: Any, rows: Any, *sizes: int) -> Any:
        return g.op("Reshape", rows, g.op("Constant", value_t=torch.tensor([0, 0, *sizes])))
