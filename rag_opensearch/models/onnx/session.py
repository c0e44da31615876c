"""One graph in ONNX Runtime, and how graphs share the processor's cores.

A pass on all cores waits for the slowest at every operator, so passes on a core each get more done.
So a graph is spread only while its passes have the processor to themselves. Its results are the
same either way.
"""

import ctypes
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Lock, Semaphore, local
from typing import Any, Final, Literal, TypeVar

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from rag_opensearch.errors import ModelError
from rag_opensearch.models.manifest import damaged
from rag_opensearch.models.onnx.cuda import PROVIDERS
from rag_opensearch.settings import Device

# On a processor, the fused operator takes ten times as long as the two that it replaces.
_SLOWER_FUSIONS: Final = ["SkipLayerNormFusion"]
# A pass on the wrong number of cores loses about this share of its time.
_LOSS: Final = 0.3

Feeds = Mapping[str, NDArray[Any] | ort.OrtValue]
Spread = Literal["never", "if alone", "always"]
"""When a pass takes all cores. `if alone` opens the graph again whenever the load has changed."""
Item = TypeVar("Item")
Result = TypeVar("Result")


class Cores:
    def __init__(self, count: int) -> None:
        self.count = count
        self._free, self._lock, self._wanted = Semaphore(count), Lock(), 0
        self._thread = local()

    @contextmanager
    def turn(self) -> Iterator[bool]:
        """Wait for a core. Gives whether the others are idle."""
        with self._lock:
            self._wanted += 1
        try:
            with self._free:
                yield self._wanted == 1 and not hasattr(self._thread, "has_company")
        finally:
            with self._lock:
                self._wanted -= 1

    def map(
        self, run: Callable[[Item], Result], items: Sequence[Item], spreads: bool
    ) -> list[Result]:
        """Side by side. If `run` can spread, one that would be left over goes first, alone."""
        is_odd = len(items) == 1 or (spreads and len(items) % self.count == 1)
        results = [run(items[0])] if is_odd else []
        with ThreadPoolExecutor(self.count, initializer=self._join) as pool:
            return [*results, *pool.map(run, items[len(results) :])]

    def _join(self) -> None:
        self._thread.has_company = True


@cache
def _share_one_arena() -> None:
    """Or each graph would keep the memory of its own largest passes."""
    kind, place = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, ort.OrtMemType.DEFAULT
    ort.create_and_register_allocator(ort.OrtMemoryInfo("Cpu", kind, 0, place), None)


class Session:
    def __init__(self, path: Path, device: Device, cores: Cores, spread: Spread) -> None:
        self.path, self.device, self._cores = path, device, cores
        self._version, self._lock = self._stored_version(), Lock()
        self._adapts = spread == "if alone" and cores.count > 1
        self._is_spread, self._lost = spread != "never", 0.0
        self._session: ort.InferenceSession | None = None
        self._load_seconds = 0.0
        first = self._load()
        self.inputs: dict[str, list[Any]] = {each.name: each.shape for each in first.get_inputs()}
        self.outputs: list[str] = [each.name for each in first.get_outputs()]

    def run(self, feeds: Feeds) -> NDArray[np.float32]:
        """The first output. Feeds that the graph does not take are left out."""
        result: NDArray[np.float32] = self._run(feeds, "cpu")[self.outputs[0]].numpy().copy()
        return result

    def run_on_device(self, feeds: Feeds) -> dict[str, ort.OrtValue]:
        return self._run(feeds, self.device)

    def _run(self, feeds: Feeds, device: Device) -> dict[str, ort.OrtValue]:
        with self._cores.turn() as alone:
            session, began = self._current(), time.perf_counter()
            binding = session.io_binding()
            for name in self.inputs:
                is_placed = isinstance(feeds[name], ort.OrtValue)
                bind = binding.bind_ortvalue_input if is_placed else binding.bind_cpu_input
                bind(name, feeds[name])
            for name in self.outputs:
                if name.startswith("updated."):  # ScatterND then writes in place.
                    binding.bind_ortvalue_output(name, feeds[name.replace("updated", "cache")])
                else:
                    binding.bind_output(name, device)
            session.run_with_iobinding(binding)
            lost = _LOSS * (time.perf_counter() - began)
        self._lost = max(self._lost + (-lost if alone == self._is_spread else lost), 0)
        return dict(zip(self.outputs, binding.get_outputs(), strict=True))

    def _current(self) -> ort.InferenceSession:
        """A session's threads are fixed, and a second one would hold the weights twice.

        So it is replaced once that would have saved as much time as it takes.
        """
        with self._lock:
            if self._adapts and self._lost > self._load_seconds:
                self._is_spread, self._lost = not self._is_spread, 0.0
                # Its files may have been removed, or another model may have taken their place.
                self._adapts = self._stored_version() == self._version
                if self._adapts:
                    self._session = None
                    if platform.libc_ver()[0] == "glibc":  # It keeps what another thread freed.
                        ctypes.CDLL(None).malloc_trim(0)
            return self._session or self._load()

    def _load(self) -> ort.InferenceSession:
        began = time.thread_time()  # Under load, the clock would count the other passes too.
        session = self._open(self._options(self._cores.count if self._is_spread else 1))
        if self._stored_version() != self._version:
            raise ModelError(f"{self.path.parent} changed while it was loading. Start again.")
        self._session = session
        self._load_seconds = time.thread_time() - began
        return session

    def _stored_version(self) -> set[tuple[int, int]] | None:
        with suppress(OSError):
            files = [self.path, *self.path.parent.glob("*.weights")]
            return {(stat.st_ino, stat.st_mtime_ns) for stat in map(Path.stat, files)}
        return None

    def _options(self, threads: int) -> ort.SessionOptions:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Shapes differ on every call, so a memory plan per shape would only pile up.
        options.enable_mem_pattern = False
        # Each session has its own threads. Left spinning, they starve the next session's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        _share_one_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
        return options

    def _model(self) -> Path | bytes:
        return self.path

    def _open(self, options: ort.SessionOptions) -> ort.InferenceSession:
        weights = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(weights, str(self.path.parent))
        try:
            return ort.InferenceSession(
                self._model(),
                options,
                providers=[PROVIDERS[self.device]],
                disabled_optimizers=_SLOWER_FUSIONS if self.device == "cpu" else [],
                enable_fallback=False,  # It would move to the processor, and only print that.
            )
        except Exception as error:  # ONNX Runtime's errors share no other base.
            if "Failed to allocate memory" in str(error):
                raise ModelError(
                    f"The device {self.device} has too little memory for {self.path.parent}. "
                    "Free some, or choose a smaller model."
                ) from None
            raise damaged(self.path.parent, error) from None
