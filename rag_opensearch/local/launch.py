"""The node's JVM: give it a password, launch it, and find it again.

A node is found in the process table, so there is no pid file to go stale. Its arguments hold its
folder, its port, and fingerprints of what it was launched with.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import subprocess
import threading
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import psutil

from rag_opensearch.errors import LocalNodeError
from rag_opensearch.local.folders import exclusively, hand_over, unprivileged_account, write_private
from rag_opensearch.local.install import Installation
from rag_opensearch.local.plugin import KEYSTORE, StoredLink

USER: Final = "rag"
HOST: Final = "127.0.0.1"
# A netrc file, so that curl can read it without the password being among its arguments.
NETRC: Final = "netrc"
_NETRC_ENTRY: Final = f"machine {HOST} login {USER} password "
DIGEST_FILE: Final = "credentials.sha256"
URL_SETTING: Final = "rag.service.url"
_DEFAULT_HEAP: Final = "1g"
_STOP_SECONDS: Final = 30

FOLDER_OPTION: Final = "-Dlocal.node.folder="
_PORT_OPTION: Final = "-Ehttp.port="
_NAME_OPTION: Final = "-Ecluster.name="
_PLUGIN_OPTION: Final = "-Dlocal.node.plugin="
_SETTINGS_OPTION: Final = "-Dlocal.node.settings="
PASSWORD_OPTION: Final = "-Dlocal.node.guard="

# What `bin/opensearch` passes in every version. That script starts five more JVMs to work these
# out, and splits a path at its spaces.
_JVM_OPTIONS: Final = (
    "-Xss1m",
    "-XX:+UseG1GC",
    "-XX:G1ReservePercent=25",
    "-XX:InitiatingHeapOccupancyPercent=30",
    "-XX:-OmitStackTraceInFastThrow",
    "-Djava.awt.headless=true",
    "-Dfile.encoding=UTF-8",
    "-Djna.nosys=true",
    "-Dio.netty.noUnsafe=true",
    "-Dio.netty.noKeySetOptimization=true",
    "-Dio.netty.recycler.maxCapacityPerThread=0",
    "-Dio.netty.allocator.numDirectArenas=0",
    "-Dlog4j.shutdownHookEnabled=false",
    "-Dlog4j2.disable.jmx=true",
    "-Dopensearch.distribution.type=tar",
    "--add-modules=jdk.incubator.vector",
)

_SETTINGS: Final = {
    "discovery.type": "single-node",
    "node.name": "local",
    "network.host": HOST,
    "transport.port": 0,
    # The defaults are percentages, which block a large disk with tens of gigabytes still free.
    "cluster.routing.allocation.disk.watermark.low": "150mb",
    "cluster.routing.allocation.disk.watermark.high": "100mb",
    "cluster.routing.allocation.disk.watermark.flood_stage": "100mb",
}

# A node that lacks the plugin of this name does not start, so it is never open by mistake.
GUARDED: Final = {"http.type": "rag-password", "transport.type": "rag-password"}

_LOGGING: Final = """\
status = error
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%p][%c{1.}]%marker %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
"""


@dataclass(frozen=True)
class Password:
    text: str = field(repr=False)

    @property
    def credentials(self) -> str:
        return f"{USER}:{self.text}"

    @property
    def header(self) -> str:
        return f"Basic {b64encode(self.credentials.encode()).decode()}"

    @property
    def digest(self) -> str:
        """The node is given only this, never the password."""
        return hashlib.sha256(self.credentials.encode()).hexdigest()

    @property
    def fingerprint(self) -> str:
        """Everyone can read a fingerprint, but 256 random bits are too many to guess from it."""
        return self.digest[:16]


@dataclass(frozen=True)
class Plan:
    """What a node is launched with."""

    installation: Installation
    home: Path
    settings: Mapping[str, object]
    stored: StoredLink | None
    plugin_fingerprint: str
    transport_key: str | None = field(repr=False)
    """Without one, the transport port accepts no connection."""


@dataclass(frozen=True)
class NodeProcess:
    process: psutil.Process
    port: int
    name: str
    """The cluster's name, which tells its replies from others on its port. New by default."""
    plugin_fingerprint: str = ""
    settings_fingerprint: str = ""
    password_fingerprint: str = ""

    @property
    def alive(self) -> bool:
        try:
            # The main thread turns zombie first; the port is held until the last one has ended.
            ended = self.process.status() == psutil.STATUS_ZOMBIE and self.process.num_threads() < 2
            return bool(self.process.is_running() and not ended)
        except psutil.NoSuchProcess:
            return False

    def end(self) -> None:
        """Shut down in order, or by force. psutil never signals a pid that has been reused."""
        for send in (self.process.terminate, self.process.kill):
            with suppress(psutil.NoSuchProcess):
                send()
            deadline = time.monotonic() + _STOP_SECONDS
            while time.monotonic() < deadline:
                if not self.alive:
                    return
                time.sleep(0.05)
        raise LocalNodeError(
            f"The local node (process {self.process.pid}) did not end when killed. "
            "Check for a hung disk."
        )


