"""Lays keys, values and encoder states end to end, without taking them off their device."""

from collections.abc import Sequence
from functools import cache
from typing import Final

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from rag_opensearch.models.onnx.cuda import PROVIDERS, parsed
from rag_opensearch.settings import Device

Part = tuple[ort.OrtValue, slice | NDArray[np.intp]]
"""A [batch, ..., tokens, size] tensor, and which of its tokens, counted across the batch."""
ALL: Final = slice(None)
_APPEND: Final = """
append (float[] first, float[] part, int64[] one_row, int64[] kept, int64[] room) => (float[] out) {
    tokens = Reshape(part, one_row)
    chosen = Gather<axis = -2>(tokens, kept)
    zeros = ConstantOfShape(room)
    out = Concat<axis = -2>(first, chosen, zeros)
}"""


def joined(parts: Sequence[Part], room: int = 0) -> ort.OrtValue:
    """[1, ..., tokens, size]: the parts' chosen tokens, then `room` more that are zero."""
    return (_by_numpy if parts[0][0].device_name() == "cpu" else _by_graph)(parts, room)


def _shape(part: ort.OrtValue, tokens: int) -> list[int]:
    _, *heads, _, size = part.shape()
    return [1, *heads, tokens, size]


def _by_numpy(parts: Sequence[Part], room: int) -> ort.OrtValue:
    chosen = [part.numpy().reshape(_shape(part, -1))[..., kept, :] for part, kept in parts]
    zeros = np.zeros(_shape(parts[0][0], room), np.float32)
    return ort.OrtValue.ortvalue_from_numpy(np.concatenate([*chosen, zeros], axis=-2))


def _by_graph(parts: Sequence[Part], room: int) -> ort.OrtValue:
    device = parts[0][0].device_name()
    out = ort.OrtValue.ortvalue_from_shape_and_type(_shape(parts[0][0], 0), np.float32, device)
    for count, (part, kept) in enumerate(parts, 1):
        tokens = part.shape()[0] * part.shape()[-2]
        binding = _appender(device).io_binding()
        binding.bind_ortvalue_input("first", out)
        binding.bind_ortvalue_input("part", part)
        binding.bind_cpu_input("one_row", np.array(_shape(part, tokens)))
        binding.bind_cpu_input("kept", np.arange(tokens)[kept])
        binding.bind_cpu_input("room", np.array(_shape(part, room if count == len(parts) else 0)))
        binding.bind_output("out", device)
        _appender(device).run_with_iobinding(binding)
        (out,) = binding.get_outputs()
    return out


@cache
def _appender(device: Device) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.enable_mem_pattern = False
    return ort.InferenceSession(parsed(_APPEND), options, providers=[PROVIDERS[device]])
