"""Checks of the indices behind a name: aliases, shards, mappings, settings and any source."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Final

from rag_opensearch.acl import MAX_NAMES
from rag_opensearch.errors import InputError, NotFoundError, RagError
from rag_opensearch.operations import sync
from rag_opensearch.operations.doctor.findings import (
    REBUILD,
    Finding,
    Level,
    Run,
    counted,
    repaired,
)
from rag_opensearch.settings import SourceFields
from rag_opensearch.store import Layout
from rag_opensearch.store.analysis import configure_analysis
from rag_opensearch.store.diagnostics import (
    probe_getting,
    read_blocks,
    read_health,
    read_mapping,
    read_settings,
)
from rag_opensearch.store.guard import listed
from rag_opensearch.store.layout import definition, read_metas
from rag_opensearch.store.repair import restore_alias
from rag_opensearch.store.search import MAX_SIZE
from rag_opensearch.store.security import (
    TRUST_REMEDY,
    describe_bypass,
    describe_exposure,
    filtering_pipeline,
    limiting_roles,
)
from rag_opensearch.store.source.documents import SAMPLE, read_members, sample_source
from rag_opensearch.store.source.ledger import Ledger
from rag_opensearch.store.source.schema import describe_fields

_DERIVED_SOURCE: Final = ("index.knn.derived_source.enabled", "index.derived_source.enabled")
_LEAST_SETTINGS: Final = {
    "index.max_result_window": MAX_SIZE,
    "index.max_terms_count": MAX_NAMES + 1,
}

Fields = dict[str, dict[str, Any]]
Problem = tuple[Level, str, str]

_COSMETIC_ROLES: Final = ("title", "metadata")


def index(run: Run) -> Iterator[Finding]:
    name = run.store.name
    try:
        layout = run.layout
    except NotFoundError as error:
        strays = sorted(read_metas(run.cluster, f"{name}~passages~*"))
        yield _without_alias(name, strays) if strays else _unusable(name, error)
    except RagError as error:
        yield _unusable(name, error)
    else:
        found = f"{name!r} points at {layout.index}, in format {layout.stored_format}."
        yield Finding("index", "ok", found)


def aliases(run: Run) -> Iterator[Finding]:
    passages = [layout.passages for layout in (run.layout, *run.spares)]
    problems = [
        finding
        for alias in (*passages, *run.layout.companions.values())
        for finding in _write_alias(run, alias)
    ]
    yield from problems or [Finding("aliases", "ok", "Each index is there, with its write alias.")]


def blocks(run: Run) -> Iterator[Finding]:
    spares = [layout.index for layout in run.spares]
    found = read_blocks(run.cluster, [*run.serving.values(), *spares])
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


def shards(run: Run) -> Iterator[Finding]:
    explain = "`GET _cluster/allocation/explain` gives the reason."
    problems = []
    for name, health in read_health(run.cluster, [*run.serving.values()]).items():
        if health.status == "red":
            remedy = f"Bring its node back, or restore a snapshot. {explain}"
            problems.append(Finding("shards", "error", f"{name} lacks a primary shard.", remedy))
        elif health.status == "yellow":
            remedy = (
                f"Add a node, in each zone if zones are forced, or keep fewer replicas. {explain}"
            )
            problems.append(Finding("shards", "warning", f"{name} lacks a replica.", remedy))
        elif health.data_nodes > 1 and not health.replicas:
            found = f"{name} has no replicas, so it would be lost with one node."
            remedy = "Set `number_of_replicas` to 1, or to one less than the forced zones."
            problems.append(Finding("shards", "warning", found, remedy))
    yield from problems or [Finding("shards", "ok", "Every shard and replica is assigned.")]


def mappings(run: Run) -> Iterator[Finding]:
    problems = [
        Finding("mappings", level, f"In {index}, {found}.", remedy)
        for kind, index in run.serving.items()
        for level, found, remedy in _mapping(kind, read_mapping(run.cluster, index), run.layout)
    ]
    yield from problems or [Finding("mappings", "ok", "Every field is mapped as it should be.")]


def settings(run: Run) -> Iterator[Finding]:
    problems = [
        Finding("settings", level, f"In {index}, {found}.", remedy)
        for kind, index in run.serving.items()
        for level, found, remedy in _settings(kind, read_settings(run.cluster, index), run.layout)
    ]
    if run.layout.settings.language is None:
        found = "Search by words does not fold accents or Unicode forms, as in release 0.1.0."
        remedy = "Run `reindex`, with --language if it is not English. No passage is encoded again."
        problems.append(Finding("settings", "warning", found, remedy))
    yield from problems or [Finding("settings", "ok", "No setting is in the way.")]


def source(run: Run) -> Iterator[Finding]:
    fields = sync.require_source(run.layout)
    if cause := _unreadable(run, fields):
        found = f"The source {fields.source!r} cannot be read, so searches fail."
        yield Finding("source", "error", found, cause)
        return
    found = f"The source {fields.source!r} can be read, and has every named field."
    yield from [*_source_fields(run, fields), *_renames(run, fields)] or [
        Finding("source", "ok", found)
    ]


def source_roles(run: Run) -> Iterator[Finding]:
    """Check whether the source's users are under rules that answers bypass."""
    name, own = (fields := sync.require_source(run.layout)).source, run.layout.owner
    if fields.source_security:
        if roles := limiting_roles(run.cluster, name, also_reading=own):
            yield Finding("source_roles", "error", *describe_exposure(own, name, roles))
        elif roles is None:
            found = "This account may not read the roles, so one may let users read the passages."
            remedy = f"Check that only service accounts' roles cover {own!r} and '{own}~*'."
            yield Finding("source_roles", "warning", found, remedy)
        else:
            yield Finding("source_roles", "ok", f"The rules on {name!r} decide who sees what.")
    elif "ledger" in run.serving and Ledger(run.cluster, run.layout).is_trusted():
        found = "The ACL fields decide who sees what, as --trust-acl-fields said."
        yield Finding("source_roles", "ok", found)
    elif fault := filtering_pipeline(run.cluster, name):
        yield Finding("source_roles", "error", fault, TRUST_REMEDY)
    elif (roles := limiting_roles(run.cluster, name)) == []:
        yield Finding("source_roles", "ok", f"No role limits what its users see of {name!r}.")
    else:
        level: Level = "error" if roles else "warning"
        remedy = f"{TRUST_REMEDY} If they are not, `drop` this index."
        yield Finding("source_roles", level, describe_bypass(name, roles), remedy)


