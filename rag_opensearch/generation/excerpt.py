"""A sentence-length answer in the passages' own words, for a generator that writes only a few.

Made to go on, Flan-T5 garbles its source. So it finds the answer, and the source says it.
"""

import re
from dataclasses import replace
from typing import Final

from rag_opensearch.generation.signals import cited_hit
from rag_opensearch.text import contains, keywords, sentence_spans
from rag_opensearch.types import Answer, Citation, Hit, Sentence

OMISSION: Final = "[…]"
_MAX_SENTENCES: Final = 3
_LEANING: Final = re.compile(r"(It|Its|He|His|She|Her|They|Their|This|These|Such|However|But)\b")


def excerpted(question: str, answer: Answer) -> Answer:
    """The sentences that hold the short answer, and those around the first."""
    if not answer.citations:
        return answer
    first = answer.citations[0]
    # Where one quote has the whole answer, the others only say it again.
    needed = [first] if contains(first.quote, answer.text or "") else answer.citations
    hit = cited_hit(answer.passages, answer.citations)
    run = [each.citation(first.posterior) for each in _run(question, hit, first)]
    others = [
        each
        for each in needed
        if not run[0].start <= each.start < run[-1].end or not hit.holds(each)
    ]
    text, sentences = "", []
    for number, quote in enumerate(quotes := run + others):
        said = " ".join(quote.quote.split())
        # Without the mark, a "he" from elsewhere would seem to follow on.
        text = f"{text} {said}".lstrip() if number < len(run) else f"{text} {OMISSION} {said}"
        sentences.append(Sentence(len(text) - len(said), len(text), [number]))
    return replace(answer, text=text, citations=quotes, sentences=sentences, spans=[])


def _run(question: str, hit: Hit, quote: Citation) -> list[Hit]:
    """The quote with its neighbours: what its "it" means, what goes on from it, or is on topic."""
    sentences = [hit.part(start, end) for start, end in sentence_spans(hit.text)]
    quoted = [n for n, each in enumerate(sentences) if quote.start <= each.start < quote.end]
    first, last, asked = quoted[0], quoted[-1], set(keywords(question))
    leaning = [bool(_LEANING.match(each.text)) for each in sentences]
    topical = [_on_topic(asked, each.text) for each in sentences]
    while last - first + 1 < _MAX_SENTENCES:
        goes_on = last + 1 < len(sentences) and (leaning[last + 1] or topical[last + 1])
        if first and (leaning[first] or (topical[first - 1] and not goes_on)):
            first -= 1
        elif goes_on:
            last += 1
        else:
            break
    return sentences[first : last + 1]


def _on_topic(asked: set[str], sentence: str) -> bool:
    return 2 * len(asked.intersection(keywords(sentence))) >= len(asked) > 0
