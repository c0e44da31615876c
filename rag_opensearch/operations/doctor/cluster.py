"""Checks of the cluster: its nodes, their memory, and what this account may do and see."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Final

from rag_opensearch.errors import RagError
from rag_opensearch.operations.doctor.findings import Finding, Run, counted, in_bytes
from rag_opensearch.settings import SourceFields
from rag_opensearch.store import diagnostics
from rag_opensearch.store.diagnostics import (
    BREAKER,
    Node,
    Probe,
    greet,
    read_breaker,
    read_memory,
    read_size,
)
from rag_opensearch.store.guard import listed
from rag_opensearch.store.layout import estimate_cost
from rag_opensearch.store.security import RestrictedAccountError, check_account, is_secured
from rag_opensearch.store.source.documents import check_view, read_members

_OLDEST: Final = (2, 19)
_KNN: Final = "opensearch-knn"
_OURS: Final = "rag-opensearch"
_GROW: Final = "Add memory, or add nodes and `reindex` with more shards or with quantisation."
_UNITS: Final = "bkmgtp"


def connection(run: Run) -> Iterator[Finding]:
    try:
        greet(run.cluster)
    except RagError as error:
        yield Finding("connection", "error", "OpenSearch cannot be used.", str(error))
    else:
        yield Finding("connection", "ok", f"OpenSearch answers at {run.cluster.address}.")


def versions(run: Run) -> Iterator[Finding]:
    running = sorted({node.version for node in run.nodes})
    found = f"OpenSearch {' and '.join(running)} on {counted(run.nodes, 'node')}."
    if old := [node for node in run.nodes if _release(node) < _OLDEST]:
        yield Finding("versions", "error", found, f"Upgrade {_names(old)} to 2.19 or later.")
    elif len(running) > 1:
        remedy = "Finish the upgrade: a newer node's shards cannot be copied to an older one."
        yield Finding("versions", "warning", found, remedy)
    else:
        yield Finding("versions", "ok", found)


def plugins(run: Run) -> Iterator[Finding]:
    without_knn, without_ours = (
        [node for node in run.nodes if plugin not in node.plugins] for plugin in (_KNN, _OURS)
    )
    ours_is_used = len(without_ours) < len(run.nodes)
    if without_knn:
        remedy = f"Run `bin/opensearch-plugin install {_KNN}` there, and restart."
        yield Finding("plugins", "error", f"k-NN is missing from {_names(without_knn)}.", remedy)
    if ours_is_used and without_ours:
        yield Finding(
            "plugins",
            "error",
            f"The {_OURS} plugin is on some nodes, but not on {_names(without_ours)}.",
            "Any node may coordinate a search. Install the zip from `plugin build` there.",
        )
    elif not without_knn:
        ours = (
            f"So is {_OURS}." if ours_is_used else f"{_OURS}, which only `_search` needs, is not."
        )
        yield Finding("plugins", "ok", f"k-NN is installed on every node. {ours}")


def privileges(run: Run) -> Iterator[Finding]:
    cluster, layout = run.cluster, run.layout
    ours = f"{layout.name!r} and '{layout.owner}~*'"
    reading = [diagnostics.probe_reading(cluster, each) for each in (layout.name, layout.records)]
    writing = [
        *diagnostics.probe_writing(cluster, layout.passages),
        *chain(
            *(diagnostics.probe_writing(cluster, alias) for alias in run.layout.companions.values())
        ),
    ]
    abilities: dict[str, Iterable[Probe]] = {"read": chain(*reading)}
    if layout.source:
        abilities["sync"] = chain(
            writing, diagnostics.probe_following(cluster, layout.source.source)
        )
    else:
        abilities["write"] = writing
    abilities["operate"] = chain(
        writing,
        diagnostics.probe_following(cluster, layout.records),
        diagnostics.probe_operating(cluster, layout.owner),
    )
    granted = []
    for ability, results in abilities.items():
        place = f"{ours}, and on the source" if ability == "sync" else ours
        if finding := _verdict(ability, list(results), place):
            yield finding
        else:
            granted.append(ability)
    if granted:
        yield Finding("privileges", "ok", f"This account may: {', '.join(granted)}.")


def document_security(run: Run) -> Iterator[Finding]:
    """Make the checks that every read makes."""
    cluster, source = run.cluster, run.layout.source
    found = "No document security, field security or masking limits this account."
    if not is_secured(cluster):
        yield Finding("document_security", "ok", f"{found} The cluster has no security plugin.")
        return
    try:
        check_account(cluster, run.layout)
        sure = source is None or _sees_source(run, source)
    except RestrictedAccountError as error:
        yield Finding("document_security", "error", error.found, error.remedy)
        return
    if sure is None:
        yield Finding("document_security", "not_checked", "The source cannot be read.")
    elif sure:
        yield Finding("document_security", "ok", found)
    else:
        yield Finding(
            "document_security",
            "warning",
            "This account cannot tell whether such rules limit it on the source, so a document "
            "that gains a deny entry is served to nobody until the next sync.",
            "Grant it the cluster permission indices:data/write/bulk, which writes to no index.",
        )


def memory(run: Run) -> Iterator[Finding]:
    """Compare the memory that the vectors need with what their nodes have outside the heap."""
    layout = run.layout
    each = estimate_cost(layout.settings, layout.encoder.dimension, 0).memory
    nodes, held = read_memory(run.cluster), read_size(run.cluster, layout.index).on_node
    native = layout.settings.engine == "faiss"
    breaker = read_breaker(run.cluster) if native else None
    if breaker and breaker.triggered:
        found = "The k-NN circuit breaker has tripped, so vectors cannot be written."
        yield Finding("memory", "error", found, f"Raise `{BREAKER}.limit`. Or: {_GROW}")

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
        yield Finding("memory", "error" if native else "warning", found, _GROW)
    elif not (breaker and breaker.triggered):
        yield Finding("memory", "ok", found)


def _release(node: Node) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", node.version)))


def _names(nodes: Sequence[Node]) -> str:
    return listed(sorted(node.name for node in nodes))


def _verdict(ability: str, results: list[Probe], place: str) -> Finding | None:
    refused = sorted({each.detail for each in results if each.state in ("refused", "filtered")})
    if refused:
        return Finding(
            "privileges",
            "error" if ability == "read" else "warning",
            f"This account may not {ability}: it was refused {', '.join(refused)}.",
            f"If it should, grant that on {place}.",
        )
    if unknown := sorted({each.detail for each in results if each.state == "unknown"}):
        reason = f"Whether this account may {ability} is unknown ({'; '.join(unknown)})."
        return Finding("privileges", "not_checked", reason)
    return None


def _sees_source(run: Run, fields: SourceFields) -> bool | None:
    try:
        members = read_members(run.cluster, fields)
    except RagError:
        return None  # `source` reports why.
    return check_view(run.cluster, fields, members)


def _room(outside_heap: int, limit: str | None) -> float:
    """Return the bytes under `limit`, which is a size or a share of `outside_heap`."""
    if not (parsed := re.fullmatch(rf"([\d.]+)\s*([%{_UNITS}])b?", (limit or "").lower())):
        return max(outside_heap, 0)
    number, unit = float(parsed[1]), parsed[2]
    size: float = (
        outside_heap * number / 100 if unit == "%" else number * 1024 ** _UNITS.index(unit)
    )
    return max(min(size, outside_heap), 0)