def lag(run: Run) -> Iterator[Finding]:
    state = sync.lag(run.cluster, run.layout)
    last = "No sync has been completed."
    if state.synced_at is not None:
        began = datetime.fromtimestamp(state.synced_at, UTC)
        last = f"The last complete sync began at {began:%Y-%m-%d %H:%M:%S} UTC."
    behind = f"{'at least ' if state.at_least else ''}{counted(state.behind, 'document')}"
    found = f"The index is {behind} behind its source. {last}"
    if state.behind or state.synced_at is None:
        yield Finding("lag", "warning", found, "Run `sync`, or keep `sync --follow` running.")
    else:
        yield Finding("lag", "ok", found)

    if state.hidden:
        found = (
            f"Sync has hidden {counted(state.hidden, 'document')} that the source no longer has."
        )
        yield Finding("lag", "warning", found, "If that is meant, run `sync --prune`.")

    if total := state.without_permissions + state.without_text + state.refused:
        yield Finding(
            "lag",
            "warning",
            f"Nobody is shown {counted(total, 'source document')}: "
            f"{state.without_permissions:,} without permissions, {state.without_text:,} without "
            f"text, {state.refused:,} refused "
            f"({listed(sorted(repr(each.source) for each in state.examples), total)}).",
            "`status --json` gives the reasons. Mend them in the source, then run `sync`.",
        )


def _unusable(name: str, error: RagError) -> Finding:
    return Finding("index", "error", f"The index {name!r} cannot be used.", str(error))


