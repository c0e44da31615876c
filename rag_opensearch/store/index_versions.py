"""The versions of an index, and moving a name between indices.

A reindex builds another version: a passages index that shares the same records. A hot-swap points
the name at another corpus, which has records of its own.
"""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.calibration import Calibration
from rag_opensearch.errors import ClusterError, ConflictError
from rag_opensearch.settings import Chunking, IndexSettings
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.guard import RefusedError, listed
from rag_opensearch.store.layout import (
    META_KEY,
    Layout,
    create_passages,
    definition,
    former_alias,
    meta_of,
    parse_layout,
    read_layout,
    read_mappings,
    read_metas,
)
from rag_opensearch.store.migration import ADDED_FIELDS, FORMAT, migrate_meta
from rag_opensearch.store.permissions import NOBODY, opened
from rag_opensearch.store.records import Record, RecordFeed, find_records, read_records, with_digest
from rag_opensearch.types import EncoderIdentity

TAKEOVER_SECONDS: Final = 20
_POLL_SECONDS: Final = 0.05


def read_versions(cluster: Cluster, layout: Layout) -> list[Layout]:
    """Return every passages index with the records of `layout`, itself included."""
    return [
        parse_layout(layout.name, index, mapping)
        for index, mapping in sorted(read_mappings(cluster, f"{layout.owner}~passages~*").items())
        if meta_of(mapping).get("records") == layout.records
    ]


def read_spares(cluster: Cluster, layout: Layout) -> list[Layout]:
    """Return the other versions: the rollback, and any that a reindex is building."""
    return [each for each in read_versions(cluster, layout) if each.index != layout.index]


def successor(cluster: Cluster, layout: Layout) -> Layout | None:
    """Wait for any swap to end, and return the version that then serves in place of `layout`."""
    # Bounded here too, as the clock that set the deadline may be far ahead of ours.
    patience = time.monotonic() + 3 * TAKEOVER_SECONDS
    while (versions := read_versions(cluster, layout)) != [layout]:
        current = read_layout(cluster, layout.name)
        if current is None or current.records != layout.records:
            return None
        if current.index != layout.index:
            return current
        coming = any(each.takeover_until > time.time() for each in versions if each != current)
        if not coming or time.monotonic() > patience:
            return None
        time.sleep(_POLL_SECONDS)
    return None


def create_replacement(
    cluster: Cluster,
    layout: Layout,
    encoder: EncoderIdentity,
    chunking: Chunking,
    settings: IndexSettings,
    encoder_folder: str | None = None,
) -> Layout:
    """Create the next version. Its name is a hash of the request, so that a rerun finds it."""
    request = [layout.index, encoder.fingerprint, asdict(chunking), asdict(settings)]
    # A rerun of the same request finds the index that it began.
    token = hashlib.sha256(json.dumps(request).encode()).hexdigest()[:12]
    index = f"{layout.owner}~passages~{token}"
    new = Layout(
        layout.name, index, layout.records, encoder, chunking, settings, layout.source, layout.index
    )
    new = replace(new, encoder_folder=encoder_folder, calibration=layout.calibration)
    upgrade(cluster, layout)  # A rollback will copy into it.
    create_passages(cluster, new, {})
    return new


def upgrade(cluster: Cluster, layout: Layout) -> None:
    """Bring an older format's mappings and `_meta` up to date. No document is rewritten."""
    if layout.stored_format == FORMAT:
        return
    _put_mapping(cluster, layout, _added_fields("records"), layout.records)
    # The serving index comes last, so that its format vouches for the others.
    for each in [*read_spares(cluster, layout), layout]:
        _put_mapping(cluster, each, _added_fields("passages"))
        _put_mapping(cluster, each, {"_meta": {META_KEY: migrate_meta(_read_meta(cluster, each))}})


def announce_takeover(cluster: Cluster, layout: Layout, seconds: float) -> None:
    """For `seconds`, hold each writer at its commit, so that a last catch-up misses none."""
    amend_meta(cluster, layout, takeover_until=time.time() + seconds)


