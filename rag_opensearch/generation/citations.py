"""Finds the quotes that support an answer.

A posterior says which passage the generator used, not that the passage says so. A citation
therefore needs the answer's own words in the quoted sentence. Words cannot tell a synonym from an
opposite, so a phrase may only shorten its quote. `support.py` checks whole sentences.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Final

from rag_opensearch.text import contains, is_negated, keywords, sentence_spans, words
from rag_opensearch.types import Citation, Hit, WeighedPassage

_MAX_CITATIONS: Final = 3
# A further passage is cited only if the generator made real use of it.
_MIN_POSTERIOR: Final = 0.05
_VERDICTS: Final = {"yes": True, "true": True, "no": False, "false": False}
# The comma of "March 5, 2020" separates nothing.
_LIST_SEPARATOR: Final = re.compile(r",\s(?!\d)|[;.]\s|\band\b")


@dataclass(frozen=True)
class _Quote:
    hit: Hit
    posterior: float
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.hit.text[self.start : self.end]

    @property
    def keywords(self) -> list[str]:
        """With the title's, as a sentence often leaves its subject to the title."""
        return keywords(f"{self.hit.context} {self.text}")

    def citation(self) -> Citation:
        return self.hit.part(self.start, self.end).citation(self.posterior)


def cite(question: str, answer: str, passages: Sequence[tuple[Hit, float]]) -> list[Citation]:
    """Quotes for the answer from (passage, posterior) pairs, best first, or none."""
    if as_verdict(answer) is not None:  # No words bear it out. `statements.cite_verdict` may.
        return []
    asked = set(keywords(question))
    by_passage = [
        sorted(_sentences(*passage), key=lambda quote: -len(asked & set(keywords(quote.text))))
        for passage in sorted(passages, key=lambda passage: -passage[1])
    ]
    found = _verbatim(answer, by_passage)[:_MAX_CITATIONS] or _reworded(answer, by_passage)
    return [quote.citation() for quote in found]


def as_verdict(answer: str) -> bool | None:
    """None unless it is a bare yes or no."""
    return _VERDICTS.get(" ".join(words(answer)))


def cited_hit(passages: Sequence[WeighedPassage], citations: Sequence[Citation]) -> Hit:
    """The passage of the first quote, or else the one that the generator used most."""
    quoted = [each for quote in citations[:1] for each in passages if each.hit.holds(quote)]
    return max(quoted or passages, key=lambda each: each.posterior or 0.0).hit


def shares_a_word(question: str, hit: Hit) -> bool:
    return not set(keywords(question)).isdisjoint(keywords(f"{hit.context} {hit.text}"))


def _sentences(hit: Hit, posterior: float) -> list[_Quote]:
    return [_Quote(hit, posterior, start, end) for start, end in sentence_spans(hit.text)]


def _verbatim(answer: str, by_passage: list[list[_Quote]]) -> list[_Quote]:
    """From each passage, the sentence nearest to the question that has the whole answer."""
    found: list[_Quote] = []
    for quotes in filter(None, by_passage):
        if quotes[0].posterior >= _MIN_POSTERIOR or not found:
            found += _holding(answer, quotes)[:1]
    return found


def _holding(answer: str, quotes: list[_Quote]) -> list[_Quote]:
    if single := [quote for quote in quotes if contains(quote.text, answer)]:
        return single
    # An initial or an abbreviation inside the answer can pass for the end of a sentence.
    in_order = sorted(quotes, key=lambda quote: quote.start)
    pairs = [replace(first, end=second.end) for first, second in pairwise(in_order)]
    return [quote for quote in pairs if contains(quote.text, answer)]


def _reworded(answer: str, by_passage: list[list[_Quote]]) -> list[_Quote]:
    """A sentence for each item of the answer. No item is pieced together from several."""
    chosen: list[_Quote] = []
    for item in filter(keywords, _LIST_SEPARATOR.split(answer)):
        supporting = [quote for quotes in by_passage for quote in quotes if _shortens(item, quote)]
        if not supporting:
            return []
        if not any(quote in chosen for quote in supporting):
            chosen.append(supporting[0])
    return chosen


def _shortens(item: str, quote: _Quote) -> bool:
    """Whether the item is the sentence with words left out, and none that changes its meaning."""
    wanted, held = keywords(item), quote.keywords
    same_polarity = len(wanted) == 1 or is_negated(item) == is_negated(quote.text)
    return same_polarity and _abridges(wanted, held)


def _abridges(wanted: list[str], held: list[str]) -> bool:
    """The words keep their order, and each number its unit: 26 weeks in 3 years is not 26 years."""
    remaining, neighbours = iter(held), set(pairwise(held))
    return all(word in remaining for word in wanted) and all(
        pair in neighbours for pair in pairwise(wanted) if pair[0][-1].isdigit()
    )
