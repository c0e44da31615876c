"""Start, stop and inspect a local node."""

import json
import re
import socket
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Final

from rag_opensearch.errors import LocalNodeError, check_instance
from rag_opensearch.local.folders import default_folders, exclusively, make_folder, write_private
from rag_opensearch.local.install import DEFAULT_VERSION, ensure_installed, find_release
from rag_opensearch.local.launch import (
    HOST,
    NodeProcess,
    Password,
    Plan,
    find_process,
    launch,
    new_password,
    plugin_fingerprint,
    read_password,
    settings_fingerprint,
    transport_key,
)
from rag_opensearch.local.plugin import (
    PluginLink,
    StoredLink,
    current_zip,
    ensure_home,
    make_keystore,
    password_plugin,
    plugin_zip,
    read_link,
    remove_other_homes,
    write_link,
)
from rag_opensearch.types import Notify

# Not 9200, which the user's own cluster may hold or want later.
_DEFAULT_PORT: Final = 9250
_START_SECONDS: Final = 300
_POLL_SECONDS: Final = 0.2
_IDLE_POLLS: Final = 15
_ACTIVITY: Final = ("initializing_shards", "number_of_in_flight_fetch", "number_of_pending_tasks")

_Settings = Mapping[str, object]


@dataclass(frozen=True)
class NodeStatus:
    """`url`, `address` and `pid` are None unless the node is running."""

    running: bool
    url: str | None = field(repr=False)
    """It holds the user and the password."""
    pid: int | None
    version: str
    folder: Path
    address: str | None = None
    """The URL without them, safe to print."""


class LocalNode:
    """A node that keeps its data in `folder`. Nodes of a version share one installation.

    It listens on the port that it had last time, else on `port`, else on any free one.
    """

    def __init__(self, folder: str | Path, port: int = 0, version: str = DEFAULT_VERSION) -> None:
        self.folder = Path(folder).resolve()
        self.version = find_release(version).version
        self.log = self.folder / "node.log"
        self._preferred_port = port
        self._last_port = self.folder / "port"
        self._last_version = self.folder / "version"
        self._link = self.folder / "plugin-link.json"
        self._recovered = self.folder / "recovered"
        """Holds the name of the launch that was last seen to finish starting."""

    def start(
        self,
        notify: Notify | None = None,
        plugin: PluginLink | None = None,
        settings: _Settings | None = None,
    ) -> NodeStatus:
        """Install and start the node if need be, and return once it can be searched.

        A running node is restarted only if it lacks its password, or the `plugin` or `settings`.
        `plugin` is remembered for later starts; `settings` last until the node ends.
        """
        check_instance(plugin, PluginLink, "plugin")
        check_instance(settings, Mapping, "settings")
        notify = notify or (lambda message: None)
        try:
            self._check_version()
            node = find_process(self.folder)
            if node and self._is_ready(node) and self._runs_with(node, plugin, settings):
                return self._status(node)
            make_folder(self.folder)
            waiting = "Waiting for another process to start the local node"
            with exclusively(self.folder / "start.lock", notify, waiting):
                self._check_version()
                node = self._adopt(plugin, settings) or self._replace(plugin, settings, notify)
                write_private(self._last_port, str(node.port))
                write_private(self._recovered, node.name)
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

    def plugin_link(self) -> PluginLink | None:
        """Return the link that the node was last given, whether or not it is running."""
        stored = read_link(self._link)
        return stored.link if stored else None

    def _status(self, node: NodeProcess | None) -> NodeStatus:
        version = self._data_version() or self.version
        if node is None:
            return NodeStatus(False, None, None, version, self.folder)
        address, password = f"http://{HOST}:{node.port}", self._password_of(node)
        url = f"http://{password.credentials}@{HOST}:{node.port}" if password else address
        return NodeStatus(True, url, node.process.pid, version, self.folder, address)

    def _password_of(self, node: NodeProcess) -> Password | None:
        """Return its password, or None if it has none or the file was since deleted or changed."""
        password = read_password(self.folder)
        return password if password and password.fingerprint == node.password_fingerprint else None

    def _is_ready(self, node: NodeProcess) -> bool:
        password = self._password_of(node)
        recovered = _read(self._recovered) == node.name
        return bool(password and recovered and read_health(node, password))

    def _data_version(self) -> str | None:
        if not (self.folder / "data").exists():
            return None
        # Folders from before the version was recorded all had this one.
        return _read(self._last_version) or "3.5.0"

    def _check_version(self) -> None:
        if (found := self._data_version()) not in (None, self.version):
            raise LocalNodeError(
                f"{self.folder} holds the data of OpenSearch {found}, not {self.version}. An older "
                "version cannot read it, and a newer one would upgrade it for good. Use "
                f"{found} or another folder."
            )

    def _runs_with(
        self, node: NodeProcess, plugin: PluginLink | None, settings: _Settings | None
    ) -> bool:
        if settings is not None and node.settings_fingerprint != settings_fingerprint(settings):
            return False
        if plugin is None:
            return True
        stored = read_link(self._link)
        if stored is None or stored.link != plugin:
            return False
        return node.plugin_fingerprint == plugin_fingerprint(current_zip(self.version), stored)

    def _adopt(self, plugin: PluginLink | None, settings: _Settings | None) -> NodeProcess | None:
        """Wait for a fitting node that another start launched, perhaps an interrupted one."""
        node = find_process(self.folder)
        # Without `data`, the cache was deleted under it.
        if node and (self.folder / "data").exists() and self._runs_with(node, plugin, settings):
            password = self._password_of(node)
            return node if password and self._comes_up(node, password) else None
        return None

    def _replace(
        self, plugin: PluginLink | None, settings: _Settings | None, notify: Notify
    ) -> NodeProcess:
        if (running := find_process(self.folder)) and not running.password_fingerprint:
            notify("Stopping the local OpenSearch node, which has no password, to give it one")
            running.end()
        before = read_link(self._link)
        # First, so that a build that fails leaves a guarded node running.
        plan = self._plan(plugin, before, settings or {}, notify)
        if running := find_process(self.folder):
            notify("Stopping the local OpenSearch node, to start it with its new set-up")
            running.end()
        remove_other_homes(self.folder, plan.home)
        write_private(self._last_version, self.version)
        write_link(self._link, plan.stored)
        try:
            return self._launch(plan, notify)
        except LocalNodeError:
            # A link that the node refuses must not spoil every later start.
            if not find_process(self.folder):
                write_link(self._link, before)
            raise

    def _plan(
        self,
        plugin: PluginLink | None,
        stored: StoredLink | None,
        settings: _Settings,
        notify: Notify,
    ) -> Plan:
        programs = default_folders()[1]
        installation = ensure_installed(programs, notify, self.version)
        guard = password_plugin(installation, notify)
        # With the discovery type zen, one user's nodes form a cluster through a shared key.
        key = transport_key(programs) if settings.get("discovery.type") == "zen" else None
        if plugin and stored and plugin.secret == stored.link.secret:
            stored = StoredLink(plugin, stored.keystore)
        elif plugin:
            stored = StoredLink(plugin, make_keystore(installation, plugin.secret, self.folder))
        if stored is None:
            home = ensure_home(installation, guard, None, self.folder, notify)
            return Plan(installation, home, settings, None, "", key)
        try:
            archive = plugin_zip(self.version, notify)
            home = ensure_home(installation, guard, archive, self.folder, notify)
        except LocalNodeError as error:
            if plugin:
                raise
            raise LocalNodeError(
                f"{error}\nTo start the node without the plugin, delete {self._link}."
            ) from None
        return Plan(installation, home, settings, stored, plugin_fingerprint(archive, stored), key)

    def _launch(self, plan: Plan, notify: Notify) -> NodeProcess:
        notify("Starting the local OpenSearch node")
        last = _read(self._last_port)
        wanted = [int(last)] if last.isdecimal() else []
        # Another program can take the port in the seconds before the JVM binds it.
        for choices in ([*wanted, self._preferred_port], []):
            port = _free_port(choices)
            # Whoever took the last port may have been sent the last password.
            reused = read_password(self.folder) if [port] == wanted else None
            password = reused or new_password(self.folder)
            node = launch(plan, self.folder, port, password, self.log)
            if self._comes_up(node, password):
                return node
            if "BindHttpException" not in _read(self.log):
                break
        raise LocalNodeError(
            f"The local node ended while starting: {_cause(_read(self.log))}. Mend that, or set "
            f"RAG_OPENSEARCH_URL to use another cluster. Log: {self.log}"
        )

    def _comes_up(self, node: NodeProcess, password: Password) -> bool:
        """Wait until the node is ready. Return False if it ends instead."""
        if wait_until_recovered(node, password, _START_SECONDS):
            return True
        if node.alive:
            raise LocalNodeError(
                f"The local node is still not ready after {_START_SECONDS} seconds. Try again to "
                f"wait longer, or run `rag-opensearch local stop` first. Log: {self.log}"
            )
        return False


