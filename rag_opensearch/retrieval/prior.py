"""The prior p(z|x): a softmax over the visible passages, with a temperature for each source."""

from typing import Final

import numpy as np

from rag_opensearch.softmax import log_softmax

RERANKER_TEMPERATURE: Final = 1.0
# Cosines lie so close together that their plain softmax is nearly flat.
COSINE_TEMPERATURE: Final = 0.02
# The paper's prior.
INNER_PRODUCT_TEMPERATURE: Final = 1.0
# A question whose best reranker logit is below this has no relevant passage.
RELEVANCE_FLOOR: Final = -2.0


def rank_prior(count: int) -> list[float]:
    """log p(z|x) in proportion to 1 / rank², for rankings whose scores say nothing more.

    BM25's own scores are never used: hidden documents move them.
    """
    return log_softmax([-2 * float(np.log(rank)) for rank in range(1, count + 1)], 1.0)
