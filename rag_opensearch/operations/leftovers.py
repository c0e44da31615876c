"""What becomes of a stored document that a run over its folder did not store again."""

from dataclasses import dataclass, field
from pathlib import Path

from rag_opensearch.ingest.files import Files
from rag_opensearch.ingest.refused import RefusedRow
from rag_opensearch.ingest.scan import identity
from rag_opensearch.store.records import Record
from rag_opensearch.types import Acl


@dataclass
class Leftovers:
    """Ids are kept as hashes. A collision is too rare to count."""

    files: Files
    read: dict[Path, str | None] = field(default_factory=dict)
    """The files that are read, each with its stamp from before that."""
    faulty: set[Path] = field(default_factory=set)
    in_rows: set[Path] = field(default_factory=set)
    given: set[int] = field(default_factory=set)
    stored: set[int] = field(default_factory=set)
    guarded: set[int] = field(default_factory=set)
    """Ids of which a row states permissions of its own."""
    refused: set[int] = field(default_factory=set)
    """Ids whose last row was refused as it was read."""

    def note_given(self, doc_id: str, own_acl: bool) -> None:
        self.given.add(hash(doc_id))
        self.refused.discard(hash(doc_id))
        if own_acl:
            self.guarded.add(hash(doc_id))

    def note_refused(self, row: RefusedRow) -> None:
        self.note_given(row.id, row.states_permissions)
        self.refused.add(hash(row.id))

    def is_current(self, record: Record) -> bool:
        """Whether this run stored its last version."""
        return hash(record.doc_id) in self.stored and hash(record.doc_id) not in self.refused

    def is_gone(self, record: Record) -> bool:
        file = Path(str(record.file))
        if hash(record.doc_id) in self.given or file in self.faulty:
            return False
        if file in self.files.scan.files:
            return file in self.read or record.doc_id != record.file
        try:
            # What a link now leads to is no part of the folder.
            return not file.is_file() or file.is_symlink() or identity(file) != file
        except OSError:
            return False

    def is_exposed(self, record: Record) -> bool:
        """Whether its old text has readers whom this run leaves out."""
        file, acl = Path(str(record.file)), record.acl or Acl()
        if file in self.in_rows and record.doc_id == record.file:
            # It was stored whole, before its rows had permissions of their own.
            return acl != Acl()
        if (key := hash(record.doc_id)) in self.guarded or (record.own_acl and key in self.given):
            # The row that was to replace it may have been a revocation.
            return acl != Acl()
        if (granted := self.files.granted(file)) is None:
            return self.files.ruled and acl != Acl()
        in_reach = self.files.ruled or file in self.read or self.is_gone(record)
        return in_reach and not record.own_acl and not _is_narrower(acl, granted)


def _is_narrower(acl: Acl, other: Acl) -> bool:
    """Whether it is sure that `other` lets in everyone whom `acl` does."""
    if not (acl.public or acl.allow):
        return True
    return (
        (other.public or (not acl.public and set(acl.allow) <= set(other.allow)))
        and set(other.deny) <= set(acl.deny)
        and other.tenant in (None, acl.tenant)
    )
