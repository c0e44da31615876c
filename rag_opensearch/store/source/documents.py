"""Finding and fetching source documents. An id may have a copy in several indices."""

import hashlib
import json
import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import accumulate, count
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.acl import Acl
from rag_opensearch.errors import ClusterError, ConflictError, InputError
from rag_opensearch.settings import SourceFields
from rag_opensearch.store import bulk
from rag_opensearch.store.bulk import error_types, incomplete
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import META_KEY, meta_of
from rag_opensearch.store.permissions import Query
from rag_opensearch.store.records import Origin, Record, search_stored
from rag_opensearch.store.security import has_whole_view, properties
from rag_opensearch.store.source.fields import Body, read_document
from rag_opensearch.store.writer import revision_of

# ~ Routing values that lead to each shard of an index, so that `_mget` can look in all of them.


BITS: Final = 0xFFFFFFFF


@cache
def shard_routings(shards: int, routing_shards: int | None = None) -> tuple[str, ...]:
    """One for each shard, as `OperationRouting` places them. The two are the index's settings."""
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


def _murmur3(text: str) -> int:
    """The signed 32-bit MurmurHash3 of a text with an even number of UTF-16 units."""
    data, state = text.encode("utf-16-le"), 0
    for (block,) in struct.iter_unpack("<I", data):
        state ^= _rotated(block * 0xCC9E2D51 & BITS, 15) * 0x1B873593 & BITS
        state = (_rotated(state, 13) * 5 + 0xE6546B64) & BITS
    state ^= len(data)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & BITS
    return state - (state >> 31 << 32)


def _rotated(number: int, by: int) -> int:
    return (number << by | number >> 32 - by) & BITS


# ~ The indices that a source's name stands for at this moment.