def store_calibration(cluster: Cluster, layout: Layout, calibration: Calibration | None) -> None:
    """Store it in every version, so that it outlasts a swap or a rollback."""
    for each in read_versions(cluster, layout):
        amend_meta(cluster, each, calibration=calibration and calibration.stored)


def amend_meta(cluster: Cluster, layout: Layout, **changes: object) -> None:
    _put_mapping(cluster, layout, {"_meta": {META_KEY: _read_meta(cluster, layout) | changes}})


def move_names(cluster: Cluster, old: Layout, new: Layout) -> None:
    """In one step, move every name that points at `old`, keeping each one's filter."""
    aliases = _aliases(cluster, old)
    # If the name has left `old` meanwhile, its removal fails and nothing moves.
    moved = {name: aliases.get(name, {}) for name in {old.name, *aliases} - {old.passages}}
    actions = [_removal(old.index, name) for name in moved]
    actions += [
        {"add": {**body, "index": new.index, "alias": name}} for name, body in moved.items()
    ]
    _update_aliases(cluster, old.name, actions)


def read_own(cluster: Cluster, name: str) -> Layout | None:
    """Find the corpus that `name` created, wherever it points now; else the one that it serves."""
    for index, mapping in read_mappings(cluster, _home(name)).items():
        return parse_layout(name, index, mapping)
    return read_layout(cluster, name)


def read_former(cluster: Cluster, name: str) -> list[Layout]:
    """Return the corpora that `name` has been swapped away from."""
    mappings = read_mappings(cluster, _home(name)) | read_mappings(cluster, former_alias(name))
    return [parse_layout(name, index, mapping) for index, mapping in sorted(mappings.items())]


def point(cluster: Cluster, name: str, old: Layout | None, new: Layout) -> None:
    """In one step, point `name` at another corpus. Its own stays, marked for the way back."""
    actions = [_removal(old.index, name)] if old else []
    if old and old.owner == name:
        actions.append({"add": {"index": old.index, "alias": _home(name)}})
    if old:
        actions.append({"add": {"index": old.index, "alias": former_alias(name)}})
    actions.append({"add": {"index": new.index, "alias": name, "is_write_index": True}})
    _update_aliases(cluster, name, actions)


def replicate_companions(cluster: Cluster, layout: Layout) -> None:
    """Give the records and the ledger, which outlive a reindex, the passages' replicas."""
    indices, expansion = cluster.client.indices, "index.auto_expand_replicas"
    body = {expansion: False, "index.number_of_replicas": layout.settings.replicas}
    with cluster.translating(f"set the replicas of {layout.name!r}"):
        if layout.settings.replicas is None:
            # The default depends on the cluster's zones.
            [passages] = indices.get_settings(index=layout.index, flat_settings=True).values()
            body = {expansion: passages["settings"].get(expansion, False)}
        indices.put_settings(index=[*layout.companions.values()], body=body)


def discard(cluster: Cluster, serving: Layout, spares: Collection[Layout]) -> None:
    """Delete `spares` in one step, which fails if the name has left `serving` meanwhile."""
    if spares:
        name, index = serving.name, serving.index
        kept = {"add": {**_aliases(cluster, serving).get(name, {}), "index": index, "alias": name}}
        removals = [{"remove_index": {"index": spare.index}} for spare in spares]
        _update_aliases(cluster, name, [_removal(index, name), kept, *removals])


