"""Our plugin passes on only what the security plugin shows the caller."""

import json
from math import cos, sin

import pytest

from rag_opensearch.store import Cluster, pipelines
from tests.support.plugin_stand_in import reply
from tests.support.store import HR, LEGAL, Crash, HashEncoder, doc

pytestmark = pytest.mark.slow

ARTICLES = {
    "leave": {"team": "hr", "body": "Leave lasts 26 weeks.", "note": "Ask Imke first."},
    "pay": {"team": "board", "body": "Leave pays 90,000.", "note": "Ask Imke first."},
}


@pytest.mark.parametrize(
    ("rule", "withheld"),
    [
        ({}, None),
        ({"dls": '{"term": {"team": "hr"}}'}, "90,000"),
        ({"fls": ["~note"]}, "Imke"),
        ({"masked_fields": ["note"]}, "Imke"),
    ],
)
def test_the_service_is_sent_only_what_the_caller_may_see(security, stand_in, rule, withheld):
    for id, body in ARTICLES.items():
        security.client.index(index="articles", id=id, body=body, refresh=True)
    pipelines.install(Cluster(security.url))
    security.grant({"index_patterns": ["articles"], "allowed_actions": ["read"], **rule})
    stand_in.reset()

    asked = {"question": "How long is leave?", "fields": ["body", "note"]}
    found = Cluster(security.url_of("visitor")).client.search(
        index="articles",
        body={"query": {"match": {"body": "leave"}}, "ext": {"rag": asked}},
        params={"search_pipeline": "rag"},
    )
    assert found["ext"]["rag"]["text"] == "stand-in"
    [sent] = [call.raw.decode() for call in stand_in.calls]
    for words in ("26 weeks", "90,000", "Imke"):
        assert (words in sent) == (words != withheld)


FOR_HR = {"term": {"acl.allow": "group:hr"}}
LOOKED_UP = {"terms": {"acl.allow": {"index": "other-grants", "id": "visitor", "path": "entries"}}}


def ring(radius):
    """More passages than k-NN returns, near (radius, 0). Ties would split the graph."""
    return "\n".join(f"= {radius * cos(n / 2000)} {radius * sin(n / 2000)}" for n in range(600))


def permit(index, query=None, **rules):
    rules |= {"dls": json.dumps(query)} if query else {}
    return {"index_patterns": [index], "allowed_actions": ["read"], **rules}


def found_by_visitor(security, stand_in, index="handbook", **body):
    pipelines.install(Cluster(security.url))
    stand_in.reset()
    stand_in.encode = reply(200, {"vector": HashEncoder().vector("= 1").tolist()})
    found = Cluster(security.url_of("visitor")).client.search(
        index=index,
        body={"ext": {"rag": {"question": "Which?"}}, **body},
        params={"search_pipeline": "rag"},
    )
    assert "warnings" not in found["ext"]["rag"]
    return [(hit["_source"]["doc_id"], hit["_source"]["text"]) for hit in found["hits"]["hits"]]


def test_rag_query_finds_the_few_passages_allowed_and_none_that_was_revoked(security, stand_in):
    site = security.site().create()
    site.ingest(doc("near", ring(1), LEGAL), doc("far", "= -1", HR), doc("revoked", "= -1", HR))
    site.crash_before(lambda request: request.is_bulk_to("passages"))
    with pytest.raises(Crash):
        site.store.set_acl("revoked", LEGAL)
    security.client.index(index="other-grants", id="visitor", body={"entries": ["group:hr"]})
    for rule in (
        permit("handbook", FOR_HR),
        permit("handbook", FOR_HR, fls=["~acl.public", "~acl.deny"]),
        permit("handbook", LOOKED_UP),
    ):
        security.grant(rule, permit("other-grants"))
        assert found_by_visitor(security, stand_in) == [("far", "= -1")], rule


def test_rag_query_finds_the_few_passages_allowed_of_one_document(security, stand_in):
    security.site().create().ingest(doc("long", f"{ring(1)}\n= -1", HR))
    security.grant(permit("handbook", {"range": {"position": {"gte": 600}}}))
    assert found_by_visitor(security, stand_in) == [("long", "= -1")]


def test_a_full_page_from_an_open_index_does_not_hide_the_best_of_a_limited_one(security, stand_in):
    site = security.site().create()
    site.ingest(doc("near", ring(1), LEGAL), doc("best", "= 0.5", HR))
    site.another("other").create().ingest(doc("open", ring(0.25), HR))
    security.grant(permit("handbook", FOR_HR), permit("other"))
    found = found_by_visitor(security, stand_in, "handbook,other", size=3)
    assert [doc_id for doc_id, _ in found] == ["best", "open", "open"]
