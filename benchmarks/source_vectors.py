"""`attach --vector-field` against a plain `_reindex` into a k-NN index with the same settings.

The texts are Wikipedia's and the vectors synthetic. Each is timed until it can be searched.
"""

import time
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from opensearchpy.helpers import bulk

from benchmarks.support.harness import DATA, Run, log, ratio, saved_whole, table
from benchmarks.support.synthetic import Space, Vectors
from rag_opensearch import Rag, SourceFields
from rag_opensearch.models import Encoder
from rag_opensearch.store import Cluster
from rag_opensearch.store.layout import definition
from rag_opensearch.types import Document

ARGUMENTS = DATA | {"--documents": 100_000, "--dimension": 384, "--rounds": 1}
NAME, SOURCE, COPY = (f"benchmark-vectors{end}" for end in ("", "-source", "-copy"))
FIELDS = SourceFields(SOURCE, text="body", title="title", vector="vector", allow_groups="groups")
PROPERTIES = {
    "title": {"type": "text", "analyzer": "english"},
    "body": {"type": "text", "analyzer": "english"},
    "groups": {"type": "keyword"},
}


class Seeded(Encoder):
    """Gives a text the same clustered vector each time. It cuts by the default tokenizer."""

    name = "seeded"

    def __init__(self, dimension: int) -> None:
        self.dimension, self._space = dimension, Space(dimension)
        self.encoded = 0

    def encode_questions(self, questions: Sequence[str]) -> Vectors:
        return np.vstack([self._space.queries(1, zlib.crc32(q.encode())) for q in questions])

    def encode_passages(self, passages: Sequence[tuple[str, str]]) -> Vectors:
        self.encoded += len(passages)
        return self.encode_questions([text for _title, text in passages])


def rows(documents: Iterator[Document], encoder: Seeded) -> Iterator[dict[str, object]]:
    for each in documents:
        vector = encoder.encode_questions([each.text])[0].astype(float).round(8).tolist()
        body = {"title": each.title, "body": each.text, "groups": ["staff"], "vector": vector}
        yield {"_index": SOURCE, "_id": each.id, "_source": body}


def attach(run: Run, cluster: Cluster, encoder: Seeded) -> tuple[float, int]:
    with Rag(NAME, url=run.url, encoder=encoder) as rag:
        try:
            began = time.perf_counter()
            report = rag.attach(FIELDS)
            return time.perf_counter() - began, report.written - report.without_vector
        finally:
            rag.drop()


def copy(run: Run, cluster: Cluster, encoder: Seeded) -> tuple[float, int]:
    passages, client = definition("passages"), cluster.client
    vector = passages["mappings"]["properties"]["vector"] | {"dimension": encoder.dimension}
    settings = {key: each for key, each in passages["settings"].items() if key != "analysis"}
    body = {"settings": settings, "mappings": {"properties": PROPERTIES | {"vector": vector}}}
    try:
        began = time.perf_counter()
        client.indices.create(index=COPY, body=body)
        job = {"source": {"index": SOURCE}, "dest": {"index": COPY}}
        # As a task, since the direct reply to so long a copy does not reach Python's client.
        task = client.reindex(body=job, refresh=True, wait_for_completion=False)["task"]
        while not (state := client.tasks.get(task_id=task))["completed"]:
            time.sleep(0.2)
        return time.perf_counter() - began, state["response"]["created"]
    finally:
        client.indices.delete(index=COPY, ignore_unavailable=True)


@saved_whole
def main(run: Run) -> None:
    options, cluster = run.options, Cluster(run.url)
    encoder, indices = Seeded(options.dimension), cluster.client.indices
    seconds: dict[str, list[float]] = {"attach": [], "copy": []}
    # Both read only `_source`, so the source needs no graph.
    mappings = {"properties": PROPERTIES | {"vector": {"type": "object", "enabled": False}}}
    try:
        indices.create(index=SOURCE, body={"mappings": mappings})
        documents = islice(run.documents("wikipedia"), options.documents)
        count, _ = bulk(cluster.client, rows(documents, encoder), chunk_size=1000)
        indices.refresh(index=SOURCE)
        for turn in range(options.rounds):
            for method in (attach, copy)[:: -1 if turn % 2 else 1]:
                took, stored = method(run, cluster, encoder)
                if stored != count:
                    raise SystemExit(f"{method.__name__} stored {stored} vectors of {count}.")
                seconds[method.__name__].append(took)
                log(f"{method.__name__}: {took:.1f} s")
    finally:
        indices.delete(index=SOURCE, ignore_unavailable=True)
    means = (f"{np.mean(each):.1f}" for each in seconds.values())
    table(
        ["Documents", "Dimensions", "Encoded", "Seconds to attach", "To `_reindex`", "Ratio"],
        [
            [
                count,
                options.dimension,
                encoder.encoded // options.rounds,
                *means,
                ratio(*seconds.values()),
            ]
        ],
    )
