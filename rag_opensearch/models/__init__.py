"""The models. Only `onnx` calls ONNX Runtime, and exports run in a child process with torch."""

from rag_opensearch.models.protocols import (
    Checker,
    Encoder,
    Prompt,
    Reader,
    Reading,
    Reranker,
    TokenizingModel,
    TokenModel,
    TokenRules,
    Traits,
)

__all__ = [
    "Checker",
    "Encoder",
    "Prompt",
    "Reader",
    "Reading",
    "Reranker",
    "TokenModel",
    "TokenRules",
    "TokenizingModel",
    "Traits",
]
