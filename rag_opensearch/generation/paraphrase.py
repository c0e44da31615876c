"""Finds the quotes that bear out a whole sentence, which may be in other words."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Final

from rag_opensearch.generation.evidence import cite
from rag_opensearch.sentences import sentence_spans
from rag_opensearch.types import Citation, Hit
from rag_opensearch.words import is_negated, keywords, names_in

# Of the sentence's words that the question did not supply, the quote must have this share.
_MIN_SHARED: Final = 0.85
# Fewer words than this are an answer, not a statement, and are checked as one.
_MIN_KEYWORDS: Final = 4


def cite_sentence(
    question: str, said: str, passages: Sequence[tuple[Hit, float]]
) -> list[Citation]:
    """One quote of one or two sentences, or none."""
    if len(keywords(said)) < _MIN_KEYWORDS:
        return cite(question, said, passages)[:1]
    for width in (1, 2):
        scored = [
            (_shared(question, said, quote), posterior, quote)
            for hit, posterior in passages
            for quote in _windows(hit, width)
        ]
        share, posterior, quote = max(scored, key=lambda each: each[:2], default=(0, 0, None))
        if quote and share >= _MIN_SHARED:
            return [quote.citation(posterior)]
    return []


def _windows(hit: Hit, width: int) -> list[Hit]:
    spans = sentence_spans(hit.text)
    return [hit.part(a[0], b[1]) for a, b in zip(spans, spans[width - 1 :], strict=False)]


def _shared(question: str, said: str, quote: Hit) -> float:
    """0 if the two differ in a number, its unit, a name or a negation, or a word is swapped."""
    wanted, held = keywords(said), keywords(f"{quote.context} {quote.text}")
    own, known = set(wanted), set(held)
    strict = {word for word in own if word[-1].isdigit()} | names_in(said)
    if (
        not strict <= known
        or 2 * len(own & known) <= len(own)
        or is_negated(said) != is_negated(quote.text)
        or not _keeps_units(wanted, held)
        or _swaps_a_word(wanted, held)
    ):
        return 0.0
    # The question's own words neither prove the sentence nor count against it.
    claimed = own - set(keywords(question)) or own
    return len(claimed & known) / len(claimed)


def _keeps_units(wanted: list[str], held: list[str]) -> bool:
    """After a number comes what does in the quote, or a word of it that no number there has."""
    pairs = set(pairwise(held))
    free = set(held) - {after for number, after in pairs if number[-1].isdigit()}
    return all(
        (number, after) in pairs or after in free
        for number, after in pairwise(wanted)
        if number[-1].isdigit()
    )


def _swaps_a_word(wanted: list[str], held: list[str]) -> bool:
    """A new word in the very place of another may be its opposite."""
    gaps = set(zip(held, held[2:], strict=False))
    triples = zip(wanted, wanted[1:], wanted[2:], strict=False)
    return any(word not in held and (before, after) in gaps for before, word, after in triples)
