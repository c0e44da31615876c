"""ISO dates and OpenSearch's date math, as instants in UTC."""

import calendar
import re
from datetime import UTC, datetime, timedelta
from typing import Final

from rag_opensearch.errors import InputError

ISO: Final = re.compile(
    r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?", re.ASCII
)
MATH: Final = re.compile(r"(?:now(?=$|[-+/])|(?P<anchor>\d{4}-[^|]+)\|\|)(?P<steps>.*)", re.DOTALL)
STEP: Final = re.compile(r"(?:(?P<count>[+-]\d{1,9})|/)(?P<unit>[yMwdhHms])", re.ASCII)
SECONDS: Final = {"w": 604_800, "d": 86_400, "h": 3600, "H": 3600, "m": 60, "s": 1}
MONTHS: Final = {"y": 12, "M": 1}
TICK: Final = timedelta(microseconds=1)
# A Monday, so weeks counted from here start on Mondays.
ORIGIN: Final = datetime(1, 1, 1, tzinfo=UTC)


def parse_date(text: str) -> datetime | None:
    """None for other text. Without a zone, UTC is meant."""
    if not ISO.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def is_day(text: str) -> bool:
    """Whether a date has no time."""
    return len(text) == len("2026-01-31")


def is_date_math(text: str) -> bool:
    return MATH.fullmatch(text) is not None


def parse_bound(text: str, *, round_up: bool, now: datetime) -> datetime | None:
    """The first instant that a range's bound covers, or with `round_up` the last."""
    if not (math := MATH.fullmatch(text)):
        moment = parse_date(text)
        if moment and round_up and is_day(text):
            return moment + (timedelta(days=1) - TICK)
        return moment
    moment = parse_date(math["anchor"]) if math["anchor"] else now
    if moment is None or STEP.sub("", math["steps"]):
        raise InputError(f"{text!r} is not date math. Write it like now-7d/d or 2026-01-31||+1M.")
    try:
        for count, unit in STEP.findall(math["steps"]):
            if count:
                moment = _add(moment, int(count), unit)
            else:
                moment = _floor(moment, unit)
                if round_up:
                    moment = _add(moment, 1, unit) - TICK
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} lies outside the years 1 to 9999. Use a nearer date.") from None
    return moment


def _add(moment: datetime, count: int, unit: str) -> datetime:
    if unit in SECONDS:
        return moment + timedelta(seconds=count * SECONDS[unit])
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * MONTHS[unit], 12)
    day = min(moment.day, calendar.monthrange(year, month + 1)[1])
    return moment.replace(year=year, month=month + 1, day=day)


def _floor(moment: datetime, unit: str) -> datetime:
    if unit in SECONDS:
        return moment - (moment - ORIGIN) % timedelta(seconds=SECONDS[unit])
    return datetime(moment.year, moment.month if unit == "M" else 1, 1, tzinfo=UTC)
