"""Reading the documents of an attached source, and what it says of their ACLs right now.

A source may be an alias of several indices, its members. An id may have a copy in each of them,
and within one index under several routing values.
"""

import hashlib
import json
import marshal
import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import count
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.acl import Acl
from rag_opensearch.errors import ClusterError, ConflictError, InputError
from rag_opensearch.settings import SourceFields
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import META_KEY, meta_of
from rag_opensearch.store.permissions import Query
from rag_opensearch.store.reads import error_types, incomplete, search_stored
from rag_opensearch.store.records import Origin, Record
from rag_opensearch.store.security import has_whole_view, mapped_fields
from rag_opensearch.store.source.fields import Body, levels, read_document
from rag_opensearch.store.writer import revision_of
from rag_opensearch.tables import with_captions
from rag_opensearch.types import Document

_UINT32: Final = 0xFFFFFFFF
_DEFAULT_WINDOW: Final = 10_000
# Raise this when the same source document comes to be read differently.
READING_RULES: Final = 3
_MEMBER_PATHS: Final = (
    "*.aliases",
    "*.settings.index.uuid",
    "*.settings.index.history",
    "*.settings.index.creation_date",
    "*.settings.index.max_result_window",
    "*.settings.index.number_of_*shards",
    "*.mappings._routing",
    "*.mappings._source",
    f"*.mappings._meta.{META_KEY}.name",
)
_MAX_HITS: Final = 2000
SAMPLE: Final = 200
SHUFFLED: Final = {"function_score": {"random_score": {"seed": 0, "field": "_seq_no"}}}
_FIRST_FETCH: Final = 16
_MAX_FETCH: Final = 512
_FETCH_BYTES: Final = 8 * 2**20
_FEW_SHARDS: Final = 8


class SourceMovedError(ConflictError):
    """The source's name gained an index while it was being read."""


@dataclass(frozen=True)
class Member:
    """One index of the source."""

    index: str
    key: str
    """Its identity, and by which rules it is read. With another key, it is all read again."""
    filter: Query | None = field(compare=False)
    partly_shown: bool
    """The alias has a filter or a routing, which a realtime read would pass by."""
    window: int = field(compare=False)
    """The most hits that one search may return."""
    routings: tuple[str, ...] = field(compare=False)
    """A routing value for each shard, if a copy there could be missed and would count."""
    requires_routing: bool = field(compare=False)
    unmapped: frozenset[str] = field(compare=False)
    """The deny and tenant fields that its mapping lacks."""
    types: Mapping[str, str] = field(compare=False)
    """In its mapping, for the fields that a read searches or that hide documents."""
    doubted: frozenset[str] = frozenset()
    """The `unmapped` fields that sync takes to have been renamed here."""

    @property
    def identity(self) -> str:
        """Changes when the index is recreated or restored, or the alias shows another part."""
        return identity_of(self.key)


@dataclass(frozen=True)
class Location:
    """Where a copy of a source document may be."""

    doc_id: str
    member: Member
    routing: str | None


@dataclass(frozen=True)
class Copy:
    """A copy that was found, and its version."""

    location: Location
    origin: Origin
    rivals: int = 0
    """How many other copies have this id."""
    twins: tuple[Location, ...] = ()
    """The rivals in the same index, under other routings. None is known to be the latest."""


def read_members(cluster: Cluster, fields: SourceFields) -> list[Member]:
    """Return the source's indices, newest first: of two copies of an id, the first counts."""
    paths = fields.all_paths if fields.source_security else fields.hiding_paths
    roots = {path.partition(".")[0] for path in paths}
    wanted = [*_MEMBER_PATHS, *(f"*.mappings.properties.{root}" for root in sorted(roots))]
    with cluster.translating(f"read the source {fields.source!r}"):
        try:
            reply = cluster.client.indices.get(index=fields.source, local=True, filter_path=wanted)
        except exceptions.NotFoundError:
            reply = {}
    if not reply:
        raise ClusterError(
            f"The source {fields.source!r} does not exist, so nothing from it is served or "
            "removed. Check its name, or restore it."
        )
    ages = {index: int(body["settings"]["index"]["creation_date"]) for index, body in reply.items()}
    newest = sorted(reply, key=lambda index: (ages[index], index), reverse=True)
    return [_member(fields, index, reply[index]) for index in newest]


