"""A passage read with a prompt that lets the generator say it has no answer.

One pass then gives both how much the generator doubts, and what it would answer otherwise.
"""

from collections.abc import Sequence

import numpy as np

from rag_opensearch.generation.sources import Source
from rag_opensearch.generation.steps import Row, Steps
from rag_opensearch.settings import TokenRules
from rag_opensearch.types import Tokens


class Doubting(Source):
    """Its probabilities are p(y | x, z), given that y does not start with the way out."""

    def __init__(
        self, prompt: Tokens, log_prior: float, rules: TokenRules, way_out: Tokens
    ) -> None:
        super().__init__(prompt, log_prior, rules)
        self._way_out = way_out
        self._path = [way_out[:length] for length in range(len(way_out))]
        self._log_odds: float | None = None
        self._shifts: dict[Tokens, tuple[float, float]] = {}
        """After each prefix of the way out: what to add to its next token, and to every token."""

    def log_odds(self) -> Steps[float]:
        """Of the way out, against any other reply."""
        if self._log_odds is None:
            yield from self._rows([])
        assert self._log_odds is not None
        return self._log_odds

    def _rows(self, prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
        extra = self._path if self._log_odds is None else []
        rows = yield from super()._rows([*prefixes, *extra])
        if extra:
            self._weigh(rows[len(prefixes) :])
        return [self._given(prefix, row) for prefix, row in zip(prefixes, rows, strict=False)]

    def _weigh(self, rows: Sequence[Row]) -> None:
        """Sums the other replies from the end, as 1 - p is lost in rounding where p is near 1."""
        others, taken = -np.inf, 0.0
        for prefix, token, row in reversed([*zip(self._path, self._way_out, rows, strict=True)]):
            taken += float(row[token])
            kept = row.astype(np.float64)
            kept[token] += others
            total = float(np.log(max(np.exp(kept).sum(), np.finfo(float).tiny)))
            self._shifts[prefix], others = (others, -total), total
        self._log_odds = taken - others

    def _given(self, prefix: Tokens, row: Row) -> Row:
        if prefix not in self._shifts:
            return row
        own, every = self._shifts[prefix]
        row = row + every
        row[self._way_out[len(prefix)]] += own
        return row
