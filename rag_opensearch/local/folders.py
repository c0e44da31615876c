"""The node's folders and files: where they are, who owns them, and safe ways to write them.

OpenSearch refuses to run as root, so root runs it as `nobody`. That account must reach the
programs and its data, and must be able to change nothing that root later runs or reads.
"""

import hashlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from rag_opensearch.errors import LocalNodeError
from rag_opensearch.settings import cache_folder
from rag_opensearch.types import Notify

SYSTEM_CACHE: Final = Path("/Library/Caches" if sys.platform == "darwin" else "/var/cache")


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int


def unprivileged_account() -> Account | None:
    """Return the account that runs the node for root, or None for any other user."""
    if sys.platform == "win32":
        raise LocalNodeError(
            "The local node runs on Linux and macOS, not Windows. Use WSL, or run OpenSearch "
            "elsewhere and set RAG_OPENSEARCH_URL."
        )
    if os.geteuid() != 0:
        return None
    import pwd

    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise LocalNodeError(
            "OpenSearch refuses to run as root, and there is no user `nobody` to run it as. "
            "Add that user, or run this as an ordinary one."
        ) from None
    return Account(nobody.pw_uid, nobody.pw_gid)


def default_folders() -> tuple[Path, Path]:
    """Return the folder of the user's node, and the one that the programs are installed in."""
    cache = cache_folder().resolve()
    if unprivileged_account():
        system = SYSTEM_CACHE / "rag-opensearch"
        node = system / f"node-{hashlib.sha256(os.fsencode(cache)).hexdigest()[:16]}"
        # A node stays with its data, even if the cache becomes usable later.
        if node.exists() or _has_unsafe_ancestor(cache / "local"):
            return node, system
    return cache / "local" / "node", cache / "local"


def make_folder(folder: Path) -> None:
    """Create a folder that the node can enter. Existing folders keep their permissions."""
    if not unprivileged_account():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return
    for step in [*reversed(folder.parents), folder]:
        if not os.path.lexists(step):
            # In a child, for its own umask: another start could look before a later chmod.
            command = ["mkdir", "-p", "-m", "755", "--", str(step)]
            made = subprocess.run(command, umask=0o022, capture_output=True, errors="replace")
            if made.returncode:
                raise OSError(made.stderr.strip())
        if not _is_safe(step, shared=step != folder):
            raise LocalNodeError(
                f"Root runs OpenSearch as `nobody`, so {step} must be a folder that everyone may "
                "enter and only root may change. Choose another with RAG_OPENSEARCH_CACHE, or "
                "run this as an ordinary user."
            )


def hand_over(path: Path) -> None:
    """Make a file or folder the node's alone. Root never writes to it afterwards."""
    path.chmod(0o700 if path.is_dir() else 0o600)
    if account := unprivileged_account():
        os.chown(path, account.uid, account.gid, follow_symlinks=False)


def make_read_only_to_others(folder: Path) -> None:
    """Reset every mode: packages ship group-writable files, and a strict umask hides others."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)


@contextmanager
def exclusively(path: Path, notify: Notify, waiting: str) -> Iterator[None]:
    """Hold a lock that ends with its process, and say so if that means waiting."""
    # Imported here: it loads asyncio, and finding a running node takes no lock.
    from filelock import FileLock, Timeout

    lock = FileLock(path, mode=0o600)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        notify(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield a private work folder. Hold `folder`'s lock: this clears what a killed run left."""
    for abandoned in folder.glob("unfinished-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder) as name:
        yield Path(name)


def write_private(path: Path, text: str) -> None:
    """Replace a file whole, with one that only its owner can read. Hold its folder's lock."""
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)


def _has_unsafe_ancestor(folder: Path) -> bool:
    steps = [step for step in (folder, *folder.parents) if os.path.lexists(step)]
    return not all(_is_safe(step, shared=step != folder) for step in steps)


def _is_safe(folder: Path, shared: bool) -> bool:
    """Check that everyone may enter the folder and only root may change it."""
    info = folder.lstat()
    # In a sticky folder, such as /tmp, others may add entries but not replace root's.
    sticky = shared and info.st_mode & stat.S_ISVTX
    others_write = info.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if info.st_gid else 0))
    enterable = stat.S_ISDIR(info.st_mode) and info.st_mode & stat.S_IXOTH
    return bool(info.st_uid == 0 and enterable and (sticky or not others_write))
