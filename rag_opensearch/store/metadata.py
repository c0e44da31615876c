"""Metadata as terms of one keyword field, and the queries on those terms.

Users' keys never grow the mapping. A term is a hash of the dotted path, a letter for the type,
and the value in a form whose byte order is the order of the values.
"""

import calendar
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.store.permissions import Query, any_of

_ISO: Final = re.compile(
    r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?", re.ASCII
)
_DATE_MATH: Final = re.compile(
    r"(?:now(?=$|[-+/])|(?P<anchor>\d{4}-[^|]+)\|\|)(?P<steps>.*)", re.DOTALL
)
_STEP: Final = re.compile(r"(?:(?P<count>[+-]\d{1,9})|/)(?P<unit>[yMwdhHms])", re.ASCII)
_SECONDS: Final = {"w": 604_800, "d": 86_400, "h": 3600, "H": 3600, "m": 60, "s": 1}
_MONTHS: Final = {"y": 12, "M": 1}
_TICK: Final = timedelta(microseconds=1)
# A Monday, so weeks counted from here start on Mondays.
_EPOCH: Final = datetime(1, 1, 1, tzinfo=UTC)

_FIELD: Final = "metadata_terms"
_MAX_STRING: Final = 1024
_MAX_EXPONENT: Final = 400
_PRIVATE_USE: Final = 0x100000
_COMPLEMENT: Final = str.maketrans("0123456789", "9876543210")

Scalar = str | int | float | bool
_NUMERAL: Final = re.compile(
    r"[+-]?(\d{1,400}(\.\d{0,400})?|\.\d{1,400})([eE][+-]?\d{1,3})?", re.ASCII
)
_MAX_TERMS: Final = 65_536


class Kind(StrEnum):
    STRING = "s"
    NUMBER = "n"
    BOOLEAN = "b"
    INSTANT = "i"
    DAY = "d"
    HAS_VALUE = "v"
    HAS_CHILDREN = "c"


def metadata_terms(metadata: Mapping[str, Any]) -> list[str]:
    leaves = [leaf for key, value in metadata.items() for leaf in _leaves(key, value)]
    terms = {
        _term_prefix(path, kind) + text for path, leaf in leaves for kind, text in _encodings(leaf)
    }
    for path in {path for path, _ in leaves}:
        terms.update(
            _term_prefix(path[:n], Kind.HAS_CHILDREN) for n, c in enumerate(path) if c == "."
        )
    return sorted(terms)


def exists(path: str) -> Query:
    terms = [_term_prefix(each, Kind.HAS_VALUE) for each in _paths(path)]
    return {"terms": {_FIELD: [*terms, _term_prefix(path, Kind.HAS_CHILDREN)]}}


def equals(path: str, values: Sequence[Scalar]) -> Query:
    readings = dict.fromkeys(reading for value in values for reading in _readings(value))
    starts = {kind: [_term_prefix(each, kind) for each in _paths(path)] for kind in Kind}
    terms = [start + text for kind, text in readings for start in starts[kind]]
    chunks = range(0, len(terms), _MAX_TERMS)
    return any_of([{"terms": {_FIELD: terms[n : n + _MAX_TERMS]}} for n in chunks])


def string_matches(query: str, path: str, text: str, case_insensitive: bool) -> Query:
    """Build a `term`, `prefix` or `wildcard` query on the path's strings."""
    values = [_term_prefix(each, Kind.STRING) + text for each in _paths(path)]
    return any_of(
        [{query: {_FIELD: {"value": v, "case_insensitive": case_insensitive}}} for v in values]
    )


def between(path: str, bounds: Mapping[str, Scalar]) -> Query:
    ranges = []
    for kind, encoded in _typed_bounds(path, bounds):
        for each in _paths(path):
            start = _term_prefix(each, kind)
            limits = {side: start + text for side, text in encoded.items()}
            # An open end must still stop at the terms of this path and type.
            if not limits.keys() & {"gt", "gte"}:
                limits["gte"] = start
            if not limits.keys() & {"lt", "lte"}:
                limits["lt"] = start[:-1] + chr(ord(start[-1]) + 1)
            ranges.append({"range": {_FIELD: limits}})
    return any_of(ranges)


def parse_date(text: str) -> datetime | None:
    """Parse an ISO date, in UTC unless it has a zone. None for other text."""
    if not _ISO.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def parse_bound(text: str, *, round_up: bool, now: datetime) -> datetime | None:
    """Parse a date or date math to the first instant it covers, or with `round_up` the last."""
    if not (math := _DATE_MATH.fullmatch(text)):
        moment = parse_date(text)
        if moment and round_up and _is_day(text):
            return moment + (timedelta(days=1) - _TICK)
        return moment
    moment = parse_date(math["anchor"]) if math["anchor"] else now
    if moment is None or _STEP.sub("", math["steps"]):
        raise InputError(f"{text!r} is not date math. Write it like now-7d/d or 2026-01-31||+1M.")
    try:
        for count, unit in _STEP.findall(math["steps"]):
            if count:
                moment = _add(moment, int(count), unit)
            else:
                moment = _floor(moment, unit)
                if round_up:
                    moment = _add(moment, 1, unit) - _TICK
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} lies outside the years 1 to 9999. Use a nearer date.") from None
    return moment


