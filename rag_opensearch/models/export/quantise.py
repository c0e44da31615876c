"""Rewrites a graph's products with constant weights to run in 8-bit integers.

ONNX Runtime's own dynamic quantiser takes one scale for a whole activation tensor. One outlier
then blurs every token, and a row's result depends on what shares its batch. Here each token has
its own scale.
"""

from pathlib import Path
from typing import Any, Final

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

# Without VNNI, x86 adds two products in 16 bits: 2 * 255 * 63 cannot overflow, 2 * 255 * 127 can.
_WEIGHT_LEVELS: Final = 63
_CONSTANTS: Final[dict[str, NDArray[Any]]] = {
    "int8.last_axis": np.array([-1], np.int64),
    "int8.levels": np.array(127, np.float32),
    "int8.tiny": np.array(1e-20, np.float32),
    "int8.one": np.array(1, np.float32),
    "int8.zero_point": np.array(128, np.uint8),
}


def quantise(model: onnx.ModelProto, folder: Path) -> list[onnx.TensorProto]:
    """Change the model in place, and return the integer weights that it gained."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    tensors = {name: numpy_helper.from_array(value, name) for name, value in _CONSTANTS.items()}
    nodes: list[onnx.NodeProto] = []
    rounded: set[str] = set()
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in weights:
            nodes.append(node)
            continue
        rows, weight = node.input
        if rows not in rounded:
            rounded.add(rows)
            nodes += _round_rows(rows)
        tensors |= _round_columns(weights[weight], folder)
        nodes += _product(rows, weight, node.output[0])

    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in [*graph.initializer, *tensors.values()] if tensor.name in used]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(kept)
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return [tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8]


def _round_columns(weight: onnx.TensorProto, folder: Path) -> dict[str, onnx.TensorProto]:
    values = numpy_helper.to_array(weight, str(folder))
    scale = np.maximum(np.abs(values).max(axis=0) / _WEIGHT_LEVELS, np.float32(1e-20))
    arrays = {
        f"{weight.name}.int8": np.round(values / scale).astype(np.int8),
        f"{weight.name}.scale": scale,
    }
    return {name: numpy_helper.from_array(array, name) for name, array in arrays.items()}


def _round_rows(x: str) -> list[onnx.NodeProto]:
    node = helper.make_node
    return [
        node("Abs", [x], [f"{x}.abs"]),
        node("ReduceMax", [f"{x}.abs", "int8.last_axis"], [f"{x}.max"]),
        node("Max", [f"{x}.max", "int8.tiny"], [f"{x}.range"]),
        node("Div", [f"{x}.range", "int8.levels"], [f"{x}.scale"]),
        node("Div", [x, f"{x}.scale"], [f"{x}.scaled"]),
        node("QuantizeLinear", [f"{x}.scaled", "int8.one", "int8.zero_point"], [f"{x}.uint8"]),
    ]


def _product(x: str, weight: str, result: str) -> list[onnx.NodeProto]:
    inputs = [f"{x}.uint8", f"{weight}.int8", f"{x}.scale", f"{weight}.scale", "int8.zero_point"]
    return [helper.make_node("MatMulIntegerToFloat", inputs, [result], domain="com.microsoft")]
