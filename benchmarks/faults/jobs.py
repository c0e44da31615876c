"""The jobs that the trials disturb."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

from benchmarks.faults.corpus import Corpus, changed, original
from rag_opensearch import Document, Rag, RagError
from rag_opensearch.settings import Chunking, Connection, IndexSettings, SourceFields
from rag_opensearch.store import Cluster

Kind = Literal["ingest", "attach", "sync", "reindex"]
KINDS = get_args(Kind)

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CHUNKING, OTHER_CHUNKING = Chunking("words", 8), Chunking("words", 12)
INGEST_CALLS = 3
MOST_RUNS = 30


@dataclass(frozen=True)
class Job:
    kind: Kind
    name: str
    size: int
    shards: int = 1
    replicas: int = 0

    @property
    def attached(self) -> bool:
        return self.kind in ("attach", "sync")

    @property
    def source(self) -> str:
        return f"{self.name}-source"

    @property
    def expected(self) -> Corpus:
        """What the index must hold once the job is done."""
        if self.kind == "reindex":
            return original(self.size)
        return changed(self.size) if self.attached else original(self.size) | changed(self.size)

    @property
    def expected_chunking(self) -> Chunking:
        return OTHER_CHUNKING if self.kind == "reindex" else CHUNKING

    def open(self, url: str, timeout: float = 60, **options: Any) -> Rag:
        # In int8 a vector depends a little on its batch, which would blur comparisons.
        options = {"encoder": ENCODER, "precision": "fp32", "threads": 1} | options
        return Rag(self.name, url=url, connection=Connection(timeout=timeout), **options)

    def builder(self, url: str, timeout: float = 60) -> Rag:
        settings = IndexSettings(shards=self.shards, replicas=self.replicas)
        return self.open(url, timeout, chunking=CHUNKING, index_settings=settings)

    def runner(self, url: str, timeout: float = 60) -> Rag:
        return self.builder(url, timeout) if self.kind == "attach" else self.open(url, timeout)

    def prepare(self, url: str, extra: Iterable[Document] = ()) -> None:
        """Bring the cluster to where the job begins. `extra` documents are left alone by it."""
        before, after = original(self.size), changed(self.size)
        with self.builder(url) as rag, closing(Cluster(url)) as cluster:
            if not self.attached:
                rag.ingest([*before.values(), *extra])
                return
            settings = {"number_of_shards": self.shards, "number_of_replicas": self.replicas}
            cluster.client.indices.create(index=self.source, body={"settings": settings})
            self.write_source(cluster, [*before.values(), *extra])
            if self.kind == "sync":
                self._attach(rag)
            edited = [each for each in after.values() if each != before.get(each.id)]
            self.write_source(cluster, edited, deleted=sorted(before.keys() - after.keys()))

    def write_source(
        self, cluster: Cluster, documents: Iterable[Document], deleted: Iterable[str] = ()
    ) -> None:
        lines: list[dict[str, Any]] = [{"delete": {"_id": doc_id}} for doc_id in deleted]
        for each in documents:
            lines += [{"index": {"_id": each.id}}, {"body": each.text, "allow": each.acl.allow}]
        with cluster.translating("write to the source"):
            if cluster.client.bulk(body=lines, index=self.source)["errors"]:
                raise RagError("Could not write to the source.")

    def calls(self, rag: Rag) -> list[Callable[[], object]]:
        """Each is acknowledged when it returns. Ingest has several, so that some come early."""
        if self.kind == "ingest":
            documents = list(changed(self.size).values())
            return [partial(rag.ingest, documents[n::INGEST_CALLS]) for n in range(INGEST_CALLS)]
        if self.kind == "reindex":
            return [partial(rag.reindex, chunking=OTHER_CHUNKING, force=True)]
        return [partial(self._attach, rag) if self.kind == "attach" else rag.sync]

    def finish(self, rag: Rag, on_report: Callable[[RagError], object]) -> None:
        """Run again what fails, and never what was acknowledged: that would heal a loss."""
        for call in self.calls(rag):
            until_acknowledged(call, on_report)

    def _attach(self, rag: Rag) -> None:
        rag.attach(SourceFields(self.source, text=["body"], allow=["allow"]))


def until_acknowledged(call: Callable[[], object], on_report: Callable[[RagError], object]) -> None:
    for _ in range(MOST_RUNS - 1):
        try:
            call()
        except RagError as error:
            on_report(error)
        else:
            return
    call()


@contextmanager
def scratch_job(
    url: str, kind: Kind, size: int, shards: int = 1, replicas: int = 0
) -> Iterator[Job]:
    """A job under a new name, whose indices are deleted afterwards."""
    job = Job(kind, f"faults-{uuid.uuid4().hex[:12]}", size, shards, replicas)
    try:
        yield job
    finally:
        with closing(Cluster(url)) as cluster:
            cluster.client.indices.delete(index=f"{job.name}*")


def run_job(url: str, kind: Kind, name: str, size: int | str) -> None:
    """Run a job once. A process that is to be killed gets these arguments as text."""
    job = Job(kind, name, int(size))
    with job.runner(url) as rag:
        for call in job.calls(rag):
            call()
