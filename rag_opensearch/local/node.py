"""Start, stop and inspect a local node."""

import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from rag_opensearch.errors import LocalNodeError
from rag_opensearch.local.folders import default_folders, make_folder
from rag_opensearch.local.health import read_health, wait_until_recovered
from rag_opensearch.local.install import VERSION, ensure_installed
from rag_opensearch.local.launch import HOST, launch
from rag_opensearch.local.locking import exclusively
from rag_opensearch.local.process import NodeProcess, find_process
from rag_opensearch.types import Notify

# Not 9200, which the user's own cluster may hold or want later.
DEFAULT_PORT: Final = 9250
START_SECONDS: Final = 300


@dataclass(frozen=True)
class NodeStatus:
    """`url` and `pid` are None unless the node is running."""

    running: bool
    url: str | None
    pid: int | None
    version: str
    folder: Path


class LocalNode:
    """A node that keeps its data in `folder`. All nodes share the user's one installation.

    It listens on the port that it had last time, else on `port`, else on any free one.
    """

    def __init__(self, folder: str | Path, port: int = 0) -> None:
        self.folder = Path(folder).resolve()
        self.log = self.folder / "node.log"
        self._preferred_port = port
        self._last_port = self.folder / "port"
        self._recovered = self.folder / "recovered"
        """Holds the name of the launch that was last seen to finish starting."""

    def start(self, notify: Notify | None = None) -> NodeStatus:
        """Install and start the node if need be, and return once it can be searched."""
        notify = notify or (lambda message: None)
        try:
            node = find_process(self.folder)
            if node and _read(self._recovered) == node.name and read_health(node):
                return self._status(node)
            make_folder(self.folder)
            waiting = "Waiting for another process to start the local node"
            with exclusively(self.folder / "start.lock", notify, waiting):
                node = self._adopt() or self._launch(notify)
                _write(self._last_port, str(node.port))
                _write(self._recovered, node.name)
                return self._status(node)
        except OSError as error:
            raise LocalNodeError(
                f"Could not start the local node: {error}. Check that folder's permissions and "
                "free space, or choose another with RAG_OPENSEARCH_CACHE."
            ) from None

    def stop(self) -> bool:
        """Shut the node down and keep its data. False if it was not running."""
        node = find_process(self.folder)
        if node:
            node.end()
        return node is not None

    def status(self) -> NodeStatus:
        return self._status(find_process(self.folder))

    def _status(self, node: NodeProcess | None) -> NodeStatus:
        if node is None:
            return NodeStatus(False, None, None, VERSION, self.folder)
        url = f"http://{HOST}:{node.port}"
        return NodeStatus(True, url, node.process.pid, VERSION, self.folder)

    def _adopt(self) -> NodeProcess | None:
        """A node that someone else launched, perhaps in a start that was interrupted."""
        node = find_process(self.folder)
        if node and not (self.folder / "data").exists():
            node.end()  # The cache was deleted under it.
            return None
        return node if node and self._comes_up(node) else None

    def _launch(self, notify: Notify) -> NodeProcess:
        installation = ensure_installed(default_folders()[1], notify)
        notify("Starting the local OpenSearch node")
        last = _read(self._last_port)
        wanted = [int(last)] if last.isdecimal() else []
        # Another program can take the port in the seconds before the JVM binds it.
        for choices in ([*wanted, self._preferred_port], []):
            node = launch(installation, self.folder, _free_port(choices), self.log)
            if self._comes_up(node):
                return node
            if "BindHttpException" not in _read(self.log):
                break
        raise LocalNodeError(
            f"The local node ended while starting: {_cause(_read(self.log))}. Mend that, or set "
            f"RAG_OPENSEARCH_URL to use another cluster. Log: {self.log}"
        )

    def _comes_up(self, node: NodeProcess) -> bool:
        """False if the node ends instead."""
        if wait_until_recovered(node, START_SECONDS):
            return True
        if node.alive:
            raise LocalNodeError(
                f"The local node is still not ready after {START_SECONDS} seconds. Try again to "
                f"wait longer, or run `rag-opensearch local stop` first. Log: {self.log}"
            )
        return False


def _free_port(choices: list[int]) -> int:
    for port in filter(None, choices):
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)):
            return port
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _cause(log: str) -> str:
    """The line of a failed start's log that says most."""
    lines = [line for line in log.splitlines() if line.strip() and not line[0].isspace()]
    telling = (r"StartupException: (.+)", r"^(?:ERROR|Exception in thread \S+):? (.+)")
    for pattern in telling:
        if found := re.search(pattern, log, re.MULTILINE):
            return found[1][:400].rstrip(".;")
    if not lines or lines[-1].startswith(("[", "WARNING")):
        return "it was stopped, or killed for want of memory"
    return lines[-1][:400].rstrip(".")


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return ""


def _write(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)


def _default_node() -> LocalNode:
    return LocalNode(default_folders()[0], DEFAULT_PORT)


def start(notify: Notify | None = None) -> NodeStatus:
    """Start the user's node. It returns at once if that is running."""
    return _default_node().start(notify)


def stop() -> bool:
    """Stop the user's node and keep its data. False if it was not running."""
    return _default_node().stop()


def status() -> NodeStatus:
    return _default_node().status()
