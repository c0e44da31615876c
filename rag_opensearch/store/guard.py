"""What a write may do to who sees a document: access widens only when someone says so.

Each function takes a record as it was read and returns the record as it is to be. The writer
stores that only if the record has not changed since, so no check can be overtaken.

A record's `filing` says how its file was read, and its `hold` is an operator's override. A filing
without a `root` comes from an older format, which did not say who gave the ACL. Such a record is
judged more strictly.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Final

from rag_opensearch.acl import Access, Acl, Principal, lets_in
from rag_opensearch.errors import ConflictError, InputError
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.permissions import NOBODY, OTHER_TENANTS, opened, revoked
from rag_opensearch.store.records import (
    DELETE,
    HELD,
    Hidden,
    Hold,
    Record,
    find_records,
    nearest_around,
    under_paths,
)
from rag_opensearch.types import Filing

MOST_NAMED: Final = 5
_ROWS_COMPARED: Final = 1000

IsFree = Callable[[Record, bool], bool]
"""Whether another file may take a file's document, given whether it has the same text."""
Excludes = Callable[[Collection[str], Filing], bool]

_WHY_HIDDEN: Final = {
    Hidden.GONE: "its file or row is gone",
    Hidden.EXCLUDED: "its file is excluded",
    Hidden.UNREADABLE: "the last run could not store its file or row",
    Hidden.CLOSED: "a rule lets nobody in",
}


@dataclass(frozen=True)
class Consent:
    """The changes that the caller says are meant."""

    widen: bool = False
    change_tenant: bool = False
    take_over: bool = False

    def __post_init__(self) -> None:
        for each in fields(self):
            if not isinstance(getattr(self, each.name), bool):
                raise InputError(f"`{each.name}` must be True or False.")


NO_CONSENT: Final = Consent()


class RefusedError(ConflictError):
    """A write would let in `opens`. `record` has its revocations, which are to be stored."""

    def __init__(self, message: str, opens: Iterable[str] = (), record: Record | None = None):
        super().__init__(message)
        self.opens, self.record = tuple(opens), record


def has_moved(record: Record, same_text: bool) -> bool:
    """Tell whether a file with this text may be the record's own file, renamed."""
    return same_text and (record.hidden is Hidden.GONE or is_missing(record))


