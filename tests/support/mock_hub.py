"""A Hugging Face Hub on this machine that serves the pinned checkpoints, and can misbehave."""

import threading
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue

from rag_opensearch.models import hub

SENT_BEFORE_A_FAULT = 25_000_000


@cache
def snapshot(name):
    return hub.checkpoint(name, print)


class Handler(BaseHTTPRequestHandler):
    """The server's `fault` is what happens to weights: `cut`, `stall`, `damage` or `no ranges`."""

    def parse_request(self):
        is_parsed = super().parse_request()
        if is_parsed and self.path[1:].partition("/resolve/")[0] not in hub.REVISIONS:
            self.send_error(404)
            return False
        return is_parsed

    def do_HEAD(self):
        self.begin(0)

    def do_GET(self):
        fault = self.server.fault if self.path.endswith(".safetensors") else None
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        file = self.begin(start := 0 if fault == "no ranges" else start)
        if self.path.endswith(".safetensors"):
            self.server.starts.append(start)
        with suppress(ConnectionError), file.open("rb") as source:
            source.seek(start)
            left = max(SENT_BEFORE_A_FAULT - start, 0)
            body = source.read(left if fault in ("cut", "stall") else -1)
            self.wfile.write(body[:-4] + b"oops" if fault == "damage" else body)
        if fault == "stall":
            self.server.stalled.put(self.path[1:].partition("/resolve/")[0])
            self.server.ended.wait()

    def begin(self, start):
        name, _, rest = self.path[1:].partition("/resolve/")
        self.server.asked.add(name)
        file = snapshot(name) / rest.partition("/")[2]
        self.send_response(206 if start else 200)
        self.send_header("X-Repo-Commit", snapshot(name).name)
        self.send_header("ETag", f'"{file.resolve().name}"')
        self.send_header("Content-Length", str(file.stat().st_size - start))
        self.end_headers()
        return file

    def log_message(self, *_arguments):
        pass


@contextmanager
def mock_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.fault, server.asked, server.starts = None, set(), []
        server.stalled, server.ended = SimpleQueue(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.ended.set()
            server.shutdown()
