"""What a source and the ledger disagree on, found without reading either in full.

Every write gives a document a new `_seq_no`, and the ledger has an entry for each that was seen.
So an insert, an edit and a delete all change the set of numbers in some range. Both sides sum a
hash of their numbers by range, and only the ranges whose sums differ are listed.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Final

from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.permissions import Query, any_of
from rag_opensearch.store.shards import PAGE, search_stored
from rag_opensearch.store.source.ledger import Entry, Ledger, shard_key
from rag_opensearch.store.source.members import Member

MAX_BUCKETS: Final = 4096
MIN_WIDTH: Final = 16
FEW: Final = 64
END: Final = 2**62
RANGES_PER_QUERY: Final = 256
# 28 bits, so that a double holds the sum of 33 million exactly. A rounded sum only costs a look.
HASH: Final = (
    "long x = (doc[params.field].value + 1) * 6364136223846793005L; x ^= x >>> 32; "
    "return (x * 6364136223846793005L) >>> 36"
)

Range = tuple[int, int]
"""From the first number up to, and without, the second."""


@dataclass(frozen=True)
class Difference:
    entry: Entry
    in_source: bool
    """Whether the source has this version. If not, only the ledger does."""


@dataclass(frozen=True)
class _Side:
    cluster: Cluster
    target: str
    shard: int | None
    filter: Query
    field: str
    id_field: str | None
    page: int = PAGE

    def since(self, checkpoint: int) -> Iterator[Range]:
        """Where a document is by now, if it was rewritten before its first range was listed."""
        body = {"sort": self._order("desc"), "size": 1, "_source": False}
        for hit in self._search([(checkpoint + 1, END)], body)["hits"]["hits"]:
            yield checkpoint + 1, hit["sort"][0] + 1

    def sums(self, span: Range, width: int) -> dict[int, tuple[int, float]]:
        """The count and the summed hash of each range that has numbers, by its start."""
        buckets = {"field": self.field, "interval": width, "min_doc_count": 1}
        summed = {"sum": {"script": {"source": HASH, "params": {"field": self.field}}}}
        aggs = {"ranges": {"histogram": buckets, "aggs": {"hash": summed}}}
        reply = self._search([span], {"size": 0, "aggs": aggs})
        return {
            int(bucket["key"]): (bucket["doc_count"], bucket["hash"]["value"])
            for bucket in reply["aggregations"]["ranges"]["buckets"]
        }

    def listed(self, ranges: Sequence[Range]) -> Iterator[tuple[int, str]]:
        """Each number with its document's id, in order."""
        body: dict[str, Any] = {
            "sort": self._order("asc"),
            "size": self.page,
            "_source": self.id_field or False,
        }
        while True:
            page = self._search(ranges, body)["hits"]["hits"]
            for hit in page:
                yield hit["sort"][0], hit["_source"][self.id_field] if self.id_field else hit["_id"]
            if len(page) < self.page:
                return
            body["search_after"] = page[-1]["sort"]

    def _order(self, order: str) -> list[Query]:
        # An index that has no mapping yet does not know even `_seq_no`.
        return [{self.field: {"order": order, "unmapped_type": "long"}}]

    def _search(self, ranges: Sequence[Range], body: Mapping[str, Any]) -> dict[str, Any]:
        within = any_of([{"range": {self.field: {"gte": low, "lt": high}}} for low, high in ranges])
        query = {"query": {"bool": {"filter": [self.filter, within]}}, "track_total_hits": False}
        return search_stored(self.cluster, self.target, {**body, **query}, self.shard)


def differences(
    ledger: Ledger, member: Member, shard: int, checkpoint: int, *, everything: bool = False
) -> Iterator[Difference]:
    """Those of one shard. With `everything`, what both sides have too."""
    key, shown = shard_key(member, shard), member.filter or {"match_all": {}}
    source = _Side(
        ledger.cluster, member.index, shard, shown, "_seq_no", None, min(PAGE, member.window)
    )
    seen = _Side(ledger.cluster, ledger.alias, None, {"term": {"shard": key}}, "seq_no", "doc_id")
    whole = (0, checkpoint + 1)
    ranges = iter([(0, END)]) if everything else _differing(source, seen, whole)
    latest = iter(()) if everything else source.since(checkpoint)
    while some := list(islice(ranges, RANGES_PER_QUERY)) or list(latest):
        both = heapq.merge(
            ((pair, True) for pair in source.listed(some)),
            ((pair, False) for pair in seen.listed(some)),
        )
        for pair, group in groupby(both, key=lambda listed: listed[0]):
            sides = [in_source for _, in_source in group]
            if everything or len(sides) == 1:
                yield Difference(Entry(key, *pair), any(sides))


def _differing(source: _Side, seen: _Side, span: Range) -> Iterator[Range]:
    low, high = span
    width = max(MIN_WIDTH, -((low - high) // MAX_BUCKETS))
    theirs, ours = source.sums(span, width), seen.sums(span, width)
    for start in sorted(theirs.keys() | ours.keys()):
        there, here = theirs.get(start, (0, 0.0)), ours.get(start, (0, 0.0))
        part = max(start, low), min(start + width, high)
        if there != here:
            yield from _differing(source, seen, part) if min(there[0], here[0]) > FEW else [part]