def launch(plan: Plan, folder: Path, port: int, password: Password, log: Path) -> NodeProcess:
    """Spawn a node that outlives this process and its terminal. It does not answer yet."""
    name = str(plan.settings.get("cluster.name") or f"rag-opensearch-{os.urandom(8).hex()}")
    installation = plan.installation
    fingerprints = (
        plan.plugin_fingerprint,
        settings_fingerprint(plan.settings),
        password.fingerprint,
    )
    config, scratch = _write_config(plan, folder, password)
    heap = _heap_size()
    command = [
        str(installation.java_home / "bin" / "java"),
        f"{FOLDER_OPTION}{folder}",
        f"{_PLUGIN_OPTION}{fingerprints[0]}",
        f"{_SETTINGS_OPTION}{fingerprints[1]}",
        f"{PASSWORD_OPTION}{fingerprints[2]}",
        f"-Xms{heap}",
        f"-Xmx{heap}",
        *_JVM_OPTIONS,
        *installation.release.jvm_options,
        *os.environ.get("RAG_OPENSEARCH_JAVA_OPTS", "").split(),
        f"-Djava.io.tmpdir={scratch}",
        f"-XX:ErrorFile={scratch / 'crash.log'}",
        f"-Dopensearch.path.home={plan.home}",
        f"-Dopensearch.path.conf={config}",
        "-cp",
        "lib/*",
        "org.opensearch.bootstrap.OpenSearch",
        f"{_PORT_OPTION}{port}",
        f"{_NAME_OPTION}{name}",
    ]
    account = unprivileged_account()
    identity: dict[str, Any] = (
        {"user": account.uid, "group": account.gid, "extra_groups": []} if account else {}
    )
    if log.exists():
        log.replace(log.with_suffix(".previous.log"))
    log.touch(mode=0o600)
    with log.open("ab") as output:
        child = subprocess.Popen(
            command,
            cwd=installation.opensearch_home,
            # None of the caller's variables. The locale lets Java open paths beyond ASCII.
            env={"PATH": os.defpath, "LC_ALL": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            umask=0o077,
            **identity,
        )
    process = psutil.Process(child.pid)
    # Collects the exit status, so that a long-lived caller is left no zombie.
    threading.Thread(target=child.wait, name="local-node", daemon=True).start()
    return NodeProcess(process, port, name, *fingerprints)


def find_process(folder: Path) -> NodeProcess | None:
    account = unprivileged_account()
    owner = account.uid if account else os.getuid()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.name() != "java" or process.uids().real != owner:
                continue
            arguments = process.cmdline()
            port, name = _option(arguments, _PORT_OPTION), _option(arguments, _NAME_OPTION)
            if _option(arguments, FOLDER_OPTION) == str(folder) and port.isdecimal():
                options = _PLUGIN_OPTION, _SETTINGS_OPTION, PASSWORD_OPTION
                fingerprints = (_option(arguments, option) for option in options)
                return NodeProcess(process, int(port), name, *fingerprints)
    return None


def read_password(folder: Path) -> Password | None:
    """Return the stored password, or None unless it is as long as a generated one."""
    try:
        entry = (folder / NETRC).read_text(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return None
    found = re.fullmatch(re.escape(_NETRC_ENTRY) + r"([0-9a-f]{64})\s*", entry)
    return Password(found[1]) if found else None


def new_password(folder: Path) -> Password:
    password = Password(secrets.token_hex(32))
    write_private(folder / NETRC, f"{_NETRC_ENTRY}{password.text}\n")
    return password


def transport_key(programs: Path) -> str:
    """Return the key that lets nodes form a cluster. All of a user's nodes share one."""
    # Not in a node's folder: each is started without knowing the others'.
    path = programs / "transport.key"
    with exclusively(programs / "transport.lock", lambda message: None, ""):
        if not path.exists():
            write_private(path, secrets.token_hex(32))
        return path.read_text()


def plugin_fingerprint(archive: Path, stored: StoredLink) -> str:
    """Everyone can read this. The keystore is salted, so it cannot confirm a guessed secret."""
    return _fingerprint([archive.parent.name, stored.link.url, stored.keystore.hex()])


def settings_fingerprint(settings: Mapping[str, object]) -> str:
    return _fingerprint(dict(settings))


def _fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _heap_size() -> str:
    heap = os.environ.get("RAG_OPENSEARCH_HEAP") or _DEFAULT_HEAP
    if not re.fullmatch(r"[1-9][0-9]*[mg]", heap, re.IGNORECASE):
        raise LocalNodeError(f"RAG_OPENSEARCH_HEAP is {heap!r}. Write a size such as 512m or 2g.")
    return heap


def _option(arguments: list[str], prefix: str) -> str:
    return next((a.removeprefix(prefix) for a in arguments if a.startswith(prefix)), "")


def _write_config(plan: Plan, folder: Path, password: Password) -> tuple[Path, Path]:
    data, config, scratch = folder / "data", folder / "config", folder / "scratch"
    data.mkdir(mode=0o700, exist_ok=True)
    # Made anew: the last node could write in these, so root must not follow what it left there.
    for fresh in (config, scratch):
        if fresh.exists():
            shutil.rmtree(fresh)
        fresh.mkdir(mode=0o700)
    settings = {**_SETTINGS, **plan.settings, **GUARDED, "path.data": data, "path.logs": scratch}
    files = {"log4j2.properties": _LOGGING.encode(), DIGEST_FILE: password.digest.encode()}
    if plan.transport_key:
        files["transport.key"] = plan.transport_key.encode()
    if plan.stored:
        settings[URL_SETTING] = plan.stored.link.url
        files[KEYSTORE] = plan.stored.keystore
    # JSON is YAML.
    text = json.dumps(settings, indent=2, ensure_ascii=False, default=str)
    files["opensearch.yml"] = text.encode()
    for name, content in files.items():
        (config / name).write_bytes(content)
        hand_over(config / name)
    for owned in (data, config, scratch):
        hand_over(owned)
    return config, scratch