def start(notify: Notify | None = None, plugin: PluginLink | None = None) -> NodeStatus:
    """Start the user's node. It returns at once if that is running, with `plugin` if given."""
    return _default_node().start(notify, plugin)


def stop() -> bool:
    """Stop the user's node and keep its data. False if it was not running."""
    return _default_node().stop()


def status() -> NodeStatus:
    return _default_node().status()


def has_data() -> bool:
    """Whether the user's node has ever been started."""
    return (_default_node().folder / "data").exists()


def plugin_link() -> PluginLink | None:
    """Return the link that the user's node was last given."""
    return _default_node().plugin_link()


def read_health(node: NodeProcess, password: Password) -> dict[str, Any] | None:
    """Return the cluster's health, or None unless this very node answers on its port."""
    try:
        with closing(HTTPConnection(HOST, node.port, timeout=5)) as connection:
            connection.request(
                "GET", "/_cluster/health", headers={"Authorization": password.header}
            )
            health = json.load(connection.getresponse())
    except (OSError, HTTPException, ValueError):
        return None
    return health if isinstance(health, dict) and health.get("cluster_name") == node.name else None


def wait_until_recovered(node: NodeProcess, password: Password, seconds: float) -> bool:
    """Wait for the node's shards. Return False if it ends or the time runs out first."""
    deadline = time.monotonic() + seconds
    idle_polls = 0
    while node.alive and time.monotonic() < deadline:
        health = read_health(node, password)
        if health and health["status"] != "red":
            return True
        # A lost shard stays red. Its index can only be dropped if the node counts as started.
        idle = health and health["unassigned_shards"] and not any(health[a] for a in _ACTIVITY)
        idle_polls = idle_polls + 1 if idle else 0
        if idle_polls == _IDLE_POLLS:
            return True
        time.sleep(_POLL_SECONDS)
    return False


def _default_node() -> LocalNode:
    return LocalNode(default_folders()[0], _DEFAULT_PORT)


def _free_port(choices: list[int]) -> int:
    for port in filter(None, choices):
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)):
            return port
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _cause(log: str) -> str:
    """Pick the line of the log that best explains a failed start."""
    lines = [line for line in log.splitlines() if line.strip() and not line[0].isspace()]
    patterns = (r"StartupException: (.+)", r"^(?:ERROR|Exception in thread \S+):? (.+)")
    for pattern in patterns:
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
