"""Whether the named fields exist in the source, and hold what their roles need."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.source_fields import ALLOW_ROLES, DENY_ROLES, SourceFields
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.shards import refresh
from rag_opensearch.store.source.copies import SAMPLE, sample
from rag_opensearch.store.source.reading import Body, has_key, values_at

# If one of these is misspelt, documents become visible. Any other only hides them.
HIDING_ROLES: Final = (*DENY_ROLES, "tenant")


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
    """Refuses a field that is not there, unless `allow_unknown`, or that cannot be read."""
    known = _checked_properties(cluster, fields)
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
        elif role == "tenant" and few and not sampled and not fields.require_tenant:
            warning = f"No sampled document has {path!r}, so all tenants share them."
        kind = known[path].get("type", "object") if path in known else "unmapped"
        uses.append(FieldUse(role, path, kind, sampled, warning))
    return uses


def hiding_fields(cluster: Cluster, fields: SourceFields, before: Collection[str]) -> set[str]:
    """The deny and tenant fields that are mapped, and those of `before` that may yet be there."""
    known = _checked_properties(cluster, fields)
    mapped = {path for role, path in fields.named if role in HIDING_ROLES and path in known}
    if not (unmapped := set(before) - mapped):
        return mapped
    refresh(cluster, fields.source)
    bodies = [body for _, body in sample(cluster, fields, SAMPLE)[1]]
    present = {path for path in unmapped if any(has_key(body, path) for body in bodies)}
    return mapped | (present if bodies else unmapped)


def _checked_properties(cluster: Cluster, fields: SourceFields) -> dict[str, Any]:
    with cluster.translating(f"read the source {fields.source!r}"):
        reply = cluster.client.indices.get(index=fields.source, filter_path="*.mappings.properties")
    known: dict[str, Any] = {}
    for body in reply.values():
        own = dict(_properties(body["mappings"]))
        for role, path in fields.named:
            _check_readable(role, path, own)
        known |= own
    return known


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


def _properties(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, entry in mapping.get("properties", {}).items():
        yield prefix + name, entry
        yield from _properties(entry, f"{prefix}{name}.")
