"""What the routes share: the queues and their batches, readiness, the audit log and metrics."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, TypeVar

from rag_opensearch.acl import Principal
from rag_opensearch.batch import side_by_side
from rag_opensearch.errors import (
    ClusterError,
    IncompatibleIndexError,
    InputError,
    ModelError,
    NotFoundError,
    RagError,
)
from rag_opensearch.generation.pending import Pending
from rag_opensearch.rag import Rag
from rag_opensearch.server.auth import Authenticator, Caller
from rag_opensearch.server.calibrations import Calibrations
from rag_opensearch.server.feedback import FeedbackKeeper
from rag_opensearch.server.oidc import Provider
from rag_opensearch.server.problems import Refusal, log
from rag_opensearch.server.queue import Job, RateLimiter, WorkQueue, run_calls
from rag_opensearch.server.sessions import Sessions
from rag_opensearch.server.settings import Demo, ServiceSettings
from rag_opensearch.server.telemetry import STDERR, STDOUT, Audit, Metrics
from rag_opensearch.settings import Decoding
from rag_opensearch.tracing import start_span
from rag_opensearch.types import (
    AnswerPart,
    Citation,
    DocumentText,
    Hit,
    Mode,
    Retrieved,
    WrittenQuestion,
)

# Each waiting ingest holds its body.
_WAITING_INGESTS: Final = 8
_WAITING_SIGN_INS: Final = 256
_USUAL_K: Final = 5
_PROBE_SECONDS: Final = 2
_STALE_SECONDS: Final = 10
_RETRY_SECONDS: Final = 60


@dataclass(frozen=True)
class QueuedQuestion:
    retrieve: Callable[[], Retrieved]
    """Called when its turn comes, so that a revocation made while it waited holds."""
    mode: Mode | None
    decoding: Decoding = field(default_factory=Decoding)
    on_part: Callable[[AnswerPart], object] | None = None
    retrieved: Future[Retrieved] = field(default_factory=Future)


@dataclass(frozen=True)
class QueuedClaim(QueuedQuestion):
    """Its result is a Verdict."""

    mode: None = None


_WriteQuestion = Callable[[], WrittenQuestion]
T = TypeVar("T")
Asked = TypeVar("Asked", bound=QueuedQuestion | _WriteQuestion)
_Calls = WorkQueue[Callable[[], object]]


class Service:
    """With `stdio` it serves one known user: it admits nobody, and a call waits for the models."""

    def __init__(
        self, rag: Rag, settings: ServiceSettings, demo: Demo | None, *, stdio: bool = False
    ) -> None:
        self.rag, self.settings, self.demo = rag, settings, demo
        provider = Provider(settings) if settings.oidc_issuer else None
        if not stdio:
            discover = provider.jwks_url if provider else None
            self.auth = Authenticator(settings, demo is not None, self._sign_in, discover)
        self.audit = Audit(rag.index, settings.audit_log or (STDERR if stdio else STDOUT))
        self.rates = RateLimiter(settings.requests_per_minute)
        self.metrics = Metrics()
        self.sessions: Sessions | None = None
        if (provider or settings.auth) and not demo:
            self.sessions = Sessions(settings, provider, self._sign_in, self.metrics)
        self.readiness = _Readiness(rag, demo is not None or settings.uses_index, lazy=stdio)
        self._queues: list[WorkQueue[Any]] = [self.audit.queue]
        size, workers = settings.queue_size, settings.workers
        # Apart, so that a revocation never waits for an ingest, nor the plugin for the cluster.
        answer = partial(_answer_batch, rag, self.metrics)
        # An endpoint gains nothing from a batch, so as many questions are under way, each alone.
        self._places = max(settings.batch_size * workers, 2) if rag.indices.models.endpoint else 0
        self._questions: WorkQueue[Any] = self._queue(
            "questions", answer, size, workers, self._places
        )
        self._plugin: WorkQueue[Any] = self._queue("plugin", answer, size, workers, self._places)
        self.searches: _Calls = self._queue("searches", run_calls, size, workers + 1)
        self.ingests: _Calls = self._queue("ingests", run_calls, _WAITING_INGESTS, 1)
        self.changes: _Calls = self._queue("changes", run_calls, size, 4)
        if settings.auth:
            self._sign_ins: _Calls = self._queue("sign_ins", run_calls, _WAITING_SIGN_INS, 4)
        # One at a time, so that a comment never overtakes the rating before it.
        self.ratings: _Calls = self._queue("feedback", run_calls, size, 1)
        self.feedback = FeedbackKeeper(rag, settings, self._queue("unanswered", run_calls, size, 1))
        self.calibrations = Calibrations(rag, self.audit, [self._questions, self._plugin])

    def close(self, deadline: float) -> None:
        self.readiness.stop()
        self.feedback.stop()
        self.calibrations.close(deadline)
        for queue in reversed(self._queues):
            queue.close(deadline)

    def check_k(self, k: int) -> None:
        if k > self.settings.max_k:
            raise InputError(f"`k` is {k}; the limit is {self.settings.max_k}. Ask for fewer.")

    def ask(self, caller: Caller, question: Asked, k: int) -> Job[Asked]:
        """Queue a question. Cancel the job's result to give it up."""
        self.check_k(k)
        self.readiness.check_loaded()
        # Passages that are read stay in memory until their batch ends.
        weight = 1 if self._places else max(k / _USUAL_K, 1) / self.settings.batch_size
        job = Job(question, caller.account, weight)
        (self._plugin if caller.via == "plugin_secret" else self._questions).submit(job)
        job.result.add_done_callback(self.metrics.count_outcome)
        if self.settings.keep_unanswered and isinstance(question, QueuedQuestion):
            keep = partial(self.feedback.keep_if_unanswered, caller, question.retrieved)
            job.result.add_done_callback(keep)
        return job

    def call(self, queue: _Calls, caller: Caller, work: Callable[[], T]) -> asyncio.Future[T]:
        """Run `work` in its turn. Cancelled while it waits, it never runs."""
        job: Job[Callable[[], object]] = Job(work, caller.account)
        queue.submit(job)
        return asyncio.wrap_future(job.result)

    async def record_shown(
        self, action: str, caller: Caller, hits: Sequence[Hit | Citation | DocumentText]
    ) -> None:
        """Write the hits to the audit log. Await it before any of them leaves the service."""
        await asyncio.to_thread(self.audit.shown, action, caller, hits)

    async def _sign_in(self, authorization: str) -> Principal:
        """Ask the cluster at every request, so that a changed role or password holds at once."""
        work = partial(self.rag.sign_in, authorization=authorization)
        return await self.call(self._sign_ins, Caller("opensearch"), work)

    def _queue(
        self,
        name: str,
        run: Callable[[list[Job[T]]], None],
        size: int,
        workers: int,
        places: int = 0,
    ) -> WorkQueue[T]:
        waited = self.metrics.waits.labels(name).observe
        queue = WorkQueue(name, run, size, workers, waited, places)
        self.metrics.queued.labels(name).set_function(lambda: len(queue))
        self._queues.append(queue)
        return queue


