"""A caller's filter, rebuilt from an allow-list. No part of it is passed on unread."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from datetime import date
from typing import Any, Final

from rag_opensearch.acl import MAX_NAMES
from rag_opensearch.errors import InputError, check_text
from rag_opensearch.store import metadata
from rag_opensearch.store.lexical import is_joined, split_words
from rag_opensearch.store.metadata import Scalar
from rag_opensearch.store.permissions import Query, any_of

_METADATA: Final = "metadata."
_ANALYSED: Final = ("title", "text")
_FIELDS: Final = ("doc_id", *_ANALYSED, "acl.allow", "acl.deny", "acl.public", "acl.tenant")
# A filter has no score and no named matches, so these are accepted and dropped.
_IGNORED: Final = ("boost", "_name")
_BOUNDS: Final = ("gt", "gte", "lt", "lte")
# Lucene compiles patterns and bounds to automata, whose size it limits.
_MAX_PATTERN: Final = 256
_MAX_INTEGER: Final = 10**308
_MAX_DEPTH: Final = 10
# With the question's terms, this stays under Lucene's limit of 1,024 clauses.
_MAX_CLAUSES: Final = 200
_OCCURRENCES: Final = ("must", "filter", "should", "must_not")
_SUPPORTED: Final = (
    "bool, constant_score, term, terms, range, exists, prefix, wildcard, match, match_phrase, "
    "match_all, match_none, ids"
)
# Never fewer than the analyser's tokens: outside ASCII, each letter can be one.
_WORD: Final = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")


def translate_filter(filter: object, shows: Callable[[str], bool] = lambda _field: True) -> Query:
    """Build the query that means `filter`. A field that `shows` denies counts as absent."""
    return _Translation(shows).query(filter, 1)


class _Translation:
    """One walk over a filter, which stops as soon as it is too big."""

    def __init__(self, shows: Callable[[str], bool]) -> None:
        self._clauses, self._shows = 0, shows

    def query(self, node: object, depth: int) -> Query:
        if not isinstance(node, Mapping) or len(node) != 1:
            raise InputError(
                "A filter, and each clause in it, must be an object with exactly one query, "
                'such as {"term": {"metadata.year": 2026}}. Join several with `bool`.'
            )
        if depth > _MAX_DEPTH:
            raise InputError(f"The filter is nested more than {_MAX_DEPTH} deep. Flatten it.")
        self._spend(1)
        [(kind, body)] = node.items()
        match kind:
            case "bool":
                return self._bool(body, depth)
            case "constant_score":
                return self.query(_options(kind, body, ["filter"]).get("filter"), depth + 1)
            case "match_all" | "match_none":
                return {kind: _options(kind, body, [])}
            case "ids":
                return _terms("doc_id", _options(kind, body, ["values"]).get("values"))
            case "exists":
                query, field = _exists(body), _field(body["field"])
            case "terms" | "range":
                field, spec = _one_field(kind, body)
                query = _terms(field, spec) if kind == "terms" else _range(field, spec)
            case "term" | "prefix" | "wildcard":
                field, spec = _one_field(kind, body)
                query = _pattern(kind, field, spec)
            case "match" | "match_phrase":
                field, spec = _one_field(kind, body)
                query = self._match(kind, field, spec)
            case _:
                raise InputError(
                    f"A filter cannot use the query {kind!r}. Use one of: {_SUPPORTED}."
                )
        return query if self._shows(field) else {"match_none": {}}

    def _spend(self, clauses: int) -> None:
        self._clauses += clauses
        if self._clauses > _MAX_CLAUSES:
            raise InputError(
                f"The filter has more than {_MAX_CLAUSES} clauses and words to match. "
                "Put values of one field into a single `terms`."
            )

    def _match(self, kind: str, field: str, spec: object) -> Query:
        query = _match(kind, field, spec)
        if "match" not in query:
            return query
        given = query["match"][field]
        self._spend(len(_WORD.findall(str(given["query"]))))
        words = split_words(str(given["query"]))
        if not (joined := [*filter(is_joined, words)]):
            return query
        # The analyser parts these words, and one syllable of a word is no match.
        needs_all = str(given.get("operator")).lower() == "and"
        rest = {"query": " ".join(word for word in words if word not in joined)}
        rest["zero_terms_query"] = "all" if needs_all else "none"
        clauses: list[Query] = [{"match_phrase": {field: word}} for word in joined]
        clauses.append({"match": {field: given | rest}})
        return {"bool": {"filter": clauses}} if needs_all else any_of(clauses)

    def _bool(self, body: object, depth: int) -> Query:
        given = _options("bool", body, (*_OCCURRENCES, "minimum_should_match"))
        built: dict[str, Any] = {}
        for occurrence in _OCCURRENCES:
            clauses = given.get(occurrence, [])
            clauses = clauses if isinstance(clauses, list | tuple) else [clauses]
            built[occurrence] = [self.query(clause, depth + 1) for clause in clauses]
        if "minimum_should_match" in given:
            least = _least(given["minimum_should_match"], len(built["should"]))
            # OpenSearch would let an empty `should` match everything.
            if least > len(built["should"]):
                return {"match_none": {}}
            if least:
                built["minimum_should_match"] = least
        return {"bool": built}


def _options(query: str, body: object, allowed: Collection[str]) -> dict[str, Any]:
    if not isinstance(body, Mapping):
        raise InputError(f"`{query}` in a filter takes an object, not {type(body).__name__}.")
    for key in body:
        if key not in allowed and key not in _IGNORED:
            raise InputError(
                f"`{query}` in a filter has no option {key!r}. "
                f"It takes: {', '.join(allowed) or 'nothing'}."
            )
    return {key: value for key, value in body.items() if key not in _IGNORED}


def _one_field(query: str, body: object) -> tuple[str, Any]:
    keys = [key for key in body if key not in _IGNORED] if isinstance(body, Mapping) else []
    if not isinstance(body, Mapping) or len(keys) != 1:
        raise InputError(
            f'`{query}` in a filter takes exactly one field, as in {{"{query}": '
            '{"metadata.year": ...}}. Join several with `bool`.'
        )
    return _field(keys[0]), body[keys[0]]


def _field(name: Any) -> str:
    check_text(name, "A field in a filter")
    if name.startswith(_METADATA) and name != _METADATA:
        return str(name)
    if (plain := str(name.removesuffix(".keyword"))) in _FIELDS:
        return plain
    raise InputError(
        f"A filter cannot use the field {name!r}. Use metadata.KEY, as in "
        f"{_METADATA + name!r}, or one of: {', '.join(_FIELDS)}."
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
    if isinstance(value, int) and abs(value) <= _MAX_INTEGER:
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
    if isinstance(scalar, str) and len(scalar) > _MAX_PATTERN:
        raise InputError(f"`{query}` in a filter takes {_MAX_PATTERN} characters at most.")
    return scalar


def _long_form(query: str, spec: Any, key: str, *others: str) -> dict[str, Any]:
    given = _options(query, spec, (key, *others)) if isinstance(spec, Mapping) else {key: spec}
    if key not in given:
        raise InputError(f"`{query}` in a filter needs a `{key}`.")
    return given


def _equals(field: str, values: Collection[object]) -> Query:
    scalars = [_scalar(value, field) for value in values]
    if field.startswith(_METADATA):
        return metadata.equals(field.removeprefix(_METADATA), scalars)
    return {"terms": {_exact(field): scalars}}


def _terms(field: str, values: object) -> Query:
    if isinstance(values, Mapping):
        raise InputError(
            "A filter cannot use a `terms` lookup, which reads another document. List the values."
        )
    if not isinstance(values, list | tuple | set | frozenset) or len(values) > MAX_NAMES:
        raise InputError(f"The filter on {field!r} needs a list of up to {MAX_NAMES:,} values.")
    return _equals(field, values)


def _pattern(query: str, field: str, spec: object) -> Query:
    """Translate `term`, `prefix` or `wildcard`."""
    given = _long_form(query, spec, "value", "case_insensitive")
    fold = given.get("case_insensitive", False)
    if not isinstance(fold, bool):
        raise InputError("`case_insensitive` in a filter must be true or false.")
    if query == "term" and not (fold and isinstance(given["value"], str)):
        return _equals(field, [given["value"]])
    text = _short(query, field, given["value"])
    if not isinstance(text, str):
        raise InputError(f"`{query}` in a filter takes a string. Use `range` for numbers.")
    if field.startswith(_METADATA):
        return metadata.string_matches(query, field.removeprefix(_METADATA), text, fold)
    return {query: {_exact(field): {"value": text, "case_insensitive": fold}}}


def _range(field: str, spec: object) -> Query:
    given = _options("range", spec, _BOUNDS)
    bounds = {side: _short("range", field, v) for side, v in given.items() if v is not None}
    if {"gt", "gte"} <= bounds.keys() or {"lt", "lte"} <= bounds.keys():
        raise InputError("`range` in a filter takes one lower and one upper bound at most.")
    if not bounds:
        return _exists({"field": field})
    if field.startswith(_METADATA):
        return metadata.between(field.removeprefix(_METADATA), bounds)
    return {"range": {_exact(field): bounds}}


def _exists(body: object) -> Query:
    field = _field(_options("exists", body, ["field"]).get("field"))
    if field.startswith(_METADATA):
        return metadata.exists(field.removeprefix(_METADATA))
    return {"exists": {"field": field}}


def _match(query: str, field: str, spec: object) -> Query:
    """Translate `match` or `match_phrase`. On a field that is not analysed, both mean `term`."""
    given = _long_form(query, spec, "query", "operator" if query == "match" else "slop")
    if str(given.get("operator", "or")).lower() not in ("and", "or"):
        raise InputError("`operator` in a filter must be 'and' or 'or'.")
    if type(slop := given.get("slop", 0)) is not int or not 0 <= slop <= 1000:
        raise InputError("`slop` in a filter must be a whole number from 0 to 1000.")
    if field not in _ANALYSED:
        return _equals(field, [given["query"]])
    return {query: {field: {**given, "query": _scalar(given["query"], field)}}}


def _least(spec: object, clauses: int) -> int:
    parts = re.fullmatch(r"(-?)([0-9]{1,4})(%?)", str(spec))
    if not parts:
        raise InputError(
            "`minimum_should_match` in a filter must be a whole number or a percentage."
        )
    negative, digits, percent = parts.groups()
    count = clauses * int(digits) // 100 if percent else int(digits)
    return max(0, clauses - count) if negative and int(digits) else count
