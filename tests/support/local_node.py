"""Folders and processes for the local node's tests."""

import json
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

SECRET = "the-plugin's-secret-of-32-characters"
START = """
import json, sys
from rag_opensearch.local import LocalNode, PluginLink
link = PluginLink(*sys.argv[3:]) if sys.argv[3:] else None
status = LocalNode(sys.argv[1], port=int(sys.argv[2])).start(plugin=link)
print(json.dumps({"url": status.url, "pid": status.pid, "modules": list(sys.modules)}))
"""


@contextmanager
def reachable_folder():
    """Unlike tmp_path, one that `nobody` can enter."""
    with tempfile.TemporaryDirectory(prefix="rag-opensearch-test-") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def hangs_up(cluster, key=b""):
    """Whether the transport port closes on a ping, which OpenSearch itself would send back."""
    (info,) = cluster.client.nodes.info()["nodes"].values()
    host, _, port = info["transport"]["publish_address"].rpartition(":")
    with socket.create_connection((host, port), timeout=60) as peer, suppress(ConnectionError):
        peer.sendall(key + (b"ES" + struct.pack(">i", -1)) * 10)
        return not peer.recv(1)
    return True


def printed(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)
