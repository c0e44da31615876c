"""One search: k-NN and BM25 under the permission clause, then a realtime check of each hit.

A passage's copy of its ACL may be stale, so its record decides, and for an attached index its
source.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Final

from rag_opensearch.acl import Acl, Asker
from rag_opensearch.errors import ConflictError
from rag_opensearch.settings import SourceFields
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout, missing_index
from rag_opensearch.store.lexical import (
    asked_words,
    bm25_query,
    read_statistics,
    statistics_queries,
)
from rag_opensearch.store.permissions import Query, any_of, may_read, permission_clause
from rag_opensearch.store.reads import check_search, error_types, read_together
from rag_opensearch.store.records import Record, read_records
from rag_opensearch.store.security import check_account
from rag_opensearch.store.source.documents import current_acls
from rag_opensearch.types import Hit, stored_places

# At a million passages with the question's neighbourhood hidden, 512, 2,048 and 4,096 gave a
# recall@10 of 0.914, 0.972 and 0.988 (50 queries).
MIN_EF_SEARCH: Final = 512
FIELDS: Final = (
    "doc_id",
    "write",
    "revision",
    "title",
    "text",
    "start",
    "end",
    "metadata",
    "places",
    "url",
    "updated",
)
MAX_ROUNDS: Final = 12
MAX_SIZE: Final = 2000
# In characters: as far as a list of steps reaches from the passage that has one of them.
_BEFORE, _AFTER = 2000, 6000
_MOST_AROUND: Final = 100

RawHit = dict[str, Any]
Write = tuple[str, str]
"""A document's id and the token of one of its writes."""


class IndexMovedError(ConflictError):
    """The name no longer points at the index that the layout describes."""


@dataclass(frozen=True)
class SearchBy:
    """What to search by, and whether to fetch each hit's stored vector."""

    vector: list[float] | None
    text: str | None
    with_vectors: bool = False

    @property
    def fields(self) -> Query:
        return {"_source": (*FIELDS, "vector") if self.with_vectors else FIELDS}


@dataclass(frozen=True)
class Found:
    """The two rankings. Dense scores are inner products, and lexical ones are 1/rank."""

    dense: list[Hit] = field(default_factory=list)
    lexical: list[Hit] = field(default_factory=list)
    vectors: dict[tuple[str, int], list[float]] = field(default_factory=dict)
    """By the hit's document and start, if they were asked for."""


def search(
    cluster: Cluster, layout: Layout, asker: Asker, by: SearchBy, k: int, narrowing: Sequence[Query]
) -> Found:
    """Search, check the hits, and repeat without the stale ones until the result is whole."""
    readable = cache(partial(may_read, asker))
    excluded: set[Write] = set()
    previous: dict[str, Record] = {}
    source = _SourceCheck(cluster, layout, readable)
    words, size = asked_words(by.text or ""), k
    for _ in range(MAX_ROUNDS):
        visible = permission_clause(asker, *_without(excluded))
        clause = permission_clause(asker, *narrowing, *_without(excluded))
        scored = None
        if words:  # They are weighed over all that is visible, whatever the filter.
            counts = msearch(cluster, layout, statistics_queries(words, visible))
            scored = bm25_query(words, read_statistics(words, counts), clause)
        rankings = fetch(cluster, layout, by.vector, scored, clause, size, by.fields)

        # The realtime check: keep the writes that are current, and that the asker may read.
        seen = excluded | {_write(hit) for hits in rankings for hit in hits}
        records = read_records(cluster, layout, {doc_id for doc_id, _ in seen})
        if not seen:  # Then no record was read, and a rule on our account may be why.
            check_account(cluster, layout)
        current = {(r.doc_id, r.write) for r in records.values() if r.write and readable(r.acl)}
        hidden = source.refused(current & seen, records)
        hidden |= {write for write in seen if not readable(records[write[0]].acl)}
        current -= hidden
        # These may have become current only after the search looked.
        fresh = {write for write in current if previous.get(write[0]) != records[write[0]]}

        kept = [[hit for hit in hits if _write(hit) in current][:k] for hits in rankings]
        dense, lexical = kept
        short = any(
            len(good) < k and len(hits) == size for hits, good in zip(rankings, kept, strict=True)
        )
        # Their words were counted, and so had a say in the order of the others.
        miscounted = lexical and any(_write(hit) in hidden for hits in rankings for hit in hits[:k])
        if not (short or miscounted or any(_overtaken(hits, excluded, fresh) for hits in rankings)):
            return Found(
                [to_hit(layout, hit, inner_product(hit["_score"])) for hit in dense],
                [to_hit(layout, hit, 1 / rank) for rank, hit in enumerate(lexical, 1)],
                _vectors([*dense, *lexical]),
            )
        excluded, previous = seen - current, records
        if short:
            size = min(4 * size, MAX_SIZE)
    job = "sync" if layout.source else "ingest"
    raise ConflictError(
        f"Could not search {layout.name!r}: too many passages are being rewritten, or wait for an "
        f"unfinished {job}. Try again, or run that {job} again to finish it."
    )


