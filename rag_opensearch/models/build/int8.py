"""Rewrites an fp32 graph's products with constant weights to int8.

ONNX Runtime's own dynamic quantiser takes one scale for a whole activation tensor. One outlier
then blurs every token, and a row's result depends on what shares its batch. Here each token has
its own scale, and channels that are always large share their range with the weights first, as in
SmoothQuant (Xiao et al. 2023).
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from rag_opensearch.models.build.graph import PADDING, RUNTIME, appended, values_of
from rag_opensearch.models.manifest import graph_path

Ranges = Mapping[str, NDArray[np.float32]]
"""The largest magnitude seen in each channel, by the name of a product's input."""
# Without VNNI, x86 adds the products of inputs 2i and 2i + 1 in 16 bits, which hold 255 * 128. So
# this bounds the sum of each such pair's magnitudes, before both are rounded.
_PAIR_LEVELS: Final = 127
_STEP: Final = np.float32(1 / 127)
_CONSTANTS: Final[dict[str, NDArray[Any]]] = {
    "int8.last_axis": np.array([-1], np.int64),
    "int8.step": np.array(_STEP),
    "int8.zero_point": np.array(128, np.uint8),
}


def load(folder: Path, graph: str) -> onnx.ModelProto:
    return onnx.load(graph_path(folder, graph, "fp32"), load_external_data=False)


def products(graph: onnx.GraphProto) -> dict[str, list[tuple[NodeProto, TensorProto]]]:
    """Each product with a constant matrix, and that matrix, by the input that they share."""
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    found = defaultdict(list)
    for node in graph.node:
        if node.op_type == "Cast" and node.input[0] in matrices:
            matrices[node.output[0]] = matrices[node.input[0]]
        elif node.op_type in ("MatMul", "FusedMatMul") and node.input[1] in matrices:
            found[node.input[0]].append((node, matrices[node.input[1]]))
    return dict(found)


def write_int8(folder: Path, name: str, ranges: Ranges) -> None:
    """What is not quantised still points into the fp32 weights."""
    model = load(folder, name)
    graph, sharing = model.graph, products(model.graph)
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    uses = Counter(each for node in graph.node for each in node.input)
    uses.update(output.name for output in graph.output)
    norms = {n.output[0]: n for n in graph.node if n.op_type == "SimplifiedLayerNormalization"}
    arrays, replaced = dict(_CONSTANTS), dict[str, list[NodeProto]]()
    with (folder / f"{name}.int8.weights").open("wb") as file:
        for x, group in sharing.items():
            # As [outputs, inputs], which a FusedMatMul's are already.
            weights = [values_of(matrix, folder) for _, matrix in group]
            weights = [
                each.T if node.op_type == "MatMul" else each
                for (node, _), each in zip(group, weights, strict=True)
            ]
            smoothing, smooth, before = _smoothing(weights, ranges[x]), f"{x}.smooth", []
            if x in norms and uses[x] == len(group):  # The norm's own scale takes it in.
                scale = values_of(tensors[norms[x].input[1]], folder)
                arrays[f"{x}.smoothing"], smooth = scale / smoothing, x
                norms[x].input[1] = f"{x}.smoothing"
            else:
                arrays[f"{x}.smoothing"] = 1 / smoothing
                before = [helper.make_node("Mul", [x, f"{x}.smoothing"], [smooth])]
            before += _rounded_rows(x, smooth)
            for (node, _), weight in zip(group, weights, strict=True):
                result, (levels, scale) = node.output[0], _rounded(weight * smoothing)
                stored = appended(file, levels.T)
                tensors[stored.name], arrays[f"{result}.weight_scale"] = stored, scale * _STEP
                replaced[result], before = [*before, _product(x, stored.name, result)], []

    _drop_padding(graph)
    nodes = _needed(graph, [n for node in graph.node for n in replaced.get(node.output[0], [node])])
    tensors |= {key: numpy_helper.from_array(array, key) for key, array in arrays.items()}
    used = {each for node in nodes for each in node.input}
    kept = [tensor for tensor in tensors.values() if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    if all(opset.domain != RUNTIME for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(RUNTIME, 1))
    onnx.save(model, graph_path(folder, name, "int8"))


def _needed(graph: onnx.GraphProto, nodes: list[NodeProto]) -> list[NodeProto]:
    used, kept = {each.name for each in graph.output}, []
    for node in reversed(nodes):
        if used.intersection(node.output):
            used.update(node.input)
            kept.append(node)
    return kept[::-1]


def _drop_padding(graph: onnx.GraphProto) -> None:
    """int8 runs on a processor, one sequence at a time. Attention is quicker without a bias."""
    for node in graph.node:
        if node.op_type == "MultiHeadAttention" and node.input[-1] == PADDING:
            del node.input[3:]
    for given in graph.input:
        if given.name == "input_ids":
            given.type.tensor_type.shape.dim[0].dim_value = 1


def _smoothing(
    weights: list[NDArray[np.float32]], seen: NDArray[np.float32]
) -> NDArray[np.float32]:
    """What to divide each input channel by, and to multiply its weights by."""
    # A channel that stayed small on the few probes may not stay so on other text.
    seen = np.maximum(seen, max(float(np.median(seen)), 1e-5))
    weight_range = np.max([np.abs(weight).max(axis=0) for weight in weights], axis=0)
    smoothing: NDArray[np.float32] = np.sqrt(seen / np.maximum(weight_range, 1e-5))
    return smoothing


def _rounded(weight: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """With a scale for each output. It overwrites `weight`."""
    pairs, odd = np.abs(weight[:, ::2]), np.abs(weight[:, 1::2])
    pairs[:, : odd.shape[1]] += odd
    scale = np.maximum(pairs.max(axis=1) / _PAIR_LEVELS, np.float32(1e-20))
    weight /= scale[:, None]
    return np.rint(weight, out=weight).astype(np.int8), scale


def _rounded_rows(x: str, smooth: str) -> list[NodeProto]:
    node = helper.make_node
    return [
        node("Abs", [smooth], [f"{x}.abs"]),
        node("ReduceMax", [f"{x}.abs", "int8.last_axis"], [f"{x}.scale"]),
        # A row of zeros rounds to anything here, and its scale of 0 then makes the product 0.
        node("Reciprocal", [f"{x}.scale"], [f"{x}.inverse"]),
        node("Mul", [smooth, f"{x}.inverse"], [f"{x}.scaled"]),
        node("QuantizeLinear", [f"{x}.scaled", "int8.step", "int8.zero_point"], [f"{x}.uint8"]),
    ]


def _product(x: str, weight: str, result: str) -> NodeProto:
    inputs = [f"{x}.uint8", weight, f"{x}.scale", f"{result}.weight_scale", "int8.zero_point"]
    return helper.make_node("MatMulIntegerToFloat", inputs, [result], domain=RUNTIME)
