"""Read a file of questions with known answers."""

from dataclasses import dataclass, field
from pathlib import Path

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.jsonl import Row, check_encoding, describe, fold_keys, read_id, read_rows
from rag_opensearch.settings import MAX_QUESTION_LENGTH
from rag_opensearch.types import Failure, check_text


@dataclass(frozen=True)
class Question:
    """With no `answers`, abstaining is right. `gold` holds the ids of documents that answer it."""

    text: str
    answers: tuple[str, ...]
    gold: tuple[str, ...] = ()
    source: str | None = field(default=None, compare=False)


def read_questions(
    path: str | Path, limit: int | None = None, *, encoding: str = "utf-8"
) -> list[Question]:
    """The first `limit` questions. One bad row refuses the file: skipping it would bias scores."""
    check_encoding(encoding)
    if limit is not None and limit < 1:
        raise InputError(f"The limit must be 1 or more, not {limit}.")
    questions = []
    for row in read_rows(Path(path), encoding):
        if isinstance(row, Failure):
            raise InputError(str(row))
        try:
            questions.append(_question(row))
        except InputError as error:
            raise InputError(f"{row.source}: {error}") from None
        if len(questions) == limit:
            break
    if not questions:
        raise InputError(f"{path} has no questions. Add rows with `question` and `answers`.")
    return questions


def _question(row: Row) -> Question:
    fields = fold_keys(row.fields, ("question", "answers", "gold"))
    for key in ("question", "answers"):
        if key not in fields:
            raise InputError(f"The row has no `{key}`; its keys are {describe([*fields])}. Add it.")
    text, answers = fields["question"], fields["answers"]
    gold = [] if fields.get("gold") is None else fields["gold"]
    check_text(text, "`question`")
    if not text.strip() or len(text) > MAX_QUESTION_LENGTH:
        raise InputError(f"`question` must have 1 to {MAX_QUESTION_LENGTH} characters of text.")
    if not isinstance(answers, list) or not all(isinstance(a, str) and a.strip() for a in answers):
        raise InputError(
            f'`answers` must be a list of texts such as ["16 weeks"], not {describe(answers)}. '
            "Write [] where abstaining is right."
        )
    if not isinstance(gold, list):
        raise InputError(f"`gold` must be a list of document ids, not {describe(gold)}.")
    ids = tuple(read_id(value, "Each id in `gold`") for value in gold)
    return Question(text, tuple(answers), ids, row.source)
