"""Start, watch, cancel and undo a calibration. It holds for every user, so it is a write."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any, Final

from pydantic import Field

from rag_opensearch import evaluation
from rag_opensearch.acl import Principal
from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.calibrating import MIN_ANSWERS
from rag_opensearch.evaluation.questions import question_from_row
from rag_opensearch.formats.parsed import Row
from rag_opensearch.server import guard
from rag_opensearch.server.calibrations import CalibrationJob
from rag_opensearch.server.guard import TheCaller, TheService
from rag_opensearch.server.routes import Body
from rag_opensearch.server.settings import MAX_CALIBRATION_BYTES
from rag_opensearch.types import Notify

_MAX_QUESTIONS: Final = 2000
# A step cannot be interrupted, and takes longer with each of these.
_MAX_LABELS: Final = 100
_USUAL_WRITTEN: Final = 200

router = guard.router("write", MAX_CALIBRATION_BYTES)

_Rows = Annotated[
    list[dict[str, Any]], Field(min_length=MIN_ANSWERS, max_length=_MAX_QUESTIONS, fail_fast=True)
]


# The OpenAPI schema has this name.
class Reader(Body):
    user: str
    groups: list[str] = Field(default_factory=list, fail_fast=True)
    tenant: str | None = None


class Calibrate(Body):
    reader: Reader = Field(description="Who asks the questions. The audit log names them.")
    questions: _Rows | None = Field(
        default=None, description="Rows as for `eval`. Without them, some are written."
    )
    limit: Annotated[int, Field(ge=MIN_ANSWERS, le=_MAX_QUESTIONS)] | None = None
    error_rate: float = Field(default=0.1, ge=0, le=1)
    hide: float = Field(default=0.25, ge=0, le=1)
    dry_run: bool = False


class Cancel(Body):
    id: str


class Reset(Body):
    """It has no keys."""


@dataclass(frozen=True)
class Removed:
    calibration: None = None


@router.post("/v1/calibrate", status_code=202)
async def calibrate(body: Calibrate, caller: TheCaller, service: TheService) -> CalibrationJob:
    """Start to fit confidence and abstention. Only one calibration runs at a time."""
    service.readiness.check_loaded()
    asker = Principal(body.reader.user, body.reader.groups, body.reader.tenant)
    rows = body.questions
    questions = None if rows is None else await asyncio.to_thread(_questions, rows[: body.limit])

    def fit(progress: Notify) -> evaluation.CalibrationReport:
        return evaluation.calibrate(
            service.rag,
            questions,
            asker,
            error_rate=body.error_rate,
            hide=body.hide,
            count=body.limit or _USUAL_WRITTEN,
            save=False,
            progress=progress,
        )

    start = service.calibrations.start
    return await asyncio.to_thread(start, caller, asker, fit, not body.dry_run)


@router.get("/v1/calibrate/status")
async def calibration_status(service: TheService) -> CalibrationJob:
    """The latest calibration of this process, with its report once it is done."""
    return service.calibrations.latest()


@router.post("/v1/calibrate/cancel")
async def cancel_calibration(body: Cancel, service: TheService) -> CalibrationJob:
    """Stop it after its current step, storing nothing. One that has ended stays as it is."""
    return await asyncio.to_thread(service.calibrations.cancel, body.id)


@router.post("/v1/calibrate/reset")
async def reset_calibration(body: Reset, caller: TheCaller, service: TheService) -> Removed:
    """Remove the index's calibration."""
    await asyncio.to_thread(service.calibrations.reset, caller)
    return Removed()


def _questions(rows: list[dict[str, Any]]) -> list[evaluation.Question]:
    questions = []
    for number, fields in enumerate(rows):
        source = f"questions[{number}]"
        try:
            question = question_from_row(Row(source, fields))
            if question.reader:
                raise InputError(
                    "It names a reader, whom the audit log would miss. Leave that out."
                )
            if max(len(question.answers), len(question.gold)) > _MAX_LABELS:
                raise InputError(f"It has over {_MAX_LABELS} `answers` or `gold` ids. Send fewer.")
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        questions.append(question)
    return questions
