"""The permission clause, and the stored form of an ACL."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from rag_opensearch.acl import (
    UNRESTRICTED,
    Acl,
    Asker,
    Principal,
    StoredAcl,
    UnsurePrincipal,
    lets_in,
)
from rag_opensearch.errors import InputError

Query = dict[str, Any]
NOBODY: Final = Acl()
OTHER_TENANTS: Final = "other tenants"


def check_asker(reader: object) -> None:
    if reader is not UNRESTRICTED and not isinstance(reader, Principal):
        raise InputError(
            f"Every read needs a Principal, not {type(reader).__name__}. "
            "Pass Principal(user, groups=[...]), or UNRESTRICTED to read past every ACL."
        )


def permission_clause(reader: Asker, *narrowing: Query) -> Query:
    """Matches the passages or records that `reader` may see and all of `narrowing` match."""
    check_asker(reader)
    required: list[Query] = [
        {"exists": {"field": "acl.public"}},
        {"exists": {"field": "write"}},
        *narrowing,
    ]
    if reader is UNRESTRICTED:
        return {"bool": {"filter": required}}
    entries = reader.entries
    tenants: list[Query] = [{"bool": {"must_not": {"exists": {"field": "acl.tenant"}}}}]
    if reader.tenant is not None:
        tenants.append({"term": {"acl.tenant": reader.tenant}})
    grants: list[Query] = [{"term": {"acl.public": True}}, {"terms": {"acl.allow": entries}}]
    denials: Query = {"terms": {"acl.deny": reader.deniable}}
    if isinstance(reader, UnsurePrincipal):
        denials = any_of([denials, {"prefix": {"acl.deny": "group:"}}])
    return {"bool": {"filter": [*required, any_of(tenants), any_of(grants)], "must_not": denials}}


def any_of(queries: list[Query]) -> Query:
    # OpenSearch lets an empty `should` match everything.
    if not queries:
        return {"match_none": {}}
    return {"bool": {"should": queries, "minimum_should_match": 1}}


def may_read(reader: Asker, acl: Acl | None) -> bool:
    return acl is not None and (reader is UNRESTRICTED or acl.access(reader).visible)


def opened(old: Acl, new: Acl) -> list[str]:
    """Whom `new` may let in and `old` does not. Who is in a group is not known here."""
    if not lets_in(new):
        return []
    grants = ["everyone"] if new.public else sorted({*new.allow} - {*old.allow} - {*new.deny})
    whom = [*([] if old.public else grants), *sorted({*old.deny} - {*new.deny})]
    return [*dict.fromkeys(whom), *([] if old.tenant in (None, new.tenant) else [OTHER_TENANTS])]


def revoked(acl: Acl, before: Acl, after: Acl) -> Acl:
    """`acl` without what the change from `before` to `after` takes away. It adds nothing."""
    if after.public:
        allow, public = acl.allow, acl.public
    elif before.public and acl.public:
        allow, public = after.allow, False
    else:
        allow, public = {*acl.allow} - ({*before.allow} - {*after.allow}), acl.public
    tenant = None if after.tenant == before.tenant else after.tenant
    if tenant and acl.tenant not in (None, tenant):
        allow, public = (), False
    deny = {*acl.deny, *({*after.deny} - {*before.deny})}
    return replace(acl, allow=allow, deny=deny, public=public, tenant=acl.tenant or tenant)


def acl_source(acl: Acl | None) -> dict[str, Any] | None:
    if acl is None:
        return None
    return {"allow": acl.allow, "deny": acl.deny, "public": acl.public, "tenant": acl.tenant}


def parse_acl(source: Any) -> Acl | None:
    """None, which nobody may read, for anything but a whole and valid ACL."""
    try:
        fields = source["allow"], source["deny"], source["public"], source["tenant"]
        with suppress(InputError):
            if set((acl := Acl(*fields)).deny) == set(source["deny"]):
                return acl
        return StoredAcl(*fields)
    except (KeyError, TypeError, InputError):
        return None
