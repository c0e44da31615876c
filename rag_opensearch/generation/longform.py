"""An answer in sentences that the generator writes. Each is cited, or else left out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from rag_opensearch.generation.paraphrase import cite_sentence
from rag_opensearch.generation.reading import Reading
from rag_opensearch.generation.spans import token_spans
from rag_opensearch.generation.steps import Steps
from rag_opensearch.settings import Decoding
from rag_opensearch.text import contains, sentence_spans
from rag_opensearch.types import Answer, Citation, Sentence, Span

MAX_TOKENS: Final = 128


def long_answer(reading: Reading, decoding: Decoding) -> Steps[Answer]:
    """With `abstain` off, a sentence that no passage supports stays, without a citation."""
    # As in the paper: one passage hardly ever gives another's long answer, so none is rescored.
    winner, *_ = yield from reading.decode(replace(decoding, rescoring="fast"))
    draft, passages = reading.spell(winner.tokens), reading.weighed(winner)
    spans = sentence_spans(draft)
    if winner.tokens[-1] != reading.generator.rules.end:
        spans = spans[:-1] or spans
    drafted = token_spans(draft, winner, reading.generator.text)
    text, usable = "", reading.usable(passages)
    citations: list[Citation] = []
    sentences: list[Sentence] = []
    sources: list[Span] = []
    for start, end in spans:
        said = draft[start:end]
        quotes = cite_sentence(reading.retrieved.question, said, usable)
        if contains(text, said) or (decoding.abstain and not quotes):
            continue
        citations += [quote for quote in quotes if quote not in citations]
        text = f"{text} {said}".lstrip()
        at = len(text) - len(said)
        sentences.append(Sentence(at, len(text), [citations.index(quote) for quote in quotes]))
        sources += _moved(drafted, start, end, at)
    return Answer(
        text=text,
        abstained=False,
        reason=None,
        # Its probability mostly says how long it is.
        confidence=min(math.fsum(e.prior for e in passages if any(map(e.hit.holds, citations))), 1),
        citations=citations,
        passages=passages,
        spans=sources,
        probability=winner.probability,
        sentences=sentences,
    )


def _moved(spans: Sequence[Span], start: int, end: int, to: int) -> list[Span]:
    """The spans' parts within the draft's `start:end`, once that stands at `to`."""
    return [
        replace(
            each, start=max(each.start, start) - start + to, end=min(each.end, end) - start + to
        )
        for each in spans
        if each.start < end and start < each.end
    ]
