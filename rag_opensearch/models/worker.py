"""Runs one-off work in a child process, so that torch and its memory never enter this one."""

import atexit
import importlib
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from typing import Any

from rag_opensearch.downloads import DISK_FULL
from rag_opensearch.errors import ModelError, RagError


def run_in_child(function: str, action: str, **arguments: Any) -> Any:
    """Call `module:name` with JSON arguments. `action` completes "Could not ..."."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, function],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    ) as child:

        def end() -> None:
            child.kill()
            child.wait()

        atexit.register(end)  # The exit does not wait for a thread in the background.
        try:
            out, errors = child.communicate(json.dumps(arguments).encode())
        finally:
            end()
            atexit.unregister(end)
    if child.returncode != 0:
        said = errors.decode(errors="replace").strip().splitlines()
        cause = "it was killed; is memory short?" if child.returncode < 0 else "".join(said[-1:])
        raise ModelError(f"Could not {action}: {cause}")
    reply = json.loads(out.splitlines()[-1])
    if "error" in reply:
        raise ModelError(f"Could not {action}: {reply['error']}")
    return reply["result"]


def _serve() -> None:
    module, name = sys.argv[1].split(":")
    try:
        with redirect_stdout(sys.stderr):
            function = getattr(importlib.import_module(module), name)
            reply = {"result": function(**json.load(sys.stdin))}
    except RagError as error:
        reply = {"error": str(error)}
    except Exception as error:  # The model libraries raise every kind, often over many lines.
        reply = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"}
        if isinstance(error, OSError) and error.errno in DISK_FULL:
            reply = {"error": f"the disk is full. Free some space, and run this again. ({error})"}
    print("\n" + json.dumps(reply))


if __name__ == "__main__":
    _serve()
