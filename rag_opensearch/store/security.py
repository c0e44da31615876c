"""What the security plugin hides: from our account, and from the users of an attached source.

Under document security (DLS), field security (FLS) or masking, a deny entry can read as absent or
as a hash, and `_mget` is not realtime. A least-privilege account cannot read its roles, so the
check of our account goes by what the plugin's `DlsFlsValveImpl` does to requests. Run it after the
read that it is to vouch for, so that a rule added meanwhile is not missed.
"""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final
from weakref import WeakKeyDictionary

from opensearchpy import exceptions

from rag_opensearch.errors import ClusterError
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.failures import NotOpenSearch
from rag_opensearch.store.layout import Layout, read_mappings
from rag_opensearch.store.pipelines import processor_types, read_pipeline
from rag_opensearch.store.reads import check_search

# Enabling the plugin takes a restart of the whole cluster. Rules are looked for at every read.
_REMEMBER_SECONDS: Final = 600
# The plugin refuses to profile under DLS, and to update under DLS, FLS or masking.
REFUSAL: Final = re.compile(r"is not supported when (FLS or )?DLS")
# DLS refuses to profile, and masking changes how this aggregation is run.
_PROFILE: Final = {
    "size": 0,
    "profile": True,
    "query": {"match_none": {}},
    "aggs": {"probe": {"terms": {"field": "_index"}}},
}
_UNDER_MASKING: Final = "MapStringTermsAggregator"
_IN_BOTH: Final = "doc_id revision write acl_version acl.allow acl.deny acl.public acl.tenant"
_READ_FIELDS: Final = {
    "records": f"{_IN_BOTH} deleted passages".split(),
    "passages": f"{_IN_BOTH} title text start end position metadata metadata_terms vector".split(),
}

_ROLE_RULES: Final = ("dls", "fls", "masked_fields")
_FILTERING_PROCESSORS: Final = ("filter_query", "script")
# A user's name or attribute, or a date: any value may come to stand there.
_VARIABLE: Final = re.compile(r"\$?\{.*\}")
# What Java's regular expressions read otherwise than Python's.
_JAVA_ONLY: Final = re.compile(r"\$\{|&&|\[[^]]*\[")
TRUST_REMEDY: Final = (
    "To let those rules decide, attach with --source-security in place of the ACL fields. If the "
    "ACL fields are the whole truth about who may read what, run `attach` once with "
    "--trust-acl-fields."
)


class RestrictedAccountError(ClusterError):
    remedy = "Use an account whose roles have no `dls`, `fls` or `masked_fields` there."

    def __init__(self, where: str) -> None:
        self.found = (
            f"Document security, field security or masking limits this account on {where}. That "
            "can hide a deny entry or delay a revocation, so nothing is served or stored."
        )
        super().__init__(f"{self.found} {self.remedy}")


@dataclass
class _Plugin:
    present: bool
    until: float
    may_bulk: bool = True
    """A refusal is remembered, as each one goes to the cluster's audit log."""


_plugins: Final = WeakKeyDictionary[Cluster, _Plugin]()


def check_account(cluster: Cluster, layout: Layout) -> None:
    """Raise if a rule limits this account on our own indices."""
    indices = [
        layout.index,
        *(alias.removesuffix("~alias") for alias in layout.companions.values()),
    ]
    where = f"the indices of {layout.name!r}"
    if not has_whole_view(cluster, indices, where) and (
        _is_filtered_or_masked(cluster, layout) or _misses_fields(cluster, layout)
    ):
        raise RestrictedAccountError(where)


def require_whole_view(cluster: Cluster, indices: Collection[str], where: str) -> None:
    """Raise unless this account is sure to see all of `indices`, which are not aliases."""
    if is_secured(cluster):
        with cluster.translating(f"tell whether this account sees all of {where}"):
            _try_update(cluster, indices, where)


def has_whole_view(cluster: Cluster, indices: Collection[str], where: str) -> bool:
    """Like `require_whole_view`, but return False if the account may not send the probe."""
    plugin = _plugin(cluster)
    if plugin.present and plugin.may_bulk:
        try:
            _try_update(cluster, indices, where)
        except exceptions.OpenSearchException as error:
            plugin.may_bulk = not isinstance(error, exceptions.AuthorizationException)
            return False
    return plugin.may_bulk


def is_secured(cluster: Cluster) -> bool:
    """Return False only if the cluster itself says that it has no security plugin."""
    return _plugin(cluster).present


def limiting_roles(cluster: Cluster, source: str, also_reading: str = "") -> list[str] | None:
    """List the roles with DLS, FLS or masking on the source. None if they may not be read.

    With `also_reading`, only those that grant something on the indices of that name.
    """
    if not is_secured(cluster):
        return []
    with cluster.translating("read the security plugin's roles"):
        try:
            roles = cluster.client.security.get_roles()
        except NotOpenSearch:  # A gateway that keeps the plugin's API to itself.
            return None
        except exceptions.TransportError as error:
            if error.status_code == 400 and "no handler found" in str(error):
                return []
            if error.status_code in (400, 401, 403, 404, 405):
                return None
            raise
    names = _names(cluster, source)
    ours = [also_reading, f"{also_reading}~passages~0"]
    return sorted(
        {
            name
            for name, role in roles.items()
            for entry in role.get("index_permissions", ())
            if any(map(entry.get, _ROLE_RULES))
            and _covers(entry, names)
            and (not also_reading or _grants(role, ours))
        }
    )


