"""An index together with the models that build and query it."""

from dataclasses import dataclass

from rag_opensearch.ingest.chunking import Chunker
from rag_opensearch.ingest.pipeline import Ingestion
from rag_opensearch.ingest.tools import Tools
from rag_opensearch.models.encoder import Encoder
from rag_opensearch.models.library import Library
from rag_opensearch.settings import Chunking, IndexSettings
from rag_opensearch.source_fields import SourceFields
from rag_opensearch.store import Layout, Store


def tools_of(encoder: Encoder, chunking: Chunking) -> Tools:
    return Tools(encoder, Chunker(chunking, encoder.tokenizer.raw, encoder.room).split)


@dataclass(frozen=True)
class Workbench:
    """`chunking` and `settings` are the caller's wishes for a new index."""

    store: Store
    models: Library
    chunking: Chunking | None
    settings: IndexSettings | None

    def encoder(self, layout: Layout | None) -> Encoder:
        """The one for this index, or for a new one. Any other is refused."""
        if layout is None:
            return self.models.encoder(None)
        encoder = self.models.encoder(layout.encoder, layout.records)
        layout.check_encoder(encoder.identity)
        return encoder

    def tools(self, layout: Layout) -> Tools:
        return tools_of(self.encoder(layout), layout.chunking)

    def chosen_chunking(self, layout: Layout | None) -> Chunking:
        if layout is None:
            return self.chunking or self.models.defaults.chunking
        # The wish was for the first index; a reindex has since overruled it.
        return layout.chunking if layout.replaces else self.chunking or layout.chunking

    def create(self, source: SourceFields | None = None) -> Layout:
        layout = self.store.layout()
        settings = None if layout and layout.replaces else self.settings
        identity = self.encoder(layout).identity
        return self.store.create(identity, self.chosen_chunking(layout), settings, source)

    def ingestion(self) -> Ingestion:
        return Ingestion(self.store.cluster, self.create(), self.tools)
