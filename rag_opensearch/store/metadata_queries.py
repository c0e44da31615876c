"""Queries on a metadata path, rewritten to the terms that `metadata.py` stores."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.store.dates import is_date_math, is_day, parse_bound, parse_date
from rag_opensearch.store.metadata import (
    FIELD,
    MAX_EXPONENT,
    Kind,
    encode_day,
    encode_instant,
    encode_number,
    encode_string,
    prefix,
    to_decimal,
)
from rag_opensearch.store.permissions import Query, any_of

Scalar = str | int | float | bool
NUMERAL: Final = re.compile(
    r"[+-]?(\d{1,400}(\.\d{0,400})?|\.\d{1,400})([eE][+-]?\d{1,3})?", re.ASCII
)
MAX_TERMS: Final = 65_536


def _paths(path: str) -> list[str]:
    # `.keyword` may be a habit from dynamic mappings, or a real key.
    return list(dict.fromkeys([path, path.removesuffix(".keyword")]))


def exists(path: str) -> Query:
    terms = [prefix(each, Kind.HAS_VALUE) for each in _paths(path)]
    return {"terms": {FIELD: [*terms, prefix(path, Kind.HAS_CHILDREN)]}}


def equals(path: str, values: Sequence[Scalar]) -> Query:
    readings = dict.fromkeys(reading for value in values for reading in _readings(value))
    starts = {kind: [prefix(each, kind) for each in _paths(path)] for kind in Kind}
    terms = [start + text for kind, text in readings for start in starts[kind]]
    chunks = range(0, len(terms), MAX_TERMS)
    return any_of([{"terms": {FIELD: terms[n : n + MAX_TERMS]}} for n in chunks])


def _readings(value: Scalar) -> Iterator[tuple[Kind, str]]:
    """Each type that a value in a query can stand for."""
    if isinstance(value, bool) or value in ("true", "false"):
        yield Kind.BOOLEAN, str(value).lower()
    if (number := _number(value)) is not None:
        yield Kind.NUMBER, encode_number(number)
    if isinstance(value, str):
        yield Kind.STRING, encode_string(value)
        if (moment := parse_date(value)) and is_day(value):
            yield Kind.DAY, encode_day(moment)
        elif moment:
            yield Kind.INSTANT, encode_instant(moment)


def _number(value: Scalar) -> Decimal | None:
    if isinstance(value, bool) or (isinstance(value, str) and not NUMERAL.fullmatch(value)):
        return None
    number = Decimal(value) if isinstance(value, str) else to_decimal(value)
    return number if not number or abs(number.adjusted()) < MAX_EXPONENT else None


def string_matches(query: str, path: str, text: str, case_insensitive: bool) -> Query:
    """A `term`, `prefix` or `wildcard` query on the path's strings."""
    values = [prefix(each, Kind.STRING) + text for each in _paths(path)]
    return any_of(
        [{query: {FIELD: {"value": v, "case_insensitive": case_insensitive}}} for v in values]
    )


def between(path: str, bounds: Mapping[str, Scalar]) -> Query:
    ranges = []
    for kind, encoded in _typed_bounds(path, bounds):
        for each in _paths(path):
            start = prefix(each, kind)
            limits = {side: start + text for side, text in encoded.items()}
            # An open end must still stop at the terms of this path and type.
            if not limits.keys() & {"gt", "gte"}:
                limits["gte"] = start
            if not limits.keys() & {"lt", "lte"}:
                limits["lt"] = start[:-1] + chr(ord(start[-1]) + 1)
            ranges.append({"range": {FIELD: limits}})
    return any_of(ranges)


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
    if len(strings) == len(bounds) and not any(map(is_date_math, strings.values())):
        typed.append((Kind.STRING, strings))
    if not typed:
        raise InputError(
            f"The bounds of a `range` on 'metadata.{path}' must be all numbers, all dates "
            "or all strings."
        )
    return typed
