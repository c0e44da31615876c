"""Rewrites an fp32 graph so that its products with weights, most of its work, run in fp16.

All else stays in fp32: T5's residual stream overflows fp16, and so can attention's scores. So the
graph's inputs and outputs keep their types. No weight is read here. ONNX Runtime casts them as it
loads, from the fp32 graph's own files.
"""

from pathlib import Path
from typing import Any, Final

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from rag_opensearch.errors import ModelError
from rag_opensearch.models.onnx.session import Feeds, Session
from rag_opensearch.settings import Device

_FULL, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16
# The product that ends a feed-forward block, which has more inputs than outputs, passes fp16's
# 65,504 in Flan-T5. It runs this many times smaller. A power of two changes no digit.
_HEADROOM: Final = 256


class Overflow(ModelError):
    """A value passed fp16's range. It has spread through the norms to the whole result."""


class HalfSession(Session):
    def run(self, feeds: Feeds) -> NDArray[np.float32]:
        result = super().run(feeds)
        if not np.isfinite(result).all():
            raise Overflow("A model overflowed fp16 on this input. Use the precision fp32.")
        return result

    def _model(self) -> bytes:
        return in_fp16(self.path, self.device)


def in_fp16(path: Path, device: Device) -> bytes:
    """A processor has no products in fp16. It rounds their operands and results as a GPU does."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    weights |= {
        node.output[0]: weights[node.input[0]]
        for node in graph.node
        if node.op_type in ("Cast", "Identity") and node.input[0] in weights
    }
    # By the name of its output, so that products which share their rows share one cast.
    nodes: dict[str, onnx.NodeProto] = {}

    def add(kind: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        out = out or f"{inputs[0]}.{kind}{attributes.get('to', '')}"
        nodes.setdefault(out, helper.make_node(kind, inputs, [out], **attributes))
        return out

    def rounded(value: str) -> str:
        half = add("Cast", value, to=_HALF)
        return half if device == "cuda" else add("Cast", half, to=_FULL)

    for node in graph.node:
        if node.op_type not in ("MatMul", "FusedMatMul") or node.input[1] not in weights:
            nodes[node.output[0]] = node
            continue
        rows, weight, result = node.input[0], weights[node.input[1]], node.output[0]
        transposed = any(each.name == "transB" and each.i for each in node.attribute)
        inputs, outputs = weight.dims[:: -1 if transposed else 1]
        scaled = inputs > outputs
        node.input[:] = (
            rounded(add("Div", rows, "headroom") if scaled else rows),
            rounded(weight.name),
        )
        node.output[0] = f"{result}.product"
        nodes[node.output[0]] = node
        half = add("Cast", node.output[0], to=_HALF)
        full = add("Cast", half, to=_FULL, out="" if scaled else result)
        if scaled:
            add("Mul", full, "headroom", out=result)

    # Left in, an unused cast of a weight to fp32 would be computed all the same.
    used = {name for node in nodes.values() for name in node.input}
    kept = [node for name, node in nodes.items() if name in used or name not in weights]
    graph.ClearField("node")
    graph.node.extend(kept)
    graph.initializer.append(numpy_helper.from_array(np.array(_HEADROOM, np.float32), "headroom"))
    written: bytes = model.SerializeToString()
    return written
