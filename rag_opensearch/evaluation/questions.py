"""Read questions with known answers from JSON Lines, JSON, CSV or a workbook.

Each file's rows are first brought to the form that JSON Lines gives them.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from python_calamine import CalamineError

from rag_opensearch.acl import Principal
from rag_opensearch.errors import InputError, check_instance, check_text
from rag_opensearch.evaluation.needs import check_needs, plain_words
from rag_opensearch.formats.acl_fields import check_value, json_list, split_names
from rag_opensearch.formats.json import array_rows
from rag_opensearch.formats.jsonl import describe, fold_keys, parse_json, read_id, read_rows
from rag_opensearch.formats.options import Options, ends_with, fold
from rag_opensearch.formats.parsed import Entry, Row
from rag_opensearch.formats.registry import PARSERS
from rag_opensearch.formats.sheets import delimited, workbook
from rag_opensearch.formats.sheets.documents import Wanted, check_blanks, rows_under
from rag_opensearch.formats.sheets.layout import Book
from rag_opensearch.formats.text import (
    check_encoding,
    decode,
    guess_notice,
    refuse_guessed,
    unreadable,
)
from rag_opensearch.retrieval.retriever import check_history
from rag_opensearch.settings import MAX_QUESTION_LENGTH
from rag_opensearch.types import Failure, Notify, Turn

_IS_CLAIM: Final = "is claim"  # The key that marks a claim's row.
_CLAIM_KEYS: Final = ("claim", "label")
_ASKER_KEYS: Final = ("user", "groups", "tenant")
_KEYS: Final = ("answers", "gold", "reader", "forbidden", "needs", "evidence", "kind", "history")
_OPTIONAL: Final = ("answer", *_KEYS, *_ASKER_KEYS)
_ASKER_PREFIX: Final = re.compile(r"reader[ ._](?=(user|groups|tenant)$)")
_BETWEEN_TEXTS: Final = re.compile(r"[|\n]")
_MAY_SEPARATE: Final = re.compile(r";|(?<!\d),|,(?!\d{3}\b)")

# Where a spreadsheet would start a formula. In much of Europe it also splits a CSV at semicolons.
_CELL_START: Final = r"((?:^|;)[\s\"]*)"
_FORMULA: Final = r"(?='*[-=+@\uff0d\uff1d\uff0b\uff20])"


@dataclass(frozen=True)
class Question:
    """With no `answers`, abstaining is right. `gold` holds the ids of documents that answer it.

    `reader` replaces the evaluation's asker. `forbidden` holds document ids and texts that must not
    reach whoever asks.
    """

    text: str
    answers: tuple[str, ...]
    gold: tuple[str, ...] = ()
    source: str | None = field(default=None, compare=False)
    reader: Principal | None = None
    forbidden: tuple[str, ...] = field(default=(), repr=False)
    is_claim: bool = field(default=False, compare=False)
    """True if its row called it a claim. Its answer is then a label."""
    needs: tuple[str, ...] = field(default=(), kw_only=True)
    """Regular expressions that a useful answer all matches."""
    evidence: str | None = field(default=None, kw_only=True)
    """Words of the source. Showing them keeps an answer that is not useful from a dead end."""
    kind: str | None = field(default=None, kw_only=True)
    """`factual`, `yesno` and `keyword` allow a useful answer fewer words than any other."""
    history: tuple[Turn, ...] = field(default=(), kw_only=True)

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
        check_needs(self.needs)
        if self.needs and not self.answers:
            raise InputError("`needs` is given, but no `answers`. Add one, or leave `needs` out.")
        if self.kind is not None:
            check_text(self.kind, "`kind`")
        if self.evidence is not None:
            check_text(self.evidence, "`evidence`")
            if not plain_words(self.evidence):
                raise InputError("`evidence` has no words. Copy some from the source.")
        check_history(self.history)

    def place(self, number: int) -> str:
        """Name it for a message, as the `number`th question, without its text."""
        return self.source or f"Question {number}"

    @property
    def key(self) -> str:
        """A hash that pairs this question with itself in another run. Saved reports hold it."""
        who = self.reader and [self.reader.user, sorted(self.reader.groups), self.reader.tenant]
        parts = [self.text, sorted(set(self.answers)), sorted(set(self.gold)), who]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def read_questions(
    path: str | Path,
    limit: int | None = None,
    *,
    encoding: str | None = None,
    claims: bool = False,
    notify: Notify | None = None,
) -> list[Question]:
    """Read up to `limit` questions. One bad row refuses the file: skipping it would bias scores.

    With `claims`, the keys `claim` and `label` may stand for `question` and `answer`. `notify`
    hears of an encoding that was guessed.
    """
    check_encoding(encoding)
    if limit is not None and limit < 1:
        raise InputError(f"The limit must be 1 or more, not {limit}.")
    questions, guess = [], None
    for row in _question_rows(Path(path), encoding, claims):
        try:
            questions.append(question_from_row(row))
        except InputError as error:
            raise InputError(f"{row.source}: {error}") from None
        guess = row.guess
        if len(questions) == limit:
            break
    if not questions:
        raise InputError(f"{path} has no questions. Add rows with `question` and `answers`.")
    if guess and notify:
        notify(f"{path}: {guess_notice(guess)}")
    return questions


def question_from_row(row: Row) -> Question:
    fields = fold_keys(row.fields, ("question", *_KEYS))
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
    # A misread `forbidden` would never be found, and the check for leaks would pass.
    for key in ("reader", "forbidden"):
        refuse_guessed(fields.get(key), row, f"`{key}`")
    is_claim = fields.get(_IS_CLAIM) is True
    question = Question(
        text, tuple(answers), ids, row.source, _asker(fields), _forbidden(fields), is_claim
    )
    return replace(question, history=_history(fields), **_usefulness(fields))


def as_text_cell(text: str) -> str:
    """Put an apostrophe before any formula. `read_questions` takes it off a question again."""
    return re.sub(_CELL_START + _FORMULA, r"\1'", text)


def _usefulness(fields: dict[str, Any]) -> dict[str, Any]:
    needs, kind = fields.get("needs"), fields.get("kind")
    # Files from elsewhere, such as FEVER's, mean other things by `evidence` and `kind`.
    if needs is None or needs == []:
        return {"kind": kind if isinstance(kind, str) else None}
    listed = tuple(needs) if isinstance(needs, list) else needs
    return {"needs": listed, "evidence": fields.get("evidence"), "kind": kind}


def _history(fields: dict[str, Any]) -> tuple[Turn, ...]:
    turns = [] if fields.get("history") is None else fields["history"]
    if not isinstance(turns, list) or not all(
        isinstance(turn, dict) and "question" in turn for turn in turns
    ):
        raise InputError(
            '`history` must be a list such as [{"question": "Who?", "answer": "Jo"}], oldest first.'
        )
    return tuple(Turn(turn["question"], turn.get("answer")) for turn in turns)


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
        who = folded.startswith(("reader", *_ASKER_KEYS, "group")) or get_close_matches(
            folded, ["reader", "groups", "tenant"], 1, 0.8
        )
        if fields.get("forbidden") and who and key not in ("reader", "header"):
            raise InputError(
                f"The key {describe(key)} would be ignored. Put it inside `reader`, or in a table "
                "name its column `user`, `groups` or `tenant`."
            )


def _asker(fields: dict[str, Any]) -> Principal | None:
    if (given := fields.get("reader")) is None:
        return None
    named = fold_keys(given, _ASKER_KEYS) if isinstance(given, dict) else {}
    if "user" not in named or not named.keys() <= set(_ASKER_KEYS):
        raise InputError("`reader` must have `user`, and besides it only `groups` and `tenant`.")
    user, groups, tenant = map(named.get, _ASKER_KEYS)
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


def _question_rows(path: Path, encoding: str | None, claims: bool) -> Iterator[Row]:
    try:
        entries = _entries(path, encoding, claims)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(str(unreadable(path, error))) from None
    except (BadZipFile, CalamineError, ParseError):
        raise InputError(f"{path}: The file is damaged. Open it and save it again.") from None
    for entry in entries:
        if isinstance(entry, Failure):
            raise InputError(str(entry))
        if isinstance(entry, Row):
            try:
                claim = _from_claim(entry.fields) if claims else None
                fields = (_from_cells if entry.of_table else _from_json)(claim or entry.fields)
            except InputError as error:
                raise InputError(f"{entry.source}: {error}") from None
            yield replace(entry, fields=fields | {_IS_CLAIM: True} if claim else fields)


def _entries(path: Path, encoding: str | None, claims: bool) -> Iterable[Entry]:
    if ends_with(path, PARSERS["sheets.workbook"]):
        return _table_rows(path, workbook.read_book(path, Options()), claims)
    if ends_with(path, PARSERS["sheets.delimited"]):
        decoded = decode(path.read_bytes(), encoding)
        return decoded.marked(_table_rows(path, delimited.read_book(path, decoded.text), claims))
    if ends_with(path, PARSERS["json"]):
        decoded = decode(path.read_bytes(), encoding)
        if decoded.text.lstrip().startswith("["):
            return decoded.marked(array_rows(path, parse_json(decoded.text)))
    return read_rows(path, encoding)


def _table_rows(path: Path, book: Book, claims: bool) -> list[Entry]:
    cells = {fold(text) for s in book.sheets for line in s.lines for text in line.cells.values()}
    required = (
        _CLAIM_KEYS if claims and "claim" in cells and "question" not in cells else ["question"]
    )
    entries = rows_under(path, book, Wanted(required, _OPTIONAL, one_table=True))
    names = {fold(name) for row in entries if isinstance(row, Row) for name in row.fields}
    if "forbidden" in names:
        check_blanks(book, "forbidden")
    return entries


def _from_claim(fields: dict[str, Any]) -> dict[str, Any] | None:
    """Give a claim's row a question's keys. Return None for any other row."""
    keys = {fold(key): key for key in fields}
    if "claim" not in keys or "question" in keys:
        return None
    if not isinstance(label := fields.get(keys.get("label", "")), str) or not label.strip():
        raise InputError("The claim needs a `label`: SUPPORTS, REFUTES or NOT ENOUGH INFO.")
    others = {key: value for key, value in fields.items() if fold(key) not in _CLAIM_KEYS}
    return others | {"question": fields[keys["claim"]], "answer": label}


def _from_json(fields: dict[str, Any]) -> dict[str, Any]:
    """Accept `answer`, as one text or a list, for `answers`."""
    keys = {fold(key): key for key in fields}
    if "answers" in keys or "answer" not in keys:
        return fields
    answer = fields[keys["answer"]]
    return fields | {"answers": [str(answer)] if type(answer) in (str, int, float) else answer}


def _from_cells(named: dict[str, str]) -> dict[str, Any]:
    cells = {_ASKER_PREFIX.sub("", fold(name)): text for name, text in named.items()}
    if len(cells) < len(named) or {"answer", "answers"} <= cells.keys():
        raise InputError("Two columns mean the same, as `answer` and `answers` do. Keep one.")
    others = {name: text for name, text in cells.items() if name not in _OPTIONAL}
    if "question" in others:
        others["question"] = re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", others["question"])
    return others | {
        "answers": _answers(cells),
        "gold": split_names(cells.get("gold"), "`gold`"),
        "reader": _asker_cells(cells),
        "forbidden": _forbidden_cell(cells.get("forbidden", "")),
        "needs": _needs_cell(cells.get("needs", "")),
        "evidence": cells.get("evidence") or None,
        "kind": cells.get("kind") or None,
        "history": parse_json(cells.get("history") or "[]"),
    }


def _answers(cells: dict[str, str]) -> list[str]:
    name = "answer" if "answer" in cells else "answers"
    if name not in cells:
        raise InputError("There is no `answer` or `answers` column. Add one.")
    text = cells[name]
    if (listed := json_list(text, f"`{name}`")) is not None:
        return listed
    answers = _texts(text, f"`{name}`")
    if not answers:
        raise InputError(f"`{name}` is empty. Fill it in, or write [] where abstaining is right.")
    return [text] if name == "answer" else answers


def _forbidden_cell(text: str) -> list[str]:
    if (listed := json_list(text, "`forbidden`")) is not None:
        return listed
    # Two entries taken for one would never be found, and the check would pass.
    if _MAY_SEPARATE.search(text):
        raise InputError(
            "`forbidden` has a comma or a semicolon, so it could be one entry or several. "
            'Put | between entries, or write a JSON list such as ["pay", "Smith, Jo"].'
        )
    return _texts(text, "`forbidden`")


def _needs_cell(text: str) -> list[str] | None:
    """A pattern may hold | and start with [, so only a line break or JSON parts two."""
    if re.match(r'\s*\[\s*["\]]', text):
        return json_list(text, "`needs`")
    check_value(text, "`needs`")
    return [pattern for line in text.splitlines() if (pattern := line.strip())]


def _texts(text: str, what: str) -> list[str]:
    check_value(text, what)
    return [entry for part in _BETWEEN_TEXTS.split(text) if (entry := part.strip())]


def _asker_cells(cells: dict[str, str]) -> object:
    reader, user, groups, tenant = (cells.get(name, "") for name in ("reader", *_ASKER_KEYS))
    if reader.startswith("{") and not (user or groups or tenant):
        return parse_json(reader)
    if not (reader or user or groups or tenant):
        return None
    users = [*split_names(reader, "`reader`"), *split_names(user, "`user`")]
    if len(users) != 1 or users[0].startswith(("user:", "group:")):
        raise InputError("Say who asks with one plain name, in either `user` or `reader`.")
    check_value(tenant, "`tenant`")
    return {"user": users[0], "groups": split_names(groups, "`groups`"), "tenant": tenant or None}