def check_view(cluster: Cluster, fields: SourceFields, members: Iterable[Member]) -> bool:
    """Raise if a rule limits this account on the source. False if it cannot find out."""
    indices = [member.index for member in members]
    return has_whole_view(cluster, indices, f"the source {fields.source!r}")


def current_acls(
    cluster: Cluster, fields: SourceFields, records: Iterable[Record]
) -> dict[str, Acl | None]:
    """Read each record's ACL from the source. One edited or deleted there is left out."""
    members = read_members(cluster, fields)
    by_id = {record.doc_id: record for record in records}
    locations = [location for record in by_id.values() for location in _locations(record, members)]
    acls: dict[str, Acl | None] = {}
    changed: list[Location] = []
    for doc_id, copies in _newest(_current_copies(cluster, fields, locations)).items():
        if [copy.origin for copy in copies] == [by_id[doc_id].origin]:
            acls[doc_id] = by_id[doc_id].acl
        else:
            changed += [copy.location for copy in copies]

    fetched: dict[str, dict[Copy, Body]] = defaultdict(dict)
    for copy, body in fetch_copies(cluster, fields, changed):
        # Only a search can tell whether a changed document still passes an alias's filter.
        if not copy.location.member.partly_shown or _is_unchanged(
            by_id[copy.location.doc_id], [copy]
        ):
            fetched[copy.location.doc_id][copy] = body
    whole_view = check_view(cluster, fields, members)
    for doc_id, bodies in fetched.items():
        record = by_id[doc_id]
        unsure = _unsure(record, bodies, members, whole_view)
        first, *twins = bodies.values()
        document = read_document(fields, doc_id, first, twins, unsure)
        # A name that sync has not seen may be the mask of any other.
        trusted = whole_view or _denies_no_more(document.acl, record.acl)
        if trusted and record.revision in _revisions(document):
            acls[doc_id] = document.acl
    return acls


def locate_copies(
    cluster: Cluster, fields: SourceFields, members: Sequence[Member], doc_ids: Sequence[str]
) -> dict[str, Copy]:
    """Find the copy that counts of each id, as of the source's last refresh."""
    ranks = {member.index: rank for rank, member in enumerate(members)}
    hits = list(
        _hits(cluster, fields.source, doc_ids, min(_MAX_HITS, *(m.window for m in members)))
    )
    if any(hit["_index"] not in ranks for hit in hits):
        raise SourceMovedError(f"The source {fields.source!r} changed its indices. Sync again.")
    found: dict[str, Copy] = {}
    for hit in sorted(hits, key=lambda hit: (ranks[hit["_index"]], hit.get("_routing", ""))):
        location = Location(hit["_id"], members[ranks[hit["_index"]]], hit.get("_routing"))
        if (first := found.get(location.doc_id)) is None:
            found[location.doc_id] = _copy(location, hit)
        else:
            twins = (
                (*first.twins, location)
                if location.member is first.location.member
                else first.twins
            )
            found[location.doc_id] = replace(first, rivals=first.rivals + 1, twins=twins)
    return found


