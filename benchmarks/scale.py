"""Recall, memory and the cost of retrieval as an index of synthetic vectors grows.

The indices are kept in the folder of a node of their own, so the same code builds each once.
"""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from benchmarks.support.harness import Results, Run, in_turns, log, peak_megabytes, ratio, table
from benchmarks.support.processes import in_new_process
from benchmarks.support.synthetic import CLUSTERS, Block, K, Space, Vectors, nearest, recall
from rag_opensearch import Acl, Connection, Principal
from rag_opensearch.local import LocalNode
from rag_opensearch.settings import IndexSettings
from rag_opensearch.store import Cluster, Store, search
from rag_opensearch.types import EncodedDocument

ARGUMENTS = {
    "folder": {"type": Path, "help": "for the node's data"},
    "--sizes": {"type": int, "nargs": "+", "default": [10_000, 100_000, 1_000_000]},
    "--heap": "2g",
    "--build-only": {"action": "store_true"},
    "--dimension": 64,
    "--shards": 1,
    "--queries": 100,
    "--seed": 1,
}
TENTH = CLUSTERS // 10
WARM_UP_SEED = 0


@dataclass(frozen=True)
class User:
    group: str
    sees: Callable[[Block], NDArray[np.bool_]]
    asks_about: range = range(CLUSTERS)

    @property
    def principal(self) -> Principal:
        return Principal("reader", [self.group])


USERS = [
    User("a random 0.1%", lambda block: block.draws < 0.001),
    User("a random 1%", lambda block: block.draws < 0.01),
    User("a random 10%", lambda block: block.draws < 0.1),
    User("a random 90%", lambda block: block.draws < 0.9),
    # The hard case for a graph: all that lies near the query is hidden.
    User("10% of the clusters", lambda block: block.clusters < TENTH, range(TENTH, CLUSTERS)),
    User("90% of the clusters", lambda block: block.clusters >= TENTH, range(TENTH)),
]


@dataclass(frozen=True)
class Trial:
    """One size. Each method is a step, for a process of its own."""

    url: str
    node_pid: int
    size: int
    dimension: int
    shards: int
    queries: int
    seed: int

    @property
    def name(self) -> str:
        return f"scale-{self.size}-{self.dimension}-{self.shards}"

    def build(self) -> dict[str, float]:
        space, store, node = Space(self.dimension), self._store(), psutil.Process(self.node_pid)
        store.drop()
        began = sum(node.cpu_times()[:2])
        space.store(
            store,
            _documents(space, self.size),
            IndexSettings(shards=self.shards),
            lambda report: log(f"{report.written:,} of {self.size:,} stored"),
        )
        while self._stats()["merges"]["current"]:
            time.sleep(1)
        store.cluster.client.indices.refresh(index=self.name)
        return {
            "megabytes": peak_megabytes(getrusage(RUSAGE_SELF)),
            "our_seconds": time.process_time(),
            "node_seconds": sum(node.cpu_times()[:2]) - began,
        }

    def warm_up(self) -> tuple[int, int]:
        """Search, on other queries than are measured. Gives peak memory and the segments."""
        space, store = Space(self.dimension), self._store()
        for user in USERS:
            for query in space.queries(self.queries, WARM_UP_SEED, user.asks_about):
                space.search(store, user.principal, query)
        return peak_megabytes(getrusage(RUSAGE_SELF)), self._stats()["segments"]["count"]

    def measure(self) -> list[list[object]]:
        return [[f"{self.size:,}", user.group, *self._measure(user)] for user in USERS]

    def _measure(self, user: User) -> list[object]:
        space, store = Space(self.dimension), self._store()
        asked = space.queries(self.queries, self.seed, user.asks_about)
        masks = ((block, user.sees(block)) for block in space.blocks(self.size))
        best = nearest(asked, ((block.numbers[m], block.vectors[m]) for block, m in masks))
        methods = {
            "ours": partial(space.search, store, user.principal),
            "same beam": partial(_bare, store, user, search.MIN_EF_SEARCH),
            "plainest": partial(_bare, store, user, None),
        }
        found, seconds = in_turns(methods, asked, space.queries(50, WARM_UP_SEED, user.asks_about))
        visible = np.concatenate([user.sees(block) for block in space.blocks(self.size)])
        for ids, truth in zip(found["ours"], best, strict=True):
            if len(ids) != len(truth) or not visible[list(map(int, ids))].all():
                raise SystemExit(f"Short or forbidden hits for the user who sees {user.group}.")
        return [
            f"{recall(found['ours'], best):.3f}",
            f"{1000 * sum(seconds['ours']) / len(asked):.1f}",
            ratio(seconds["ours"], seconds["same beam"]),
            ratio(seconds["ours"], seconds["plainest"]),
            f"{recall(found['plainest'], best):.3f}",
        ]

    def _store(self) -> Store:
        # A write can wait long behind a large merge.
        return Store(Cluster(self.url, Connection(timeout=3600)), self.name)

    def _stats(self) -> dict[str, Any]:
        return self._store().cluster.client.indices.stats(index=self.name)["_all"]["primaries"]


