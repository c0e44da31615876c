"""A caller's filter, rebuilt from an allow-list. No part of it is passed on unread."""

import re
from collections.abc import Mapping
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.store import filter_leaves as leaves
from rag_opensearch.store.permissions import Query

MAX_DEPTH: Final = 10
# With the question's terms, this stays under Lucene's limit of 1,024 clauses.
MAX_CLAUSES: Final = 200
OCCURRENCES: Final = ("must", "filter", "should", "must_not")
SUPPORTED: Final = (
    "bool, constant_score, term, terms, range, exists, prefix, wildcard, match, match_phrase, "
    "match_all, match_none, ids"
)
# Never fewer than the analyser's tokens: outside ASCII, each letter can be one.
WORD: Final = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")


def translate_filter(filter: object) -> Query:
    """The query that means `filter` on the stored fields."""
    return _Translation().query(filter, 1)


class _Translation:
    """One walk over a filter, which stops as soon as it is too big."""

    def __init__(self) -> None:
        self._clauses = 0

    def query(self, node: object, depth: int) -> Query:
        if not isinstance(node, Mapping) or len(node) != 1:
            raise InputError(
                "A filter, and each clause in it, must be an object with exactly one query, "
                'such as {"term": {"metadata.year": 2026}}. Join several with `bool`.'
            )
        if depth > MAX_DEPTH:
            raise InputError(f"The filter is nested more than {MAX_DEPTH} deep. Flatten it.")
        self._spend(1)
        [(kind, body)] = node.items()
        match kind:
            case "bool":
                return self._bool(body, depth)
            case "constant_score":
                return self.query(leaves.options(kind, body, ["filter"]).get("filter"), depth + 1)
            case "match_all" | "match_none":
                return {kind: leaves.options(kind, body, [])}
            case "ids":
                return leaves.terms("doc_id", leaves.options(kind, body, ["values"]).get("values"))
            case "exists":
                return leaves.exists(body)
            case "terms":
                return leaves.terms(*leaves.one_field(kind, body))
            case "range":
                return leaves.between(*leaves.one_field(kind, body))
            case "term" | "prefix" | "wildcard":
                return leaves.pattern(kind, *leaves.one_field(kind, body))
            case "match" | "match_phrase":
                return self._match(kind, *leaves.one_field(kind, body))
        raise InputError(f"A filter cannot use the query {kind!r}. Use one of: {SUPPORTED}.")

    def _spend(self, clauses: int) -> None:
        self._clauses += clauses
        if self._clauses > MAX_CLAUSES:
            raise InputError(
                f"The filter has more than {MAX_CLAUSES} clauses and words to match. "
                "Put values of one field into a single `terms`."
            )

    def _match(self, kind: str, field: str, spec: object) -> Query:
        query = leaves.match(kind, field, spec)
        if "match" in query:
            self._spend(len(WORD.findall(str(query["match"][field]["query"]))))
        return query

    def _bool(self, body: object, depth: int) -> Query:
        given = leaves.options("bool", body, (*OCCURRENCES, "minimum_should_match"))
        built: dict[str, Any] = {}
        for occurrence in OCCURRENCES:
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


def _least(spec: object, clauses: int) -> int:
    parts = re.fullmatch(r"(-?)([0-9]{1,4})(%?)", str(spec))
    if not parts:
        raise InputError(
            "`minimum_should_match` in a filter must be a whole number or a percentage."
        )
    negative, digits, percent = parts.groups()
    count = clauses * int(digits) // 100 if percent else int(digits)
    return max(0, clauses - count) if negative and int(digits) else count
