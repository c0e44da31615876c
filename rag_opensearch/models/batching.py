"""Lets many passages and questions share a model's passes.

Code that needs a model is a coroutine, typed `Steps`. It never calls the model. It yields the
calls that it needs and is sent their results, so `run` can make one batch of everyone's calls.
Read `yield from f()` as `await f()`, and `together` as `asyncio.gather`.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, TypeVar

from rag_opensearch.errors import ModelError

T = TypeVar("T")
Batched = Callable[[Sequence[Any]], Sequence[Any]]
"""Gives a result, or an exception, for each argument."""


class Call(NamedTuple):
    function: Batched
    argument: Any
    costly: bool
    """It starts on a new prompt, so it waits until no other call can go first."""


Steps = Generator[list[Call], Sequence[Any], T]


def call(function: Batched, arguments: Iterable[Any], costly: bool = False) -> Steps[Sequence[Any]]:
    """The function's result for each argument."""
    results = yield [Call(function, argument, costly) for argument in arguments]
    for result in results:
        if isinstance(result, Exception):  # Raised here, it ends no other question.
            raise result
    return results


def isolated(function: Batched) -> Batched:
    """If it raises, try each argument alone: the error may quote one asker's text."""

    def batched(arguments: Sequence[Any]) -> Sequence[Any]:
        try:
            results = list(function(arguments))
            if len(results) != len(arguments):
                raise ModelError(
                    f"A model gave {len(results)} results for {len(arguments)} inputs."
                )
        except Exception as error:
            return [error] if len(arguments) == 1 else [batched([one])[0] for one in arguments]
        return results

    return batched


def together(coroutines: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Advance the coroutines side by side, and return their results in order."""
    results: dict[int, T] = {}
    waiting: dict[int, list[Call]] = {}

    def advance(index: int, replies: Any) -> None:
        try:
            waiting[index] = coroutines[index].send(replies)
        except StopIteration as finished:
            results[index] = finished.value

    for index in range(len(coroutines)):
        advance(index, None)
    while waiting:
        cheap = [index for index, calls in waiting.items() if not any(c.costly for c in calls)]
        asked = {index: waiting.pop(index) for index in cheap or list(waiting)}
        replies = iter((yield [each for calls in asked.values() for each in calls]))
        for index, calls in asked.items():
            advance(index, [next(replies) for _ in calls])
    return [results[index] for index in range(len(coroutines))]


def until(
    cancelled: Callable[[], bool], steps: Steps[T], enter: Callable[..., Any] = operator.call
) -> Steps[T]:
    """`steps`, each run through `enter`. Once cancelled, it raises in place of the next."""
    replies = None
    while not cancelled():
        try:
            calls = enter(steps.send, replies)
        except StopIteration as finished:
            result: T = finished.value
            return result
        replies = yield calls
    raise CancelledError


def run(steps: Steps[T]) -> T:
    """Make the coroutine's calls, one batch for each function, until it ends."""
    replies: Any = None
    while True:
        try:
            calls = steps.send(replies)
        except StopIteration as finished:
            result: T = finished.value
            return result
        batches = defaultdict(list)
        for each in calls:
            batches[each.function].append(each.argument)
        results = {function: iter(function(batch)) for function, batch in batches.items()}
        replies = [next(results[each.function]) for each in calls]
