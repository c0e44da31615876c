"""Read a file of questions with known answers."""

import hashlib
import json
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.question_files import CLAIM, question_rows
from rag_opensearch.ingest.jsonl import Row, check_encoding, describe, fold_keys, read_id
from rag_opensearch.settings import MAX_QUESTION_LENGTH, check_instance
from rag_opensearch.types import Principal, check_text

_READER_KEYS: Final = ("user", "groups", "tenant")


@dataclass(frozen=True)
class Question:
    """With no `answers`, abstaining is right. `gold` holds the ids of documents that answer it.

    `reader` replaces the evaluation's own. `forbidden` holds document ids and texts that must not
    reach whoever asks.
    """

    text: str
    answers: tuple[str, ...]
    gold: tuple[str, ...] = ()
    source: str | None = field(default=None, compare=False)
    reader: Principal | None = None
    forbidden: tuple[str, ...] = field(default=(), repr=False)
    is_claim: bool = field(default=False, compare=False)
    """Whether its row called it a claim. Its answer is then a label."""

    def __post_init__(self) -> None:
        check_instance(self.reader, Principal, "reader")
        if not isinstance(self.forbidden, list | tuple):
            raise InputError('`forbidden` must be a list of document ids or texts, as in ["pay"].')
        for entry in self.forbidden:
            check_text(entry, "Each entry of `forbidden`")
            if not entry.strip() or len(entry) > MAX_QUESTION_LENGTH:
                raise InputError(
                    f"Each entry of `forbidden` must have 1 to {MAX_QUESTION_LENGTH} characters."
                )

    def place(self, number: int) -> str:
        """How a message names it, as the `number`th question, without its text."""
        return self.source or f"Question {number}"

    @property
    def key(self) -> str:
        """What pairs this question with itself in another run. Saved reports hold it."""
        who = self.reader and [self.reader.user, sorted(self.reader.groups), self.reader.tenant]
        parts = [self.text, sorted(set(self.answers)), sorted(set(self.gold)), who]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def read_questions(
    path: str | Path, limit: int | None = None, *, encoding: str = "utf-8", claims: bool = False
) -> list[Question]:
    """The first `limit` questions. One bad row refuses the file: skipping it would bias scores.

    With `claims`, the keys `claim` and `label` may stand for `question` and `answer`.
    """
    check_encoding(encoding)
    if limit is not None and limit < 1:
        raise InputError(f"The limit must be 1 or more, not {limit}.")
    questions = []
    for row in question_rows(Path(path), encoding, claims):
        try:
            questions.append(question_from_row(row))
        except InputError as error:
            raise InputError(f"{row.source}: {error}") from None
        if len(questions) == limit:
            break
    if not questions:
        raise InputError(f"{path} has no questions. Add rows with `question` and `answers`.")
    return questions


def question_from_row(row: Row) -> Question:
    fields = fold_keys(row.fields, ("question", "answers", "gold", "reader", "forbidden"))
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
    _refuse_misspelt_keys(fields)
    is_claim = fields.get(CLAIM) is True
    return Question(
        text, tuple(answers), ids, row.source, _reader(fields), _forbidden(fields), is_claim
    )


def _refuse_misspelt_keys(fields: dict[str, Any]) -> None:
    """Other keys are ignored, but ignoring these would pass a leak check that was not run."""
    for key in fields:
        folded = key.strip().lower()
        alike = folded.startswith("forbidden") or get_close_matches(folded, ["forbidden"], 1, 0.8)
        if alike and key != "forbidden":
            raise InputError(
                f"The key {describe(key)} would be ignored. Write `forbidden`, or if it means "
                "something else, give it a name less like that."
            )
        who = folded.startswith(("reader", *_READER_KEYS, "group")) or get_close_matches(
            folded, ["reader", "groups", "tenant"], 1, 0.8
        )
        if fields.get("forbidden") and who and key not in ("reader", "header"):
            raise InputError(
                f"The key {describe(key)} would be ignored. Put it inside `reader`, or in a table "
                "name its column `user`, `groups` or `tenant`."
            )


def _reader(fields: dict[str, Any]) -> Principal | None:
    if (given := fields.get("reader")) is None:
        return None
    named = fold_keys(given, _READER_KEYS) if isinstance(given, dict) else {}
    if "user" not in named or not named.keys() <= set(_READER_KEYS):
        raise InputError("`reader` must have `user`, and besides it only `groups` and `tenant`.")
    user, groups, tenant = map(named.get, _READER_KEYS)
    if not isinstance(groups, list | None):
        raise InputError(f'`groups` must be a list such as ["hr"], not {describe(groups)}.')
    return Principal(
        read_id(user, "`user`"),
        [read_id(group, "Each name in `groups`") for group in groups or ()],
        None if tenant is None else read_id(tenant, "`tenant`"),
    )


def _forbidden(fields: dict[str, Any]) -> tuple[str, ...]:
    entries = [] if fields.get("forbidden") is None else fields["forbidden"]
    # The entries are secrets, so unlike other bad values they are not quoted back.
    if not isinstance(entries, list) or not all(type(entry) in (str, int) for entry in entries):
        raise InputError('`forbidden` must be a list of document ids or texts, as in ["pay"].')
    return tuple(map(str, entries))
