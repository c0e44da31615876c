"""A user in 5, 50 and 5,000 groups: the hits against a plain model of the rules, and the cost."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.support.harness import URL, Run, in_turns, ratio, saved_whole, table
from benchmarks.support.synthetic import K, Space, Vectors, nearest, recall
from rag_opensearch import Acl, Principal
from rag_opensearch.store import Cluster, Store
from rag_opensearch.types import EncodedDocument

ARGUMENTS = URL | {"--passages": 20_000, "--dimension": 64, "--queries": 200}
SIZES = (5, 50, 5000)
ALL_GROUPS = 20_000

Rule = tuple[set[str], set[str]]
"""The groups that a document allows, and those that it denies."""


def group(number: int) -> str:
    return f"CN=team-{number:05},OU=Groups,DC=example,DC=org"


def rules(count: int) -> Iterator[Rule]:
    """Group 0, which all three users are in, is allowed by a tenth of the documents."""
    random = np.random.default_rng(0)
    for _ in range(count):
        allow, deny = (set(map(group, random.integers(1, ALL_GROUPS, n))) for n in (2, 1))
        yield allow | ({group(0)} if random.random() < 0.1 else set()), deny


def documents(vectors: Vectors, ruled: list[Rule]) -> Iterator[EncodedDocument]:
    for number, (vector, rule) in enumerate(zip(vectors, ruled, strict=True)):
        acl = Acl(*([f"group:{name}" for name in side] for side in rule))
        yield EncodedDocument(str(number), f"Passage {number}.", acl=acl, vector=vector)


def visible(who: Principal, ruled: list[Rule]) -> list[int]:
    mine = set(who.groups)
    return [n for n, (allow, deny) in enumerate(ruled) if mine & allow and not mine & deny]


def listed(store: Store, who: Principal, count: int) -> set[int]:
    """Every document that BM25 gives `who`, asked for by number, 200 at a time."""
    texts = (" ".join(map(str, range(start, start + 200))) for start in range(0, count, 200))
    replies = (store.search(who, encoder=None, vector=None, text=text, k=201) for text in texts)
    return {int(hit.doc_id) for found in replies for hit in found.lexical}


def report(space: Space, store: Store, vectors: Vectors, ruled: list[Rule], queries: int) -> None:
    users = {str(size): Principal("reader", [*map(group, range(size))]) for size in SIZES}
    asked = space.queries(queries, seed=1)
    methods = {name: partial(space.search, store, who) for name, who in users.items()}
    hits, seconds = in_turns(methods, asked, space.queries(queries, seed=0))
    rows = []
    for name, who in users.items():
        allowed, found = visible(who, ruled), hits[name]
        if any(len(ids) != K or {*map(int, ids)}.difference(allowed) for ids in found):
            raise SystemExit(f"Short or forbidden hits for the user in {name} groups.")
        if listed(store, who, len(ruled)) != set(allowed):
            raise SystemExit(f"The user in {name} groups sees other documents than the rules say.")
        if store.counts(who).documents != len(allowed):
            raise SystemExit(f"The count for the user in {name} groups is wrong.")
        mine = set(who.groups)
        rows.append(
            [
                name,
                len(allowed),
                sum(bool(mine & allow and mine & deny) for allow, deny in ruled),
                f"{recall(found, nearest(asked, [(np.array(allowed), vectors[allowed])])):.3f}",
                f"{1000 * sum(seconds[name]) / queries:.1f}",
                *(ratio(seconds[name], seconds[str(size)]) for size in SIZES[:-1]),
            ]
        )
    print(f"{len(ruled):,} passages, {queries} queries; every user sees just what the rules say")
    header = ["Groups", "Sees", "Allowed but denied", "Recall@10", "ms"]
    table([*header, *(f"Over {size} groups" for size in SIZES[:-1])], rows)


@saved_whole
def main(run: Run) -> None:
    options = run.options
    space, ruled = Space(options.dimension), list(rules(options.passages))
    vectors = np.vstack([block.vectors for block in space.blocks(options.passages)])
    store = Store(Cluster(run.url), "benchmark-groups")
    store.drop()
    try:
        space.store(store, documents(vectors, ruled))
        report(space, store, vectors, ruled, options.queries)
    finally:
        store.drop()