class Guard:
    """Judges one run of writes."""

    def __init__(
        self,
        cluster: Cluster,
        layout: Layout,
        excludes: Excludes,
        consent: Consent = NO_CONSENT,
        is_free: IsFree = has_moved,
    ) -> None:
        self._cluster, self._layout, self._consent = cluster, layout, consent
        self._excludes, self._is_free = excludes, is_free
        self._options: dict[str, _StoredOptions] = {}
        self._around: dict[Path, Filing | None] = {}
        self._refused: dict[Path, Filing] = {}
        """For the folder of each named path, the options of a document that was refused."""
        self.donors: dict[str, str] = {}
        """For a renamed file's new id, the old one, whose hold ends once the new is stored."""

    def admit(self, old: Record, acl: Acl, filing: Filing | None, same_text: bool) -> Record:
        """Return the record with the permissions of this write, or raise `RefusedError`."""
        if filing is None:
            return self._stated(old, acl, same_text)
        if filing.acl != acl:  # The caller gave it another after it was read.
            filing = replace(filing, acl=acl, shared=NOBODY, own_acl=True, stamp=None)
        return self._filed(old, filing, same_text)

    def _stated(self, old: Record, acl: Acl, same_text: bool) -> Record:
        """Admit a document without a file, which states its own ACL."""
        follows = self._layout.source is not None
        try:
            acl = _same_tenant(old.doc_id, _in_force(old), acl, self._consent, same_text or follows)
        except RefusedError as refusal:
            if follows:  # Its source has taken it from this tenant.
                refusal.record = old.showing(Acl(tenant=_in_force(old).tenant))
            raise
        if old.filing and same_text and not (old.deleted or old.hidden):
            return old if acl == old.acl else replace(old, hold=acl).showing(acl)
        return replace(old, filing=None, hold=None, hidden=None).showing(acl)

    def _filed(self, old: Record, filing: Filing, same_text: bool) -> Record:
        """Admit a document that was read from a file."""
        stored = old.filing or Filing("", old.acl or NOBODY, NOBODY)
        moved = stored.file not in ("", filing.file)
        if moved and (not old.deleted or old.hold == DELETE):
            self._check_owner(old, stored, filing, same_text)
        hold = self._hold(old, filing, same_text)
        noted = self._noted(old, stored, filing)
        if hold == DELETE:
            kept = old if old.deleted and old.read_at else old.tombstone()
            return replace(kept, filing=noted, hold=DELETE)

        try:
            acl = _same_tenant(old.doc_id, stored.acl, filing.acl, self._consent, not moved)
            # Under rules, moving a file says who may read it.
            if old.deleted or (moved and (not same_text or (stored.ruled and filing.ruled))):
                self._check_new(old, filing)
            else:
                self._check_rerun(old, stored, filing)
        except RefusedError as refusal:
            if stored.file == filing.file and not old.deleted:
                refusal.record = revoke(old, filing)
                self._refused[Path(filing.root).parent] = stored
            raise

        if isinstance(hold, Acl):
            if old.hold and stored.root:
                hold = revoked(hold, stored.acl, acl)
            if old.hold and not same_text and (moved or _is_numbered(old.doc_id, filing)):
                hold = revoked(hold, hold, acl)  # It may be another text, which was not granted.
        noted = replace(noted, acl=acl)
        return replace(old, filing=noted, hold=hold, hidden=None).showing(hold or acl)

    def _noted(self, old: Record, stored: Filing, filing: Filing) -> Filing:
        """Return the filing to store, keeping what earlier runs still ask for."""
        if stored.file != filing.file:
            return filing
        if old.hold and stored.digest and _is_numbered(old.doc_id, filing):
            filing = replace(filing, digest=stored.digest)  # The held text may have moved on.
        if stored.options == filing.options and Path(stored.root) in Path(filing.root).parents:
            # Refreshing a part of a folder leaves it to the folder's command.
            return replace(filing, root=stored.root, exclude=stored.exclude)
        if self._consent.widen or stored.root != filing.root:
            return filing
        # Leaving out the rules or an exclusion once does not end them.
        exclude = tuple(sorted({*stored.exclude, *filing.exclude}))
        return replace(filing, ruled=stored.ruled or filing.ruled, exclude=exclude)

    def _check_owner(self, old: Record, stored: Filing, filing: Filing, same_text: bool) -> None:
        if self._consent.take_over or self._is_free(old, same_text):
            return
        doubted = None
        if old.acl and stored.acl.tenant == filing.acl.tenant:  # It may be a later revocation.
            if is_missing(old):
                doubted = old.hiding(Hidden.GONE)
            elif same_text:
                doubted = old.showing(revoked(old.acl, stored.acl, filing.acl))
        raise RefusedError(
            f"The id {old.doc_id!r} belongs to {stored.file!r}, and {filing.file!r} would "
            "replace that document. Give the row another id, or pass --take-over.",
            record=doubted,
        )

    def _check_rerun(self, old: Record, stored: Filing, filing: Filing) -> None:
        if self._consent.widen or (old.hold and not stored.root):
            return
        if old.hidden is Hidden.CLOSED:
            whom = opened(NOBODY, filing.acl)
        else:
            whom = [each for each in opened(stored.acl, filing.acl) if each != OTHER_TENANTS]
            if not _may_be_operators(old):
                whom = [each for each in whom if not _row_says(each, stored, filing)]
        if whom:
            cause = f"This run would open {old.doc_id!r} to {listed(whom)}."
            if _may_be_operators(old):
                cause += " If an operator set its ACL, repeat that `acl set` to make it last."
            raise _widening(cause, whom)

    def _check_new(self, old: Record, filing: Filing) -> None:
        """Refuse a new file whose options are wider than those of the files stored beside it."""
        if self._consent.widen:
            return
        if (options := self._options.get(filing.root)) is None:
            records = find_records(self._cluster, self._layout, under_paths([Path(filing.root)]))
            options = self._options[filing.root] = _StoredOptions(filing.root, records)
        if self._excludes(options.exclude - {*filing.exclude}, filing):
            cause = f"An earlier run over {filing.root!r} excluded {old.doc_id!r}."
            raise _widening(cause, opened(NOBODY, filing.acl))
        # A shell's `drive/*` names each file by itself.
        beside = self._refused.get(Path(filing.root).parent)
        peers = options.nearest(filing) or {*filter(None, [beside or self._outer(filing)])}
        unasked = {OTHER_TENANTS} if self._consent.change_tenant or filing.acl.tenant else set()
        gaps = {peer: [w for w in _wider(peer, filing) if w not in unasked] for peer in peers}
        refused = [gap for peer, gap in gaps.items() if gap and peer.unsettled]
        if whom := min(refused or gaps.values(), key=len, default=[]):
            raise _widening(
                f"This run would show {old.doc_id!r} to {listed(whom)}, whom the options that "
                "the files beside it were stored with did not let in.",
                whom,
            )

    def _outer(self, filing: Filing) -> Filing | None:
        """Find the options of a stored folder around the named path that bind this file."""
        folder = Path(filing.root).parent
        if folder not in self._around:
            self._around[folder] = nearest_around(self._cluster, self._layout, folder)
        peer = self._around[folder]
        if peer is None or self._excludes(peer.exclude, replace(filing, root=peer.root)):
            return None
        # To name a path and its readers is to say so, unless that leaves out the rules.
        return peer if peer.ruled and not filing.ruled else replace(peer, own_acl=True)

    def _hold(self, old: Record, filing: Filing, same_text: bool) -> Hold | None:
        """Find the document's hold, or the one that it had before its file was renamed."""
        if old.hold:
            return old.hold
        is_whole = old.doc_id == filing.file
        if other := self._held.get((filing.file, not is_whole)):
            way = "as one document" if is_whole else "in rows"
            raise _held_as(other[0], f"Reading the file {way} would undo that. Read it as before")
        arrives = old.filing is None if old.deleted else old.hidden is Hidden.GONE or not same_text
        donors = [
            each
            for each in (self._held.get((filing.digest, is_whole), []) if arrives else [])
            if each.filing and (each.filing.file == filing.file or self._is_free(each, True))
        ]
        if not donors:
            return None
        donor = max(donors, key=lambda each: each.hold == DELETE)
        if not is_whole:
            raise _held_as(donor, "This row has its text. Give the table an id column")
        self.donors[old.doc_id] = donor.doc_id
        if isinstance(donor.hold, Acl) and donor.filing and donor.filing.acl != filing.acl:
            return revoked(donor.hold, donor.hold, filing.acl)  # The new place may be stricter.
        return donor.hold

    @cached_property
    def _held(self) -> dict[tuple[str, bool], list[Record]]:
        """The held records, by (file or digest, whether the document is a whole file)."""
        held = defaultdict(list)
        for record in find_records(self._cluster, self._layout, HELD):
            assert record.filing is not None
            for key in filter(None, (record.filing.file, record.filing.digest)):
                held[key, record.doc_id == record.filing.file].append(record)
        return held


