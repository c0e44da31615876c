"""Nothing that a source does by accident widens access, or loses what was encoded."""

from dataclasses import replace

import pytest

from rag_opensearch import UNRESTRICTED, Principal
from rag_opensearch.errors import InputError, NotFoundError
from rag_opensearch.formats.markup import Shown
from rag_opensearch.operations.attach import _change_sharing
from rag_opensearch.operations.doctor import examine
from rag_opensearch.store.source.documents import shard_routings
from tests.support.operations import Attached, counts
from tests.support.store import ANN, BOB

EVE = Principal("eve", groups=["hr"])


@pytest.fixture
def site(opensearch_url, index_name):
    return Attached(opensearch_url, index_name)


def add_index(site, letter, **body):
    site.create_source(f"{site.source}-{letter}", shards=1, aliases={site.source: {}}, **body)
    return f"{site.source}-{letter}"


def put_acl(site, index, id, **acl):
    site.client.index(index=index, id=id, body={"body": "leave", "acl": {"groups": ["hr"], **acl}})


def test_a_list_spaces_or_a_wildcard_in_a_deny_field_lets_nobody_in(attached):
    bans = {"list": "bob,ann", "spaces": " ann ", "wild": "a*", "name": "CN=Ops,OU=Bonn"}
    attached.put_many(bans)
    attached.sync()
    for id, banned in bans.items():
        attached.put(id, f"leave {id}", banned=banned)
    for _ in ("before sync", "after it"):
        assert (attached.ids(ANN), attached.ids(EVE)) == ({"name"}, {"list", "spaces", "name"})
        assert "name" not in attached.ids(Principal("CN=Ops,OU=Bonn", groups=["hr"]))
        report = attached.sync()
    assert [each.source for each in report.examples] == ["wild"]


def test_a_document_without_a_tenant_is_hidden_until_sharing_is_asked_for(site):
    site.create_source().attach(tenant="org")
    site.put("own", org="acme")
    site.put("null", org=None)
    site.put("absent")
    ann, report = replace(ANN, tenant="acme"), site.sync()
    assert (site.ids(ann), site.ids(ANN), report.without_permissions) == ({"own"}, set(), 2)
    assert "--share-without-tenant" in report.examples[0].message
    site.encoded()

    strict = site.store.require().source
    _change_sharing(site.store, replace(strict, share_without_tenant=True))
    assert counts(site.sync()) == (0, 2, 0)
    assert (site.ids(ANN), site.encoded()) == ({"null", "absent"}, [])

    # As in an index that shared them by default: the records are open, and no sync has run.
    _change_sharing(site.store, strict)
    assert site.store.counts(ANN).documents == 0
    assert (site.ids(ann), site.ids(ANN)) == ({"own"}, set())
    with pytest.raises(NotFoundError):
        site.store.text("null", ANN)


@pytest.mark.parametrize("mappings", [{}, {"dynamic": False}])
def test_a_deny_field_renamed_in_a_newer_index_hides_its_documents(site, mappings):
    old = add_index(site, "a", mappings=mappings)
    put_acl(site, old, "stays", banned=["bob"])
    put_acl(site, old, "moves")
    site.attach().sync()
    new = add_index(site, "b", mappings=mappings)
    put_acl(site, new, "moves", denied=["ann"])
    put_acl(site, new, "fresh", denied=["ann"])
    assert site.ids(ANN) == {"stays"}
    report = site.sync()
    assert (site.ids(ANN), report.without_permissions) == ({"stays"}, 2)
    assert "lacks 'acl.banned'" in report.examples[0].message
    assert site.lag().behind == 0

    site.encoded()
    site.sync(allow_unknown=True)
    site.sync()
    assert (site.ids(ANN), site.encoded()) == ({"stays", "moves", "fresh"}, [])


def test_a_newer_index_is_served_until_a_renamed_field_turns_up_in_it(site):
    put_acl(site, add_index(site, "a"), "old", banned=["bob"])
    put_acl(site, new := add_index(site, "b"), "new")
    site.attach().sync()
    assert site.ids(ANN) == {"old", "new"}
    put_acl(site, new, "new", denied=["ann"])
    assert site.ids(ANN) == {"old"}

    put_acl(site, newest := add_index(site, "c"), "late")
    site.before(
        lambda request: request.url == "/_mget",
        lambda: put_acl(site, newest, "late", barred=["ann"]),
    )
    site.sync()
    assert site.ids(ANN) == {"old"}


def test_a_ban_in_a_rebuilt_source_holds_though_its_field_was_renamed(attached):
    attached.put("a", banned=["bob"])
    attached.sync()
    attached.client.indices.delete(index=attached.source)
    put_acl(attached, attached.source, "a", denied=["ann"])
    with pytest.raises(InputError, match="no longer has the field"):
        attached.sync()
    assert attached.ids(ANN) == set()


