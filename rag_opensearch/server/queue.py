"""Limits on load: bounded queues whose threads take jobs in batches, and each user's rate."""

import contextvars
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from rag_opensearch.batch import this_thread
from rag_opensearch.server.problems import Refusal
from rag_opensearch.tracing import start_span

T = TypeVar("T")


@dataclass(eq=False)
class Job(Generic[T]):
    """`result` is never marked as running, so that it can be cancelled until it is set."""

    work: T
    account: Hashable | None = None
    weight: float = 1.0
    """Its share of a batch."""
    result: Future[Any] = field(default_factory=Future)
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    """Carries the request's trace to the worker."""

    def finish(self, value: object) -> None:
        with suppress(InvalidStateError):
            self.result.set_result(value)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.result.set_exception(error)


class WorkQueue(Generic[T]):
    """A bounded queue whose own threads pass waiting jobs to `run` in batches.

    `workers` batches compute at a time, and one that is nearly done lends out its turn. So does one
    that waits for an endpoint: `places` may then be under way, and an account gets half of them.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[list[Job[T]]], None],
        size: int,
        workers: int,
        waited: Callable[[float], None] | None = None,
        places: int = 0,
    ) -> None:
        self._run, self._size, self._waited, self._places = run, size, waited, places
        self._turns, self._at_once = workers, places or workers
        self._changed = threading.Condition()
        self._waiting: dict[Job[T], Callable[[], None]] = {}
        self._closed = False
        self._running = Counter[Hashable]()
        self._seconds_per_job = 1.0
        self._threads = [
            threading.Thread(target=self._work, name=f"rag-{name}", daemon=True)
            for _ in range(places or 2 * workers)
        ]
        for thread in self._threads:
            thread.start()

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, job: Job[T]) -> None:
        with self._changed:
            if self._closed:
                raise Refusal(503, "The service is shutting down. Try again.", retry_after=1)
            own = sum(each.account == job.account for each in self._waiting)
            if len(self) >= self._size:
                raise self._busy(f"The queue of {self._size} requests is full.")
            if job.account is not None and own >= max(self._size // 2, 1):
                raise self._busy(f"This user has {own} requests waiting, half of the queue.")
            self._waiting[job] = self._timer()
            self._changed.notify_all()
        job.result.add_done_callback(lambda _: self._remove(job))

    def wait_until_idle(self, seconds: float) -> None:
        """Return once nothing waits or runs here, or else after this long."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._running), seconds)

    def close(self, deadline: float) -> None:
        """Take no more, and finish what is waiting by this `time.monotonic()`."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _timer(self) -> Callable[[], None]:
        """Start to time a job's wait, and return the function that ends it."""
        if (waited := self._waited) is None:
            return lambda: None
        span, began = start_span("queue"), time.perf_counter()

        def end() -> None:
            span.end()
            waited(time.perf_counter() - began)

        return end

    def _busy(self, cause: str) -> Refusal:
        half_empty = self._seconds_per_job * len(self) / self._at_once / 2
        return Refusal(429, f"{cause} Try again shortly.", retry_after=min(half_empty, 60))

    def _remove(self, job: Job[T]) -> None:
        with self._changed:
            if leave := self._waiting.pop(job, None):
                leave()
                self._changed.notify_all()

    def _next(self) -> list[Job[T]]:
        """The batch that may start now. It does not wait to fill, so a lone job loses no time."""
        batch: list[Job[T]] = []
        for job in self._waiting if self._turns else ():
            if job.account is not None and 0 < self._places <= 2 * self._running[job.account]:
                continue
            if batch and sum(each.weight for each in batch) + job.weight > 1 + 1e-9:
                break
            batch.append(job)
        return batch

    def _take(self) -> list[Job[T]]:
        with self._changed:
            self._changed.wait_for(lambda: self._next() or (self._closed and not self._waiting))
            for job in (batch := self._next()):
                self._remove(job)
            self._running.update(job.account for job in batch)
            self._turns -= bool(batch)
            return batch

    @contextmanager
    def _lending_turn(self, batch: list[Job[T]]) -> Iterator[None]:
        if all(job.result.cancelled() for job in batch):
            raise CancelledError  # It ends whichever request the batch was waiting for.
        with self._changed:
            self._turns += 1
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._changed.wait_for(lambda: self._turns)
                self._turns -= 1

    def _work(self) -> None:
        while batch := self._take():
            self._run_batch(batch)
            del batch  # An idle worker must not keep its last request's body.

    def _run_batch(self, batch: list[Job[T]]) -> None:
        began = time.perf_counter()
        this_thread.idling = partial(self._lending_turn, batch)
        try:
            self._run(batch)
        except BaseException as error:  # A Rust library's panic is no `Exception`.
            for job in batch:
                job.fail(error if isinstance(error, Exception) else RuntimeError(type(error)))
        del this_thread.idling
        seconds = (time.perf_counter() - began) / len(batch)
        self._seconds_per_job += (seconds - self._seconds_per_job) / 4
        with self._changed:
            self._running -= Counter(job.account for job in batch)
            self._turns += 1
            self._changed.notify_all()


class RateLimiter:
    """A token bucket per account that holds a minute's requests. For the event loop only."""

    def __init__(
        self, per_minute: int, clock: Callable[[], float] = time.monotonic, *, of: str = "requests"
    ) -> None:
        self._per_minute, self._clock, self._of = per_minute, clock, of
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def spend(self, account: Hashable) -> None:
        self._full_at[account] = self.check(account)
        self._full_at.move_to_end(account)

    def check(self, account: Hashable) -> float:
        """Refuse if the bucket is empty. Return when it would be full again after one more."""
        now = self._clock()
        while self._full_at and next(iter(self._full_at.values())) <= now:
            self._full_at.popitem(last=False)
        owed = max(self._full_at.get(account, now) - now, 0.0) + 60 / self._per_minute
        # The margin absorbs rounding in the sum of a full bucket's intervals.
        if owed > 60 + 1e-6:
            message = f"The limit is {self._per_minute:,} {self._of} a minute for a user."
            raise Refusal(429, f"{message} Slow down.", kind="rate_limited", retry_after=owed - 60)
        return now + owed


def run_calls(batch: list[Job[Callable[[], object]]]) -> None:
    """Run jobs that are plain calls, one by one."""
    for job in batch:
        try:
            job.finish(job.context.run(job.work))
        except Exception as error:
            job.fail(error)
