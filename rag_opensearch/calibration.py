"""How an answer's signals become the probability that it is right."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Final

FORMAT: Final = 1
SIGNALS: Final = ("relevance", "log_probability", "agreement", "unanswerable")


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """A logistic model. It holds only for the generator and the reranker that it was fitted on."""

    generator: str
    reranker: str | None
    weights: Mapping[str, float]
    bias: float
    threshold: float
    """An answer of lower confidence is declined."""
    temperature: float = 1.0
    """The log prior is divided by this."""

    def confidence(self, signals: Mapping[str, float]) -> float:
        logit = self.bias + math.fsum(self.weights[name] * signals[name] for name in SIGNALS)
        return (1 + math.tanh(logit / 2)) / 2

    @property
    def stored(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Calibration":
        """Raises `KeyError` or `TypeError` if it is damaged, or of another format."""
        fields = dict(stored)
        if fields.pop("format") != FORMAT or fields["weights"].keys() != set(SIGNALS):
            raise KeyError("format")
        return cls(**fields)


# Fitted on train splits, as `benchmarks/abstention.py --fit 1` does.
DEFAULT_CALIBRATION: Final = Calibration(
    generator="google/flan-t5-base",
    reranker="cross-encoder/ms-marco-MiniLM-L6-v2",
    weights={
        "relevance": 0.115,
        "log_probability": 0.858,
        "agreement": 0.076,
        "unanswerable": -0.506,
    },
    bias=-0.83,
    threshold=0.25,
)
