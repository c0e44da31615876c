"""A report as a stored file: what `--json` prints, and what a later run reads of it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.destination import write_whole
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.evaluation.report import FORMAT_VERSION, Report
from rag_opensearch.ingest.jsonl import describe, unreadable


class _Question(BaseModel):
    text: str
    answers: tuple[str, ...]
    gold: tuple[str, ...]


class _Attempt(BaseModel):
    exact_match: bool
    f1: Annotated[float, Field(ge=0, le=1)]


class SavedOutcome(BaseModel):
    """The part of an outcome that a comparison reads. Other keys are free to change."""

    question: _Question
    gold_rank: int | None
    answer_rank: int | None
    attempts: dict[str, _Attempt]
    key: str = ""

    def model_post_init(self, _context: object) -> None:
        # An unversioned report has no keys, nor readers of the questions' own.
        asked = self.question
        self.key = self.key or Question(asked.text, asked.answers, asked.gold).key


class _Saved(BaseModel):
    outcomes: Annotated[list[SavedOutcome], Field(min_length=1)]


def write_json(report: Report, path: str | Path) -> None:
    """Save what `eval --json` prints, readable by its owner only."""
    write_whole(path, json.dumps(asdict(report), indent=2) + "\n")


def saved_outcomes(source: str | Path | Report) -> list[SavedOutcome]:
    if isinstance(source, Report):
        return _Saved.model_validate(source, from_attributes=True).outcomes
    remedy = "Save the output of `eval --json`, to another file than this run's."
    try:
        # As bytes, so that the UTF-16 of a redirection in PowerShell is read too.
        fields = json.loads(Path(source).expanduser().read_bytes())
    except OSError as error:
        raise InputError(str(unreadable(Path(source), error))) from None
    except (ValueError, RecursionError):
        raise InputError(f"{source} is empty or is not one JSON value. {remedy}") from None
    if isinstance(fields, dict) and fields.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(
            f"{source} has report format {describe(fields['version'])}, and this release reads "
            f"format {FORMAT_VERSION}. Upgrade, or save the report again with this release."
        )
    try:
        return _Saved.model_validate(fields).outcomes
    except ValidationError as error:
        # Pydantic's own message quotes the value, which may be a document's text.
        where = ".".join(map(str, error.errors()[0]["loc"])) or "outcomes"
        raise InputError(
            f"{source} is not a report: `{where}` is missing or wrong. {remedy}"
        ) from None
