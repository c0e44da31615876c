"""Throw-away local nodes that form one cluster on loopback."""

import os
import socket
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil

from rag_opensearch.local import LocalNode
from rag_opensearch.local.folders import hand_over
from rag_opensearch.store import Cluster

# A short-lived node spends most of its time on starting, which these options shorten.
SMALL_JVM = {
    "RAG_OPENSEARCH_HEAP": "512m",
    "RAG_OPENSEARCH_JAVA_OPTS": (
        "-XX:TieredStopAtLevel=1 -XX:-UseG1GC -XX:+UseSerialGC "
        "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
    ),
}


class Nodes:
    """Each may be the cluster manager and hold data. `repository` is in their `path.repo`."""

    def __init__(self, folder: Path, count: int) -> None:
        self.names = [f"node-{number}" for number in range(count)]
        self.repository = folder / "snapshots"
        self.repository.mkdir()
        hand_over(self.repository)
        ports = _free_ports(2 * count)
        self._transport_ports = dict(zip(self.names, ports[:count], strict=True))
        self._nodes = {
            name: LocalNode(folder / name, port)
            for name, port in zip(self.names, ports[count:], strict=True)
        }
        self._urls: dict[str, str] = {}
        self._processes: dict[str, psutil.Process] = {}
        self._settings = {
            "cluster.name": f"faults-{uuid.uuid4().hex}",
            "discovery.type": "zen",
            "discovery.seed_hosts": [f"127.0.0.1:{port}" for port in ports[:count]],
            "cluster.initial_cluster_manager_nodes": self.names,
            "path.repo": [self.repository],
            # Otherwise a node would lift the disk block that a trial sets.
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }

    def url(self, first: str | None = None) -> str:
        """All the nodes, dead or alive. A client talks to the first until that fails."""
        return ",".join(self._urls[name] for name in sorted(self.names, key=lambda n: n != first))

    def start(self) -> None:
        """Start those that are not running, and wait until every shard has all its copies."""
        # Together, as none is ready before they have elected a manager.
        with patch.dict(os.environ, SMALL_JVM), ThreadPoolExecutor(len(self.names)) as pool:
            list(pool.map(self._start, self.names))
        self.wait_for_green()

    def _start(self, name: str) -> None:
        own = {"node.name": name, "transport.port": self._transport_ports[name]}
        status = self._nodes[name].start(settings=self._settings | own)
        self._urls[name], self._processes[name] = status.url, psutil.Process(status.pid)

    def wait_for_green(self) -> None:
        with closing(Cluster(self.url())) as cluster:
            cluster.client.cluster.health(
                wait_for_status="green",
                wait_for_nodes=str(len(self.names)),
                wait_for_no_relocating_shards=True,
                params={"timeout": "180s", "request_timeout": 200},
            )

    def kill(self, name: str) -> None:
        self._processes[name].kill()

    def stop(self) -> None:
        for node in self._nodes.values():
            if pid := node.status().pid:
                psutil.Process(pid).kill()
            node.stop()

    def manager(self) -> str:
        with closing(Cluster(self.url())) as cluster:
            return cluster.client.cat.cluster_manager(format="json")[0]["node"]

    def primaries(self, pattern: str) -> list[str]:
        """The holder of each primary shard of these indices."""
        with closing(Cluster(self.url())) as cluster:
            shards = cluster.client.cat.shards(index=pattern, format="json")
        return [shard["node"].split()[0] for shard in shards if shard["prirep"] == "p"]


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def local_cluster(count: int = 3) -> Iterator[Nodes]:
    with tempfile.TemporaryDirectory(prefix="rag-opensearch-faults-") as folder:
        # Under root the nodes run as `nobody`.
        Path(folder).chmod(0o755)
        nodes = Nodes(Path(folder).resolve(), count)
        try:
            nodes.start()
            yield nodes
        finally:
            nodes.stop()
