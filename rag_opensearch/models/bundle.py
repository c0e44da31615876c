"""The folder that `export` or `train` writes: each model's exported folder, and their profile."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from rag_opensearch.calibration import Calibration
from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.models.manifest import FORMAT, TRAINED_FORMAT, Role, check_format
from rag_opensearch.profiles import NO_RERANKER
from rag_opensearch.settings import Profile

_INDEX: Final = "rag-models.json"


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
        if fields["format"] == TRAINED_FORMAT:
            calibration = Calibration.from_stored(fields["calibration"])
            bundle = Bundle(fields["profile"], calibration, fields["training"])
        else:
            check_format(fields["format"], folder)
            bundle = Bundle(fields["profile"])
        names = {role: str(folder / role) for role in fields["roles"]}
        return bundle, {"reranker": NO_RERANKER, **names}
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
        if not held or (_INDEX in held and held <= {_INDEX, "encoder", "reranker", "generator"}):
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
            fields: dict[str, Any] = {
                "format": FORMAT,
                "profile": bundle.profile,
                "roles": list(folders),
            }
            if bundle.calibration:
                fitted = {"calibration": bundle.calibration.stored, "training": bundle.training}
                fields |= {"format": TRAINED_FORMAT, **fitted}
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