def set_acl(old: Record, acl: Acl, consent: Consent) -> Record:
    acl = _same_tenant(old.doc_id, _in_force(old), acl, consent, same_document=True)
    new = replace(old, hold=acl) if old.filing else old
    # A new version even if nothing differs, so that an ingest already under way cannot override it.
    return replace(new, acl=None if old.hidden else acl, acl_version=old.acl_version + 1)


def delete(old: Record) -> Record:
    return (replace(old, hold=DELETE) if old.filing else old).tombstone()


def lift(old: Record) -> Record:
    """End the hold, and go back to the ACL that the file gives."""
    if old.hold is None:
        return old
    new = replace(old, hold=None)
    if old.deleted:
        return replace(new, revision=old.revision or "")
    if old.hidden or not old.filing:
        return new
    if old.filing.unsettled:  # Its last run may have revoked some of the ACL that it noted.
        return new.hiding(Hidden.UNREADABLE)
    return new.showing(old.filing.acl)


def hide(old: Record, reason: Hidden, shared: Acl | None, consent: Consent) -> Record:
    """Hide a document. `shared` is this run's ACL for its file, whose revocations are kept."""
    new = old.hiding(reason)
    if not (filing := old.filing) or shared is None:
        return new
    before, after = (_binding(each, filing.own_acl) for each in (filing.shared, shared))
    if not filing.root or not lets_in(after) or (opened(before, after) and not consent.widen):
        return new
    hold = revoked(old.hold, before, after) if isinstance(old.hold, Acl) else old.hold
    acl = revoked(filing.acl, before, after)
    return replace(new, hold=hold, filing=replace(filing, acl=acl, shared=shared))


