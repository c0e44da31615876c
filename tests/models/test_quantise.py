"""The int8 rewrite of a product with constant weights."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from rag_opensearch.models.export.graphs import quantise, weight_key

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.normal(size=(64, 32)).astype(np.float32)
ROWS = RANDOM.normal(size=(6, 64)).astype(np.float32)


def product(rows, tmp_path, ranges=None):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([node], "g", [x], [y], [numpy_helper.from_array(WEIGHT, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    assert len(quantise(model, tmp_path, ranges or {})) == 1
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": rows})[0]


def test_a_huge_row_and_a_row_of_zeros_leave_the_others_as_they_are_alone(tmp_path):
    mixed = product(np.vstack([ROWS, 1e6 * ROWS[:1], 0 * ROWS[:1]]), tmp_path)
    np.testing.assert_allclose(mixed[:6], product(ROWS, tmp_path), rtol=1e-6)
    np.testing.assert_allclose(mixed[:6], ROWS @ WEIGHT, atol=0.4)
    assert not mixed[-1].any()


def test_a_channel_known_to_be_large_costs_the_others_less(tmp_path):
    rows = ROWS * np.where(np.arange(64) == 3, 300, 1).astype(np.float32)
    ranges = {weight_key(WEIGHT): np.abs(rows).max(axis=0)}
    plain, smooth = (product(rows, tmp_path, known) - rows @ WEIGHT for known in (None, ranges))
    assert np.abs(smooth).mean() < np.abs(plain).mean() / 2
