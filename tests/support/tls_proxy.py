"""A loopback server that stands where a secured cluster's front door would."""

import hashlib
import hmac
import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

from urllib3.util import make_headers, parse_url


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        reply = self.server.respond(self)
        if reply is None:
            self.close_connection = True
            return
        status, content_type, body = reply
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_request

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """Clients here hang up and fail handshakes on purpose."""


@contextmanager
def serving(respond, tls=None):
    """`respond(request)` gives a status, a content type and a body, or None to hang up."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.respond = respond
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(request, upstream, prefix=""):
    node = parse_url(upstream)
    with closing(HTTPConnection(node.netloc)) as connection:
        headers = {"content-type": request.headers.get("content-type", "application/json")}
        headers |= make_headers(basic_auth=node.auth)
        connection.request(request.command, request.path[len(prefix) :], request.body, headers)
        reply = connection.getresponse()
        return reply.status, reply.getheader("content-type"), reply.read()


def has_valid_signature(request, key_id, secret, region):
    """AWS Signature Version 4, worked out without botocore from what arrived."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(.+?)/(.+), SignedHeaders=(.+), Signature=(.+)"
    found = re.fullmatch(pattern, request.headers.get("authorization", ""))
    if not found:
        return False
    names = found[3].split(";")
    target = urlsplit(request.path)
    pairs = sorted(parse_qsl(target.query, keep_blank_values=True))
    canonical = [
        request.command,
        quote(target.path),
        "&".join(f"{quote(key, safe='')}={quote(value, safe='')}" for key, value in pairs),
        "".join(f"{name}:{request.headers[name]}\n" for name in names),
        found[3],
        hashlib.sha256(request.body).hexdigest(),
    ]
    moment = request.headers["x-amz-date"]
    scope = [moment[:8], region, "es", "aws4_request"]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    signature = f"AWS4{secret}".encode()
    for part in [*scope, "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), digest])]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    return "host" in names and (found[1], found[4]) == (key_id, signature.hex())
