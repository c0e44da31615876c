"""One real node with the plugin, for all these tests. Each start takes many seconds."""

import os
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rag_opensearch.local import LocalNode, folders, install
from rag_opensearch.store.cluster import Cluster
from tests.support.local_node import SECRET, START, printed, python, reachable_folder


class Stranger(BaseHTTPRequestHandler):
    """Claims to be a healthy cluster, and notes the calls that the plugin makes to it."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"cluster_name": "another", "status": "green"}')

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.path, self.headers["Authorization"]))
        self.send_error(503)


@pytest.fixture
def folder():
    with reachable_folder() as path:
        yield path


@pytest.fixture(scope="package")
def installation():
    return install.ensure_installed(folders.default_folders()[1], print)


@pytest.fixture(scope="package")
def stranger():
    with ThreadingHTTPServer(("127.0.0.1", 0), Stranger) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="package")
def stranger_port(stranger):
    return stranger.server_port


@pytest.fixture(scope="package")
def raced(installation, stranger_port):
    """A node that two processes started at once, in awkward conditions, and what each printed."""
    with reachable_folder() as parent:
        node = LocalNode(parent / "new folder" / "nœud")
        arguments = node.folder, stranger_port, f"http://127.0.0.1:{stranger_port}", SECRET
        environment = os.environ | {"A_SECRET": "hunter2"}
        starts = [python(START, *arguments, umask=0o077, env=environment) for _ in range(2)]
        try:
            yield node, [printed(start) for start in starts]
        finally:
            node.stop()


@pytest.fixture
def node(raced):
    return raced[0]


@pytest.fixture
def cluster(node):
    with closing(Cluster(node.status().url)) as cluster:
        yield cluster
