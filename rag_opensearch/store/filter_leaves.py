"""The queries of a filter that name a field: checked, then built anew."""

import math
from collections.abc import Collection, Mapping
from datetime import date
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.store import metadata_queries
from rag_opensearch.store.metadata_queries import Scalar
from rag_opensearch.store.permissions import Query
from rag_opensearch.types import MAX_NAMES, check_text

METADATA: Final = "metadata."
ANALYSED: Final = ("title", "text")
FIELDS: Final = ("doc_id", *ANALYSED, "acl.allow", "acl.deny", "acl.public", "acl.tenant")
# A filter has no score and no named matches, so these are accepted and dropped.
IGNORED: Final = ("boost", "_name")
BOUNDS: Final = ("gt", "gte", "lt", "lte")
# Lucene compiles patterns and bounds to automata, whose size it limits.
MAX_PATTERN: Final = 256
MAX_INTEGER: Final = 10**308


def options(query: str, body: object, allowed: Collection[str]) -> dict[str, Any]:
    if not isinstance(body, Mapping):
        raise InputError(f"`{query}` in a filter takes an object, not {type(body).__name__}.")
    for key in body:
        if key not in allowed and key not in IGNORED:
            raise InputError(
                f"`{query}` in a filter has no option {key!r}. "
                f"It takes: {', '.join(allowed) or 'nothing'}."
            )
    return {key: value for key, value in body.items() if key not in IGNORED}


def one_field(query: str, body: object) -> tuple[str, Any]:
    keys = [key for key in body if key not in IGNORED] if isinstance(body, Mapping) else []
    if not isinstance(body, Mapping) or len(keys) != 1:
        raise InputError(
            f'`{query}` in a filter takes exactly one field, as in {{"{query}": '
            '{"metadata.year": ...}}. Join several with `bool`.'
        )
    return _field(keys[0]), body[keys[0]]


def _field(name: Any) -> str:
    check_text(name, "A field in a filter")
    if name.startswith(METADATA) and name != METADATA:
        return str(name)
    if (plain := str(name.removesuffix(".keyword"))) in FIELDS:
        return plain
    raise InputError(
        f"A filter cannot use the field {name!r}. Use metadata.KEY, as in "
        f"{METADATA + name!r}, or one of: {', '.join(FIELDS)}."
    )


def _exact(field: str) -> str:
    return "title.keyword" if field == "title" else field


def _scalar(value: object, field: str) -> Scalar:
    if field == "acl.public":
        if not isinstance(value, bool) and value not in ("true", "false"):
            raise InputError("A filter can only compare 'acl.public' with true or false.")
        return value is True or value == "true"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str):
        check_text(value, f"The value for {field!r} in the filter")
        return str.__str__(value)
    if isinstance(value, bool):
        return value
    if isinstance(value, int) and abs(value) <= MAX_INTEGER:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    raise InputError(
        f"The value for {field!r} in the filter must be a string, a finite number, a boolean or "
        f"a date, not this {type(value).__name__}. Use `terms` for several, `exists` for none."
    )


def _short(query: str, field: str, value: object) -> Scalar:
    if field == "acl.public":
        raise InputError(f"`{query}` does not apply to 'acl.public'. Use `term`.")
    scalar = _scalar(value, field)
    if isinstance(scalar, str) and len(scalar) > MAX_PATTERN:
        raise InputError(f"`{query}` in a filter takes {MAX_PATTERN} characters at most.")
    return scalar


def _long_form(query: str, spec: Any, key: str, *others: str) -> dict[str, Any]:
    given = options(query, spec, (key, *others)) if isinstance(spec, Mapping) else {key: spec}
    if key not in given:
        raise InputError(f"`{query}` in a filter needs a `{key}`.")
    return given


def _equals(field: str, values: Collection[object]) -> Query:
    scalars = [_scalar(value, field) for value in values]
    if field.startswith(METADATA):
        return metadata_queries.equals(field.removeprefix(METADATA), scalars)
    return {"terms": {_exact(field): scalars}}


def terms(field: str, values: object) -> Query:
    if isinstance(values, Mapping):
        raise InputError(
            "A filter cannot use a `terms` lookup, which reads another document. List the values."
        )
    if not isinstance(values, list | tuple | set | frozenset) or len(values) > MAX_NAMES:
        raise InputError(f"The filter on {field!r} needs a list of up to {MAX_NAMES:,} values.")
    return _equals(field, values)


def pattern(query: str, field: str, spec: object) -> Query:
    """`term`, `prefix` or `wildcard`."""
    given = _long_form(query, spec, "value", "case_insensitive")
    fold = given.get("case_insensitive", False)
    if not isinstance(fold, bool):
        raise InputError("`case_insensitive` in a filter must be true or false.")
    if query == "term" and not (fold and isinstance(given["value"], str)):
        return _equals(field, [given["value"]])
    text = _short(query, field, given["value"])
    if not isinstance(text, str):
        raise InputError(f"`{query}` in a filter takes a string. Use `range` for numbers.")
    if field.startswith(METADATA):
        return metadata_queries.string_matches(query, field.removeprefix(METADATA), text, fold)
    return {query: {_exact(field): {"value": text, "case_insensitive": fold}}}


def between(field: str, spec: object) -> Query:
    given = options("range", spec, BOUNDS)
    bounds = {side: _short("range", field, v) for side, v in given.items() if v is not None}
    if {"gt", "gte"} <= bounds.keys() or {"lt", "lte"} <= bounds.keys():
        raise InputError("`range` in a filter takes one lower and one upper bound at most.")
    if not bounds:
        return exists({"field": field})
    if field.startswith(METADATA):
        return metadata_queries.between(field.removeprefix(METADATA), bounds)
    return {"range": {_exact(field): bounds}}


def exists(body: object) -> Query:
    field = _field(options("exists", body, ["field"]).get("field"))
    if field.startswith(METADATA):
        return metadata_queries.exists(field.removeprefix(METADATA))
    return {"exists": {"field": field}}


def match(query: str, field: str, spec: object) -> Query:
    """`match` or `match_phrase`. On a field that is not analysed, both mean `term`."""
    given = _long_form(query, spec, "query", "operator" if query == "match" else "slop")
    if str(given.get("operator", "or")).lower() not in ("and", "or"):
        raise InputError("`operator` in a filter must be 'and' or 'or'.")
    if type(slop := given.get("slop", 0)) is not int or not 0 <= slop <= 1000:
        raise InputError("`slop` in a filter must be a whole number from 0 to 1000.")
    if field not in ANALYSED:
        return _equals(field, [given["query"]])
    return {query: {field: {**given, "query": _scalar(given["query"], field)}}}
