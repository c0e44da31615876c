"""Attaching a source: checking it, previewing the cost, and running the first sync."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Final

from rag_opensearch.acl import lets_in
from rag_opensearch.errors import InputError, check_instance
from rag_opensearch.ingest.chunking import Embedder
from rag_opensearch.ingest.source_vectors import SourceVectors
from rag_opensearch.ingest.validation import validated
from rag_opensearch.operations.index import Index, embedder_of
from rag_opensearch.operations.sync import Sync, SyncProgress, SyncReport
from rag_opensearch.settings import DEFAULT_INDEX_SETTINGS, IndexSettings, Slice, SourceFields
from rag_opensearch.store import Cluster, Store
from rag_opensearch.store.index_versions import amend_meta, read_versions, upgrade
from rag_opensearch.store.layout import Layout, estimate_cost, read_metas
from rag_opensearch.store.reads import refresh
from rag_opensearch.store.security import (
    TRUST_REMEDY,
    describe_bypass,
    describe_exposure,
    filtering_pipeline,
    is_secured,
    limiting_roles,
)
from rag_opensearch.store.source.documents import SAMPLE, check_view, read_members, sample_source
from rag_opensearch.store.source.fields import Body, read_document
from rag_opensearch.store.source.ledger import Ledger
from rag_opensearch.store.source.schema import (
    FieldUse,
    check_vector_field,
    describe_fields,
    with_date_formats,
)
from rag_opensearch.types import Document

_SHOWN: Final = 3
_SHOWN_CHARACTERS: Final = 200
_TIMED_PASSAGES: Final = 64


@dataclass(frozen=True)
class Preview:
    """What `attach` would do. Counts after `sampled` are scaled up from that many documents."""

    source: str
    indices: list[str]
    fields: list[FieldUse]
    sample: list[Document]
    documents: int
    sampled: int
    without_permissions: int
    without_tenant: int | None
    skipped: int
    passages: int
    seconds: float
    """The time that this machine takes to encode the passages: 0 with the source's vectors."""
    disk_bytes: int
    memory_bytes: int


def attach(
    index: Index,
    fields: SourceFields,
    allow_unknown: bool,
    trust_acl_fields: bool,
    part: Slice | None,
    progress: SyncProgress | None,
) -> SyncReport:
    sync = Sync(index.store, index.embedder, part, progress)
    survey = _survey(index, fields, allow_unknown, trust_acl_fields)
    for use in survey.uses:
        if use.warning:
            index.models.notify(use.warning)
    checked = _check_vectors(index, index.store.layout(), survey.fields)
    _change_sharing(index.store, survey.fields)
    layout = index.create(survey.fields)
    if checked:
        Ledger(index.store.cluster, layout).note_checked_vectors()
    if trust_acl_fields:
        Ledger(index.store.cluster, layout).note_trust()
    return sync.once(allow_unknown=allow_unknown)


def preview(
    index: Index, fields: SourceFields, allow_unknown: bool, trust_acl_fields: bool
) -> Preview:
    survey, layout = _survey(index, fields, allow_unknown, trust_acl_fields), index.store.layout()
    _check_vectors(index, layout, survey.fields)
    embedder = embedder_of(index.encoder(layout), index.new_chunking(layout))
    documents = [read_document(survey.fields, doc_id, body) for doc_id, body in survey.sample]
    cuts = [_passages(document, embedder) for document in documents]
    passages = [passage for cut in cuts for passage in cut]
    scale = survey.total / max(len(documents), 1)
    count = round(scale * len(passages))
    text_bytes = sum(len((title + text).encode()) for title, text in passages)
    settings = (index.settings or IndexSettings()).over(DEFAULT_INDEX_SETTINGS)
    dimension = embedder.encoder.identity.dimension
    each_bytes = text_bytes // max(len(passages), 1)
    cost, bare = (estimate_cost(settings, size, each_bytes) for size in (dimension, 0))
    vectors = count
    if fields.vector:
        given = (SourceVectors(fields, embedder.encoder).read(body) for _, body in survey.sample)
        vectors = round(scale * sum(map(min, map(len, given), map(len, cuts))))
    visible = [each.acl for each in documents if each.acl and lets_in(each.acl)]
    unseen = 0 if fields.source_security else len(documents) - len(visible)
    shared = sum(acl.tenant is None for acl in visible)
    return Preview(
        source=fields.source,
        indices=survey.indices,
        fields=survey.uses,
        sample=[replace(each, text=each.text[:_SHOWN_CHARACTERS]) for each in documents[:_SHOWN]],
        documents=survey.total,
        sampled=len(documents),
        without_permissions=round(scale * unseen),
        without_tenant=round(scale * shared) if fields.tenant else None,
        skipped=round(scale * sum(not cut for cut in cuts)),
        passages=count,
        seconds=0.0 if fields.vector else count * _seconds_each(passages, embedder),
        disk_bytes=vectors * cost.disk + (count - vectors) * bare.disk,
        memory_bytes=vectors * cost.memory,
    )


