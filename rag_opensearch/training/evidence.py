"""Which of a claim's candidates may explain its label."""

import numpy as np

from rag_opensearch.generation.claims import worth_reading
from rag_opensearch.models.reranker import Reranker
from rag_opensearch.retrieval.prior import rank_prior
from rag_opensearch.retrieval.reranking import Reranking
from rag_opensearch.retrieval.retriever import RERANK_MARGIN
from rag_opensearch.types import Hit


def evidence_among(hits: list[Hit], claim: str, k: int, reranker: Reranker | None) -> list[int]:
    """Those that `verify` would read.

    A passage on any other subject reads as a contradiction. If it could explain "refutes", the
    encoder would learn to find such passages, and the generator to guess from the claim alone.
    """
    best, log_prior = hits[:k], rank_prior(len(hits[:k]))
    if reranker is not None:
        judged = Reranking(reranker, claim, {}).judged(hits[: k + RERANK_MARGIN], k)
        best, log_prior = judged.hits, judged.log_prior
    read = worth_reading(claim, best, np.exp(log_prior), reranked=reranker is not None)
    chosen = {(best[z].doc_id, best[z].end) for z in read}
    return [n for n, hit in enumerate(hits) if (hit.doc_id, hit.end) in chosen]