def release(old: Record) -> Record:
    """End a hold that has moved to the id of the renamed file."""
    new = replace(old, hold=None)
    return replace(new, filing=None) if old.deleted else new.hiding(Hidden.GONE)


def revoke(old: Record, filing: Filing) -> Record:
    """Apply only what a rerun takes away. That holds even if its write is refused."""
    # A record from before files were noted is given its file, so that a sweep can find it.
    stored, after = old.filing or Filing(filing.file, old.acl or NOBODY, NOBODY), filing.acl
    forgotten = stored.ruled and not (filing.ruled or filing.own_acl)
    if forgotten or (_may_be_operators(old) and opened(stored.acl, after)):
        after = replace(after, allow=stored.acl.allow, public=stored.acl.public)
    noted = replace(stored, unsettled=stored.acl != filing.acl)
    return replace(old, filing=noted).showing(old.acl and revoked(old.acl, stored.acl, after))


def explain(record: Record, who: Principal) -> Access:
    lifted = "`acl lift` leaves it to its file again"
    if record.hold == DELETE:
        return Access(False, f"an operator deleted it, and reruns leave it out; {lifted}")
    access = (record.acl or NOBODY).access(who)
    reason = f"it is hidden, as {_WHY_HIDDEN[record.hidden]}" if record.hidden else access.reason
    if record.hold:
        reason += f"; an operator set its ACL, and reruns keep that; {lifted}"
    return Access(access.visible, reason)


def is_missing(record: Record) -> bool:
    return record.filing is not None and not os.path.lexists(record.filing.file)


def listed(names: Iterable[str], total: int | None = None) -> str:
    """Join the first few of `total` names, and say how many more there are."""
    names = list(names)
    shown = names[:MOST_NAMED]
    more = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


