"""One index name: its cluster, its layout, the encoder that goes with it, and its swaps."""

import os
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from threading import Lock
from typing import Final

from rag_opensearch import local
from rag_opensearch.acl import UNRESTRICTED, Acl, Asker
from rag_opensearch.calibration import Calibration
from rag_opensearch.errors import (
    ClusterError,
    ConflictError,
    InputError,
    check_instance,
)
from rag_opensearch.ingest.chunking import Chunker, Embedder
from rag_opensearch.ingest.pipeline import Ingestion
from rag_opensearch.ingest.source_vectors import SourceVectors
from rag_opensearch.local.node import has_data
from rag_opensearch.models.own import Name
from rag_opensearch.models.protocols import OWN_ENCODER, SERVED_ENCODER, Encoder
from rag_opensearch.models.registry import Models
from rag_opensearch.operations.reindex import (
    CopyProgress,
    IndexSpec,
    Question,
    ReindexReport,
    compare,
    reindex,
    rollback,
)
from rag_opensearch.operations.sync import Lag, lag
from rag_opensearch.settings import (
    DEFAULT_INDEX_SETTINGS,
    Chunking,
    Connection,
    IndexSettings,
    Slice,
    SourceFields,
    connection_from_environment,
)
from rag_opensearch.store import Cluster, Layout, Store, records
from rag_opensearch.store.cluster import parse_endpoints
from rag_opensearch.store.index_versions import read_versions, store_calibration
from rag_opensearch.store.layout import check_index_name
from rag_opensearch.types import EncoderIdentity, Notify

MAX_HOLDS: Final = 100


