"""The realtime check of an attached index: what the source says of a document now."""

from collections.abc import Iterable, Iterator, Sequence

from rag_opensearch.source_fields import SourceFields
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.records import Record
from rag_opensearch.store.source.copies import Copy, Place, fetch, look
from rag_opensearch.store.source.members import Member, read_members
from rag_opensearch.store.source.reading import read_document
from rag_opensearch.store.writer import revision_of
from rag_opensearch.types import Acl


def current_acls(
    cluster: Cluster, fields: SourceFields, records: Iterable[Record]
) -> dict[str, Acl | None]:
    """The source's ACL for each record. One that was edited or deleted there is left out."""
    members = read_members(cluster, fields)
    by_id = {record.doc_id: record for record in records}
    places = [place for record in by_id.values() for place in _places(record, members)]
    newest: dict[str, Copy] = {}
    for copy in look(cluster, fields, places):
        newest.setdefault(copy.place.doc_id, copy)

    acls = {id_: by_id[id_].acl for id_, copy in newest.items() if copy.origin == by_id[id_].origin}
    # Only a search can tell whether a changed document still passes an alias's filter.
    changed = [
        copy.place
        for doc_id, copy in newest.items()
        if doc_id not in acls and not copy.place.member.partly_shown
    ]
    for copy, body in fetch(cluster, fields, changed):
        document = read_document(fields, copy.place.doc_id, body)
        if revision_of(document) == by_id[document.id].revision:
            acls[document.id] = document.acl
    return acls


def _places(record: Record, members: Sequence[Member]) -> Iterator[Place]:
    """Where it was, and every newer index: after a rollover, an edit lands in one of those."""
    for member in members if record.origin else ():
        assert record.origin is not None
        yield Place(record.doc_id, member, record.origin.routing)
        if member.key == record.origin.member:
            return
