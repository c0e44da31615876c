"""Dense hits of a source's own vectors, each of which stands for more than one passage."""

from dataclasses import replace
from typing import Final

from rag_opensearch.store import Store
from rag_opensearch.store.search import Found
from rag_opensearch.types import Hit, Request

_PASSAGES: Final = 100


def with_best_passages(store: Store, request: Request, found: Found) -> Found:
    """The vector has found a document. Put first the passage in it that its words find."""
    best = {hit.doc_id: hit for hit in reversed(found.lexical)}
    if rest := sorted({hit.doc_id for hit in found.dense} - best.keys()):
        within = {"bool": {"filter": [{"ids": {"values": rest}}, *filter(None, [request.filter])]}}
        more = store.search(
            request.asker,
            encoder=None,
            vector=None,
            text=request.question,
            k=_PASSAGES,
            filter=within,
        )
        best |= {hit.doc_id: hit for hit in reversed(more.lexical)}
    dense: dict[tuple[str, int], Hit] = {}
    for hit in found.dense:
        for each in (best.get(hit.doc_id, hit), hit):
            dense.setdefault((each.doc_id, each.start), replace(each, score=hit.score))
    return replace(found, dense=[*dense.values()][: len(found.dense)])
