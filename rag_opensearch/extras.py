"""What the plain install leaves out, and the command that adds it to this environment."""

import json
import shlex
import shutil
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote, urlsplit

from rag_opensearch.errors import MissingExtraError

_NAME: Final = "rag-opensearch"
_EXPORT: Final = ("optimum", "sentence_transformers", "torch", "transformers")
_MODULES: Final = {"export": _EXPORT, "ocr": ("rapidocr",), "train": (*_EXPORT, "peft")}


def has_extra(extra: str) -> bool:
    return all(find_spec(module) for module in _MODULES[extra])


def require_extra(extra: str, purpose: str) -> None:
    """Refuse `purpose`, such as "Training", if the extra is not installed. Imports none of it."""
    if not has_extra(extra):
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra. Run: {install_command(extra)}"
        )


def install_command(extra: str) -> str:
    """The shell command that installs an extra from where this package came.

    It never gives our bare name, which an index would resolve to a stranger's package.
    """
    return pip_command(*_arguments(extra))


def pip_command(*words: str) -> str:
    """`pip install WORDS` for this environment, which has no pip if uv made it."""
    if not find_spec("pip") and shutil.which("uv"):
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *words])
    pip = shlex.join([sys.executable, "-m", "pip", "install", *words])
    return pip if find_spec("pip") else f"{shlex.quote(sys.executable)} -m ensurepip && {pip}"


def _arguments(extra: str) -> list[str]:
    try:
        installed = metadata.distribution(_NAME)
    except metadata.PackageNotFoundError:  # A clone that is only on the path.
        return ["--editable", f"{Path(__file__).parents[1]}[{extra}]"]
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    return _from_origin(origin, extra) or _requirements(installed, extra)


def _from_origin(origin: dict[str, Any], extra: str) -> list[str] | None:
    """Name the source that PEP 610's record gives, unless it is gone or its URL holds a secret."""
    url = urlsplit(origin.get("url", ""))
    # Over HTTP, a token often stands in the user's place.
    if not url.scheme or url.password or url.query or (url.username and url.scheme != "ssh"):
        return None
    path = Path(unquote(url.path), origin.get("subdirectory", ""))
    if url.scheme == "file" and not path.exists():
        return None
    vcs = origin.get("vcs_info")
    if url.scheme == "file" and not vcs:
        return ["--editable"] * origin.get("dir_info", {}).get("editable", 0) + [f"{path}[{extra}]"]
    source = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return [f"{_NAME}[{extra}] @ {source}{inside}"]


def _requirements(installed: metadata.Distribution, extra: str) -> list[str]:
    """The extra's own libraries."""
    lines = (line.partition(";") for line in installed.requires or ())
    return [library.strip() for library, _, marker in lines if f"extra == '{extra}'" in marker]
