"""Running an exported model: its sessions, its tokenizer, and its precision."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Final

import onnxruntime as ort
import psutil
from tokenizers import Encoding, Tokenizer

from rag_opensearch.errors import InputError, ModelError, check_choice, check_count
from rag_opensearch.languages import LATIN, main_script, script_of
from rag_opensearch.models.manifest import MANIFEST, Manifest, Role, damaged, graph_path
from rag_opensearch.models.onnx.cuda import start_cuda
from rag_opensearch.models.onnx.session import Cores, Session, Spread
from rag_opensearch.models.worker import run_in_child
from rag_opensearch.settings import Device, Precision, cache_folder
from rag_opensearch.types import UNKNOWN_TEXT, Notify

# English BERT has 674 tokens of Han and kana, and no more than 90 of any other such script.
_LEAST_TOKENS: Final = 1000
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
_AUTO: Final[dict[Device, list[Precision]]] = {"cpu": ["int8", "fp32"], "cuda": ["fp16", "fp32"]}
_CUDA_BATCH: Final = 32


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
        if self.device == "cuda":
            start_cuda()

    @property
    def batch(self) -> int:
        """How many sequences are padded into one pass."""
        return _CUDA_BATCH if self.device == "cuda" else 1

    @cached_property
    def cores(self) -> Cores:
        return Cores(self.threads)

    def open(self, folder: Path, manifest: Manifest, spread: Spread) -> dict[str, Session]:
        """A session for each of the model's graphs."""
        precision = self.precision_of(folder, manifest)
        if spread == "if alone" and precision != "int8":  # Too slow to open again.
            spread = "always" if manifest.role == "generator" else "never"
        return {graph: self._session(folder, graph, precision, spread) for graph in manifest.graphs}

    def precision_of(self, folder: Path, manifest: Manifest) -> Precision:
        limit = MAX_DRIFT[manifest.role]
        for precision in _AUTO[self.device] if self.precision == "auto" else [self.precision]:
            if (drift := self._drift(folder, manifest, precision)) <= limit:
                return precision
        remedy = "Use the precision auto or fp32."
        if precision == "fp32":
            remedy = f"Use the device cpu, or check the driver and delete {_memos()} to try again."
        raise ModelError(
            f"{precision} on the device {self.device} moves the outputs of {manifest.name} by "
            f"{drift:.3g}, past the limit of {limit}. {remedy}"
        )

    def _drift(self, folder: Path, manifest: Manifest, precision: Precision) -> float:
        """From fp32 on the processor. What the export did not measure is measured once, here."""
        if self.device == "cpu" and precision != "fp16":
            return manifest.int8_drift if precision == "int8" else 0
        how = {"kind": manifest.kind, "precision": precision, "device": self.device}
        key = json.dumps([how, ort.__version__]).encode() + (folder / MANIFEST).read_bytes()
        memo = _memos() / f"{hashlib.sha256(key).hexdigest()[:16]}.json"
        with suppress(OSError, ValueError):
            return float(memo.read_text())
        what = f"{manifest.name} in {precision} on the device {self.device}"
        self.notify(f"Checking {what}. This happens once.")
        function = "rag_opensearch.models.build.probes:measured_drift"
        drift: float = run_in_child(function, f"check {what}", folder=str(folder), **how)
        with suppress(OSError):  # Without a writable cache, the next start measures again.
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(json.dumps(drift))
        return drift

    def _session(self, folder: Path, graph: str, precision: Precision, spread: Spread) -> Session:
        if precision != "fp16":
            return Session(graph_path(folder, graph, precision), self.device, self.cores, spread)
        from rag_opensearch.models.onnx.fp16 import HalfSession  # Only this needs `onnx` loaded.

        return HalfSession(graph_path(folder, graph, "fp32"), self.device, self.cores, spread)


def _memos() -> Path:
    return cache_folder() / "drift"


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