def to_decimal(number: int | float) -> Decimal:
    """Convert the number as JSON writes it, so that 0.1 equals "0.1"."""
    return Decimal(repr(number))


def encode_number(number: Decimal) -> str:
    """Encode sign, exponent and digits. A negative number's last two are complemented."""
    if not number:
        return "1"
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    magnitude = f"{number.adjusted() + _MAX_EXPONENT:03d}{digits}"
    # The tilde sorts after every digit, which puts -1 after -1.5.
    return f"2{magnitude}" if number > 0 else f"0{magnitude.translate(_COMPLEMENT)}~"


def encode_instant(moment: datetime) -> str:
    return f"{(moment - _EPOCH) // _TICK:018d}"


def _is_day(text: str) -> bool:
    return len(text) == len("2026-01-31")


def _is_date_math(text: str) -> bool:
    return _DATE_MATH.fullmatch(text) is not None


def _add(moment: datetime, count: int, unit: str) -> datetime:
    if unit in _SECONDS:
        return moment + timedelta(seconds=count * _SECONDS[unit])
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * _MONTHS[unit], 12)
    day = min(moment.day, calendar.monthrange(year, month + 1)[1])
    return moment.replace(year=year, month=month + 1, day=day)


def _floor(moment: datetime, unit: str) -> datetime:
    if unit in _SECONDS:
        return moment - (moment - _EPOCH) % timedelta(seconds=_SECONDS[unit])
    return datetime(moment.year, moment.month if unit == "M" else 1, 1, tzinfo=UTC)


def _term_prefix(path: str, kind: Kind) -> str:
    """Return the start of all terms of one path and type. It holds no wildcard."""
    return hashlib.sha256(path.encode()).hexdigest()[:20] + kind


def _encode_string(text: str) -> str:
    """Replace a long string's tail by a hash, as Lucene limits a term's length."""
    if len(text) <= _MAX_STRING:
        return text
    digest = hashlib.sha256(text.encode()).digest()[:16]
    # In characters that no wildcard pattern will spell by chance.
    return text[:_MAX_STRING] + "".join(chr(_PRIVATE_USE + byte) for byte in digest)


def _encode_day(moment: datetime) -> str:
    return moment.date().isoformat()


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str | int | float]]:
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _leaves(f"{path}.{key}", child)
    elif isinstance(value, list):
        for child in value:
            yield from _leaves(path, child)
    elif value is not None:
        yield path, value


def _encodings(value: str | int | float) -> Iterator[tuple[Kind, str]]:
    yield Kind.HAS_VALUE, ""
    if isinstance(value, bool):
        yield Kind.BOOLEAN, str(value).lower()
    elif isinstance(value, str):
        yield Kind.STRING, _encode_string(value)
        if moment := parse_date(value):
            yield Kind.INSTANT, encode_instant(moment)
            yield Kind.DAY, _encode_day(moment)
    else:
        yield Kind.NUMBER, encode_number(to_decimal(value))


def _paths(path: str) -> list[str]:
    # `.keyword` may be a habit from dynamic mappings, or a real key.
    return list(dict.fromkeys([path, path.removesuffix(".keyword")]))


def _readings(value: Scalar) -> Iterator[tuple[Kind, str]]:
    """Yield each type that a value in a query can stand for."""
    if isinstance(value, bool) or value in ("true", "false"):
        yield Kind.BOOLEAN, str(value).lower()
    if (number := _number(value)) is not None:
        yield Kind.NUMBER, encode_number(number)
    if isinstance(value, str):
        yield Kind.STRING, _encode_string(value)
        if (moment := parse_date(value)) and _is_day(value):
            yield Kind.DAY, _encode_day(moment)
        elif moment:
            yield Kind.INSTANT, encode_instant(moment)


def _number(value: Scalar) -> Decimal | None:
    if isinstance(value, bool) or (isinstance(value, str) and not _NUMERAL.fullmatch(value)):
        return None
    number = Decimal(value) if isinstance(value, str) else to_decimal(value)
    return number if not number or abs(number.adjusted()) < _MAX_EXPONENT else None


def _typed_bounds(path: str, bounds: Mapping[str, Scalar]) -> list[tuple[Kind, dict[str, str]]]:
    now = datetime.now(UTC)
    strings = {side: value for side, value in bounds.items() if isinstance(value, str)}
    instants = {
        side: encode_instant(moment)
        for side, text in strings.items()
        if (moment := parse_bound(text, round_up=side in ("gt", "lte"), now=now))
    }
    numbers = {
        side: encode_number(number)
        for side, value in bounds.items()
        if (number := _number(value)) is not None
    }
    if len(instants) == len(bounds):
        return [(Kind.INSTANT, instants)]
    typed = []
    if len(numbers) == len(bounds):
        typed.append((Kind.NUMBER, numbers))
    if len(strings) == len(bounds) and not any(map(_is_date_math, strings.values())):
        typed.append((Kind.STRING, strings))
    if not typed:
        raise InputError(
            f"The bounds of a `range` on 'metadata.{path}' must be all numbers, all dates "
            "or all strings."
        )
    return typed
