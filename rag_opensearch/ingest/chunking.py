"""Cuts a document into chunks that the encoder reads whole, and encodes them."""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Final, Protocol

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.settings import Chunking
from rag_opensearch.store import Layout
from rag_opensearch.store.passages import Passage
from rag_opensearch.tables import passage_breaks
from rag_opensearch.text import sentence_spans, trim
from rag_opensearch.types import (
    Document,
    EncodedDocument,
    EncoderIdentity,
    context_of,
    place_at,
)

_Span = tuple[int, int]

# WordPiece reads a word of any length as one unknown token, so tokens alone bound nothing.
_MOST_CHARACTERS_PER_TOKEN = 32
# A last chunk under this share of the budget says too little: it shares with the one before.
_TINY = 0.25
_NON_SPACE = re.compile(r"\S")
_UP_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)
# Markdown's, or a short line that has no closing punctuation.
_HEADING = re.compile(r"#{1,6}\s.*|[^\n]{0,80}[\w:]")

MAX_PASSAGES: Final = 320
"""How many are encoded at a time."""

Spans = Sequence[_Span]
Split = Callable[[str, str], Spans]
"""From a title and a text to its chunks, as `Chunker.split`."""


class PassageEncoder(Protocol):
    @property
    def identity(self) -> EncoderIdentity: ...

    @property
    def unit_vectors(self) -> bool: ...

    def encode_passages(self, passages: Sequence[tuple[str, str]], /) -> NDArray[np.float32]: ...


@dataclass(frozen=True, kw_only=True)
class SourceDocument(Document):
    """With `vectors`, even none, it is cut but not encoded. They are in the text's order."""

    vectors: NDArray[np.float32] | None = field(default=None, compare=False, repr=False)


def given_vectors(document: Document) -> NDArray[np.float32] | None:
    return document.vectors if isinstance(document, SourceDocument) else None


@dataclass(frozen=True)
class Embedder:
    """The chunker and the encoder of one index, which turn a document into its passages."""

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
        """A row for each passage. Not-a-number stands for no vector."""
        vectors = np.empty((len(passages), self.encoder.identity.dimension), np.float32)
        rows = []
        for row, passage in enumerate(passages):
            if isinstance(passage.document, EncodedDocument):
                vectors[row] = passage.document.vector
            elif (given := given_vectors(passage.document)) is not None:
                vectors[row] = _share(given, passage)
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


EmbedderFor = Callable[[Layout], Embedder]


def _share(vectors: NDArray[np.float32], passage: Passage) -> NDArray[np.float32] | float:
    """Give each vector to one passage, so that a long document cannot crowd out the others.

    A document's goes to the first. Those of chunks are taken to be evenly spread over the text.
    """
    if len(vectors) < 2:
        return vectors[0] if len(vectors) and not passage.position else np.nan
    step = len(passage.document.text) / len(vectors)
    edges = (passage.start - len(passage.gap or ""), passage.end)
    if not len(own := vectors[slice(*(round(edge / step) for edge in edges))]):
        return np.nan
    mean = own.mean(axis=0)
    scaled: NDArray[np.float32] = mean * np.linalg.norm(own[0]) / (np.linalg.norm(mean) or 1)
    return scaled


def cut(document: Document, split: Split, starts: Collection[int] = ()) -> Spans:
    """Chunk a document. No chunk crosses into another section or table, or over a start."""
    text, places = document.text, document.places
    return [
        (begin + start, begin + end)
        for begin, stop in pairwise(sorted({0, *passage_breaks(places), *starts, len(text)}))
        for start, end in split(
            context_of(document.title, place_at(places, begin)), text[begin:stop].rstrip()
        )
    ]


class Chunker:
    """Packs sentences or words into chunks. `room(title)` is the tokens left beside a title."""

    def __init__(
        self, chunking: Chunking, tokenizer: Tokenizer, room: Callable[[str], int]
    ) -> None:
        self._chunking = chunking
        self._tokenizer = tokenizer
        self._room = room

    def split(self, title: str, text: str) -> list[_Span]:
        """Each chunk's (start, end) in code points. Only white space lies outside them."""
        room = self._room(title)
        if room < 1:
            raise InputError("The title leaves the encoder no room for the text. Shorten it.")
        size = self._chunking.size
        if self._chunking.unit == "sentences":
            return list(self._pack(text, min(size, room)))
        return [
            (run.start() + start, run.start() + end)
            for run in re.finditer(rf"\S++(?:\s++\S++){{0,{size - 1}}}", text)
            for start, end in self._pack(run[0], room)
        ]

    def _pack(self, text: str, budget: int) -> Iterator[_Span]:
        """Fill one chunk after another, tokenising only a little past each."""
        start, end = trim(text, 0, len(text))
        longest = budget * _MOST_CHARACTERS_PER_TOKEN
        ahead = int(budget * (1 + _TINY)) + 1
        reach = longest
        sentences: list[_Span] = []
        while start < end:
            stop = min(start + reach, start + longest, end)
            tokens = self._token_starts(text, start, stop)
            if len(tokens) <= ahead and stop < min(start + longest, end):
                reach *= 2
                continue
            if len(tokens) <= budget and stop == end:
                yield start, end
                return
            if len(tokens) > ahead:
                reach = max(budget, (tokens[ahead] - start) * 5 // 4)
            sentences = sentences or sentence_spans(text)
            limit = tokens[budget] if len(tokens) > budget else stop
            aim = tokens[len(tokens) // 2] if stop == end and len(tokens) <= ahead else limit
            cut = self._fitting_cut(text, sentences, start, aim, limit, budget)
            yield start, cut
            following = _NON_SPACE.search(text, cut)
            start = following.start() if following else end

    def _fitting_cut(
        self, text: str, sentences: list[_Span], start: int, aim: int, limit: int, budget: int
    ) -> int:
        # A piece can take more tokens alone than it did in context, so count it again.
        while True:
            cut = _best_cut(text, sentences, start, min(aim, limit), limit)
            tokens = self._token_starts(text, start, cut)
            if len(tokens) <= budget or cut == start + 1:
                return cut
            limit = min(tokens[budget], cut - 1)

    def _token_starts(self, text: str, start: int, end: int) -> list[int]:
        encoding = self._tokenizer.encode(text[start:end], add_special_tokens=False)
        return [start + offset for offset, _ in encoding.offsets]


def _best_cut(text: str, sentences: list[_Span], start: int, aim: int, limit: int) -> int:
    """The sentence end up to `limit` that is nearest `aim`; failing that, a word's or a token's."""
    first = bisect_right(sentences, start, key=lambda span: span[1])
    last = bisect_right(sentences, limit, key=lambda span: span[1])
    nearest = sorted(sentences[first:last], key=lambda span: abs(span[1] - aim))[:3]
    for begin, end in nearest:
        # A heading belongs with what follows it.
        if not _HEADING.fullmatch(text, begin, end):
            return end
    if nearest:
        return nearest[0][1]
    words = _UP_TO_LAST_SPACE.match(text, start, aim + 1)
    return trim(text, start, words.end())[1] if words else max(aim, start + 1)
