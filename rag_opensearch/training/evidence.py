"""Which of a claim's candidates may explain its label."""

import numpy as np

from rag_opensearch.generation.claims import worth_reading
from rag_opensearch.models.reranker import Reranker
from rag_opensearch.retrieval.retriever import RERANK_MARGIN, rank_hits
from rag_opensearch.types import Hit


def evidence_among(hits: list[Hit], claim: str, k: int, reranker: Reranker | None) -> list[int]:
    """Those that `verify` would read.

    A passage on any other subject reads as a contradiction. If it could explain "refutes", the
    encoder would learn to find such passages, and the generator to guess from the claim alone.
    """
    best = rank_hits(claim, hits[: k + RERANK_MARGIN], k, reranker, {})
    read = worth_reading(claim, best.hits, np.exp(best.log_prior), reranked=reranker is not None)
    chosen = {(best.hits[z].doc_id, best.hits[z].end) for z in read}
    return [n for n, hit in enumerate(hits) if (hit.doc_id, hit.end) in chosen]
