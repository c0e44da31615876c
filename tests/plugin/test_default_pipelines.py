"""Asking for the plugin's pipeline leaves an index's default pipeline in force."""

import pytest

from tests.support.plugin import asking, hits
from tests.support.plugin_stand_in import reply

PAGES = {
    "live": {"body": "Parental leave lasts 26 weeks.", "draft": False},
    "draft": {"body": "Parental leave lasts 99 weeks.", "draft": True},
}
NO_DRAFTS = {"filter_query": {"query": {"term": {"draft": False}}}}
PIPELINES = {
    "no-drafts": {"request_processors": [NO_DRAFTS]},
    "no-drafts-too": {"request_processors": [NO_DRAFTS]},
    "first-hit": {"response_processors": [{"truncate_hits": {"target_size": 1}}]},
    "no-drafts-and-rag": {
        "request_processors": [NO_DRAFTS, {"rag_query": {}}],
        "response_processors": [{"rag_answer": {}}],
    },
}
README = {"query": {"match": {"body": "parental leave"}}}
DEFAULT = "index.search.default_pipeline"


@pytest.fixture(scope="package")
def guarded(node):
    """An index `own-NAME` for each default pipeline, and `own-bare` with none."""
    for name, pipeline in PIPELINES.items():
        node.call("PUT", f"_search/pipeline/{name}", pipeline)
    for name in (*PIPELINES, "rag", "missing"):
        node.create(f"own-{name}", PAGES, settings={DEFAULT: name}, aliases={f"to-{name}": {}})
    node.create("own-bare", PAGES)
    return "own-no-drafts"


def ids(found):
    return {hit["_id"] for hit in hits(found)}


@pytest.mark.parametrize(
    "target",
    [
        "own-no-drafts",
        "to-no-drafts",
        "own-no-draf*,-own-no-drafts-and-rag",
        "<own-no-drafts>",
        "own-bare,own-no-drafts",
        "own-rag,own-no-drafts",
        "own-no-drafts-and-rag",
    ],
)
def test_the_readmes_search_neither_returns_nor_quotes_a_draft(node, guarded, service, target):
    found = node.ask(target, README, fields=["body"])
    assert ids(found) == {hit["id"] for hit in service.hits} == {"live"}
    assert len(service.calls) == 1


def test_it_holds_however_the_pipeline_is_asked_for(node, guarded, service):
    pit = node.call("POST", f"{guarded}/_search/point_in_time", keep_alive="1m")["pit_id"]
    named = asking(README | {"search_pipeline": "rag"})
    inline = asking({"search_pipeline": {"response_processors": [{"rag_answer": {}}]}})
    replies = [
        node.call("POST", f"{guarded}/_search", named),
        node.call("POST", f"{guarded}/_search", inline),
        node.call("POST", "_search", named | {"pit": {"id": pit}}),
        node.ask(guarded, params={"verbose_pipeline": "true"}),
        node.ask(guarded, params={"scroll": "1m"}),
        *node.call("POST", "_msearch", [{"index": guarded}, named, {"index": guarded}, inline])[
            "responses"
        ],
    ]
    assert [*map(ids, replies)] == [{"live"}] * 7
    assert [[hit["id"] for hit in call.body["hits"]] for call in service.calls] == [["live"]] * 7
    assert ids(node.call("GET", f"{guarded}/_search", search_pipeline="rag")) == {"live"}


def test_its_response_processors_run_before_the_answer(node, guarded, service):
    assert ids(node.ask("own-first-hit", {"sort": [{"draft": "asc"}]})) == {"live"}
    assert [hit["id"] for hit in service.hits] == ["live"]


def test_a_change_of_the_default_holds_at_once(node, guarded):
    index = node.create("changing", PAGES)
    assert ids(node.ask(index)) == {"live", "draft"}
    node.call("PUT", "_search/pipeline/changing", PIPELINES["no-drafts"])
    node.call("PUT", f"{index}/_settings", {DEFAULT: "changing"})
    assert ids(node.ask(index)) == {"live"}
    nothing = {"filter_query": {"query": {"match_none": {}}}}
    node.call("PUT", "_search/pipeline/changing", {"request_processors": [nothing]})
    assert ids(node.ask(index)) == set()


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("own-no-drafts,own-first-hit", "different default search pipelines"),
        ("own-missing", "is not defined"),
        ("own-no-drafts,other:articles", "another cluster"),
        ("_all", "default search pipeline"),
    ],
)
def test_where_it_cannot_be_kept_the_search_is_refused(node, guarded, service, target, cause):
    status, refusal = node.send("POST", f"{target}/_search", asking(), search_pipeline="rag")
    assert (status, service.calls) == (400, [])
    assert cause in refusal["error"]["reason"]


def test_ours_as_one_indexs_default_does_not_switch_off_anothers(node, guarded, service):
    found = node.call("POST", f"own-rag,{guarded}/_search", asking())
    assert ids(found) == {hit["id"] for hit in service.hits} == {"live"}


def test_other_pipelines_replace_the_default_as_they_always_did(node, guarded):
    assert "draft" in ids(node.call("GET", f"{guarded}/_search", search_pipeline="_none"))
    newest = {"sort": [{"draft": "desc"}]}
    found = node.call("POST", f"{guarded}/_search", newest, search_pipeline="first-hit")
    assert ids(found) == {"draft"}


def test_its_filter_goes_inside_the_knn_clause(node, guarded, service):
    only_far = {"filter_query": {"query": {"term": {"doc_id": "far"}}}}
    node.call("PUT", "_search/pipeline/only-far", {"request_processors": [only_far]})
    near = [("near", [1, n / 10_000]) for n in range(600)]
    index = node.create_passages("filtered", [*near, ("far", [-1, 0])])
    node.call("PUT", f"{index}/_settings", {DEFAULT: "only-far"})
    service.encode = reply(200, {"vector": [1.0, 0.0]})
    assert [hit["_source"]["doc_id"] for hit in hits(node.ask(index))] == ["far"]
