"""Checkpoints from the Hugging Face Hub, in that library's own cache.

Only what a build reads is fetched. Each file is checked against the hash that names it there.
"""

import atexit
import errno
import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from logging import LogRecord, getLogger
from pathlib import Path
from typing import Final

from filelock import FileLock

from rag_opensearch.downloads import DISK_FULL, PartialFile, megabytes, without_secrets
from rag_opensearch.errors import ModelError
from rag_opensearch.settings import cache_folder
from rag_opensearch.types import Notify

_RECEIPTS: Final = "fetched-1"
"""In our cache: an empty file for each blob that we put in Hugging Face's."""
_CONFIG: Final = "config.json"
_WEIGHTS: Final = "model.safetensors"
_SHARDS: Final = "model.safetensors.index.json"
_TOKENIZER: Final = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_GENERATION: Final = ("generation_config.json",)
_ADDED: Final = ("added_tokens.json",)
_POOLING: Final = ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
_PROMPTS: Final = ("config_sentence_transformers.json",)

# The commit, and which optional files it has, so that a cached copy needs no request.
_PINNED: Final[dict[str, tuple[str, tuple[str, ...]]]] = {
    "intfloat/e5-small-v2": ("ffb93f3bd4047442299a41ebb6fa998a38507c52", _POOLING),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        _POOLING + _PROMPTS,
    ),
    "cross-encoder/ms-marco-MiniLM-L6-v2": ("233902d25c440f23af6f7d6e94d2946bac0bee0a", ()),
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1": ("1427fd652930e4ba29e8149678df786c240d8825", ()),
    "google/flan-t5-small": ("0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab", _GENERATION),
    "google/flan-t5-base": ("7bcac572ce56db69c1ea7c8af255c5d7c9672fc2", _GENERATION),
    "google/flan-t5-large": ("0613663d0d48ea86ba8cb3d7a44f0f65dc596a2a", _GENERATION),
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli": (
        "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
        _ADDED,
    ),
}
REVISIONS: Final = {name: commit for name, (commit, _) in _PINNED.items()}


def checkpoint(name: str, notify: Notify, weights: bool = True) -> Path:
    """A folder with the configuration and tokenizer of `name`, and safetensors if it has any."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    _quieten()
    try:
        return _fetch(name, notify, weights)
    except ModelError:
        raise
    except Exception as error:  # Each release of the library has another HTTP client's errors.
        raise _failure(name, error) from None


def repository(name: str) -> Path:
    """The folder of `name` in Hugging Face's cache."""
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}")


def is_offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def lock_of(name: str) -> Path:
    """Held while weights of `name` are downloaded."""
    return repository(name).parent / ".locks" / repository(name).name / "rag-opensearch.lock"


def own_files() -> dict[str, list[Path]]:
    """For each model, the weights that this program fetched and no other is known to use.

    With them are their links in the snapshots, and their receipts.
    """
    owned: dict[str, list[Path]] = {}
    for receipt in (cache_folder() / _RECEIPTS).glob("*@*"):
        name, _, etag = receipt.name.replace("--", "/").partition("@")
        folder = repository(name)
        # Only other programs ask for a pinned model by its branch.
        if name not in _PINNED or not (folder / "refs").exists():
            blob = folder / "blobs" / etag
            links = [f for f in folder.glob("snapshots/*/*") if f.resolve() == blob.resolve()]
            files = [*links, blob, blob.with_suffix(".incomplete"), receipt]
            owned.setdefault(name, []).extend(files)
    return owned


@cache
def _quieten() -> None:
    from huggingface_hub.utils import disable_progress_bars, logging  # type: ignore[attr-defined]

    disable_progress_bars("huggingface_hub.http_get")
    # The library closes its connections at exit, and a download under way would complain of that.
    atexit.register(logging.set_verbosity_error)
    for module in ("file_download", "utils._http"):  # They log the URL of each retry.
        getLogger(f"huggingface_hub.{module}").addFilter(_hide_secrets)


def _hide_secrets(record: LogRecord) -> bool:
    record.msg, record.args = without_secrets(record.getMessage()), ()
    return True