def _without_alias(name: str, strays: list[str]) -> Finding:
    return Finding(
        "index",
        "error",
        f"The alias {name!r} is missing, but {listed(strays)} is there.",
        f"Add the alias {name!r} to the index that should serve, with `is_write_index`.",
    )


def _write_alias(run: Run, alias: str) -> Iterator[Finding]:
    own, targets = alias.removesuffix("~alias"), sorted(read_metas(run.cluster, alias))
    if strangers := [target for target in targets if target != own]:
        found = f"The alias {alias} points at {listed(strangers)}."
        yield Finding("aliases", "error", found, f"Point it at {own} alone.")
    elif targets:
        return
    elif not read_metas(run.cluster, own):
        again = "run `sync --full`" if run.layout.source else "ingest every document again"
        remedy = f"Restore it from a snapshot, or {again}."
        yield Finding("aliases", "error", f"The index {own} is missing.", remedy)
    else:
        yield from run.mend("aliases", partial(restore_alias, run.cluster, alias))
        found = f"The alias {alias} is missing, as after a restore without aliases."
        finding = Finding("aliases", "error", found, "`doctor --fix` adds it.")
        yield repaired(finding) if read_metas(run.cluster, alias) else finding


def _wanted(kind: str, layout: Layout) -> dict[str, Any]:
    body = definition(kind)
    if kind == "passages":
        configure_analysis(body, layout.settings.language)
    return body


def _mapping(kind: str, mapping: Mapping[str, Any], layout: Layout) -> Iterator[Problem]:
    has, wanted = _fields(mapping), _fields(_wanted(kind, layout)["mappings"])
    absent = wanted.keys() - has.keys()
    if lacking := sorted(path for path in absent if path.split(".")[0] not in layout.unmapped):
        yield "error", f"the mapping lacks {listed(lacking)}", REBUILD
    for path in sorted(wanted.keys() & has.keys()):
        if path == "vector":
            yield from _vector(has[path], wanted[path], layout)
        elif has[path] != wanted[path]:
            yield "error", f"`{path}` is mapped as {has[path]}, not {wanted[path]}", REBUILD
    source = mapping.get("_source", {})
    if source.get("enabled") is False or source.get("excludes") or source.get("includes"):
        yield "error", f"`_source` is {source}, so a change of ACL erases what it omits", REBUILD
    if extra := sorted(has.keys() - wanted.keys()):
        remedy = "They do no harm, but find out what else writes to this index."
        yield "warning", f"the mapping has fields that are not ours: {listed(extra)}", remedy
    if mapping.get("dynamic") != "strict":
        yield "warning", "the mapping can grow", "Put a mapping with `dynamic` set to `strict`."


def _fields(mapping: Mapping[str, Any], prefix: str = "") -> Fields:
    """Return each field's own parameters, by its dotted path."""
    fields: Fields = {}
    for name, body in {**mapping.get("properties", {}), **mapping.get("fields", {})}.items():
        fields[prefix + name] = {k: v for k, v in body.items() if k not in ("properties", "fields")}
        fields |= _fields(body, f"{prefix}{name}.")
    return fields


def _vector(has: Mapping[str, Any], usual: Mapping[str, Any], layout: Layout) -> Iterator[Problem]:
    method = has.get("method", {})
    essentials = {
        "type": (has.get("type"), usual["type"]),
        "dimension": (has.get("dimension"), layout.encoder.dimension),
        "engine": (method.get("engine"), layout.settings.engine),
        "space": (method.get("space_type", has.get("space_type")), usual["method"]["space_type"]),
    }
    for what, (actual, wanted) in essentials.items():
        if actual != wanted:
            yield "error", f"the vector's {what} is {actual}, not {wanted}", REBUILD
    parameters = method.get("parameters", {})
    for what, wanted in usual["method"]["parameters"].items():
        if (actual := parameters.get(what, 0)) < wanted:
            found = f"the graph's `{what}` is {actual or 'unset'}, not {wanted}, which costs recall"
            yield "warning", found, REBUILD
    encoder = parameters.get("encoder", {}).get("name", "flat")
    quantised = encoder != "flat" or has.get("compression_level", "1x") != "1x"
    if quantised != (layout.settings.quantisation != "none"):
        yield "warning", "the vectors are not quantised as `_meta` says", REBUILD


