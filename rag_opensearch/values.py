"""The identifiers, versions, dates and numbers of a text, and how two of them compare.

Models take 2.1 for 2.10, and one ticket for the next. These rules do not.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Final, Literal

from rag_opensearch.dates import ORDINALS, Date, find_dates, spell
from rag_opensearch.text import keywords

Kind = Literal["code", "version", "date", "year", "time", "number"]
Size = tuple[float, ...]

_ALPHANUMERIC: Final = r"[0-9a-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f]"
_TOKEN: Final = re.compile(
    rf"""{_ALPHANUMERIC}++
    (?: (?: [-_\u2010-\u2013] | [./](?=\d) | (?<=\d) (?: :(?=\d) | \.(?=x\b) )
        | (?<=\d) , (?=\d{{3}}(?!{_ALPHANUMERIC}) | \d\d? \s? € (?!\s?\d))
        | (?<=\d) [ \u00a0\u202f] (?=000\b) )
        {_ALPHANUMERIC}++ )*+""",
    re.IGNORECASE | re.VERBOSE,
)
_CARDINALS: Final = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_IN_WORDS: Final = {word: n for n, word in enumerate(_CARDINALS.split())} | ORDINALS
_ORDINAL: Final = re.compile(r"\d+(?:st|nd|rd|th)")
_SCALES: Final = {"k": 3, "thousand": 3, "m": 6, "million": 6, "bn": 9, "billion": 9}
_NUMBER: Final = re.compile(r"(\d{1,3}(?:[, ]\d{3})+|\d+)(\.\d+)?(?:-?([a-z][a-z-]+|[gkmsx]))?")
_VERSION: Final = re.compile(r"(?:[vV](?=\d)|(?=\d+\.))(\d+(?:\.\d+)*)(\.x)?(?:-[a-z]{5,})?")
_YEAR: Final = re.compile(r"(?:FY-?)?((?:1\d|20)\d\d)|FY?(\d\d)")
_DECADE: Final = re.compile(r"((?:1\d|20)\d0)['\u2019]?s\b")
_RANGE: Final = re.compile(r"((?:1\d|20)\d\d|[1-9]\d{0,2}|0)[-/\u2010-\u2013](\d{1,4})")
_TIME: Final = re.compile(r"T?([01]?\d|2[0-3])(?::([0-5]\d)(?::00)?Z?|(?=\s?[ap]\.?m\b))", re.I)
_HALF_DAY: Final = re.compile(r"\s?([ap])\.?m\b", re.IGNORECASE)
_MONEY: Final = re.compile(r"\$|(?:pound|euro|dollar|cent)s?|usd|eur|gbp")
_MEASURE: Final = re.compile(
    r"%|°|percent|(?:second|minute|hour|day|week|month|year|time|mile|metre|meter|litre|liter|inch"
    r"|point|degree|tonne|ton|star)(?:e?s)?|[kcm]?[mgl]|[kmgt]b|[kmg]?hz"
    rf"|k?w|kwh|v|lbs?|oz|ft|feet|k|thousand|[mb]illion|{_MONEY.pattern}"
)
_CURRENCY: Final = re.compile(r"(?:[$£€¥₹]|\b(?:USD|EUR|GBP|CHF))\s?\(?$")
_IN_EUROS: Final = re.compile(r"\s?€(?!\s?\d)")
_DECIMAL_COMMA: Final = re.compile(r"[\d.]+,\d\d?")
_LABEL: Final = re.compile(r"([^\W\d_]+)(?:\s(?:no\.?|number|id))?[*`]*:?[ \t]*[#*`]*$", re.I)
_UNIT: Final = re.compile(r"[ ]?([%°]|[^\W\d_]+)")
_FROM: Final = re.compile(
    r"(?:\b(?:from|since|after|over|above|between|than|least|starting|effective|beginning"
    r"|exceeds?|exceeding|minimum(?: of)?)|[>≥]=?)\s?(?:the |version |age )?\W?$",
    re.IGNORECASE,
)
_UP_TO: Final = re.compile(
    r"(?:\b(?:up to|until|till|through|before|under|below|within|(?:less|fewer|earlier) than"
    r"|at most|prior to|maximum(?: of)?|limited to)|[<≤]=?)\s?(?:the |version |age )?\W?$",
    re.IGNORECASE,
)
_OR_MORE: Final = re.compile(
    r"\+|(?: \w+)? (?:or|and) (?:more|later|newer|above|over|higher|older|up)\b| onwards?\b"
)
_OR_LESS: Final = re.compile(r"(?: \w+)? (?:or|and) (?:less|fewer|earlier|below|under|lower)\b")
_THROUGH: Final = re.compile(r"\s?(?:[-\u2013\u2014]|to|through|until|and)\s?\W?")
_AND: Final = re.compile(r", |,? (?:and|or|&) ")
_NEAR: Final = 30
_LEAST: Final[Size] = ()
_MOST: Final[Size] = (float("inf"),)


@dataclass(frozen=True)
class Value:
    kind: Kind
    start: int
    end: int
    text: str
    key: str
    """The same for every spelling. For a date in figures, the figures in their order."""
    label: str = ""
    """The word before it, which may say what it numbers: tank 7."""
    unit: str = ""
    dates: tuple[Date, ...] = ()
    """What a date can mean."""
    reach: tuple[Size, Size] | None = None
    """The least and the most that it stands for, where it is a limit or in a range."""

    @property
    def size(self) -> Size:
        if self.dates:
            return self.dates[0]
        if self.kind == "version":
            return tuple(map(float, self.key.split(".")))
        return () if self.kind == "code" else (float(self.key),)

    @property
    def is_amount(self) -> bool:
        return self.kind == "number" and bool(_MEASURE.fullmatch(self.unit))

    @property
    def is_figure(self) -> bool:
        """A sheet may show it with separators and decimals. 1410 need not be a year."""
        if self.kind not in ("number", "year", "version") or self.key.count(".") > 1:
            return False
        is_year = self.kind == "year" and self.size[0] >= 1900
        return self.is_money or self.unit == "%" or (self.size[0] >= 100 and not is_year)

    @property
    def is_money(self) -> bool:
        return self.kind == "number" and bool(_MONEY.fullmatch(self.unit))


def values_in(text: str) -> list[Value]:
    """In the order of the text."""
    found, done = list[Value](), 0
    for start, end, dates in [*find_dates(text), (len(text), len(text), ())]:
        for token in _TOKEN.finditer(text, done, start):
            if not token[0].isalpha() or token[0].lower() in _IN_WORDS:
                found += _read(text, token)
        if dates:
            figures = " ".join(str(int(part) % 100) for part in re.findall(r"\d+", text[start:end]))
            key = figures if re.fullmatch(r"\d\d?\W\d[\d\W]*", text[start:end]) else ""
            found.append(Value("date", start, end, text[start:end], key, dates=dates))
        done = end
    return _with_limits(text, _with_shared_labels(text, found))


def settled(found: Sequence[Value], around: Sequence[Value]) -> list[Value]:
    """With what the values around them tell of their dates: the year, and which part is the day."""
    plain = (each for each in around if len(each.dates) == 1 and each.key)
    day_first = {
        each.key.startswith(f"{each.dates[0].day} ") for each in plain if each.dates[0].day > 12
    }
    years = {_year(each) for each in around} - {0}

    def settle(value: Value) -> Value:
        dates = value.dates
        if len(dates) == 2 and len(day_first) == 1:
            dates = dates[:1] if True in day_first else dates[1:]
        if len(dates) == 1 and not dates[0].year and years:
            dates = tuple(dates[0]._replace(year=year) for year in years)
            return replace(value, dates=dates, key="", unit="any")
        return replace(value, dates=dates)

    return [settle(value) if value.dates else value for value in found]


def is_same(asked: Value, found: Value) -> bool:
    if asked.kind == "date":
        return found.kind == "date" and _is_same_date(asked, found)
    if found.kind == "date":
        return asked.kind == "year" and int(asked.key) == _year(found)
    if asked.kind == "code":
        return asked.key in (found.key, f"{found.label} {found.key}")
    if found.kind == "code":  # "Ticket 4127" is QAT-4127.
        return asked.key == found.key.rpartition(" ")[2]
    if "time" in (asked.kind, found.kind):
        return (asked.kind, asked.key) == (found.kind, found.key)
    return not _keys(asked).isdisjoint(_keys(found))


def is_like(asked: Value, found: Value) -> bool:
    """Whether they are two of a sort, so that one could be taken for the other."""
    if asked.kind == "code":
        ours, theirs = _letters_and_digits(asked.key), _letters_and_digits(found.key)
        if found.kind != "code":
            return bool(found.label) and found.label == ours[0]
        as_long = len(asked.text) == len(found.text) > 4
        renamed = ours[1] == theirs[1] and (len(ours[1]) > 2 or len(ours[0]) == len(theirs[0]))
        return as_long or ours[0] == theirs[0] or (renamed and len(asked.text) > 2)
    # Bus 2016 is like bus 2500, but Super Bowl 2016 may be Super Bowl 50.
    if asked.label and asked.label == found.label and (asked.kind != "year" or len(found.key) > 2):
        return True
    if found.kind == "code":
        last = found.key.rpartition(" ")[2]
        return last[0].isdigit() and (
            found.key == f"{asked.label} {last}"
            or (asked.kind == "version" and "." in last)
            or (asked.kind == "number" and len(last) == len(asked.key) > 2)
        )
    if asked.kind == "year":
        return bool(_year(found))
    if asked.kind == "number":
        return found.kind == "number" and bool(asked.unit) and asked.unit == found.unit
    return asked.kind == found.kind


def is_within(asked: Value, found: Value) -> bool:
    """Whether `found` is a range, a limit or a month that takes it in."""
    if not found.reach or asked.kind == "code":
        return False
    timed = {asked.kind, found.kind} <= {"date", "year"}
    if not timed and asked.kind != found.kind:
        return False
    (least, most), size = found.reach, asked.size
    if timed and not (size[0] and found.size[0]):  # Without a year, nothing is before or after.
        return asked.kind == found.kind
    return least[: len(size)] <= size and size[: len(most)] <= most


def spellings(value: Value) -> Iterator[str]:
    """Phrases by which a search finds it."""
    if value.kind == "date":
        yield value.text
        for date in value.dates:
            yield from spell(date)
    elif value.kind == "code":
        yield from (value.text, value.key, value.key.replace(" ", ""))
    elif value.kind == "version":
        for number in value.text.lstrip("vV"), value.key, f"{value.key}.0":
            yield from (number, f"v{number}")
    elif value.key.isdigit() and value.kind == "number":
        yield value.key
    if value.is_figure:
        size = Decimal(value.key)
        shown = (format(size, form) for form in (",f", ",.2f", ".2f", ",.1f", ".1f"))
        yield from (text for text in shown if Decimal(text.replace(",", "")) == size)
    if value.label:
        yield f"{value.label} {value.text}"


def _read(text: str, token: re.Match[str]) -> list[Value]:
    start, end = token.span()
    before, word = text[max(start - _NEAR, 0) : start], unicodedata.normalize("NFKC", token[0])
    label, unit = _LABEL.search(before), _UNIT.match(text, end, end + _NEAR)
    value = Value("number", start, end, token[0], "", _stem(label), _stem(unit))
    if (euros := _IN_EUROS.match(text, end)) and _DECIMAL_COMMA.fullmatch(word):
        word = word.replace(".", "").replace(",", ".")
    if money := euros or _CURRENCY.search(before):
        value = replace(value, label="", unit=value.unit if value.unit in _SCALES else "$")
    elif unit and _MEASURE.fullmatch(unit[1].lower()):
        value = replace(value, unit=unit[1].lower().removesuffix("s"))
    first, _, rest = word.lower().partition("-")
    if first in ORDINALS or _ORDINAL.fullmatch(first):  # The fifth season is season 5.
        value = replace(value, label=_stem(unit), unit="")
    if first in _IN_WORDS and not any(map(str.isdigit, rest)):
        return [replace(value, key=str(_IN_WORDS[first]), unit=rest or value.unit)]
    if not any(map(str.isdigit, word)):
        return []
    if len(word) <= _NEAR:
        if clock := _clock(text, token):
            return [replace(value, kind="time", key=clock, label="", unit="")]
        if decade := _DECADE.match(text, start):
            since, years = int(decade[1]), 100 if decade[1].endswith("00") else 10
            reach = (since,), (since + years - 1,)
            return [replace(value, kind="year", key=decade[1], unit="", reach=reach)]
        if (year := _YEAR.fullmatch(word)) and not value.is_amount:
            return [replace(value, kind="year", key=year[1] or f"20{year[2]}", unit="")]
        if (version := _VERSION.fullmatch(word)) and not (money or value.is_amount):
            value = replace(value, kind="version", key=re.sub(r"(\.0)+$", "", version[1]), unit="")
            return [replace(value, reach=(value.size, value.size)) if version[2] else value]
        if number := _NUMBER.fullmatch(word):
            return [_number(value, number)]
        if (ends := _RANGE.fullmatch(word)) and (both := _range(value, ends[1], ends[2])):
            return both
    # "QAT-4127-related" is about QAT-4127.
    name = re.sub(r"(?<=\d)-[a-z]{5,}$", "", word).casefold()
    key = " ".join(re.findall(r"\d+(?:\.\d+)*|[^\W\d_]+", name))
    return [replace(value, kind="code", key=key, label="", unit="")]


def _stem(word: re.Match[str] | None) -> str:
    if word and len(word[1]) <= 4 and word[1].isupper():
        return word[1].casefold() if len(word[1]) > 1 else ""
    return "".join(keywords(word[1])[-1:]) if word else ""


def _clock(text: str, token: re.Match[str]) -> str | None:
    """The minutes since midnight."""
    time = _TIME.match(text, token.start())
    if not time:
        return None
    half = _HALF_DAY.match(text, time.end())
    if (half or time).end() < token.end():
        return None
    hour = int(time[1]) % 12 + 12 * (half[1] in "pP") if half else int(time[1])
    return str(60 * hour + int(time[2] or 0))


def _number(value: Value, number: re.Match[str]) -> Value:
    key = (
        f"{Decimal(number[1].replace(',', '').replace(' ', '') + (number[2] or '')).normalize():f}"
    )
    if number[3] and not _ORDINAL.fullmatch(number[0]):
        value = replace(value, unit=number[3].partition("-")[0].removesuffix("s"))
    return replace(value, key=key)


def _range(value: Value, first: str, last: str) -> list[Value]:
    """Both ends of 3-15 or 2015-16. Other figures with a dash are an identifier."""
    kind: Kind = "year" if len(first) == 4 else "number"
    if kind == "year":
        last = first[: 4 - len(last)] + last
    if int(first) >= int(last) or last[0] == "0" or (kind == "year") != bool(_YEAR.match(last)):
        return []
    reach = (int(first),), (int(last),)
    return [replace(value, kind=kind, key=key, reach=reach) for key in (first, last)]


def _with_shared_labels(text: str, found: list[Value]) -> list[Value]:
    """In "tanks 3, 5 and 7", each is a tank."""
    for at in range(1, len(found)):
        last, value = found[at - 1 : at + 1]
        joined = _AND.fullmatch(text, last.end, value.start)
        if joined and last.kind == value.kind and not (value.label or value.is_amount):
            found[at] = replace(value, label=last.label)
    return found


def _with_limits(text: str, found: list[Value]) -> list[Value]:
    for at, value in enumerate(found):
        if value.kind == "code" or value.reach:
            continue
        before, size = text[max(value.start - _NEAR, 0) : value.start], value.size
        if value.dates and not value.dates[0].day:
            size = size[:2]
        last = found[at - 1] if at else None
        joint = last and last.kind == value.kind and _THROUGH.fullmatch(text, last.end, value.start)
        if last and joint and ("and" not in joint[0] or last.reach):
            found[at - 1] = replace(last, reach=(last.size, size))
            found[at] = replace(value, reach=(last.size, size))
        elif _UP_TO.search(before) or _OR_LESS.match(text, value.end):
            found[at] = replace(value, reach=(_LEAST, size))
        elif _FROM.search(before) or _OR_MORE.match(text, value.end):
            found[at] = replace(value, reach=(size, _MOST))
    return found


def _is_same_date(asked: Value, found: Value) -> bool:
    if len(asked.dates) > 1:  # Only the text's own spelling tells which is meant.
        return f"{found.key} ".startswith(f"{asked.key} ")
    if len(found.dates) > 1 and found.unit != "any":
        return False
    year, month, day = asked.dates[0]
    return any(
        (not year or each.year in (0, year)) and month in (0, each.month) and day in (0, each.day)
        for each in found.dates
    )


def _year(value: Value) -> int:
    if value.kind == "year":
        return int(value.key)
    return value.dates[0].year if value.dates and value.unit != "any" else 0


def _keys(value: Value) -> set[str]:
    if value.kind == "number" and value.unit in _SCALES:
        return {value.key, f"{Decimal(value.key).scaleb(_SCALES[value.unit]):f}"}
    return {value.key}


def _letters_and_digits(key: str) -> tuple[str, str]:
    return re.sub(r"[\d. ]", "", key), re.sub(r"\D", "", key)