def fetch_copies(
    cluster: Cluster,
    fields: SourceFields,
    locations: Sequence[Location],
    verify: Callable[[], None] = lambda: None,
    vectors: bool = False,
) -> Iterator[tuple[Copy, Body]]:
    """Yield copies with their fields, in requests that suit their size. `verify` follows each."""
    start, count = 0, _FIRST_FETCH
    # To pick fields out, the cluster would parse and print every number of a vector.
    wanted = True if vectors and fields.vector else fields.paths
    while part := locations[start : start + count]:
        found = _get(cluster, fields, part, wanted)
        verify()
        yield from found
        # Not JSON, which is slow on floats.
        size = sum(len(marshal.dumps(dict(body))) for _, body in found) + 1
        start += count
        count = max(1, min(4 * count, _MAX_FETCH, _FETCH_BYTES * len(part) // size))


def sample_source(
    cluster: Cluster, fields: SourceFields, size: int, having: str | None = None
) -> tuple[int, list[tuple[str, Body]]]:
    """Return how many documents the source shows, and a repeatable random sample.

    Those that are indexed as `having` a field come first.
    """
    first = [{"exists": {"field": having}}] if having else []
    body = {
        "query": {"bool": {"must": SHUFFLED, "should": first}},
        "_source": fields.all_paths,
        "size": min(size, *(member.window for member in read_members(cluster, fields))),
        "track_total_hits": True,
    }
    hits = search_stored(cluster, fields.source, body)["hits"]
    return hits["total"]["value"], [(hit["_id"], hit.get("_source", {})) for hit in hits["hits"]]


@cache
def shard_routings(shards: int, routing_shards: int | None = None) -> tuple[str, ...]:
    """Find a routing value for each shard, so that `_mget` can look in all of them.

    It follows OpenSearch's `OperationRouting`. The arguments are the index's settings.
    """
    slots = routing_shards or shards << max(1, 10 - (shards - 1).bit_length())
    found: dict[int, str] = {}
    candidates = (f"{number:08x}" for number in count())
    while len(found) < shards:
        routing = next(candidates)
        shard, offset = divmod(_murmur3(routing) % slots, slots // shards)
        # From a shard's first slot, `routing_partition_size` moves all the values alike.
        if not offset:
            found.setdefault(shard, routing)
    return tuple(found[shard] for shard in range(shards))


def identity_of(key: str) -> str:
    return key.partition(".")[0]


def _murmur3(text: str) -> int:
    """The signed 32-bit MurmurHash3 of a text with an even number of UTF-16 units."""
    data, state = text.encode("utf-16-le"), 0
    for (block,) in struct.iter_unpack("<I", data):
        state ^= _rotated(block * 0xCC9E2D51 & _UINT32, 15) * 0x1B873593 & _UINT32
        state = (_rotated(state, 13) * 5 + 0xE6546B64) & _UINT32
    state ^= len(data)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & _UINT32
    return state - (state >> 31 << 32)


def _rotated(number: int, by: int) -> int:
    return (number << by | number >> 32 - by) & _UINT32


def _member(fields: SourceFields, index: str, body: Mapping[str, Any]) -> Member:
    mapping, settings = body.get("mappings", {}), body["settings"]["index"]
    if meta_of(mapping):
        raise InputError(f"{fields.source!r} is an index of rag-opensearch. Attach one of yours.")
    for path in fields.paths:
        # A deny list that is searched but not stored would read as empty.
        if not is_stored(path, mapping.get("_source", {})):
            raise ClusterError(
                f"Index {index!r} leaves {path!r} out of `_source`, so it cannot be read. "
                "Attach a field that is stored."
            )
    alias = body.get("aliases", {}).get(fields.source, {})
    shown = [alias.get("filter"), alias.get("search_routing")]
    identity = json.dumps([settings["uuid"], settings.get("history"), shown], sort_keys=True)
    reading = f"{READING_RULES}{'s' * fields.share_without_tenant}"
    shards = int(settings["number_of_shards"])
    routings = shard_routings(shards, int(settings.get("number_of_routing_shards", 0)))
    required = mapping.get("_routing", {}).get("required", False)
    types = {path: entry.get("type", "object") for path, entry in mapped_fields(mapping)}
    return Member(
        index,
        key=f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.{reading}",
        filter=alias.get("filter"),
        partly_shown=any(shown),
        window=int(settings.get("max_result_window", _DEFAULT_WINDOW)),
        routings=routings if (shards > 1 or required) and not any(shown) else (),
        requires_routing=required,
        unmapped=fields.hiding_paths.difference(types),
        types=types,
    )


def is_stored(path: str, rules: Mapping[str, Any]) -> bool:
    def listed(side: str) -> bool:
        return any(fnmatchcase(level, rule) for level in levels(path) for rule in rules[side])

    included = not rules.get("includes") or listed("includes")
    excluded = "excludes" in rules and listed("excludes")
    return rules.get("enabled", True) and included and not excluded


def _copy(location: Location, hit: Mapping[str, Any]) -> Copy:
    origin = Origin(location.member.key, hit.get("_routing"), hit["_primary_term"], hit["_seq_no"])
    return Copy(location, origin)


def _hits(
    cluster: Cluster, source: str, doc_ids: Sequence[str], most: int
) -> Iterator[dict[str, Any]]:
    hits: list[dict[str, Any]] = []
    if len(doc_ids) < max(most, 2):
        body = {
            "query": {"ids": {"values": doc_ids}},
            "_source": False,
            "seq_no_primary_term": True,
            "size": most,
            "track_total_hits": False,
        }
        hits = search_stored(cluster, source, body)["hits"]["hits"]
    if len(doc_ids) == 1 or max(len(doc_ids), len(hits)) < most:
        yield from hits
    else:
        yield from _hits(cluster, source, doc_ids[::2], most)
        yield from _hits(cluster, source, doc_ids[1::2], most)


def _current_copies(
    cluster: Cluster, fields: SourceFields, locations: Sequence[Location]
) -> Iterator[Copy]:
    """Yield the copies that are at these locations in realtime, in their order."""
    for start in range(0, len(locations), _MAX_HITS):
        part = locations[start : start + _MAX_HITS]
        yield from (copy for copy, _ in _get(cluster, fields, part, False))


def _get(
    cluster: Cluster, fields: SourceFields, locations: Sequence[Location], wanted: list[str] | bool
) -> list[tuple[Copy, Body]]:
    action = f"read the source {fields.source!r}"
    docs = [
        {"_index": location.member.index, "_id": location.doc_id, "_source": wanted}
        | ({} if location.routing is None else {"routing": location.routing})
        for location in locations
    ]
    with cluster.translating(action):
        # `refresh` acts only if the security plugin has switched `realtime` off.
        replies = cluster.client.mget(body={"docs": docs}, realtime=True, refresh=True)["docs"]
    for reply in replies:
        # An index that requires routing has no document without it.
        if "error" in reply and error_types(reply["error"]) != "routing_missing_exception":
            raise incomplete(action, error_types(reply["error"]))
    return [
        (_copy(location, reply), reply.get("_source", {}))
        for location, reply in zip(locations, replies, strict=True)
        if reply.get("found")
    ]


def _locations(record: Record, members: Sequence[Member]) -> Iterator[Location]:
    """Yield where it was, and every newer index: after a rollover, an edit lands in one."""
    for member in members if record.origin else ():
        assert record.origin is not None
        own, routing = member.identity == identity_of(record.origin.member), record.origin.routing
        yield Location(record.doc_id, member, routing)
        # Another routing makes a second copy. Where none has been used, look only if it is cheap.
        cheap = (own or member is members[0]) and len(member.routings) <= _FEW_SHARDS
        if routing is not None or member.requires_routing or cheap:
            yield from (Location(record.doc_id, member, other) for other in member.routings)
        if own:
            return


def _newest(found: Iterable[Copy]) -> dict[str, list[Copy]]:
    """Group each id's distinct copies in the first index that has one."""
    newest: dict[str, list[Copy]] = {}
    for copy in found:
        copies = newest.setdefault(copy.location.doc_id, [copy])
        if copy.location.member is copies[0].location.member and all(
            copy.origin != other.origin for other in copies
        ):
            copies.append(copy)
    return newest


def _is_unchanged(record: Record, copies: Iterable[Copy]) -> bool:
    """Tell whether these are the version that was synced, though perhaps by other rules."""

    def version(origin: Origin | None) -> object:
        return origin and (identity_of(origin.member), origin.routing, origin.term, origin.seq_no)

    return all(version(copy.origin) == version(record.origin) for copy in copies)


def _unsure(
    record: Record, copies: Collection[Copy], members: Sequence[Member], whole_view: bool
) -> frozenset[str]:
    """Return unmapped deny and tenant fields that may have been renamed, or be hidden from us."""
    member = next(iter(copies)).location.member
    stayed = record.origin is not None and identity_of(record.origin.member) == member.identity
    if (stayed and whole_view) or _is_unchanged(record, copies):
        return member.unmapped - member.unmapped.intersection(*(m.unmapped for m in members))
    return member.unmapped


def _revisions(document: Document) -> set[str]:
    """Return its revision as ingest stores it, and as an index that takes no places does."""
    stored = with_captions(document.text, document.places)
    return {revision_of(replace(document, places=places)) for places in (stored, ())}


def _denies_no_more(acl: Acl | None, before: Acl | None) -> bool:
    return acl is not None and before is not None and set(acl.deny) <= set(before.deny)