def around(
    cluster: Cluster, layout: Layout, asker: Asker, hits: Sequence[Hit], narrowing: Sequence[Query]
) -> list[Hit]:
    """Return the passages near hits that a search has just checked.

    A revision is a hash of the whole text, so these are of the very documents that passed.
    """
    nearby = [near(hit.start, hit.end, doc_id=hit.doc_id, revision=hit.revision) for hit in hits]
    clause = permission_clause(asker, *narrowing, any_of(nearby))
    return [to_hit(layout, hit, 0.0) for hit in in_order(cluster, layout, clause)]


def near(start: int, end: int, **terms: object) -> Query:
    """Match the passages near this span that have the `terms`."""
    edges = [{"end": {"gt": start - _BEFORE}}, {"start": {"lt": end + _AFTER}}]
    wanted = [{"term": {name: value}} for name, value in terms.items()]
    return {"bool": {"filter": [*wanted, *({"range": edge} for edge in edges)]}}


def in_order(cluster: Cluster, layout: Layout, clause: Query) -> list[RawHit]:
    reply = msearch(cluster, layout, {"around": _top(clause, _MOST_AROUND)})["around"]
    return list(reply["hits"]["hits"])


def knn_query(vector: list[float], clause: Query, size: int) -> Query:
    """Build the approximate search. `clause` filters inside the graph walk."""
    # `k` is as wide as the beam, so that the sort below decides ties and not the graph.
    beam = max(MIN_EF_SEARCH, 2 * size)
    knn = {"vector": vector, "k": beam, "filter": clause, "method_parameters": {"ef_search": beam}}
    return _top({"knn": {"vector": knn}}, size)


def exact_query(vector: list[float], clause: Query, size: int) -> Query:
    """Build the search that scores every passage of `clause`."""
    script = {
        "lang": "knn",
        "source": "knn_score",
        "params": {"field": "vector", "query_value": vector, "space_type": "innerproduct"},
    }
    candidates = {"bool": {"filter": [clause, {"exists": {"field": "vector"}}]}}
    return _top({"script_score": {"query": candidates, "script": script}}, size)


def fetch(
    cluster: Cluster,
    layout: Layout,
    vector: list[float] | None,
    scored: Query | None,
    clause: Query,
    size: int,
    fields: Query,
) -> tuple[list[RawHit], list[RawHit]]:
    """Return the dense hits of `clause`, and the lexical hits of `scored`."""
    bodies = {}
    if vector is not None:
        bodies["dense"] = knn_query(vector, clause, size) | fields
    if scored:
        bodies["lexical"] = _top(scored, size) | fields
    replies = msearch(cluster, layout, bodies) if bodies else {}
    # The graph can miss visible passages; only an exact search shows that there are no more.
    if vector is not None and len(replies["dense"]["hits"]["hits"]) < size:
        body = exact_query(vector, clause, size) | fields
        replies |= msearch(cluster, layout, {"dense": body})
    rankings = {name: reply["hits"]["hits"] for name, reply in replies.items()}
    return rankings.get("dense", []), rankings.get("lexical", [])


