"""Run one calibration at a time in the background. Between its steps it yields to questions."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Final, Literal

from rag_opensearch.acl import Principal
from rag_opensearch.evaluation import CalibrationReport
from rag_opensearch.rag import Rag
from rag_opensearch.server.auth import Caller
from rag_opensearch.server.problems import Cause, Refusal, refusal_for
from rag_opensearch.server.queue import WorkQueue
from rag_opensearch.server.telemetry import Audit
from rag_opensearch.types import (
    Notify,
)

# Under a load that never lets up, it must still end.
_LONGEST_PAUSE_SECONDS: Final = 5.0
_CANCELLED: Final = "cancelled"

Fit = Callable[[Notify], CalibrationReport]
"""Fits without storing, and reports each step."""


@dataclass(frozen=True)
class CalibrationJob:
    """It holds counts, scores and the models' names, and no text of a document or question."""

    id: str
    state: Literal["running", "cancelling", "done", "failed", "cancelled"] = "running"
    progress: str = "Starting"
    report: CalibrationReport | None = None
    error: Cause | None = None


class Calibrations:
    def __init__(self, rag: Rag, audit: Audit, ahead: Sequence[WorkQueue[Any]]) -> None:
        """Work in the queues `ahead` goes first."""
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

    def start(self, caller: Caller, asker: Principal, fit: Fit, save: bool) -> CalibrationJob:
        """Start a job, and return once the audit log has recorded that."""
        recorded: Future[None] = Future()
        with self._lock:
            self._check_idle()
            self._job = job = CalibrationJob(caller.request_id)
            work = caller, asker, fit, save, recorded
            self._thread = threading.Thread(None, self._run, "rag-calibrate", work, daemon=True)
            self._thread.start()
        recorded.result()
        return job

    def cancel(self, job_id: str) -> CalibrationJob:
        """Ask a job to stop. One that this leaves `cancelling` stores nothing."""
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
        self, caller: Caller, asker: Principal, fit: Fit, save: bool, recorded: Future[None]
    ) -> None:
        try:
            with self._audit.changing("calibrate", caller, [], reader=asker, dry_run=not save):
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
        self._check_not_cancelled()
        deadline = time.monotonic() + _LONGEST_PAUSE_SECONDS
        for queue in self._ahead:
            queue.wait_until_idle(deadline - time.monotonic())
        self._check_not_cancelled()

    def _finish(self, report: CalibrationReport, save: bool) -> None:
        with self._lock:
            self._check_not_cancelled()
            if save := save and report.changed:
                self._audit.check()
                self._rag.set_calibration(report.calibration)
            self._update(state="done", report=replace(report, saved=save))

    def _check_not_cancelled(self) -> None:
        if self.latest().state == "cancelling":
            raise Refusal(409, "The calibration was cancelled.", kind=_CANCELLED)

    def _update(self, **changes: Any) -> None:
        with self._lock:
            self._job = replace(self.latest(), **changes)
