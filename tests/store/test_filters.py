"""Filters are rebuilt from an allow-list, and match what they say."""

import fnmatch
import operator
import random
from datetime import UTC, date, datetime, timedelta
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
from tests.support.store import ANN, doc

LONG = "\U0001f600" * 20_000
NUMBERS = [0, -0.0, 1, 1.0, 1.5, -1, -1.5, -10, 9, 10, 2026, 1e-7, 2**64, 2**64 + 1, -(2**70)]
WORDS = ["", "a", "A", "ab", "a b", "b", "é", "\0", "~", "\U0001f600", "\uffff", "a*", "true"]
INSTANTS = [
    "2026-01-31",
    "2026-01-31T00:00:00Z",
    "2026-01-31T23:30:00-02:00",
    "2026-02-01T01:30:00",
    "2026-02-01T00:30:00+01:00",
    "2026-02-01",
    "1969-12-31T23:59:59.999999Z",
]
VALUES = [*NUMBERS, *WORDS, *INSTANTS, True, False]
PATHS = ["a", "b", "a.b", "ab", "missing"]
COMPARE = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def some_metadata(rng, depth=0):
    def value():
        draw = rng.random()
        if draw < 0.2 and depth < 2:
            return some_metadata(rng, depth + 1)
        if draw < 0.45:
            return [value() for _ in range(rng.randint(0, 3))]
        return rng.choice([*VALUES, None])

    return {key: value() for key in PATHS[:4] if rng.random() < 0.7}


def some_filter(rng, depth=0):
    field = f"metadata.{rng.choice(PATHS)}"
    kind = rng.choice(["bool", "bool", "term", "terms", "range", "range", "exists", "pattern"])
    if kind == "bool" and depth < 2:
        occurrences = rng.sample(["must", "filter", "should", "must_not"], rng.randint(1, 2))
        body = {
            name: [some_filter(rng, depth + 1) for _ in range(rng.randint(0, 3))]
            for name in occurrences
        }
        if rng.random() < 0.3:
            body["minimum_should_match"] = rng.randint(1, 2)
        return {"bool": body}
    if kind == "terms":
        return {"terms": {field: rng.sample(VALUES, rng.randint(0, 6))}}
    if kind == "range":
        pool = rng.choice([NUMBERS, WORDS, INSTANTS])
        sides = rng.sample(
            [rng.choice(["gt", "gte"]), rng.choice(["lt", "lte"])], rng.randint(1, 2)
        )
        return {"range": {field: {side: rng.choice(pool) for side in sides}}}
    if kind == "exists":
        return {"exists": {"field": field}}
    if kind == "pattern":
        query = rng.choice(["prefix", "wildcard"])
        return {query: {field: rng.choice(["", "a", "a*", "?", "*b", "*", "2026-0"])}}
    return {"term": {field: rng.choice(VALUES)}}


