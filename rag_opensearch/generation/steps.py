"""What decoding needs from a generator, and how many searches share its passes.

A search is a coroutine that yields (prompt, prefix) queries and receives a row of next-token
log-probabilities for each. It never calls the model itself, so the queries of all passages and
all questions can be answered together.
"""

from collections.abc import Generator as Coroutine
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import RagError
from rag_opensearch.types import Tokens

Row = NDArray[np.floating[Any]]
T = TypeVar("T")


class Generator(Protocol):
    def read(self, prompts: Sequence[Tokens]) -> Sequence[Any]:
        """Encode each prompt. The results mean something only to `predict`."""

    def predict(self, queries: Sequence[tuple[Any, Tokens]]) -> Sequence[Row | RagError]:
        """log p(y_i | x, z, y_<i) over the vocabulary, for each (encoded prompt, y_<i)."""


@dataclass(eq=False)
class Prompt:
    """A question with one passage. It is encoded when first asked about, and only then."""

    tokens: Tokens
    encoded: Any = None


Query = tuple[Prompt, Tokens]
Steps = Coroutine[list[Query], Sequence[Row], T]


def together(searches: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Advance the searches side by side, and return their results in order."""
    results: dict[int, T] = {}
    waiting: dict[int, list[Query]] = {}

    def advance(index: int, rows: Any) -> None:
        try:
            waiting[index] = searches[index].send(rows)
        except StopIteration as finished:
            results[index] = finished.value

    for index in range(len(searches)):
        advance(index, None)
    while waiting:
        # New prompts wait until no search can go on without them, and are then read as one batch.
        ready = [
            index
            for index, queries in waiting.items()
            if all(prompt.encoded is not None for prompt, _ in queries)
        ]
        asked = {index: waiting.pop(index) for index in ready or list(waiting)}
        rows = iter((yield [query for queries in asked.values() for query in queries]))
        for index, queries in asked.items():
            advance(index, [next(rows) for _ in queries])
    return [results[index] for index in range(len(searches))]


def run(generator: Generator, search: Steps[T]) -> T:
    """Answer a search's queries until it ends."""
    rows: Any = None
    while True:
        try:
            queries = search.send(rows)
        except StopIteration as finished:
            result: T = finished.value
            return result
        new = list(dict.fromkeys(prompt for prompt, _ in queries if prompt.encoded is None))
        encoded = generator.read([prompt.tokens for prompt in new])
        for prompt, context in zip(new, encoded, strict=True):
            prompt.encoded = context
        rows = generator.predict([(prompt.encoded, prefix) for prompt, prefix in queries])
