"""ONNX Runtime's CUDA provider: its options, and what to do when it does not start."""

import ctypes
import re
import sys
from contextlib import redirect_stdout
from functools import cache
from typing import Final

import numpy as np
import onnxruntime as ort

from rag_opensearch.errors import MissingExtraError, ModelError
from rag_opensearch.extras import install_command
from rag_opensearch.models.onnx import GPU_PACKAGE, installed, reinstall_command

_NAME: Final = "CUDAExecutionProvider"
_OPTIONS: Final = {
    # Left on, TF32 would round fp32 products to ten bits.
    "use_tf32": "0",
    # The plain attention kernel only. With a bias, 16n queries and over 255 keys, ONNX Runtime
    # picks the memory-efficient one, which then fails unless the keys are a multiple of 4.
    "sdpa_kernel": "16",
}
PROVIDERS: Final = {"cpu": ("CPUExecutionProvider", {}), "cuda": (_NAME, _OPTIONS)}
# The part of a failure that is no C++ signature.
_CAUSE: Final = re.compile(r"(CUDA failure|cuDNN is unavailable)[\w :]*\w")
# Attention is what needs cuDNN, whose absence shows only once it runs.
_TRIAL: Final = """
trial (float[1, 1, 8] x) => (float[1, 1, 8] y) {
    y = com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x)
}"""


def parsed(graph: str) -> bytes:
    """A model, from a graph in ONNX's text format."""
    from onnx.parser import parse_model  # Here, so that the processor's path does not load it.

    header = '<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>'
    return bytes(parse_model(header + graph).SerializeToString())


@cache
def start_cuda() -> None:
    """Load CUDA's libraries and run one operator. Left alone, ONNX Runtime would use the CPU."""
    reinstall = reinstall_command(GPU_PACKAGE)
    install = f"{install_command('cuda')} && {reinstall}"
    if not installed(GPU_PACKAGE) and _NAME not in ort.get_available_providers():
        raise MissingExtraError(f"The device cuda needs the `cuda` extra. Run: {install}")
    if _NAME not in ort.get_available_providers():
        raise ModelError(f"onnxruntime has overwritten {GPU_PACKAGE}'s files. Run: {reinstall}")
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise ModelError(
            "There is no NVIDIA driver. Install version 580 or later, start a container with "
            "`--gpus all`, or use the device cpu."
        ) from None
    with redirect_stdout(sys.stderr):  # It prints, and stdout may carry JSON or MCP.
        ort.preload_dlls()
    try:
        trial, providers = parsed(_TRIAL), [PROVIDERS["cuda"]]
        session = ort.InferenceSession(trial, providers=providers, enable_fallback=False)
        if _NAME not in session.get_providers():
            raise RuntimeError("its libraries did not load")
        session.run(None, {"x": np.ones((1, 1, 8), np.float32)})
    except Exception as error:  # ONNX Runtime's errors share no other base.
        cause = _CAUSE.search(str(error))
        raise ModelError(
            f"CUDA did not start ({cause[0] if cause else error}). Check that nvidia-smi "
            f"shows a GPU, and CUDA 13 or later. If it does, run: {install}"
        ) from None
