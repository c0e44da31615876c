"""How much a trained encoder's prior counts beside the reranker's."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from rag_opensearch.evaluation.fitting import TEMPERATURES, prior_likelihood
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.models.reranker import Reranker
from rag_opensearch.retrieval.prior import lifts
from rag_opensearch.training.candidates import Candidates
from rag_opensearch.training.examples import holds

USUAL_WEIGHT: Final = 0.5
WEIGHTS: Final = (USUAL_WEIGHT, 0.25, 1.0, 0.0, 2.0, 4.0)
# Another weight must make the right passages this much likelier, in nats over all questions.
_EVIDENCE: Final = 1.0
_RERANKED: Final = 8


def best_weight(
    cases: Sequence[tuple[Question, Candidates]], reranker: Reranker | None, temperature: float
) -> float:
    """The one under which the served prior falls most on the passages that hold the answer."""
    if reranker is None:
        return USUAL_WEIGHT
    rows = []
    for question, found in cases:
        hits, lifted = found.hits[:_RERANKED], lifts(found.dense, 1 / temperature)
        if any(holding := [holds(hit, question) for hit in hits]):
            logits = reranker.score(question.text, [(hit.context, hit.text) for hit in hits])
            own = np.array([lifted.get((hit.doc_id, hit.end), 0.0) for hit in hits])
            rows.append((logits, own, holding))

    def likelihood(weight: float) -> float:
        priors = [((logits + weight * own).tolist(), holding) for logits, own, holding in rows]
        # The calibration fits the temperature afterwards.
        best = max(prior_likelihood(priors, each) for each in TEMPERATURES)
        return best + _EVIDENCE * (weight == USUAL_WEIGHT)

    return max(WEIGHTS, key=likelihood)
