"""The memory that the vectors need, against what their nodes have outside the heap."""

import re
from collections.abc import Iterator
from typing import Final

from rag_opensearch.operations.doctor.case import Case
from rag_opensearch.operations.doctor.findings import Finding, in_bytes
from rag_opensearch.store import engines
from rag_opensearch.store.diagnostics.indices import read_size
from rag_opensearch.store.diagnostics.nodes import BREAKER, read_breaker, read_memory

GROW: Final = "Add memory, or add nodes and `reindex` with more shards or with quantisation."
UNITS: Final = "bkmgtp"


def memory(case: Case) -> Iterator[Finding]:
    layout = case.layout
    each = engines.estimate(layout.settings, layout.encoder.dimension, 0).memory
    nodes, held = read_memory(case.cluster), read_size(case.cluster, layout.index).on_node
    native = layout.settings.engine == "faiss"
    breaker = read_breaker(case.cluster) if native else None
    if breaker and breaker.triggered:
        found = "The k-NN circuit breaker has tripped, so vectors cannot be written."
        yield Finding("memory", "error", found, f"Raise `{BREAKER}.limit`. Or: {GROW}")

    limit = breaker.limit if breaker else None
    loads = [
        (count * each, _room(nodes[key].outside_heap, limit), nodes[key].node)
        for key, count in held.items()
        if key in nodes
    ]
    if not loads:
        yield Finding("memory", "not_checked", "No node reported a shard of this index.")
        return
    needs, room, node = max(loads, key=lambda load: load[0] / max(load[1], 1))
    found = (
        f"The vectors need about {in_bytes(held.total() * each)} with replicas. The fullest node, "
        f"{node}, needs {in_bytes(needs)} and has {in_bytes(room)} "
        f"{'under the k-NN circuit breaker' if limit else 'outside the heap'}."
    )
    if needs > room:
        # Lucene reads what does not fit from disk, slowly. Faiss must load whole graphs.
        yield Finding("memory", "error" if native else "warning", found, GROW)
    elif not (breaker and breaker.triggered):
        yield Finding("memory", "ok", found)


def _room(outside_heap: int, limit: str | None) -> float:
    """`limit` is a share of the memory outside the heap, or a size."""
    if not (parsed := re.fullmatch(rf"([\d.]+)\s*([%{UNITS}])b?", (limit or "").lower())):
        return max(outside_heap, 0)
    number, unit = float(parsed[1]), parsed[2]
    size: float = outside_heap * number / 100 if unit == "%" else number * 1024 ** UNITS.index(unit)
    return max(min(size, outside_heap), 0)
