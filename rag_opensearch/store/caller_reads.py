"""Reads of an index whose source's security rules decide, each through the caller's `View`.

A caller who sees few documents has them listed, and the search is confined to those. For one who
sees many, the best passages are checked, and more are fetched until listing is the cheaper way.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Final

from rag_opensearch.acl import UNRESTRICTED, Access, Asker, SignedIn
from rag_opensearch.errors import ConflictError, CredentialsError
from rag_opensearch.store import search as passages
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.filters import translate_filter
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.lexical import asked_words, bm25_query
from rag_opensearch.store.permissions import Query, any_of, permission_clause
from rag_opensearch.store.search import MAX_SIZE, Found, RawHit, SearchBy
from rag_opensearch.store.source.view import View
from rag_opensearch.types import DocumentText, Filter, Hit

_ALWAYS_LISTED: Final = 2000
# Listing this many ids costs as much as fetching and checking one more passage.
_IDS_A_HIT: Final = 10
MAX_LISTED: Final = 1_000_000
_MAX_TERMS: Final = 65_000
_COUNTED: Final = 10_000


def caller_of(layout: Layout, asker: Asker) -> SignedIn | None:
    """Return the asker if the source's rules decide for them. None where ACLs do."""
    if asker is UNRESTRICTED or not (layout.source and layout.source.source_security):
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
    dense: list[tuple[RawHit, Hit]] = []
    lexical: list[tuple[RawHit, Hit]] = []
    listed: list[Query] = []
    refused: list[Query] = []
    size = least = k + k // 4 + 2
    for _ in range(passages.MAX_ROUNDS):
        if not view.total or (vector is None and not counts.holding):
            break
        if not listed and (view.total <= max(_ALWAYS_LISTED, _IDS_A_HIT * size) or size > MAX_SIZE):
            listed, size = [_among(_all_ids(layout, view))], least
        size = min(size, MAX_SIZE)
        clause = _clause(view, *narrowing, *listed, {"bool": {"must_not": refused}})
        scored = bm25_query(words, counts, clause, title)
        rankings = passages.fetch(cluster, layout, replace(by, vector=vector), scored, clause, size)
        kept = _kept(layout, view, rankings, refused)
        dense_is_short, lexical_is_short = (
            len(good) < k and len(hits) == size for hits, good in zip(rankings, kept, strict=True)
        )
        # Only a ranking that is short is fetched again.
        if vector is not None and not dense_is_short:
            dense, vector = kept[0][:k], None
        if counts.holding and not lexical_is_short:
            lexical, counts = kept[1][:k], replace(counts, holding={})
        size *= 4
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
    return [hit for _, hit in _kept(layout, view, [found], [])[0]]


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
    ids = list(islice(view.ids(), _COUNTED))
    readable = [path for path in view.fields.text if view.is_clear(path)]
    body = {
        "query": _clause(view, _among(ids), {"terms": {"field": readable}}),
        "aggs": {"ids": {"terms": {"field": "doc_id", "size": _COUNTED, "execution_hint": "map"}}},
        "size": 0,
    }
    buckets = passages.msearch(cluster, layout, {"": body})[""]["aggregations"]["ids"]["buckets"]
    scale = view.total / _COUNTED if len(ids) == _COUNTED else 1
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


def _kept(
    layout: Layout, view: View, rankings: Collection[list[RawHit]], refused: list[Query]
) -> list[list[tuple[RawHit, Hit]]]:
    """Return each ranking's hits that the caller may see, and add the others to `refused`."""
    shown = view.documents({raw["_source"]["doc_id"] for hits in rankings for raw in hits})
    writes, ids, kept = set(), set(), []
    for hits in rankings:
        good: dict[tuple[str, int], tuple[RawHit, Hit]] = {}
        for raw in hits:
            own, write = shown.get(raw["_source"]["doc_id"]), raw["_source"]["write"]
            if not own or own.record.write != write or own.unclear & view.needed:
                writes.add(write)
            elif hit := own.passage(passages.to_hit(layout, raw, 0.0)):
                good.setdefault((hit.doc_id, hit.start), (raw, hit))
            else:
                ids.add(raw["_id"])
        kept.append(list(good.values()))
    refused += [{"terms": {"write": sorted(writes)}}, {"ids": {"values": sorted(ids)}}]
    return kept