@dataclass(frozen=True)
class _Survey:
    indices: list[str]
    total: int
    sample: list[tuple[str, Body]]
    uses: list[FieldUse]
    fields: SourceFields
    """With what the mapping adds."""


def _survey(index: Index, fields: SourceFields, allow_unknown: bool, trusted: bool) -> _Survey:
    check_instance(fields or "nothing", SourceFields, "fields")
    if not isinstance(trusted, bool):
        raise InputError("`trust_acl_fields` must be True or False.")
    cluster = index.store.cluster
    members = read_members(cluster, fields)
    check_view(cluster, fields, members)
    if fields.source_security:
        _check_source_security(index, fields, trusted)
    elif not trusted and not _was_trusted(index.store, fields):
        _check_roles(cluster, fields.source)
    refresh(cluster, fields.source)
    total, few = sample_source(cluster, fields, SAMPLE)
    fields = with_date_formats(cluster, fields)
    uses = describe_fields(cluster, fields, [body for _, body in few], allow_unknown=allow_unknown)
    return _Survey([member.index for member in members], total, few, uses, fields)


def _check_vectors(index: Index, layout: Layout | None, fields: SourceFields) -> bool:
    """Refuse another encoder's before anything is created. False if there were none to check."""
    if fields.vector is None:
        return False
    cluster, encoder = index.store.cluster, index.encoder(layout)
    check_vector_field(cluster, fields, encoder.identity)
    if SourceVectors(fields, encoder).check_source(cluster):
        return True
    index.models.notify(
        f"No sampled document has a vector in {fields.vector!r}. The encoder is checked against "
        "the first that is synced."
    )
    return False


def _was_trusted(store: Store, fields: SourceFields) -> bool:
    layout = store.layout()
    if not layout or not layout.source or layout.source.source != fields.source:
        return False
    exists = bool(read_metas(store.cluster, layout.ledger))
    return exists and Ledger(store.cluster, layout).is_trusted()


def _check_source_security(index: Index, fields: SourceFields, trusted: bool) -> None:
    if trusted:
        raise InputError("Pass --source-security or --trust-acl-fields, not both.")
    if not is_secured(cluster := index.store.cluster):
        raise InputError(
            f"{cluster.address} has no security plugin, so --source-security would have no rules "
            "to go by. Name the fields that hold permissions, or pass --public."
        )
    if roles := limiting_roles(cluster, fields.source, also_reading=index.name):
        raise InputError(" ".join(describe_exposure(index.name, fields.source, roles)))


def _check_roles(cluster: Cluster, source: str) -> None:
    if (roles := limiting_roles(cluster, source)) != []:
        raise InputError(f"{describe_bypass(source, roles)} {TRUST_REMEDY}")
    if fault := filtering_pipeline(cluster, source):
        raise InputError(f"{fault} {TRUST_REMEDY}")


def _change_sharing(store: Store, fields: SourceFields) -> None:
    """Store a new `share_without_tenant`: the one option that changes only ACLs."""
    layout = store.layout()
    if layout and (old := layout.source) and old != fields:
        shared = old.share_without_tenant
        if fields.tenant and old == replace(
            fields, share_without_tenant=shared, require_tenant=False
        ):
            upgrade(store.cluster, layout)  # The older formats have no such option.
            for each in read_versions(store.cluster, layout):
                amend_meta(store.cluster, each, source=asdict(fields))


def _passages(document: Document, embedder: Embedder) -> list[tuple[str, str]]:
    try:
        spans = embedder.spans(validated(document))
    except InputError:
        return []
    return [(document.title, document.text[start:end]) for start, end in spans]


def _seconds_each(passages: list[tuple[str, str]], embedder: Embedder) -> float:
    timed = passages[:: max(len(passages) // _TIMED_PASSAGES, 1)]
    embedder.encoder.encode_passages(timed[:1])  # The first call pays for loading.
    started = time.perf_counter()
    embedder.encoder.encode_passages(timed)
    return (time.perf_counter() - started) / max(len(timed), 1)
