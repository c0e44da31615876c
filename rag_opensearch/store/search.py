"""One search: k-NN and BM25 under the permission clause, then a realtime check of each hit.

A passage's copy of its ACL may be stale, so its record decides, and for an attached index its
source. BM25 takes its statistics from the passages that the asker may see: Lucene's own cover a
whole shard, so the order of permitted hits would tell which words the hidden passages hold.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice, zip_longest
from typing import Any, Final

import regex  # type: ignore[import-untyped]

from rag_opensearch.acl import Acl, Asker
from rag_opensearch.errors import ConflictError
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout, missing_index
from rag_opensearch.store.permissions import Query, any_of, may_read, permission_clause
from rag_opensearch.store.reads import check_search, error_types
from rag_opensearch.store.records import Record, read_records
from rag_opensearch.store.security import check_account
from rag_opensearch.store.source.documents import current_acls
from rag_opensearch.types import Hit, stored_places
from rag_opensearch.values import spellings, values_in

# Lucene allows 1,024 clauses. A word takes one for each field, and half are left for the filter.
_MAX_WORDS: Final = 256
_MAX_WITH_HEADINGS: Final = 170
# Tuned on the train questions of seven sets.
_FIELD_WEIGHTS: Final = {"text": 1.0, "title": 1.3, "heading": 1.0}
# A whole value must outweigh its pieces in another order or spelling.
_VALUE_WEIGHT: Final = 2
_TIE_BREAKER: Final = 0.5
_BM25_B: Final = 0.4
# BM25's discount for length where a word occurs once. No script can read a length in words.
_BY_LENGTH: Final = "1 / (params.least + params.each * (doc['end'].value - doc['start'].value))"

# The word boundaries of Unicode's annex 29, as the standard tokenizer draws them. A read-only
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
    size = k
    for _ in range(MAX_ROUNDS):
        visible = permission_clause(asker, *_without(excluded))
        clause = permission_clause(asker, *narrowing, *_without(excluded))
        rankings = _fetch(cluster, layout, by, visible, clause, size)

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
                [_to_hit(hit, _inner_product(hit["_score"])) for hit in dense],
                [_to_hit(hit, 1 / rank) for rank, hit in enumerate(lexical, 1)],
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
    near = [
        {
            "bool": {
                "filter": [
                    {"term": {"doc_id": hit.doc_id}},
                    {"term": {"revision": hit.revision}},
                    {"range": {"end": {"gt": hit.start - _BEFORE}}},
                    {"range": {"start": {"lt": hit.end + _AFTER}}},
                ]
            }
        }
        for hit in hits
    ]
    body = _top(permission_clause(asker, *narrowing, any_of(near)), _MOST_AROUND)
    reply = _msearch(cluster, layout, {"around": body})["around"]
    return [_to_hit(hit, 0.0) for hit in reply["hits"]["hits"]]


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


def split_words(text: str) -> list[str]:
    return [match[0] for match in _WORD.finditer(text)]


def _fetch(
    cluster: Cluster, layout: Layout, by: SearchBy, visible: Query, clause: Query, size: int
) -> tuple[list[RawHit], list[RawHit]]:
    """Return the dense and lexical hits of `clause`. Words are weighed over all of `visible`."""
    vector, words, bodies = by.vector, _asked_words(by.text or ""), {}
    fields = {"_source": (*FIELDS, "vector")} if by.with_vectors else {}
    if vector is not None:
        bodies["dense"] = knn_query(vector, clause, size) | fields
    if words:
        counts = _msearch(cluster, layout, _statistics_queries(words, visible))
        if scored := _bm25_query(words, counts, clause):
            bodies["lexical"] = _top(scored, size) | fields
    replies = _msearch(cluster, layout, bodies) if bodies else {}
    # The graph can miss visible passages; only an exact search shows that there are no more.
    if vector is not None and len(replies["dense"]["hits"]["hits"]) < size:
        body = exact_query(vector, clause, size) | fields
        replies |= _msearch(cluster, layout, {"dense": body})
    rankings = {name: reply["hits"]["hits"] for name, reply in replies.items()}
    return rankings.get("dense", []), rankings.get("lexical", [])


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


def _top(query: Query, size: int) -> Query:
    """Sort so that no tie is left to the order of segments, which hidden passages change."""
    return {
        "query": query,
        "size": size,
        "sort": [{"_score": "desc"}, {"doc_id": "asc"}, {"position": "asc"}],
        "_source": FIELDS,
        "track_total_hits": False,
    }


def _asked_words(question: str) -> dict[str, int]:
    """Count the question's words, up to the limit on distinct ones, and add its values' phrases.

    The analyser cuts an identifier or a date into common pieces, but their order is rare.
    """
    words = dict(islice(Counter(split_words(question)).items(), _MAX_WORDS))
    room, seen = _MAX_WITH_HEADINGS - len(words), {word.lower() for word in words}
    # In turns, so that each value gets its commonest spellings.
    turns = zip_longest(*map(spellings, values_in(question)), fillvalue="")
    for pieces in map(split_words, chain.from_iterable(turns)):
        phrase = " ".join(pieces).lower()
        if phrase not in seen and 0 < len(pieces) <= room:
            words[phrase] = _VALUE_WEIGHT
            seen.add(phrase)
            room -= len(pieces)
    return words


def _statistics_queries(words: Mapping[str, int], visible: Query) -> dict[str, Query]:
    """Build the searches that give the visible passages' lengths and word frequencies."""
    matching = [
        {"multi_match": {"query": word, "type": "phrase", "fields": [*_FIELD_WEIGHTS]}}
        for word in words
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
            "query": {"bool": {"filter": [visible, any_of(matching)]}},
            "aggs": {"holding": {"filters": {"filters": matching}}},
            "size": 0,
            "track_total_hits": False,
        },
    }


