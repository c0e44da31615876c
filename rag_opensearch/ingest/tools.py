"""What turns a document into the passages of one index: its cutter and its encoder."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Final, Protocol

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.places import Place, context, place_at
from rag_opensearch.store import Layout
from rag_opensearch.store.passages import Passage
from rag_opensearch.types import Document, EncodedDocument, EncoderIdentity

MAX_PASSAGES: Final = 320
"""How many are encoded at a time."""

Spans = Sequence[tuple[int, int]]
Split = Callable[[str, str], Spans]


def cut(document: Document, split: Split, starts: Collection[int] = ()) -> Spans:
    """No passage crosses into another section, or over one of `starts`."""
    text, places = document.text, document.places
    sections = (b.start for a, b in pairwise([Place(0), *places]) if a.section != b.section)
    return [
        (begin + start, begin + end)
        for begin, stop in pairwise(sorted({0, *sections, *starts, len(text)}))
        for start, end in split(
            context(document.title, place_at(places, begin)), text[begin:stop].rstrip()
        )
    ]


class PassageEncoder(Protocol):
    @property
    def identity(self) -> EncoderIdentity: ...

    def encode_passages(self, passages: Sequence[tuple[str, str]], /) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class Tools:
    encoder: PassageEncoder
    split: Split

    def spans(self, document: Document) -> Spans:
        if isinstance(document, EncodedDocument):
            self._check_vector(document)
            return [(0, len(document.text))]
        if not (spans := cut(document, self.split)):
            raise InputError("The text has nothing to index. Give it text, or delete the document.")
        return spans

    def vectors(self, passages: Sequence[Passage]) -> NDArray[np.float32]:
        vectors = np.empty((len(passages), self.encoder.identity.dimension), np.float32)
        rows = []
        for row, passage in enumerate(passages):
            if isinstance(passage.document, EncodedDocument):
                vectors[row] = passage.document.vector
            else:
                rows.append(row)
        if rows:
            vectors[rows] = self._encode([passages[row] for row in rows])
        return vectors

    def _encode(self, passages: Sequence[Passage]) -> NDArray[np.float32]:
        identity = self.encoder.identity
        vectors = self.encoder.encode_passages([(p.context, p.text) for p in passages])
        if vectors.shape != (len(passages), identity.dimension) or not np.isfinite(vectors).all():
            raise ModelError(
                f"The encoder {identity.name!r} did not give {identity.dimension} finite numbers "
                "for each passage. Export it again, or choose another."
            )
        return vectors

    def _check_vector(self, document: EncodedDocument) -> None:
        dimension = self.encoder.identity.dimension
        try:
            vector = np.asarray(document.vector, np.float32)
        except (TypeError, ValueError, OverflowError):
            vector = np.empty(0, np.float32)
        if vector.shape != (dimension,) or not np.isfinite(vector).all():
            raise InputError(
                f"The vector must be {dimension} finite numbers, as the encoder's are."
            )


ToolsFor = Callable[[Layout], Tools]