DEFAULT_WINDOW: Final = 10_000
# Raise this when the same source document comes to be read differently.
READING_RULES: Final = 2
WANTED: Final = (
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


@dataclass(frozen=True)
class Member:
    index: str
    key: str
    """Its identity, and by which rules it is read. With another key, it is all read again."""
    filter: Query | None = field(compare=False)
    partly_shown: bool
    """The alias has a filter or a routing, which a realtime read would pass by."""
    window: int = field(compare=False)
    """The most hits that one search may return."""
    routings: tuple[str, ...] = field(compare=False)
    """One that leads to each shard, if a copy there could be missed and would count."""
    requires_routing: bool = field(compare=False)
    unmapped: frozenset[str] = field(compare=False)
    """The deny and tenant fields that its mapping lacks."""
    doubted: frozenset[str] = frozenset()
    """Those of them that sync takes to have been renamed here."""

    @property
    def identity(self) -> str:
        """Changes when the index is recreated or restored, or the alias shows another part."""
        return identity_of(self.key)


def identity_of(key: str) -> str:
    return key.partition(".")[0]


def read_members(cluster: Cluster, fields: SourceFields) -> list[Member]:
    """Newest first: of two documents with one id, the first is the one that counts."""
    roots = {path.partition(".")[0] for path in fields.hiding_paths}
    wanted = [*WANTED, *(f"*.mappings.properties.{root}" for root in sorted(roots))]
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


def _member(fields: SourceFields, index: str, body: Mapping[str, Any]) -> Member:
    mapping, settings = body.get("mappings", {}), body["settings"]["index"]
    if meta_of(mapping):
        raise InputError(f"{fields.source!r} is an index of rag-opensearch. Attach one of yours.")
    for path in fields.paths:
        # A deny list that is searched but not stored would read as empty.
        if not _is_stored(path, mapping.get("_source", {})):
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
    return Member(
        index,
        key=f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.{reading}",
        filter=alias.get("filter"),
        partly_shown=any(shown),
        window=int(settings.get("max_result_window", DEFAULT_WINDOW)),
        routings=routings if (shards > 1 or required) and not any(shown) else (),
        requires_routing=required,
        unmapped=fields.hiding_paths.difference(dict(properties(mapping))),
    )


def _is_stored(path: str, rules: Mapping[str, Any]) -> bool:
    levels = list(accumulate(path.split("."), "{}.{}".format))

    def listed(side: str) -> bool:
        return any(fnmatchcase(level, rule) for level in levels for rule in rules[side])

    included = not rules.get("includes") or listed("includes")
    excluded = "excludes" in rules and listed("excludes")
    return rules.get("enabled", True) and included and not excluded


MAX_HITS: Final = 2000
SAMPLE: Final = 200
FIRST_FETCH: Final = 16
MAX_FETCH: Final = 512
FETCH_BYTES: Final = 8 * 2**20


class SourceMovedError(ConflictError):
    """The source's name gained an index while it was being read."""


@dataclass(frozen=True)
class Place:
    doc_id: str
    member: Member
    routing: str | None


@dataclass(frozen=True)
class Copy:
    place: Place
    origin: Origin
    rivals: int = 0
    """How many other copies have this id."""
    twins: tuple[Place, ...] = ()
    """Those of them in the same index, under other routings. None is known to be the latest."""


def _copy(place: Place, hit: Mapping[str, Any]) -> Copy:
    origin = Origin(place.member.key, hit.get("_routing"), hit["_primary_term"], hit["_seq_no"])
    return Copy(place, origin)


def locate(
    cluster: Cluster, fields: SourceFields, members: Sequence[Member], doc_ids: Sequence[str]
) -> dict[str, Copy]:
    """The copy that counts of each id that the source shows, as of its last refresh."""
    ranks = {member.index: rank for rank, member in enumerate(members)}
    hits = list(_hits(cluster, fields.source, doc_ids, min(MAX_HITS, *(m.window for m in members))))
    if any(hit["_index"] not in ranks for hit in hits):
        raise SourceMovedError(f"The source {fields.source!r} changed its indices. Sync again.")
    found: dict[str, Copy] = {}
    for hit in sorted(hits, key=lambda hit: (ranks[hit["_index"]], hit.get("_routing", ""))):
        place = Place(hit["_id"], members[ranks[hit["_index"]]], hit.get("_routing"))
        if (first := found.get(place.doc_id)) is None:
            found[place.doc_id] = _copy(place, hit)
        else:
            twins = (*first.twins, place) if place.member is first.place.member else first.twins
            found[place.doc_id] = replace(first, rivals=first.rivals + 1, twins=twins)
    return found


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


def look(cluster: Cluster, fields: SourceFields, places: Sequence[Place]) -> Iterator[Copy]:
    """What is in these places now, refreshed or not, in their order."""
    for start in range(0, len(places), MAX_HITS):
        part = places[start : start + MAX_HITS]
        yield from (copy for copy, _ in _get(cluster, fields, part, False))


def fetch(
    cluster: Cluster,
    fields: SourceFields,
    places: Sequence[Place],
    verify: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Copy, Body]]:
    """`look` with the attached fields, in requests that suit their size. `verify` follows each."""
    start, count = 0, FIRST_FETCH
    while part := places[start : start + count]:
        found = _get(cluster, fields, part, fields.paths)
        verify()
        yield from found
        size = sum(len(bulk.compact(body)) for _, body in found) + 1
        start += count
        count = max(1, min(4 * count, MAX_FETCH, FETCH_BYTES * len(part) // size))


def _get(
    cluster: Cluster, fields: SourceFields, places: Sequence[Place], wanted: list[str] | bool
) -> list[tuple[Copy, Body]]:
    action = f"read the source {fields.source!r}"
    docs = [
        {"_index": place.member.index, "_id": place.doc_id, "_source": wanted}
        | ({} if place.routing is None else {"routing": place.routing})
        for place in places
    ]
    with cluster.translating(action):
        # `refresh` acts only if the security plugin has switched `realtime` off.
        replies = cluster.client.mget(body={"docs": docs}, realtime=True, refresh=True)["docs"]
    for reply in replies:
        # An index that requires routing has no document without it.
        if "error" in reply and error_types(reply["error"]) != "routing_missing_exception":
            raise incomplete(action, error_types(reply["error"]))
    return [
        (_copy(place, reply), reply.get("_source", {}))
        for place, reply in zip(places, replies, strict=True)
        if reply.get("found")
    ]


def sample(cluster: Cluster, fields: SourceFields, size: int) -> tuple[int, list[tuple[str, Body]]]:
    """How many documents the source shows, and a repeatable random few."""
    body = {
        "query": {"function_score": {"random_score": {"seed": 0, "field": "_seq_no"}}},
        "_source": fields.paths,
        "size": min(size, *(member.window for member in read_members(cluster, fields))),
        "track_total_hits": True,
    }
    hits = search_stored(cluster, fields.source, body)["hits"]
    return hits["total"]["value"], [(hit["_id"], hit.get("_source", {})) for hit in hits["hits"]]


# ~ The realtime check of an attached index: what the source says of a document now.


FEW_SHARDS: Final = 8


def current_acls(
    cluster: Cluster, fields: SourceFields, records: Iterable[Record]
) -> dict[str, Acl | None]:
    """The source's ACL for each record. One that was edited or deleted there is left out."""
    members = read_members(cluster, fields)
    by_id = {record.doc_id: record for record in records}
    places = [place for record in by_id.values() for place in _places(record, members)]
    acls: dict[str, Acl | None] = {}
    changed: list[Place] = []
    for doc_id, copies in _newest(look(cluster, fields, places)).items():
        if [copy.origin for copy in copies] == [by_id[doc_id].origin]:
            acls[doc_id] = by_id[doc_id].acl
        else:
            changed += [copy.place for copy in copies]

    fetched: dict[str, dict[Copy, Body]] = defaultdict(dict)
    for copy, body in fetch(cluster, fields, changed):
        # Only a search can tell whether a changed document still passes an alias's filter.
        if not copy.place.member.partly_shown or _is_unchanged(by_id[copy.place.doc_id], [copy]):
            fetched[copy.place.doc_id][copy] = body
    whole_view = check_view(cluster, fields, members)
    for doc_id, bodies in fetched.items():
        record = by_id[doc_id]
        unsure = _unsure(record, bodies, members, whole_view)
        first, *twins = bodies.values()
        document = read_document(fields, doc_id, first, twins, unsure)
        # A name that sync has not seen may be the mask of any other.
        trusted = whole_view or _denies_no_more(document.acl, record.acl)
        if trusted and revision_of(document) == record.revision:
            acls[doc_id] = document.acl
    return acls


def _places(record: Record, members: Sequence[Member]) -> Iterator[Place]:
    """Where it was, and every newer index: after a rollover, an edit lands in one of those."""
    for member in members if record.origin else ():
        assert record.origin is not None
        own, routing = member.identity == identity_of(record.origin.member), record.origin.routing
        yield Place(record.doc_id, member, routing)
        # Another routing makes a second copy. Where none has been used, look only if it is cheap.
        cheap = (own or member is members[0]) and len(member.routings) <= FEW_SHARDS
        if routing is not None or member.requires_routing or cheap:
            yield from (Place(record.doc_id, member, other) for other in member.routings)
        if own:
            return


def _newest(found: Iterable[Copy]) -> dict[str, list[Copy]]:
    """Each id's distinct copies in the first index that has one."""
    newest: dict[str, list[Copy]] = {}
    for copy in found:
        copies = newest.setdefault(copy.place.doc_id, [copy])
        if copy.place.member is copies[0].place.member and all(
            copy.origin != other.origin for other in copies
        ):
            copies.append(copy)
    return newest


def _is_unchanged(record: Record, copies: Iterable[Copy]) -> bool:
    """Whether it is the version that was synced, though perhaps read by other rules."""

    def version(origin: Origin | None) -> object:
        return origin and (identity_of(origin.member), origin.routing, origin.term, origin.seq_no)

    return all(version(copy.origin) == version(record.origin) for copy in copies)


def _unsure(
    record: Record, copies: Collection[Copy], members: Sequence[Member], whole_view: bool
) -> frozenset[str]:
    """Unmapped deny and tenant fields that may have been renamed, or be hidden from us."""
    member = next(iter(copies)).place.member
    stayed = record.origin is not None and identity_of(record.origin.member) == member.identity
    if (stayed and whole_view) or _is_unchanged(record, copies):
        return member.unmapped - member.unmapped.intersection(*(m.unmapped for m in members))
    return member.unmapped


def _denies_no_more(acl: Acl | None, before: Acl | None) -> bool:
    return acl is not None and before is not None and set(acl.deny) <= set(before.deny)
