"""The plugin's two calls. They read no document: an answer comes from the hits that were sent."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, chain
from typing import Annotated, Any, Final, Self

from pydantic import Field, model_validator

from rag_opensearch.formats.fields import Figures, read_field, read_title, spoken
from rag_opensearch.formats.markup import Shown
from rag_opensearch.generation.confidence import NOTHING_RELEVANT, UNSUPPORTED
from rag_opensearch.server import guard
from rag_opensearch.server.guard import TheCaller, TheService
from rag_opensearch.server.routes import AnswerLength, Body, QuestionText
from rag_opensearch.server.service import QueuedQuestion
from rag_opensearch.server.settings import MAX_PLUGIN_BYTES
from rag_opensearch.server.telemetry import shown_by
from rag_opensearch.settings import MAX_TITLE_LENGTH, Decoding
from rag_opensearch.types import Alternative, Answer, Citation, Document, Hit, Mode, WeighedPassage

MAX_HITS: Final = 50
MAX_VALUES: Final = 10_000
MAX_CHARACTERS: Final = 1_000_000
MAX_K: Final = 20
# A title is read again with each passage of its hit.
_TITLE_READ: Final = 160
_BARE_LENGTH: Final = 80
# The usual wording would suggest that a permission is missing.
_REASONS: Final[dict[str | None, str]] = {
    NOTHING_RELEVANT: "No text in these hits is relevant to this question.",
    UNSUPPORTED: "No text in these hits supports an answer to this question.",
}

router = guard.router("plugin", MAX_PLUGIN_BYTES)

Name = Annotated[str, Field(max_length=4096)]


class FieldValues(Body):
    field: Name
    values: list[str | None] = Field(max_length=MAX_VALUES, fail_fast=True)


class SearchHit(Body):
    index: Name
    id: Name
    revision: Name | None = None
    title: Annotated[str, Field(max_length=MAX_TITLE_LENGTH)] | None = None
    url: Name | None = None
    updated: Name | None = None
    fields: list[FieldValues] = Field(max_length=MAX_VALUES, fail_fast=True)


class AnswerFromHits(Body):
    question: QuestionText
    mode: Mode | None = None
    length: AnswerLength = Decoding.length
    k: int = Field(default=5, ge=1, le=MAX_K)
    hits: list[SearchHit] = Field(max_length=MAX_HITS, fail_fast=True)

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        values = [value for hit in self.hits for each in hit.fields for value in each.values]
        if len(values) > MAX_VALUES or sum(map(len, filter(None, values))) > MAX_CHARACTERS:
            raise ValueError(
                f"The limits are {MAX_VALUES:,} values and {MAX_CHARACTERS:,} characters. Send less"
            )
        return self


class Encode(Body):
    question: QuestionText
    fingerprint: Name


@dataclass(frozen=True, kw_only=True)
class FieldCitation(Citation):
    """Its offsets are in value number `value_index` of the hit's `field`."""

    index: str
    field: str
    value_index: int
    shown: str
    """The quote as a reader sees it: without its markup, and a figure after its field's name."""


@dataclass(frozen=True, kw_only=True)
class FieldHit(Hit):
    index: str
    field: str
    value_index: int
    shown: str


@dataclass(frozen=True)
class FieldPassage(WeighedPassage):
    hit: FieldHit


@dataclass(frozen=True)
class FieldAlternative(Alternative):
    citations: list[FieldCitation] = field(default_factory=list)  # type: ignore[assignment]


@dataclass(frozen=True)
class FieldAnswer(Answer):
    alternatives: list[FieldAlternative] = field(default_factory=list)  # type: ignore[assignment]
    citations: list[FieldCitation] = field(default_factory=list)  # type: ignore[assignment]
    passages: list[FieldPassage] = field(default_factory=list)  # type: ignore[assignment]
    related: list[FieldHit] = field(default_factory=list)  # type: ignore[assignment]


@dataclass(frozen=True)
class Vector:
    vector: list[float]


@dataclass(frozen=True)
class _Value:
    """Where a value lies among the hits, and how it was read."""

    place: dict[str, Any]
    read: Shown | Figures
    values: list[str | None]
    """All those of its field."""

    def pieces(self, start: int, end: int) -> Iterator[tuple[str, dict[str, Any]]]:
        """Cut what was read around what the value hides. Yield each exact text, and its place."""
        for position, first, last, shown in self.read.pieces(start, end):
            own = {"value_index": position, "start": first, "end": last, "shown": shown}
            yield (self.values[position] or "")[first:last], self.place | own