class SwapCheck:
    """Refuses a hot-swap to a corpus that shows what was revoked under this name.

    The corpus that serves speaks for the ids that it has, and former ones for the rest.
    """

    def __init__(
        self, cluster: Cluster, old: Layout | None, new: Layout, former: Sequence[Layout]
    ) -> None:
        self._cluster, self._old, self._new = cluster, old, new
        corpora = {each.records: each for each in [*former, *filter(None, [old])]}
        corpora.pop(new.records, None)
        self._feeds = [(each, RecordFeed(cluster, each)) for each in corpora.values()]

    def run(self) -> None:
        """Compare what has changed since the last run. Raise `RefusedError` if access widens."""
        source = self._new.ruling_source
        if source and self._old and source != self._old.ruling_source:
            raise RefusedError(
                f"The roles on {source!r} decide who sees {self._new.owner!r}, and may show what "
                "is hidden here. If that is meant, pass --widen."
            )
        openings = {
            theirs.doc_id: whom
            for layout, feed in self._feeds
            for page in feed.changes()
            for ours, theirs in self._pairs(layout, page)
            if (whom := opened(ours.acl or NOBODY, theirs.acl or NOBODY))
        }
        if openings:
            counts = Counter(each for whom in openings.values() for each in whom)
            raise RefusedError(
                f"{self._new.owner!r} shows documents to readers who were not to see them here: "
                f"{listed(map(repr, openings))}. Of {len(openings):,} in all, "
                f"{listed(f'{n:,} would open to {whom}' for whom, n in counts.most_common())}. "
                "Revoke them there too, or pass --widen.",
                counts,
            )

    def _pairs(self, layout: Layout, page: list[Record]) -> Iterator[tuple[Record, Record]]:
        if self._old and layout.records != self._old.records:
            serving = read_records(self._cluster, self._old, [each.doc_id for each in page])
            page = [each for each in page if serving[each.doc_id].read_at is None]
        others = read_records(self._cluster, self._new, [each.doc_id for each in page])
        yield from ((each, others[each.doc_id]) for each in page)
        # A copy of a folder has other ids, as they are paths.
        ours = {_digest(each): each for each in sorted(page, key=lambda r: r.hold is not None)}
        for copy in self._with_text(self._new, ours):
            if opened(ours[_digest(copy)].acl or NOBODY, copy.acl or NOBODY):
                twins = () if ours[_digest(copy)].hold else self._with_text(layout, [_digest(copy)])
                # The same text may be served here under another path.
                if all(opened(twin.acl or NOBODY, copy.acl or NOBODY) for twin in twins):
                    yield ours[_digest(copy)], copy

    def _with_text(self, layout: Layout, digests: Iterable[str]) -> Iterator[Record]:
        if known := [*filter(None, digests)]:
            yield from find_records(self._cluster, layout, with_digest(known))


def _added_fields(kind: str) -> dict[str, Any]:
    fields = definition(kind)["mappings"]["properties"]
    return {"properties": {name: fields[name] for name in ADDED_FIELDS[kind]}}


def _read_meta(cluster: Cluster, layout: Layout) -> dict[str, Any]:
    """Read it afresh: `_meta` is replaced whole, and `layout` may be hours old."""
    return read_metas(cluster, layout.index).get(layout.index, layout.meta)


def _put_mapping(cluster: Cluster, layout: Layout, body: dict[str, Any], index: str = "") -> None:
    with cluster.translating(f"update the mapping of {layout.name!r}"):
        reply = cluster.client.indices.put_mapping(index=index or layout.index, body=body)
    _check_acknowledged(reply, layout.name)


def _aliases(cluster: Cluster, layout: Layout) -> dict[str, dict[str, Any]]:
    with cluster.translating(f"read the aliases of {layout.name!r}"):
        return dict(cluster.client.indices.get_alias(index=layout.index)[layout.index]["aliases"])


def _home(name: str) -> str:
    return f"{name}~home"


def _removal(index: str, alias: str) -> dict[str, Any]:
    return {"remove": {"index": index, "alias": alias, "must_exist": True}}


def _update_aliases(cluster: Cluster, name: str, actions: list[dict[str, Any]]) -> None:
    with cluster.translating(f"move the alias {name!r}"):
        try:
            reply = cluster.client.indices.update_aliases(body={"actions": actions})
        except exceptions.TransportError as error:
            if error.status_code != 404 and "more than one write index" not in str(error.info):
                raise
            raise ConflictError(
                f"Could not move {name!r}: something else moved or dropped it meanwhile. "
                "Check `status`, then run this again."
            ) from None
    _check_acknowledged(reply, name)


def _check_acknowledged(reply: dict[str, Any], name: str) -> None:
    if not reply["acknowledged"]:
        raise ClusterError(
            f"Not every node has confirmed the change to {name!r}. Check the cluster's health, "
            "then run this again."
        )


def _digest(record: Record) -> str:
    return record.filing.digest if record.filing else ""
