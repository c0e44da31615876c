"""Grounded, permission-aware answers for OpenSearch."""

import os
from typing import TYPE_CHECKING

from rag_opensearch.acl import UNRESTRICTED, Acl, Principal
from rag_opensearch.errors import RagError
from rag_opensearch.settings import (
    Chunking,
    Connection,
    Decoding,
    Endpoint,
    IndexSettings,
    Slice,
    SourceFields,
)
from rag_opensearch.types import (
    Answer,
    AnswerPart,
    Citation,
    Document,
    EncodedDocument,
    Hit,
    IngestError,
    IngestReport,
    Place,
    Turn,
    Verdict,
    WrittenQuestion,
)

if TYPE_CHECKING:
    from rag_opensearch.formats.options import Columns, Limits
    from rag_opensearch.ingest.files import read_documents
    from rag_opensearch.rag import Rag

# ONNX Runtime sends usage data to its maker unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "UNRESTRICTED",
    "Acl",
    "Answer",
    "AnswerPart",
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
        "Columns": "formats.options",
        "Limits": "formats.options",
    }

    def __getattr__(name: str) -> object:
        """Import the heavy parts on first use, so that `--help` does not pay for them."""
        from importlib import import_module

        if name not in _ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)