class _Readiness:
    """Loads the models, then polls the cluster, so that a probe never waits for either."""

    def __init__(self, rag: Rag, needs_index: bool, lazy: bool) -> None:
        self._rag, self._needs_index = rag, needs_index
        self.failure: Exception | None = None
        """Why the models did not load."""
        self._loaded = lazy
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
            self._probe((ClusterError, IncompatibleIndexError, NotFoundError))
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
        """Load a reindex's encoder ahead of its swap. An export can take minutes."""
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

    def _probe(self, tolerated: tuple[type[RagError], ...]) -> None:
        """Load the models. After the first time, this only checks the index's encoder."""
        try:
            self._rag.load(encoder=self._needs_index)
        except tolerated as error:
            self._note(error)
        else:
            self._answered_at, self._fault = time.monotonic(), ""

    def _note(self, error: RagError) -> None:
        self._answered_at = -float("inf")
        if str(error) != self._fault:
            self._fault = str(error)
            log.warning("%s", error)


def _answer_batch(rag: Rag, metrics: Metrics, batch: list[Job[Any]]) -> None:
    metrics.batches.observe(len(batch))
    answers = [partial(job.context.run, _answer, rag, job, len(batch)) for job in batch]
    side_by_side(answers, rag.indices.models.runtime.threads)


def _answer(rag: Rag, job: Job[Any], batch_size: int) -> None:
    """A question, a claim or a question to be written. Only its own caller hears of a failure."""
    work, result = job.work, job.result
    try:
        if result.cancelled():
            return
        if not isinstance(work, QueuedQuestion):
            job.finish(work())
            return
        retrieved = work.retrieve()
        with suppress(InvalidStateError):
            work.retrieved.set_result(retrieved)
        if result.cancelled():
            return
        span = start_span("generate")
        span.set_attribute("rag.batch_size", batch_size)
        result.add_done_callback(lambda _: span.end())
        if isinstance(work, QueuedClaim):
            job.finish(rag.judge(retrieved, cancelled=result.cancelled))
        else:
            rag.settle([Pending(retrieved, work.mode, result, work.decoding, on_part=work.on_part)])
    except Exception as error:
        job.fail(error)
