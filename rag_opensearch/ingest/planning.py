"""What each document of a batch changes: its text, only its ACL, or nothing."""

from dataclasses import dataclass, replace

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.batches import Batch
from rag_opensearch.ingest.tools import Spans, Tools
from rag_opensearch.store import Cluster, Layout
from rag_opensearch.store.holdings import whole
from rag_opensearch.store.records import Origin, Record, read_records
from rag_opensearch.store.writer import Change, new_write, revision_of
from rag_opensearch.types import Document, Failure

Plan = tuple[Document, Change, Spans]


@dataclass(frozen=True, kw_only=True)
class FetchedDocument(Document):
    """A source document. `record` was read before it, so it cannot replace a later version."""

    record: Record
    origin: Origin


@dataclass(frozen=True, kw_only=True)
class FiledDocument(Document):
    """Its record notes the file, so that a later run can skip or prune it."""

    file: str
    file_stamp: str | None
    own_acl: bool


def plan(cluster: Cluster, layout: Layout, batch: Batch, tools: Tools) -> list[Plan]:
    """A document that cannot be cut joins the batch's failures."""
    documents = batch.documents
    if not layout.takes_places:
        documents = {doc_id: replace(each, places=()) for doc_id, each in documents.items()}
    records = {id_: d.record for id_, d in documents.items() if isinstance(d, FetchedDocument)}
    records |= read_records(cluster, layout, [id_ for id_ in documents if id_ not in records])
    revisions = {doc_id: revision_of(document) for doc_id, document in documents.items()}
    same_text = [
        record for doc_id, record in records.items() if record.revision == revisions[doc_id]
    ]
    kept = whole(cluster, layout, same_text, old_cuts=False)

    plans: list[Plan] = []
    for doc_id, document in documents.items():
        assert document.acl is not None
        old = records[doc_id]
        if doc_id in kept:
            spans: Spans = []
            new = old if old.acl == document.acl else old.with_acl(document.acl)
        else:
            try:
                spans = tools.spans(document)
            except InputError as error:
                batch.failures.append(Failure(str(document.source), str(error)))
                continue
            new = old.with_text(revisions[doc_id], new_write(), len(spans), document.acl)
        if isinstance(document, FetchedDocument):
            new = replace(new, origin=document.origin)
        if isinstance(document, FiledDocument) and layout.takes_places:
            new = replace(
                new, file=document.file, file_stamp=document.file_stamp, own_acl=document.own_acl
            )
        elif doc_id not in kept:
            new = replace(new, file=None, file_stamp=None, own_acl=False)
        plans.append((document, Change(old, new), spans))
    return plans
