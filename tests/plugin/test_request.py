"""`ext.rag` in a search, and what the pipeline does to the rest of the reply."""

import pytest

from tests.support.plugin import QUESTION, SECRET, asking, fields, hits, only
from tests.support.plugin_stand_in import ANSWER

INVALID = [
    ("what?", "must be an object"),
    ({}, "[question] is required"),
    ({"question": 7}, "must be a string"),
    ({"question": " \n"}, "[question] is empty"),
    ({"question": "😀" * 2001}, "has 2001 characters; the limit is 2000"),
    ({"question": "q", "field": ["body"]}, "unknown key [field]"),
    ({"question": "q", "fields": "body"}, "[fields] must be a list"),
    ({"question": "q", "title_field": 1}, "[title_field] must be a field name"),
    ({"question": "q", "mode": "best"}, "[mode] must be sequence, token or fusion"),
    ({"question": "q", "length": 3}, "[length] must be auto, short or sentences"),
    ({"question": "q", "k": 21}, "[k] must be a whole number from 1 to 20"),
    ({"question": "q", "knn": "no"}, "[knn] must be true or false"),
]


def unanswered(reply):
    return {key: value for key, value in reply.items() if key not in ("took", "ext")}


@pytest.mark.parametrize("verbose", ["false", "true"])
def test_an_invalid_request_is_a_400_that_names_the_cause(node, articles, service, verbose):
    for rag, cause in INVALID:
        status, reply = node.send(
            "POST",
            f"{articles}/_search",
            {"ext": {"rag": rag}},
            search_pipeline="rag",
            verbose_pipeline=verbose,
        )
        assert status == 400
        assert cause in reply["error"]["reason"]
    assert service.calls == []


@pytest.mark.parametrize("body", [None, {"query": {"match": {"body": "leave"}}}])
def test_a_search_without_a_question_is_untouched(node, articles, service, body):
    piped = node.call("POST", f"{articles}/_search", body, search_pipeline="rag")
    assert "ext" not in piped
    assert unanswered(piped) == unanswered(node.call("POST", f"{articles}/_search", body))
    assert service.calls == []


def test_the_service_gets_the_options_and_the_secret_over_plain_http_1(node, articles, service):
    reply = node.ask(articles, only("lunch"), fields=["body"], mode="token", k=3, knn=False)
    assert list(reply["ext"]["rag"].items()) == list(ANSWER.items())
    [call] = service.calls
    assert call.headers["Authorization"] == f"Bearer {SECRET}"
    assert "Upgrade" not in call.headers
    values = [{"field": "body", "values": ["The canteen serves lunch from noon."]}]
    assert call.body == {
        "question": QUESTION,
        "mode": "token",
        "k": 3,
        "hits": [{"index": articles, "id": "lunch", "title": "Lunch", "fields": values}],
    }


def test_the_rest_of_the_reply_is_kept(node, articles):
    body = {
        "query": {"match": {"body": "the leave"}},
        "aggs": {"teams": {"terms": {"field": "team"}}},
        "suggest": {"spelling": {"text": "lunsh", "term": {"field": "body"}}},
        "highlight": {"fields": {"body": {}}},
        "terminate_after": 10,
    }
    plain = node.call("POST", f"{articles}/_search", body)
    assert unanswered(node.ask(articles, body)) == unanswered(plain)
    measured = node.ask(articles, {"profile": True}, {"phase_took": "true"})
    assert len(measured["profile"]["shards"]) == 2
    assert "query" in measured["phase_took"]


def test_a_scroll_is_answered_on_its_first_page_and_goes_on(node, articles, service):
    first = node.ask(articles, {"size": 2}, {"scroll": "1m"})
    second = node.call("POST", "_search/scroll", {"scroll_id": first["_scroll_id"]})
    assert first["ext"]["rag"] == ANSWER
    assert [hit["id"] for hit in service.hits] == [hit["_id"] for hit in hits(first)]
    assert len(hits(second)) == 1
    assert "ext" not in second


def test_a_point_in_time_keeps_its_id(node, articles):
    pit = node.call("POST", f"{articles}/_search/point_in_time", keep_alive="1m")["pit_id"]
    reply = node.call("POST", "_search", asking({"pit": {"id": pit}}), search_pipeline="rag")
    assert reply["pit_id"] == pit
    assert reply["ext"]["rag"] == ANSWER


def test_a_verbose_pipeline_keeps_its_report(node, articles):
    reply = node.ask(articles, params={"verbose_pipeline": "true"})
    assert reply["ext"]["rag"] == ANSWER
    report = [(each["processor_name"], each["status"]) for each in reply["processor_results"]]
    assert report == [("rag_query", "success"), ("rag_answer", "success")]


def test_a_pipeline_can_be_an_indexs_default_and_can_be_skipped(node, service):
    settings = {"index.search.default_pipeline": "rag"}
    index = node.create("by-default", {"a": {"body": "Text."}}, settings=settings)
    assert node.call("POST", f"{index}/_search", asking())["ext"]["rag"] == ANSWER
    skipped = node.ask(index, params={"search_pipeline": "_none"})
    assert len(hits(skipped)) == 1
    assert "ext" not in skipped


def inline(*options):
    return {"search_pipeline": {"response_processors": [{"rag_answer": each} for each in options]}}


def test_a_search_overrides_the_processors_fields(node, articles, service):
    body = only("lunch") | inline({"fields": ["team"], "title_field": "body"})
    node.call("POST", f"{articles}/_search", asking(body))
    assert fields(service.hits[0]) == {"team": ["site"]}
    assert service.hits[0]["title"].startswith("The canteen")
    node.call("POST", f"{articles}/_search", asking(body, fields=["title"], title_field="team"))
    assert fields(service.hits[0]) == {"title": ["Lunch"]}
    assert service.hits[0]["title"] == "site"


def test_an_inline_processor_cannot_name_a_service(node, articles, service):
    body = asking(inline({"url": service.url + "/elsewhere"}))
    status, reply = node.send("POST", f"{articles}/_search", body)
    assert status >= 400
    assert "[url]" in str(reply["error"])
    assert service.calls == []


def test_a_pipeline_with_invalid_fields_is_refused(node):
    pipeline = inline({"fields": "body"})["search_pipeline"]
    status, reply = node.send("PUT", "_search/pipeline/invalid", pipeline)
    assert status == 400
    assert "[fields] must be a list" in reply["error"]["reason"]


def test_the_url_and_the_secret_are_not_shown(node, service):
    shown = str(node.call("GET", "_nodes/settings")) + str(
        node.call("GET", "_cluster/settings", include_defaults="true")
    )
    assert "timeout" in shown
    assert service.url not in shown
    assert SECRET not in shown


def test_the_secret_survives_a_reload_of_the_keystore(node, articles, service):
    [reloaded] = node.call("POST", "_nodes/reload_secure_settings")["nodes"].values()
    assert "reload_exception" not in reloaded
    node.ask(articles)
    assert service.calls[0].headers["Authorization"] == f"Bearer {SECRET}"
