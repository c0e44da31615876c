"""What the rest of the product may ask of a generator, whatever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, RagError
from rag_opensearch.models.manifest import Trained
from rag_opensearch.models.prompts import Passages, Task
from rag_opensearch.settings import Decoding, TokenRules
from rag_opensearch.types import Baseline, Method, Mode, Tokens


class LanguageModel(ABC):
    name: str
    rules: TokenRules
    mode: Mode = "sequence"
    """The one that is used unless the caller chooses."""
    instructable: bool = True
    """False for a checkpoint that knows only the task `answer`."""
    terse: bool = False
    """Whether it stops after a few words even when it is asked for sentences."""
    answers_while_doubting: bool = False
    """Whether it answers as well from the `doubt` prompt, which then serves for both."""
    trained: Trained | None = None

    @abstractmethod
    def prompt(self, question: str, passages: Passages, task: Task = "answer") -> Tokens:
        """The input for a task. Passages are cut to fit; `InputError` if there is no room."""

    @abstractmethod
    def fits(self, question: str, passages: Passages, task: Task) -> bool:
        """Whether `prompt` would keep the passages whole."""

    @abstractmethod
    def opening(self, word: str) -> Tokens:
        """The tokens of a reply that starts with this word."""

    @abstractmethod
    def read(self, prompts: Sequence[Tokens]) -> Sequence[Any]:
        """Encode each prompt. The results mean something only to `predict`."""

    @abstractmethod
    def predict(
        self, queries: Sequence[tuple[Any, Tokens]]
    ) -> Sequence[NDArray[np.float32] | RagError]:
        """log p(y_i | x, z, y_<i) over the vocabulary, for each (encoded prompt, y_<i).

        An error in a row's place fails only the search that asked for that row.
        """

    @abstractmethod
    def text(self, tokens: Tokens) -> str: ...

    def judges_claims(self) -> bool:
        """False for a model whose replies to the task `claim` are known to mean nothing."""
        return True

    def rules_for(self, decoding: Decoding) -> TokenRules:
        """The model's settings, with the caller's choices laid over them."""
        return replace(
            self.rules,
            beams=decoding.beams or self.rules.beams,
            max_tokens=decoding.max_tokens or self.rules.max_tokens,
        )

    def plan(self, mode: Mode | Baseline, decoding: Decoding) -> tuple[Method, Decoding]:
        """What this model does when it is asked for `mode`."""
        return mode, decoding

    def searched(self, prompt: Tokens, rules: TokenRules, method: Method) -> Tokens:
        """The prompt for this search, if the model must know the search before it reads."""
        return prompt

    def fused(self, prompts: Sequence[Tokens]) -> Tokens:
        """One input whose parts are encoded apart and attended to together."""
        raise InputError(
            f"Fusion-in-Decoder needs an encoder-decoder generator, which {self.name} is not. "
            "Use the mode sequence or token."
        )
