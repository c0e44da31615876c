"""Which of a reply's text the service is sent."""

import pytest

from tests.support.plugin import fields, hits, only

THREAD = {
    "title": ["", "Ideas", "Other"],
    "author": {"name": "Ana", "age": 41},
    "author.name": "Bo",
    "tags": ["a", None, 7, ["b", ["c"]]],
    "votes": 12,
    "embedding": [0.5] * 33,
    "comments": [
        {"body": "First.", "replies": [{"body": "Deep."}]},
        {"stars": 3},
        {"body": ["Second.", "Third."]},
    ],
}
NESTED = {"type": "nested", "properties": {"replies": {"type": "nested"}}}


@pytest.fixture(scope="package")
def forum(node):
    properties = {"comments": NESTED, "tags": {"type": "keyword", "store": True}}
    return node.create("forum", {"t": THREAD}, mappings={"properties": properties})


@pytest.mark.parametrize(
    ("names", "sent"),
    [
        (["comments.body"], {"comments.body": ["First.", "Second.", "Third."]}),
        (["author.name", "missing", "votes"], {"author.name": ["Ana", "Bo"], "votes": ["12"]}),
        (["tags", "tags"], {"tags": ["a", None, "7", "b", "c"]}),
        (
            ["author", "*.replies.*"],
            {
                "author.name": ["Ana", "Bo"],
                "author.age": ["41"],
                "comments.replies.body": ["Deep."],
            },
        ),
    ],
    ids=["nested", "dotted", "arrays", "objects and wildcards"],
)
def test_a_fields_values_are_sent_in_source_order(node, forum, service, names, sent):
    node.ask(forum, fields=names)
    [hit] = service.hits
    assert fields(hit) == sent
    assert hit["title"] == "Ideas"


def test_by_default_every_value_but_the_title_and_vectors_is_read(node, forum, service):
    node.ask(forum)
    paths = ["author.name", "author.age", "tags", "votes", "comments.body"]
    paths += ["comments.replies.body", "comments.stars"]
    assert list(fields(service.hits[0])) == paths
    node.ask(forum, {"_source": ["title"]})
    assert list(fields(service.hits[0])) == ["title"]


def test_what_the_search_left_out_is_not_sent(node, forum, service):
    node.ask(forum, {"_source": {"excludes": ["comments", "title"]}}, fields=["comments", "tags"])
    assert list(fields(service.hits[0])) == ["tags"]
    assert "title" not in service.hits[0]


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ({"_source": False}, ["tags"]),
        ({"stored_fields": "_none_"}, ["tags"]),
        ({"_source": ["author"]}, ["tags"]),
        ({}, ["embedding", "missing"]),
    ],
)
def test_hits_without_text_give_an_error_that_names_the_fields(node, forum, service, body, names):
    reply = node.ask(forum, body, fields=names)
    assert len(hits(reply)) == 1
    assert f"No hit has text in [{', '.join(names)}]" in reply["ext"]["rag"]["error"]
    assert service.calls == []


@pytest.mark.parametrize("option", ["fields", "docvalue_fields", "stored_fields"])
def test_fields_stand_in_for_the_source(node, forum, service, option):
    reply = node.ask(forum, {"_source": False, option: ["tags"]})
    assert fields(service.hits[0]) == {"tags": hits(reply)[0]["fields"]["tags"]}


def test_nested_inner_hits_stand_in_for_the_source(node, forum, service):
    replies = {"path": "comments.replies", "query": {"match_all": {}}, "inner_hits": {}}
    second = {"path": "comments", "query": {"match": {"comments.body": "second"}}, "inner_hits": {}}
    query = {"bool": {"must": [{"nested": second}, {"nested": replies}]}}
    node.ask(forum, {"query": query, "_source": False})
    [hit] = service.hits
    assert fields(hit) == {
        "comments.body": ["Second.", "Third."],
        "comments.replies.body": ["Deep."],
    }
    node.ask(forum, {"query": query}, fields=["comments.body"])
    assert fields(service.hits[0]) == {"comments.body": ["First.", "Second.", "Third."]}


def test_a_collapses_inner_hits_follow_the_hits_once_each(node, articles, service):
    body = {"collapse": {"field": "team"}, "sort": ["title.keyword"]}
    node.ask(articles, body)
    assert [hit["id"] for hit in service.hits] == ["leave", "lunch"]
    body["collapse"]["inner_hits"] = {"name": "group", "size": 5}
    node.ask(articles, body)
    assert [(hit["index"], hit["id"]) for hit in service.hits] == [
        (articles, name) for name in ("leave", "lunch", "parking")
    ]
    assert len(service.calls) == 2


def test_a_revision_is_sent_if_the_search_asked_for_one(node, service):
    index = node.create("revised", {"a": {"body": "Text.", "revision": "theirs"}})
    for option, revision in [("explain", None), ("version", "1"), ("seq_no_primary_term", "0")]:
        node.ask(index, {option: True})
        assert service.hits[0].get("revision") == revision


def test_too_much_text_is_shared_fairly_and_the_cut_is_shown(node, real, service):
    documents = {
        "a": {"body": "😀" * 700_000},
        "b": {"body": "Parental leave lasts 26 weeks."},
        "c": {"body": "😀" * 900_000},
    }
    index = node.create("long", documents, mappings={"enabled": False})
    answer = node.ask(index)["ext"]["rag"]
    assert answer["truncated"] is True
    assert "26 weeks" in answer["text"]
    first, short, last = (fields(hit)["body"][0] for hit in service.hits)
    assert short == documents["b"]["body"]
    assert set(first + last) == {"😀"}
    assert abs(len(first) - len(last)) <= 1
    assert "truncated" not in node.ask(index, only("b"))["ext"]["rag"]


def test_only_the_first_fifty_hits_are_sent(node, service):
    index = node.create("many", {str(n): {"body": f"Text {n}."} for n in range(51)})
    assert "truncated" not in node.ask(index, {"size": 50})["ext"]["rag"]
    reply = node.ask(index, {"size": 51})
    assert reply["ext"]["rag"]["truncated"] is True
    assert [hit["id"] for hit in service.hits] == [hit["_id"] for hit in hits(reply)[:50]]
