"""With sync stopped, each hit is still checked against the source."""

import pytest
from opensearchpy import exceptions

from rag_opensearch.errors import ClusterError, NotFoundError
from tests.support.operations import Attached
from tests.support.store import ANN, BOB


def test_what_was_revoked_edited_or_deleted_is_not_served(attached):
    attached.put_many("abcdef")
    attached.sync()
    attached.put("a", "leave a", ["legal"])
    attached.put("b", "leave b", banned=["ann"])
    attached.put("c", "leave edited")
    attached.remove("d")
    attached.put("e", "leave e", ["hr", "legal"], views=1)
    assert (attached.ids(ANN), attached.ids(BOB)) == ({"e", "f"}, set())
    assert attached.store.acl("a").allow == ("group:legal",)
    with pytest.raises(NotFoundError, match="edited or deleted"):
        attached.store.acl("d")


def test_the_result_is_refilled_past_many_revoked_hits(attached):
    revoked = [f"d{n}" for n in range(200)]
    attached.put_many(revoked)
    attached.put("weak", "leave and many other words besides")
    attached.sync()
    attached.put_many(revoked, groups=["legal"])
    found = attached.search(ANN, "leave", k=3)
    assert [hit.doc_id for hit in found.dense + found.lexical] == ["weak", "weak"]


def test_an_unchanged_document_is_not_fetched(attached):
    attached.put_many("ab")
    attached.sync()
    attached.put("b", "leave b", views=1)
    attached.sync()
    wanted = []

    def watch(request, send):
        if request.url == "/_mget":
            wanted.extend(doc["_source"] for doc in request.body["docs"])
        return send()

    attached.hook = watch
    assert attached.ids(ANN) == {"a", "b"}
    assert set(wanted) == {False}


@pytest.mark.parametrize("fault", ["closed", "deleted", "blocked", "forbidden"])
def test_a_source_that_cannot_be_read_fails_the_search(attached, fault):
    attached.put("a")
    attached.sync()
    indices, source = attached.client.indices, attached.source

    def forbid(request, send):
        if request.url == "/_mget":
            raise exceptions.AuthorizationException(403, "security_exception", {})
        return send()

    {
        "closed": lambda: indices.close(index=source),
        "deleted": lambda: indices.delete(index=source),
        "blocked": lambda: indices.put_settings(index=source, body={"index.blocks.read": True}),
        "forbidden": lambda: setattr(attached, "hook", forbid),
    }[fault]()
    with pytest.raises(ClusterError, match=source):
        attached.search(ANN)
    with pytest.raises(ClusterError, match=source):
        attached.sync(full=True)
    assert len(attached.stored()) == 1


def test_a_deny_list_left_out_of_the_stored_source_is_refused(opensearch_url, index_name):
    site = Attached(opensearch_url, index_name)
    site.create_source(mappings={"_source": {"excludes": ["acl.ban*"]}}).attach()
    site.put("a", banned=["ann"])
    with pytest.raises(ClusterError, match=r"leaves 'acl\.banned' out"):
        site.sync()
