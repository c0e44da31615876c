"""Writes an ONNX graph node by node. Its matrices stay in files, which ONNX Runtime maps."""

import json
import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Final

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from rag_opensearch.errors import ModelError
from rag_opensearch.models.build.checkpoint import Checkpoint

REAL, WHOLE = TensorProto.FLOAT, TensorProto.INT64
RUNTIME: Final = "com.microsoft"
_RUNTIME_OPERATORS: Final = frozenset(
    {"FastGelu", "FusedMatMul", "Gelu", "MatMulNBits", "MultiHeadAttention", "RotaryEmbedding"}
)
_TYPES: Final = {"F32": REAL, "F16": TensorProto.FLOAT16, "BF16": TensorProto.BFLOAT16}
_ALIGNMENT: Final = 64
PADDING: Final = "padding_bias"
"""An attention bias that hides padding, and does nothing else."""


def in_file(file: str, offset: int, kind: int, shape: Sequence[int]) -> TensorProto:
    length = math.prod(shape) * helper.tensor_dtype_to_np_dtype(kind).itemsize
    place = {"location": file, "offset": offset, "length": length}
    return TensorProto(
        name=f"{file}.{offset}",
        dims=shape,
        data_type=kind,
        data_location=TensorProto.EXTERNAL,
        external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
    )


def appended(file: BinaryIO, values: NDArray[Any]) -> TensorProto:
    """Write the values to the file, and return a tensor that points at them."""
    file.write(bytes(-file.tell() % _ALIGNMENT))
    kind = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = in_file(Path(file.name).name, file.tell(), kind, values.shape)
    file.write(np.ascontiguousarray(values).view(np.uint8).data)
    return tensor


def values_of(tensor: TensorProto, folder: Path) -> NDArray[np.float32]:
    if not (place := {entry.key: entry.value for entry in tensor.external_data}):
        return np.asarray(numpy_helper.to_array(tensor), np.float32)
    kind, offset = helper.tensor_dtype_to_np_dtype(tensor.data_type), int(place.get("offset", 0))
    mapped = np.fromfile(folder / place["location"], kind, math.prod(tensor.dims), offset=offset)
    return mapped.reshape(tensor.dims).astype(np.float32, copy=False)


class Weights:
    """A checkpoint's safetensors files, put into a model's folder as they are."""

    def __init__(self, checkpoint: Checkpoint, folder: Path, stem: str, link: bool) -> None:
        """A `link` shares a file's disk with its source, so it suits one that never changes."""
        self.folder, self._stem = folder, stem
        self._tensors: dict[str, TensorProto] = {}
        self.used: dict[str, TensorProto] = {}
        for number, source in enumerate(checkpoint.weight_files):
            file = folder / f"{stem}.{number}.weights"
            if link:
                with suppress(OSError):  # Another disk, another owner, or no links there.
                    file.hardlink_to(source.resolve())
            if not file.exists():
                shutil.copyfile(source, file)
            self._index(file)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> TensorProto:
        if name not in self:
            raise ModelError(
                f"it lacks weights that this role needs, such as {name}. "
                "Choose a model that was trained for it."
            )
        return self.used.setdefault(name, self._tensors[name])

    def values(self, name: str) -> NDArray[np.float32]:
        return values_of(self[name], self.folder)

    def add(self, values: NDArray[np.float32]) -> TensorProto:
        """Store what was computed from the weights."""
        with (self.folder / f"{self._stem}.fp32.weights").open("ab") as file:
            return appended(file, values)

    def _index(self, file: Path) -> None:
        """The safetensors library does not tell where in the file a tensor is."""
        with file.open("rb") as stream:
            size = int.from_bytes(stream.read(8), "little")
            try:
                header = json.loads(stream.read(min(size, file.stat().st_size)))
                header.pop("__metadata__", None)
                end = max(entry["data_offsets"][1] for entry in header.values())
            except (ValueError, LookupError, TypeError, AttributeError):
                end = math.inf
        if 8 + size + end > file.stat().st_size:
            raise ModelError("its safetensors file is damaged or cut short. Fetch it again.")
        for name, entry in header.items():
            if kind := _TYPES.get(entry["dtype"]):
                name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
                offset = 8 + size + entry["data_offsets"][0]
                self._tensors[name] = in_file(file.name, offset, kind, entry["shape"])


class Graph:
    """Each method adds a value, and returns its name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: dict[str, TensorProto] = {}
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, kind: int, *shape: int | str) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, *shape: int | str) -> str:
        """Pass it to `op` as `out`."""
        self.outputs.append(helper.make_tensor_value_info(name, REAL, shape))
        return name

    def op(self, kind: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        out, domain = out or f"{kind}.{len(self.nodes)}", RUNTIME * (kind in _RUNTIME_OPERATORS)
        self.nodes.append(helper.make_node(kind, inputs, [out], domain=domain, **attributes))
        return out

    def tensor(self, tensor: TensorProto) -> str:
        self.tensors[tensor.name] = tensor
        return tensor.name

    def constant(self, values: ArrayLike) -> str:
        array = np.asarray(values)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        return self.tensor(numpy_helper.from_array(array, f"constant.{len(self.tensors)}"))

    def widened(self, tensor: TensorProto) -> str:
        """ONNX Runtime does this once, as it loads, so 16-bit weights stay 16-bit on disk."""
        name = self.tensor(tensor)
        return name if tensor.data_type == REAL else self.op("Cast", name, to=REAL)

    def product(self, rows: str, matrix: TensorProto) -> str:
        """`matrix` is [outputs, inputs]."""
        return self.op("FusedMatMul", rows, self.widened(matrix), transB=1)

    def embedded(self, table: TensorProto, ids: str) -> str:
        """A row of the table costs memory only once it is used."""
        rows = self.op("Gather", self.tensor(table), ids)
        return rows if table.data_type == REAL else self.op("Cast", rows, to=REAL)

    def reshaped(self, rows: str, *shape: int, order: Sequence[int] = (), out: str = "") -> str:
        rows = self.op("Reshape", rows, self.constant(shape), out="" if order else out)
        return self.op("Transpose", rows, perm=order, out=out) if order else rows

    def attention(
        self, query: str, keys: str, values: str, bias: str, heads: int, scale: float
    ) -> str:
        """On [batch, tokens, width]. Keys and values may be split into heads already."""
        given = query, keys, values, "", "", bias
        return self.op("MultiHeadAttention", *given, num_heads=heads, scale=scale)

    def save(self, path: Path) -> None:
        tensors = list(self.tensors.values())
        graph = helper.make_graph(self.nodes, path.stem, self.inputs, self.outputs, tensors)
        operators = [helper.make_opsetid("", 18), helper.make_opsetid(RUNTIME, 1)]
        onnx.save(helper.make_model(graph, opset_imports=operators, ir_version=9), path)
