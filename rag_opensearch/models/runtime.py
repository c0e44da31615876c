"""Where, how precisely and on how many threads the models run."""

from dataclasses import dataclass, field
from pathlib import Path

import onnxruntime as ort
import psutil

from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.models.manifest import Manifest, graph_path
from rag_opensearch.models.precision import MAX_DRIFT, faster_precisions
from rag_opensearch.models.sessions import check_device, open_session
from rag_opensearch.settings import Device, Precision, check_choice, check_count
from rag_opensearch.types import Notify


def usable_cores() -> int:
    """Physical cores, or fewer where the process is pinned."""
    cores: int = psutil.cpu_count(logical=False) or 1
    process = psutil.Process()
    return min(cores, len(process.cpu_affinity())) if psutil.LINUX else cores


@dataclass(frozen=True)
class Runtime:
    precision: Precision = "auto"
    device: Device = "cpu"
    threads: int = field(default_factory=usable_cores)
    notify: Notify = lambda _message: None

    def __post_init__(self) -> None:
        check_choice(self.precision, Precision, "precision")
        check_choice(self.device, Device, "device")
        check_count(self.threads, "The number of threads", 1024)
        if self.device == "cuda" and self.precision == "int8":
            raise InputError("int8 runs only on the processor. Use the precision auto with cuda.")
        check_device(self.device)

    def open(
        self, folder: Path, manifest: Manifest, threads: int
    ) -> tuple[dict[str, ort.InferenceSession], dict[str, str]]:
        """A session for each of the model's graphs, and the precision that each one has."""
        precisions = self._precisions(folder, manifest, threads)
        sessions = {
            graph: open_session(graph_path(folder, graph, precision), threads, self.device)
            for graph, precision in precisions.items()
        }
        return sessions, precisions

    def _precisions(self, folder: Path, manifest: Manifest, threads: int) -> dict[str, str]:
        limit = MAX_DRIFT[manifest.role]
        faithful = manifest.int8_drift <= limit
        if self.precision == "int8" and not faithful:
            raise ModelError(
                f"int8 moves the outputs of {manifest.name} by {manifest.int8_drift:.3g}, past "
                f"the limit of {limit}. Use the precision auto or fp32."
            )
        if self.precision == "auto" and faithful and self.device == "cpu":
            return faster_precisions(folder, manifest.graphs, threads, self.notify)
        return dict.fromkeys(manifest.graphs, "int8" if self.precision == "int8" else "fp32")
