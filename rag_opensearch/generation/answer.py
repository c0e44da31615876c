"""Shapes the best candidate into a cited answer: a phrase, written sentences or an excerpt."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from rag_opensearch.generation.citations import cite_sentence, cited_hit, shares_a_word
from rag_opensearch.generation.mixture import Candidate, Mixture, likeliest, merged
from rag_opensearch.models.batching import Steps
from rag_opensearch.retrieval.ranking import RELEVANCE_FLOOR
from rag_opensearch.settings import Decoding
from rag_opensearch.text import contains, keywords, sentence_spans
from rag_opensearch.types import Alternative, Answer, Citation, Hit, Retrieved, Sentence, Span

OMISSION: Final = "[…]"
_MAX_ALTERNATIVES: Final = 5
# A passage stands behind an alternative only if the generator took it from there.
_MIN_SOURCE_POSTERIOR: Final = 0.25
_MIN_RIVAL_PRIOR: Final = 0.1
_MAX_SENTENCES: Final = 3
_MAX_RELATED: Final = 3
_WORTH_READING: Final = -10.0
_REFERS_BACK: Final = re.compile(
    r"(It|Its|He|His|She|Her|They|Their|This|These|Such|However|But)\b"
)


def phrase(mixture: Mixture, candidates: list[Candidate], decoding: Decoding) -> Steps[Answer]:
    """A few words, with their quotes if there are any, and what other passages answer."""
    while True:
        winner, *others = candidates
        text, passages = mixture.text(winner), mixture.weighed(winner)
        citations = mixture.cite(winner, passages)
        # An unread passage cannot have changed the answer, but it may be the one that says it.
        saying = (
            number
            for number, each in enumerate(passages, 1)
            if each.posterior is None and mixture.cite(winner, [replace(each, posterior=1.0)])
        )
        if citations or (count := next(saying, None)) is None:
            break
        read_all = replace(decoding, prior_mass=1, stop_early=False)
        candidates = yield from mixture.decode(read_all, count)

    if decoding.calibrated and (citations or not decoding.abstain):
        # An unread passage may contradict the answer, which the asker should know.
        rivals = yield from mixture.own_answers(
            index
            for index, each in enumerate(passages)
            if each.posterior is None
            and each.prior >= _MIN_RIVAL_PRIOR
            and not contains(each.hit.text, text)
        )
        others = merged([winner, *others, *rivals], mixture.text)[1:]
    own = cited_hit(passages, citations) if passages else None
    others = [each for each in likeliest(others) if mixture.text(each)][:_MAX_ALTERNATIVES]
    return Answer(
        text=text,
        abstained=False,
        reason=None,
        confidence=winner.probability,
        citations=citations,
        alternatives=[_alternative(mixture, each, text, own) for each in others],
        passages=passages,
        spans=mixture.spans(winner),
        probability=winner.probability,
        form="phrase",
    )


def sentences(mixture: Mixture, winner: Candidate, decoding: Decoding) -> Answer:
    """The generator's own sentences. One without a quote is left out, unless `abstain` is off."""
    draft, passages = mixture.text(winner), mixture.weighed(winner)
    spans = sentence_spans(draft)
    if not mixture.conditionals[0].is_whole(winner.reply):
        spans = spans[:-1] or spans
    text, usable, drafted = "", mixture.usable(passages), mixture.spans(winner)
    citations: list[Citation] = []
    kept: list[Sentence] = []
    sources: list[Span] = []
    for start, end in spans:
        said = draft[start:end]
        quotes = cite_sentence(mixture.retrieved.question, said, usable)
        if contains(text, said) or (decoding.abstain and not quotes):
            continue
        citations += [quote for quote in quotes if quote not in citations]
        text = f"{text} {said}".lstrip()
        at = len(text) - len(said)
        kept.append(Sentence(at, len(text), [citations.index(quote) for quote in quotes]))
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
        sentences=kept,
        form="sentences",
    )


def excerpt(question: str, answer: Answer) -> Answer:
    """The passages' own sentences around a short answer, for a generator that writes none.

    Made to go on, Flan-T5 garbles its source. So it finds the answer, and the source says it.
    """
    if not answer.citations:
        return answer
    first = answer.citations[0]
    # Where one quote has the whole answer, the others only say it again.
    needed = [first] if contains(first.quote, answer.text or "") else answer.citations
    hit = cited_hit(answer.passages, answer.citations)
    run = [each.citation(first.posterior) for each in _with_neighbours(question, hit, first)]
    others = [
        each
        for each in needed
        if not run[0].start <= each.start < run[-1].end or not hit.holds(each)
    ]
    text, kept = "", []
    for number, quote in enumerate(quotes := run + others):
        said = " ".join(quote.quote.split())
        # Without the mark, a "he" from elsewhere would seem to follow on.
        text = f"{text} {said}".lstrip() if number < len(run) else f"{text} {OMISSION} {said}"
        kept.append(Sentence(len(text) - len(said), len(text), [number]))
    return replace(answer, text=text, citations=quotes, sentences=kept, spans=[], form="sentences")


def related(found: Retrieved, answer: Answer) -> list[Hit]:
    """The best passages that the answer does not quote, if they are near enough to the question."""
    floor = _WORTH_READING if answer.abstained else RELEVANCE_FLOOR
    return [
        hit
        for hit in found.hits
        if not any(map(hit.holds, answer.citations))
        and (shares_a_word(found.question, hit) if found.relevant is None else hit.score >= floor)
    ][:_MAX_RELATED]


def _with_neighbours(question: str, hit: Hit, quote: Citation) -> list[Hit]:
    """The quote with its neighbours: what its "it" means, what goes on from it, or is on topic."""
    parts = [hit.part(start, end) for start, end in sentence_spans(hit.text)]
    quoted = [n for n, each in enumerate(parts) if quote.start <= each.start < quote.end]
    first, last, asked = quoted[0], quoted[-1], set(keywords(question))
    refers_back = [bool(_REFERS_BACK.match(each.text)) for each in parts]
    topical = [_on_topic(asked, each.text) for each in parts]
    while last - first + 1 < _MAX_SENTENCES:
        goes_on = last + 1 < len(parts) and (refers_back[last + 1] or topical[last + 1])
        if first and (refers_back[first] or (topical[first - 1] and not goes_on)):
            first -= 1
        elif goes_on:
            last += 1
        else:
            break
    return parts[first : last + 1]


def _on_topic(asked: set[str], sentence: str) -> bool:
    return 2 * len(asked.intersection(keywords(sentence))) >= len(asked) > 0


def _alternative(mixture: Mixture, other: Candidate, answer: str, own: Hit | None) -> Alternative:
    """Neither a longer form of the answer nor a second guess from its passage disagrees."""
    text = mixture.text(other)
    behind = [
        each
        for each in mixture.weighed(other)
        if each.hit is not own and (each.posterior or 0.0) >= _MIN_SOURCE_POSTERIOR
    ]
    if contains(answer, text) or contains(text, answer):
        behind = []
    return Alternative(text, other.probability, mixture.cite(other, behind))


def _moved(spans: Sequence[Span], start: int, end: int, to: int) -> list[Span]:
    """The spans' parts within the draft's `start:end`, once that stands at `to`."""
    return [
        replace(
            each, start=max(each.start, start) - start + to, end=min(each.end, end) - start + to
        )
        for each in spans
        if each.start < end and start < each.end
    ]
