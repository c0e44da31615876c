"""The folder that `export --out` writes: each model's exported folder, and their profile."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.models.manifest import FORMAT, Role, check_format
from rag_opensearch.profiles import NO_RERANKER
from rag_opensearch.settings import Profile

_INDEX: Final = "rag-models.json"


def read_bundle(folder: Path) -> tuple[Profile, dict[str, str]]:
    """The profile, and the name to load for each role."""
    try:
        fields = json.loads((folder / _INDEX).read_bytes())
        check_format(fields["format"], folder)
        names = {role: str(folder / role) for role in fields["roles"]}
        return fields["profile"], {"reranker": NO_RERANKER, **names}
    except (OSError, ValueError, KeyError, TypeError):
        raise ModelError(
            f"{folder} has no readable {_INDEX}. Name a folder that `export --out` wrote."
        ) from None


def check_destination(out: Path) -> None:
    """An export replaces only an empty folder, or one that holds nothing but an export."""
    if not out.exists():
        return
    if out.is_dir():
        held = {entry.name for entry in out.iterdir()}
        if not held or (_INDEX in held and held <= {_INDEX, "encoder", "reranker", "generator"}):
            return
    raise InputError(f"{out} holds other files. Export to a new or empty folder.")


def write_bundle(out: Path, profile: Profile, folders: Mapping[Role, Path]) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as work:
            built = Path(work, "new")
            for role, folder in folders.items():
                shutil.copytree(folder, built / role)
            fields = {"format": FORMAT, "profile": profile, "roles": list(folders)}
            (built / _INDEX).write_text(json.dumps(fields, indent=2))
            if out.exists():
                out.rename(Path(work, "old"))
            built.rename(out)
    except OSError as error:
        raise ModelError(f"Could not write {out} ({error}). Choose another folder.") from None
