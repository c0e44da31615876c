"""How an answer's signals become the probability that it is right, and when to decline."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Final

from rag_opensearch.errors import IncompatibleIndexError

FORMAT: Final = 3
# Word overlap, title match, answer length and a second prompt each gained nothing clear.
SIGNALS: Final = (
    "relevance",
    "log_probability",
    "agreement",
    "unanswerable",
    "off_topic",
    "own_case",
    "lead",
)
_FIRST_SIGNALS: Final = SIGNALS[:4]
"""Every stored calibration has these."""


@dataclass(frozen=True, kw_only=True)
class Logistic:
    weights: Mapping[str, float]
    bias: float
    threshold: float
    """An answer of lower confidence is declined."""

    def __post_init__(self) -> None:
        # A signal that was added after the fit counts for nothing.
        object.__setattr__(self, "weights", {**dict.fromkeys(SIGNALS, 0.0), **self.weights})

    def confidence(self, signals: Mapping[str, float]) -> float:
        logit = self.bias + math.fsum(self.weights[name] * signals[name] for name in SIGNALS)
        return (1 + math.tanh(logit / 2)) / 2

    def accepts(self, signals: Mapping[str, float]) -> bool:
        return self.confidence(signals) >= self.threshold


@dataclass(frozen=True, kw_only=True)
class Calibration(Logistic):
    """It holds only for the generator and the reranker that it was fitted on."""

    generator: str
    reranker: str | None
    temperature: float = 1.0
    """The log prior is divided by this."""
    answerable: Logistic | None = None
    """Whether the passages answer the question at all, however well the answer is worded."""
    one_pass: bool = False
    """It was fitted on answers from the prompt that lets the generator decline.

    Format 1 has neither this nor `answerable`, and is served as it was fitted, without them.
    """
    keeps_doubt: bool = False
    """A passage counts only as far as the generator finds an answer in it. New in format 3."""
    excerpt: Logistic | None = None
    """For answers in the source's own sentences. Without it, a shipped one serves. Format 3."""

    @property
    def stored(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Calibration":
        """Raises `KeyError` or `TypeError` if it is damaged."""
        fields = dict(stored)
        version = fields.pop("format")
        parts = {name: fields.pop(name, None) for name in ("answerable", "excerpt")}
        signals = [set(each["weights"]) for each in (fields, *parts.values()) if each]
        if version > FORMAT or any(each - set(SIGNALS) for each in signals):
            raise IncompatibleIndexError(
                "A later release fitted the stored calibration. Upgrade rag-opensearch, or remove "
                "the calibration with that release."
            )
        if version not in range(1, FORMAT + 1):
            raise KeyError("format")
        if any(set(_FIRST_SIGNALS) - each for each in signals):
            raise KeyError("weights")
        fields |= {name: Logistic(**part) for name, part in parts.items() if part}
        return cls(**fields)


def _shipped(generator: str, reranker: str, *rows: tuple[float, ...]) -> Calibration:
    """A row for a phrase, its gate and an excerpt: the bias, each weight and the threshold."""

    def fields(bias: float, *rest: float) -> dict[str, Any]:
        weights = dict(zip(SIGNALS, rest[:-1], strict=False))
        return {"bias": bias, "weights": weights, "threshold": rest[-1]}

    gate, *excerpt = (Logistic(**fields(*row)) for row in rows[1:])
    return Calibration(
        generator=generator,
        reranker=reranker,
        answerable=gate,
        one_pass=True,
        keeps_doubt=True,
        excerpt=next(iter(excerpt), None),
        **fields(*rows[0]),
    )


# Fitted on train splits by `python -m benchmarks abstention DATA --fit 1`, for each profile
# and for one extractive reader and one chat model.
_ENGLISH: Final = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFAULT_CALIBRATION: Final = _shipped(
    "google/flan-t5-base",
    _ENGLISH,
    (-1.83, 0.1, 1.39, 0.13, -0.28, -1.57, 0.23, 0.32, 0.05),
    (-1.75, 0.17, 0.78, -0.43, -0.36, -1.85, 0.89, 0.34, 0.41),
    (0.28, 0.21, 0.3, 0.0, -0.69, 0.0, 0.77, 0.09, 0.36),
)
_SMOLLM: Final = _shipped(
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    _ENGLISH,
    (-2.04, 0.04, 1.12, -0.36, -0.09, -2.36, 0.61, 0.46, 0.05),
    (-2.08, 0.09, 0.69, -0.94, -0.1, -3.02, 1.67, 0.57, 0.37),
    (0.21, 0.23, 0.32, 0.0, -0.11, 0.0, 1.42, -0.04, 0.29),
)
SHIPPED: Final = (
    DEFAULT_CALIBRATION,
    _shipped(
        "google/flan-t5-small",
        _ENGLISH,
        (-0.97, 0.07, 0.85, -0.12, -0.07, -2.09, 0.54, 0.26, 0.05),
        (-0.88, 0.12, 0.56, -0.21, -0.17, -2.47, 1.24, 0.28, 0.48),
        (-0.07, 0.22, 0.56, 0.0, -0.36, 0.0, 0.76, 0.12, 0.34),
    ),
    _shipped(
        "google/flan-t5-large",
        _ENGLISH,
        (-0.42, -0.12, 1.65, 0.03, -0.48, -1.17, 0.34, 0.22, 0.05),
        (-0.54, -0.04, 1.1, 0.44, -0.72, -1.48, 0.91, 0.16, 0.5),
        (0.17, 0.23, 1.08, 0.0, -0.69, 0.0, 0.41, 0.11, 0.44),
    ),
    _shipped(
        "google/flan-t5-base",
        "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
        (-0.65, 0.03, 0.95, 0.16, -0.49, 0.05),
        (-0.67, 0.12, 0.3, 0.05, -0.5, 0.17),
    ),
    _shipped(
        "distilbert/distilbert-base-cased-distilled-squad",
        _ENGLISH,
        (0.05, 0.12, 1.21, 0.67, 0.27, -1.81, 0.42, 0.35, 0.05),
        (-0.05, 0.19, 0.42, 0.12, 0.21, -2.14, 1.08, 0.34, 0.41),
        (0.45, 0.25, 0.36, 0.0, 0.09, 0.0, 0.6, 0.11, 0.32),
    ),
    _SMOLLM,
    replace(_SMOLLM, generator=f"{_SMOLLM.generator} at an endpoint"),
)