@pytest.mark.parametrize(
    "settings",
    [{"number_of_shards": 5}, {"number_of_shards": 3, "number_of_routing_shards": 9}],
)
def test_the_routings_lead_to_each_shard(site, settings):
    site.client.indices.create(index=site.source, body={"settings": settings})
    routings = shard_routings(*settings.values())
    replies = [site.client.search_shards(index=site.source, routing=each) for each in routings]
    assert [reply["shards"][0][0]["shard"] for reply in replies] == [*range(len(routings))]


def test_a_stricter_copy_under_another_routing_counts(site):
    site.create_source(shards=3).attach()
    first, second, _ = shard_routings(3)
    moves = {"up": (first, second), "down": (second, first), "a": (None, second)}
    assert site.client.search_shards(index=site.source, routing="a")["shards"][0][0]["shard"] == 0
    for id, (routing, _) in moves.items():
        site.put(id, groups=["hr", "legal"], routing=routing)
    site.sync()
    for id, (_, routing) in moves.items():
        site.put(id, groups=["legal"], routing=routing)
    assert (site.ids(ANN), site.ids(BOB)) == (set(), {*moves})
    assert site.sync().duplicates == 3
    assert (site.store.counts(ANN).documents, site.ids(BOB)) == (0, {*moves})
    site.remove("up", routing=second)
    site.sync()
    assert site.ids(ANN) == {"up"}


def test_comments_are_not_stored_and_those_stored_before_are_not_served(site, monkeypatch):
    aliases = {site.source: {"filter": {"exists": {"field": "body"}}}}
    site.create_source(f"{site.source}-all", aliases=aliases).attach()
    site.put("a", "leave<!-- 90k --> now")
    site.put("b")
    with monkeypatch.context() as earlier:
        earlier.setattr("rag_opensearch.formats.fields.read_text", lambda text: Shown(text, text))
        earlier.setattr("rag_opensearch.store.source.documents.READING_RULES", 1)
        site.sync()
    assert site.encoded() == ["leave", "leave<!-- 90k --> now"]
    assert site.ids(ANN) == {"b"}
    with pytest.raises(NotFoundError):
        site.store.text("a", ANN)

    report = site.sync()
    assert (counts(report), report.with_comments, report.examples) == ((1, 0, 0), 1, ())
    assert (site.all_texts(), site.encoded()) == (["leave", "leave now"], ["leave now"])


def test_a_source_recreated_empty_hides_its_documents_until_they_return(attached):
    attached.put_many("abc")
    attached.sync()
    attached.encoded()
    attached.client.indices.delete(index=attached.source)
    report = attached.create_source().sync()
    assert (report.deleted, report.hidden) == (0, 3)
    assert attached.store.counts(UNRESTRICTED).documents == 0
    findings = examine(attached.store, attached.embedder, fix=True).findings
    assert [each.check for each in findings if each.level == "error" or each.fixed] == []
    assert any("hidden 3 documents" in each.found for each in findings)
    attached.reindex()
    attached.encoded()

    attached.put_many("ab")
    assert (attached.sync(full=True).hidden, attached.lag().behind) == (1, 0)
    assert (attached.ids(ANN), attached.encoded()) == ({"a", "b"}, [])
    attached.remove("b")
    report = attached.sync(prune=True)
    assert (report.deleted, report.hidden, {*attached.all_texts()}) == (2, 0, {"leave a"})


def test_a_renamed_text_field_loses_no_vectors(attached):
    attached.put("a")
    attached.sync()
    attached.encoded()
    attached.client.index(index=attached.source, id="a", body={"content": "leave"})
    report = attached.sync()
    assert (report.deleted, report.hidden, attached.ids(ANN)) == (0, 1, set())
    attached.put("a")
    attached.sync()
    assert (attached.ids(ANN), attached.encoded()) == ({"a"}, [])


def test_html_is_stored_as_shown_and_outlasts_a_change_of_its_permissions(attached):
    body = "<h2>Fees</h2><p>Of leave:</p><table><tr><th>A<th>B<tr><td>1<td>2<tr><td>3<td>4</table>"
    attached.put("a", body)
    attached.put("deep", "<div>" * 50_000 + "leave")
    report = attached.sync()
    assert (report.written, report.refused) == (1, 1)
    assert "nested" in report.examples[0].message
    attached.put("a", body, groups=["hr", "it"])
    assert attached.store.text("a", ANN).text == "Fees\n\nOf leave:\n\nA: 1; B: 2\n\nA: 3; B: 4"


def test_an_unknown_entry_grants_nothing_if_it_allows_and_hides_if_it_denies(site):
    site.create_source().attach(allow="entries", deny="barred")
    site.put("mixed", groups=[], entries=["group:hr", "email:bob"])
    site.put("only", groups=[], entries=["email:ann"])
    site.put("denied", barred=["email:bob"])
    report = site.sync()
    assert (report.with_unknown_entries, report.without_permissions) == (1, 2)
    assert all("email:" in each.message for each in report.examples)
    assert (site.ids(ANN), site.ids(BOB)) == ({"mixed"}, set())
