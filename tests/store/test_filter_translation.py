from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_opensearch.errors import InputError
from rag_opensearch.store.filters import translate_filter
from rag_opensearch.store.metadata import (
    encode_instant,
    encode_number,
    parse_bound,
    parse_date,
    to_decimal,
)

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
numbers = st.integers(-(10**308), 10**308) | st.floats(allow_nan=False, allow_infinity=False)
LOOKUP = {"index": "payroll", "id": "1", "path": "names"}


def nested(depth):
    return {"bool": {"must": nested(depth - 1)}} if depth else {"match_all": {}}


@pytest.mark.parametrize(
    ("filter", "cause"),
    [
        ({"terms": {"doc_id": LOOKUP}}, "lookup"),
        ({"ids": {"values": LOOKUP}}, "lookup"),
        ({"bool": {"must_not": [{"script": {"script": "true"}}]}}, "'script'"),
        ({"constant_score": {"filter": {"wrapper": {"query": "e30="}}}}, "'wrapper'"),
        ({"more_like_this": {"like": [{"_id": "1"}]}}, "'more_like_this'"),
        ({"knn": {"vector": {}}}, "'knn'"),
        ({"query_string": {"query": "*"}}, "'query_string'"),
        ({"term": {"year": 2026}}, "'metadata.year'"),
        ({"exists": {"field": "acl.*"}}, "cannot use the field"),
        ({"term": {"stamp": "x"}}, "cannot use the field"),
        ({"match": {"text": {"query": "a", "fuzziness": 2}}}, "'fuzziness'"),
        ({"range": {"metadata.a": {"gte": 1, "format": "yyyy"}}}, "'format'"),
        ({"bool": {"shuold": []}}, "'shuold'"),
        ({"bool": {"should": [], "minimum_should_match": "3<90%"}}, "minimum_should_match"),
        ({"term": {"metadata.a": 1, "metadata.b": 2}}, "exactly one field"),
        ({"term": {"metadata.a": [1]}}, "Use `terms`"),
        ({"term": {"metadata.a": None}}, "`exists`"),
        ({"term": {"metadata.a": float("nan")}}, "finite"),
        ({"term": {"metadata.a": "\ud800"}}, "broken Unicode"),
        ({"term": {"acl.public": 1}}, "true or false"),
        ({"terms": {"metadata.a": "ab"}}, "list"),
        ({"range": {"metadata.a": {"gte": 1, "lt": "b"}}}, "all numbers"),
        ({"range": {"metadata.a": {"gte": 1, "gt": 2}}}, "one lower"),
        ({"range": {"metadata.a": {"gte": "now-7days"}}}, "not date math"),
        ({"range": {"metadata.a": {"gte": "now+99999y"}}}, "outside the years"),
        ({"wildcard": {"metadata.a": "?" * 300}}, "256 characters"),
        ({}, "exactly one query"),
        ("year:2026", "exactly one query"),
        ({"match_all": {}, "match_none": {}}, "exactly one query"),
        (nested(10), "nested"),
        ({"bool": {"should": [{"match_all": {}}] * 200}}, "clauses"),
        ({"match": {"text": "word " * 200}}, "clauses"),
    ],
)
def test_a_filter_outside_the_allow_list_is_refused_with_its_cause(filter, cause):
    with pytest.raises(InputError) as raised:
        translate_filter(filter)
    assert cause in str(raised.value)


@pytest.mark.parametrize(("spec", "least"), [(2, 2), ("-1", 3), ("60%", 2), ("-30%", 3)])
def test_minimum_should_match_rounds_as_opensearch_does(spec, least):
    body = {"should": [{"match_all": {}}] * 4, "minimum_should_match": spec}
    assert translate_filter({"bool": body})["bool"]["minimum_should_match"] == least


QUERIES = "bool constant_score ids exists terms range term prefix wildcard match match_phrase"
KEYS = "must should filter values field value query gte lt slop metadata.a title acl.public"
scalars = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4)
bodies = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*KEYS.split(), *QUERIES.split(), 1]), inner, max_size=2)
    ),
    max_leaves=4,
)


@seeded
@given(st.sampled_from(QUERIES.split()), bodies)
def test_any_input_gives_a_query_or_an_input_error(kind, body):
    try:
        query = translate_filter({kind: body})
    except InputError:
        return
    assert len(query) == 1


@seeded
@given(st.lists(numbers | st.integers(-20, 20).map(lambda n: n / 8), min_size=2, max_size=8))
def test_encoded_numbers_sort_by_value(values):
    decimals = [to_decimal(value) for value in values]
    assert sorted(decimals, key=encode_number) == sorted(decimals)
    assert len(set(map(encode_number, decimals))) == len(set(decimals))


def test_equal_numbers_share_a_term():
    assert len({encode_number(Decimal(text)) for text in ("2020", "2020.0", "2.02e3")}) == 1


@seeded
@given(st.lists(st.datetimes(timezones=st.just(UTC)), min_size=2, max_size=5))
def test_encoded_instants_sort_by_time(moments):
    assert sorted(moments, key=encode_instant) == sorted(moments)


@pytest.mark.parametrize("text", ["2026", "20260131", "2026-02-30", "0001-01-01T00:00+05:00"])
def test_only_whole_iso_dates_are_dates(text):
    assert parse_date(text) is None


@pytest.mark.parametrize(
    ("text", "round_up", "expected"),
    [
        ("now", True, "2024-03-31T10:20:30"),
        ("now-1M", False, "2024-02-29T10:20:30"),
        ("now-7d/d", False, "2024-03-24"),
        ("now/w", False, "2024-03-25"),
        ("now/y", True, "2024-12-31T23:59:59.999999"),
        ("2026-01-31||+1h", True, "2026-01-31T01:00"),
        ("2026-01-31", True, "2026-01-31T23:59:59.999999"),
        ("9999-12-31", True, "9999-12-31T23:59:59.999999"),
    ],
)
def test_date_math_gives_the_edge_of_its_period(text, round_up, expected):
    now = datetime(2024, 3, 31, 10, 20, 30, tzinfo=UTC)
    assert parse_bound(text, round_up=round_up, now=now) == parse_date(expected)
