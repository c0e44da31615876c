"""Finds the dates in a text, however they are spelt, and spells a date for a search."""

import calendar
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

_MONTH_NAMES: Final = (
    "january jan januar janvier enero",
    "february feb februar février febrero",
    "march mar märz mars marzo",
    "april apr avril abril",
    "may mai mayo",
    "june jun juni juin junio",
    "july jul juli juillet julio",
    "august aug août agosto",
    "september sep sept septembre septiembre",
    "october oct oktober octobre octubre",
    "november nov novembre noviembre",
    "december dec dezember décembre diciembre",
)
_MONTHS: Final = {name: n for n, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_FIRST_TO_20TH: Final = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
ORDINALS: Final = {word: n for n, word in enumerate(_FIRST_TO_20TH.split(), 1)}
_DAYS: Final = {
    **ORDINALS,
    **{f"twenty-{word}": 20 + n for word, n in ORDINALS.items() if n < 10},
    **{"thirtieth": 30, "thirty-first": 31},
}
_PARTS: Final = {
    "Y": r"(?P<year>[12]\d{3})",
    "y": r"(?P<year>\d\d)",
    "M": rf"(?P<month>{'|'.join(_MONTHS)})(?![a-z])\.?",
    "m": r"(?P<month>1[0-2]|0?[1-9])",
    "D": r"(?P<day>3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th|er)?",
    "d": r"(?P<day>3[01]|[12]\d|0?[1-9])",
    "W": rf"(?P<day>{'|'.join(_DAYS)})",
    # Day and month, in either order.
    "a": r"(?P<a>\d\d?)",
    "b": r"(?P<b>\d\d?)",
}
# Where two overlap, the earlier of these wins.
_SPELLINGS: Final = (
    r"<Y>(?P<mark>[-/.])<m>(?P=mark)<d>",
    r"(?=(?:19|20)\d{6})<Y><m>(?=\d\d)<d>",
    r"(?:<Y>\s?[年년]\s?)?<m>\s?[月월]\s?<d>\s?[日일]",
    r"<a>(?P<mark>[-/.])<b>(?P=mark)<Y>",
    r"<a>/<b>/<y>",
    r"<Y>[-/]<M>[-/]<d>",
    r"<d>[-/]<M>[-/]<y>",
    r"<D>\.?(?:\s(?:of|de))?[-/\s]?<M>(?:\s(?:of|de)|,)?[-/\s]?<Y>",
    r"<M>[-/\s]?(?:the\s)?<D>(?:\s?,\s?|[-/\s])<Y>",
    r"<W>\sof\s<M>(?:,?\s<Y>)?",
    r"<M>\s(?:the\s)?<W>(?:,?\s<Y>)?",
    r"<M>(?:\s(?:of|de)|,)?[-\s]<Y>",
    # "Level 3 may be" has no date.
    r"<D>\.?(?:\s(?:of|de))?[-\s]?(?!(?-i:may)\s(?!and|or|to|at|in)[a-z])<M>",
    r"<M>[-\s](?:the\s)?<D>",
    r"(?<=\bon\s)<a>/<b>",
    r"(?<=\bon\sthe\s)<d>(?:st|nd|rd|th)(?!\s\w)",
)
_PATTERNS: Final = [
    re.compile(
        r"(?<![\da-z])(?<!\d[./])"
        + re.sub(r"(?<!\(\?P)<(\w)>", lambda part: _PARTS[part[1]], spelling)
        + r"(?:(?<=[日일])|(?=T\d)|(?![\da-z%]|[./]\d))",
        re.IGNORECASE,
    )
    for spelling in _SPELLINGS
]
_MAY_HAVE_ONE: Final = re.compile(r"\d|(?:st|nd|rd|th)\b")


class Date(NamedTuple):
    """0 stands for a part that is not given."""

    year: int
    month: int
    day: int


def find_dates(text: str) -> list[tuple[int, int, tuple[Date, ...]]]:
    """Each date's start, end and readings. 03/04/2025 has two: day first, then month first."""
    found, taken = [], bytearray(len(text))
    for pattern in _PATTERNS if _MAY_HAVE_ONE.search(text) else ():
        for match in pattern.finditer(text):
            start, end = match.span()
            if not any(taken[start:end]) and (readings := _readings(match.groupdict())):
                found.append((start, end, readings))
                taken[start:end] = b"\1" * (end - start)
    return sorted(found)


def spell(date: Date) -> Iterator[str]:
    """The ways to write it that differ in more than punctuation, the commonest first."""
    year, month, day = date
    if not month:
        return
    names = _MONTH_NAMES[month - 1].split()[: 3 if month == 9 else 2]
    if not day:
        yield from (f"{year}-{month:02}", *(f"{name} {year}" for name in names))
        return
    tail = f" {year}" if year else ""
    nth = f"{day}{ {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10 * (day // 10 != 1), 'th') }"
    if year:
        yield from (f"{year}-{month:02}-{day:02}", f"{day:02}.{month:02}.{year}")
        yield f"{day}-{names[1]}-{year % 100:02}"
        yield from (f"{day}.{month}.{year}", f"{year}{month:02}{day:02}", f"{year}/{month}/{day}")
    for d, m in (f"{day:02}", f"{month:02}"), (f"{day}", f"{month}"):
        for end in (tail, f" {year % 100:02}") if year else ("",):
            yield from (f"{d}/{m}{end}", f"{m}/{d}{end}")
    for name in names:
        for d in f"{day}", f"{day:02}", nth:
            yield from (f"{d} {name}{tail}", f"{name} {d}{tail}")
    yield f"{nth} of {names[0]}{tail}"
    yield f"{year}年{month}月{day}日" if year else f"{month}月{day}日"
    # A search engine takes the day and the hour of a timestamp for one word.
    yield from (f"{tail} {month:02}-{day:02}T{hour:02}".lstrip() for hour in range(24))


def _readings(parts: dict[str, str | None]) -> tuple[Date, ...]:
    def number(name: str, names: dict[str, int]) -> int:
        part = parts.get(name) or "0"
        return int(part) if part.isdigit() else names.get(part.casefold(), -1)

    year, a, b = (number(name, {}) for name in ("year", "a", "b"))
    if len(parts.get("year") or "") == 2:
        year += 2000 if year < 69 else 1900
    if "a" not in parts:
        date = Date(year, number("month", _MONTHS), number("day", _DAYS))
        return (date,) if min(date) >= 0 else ()
    orders = [Date(year, b, a), Date(year, a, b)]
    possible = [
        date
        for date in dict.fromkeys(orders)
        if 1 <= date.month <= 12 and 1 <= date.day <= calendar.monthrange(2000, date.month)[1]
    ]
    # Nobody who writes dots puts the month first.
    return tuple(possible[:1] if parts.get("mark") == "." else possible)
