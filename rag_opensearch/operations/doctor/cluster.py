"""The cluster: whether it answers, and what its nodes run."""

import re
from collections.abc import Iterator, Sequence
from typing import Final

from rag_opensearch.errors import RagError
from rag_opensearch.operations.doctor.case import Case
from rag_opensearch.operations.doctor.findings import Finding, counted, some
from rag_opensearch.store.diagnostics.nodes import Node, greet

OLDEST: Final = (2, 19)
KNN: Final = "opensearch-knn"
OURS: Final = "rag-opensearch"


def connection(case: Case) -> Iterator[Finding]:
    try:
        greet(case.cluster)
    except RagError as error:
        yield Finding("connection", "error", "OpenSearch cannot be used.", str(error))
    else:
        yield Finding("connection", "ok", f"OpenSearch answers at {case.cluster.address}.")


def versions(case: Case) -> Iterator[Finding]:
    running = sorted({node.version for node in case.nodes})
    found = f"OpenSearch {' and '.join(running)} on {counted(case.nodes, 'node')}."
    if old := [node for node in case.nodes if _release(node) < OLDEST]:
        yield Finding("versions", "error", found, f"Upgrade {_names(old)} to 2.19 or later.")
    elif len(running) > 1:
        remedy = "Finish the upgrade: a newer node's shards cannot be copied to an older one."
        yield Finding("versions", "warning", found, remedy)
    else:
        yield Finding("versions", "ok", found)


def plugins(case: Case) -> Iterator[Finding]:
    without_knn, without_ours = (
        [node for node in case.nodes if plugin not in node.plugins] for plugin in (KNN, OURS)
    )
    ours_is_used = len(without_ours) < len(case.nodes)
    if without_knn:
        remedy = f"Run `bin/opensearch-plugin install {KNN}` there, and restart."
        yield Finding("plugins", "error", f"k-NN is missing from {_names(without_knn)}.", remedy)
    if ours_is_used and without_ours:
        yield Finding(
            "plugins",
            "error",
            f"The {OURS} plugin is on some nodes, but not on {_names(without_ours)}.",
            "Any node may coordinate a search. Install the zip from `plugin build` there.",
        )
    elif not without_knn:
        ours = f"So is {OURS}." if ours_is_used else f"{OURS}, which only `_search` needs, is not."
        yield Finding("plugins", "ok", f"k-NN is installed on every node. {ours}")


def _release(node: Node) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", node.version)))


def _names(nodes: Sequence[Node]) -> str:
    return some(sorted(node.name for node in nodes))
