"""The rows of a question file of any kind, in the form that JSON Lines gives them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Final
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from python_calamine import CalamineError

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.cells import check_value, json_list, split_names
from rag_opensearch.ingest.columns import fold
from rag_opensearch.ingest.jsonl import Entry, Row, parse_json, read_rows, unreadable
from rag_opensearch.ingest.readers import delimited, workbook
from rag_opensearch.ingest.readers.json import array_rows
from rag_opensearch.ingest.readers.kinds import READERS, Options, ends_with
from rag_opensearch.ingest.readers.plain import read_text
from rag_opensearch.ingest.readers.sheet_rows import Wanted, check_blanks, rows_under
from rag_opensearch.types import Failure

CLAIM: Final = "is claim"
"""The key that marks a claim's row."""
_CLAIM: Final = ("claim", "label")
_READER: Final = ("user", "groups", "tenant")
_OPTIONAL: Final = ("answer", "answers", "gold", "reader", "forbidden", *_READER)
_READER_PART: Final = re.compile(r"reader[ ._](?=(user|groups|tenant)$)")
_BETWEEN_TEXTS: Final = re.compile(r"[|\n]")
_MAY_SEPARATE: Final = re.compile(r";|(?<!\d),|,(?!\d{3}\b)")


def question_rows(path: Path, encoding: str, claims: bool = False) -> Iterator[Row]:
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
            yield replace(entry, fields=fields | {CLAIM: True} if claim else fields)


def _entries(path: Path, encoding: str, claims: bool) -> Iterable[Entry]:
    if ends_with(path, READERS["delimited"]):
        book = delimited.read_book(path, Options(encoding))
    elif ends_with(path, READERS["workbook"]):
        book = workbook.read_book(path, Options(encoding))
    elif (
        ends_with(path, READERS["json"]) and (text := read_text(path, encoding)).lstrip()[:1] == "["
    ):
        return array_rows(path, parse_json(text))
    else:
        return read_rows(path, encoding)
    cells = {fold(text) for s in book.sheets for line in s.lines for text in line.cells.values()}
    required = _CLAIM if claims and "claim" in cells and "question" not in cells else ["question"]
    entries = rows_under(path, book, Wanted(required, _OPTIONAL, one_table=True))
    names = {fold(name) for row in entries if isinstance(row, Row) for name in row.fields}
    if "forbidden" in names:
        check_blanks(book, "forbidden")
    return entries


def _from_claim(fields: dict[str, Any]) -> dict[str, Any] | None:
    """A claim's row with a question's keys, or None if it is no claim's."""
    keys = {fold(key): key for key in fields}
    if "claim" not in keys or "question" in keys:
        return None
    if not isinstance(label := fields.get(keys.get("label", "")), str) or not label.strip():
        raise InputError("The claim needs a `label`: SUPPORTS, REFUTES or NOT ENOUGH INFO.")
    others = {key: value for key, value in fields.items() if fold(key) not in _CLAIM}
    return others | {"question": fields[keys["claim"]], "answer": label}


def _from_json(fields: dict[str, Any]) -> dict[str, Any]:
    """`answer`, as one text or a list, stands in for `answers`."""
    keys = {fold(key): key for key in fields}
    if "answers" in keys or "answer" not in keys:
        return fields
    answer = fields[keys["answer"]]
    return fields | {"answers": [str(answer)] if type(answer) in (str, int, float) else answer}


def _from_cells(named: dict[str, str]) -> dict[str, Any]:
    cells = {_READER_PART.sub("", fold(name)): text for name, text in named.items()}
    if len(cells) < len(named) or {"answer", "answers"} <= cells.keys():
        raise InputError("Two columns mean the same, as `answer` and `answers` do. Keep one.")
    others = {name: text for name, text in cells.items() if name not in _OPTIONAL}
    return others | {
        "answers": _answers(cells),
        "gold": split_names(cells.get("gold"), "`gold`"),
        "reader": _reader(cells),
        "forbidden": _forbidden(cells.get("forbidden", "")),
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


def _forbidden(text: str) -> list[str]:
    if (listed := json_list(text, "`forbidden`")) is not None:
        return listed
    # Two entries taken for one would never be found, and the check would pass.
    if _MAY_SEPARATE.search(text):
        raise InputError(
            "`forbidden` has a comma or a semicolon, so it could be one entry or several. "
            'Put | between entries, or write a JSON list such as ["pay", "Smith, Jo"].'
        )
    return _texts(text, "`forbidden`")


def _texts(text: str, what: str) -> list[str]:
    check_value(text, what)
    return [entry for part in _BETWEEN_TEXTS.split(text) if (entry := part.strip())]


def _reader(cells: dict[str, str]) -> object:
    reader, user, groups, tenant = (cells.get(name, "") for name in ("reader", *_READER))
    if reader.startswith("{") and not (user or groups or tenant):
        return parse_json(reader)
    if not (reader or user or groups or tenant):
        return None
    users = [*split_names(reader, "`reader`"), *split_names(user, "`user`")]
    if len(users) != 1 or users[0].startswith(("user:", "group:")):
        raise InputError("Say who asks with one plain name, in either `user` or `reader`.")
    check_value(tenant, "`tenant`")
    return {"user": users[0], "groups": split_names(groups, "`groups`"), "tenant": tenant or None}
