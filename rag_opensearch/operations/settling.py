"""Making the index agree with the source on a set of ids, whatever happened to them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.batches import Batch
from rag_opensearch.ingest.pipeline import Ingestion, Outcomes
from rag_opensearch.ingest.planning import FetchedDocument
from rag_opensearch.source_fields import SourceFields
from rag_opensearch.store import Cluster
from rag_opensearch.store.records import Origin, Record, read_records
from rag_opensearch.store.source.copies import Copy, fetch, locate
from rag_opensearch.store.source.ledger import Remark
from rag_opensearch.store.source.members import Member
from rag_opensearch.store.source.reading import Body, allows_nobody, read_acl, read_document
from rag_opensearch.store.writer import Change
from rag_opensearch.types import Document, IngestReport


@dataclass
class Settled:
    report: IngestReport = field(default_factory=IngestReport)
    deleted: int = 0
    duplicates: int = 0
    stored: dict[str, Origin] = field(default_factory=dict)
    remarks: dict[str, Remark] = field(default_factory=dict)
    unfinished: dict[str, str] = field(default_factory=dict)
    """Why each of these must be tried again."""
    overtaken: set[str] = field(default_factory=set)
    """These changed while they were read, which is the next sync's business."""


@dataclass(frozen=True)
class Settler:
    cluster: Cluster
    fields: SourceFields
    members: Sequence[Member]
    ingestion: Ingestion

    def settle(self, doc_ids: Sequence[str], progress: Callable[[IngestReport], None]) -> Settled:
        # The records come first: each write is conditional on them, so a slow sync undoes nothing.
        records = read_records(self.cluster, self.ingestion.layout, doc_ids)
        copies = locate(self.cluster, self.fields, self.members, doc_ids)
        settled = Settled(duplicates=sum(copy.rivals > 0 for copy in copies.values()))
        self._remove([record for id_, record in records.items() if id_ not in copies], settled)

        def committed(batch: Batch, outcomes: Outcomes) -> None:
            settled.unfinished |= {id_: o for id_, o in outcomes.items() if isinstance(o, str)}
            settled.remarks |= {f.source: Remark("refused", f.message) for f in batch.failures}

        documents = self._documents(copies, records, settled)
        settled.report = self.ingestion.run(documents, progress, committed)
        unfit = [id_ for id_, each in settled.remarks.items() if each.note != "without_permissions"]
        self._remove([records[id_] for id_ in unfit if not records[id_].deleted], settled)
        for doc_id in unfit:
            settled.stored.pop(doc_id, None)
        return settled

    def _documents(
        self, copies: Mapping[str, Copy], records: Mapping[str, Record], settled: Settled
    ) -> Iterator[Document]:
        settled.overtaken = set(copies)
        for copy, body in fetch(self.cluster, self.fields, [c.place for c in copies.values()]):
            doc_id = copy.place.doc_id
            if copy.place.member.partly_shown and copy.origin != copies[doc_id].origin:
                continue
            settled.overtaken.remove(doc_id)
            document = read_document(self.fields, doc_id, body)
            if not document.text.strip():
                settled.remarks[doc_id] = Remark("without_text", "It has no text.")
                continue
            if allows_nobody(document.acl):
                settled.remarks[doc_id] = Remark(
                    "without_permissions", why_hidden(self.fields, body)
                )
            settled.stored[doc_id] = copy.origin
            yield FetchedDocument(**vars(document), record=records[doc_id], origin=copy.origin)

    def _remove(self, records: Sequence[Record], settled: Settled) -> None:
        if not records:
            return
        writer = self.ingestion.writer()
        writer.refresh()  # A killed sync may have left text that no search sees yet.
        outcomes = writer.commit([Change(record, record.tombstone()) for record in records], {})
        for record in records:
            if isinstance(outcome := outcomes[record.doc_id], str):
                settled.unfinished[record.doc_id] = outcome
            else:
                settled.deleted += not record.deleted


def why_hidden(fields: SourceFields, body: Body) -> str:
    try:
        read_acl(fields, body)
    except InputError as error:
        return f"Its permissions cannot be read. {error}"[:300]
    return "Its permissions allow nobody."
