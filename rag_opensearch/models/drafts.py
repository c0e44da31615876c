"""A reply that is read while it is being written."""

from abc import ABC, abstractmethod
from typing import Protocol, runtime_checkable

from rag_opensearch.models.batching import Steps
from rag_opensearch.models.protocols import Prompt


class Draft(ABC):
    """Nothing is run until `more` is. Whoever starts one must `close` it."""

    text: str = ""
    """The reply so far, without any reasoning. It only grows."""
    log_probabilities: list[float]
    """Of its tokens so far. Empty if the model gives none."""
    ended: bool = False
    is_cut: bool = False
    """It ended at the limit of tokens."""

    def __init__(self) -> None:
        self.log_probabilities = []

    @abstractmethod
    def more(self) -> Steps[None]:
        """Wait until there is more text, or the reply has ended."""

    def close(self) -> None:
        """Stop the model's work on it."""
        self.ended = True


@runtime_checkable
class Drafter(Protocol):
    """A reader that need not finish a reply before it is read."""

    def draft(self, prompt: Prompt) -> Draft: ...
