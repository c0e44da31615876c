"""What the check of a claim returns."""

from dataclasses import dataclass, field
from typing import Literal

from rag_opensearch.types import Citation, WeighedPassage

Label = Literal["supports", "refutes", "not_enough_information"]


@dataclass(frozen=True)
class Probabilities:
    """Of each label. They add up to 1."""

    supports: float
    refutes: float
    not_enough_information: float


@dataclass(frozen=True)
class JudgedPassage(WeighedPassage):
    """Its posterior is given the verdict's label."""

    probabilities: Probabilities | None
    """p(label | claim, z), or None if it was left unread."""


@dataclass(frozen=True)
class Verdict:
    """What the passages that the asker may see say about a claim. Timings are in seconds."""

    label: Label
    probabilities: Probabilities
    citations: list[Citation] = field(default_factory=list)
    opposing: list[Citation] = field(default_factory=list)
    """Quotes from passages that say the opposite of `label`."""
    passages: list[JudgedPassage] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
