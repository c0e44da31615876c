"""What one caller's own searches show of a source whose security rules decide.

Those rules can hold lookups and user attributes, so they are never interpreted here. A document
is visible if the caller's search returns it. A field is *clear* if it comes back with the value
that was synced, and so is neither hidden, masked nor changed. Nothing outlives the read.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.acl import SignedIn
from rag_opensearch.settings import SourceFields
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.lexical import Statistics
from rag_opensearch.store.permissions import Query, any_of
from rag_opensearch.store.reads import check_search
from rag_opensearch.store.records import Origin, Record, read_records
from rag_opensearch.store.search import RawHit
from rag_opensearch.store.sign_in import refused_credentials
from rag_opensearch.store.source.documents import Member, identity_of, read_members
from rag_opensearch.store.source.fields import Body, levels, read_document, values_at
from rag_opensearch.store.writer import revision_of
from rag_opensearch.types import Document, DocumentText, Hit, places_within

_PAGE: Final = 10_000
_SAMPLE: Final = 8
# A user's rules may differ from one of an alias's indices to the next.
_SAMPLE_OF_EACH: Final = 3
# The mean of the visible passages is not known, and that of all would tell of the hidden.
_MEAN_LENGTH: Final = 600
# Each field has its own passages. A price means little alone, so such a document is one hit.
_SHORT: Final = 800
_METADATA: Final = "metadata."


def with_digests(origin: Origin, fields: SourceFields, body: Body, document: Document) -> Origin:
    """Note each field's digest, and where each text field starts, for `View` to compare."""
    if not fields.source_security:
        return origin
    return replace(origin, digests=_digests(fields, body), starts=_starts(document))


@dataclass(frozen=True)
class Shown:
    """A stored document as the caller's search returned it. Its text has only the clear fields."""

    fields: SourceFields
    record: Record
    origin: Origin
    index: str
    body: Body
    clear: frozenset[str]

    @property
    def unclear(self) -> set[str]:
        return self.origin.digests.keys() - self.clear

    @property
    def text_fields(self) -> list[str]:
        return [path for path in self.fields.text if path in self.clear]

    @cached_property
    def document(self) -> Document:
        """Offsets and a revision of the whole text would tell of the hidden fields."""
        roles = {role: getattr(self.fields, role) for role in ("title", "url", "updated")}
        kept: dict[str, Any] = {
            role: path if path in self.clear else None for role, path in roles.items()
        }
        metadata = [path for path in self.fields.metadata if path in self.clear]
        fields = replace(self.fields, text=self.text_fields, metadata=metadata, **kept)
        return read_document(fields, self.record.doc_id, self.body)

    @cached_property
    def revision(self) -> str:
        return revision_of(self.document) if self.unclear else str(self.record.revision)

    @cached_property
    def shifts(self) -> dict[str, int]:
        """For each clear text field, its offset in the stored text less that in the caller's."""
        stored = self.origin.starts
        own = _starts(self.document) if self.unclear and self.text_fields else stored
        return {path: stored[path] - own[path] for path in self.text_fields if path in own}

    def text(self, index: str | None) -> DocumentText:
        own = self.document
        stated = own.url, str(own.updated) if own.updated else None
        return DocumentText(
            own.id, self.revision, own.title, own.text, (*own.places,), *stated, index
        )

    def passage(self, stored: Hit) -> Hit | None:
        """The stored passage as a part of the caller's text. None if its field is not clear."""
        if (shift := self.shifts.get(stored.place.field or "")) is None:
            return None
        whole = len(self.shifts) > 1 and self._is_short
        if not (self.unclear or whole):
            return stored
        own = self.text(stored.index)
        start, end = (0, len(own.text)) if whole else (stored.start - shift, stored.end - shift)
        return Hit(
            *(own.doc_id, own.revision, own.title, own.text[start:end], start, end, stored.score),
            metadata=dict(self.document.metadata),
            places=places_within(own.places, start, end),
            url=own.url,
            updated=own.updated,
            index=stored.index,
        )

    @cached_property
    def _is_short(self) -> bool:
        values = (value for path in self.text_fields for value in values_at(self.body, path))
        return sum(len(str(value)) for value in values) <= _SHORT


