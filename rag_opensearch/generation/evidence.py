"""Finds the sentences that support an answer.

A posterior says which passage the generator used, not that the passage says so. A citation
therefore needs the answer's own words in the quoted sentence.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Final

from rag_opensearch.sentences import sentence_spans
from rag_opensearch.types import UNKNOWN_TEXT, Citation, Hit

_MAX_CITATIONS: Final = 3
# A further passage is cited only if the generator made real use of it.
_MIN_POSTERIOR: Final = 0.05
_FUNCTION_WORDS: Final = re.compile(
    "an?|and|are|as|at|be|by|did|do|does|for|from|how|i|in|is|it|many|much|my|of|on|or|s|the|to|"
    "was|we|were|what|when|where|which|who|why|with"
)
_ENDING: Final = re.compile(r"(?<=\w{3})(ing|ed|es|e|s)$")
_LIST_SEPARATOR: Final = re.compile(r"[,;.]\s|\band\b")
# A number stays whole, so "5" is not found in "2.5". Scripts without spaces go by character.
_WORD: Final = re.compile(
    r"\d+(?:[.,]\d+)*|[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\d_\u0e00-\u0e7f\u3040-\u9fff]+"
)


@dataclass(frozen=True)
class _Quote:
    hit: Hit
    posterior: float
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.hit.text[self.start : self.end]

    def citation(self) -> Citation:
        hit = self.hit
        start, end = hit.start + self.start, hit.start + self.end
        return Citation(hit.doc_id, hit.revision, hit.title, self.text, start, end, self.posterior)


def cite(question: str, answer: str, passages: Sequence[tuple[Hit, float]]) -> list[Citation]:
    """Quotes for the answer from (passage, posterior) pairs, best first, or none."""
    asked = _keywords(question)
    by_passage = [
        sorted(_sentences(hit, posterior), key=lambda quote: -len(asked & _keywords(quote.text)))
        for hit, posterior in sorted(passages, key=lambda passage: -passage[1])
    ]
    if words(answer) in (["yes"], ["no"]):
        # No passage has to say the word. The one that was used must at least be on the subject.
        quotes = [quote for quote in by_passage[0][:1] if asked & _keywords(quote.text)]
    else:
        quotes = _verbatim(answer, by_passage)[:_MAX_CITATIONS] or _reworded(answer, by_passage)
    return [quote.citation() for quote in quotes]


def respelled(answer: str, hits: Sequence[Hit]) -> str:
    """Take from a passage the characters that the generator's vocabulary cannot spell."""
    parts = [part.strip() for part in answer.split(UNKNOWN_TEXT)]
    if len(parts) == 1 or len(parts) > 8 or not any(parts):
        return answer
    gap = r"\s?[^\s,.;:()]{1,4}?\s?"
    pattern = re.compile(rf"(?<!\w){gap.join(map(re.escape, parts))}(?!\w)", re.IGNORECASE)
    found = next(filter(None, (pattern.search(hit.text) for hit in hits)), None)
    return found[0].strip() if found else answer


def words(text: str) -> list[str]:
    """The text's words and numbers, without case, accents or thousands separators."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return _WORD.findall(re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", plain))


def _keywords(text: str) -> set[str]:
    return {_ENDING.sub("", word) for word in words(text) if not _FUNCTION_WORDS.fullmatch(word)}


def _contains(text: str, answer: str) -> bool:
    wanted = words(answer)
    return bool(wanted) and f" {' '.join(wanted)} " in f" {' '.join(words(text))} "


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
    if single := [quote for quote in quotes if _contains(quote.text, answer)]:
        return single
    # An initial or an abbreviation inside the answer can pass for the end of a sentence.
    in_order = sorted(quotes, key=lambda quote: quote.start)
    pairs = [_Quote(a.hit, a.posterior, a.start, b.end) for a, b in pairwise(in_order)]
    return [quote for quote in pairs if _contains(quote.text, answer)]


def _reworded(answer: str, by_passage: list[list[_Quote]]) -> list[_Quote]:
    """For each item of the answer, a sentence that with its title has all the item's words.

    An item is never pieced together: "20 weeks" and "three days" do not support "20 days".
    """
    held = [
        (quote, _keywords(f"{quote.hit.title} {quote.text}"))
        for quotes in by_passage
        for quote in quotes
    ]
    chosen: list[_Quote] = []
    for wanted in filter(None, map(_keywords, _LIST_SEPARATOR.split(answer))):
        supporting = [quote for quote, has in held if wanted <= has]
        if not supporting:
            return []
        if not any(quote in chosen for quote in supporting):
            chosen.append(supporting[0])
    return chosen