def filtering_pipeline(cluster: Cluster, source: str) -> str | None:
    """Say what is wrong with serving the source, if a default pipeline may hide documents."""
    wanted = "*.settings.index.search.default_pipeline"
    with cluster.translating(f"read the source {source!r}"):
        reply = cluster.client.indices.get(index=source, filter_path=wanted)
    names = {each["settings"]["index"]["search"]["default_pipeline"] for each in reply.values()}
    for name in sorted(names - {"_none"}):
        with suppress(ClusterError):  # One that may not be read may filter.
            if processor_types(read_pipeline(cluster, name) or {}).isdisjoint(
                _FILTERING_PROCESSORS
            ):
                continue
        return (
            f"The default search pipeline {name!r} of {source!r} may hide documents, and answers "
            "would bypass it. To leave those out, attach an alias that has the same filter."
        )
    return None


def describe_bypass(source: str, roles: Collection[str] | None) -> str:
    """Say what is wrong with serving a source that has these `limiting_roles`."""
    rules = f"document security, field security or masking on {source!r}"
    if roles is None:
        return (
            f"This account may not read the cluster's roles, so it cannot tell whether any has "
            f"{rules}. Answers would bypass such rules."
        )
    return f"These roles have {rules}, which answers would bypass: {', '.join(map(repr, roles))}."


def describe_exposure(name: str, source: str, roles: Collection[str]) -> tuple[str, str]:
    """Say what is wrong with roles that are limited on the source but reach our copy of it."""
    return (
        f"These roles are limited on {source!r}, but their patterns also cover {name!r}, where "
        f"their users could read every passage directly: {', '.join(map(repr, roles))}.",
        "Attach under a name that those patterns do not cover, or narrow them.",
    )


def mapped_fields(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each field of a mapping, with its dotted path."""
    for name, entry in mapping.get("properties", {}).items():
        yield prefix + name, entry
        yield from mapped_fields(entry, f"{prefix}{name}.")


def may_match(pattern: str, names: Collection[str]) -> bool:
    """Tell whether a role's index pattern could name one of `names`. In doubt, it does."""
    if len(pattern) > 1 and pattern[0] == pattern[-1] == "/":
        expression = ".*" if _JAVA_ONLY.search(pattern) else pattern[1:-1]
    else:
        glob = "*" if pattern == "_all" else _VARIABLE.sub("*", pattern.strip("<>"))
        expression = re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".")
    try:
        return any(re.fullmatch(expression, name) for name in names)
    except re.error:
        return True


def _covers(entry: Mapping[str, Any], names: Collection[str]) -> bool:
    return any(may_match(pattern, names) for pattern in entry["index_patterns"])


def _grants(role: Mapping[str, Any], names: Collection[str]) -> bool:
    entries = role["index_permissions"]
    return any(entry.get("allowed_actions") and _covers(entry, names) for entry in entries)


def _plugin(cluster: Cluster) -> _Plugin:
    plugin = _plugins.get(cluster)
    if plugin is None or plugin.until < time.monotonic():
        try:
            cluster.client.transport.perform_request("GET", "/_plugins/_security/health")
            present = True
        except exceptions.OpenSearchException as error:
            present = "no handler found" not in str(error)
        plugin = _plugins[cluster] = _Plugin(present, time.monotonic() + _REMEMBER_SECONDS)
    return plugin


def _try_update(cluster: Cluster, indices: Collection[str], where: str) -> None:
    """Probe with a `_bulk` update, which the plugin refuses under any of the three rules.

    Otherwise `require_alias` turns it down before it reaches a shard. So it writes nothing, and
    needs no privilege on the indices.
    """
    updates = (bulk.operation("update", {"_index": i, "_id": "-"}, '{"doc":{}}') for i in indices)
    try:
        cluster.client.bulk(body=b"".join(updates), require_alias=True)
    except exceptions.TransportError as error:
        if REFUSAL.search(str(error.info)):
            raise RestrictedAccountError(where) from None
        raise


def _is_filtered_or_masked(cluster: Cluster, layout: Layout) -> bool:
    action = f"tell whether this account sees all of {layout.name!r}"
    params = {"search_pipeline": "_none", "allow_partial_search_results": "false"}
    with cluster.translating(action):
        try:
            reply = cluster.client.search(
                index=[layout.name, layout.records], body=_PROFILE, params=params
            )
        except exceptions.TransportError as error:
            if REFUSAL.search(str(error.info)):
                return True
            raise
    check_search(reply, action)
    shards = reply["profile"]["shards"]
    return any(each["type"] == _UNDER_MASKING for shard in shards for each in shard["aggregations"])


def _misses_fields(cluster: Cluster, layout: Layout) -> bool:
    """Detect FLS, which takes a field out of the mapping too."""
    for index, mapping in read_mappings(cluster, f"{layout.name},{layout.records}").items():
        wanted = _READ_FIELDS["records" if "~records~" in index else "passages"]
        if not dict(mapped_fields(mapping)).keys() >= set(wanted):
            return True
    return False


def _names(cluster: Cluster, source: str) -> set[str]:
    """List every name of the source's indices: a rule on an alias or data stream covers them."""
    wanted = ("*.aliases", "*.data_stream", "*.settings.index.uuid")
    with cluster.translating(f"read the source {source!r}"):
        reply = cluster.client.indices.get(index=source, filter_path=wanted)
    return {
        name
        for index, body in reply.items()
        for name in (source, index, body.get("data_stream", index), *body.get("aliases", ()))
    }