class View:
    """One read of one caller. It begins with a search that counts their documents and `words`."""

    def __init__(
        self, cluster: Cluster, layout: Layout, caller: SignedIn, words: Collection[str] = ()
    ) -> None:
        assert layout.source is not None
        self._cluster, self._layout, self._caller = cluster, layout, caller
        self.fields = layout.source
        self._members = read_members(cluster, self.fields)
        self._indices = {each.identity: each.index for each in self._members}
        self._target, self._scope = self.fields.source, list[Query]()
        self._shown: dict[str, Shown | None] = {}
        self._probed: set[str] = set()
        self._clear = defaultdict[str, set[str]](set)
        self.hidden: set[str] = set()
        """The fields that are not searched at all."""

        reply = self._opening(self._survey(words))
        self.total: int = reply["hits"]["total"]["value"] if reply else 0
        counted = reply.get("aggregations", {}) if reply else {}
        buckets = counted.get("holding", {}).get("buckets", ())
        holding = {word: each["doc_count"] for word, each in zip(words, buckets, strict=False)}
        self.statistics = Statistics(self.total, _MEAN_LENGTH, holding)
        """From the caller's own search, so they tell nothing new."""

        # From a sample and not from the hits, or what is searched would depend on hidden words.
        sample, title = self._learn(reply), self.fields.title
        unclear = {path for each in sample for path in each.unclear if not self._clear[path]}
        several = len(self._members) > 1
        self.hidden = {path for path in unclear if not (several and self.clear_in(path))}
        # Searching with titles would lose every document of an index that hides them.
        if title and {each.index for each in sample if title in each.unclear} - self._clear[title]:
            self.hidden.add(title)
        self._needed, self._left_out = {title or ""} - self.hidden, set[str]()

        # Ours are made from a passage and its title, and the source's from all of the text.
        encoded = [title, *(self.fields.text if self.fields.vector else ())]
        members = _members_in(reply) if self.fields.vector else []
        self.shows_vectors = self.hidden.isdisjoint(encoded) and all(
            each["vectors"]["doc_count"] for each in members
        )

    def ids(self) -> Iterator[str]:
        """Yield the id of each visible document, once for each of its copies."""
        return (hit["_id"] for hit in self._every({"match_all": {}}, False))

    def synced(self, most: int) -> list[tuple[str, str]]:
        """Of the first visible documents, the index and id of each that is the stored version."""
        hits = list(islice(self._every({"match_all": {}}, False), most))
        records = read_records(self._cluster, self._layout, {hit["_id"] for hit in hits})
        return [
            (hit["_index"], hit["_id"])
            for hit in hits
            if (origin := records[hit["_id"]].origin)
            and (hit.get("_routing"), *hit["sort"]) == (origin.routing, origin.seq_no)
            and not self._is_rival(hit["_index"], origin)
        ]

    def documents(self, doc_ids: Collection[str]) -> dict[str, Shown]:
        """Return those that are stored and that the caller sees."""
        if new := sorted(set(doc_ids) - self._shown.keys()):
            hits = list(self._every({"ids": {"values": new}}, self.fields.paths))
            # Of several copies, the one that agrees best with what is stored.
            copies = sorted(self._compared(hits), key=lambda each: len(each.clear))
            self._shown |= dict.fromkeys(new) | {each.record.doc_id: each for each in copies}
        return {doc_id: shown for doc_id in doc_ids if (shown := self._shown[doc_id])}

    def may_filter(self, name: str) -> bool:
        """False if a filter must treat this field of a passage as absent."""
        if name == "title":
            return self.fields.title not in self.hidden
        if not name.startswith(_METADATA):
            return True
        key = name.removeprefix(_METADATA) + "."
        paths = {
            path
            for path in self.fields.metadata
            if key.startswith(f"{path}.") or path.startswith(key)
        }
        if not all(map(self.clear_in, sorted(paths))):
            return False
        self._needed |= paths
        # To leave out only the documents that have it would tell which those are.
        self._left_out |= {
            each.index
            for each in self._members
            for path in paths
            if path in each.types and each.index not in self.clear_in(path)
        }
        return True

    def may_find(self, shown: Shown) -> bool:
        """False if a field that had a say in finding it, a title or a filter's, is not clear."""
        return not shown.unclear & self._needed and shown.index not in self._left_out

    def clear_in(self, path: str) -> set[str]:
        """Return the indices where it is clear, in a sample of the documents that have it."""
        if path in self.hidden:
            return set()
        if self.total and path not in self._probed and len(self._clear[path]) < len(self._members):
            self._probed.add(path)
            self._learn(self._attempt(self._target, self._sample(self._having(path))))
        return self._clear[path]

    def _learn(self, reply: dict[str, Any] | None) -> list[Shown]:
        """Note what is clear in a `_sample`. Return it without the rivals of stored copies."""
        parts = [reply, *(each.get("sample") for each in _members_in(reply))]
        sample = self._compared([hit for part in parts if part for hit in part["hits"]["hits"]])
        for each in sample:
            for path in each.clear:
                self._clear[path].add(each.index)
        return [each for each in sample if not self._is_rival(each.index, each.origin)]

    def _is_rival(self, index: str, origin: Origin | None) -> bool:
        """Tell whether what is stored under its id came from another index."""
        return origin is not None and self._indices.get(identity_of(origin.member), index) != index

    def _compared(self, hits: Sequence[RawHit]) -> list[Shown]:
        records = read_records(self._cluster, self._layout, {hit["_id"] for hit in hits})
        shown = []
        for hit in hits:
            record, body = records[hit["_id"]], hit.get("_source", {})
            if not (record.write and record.acl and (origin := record.origin)):
                continue
            own = _digests(self.fields, body)
            clear = {path for path, digest in own.items() if origin.digests.get(path) == digest}
            clear -= self.hidden - {self.fields.title}
            shown.append(Shown(self.fields, record, origin, hit["_index"], body, frozenset(clear)))
            unchanged = (hit["_primary_term"], hit["_seq_no"]) == (origin.term, origin.seq_no)
            if unchanged and len(self._members) == 1:
                # Field security hides a field in all of an index, so this changes no result.
                self.hidden |= origin.starts.keys() - own.keys() - {self.fields.title}
        return shown

    def _survey(self, words: Collection[str]) -> Query:
        searched = [*self.fields.text, *filter(None, [self.fields.title])]
        matching = [
            {"multi_match": {"query": word, "type": "phrase", "fields": searched, "lenient": True}}
            for word in words
        ]
        counts = {"holding": {"filters": {"filters": matching}}} if words else {}
        sample = self._sample({"match_all": {}})
        return sample | {"aggs": sample["aggs"] | counts, "track_total_hits": True}

    def _sample(self, query: Query) -> Query:
        body, each = self._page(query, self.fields.paths, _SAMPLE), dict[str, Query]()
        if len(self._members) > 1:
            alike = {key: body[key] for key in ("sort", "_source", "seq_no_primary_term")}
            each["sample"] = {"top_hits": alike | {"size": _SAMPLE_OF_EACH}}
        if self.fields.vector:
            each["vectors"] = {"filter": self._having(self.fields.vector)}
        members = {"terms": {"field": "_index", "size": len(self._members)}, "aggs": each}
        return body | {"aggs": {"members": members} if each else {}}

    def _having(self, path: str) -> Query:
        exists = {"exists": {"field": path}}
        for level in reversed(levels(path)):
            if {each.types.get(level) for each in self._members} - {None} == {"nested"}:
                return {"nested": {"path": level, "query": exists, "ignore_unmapped": True}}
        return exists

    def _opening(self, body: Query) -> dict[str, Any] | None:
        """Search the source, or else those of its indices that the caller may search."""
        if (reply := self._attempt(self._target, body)) or len(self._members) == 1:
            return reply
        nothing: Query = {"query": {"match_none": {}}}
        if not (members := [each for each in self._members if self._attempt(each.index, nothing)]):
            return None
        self._target = ",".join(each.index for each in members)
        self._scope = [any_of([_through_alias(each) for each in members])]
        return self._attempt(self._target, body)

    def _every(self, query: Query, source: list[str] | bool) -> Iterator[RawHit]:
        """Page by `_seq_no`: a scroll takes a further privilege, and `_id` is dear to sort by."""
        body, seen = self._page(query, source, _PAGE), set[tuple[str, str, str | None]]()
        while self.total:
            page = self._search(body)
            keys = [(hit["_index"], hit["_id"], hit.get("_routing")) for hit in page]
            yield from (hit for hit, key in zip(page, keys, strict=True) if key not in seen)
            if len(page) < body["size"]:
                return
            # Each shard numbers its own, so the next page starts with this one's last number.
            (first,), (last,), seen = page[0]["sort"], page[-1]["sort"], set(keys)
            body["search_after"] = [last - (first < last)]

    def _page(self, query: Query, source: list[str] | bool, size: int) -> Query:
        return {
            "query": query,
            "sort": ["_seq_no"],
            "_source": source,
            "seq_no_primary_term": bool(source),
            "size": min(size, *(each.window for each in self._members)),
            "track_total_hits": False,
        }

    def _search(self, body: Query) -> list[RawHit]:
        # A role that is taken away meanwhile leaves nothing to see.
        return reply["hits"]["hits"] if (reply := self._attempt(self._target, body)) else []

    def _attempt(self, target: str, body: Query) -> dict[str, Any] | None:
        """Search as the caller would, through any default pipeline. None if they may not."""
        action = f"search {self._layout.name!r} as the caller"
        with self._cluster.translating(action):
            try:
                reply: dict[str, Any] = self._cluster.for_callers.search(
                    index=target,
                    body=body | {"query": {"bool": {"filter": [body["query"], *self._scope]}}},
                    headers=self._caller.headers(),
                    allow_partial_search_results=False,
                )
            except exceptions.AuthenticationException:
                raise refused_credentials() from None
            except exceptions.AuthorizationException as error:
                if error.error != "security_exception":
                    raise
                return None
        check_search(reply, action)
        return reply


def _members_in(reply: dict[str, Any] | None) -> list[dict[str, Any]]:
    return list((reply or {}).get("aggregations", {}).get("members", {}).get("buckets", ()))


def _through_alias(member: Member) -> Query:
    own = {"term": {"_index": member.index}}
    return {"bool": {"filter": [own, member.filter] if member.filter else own}}


def _digests(fields: SourceFields, body: Body) -> dict[str, str]:
    values = {path: list(values_at(body, path)) for path in fields.paths}
    return {
        path: hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()[:24]
        for path, own in values.items()
        if own
    }


def _starts(document: Document) -> Mapping[str, int]:
    return {place.field: place.start for place in reversed(document.places) if place.field}
