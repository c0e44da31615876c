"""The int8 rewrite of a product with constant weights."""

import numpy as np
import pytest

from rag_opensearch.models.build.graph import REAL, Graph, appended
from rag_opensearch.models.build.int8 import _rounded, write_int8
from rag_opensearch.models.manifest import graph_path
from rag_opensearch.models.onnx.session import Cores, Session

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.normal(size=(32, 64)).astype(np.float16)
ROWS = RANDOM.normal(size=(6, 64)).astype(np.float32)


def product(rows, folder, ranges=None, normed=None, precision="int8"):
    graph = Graph()
    x = graph.input("x", REAL, "rows", 64)
    if normed:
        x = graph.op("SimplifiedLayerNormalization", x, graph.constant(np.ones(64)))
    with (folder / "g.weights").open("wb") as file:
        result = graph.product(x, appended(file, WEIGHT))
    also = x if normed == "and used again" else graph.op("Sub", "x", "x")
    total = graph.op("ReduceSum", also, graph.constant([1]))
    graph.op("Add", result, total, out=graph.output("y", "rows", 32))
    graph.save(graph_path(folder, "g", "fp32"))
    write_int8(folder, "g", {x: np.ones(64, np.float32) if ranges is None else ranges})
    return Session(graph_path(folder, "g", precision), "cpu", Cores(1), "never").run({"x": rows})


def test_a_huge_row_and_a_row_of_zeros_leave_the_others_as_they_are_alone(tmp_path):
    mixed = product(np.vstack([ROWS, 1e6 * ROWS[:1], 0 * ROWS[:1]]), tmp_path)
    np.testing.assert_array_equal(mixed[:6], product(ROWS, tmp_path))
    assert 0.01 < np.abs(mixed[:6] - ROWS @ WEIGHT.T).max() < 0.4
    assert not mixed[-1].any()


@pytest.mark.parametrize("inputs", [1, 2, 63, 64])
def test_weights_use_all_the_levels_that_cannot_overflow_16_bits(inputs):
    weights = np.random.default_rng(inputs).standard_t(3, (500, inputs)).astype(np.float32)
    levels, scale = _rounded(weights.copy())
    pairs = np.add.reduceat(np.abs(levels.astype(int)), range(0, inputs, 2), axis=1).max(axis=1)
    assert 126 <= pairs.min() <= pairs.max() <= (2**15 - 1) // 255
    assert np.abs(weights / scale[:, None] - levels).max() <= 0.501


def test_a_channel_known_to_be_large_costs_the_others_less(tmp_path):
    rows = ROWS * np.where(np.arange(64) == 3, 300, 1).astype(np.float32)
    ranges = np.abs(rows).max(axis=0)
    plain, smooth = (product(rows, tmp_path, known) - rows @ WEIGHT.T for known in (None, ranges))
    assert np.abs(smooth).mean() < np.abs(plain).mean() / 2


@pytest.mark.parametrize("normed", ["for the product alone", "and used again"])
def test_smoothing_after_a_norm_changes_nothing_else(tmp_path, normed):
    ranges = np.linspace(2, 9, 64, dtype=np.float32)
    exact, rounded = (product(ROWS, tmp_path, ranges, normed, each) for each in ("fp32", "int8"))
    np.testing.assert_allclose(rounded, exact, atol=0.5)
