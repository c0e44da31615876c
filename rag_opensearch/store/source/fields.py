"""Reading a source document's fields as text, metadata and an ACL."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from itertools import accumulate
from typing import Any, Final

from rag_opensearch.acl import Acl
from rag_opensearch.errors import InputError
from rag_opensearch.formats.markup import has_comment
from rag_opensearch.links import clear_date, web_link
from rag_opensearch.settings import SourceFields
from rag_opensearch.store.permissions import NOBODY
from rag_opensearch.store.source.text import joined_text, joined_title
from rag_opensearch.text import without_comments
from rag_opensearch.types import Document, Place

Body = Mapping[str, Any]
_KNOWN: Final = re.compile(r"(?:user|group):.", re.DOTALL)
_NEGATIVE: Final = re.compile(
    r"\s*(?:[-!^~]|not\W"
    r"|(?=[^:]*:)[^:]*?(?:den[yi]|block|exclu|except|disallow|banned|forbid|revok))",
    re.I,
)


def read_document(
    fields: SourceFields,
    doc_id: str,
    body: Body,
    twins: Iterable[Body] = (),
    unsure: Collection[str] = (),
) -> Document:
    """Build the document. If `read_acl` cannot understand its permissions, they allow nobody."""
    try:
        acl = read_acl(fields, body, twins, unsure)
    except InputError:
        acl = NOBODY
    title = joined_title(values_at(body, fields.title) if fields.title else ())
    try:
        text, places = read_text(fields, body)
    except InputError:
        text, places = "", ()
    metadata = _uncommented(_metadata(body, fields.metadata))
    urls, dates = (values_at(body, path) if path else () for path in (fields.url, fields.updated))
    url = next(filter(None, map(web_link, urls)), None)
    updated = max(filter(None, (clear_date(v, fields.date_formats) for v in dates)), default=None)
    return Document(
        doc_id, text, title, metadata, acl, source=doc_id, places=places, url=url, updated=updated
    )


def read_text(fields: SourceFields, body: Body) -> tuple[str, tuple[Place, ...]]:
    """Return the text and its places. If this raises, `read_document` gives no text."""
    values = {path: values_at(body, path) for path in fields.text}
    return joined_text(values, apart=fields.source_security)


def read_acl(
    fields: SourceFields, body: Body, twins: Iterable[Body] = (), unsure: Collection[str] = ()
) -> Acl:
    """Return who may see `body` and all its `twins`. Each must have the `unsure` fields."""
    return reduce(_in_both, (_own_acl(fields, each, unsure) for each in (body, *twins)))


def values_at(body: Body, path: str) -> Iterator[Any]:
    """Yield what OpenSearch would index under `path`: arrays flattened, and no nulls."""
    return _flat(list(matches(body, path)))


def levels(path: str) -> list[str]:
    """Return `a`, `a.b` and `a.b.c` for `a.b.c`."""
    return list(accumulate(path.split("."), "{}.{}".format))


def has_key(body: Body, path: str) -> bool:
    return bool(list(matches(body, path)))


def has_comments(fields: SourceFields, body: Body) -> bool:
    def values(*roles: str) -> Iterator[Any]:
        return (v for role, path in fields.named if role in roles for v in values_at(body, path))

    return any(has_comment(str(value)) for value in values("text", "title")) or any(
        _uncommented(value) != value for value in values("metadata")
    )


def unknown_entries(fields: SourceFields, body: Body) -> list[str]:
    """The allow entries of other kinds than `user:` and `group:`. They grant nothing."""
    return [entry for entry in _names(body, fields.allow) if entry and not _KNOWN.match(entry)]


def _allowed(entries: list[str]) -> list[str]:
    """Leave out those of unknown kinds, unless they may be meant to deny, or none has a kind."""
    if not any(":" in entry for entry in entries) or any(map(_NEGATIVE.match, entries)):
        return entries
    return [entry for entry in entries if _KNOWN.match(entry)]


def _in_both(one: Acl, other: Acl) -> Acl:
    public, tenants = one.public and other.public, {one.tenant, other.tenant} - {None}
    lists = [set(acl.allow) for acl in (one, other) if not acl.public]
    allow = set.intersection(*lists) if lists else set()
    if len(tenants) > 1 or not (public or allow):
        raise InputError("It has copies under several routings that share no reader. Delete one.")
    return Acl(allow, {*one.deny, *other.deny}, public, tenants.pop() if tenants else None)


def _own_acl(fields: SourceFields, body: Body, unsure: Collection[str]) -> Acl:
    def entries(whole: Iterable[str], users: Iterable[str], groups: Iterable[str]) -> list[str]:
        kinds = (("", whole), ("user:", users), ("group:", groups))
        return [kind + name for kind, paths in kinds for name in _names(body, paths) if name]

    for path in sorted(unsure):
        if all(value is None for value in matches(body, path)):
            raise InputError(
                f"Its index lacks {path!r}, which another has. If that was renamed, attach again "
                "with both names. If not, run `sync --allow-unknown` once."
            )
    flags = list(values_at(body, fields.public)) if fields.public else []
    tenants = set(_names(body, [fields.tenant] if fields.tenant else []))
    if len(tenants) > 1:
        raise InputError(f"{fields.tenant!r} must name one tenant, not {len(tenants)}.")
    if fields.needs_tenant and not tenants:
        raise InputError(
            f"{fields.tenant!r} names no tenant. To let all tenants share such documents, run "
            "`attach` again with --share-without-tenant."
        )
    return Acl(
        _allowed(entries(fields.allow, fields.allow_users, fields.allow_groups)),
        entries(fields.deny, fields.deny_users, fields.deny_groups),
        fields.all_public or (bool(flags) and all(f is True or f == "true" for f in flags)),
        tenants.pop() if tenants else None,
    )


def matches(value: Any, path: str) -> Iterator[Any]:
    """`a.b` is a key `b` inside `a`, a key `a.b`, or both at once."""
    for each in _flat(value):
        if not isinstance(each, Mapping):
            continue
        for key, child in each.items():
            if key == path:
                yield child
            elif path.startswith(f"{key}."):
                yield from matches(child, path[len(key) + 1 :])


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


def _uncommented(value: Any) -> Any:
    """Remove the HTML comments from its strings, as the source's users are not shown them."""
    if isinstance(value, list):
        return [_uncommented(each) for each in value]
    if isinstance(value, Mapping):
        return {key: _uncommented(each) for key, each in value.items()}
    return without_comments(value) if isinstance(value, str) else value


def _metadata(body: Body, paths: Iterable[str]) -> dict[str, Any]:
    """Nest the values as their paths are, so that a filter on `metadata.PATH` finds each."""
    metadata: dict[str, Any] = {}
    for path in paths:
        inside_another = any(path.startswith(f"{other}.") for other in paths)
        if not inside_another and (found := list(matches(body, path))):
            *parents, key = path.split(".")
            level = metadata
            for parent in parents:
                level = level.setdefault(parent, {})
            level[key] = found[0] if len(found) == 1 else found
    return metadata
