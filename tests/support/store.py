"""A store with a toy encoder, and a cluster whose requests a test can watch and disturb."""

import json
import zlib
from dataclasses import dataclass

import numpy as np

from rag_opensearch.acl import UNRESTRICTED, Acl, Principal
from rag_opensearch.ingest.pipeline import Ingestion
from rag_opensearch.settings import Chunking
from rag_opensearch.store import Cluster, Store
from rag_opensearch.types import Document, EncoderIdentity

PUBLIC = Acl(public=True)
HR = Acl(allow=["group:hr"])
LEGAL = Acl(allow=["group:legal"])
ANN = Principal("ann", groups=["hr"])
BOB = Principal("bob", groups=["legal"])


class HashEncoder:
    """A bag of hashed words. A passage such as `= 1 2` is that vector."""

    def __init__(self, name="hash", dimension=16):
        self.identity = EncoderIdentity(name, f"{name}-print", dimension)
        self.calls = []

    def vector(self, text):
        vector = np.zeros(self.identity.dimension, np.float32)
        if text.startswith("="):
            numbers = [float(word) for word in text.split()[1:]]
            vector[: len(numbers)] = numbers
            return vector
        for word in text.split():
            vector += np.random.default_rng(zlib.crc32(word.encode())).normal(size=len(vector))
        return vector / max(np.linalg.norm(vector), 1e-9)

    def encode_passages(self, passages):
        self.calls.append(list(passages))
        return np.array([self.vector(text) for _, text in passages], np.float32)


def split_lines(title, text):
    spans, start = [], 0
    for line in text.split("\n"):
        spans.append((start, start + len(line)))
        start += len(line) + 1
    return spans


def doc(id, text="parental leave", acl=PUBLIC, **fields):
    return Document(id=id, text=text, acl=acl, **fields)


def lines(word, count):
    return "\n".join(f"leave {word} {n}" for n in range(count))


class Crash(BaseException):
    """Like a kill: no handler may tidy up after it."""


@dataclass
class Request:
    method: str
    url: str
    body: object

    @property
    def endpoint(self):
        return self.url.rsplit("/", 1)[-1]

    def is_bulk_to(self, kind):
        return self.endpoint == "_bulk" and f"~{kind}~" in self.url

    @property
    def lines(self):
        return [json.loads(line) for line in self.body.splitlines()]


class Site:
    """One client of one name. `hook(request, send)` stands between it and the cluster."""

    def __init__(self, url, name, encoder=None):
        self.url, self.name = url, name
        self.encoder = encoder or HashEncoder()
        self.cluster = Cluster(url)
        self.store = Store(self.cluster, name)
        self.requests = []
        self.hook = None
        transport = self.cluster.client.transport
        perform = transport.perform_request

        def intercept(method, url, params=None, body=None, **options):
            request = Request(method, url, body)
            self.requests.append(request.endpoint)

            def send(body=body):
                return perform(method, url, params=dict(params or {}), body=body, **options)

            return self.hook(request, send) if self.hook else send()

        transport.perform_request = intercept

    @property
    def client(self):
        return self.cluster.client

    def another(self, name=None, encoder=None):
        return Site(self.url, name or self.name, encoder)

    def create(self):
        self.store.create(self.encoder.identity, Chunking())
        return self

    def ingest(self, *documents, progress=None):
        return Ingestion.with_encoder(self.store, self.encoder, split_lines).store(
            documents, progress
        )

    def before(self, wanted, action):
        """Run `action` once, just before the first request that is `wanted`."""

        def hook(request, send):
            if wanted(request):
                self.hook = None
                action()
            return send()

        self.hook = hook

    def crash_before(self, wanted):
        def crash():
            raise Crash

        self.before(wanted, crash)

    def search(self, reader=UNRESTRICTED, question="parental leave", k=50, filter=None):
        vector = self.encoder.vector(question)
        return self.store.search(
            reader, encoder=self.encoder.identity, vector=vector, text=question, k=k, filter=filter
        )

    def hits(self, reader=UNRESTRICTED, filter=None):
        """All that the reader finds. Every text must hold "leave", so that both legs agree."""
        found = self.search(reader, "leave", 400, filter)
        dense, lexical = (
            sorted((hit.doc_id, hit.text) for hit in leg) for leg in (found.dense, found.lexical)
        )
        assert dense == lexical
        return dense

    def ids(self, reader=UNRESTRICTED, filter=None):
        return {doc_id for doc_id, _ in self.hits(reader, filter)}

    def texts(self, reader=UNRESTRICTED):
        return "\n".join(text for _, text in self.hits(reader))

    def stored(self):
        """The passages in the index, whatever their records say."""
        self.client.indices.refresh(index=self.name)
        reply = self.client.search(index=self.name, body={"size": 5000})
        return [hit["_source"] for hit in reply["hits"]["hits"]]

    def indices(self):
        return sorted(self.client.indices.get(index=f"{self.name}*"))