class _StoredOptions:
    """The different options that the documents under a path were stored with."""

    def __init__(self, root: str, records: Iterable[Record]) -> None:
        served: dict[Path, set[Filing]] = defaultdict(set)
        hidden: dict[Path, set[Filing]] = defaultdict(set)
        for record in islice(records, None if Path(root).is_dir() else _ROWS_COMPARED):
            each = record.filing
            # A file that another command names says nothing of the files beside it.
            if (
                each
                and (each.root != each.file or each.root == root)
                and _shows_options(record, each)
            ):
                options = replace(each, file="", acl=NOBODY, folder="", digest="", stamp=None)
                (hidden if record.hidden else served)[Path(each.file).parent].add(options)
        self._by_folder = {**hidden, **served}
        every = {each for some in self._by_folder.values() for each in some}
        self._of_root = {each for each in every if len(each.root) <= len(root)}
        self.exclude = {pattern for each in every if each.root == root for pattern in each.exclude}

    def nearest(self, filing: Filing) -> set[Filing]:
        folders = Path(filing.file).parents
        found = (self._by_folder[each] for each in folders if each in self._by_folder)
        peers = next(found, self._of_root)
        if folders[0] not in self._by_folder and not filing.ruled and any(p.ruled for p in peers):
            return {Filing("", NOBODY, NOBODY)}  # The rules may have closed this folder.
        return {each for each in peers if each.own_acl == filing.own_acl} or peers


def _is_numbered(doc_id: str, filing: Filing) -> bool:
    """Tell whether this is a row whose id is only its place in its table."""
    return bool(filing.digest) and doc_id != filing.file


def _held_as(record: Record, remedy: str) -> RefusedError:
    change = "deleted" if record.hold == DELETE else "set the ACL of"
    return RefusedError(f"An operator {change} {record.doc_id!r}. {remedy}, or `acl lift` that id.")


def _in_force(record: Record) -> Acl:
    """Return its ACL, or the one that it would have if it were not hidden."""
    if isinstance(record.hold, Acl):
        return record.hold
    return record.acl or (record.filing.acl if record.filing else Acl(tenant=record.hidden_tenant))


def _same_tenant(doc_id: str, old: Acl, new: Acl, consent: Consent, same_document: bool) -> Acl:
    if old.tenant in (None, new.tenant) or consent.change_tenant:
        return new
    if same_document and new.tenant is None and not lets_in(new):
        return replace(new, tenant=old.tenant)  # Hiding a document is never refused.
    other = "to all tenants" if new.tenant is None else f"to tenant {new.tenant!r}"
    raise RefusedError(
        f"The id {doc_id!r} belongs to tenant {old.tenant!r}, and this would give it {other}. "
        "Name its tenant, use another id, or pass --change-tenant (`change_tenant`).",
        [OTHER_TENANTS],
    )


def _widening(cause: str, whom: list[str]) -> RefusedError:
    return RefusedError(f"{cause} Restore the options or rules, or pass --widen.", whom)


def _row_says(entry: str, stored: Filing, filing: Filing) -> bool:
    """Tell whether the row itself now lets this entry in, and not a change of the options."""
    if entry in stored.acl.deny:
        states = filing.own_acl or bool(filing.deny_columns)
        same_columns = {*stored.deny_columns} <= {*filing.deny_columns}
        return states and same_columns and entry not in stored.shared.deny
    return filing.own_acl and (not stored.root or stored.grant_columns == filing.grant_columns)


def _may_be_operators(record: Record) -> bool:
    """Tell whether a record of an older format had its ACL changed apart from its text."""
    unexplained = record.filing is not None and not record.filing.root
    return unexplained and record.acl_version > record.generation


def _shows_options(record: Record, filing: Filing) -> bool:
    """Tell whether the record shows what the options said."""
    return bool(filing.root) or not (filing.own_acl or record.hold)


def _binding(shared: Acl, own_acl: bool) -> Acl:
    """Return the part of the options that binds a document. A row's own grants replace theirs."""
    return replace(shared, allow=(), public=True) if own_acl else shared


def _wider(peer: Filing, filing: Filing) -> list[str]:
    own_acl = peer.own_acl or filing.own_acl
    whom: list[str] = []
    if peer.options != filing.options:  # The same rules give different files different readers.
        whom = opened(_binding(peer.shared, own_acl), _binding(filing.shared, own_acl))
    if filing.digest and not filing.own_acl:  # Columns say nothing of a file that is read whole.
        return whom
    return [*whom, *(f"those in {c!r}" for c in peer.deny_columns if c not in filing.deny_columns)]