def _bm25_query(
    words: Mapping[str, int], replies: Mapping[str, Any], clause: Query
) -> Query | None:
    """Build BM25 from queries that use no statistics. None if no visible passage has a word."""
    edges = replies["lengths"]["aggregations"]
    buckets = replies["words"]["aggregations"]["holding"]["buckets"]
    passages, characters = edges["end"]["count"], edges["end"]["sum"] - edges["start"]["sum"]
    weights = {
        word: times * _rarity(matching, passages)
        for (word, times), bucket in zip(words.items(), buckets, strict=True)
        if (matching := bucket["doc_count"])
    }
    if not weights or not characters:
        return None
    fields = [*_FIELD_WEIGHTS][: 3 if len(weights) <= _MAX_WITH_HEADINGS else 2]
    best = {
        "queries": [_field_query(field, weights) for field in fields],
        "tie_breaker": _TIE_BREAKER,
    }
    params = {"least": 2 - _BM25_B, "each": _BM25_B * passages / characters}
    return {
        "function_score": {
            "query": {"bool": {"must": {"dis_max": best}, "filter": clause}},
            "script_score": {"script": {"source": _BY_LENGTH, "params": params}},
        }
    }


def _rarity(matching: int, passages: int) -> float:
    """Return BM25's inverse document frequency."""
    # A write can come between the two counts.
    return math.log1p((max(passages - matching, 0) + 0.5) / (matching + 0.5))


def _field_query(field: str, weights: Mapping[str, float]) -> Query:
    """Score one field. `intervals` gives n / (n + 1) for n occurrences: BM25's saturation."""
    phrases = ({"query": word, "mode": "ordered", "max_gaps": 0} for word in weights)
    return any_of(
        [
            {"intervals": {field: {"match": phrase, "boost": _FIELD_WEIGHTS[field] * weight}}}
            for phrase, weight in zip(phrases, weights.values(), strict=True)
        ]
    )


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
            acls = current_acls(self.cluster, self.layout.source, asked)
            self.verdicts |= {write: self.readable(acls.get(write[0])) for write in new}
        return {write for write, allowed in self.verdicts.items() if not allowed}


def _inner_product(score: float) -> float:
    """Undo the transform that keeps OpenSearch's scores positive."""
    return score - 1 if score >= 1 else 1 - 1 / score


def _to_hit(raw: RawHit, score: float) -> Hit:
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
