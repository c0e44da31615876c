"""`rag_query` on an index that `Rag.ingest` made on the node."""

import pytest

from rag_opensearch import Acl, Document, Principal
from tests.support.plugin import QUESTION, asking, hits
from tests.support.plugin_stand_in import ANSWER, ANSWER_PATH, ENCODE_PATH, refuse, reply

TEXTS = {
    "leave": ("staff", "Café folk 😀 get 25 days of holiday. Parental leave lasts 26 weeks."),
    "lunch": ("staff", "The canteen serves lunch from noon until two."),
    "parking": ("staff", "The car park has 40 spaces and closes at midnight."),
    "secret": ("hr", "Parental leave for directors lasts 52 weeks."),
}
STAFF = {"query": {"term": {"acl.allow": "group:staff"}}}
FAR = {"term": {"doc_id": "far"}}
NEAR_COPIES = 1200


@pytest.fixture(scope="package")
def handbook(rag):
    rag.ingest(
        Document(name, text, title=name.title(), acl=Acl(allow=[f"group:{group}"]))
        for name, (group, text) in TEXTS.items()
    )
    return "handbook"


@pytest.fixture(scope="package")
def crowded(node):
    """More passages near the vector (1, 0) than k-NN returns, and one far from it."""
    near = [("near", [1 - n / 10_000, n / 10_000]) for n in range(NEAR_COPIES)]
    aliases = {"crowded-far": {"filter": FAR}}
    return node.create_passages("crowded", [*near, ("far", [-1, 0])], aliases=aliases)


@pytest.fixture
def planar(service):
    service.encode = reply(200, {"vector": [1.0, 0.0]})


def documents(reply):
    return [hit["_source"]["doc_id"] for hit in hits(reply)]


def test_the_library_ingests_and_answers_on_this_version(rag, handbook):
    assert "26 weeks" in rag.ask(QUESTION, Principal("s", ["staff"])).text


def test_passages_are_found_by_meaning_within_the_callers_query(node, handbook, real):
    found = node.ask(handbook, STAFF, question="Where can I eat?")
    assert documents(found)[0] == "lunch"
    assert sorted(documents(found)) == ["leave", "lunch", "parking"]
    assert "vector" not in hits(found)[0]["_source"]
    assert "warnings" not in found["ext"]["rag"]
    assert real.paths == [ENCODE_PATH, ANSWER_PATH]


def test_an_answer_cites_the_passage_and_its_revision(node, handbook, real):
    found = node.ask(handbook, STAFF)
    answer, best = found["ext"]["rag"], hits(found)[0]
    citation, source = answer["citations"][0], best["_source"]
    assert "26 weeks" in answer["text"]
    assert (citation["doc_id"], citation["field"]) == (best["_id"], "text")
    assert (citation["revision"], citation["title"]) == (source["revision"], "Leave")
    start, end = (source["start"] + citation[side] for side in ("start", "end"))
    assert TEXTS[source["doc_id"]][1][start:end] == citation["quote"]


def test_highlights_are_kept_and_a_sort_is_warned_of(node, handbook, real):
    body = {"query": {"match": {"text": "parental"}}, "highlight": {"fields": {"text": {}}}}
    found = node.ask(handbook, body | {"sort": ["doc_id"]})
    assert "<em>Parental</em>" in hits(found)[0]["highlight"]["text"][0]
    assert "`sort`" in found["ext"]["rag"]["warnings"][0]


def test_a_direct_search_is_no_access_boundary(node, handbook, real):
    assert "secret" in documents(node.ask(handbook))


@pytest.mark.usefixtures("planar")
@pytest.mark.parametrize("verbose", ["false", "true"])
def test_the_filter_is_inside_the_knn_clause(node, crowded, verbose):
    found = node.ask(crowded, {"query": FAR}, {"verbose_pipeline": verbose})
    assert documents(found) == ["far"]
    assert "warnings" not in found["ext"]["rag"]


@pytest.mark.usefixtures("planar")
def test_a_filter_that_opensearch_rewrites_is_kept(node, crowded):
    grants = node.create("grants", {"u": {"documents": ["far"]}})
    lookup = {"terms": {"doc_id": {"index": grants, "id": "u", "path": "documents"}}}
    assert documents(node.ask(crowded, {"query": lookup})) == ["far"]
    assert documents(node.ask(crowded, {"query": {"terms": {"doc_id": []}}})) == []
    assert documents(node.ask(crowded, {"query": {"term": {"unmapped": "x"}}})) == []


@pytest.mark.usefixtures("planar")
def test_an_aliass_filter_is_inside_the_knn_clause(node, crowded):
    assert documents(node.ask("crowded-far")) == ["far"]
    assert documents(node.ask("crowded-far", {"query": {"term": {"doc_id": "near"}}})) == []
    beside = node.create_passages("beside", [("beside", [0, 1])])
    assert documents(node.ask(f"crowded-far,{beside}")) == ["beside", "far"]


