"""A document's link and date, from what its file, row or source states, and how it is named."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Final
from urllib.parse import quote, urlsplit

from rag_opensearch.dates import find_dates
from rag_opensearch.errors import InputError
from rag_opensearch.types import HEADING_SEPARATOR, Alternative, Answer, Citation, Hit

MAX_URL_LENGTH: Final = 4096
_WEB: Final = re.compile(r"(https?)://(?:[^/?#\\]*@)?([\w.:\[\]-]+)([/?#].*)?", re.IGNORECASE)
# Each of these would end the link in a terminal, an attribute or Markdown.
_UNSAFE: Final = re.compile(r'[ "<>\\`]')
# A weekday before the date, and a time after it.
_BEFORE: Final = re.compile(r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? |[^\W\d]+, )?", re.I)
_AFTER: Final = re.compile(
    r"\.?|Z|(?:T|[+-]|,?\s+(?:at\s|um\s|-\s)?)\d\d?(?:[:.h]?\d\d|\s?[ap]m).*", re.I
)
_LONGEST_DATE: Final = 80
# Seconds, or parts of them, since 1970, from 1973 on. A smaller number may be a year or a serial.
_EPOCH: Final = re.compile(r"(?!(?:19|20)\d{10}$)(\d{9,10})(?:\d{3}){0,3}(?:\.\d+)?", re.ASCII)
# The letters of Java's date patterns, which mappings use, as `strptime` has them.
_CODES: Final = {
    **{"yyyy": "%Y", "uuuu": "%Y", "yy": "%y", "uu": "%y", "M": "%m", "MM": "%m", "d": "%d"},
    **{"dd": "%d", "H": "%H", "HH": "%H", "h": "%I", "hh": "%I", "mm": "%M", "ss": "%S"},
    **{"SSS": "%f", "a": "%p", "Z": "%z", "X": "%z", "XX": "%z", "XXX": "%z"},
}


def web_link(value: object) -> str | None:
    """`value` if it is an `http` or `https` address, without any user and password in it."""
    if not isinstance(value, str) or len(value := value.strip()) > MAX_URL_LENGTH:
        return None
    if not value.isprintable() or not (parts := _WEB.fullmatch(value)):
        return None
    rest = _UNSAFE.sub(lambda character: quote(character[0]), parts[3] or "")
    link = f"{parts[1].lower()}://{parts[2]}{rest}"
    try:
        return link if (split := urlsplit(link)).hostname and split.port != 0 else None
    except ValueError:
        return None


def shown_id(doc_id: str) -> str:
    """An id as people are shown it. A file's is its path, and the server's folders are left out."""
    return doc_id.rpartition("/")[2] or doc_id if doc_id.startswith("/") else doc_id


def place_names(passage: Hit | Citation) -> list[str]:
    """Where it stands in its document, as "page 3" or a heading, without the title."""
    at = passage.place if isinstance(passage, Hit) else passage
    numbered = {"page": at.page, "slide": at.slide, "sheet": at.sheet, "row": at.row}
    named = [f"{name} {value}" for name, value in numbered.items() if value is not None]
    heading = (at.heading or "").removeprefix(passage.title + HEADING_SEPARATOR)
    attachment = at.attachment and f"attachment {at.attachment}"
    places = passage.places if isinstance(passage, Hit) else [passage]
    recognised = "text recognised by OCR" * any(each.recognised for each in places)
    parts = [attachment, *named, heading, recognised]
    return [each for each in parts if each and each != passage.title]


def is_outdated(other: Alternative, answer: Answer) -> bool:
    """Whether the alternative's source is older than the answer's."""
    newest = max((quote.updated or "" for quote in answer.citations), default="")
    return (other.citations[0].updated or newest) < newest


def read_date(value: object, formats: Sequence[str] = ()) -> str | None:
    """The day that `value` states, as `YYYY-MM-DD`. None if it is empty; InputError if unclear.

    `formats` are those of a mapping, such as `dd/MM/yyyy`, and count first.
    """
    if isinstance(value, date):
        return value.isoformat()[:10]
    if value is None or not (text := " ".join(str(value).split())):
        return None
    days = sorted({*_formatted(text, formats)} or _days(text)) if len(text) <= _LONGEST_DATE else []
    if len(days) > 1:
        raise InputError(
            f"The date {text!r} is ambiguous: it may be {days[0]} or {days[1]}. Write one of those."
        )
    if not days:
        raise InputError(
            f"{text[:_LONGEST_DATE]!r} is not a date with a day, a month and a year. "
            "Write it as in 2025-03-14."
        )
    return days[0].isoformat()


def clear_date(value: object, formats: Sequence[str] = ()) -> str | None:
    """Like `read_date`, but None if it is unclear."""
    try:
        return read_date(value, formats)
    except InputError:
        return None


def _formatted(text: str, formats: Sequence[str]) -> Iterator[date]:
    for pattern in formats:
        codes = re.sub(r"([a-zA-Z])\1*", lambda run: _CODES.get(run[0], run[0]), pattern)
        with suppress(ValueError, re.error):
            if "%d" in codes:
                yield datetime.strptime(text, codes.replace("'", "")).date()


def _days(text: str) -> list[date]:
    if epoch := _EPOCH.fullmatch(text):
        return [datetime.fromtimestamp(int(epoch[1]), UTC).date()]
    with suppress(ValueError):
        return [datetime.fromisoformat(text).date()]
    days = []
    for start, end, readings in find_dates(text)[:1]:
        if _BEFORE.fullmatch(text[:start]) and _AFTER.fullmatch(text[end:]):
            for reading in readings:
                with suppress(ValueError):
                    days.append(date(*reading))
    return days
