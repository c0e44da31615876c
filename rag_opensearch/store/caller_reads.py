"""Reads of an index whose source's security rules decide, each through the caller's `View`.

A caller who sees few documents has them listed, and the search is confined to those. For one who
sees many, the best passages are checked in order, until enough pass or listing is the cheaper way.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

from rag_opensearch.acl import UNRESTRICTED, Access, Asker, SignedIn
from rag_opensearch.errors import ConflictError, CredentialsError
from rag_opensearch.store import search as passages
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.filters import translate_filter
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.lexical import asked_words, bm25_query
from rag_opensearch.store.permissions import Query, any_of, permission_clause
from rag_opensearch.store.search import MAX_ROUNDS, MAX_SIZE, MIN_EF_SEARCH, Found, RawHit, SearchBy
from rag_opensearch.store.source.view import View
from rag_opensearch.types import DocumentText, Filter, Hit

_ALWAYS_LISTED: Final = 2000
# As many as the graph's narrowest beam gives at no further cost.
_FIRST_RANKED: Final = MIN_EF_SEARCH // 2
# Listing this many ids costs about as much as ranking and checking one passage.
_IDS_A_HIT: Final = 2
MAX_LISTED: Final = 1_000_000
_MAX_TERMS: Final = 65_000
_COUNTED: Final = 10_000
# Reading stored fields is most of a long ranking's cost.
_BARE: Final = {"stored_fields": "_none_", "_source": False, "docvalue_fields": ["write"]}

Kept = list[tuple[RawHit, Hit]]


def caller_of(layout: Layout, asker: Asker) -> SignedIn | None:
    """Return the asker if the source's rules decide for them. None where ACLs do."""
    if asker is UNRESTRICTED or not layout.ruling_source:
        return None
    if not isinstance(asker, SignedIn):
        raise CredentialsError(
            f"OpenSearch's own roles decide who sees what in {layout.name!r}, so a read needs "
            "the asker's OpenSearch credentials. Use --sign-in, `Rag.sign_in`, or a service "
            "with RAG_OPENSEARCH_AUTH=opensearch."
        )
    return asker


def search(
    cluster: Cluster, layout: Layout, caller: SignedIn, by: SearchBy, k: int, filter: Filter | None
) -> Found:
    words = asked_words(by.text or "")
    view = View(cluster, layout, caller, words)
    narrowing = [] if filter is None else [translate_filter(filter, view.may_filter)]
    title = ["title"] if view.fields.title in view.hidden else []
    vector, counts = by.vector if view.shows_vectors else None, view.statistics
    dense, lexical, listed = Kept(), Kept(), list[Query]()
    check, size, ranked = _Check(cluster, layout, view, by.fields), max(_FIRST_RANKED, 2 * k), 0
    for left in reversed(range(MAX_ROUNDS)):
        if not view.total or (vector is None and not counts.holding):
            break
        if not listed and (view.total <= max(_ALWAYS_LISTED, _IDS_A_HIT * ranked) or left < 4):
            listed, size = [_among(_all_ids(layout, view))], _with_spares(k)
        clause = _clause(view, *narrowing, *listed, check.unrefused())
        scored = bm25_query(words, counts, clause, title)
        fields = by.fields if listed else _BARE
        rankings = passages.fetch(cluster, layout, vector, scored, clause, size, fields)
        kept = check.first(rankings, k)
        dense_is_short, lexical_is_short = (
            len(good) < k and len(hits) == size for hits, good in zip(rankings, kept, strict=True)
        )
        # Only a ranking that is short is fetched again.
        if vector is not None and not dense_is_short:
            dense, vector = kept[0][:k], None
        if counts.holding and not lexical_is_short:
            lexical, counts = kept[1][:k], replace(counts, holding={})
        size, ranked = min(4 * size, MAX_SIZE), ranked + size
    else:
        raise ConflictError(
            f"Could not search {layout.name!r}: too many passages wait for a sync. Run `sync`."
        )
    return Found(
        [replace(hit, score=passages.inner_product(raw["_score"])) for raw, hit in dense],
        [replace(hit, score=1 / rank) for rank, (_, hit) in enumerate(lexical, 1)],
        {
            (hit.doc_id, hit.start): raw["_source"]["vector"]
            for raw, hit in (*dense, *lexical)
            if view.shows_vectors and "vector" in raw["_source"]
        },
    )


def around(
    cluster: Cluster, layout: Layout, caller: SignedIn, hits: Sequence[Hit], filter: Filter | None
) -> list[Hit]:
    view = View(cluster, layout, caller)
    narrowing = [] if filter is None else [translate_filter(filter, view.may_filter)]
    shown = view.documents({hit.doc_id for hit in hits})
    near = [
        passages.near(hit.start + shift, hit.end + shift, write=own.record.write, field=path)
        for hit in hits
        if (own := shown.get(hit.doc_id)) and own.text_fields and own.revision == hit.revision
        for path, shift in own.shifts.items()
    ]
    found = passages.in_order(cluster, layout, _clause(view, *narrowing, any_of(near)))
    [kept] = _Check(cluster, layout, view, {}).every([found])
    return [hit for _, hit in kept]


def text(cluster: Cluster, layout: Layout, caller: SignedIn, doc_id: str) -> DocumentText | None:
    shown = View(cluster, layout, caller).documents([doc_id]).get(doc_id)
    return shown.text(layout.name) if shown and shown.shifts else None


