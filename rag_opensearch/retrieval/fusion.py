"""Reciprocal rank fusion (Cormack, Clarke and Büttcher 2009)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from rag_opensearch.types import Hit

# The customary 60 suits long lists. In short ones it lets anything that both searches found
# bury the other's best hit, such as BM25's exact match of a part number.
_RANK_CONSTANT: Final = 2


def fuse(*rankings: Sequence[Hit]) -> list[Hit]:
    """Score each passage by the sum of 1 / (2 + rank). A tie goes to the earlier ranking."""
    fused: dict[tuple[str, int], Hit] = {}
    for ranking in rankings:
        for rank, hit in enumerate(ranking, start=1):
            key = (hit.doc_id, hit.start)
            so_far = fused[key].score if key in fused else 0.0
            fused[key] = replace(hit, score=so_far + 1 / (_RANK_CONSTANT + rank))
    return sorted(fused.values(), key=lambda hit: -hit.score)
