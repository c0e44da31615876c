"""Whether the named fields exist in the source, and hold what their roles need."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.source_fields import ALLOW_ROLES, DENY_ROLES, SourceFields
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import read_mappings
from rag_opensearch.store.source.reading import Body, values_at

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
    cluster: Cluster, fields: SourceFields, sample: Sequence[Body], *, allow_unknown: bool
) -> list[FieldUse]:
    """Refuses a field that is not there, unless `allow_unknown`, or that cannot be read."""
    mappings = read_mappings(cluster, fields.source).values()
    known = {path: entry for mapping in mappings for path, entry in _properties(mapping)}
    uses = []
    for role, path in fields.named:
        sampled = sum(any(True for _ in values_at(body, path)) for body in sample)
        _check_readable(role, path, known)
        warning = None
        if path not in known and not sampled:
            similar = get_close_matches(path.lower(), known, 1, 0.5)
            warning = f"{fields.source!r} has no field {path!r}."
            if not allow_unknown and (sample or role in HIDING_ROLES):
                guess = f"Did you mean {similar[0]!r}?" if similar else "Check its spelling."
                raise InputError(f"{warning} {guess} If it is yet to come, pass --allow-unknown.")
        elif role in (*ALLOW_ROLES, *HIDING_ROLES) and "normalizer" in known.get(path, {}):
            warning = f"The source normalises {path!r}, but here names must match as written."
        kind = known[path].get("type", "object") if path in known else "unmapped"
        uses.append(FieldUse(role, path, kind, sampled, warning))
    return uses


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
    if role != "metadata" and "properties" in entry:
        inner = f"{path}.{next(iter(entry['properties']))}"
        raise InputError(f"{path!r} is an object. Name a field inside it, such as {inner!r}.")


def _properties(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, entry in mapping.get("properties", {}).items():
        yield prefix + name, entry
        yield from _properties(entry, f"{prefix}{name}.")
