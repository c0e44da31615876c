"""Models that run on ONNX Runtime in this process.

The packages onnxruntime and onnxruntime-gpu hold the same files. Whichever is installed last wins,
and removing either breaks the other. Installing the wanted one again mends each such state.
"""

from importlib import metadata
from importlib.util import find_spec
from typing import Final

from rag_opensearch.errors import ModelError
from rag_opensearch.extras import pip_command

GPU_PACKAGE: Final = "onnxruntime-gpu"


def installed(package: str) -> str | None:
    """Its version."""
    return next((each.version for each in metadata.distributions(name=package)), None)


def reinstall_command(package: str) -> str:
    version = installed(package)
    return pip_command(
        "--force-reinstall", "--no-deps", f"{package}=={version}" if version else package
    )


# What is left of the GPU's build would import as an empty namespace package.
if not getattr(find_spec("onnxruntime"), "origin", None):
    raise ModelError(
        "ONNX Runtime's files are missing, as they are after one of its two packages is removed. "
        f"Run: {reinstall_command(GPU_PACKAGE if installed(GPU_PACKAGE) else 'onnxruntime')}"
    )
