"""Where the node lives, and whose files those are.

OpenSearch refuses to run as root, so root runs it as `nobody`. That account must reach the
programs and its data, and must be able to change nothing that root later runs or reads.
"""

import hashlib
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from rag_opensearch.errors import InputError, LocalNodeError
from rag_opensearch.settings import cache_folder
from rag_opensearch.types import Notify

SYSTEM_CACHE: Final = Path("/Library/Caches" if sys.platform == "darwin" else "/var/cache")


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int


def unprivileged_account() -> Account | None:
    """Who runs the node for root. Anyone else runs it themselves."""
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
    """The folder of the user's node, and the one that the programs are installed under."""
    cache = cache_folder().resolve()
    if unprivileged_account():
        system = SYSTEM_CACHE / "rag-opensearch"
        node = system / f"node-{hashlib.sha256(os.fsencode(cache)).hexdigest()[:16]}"
        # A node stays with its data, even if the cache becomes usable later.
        if node.exists() or _unfit_ancestor(cache / "local"):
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
        if not _is_fit(step, shared=step != folder):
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
    """Packages ship group-writable files, and a strict umask leaves unreadable ones."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A private folder to work in. Hold `folder`'s lock: this clears what a killed run left."""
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


def _unfit_ancestor(folder: Path) -> bool:
    steps = [step for step in (folder, *folder.parents) if os.path.lexists(step)]
    return not all(_is_fit(step, shared=step != folder) for step in steps)


def _is_fit(folder: Path, shared: bool) -> bool:
    info = folder.lstat()
    # In a sticky folder, such as /tmp, others may add entries but not replace root's.
    sticky = shared and info.st_mode & stat.S_ISVTX
    others_write = info.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if info.st_gid else 0))
    enterable = stat.S_ISDIR(info.st_mode) and info.st_mode & stat.S_IXOTH
    return bool(info.st_uid == 0 and enterable and (sticky or not others_write))


# ~ Run another program as one step of an install or a build.


def run_step(
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    *,
    work: Path,
    log: Path,
    action: str,
    remedy: str,
    stdin: bytes = b"",
) -> None:
    """Raise a failure as "Could not {action}: cause. {remedy}.", and keep the output in `log`."""
    log.touch(mode=0o600)
    with log.open("wb") as output:
        done = subprocess.run(
            command, env=environment, cwd=work, input=stdin, stdout=output, stderr=output
        )
    if done.returncode != 0:
        cause = _cause(log.read_text(errors="replace")) or f"exit status {done.returncode}"
        raise LocalNodeError(f"Could not {action}: {cause}. {remedy}. Log: {log}")


def _cause(output: str) -> str:
    """The first errors, as Maven, conda.py and OpenSearch's tools mark them."""
    marked = r"^(?:\[ERROR\]|ERROR:|Exception in thread \S+) (.+)"
    errors = re.findall(marked, output, re.MULTILINE)
    # A mirror's or a proxy's URL may hold a password.
    said = re.sub(r"://\S*@", "://", " ".join(" ".join(errors[:2]).split()))
    return said[:600].rstrip(".:")


# ~ One process at a time.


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


# ~ The versions of OpenSearch that the local node runs, and how they differ.


DEFAULT_VERSION: Final = "3.5.0"


@dataclass(frozen=True)
class Release:
    version: str
    opensearch_sha256: str
    knn_sha256: str
    jvm_options: tuple[str, ...]
    """Those that this version's `bin/opensearch` passes and the other's does not."""
    maven_options: tuple[str, ...] = ()
    """What makes Maven build the plugin for this version."""


RELEASES: Final = (
    Release(
        "3.5.0",
        opensearch_sha256="e53a821b1dde61e93effdc9db32baa3e9d567d8523c31ef9ec74740aef85f740",
        knn_sha256="99fdf3ac9ef95974e276298b83a58532bf21ba13bd5fd96a4b59465b7e613309",
        jvm_options=(
            "-Djava.locale.providers=SPI,CLDR",
            "-Dorg.apache.lucene.store.MMapDirectory.sharedArenaMaxPermits=1",
            "--add-opens=java.base/java.nio=ALL-UNNAMED",
            "-javaagent:agent/opensearch-agent.jar",
        ),
    ),
    Release(
        "2.19.1",
        opensearch_sha256="1eb67e52f08aef5c1c7f903edd46eb771a24cdc98051d91ae9821ab5a6c7cb3a",
        knn_sha256="eab8c9818865bc035212eab5068cdacae164baa09d4c152f49b736d6f6b0e85c",
        jvm_options=(
            "-Djava.locale.providers=SPI,COMPAT",
            "-Djava.security.manager=allow",
            "-Djava.util.concurrent.ForkJoinPool.common.threadFactory="
            "org.opensearch.secure_sm.SecuredForkJoinWorkerThreadFactory",
        ),
        maven_options=("-Popensearch-2.19",),
    ),
)


def find_release(version: str) -> Release:
    for release in RELEASES:
        if release.version == version:
            return release
    known = ", ".join(release.version for release in RELEASES)
    raise InputError(f"Unknown OpenSearch version {version!r}. Choose from: {known}.")
