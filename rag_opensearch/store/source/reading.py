"""A source document's fields as text, metadata and an ACL."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.settings import MAX_TITLE_LENGTH
from rag_opensearch.source_fields import SourceFields
from rag_opensearch.types import Acl, Document

NOBODY: Final = Acl()

Body = Mapping[str, Any]


def read_document(fields: SourceFields, doc_id: str, body: Body) -> Document:
    """Permissions that cannot be understood allow nobody."""
    try:
        acl = read_acl(fields, body)
    except InputError:
        acl = NOBODY
    title = " ".join(_texts(body, [fields.title] if fields.title else []))[:MAX_TITLE_LENGTH]
    text = "\n\n".join(_texts(body, fields.text))
    return Document(doc_id, text, title, _metadata(body, fields.metadata), acl, source=doc_id)


def read_acl(fields: SourceFields, body: Body) -> Acl:
    def entries(whole: Iterable[str], users: Iterable[str], groups: Iterable[str]) -> list[str]:
        kinds = (("", whole), ("user:", users), ("group:", groups))
        return [kind + name for kind, paths in kinds for name in _names(body, paths) if name]

    flags = list(values_at(body, fields.public)) if fields.public else []
    tenants = set(_names(body, [fields.tenant] if fields.tenant else []))
    if len(tenants) > 1 or (fields.require_tenant and not tenants):
        raise InputError(f"{fields.tenant!r} must name one tenant, not {len(tenants)}.")
    return Acl(
        entries(fields.allow, fields.allow_users, fields.allow_groups),
        entries(fields.deny, fields.deny_users, fields.deny_groups),
        fields.all_public or (bool(flags) and all(f is True or f == "true" for f in flags)),
        tenants.pop() if tenants else None,
    )


def allows_nobody(acl: Acl | None) -> bool:
    return acl is None or not (acl.public or acl.allow)


def values_at(body: Body, path: str) -> Iterator[Any]:
    """What OpenSearch would index under `path`: arrays are flattened, and nulls left out."""
    return _flat(list(_matches(body, path)))


def has_key(body: Body, path: str) -> bool:
    return bool(list(_matches(body, path)))


def _matches(value: Any, path: str) -> Iterator[Any]:
    """`a.b` is a key `b` inside `a`, a key `a.b`, or both at once."""
    for each in _flat(value):
        if not isinstance(each, Mapping):
            continue
        for key, child in each.items():
            if key == path:
                yield child
            elif path.startswith(f"{key}."):
                yield from _matches(child, path[len(key) + 1 :])


def _flat(value: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        if isinstance(each := waiting.pop(), list):
            waiting += reversed(each)
        elif each is not None:
            yield each


def _names(body: Body, paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        for value in values_at(body, path):
            if type(value) not in (str, int):
                raise InputError(f"{path!r} holds a {type(value).__name__} where a name belongs.")
            yield str(value)


def _texts(body: Body, paths: Iterable[str]) -> list[str]:
    values = (value for path in paths for value in values_at(body, path))
    return [str(value) for value in values if type(value) in (str, int, float) and value != ""]


def _metadata(body: Body, paths: Iterable[str]) -> dict[str, Any]:
    """Nested as the paths are, so that a filter on `metadata.PATH` finds each."""
    metadata: dict[str, Any] = {}
    for path in paths:
        inside_another = any(path.startswith(f"{other}.") for other in paths)
        if not inside_another and (found := list(_matches(body, path))):
            *parents, key = path.split(".")
            level = metadata
            for parent in parents:
                level = level.setdefault(parent, {})
            level[key] = found[0] if len(found) == 1 else found
    return metadata
