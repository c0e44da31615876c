"""A node with the plugin, spoken to as `curl` would."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

from urllib3.util import make_headers, parse_url

from rag_opensearch.store.layout import definition

SECRET = "the-secret-of-the-plugin-tests-0123456789"
TIMEOUT_SECONDS, THREADS, QUEUE = 10, 4, 2
QUESTION = "How long is parental leave?"


class Node:
    def __init__(self, url, log):
        self.url = url
        self.log = log

    def send(self, method, path, body=None, **params):
        """The status and the reply. A list is sent as JSON Lines."""
        rows = [] if body is None else body if isinstance(body, list) else [body]
        raw = "".join(json.dumps(row) + "\n" for row in rows)
        node = parse_url(self.url)
        headers = {"Content-Type": "application/json"} | make_headers(basic_auth=node.auth)
        with closing(HTTPConnection(node.netloc, timeout=60)) as connection:
            connection.request(method, f"/{path}?{urlencode(params)}", raw, headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    def call(self, method, path, body=None, **params):
        status, reply = self.send(method, path, body, **params)
        assert status == 200, reply
        return reply

    def create(self, index, documents, **definition):
        self.call("PUT", index, definition)
        rows = [row for name, doc in documents.items() for row in ({"index": {"_id": name}}, doc)]
        assert not self.call("POST", f"{index}/_bulk", rows, refresh="true")["errors"]
        return index

    def create_passages(self, name, vectors, fingerprint="plane", **more):
        """An index with our mapping, of (doc_id, vector) pairs in two dimensions."""
        body = definition("passages")
        body["mappings"]["properties"]["vector"]["dimension"] = 2
        encoder = {"fingerprint": fingerprint, "dimension": 2}
        body["mappings"]["_meta"] = {"rag_opensearch": {"format": 1, "encoder": encoder}}
        documents = {
            str(n): {"doc_id": doc_id, "text": "Parental leave.", "vector": vector}
            for n, (doc_id, vector) in enumerate(vectors)
        }
        return self.create(name, documents, **body, **more)

    def ask(self, index, body=None, params=None, **rag):
        params = {"search_pipeline": "rag"} | (params or {})
        return self.call("POST", f"{index}/_search", asking(body, **rag), **params)


def asking(body=None, **rag):
    return {**(body or {}), "ext": {"rag": {"question": QUESTION} | rag}}


def only(*ids, **body):
    return {"query": {"ids": {"values": ids}}, **body}


def hits(reply):
    return reply["hits"]["hits"]


def fields(hit):
    """The values by field of a hit that the service was sent."""
    return {each["field"]: each["values"] for each in hit["fields"]}
