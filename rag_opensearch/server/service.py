"""What the routes share: the gate, the queues, the audit log and the metrics."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final, Literal, TypeVar

from rag_opensearch.acl import Principal
from rag_opensearch.errors import (
    ClusterError,
    IncompatibleIndexError,
    InputError,
    ModelError,
    RagError,
)
from rag_opensearch.evaluation import CalibrationReport
from rag_opensearch.generation.pending import Pending
from rag_opensearch.rag import Rag
from rag_opensearch.retrieval.ranking import start_span
from rag_opensearch.server.auth import Caller, Gate, Rates
from rag_opensearch.server.problems import Cause, Refusal, log, refusal_for
from rag_opensearch.server.queue import Job, Lane, one_by_one
from rag_opensearch.server.settings import Demo, ServiceSettings
from rag_opensearch.server.telemetry import STDOUT, Audit, Metrics
from rag_opensearch.settings import Decoding
from rag_opensearch.types import (
    Answer,
    Citation,
    DocumentText,
    Hit,
    Mode,
    Notify,
    Retrieved,
    Verdict,
    WrittenQuestion,
)

# ~ One calibration at a time, in the background. It gives way to questions between its steps.


# Under a load that never lets up, it must still end.
_LONGEST_PAUSE_SECONDS: Final = 5.0
_CANCELLED: Final = "cancelled"

Fit = Callable[[Notify], CalibrationReport]
"""Fits without storing, and tells of each step."""


@dataclass(frozen=True)
class CalibrationJob:
    """It holds counts, scores and the models' names, and no text of a document or question."""

    id: str
    state: Literal["running", "cancelling", "done", "failed", "cancelled"] = "running"
    progress: str = "Starting"
    report: CalibrationReport | None = None
    error: Cause | None = None


class Calibrations:
    def __init__(self, rag: Rag, audit: Audit, ahead: Sequence[Lane[Any]]) -> None:
        """The work in the lanes `ahead` goes first."""
        self._rag, self._audit, self._ahead = rag, audit, ahead
        self._lock = threading.RLock()
        self._job: CalibrationJob | None = None
        self._thread: threading.Thread | None = None

    def latest(self) -> CalibrationJob:
        if self._job is None:
            raise Refusal(
                404, "This process has run no calibration. POST /v1/calibrate starts one."
            )
        return self._job

    def start(self, caller: Caller, reader: Principal, fit: Fit, save: bool) -> CalibrationJob:
        """It returns once the audit log has the start."""
        recorded: Future[None] = Future()
        with self._lock:
            self._check_idle()
            self._job = job = CalibrationJob(caller.request_id)
            work = caller, reader, fit, save, recorded
            self._thread = threading.Thread(None, self._run, "rag-calibrate", work, daemon=True)
            self._thread.start()
        recorded.result()
        return job

    def cancel(self, job_id: str) -> CalibrationJob:
        """A job that this leaves `cancelling` stores nothing."""
        with self._lock:
            if self.latest().id != job_id:
                raise Refusal(404, "The latest calibration has another id. Read its status.")
            if self.latest().state == "running":
                self._update(state="cancelling")
            return self.latest()

    def reset(self, caller: Caller) -> None:
        with self._lock:
            self._check_idle()
            with self._audit.changing("calibrate-reset", caller, []):
                self._rag.set_calibration(None)

    def close(self, deadline: float) -> None:
        if self._job and self._thread:
            self.cancel(self._job.id)
            self._thread.join(max(deadline - time.monotonic(), 0))

    def _check_idle(self) -> None:
        if self._job and self._job.state in ("running", "cancelling"):
            raise Refusal(409, f"Calibration {self._job.id} is under way. Wait, or cancel it.")

    def _run(
        self, caller: Caller, reader: Principal, fit: Fit, save: bool, recorded: Future[None]
    ) -> None:
        try:
            with self._audit.changing("calibrate", caller, [], reader=reader, dry_run=not save):
                recorded.set_result(None)
                self._finish(fit(self._between_steps), save)
        except BaseException as error:  # A Rust library's panic is no `Exception`.
            cause = error if isinstance(error, Exception) else RuntimeError(type(error))
            refusal = refusal_for(cause)
            if refusal.kind == _CANCELLED:
                self._update(state="cancelled")
            else:
                self._update(state="failed", error=Cause(**refusal.body()["error"]))
            if not recorded.done():
                recorded.set_exception(refusal)

    def _between_steps(self, progress: str) -> None:
        self._update(progress=progress)
        self._check_wanted()
        deadline = time.monotonic() + _LONGEST_PAUSE_SECONDS
        for lane in self._ahead:
            lane.wait_until_idle(deadline - time.monotonic())
        self._check_wanted()

    def _finish(self, report: CalibrationReport, save: bool) -> None:
        with self._lock:
            self._check_wanted()
            if save:
                self._audit.check()
                self._rag.set_calibration(report.calibration)
            self._update(state="done", report=replace(report, saved=save))

    def _check_wanted(self) -> None:
        if self.latest().state == "cancelling":
            raise Refusal(409, "The calibration was cancelled.", kind=_CANCELLED)

    def _update(self, **changes: Any) -> None:
        with self._lock:
            self._job = replace(self.latest(), **changes)


