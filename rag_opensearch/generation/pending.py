"""Answers strangers' questions in one batch. Each ends, fails or is given up on its own."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rag_opensearch.acl import Asker
from rag_opensearch.generation.answers import answering, timed
from rag_opensearch.generation.steps import Steps, run, together
from rag_opensearch.models.protocols import LanguageModel
from rag_opensearch.settings import Decoding
from rag_opensearch.types import Answer, Mode, Retrieved


@dataclass(frozen=True)
class Pending:
    """A question whose passages are found. Cancelling `answer` stops the work on it."""

    retrieved: Retrieved
    mode: Mode | None = None
    answer: Future[Answer] = field(default_factory=Future)
    decoding: Decoding = field(default_factory=Decoding)


def settle(
    generator: LanguageModel,
    batch: Sequence[Pending],
    default: Mode,
    admit: Callable[[Asker | None], object],
) -> None:
    """`admit` raises for a reader whom the generator must not answer."""
    began = time.perf_counter()

    def settling(one: Pending) -> Steps[None]:
        steps = answering(generator, one.retrieved, one.mode or default, one.decoding)
        rows: Any = None
        # The future can be cancelled from another thread at any moment.
        with suppress(InvalidStateError):
            try:
                admit(one.retrieved.reader)
                while not one.answer.cancelled():
                    rows = yield steps.send(rows)
            except StopIteration as finished:
                seconds = time.perf_counter() - began
                one.answer.set_result(timed(finished.value, one.retrieved, seconds))
            except Exception as error:  # It may quote this question, so no other may get it.
                one.answer.set_exception(error)

    run(generator, together([settling(one) for one in batch]))
