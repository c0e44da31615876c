"""Finds the sentences that support an answer.

A posterior says which passage the generator used, not that the passage says so. A citation
therefore needs the answer's own words in the quoted sentence.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Final

from rag_opensearch.text import contains, is_negated, keywords, names_in, sentence_spans, words
from rag_opensearch.types import UNKNOWN_TEXT, Citation, Hit

_MAX_CITATIONS: Final = 3
# A further passage is cited only if the generator made real use of it.
_MIN_POSTERIOR: Final = 0.05
_MAX_UNKNOWN: Final = 8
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
    asked = set(keywords(question))
    by_passage = [
        sorted(_sentences(*passage), key=lambda quote: -len(asked & set(keywords(quote.text))))
        for passage in sorted(passages, key=lambda passage: -passage[1])
    ]
    if (verdict := _VERDICTS.get(" ".join(words(answer)))) is not None:
        nearest = [quote for quotes in by_passage[:1] for quote in quotes[:1]]
        found = [quote for quote in nearest if _bears_out(quote, question, verdict)]
    else:
        found = _verbatim(answer, by_passage)[:_MAX_CITATIONS] or _reworded(answer, by_passage)
    return [quote.citation() for quote in found]


def shares_a_word(question: str, hit: Hit) -> bool:
    return not set(keywords(question)).isdisjoint(keywords(f"{hit.context} {hit.text}"))


def respelled(answer: str, hits: Sequence[Hit]) -> str:
    """Take from a passage the characters that the generator's vocabulary cannot spell."""
    parts = [part.strip() for part in answer.split(UNKNOWN_TEXT)]
    if not 1 < len(parts) <= _MAX_UNKNOWN or not any(parts):
        return answer
    gap = r"\s?[^\s,.;:()]{1,4}?\s?"
    pattern = re.compile(rf"(?<!\w){gap.join(map(re.escape, parts))}(?!\w)", re.IGNORECASE)
    found = next(filter(None, (pattern.search(hit.text) for hit in hits)), None)
    return found[0].strip() if found else answer


def _sentences(hit: Hit, posterior: float) -> list[_Quote]:
    return [_Quote(hit, posterior, start, end) for start, end in sentence_spans(hit.text)]


def _bears_out(quote: _Quote, question: str, verdict: bool) -> bool:
    """No passage says "yes" or "no", so the sentence is compared with the question instead."""
    asked = set(keywords(question))
    missing = asked - set(quote.keywords)
    if len(missing) * 2 > len(asked) or not asked:
        return False
    same_polarity = is_negated(quote.text) == is_negated(question)
    if not verdict:
        return bool(missing) or not same_polarity
    names = names_in(question)
    return same_polarity and all(word.isalpha() and word not in names for word in missing)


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
    remaining = iter(held)
    neighbours = set(pairwise(held))
    return (
        all(word in remaining for word in wanted)
        # A number keeps its unit: "20 weeks after three days" does not give "20 days".
        and all(pair in neighbours for pair in pairwise(wanted) if pair[0][-1].isdigit())
        and (len(wanted) == 1 or is_negated(item) == is_negated(quote.text))
    )
