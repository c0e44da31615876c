"""A second search, for a question whose first passages only point to the answer."""

from typing import Final

from rag_opensearch.retrieval.shortlist import bm25
from rag_opensearch.sentences import sentence_spans
from rag_opensearch.types import Hit, Retrieved
from rag_opensearch.words import keywords, names_in, numbers

_MAX_BRIDGE_CHARACTERS: Final = 400


def bridge_of(first: Retrieved) -> Hit | None:
    """The best passage's sentence that shares most with the question, if any shares a word."""
    for hit in first.hits[:1]:
        spans = sentence_spans(hit.text)
        scores = bm25(keywords(first.question), [keywords(hit.text[a:b]) for a, b in spans])
        if any(scores):
            start, end = spans[scores.index(max(scores))]
            return hit.part(start, min(end, start + _MAX_BRIDGE_CHARACTERS))
    return None


def leads(question: str, bridge: Hit) -> set[str]:
    """The names and numbers that the bridge adds. A passage with none of them does not follow."""
    return (names_in(f"- {bridge.text}") | numbers(bridge.text)) - set(keywords(question))
