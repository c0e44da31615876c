"""Grounded, permission-aware answers for OpenSearch."""

from typing import TYPE_CHECKING

from rag_opensearch.errors import RagError
from rag_opensearch.generation.claims_verdict import Verdict
from rag_opensearch.models.endpoint.settings import Endpoint
from rag_opensearch.places import Place
from rag_opensearch.settings import Chunking, Connection, Decoding, IndexSettings, Slice
from rag_opensearch.source_fields import SourceFields
from rag_opensearch.types import (
    UNRESTRICTED,
    Acl,
    Answer,
    Citation,
    Document,
    EncodedDocument,
    Hit,
    IngestError,
    IngestReport,
    Principal,
    Turn,
    WrittenQuestion,
)

if TYPE_CHECKING:
    from rag_opensearch.ingest.columns import Columns
    from rag_opensearch.ingest.files import read_documents
    from rag_opensearch.ingest.readers.limits import Limits
    from rag_opensearch.rag import Rag

__all__ = [
    "UNRESTRICTED",
    "Acl",
    "Answer",
    "Chunking",
    "Citation",
    "Columns",
    "Connection",
    "Decoding",
    "Document",
    "EncodedDocument",
    "Endpoint",
    "Hit",
    "IndexSettings",
    "IngestError",
    "IngestReport",
    "Limits",
    "Place",
    "Principal",
    "Rag",
    "RagError",
    "Slice",
    "SourceFields",
    "Turn",
    "Verdict",
    "WrittenQuestion",
    "read_documents",
]

if not TYPE_CHECKING:
    _ON_DEMAND = {
        "Rag": "rag",
        "read_documents": "ingest.files",
        "Columns": "ingest.columns",
        "Limits": "ingest.readers.limits",
    }

    def __getattr__(name: str) -> object:
        """Import the heavy parts on first use, so that `--help` does not pay for them."""
        from importlib import import_module

        if name not in _ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)
