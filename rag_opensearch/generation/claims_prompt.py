"""Asks the generator what a passage says about a claim, and scores the labels' words."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, UnsuitedGeneratorError
from rag_opensearch.generation.sources import Source, score_all
from rag_opensearch.generation.steps import Steps, run
from rag_opensearch.models.protocols import LanguageModel
from rag_opensearch.types import Tokens

# The first word of each option, in the order of `Label`.
_LABEL_WORDS: Final = ("Yes", "No", "It")
# A generator that follows the prompt gives those words nearly all of its probability.
_FOLLOWING: Final = 0.5
_TRIAL: Final = "The door is open."


def label_tokens(generator: LanguageModel) -> list[Tokens]:
    """How a reply starts, for each `Label`."""
    first = 1 if generator.rules.begin is None else 2
    return [generator.opening(word)[:first] for word in _LABEL_WORDS]


class ClaimReader:
    """Once `cancelled()` is true, it raises `CancelledError` in place of another pass."""

    def __init__(self, generator: LanguageModel, cancelled: Callable[[], bool]) -> None:
        self._generator, self._cancelled = generator, cancelled
        if not generator.instructable:
            raise self._unsuited()
        if not generator.judges_claims():
            raise UnsuitedGeneratorError(
                f"{generator.name} could not tell a true claim from a false one in a trial, so it "
                "cannot check claims. Use a larger chat model, or google/flan-t5-base."
            )
        self._labels = label_tokens(generator)

    def fits(self, claim: str, title: str, text: str) -> bool:
        return self._generator.fits(claim, [(title, text)], "claim")

    def read(self, claim: str, passages: Sequence[tuple[str, str]]) -> NDArray[np.float64]:
        """p(label | claim, z) as [passages, labels]. Any other reply settles nothing."""
        scores = self._scores(claim, passages)
        # The trial tells a generator that never follows from a passage that led it astray.
        astray = (scores.sum(axis=1) < _FOLLOWING).any()
        if astray and self._scores(_TRIAL, [("", _TRIAL)]).sum() < _FOLLOWING:
            raise self._unsuited()
        scores[:, -1] = np.maximum(1 - scores[:, :-1].sum(axis=1), 0)
        return scores

    def _scores(self, claim: str, passages: Sequence[tuple[str, str]]) -> NDArray[np.float64]:
        rules = self._generator.rules
        sources = [Source(self._prompt(claim, passage), 0.0, rules) for passage in passages]
        run(self._generator, self._while_wanted(score_all(sources, self._labels)))
        logs = [source.log_probs(label)[-1] for source in sources for label in self._labels]
        return np.exp(np.array(logs, np.float64)).reshape(len(sources), len(self._labels))

    def _prompt(self, claim: str, passage: tuple[str, str]) -> Tokens:
        try:
            return self._generator.prompt(claim, [passage], "claim")
        except InputError:
            raise InputError(
                "The claim leaves no room for a passage in the generator's input. Shorten it."
            ) from None

    def _while_wanted(self, steps: Steps[None]) -> Steps[None]:
        rows: Any = None
        while not self._cancelled():
            try:
                queries = steps.send(rows)
            except StopIteration:
                return
            rows = yield queries
        raise CancelledError

    def _unsuited(self) -> UnsuitedGeneratorError:
        return UnsuitedGeneratorError(
            "This generator does not follow instructions, so it cannot check a claim. "
            "Use an instruction-tuned one, such as google/flan-t5-base."
        )
