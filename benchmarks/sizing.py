"""Disk and vector memory for each passage: Wikipedia's 100-word texts, with synthetic vectors."""

import gzip
import json
from collections import Counter
from itertools import islice

import numpy as np

from benchmarks.support.harness import ASKER, DATA, STAFF_ONLY, Run, log, table
from benchmarks.support.synthetic import K, Space, nearest, recall
from rag_opensearch import Connection
from rag_opensearch.settings import IndexSettings
from rag_opensearch.store import Cluster, Store
from rag_opensearch.store.layout import Cost, estimate_cost
from rag_opensearch.types import EncodedDocument

ARGUMENTS = DATA | {"--passages": 10_000, "--questions": 100}
PAPER_PASSAGES = 21_015_324
CASES = [(384, "none"), (768, "none"), (768, "scalar")]
# Lucene's files that a search walks: the graph, and the full or the quantised vectors.
WALKED = {"none": ("vex", "vec"), "scalar": ("vex", "veq")}


def measured(store: Store, quantisation: str, count: int) -> Cost:
    """Passages and records together, each merged into one segment."""
    client, indices = store.cluster.client, f"{store.name}~*"
    client.indices.forcemerge(index=indices, max_num_segments=1)
    client.indices.refresh(index=indices)
    stats = client.indices.stats(index=indices, metric="segments", include_segment_file_sizes=True)
    files = stats["_all"]["primaries"]["segments"]["file_sizes"]
    sizes = Counter({kind: file["size_in_bytes"] for kind, file in files.items()})
    log(f"Bytes a passage: { {kind: size // count for kind, size in sizes.most_common()} }")
    walked = sum(files[kind]["size_in_bytes"] for kind in WALKED[quantisation])
    return Cost(disk=sizes.total() // count, memory=walked // count)


def fidelity(space: Space, store: Store, vectors: np.ndarray, count: int) -> list[str]:
    """Recall, and the largest difference of a score from the inner product."""
    asked = space.queries(count, seed=1)
    found = [
        store.search(ASKER, encoder=space.identity, vector=query, text=None, k=K).dense
        for query in asked
    ]
    best = nearest(asked, [(np.arange(len(vectors)), vectors)])
    error = max(
        abs(hit.score - vectors[int(hit.doc_id)] @ query)
        for query, hits in zip(asked, found, strict=True)
        for hit in hits
    )
    return [f"{recall([[hit.doc_id for hit in hits] for hits in found], best):.3f}", f"{error:.0e}"]


def main(run: Run) -> None:
    with gzip.open(run.file("wikipedia")) as lines:
        whole = (row for row in map(json.loads, lines) if len(row["text"].split()) == 100)
        texts = [(row["text"], row["title"]) for row in islice(whole, run.options.passages)]
    text_bytes = sum(len((text + title).encode()) for text, title in texts) // len(texts)
    store = Store(Cluster(run.url, Connection(timeout=3600)), "benchmark-sizing")

    def measure(case: tuple[int, str]) -> list[object]:
        dimension, quantisation = case
        space, settings = Space(dimension), IndexSettings(quantisation=quantisation)
        vectors = np.vstack([block.vectors for block in space.blocks(len(texts))])
        documents = (
            EncodedDocument(str(number), *text, acl=STAFF_ONLY, vector=vectors[number])
            for number, text in enumerate(texts)
        )
        store.drop()
        try:
            space.store(store, documents, settings)
            cost = measured(store, quantisation, len(texts))
            row = [dimension, quantisation, *fidelity(space, store, vectors, run.options.questions)]
        finally:
            store.drop()
        guess = estimate_cost(settings, dimension, text_bytes)
        paper = [round(PAPER_PASSAGES * each / 1e9) for each in (cost.disk, cost.memory)]
        return [*row, cost.disk, guess.disk, cost.memory, guess.memory, *paper]

    rows = run.each("sizes", measure, CASES)
    print(f"{len(texts):,} passages with {text_bytes} bytes of title and text on average")
    header = ["Dimensions", "Quantisation", "Recall@10", "Largest error of a score"]
    header += ["Disk, bytes", "Estimated", "Vector memory, bytes", "Estimated"]
    table([*header, "21 million: disk, GB", "Vector memory, GB"], rows)