class Index:
    """Nothing is contacted until `store` is used. `chunking` and `settings` are for a new index."""

    def __init__(
        self,
        name: str,
        url: str | None,
        connection: Connection | None,
        models: Models,
        chunking: Chunking | None,
        settings: IndexSettings | None,
    ) -> None:
        check_index_name(name)
        check_instance(connection, Connection, "connection")
        check_instance(chunking, Chunking, "chunking")
        check_instance(settings, IndexSettings, "index_settings")
        self.name, self.models, self.chunking, self.settings = name, models, chunking, settings
        self._url, self._connection = url, connection
        self._lock = Lock()
        self._store: Store | None = None
        # The caller's encoder and settings must fit the index once. If it is then reindexed, its
        # new ones replace them, so that a running service follows. These hold `Layout.records`.
        self._encoder_checked: str | None = None
        self._settings_checked: set[str] = set()

    @property
    def store(self) -> Store:
        with self._lock:
            if self._store is None:
                cluster = open_cluster(self._url, self._connection, self.models.notify)
                self._store = Store(cluster, self.name)
            return self._store

    def close(self) -> None:
        with self._lock:
            if self._store is not None:
                self._store.cluster.close()
                self._store = None

    def with_models(self, models: Models) -> "Index":
        """The same index on the same connection, read with other models."""
        other = copy(self)
        other.models, other._store, other._encoder_checked = models, self.store, None
        return other

    def encoder(self, layout: Layout | None) -> Encoder:
        """The encoder for this index, or for a new one. One that does not fit is refused."""
        if layout is None:
            return self.models.encoder()
        encoder = self._preferred_encoder(layout)
        layout.check_encoder(encoder.identity)
        return encoder

    def own_encoder(self, layout: Layout) -> Encoder:
        """The encoder that built this version of the index, whatever the caller chose."""
        encoder = self.models.encoder_of(layout.encoder, layout.encoder_folder)
        layout.check_encoder(encoder.identity)
        return encoder

    def embedder(self, layout: Layout) -> Embedder:
        return embedder_of(self.encoder(layout), layout.chunking)

    def own_embedder(self, layout: Layout) -> Embedder:
        return embedder_of(self.own_encoder(layout), layout.chunking)

    def new_chunking(self, layout: Layout | None) -> Chunking:
        if self.chunking and not self._is_overruled(layout):
            return self.chunking
        return layout.chunking if layout else self.models.defaults.chunking

    def create(self, source: SourceFields | None = None) -> Layout:
        """Create the index, or check that the one which exists is as the caller chose."""
        layout = self.store.layout()
        chunking = self.new_chunking(layout)
        settings = None if self._is_overruled(layout) else self.settings
        layout = self.store.create(self.encoder(layout).identity, chunking, settings, source)
        self._follow(layout)
        return layout

    def ingestion(self) -> Ingestion:
        if self._store is None and chosen_url(self._url) is None and not has_data():
            self.models.prefetch(["encoder"])  # While the node installs. It holds no index.
        layout = self.store.upgraded(self.create())
        if not layout.takes_holds:
            self.models.notify(
                "This index needs new fields, which this account may not add. Until one with the "
                "role rag_operator has run an ingest, reruns refuse whatever could widen access."
            )
        return Ingestion(self.store.cluster, layout, self.embedder)

    def spec(
        self,
        encoder: Name,
        query_encoder: Name,
        chunking: Chunking | None,
        settings: IndexSettings | None,
    ) -> IndexSpec:
        """What a reindex is to build: these, else the caller's choices, else what the index has."""
        check_instance(chunking, Chunking, "chunking")
        check_instance(settings, IndexSettings, "index_settings")
        if not isinstance(encoder, Name):
            raise InputError(
                "Pass an encoder object or endpoint to `Rag`, and call its `reindex()`."
            )
        if encoder is None and query_encoder is not None:
            raise InputError("Name the encoder that goes with this query encoder.")
        layout = self.store.require()
        own = IndexSettings() if self._is_overruled(layout) else self.settings or IndexSettings()
        chunking = chunking or self.new_chunking(layout)
        name, partner = (None if each is None else str(each) for each in (encoder, query_encoder))
        if name is None:
            model = self._preferred_encoder(layout)
        else:
            model = self.models.named_encoder(name, partner, layout.encoder)
        if layout.source and layout.source.vector and model.identity != layout.encoder:
            _check_successor(SourceVectors(layout.source, model), self.store, layout)
        folder = self.models.exported_encoder(name)
        return IndexSpec(model.identity, chunking, (settings or own).over(own), folder)

    def reindex(
        self,
        spec: IndexSpec,
        questions: Sequence[Question] | None,
        swap: bool,
        force: bool,
        part: Slice | None,
        progress: CopyProgress | None,
    ) -> ReindexReport:
        old = self.store.known().encoder
        missing = self.models.loaded_encoder(old.model) is None
        if missing and old.fingerprint.startswith((OWN_ENCODER, SERVED_ENCODER)) and not force:
            raise InputError(
                f"The new index cannot be compared with the old one without the encoder object "
                f"or endpoint {old.name!r}. Pass force=True, or --force."
            )
        judge = None if force else partial(compare, self.store.cluster, self.own_encoder, questions)
        report = reindex(
            self.store, spec, self.own_embedder, judge, swap=swap, part=part, progress=progress
        )
        if report.serving:
            self._follow(self.store.require())
        return report

    def rollback(self, progress: CopyProgress | None) -> ReindexReport:
        report = rollback(self.store, self.own_embedder, progress)
        self._follow(self.store.require())
        return report

    def prepare_for_swap(self) -> None:
        if layout := self.store.layout():
            for other in read_versions(self.store.cluster, layout):
                if other.replaces == layout.index and not other.takeover_until:
                    self.models.encoder_of(other.encoder, other.encoder_folder)
                    return

    def set_calibration(self, calibration: Calibration | None) -> None:
        store_calibration(self.store.cluster, self.store.require(), calibration)
        self.store.require()  # Reads the layout again, with the calibration.

    def status(self, who: Asker) -> "IndexStatus":
        store = self.store
        counts, layout = store.counts(who), store.known()
        found = IndexStatus(
            store.name,
            store.cluster.address,
            counts.documents,
            counts.passages,
            layout.encoder,
            layout.chunking,
            layout.settings,
            None if layout.owner == store.name else layout.owner,
        )
        if who is not UNRESTRICTED:
            return found
        found = replace(found, spares=_spares(store, layout), source=layout.source)
        found = _with_holds(found, store, layout)
        try:
            return replace(found, lag=lag(store.cluster, layout)) if layout.source else found
        except (ClusterError, ConflictError) as error:
            return replace(found, source_error=str(error))

    def _preferred_encoder(self, layout: Layout) -> Encoder:
        if layout.records == self._encoder_checked or not self.models.encoder_is_chosen:
            return self.models.encoder_of(layout.encoder, layout.encoder_folder)
        encoder = self.models.encoder(layout.encoder, layout.encoder_folder)
        if encoder.identity == layout.encoder:
            self._encoder_checked = layout.records
        return encoder

    def _follow(self, layout: Layout) -> None:
        self._encoder_checked = layout.records
        self._settings_checked.add(layout.records)

    def _is_overruled(self, layout: Layout | None) -> bool:
        return layout is not None and layout.reindexed and layout.records in self._settings_checked


