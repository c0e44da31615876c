"""ONNX Runtime's real CUDA provider, without a GPU: `cuda.c` stands in for NVIDIA's libraries.

The provider places and optimises each graph, checks each operator's inputs, and asks for its copies
as it would on a GPU. But no kernel runs, so every result is zero.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from filelock import FileLock

from rag_opensearch.models.build import probes
from rag_opensearch.settings import cache_folder

VERSION = "1.32.0"
DRIVER = "libcuda.so.1"
LIBRARIES = (
    *("libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10"),
    *("libcudnn.so.9", "libcudnn.so"),
)


def gpu_build():
    """A folder with the package onnxruntime-gpu, and none of its dependencies."""
    folder = cache_folder() / f"onnxruntime-gpu-{VERSION}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as work:
        if not folder.exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
            fetched = Path(work, "package")
            subprocess.run([*pip, "--target", fetched, f"onnxruntime-gpu=={VERSION}"], check=True)
            fetched.rename(folder)
    return folder


def write_libraries(folder):
    """One library under every name. A function that `cuda.c` lacks does nothing, and succeeds."""
    provider = gpu_build() / "onnxruntime" / "capi" / "libonnxruntime_providers_cuda.so"
    found = re.findall(rb"\0_*(cu(?:da|blas|dnn)?[A-Z]\w+)(?=\0)", provider.read_bytes())
    names = {lead + name for name in found for lead in (b"", b"__")}
    rest = b"".join(b"__attribute__((weak)) int %s() { return 0; }\n" % each for each in names)
    (folder / "rest.c").write_bytes(rest)
    sources = [Path(__file__).with_suffix(".c"), "rest.c"]
    subprocess.run(["cc", "-shared", "-fPIC", "-o", DRIVER, *sources], cwd=folder, check=True)
    for name in LIBRARIES:
        (folder / name).symlink_to(DRIVER)


def environment(libraries):
    """For a child process that has the GPU's build, and the libraries in this folder."""
    path = os.pathsep.join([str(gpu_build()), *filter(None, sys.path)])
    return os.environ | {"PYTHONPATH": path, "LD_LIBRARY_PATH": str(libraries)}


def with_long_replies():
    """The probes of a generator then outgrow its cache, and have a pass of 16n rows."""
    predictions = probes.predictions

    def longer(generator, prompts, answers):
        return predictions(generator, prompts, [(each * 24)[:24] for each in answers])

    return patch.object(probes, "predictions", longer)
