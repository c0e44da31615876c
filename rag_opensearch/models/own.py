"""Checks on a user's own model objects, so that a mistake in one is named and spoils no index."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, ModelError, RagError
from rag_opensearch.models.batching import isolated
from rag_opensearch.models.prefixes import PrefixedEncoder
from rag_opensearch.models.protocols import Encoder, Passages, Row, TokenModel, is_log_probability

Name = str | Path | None

_MEMBERS: Final = {
    "Encoder": ("name", "dimension", *(name for name in vars(Encoder) if name[0] != "_")),
    "Reranker": ("name", "score"),
    "Reader": ("name", "read"),
    "TokenModel": ("name", "rules", "prepare", "encode", "predict", "text"),
    "Checker": ("check", "fits"),
}


def check_given(role: str, model: object) -> None:
    """Refuse an argument of `Rag` that is neither a name nor an object of the role's protocol."""
    # Ours need no check, and a server would be asked for its dimension.
    if isinstance(model, Name) or (role == "encoder" and isinstance(model, PrefixedEncoder)):
        return
    protocol = role.title()
    if role == "generator":
        protocol = "TokenModel" if hasattr(model, "prepare") else "Reader"
    if protocol not in _MEMBERS:
        raise InputError(f"`{role}` must be a name or a folder, not {type(model).__name__}.")
    if missing := [name for name in _MEMBERS[protocol] if not hasattr(model, name)]:
        raise InputError(
            f"`{role}` must be a name or a folder, or a subclass of "
            f"rag_opensearch.models.{protocol}. This {type(model).__name__} has no `{missing[0]}`."
        )


class CheckedEncoder:
    """The user's encoder, refused as soon as its vectors are not what it declares."""

    def __init__(self, own: Encoder) -> None:
        self._own = own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def encode_questions(self, questions: Sequence[str]) -> NDArray[np.float32]:
        return self._checked(self._own.encode_questions(questions), len(questions))

    def encode_passages(self, passages: Passages) -> NDArray[np.float32]:
        if not passages:
            return np.empty((0, self.dimension), np.float32)
        return self._checked(self._own.encode_passages(passages), len(passages))

    def _checked(self, given: object, count: int) -> NDArray[np.float32]:
        vectors = np.asarray(given, np.float32)
        if vectors.shape != (count, self.dimension) or not np.isfinite(vectors).all():
            raise ModelError(
                f"{self.name} must give {self.dimension} finite numbers for each text."
            )
        if self.unit_vectors and not np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.01):
            raise ModelError(
                f"The vectors of {self.name} are not of length 1. Normalise them, or set its "
                "`unit_vectors` to False."
            )
        return vectors


class CheckedTokenModel:
    """The user's token model. A failure, or a row of logits, ends only its own question."""

    def __init__(self, own: TokenModel) -> None:
        self._own = own
        self.encode, self.predict = isolated(own.encode), isolated(self._predict)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def _predict(self, queries: Sequence[Any]) -> list[Row | RagError]:
        return [
            row if isinstance(row, RagError) else _row(row) for row in self._own.predict(queries)
        ]


def _row(given: Any) -> Row:
    row: Row = np.asarray(given, np.float32)
    if row.ndim != 1 or not (is_log_probability(row.max()) and np.exp(row).sum() < 1.01):
        raise ModelError("A token model must predict rows of log-probabilities, not logits.")
    return row
