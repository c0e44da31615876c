"""Answers through `_search` on plain indices, from the real service and real models."""

import pytest

from tests.support.plugin import asking, hits, only

pytestmark = pytest.mark.usefixtures("real")


def cited(reply):
    """The first citation, and the source of the hit that it names."""
    answer = reply["ext"]["rag"]
    assert answer.get("citations"), answer
    citation = answer["citations"][0]
    [source] = [
        hit["_source"]
        for hit in hits(reply)
        if (hit["_index"], hit["_id"]) == (citation["index"], citation["doc_id"])
    ]
    return citation, source


def quoted(citation, value):
    assert value[citation["start"] : citation["end"]] == citation["quote"]
    return citation["quote"]


@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_a_plain_index_gives_an_answer_with_an_exact_citation(node, articles, mode):
    body = {"query": {"match": {"body": "the parental leave"}}}
    reply = node.ask(articles, body, fields=["body"], mode=mode)
    assert "26 weeks" in reply["ext"]["rag"]["text"]
    citation, source = cited(reply)
    assert (citation["doc_id"], citation["field"], citation["title"]) == ("leave", "body", "Leave")
    assert quoted(citation, source["body"]) == "Parental leave lasts 26 weeks."


def test_the_newer_hit_answers_with_its_link_and_date(node):
    link = "https://wiki.example/leave"
    pages = {
        "old": {"body": "Parental leave lasts 16 weeks.", "url": "javascript:a", "at": 1652140800},
        "new": {"body": "Parental leave lasts 26 weeks.", "url": link, "at": 1741950000},
    }
    reply = node.ask(node.create("dated", pages), {}, fields=["body"], updated_field="at")
    citation, _ = cited(reply)
    older = reply["ext"]["rag"]["alternatives"][0]["citations"][0]
    assert (citation["doc_id"], citation["url"], citation["updated"]) == ("new", link, "2025-03-14")
    assert (older["doc_id"], older["url"], older["updated"]) == ("old", None, "2022-05-10")


def test_fused_sentences_each_name_their_citations(node, articles):
    reply = node.ask(articles, only("leave", "lunch"), mode="fusion", length="sentences")
    answer = reply["ext"]["rag"]
    assert answer["method"] == "fusion"
    quotes = [answer["citations"][n] for each in answer["sentences"] for n in each["citations"]]
    assert ("leave", "Parental leave lasts 26 weeks.") in [
        (q["doc_id"], q["quote"]) for q in quotes
    ]


def test_a_fact_outside_the_hits_is_not_told(node, articles):
    reply = node.ask(articles, only("lunch", "parking"))
    assert reply["ext"]["rag"]["abstained"] is True
    assert "26 weeks" not in str(reply)


@pytest.mark.parametrize("length", ["auto", "short"])
def test_related_passages_come_from_the_fields_that_the_caller_got(node, articles, length):
    asked = {"question": "Who approves parental leave for a cat?", "length": length}
    [near] = node.ask(articles, only("leave"), fields=["body"], **asked)["ext"]["rag"]["related"]
    assert (near["index"], near["doc_id"], near["field"]) == (articles, "leave", "body")
    [hit] = hits(node.call("POST", f"{articles}/_search", only("leave")))
    assert hit["_source"]["body"][near["start"] : near["end"]] == near["text"]
    assert "26 weeks" not in str(node.ask(articles, only("leave") | {"_source": "title"}, **asked))


def test_no_hits_give_an_abstention(node, articles):
    nothing = node.ask(articles, only("absent"))["ext"]["rag"]
    assert (nothing["abstained"], nothing["citations"]) == (True, [])
    counted = node.ask(articles, {"size": 0})["ext"]["rag"]
    assert counted["abstained"] is True
    assert "size of 0" in counted["warnings"][0]


def test_a_citation_finds_its_place_in_a_long_nested_value(node):
    filler = "".join(f"Desk {n} stands by window {n % 7}. " for n in range(3000))
    long = f"{filler}\ud83d 😀 \udc00. Parental leave lasts 26 weeks. {filler}"
    comments = [{"body": "Hello."}, {"body": None}, {"body": ["Thanks.", long]}]
    mappings = {"properties": {"comments": {"type": "nested"}}}
    index = node.create("wiki", {"w": {"title": "\ud83d", "comments": comments}}, mappings=mappings)
    reply = node.ask(index, fields=["comments.body"], question="How long is parental leave? \ud83d")
    citation, source = cited(reply)
    assert (citation["field"], citation["value_index"]) == ("comments.body", 3)
    assert "26 weeks" in quoted(citation, source["comments"][2]["body"][1])


def test_one_id_in_two_indices_is_told_apart(node, articles):
    other = node.create("annex", {"leave": {"body": "The gym opens at six in the morning."}})
    for question, index in [("When does the gym open?", other), ("How long is leave?", articles)]:
        citation, source = cited(node.ask(f"{articles},{other}", only("leave"), question=question))
        assert citation["index"] == index
        assert quoted(citation, source["body"])


def test_hits_without_ids_are_still_answered_from(node, articles):
    script = {"body": {"script": "params._source.body"}}
    answer = node.ask(articles, {"stored_fields": "_none_", "docvalue_fields": ["body.keyword"]})
    assert "26 weeks" in answer["ext"]["rag"]["text"]
    assert "26 weeks" in node.ask(articles, {"script_fields": script})["ext"]["rag"]["text"]


def test_each_search_of_an_msearch_gets_its_own_answer(node, articles):
    bodies = [
        asking(),
        only("lunch"),
        asking(question="How many spaces does the car park have?"),
        asking(fields=["missing"]),
    ]
    rows = [row for body in bodies for row in ({}, body | {"search_pipeline": "rag"})]
    leave, plain, parking, failed = node.call("POST", f"{articles}/_msearch", rows)["responses"]
    assert "26 weeks" in leave["ext"]["rag"]["text"]
    assert "ext" not in plain
    assert "40" in parking["ext"]["rag"]["text"]
    assert "No hit has text" in failed["ext"]["rag"]["error"]
    assert len(hits(failed)) == 3


def test_html_and_figures_are_answered_from_by_default(node):
    about = "<p>It is made by <b>Ren&eacute;e Holm</b>.</p><p hidden>It is made by Bo.</p>"
    kettle = {"name": "Fjord kettle", "about": about, "price": 49, "in_stock": False}
    index = node.create("shop", {"k": kettle, "t": {"name": "Fjord toaster", "price": 80}})
    for question, text, quote in [
        ("Who makes the Fjord kettle?", "Renée Holm", "It is made by <b>Ren&eacute;e Holm</b>."),
        ("What is the price of the Fjord kettle?", "49", "49"),
        ("Is the Fjord kettle in stock?", "in stock: no", "false"),
    ]:
        answer = node.ask(index, question=question)["ext"]["rag"]
        assert text in answer["text"]
        assert answer["citations"][0]["quote"] == quote
