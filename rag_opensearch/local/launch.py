"""Configure and spawn the node's JVM."""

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
from rag_opensearch.local.plugin import KEYSTORE, KeptLink

# ~ The node's password, and the key that lets several nodes form a cluster.


USER: Final = "rag"
HOST: Final = "127.0.0.1"
# A netrc file, so that curl can read it without the password being among its arguments.
NETRC: Final = "netrc"
ENTRY: Final = f"machine {HOST} login {USER} password "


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
        """All that the node is told."""
        return hashlib.sha256(self.credentials.encode()).hexdigest()

    @property
    def mark(self) -> str:
        """Everyone can read a mark. 256 random bits are too many to guess from it."""
        return self.digest[:16]


def read_password(folder: Path) -> Password | None:
    """None unless the file holds a password as long as a generated one."""
    try:
        entry = (folder / NETRC).read_text(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return None
    found = re.fullmatch(re.escape(ENTRY) + r"([0-9a-f]{64})\s*", entry)
    return Password(found[1]) if found else None


def new_password(folder: Path) -> Password:
    password = Password(secrets.token_hex(32))
    write_private(folder / NETRC, f"{ENTRY}{password.text}\n")
    return password


def transport_key(programs: Path) -> str:
    """One for all of a user's nodes, as each is started without knowing the others' folders."""
    path = programs / "transport.key"
    with exclusively(programs / "transport.lock", lambda message: None, ""):
        if not path.exists():
            write_private(path, secrets.token_hex(32))
        return path.read_text()


# ~ The node's process. It is found in the process table, so there is no pid file to go stale.


FOLDER_OPTION: Final = "-Dlocal.node.folder="
PORT_OPTION: Final = "-Ehttp.port="
NAME_OPTION: Final = "-Ecluster.name="
PLUGIN_OPTION: Final = "-Dlocal.node.plugin="
SETTINGS_OPTION: Final = "-Dlocal.node.settings="
PASSWORD_OPTION: Final = "-Dlocal.node.guard="
STOP_SECONDS: Final = 30


@dataclass(frozen=True)
class NodeProcess:
    process: psutil.Process
    port: int
    name: str
    """The cluster's name, which tells its replies from a stranger's. By default, new each time."""
    plugin_mark: str = ""
    settings_mark: str = ""
    password_mark: str = ""
    """Digests of what it was launched with."""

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
            deadline = time.monotonic() + STOP_SECONDS
            while time.monotonic() < deadline:
                if not self.alive:
                    return
                time.sleep(0.05)
        raise LocalNodeError(
            f"The local node (process {self.process.pid}) did not end when killed. "
            "Check for a hung disk."
        )


def find_process(folder: Path) -> NodeProcess | None:
    account = unprivileged_account()
    owner = account.uid if account else os.getuid()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.name() != "java" or process.uids().real != owner:
                continue
            arguments = process.cmdline()
            port, name = _option(arguments, PORT_OPTION), _option(arguments, NAME_OPTION)
            if _option(arguments, FOLDER_OPTION) == str(folder) and port.isdecimal():
                options = PLUGIN_OPTION, SETTINGS_OPTION, PASSWORD_OPTION
                marks = (_option(arguments, option) for option in options)
                return NodeProcess(process, int(port), name, *marks)
    return None


def _option(arguments: list[str], prefix: str) -> str:
    return next((a.removeprefix(prefix) for a in arguments if a.startswith(prefix)), "")


DEFAULT_HEAP: Final = "1g"
URL_SETTING: Final = "rag.service.url"

# What `bin/opensearch` passes in every version. That script starts five more JVMs to work these
# out, and splits a path at its spaces.
JVM_OPTIONS: Final = (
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

SETTINGS: Final = {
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
DIGEST_FILE: Final = "credentials.sha256"

LOGGING: Final = """\
status = error
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%p][%c{1.}]%marker %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
"""


@dataclass(frozen=True)
class Plan:
    """What a node is launched with."""

    installation: Installation
    home: Path
    settings: Mapping[str, object]
    kept: KeptLink | None
    plugin_mark: str
    transport_key: str | None = field(repr=False)
    """Without one, the transport port accepts no connection."""


def plugin_mark(archive: Path, kept: KeptLink) -> str:
    """Everyone can read a mark. The keystore is salted, so it gives no test of a guessed secret."""
    return _mark([archive.parent.name, kept.link.url, kept.keystore.hex()])


def settings_mark(settings: Mapping[str, object]) -> str:
    return _mark(dict(settings))


def _mark(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def heap_size() -> str:
    heap = os.environ.get("RAG_OPENSEARCH_HEAP") or DEFAULT_HEAP
    if not re.fullmatch(r"[1-9][0-9]*[mg]", heap, re.IGNORECASE):
        raise LocalNodeError(f"RAG_OPENSEARCH_HEAP is {heap!r}. Write a size such as 512m or 2g.")
    return heap


def launch(plan: Plan, folder: Path, port: int, password: Password, log: Path) -> NodeProcess:
    """Spawn a node that outlives this process and its terminal. It does not answer yet."""
    name = str(plan.settings.get("cluster.name") or f"rag-opensearch-{os.urandom(8).hex()}")
    installation = plan.installation
    marks = plan.plugin_mark, settings_mark(plan.settings), password.mark
    config, scratch = _prepare(plan, folder, password)
    heap = heap_size()
    command = [
        str(installation.java_home / "bin" / "java"),
        f"{FOLDER_OPTION}{folder}",
        f"{PLUGIN_OPTION}{marks[0]}",
        f"{SETTINGS_OPTION}{marks[1]}",
        f"{PASSWORD_OPTION}{marks[2]}",
        f"-Xms{heap}",
        f"-Xmx{heap}",
        *JVM_OPTIONS,
        *installation.release.jvm_options,
        *os.environ.get("RAG_OPENSEARCH_JAVA_OPTS", "").split(),
        f"-Djava.io.tmpdir={scratch}",
        f"-XX:ErrorFile={scratch / 'crash.log'}",
        f"-Dopensearch.path.home={plan.home}",
        f"-Dopensearch.path.conf={config}",
        "-cp",
        "lib/*",
        "org.opensearch.bootstrap.OpenSearch",
        f"{PORT_OPTION}{port}",
        f"{NAME_OPTION}{name}",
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
    return NodeProcess(process, port, name, *marks)


def _prepare(plan: Plan, folder: Path, password: Password) -> tuple[Path, Path]:
    data, config, scratch = folder / "data", folder / "config", folder / "scratch"
    data.mkdir(mode=0o700, exist_ok=True)
    # Made anew: the last node could write in these, so root must not follow what it left there.
    for fresh in (config, scratch):
        if fresh.exists():
            shutil.rmtree(fresh)
        fresh.mkdir(mode=0o700)
    settings = {**SETTINGS, **plan.settings, **GUARDED, "path.data": data, "path.logs": scratch}
    files = {"log4j2.properties": LOGGING.encode(), DIGEST_FILE: password.digest.encode()}
    if plan.transport_key:
        files["transport.key"] = plan.transport_key.encode()
    if plan.kept:
        settings[URL_SETTING] = plan.kept.link.url
        files[KEYSTORE] = plan.kept.keystore
    # JSON is YAML.
    text = json.dumps(settings, indent=2, ensure_ascii=False, default=str)
    files["opensearch.yml"] = text.encode()
    for name, content in files.items():
        (config / name).write_bytes(content)
        hand_over(config / name)
    for owned in (data, config, scratch):
        hand_over(owned)
    return config, scratch
