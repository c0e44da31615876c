"""Writes a torch module as an fp32 graph and an int8 graph."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from optimum.exporters.onnx import OnnxConfig, export
from optimum.utils import NormalizedConfig
from torch import Tensor, nn
from transformers import PretrainedConfig

from rag_opensearch.models.export.quantise import quantise
from rag_opensearch.models.export.ranges import Ranges
from rag_opensearch.models.manifest import graph_path

Axes = Mapping[str, Mapping[int, str]]
"""The varying axes of each input or output. A list's members are named `name.0`, `name.1`..."""


class _Signature(OnnxConfig):  # type: ignore[misc]
    NORMALIZED_CONFIG_CLASS = NormalizedConfig

    def __init__(self, example: Mapping[str, Any], inputs: Axes, outputs: Axes) -> None:
        super().__init__(PretrainedConfig())
        self._example, self._inputs, self._outputs = example, inputs, outputs

    @property
    def inputs(self) -> Axes:
        return self._inputs

    @property
    def outputs(self) -> Axes:
        return self._outputs

    def generate_dummy_inputs(self, **_shapes: Any) -> dict[str, Any]:
        return dict(self._example)


def write_graph(
    folder: Path,
    graph: str,
    module: nn.Module,
    ranges: Ranges,
    example: Mapping[str, Tensor | list[Tensor]],
    inputs: Axes,
    outputs: Axes,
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


def _spill(tensors: list[onnx.TensorProto], file: Path) -> None:
    for tensor in tensors:
        onnx.external_data_helper.set_external_data(tensor, file.name)
        onnx.external_data_helper.save_external_data(tensor, str(file.parent))
        tensor.ClearField("raw_data")
