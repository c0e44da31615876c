"""A sentence-length answer in the passages' own words, for a generator that writes only a few.

Made to go on, Flan-T5 garbles its source. So it finds the answer, and the source says it.
"""

import re
from dataclasses import replace
from typing import Final

from rag_opensearch.generation.signals import cited_hit
from rag_opensearch.sentences import sentence_spans
from rag_opensearch.types import Answer, Citation, Hit, Sentence
from rag_opensearch.words import contains, keywords

_MAX_SENTENCES: Final = 3
_LEANING: Final = re.compile(r"(It|Its|He|His|She|Her|They|Their|This|These|Such|However|But)\b")


def excerpted(question: str, answer: Answer) -> Answer:
    """The sentences that hold the short answer, and the nearest to the question around them."""
    if not answer.citations:
        return answer
    first = answer.citations[0]
    # Where one quote has the whole answer, the others only say it again.
    needed = [first] if contains(first.quote, answer.text or "") else answer.citations
    hit = cited_hit(answer.passages, answer.citations)
    own = [each for each in needed if hit.holds(each)]
    around = [each.citation(first.posterior) for each in _around(question, hit, own)]
    quotes = sorted(own + around[: max(_MAX_SENTENCES - len(needed), 0)], key=lambda q: q.start)
    quotes += [each for each in needed if each not in own]
    text, sentences = "", []
    for number, quote in enumerate(quotes):
        said = " ".join(quote.quote.split())
        text = f"{text} {said}".lstrip()
        sentences.append(Sentence(len(text) - len(said), len(text), [number]))
    return replace(answer, text=text, citations=quotes, sentences=sentences, spans=[])


def _around(question: str, hit: Hit, quotes: list[Citation]) -> list[Hit]:
    """Best first: what a quote's opening word refers to, what refers to it, what is on topic."""
    sentences = [hit.part(start, end) for start, end in sentence_spans(hit.text)]
    quoted = {
        number
        for number, each in enumerate(sentences)
        if any(quote.start <= each.start < quote.end for quote in quotes)
    }
    leaning = {number for number, each in enumerate(sentences) if _LEANING.match(each.text)}
    asked = set(keywords(question))
    claims = {
        number: (
            number + 1 in quoted & leaning,
            number in leaning and number - 1 in quoted,
            # Away from its neighbour, an "it" would seem to mean something else.
            0 if number in leaning else _on_topic(asked, each.text),
        )
        for number, each in enumerate(sentences)
        if number not in quoted
    }
    ranked = sorted(claims, key=claims.__getitem__, reverse=True)
    return [sentences[number] for number in ranked if any(claims[number])]


def _on_topic(asked: set[str], sentence: str) -> int:
    """How many of the question's words it has, if that is at least half of them."""
    shared = len(asked.intersection(keywords(sentence)))
    return shared if 2 * shared >= len(asked) else 0
