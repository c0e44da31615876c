"""Our plugin passes on only what the security plugin shows the caller."""

import pytest

from rag_opensearch.store import Cluster, pipelines
from tests.support.plugin_stand_in import reply
from tests.support.store import HR, LEGAL, Crash, doc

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


def test_rag_query_finds_the_few_passages_allowed_and_none_that_was_revoked(security, stand_in):
    site = security.site().create()
    near = "\n".join(f"= 1 {n / 1000}" for n in range(600))
    site.ingest(doc("near", near, LEGAL), doc("far", "= -1", HR), doc("revoked", "= -1", HR))
    site.crash_before(lambda request: request.is_bulk_to("passages"))
    with pytest.raises(Crash):
        site.store.set_acl("revoked", LEGAL)
    pipelines.install(Cluster(security.url))
    rule = {"dls": '{"term": {"acl.allow": "group:hr"}}'}
    security.grant({"index_patterns": ["handbook"], "allowed_actions": ["read"], **rule})
    stand_in.reset()
    stand_in.encode = reply(200, {"vector": site.encoder.vector("= 1").tolist()})

    found = Cluster(security.url_of("visitor")).client.search(
        index="handbook",
        body={"ext": {"rag": {"question": "Which?"}}},
        params={"search_pipeline": "rag"},
    )
    assert [hit["_source"]["doc_id"] for hit in found["hits"]["hits"]] == ["far"]
