"""`rag_query` shows a passage only while its record agrees, as after a write that was killed."""

import uuid

import pytest

from rag_opensearch import Acl, Document
from rag_opensearch.store.layout import read_layout
from rag_opensearch.store.permissions import acl_source
from rag_opensearch.store.records import record_id
from tests.support.plugin import asking, hits
from tests.support.plugin_stand_in import refuse, reply
from tests.support.store import Site

STAFF, HR = Acl(allow=["group:staff"]), Acl(allow=["group:hr"])
FOR_STAFF = {"query": {"term": {"acl.allow": "group:staff"}}}
DEAD = {
    "revoked": {"acl": acl_source(HR), "acl_version": 2},
    "replaced": {"write": "another", "generation": 2, "acl_version": 2},
    "deleted": {"deleted": True},
    "hidden": {"acl": None},
}


def fill(node, name):
    site = Site(node.url, name).create()
    site.ingest(*(Document(id_, f"Parental leave is {id_}.", acl=STAFF) for id_ in [*DEAD, "live"]))
    return site, read_layout(site.cluster, name)


def leave_passages(node, layout, doc_id, vector, count):
    """Passages of a write that never reached its record."""
    passage = {"doc_id": doc_id, "write": "killed", "acl_version": 1, "stamp": "killed:1"}
    passage |= {"acl": acl_source(STAFF), "text": "Parental leave is unfinished.", "vector": vector}
    rows = [row for _ in range(count) for row in ({"index": {}}, passage)]
    assert not node.call("POST", f"{layout.index}/_bulk", rows, refresh="true")["errors"]


@pytest.fixture(scope="package")
def killed(node):
    """Only `live` is current. The other records have changed, and are not yet refreshed."""
    _, layout = fill(node, "killed")
    node.call("PUT", f"{layout.records}/_settings", {"refresh_interval": -1})
    for doc_id, change in DEAD.items():
        node.call("POST", f"{layout.records}/_update/{record_id(doc_id)}", {"doc": change})
    vector = hits(node.call("GET", "killed/_search"))[0]["_source"]["vector"]
    for doc_id in ("live", "never-stored"):
        leave_passages(node, layout, doc_id, vector, 1)
    assert len(hits(node.call("POST", "killed/_search", FOR_STAFF))) == 7
    return layout, vector


@pytest.fixture(autouse=True)
def encoded(service, killed):
    service.encode = reply(200, {"vector": killed[1]})


def texts(found):
    return [hit["_source"]["text"] for hit in hits(found)]


def only_live_text(found, service):
    shown = str(found) + str(service.calls[-1].body)
    assert "leave is live" in shown
    return not any(f"leave is {state}" in shown for state in [*DEAD, "unfinished"])


@pytest.mark.parametrize("knn", [True, False])
@pytest.mark.parametrize(
    ("body", "params"),
    [
        (FOR_STAFF, {}),
        ({}, {"verbose_pipeline": "true"}),
        ({}, {"scroll": "1m"}),
        ({"sort": [{"doc_id": "desc"}], "size": 1}, {}),
        ({"_source": False, "fields": ["text"], "highlight": {"fields": {"text": {}}}}, {}),
        ({"collapse": {"field": "doc_id", "inner_hits": {"name": "all"}}}, {}),
        ({"aggs": {"best": {"top_hits": {"size": 10}}}}, {}),
    ],
    ids=["plain", "verbose", "scroll", "sorted", "fields", "inner hits", "top hits"],
)
def test_only_the_current_passage_is_returned_or_read(node, service, body, params, knn):
    found = node.ask("killed", body, params, knn=knn)
    assert found["hits"]["total"]["value"] == 1
    assert only_live_text(found, service)


def test_that_holds_for_bm25_and_beside_other_indices(node, articles, service):
    mixed = node.ask(f"killed,{articles}")
    assert len(hits(mixed)) == 4
    assert only_live_text(mixed, service)
    service.encode = refuse(503, "Loading.")
    assert only_live_text(node.ask("killed"), service)


@pytest.mark.parametrize("knn", [True, False])
def test_aggregations_count_no_dead_passage_and_still_ignore_a_post_filter(node, knn):
    facets = {"aggs": {"documents": {"terms": {"field": "doc_id"}}}}
    found = node.ask("killed", facets | {"post_filter": {"match_none": {}}}, knn=knn)
    assert hits(found) == []
    assert found["aggregations"]["documents"]["buckets"] == [{"key": "live", "doc_count": 1}]


def facet(kind, **options):
    return {"aggs": {"facet": {kind: options}}}


