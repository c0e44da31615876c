"""What the routes share: the gate, the queues, the audit log and the metrics."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final, TypeVar

from rag_opensearch.errors import InputError
from rag_opensearch.rag import Rag
from rag_opensearch.server.audit import STDOUT, Audit
from rag_opensearch.server.calibrations import Calibrations
from rag_opensearch.server.callers import Caller, Gate
from rag_opensearch.server.lanes import Job, Lane, one_by_one
from rag_opensearch.server.metrics import Metrics
from rag_opensearch.server.questions import Question, Writing, answer_batch, count_outcome
from rag_opensearch.server.rates import Rates
from rag_opensearch.server.readiness import Readiness
from rag_opensearch.server.settings import Demo, ServiceSettings
from rag_opensearch.types import Citation, DocumentText, Hit

T = TypeVar("T")
Asked = TypeVar("Asked", bound=Question | Writing)
Calls = Lane[Callable[[], object]]

# Each waiting ingest holds its body.
_WAITING_INGESTS: Final = 8
_USUAL_K: Final = 5


class Service:
    def __init__(self, rag: Rag, settings: ServiceSettings, demo: Demo | None) -> None:
        self.rag, self.settings, self.demo = rag, settings, demo
        self.gate = Gate(settings, demo is not None)
        self.audit = Audit(rag.index, settings.audit_log or STDOUT)
        self.rates = Rates(settings.requests_per_minute)
        self.metrics = Metrics()
        self.readiness = Readiness(rag, demo is not None or settings.uses_index)
        self._lanes: list[Lane[Any]] = [self.audit.lane]
        size, workers = settings.queue_size, settings.workers
        # Apart, so that a revocation never waits for an ingest, nor the plugin for the cluster.
        answer = partial(answer_batch, rag, self.metrics)
        self._questions: Lane[Any] = self._lane("questions", answer, size, workers)
        self._plugin: Lane[Any] = self._lane("plugin", answer, size, workers)
        self.searches: Calls = self._lane("searches", one_by_one, size, workers + 1)
        self.ingests: Calls = self._lane("ingests", one_by_one, _WAITING_INGESTS, 1)
        self.changes: Calls = self._lane("changes", one_by_one, size, 4)
        self.calibrations = Calibrations(rag, self.audit, [self._questions, self._plugin])

    def close(self, deadline: float) -> None:
        self.readiness.stop()
        self.calibrations.close(deadline)
        for lane in reversed(self._lanes):
            lane.close(deadline)

    def check_k(self, k: int) -> None:
        if k > self.settings.max_k:
            raise InputError(f"`k` is {k}; the limit is {self.settings.max_k}. Ask for fewer.")

    def ask(self, caller: Caller, question: Asked, k: int) -> Job[Asked]:
        """Queue a question. Cancel the job's result to give it up."""
        self.check_k(k)
        self.readiness.check_loaded()
        # Passages that are read stay in memory until their batch ends.
        weight = max(k / _USUAL_K, 1) / self.settings.batch_size
        job = Job(question, caller.account, weight)
        (self._plugin if caller.via == "plugin_secret" else self._questions).submit(job)
        job.result.add_done_callback(partial(count_outcome, self.metrics))
        return job

    def call(self, lane: Calls, caller: Caller, work: Callable[[], T]) -> asyncio.Future[T]:
        """Run `work` in its turn. Cancelled while it waits, it never runs."""
        job: Job[Callable[[], object]] = Job(work, caller.account)
        lane.submit(job)
        return asyncio.wrap_future(job.result)

    async def show(
        self, action: str, caller: Caller, hits: Sequence[Hit | Citation | DocumentText]
    ) -> None:
        """To be awaited before any hit leaves the service."""
        await asyncio.to_thread(self.audit.shown, action, caller, hits)

    def _lane(
        self, name: str, run: Callable[[list[Job[T]]], None], size: int, workers: int
    ) -> Lane[T]:
        lane = Lane(name, run, size, workers, self.metrics.waits.labels(name).observe)
        self.metrics.queued.labels(name).set_function(lambda: len(lane))
        self._lanes.append(lane)
        return lane