# ~ Runs a batch of waiting questions: each is retrieved alone, then all are decoded together.
#
# Claims and questions to be written wait in the same queue. They run one by one, after the rest.


@dataclass(frozen=True)
class Question:
    retrieve: Callable[[], Retrieved]
    """Called when its turn comes, so that a revocation made while it waited holds."""
    mode: Mode | None
    decoding: Decoding = field(default_factory=Decoding)
    retrieved: Future[Retrieved] = field(default_factory=Future)


@dataclass(frozen=True)
class Claim(Question):
    """Its result is a Verdict."""

    mode: None = None


Writing = Callable[[], WrittenQuestion]


def answer_batch(rag: Rag, metrics: Metrics, batch: list[Job[Any]]) -> None:
    """Each job's work is a Question or a Writing."""
    metrics.batches.observe(len(batch))
    found = [(job, _retrieve(job)) for job in batch if isinstance(job.work, Question)]
    pending, claims = [], []
    for job, retrieved in found:
        if retrieved is not None and not job.result.done():
            span = job.context.run(start_span, "generate")
            span.set_attribute("rag.batch_size", len(batch))
            job.result.add_done_callback(lambda _, span=span: span.end())  # type: ignore[misc]
            if isinstance(job.work, Claim):
                claims.append((job, retrieved))
            else:
                work = job.work
                pending.append(
                    Pending(retrieved, work.mode, job.result, work.decoding, job.context)
                )
    if pending:
        rag.settle(pending)
    for job, retrieved in claims:
        try:
            job.finish(rag.judge(retrieved, cancelled=job.result.cancelled))
        except Exception as error:
            job.fail(error)
    for job in batch:
        if not isinstance(job.work, Question) and not job.result.cancelled():
            one_by_one([job])


def count_outcome(metrics: Metrics, result: Future[Answer | Verdict | WrittenQuestion]) -> None:
    if result.cancelled():
        metrics.answers.labels("abandoned").inc()
    elif result.exception():
        metrics.answers.labels("failed").inc()
    else:
        metrics.answered(result.result())


def _retrieve(job: Job[Question]) -> Retrieved | None:
    if job.result.cancelled():
        return None
    try:
        retrieved = job.context.run(job.work.retrieve)
    except Exception as error:
        job.fail(error)
        return None
    with suppress(InvalidStateError):
        job.work.retrieved.set_result(retrieved)
    return retrieved


# ~ Loads the models, then keeps watch on the cluster, so that a probe never waits for either.


_PROBE_SECONDS: Final = 2
_STALE_SECONDS: Final = 10
_RETRY_SECONDS: Final = 60


class Readiness:
    def __init__(self, rag: Rag, needs_index: bool) -> None:
        self._rag, self._needs_index = rag, needs_index
        self.failure: Exception | None = None
        """Why the models did not load."""
        self._loaded = False
        self._stopped = threading.Event()
        self._answered_at = -float("inf")
        self._fault = ""

    def start(self, on_loaded: Callable[[], None], on_failure: Callable[[], None]) -> None:
        threading.Thread(target=self._watch, args=(on_loaded, on_failure), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def check_loaded(self) -> None:
        if not self._loaded:
            raise Refusal(503, "The models are still loading. Try again shortly.", retry_after=5)

    def check(self) -> None:
        self.check_loaded()
        if self._needs_index and time.monotonic() - self._answered_at > _STALE_SECONDS:
            message = "OpenSearch does not answer, or the index is unusable. See the service's log."
            raise Refusal(503, message, retry_after=_PROBE_SECONDS)

    def _watch(self, on_loaded: Callable[[], None], on_failure: Callable[[], None]) -> None:
        try:
            self._probe((ClusterError, IncompatibleIndexError))
            self._loaded = True
            on_loaded()
        except Exception as error:
            self.failure = error
            on_failure()
            return
        threading.Thread(target=self._prepare, daemon=True).start()
        while self._needs_index and not self._stopped.wait(_PROBE_SECONDS):
            self._probe((RagError,))

    def _prepare(self) -> None:
        """Apart from the probe, as exporting a reindex's encoder can take minutes."""
        pause = _PROBE_SECONDS
        while self._needs_index and not self._stopped.wait(pause):
            pause = _PROBE_SECONDS
            try:
                self._rag.prepare_for_swap()
            except ModelError as error:
                log.warning("A reindex is building with an encoder that does not load: %s", error)
                pause = _RETRY_SECONDS
            except RagError:
                pass  # The probe reports these.

    def _probe(self, passing: tuple[type[RagError], ...]) -> None:
        """Once the models are loaded, this only compares the encoder with the index's."""
        try:
            self._rag.load(encoder=self._needs_index)
        except passing as error:
            self._note(error)
        else:
            self._answered_at, self._fault = time.monotonic(), ""

    def _note(self, error: RagError) -> None:
        self._answered_at = -float("inf")
        if str(error) != self._fault:
            self._fault = str(error)
            log.warning("%s", error)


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
