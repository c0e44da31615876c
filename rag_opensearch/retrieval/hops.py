"""The option `second_hop`: after a refusal, a search that follows the best passage's names."""

from dataclasses import replace
from typing import Final

from rag_opensearch.retrieval import ranking
from rag_opensearch.retrieval.retriever import Retriever
from rag_opensearch.settings import MAX_K, MAX_QUESTION_LENGTH
from rag_opensearch.text import keywords, names_in, numbers
from rag_opensearch.tracing import Timings
from rag_opensearch.types import Hit, Request, Retrieved

_MAX_BRIDGE_CHARACTERS: Final = 400


def hop(retriever: Retriever, request: Request, first: Retrieved) -> Retrieved:
    """Other passages than the first search's best, found with its best sentence's words too.

    That sentence changes only the words that are searched for, never the asker or the filter.
    """
    timings: Timings = {}
    bridge = _bridge(first)
    if bridge is None or not (added := _leads(request.question, bridge)):
        return Retrieved(request.question, [], [])
    words = f"{request.question} {bridge.text}"[:MAX_QUESTION_LENGTH]
    wider = replace(request, question=words, k=min(request.k + 1, MAX_K))
    source = first.hits[0]
    found = retriever.candidates(wider, timings)
    hits = [
        hit
        for hit in found.hits
        if (hit.document, hit.end) != (source.document, source.end)
        and not added.isdisjoint(keywords(f"{hit.context} {hit.text}"))
    ]
    found = replace(found, hits=hits)
    return replace(retriever.weighed(request, found, timings, bridge), bridge=bridge)


def _bridge(first: Retrieved) -> Hit | None:
    """The best passage's sentence that shares most with the question, if any shares a word."""
    if first.hits and (span := ranking.nearest_sentence(first.question, first.hits[0].text)):
        return first.hits[0].part(span[0], min(span[1], span[0] + _MAX_BRIDGE_CHARACTERS))
    return None


def _leads(question: str, bridge: Hit) -> set[str]:
    """The names and numbers that the bridge adds. A passage with none of them does not follow."""
    return (names_in(f"- {bridge.text}") | numbers(bridge.text)) - set(keywords(question))
