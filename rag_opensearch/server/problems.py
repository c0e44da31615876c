"""What a caller is told when a request fails."""

import json
import logging
import math
import traceback
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Final

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from rag_opensearch import errors
from rag_opensearch.generation.verify import check_claim
from rag_opensearch.retrieval.retriever import check_question
from rag_opensearch.settings import MAX_QUESTION_LENGTH, MAX_TURN_LENGTH, MAX_TURNS
from rag_opensearch.types import IngestError, IngestReport, Turn

log: Final = logging.getLogger("rag_opensearch.server")

_TYPES: Final = {
    400: "malformed",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "timeout",
    409: "conflict",
    413: "too_large",
    415: "not_json",
    422: "invalid_input",
    429: "overloaded",
    500: "internal",
    501: "unsupported",
    503: "unavailable",
}
_CALLERS_FAULTS: Final = {
    errors.InputError: 422,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.IncompatibleIndexError: 409,
}
_MAX_MESSAGE_LENGTH: Final = 1000


@dataclass(frozen=True)
class Cause:
    type: str
    message: str


@dataclass(frozen=True)
class Problem:
    """The body of every failure. `report` comes with an ingest that refused some documents."""

    error: Cause
    report: IngestReport | None = None


class Refusal(errors.RagError):
    """A failure with its HTTP status."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        kind: str | None = None,
        retry_after: float | None = None,
        report: IngestReport | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.retry_after, self.report = status, retry_after, report
        self.kind = kind or _TYPES.get(status, "refused")

    def body(self) -> dict[str, Any]:
        cause = Cause(self.kind, str(self)[:_MAX_MESSAGE_LENGTH])
        problem = asdict(Problem(cause, self.report))
        return {key: value for key, value in problem.items() if value is not None}

    def response(self) -> Response:
        headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        if self.retry_after is not None:
            headers["Retry-After"] = str(max(math.ceil(self.retry_after), 1))
        # As ASCII: a message may quote text that UTF-8 cannot hold.
        return Response(json.dumps(self.body()), self.status, headers, "application/json")


def refusal_for(error: Exception) -> Refusal:
    """Faults of the service are logged, and described to the caller only in outline."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return Refusal(422, _invalid(error))
    if isinstance(error, IngestError):
        return Refusal(422, str(error), kind="partly_stored", report=error.report)
    if isinstance(error, errors.RestrictedGeneratorError):
        return Refusal(403, str(error), kind="restricted")
    if isinstance(error, errors.UnsuitedGeneratorError):
        return Refusal(501, str(error))
    for kind, status in _CALLERS_FAULTS.items():
        if isinstance(error, kind):
            return Refusal(status, str(error))
    if isinstance(error, errors.RagError):
        log.error("%s", error)
    else:  # Without its message, which may hold a passage or a question.
        log.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    if isinstance(error, errors.ClusterError | errors.LocalNodeError):
        message = "OpenSearch could not be reached, or failed the request. See the service's log."
        return Refusal(503, message, retry_after=5)
    if isinstance(error, errors.EndpointError):
        message = "The generator's endpoint failed the request. See the service's log."
        return Refusal(503, message, retry_after=5)
    return Refusal(500, "The service failed. See its log.")


def _invalid(error: RequestValidationError) -> str:
    def describe(fault: dict[str, Any]) -> str:
        where = ".".join(str(step)[:100] for step in fault["loc"][1:])
        return f"`{where or 'body'}`: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."

    return " ".join(map(describe, error.errors()[:3]))


# ~ What the bodies of requests have in common.


class Body(BaseModel):
    """An unknown key is refused, so a misspelt `filter` or a smuggled `user` is never ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        # Pydantic's own check builds an error for every unknown key, however many.
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                raise ValueError(f"The key `{ascii(key[:100])[1:-1]}` is unknown. Use {known}")
        return given


def _question(text: str) -> str:
    check_question(text)
    return text


def _claim(text: str) -> str:
    check_claim(text)
    return text


def _answer(text: str) -> str:
    check_question(text, "answer")
    return text


_LENGTH = Field(json_schema_extra={"maxLength": MAX_QUESTION_LENGTH})
QuestionText = Annotated[str, AfterValidator(_question), _LENGTH]
ClaimText = Annotated[str, AfterValidator(_claim), _LENGTH]
AnswerText = Annotated[str, AfterValidator(_answer), _LENGTH]


class EarlierTurn(Body):
    question: str = Field(max_length=MAX_TURN_LENGTH)
    answer: Annotated[str, Field(max_length=MAX_TURN_LENGTH)] | None = None

    def turn(self) -> Turn:
        return Turn(self.question, self.answer)


History = Annotated[
    list[EarlierTurn],
    Field(
        max_length=MAX_TURNS,
        fail_fast=True,
        description="The turns that the question follows up, the oldest first.",
    ),
]