@pytest.mark.usefixtures("planar")
def test_a_deep_page_is_full(node, crowded):
    page = hits(node.ask(crowded, {"from": 550, "size": 5}))
    # The graph may miss some nearer passages, which moves the page along.
    assert [int(hit["_id"]) >= 550 for hit in page] == [True] * 5


@pytest.mark.usefixtures("planar")
def test_a_point_in_time_and_a_collapse_work_with_knn(node, crowded, service):
    pit = node.call("POST", f"{crowded}/_search/point_in_time", keep_alive="1m")["pit_id"]
    collapse = {"field": "doc_id", "inner_hits": {"name": "best", "size": 3}}
    body = asking({"pit": {"id": pit}, "collapse": collapse})
    found = node.call("POST", "_search", body, search_pipeline="rag")
    assert documents(found) == ["near"]
    assert [hit["id"] for hit in service.hits] == ["0", "1", "2"]
    assert service.paths == [ENCODE_PATH, ANSWER_PATH]


@pytest.mark.usefixtures("planar")
@pytest.mark.parametrize(
    ("body", "keys"),
    [
        ({"_source": True}, {"doc_id", "text", "vector"}),
        ({"_source": ["text", "vector"]}, {"text", "vector"}),
        ({"_source": {"excludes": ["doc_id"]}}, {"text"}),
        ({"_source": False}, set()),
        ({"stored_fields": "_none_"}, set()),
    ],
)
def test_the_callers_choice_of_source_is_kept(node, crowded, body, keys):
    assert set(hits(node.ask(crowded, body))[0].get("_source", {})) == keys


def test_other_searches_are_left_alone(node, articles, handbook, service):
    for index, options in [
        (articles, {}),
        (f"{handbook}~records*", {}),
        (handbook, {"knn": False}),
    ]:
        plain = node.call("POST", f"{index}/_search")
        assert hits(node.ask(index, **options)) == hits(plain)
    assert ENCODE_PATH not in service.paths


def test_a_search_of_mixed_indices_runs_as_sent_and_says_so(node, articles, handbook, service):
    found = node.ask(f"{articles},{handbook}", STAFF)
    assert hits(found) == hits(node.call("POST", f"{articles},{handbook}/_search", STAFF))
    assert "without k-NN" in found["ext"]["rag"]["warnings"][0]
    assert service.paths == [ANSWER_PATH]


def test_a_missing_index_is_opensearchs_own_error(node, service):
    status, found = node.send("POST", "absent/_search", asking(), search_pipeline="rag")
    assert (status, found["error"]["type"]) == (404, "index_not_found_exception")
    assert service.calls == []


@pytest.mark.parametrize("verbose", ["false", "true"])
@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        (refuse(503, "Loading."), "replied 503: Loading."),
        (reply(200, {"vector": ["a"]}), "not a vector"),
        (reply(200, {"vector": [1.0]}), "does not fit"),
    ],
    ids=["refused", "garbled", "too short"],
)
def test_without_a_vector_words_search_the_callers_query(
    node, handbook, service, behaviour, cause, verbose
):
    service.encode = behaviour
    found = node.ask(handbook, STAFF, {"verbose_pipeline": verbose})
    assert documents(found) == ["leave"]
    [warning] = found["ext"]["rag"].pop("warnings")
    assert "shared words" in warning
    assert cause in warning
    assert found["ext"]["rag"] == ANSWER


def test_with_the_service_down_hits_by_words_arrive(node, handbook, service):
    with service.down():
        found = node.ask(handbook, STAFF)
    assert documents(found) == ["leave"]
    assert "could not be reached" in found["ext"]["rag"]["error"]
    assert "shared words" in found["ext"]["rag"]["warnings"][0]


def test_without_a_vector_words_are_folded_and_found_without_spaces(node, handbook, rag, service):
    many = " ".join(chr(0xAC00 + 28 * n) + "가는" for n in range(399))
    rag.ingest([Document("abroad", "Zürich: 직원이 휴가를 받는다", acl=Acl(allow=["group:staff"]))])
    try:
        with service.down():
            for question in "Zurich", "휴가는 며칠", f"Zurich {many}":
                assert documents(node.ask(handbook, STAFF, question=question)) == ["abroad"]
    finally:
        rag.delete("abroad")


def test_without_a_vector_hidden_passages_move_no_score(node, handbook, rag, service):
    def scores():
        with service.down():
            return [hit["_score"] for hit in node.ask(handbook, STAFF)["hits"]["hits"]]

    before = scores()
    rag.ingest([Document("memo", QUESTION, acl=Acl(allow=["group:board"]))])
    try:
        assert scores() == before != []
    finally:
        rag.delete("memo")


def test_another_encoder_is_reported_without_the_indexs_metadata(node, handbook, real):
    index = node.create_passages("foreign", [("a", [1, 0])], fingerprint="f1ngerpr1nt")
    for target, cause in [
        (index, "another encoder"),
        (f"{index},{handbook}", "different encoders"),
    ]:
        found = node.ask(target, params={"verbose_pipeline": "true"})
        assert "a" in documents(found)
        assert cause in found["ext"]["rag"]["warnings"][0]
        assert "f1ngerpr1nt" not in str(found)
