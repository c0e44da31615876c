import fnmatch
import operator
import random
from datetime import UTC, date, datetime, timedelta

import pytest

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