def embedder_of(encoder: Encoder, chunking: Chunking) -> Embedder:
    return Embedder(encoder, Chunker(chunking, encoder.tokenizer, encoder.room).split)


def _check_successor(vectors: SourceVectors, store: Store, layout: Layout) -> None:
    """A reindex keeps the source's vectors, so a new encoder must be one that gives the same."""
    if vectors.encoder.identity.dimension != layout.encoder.dimension:
        raise InputError(
            f"Index {layout.name!r} uses its source's vectors, which have "
            f"{layout.encoder.dimension} dimensions. For this encoder, attach under another name "
            "and `swap` to it."
        )
    vectors.check_source(store.cluster)


def chosen_url(url: str | None) -> str | None:
    """None means the local node."""
    return (os.environ.get("RAG_OPENSEARCH_URL") or None) if url is None else url


def open_cluster(
    url: str | None = None, connection: Connection | None = None, notify: Notify | None = None
) -> Cluster:
    """The one at `url`, else at RAG_OPENSEARCH_URL, else the local node, started if need be."""
    url = chosen_url(url)
    if url is None:  # Credentials for another cluster do not belong here.
        return Cluster(str(local.start(notify).url))
    if connection is None:
        connection = connection_from_environment()
        # The variables may be another cluster's, as when this is the local node's URL.
        if all(each.username and each.password for each in parse_endpoints(url)):
            connection = replace(connection, username=None, password=None)
    return Cluster(url, connection)


@dataclass(frozen=True)
class Spare:
    """A passages index that does not serve: the rollback, or one that a reindex can swap to."""

    index: str
    is_rollback: bool
    encoder: EncoderIdentity
    chunking: Chunking


@dataclass(frozen=True)
class Held:
    """A file's document that an operator gave `acl`, or deleted if that is None."""

    doc_id: str
    acl: Acl | None


@dataclass(frozen=True)
class IndexStatus:
    """What follows `corpus` tells of hidden documents, so only `UNRESTRICTED` is given it."""

    index: str
    url: str
    documents: int
    passages: int
    encoder: EncoderIdentity
    chunking: Chunking
    settings: IndexSettings = DEFAULT_INDEX_SETTINGS
    corpus: str | None = None
    """The name whose documents are served, if a hot-swap has made that another."""
    spares: tuple[Spare, ...] = ()
    source: SourceFields | None = None
    lag: Lag | None = None
    source_error: str | None = None
    hidden: int = 0
    """Documents that are kept but not served, as their files are gone or cannot be read."""
    held: int = 0
    holds: tuple[Held, ...] = ()
    """The first of `held`."""
    indices: tuple["IndexStatus", ...] = ()
    """Each of several. The counts are then their sums, and the settings are the first one's."""


def _with_holds(found: IndexStatus, store: Store, layout: Layout) -> IndexStatus:
    cluster = store.cluster
    first = islice(records.find_records(cluster, layout, records.OVERRULED), MAX_HOLDS)
    return replace(
        found,
        hidden=records.count_records(cluster, layout, records.HIDDEN),
        held=records.count_records(cluster, layout, records.OVERRULED),
        holds=tuple(Held(r.doc_id, r.hold if isinstance(r.hold, Acl) else None) for r in first),
    )


def _spares(store: Store, layout: Layout) -> tuple[Spare, ...]:
    return tuple(
        Spare(each.index, each.index == layout.replaces, each.encoder, each.chunking)
        for each in read_versions(store.cluster, layout)
        if each.index != layout.index
    )