def msearch(cluster: Cluster, layout: Layout, bodies: Mapping[str, Query]) -> dict[str, Any]:
    action = f"search {layout.name!r}"
    header = {"allow_partial_search_results": False}

    def send(bodies: list[Query]) -> Any:
        lines = [line for body in bodies for line in (header, body)]
        with cluster.translating(action):
            return cluster.client.msearch(body=lines, index=layout.name)["responses"]

    replies = read_together((cluster, action), send, [*bodies.values()])
    for reply in replies:
        if "index_not_found_exception" in error_types(reply.get("error")):
            raise missing_index(layout.name)
        check_search(reply, action)
        if any(hit["_index"] != layout.index for hit in reply["hits"]["hits"]):
            raise IndexMovedError(f"Index {layout.name!r} was replaced meanwhile. Try again.")
    return dict(zip(bodies, replies, strict=True))


def _top(query: Query, size: int) -> Query:
    """Sort so that no tie is left to the order of segments, which hidden passages change."""
    return {
        "query": query,
        "size": size,
        "sort": [{"_score": "desc"}, {"doc_id": "asc"}, {"position": "asc"}],
        "_source": FIELDS,
        "track_total_hits": False,
    }


@dataclass
class _SourceCheck:
    """Asks an attached index's source about each write, once in a search."""

    cluster: Cluster
    layout: Layout
    readable: Callable[[Acl | None], bool]
    verdicts: dict[Write, bool] = field(default_factory=dict)

    def refused(self, writes: set[Write], records: Mapping[str, Record]) -> set[Write]:
        if self.layout.source:
            new = writes - self.verdicts.keys()
            asked = [records[doc_id] for doc_id, _ in new]
            key = self.cluster, self.layout.source
            acls = read_together(key, partial(_source_acls, *key), asked)
            self.verdicts |= {w: self.readable(acl) for w, acl in zip(new, acls, strict=True)}
        return {write for write, allowed in self.verdicts.items() if not allowed}


def _source_acls(cluster: Cluster, source: SourceFields, records: list[Record]) -> list[Acl | None]:
    by_id = {record.doc_id: record for record in records}
    # Two askers may have read a record before and after a sync. Each then asks about their own.
    if any(by_id[record.doc_id] != record for record in records):
        raise ConflictError("A document changed meanwhile. Try again.")
    acls = current_acls(cluster, source, records)
    return [acls.get(record.doc_id) for record in records]


def inner_product(score: float) -> float:
    """Undo the transform that keeps OpenSearch's scores positive."""
    return score - 1 if score >= 1 else 1 - 1 / score


def to_hit(layout: Layout, raw: RawHit, score: float) -> Hit:
    source = raw["_source"]
    return Hit(
        doc_id=source["doc_id"],
        revision=source["revision"],
        title=source["title"],
        text=source["text"],
        start=source["start"],
        end=source["end"],
        score=score,
        metadata=source.get("metadata", {}),
        places=stored_places(source),
        url=source.get("url"),
        updated=source.get("updated"),
        index=layout.name,
    )


def _write(hit: RawHit) -> Write:
    return hit["_source"].get("doc_id", ""), hit["_source"]["write"]


def _without(writes: set[Write]) -> list[Query]:
    tokens = sorted(token for _, token in writes)
    return [{"bool": {"must_not": {"terms": {"write": tokens}}}}] if tokens else []


def _overtaken(hits: list[RawHit], excluded: set[Write], fresh: set[Write]) -> bool:
    """Tell whether a document that was met has current passages that the search missed."""
    found = {_write(hit) for hit in hits}
    met = {doc_id for doc_id, _ in found | excluded}
    return any(doc_id in met for doc_id, _ in fresh - found)


def _vectors(hits: list[RawHit]) -> dict[tuple[str, int], list[float]]:
    sources = (hit["_source"] for hit in hits)
    return {(each["doc_id"], each["start"]): each["vector"] for each in sources if "vector" in each}
