"""How large each input channel of each linear layer gets, which quantisation needs to know."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

Ranges = dict[bytes, NDArray[np.float32]]
"""Keyed by the weight's values, since an export keeps those and not the layer's name."""


def weight_key(matrix: NDArray[np.float32]) -> bytes:
    """`matrix` is [inputs, outputs]."""
    return hashlib.sha256(matrix[:4].tobytes()).digest()


@contextmanager
def recording(model: nn.Module) -> Iterator[Ranges]:
    """Collects the largest magnitudes over whatever the model is given meanwhile."""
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
