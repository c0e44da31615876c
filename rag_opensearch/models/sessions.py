"""The one place that builds ONNX Runtime sessions."""

from pathlib import Path

import onnxruntime as ort

from rag_opensearch.errors import ModelError
from rag_opensearch.models.manifest import damaged
from rag_opensearch.settings import Device

PROVIDERS: dict[Device, str] = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_CUDA_REMEDY = (
    "Replace the onnxruntime package with onnxruntime-gpu and check the NVIDIA driver, "
    "or use the device cpu."
)


def check_device(device: Device) -> None:
    if PROVIDERS[device] not in ort.get_available_providers():
        raise ModelError(f"This ONNX Runtime has no CUDA provider. {_CUDA_REMEDY}")


def open_session(path: Path, threads: int, device: Device = "cpu") -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Shapes differ on every call, so a memory plan per shape would only pile up.
    options.enable_mem_pattern = False
    # Each session has its own threads. Left spinning, they starve the next session's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device == "cuda":
        ort.preload_dlls()  # Finds the CUDA libraries that pip installed, without torch.
    # Left on, TF32 would round fp32 products to ten bits.
    provider = (PROVIDERS[device], {"use_tf32": "0"} if device == "cuda" else {})
    try:
        session = ort.InferenceSession(path, options, providers=[provider])
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise damaged(path.parent, error) from None
    # ONNX Runtime falls back to the processor when CUDA's libraries do not load.
    if PROVIDERS[device] not in session.get_providers():
        raise ModelError(f"ONNX Runtime could not start CUDA. {_CUDA_REMEDY}")
    return session
