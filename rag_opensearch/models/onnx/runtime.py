"""Running an exported model: its sessions, its tokenizer, and whether it runs in fp32 or int8.

The precision `auto` times both on this processor, once.
"""

import hashlib
import json
import platform
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnxruntime as ort
import psutil
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from rag_opensearch.errors import InputError, ModelError, check_choice, check_count
from rag_opensearch.languages import LATIN, main_script, script_of
from rag_opensearch.models.manifest import (
    MANIFEST,
    ChatManifest,
    Manifest,
    Role,
    damaged,
    graph_path,
)
from rag_opensearch.models.worker import run_in_child
from rag_opensearch.settings import Device, Precision, cache_folder
from rag_opensearch.types import UNKNOWN_TEXT, Notify

PROVIDERS: dict[Device, str] = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
# English BERT has 674 tokens of Han and kana, and no more than 90 of any other such script.
_LEAST_TOKENS: Final = 1000
_CUDA_REMEDY = (
    "Replace the onnxruntime package with onnxruntime-gpu and check the NVIDIA driver, "
    "or use the device cpu."
)
MAX_DRIFT: Final[dict[Role, float]] = {
    # The largest 1 - cosine between a text's two vectors. It keeps one index's vectors
    # comparable between machines that chose differently.
    "encoder": 0.002,
    # The largest change of a logit.
    "reranker": 0.5,
    # The mean total variation distance between next-token distributions.
    "generator": 0.05,
    # The same, between the distributions over the three labels.
    "checker": 0.05,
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
}


def usable_cores() -> int:
    """Physical cores, or fewer where the process is pinned."""
    cores: int = psutil.cpu_count(logical=False) or 1
    process = psutil.Process()
    return min(cores, len(process.cpu_affinity())) if psutil.LINUX else cores


@dataclass(frozen=True)
class Runtime:
    """Where, how precisely and on how many threads the models run."""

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
            # Each token costs a chat model a read of all its weights, and fp32 may not even fit.
            if isinstance(manifest, ChatManifest):
                return dict.fromkeys(manifest.graphs, "int8")
            return faster_precisions(folder, manifest.graphs, threads, self.notify)
        return dict.fromkeys(manifest.graphs, "int8" if self.precision == "int8" else "fp32")


class TextTokenizer:
    """Turns users' text into tokens, and never into control tokens."""

    def __init__(self, path: Path) -> None:
        try:
            self.raw = Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises the bare class.
            raise damaged(path.parent, error) from None
        self.raw.no_truncation()
        self.raw.no_padding()
        self.raw.encode_special_tokens = True
        added = self.raw.get_added_tokens_decoder()
        self.special = {id_: token.content for id_, token in added.items() if token.special}

    def reads(self, text: str) -> bool:
        """Whether the vocabulary was made for the text's script. Any other has a few letters."""
        return (script := main_script(text)) == LATIN or self._scripts[script] >= _LEAST_TOKENS

    @cached_property
    def _scripts(self) -> Counter[str]:
        tokens = self.raw.decode_batch([[id_] for id_ in range(self.raw.get_vocab_size())])
        firsts = (next(filter(str.isalpha, token), "a") for token in tokens)
        return Counter(map(script_of, firsts))

    def pieces(self, text: str, limit: int | None = None) -> Encoding:
        """The first `limit` tokens of the text, with no control tokens around them."""
        encoding = self.raw.encode(text, add_special_tokens=False)
        # A Unigram vocabulary lists "</s>" among its pieces, and matches it in plain text.
        for id_ in self.special.keys() & set(encoding.ids):
            plain = self.raw.normalizer.normalize_str(text) if self.raw.normalizer else text
            if (marker := self.special[id_]) in plain:
                text = plain.replace(marker, f"{marker[0]} {marker[1:]}")
                encoding = self.raw.encode(text, add_special_tokens=False)
        if limit is not None:
            encoding.truncate(max(limit, 0))
        return encoding

    def framed(self, limit: int, first: str, second: str | None = None) -> Encoding:
        """A model input of at most `limit` tokens. Of a pair, the first gets at most half."""
        room = limit - self.raw.num_special_tokens_to_add(second is not None)
        if second is None:
            return self.raw.post_process(self.pieces(first, room))
        head = self.pieces(first, room // 2)
        return self.raw.post_process(head, self.pieces(second, room - len(head)))

    def clipped(self, text: str, limit: int) -> str:
        """The start of the text that has at most `limit` tokens."""
        offsets = self.raw.encode(text, add_special_tokens=False).offsets
        return text if len(offsets) <= limit else text[: offsets[max(limit, 0)][0]].rstrip()

    def text(self, ids: Sequence[int], unknown: int | None = None) -> str:
        """The text without control tokens, and with `UNKNOWN_TEXT` for each `unknown` token."""
        kept = [id_ for id_ in ids if id_ == unknown or id_ not in self.special]
        text: str = self.raw.decode(kept, skip_special_tokens=False)
        return (
            text.replace(self.raw.id_to_token(unknown), UNKNOWN_TEXT) if unknown in kept else text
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