@router.post("/v1/plugin/answer")
async def answer_from_hits(
    body: AnswerFromHits, caller: TheCaller, service: TheService
) -> FieldAnswer:
    """An answer from a search's own hits."""
    # Reading HTML can take seconds, in which other requests must be served.
    results, values = await asyncio.to_thread(_results, body.hits)
    rank = partial(service.rag.rank, body.question, results, k=body.k)
    question = QueuedQuestion(rank, body.mode, Decoding(length=body.length))
    answer = await asyncio.wrap_future(service.ask(caller, question, body.k).result)
    placed = await asyncio.to_thread(_placed, answer, values)
    await service.record_shown("ask", caller, shown_by(placed))
    return placed


@router.post("/v1/plugin/encode")
async def encode(body: Encode, caller: TheCaller, service: TheService) -> Vector:
    """The question's vector, if the service has the encoder with this fingerprint."""
    service.readiness.check_loaded()
    work = partial(service.rag.encode, body.question, body.fingerprint)
    return Vector(await service.call(service.searches, caller, work))


def _results(hits: list[SearchHit]) -> tuple[list[list[Document]], list[_Value]]:
    """Make a document of each value. Its id is the value's position in the second list."""
    results: list[list[Document]] = []
    values: list[_Value] = []
    for hit in hits:
        title = read_title(hit.title or "")
        own = {"index": hit.index, "doc_id": hit.id, "revision": hit.revision or "", "title": title}
        results.append([])
        for each in hit.fields:
            for read in read_field(each.field, each.values, strict=False):
                if text := read.text.strip():
                    is_named = isinstance(read, Figures)
                    context = title[:_TITLE_READ] if is_named else _context(title, each.field, text)
                    document = Document(str(len(values)), read.text, context, places=read.places)
                    results[-1].append(replace(document, url=hit.url, updated=hit.updated))
                    values.append(_Value(own | {"field": each.field}, read, each.values))
    return results, values


def _context(title: str, path: str, value: str) -> str:
    """Title a value. A bare one, such as a name, also needs its field's name; prose does not."""
    if len(value) > _BARE_LENGTH or value.rstrip().endswith((".", "?", "!")):
        return title[:_TITLE_READ]
    label = spoken(path)
    return f"{title[:_TITLE_READ]}, {label}" if title else label


def _placed(answer: Answer, values: list[_Value]) -> FieldAnswer:
    def quotes(citation: Citation) -> list[FieldCitation]:
        pieces = values[int(citation.doc_id)].pieces(citation.start, citation.end)
        return [FieldCitation(**vars(replace(citation, quote=text)) | at) for text, at in pieces]

    def passage(hit: Hit) -> FieldHit:
        """Where hidden text splits a hit, keep the piece that is quoted, else the longest."""
        value = values[int(hit.doc_id)]
        cited = [
            (at["value_index"], at["start"])
            for each in answer.citations
            if hit.holds(each)
            for _, at in value.pieces(each.start, each.end)
        ]

        def worth(piece: tuple[str, dict[str, Any]]) -> tuple[bool, int]:
            at = piece[1]
            held = (
                n == at["value_index"] and at["start"] <= start < at["end"] for n, start in cited
            )
            return any(held), len(at["shown"])

        text, at = max(value.pieces(hit.start, hit.end), key=worth)
        # Only where nothing was left out do the places' offsets hold in the value.
        if value.read.text != value.values[at["value_index"]] and hit.places:
            hit = replace(hit, places=(replace(hit.place, start=at["start"]),))
        return FieldHit(**vars(replace(hit, text=text)) | at)

    cut = [quotes(each) for each in answer.citations]
    firsts = [0, *accumulate(map(len, cut))]
    return replace(
        FieldAnswer(**vars(answer)),
        reason=_REASONS.get(answer.reason, answer.reason),
        citations=list(chain.from_iterable(cut)),
        sentences=[
            replace(each, citations=[n for i in each.citations for n in range(*firsts[i : i + 2])])
            for each in answer.sentences
        ],
        alternatives=[
            FieldAlternative(each.text, each.probability, [*chain(*map(quotes, each.citations))])
            for each in answer.alternatives
        ],
        passages=[
            FieldPassage(passage(each.hit), each.prior, each.posterior) for each in answer.passages
        ],
        related=list(map(passage, answer.related)),
    )
