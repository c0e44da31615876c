"""The plugin's two calls."""

import pytest

from rag_opensearch import UNRESTRICTED, Document, RagError
from tests.support.service import BONUS, LEAVE, PLUGIN

FACT = "Parental leave lasts 26 weeks."
FILLER = " ".join(f"Shelf {n} in the café 😀 holds {n * 3} jars." for n in range(1500))


def hit(doc_id, index="articles", title=None, **fields):
    listed = [{"field": name, "values": values} for name, values in fields.items()]
    return {"index": index, "id": doc_id, "title": title, "fields": listed}


def answer(api, hits, question=LEAVE, status=200, **more):
    return api.post("/v1/plugin/answer", PLUGIN, status, question=question, hits=hits, **more)


@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_a_citation_names_its_value_however_deep_it_lies(api, mode):
    long = f"{FILLER}\r\n\r\n{FACT} {FILLER}"
    hits = [
        hit("1", body=["Sick leave needs a note."]),
        hit("1", "wiki", "Staff", tags=["leave", "hr"], notes=[None, "", " ", long]),
    ]
    hits[1]["revision"] = "7"
    found = answer(api, hits, mode=mode)
    assert found["text"] == "26 weeks"
    cited = found["citations"][0]
    place = [
        cited[name] for name in ("index", "doc_id", "revision", "title", "field", "value_index")
    ]
    assert place == ["wiki", "1", "7", "Staff", "notes", 3]
    assert long[cited["start"] : cited["end"]] == cited["quote"] == FACT
    best = found["passages"][0]["hit"]
    assert long[best["start"] : best["end"]] == best["text"]
    assert {"index": "wiki", "doc_id": "1", "revision": "7"} in api.audit()[-1]["shown"]


@pytest.mark.parametrize("before", range(20, 50, 6))
def test_a_fact_is_found_wherever_it_falls_in_a_passage(api, before):
    filler = "The quarterly report covers logistics and warehouse planning. "
    found = answer(api, [hit("1", body=[f"{filler * before}{FACT} {filler * 30}"])])
    assert found["text"] == "26 weeks"
    assert sum(FACT in each["hit"]["text"] for each in found["passages"]) == 1


@pytest.mark.parametrize(("role", "name"), [("assignee", "Bob Stone"), ("reporter", "Alice Wong")])
def test_a_bare_value_is_read_with_its_fields_name(api, role, name):
    ticket = hit("77", title="Ticket 77", reporter=["Alice Wong"], assignee=["Bob Stone"])
    found = answer(api, [ticket], f"Who is the {role} of ticket 77?")
    cited = found["citations"][0]
    assert (found["text"], cited["field"], cited["title"]) == (name, role, "Ticket 77")


@pytest.mark.parametrize("length", ["short", "sentences"])
@pytest.mark.parametrize(
    "body",
    [
        f"<!-- Parental leave lasts 99 weeks. -->\n{FACT} <!-- Parental leave: 99 weeks.",
        "Café 😀 hours vary. Parental leave lasts <!-- soon\n\n99 weeks --> 26 weeks. Ask us.",
    ],
    ids=["around the sentence", "inside it"],
)
def test_a_comment_is_neither_answered_from_nor_quoted(api, body, length):
    hits = [hit("1", title="Leave<!-- 99 weeks -->", body=["<!-- 99 weeks -->", body])]
    found = answer(api, hits, length=length)
    assert "26 weeks" in found["text"]
    assert "99 weeks" not in str(found)
    quotes = [each["quote"] for each in found["citations"]]
    assert FACT in " ".join(quotes)
    assert [body[each["start"] : each["end"]] for each in found["citations"]] == quotes
    assert {(each["title"], each["value_index"]) for each in found["citations"]} == {("Leave", 1)}
    for each in (passage["hit"] for passage in found["passages"]):
        assert body[each["start"] : each["end"]] == each["text"]
    cited = {number for sentence in found["sentences"] for number in sentence["citations"]}
    assert cited == (set(range(len(quotes))) if length == "sentences" else set())


def test_html_is_read_as_shown_and_quoted_as_it_stands(api):
    sentence = "Ren&eacute;e&#39;s <b>parental</b> leave lasts <del>99</del> 26 weeks."
    body = f"<h2>Time off</h2><p>{sentence}</p><p hidden>Parental leave lasts 99 weeks.</p>"
    found = answer(api, [hit("1", title="<i>Q&amp;A</i>", body=["<div>" * 50_000, body])])
    assert (found["text"], "99 weeks" in str(found)) == ("26 weeks", False)
    quotes = found["citations"]
    assert [each["shown"] for each in quotes] == ["Renée's parental leave lasts", "26 weeks."]
    assert [each["quote"] for each in quotes] == sentence.split(" <del>99</del> ")
    assert all(body[each["start"] : each["end"]] == each["quote"] for each in quotes)
    assert {(e["title"], e["heading"], e["value_index"]) for e in quotes} == {
        ("Q&A", "Time off", 1)
    }
    best = found["passages"][0]["hit"]
    assert body[best["start"] : best["end"]] == best["text"]


