"""Finds a model's exported folder, exporting it on first use."""

import hashlib
import json
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from rag_opensearch.errors import ModelError
from rag_opensearch.models.manifest import FORMAT, MANIFEST, Role
from rag_opensearch.models.worker import run_in_child
from rag_opensearch.settings import cache_folder
from rag_opensearch.types import Notify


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
                notify(f"Exporting the {role} {name} to ONNX. This happens once.")
                _export(role, names, folder)
    except OSError as error:
        raise ModelError(
            f"Cannot write the model cache ({error}). Set RAG_OPENSEARCH_CACHE to a folder "
            "that you can write."
        ) from None
    return folder


def _export(role: Role, names: dict[str, str], folder: Path) -> None:
    for abandoned in folder.parent.glob(f"{folder.name}.partial-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{folder.name}.partial-", dir=folder.parent) as work:
        built = Path(work, "model")
        built.mkdir()
        function = f"rag_opensearch.models.export.{role}:export_{role}"
        run_in_child(function, f"export the {role} {names['name']}", out=str(built), **names)
        built.rename(folder)


def _located(name: str) -> str:
    with suppress(OSError, RuntimeError):  # Too long for a path, or an unknown ~user.
        if name and (path := Path(name).expanduser()).is_dir():
            return str(path.resolve())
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
    key = hashlib.sha256(json.dumps([FORMAT, names, files]).encode()).hexdigest()[:12]
    label = re.sub(r"[^\w.-]+", "-", Path(names[0]).name)[:60]
    return cache_folder() / "models" / f"{role}-{label}-{key}"
