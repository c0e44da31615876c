"""What the test nodes take for the service: it records each call, and replies as it is told."""

import json
import queue
import socket
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PATIENCE = 60
ANSWER = {"text": "stand-in", "abstained": False, "confidence": 0.1, "citations": []}
ENCODE_PATH, ANSWER_PATH = "/v1/plugin/encode", "/v1/plugin/answer"


@dataclass
class Call:
    path: str
    headers: dict
    raw: bytes
    client_port: int
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def body(self):
        return json.loads(self.raw)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.call = Call(self.path, dict(self.headers), raw, self.client_address[1])
        stand_in = self.server.stand_in
        stand_in.connections.add(self.connection)
        stand_in.calls.append(self.call)
        stand_in.arrivals.put(self.call)
        try:
            (stand_in.encode if self.path == ENCODE_PATH else stand_in.answer)(self)
        except OSError:
            self.call.hung_up.set()
            self.close_connection = True

    def send(self, status, body, **headers):
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(raw)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(raw)

    def pause(self, seconds):
        """Wait, unless the node closes the connection first."""
        self.connection.settimeout(seconds)
        with suppress(TimeoutError):
            if not self.connection.recv(1):
                raise ConnectionError
        self.connection.settimeout(None)

    def log_message(self, *arguments):
        pass


def reply(status, body, **headers):
    return lambda handler: handler.send(status, body, **headers)


def refuse(status, message):
    return reply(status, {"error": {"type": "refused", "message": message}})


def send_and_close(raw):
    def behave(handler):
        handler.wfile.write(raw)
        handler.close_connection = True

    return behave


def endless(start, piece, pause=0.0):
    def behave(handler):
        handler.wfile.write(start)
        while True:
            handler.wfile.write(piece)
            if pause:
                handler.pause(pause)

    return behave


def after(seconds, behaviour):
    def behave(handler):
        handler.pause(seconds)
        behaviour(handler)

    return behave


def forward(url):
    def behave(handler):
        call = handler.call
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)) as service:
            headers = {name: call.headers[name] for name in ("Authorization", "Content-Type")}
            service.request("POST", call.path, call.raw, headers)
            response = service.getresponse()
            handler.send(response.status, response.read())

    return behave


class Server(ThreadingHTTPServer):
    allow_reuse_port = True
    request_queue_size = 64


class StandIn:
    def __init__(self):
        # Never listens. It keeps the port ours while the server is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._reservation.getsockname()[1]}"
        self.connections = set()
        self.reset()
        self._start()

    def reset(self):
        self.calls = []
        self.arrivals = queue.SimpleQueue()
        self.answer = reply(200, ANSWER)
        self.encode = refuse(500, "No test expected this call.")

    @property
    def paths(self):
        return [call.path for call in self.calls]

    @property
    def hits(self):
        """What the last call was sent."""
        return self.calls[-1].body["hits"]

    @contextmanager
    def down(self):
        self._stop()
        try:
            yield
        finally:
            self._start()

    def close(self):
        self._stop()
        self._reservation.close()

    def _start(self):
        self._server = Server(self._reservation.getsockname(), Handler)
        self._server.stand_in = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def _stop(self):
        self._server.shutdown()
        while self.connections:
            with suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)
        self._server.server_close()