def _documents(space: Space, size: int) -> Iterator[EncodedDocument]:
    for block in space.blocks(size):
        seen = np.column_stack([user.sees(block) for user in USERS])
        for number, vector, by in zip(block.numbers, block.vectors, seen, strict=True):
            acl = Acl([f"group:{user.group}" for user, sees in zip(USERS, by, strict=True) if sees])
            yield EncodedDocument(str(number), f"Passage {number}.", acl=acl, vector=vector)


def _bare(store: Store, user: User, beam: int | None, query: Vectors) -> list[str]:
    """One request with one term as its filter: no deny list, no tenant, no check of records."""
    allowed = {"term": {"acl.allow": f"group:{user.group}"}}
    knn = {"vector": query.tolist(), "k": K, "filter": allowed}
    if beam:
        knn["method_parameters"] = {"ef_search": beam}
    body = {"query": {"knn": {"vector": knn}}, "size": K, "_source": search.FIELDS}
    reply = store.cluster.client.search(index=store.name, body=body)
    return [hit["_source"]["doc_id"] for hit in reply["hits"]["hits"]]


def _report(run: Run, trials: list[Trial], builds: list[dict[str, float]]) -> None:
    costs, rows = [], []
    for trial, build in zip(trials, builds, strict=True):
        # Saved together, so that no measurement meets a cold node.
        steps = trial.warm_up, trial.measure
        (searching, segments), measured = run.saved(trial.name, list, map(in_new_process, steps))
        each = [f"{1000 * build[key] / trial.size:.2f}" for key in ("our_seconds", "node_seconds")]
        costs.append([f"{trial.size:,}", segments, build["megabytes"], searching, *each])
        rows += measured
    memory = ["Peak MB, ingesting", "Peak MB, searching"]
    table(["Passages", "Segments", *memory, "Our CPU ms a passage", "The node's"], costs)
    ratios = ["Over the same beam", "Over the plainest", "The plainest's recall"]
    table(["Passages", "The user sees", "Recall@10", "ms", *ratios], rows)


def main(run: Run) -> None:
    options = run.options
    os.environ["RAG_OPENSEARCH_HEAP"] = options.heap
    chosen = {name: getattr(options, name) for name in ("dimension", "shards", "queries", "seed")}
    node = LocalNode(options.folder)
    try:
        status = node.start(log)
        print(f"OpenSearch {status.version}, heap {options.heap}, {chosen}")
        trials = [Trial(status.url, status.pid, size, **chosen) for size in options.sizes]
        # Beside the indices, as a run with other options searches the same ones.
        built = Results(options.folder / f"built-by-{run.revision}", options.fresh)
        builds = [built.saved(trial.name, in_new_process, trial.build) for trial in trials]
        if not options.build_only:
            _report(run, trials, builds)
    finally:
        node.stop()
