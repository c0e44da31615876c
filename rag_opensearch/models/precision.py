"""Chooses fp32 or int8 for each graph by timing both on this processor."""

import hashlib
import json
import platform
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from rag_opensearch.models.manifest import MANIFEST, Role, graph_path
from rag_opensearch.models.sessions import open_session
from rag_opensearch.models.worker import run_in_child
from rag_opensearch.settings import cache_folder
from rag_opensearch.types import Notify

MAX_DRIFT: Final[dict[Role, float]] = {
    # The largest 1 - cosine between a text's two vectors. It keeps one index's vectors
    # comparable between machines that chose differently.
    "encoder": 0.002,
    # The largest change of a logit.
    "reranker": 0.5,
    # The mean total variation distance between next-token distributions.
    "generator": 0.05,
}
# int8 costs a little accuracy, so it has to win clearly.
_MIN_SPEED_UP: Final = 1.1
_ROUNDS: Final = 12
_TYPICAL_AXES: Final = {
    "batch": 1,
    "tokens": 128,
    "steps": 1,
    "wanted": 1,
    "capacity": 16,
    # A chat model's one graph both reads prompts and takes single steps. This lies between.
    "rows": 16,
}


def faster_precisions(
    folder: Path, graphs: list[str], threads: int, notify: Notify
) -> dict[str, str]:
    """The precision for each graph: measured once per machine and model, then remembered."""
    features = np.show_config(mode="dicts")["SIMD Extensions"]
    machine = [platform.machine(), features, ort.__version__, threads]
    key = hashlib.sha256(json.dumps(machine).encode() + (folder / MANIFEST).read_bytes())
    memo = cache_folder() / "precision" / f"{key.hexdigest()[:16]}.json"
    try:
        speed_ups = json.loads(memo.read_bytes())
    except (OSError, ValueError):
        notify(f"Timing {folder.name} in fp32 and int8 on this processor. This happens once.")
        speed_ups = run_in_child(
            f"{__name__}:int8_speed_ups",
            f"time the model in {folder}",
            folder=str(folder),
            graphs=graphs,
            threads=threads,
        )
        with suppress(OSError):  # Without a writable cache, the next start measures again.
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(json.dumps(speed_ups))
    return {graph: "int8" if speed_ups[graph] >= _MIN_SPEED_UP else "fp32" for graph in graphs}


def int8_speed_ups(folder: str, graphs: list[str], threads: int) -> dict[str, float]:
    return {graph: _speed_up(Path(folder), graph, threads) for graph in graphs}


def _speed_up(folder: Path, graph: str, threads: int) -> float:
    sessions = [open_session(graph_path(folder, graph, p), threads) for p in ("fp32", "int8")]
    feeds = {given.name: _typical(given) for given in sessions[0].get_inputs()}
    rounds = [[_seconds(session, feeds) for session in sessions] for _ in range(_ROUNDS)]
    fp32, int8 = np.min(rounds, axis=0)
    return float(fp32 / int8)


def _typical(given: ort.NodeArg) -> NDArray[Any]:
    shape = [_TYPICAL_AXES.get(axis, axis) for axis in given.shape]
    return np.zeros(shape, np.int64) if "int64" in given.type else np.ones(shape, np.float32)


def _seconds(session: ort.InferenceSession, feeds: dict[str, NDArray[Any]]) -> float:
    began = time.perf_counter()
    session.run(None, feeds)
    return time.perf_counter() - began