EVERY_TERM = facet("terms", field="doc_id", min_doc_count=0)
PAST_THE_QUERY = {
    "suggest": {"suggest": {"spelling": {"text": "revek", "term": {"field": "text"}}}},
    "global": {"aggs": {"all": {"global": {}, **facet("top_hits", size=10)}}},
    "terms": EVERY_TERM,
    "significant terms": facet(
        "significant_terms", field="doc_id", min_doc_count=0, chi_square={"include_negatives": True}
    ),
    "inner terms": {"aggs": {"outer": {"filter": {"match_all": {}}, **EVERY_TERM}}},
    "multi terms": facet(
        "multi_terms", terms=[{"field": "doc_id"}, {"field": "write"}], min_doc_count=0
    ),
}


@pytest.mark.parametrize("knn", [True, False])
@pytest.mark.parametrize("part", PAST_THE_QUERY)
def test_what_reads_past_every_query_is_refused(node, part, knn):
    body = PAST_THE_QUERY[part]
    plain = node.call("POST", "killed/_search", body | {"query": {"term": {"doc_id": "live"}}})
    assert "revok" in str(plain)  # A suggester gives the stem.
    asked = asking(body, knn=knn)
    for verbose in ("false", "true"):
        params = {"search_pipeline": "rag", "verbose_pipeline": verbose}
        status, refusal = node.send("POST", "killed/_search", asked, **params)
        assert (status, "ignores the query" in str(refusal)) == (400, True)
    lenient = {"request_processors": [{"rag_query": {"ignore_failure": True}}]}
    found = node.call("POST", "killed/_search", asked | {"search_pipeline": lenient})
    assert (hits(found), "revok" in str(found)) == ([], False)


def test_a_point_in_time_does_not_outlast_a_revocation(node):
    site, _ = fill(node, "pinned")
    pit = node.call("POST", "pinned/_search/point_in_time", keep_alive="1m")["pit_id"]
    site.store.set_acl("revoked", HR)
    body = asking(FOR_STAFF | {"pit": {"id": pit}})
    found = texts(node.call("POST", "_search", body, search_pipeline="rag"))
    assert (len(found), "Parental leave is revoked." in found) == (4, False)


def test_dead_passages_do_not_crowd_out_the_current(node, killed):
    _, layout = fill(node, "crowd")
    leave_passages(node, layout, "never-stored", killed[1], 600)
    found = node.ask("crowd")
    assert len(texts(found)) == 5
    assert "warnings" not in found["ext"]["rag"]


def with_meta(node, **changes):
    _, layout = fill(node, f"meta-{uuid.uuid4().hex}")
    meta = {"rag_opensearch": layout.meta | changes}
    node.call("PUT", f"{layout.index}/_mapping", {"_meta": meta})
    return layout


@pytest.mark.parametrize("meta", [{"format": 2}, {"source": {"source": "articles"}}])
def test_an_attached_index_is_left_out(node, articles, meta):
    found = node.ask(f"{with_meta(node, **meta).name},{articles}")
    assert {hit["_index"] for hit in hits(found)} == {articles}
    assert "attached" in found["ext"]["rag"]["warnings"][0]


def test_an_index_under_source_security_is_never_served(node, articles, service):
    name = with_meta(node, source={"source": articles, "source_security": True}).name
    remedy = "with your own OpenSearch credentials"
    for knn in (True, False):
        status, refusal = node.send(
            "POST", f"{name}/_search", asking(knn=knn), search_pipeline="rag"
        )
        assert (status, remedy in str(refusal)) == (400, True)
    lenient = {"request_processors": [{"rag_query": {"ignore_failure": True}}]}
    assert hits(node.call("POST", f"{name}/_search", asking() | {"search_pipeline": lenient})) == []

    beside = node.ask(f"{name},{articles}")
    assert {hit["_index"] for hit in hits(beside)} == {articles}
    assert remedy in beside["ext"]["rag"]["warnings"][0]

    service.reset()
    body = asking() | {"search_pipeline": {"response_processors": [{"rag_answer": {}}]}}
    assert remedy in node.call("POST", f"{name}/_search", body)["ext"]["rag"]["error"]
    assert service.calls == []


def test_without_its_own_records_no_passage_is_shown(node, killed):
    lost, anothers = with_meta(node), with_meta(node, records=killed[0].records)
    node.call("DELETE", lost.records.removesuffix("~alias"))
    for name in (lost.name, anothers.name):
        status, refusal = node.send("POST", f"{name}/_search", asking(), search_pipeline="rag")
        assert (status, "records could not be read" in str(refusal)) == (503, True)
        # OpenSearch goes on after a failure in this mode.
        assert hits(node.ask(name, params={"verbose_pipeline": "true"})) == []
