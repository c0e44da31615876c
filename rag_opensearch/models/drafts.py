"""A reply that is read while it is being written."""

from abc import ABC, abstractmethod
from typing import Protocol, runtime_checkable

from rag_opensearch.models.batching import Steps
from rag_opensearch.models.protocols import Prompt
from rag_opensearch.models.search import TokenConditional, constrained
from rag_opensearch.types import UNKNOWN_TEXT, Tokens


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


class TokenDraft(Draft):
    """Greedy decoding, a token at a time."""

    def __init__(self, conditional: TokenConditional) -> None:
        super().__init__()
        self._conditional = conditional
        self._tokens: Tokens = ()

    def more(self) -> Steps[None]:
        conditional, rules = self._conditional, self._conditional.rules
        (row,) = yield from conditional.predict([self._tokens])
        token = int(constrained(row, self._tokens, rules).argmax())
        self._tokens += (token,)
        self.log_probabilities.append(float(row[token]))
        # A character can take several tokens.
        self.text = conditional.text(self._tokens).rstrip(UNKNOWN_TEXT)
        self.is_cut = token != rules.end and len(self._tokens) == rules.max_tokens
        self.ended = token == rules.end or self.is_cut


class WholeDraft(Draft):
    """A reply that a search over whole replies has found."""

    def __init__(self, text: str, is_cut: bool) -> None:
        super().__init__()
        self.text, self.is_cut, self.ended = text, is_cut, True

    def more(self) -> Steps[None]:
        yield from ()