def test_a_figure_is_read_with_its_name_and_quoted_whole(api):
    kettle = hit("1", title="Fjord kettle", price=[None, "49"], in_stock=["false"])
    found = answer(api, [kettle], "What is the price of the Fjord kettle?")
    cited = [found["citations"][0][name] for name in ("field", "value_index", "quote", "shown")]
    assert (found["text"], cited) == ("49", ["price", 1, "49", "price: 49"])


def test_a_fact_that_only_a_comment_holds_is_no_answer(api):
    found = answer(api, [hit("1", body=[f"The canteen opens at noon. <!-- {FACT} -->"])])
    assert found["abstained"]
    assert "weeks" not in str(found)


def test_a_related_passage_names_its_value_and_skips_comments(api):
    body = f"😀 <!-- Pets get 99 weeks. --> {FACT} Tell your manager."
    hits = [hit("1", "wiki", "Leave<!-- 99 -->", notes=[None, body])]
    found = answer(api, hits, "Who approves parental leave for a cat?")
    (near,) = found["related"]
    assert found["abstained"]
    place = [near[name] for name in ("index", "doc_id", "title", "field", "value_index")]
    assert place == ["wiki", "1", "Leave", "notes", 1]
    assert body[near["start"] : near["end"]] == near["text"] == f"{FACT} Tell your manager."
    assert "99 weeks" not in str(found)
    assert api.audit()[-1]["shown"] == [{"index": "wiki", "doc_id": "1", "revision": None}]


def test_a_rival_answers_citation_names_its_hit_too(api):
    hits = [hit("new", body=[FACT]), hit("old", "wiki", notes=["Parental leave lasts 12 weeks."])]
    found = answer(api, hits)
    quotes = [part["citations"][0] for part in (found, found["alternatives"][0])]
    places = {(each["index"], each["doc_id"], each["field"]) for each in quotes}
    assert places == {("articles", "new", "body"), ("wiki", "old", "notes")}


def test_the_searchs_order_counts_where_shared_words_mislead(api):
    decoys = [f"How long is the parent committee's meeting {n}? Leave early." for n in range(30)]
    meant = "New mothers and fathers get 26 weeks off."
    found = answer(api, [hit("meant", body=[meant]), hit("decoys", body=decoys)], k=20)
    # Among so many decoys the small generator may decline, and the passage is then related.
    best, *_ = [each["hit"] for each in found["passages"]] or found["related"]
    assert best["doc_id"] == "meant"


@pytest.mark.parametrize("hits", [[], [hit("1")], [hit("1", body=[None, " ", "?"])]])
def test_hits_without_text_give_an_abstention(api, hits):
    assert "these hits" in answer(api, hits)["reason"]


def test_the_services_own_index_is_never_read(api):
    found = answer(api, [hit("pay", body=[FACT])], BONUS)
    assert (found["abstained"], found["passages"]) == (True, [])


@pytest.mark.parametrize(
    ("hits", "cause"),
    [
        ([hit("1")] * 51, "at most 50"),
        ([hit("1", body=["a" * 600_000])] * 2, "1,000,000 characters"),
        ([hit("1", body=["a"] * 6000)] * 2, "10,000 values"),
        ([hit("1", body=[7])], "hits.0.fields.0.values.0"),
        ([hit("1", body=["\ud800"])], "nicode"),
        ([hit("\ud800", body=[FACT])], "nicode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hits_past_a_limit_are_refused(api, hits, cause):
    assert cause in answer(api, hits, status=422)


def test_a_vector_is_given_only_for_the_services_own_encoder(api, rag):
    fingerprint = rag.status(UNRESTRICTED).encoder.fingerprint
    vector = api.post("/v1/plugin/encode", PLUGIN, question=LEAVE, fingerprint=fingerprint)[
        "vector"
    ]
    assert (len(vector), sum(x * x for x in vector)) == (384, pytest.approx(1, abs=1e-3))
    assert "e5-small" in api.post("/v1/plugin/encode", PLUGIN, 409, question=LEAVE, fingerprint="0")


@pytest.mark.parametrize(
    "results", [[Document("a", FACT)], "text", [[Document("a", FACT)]] * 2, [[Document("a", 7)]]]
)
def test_rank_refuses_results_of_another_shape(rag, results):
    with pytest.raises(RagError, match="result"):
        rag.rank(LEAVE, results)
