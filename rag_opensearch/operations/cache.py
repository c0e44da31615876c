"""What is kept on this machine between runs, and clearing whatever can be fetched or made again."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, Literal

import psutil
from filelock import FileLock, Timeout

from rag_opensearch.errors import LocalNodeError, MissingExtraError, ModelError
from rag_opensearch.extras import require_extra
from rag_opensearch.local.folders import default_folders
from rag_opensearch.local.install import DOWNLOADS, RELEASES
from rag_opensearch.models import hub
from rag_opensearch.models.build.checkpoint import Checkpoint
from rag_opensearch.models.folders import cache_path
from rag_opensearch.models.manifest import MANIFEST, Role
from rag_opensearch.settings import cache_folder

Kind = Literal["indices", "programs", "checkpoint", "model", "leftover"]
_UNFINISHED: Final = "unfinished-"
_OFFLINE: Final = "HF_HUB_OFFLINE is set, so it could not be fetched again"


@dataclass(frozen=True)
class Entry:
    kind: Kind
    name: str
    path: Path
    kept: str | None = None
    """Why it is not cleared."""
    size: int = 0
    """In bytes. A file with several names counts under the first entry that has it."""
    frees: int = 0


@dataclass(frozen=True)
class Cache:
    folder: Path
    entries: list[Entry]
    size: int
    frees: int
    """What clearing frees. A file is freed only if all its names go."""


@dataclass(frozen=True)
class _Found:
    entry: Entry
    lock: Path | None = None
    """Whoever writes the entry holds it."""
    parts: list[Path] | None = None
    """What clearing deletes, if not the whole."""

    @property
    def doomed(self) -> list[Path]:
        return [] if self.entry.kept else self.parts or [self.entry.path]


def survey(clear: bool = False) -> Cache:
    """Describe the cache, as it was before any clearing."""
    models = list(_models())
    names = {each.entry.name for each in models if each.entry.kind == "model"}
    found = [*_node(), *_checkpoints(names), *models]
    with ExitStack() as held:
        used = _in_use()
        busy = {lock for lock in {each.lock for each in found} if lock and not _take(lock, held)}
        for number, each in enumerate(found):
            if each.doomed and (each.lock in busy or each.entry.path.resolve() in used):
                found[number] = _Found(replace(each.entry, kept="a running program uses it"))
        entries = list(_measured(found))
        for path in (path for each in found for path in each.doomed) if clear else ():
            _delete(path)
    size, frees = sum(e.size for e in entries), sum(e.frees for e in entries)
    return Cache(cache_folder(), entries, size, frees)


def _node() -> Iterator[_Found]:
    try:
        node, programs = default_folders()
    except LocalNodeError:  # This system cannot run one.
        return
    if node.exists():
        yield _Found(Entry("indices", "the local node", node, "it holds your documents"))
    lock = programs / "install.lock"
    for release in RELEASES:
        if (prefix := programs / f"opensearch-{release.version}").exists():
            yield _Found(Entry("programs", f"OpenSearch {release.version}", prefix), lock)
    builds = programs / "plugin-builds"
    if built := [path for path in builds.glob("*") if path.is_dir()]:
        yield _Found(Entry("programs", "built plugins", builds), builds / "build.lock", built)
    for path in [*programs.glob(DOWNLOADS), *programs.glob(f"{_UNFINISHED}*")]:
        yield _Found(Entry("leftover", path.name, path), lock)


def _models() -> Iterator[_Found]:
    cache = cache_folder()
    for path in [*cache.glob("precision"), *cache.glob(f"{_UNFINISHED}precision")]:
        yield _Found(Entry("leftover", "release 0.1.0's timings", path))
    for folder in sorted(path for path in cache.glob("models/*") if path.is_dir()):
        whole = folder.name.removeprefix(_UNFINISHED).partition(".partial-")[0]
        lock = folder.with_name(f"{whole}.lock")
        if whole != folder.name:
            yield _Found(Entry("leftover", folder.name, folder), lock)
        else:
            yield _Found(_model(folder), lock)


def _model(folder: Path) -> Entry:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        role, names = fields["role"], [*filter(None, [fields["name"], fields.get("query_encoder")])]
        return Entry("model", names[0], folder, _why_kept(folder, role, names))
    except (OSError, ValueError, LookupError, TypeError, ModelError):
        return Entry("model", folder.name, folder, "it is not known how it was made")


def _why_kept(folder: Path, role: Role, names: list[str]) -> str | None:
    if cache_path(role, names) != folder:
        return "what it was made from is gone or has changed"
    is_local = all(Path(name).is_absolute() for name in names)
    if hub.is_offline() and not is_local:
        return _OFFLINE
    if len(names) == 1 and names[0] in hub.REVISIONS:
        return None
    if role == "encoder" and not is_local:
        return "an index may need it, and the Hub's copy may change"
    try:
        require_extra("export", "")
    except MissingExtraError:
        sources = [Path(names[0])] if is_local else hub.repository(names[0]).glob("snapshots/*")
        builds = (each.builds_as(role) and each.weight_files for each in map(Checkpoint, sources))
        if len(names) > 1 or not any(builds):
            return "making it again may need the `export` extra"
    return None


def _checkpoints(models: set[str]) -> Iterator[_Found]:
    owned = hub.own_files()
    for name in sorted({*owned, *hub.REVISIONS, *models}):
        if (repository := hub.repository(name)).is_dir():
            own = owned.get(name)
            kept = _OFFLINE if hub.is_offline() else None if own else "other programs may use it"
            yield _Found(Entry("checkpoint", name, repository, kept), hub.lock_of(name), own)


def _in_use() -> set[Path]:
    """The folders in which a process has its program or an open file."""
    files = set[str]()
    for process in psutil.process_iter(["exe", "open_files"]):
        files |= {process.info["exe"] or "", *(f.path for f in process.info["open_files"] or ())}
    return {folder for file in files for folder in Path(file).parents}


def _take(lock: Path, held: ExitStack) -> bool:
    if lock.exists():
        try:
            held.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            return False
    return True


def _measured(found: list[_Found]) -> Iterator[Entry]:
    going = Counter(_identity(f) for each in found for path in each.doomed for f in _files(path))
    seen = set[tuple[int, int]]()
    for each in found:
        files = {_identity(file): file for file in _files(each.entry.path)}
        new = [files[key] for key in files.keys() - seen]
        seen |= files.keys()
        frees = sum(file.st_size for file in new if going[_identity(file)] == file.st_nlink)
        yield replace(each.entry, size=sum(file.st_size for file in new), frees=frees)


def _files(path: Path) -> Iterator[os.stat_result]:
    """Links are not followed. A running node's files come and go."""
    with suppress(FileNotFoundError):
        if path.is_symlink() or not path.is_dir():
            yield path.lstat()
        else:
            for child in path.iterdir():
                yield from _files(child)


def _identity(file: os.stat_result) -> tuple[int, int]:
    return file.st_dev, file.st_ino


def _delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    # Moved first, so that an interruption leaves no half of it under its name.
    aside = path.with_name(_UNFINISHED + path.name.removeprefix(_UNFINISHED))
    if aside != path:
        shutil.rmtree(aside, ignore_errors=True)
        path.rename(aside)
    shutil.rmtree(aside)
