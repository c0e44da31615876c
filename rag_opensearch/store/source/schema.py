"""Checking that the attached fields exist in the source, can be read, and were not renamed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.links import read_date, web_link
from rag_opensearch.settings import ALLOW_ROLES, HIDING_ROLES, SourceFields
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.reads import refresh
from rag_opensearch.store.security import mapped_fields
from rag_opensearch.store.source.documents import SAMPLE, Member, is_stored, sample_source
from rag_opensearch.store.source.fields import Body, has_key, levels, values_at
from rag_opensearch.store.source.ledger import FieldNotes, IndexField
from rag_opensearch.store.source.text import NOT_TEXT
from rag_opensearch.types import EncoderIdentity

_NOT_DENSE: Final = {"binary", "rank_features", "sparse_vector"}


@dataclass(frozen=True)
class FieldUse:
    role: str
    path: str
    type: str
    sampled: int
    """How many documents of the sample have a value there."""
    warning: str | None


def describe_fields(
    cluster: Cluster, fields: SourceFields, few: Sequence[Body], *, allow_unknown: bool
) -> list[FieldUse]:
    """Describe each field. Refuse one that is unreadable, or absent unless `allow_unknown`."""
    known = _merged(_checked_mappings(cluster, fields))
    uses = []
    for role, path in fields.named:
        sampled = sum(any(True for _ in values_at(body, path)) for body in few)
        warning = None
        if path not in known and not sampled:
            similar = get_close_matches(path.lower(), known, 1, 0.5)
            warning = f"{fields.source!r} has no field {path!r}."
            if not allow_unknown and (few or role in HIDING_ROLES):
                guess = f"Did you mean {similar[0]!r}?" if similar else "Check its spelling."
                raise InputError(f"{warning} {guess} If it is yet to come, pass --allow-unknown.")
        elif role in (*ALLOW_ROLES, *HIDING_ROLES) and "normalizer" in known.get(path, {}):
            warning = f"The source normalises {path!r}, but here names must match as written."
        elif role == "tenant" and few and not sampled:
            fate = "they are hidden" if fields.needs_tenant else "all tenants share them"
            warning = f"No sampled document has {path!r}, so {fate}."
        elif role in ("text", "title"):
            _check_text(path, known.get(path, {}).get("type"), few)
        elif role in ("allow", "deny"):
            warning = _unknown_entry(role, path, few)
        elif role in ("url", "updated"):
            warning = _unusable(fields, role, path, few)
        elif role == "metadata" and fields.source_security:
            _check_plain(path, known.get(path, {}), few)
        kind = known[path].get("type", "object") if path in known else "unmapped"
        uses.append(FieldUse(role, path, kind, sampled, warning))
    return uses


def with_date_formats(cluster: Cluster, fields: SourceFields) -> SourceFields:
    """Note how the mappings spell `updated`, which alone tells what 03/04/2025 is."""
    if not fields.updated:
        return fields
    mappings = _checked_mappings(cluster, fields).values()
    entries = (dict(mapped_fields(each)).get(fields.updated, {}) for each in mappings)
    formats = {each for entry in entries for each in entry.get("format", "").split("||") if each}
    return replace(fields, date_formats=sorted(formats))


def check_vector_field(cluster: Cluster, fields: SourceFields, encoder: EncoderIdentity) -> None:
    """Refuse by the mapping, so that a source with no vector yet is refused too."""
    path, otherwise = str(fields.vector), "leave out --vector-field to have the passages encoded"
    for index, mapping in _checked_mappings(cluster, fields).items():
        entry = dict(mapped_fields(mapping)).get(path, {})
        if not is_stored(path, mapping.get("_source", {})):
            raise InputError(
                f"Index {index!r} leaves {path!r} out of `_source`, so it cannot be read. Name a "
                f"field that is stored, or {otherwise}."
            )
        if {entry.get("type"), entry.get("data_type", "").lower()} & _NOT_DENSE:
            raise InputError(
                f"{path!r} holds binary or sparse vectors, and an encoder gives dense ones. Name "
                f"a field of floats or bytes, or {otherwise}."
            )
        if (size := int(entry.get("dimension", encoder.dimension))) != encoder.dimension:
            raise InputError(
                f"The vectors in {path!r} have {size} dimensions, but those of the encoder "
                f"{encoder.name!r} have {encoder.dimension}. Name their model with --encoder or "
                f"--encoder-endpoint, or {otherwise}."
            )


def review_fields(
    cluster: Cluster,
    fields: SourceFields,
    members: Sequence[Member],
    changed: Collection[Member],
    before: FieldNotes,
    allow_unknown: bool,
) -> FieldNotes:
    """Look for renamed deny or tenant fields, as reading on would lift every denial."""
    mappings = _checked_mappings(cluster, fields)
    present = {member.identity for member in members}
    vouched = {each for each in before.vouched if each[0] in present}
    for member in changed:
        # A closed mapping says nothing of the field, so the documents must.
        mapping = mappings.get(member.index, {})
        unseen = {path for path in member.unmapped if (member.identity, path) not in vouched}
        if unseen := {path for path in unseen if _is_closed(mapping, path)}:
            found = _sampled(cluster, replace(fields, source=member.index), unseen) or ()
            vouched |= {(member.identity, path) for path in found}
    known = {*_merged(mappings), *(path for _, path in vouched)}
    paths = _still_there(cluster, fields, known, before.paths)
    if (lost := before.paths - paths) and not allow_unknown:
        raise InputError(
            f"{fields.source!r} no longer has the field {min(lost)!r}, which hid documents. If it "
            "was renamed, attach again under another name. If no document needs it, run "
            "`sync --allow-unknown` once."
        )
    doubted = _doubts(fields, members, mappings, vouched)
    if allow_unknown:
        vouched, doubted = vouched | doubted, set()
    return FieldNotes(paths, frozenset(vouched), frozenset(doubted))


def has_new_doubts(
    cluster: Cluster, fields: SourceFields, members: Sequence[Member], notes: FieldNotes
) -> bool:
    """Tell whether a document written since the review has brought a renamed field."""
    if len(members) == 1 or not any(member.unmapped for member in members):
        return False
    mappings = _checked_mappings(cluster, fields)
    return not _doubts(fields, members, mappings, notes.vouched) <= notes.doubted


def _unusable(fields: SourceFields, role: str, path: str, few: Sequence[Body]) -> str | None:
    """Say why a sampled document will lack its link or date."""
    for value in (value for body in few for value in values_at(body, path) if value != ""):
        if role == "url" and not web_link(value):
            return f"Some values of {path!r} are no http or https address, and give no link."
        try:
            if role == "updated":
                read_date(value, fields.date_formats)
        except InputError as error:
            return f"Some values of {path!r} give no date. {error}"
    return None


def _doubts(
    fields: SourceFields,
    members: Sequence[Member],
    mappings: Mapping[str, Any],
    vouched: Collection[IndexField],
) -> set[IndexField]:
    """Find indices that lack a field which another has, and have a new one or would hide it."""
    known = {each: dict(mapped_fields(mappings.get(each.index, {}))) for each in members}
    named = {level for path in fields.all_paths for level in levels(path)}
    doubts = set()
    for path in fields.hiding_paths:
        having = [m for m in members if path in known[m] or (m.identity, path) in vouched]
        familiar = named.union(*(known[member] for member in having))
        doubts |= {
            (member.identity, path)
            for member in members
            if having and member not in having
            if known[member].keys() - familiar or _is_closed(mappings.get(member.index, {}), path)
        }
    return doubts


def _is_closed(mapping: Mapping[str, Any], path: str) -> bool:
    """Tell whether documents can have an unmapped field at or beside `path`."""
    known = dict(mapped_fields(mapping))
    return any(
        each.get("dynamic") == "false"
        or each.get("enabled") is False
        or each.get("type") == "flat_object"
        for each in (mapping, *(known.get(level, {}) for level in levels(path)))
    )


def _still_there(
    cluster: Cluster, fields: SourceFields, known: Collection[str], before: frozenset[str]
) -> frozenset[str]:
    """Return the `known` deny and tenant fields, and those of `before` that may remain."""
    mapped = fields.hiding_paths.intersection(known)
    if not (unmapped := before - mapped):
        return mapped
    found = _sampled(cluster, fields, unmapped)
    return mapped | (unmapped if found is None else found)


def _sampled(cluster: Cluster, fields: SourceFields, paths: Collection[str]) -> set[str] | None:
    """Return the `paths` that a sample has. None if there are no documents."""
    refresh(cluster, fields.source)
    bodies = [body for _, body in sample_source(cluster, fields, SAMPLE)[1]]
    return {p for p in paths if any(has_key(body, p) for body in bodies)} if bodies else None


def _checked_mappings(cluster: Cluster, fields: SourceFields) -> dict[str, Any]:
    wanted = [f"*.mappings.{key}" for key in ("properties", "dynamic", "enabled", "_source")]
    with cluster.translating(f"read the source {fields.source!r}"):
        reply = cluster.client.indices.get(index=fields.source, filter_path=wanted)
    for body in reply.values():
        own = dict(mapped_fields(body["mappings"]))
        for role, path in fields.named:
            _check_readable(role, path, own)
    return {index: body["mappings"] for index, body in reply.items()}


def _check_plain(path: str, entry: Mapping[str, Any], few: Sequence[Body]) -> None:
    """An object would go missing from just the documents where a role hides a part of it."""
    sampled = (value for body in few for value in values_at(body, path))
    objects = (each for each in (entry.get("properties"), *sampled) if isinstance(each, Mapping))
    if inner := next((key for each in objects for key in each), None):
        raise InputError(
            f"{path!r} is an object, and a role may hide a part of it. With --source-security, "
            f"name each field inside it, such as {f'{path}.{inner}'!r}."
        )


def _merged(mappings: Mapping[str, Any]) -> dict[str, Any]:
    return {path: entry for each in mappings.values() for path, entry in mapped_fields(each)}


def _check_text(path: str, kind: str | None, few: Sequence[Body]) -> None:
    values = [value for body in few for value in values_at(body, path)]
    if kind in NOT_TEXT:
        remedy = "Pass it as --vector-field" if kind == "knn_vector" else "Leave it out"
        raise InputError(f"{path!r} is a {kind} field, which holds no text. {remedy}.")
    if values and all(isinstance(value, Mapping) for value in values):
        inner = f"{path}.{next((key for value in values for key in value), 'text')}"
        raise InputError(f"{path!r} is an object. Name a field inside it, such as {inner!r}.")


def _unknown_entry(role: str, path: str, few: Sequence[Body]) -> str | None:
    values = (str(value) for body in few for value in values_at(body, path))
    if not (odd := next((v for v in values if v and not v.startswith(("user:", "group:"))), None)):
        return None
    fate = "grants nothing" if role == "allow" else "hides its document from everybody"
    remedy = f" For bare names, pass --{role}-groups-field or --{role}-users-field."
    found = f"{path!r} holds {odd[:100]!r}, which is not user:NAME or group:NAME, and so {fate}."
    return found + remedy * (":" not in odd)


def _check_readable(role: str, path: str, known: Mapping[str, Mapping[str, Any]]) -> None:
    entry, parent = known.get(path, {}), path.rpartition(".")[0]
    origins = [other for other, each in known.items() if path in each.get("copy_to", ())]
    if entry.get("type") == "alias":
        origins = [entry["path"]]
    if path.rpartition(".")[2] in known.get(parent, {}).get("fields", {}):
        origins = [parent]
    if origins:
        names = " and ".join(map(repr, origins))
        raise InputError(f"{path!r} is made from {names} and is not stored. Name {names}.")
    if role in HIDING_ROLES and (entry.get("type") == "constant_keyword" or "null_value" in entry):
        raise InputError(
            f"{path!r} can take its value from the mapping, and would read as empty here. "
            "Attach a field whose value is in each document."
        )
    if role != "metadata" and "properties" in entry:
        inner = f"{path}.{next(iter(entry['properties']))}"
        raise InputError(f"{path!r} is an object. Name a field inside it, such as {inner!r}.")
