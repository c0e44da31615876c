"""Credentials, and a client that speaks as any of them."""

import json
import socket
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from prometheus_client.parser import text_string_to_metric_families

from rag_opensearch.server import ServiceSettings
from tests.support.serving import running

API_KEY, WRITE_KEY, PLUGIN_SECRET = ("r" * 32, "w" * 32, "p" * 32)
ISSUER, AUDIENCE = "https://issuer.test", "rag"
SIGNING_KEY = rsa.generate_private_key(65537, 2048)
PUBLIC_PEM = SIGNING_KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
LEAVE = "How long is parental leave?"
BONUS = "How large is the signing bonus for a senior engineer?"


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def token(key=SIGNING_KEY, algorithm="RS256", kid=None, **claims):
    """A claim that is None is left out."""
    usual = {"iss": ISSUER, "aud": AUDIENCE, "exp": time.time() + 3600, "sub": "intern"}
    given = {name: value for name, value in (usual | claims).items() if value is not None}
    return bearer(jwt.encode(given, key, algorithm, headers={"kid": kid} if kid else None))


def back_end(user, *groups, **more):
    named = json.dumps({"user": user, "groups": groups, **more})
    return bearer(API_KEY) | {"X-Rag-Principal": named}


INTERN, RECRUITER = token(groups=["staff"]), token(sub="recruiter", groups=["staff", "hr"])
WRITER, PLUGIN = bearer(WRITE_KEY), bearer(PLUGIN_SECRET)


def settings(**changes):
    usual = {
        "api_key": API_KEY,
        "write_key": WRITE_KEY,
        "plugin_secret": PLUGIN_SECRET,
        "jwt_key": PUBLIC_PEM.decode(),
        "jwt_issuer": ISSUER,
        "jwt_audience": AUDIENCE,
    }
    return ServiceSettings(**usual | changes)


@dataclass
class Api:
    client: httpx.Client
    audit_log: Path

    def post(self, path, headers, status=200, **body):
        # Not `json=`, which cannot send broken Unicode.
        headers = {"Content-Type": "application/json", **headers}
        return checked(self.client.post(path, headers=headers, content=json.dumps(body)), status)

    def get(self, path, headers=None, status=200):
        return checked(self.client.get(path, headers=headers), status)

    def found(self, headers, question=BONUS, **body):
        reply = self.post("/v1/search", headers, question=question, retrieval="dense", **body)
        return {hit["doc_id"] for hit in reply["hits"]}

    def audit(self):
        return [json.loads(line) for line in self.audit_log.read_text().splitlines()]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value
            for s in samples
            if s.name == f"rag_opensearch_{name}" and labels.items() <= s.labels.items()
        )


def checked(reply, status):
    """The body, or of a failure its message."""
    assert reply.status_code == status, reply.text
    return reply.json() if status < 300 else reply.json()["error"]["message"]


def events(text):
    blocks = (dict(line.split(": ", 1) for line in b.split("\n")) for b in text.split("\n\n") if b)
    return [(block["event"], json.loads(block["data"])) for block in blocks]


@contextmanager
def serving(rag, folder, demo=None, **changes):
    log = folder / "audit.jsonl"
    with (
        running(rag, settings(audit_log=log, **changes), demo) as url,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        yield Api(client, log)


@contextmanager
def impatient_client(api, path, headers=INTERN, **body):
    """Sends a request, and hangs up at the end of the block."""
    body = json.dumps({"question": LEAVE} | body)
    headers = headers | {
        "Host": "x",
        "Content-Type": "application/json",
        "Content-Length": len(body),
    }
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    with socket.create_connection(("127.0.0.1", api.client.base_url.port)) as connection:
        connection.sendall("\r\n".join([*lines, "", body]).encode())
        yield


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
