"""Our own account under document security, field security or masking fails closed."""

import json
from functools import partial

import pytest

from rag_opensearch.acl import Acl, Principal
from rag_opensearch.errors import ClusterError, RagError
from rag_opensearch.operations.doctor import examine
from tests.support.secured import RULES
from tests.support.store import ANN, HR, doc

pytestmark = pytest.mark.slow

EVE = Principal("eve", groups=["hr"])
LIMITED = "limits this account on"


def refused(*calls, where):
    for call in calls:
        with pytest.raises(ClusterError, match=f"{LIMITED} {where}"):
            call()


def verdict(site):
    diagnosis = examine(site.store, site.embedder, fix=True)
    return {each.check: each.level for each in diagnosis.findings}


def test_a_rule_on_our_indices_stops_every_running_reader_and_writer(security):
    admin = security.site().create()
    admin.ingest(doc("a", acl=Acl(["group:hr"], ["user:ann"])), doc("b", acl=HR))
    *readers, writer = (security.site(name) for name in ("reader", "usual_reader", "writer"))
    assert [site.ids(ANN) for site in (*readers, writer)] == [{"b"}] * 3
    before = admin.stored()

    for rule in RULES.values():
        for pattern in ("handbook", "handbook~records~*"):
            security.limit(pattern, rule)
            for site in readers:
                store = site.store
                refused(
                    partial(site.ids, ANN),
                    partial(store.text, "a", ANN),
                    partial(store.counts, ANN),
                    partial(store.acl, "a"),
                    where="the indices of 'handbook'",
                )
            refused(
                lambda: writer.ingest(doc("c")),
                lambda: writer.store.set_acl("a", HR),
                lambda: writer.store.delete("b"),
                where="the indices of 'handbook'",
            )
        found = verdict(readers[0])
        assert (found["document_security"], found["orphans"]) == ("error", "not_checked")
    assert admin.stored() == before

    security.limit("handbook~*", {"dls": '{"match_none": {}}'})
    refused(partial(readers[0].ids, ANN), security.site("operator").reindex, where="the indices")
    security.limit("other", RULES["dls"])
    assert [site.ids(ANN) for site in readers] == [{"b"}] * 2
    assert verdict(readers[0])["document_security"] == "ok"


@pytest.fixture
def admin(security):
    site = security.site().create_source().attach()
    site.put("old", banned=["ann"])
    site.put_many(["banned", "revoked", "deleted", "kept"])
    security.site("syncer").sync()
    return site


def change_source(admin):
    """None of this is refreshed."""
    admin.put("old", banned=["ann"], views=1)
    admin.put("banned", "leave banned", banned=["ann"])
    admin.put("revoked", "leave revoked", ["legal"])
    admin.remove("deleted")


def test_a_rule_on_the_source_stops_reading_and_syncing(security, admin):
    reader, syncer = security.site("usual_reader"), security.site("syncer")
    change_source(admin)
    assert (reader.ids(ANN), reader.ids(EVE)) == ({"kept"}, {"old", "banned", "kept"})
    before = admin.stored()
    for rule in RULES.values():
        security.limit("articles", rule)
        refused(
            lambda: reader.ids(ANN),
            lambda: reader.store.text("banned", ANN),
            lambda: reader.store.acl("banned"),
            syncer.sync,
            syncer.lag,
            where="the source 'articles'",
        )
        assert verdict(reader)["document_security"] == "error"
    assert admin.stored() == before


@pytest.mark.parametrize("rule", [{}, *RULES.values(), {"masked_fields": ["acl.banned::/.+/::x"]}])
def test_a_reader_that_cannot_tell_of_the_source_serves_nothing_revoked(security, admin, rule):
    reader = security.site("reader")
    assert reader.ids(ANN) == {"banned", "revoked", "deleted", "kept"}
    security.limit("articles", rule)
    change_source(admin)
    assert reader.ids(ANN) == {"kept"}
    if not rule:
        assert reader.ids(EVE) == {"old", "kept"}
        assert verdict(reader)["document_security"] == "warning"


def test_document_security_with_a_lookup_serves_nothing_stale(security, admin):
    admin.client.index(index="other", id="ann", body={"groups": ["hr"]}, refresh=True)
    lookup = {"terms": {"acl.groups": {"index": "other", "id": "ann", "path": "groups"}}}
    security.limit("articles", {"dls": json.dumps(lookup), "allowed_actions": ["read"]})
    change_source(admin)
    with pytest.raises(RagError, match=LIMITED):
        security.site("reader").ids(ANN)


@pytest.mark.parametrize(
    ("rule", "endpoint"),
    [(RULES["masking"], "/_mget"), ({"dls": '{"match_none": {}}'}, "/articles/_search")],
)
def test_a_rule_added_during_a_sync_changes_nothing(security, admin, rule, endpoint):
    syncer, before = security.site("syncer"), admin.stored()
    change_source(admin)
    syncer.before(lambda r: r.url == endpoint, lambda: security.limit("articles", rule))
    refused(syncer.sync, where="the source 'articles'")
    kept = [each for each in before if each["doc_id"] != "deleted"]
    assert [each for each in admin.stored() if each["doc_id"] != "deleted"] == kept
