"""Sync and reindex with toy encoders, on a cluster whose requests a test can disturb."""

import re

from opensearchpy import helpers

from rag_opensearch.ingest.chunking import Embedder
from rag_opensearch.ingest.pipeline import Ingestion
from rag_opensearch.operations import reindex
from rag_opensearch.operations.sync import Sync, lag
from rag_opensearch.settings import Chunking, IndexSettings, SourceFields
from tests.support.store import HashEncoder, Site, split_lines

BY_LINE, BY_PAIR = Chunking(), Chunking(size=512)


def split_pairs(title, text):
    return [match.span() for match in re.finditer(r"\S[^\n]*(\s+\S[^\n]*)?", text)]


class Corpus(Site):
    """It reads and writes with whichever toy encoder the index has."""

    def __init__(self, url, name):
        super().__init__(url, name)
        self.encoders = {"hash": self.encoder, "wide": HashEncoder("wide", 24)}

    def another(self, name=None):
        return type(self)(self.url, name or self.name)

    def embedder(self, layout):
        split = split_lines if layout.chunking == BY_LINE else split_pairs
        return Embedder(self.encoders[layout.encoder.name], split)

    def encoded(self):
        """The texts encoded since this was last called."""
        calls = [call for encoder in self.encoders.values() for call in encoder.calls]
        for encoder in self.encoders.values():
            encoder.calls.clear()
        return sorted(text for call in calls for _, text in call)

    def ingest(self, *documents):
        return Ingestion(self.cluster, self.store.require(), self.embedder).store(documents)

    def search(self, *arguments, **options):
        self.encoder = self.encoders[self.store.require().encoder.name]
        return super().search(*arguments, **options)

    def reindex(self, encoder="wide", chunking=BY_LINE, settings=None, **options):
        spec = reindex.IndexSpec(
            self.encoders[encoder].identity, chunking, settings or IndexSettings()
        )
        return reindex.reindex(self.store, spec, self.embedder, **options)

    def rollback(self):
        return reindex.rollback(self.store, self.embedder)

    def all_texts(self):
        """Those of every passages index, whatever the records say."""
        every = f"{self.name}~passages~*"
        self.client.indices.refresh(index=every)
        hits = self.client.search(index=every, body={"size": 5000})["hits"]["hits"]
        return sorted(hit["_source"]["text"] for hit in hits)


class Attached(Corpus):
    def __init__(self, url, name):
        super().__init__(url, name)
        self.source = f"{name}-source"

    def create_source(self, index=None, shards=2, **body):
        # Without a timed refresh, only a realtime read or our own refresh sees a change.
        settings = {"number_of_shards": shards, "number_of_replicas": 0, "refresh_interval": -1}
        self.client.indices.create(index=index or self.source, body={"settings": settings, **body})
        return self

    def attach(self, **fields):
        usual = {"text": "body", "allow_groups": "acl.groups", "deny_users": "acl.banned"}
        source = SourceFields(self.source, **(usual | fields))
        self.store.create(self.encoder.identity, BY_LINE, None, source)
        return self

    def put(self, id, body="leave", groups=("hr",), banned=(), index=None, routing=None, **more):
        document = {"body": body, "acl": {"groups": groups, "banned": banned}, **more}
        self.client.index(index=index or self.source, id=id, body=document, routing=routing)

    def put_many(self, ids, groups=("hr",)):
        rows = ({"_id": id, "body": f"leave {id}", "acl": {"groups": groups}} for id in ids)
        helpers.bulk(self.client, rows, index=self.source)

    def remove(self, id, index=None, routing=None):
        self.client.delete(index=index or self.source, id=id, routing=routing)

    def sync(self, part=None, **options):
        return Sync(self.store, self.embedder, part).once(**options)

    def lag(self):
        return lag(self.cluster, self.store.require())


def counts(report):
    return report.written, report.acl_changed, report.deleted
