"""An index together with the models that build and query it."""

import os
from dataclasses import dataclass, replace
from itertools import islice
from typing import Final

from rag_opensearch import local
from rag_opensearch.acl import UNRESTRICTED, Acl, Asker
from rag_opensearch.errors import ClusterError, ConflictError, InputError, check_instance
from rag_opensearch.ingest.chunking import Chunker, Embedder
from rag_opensearch.ingest.pipeline import Ingestion
from rag_opensearch.models.onnx.encoders import Encoder
from rag_opensearch.models.registry import Library, Name
from rag_opensearch.operations.reindex import IndexSpec
from rag_opensearch.operations.sync import Lag, lag
from rag_opensearch.settings import (
    DEFAULT_INDEX_SETTINGS,
    Chunking,
    Connection,
    IndexSettings,
    SourceFields,
    connection_from_environment,
)
from rag_opensearch.store import Cluster, Layout, Store, records
from rag_opensearch.store.cluster import parse_endpoints
from rag_opensearch.store.index_versions import read_versions
from rag_opensearch.types import EncoderIdentity, Notify


def tools_of(encoder: Encoder, chunking: Chunking) -> Embedder:
    return Embedder(encoder, Chunker(chunking, encoder.tokenizer.raw, encoder.room).split)


@dataclass(frozen=True)
class Index:
    """`chunking` and `settings` are the caller's wishes for a new index."""

    store: Store
    models: Library
    chunking: Chunking | None
    settings: IndexSettings | None
    fulfilled: set[str]
    """The corpora that have met those wishes. A later reindex of one overrules them."""

    def encoder(self, layout: Layout | None) -> Encoder:
        """The one for this index, or for a new one. Any other is refused."""
        if layout is None:
            return self.models.encoder(None)
        encoder = self.models.encoder(layout.encoder, layout.records, layout.encoder_folder)
        layout.check_encoder(encoder.identity)
        return encoder

    def tools(self, layout: Layout) -> Embedder:
        return tools_of(self.encoder(layout), layout.chunking)

    def own_encoder(self, layout: Layout) -> Encoder:
        """The one that built this index, whatever the caller chose."""
        encoder = self.models.encoder_of(layout.encoder, layout.encoder_folder)
        layout.check_encoder(encoder.identity)
        return encoder

    def own_tools(self, layout: Layout) -> Embedder:
        return tools_of(self.own_encoder(layout), layout.chunking)

    def new_chunking(self, layout: Layout | None) -> Chunking:
        if self.chunking and not self._is_overruled(layout):
            return self.chunking
        return layout.chunking if layout else self.models.defaults.chunking

    def create(self, source: SourceFields | None = None) -> Layout:
        layout = self.store.layout()
        chunking = self.new_chunking(layout)
        settings = None if self._is_overruled(layout) else self.settings
        layout = self.store.create(self.encoder(layout).identity, chunking, settings, source)
        self.adopt(layout)
        return layout

    def adopt(self, layout: Layout) -> None:
        """From here on, the caller follows this corpus through reindexes."""
        self.models.serve(layout.records)
        self.fulfilled.add(layout.records)

    def wish(
        self,
        encoder: Name,
        query_encoder: Name,
        chunking: Chunking | None,
        settings: IndexSettings | None,
    ) -> IndexSpec:
        """What a reindex is to build."""
        check_instance(chunking, Chunking, "chunking")
        check_instance(settings, IndexSettings, "index_settings")
        if encoder is None and query_encoder is not None:
            raise InputError("Name the encoder that goes with this query encoder.")
        layout = self.store.require()
        own = IndexSettings() if self._is_overruled(layout) else self.settings or IndexSettings()
        chunking = chunking or self.new_chunking(layout)
        name, partner = (None if each is None else str(each) for each in (encoder, query_encoder))
        if name is None:
            model = self.models.encoder(layout.encoder, layout.records, layout.encoder_folder)
        else:
            model = self.models.named_encoder(name, partner)
        folder = self.models.exported_encoder(name)
        return IndexSpec(model.identity, chunking, (settings or own).over(own), folder)

    def _is_overruled(self, layout: Layout | None) -> bool:
        return layout is not None and layout.reindexed and layout.records in self.fulfilled

    def prepare_for_swap(self) -> None:
        """Load the encoder of an index that is being built, so that no question waits for it."""
        if layout := self.store.layout():
            for other in read_versions(self.store.cluster, layout):
                if other.replaces == layout.index and not other.takeover_until:
                    self.models.encoder_of(other.encoder, other.encoder_folder)
                    return

    def ingestion(self) -> Ingestion:
        layout = self.store.upgraded(self.create())
        if not layout.takes_holds:
            self.models.notify(
                "This index needs new fields, which this account may not add. Until one with the "
                "role rag_operator has run an ingest, reruns refuse whatever could widen access."
            )
        return Ingestion(self.store.cluster, layout, self.tools)


# ~ How an index was built, what it holds, and how far it is behind its source.


MAX_HOLDS: Final = 100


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


def status(store: Store, who: Asker) -> IndexStatus:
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


# ~ Which cluster a caller means.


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