def _settings(kind: str, has: Mapping[str, Any], layout: Layout) -> Iterator[Problem]:
    wanted = _wanted(kind, layout)["settings"]
    if wanted.get("index.knn") and has.get("index.knn") != "true":
        yield "error", "`index.knn` is off", REBUILD
    analysis = _flat(wanted.get("analysis", {}), "index.analysis")
    if changed := [key for key, value in analysis.items() if has.get(key) != value]:
        yield "error", f"the analysis of words differs at {listed(changed)}", REBUILD
    for key in _DERIVED_SOURCE:
        if has.get(key) == "true" and kind == "passages":
            yield "error", f"`{key}` is on, so a change of ACL may damage a passage", REBUILD
    if has.get("index.replication.type") == "SEGMENT":
        found = (
            "segment replication is on, so a write may not be searchable when it returns, "
            "and a revocation can lapse for a moment if its primary is lost"
        )
        yield "warning", found, f"Make document replication the default. {REBUILD}"
    if str(has.get("index.translog.durability")).lower() == "async":
        found = "the translog is asynchronous, so a crash can undo an acknowledged revocation"
        yield "warning", found, "Set `index.translog.durability` to `request`."
    for key, least in _LEAST_SETTINGS.items():
        if int(has.get(key, least)) < least:
            found = f"`{key}` is {has[key]}, and requests may need {least:,}"
            yield "warning", found, "Set it to null, which is OpenSearch's default."


def _flat(value: Any, key: str) -> dict[str, Any]:
    """Flatten settings as OpenSearch gives them back."""
    if not isinstance(value, dict):
        return {key: value if isinstance(value, list) else str(value)}
    return {k: v for name, inner in value.items() for k, v in _flat(inner, f"{key}.{name}").items()}


def _unreadable(run: Run, fields: SourceFields) -> str | None:
    """Make the requests of a search's realtime check. Return why they fail, if they do."""
    try:
        members = read_members(run.cluster, fields)
    except RagError as error:
        return str(error)
    for member in members:
        probe = probe_getting(run.cluster, member.index)
        if probe.state == "refused":
            return f"Grant this account {probe.detail} on {member.index}."
        if probe.state != "granted":
            return f"Open {member.index}, or bring its shards back ({probe.detail})."
    return None


def _source_fields(run: Run, fields: SourceFields) -> Iterator[Finding]:
    bodies = [body for _, body in sample_source(run.cluster, fields, SAMPLE)[1]]
    try:
        uses = describe_fields(run.cluster, fields, bodies, allow_unknown=True)
    except InputError as error:
        yield Finding("source", "error", str(error), REBUILD)
        return
    for use in uses:
        if use.warning and use.type == "unmapped":
            # Without it, documents are hidden; or for a deny list or a tenant, shown too widely.
            level: Level = "error" if bodies and use.role not in _COSMETIC_ROLES else "warning"
            remedy = f"If it is yet to come, add it to the source's mapping. Otherwise: {REBUILD}"
            yield Finding("source", level, f"{use.warning} It is the `{use.role}` field.", remedy)
        elif use.warning:
            remedy = "Give principals their names exactly as the documents have them."
            yield Finding("source", "warning", use.warning, remedy)


def _renames(run: Run, fields: SourceFields) -> Iterator[Finding]:
    if "ledger" not in run.serving:
        return
    notes = Ledger(run.cluster, run.layout).field_notes()
    for member in map(notes.applied, read_members(run.cluster, fields)):
        if member.doubted:
            yield Finding(
                "source",
                "warning",
                f"{member.index} lacks {listed(sorted(map(repr, member.doubted)))}, which another "
                "index of the source has, so its documents are hidden.",
                f"If nothing was renamed, run `sync --allow-unknown` once. Otherwise: {REBUILD}",
            )
