"""Lets a question's passages share a model's passes.

Code that needs a model is a coroutine, typed `Steps`. It never calls the model. It yields the
calls that it needs and is sent their results, so `run` can make one batch of all passages' calls.
Read `yield from f()` as `await f()`, and `together` as `asyncio.gather`. A coroutine that is
abandoned is closed, so its `finally` can stop what it has started.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, closing
from types import GeneratorType
from typing import Any, Final, TypeVar

from rag_opensearch.batch import Call, made, this_thread
from rag_opensearch.errors import ModelError

T = TypeVar("T")
Batched = Callable[[Sequence[Any]], Sequence[Any]]
"""Gives a result, or an exception, for each argument. A model that must wait for a server gives a
coroutine that returns the result."""
# How long a cancelled question's request may go on.
_SLICE_SECONDS: Final = 0.05
Steps = Generator[list[Call], Sequence[Any], T]


def call(function: Batched, arguments: Iterable[Any], costly: bool = False) -> Steps[Sequence[Any]]:
    """The function's result for each argument."""
    return (yield from resolved((yield [Call(function, each, costly) for each in arguments])))


def resolved(results: Sequence[Any]) -> Steps[Sequence[Any]]:
    """What a model gave, with each coroutine run to its result."""
    for result in results:
        if isinstance(result, Exception):  # Raised here, it ends no other question.
            raise result
    later = iter((yield from together([r for r in results if isinstance(r, GeneratorType)])))
    return [next(later) if isinstance(r, GeneratorType) else r for r in results]


def awaited(future: Future[T]) -> Steps[T]:
    """Its result. Other coroutines go on meanwhile, and closing this one cancels the future."""
    try:
        while not future.done():
            yield [Call(_waiting, future, costly=False)]
        return future.result()
    finally:
        future.cancel()


def _waiting(futures: Sequence[Any]) -> Sequence[Any]:
    return futures


def _only_wait(calls: Sequence[Call]) -> bool:
    return bool(calls) and all(each.function is _waiting for each in calls)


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

    with ExitStack() as started:
        for index, coroutine in enumerate(coroutines):
            started.callback(coroutine.close)
            advance(index, None)
        while waiting:
            idle = [index for index, calls in waiting.items() if _only_wait(calls)]
            # In order, so that a model that is short of memory finishes the first before the rest.
            busy = sorted(waiting.keys() - idle)
            chosen = [index for index in busy if not any(c.costly for c in waiting[index])] or busy
            # The idle ones join every round, but for one that they alone would make wait.
            if not chosen or any(waiting[index] for index in chosen):
                chosen += idle
            asked = {index: waiting.pop(index) for index in chosen}
            replies = iter((yield [each for calls in asked.values() for each in calls]))
            for index, calls in asked.items():
                advance(index, [next(replies) for _ in calls])
    return [results[index] for index in range(len(coroutines))]


def until(cancelled: Callable[[], bool], steps: Steps[T]) -> Steps[T]:
    """`steps`. Once cancelled, it raises in place of the next, or when its turn to read comes."""
    if member := this_thread.member:
        member.cancelled = cancelled
    replies: Any = None
    with closing(steps):
        while not cancelled():
            try:
                calls = steps.send(replies)
            except StopIteration as finished:
                result: T = finished.value
                return result
            replies = yield calls
    raise CancelledError


def run(steps: Steps[T], shares: Callable[[], bool] = lambda: False) -> T:
    """Make the coroutine's calls until it ends. If it `shares`, with those of its batch."""
    replies: Any = None
    member = this_thread.member
    with closing(steps):
        while True:
            try:
                calls = steps.send(replies)
            except StopIteration as finished:
                result: T = finished.value
                return result
            if _only_wait(calls):
                if member:
                    member.stop_if_given_up()
                    member.leave()
                with this_thread.idling():
                    wait([each.argument for each in calls], _SLICE_SECONDS, FIRST_COMPLETED)
            elif member and calls:
                if shares():
                    replies = member.ask(calls)
                    continue
                member.read_alone()
            replies = made(calls)
