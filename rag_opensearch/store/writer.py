"""The write protocol: add passages, commit by swapping the record, then reconcile the passages."""

import hashlib
import json
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import ClusterError, ConflictError, NotFoundError
from rag_opensearch.store import bulk
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.failures import attempts
from rag_opensearch.store.index_versions import read_spares
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.passages import Passage, add_passages, refresh_passages
from rag_opensearch.store.permissions import acl_source
from rag_opensearch.store.reads import pages, search_whole
from rag_opensearch.store.records import Record, read_records, swap_records
from rag_opensearch.types import Document

PAGE: Final = 1000
_HASH_LENGTH: Final = 20
# A partial update would merge the ACLs, and a late one would restore an old ACL.
_COPY_ACL: Final = (
    "if (ctx._source.acl_version < params.acl_version) { ctx._source.putAll(params) } "
    "else { ctx.op = 'noop' }"
)


class Outcome(Enum):
    WRITTEN = "written"
    ACL_CHANGED = "acl_changed"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class Change:
    """A document's record as it was read, and as it is to be."""

    old: Record
    new: Record

    @property
    def intent(self) -> Outcome:
        if self.new.write != self.old.write:
            return Outcome.WRITTEN
        return Outcome.UNCHANGED if self.new.stamp == self.old.stamp else Outcome.ACL_CHANGED


class Writer:
    """Writes to the indices of one layout, wherever the name points later."""

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self._cluster = cluster
        self.layout = layout
        self._refreshed = False

    def records(self, doc_ids: Collection[str]) -> dict[str, Record]:
        return read_records(self._cluster, self.layout, doc_ids, primary=True)

    def add(self, passages: Sequence[Passage], vectors: NDArray[np.float32]) -> dict[str, str]:
        """Write passages. Return the error of each document that had one refused."""
        self._refreshed = False
        return add_passages(self._cluster, self.layout, passages, vectors)

    def refresh(self) -> None:
        refresh_passages(self._cluster, self.layout)
        self._refreshed = True

    def commit(
        self, changes: Sequence[Change], refused: Mapping[str, str]
    ) -> dict[str, Outcome | str]:
        """Make changes current, once their passages are added. A string says why one was not."""
        outcomes: dict[str, Outcome | str] = {c.new.doc_id: c.intent for c in changes}
        outcomes.update({doc_id: _refusal(error) for doc_id, error in refused.items()})
        current = {c.new.doc_id: c.old for c in changes}
        given_up = [c for c in changes if c.new.doc_id in refused]
        swaps = [c for c in changes if c.new != c.old and c.new.doc_id not in refused]
        if not self._refreshed and any(c.intent is Outcome.WRITTEN for c in changes):
            self.refresh()

        lost: dict[str, Change] = {}
        results = swap_records(self._cluster, self.layout, [c.new for c in swaps])
        for change, result in zip(swaps, results, strict=True):
            doc_id = change.new.doc_id
            if result.status == bulk.CONFLICT:
                lost[doc_id] = change
            elif result.error:
                # The record may have been stored even so, and then it needs its passages.
                outcomes[doc_id] = _refusal(result.error)
            else:
                current[doc_id] = change.new
        for doc_id, winner in self.records(lost).items():
            current[doc_id] = winner
            outcomes[doc_id] = _after_conflict(lost[doc_id], winner)
            given_up.append(lost[doc_id])

        abandoned = {c.new.write for c in given_up if c.intent is Outcome.WRITTEN and c.new.write}
        self._reconcile(current.values(), abandoned)
        return outcomes

    def amend(self, doc_id: str, change: Callable[[Record], Record]) -> Record:
        """Apply `change` to whatever the record is by then. Returns the one it replaced."""
        for _ in attempts():
            old = self.records([doc_id])[doc_id]
            if (new := change(old)) is old:
                self._reconcile([old])
                return old
            [result] = swap_records(self._cluster, self.layout, [new])
            if result.status == bulk.CONFLICT:
                continue
            if result.error:
                raise ClusterError(f"Could not change {doc_id!r}: {_refusal(result.error)}")
            if new.deleted:
                # A killed ingest may have left text that no search sees yet.
                self.refresh()
            self._reconcile([new])
            return old
        raise ConflictError(
            f"Could not change {doc_id!r}: other writers keep changing it. Try again."
        )

    def _reconcile(self, records: Collection[Record], abandoned: Collection[str] = ()) -> None:
        reconcile(self._cluster, self.layout, records, abandoned)
        for spare in read_spares(self._cluster, self.layout):
            # It may be closed or going. It is caught up before it serves.
            with suppress(ClusterError, NotFoundError):
                reconcile(self._cluster, spare, records, abandoned)


