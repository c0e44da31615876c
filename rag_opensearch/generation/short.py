"""An answer of a few words, with its quotes and the answers that other passages give."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from rag_opensearch.generation.merging import merged
from rag_opensearch.generation.reading import Reading, likeliest
from rag_opensearch.generation.rivals import dissenting, rivals
from rag_opensearch.generation.signals import cited_hit
from rag_opensearch.generation.sources import Candidate
from rag_opensearch.generation.spans import token_spans
from rag_opensearch.generation.steps import Steps
from rag_opensearch.settings import Decoding
from rag_opensearch.text import contains
from rag_opensearch.types import Alternative, Answer, Citation, Hit, WeighedPassage

_MAX_ALTERNATIVES: Final = 5
# A passage stands behind an alternative only if the generator took it from there.
_MIN_SOURCE_POSTERIOR: Final = 0.25


def short_answer(reading: Reading, decoding: Decoding) -> Steps[Answer]:
    """Its confidence is still the marginal probability, and it may have no citation."""
    (winner, *others), citations = yield from _cited(reading, decoding)
    text, passages = reading.spell(winner.tokens), reading.weighed(winner)
    if decoding.calibrated and (citations or not decoding.abstain):
        unheard = yield from rivals(reading.sources, dissenting(passages, text))
        others = merged([winner, *others, *unheard], reading.spell)[1:]
    own = cited_hit(passages, citations) if passages else None
    spelt = [each for each in likeliest(others) if reading.spell(each.tokens)]
    return Answer(
        text=text,
        abstained=False,
        reason=None,
        confidence=winner.probability,
        citations=citations,
        alternatives=[_alternative(reading, each, text, own) for each in spelt[:_MAX_ALTERNATIVES]],
        passages=passages,
        spans=token_spans(text, winner, reading.generator.text),
        probability=winner.probability,
    )


def share_of_what_is_said(answer: Answer) -> float:
    """Where passages disagree, an answer is no surer than this."""
    against = math.fsum(each.probability for each in answer.alternatives if each.citations)
    return answer.probability / (answer.probability + against) if against else 1.0


def _cited(reading: Reading, decoding: Decoding) -> Steps[tuple[list[Candidate], list[Citation]]]:
    count = None
    while True:
        candidates = yield from reading.decode(decoding, count)
        tokens, passages = candidates[0].tokens, reading.weighed(candidates[0])
        citations = reading.support(tokens, passages)
        # An unread passage cannot have changed the answer, but it may be the one that says it.
        saying = (
            number
            for number, each in enumerate(passages, 1)
            if each.posterior is None and reading.support(tokens, [replace(each, posterior=1.0)])
        )
        if citations or (count := next(saying, None)) is None:
            return candidates, citations
        decoding = replace(decoding, prior_mass=1, stop_early=False)


def _alternative(reading: Reading, other: Candidate, answer: str, own: Hit | None) -> Alternative:
    """Neither a longer form of the answer nor a second guess from its passage disagrees."""
    text = reading.spell(other.tokens)
    behind: Sequence[WeighedPassage] = [
        each
        for each in reading.weighed(other)
        if each.hit is not own and (each.posterior or 0.0) >= _MIN_SOURCE_POSTERIOR
    ]
    if contains(answer, text) or contains(text, answer):
        behind = []
    return Alternative(text, other.probability, reading.support(other.tokens, behind))