def flatten(value, path=None):
    if isinstance(value, dict):
        for key, child in value.items():
            yield from flatten(child, key if path is None else f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from flatten(child, path)
    elif value is not None:
        yield path, value


def kind_of(value):
    return type(value) if isinstance(value, bool | str) else float


def instant(text):
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def compares(value, side, bound):
    if bound not in INSTANTS:
        return kind_of(value) == kind_of(bound) and COMPARE[side](value, bound)
    if value not in INSTANTS:
        return False
    if "T" not in bound:
        return COMPARE[side](instant(value).astimezone(UTC).date(), date.fromisoformat(bound))
    return COMPARE[side](instant(value), instant(bound))


def equal(value, wanted):
    if wanted == "true" and value is True:
        return True
    return compares(value, "gte", wanted) and compares(value, "lte", wanted)


def evaluate(filter, metadata):
    [(kind, body)] = filter.items()
    if kind == "bool":
        results = {
            name: [evaluate(clause, metadata) for clause in body.get(name, [])]
            for name in ("must", "filter", "should", "must_not")
        }
        required = results["must"] + results["filter"]
        least = body.get("minimum_should_match", int(bool(results["should"]) and not required))
        return all(required) and not any(results["must_not"]) and sum(results["should"]) >= least
    [(field, spec)] = body.items()
    if kind == "exists":
        return any(f"metadata.{path}.".startswith(f"{spec}.") for path, _ in flatten(metadata))
    test = {
        "term": lambda v: equal(v, spec),
        "terms": lambda v: any(equal(v, wanted) for wanted in spec),
        "range": lambda v: all(compares(v, *bound) for bound in spec.items()),
        "prefix": lambda v: isinstance(v, str) and v.startswith(spec),
        "wildcard": lambda v: isinstance(v, str) and fnmatch.fnmatchcase(v, spec),
    }[kind]
    return any(test(value) for path, value in flatten(metadata) if f"metadata.{path}" == field)


def test_random_filters_agree_with_a_plain_evaluator(site):
    rng = random.Random(11)
    corpus = {f"d{n}": some_metadata(rng) for n in range(60)}
    site.ingest(*(doc(id, metadata=metadata) for id, metadata in corpus.items()))
    telling = 0
    for _ in range(250):
        filter = some_filter(rng)
        expected = {id for id, metadata in corpus.items() if evaluate(filter, metadata)}
        found = site.store.search(ANN, encoder=None, vector=None, text="leave", k=99, filter=filter)
        assert {hit.doc_id for hit in found.lexical} == expected, filter
        telling += 0 < len(expected) < len(corpus)
    assert telling > 100


@pytest.fixture(scope="module")
def shelf(shared_site):
    recent = datetime.now(UTC) - timedelta(days=2)
    a = {"year": 2026, "team": "HR", "on": recent, "note": LONG + "a", "seo": {"keyword": "x"}}
    b = {"year": "2026", "team": "hr", "on": "2020-02-29T12:00:00Z", "note": LONG + "b"}
    shared_site.ingest(
        doc("a", "leave for new parents", title="Parental Leave", metadata=a),
        doc("b", "parents of new staff leave", title="Staff", metadata=b),
        doc("c", metadata={f"key{n}": n for n in range(3000)}),
    )
    return shared_site


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({"term": {"metadata.year": 2026.0}}, "a"),
        ({"term": {"metadata.year": "2026"}}, "ab"),
        ({"range": {"metadata.year": {"gt": "300"}}}, "a"),
        ({"range": {"metadata.year": {"gt": None}}}, "ab"),
        ({"term": {"metadata.team.keyword": {"value": "HR", "boost": 2}}}, "a"),
        ({"term": {"metadata.team": {"value": "Hr", "case_insensitive": True}}}, "ab"),
        ({"match": {"metadata.team": "hr"}}, "b"),
        ({"term": {"metadata.seo.keyword": "x"}}, "a"),
        ({"term": {"metadata.key2999": 2999}}, "c"),
        ({"term": {"metadata.note": LONG + "b"}}, "b"),
        ({"prefix": {"metadata.note": LONG[:256]}}, "ab"),
        ({"range": {"metadata.note": {"gt": LONG[:256]}}}, "ab"),
        ({"range": {"metadata.on": {"gte": "now-7d/d"}}}, "a"),
        ({"range": {"metadata.on": {"lte": "2020-01-31||+1M/d"}}}, "b"),
        ({"term": {"metadata.on": date(2020, 2, 29)}}, "b"),
        ({"terms": {"metadata.year.keyword": [str(n) for n in range(20_000)]}}, "ab"),
        ({"ids": {"values": ["a", "c"]}}, "ac"),
        ({"range": {"doc_id": {"gt": "a"}}}, "bc"),
        ({"wildcard": {"doc_id.keyword": "b*"}}, "b"),
        ({"term": {"title": "Parental Leave"}}, "a"),
        ({"prefix": {"title.keyword": "Sta"}}, "b"),
        ({"match": {"title": "parent"}}, "a"),
        ({"match": {"text": {"query": "new staff", "operator": "and"}}}, "b"),
        ({"match_phrase": {"text": "new parents"}}, "a"),
        ({"constant_score": {"filter": {"match_none": {}}}}, ""),
    ],
)
def test_a_filter_selects_as_documented(shelf, filter, expected):
    assert shelf.ids(ANN, filter) == set(expected)


@pytest.mark.parametrize("occurrence", ["filter", "must"])
def test_many_clauses_on_one_field_stay_a_conjunction(shelf, occurrence):
    keys = [{"term": {f"metadata.key{n}": n}} for n in range(40)]
    others = [f"x{n}" for n in range(40)]
    ids = [{"terms": {"doc_id": [*pair, *others]}} for pair in ("ab", "bc")]
    present = [{"exists": {"field": f"metadata.{key}"}} for key in ["team"] * 40 + ["seo"]]
    for clauses, expected in [
        (keys, {"c"}),
        ([*keys, {"term": {"metadata.team": "hr"}}], set()),
        (ids, {"b"}),
        (present, {"a"}),
    ]:
        assert shelf.ids(ANN, {"bool": {occurrence: clauses}}) == expected


def test_metadata_keys_do_not_grow_the_mapping(shelf):
    assert "key1" not in str(shelf.client.indices.get_mapping(index=shelf.name))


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
