"""A sync of a few changes against the first sync, and what the realtime check costs a search."""

import time
import zlib
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import harness
import numpy as np
from opensearchpy.helpers import bulk
from synthetic import Space, Vectors

from rag_opensearch import Chunking, Document, SourceFields, read_documents
from rag_opensearch.ingest.chunking import Embedder
from rag_opensearch.operations.sync import Sync, SyncReport
from rag_opensearch.store import Cluster, Store
from rag_opensearch.store.search import SearchBy, search

NAME, SOURCE = "benchmark-sync", "benchmark-sync-source"
FIELDS = SourceFields(SOURCE, text="body", title="title", allow_groups="acl.groups")
DIMENSION = 64
CANDIDATES = 20


class FreeEncoder(Space):
    """It takes no time, which shortens the first sync and so makes the ratio harder to meet."""

    def encode_passages(self, passages: Sequence[tuple[str, str]], /) -> Vectors:
        return self.queries(len(passages), zlib.crc32(repr(passages).encode()))


def row(document: Document, group: str = "staff") -> dict[str, object]:
    fields = {"title": document.title, "body": document.text, "acl": {"groups": [group]}}
    return {"_index": SOURCE, "_id": document.id, "_source": fields}


def changes(documents: Sequence[Document]) -> list[dict[str, object]]:
    """A quarter each of inserts, edits, ACL changes and deletes."""
    return [
        *({**row(each), "_id": f"{each.id} again"} for each in documents[::4]),
        *(row(replace(each, text=f"{each.text} Edited.")) for each in documents[1::4]),
        *(row(each, "legal") for each in documents[2::4]),
        *({"_op_type": "delete", "_index": SOURCE, "_id": each.id} for each in documents[3::4]),
    ]


def timed_sync(store: Store, tools: Embedder) -> tuple[float, SyncReport]:
    """A new `Sync` remembers nothing, as a new process would not."""
    began = time.perf_counter()
    report = Sync(store, lambda _: tools).once()
    return time.perf_counter() - began, report


def measure_sync(
    store: Store, tools: Embedder, documents: list[Document], options: Namespace
) -> None:
    first, report = timed_sync(store, tools)
    if report.written != len(documents):
        raise SystemExit(f"The first sync stored {report.written} of {len(documents)}.")
    order = np.random.default_rng(0).permutation(len(documents))
    seconds: dict[int, list[float]] = {options.changes: [], 0: []}
    for chosen in np.split(order[: options.rounds * options.changes], options.rounds):
        bulk(store.cluster.client, changes([documents[n] for n in chosen]))
        for count, times in seconds.items():
            took, report = timed_sync(store, tools)
            if report.written + report.acl_changed + report.deleted != count:
                raise SystemExit(f"A sync did not find the {count} changes: {report}")
            times.append(took)
    print(f"First sync of {len(documents):,} documents: {first:.1f} s")
    harness.table(
        ["Changes", "Syncs", "Median seconds", "Of the first sync", "The slowest"],
        [
            [
                count,
                len(t),
                f"{np.median(t):.2f}",
                f"{np.median(t) / first:.2%}",
                f"{max(t) / first:.2%}",
            ]
            for count, t in seconds.items()
        ],
    )


def measure_check(store: Store, encoder: FreeEncoder, questions: Sequence[str]) -> None:
    attached = store.require()
    layouts = {"checked": attached, "unchecked": replace(attached, source=None)}
    methods = {
        name: lambda case, layout=layout: search(
            store.cluster, layout, harness.READER, SearchBy(*case), CANDIDATES, []
        )
        for name, layout in layouts.items()
    }
    cases = list(zip(encoder.queries(len(questions), 0).tolist(), questions, strict=True))
    found, seconds = harness.interleaved(methods, cases)
    if found["checked"] != found["unchecked"]:
        raise SystemExit("The check changed the hits of an index that is in step.")
    harness.table(
        ["Hybrid searches", "Mean ms, checked", "Unchecked", "Ratio"],
        [
            [
                len(cases),
                *(f"{1000 * np.mean(seconds[name]):.1f}" for name in methods),
                harness.ratio(seconds["checked"], seconds["unchecked"]),
            ]
        ],
    )


def main() -> None:
    options = harness.arguments(__doc__, documents=100_000, changes=100, rounds=10, questions=200)
    file = options.data / "wikipedia" / "passages.jsonl.gz"
    documents = list(islice(read_documents([file], harness.STAFF_ONLY), options.documents))
    cluster, encoder = Cluster(options.url), FreeEncoder(DIMENSION)
    store, indices = Store(cluster, NAME), cluster.client.indices
    try:
        indices.create(index=SOURCE, body={"settings": {"number_of_shards": 2}})
        bulk(cluster.client, map(row, documents), chunk_size=2000)
        store.create(encoder.identity, Chunking(), None, FIELDS)
        measure_sync(store, Embedder(encoder, lambda _, text: [(0, len(text))]), documents, options)
        measure_check(store, encoder, [question.text for question in harness.questions(options)])
    finally:
        store.drop()
        indices.delete(index=SOURCE, ignore_unavailable=True)


if __name__ == "__main__":
    main()
