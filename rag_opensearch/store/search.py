"""Searching, with every hit checked against its document's record."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from typing import Any, Final

import regex  # type: ignore[import-untyped]

from rag_opensearch.acl import Acl, Asker
from rag_opensearch.errors import ConflictError
from rag_opensearch.store.bulk import check_search, error_types
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout, missing_index
from rag_opensearch.store.permissions import Query, any_of, may_read, permission_clause
from rag_opensearch.store.records import Record, read_records
from rag_opensearch.store.security import check_account
from rag_opensearch.store.source.documents import current_acls
from rag_opensearch.types import Hit, from_stored

# ~ BM25 with the statistics of the passages that the reader may see.
#
# Lucene's own are taken over a whole shard, so the order of permitted hits would tell which words
# the hidden passages hold. Here the words are first counted under the permission clause, and then
# scored by queries that use no statistics.


# Lucene allows 1,024 clauses. A word takes one for each field, and half are left for the filter.
MAX_WORDS: Final = 256
_MAX_WITH_HEADINGS: Final = 170
# Tuned on the train questions of seven sets.
_FIELDS: Final = {"text": 1.0, "title": 1.3, "heading": 1.0}
_OTHER_FIELDS: Final = 0.5
_B: Final = 0.4
# BM25's discount for length where a word occurs once. No script can read a length in words.
_BY_LENGTH: Final = "1 / (params.least + params.each * (doc['end'].value - doc['start'].value))"

# The word boundaries of Unicode's annex 29, as the standard tokenizer draws them. The reader's
# role cannot ask for those. Case, stems and stop words are left to each field's analyser.
_WORD: Final = regex.compile(
    r"""
      (?: (?&run)? (?&joiner) )++ (?&run)?
    | (?&run)
    | (?: \p{Line_Break=Complex_Context} (?&marks) )++    # Thai and its neighbours
    | [\p{Han}\p{Hiragana}] (?&marks)
    | (?= [\p{Extended_Pictographic}\p{Regional_Indicator}] ) \X    # emoji

    (?(DEFINE)
      (?<marks> [\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}]*+ )
      (?<joiner> \p{WB=ExtendNumLet} (?&marks) )
      (?<letter> [\p{WB=ALetter}\p{WB=Hebrew_Letter}] (?&marks) )
      (?<hebrew> \p{WB=Hebrew_Letter} (?&marks) )
      (?<digit> \p{WB=Numeric} (?&marks) )
      (?<run>
        (?: (?&letter) [\p{WB=MidLetter}\p{WB=MidNumLet}'] (?&marks) (?= (?&letter) )
          | (?&digit) [\p{WB=MidNum}\p{WB=MidNumLet}'] (?&marks) (?= (?&digit) )
          | (?&hebrew) (?: ' | " (?= (?&hebrew) ) ) (?&marks)
          | (?&letter)
          | (?&digit)
        )++
        | (?: \p{WB=Katakana} (?&marks) )++
      )
    )
    """,
    regex.VERBOSE,
)


def split_words(text: str) -> list[str]:
    return [match[0] for match in _WORD.finditer(text)]


def asked_words(question: str) -> dict[str, int]:
    """How often the question has each of its first words."""
    return dict(islice(Counter(split_words(question)).items(), MAX_WORDS))


def counting(words: Mapping[str, int], visible: Query) -> dict[str, Query]:
    """The searches whose replies `scoring` needs."""
    holding = [
        {"multi_match": {"query": word, "type": "phrase", "fields": [*_FIELDS]}} for word in words
    ]
    return {
        # Apart, so that OpenSearch can reuse it for this clause until the index changes.
        "lengths": {
            "query": visible,
            "aggs": {edge: {"stats": {"field": edge}} for edge in ("start", "end")},
            "size": 0,
            "track_total_hits": False,
        },
        "words": {
            "query": {"bool": {"filter": [visible, any_of(holding)]}},
            "aggs": {"holding": {"filters": {"filters": holding}}},
            "size": 0,
            "track_total_hits": False,
        },
    }


def scoring(words: Mapping[str, int], replies: Mapping[str, Any], clause: Query) -> Query | None:
    """The query for the passages of `clause`, or None if no visible passage has any word."""
    edges = replies["lengths"]["aggregations"]
    buckets = replies["words"]["aggregations"]["holding"]["buckets"]
    passages, characters = edges["end"]["count"], edges["end"]["sum"] - edges["start"]["sum"]
    weights = {
        word: times * _rarity(holding, passages)
        for (word, times), bucket in zip(words.items(), buckets, strict=True)
        if (holding := bucket["doc_count"])
    }
    if not weights or not characters:
        return None
    fields = [*_FIELDS][: 3 if len(weights) <= _MAX_WITH_HEADINGS else 2]
    best = {"queries": [_in(field, weights) for field in fields], "tie_breaker": _OTHER_FIELDS}
    params = {"least": 2 - _B, "each": _B * passages / characters}
    return {
        "function_score": {
            "query": {"bool": {"must": {"dis_max": best}, "filter": clause}},
            "script_score": {"script": {"source": _BY_LENGTH, "params": params}},
        }
    }


def _rarity(holding: int, passages: int) -> float:
    # A write can come between the two counts.
    return math.log1p((max(passages - holding, 0) + 0.5) / (holding + 0.5))


def _in(field: str, weights: Mapping[str, float]) -> Query:
    """An `intervals` query scores n / (n + 1) for n occurrences, which is BM25's saturation."""
    phrases = ({"query": word, "mode": "ordered", "max_gaps": 0} for word in weights)
    return any_of(
        [
            {"intervals": {field: {"match": phrase, "boost": _FIELDS[field] * weight}}}
            for phrase, weight in zip(phrases, weights.values(), strict=True)
        ]
    )


# ~ The search bodies. Each takes the permission clause and puts it where it filters first.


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
)


def approximate(vector: list[float], clause: Query, size: int) -> Query:
    # `k` is as wide as the beam, so that the sort below decides ties and not the graph.
    beam = max(MIN_EF_SEARCH, 2 * size)
    knn = {"vector": vector, "k": beam, "filter": clause, "method_parameters": {"ef_search": beam}}
    return best({"knn": {"vector": knn}}, size)


def exact(vector: list[float], clause: Query, size: int) -> Query:
    script = {
        "lang": "knn",
        "source": "knn_score",
        "params": {"field": "vector", "query_value": vector, "space_type": "innerproduct"},
    }
    candidates = {"bool": {"filter": [clause, {"exists": {"field": "vector"}}]}}
    return best({"script_score": {"query": candidates, "script": script}}, size)


def best(query: Query, size: int) -> Query:
    """No tie is left to the order of shards and segments, which hidden passages change."""
    return {
        "query": query,
        "size": size,
        "sort": [{"_score": "desc"}, {"doc_id": "asc"}, {"position": "asc"}],
        "_source": FIELDS,
        "track_total_hits": False,
    }


def inner_product(score: float) -> float:
    """Undo the transform that keeps OpenSearch's scores positive."""
    return score - 1 if score >= 1 else 1 - 1 / score


def to_hit(source: Mapping[str, Any], score: float) -> Hit:
    return Hit(
        doc_id=source["doc_id"],
        revision=source["revision"],
        title=source["title"],
        text=source["text"],
        start=source["start"],
        end=source["end"],
        score=score,
        metadata=source.get("metadata", {}),
        places=from_stored(source),
    )


MAX_ROUNDS: Final = 12
MAX_SIZE: Final = 2000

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


@dataclass(frozen=True)
class Found:
    """Dense scores are inner products. Lexical ones are 1/rank."""

    dense: list[Hit] = field(default_factory=list)
    lexical: list[Hit] = field(default_factory=list)
    vectors: dict[tuple[str, int], list[float]] = field(default_factory=dict)
    """By the hit's document and start, if they were asked for."""


def search(
    cluster: Cluster,
    layout: Layout,
    reader: Asker,
    wanted: SearchBy,
    k: int,
    narrowing: Sequence[Query],
) -> Found:
    """Search, check the hits, and repeat without the stale ones until the result is whole."""
    readable = cache(partial(may_read, reader))
    excluded: set[Write] = set()
    previous: dict[str, Record] = {}
    source = _SourceCheck(cluster, layout, readable)
    size = k
    for _ in range(MAX_ROUNDS):
        visible = permission_clause(reader, *_without(excluded))
        clause = permission_clause(reader, *narrowing, *_without(excluded))
        legs = _fetch(cluster, layout, wanted, visible, clause, size)
        seen = excluded | {_write(hit) for leg in legs for hit in leg}
        records = read_records(cluster, layout, {doc_id for doc_id, _ in seen})
        if not seen:  # Then no record was read, and a rule on our account may be why.
            check_account(cluster, layout)
        current = {(r.doc_id, r.write) for r in records.values() if r.write and readable(r.acl)}
        hidden = source.refused(current & seen, records)
        hidden |= {write for write in seen if not readable(records[write[0]].acl)}
        current -= hidden
        # These may have become current only after the search looked.
        fresh = {write for write in current if previous.get(write[0]) != records[write[0]]}

        dense, worded = kept = [[hit for hit in leg if _write(hit) in current][:k] for leg in legs]
        short = any(
            len(good) < k and len(leg) == size for leg, good in zip(legs, kept, strict=True)
        )
        # Their words were counted, and so had a say in the order of the others.
        miscounted = bool(worded) and any(_write(hit) in hidden for leg in legs for hit in leg[:k])
        if not (short or miscounted or any(_overtaken(leg, excluded, fresh) for leg in legs)):
            return Found(
                _hits(dense, lambda hit, _: inner_product(hit["_score"])),
                _hits(worded, lambda _, rank: 1 / rank),
                _vectors([*dense, *worded]),
            )
        excluded, previous = seen - current, records
        if short:
            size = min(4 * size, MAX_SIZE)
    job = "sync" if layout.source else "ingest"
    raise ConflictError(
        f"Could not search {layout.name!r}: too many passages are being rewritten, or wait for an "
        f"unfinished {job}. Try again, or run that {job} again to finish it."
    )


@dataclass
class _SourceCheck:
    """What the source has ruled out during one search. It is asked once about each write."""

    cluster: Cluster
    layout: Layout
    readable: Callable[[Acl | None], bool]
    verdicts: dict[Write, bool] = field(default_factory=dict)

    def refused(self, writes: set[Write], records: Mapping[str, Record]) -> set[Write]:
        if self.layout.source:
            new = writes - self.verdicts.keys()
            asked = [records[doc_id] for doc_id, _ in new]
            acls = current_acls(self.cluster, self.layout.source, asked)
            self.verdicts |= {write: self.readable(acls.get(write[0])) for write in new}
        return {write for write, allowed in self.verdicts.items() if not allowed}


def _write(hit: RawHit) -> Write:
    return hit["_source"].get("doc_id", ""), hit["_source"]["write"]


def _without(writes: set[Write]) -> list[Query]:
    tokens = sorted(token for _, token in writes)
    return [{"bool": {"must_not": {"terms": {"write": tokens}}}}] if tokens else []


def _overtaken(leg: list[RawHit], excluded: set[Write], fresh: set[Write]) -> bool:
    """Whether a document that this leg met has current passages which it could not have seen."""
    found = {_write(hit) for hit in leg}
    met = {doc_id for doc_id, _ in found | excluded}
    return any(doc_id in met for doc_id, _ in fresh - found)


def _hits(leg: list[RawHit], score: Callable[[RawHit, int], float]) -> list[Hit]:
    return [to_hit(hit["_source"], score(hit, rank)) for rank, hit in enumerate(leg, 1)]


def _vectors(hits: list[RawHit]) -> dict[tuple[str, int], list[float]]:
    sources = (hit["_source"] for hit in hits)
    return {(each["doc_id"], each["start"]): each["vector"] for each in sources if "vector" in each}


def _fetch(
    cluster: Cluster, layout: Layout, wanted: SearchBy, visible: Query, clause: Query, size: int
) -> tuple[list[RawHit], list[RawHit]]:
    """The hits that `clause` admits. Words are weighed by all that is `visible`."""
    vector, words, bodies = wanted.vector, asked_words(wanted.text or ""), {}
    fields = {"_source": (*FIELDS, "vector")} if wanted.with_vectors else {}
    if vector is not None:
        bodies["dense"] = approximate(vector, clause, size) | fields
    if words:
        counts = _msearch(cluster, layout, counting(words, visible))
        if scored := scoring(words, counts, clause):
            bodies["lexical"] = best(scored, size) | fields
    replies = _msearch(cluster, layout, bodies) if bodies else {}
    # The graph can miss visible passages; only an exact search shows that there are no more.
    if vector is not None and len(replies["dense"]["hits"]["hits"]) < size:
        body = exact(vector, clause, size) | fields
        replies |= _msearch(cluster, layout, {"dense": body})
    legs = {name: reply["hits"]["hits"] for name, reply in replies.items()}
    return legs.get("dense", []), legs.get("lexical", [])


def _msearch(cluster: Cluster, layout: Layout, bodies: Mapping[str, Query]) -> dict[str, Any]:
    action = f"search {layout.name!r}"
    header = {"allow_partial_search_results": False}
    lines = [line for body in bodies.values() for line in (header, body)]
    with cluster.translating(action):
        replies = cluster.client.msearch(body=lines, index=layout.name)["responses"]
    for reply in replies:
        if "index_not_found_exception" in error_types(reply.get("error")):
            raise missing_index(layout.name)
        check_search(reply, action)
        if any(hit["_index"] != layout.index for hit in reply["hits"]["hits"]):
            raise IndexMovedError(f"Index {layout.name!r} was replaced meanwhile. Try again.")
    return dict(zip(bodies, replies, strict=True))
