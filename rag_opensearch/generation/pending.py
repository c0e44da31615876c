"""A question in a server's batch, for `Rag.settle`."""

from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context, copy_context
from dataclasses import dataclass, field

from rag_opensearch.settings import Decoding
from rag_opensearch.types import Answer, AnswerPart, Mode, Retrieved


@dataclass(frozen=True)
class Pending:
    """A question whose passages are found. Cancelling `answer` stops the work on it."""

    retrieved: Retrieved
    mode: Mode | None = None
    answer: Future[Answer] = field(default_factory=Future)
    decoding: Decoding = field(default_factory=Decoding)
    context: Context = field(default_factory=copy_context)
    """Its steps run in this, so that a second search joins its own request's trace."""
    on_part: Callable[[AnswerPart], object] | None = None
    """Called with each checked sentence that the generator writes. It must not block."""
