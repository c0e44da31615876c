"""Random passages, and how well the graph finds their neighbours."""

from dataclasses import dataclass, field
from typing import Any, Final

from rag_opensearch.places import context, from_stored, place_at
from rag_opensearch.store import queries
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.permissions import Query, permission_clause
from rag_opensearch.store.records import read_records
from rag_opensearch.store.shards import search_stored
from rag_opensearch.types import UNRESTRICTED, Acl, Reader

HAS_VECTOR: Final = {"exists": {"field": "vector"}}
TIE: Final = 1e-6


@dataclass(frozen=True)
class Sample:
    passage_id: str
    doc_id: str
    acl: Acl | None
    context: str = field(repr=False)
    text: str = field(repr=False)
    vector: list[float] = field(repr=False)


@dataclass(frozen=True)
class Census:
    passages: int
    without_vector: int
    shards: int


def take_census(cluster: Cluster, layout: Layout) -> Census:
    body = {
        "query": permission_clause(UNRESTRICTED),
        "aggs": {"vectors": {"filter": HAS_VECTOR}},
        "size": 0,
        "track_total_hits": True,
    }
    reply = search_stored(cluster, layout.index, body)
    total, vectors = reply["hits"]["total"]["value"], reply["aggregations"]["vectors"]["doc_count"]
    return Census(total, total - vectors, reply["_shards"]["total"])


def draw(cluster: Cluster, layout: Layout, size: int) -> list[Sample]:
    """Up to `size` current passages."""
    body = {
        "query": {"function_score": {"query": HAS_VECTOR, "random_score": {}}},
        "_source": ["doc_id", "write", "title", "text", "start", "places", "vector"],
        # Some may be orphans.
        "size": 4 * size,
        "track_total_hits": False,
    }
    hits = search_stored(cluster, layout.index, body)["hits"]["hits"]
    stored = {hit["_id"]: hit["_source"] for hit in hits if "vector" in hit.get("_source", ())}
    records = read_records(cluster, layout, {str(each.get("doc_id")) for each in stored.values()})
    current = [
        Sample(key, record.doc_id, record.acl, _context(s), s.get("text", ""), s["vector"])
        for key, s in stored.items()
        if not (record := records[str(s.get("doc_id"))]).deleted and record.write == s.get("write")
    ]
    return current[:size]


def _context(source: dict[str, Any]) -> str:
    return context(source.get("title", ""), place_at(from_stored(source), source.get("start", 0)))


def compare_searches(
    cluster: Cluster, layout: Layout, query: Sample, reader: Reader, k: int, shard: int | None
) -> tuple[int, int]:
    """How many of the true `k` best the approximate search finds, and how many there are."""

    def run(body: Query) -> list[dict[str, Any]]:
        reply = search_stored(cluster, layout.index, body | {"_source": False}, shard)
        return list(reply["hits"]["hits"])

    def others(body: Query) -> list[dict[str, Any]]:
        # A stored vector finds itself, which proves nothing.
        return [hit for hit in run(body) if hit["_id"] != query.passage_id][:k]

    clause = permission_clause(reader)
    best = others(queries.exact(query.vector, clause, k + 1))
    found = others(queries.approximate(query.vector, clause, k + 1))
    # A search repeats a short result as an exact one.
    if len(found) < k or not best:
        return len(best), len(best)
    # Scored exactly, so that one of several equally near passages is as good as another.
    chosen = {"ids": {"values": [hit["_id"] for hit in found]}}
    least = best[-1]["_score"] * (1 - TIE)
    good = sum(hit["_score"] >= least for hit in run(queries.exact(query.vector, chosen, k)))
    return min(good, len(best)), len(best)
