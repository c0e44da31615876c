"""`Store`: searching, reading and changing the documents under one index name."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Final, TypeVar

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.acl import UNRESTRICTED, Access, Acl, Asker, Principal, SignedIn, check_name
from rag_opensearch.errors import (
    ClusterError,
    ConflictError,
    CredentialsError,
    InputError,
    NotFoundError,
    check_count,
    check_text,
)
from rag_opensearch.settings import MAX_K, Chunking, IndexSettings, SourceFields
from rag_opensearch.store import caller_reads, guard, index_versions
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.failures import attempts
from rag_opensearch.store.filters import translate_filter
from rag_opensearch.store.layout import (
    Layout,
    check_index_name,
    create_index,
    drop_index,
    missing_index,
    read_layout,
)
from rag_opensearch.store.migration import FORMAT
from rag_opensearch.store.passages import FIELDS, PAGE, join_passages
from rag_opensearch.store.permissions import check_asker, may_read, permission_clause
from rag_opensearch.store.reads import IncompleteReplyError, every_hit, search_whole
from rag_opensearch.store.records import DELETE, Record, read_records
from rag_opensearch.store.search import Found, IndexMovedError, SearchBy, around, search
from rag_opensearch.store.security import check_account
from rag_opensearch.store.source.documents import current_acls
from rag_opensearch.store.writer import Writer
from rag_opensearch.types import DocumentText, EncoderIdentity, Filter, Hit

_READ_ATTEMPTS: Final = 3
T = TypeVar("T")
_MAX_CANDIDATES: Final = 2 * MAX_K


@dataclass(frozen=True)
class Counts:
    documents: int
    passages: int


class Store:
    """One index name. Thread-safe; it caches only the layout, to save each search a request."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        check_index_name(name)
        self.name = name
        self.cluster = cluster
        self._known: Layout | None = None

    def layout(self) -> Layout | None:
        """Look up what the name points at now. None if there is no such index."""
        self._known = layout = read_layout(self.cluster, self.name)
        return layout

    def known(self) -> Layout:
        """Return the layout as it was last looked up."""
        return self._known or self.require()

    def require(self, encoder: EncoderIdentity | None = None) -> Layout:
        """Look up the layout. Raise if there is none, or `encoder` did not build it."""
        if (layout := self.layout()) is None:
            raise missing_index(self.name)
        if encoder is not None:
            layout.check_encoder(encoder)
        return layout

    def create(
        self,
        encoder: EncoderIdentity,
        chunking: Chunking,
        settings: IndexSettings | None = None,
        source: SourceFields | None = None,
    ) -> Layout:
        """Create the index if it is absent. Refuse one that was made in another way."""
        layout = create_index(self.cluster, self.name, encoder, chunking, settings, source)
        self._known = layout
        return layout

    def drop(self) -> bool:
        """Remove everything that this name created. Return False if there was nothing."""
        self._known = None
        return drop_index(self.cluster, self.name)

    def search(
        self,
        asker: Asker,
        *,
        encoder: EncoderIdentity | None,
        vector: NDArray[np.floating[Any]] | None,
        text: str | None,
        k: int,
        filter: Filter | None = None,
        with_vectors: bool = False,
    ) -> Found:
        """Find the best `k` passages by `vector`, which `encoder` made, and by `text`."""
        check_asker(asker)
        check_count(k, "k", _MAX_CANDIDATES)
        if vector is None and text is None:
            raise InputError("A search needs a vector, a text or both.")
        if text is not None:
            check_text(text, "The question")
        by = SearchBy(None if vector is None else _numbers(vector, encoder), text, with_vectors)
        narrowing = [] if filter is None else [translate_filter(filter)]

        def read(layout: Layout) -> Found:
            if caller := caller_reads.caller_of(layout, asker):
                found = caller_reads.search(self.cluster, layout, caller, by, k, filter)
            else:
                found = search(self.cluster, layout, asker, by, k, narrowing)
            # After a swap between ACLs and a source's roles, no hit would show the move.
            if isinstance(asker, SignedIn) and found == Found() and self.require() != layout:
                raise IndexMovedError(f"Index {self.name!r} was replaced meanwhile. Try again.")
            return found

        return self._on_current(read, encoder)

    def around(self, asker: Asker, hits: Sequence[Hit], filter: Filter | None) -> list[Hit]:
        """Find the passages before and after hits that `search` has just given this asker."""
        narrowing = [] if filter is None else [translate_filter(filter)]

        def read(layout: Layout) -> list[Hit]:
            if caller := caller_reads.caller_of(layout, asker):
                return caller_reads.around(self.cluster, layout, caller, hits, filter)
            return around(self.cluster, layout, asker, hits, narrowing)

        return self._on_current(read)

    def _on_current(self, read: Callable[[Layout], T], encoder: EncoderIdentity | None = None) -> T:
        """Read again if the name has moved to another index."""
        layout = self._known
        if layout is None or encoder not in (None, layout.encoder):
            layout = self.require(encoder)
        for _ in attempts():
            try:
                return read(layout)
            except IndexMovedError:
                # The node that searched may have heard of the move before the one asked here.
                layout = self.require(encoder)
            except (IncompleteReplyError, NotFoundError, CredentialsError):
                # These too are how a replaced index shows itself.
                tried, layout = layout, self.require(encoder)
                if layout == tried:
                    raise
        return read(layout)

    def counts(self, asker: Asker) -> Counts:
        """Count what `asker` may see, from the records: a crash can leave extra passages."""
        check_asker(asker)
        layout = self.require()
        if caller := caller_reads.caller_of(layout, asker):
            return Counts(*caller_reads.counts(self.cluster, layout, caller))
        action = f"count the documents of {self.name!r}"
        # Until its next sync, an index may hold documents that were taken to be shared.
        tenanted = asker is not UNRESTRICTED and layout.source and layout.source.needs_tenant
        narrowing = [{"exists": {"field": "acl.tenant"}}] if tenanted else []
        body = {
            "query": permission_clause(asker, {"term": {"deleted": False}}, *narrowing),
            "aggs": {"passages": {"sum": {"field": "passages"}}},
            "size": 0,
            "track_total_hits": True,
        }
        reply = search_whole(self.cluster, self.name, layout.records, body, action)
        documents = reply["hits"]["total"]["value"]
        passages = int(reply["aggregations"]["passages"]["value"])
        if layout.reindexed:
            # A record counts the passages of the version that it was written in.
            body["query"] = permission_clause(asker, *narrowing)
            del body["aggs"]
            reply = search_whole(self.cluster, self.name, layout.passages, body, action)
            passages = reply["hits"]["total"]["value"]
        check_account(self.cluster, layout)
        return Counts(documents, passages)

    def text(self, doc_id: str, asker: Asker) -> DocumentText:
        """Return a document's whole text. A forbidden one raises as an absent one does."""
        check_asker(asker)
        check_name(doc_id, "The document id")
        if caller := caller_reads.caller_of(layout := self.require(), asker):
            found = caller_reads.text(self.cluster, layout, caller, doc_id)
        else:
            found = _read_text(self.cluster, layout, doc_id, asker)
        if found is None:
            raise NotFoundError("There is no such document that you may see. Check the id.")
        return found

    def explain(self, doc_id: str, who: Principal) -> Access:
        record = self.record(doc_id)
        if caller := caller_reads.caller_of(layout := self.known(), who):
            return caller_reads.explain(self.cluster, layout, caller, doc_id)
        return guard.explain(record, who)

    def writer(self, encoder: EncoderIdentity | None = None) -> Writer:
        """Return a writer for the index that the name points at now."""
        return Writer(self.cluster, self.require(encoder))

    def record(self, doc_id: str) -> Record:
        """Return the record of a stored document, or of a file that an operator deleted."""
        check_name(doc_id, "The document id")
        writer = self.writer()
        record = writer.records([doc_id])[doc_id]
        if record.hold == DELETE and record.filing:
            return record
        self._existing(record)
        if source := writer.layout.source:
            if doc_id not in (acls := current_acls(self.cluster, source, [record])):
                raise NotFoundError(
                    f"Document {doc_id!r} was edited or deleted in {source.source!r}, so nobody "
                    "is shown it. Run `sync`."
                )
            record = replace(record, acl=acls[doc_id])
        return record

    def acl(self, doc_id: str) -> Acl:
        # A record that is hidden, or lost its ACL, allows nobody.
        return self._existing(self.record(doc_id)).acl or Acl()

    def set_acl(self, doc_id: str, acl: Acl, change_tenant: bool = False) -> None:
        """Replace a document's ACL. Grants and revocations hold when this returns."""
        check_name(doc_id, "The document id")
        if not isinstance(acl, Acl):
            raise InputError(f"The ACL must be an Acl, not {type(acl).__name__}.")
        consent = guard.Consent(change_tenant=change_tenant)
        self._amend(doc_id, lambda record: guard.set_acl(self._existing(record), acl, consent))

    def delete(self, doc_id: str) -> bool:
        """Remove a document, and stop any write of it under way. False if it was absent."""
        # Even an id that was never stored gets a tombstone.
        return not self._amend(doc_id, guard.delete).deleted

    def lift(self, doc_id: str) -> bool:
        """End an operator's override of a file's document. False if there was none."""
        return self._amend(doc_id, guard.lift).hold is not None

    def upgraded(self, layout: Layout) -> Layout:
        """Return the layout in the current format, or as it is if this account may not."""
        if layout.stored_format != FORMAT:
            with suppress(ClusterError):
                index_versions.upgrade(self.cluster, layout)
                return self.require()
        return layout

    def _amend(self, doc_id: str, change: Callable[[Record], Record]) -> Record:
        check_name(doc_id, "The document id")
        (layout := self.require()).check_detached()
        return Writer(self.cluster, self.upgraded(layout)).amend(doc_id, change)

    def _existing(self, record: Record) -> Record:
        if record.deleted:
            raise NotFoundError(
                f"There is no document {record.doc_id!r} in {self.name!r}. Check the id."
            )
        return record


