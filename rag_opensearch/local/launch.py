"""Configure and spawn the node's JVM."""

import json
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Any, Final

import psutil

from rag_opensearch.errors import LocalNodeError
from rag_opensearch.local.folders import hand_over, unprivileged_account
from rag_opensearch.local.install import Installation
from rag_opensearch.local.process import FOLDER_OPTION, NAME_OPTION, PORT_OPTION, NodeProcess

HOST: Final = "127.0.0.1"
DEFAULT_HEAP: Final = "1g"

# What `bin/opensearch` passes in the pinned version. That script starts five more JVMs to work
# these out, and splits a path at its spaces.
JVM_OPTIONS: Final = (
    "-Xss1m",
    "-XX:+UseG1GC",
    "-XX:G1ReservePercent=25",
    "-XX:InitiatingHeapOccupancyPercent=30",
    "-XX:-OmitStackTraceInFastThrow",
    "-Djava.awt.headless=true",
    "-Dfile.encoding=UTF-8",
    "-Djava.locale.providers=SPI,CLDR",
    "-Djna.nosys=true",
    "-Dio.netty.noUnsafe=true",
    "-Dio.netty.noKeySetOptimization=true",
    "-Dio.netty.recycler.maxCapacityPerThread=0",
    "-Dio.netty.allocator.numDirectArenas=0",
    "-Dlog4j.shutdownHookEnabled=false",
    "-Dlog4j2.disable.jmx=true",
    "-Dorg.apache.lucene.store.MMapDirectory.sharedArenaMaxPermits=1",
    "-Dopensearch.distribution.type=tar",
    "--add-modules=jdk.incubator.vector",
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
    "-javaagent:agent/opensearch-agent.jar",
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

LOGGING: Final = """\
status = error
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%p][%c{1.}]%marker %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
"""


def heap_size() -> str:
    heap = os.environ.get("RAG_OPENSEARCH_HEAP") or DEFAULT_HEAP
    if not re.fullmatch(r"[1-9][0-9]*[mg]", heap, re.IGNORECASE):
        raise LocalNodeError(f"RAG_OPENSEARCH_HEAP is {heap!r}. Write a size such as 512m or 2g.")
    return heap


def launch(installation: Installation, folder: Path, port: int, log: Path) -> NodeProcess:
    """Spawn a node that outlives this process and its terminal. It does not answer yet."""
    name = f"rag-opensearch-{os.urandom(8).hex()}"
    config, scratch = _prepare(folder)
    heap = heap_size()
    command = [
        str(installation.java_home / "bin" / "java"),
        f"{FOLDER_OPTION}{folder}",
        f"-Xms{heap}",
        f"-Xmx{heap}",
        *JVM_OPTIONS,
        f"-Djava.io.tmpdir={scratch}",
        f"-XX:ErrorFile={scratch / 'crash.log'}",
        f"-Dopensearch.path.home={installation.opensearch_home}",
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
    return NodeProcess(process, port, name)


def _prepare(folder: Path) -> tuple[Path, Path]:
    data, config, scratch = folder / "data", folder / "config", folder / "scratch"
    data.mkdir(mode=0o700, exist_ok=True)
    # Made anew: the last node could write in these, so root must not follow what it left there.
    for fresh in (config, scratch):
        if fresh.exists():
            shutil.rmtree(fresh)
        fresh.mkdir(mode=0o700)
    settings = SETTINGS | {"path.data": str(data), "path.logs": str(scratch)}
    files = {
        "opensearch.yml": json.dumps(settings, indent=2, ensure_ascii=False),  # JSON is YAML.
        "log4j2.properties": LOGGING,
    }
    for name, text in files.items():
        (config / name).write_text(text, encoding="utf-8")
        (config / name).chmod(0o644)
    for owned in (data, config, scratch):
        hand_over(owned)
    return config, scratch
