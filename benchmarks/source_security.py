"""A source's own roles on a secured node: what random users are shown, recall, and time.

The time is that of one hybrid search for 20 passages, without the models. With the source's roles
it includes signing in. The peer is the same source, attached by an ACL field that says the same.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial

import numpy as np
from opensearchpy import helpers

from benchmarks.support.harness import Run, in_turns, log, ratio, table
from benchmarks.support.synthetic import CLUSTERS, K, Space, Vectors, nearest, recall, whole_text
from rag_opensearch import Chunking, Principal, Rag, SourceFields
from rag_opensearch.ingest.chunking import Embedder
from rag_opensearch.operations.sync import Sync
from rag_opensearch.retrieval.retriever import CANDIDATES
from rag_opensearch.store import Cluster, Store
from rag_opensearch.store.sign_in import basic_authorization, sign_in
from tests.support import random_users
from tests.support.plugin_stand_in import StandIn
from tests.support.secured import PASSWORD, Security
from tests.support.secured_node import secured_node

ARGUMENTS = {
    "--url": {"help": "a secured cluster that may be changed freely; default: one is started"},
    "--reads": 2000,
    "--documents": 100_000,
    "--dimension": 128,
    "--queries": 100,
}
SOURCE = "benchmark-source"
FIELDS = {
    "roles": SourceFields(SOURCE, text="body", source_security=True),
    "acls": SourceFields(SOURCE, text="body", allow_users="readers"),
}
READS_A_WORLD = 250
VOCABULARY, WORDS, ASKED = 30_000, 100, 6
# The queries come from these clusters of vectors.
NEAR = range(CLUSTERS // 10)


def random_reads(security: Security, seed: int) -> tuple[int, int, list[tuple[str, ...]]]:
    """Return how many reads showed text, how many values they showed, and the leaks."""
    world, reads = random_users.World(security, seed, documents=60, users=10), []
    try:
        with Rag("handbook", url=security.url, reranker="none") as rag:
            rag.attach(random_users.FIELDS)
            for turn in range(1, READS_A_WORLD + 1):
                reads.append(world.read(rag, partial(rag.sign_in, password=PASSWORD)))
                if turn % 5 == 0:
                    world.change()
                if turn % 100 == 0:
                    rag.sync()
    finally:
        security.reset()
    marks = [count for count, _ in reads]
    return sum(map(bool, marks)), sum(marks), [leak for _, leaks in reads for leak in leaks]


class Corpus(Space):
    """Each text begins with its document's number, and has words by Zipf's law."""

    def __init__(self, count: int, dimension: int) -> None:
        super().__init__(dimension)
        blocks = list(self.blocks(count))
        self.vectors = np.vstack([block.vectors for block in blocks])
        draws = np.hstack([block.draws for block in blocks])
        far = np.hstack([block.clusters for block in blocks]) >= len(NEAR)
        self.sees = {"5 documents": draws <= np.sort(draws)[4]}
        self.sees |= {f"{share:.1%}": draws < share for share in (0.001, 0.01, 0.05, 0.9)}
        self.sees["The farthest 90%"] = far

    def encode_passages(self, passages: Sequence[tuple[str, str]], /) -> Vectors:
        return self.vectors[[int(text.split()[0]) for _, text in passages]]

    def texts(self, count: int, words: int) -> list[str]:
        ranks = VOCABULARY ** np.random.default_rng(words).random((count, words))
        return [" ".join(f"w{rank}" for rank in row) for row in ranks.astype(int).tolist()]

    def attach(self, cluster: Cluster) -> dict[str, Store]:
        """Both indices are kept, and a later run only syncs them."""
        if not cluster.client.indices.exists(index=SOURCE):
            rows = (
                {"_id": str(n), "body": f"{n} {text}", "readers": self._readers(n)}
                for n, text in enumerate(self.texts(len(self.vectors), WORDS))
            )
            helpers.bulk(cluster.client, rows, index=SOURCE)
        stores = {name: Store(cluster, f"benchmark-{name}") for name in FIELDS}
        for name, store in stores.items():
            log(f"Attaching by {name}")
            store.create(self.identity, Chunking(), None, FIELDS[name])
            Sync(store, lambda _: Embedder(self, whole_text)).once()
        return stores

    def _readers(self, number: int) -> list[str]:
        return [f"reader{n}" for n, sees in enumerate(self.sees.values()) if sees[number]]


def compare(
    security: Security, corpus: Corpus, stores: dict[str, Store], count: int, number: int
) -> list[object]:
    (label, sees), user = list(corpus.sees.items())[number], f"reader{number}"
    security.user(user, SOURCE, dls=json.dumps({"term": {"readers": "${user.name}"}}))
    vectors, texts = corpus.queries(count + 1, 0, NEAR), corpus.texts(count + 1, ASKED)

    def search(name: str, query: int) -> list[str]:
        store, who = stores[name], Principal(user)
        if name == "roles":
            who = sign_in(store.cluster, basic_authorization(user, PASSWORD))
        asked = {"vector": vectors[query], "text": texts[query], "k": CANDIDATES}
        return [hit.doc_id for hit in store.search(who, encoder=corpus.identity, **asked).dense[:K]]

    methods = {name: partial(search, name) for name in stores}
    found, seconds = in_turns(methods, range(count), [count] * 10)
    best = nearest(vectors[:count], [(np.flatnonzero(sees), corpus.vectors[sees])])
    return [
        label,
        *(f"{recall(found[name], best):.3f}" for name in stores),
        *(round(1000 * sum(seconds[name]) / count) for name in stores),
        ratio(seconds["roles"], seconds["acls"]),
    ]


@contextmanager
def own_node() -> Iterator[str]:
    java_options = ["-Xmx2g", "-XX:TieredStopAtLevel=4"]
    with closing(StandIn()) as service, secured_node(service.url, java_options) as url:
        yield url


def main(run: Run) -> int:
    options, leaks = run.options, []
    with nullcontext(options.url) if options.url else own_node() as url:
        security = Security(url)
        if options.reads:
            seeds = range(1, options.reads // READS_A_WORLD + 1)
            worlds = run.each("reads", partial(random_reads, security), seeds)
            showing, values, found = zip(*worlds, strict=True)
            leaks = [leak for each in found for leak in each]
            table(
                ["Reads", "That showed text", "Values shown", "Not in their own search"],
                [[len(seeds) * READS_A_WORLD, sum(showing), sum(values), len(leaks)]],
            )
        if options.documents:
            corpus = Corpus(options.documents, options.dimension)
            stores = corpus.attach(Cluster(url))
            measure = partial(compare, security, corpus, stores, options.queries)
            table(
                ["The user sees", "Recall@10", "With ACLs", "ms", "With ACLs", "Time over ACLs"],
                run.each("searches", measure, range(len(corpus.sees))),
            )
    return int(bool(leaks))
