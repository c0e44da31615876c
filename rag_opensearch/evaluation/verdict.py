"""What can fail a run: a leak, a score past its limit, or a drop from an earlier run."""

from dataclasses import dataclass, field
from typing import Literal

from rag_opensearch.evaluation.intervals import Estimate

Place = Literal["passage", "answer", "alternative", "quote"]


@dataclass(frozen=True)
class Leak:
    """A question's `entry`th forbidden item reached its reader. Both count from 1."""

    question: int
    source: str
    entry: int
    kind: Literal["document", "text"]
    found_in: list[Place]
    documents: list[str]
    """The ids of the documents that it came from."""

    def __str__(self) -> str:
        origin = f" From: {', '.join(self.documents)}." if self.documents else ""
        return (
            f"{self.source}: entry {self.entry} of `forbidden`, a {self.kind}, leaked in: "
            f"{', '.join(self.found_in)}.{origin}"
        )


@dataclass(frozen=True)
class LeakCheck:
    """How many questions forbid anything, and how many distinct documents and texts they name."""

    questions: int = 0
    documents: int = 0
    texts: int = 0
    leaks: list[Leak] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """A score against its limit. One that no question measures has no `value`, and fails."""

    score: str
    bound: Literal["minimum", "maximum"]
    limit: float
    value: float | None
    passed: bool

    def __str__(self) -> str:
        found = "measured by no question" if self.value is None else f"{self.value:.4g}"
        return f"{self.score} is {found}, and its {self.bound} is {self.limit:g}."


@dataclass(frozen=True)
class Change:
    """A score on the questions that two runs share. `worse` and `better` count questions."""

    score: str
    before: float
    after: float
    difference: Estimate
    worse: int
    better: int
    p_value: float
    passed: bool

    def __str__(self) -> str:
        return (
            f"{self.score} went from {self.before:.3f} to {self.after:.3f}: {self.worse:,} "
            f"questions got worse and {self.better:,} better (p = {self.p_value:.2g})."
        )


@dataclass(frozen=True)
class Comparison:
    """An edited question counts as one removed and one added. Only the paired are compared."""

    paired: int
    added: int
    removed: int
    tolerance: float
    changes: list[Change]