def _fetch(name: str, notify: Notify, weights: bool) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    if name in _PINNED:
        commit, optional = _PINNED[name]
    else:
        commit = Path(hf_hub_download(name, _CONFIG)).parent.name
        optional = _GENERATION + _ADDED + _POOLING + _PROMPTS
    snapshot = _Snapshot(name, commit, notify)
    is_online = True

    def has(file: str) -> bool:
        return (is_online or (snapshot.folder / file).exists()) and snapshot.fetch(file)

    for file in (_CONFIG, *_TOKENIZER, *optional):
        try:
            if not has(file) and name in _PINNED:
                raise ModelError(f"The Hub has no {file} of {name}@{commit}. Check HF_ENDPOINT.")
        except LocalEntryNotFoundError:
            # The weights come last, so whoever fetched them found no more files.
            if name in _PINNED or not any(snapshot.folder.glob("*model*.*")):
                raise
            is_online = False
    if weights and not has(_WEIGHTS) and has(_SHARDS):
        shards = json.loads((snapshot.folder / _SHARDS).read_bytes())["weight_map"].values()
        for shard in sorted(set(shards)):
            snapshot.fetch(Path(shard).name)
    return snapshot.folder


@dataclass(frozen=True)
class _Snapshot:
    name: str
    commit: str
    notify: Notify

    @property
    def folder(self) -> Path:
        return repository(self.name) / "snapshots" / self.commit

    def fetch(self, file: str) -> bool:
        """False if the checkpoint has no such file."""
        from huggingface_hub import hf_hub_download

        path = self.folder / file
        for _ in range(2):  # What an earlier run left may be damaged, and so may one download.
            try:
                if not path.exists():
                    if file.endswith(".safetensors"):
                        self._download(file)
                    hf_hub_download(self.name, file, revision=self.commit)
            except Exception as error:
                if _status(error) == 404:
                    return False
                raise
            # One step only: a blob may itself link to a shared store, which has other hashes.
            if not path.is_symlink() or _is_whole(blob := path.parent / path.readlink()):
                return True
            blob.unlink()
            path.unlink()
        raise ModelError(
            f"{file} of {self.name} arrived damaged: its hash is not the Hub's. It was deleted. "
            "Check the network, any proxy and HF_ENDPOINT, and run this again."
        )

    def _download(self, file: str) -> None:
        """Puts the blob where `hf_hub_download` finds it, which itself does not resume."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.file_download import http_get
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        url = hf_hub_url(self.name, file, revision=self.commit)
        stated = get_hf_file_metadata(url)
        if not stated.size or not re.fullmatch(r"\w+(-\w+)?", stated.etag or ""):
            return
        blob = repository(self.name) / "blobs" / str(stated.etag)
        partial = blob.with_suffix(".incomplete")
        blob.parent.mkdir(parents=True, exist_ok=True)
        # The second is the library's own, which other programs take.
        with FileLock(lock := lock_of(self.name)), FileLock(lock.with_name(f"{blob.name}.lock")):
            if blob.exists():
                return
            (cache_folder() / _RECEIPTS).mkdir(parents=True, exist_ok=True)
            (cache_folder() / _RECEIPTS / f"{self.name.replace('/', '--')}@{blob.name}").touch()
            self.notify(f"Downloading {self.name} ({megabytes(stated.size)}).")
            with PartialFile(partial, stated.size, self.name, self.notify) as out:
                headers = build_hf_headers()
                http_get(
                    url, out, resume_size=out.tell(), headers=headers, expected_size=stated.size
                )
            partial.replace(blob)


def _is_whole(blob: Path) -> bool:
    """A large file is named by its SHA-256, and a small one by git's hash or a mirror's SHA-1."""
    if re.fullmatch(r"[0-9a-f]{64}", blob.name):
        with blob.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == blob.name
    if re.fullmatch(r"[0-9a-f]{40}", blob.name):
        data = blob.read_bytes()
        headers = (b"blob %d\0" % len(data), b"")
        return any(hashlib.sha1(header + data).hexdigest() == blob.name for header in headers)
    return True


def _status(error: BaseException) -> int | None:
    """A mirror's refusal lacks the Hub's headers, and comes as the cause of another error."""
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return next((each.status_code for each in responses if each is not None), None)


def _failure(name: str, error: Exception) -> ModelError:
    from huggingface_hub.constants import HF_HUB_CACHE

    said = without_secrets(str(error.__cause__ or error))
    cause = " ".join(said.split())[:250] or type(error).__name__
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        problem = f"the disk of {HF_HUB_CACHE} is full. Free some space, or set HF_HOME"
    elif isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
        problem = f"{HF_HUB_CACHE} cannot be written. Set HF_HOME to a folder that you can write"
    elif _status(error) in (401, 403, 404):
        problem = (
            "it is no transformers checkpoint that this machine can reach. Check the name, set "
            "HF_TOKEN for a private model, or use a folder"
        )
    else:
        problem = "the Hugging Face Hub did not deliver it. Check the name and the network"
    return ModelError(
        f"Could not download {name}: {problem}. The next run goes on from here. ({cause})"
    )
