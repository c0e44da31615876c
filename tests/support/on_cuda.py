"""Runs a model's probes on the CUDA of `cuda.py`, and prints how many bytes came back in vain.

Usage: python -m tests.support.on_cuda FOLDER PRECISION...
"""

import ctypes
import json
import sys
from pathlib import Path
from unittest.mock import patch

from rag_opensearch.models.build import probes
from rag_opensearch.models.manifest import MANIFEST
from rag_opensearch.models.onnx.session import Session
from tests.support.cuda import DRIVER, with_long_replies

TO_HOST = 2


def main(folder, *precisions):
    folder, results = Path(folder), []
    manifest = probes.manifest_of(folder, json.loads((folder / MANIFEST).read_bytes())["kind"])
    runtimes = [probes.Unchecked(precision, "cuda") for precision in precisions]
    copied = (ctypes.c_size_t * 5).in_dll(ctypes.CDLL(DRIVER), "copied")
    copied[TO_HOST] = 0
    options, run = Session._options, Session.run

    def logging(*given):
        chosen = options(*given)
        chosen.log_severity_level = 1
        return chosen

    def counting(*given):
        results.append(run(*given))
        return results[-1]

    with patch.multiple(Session, _options=logging, run=counting), with_long_replies():
        for runtime in runtimes:
            probes.outputs(folder, manifest, runtime)
    print(copied[TO_HOST] - sum(each.nbytes for each in results))


if __name__ == "__main__":
    main(*sys.argv[1:])
