"""A document's whole text, for a reader who may see it."""

from rag_opensearch.errors import ConflictError
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.holdings import FIELDS, PAGE, joined
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.permissions import may_read, permission_clause
from rag_opensearch.store.records import Record, read_records
from rag_opensearch.store.replies import every_hit
from rag_opensearch.store.source.check import current_acls
from rag_opensearch.types import DocumentText, Reader

_ROUNDS = 3


def read_text(cluster: Cluster, layout: Layout, doc_id: str, reader: Reader) -> DocumentText | None:
    """It passes the checks that a search's hit does: the name's filter, the record, the source."""
    record = _readable(cluster, layout, doc_id, reader)
    for _ in range(_ROUNDS):
        if record is None:
            return None
        body = {
            "query": permission_clause(reader, {"term": {"write": record.write}}),
            "_source": FIELDS,
            "sort": ["position"],
            "size": PAGE,
        }
        hits = every_hit(cluster, layout.name, layout.name, body, f"read {layout.name!r}")
        stored = [hit["_source"] for hit in hits]
        # Again, as a long document takes a while, and a revocation holds from when it returns.
        before, record = record, _readable(cluster, layout, doc_id, reader)
        if record == before and not stored:
            return None
        if record == before and len(stored) == stored[0].get("total", before.passages):
            whole = joined(before, stored)
            revision = str(before.revision)
            return DocumentText(doc_id, revision, whole.title, whole.text, tuple(whole.places))
    if record is None:
        return None
    raise ConflictError("The document is being rewritten. Try again, or finish its ingest.")


def _readable(cluster: Cluster, layout: Layout, doc_id: str, reader: Reader) -> Record | None:
    record = read_records(cluster, layout, [doc_id])[doc_id]
    if not record.write or not may_read(reader, record.acl):
        return None
    if layout.source:
        acl = current_acls(cluster, layout.source, [record]).get(doc_id)
        return record if may_read(reader, acl) else None
    return record