def reconcile(
    cluster: Cluster, layout: Layout, records: Collection[Record], abandoned: Collection[str] = ()
) -> None:
    """Remove dead passages, among them those of `abandoned` writes, and copy changed ACLs.

    Safe to repeat, and to run late: each record must have been stored, but need not be current.
    """
    if not records:
        return
    by_id = {record.doc_id: record for record in records}
    repaired = False
    for page in _disagreeing(cluster, layout, records):
        repairs = (_repair(hit, by_id[hit["_source"]["doc_id"]], abandoned) for hit in page)
        for result in bulk.send(cluster, layout.name, layout.passages, filter(None, repairs)):
            repaired = True
            if result.error and result.status != bulk.ABSENT:
                raise ClusterError(
                    f"The change to {layout.name!r} is in force, but OpenSearch did not update "
                    f"all its passages ({result.error}). Run it again to finish."
                )
    if repaired:
        refresh_passages(cluster, layout)


def revision_of(document: Document) -> str:
    """A hash of the content, and then one of the link and date if it has either."""
    places = [place.stored for place in document.places]
    content = json.dumps(
        [document.title, document.text, document.metadata, *places], sort_keys=True
    )
    stated = f"{document.url} {document.updated}" if document.url or document.updated else ""
    return _hash(content) + (stated and _hash(stated)[:8])


def same_content(revision: str | None, other: str | None) -> bool:
    """Tell whether two revisions differ in no more than their link and date."""
    return bool(revision and other and revision[:_HASH_LENGTH] == other[:_HASH_LENGTH])


def new_write() -> str:
    return secrets.token_hex(12)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]


def _disagreeing(
    cluster: Cluster, layout: Layout, records: Collection[Record]
) -> Iterator[list[dict[str, Any]]]:
    action = f"tidy the passages of {layout.name!r}"
    body = {
        "query": {
            "bool": {
                "filter": {"terms": {"doc_id": [record.doc_id for record in records]}},
                "must_not": {"terms": {"stamp": [record.stamp for record in records]}},
            }
        },
        "_source": ["doc_id", "write", "generation", "acl_version"],
        "sort": ["write", "position"],
        "size": PAGE,
    }
    return pages(partial(search_whole, cluster, layout.name, layout.passages, action=action), body)


def _repair(hit: Mapping[str, Any], record: Record, abandoned: Collection[str]) -> bytes | None:
    passage, header = hit["_source"], {"_id": hit["_id"]}
    write = passage.get("write")
    if record.deleted or write != record.write:
        # A later generation may belong to a writer that is still at work.
        dead = passage.get("generation", 0) <= record.generation or write in abandoned
        return bulk.operation("delete", header) if dead else None
    if passage["acl_version"] > record.acl_version:
        return None
    copy = {"acl": acl_source(record.acl), "acl_version": record.acl_version, "stamp": record.stamp}
    script = bulk.compact({"script": {"source": _COPY_ACL, "params": copy}})
    return bulk.operation("update", {**header, "retry_on_conflict": 10}, script)


def _refusal(error: str) -> str:
    return f"OpenSearch refused the write ({error}). Check the cluster's log and try again."


def _after_conflict(change: Change, winner: Record) -> Outcome | str:
    # A write of the same text replaces passages that are lost, which the winner may have kept.
    unmended = change.intent is Outcome.WRITTEN and winner.write == change.old.write
    if unmended or not winner.holds(change.new.revision, change.new.acl):
        return (
            "Another writer changed or deleted this document meanwhile, and that change stands. "
            "Ingest it again if this version should replace it."
        )
    # A proxy that delivers a request twice makes a writer lose to itself.
    return change.intent if winner.write == change.new.write else Outcome.UNCHANGED
