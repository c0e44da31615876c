"""Rewrites a graph's products with constant weights to run in 8-bit integers.

ONNX Runtime's own dynamic quantiser takes one scale for a whole activation tensor. One outlier
then blurs every token, and a row's result depends on what shares its batch. Here each token has
its own scale, and channels that are always large share their range with the weights first, as in
SmoothQuant (Xiao et al. 2023).
"""

from collections import defaultdict
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from rag_opensearch.models.export.ranges import Ranges, weight_key

Arrays = dict[str, NDArray[Any]]

# Without VNNI, x86 adds two products in 16 bits: 2 * 255 * 63 cannot overflow, 2 * 255 * 127 can.
_WEIGHT_LEVELS: Final = 63
_STEP: Final = np.float32(1 / 127)
_CONSTANTS: Final[Arrays] = {
    "int8.last_axis": np.array([-1], np.int64),
    "int8.step": np.array(_STEP),
    "int8.zero_point": np.array(128, np.uint8),
}


def quantise(model: onnx.ModelProto, folder: Path, ranges: Ranges) -> list[onnx.TensorProto]:
    """Change the model in place, and return the integer weights that it gained."""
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


def _smoothing(weights: list[NDArray[np.float32]], ranges: Ranges) -> NDArray[np.float32]:
    """What to divide each input channel by, and to multiply its row of the weights by."""
    if (seen := ranges.get(weight_key(weights[0]))) is None:  # The product is no linear layer.
        return np.ones(len(weights[0]), np.float32)
    # A channel that stayed small on the few probes may not stay so on other text.
    seen = np.maximum(seen, max(float(np.median(seen)), 1e-5))
    weight_range = np.max([np.abs(weight).max(axis=1) for weight in weights], axis=0)
    smoothing: NDArray[np.float32] = np.sqrt(seen / np.maximum(weight_range, 1e-5))
    return smoothing


def _round_columns(result: str, weight: NDArray[np.float32]) -> Arrays:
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
