"""A passage as decoding sees it: its prior, and what the generator has said about it so far."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.generation import beams
from rag_opensearch.generation.steps import Prompt, Row, Steps, together
from rag_opensearch.settings import TokenRules
from rag_opensearch.types import Tokens

# These bound the rows of log-probabilities that are in memory at once.
_SCORED_TOGETHER: Final = 8
_PREFIXES_AT_ONCE: Final = 48


class Source:
    def __init__(self, prompt: Tokens, log_prior: float, rules: TokenRules) -> None:
        self.log_prior = log_prior
        self.prior = float(np.exp(log_prior))
        self._prompt, self._rules = Prompt(prompt), rules
        # Whole rows are too large to keep. After each prefix these hold the likeliest tokens
        # and those asked for, and a ceiling on all the others.
        self._noted: dict[Tokens, dict[int, float]] = {}
        self._ceiling: dict[Tokens, float] = {}

    def predict(self, prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
        rows = yield from self._rows(prefixes)
        rules = self._rules
        special = [token for token in (rules.end, rules.forced_first) if token is not None]
        for prefix, row in zip(prefixes, rows, strict=True):
            top = beams.largest(row, 2 * rules.beams + 2).tolist()
            self._ceiling[prefix] = float(row[top[-1]])
            self._note(prefix, row, top + special)
        return rows

    def propose(self, guess: Tokens = ()) -> Steps[list[Tokens]]:
        """This passage's own best answers. As far as they follow `guess`, they take one pass."""
        prefixes = [guess[:length] for length in range(len(guess))]
        ahead = (
            dict(zip(prefixes, (yield from self.predict(prefixes)), strict=True)) if guess else {}
        )
        for prefix, row in ahead.items():
            self._note(prefix, row, [guess[len(prefix)]])

        def predict(prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
            if new := [prefix for prefix in prefixes if prefix not in ahead]:
                ahead.update(zip(new, (yield from self.predict(new)), strict=True))
            return [ahead.pop(prefix) for prefix in prefixes]

        return (yield from beams.search(predict, self._rules))

    def score(self, answers: Iterable[Tokens]) -> Steps[None]:
        """Find whichever of these answers' log-probabilities are not yet known."""
        missing: dict[Tokens, list[int]] = {}
        for answer in answers:
            for length, token in enumerate(answer):
                if token not in self._noted.get(answer[:length], ()):
                    missing.setdefault(answer[:length], []).append(token)
        prefixes = iter(missing)
        while some := list(islice(prefixes, _PREFIXES_AT_ONCE)):
            for prefix, row in zip(some, (yield from self.predict(some)), strict=True):
                self._note(prefix, row, missing[prefix])

    def log_probs(self, answer: Tokens) -> NDArray[np.float64]:
        """log p(y_i | x, z, y_<i) for each token of a scored answer."""
        return np.array([self._noted[answer[:i]][token] for i, token in enumerate(answer)])

    def best_other(self, answers: Collection[Tokens], skip: int) -> float:
        """A ceiling on log p(y | x, z) for every y but these scored answers.

        Any other y leaves their tree somewhere, and is no likelier than the branch it leaves by.
        The first `skip` tokens, which all answers share, do not count.
        """
        taken: dict[Tokens, set[int]] = {}
        for answer in answers:
            for length in range(skip, len(answer)):
                taken.setdefault(answer[:length], set()).add(answer[length])
        best = -np.inf
        for prefix, tokens in taken.items():
            branches = [p for token, p in self._noted[prefix].items() if token not in tokens]
            reach = self.log_probs(prefix)[skip:].sum()
            best = max(best, reach + max([self._ceiling[prefix], *branches]))
        return best

    def _rows(self, prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
        rows = yield [(self._prompt, prefix) for prefix in prefixes]
        for row in rows:
            if isinstance(row, Exception):  # Raised here, it ends no other question's search.
                raise row
        return rows

    def _note(self, prefix: Tokens, row: Row, tokens: list[int]) -> None:
        self._noted.setdefault(prefix, {}).update(zip(tokens, row[tokens].tolist(), strict=True))


@dataclass(frozen=True)
class Candidate:
    """An answer y with log p(y|x). A passage that was left unread adds nothing to it."""

    tokens: Tokens
    log_probability: float
    posterior: NDArray[np.float64]
    """p(z | x, y) over the passages read."""
    token_posteriors: NDArray[np.float64] | None = None
    """RAG-Token's [passages read, tokens]: the same for each token."""

    @property
    def probability(self) -> float:
        return min(float(np.exp(self.log_probability)), 1.0)


def score_all(sources: Sequence[Source], answers: Collection[Tokens]) -> Steps[None]:
    for start in range(0, len(sources), _SCORED_TOGETHER):
        group = sources[start : start + _SCORED_TOGETHER]
        yield from together([source.score(answers) for source in group])


def covering(sources: Sequence[Source], mass: float) -> int:
    """How many sources, from the first, it takes to hold this much of the prior."""
    reached = np.cumsum([source.prior for source in sources]) >= mass
    return int(reached.argmax()) + 1 if reached.any() else len(sources)


def within(sources: Sequence[Source], prior_mass: float) -> Sequence[Source]:
    """The sources that the cut at a prior mass keeps. A mass of 1 keeps all, whatever rounding."""
    return sources if prior_mass == 1 else sources[: covering(sources, prior_mass)]
