"""The indices behind the name: that they exist, take writes and have their shards."""

from collections.abc import Iterator
from functools import partial

from rag_opensearch.errors import NotFoundError, RagError
from rag_opensearch.operations.doctor.case import Case, repaired
from rag_opensearch.operations.doctor.findings import Finding, some
from rag_opensearch.store.diagnostics.indices import read_blocks, read_health
from rag_opensearch.store.diagnostics.repairs import restore_alias
from rag_opensearch.store.layout import read_metas


def index(case: Case) -> Iterator[Finding]:
    name = case.store.name
    try:
        layout = case.layout
    except NotFoundError as error:
        strays = sorted(read_metas(case.cluster, f"{name}~passages~*"))
        yield _without_alias(name, strays) if strays else _unusable(name, error)
    except RagError as error:
        yield _unusable(name, error)
    else:
        found = f"{name!r} points at {layout.index}, in format {layout.meta['format']}."
        yield Finding("index", "ok", found)


def _unusable(name: str, error: RagError) -> Finding:
    return Finding("index", "error", f"The index {name!r} cannot be used.", str(error))


def _without_alias(name: str, strays: list[str]) -> Finding:
    return Finding(
        "index",
        "error",
        f"The alias {name!r} is missing, but {some(strays)} is there.",
        f"Add the alias {name!r} to the index that should serve, with `is_write_index`.",
    )


def aliases(case: Case) -> Iterator[Finding]:
    passages = [layout.passages for layout in (case.layout, *case.spares)]
    problems = [
        finding
        for alias in (*passages, *case.companions.values())
        for finding in _write_alias(case, alias)
    ]
    yield from problems or [Finding("aliases", "ok", "Each index is there, with its write alias.")]


def _write_alias(case: Case, alias: str) -> Iterator[Finding]:
    own, targets = alias.removesuffix("~alias"), sorted(read_metas(case.cluster, alias))
    if strangers := [target for target in targets if target != own]:
        found = f"The alias {alias} points at {some(strangers)}."
        yield Finding("aliases", "error", found, f"Point it at {own} alone.")
    elif targets:
        return
    elif not read_metas(case.cluster, own):
        again = "run `sync --full`" if case.layout.source else "ingest every document again"
        remedy = f"Restore it from a snapshot, or {again}."
        yield Finding("aliases", "error", f"The index {own} is missing.", remedy)
    else:
        yield from case.mend("aliases", partial(restore_alias, case.cluster, alias))
        found = f"The alias {alias} is missing, as after a restore without aliases."
        finding = Finding("aliases", "error", found, "`doctor --fix` adds it.")
        yield repaired(finding) if read_metas(case.cluster, alias) else finding


def blocks(case: Case) -> Iterator[Finding]:
    spares = [layout.index for layout in case.spares]
    found = read_blocks(case.cluster, [*case.serving.values(), *spares])
    for place, reasons in found.items():
        yield Finding(
            "blocks",
            "warning" if place in spares else "error",
            f"{place or 'The cluster'} is blocked: {'; '.join(reasons)}.",
            "If a disk is nearly full, free some space. Otherwise open the index, or set its "
            "`blocks` setting to null. A revocation cannot finish until then.",
        )
    if not found:
        yield Finding("blocks", "ok", "Nothing blocks reads or writes.")


def shards(case: Case) -> Iterator[Finding]:
    explain = "`GET _cluster/allocation/explain` gives the reason."
    problems = []
    for name, health in read_health(case.cluster, [*case.serving.values()]).items():
        if health.status == "red":
            remedy = f"Bring its node back, or restore a snapshot. {explain}"
            problems.append(Finding("shards", "error", f"{name} lacks a primary shard.", remedy))
        elif health.status == "yellow":
            remedy = f"Add a node, or lower the number of replicas. {explain}"
            problems.append(Finding("shards", "warning", f"{name} lacks a replica.", remedy))
        elif health.data_nodes > 1 and not health.replicas:
            found = f"{name} has no replicas, so it would be lost with one node."
            problems.append(Finding("shards", "warning", found, "Set `number_of_replicas` to 1."))
    yield from problems or [Finding("shards", "ok", "Every shard and replica is assigned.")]
