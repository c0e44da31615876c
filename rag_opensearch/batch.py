"""Answers a batch of questions side by side, so that they share requests and a GPU's passes.

Each question runs plain code in a thread of its own. One that reaches a `merged` call waits until
the others wait too. The thread that leads the batch then makes their calls of a function as one.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, Final, NamedTuple, TypeVar

T = TypeVar("T")
# How long a batch waits for a question that is held up, as by a retry or a model that loads.
_PATIENCE_SECONDS: Final = 0.5
# How long an interrupted batch waits for its questions. A pass that outlives Python aborts it.
_STOPPING_SECONDS: Final = 10


class Call(NamedTuple):
    function: Callable[[Sequence[Any]], Sequence[Any]]
    """Gives a result, or an exception, for each argument."""
    argument: Any
    costly: bool
    """It starts on a new prompt, so it waits until no other call can go first."""


class Member:
    """One question of a batch. It tells the leader of each change through `news`."""

    def __init__(self, news: SimpleQueue[None], turns: Sequence[threading.Semaphore]) -> None:
        self.leader, self._news = threading.current_thread(), news
        self._turns, self._held = turns, list[threading.Semaphore]()
        self.calls: list[Call] = []
        self.replies: SimpleQueue[list[Any]] = SimpleQueue()
        self.result: Future[Any] = Future()
        """Cancelled once the batch is given up."""
        self.cancelled: Callable[[], bool] = lambda: False
        """Whether its asker has given up."""
        self.is_expected = True
        """Whether the others wait for its next call."""

    def work(self, work: Callable[[], object]) -> None:
        this_thread.member = self
        with suppress(InvalidStateError):
            try:
                self.result.set_result(work())
            except BaseException as error:  # A Rust library's panic is no `Exception`.
                self.result.set_exception(error)
        for turn in self._held:
            turn.release()
        self._news.put(None)

    def ask(self, calls: list[Call]) -> list[Any]:
        self.stop_if_given_up()
        self.calls = calls
        self._news.put(None)
        replies = self.replies.get()
        self.stop_if_given_up()
        return replies

    def read_alone(self, on_all_cores: bool = False) -> None:
        """Wait for a turn. Each reader holds keys and values, and a few keep the cores busy."""
        self.leave()
        for turn in self._turns[len(self._held) : 1 + on_all_cores]:
            turn.acquire()
            self._held.append(turn)
        self.stop_if_given_up()

    def stop_if_given_up(self) -> None:
        if self.result.cancelled() or self.cancelled():
            raise CancelledError

    def leave(self) -> None:
        """Let the others go on without it, until it asks again."""
        if self.is_expected:
            self.is_expected = False
            self._news.put(None)


class _Thread(threading.local):
    member: Member | None = None
    idling: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered while little is left to compute. A worker lends out its turn at the CPU there."""


this_thread: Final = _Thread()


def side_by_side(works: Sequence[Callable[[], T]], cores: int = 1) -> list[T]:
    """Each function's result. If some fail, the others still finish, and the first is raised."""
    if len(works) == 1:
        return [works[0]()]
    news, turns = SimpleQueue[None](), [threading.Semaphore(count) for count in (cores + 1, 1)]
    left = members = [Member(news, turns) for _ in works]
    threads = [
        threading.Thread(None, copy_context().run, "rag-question", (each.work, work), daemon=True)
        for each, work in zip(members, works, strict=True)
    ]
    try:
        for thread in threads:
            thread.start()
        while 2 * len(left) > len(members):
            left = _advance(left, news)
        # The last questions would leave cores idle, and so would the next batch's first searches.
        with this_thread.idling():
            while left:
                left = _advance(left, news)
    finally:
        for member in left:
            member.result.cancel()
            member.replies.put([])
        deadline = time.monotonic() + _STOPPING_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(deadline - time.monotonic())
    return [member.result.result() for member in members]


def merged(
    function: Callable[[Sequence[Any]], Sequence[Any]], argument: object, costly: bool = False
) -> Any:
    """The result for this argument, from a call that also has those of the batch's others."""
    make = this_thread.member.ask if this_thread.member else made
    (result,) = make([Call(function, argument, costly)])
    if isinstance(result, Exception):
        raise result
    return result


def made(calls: list[Call]) -> list[Any]:
    """Each call's result, from one batch for each function."""
    batches = defaultdict(list)
    for each in calls:
        batches[each.function].append(each.argument)
    results = {}
    for function, batch in batches.items():
        try:
            results[function] = iter(function(batch))
        except Exception as error:  # Whoever did not call this function goes on.
            results[function] = iter([error] * len(batch))
    return [next(results[each.function]) for each in calls]


def _advance(members: list[Member], news: SimpleQueue[None]) -> list[Member]:
    """Make a round of calls, or wait for a change. Returns the members that have not ended."""
    expected = [each for each in members if each.is_expected and not each.calls]
    # In order, so that a model that is short of memory finishes the first before the rest.
    asking = [each for each in members if each.calls]
    if expected or not asking:
        try:
            news.get(timeout=_PATIENCE_SECONDS if asking else None)
        except Empty:
            for each in expected:
                each.is_expected = False
    else:
        chosen = [each for each in asking if not any(c.costly for c in each.calls)] or asking
        replies = iter(made([call for each in chosen for call in each.calls]))
        for each in chosen:
            own, each.calls, each.is_expected = [next(replies) for _ in each.calls], [], True
            each.replies.put(own)
    return [each for each in members if not each.result.done()]
