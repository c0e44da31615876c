"""Exported models on disk: the cache that fills on first use, and the bundle that users keep.

A bundle is what `export` or `train` writes: a folder for each model, and their profile.
"""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Final, get_args

from filelock import FileLock

from rag_opensearch.calibration import Calibration
from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.extras import require_extra
from rag_opensearch.models import hub
from rag_opensearch.models.build.checkpoint import Checkpoint
from rag_opensearch.models.manifest import FORMAT, MANIFEST, Role, check_format
from rag_opensearch.models.worker import run_in_child
from rag_opensearch.settings import NO_CHECKER, NO_RERANKER, Profile, cache_folder
from rag_opensearch.types import Notify

# Raise it when exports must be made again. A new format alone needs none.
_CACHE_VERSION: Final = 1
_INDEX: Final = "rag-models.json"
_ONE_EXPORT: Final = Lock()
"""Models are downloaded side by side, but an export takes a gigabyte of memory or more."""


def is_folder(name: str) -> bool:
    with suppress(OSError, RuntimeError):  # Too long for a path, or an unknown ~user.
        return bool(name) and Path(name).expanduser().is_dir()
    return False


def is_exported(name: str) -> bool:
    return Path(_located(name), MANIFEST).is_file()


def exported(role: Role, name: str, notify: Notify, query_encoder: str | None = None) -> Path:
    """`name` is a model on the Hugging Face Hub, a checkpoint's folder or an exported folder."""
    name = _located(name)
    if is_exported(name):
        if query_encoder is not None:
            raise ModelError(f"{name} is exported with its query encoder. Do not name another.")
        return Path(name)
    names = {"name": name} | ({"query_encoder": _located(query_encoder)} if query_encoder else {})
    folder = cache_path(role, list(names.values()))
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                _export(role, names, folder, notify)
    except OSError as error:
        raise ModelError(
            f"Cannot write the model cache ({error}). Free some space, or set "
            "RAG_OPENSEARCH_CACHE to a folder that you can write."
        ) from None
    return folder


def _export(role: Role, names: dict[str, str], folder: Path, notify: Notify) -> None:
    for abandoned in folder.parent.glob(f"{folder.name}.partial-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    function, given = _maker(role, names, notify)
    prefix = f"{folder.name}.partial-"
    with _ONE_EXPORT, tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent) as work:
        notify(f"Exporting the {role} {names['name']} to ONNX. This happens once.")
        built = Path(work, "model")
        built.mkdir()
        run_in_child(function, f"export the {role} {names['name']}", out=str(built), **given)
        built.rename(folder)


def _maker(role: Role, names: dict[str, str], notify: Notify) -> tuple[str, dict[str, str]]:
    """The function that fills a folder, and its arguments. Only some models need torch."""
    name = names["name"]
    if len(names) == 1 and Checkpoint(hub.checkpoint(name, notify, weights=False)).builds_as(role):
        source = Checkpoint(hub.checkpoint(name, notify))
        if source.weight_files:
            given = {"name": name, "source": str(source.folder)}
            return f"rag_opensearch.models.build.models:build_{role}", given
    require_extra("export", f"The {role} {name}")
    module = {"encoder": "encoders", "generator": "generator"}.get(role, "classifiers")
    return f"rag_opensearch.models.export.{module}:export_{role}", names


def _located(name: str) -> str:
    if is_folder(name):
        return str(Path(name).expanduser().resolve())
    if not re.fullmatch(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", name):
        raise ModelError(f"{name!r} is neither a folder nor a model name such as owner/model.")
    return name


def cache_path(role: Role, names: list[str]) -> Path:
    # A checkpoint that is saved again in the same folder must be exported again.
    files = [
        (str(file), file.stat().st_size, file.stat().st_mtime_ns)
        for name in names
        for file in sorted(Path(name).rglob("*"))
        if file.is_file()
    ]
    key = hashlib.sha256(json.dumps([_CACHE_VERSION, names, files]).encode()).hexdigest()[:12]
    label = re.sub(r"[^\w.-]+", "-", Path(names[0]).name)[:60]
    return cache_folder() / "models" / f"{role}-{label}-{key}"


@dataclass(frozen=True)
class Bundle:
    """What a folder holds besides its models."""

    profile: Profile
    calibration: Calibration | None = None
    training: dict[str, Any] | None = None
    """How it was trained and what came of it, for people to read."""


def read_bundle(folder: Path) -> tuple[Bundle, dict[str, str]]:
    """With the name to load for each role."""
    try:
        fields = json.loads((folder / _INDEX).read_bytes())
        check_format(fields["format"], folder)
        if fields["format"] == 1:
            fields |= {"calibration": None, "training": None}
        calibration = fields["calibration"] and Calibration.from_stored(fields["calibration"])
        bundle = Bundle(fields["profile"], calibration or None, fields["training"])
        names = {role: str(folder / role) for role in fields["roles"]}
        return bundle, {"reranker": NO_RERANKER, "checker": NO_CHECKER, **names}
    except (OSError, ValueError, KeyError, TypeError):
        raise ModelError(
            f"{folder} has no readable {_INDEX}. Name a folder that `export` or `train` wrote."
        ) from None


def check_destination(out: Path, training: bool = False) -> None:
    """Models replace only an empty folder or other models, and only training replaces its own."""
    if not out.exists():
        return
    if out.is_dir():
        held = {entry.name for entry in out.iterdir()}
        if not held or (_INDEX in held and held <= {_INDEX, *get_args(Role)}):
            if held and not training and _is_trained(out):
                raise InputError(f"{out} holds trained models. Delete it, or choose another.")
            return
    raise InputError(f"{out} holds other files. Choose a new or empty folder.")


def _is_trained(folder: Path) -> bool:
    with suppress(ModelError):
        return read_bundle(folder)[0].calibration is not None
    return False


def write_bundle(
    out: Path, bundle: Bundle, folders: Mapping[Role, Path], scratch: Path | None = None
) -> None:
    """It is built in `scratch`, or else beside `out`."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=scratch or out.parent) as work:
            built = Path(work, "new")
            for role, folder in folders.items():
                shutil.copytree(folder, built / role)
            fields = {
                "format": FORMAT,
                "profile": bundle.profile,
                "roles": list(folders),
                "calibration": bundle.calibration and bundle.calibration.stored,
                "training": bundle.training,
            }
            (built / _INDEX).write_text(json.dumps(fields, indent=2))
            _swap(built, out, Path(work, "old"))
    except OSError as error:
        raise ModelError(f"Could not write {out} ({error}). Choose another folder.") from None


def _swap(built: Path, out: Path, old: Path) -> None:
    try:
        if out.exists():
            out.rename(old)
        built.rename(out)
    finally:
        if old.exists() and not out.exists():
            old.rename(out)