def _read_text(cluster: Cluster, layout: Layout, doc_id: str, asker: Asker) -> DocumentText | None:
    """Read a document under the checks that a hit passes: alias filter, record and source."""
    record = _readable(cluster, layout, doc_id, asker)
    for _ in range(_READ_ATTEMPTS):
        if record is None:
            return None
        body = {
            "query": permission_clause(asker, {"term": {"write": record.write}}),
            "_source": FIELDS,
            "sort": ["position"],
            "size": PAGE,
        }
        hits = every_hit(cluster, layout.name, layout.name, body, f"read {layout.name!r}")
        stored = [hit["_source"] for hit in hits]
        # Again, as a long document takes a while, and a revocation holds from when it returns.
        before, record = record, _readable(cluster, layout, doc_id, asker)
        if record == before and not stored:
            return None
        if record == before and len(stored) == stored[0].get("total", before.passages):
            document = join_passages(before, stored)
            revision = str(before.revision)
            shown = document.title, document.text, (*document.places,)
            stated = stored[0].get("url"), stored[0].get("updated")
            return DocumentText(doc_id, revision, *shown, *stated, layout.name)
    if record is None:
        return None
    raise ConflictError("The document is being rewritten. Try again, or finish its ingest.")


def _readable(cluster: Cluster, layout: Layout, doc_id: str, asker: Asker) -> Record | None:
    record = read_records(cluster, layout, [doc_id])[doc_id]
    if not record.write or not may_read(asker, record.acl):
        return None
    if layout.source:
        acl = current_acls(cluster, layout.source, [record]).get(doc_id)
        return record if may_read(asker, acl) else None
    return record


def _numbers(vector: NDArray[np.floating[Any]], encoder: EncoderIdentity | None) -> list[float]:
    if encoder is None:
        raise InputError("A search by vector needs the identity of the encoder that made it.")
    if vector.shape != (encoder.dimension,) or not np.isfinite(vector).all():
        raise InputError(f"The query vector must be {encoder.dimension} finite numbers.")
    numbers: list[float] = vector.tolist()
    return numbers