def explain(cluster: Cluster, layout: Layout, caller: SignedIn, doc_id: str) -> Access:
    if not (shown := View(cluster, layout, caller).documents([doc_id]).get(doc_id)):
        return Access(False, "their own search of the source does not return it")
    reason = "their own search of the source returns it"
    if shown.unclear:
        reason += f", but hides or masks {', '.join(map(repr, sorted(shown.unclear)))}"
    return Access(bool(shown.shifts), reason)


def counts(cluster: Cluster, layout: Layout, caller: SignedIn) -> tuple[int, int]:
    """Count the caller's documents and passages. Past `_COUNTED` documents, it is an estimate."""
    view = View(cluster, layout, caller)
    # The passages of another copy or version may hold text that the caller cannot see.
    stored, readable = view.synced(_COUNTED), list[Query]()
    for path in view.fields.text:
        indices = view.clear_in(path)
        own = _among(doc_id for index, doc_id in stored if index in indices)
        readable.append({"bool": {"filter": [{"term": {"field": path}}, own]}})
    body = {
        "query": _clause(view, any_of(readable)),
        "aggs": {"ids": {"terms": {"field": "doc_id", "size": _COUNTED, "execution_hint": "map"}}},
        "size": 0,
    }
    buckets = passages.msearch(cluster, layout, {"": body})[""]["aggregations"]["ids"]["buckets"]
    scale = max(view.total / _COUNTED, 1)
    return round(scale * len(buckets)), round(scale * sum(each["doc_count"] for each in buckets))


def _clause(view: View, *narrowing: Query) -> Query:
    searched = [path for path in view.fields.text if path not in view.hidden]
    return permission_clause(UNRESTRICTED, {"terms": {"field": searched}}, *narrowing)


def _all_ids(layout: Layout, view: View) -> Iterable[str]:
    if view.total > MAX_LISTED:
        raise ConflictError(
            f"Could not search {layout.name!r} within its limits. Ask in other words, or add a "
            "filter."
        )
    return view.ids()


def _among(doc_ids: Iterable[str]) -> Query:
    ids = sorted(set(doc_ids))
    parts = (ids[at : at + _MAX_TERMS] for at in range(0, len(ids), _MAX_TERMS))
    return any_of([{"terms": {"doc_id": part}} for part in parts])


def _with_spares(k: int) -> int:
    return k + k // 4 + 2


@dataclass
class _Check:
    """Turns ranked passages into the caller's hits, and remembers those that it refused."""

    cluster: Cluster
    layout: Layout
    view: View
    fields: Query
    _sources: dict[str, RawHit] = field(default_factory=dict)
    _refused_writes: set[str] = field(default_factory=set)
    _refused_ids: set[str] = field(default_factory=set)

    def unrefused(self) -> Query:
        writes, ids = sorted(self._refused_writes), sorted(self._refused_ids)
        return {"bool": {"must_not": [{"terms": {"write": writes}}, {"ids": {"values": ids}}]}}

    def first(self, rankings: Sequence[list[RawHit]], k: int) -> list[Kept]:
        """Check no deeper than it takes to find `k` in each ranking."""
        tops = [hits[: self._depth(k)] for hits in rankings]
        while True:
            kept = self.every(tops)
            deeper = [
                hits[: max(2 * len(top), self._depth(k))] if len(good) < k else top
                for hits, top, good in zip(rankings, tops, kept, strict=True)
            ]
            if deeper == tops:
                return kept
            tops = deeper

    def _depth(self, k: int) -> int:
        """Guess how deep `k` good hits lie, from the share that has passed so far."""
        passed = len(self._sources) + 1
        return _with_spares(k) * (passed + len(self._refused_writes)) // passed

    def every(self, rankings: Sequence[list[RawHit]]) -> list[Kept]:
        ranked = {_passage_id(raw): raw for hits in rankings for raw in hits}
        shown = self.view.documents({_doc_id(raw) for raw in ranked.values()})
        for raw in ranked.values():
            own = shown.get(_doc_id(raw))
            if not own or own.record.write != _write(raw) or not self.view.may_find(own):
                self._refused_writes.add(_write(raw))
        self._read(
            {id: raw for id, raw in ranked.items() if _write(raw) not in self._refused_writes}
        )
        kept = []
        for hits in rankings:
            good: dict[tuple[str, int], tuple[RawHit, Hit]] = {}
            for raw in (raw for raw in hits if _write(raw) not in self._refused_writes):
                whole = raw | {"_source": self._sources.get(_passage_id(raw))}
                stored = whole["_source"] and passages.to_hit(self.layout, whole, 0.0)
                if stored and (hit := shown[stored.doc_id].passage(stored)):
                    good.setdefault((hit.doc_id, hit.start), (whole, hit))
                else:
                    self._refused_ids.add(_passage_id(raw))
            kept.append(list(good.values()))
        return kept

    def _read(self, hits: dict[str, RawHit]) -> None:
        self._sources |= {id: raw["_source"] for id, raw in hits.items() if "_source" in raw}
        if ids := sorted(hits.keys() - self._sources.keys()):
            body = {"query": {"ids": {"values": ids}}, "size": len(ids), **self.fields}
            reply = passages.msearch(self.cluster, self.layout, {"": body})[""]
            self._sources |= {raw["_id"]: raw["_source"] for raw in reply["hits"]["hits"]}


def _doc_id(raw: RawHit) -> str:
    """A ranking is sorted by score, document and position."""
    return str(raw["sort"][1])


def _write(raw: RawHit) -> str:
    return str(raw["_source"]["write"] if "_source" in raw else raw["fields"]["write"][0])


def _passage_id(raw: RawHit) -> str:
    return f"{_write(raw)}-{raw['sort'][2]}"
