"""Sync follows a source through every kind of change, and through its own faults."""

import random
from threading import Event

import pytest
from opensearchpy import exceptions

from rag_opensearch import UNRESTRICTED, Slice
from rag_opensearch.errors import ClusterError, IncompatibleIndexError, InputError
from rag_opensearch.operations.sync import Sync
from rag_opensearch.store.source import ledger
from tests.support.operations import Attached, counts
from tests.support.store import ANN, BOB, HR, Crash


def writes_to(kind):
    return lambda request: request.is_bulk_to(kind)


def test_inserts_edits_acl_changes_and_deletes_are_followed(attached):
    attached.put_many("abcd")
    assert counts(attached.sync()) == (4, 0, 0)
    attached.encoded()

    attached.put("a", "leave edited")
    attached.put("b", "leave b", ["legal"])
    attached.remove("c")
    attached.put("d", "leave d", views=7)
    attached.put("e", "leave e")
    assert attached.lag().behind == 5
    assert counts(attached.sync()) == (2, 1, 1)
    assert attached.encoded() == ["leave e", "leave edited"]
    assert (attached.ids(ANN), attached.ids(BOB)) == ({"a", "d", "e"}, {"b"})
    assert attached.all_texts() == ["leave b", "leave d", "leave e", "leave edited"]
    lag = attached.lag()
    assert (lag.behind, lag.synced_at is not None) == (0, True)
    assert attached.sync().unchanged == 0


def test_the_source_is_only_read(attached):
    attached.put_many("ab")
    before, sent = attached.client.indices.get(index=attached.source), set()

    def watch(request, send):
        if attached.source in request.url + str(request.body) and "~" not in request.url:
            sent.add(request.endpoint if request.method != "GET" else "GET")
        return send()

    attached.hook = watch
    attached.sync()
    attached.ids(ANN)
    assert sent == {"GET", "_search", "_mget", "_refresh"}
    assert attached.client.indices.get(index=attached.source) == before


def test_documents_that_nobody_can_be_shown_are_counted(attached):
    for number, groups in enumerate([None, [], "", [None]]):
        attached.put(f"bare{number}", groups=groups)
    attached.client.index(index=attached.source, id="absent", body={"body": "leave"})
    attached.put("blank", " ")
    attached.put("good")
    report = attached.sync()
    assert (report.without_permissions, report.without_text, report.refused) == (5, 1, 0)
    assert attached.ids(ANN) == {"good"}

    attached.encoded()
    attached.put("bare0")
    attached.put("good", "")
    report = attached.sync()
    assert (report.without_permissions, report.without_text) == (4, 2)
    assert (attached.ids(ANN), attached.encoded()) == ({"bare0"}, [])
    assert len(attached.stored()) == 5


def test_a_document_that_cannot_be_stored_does_not_hold_up_the_rest(opensearch_url, index_name):
    site = Attached(opensearch_url, index_name).create_source().attach(metadata="notes")
    site.put("a")
    site.sync()
    site.put("a", notes="x " * 200_000)
    site.put("b")
    report = site.sync()
    assert (report.refused, report.examples[0].source) == (1, "a")
    assert "metadata" in report.examples[0].message
    assert [each["doc_id"] for each in site.stored()] == ["b"]
    assert site.lag().behind == 0


def test_a_few_changes_are_found_without_listing_the_rest(attached, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_BUCKETS", 4)
    attached.put_many(f"d{n}" for n in range(1500))
    attached.sync()
    attached.remove("d700")
    attached.put("d20", "leave anew")
    listed = []

    def watch(request, send):
        reply = send()
        if request.url == f"/{attached.source}/_search":
            listed.extend(reply["hits"]["hits"])
        return reply

    attached.hook = watch
    assert counts(attached.sync()) == (1, 0, 1)
    assert 0 < len(listed) < 150


def test_rollover_is_followed_and_the_newest_copy_of_an_id_counts(opensearch_url, index_name):
    site = Attached(opensearch_url, index_name)
    first = f"{site.source}-000001"
    site.create_source(first, aliases={site.source: {"is_write_index": True}}).attach()
    site.put_many("abc")
    site.sync()
    second = site.client.indices.rollover(alias=site.source)["new_index"]
    site.put("a", "leave a", ["legal"])
    site.put("d")
    assert site.ids(ANN) == {"b", "c"}

    report = site.sync()
    assert (counts(report), report.duplicates) == ((1, 1, 0), 1)
    assert (site.ids(ANN), site.ids(BOB)) == ({"b", "c", "d"}, {"a"})
    site.remove("a", second)
    site.sync()
    assert site.ids(ANN) == {"a", "b", "c", "d"}
    site.client.indices.delete(index=first)
    assert site.ids(ANN) == {"d"}
    assert counts(site.sync()) == (0, 0, 3)


def test_a_recreated_source_is_told_apart_though_its_numbers_repeat(attached):
    attached.put_many("abc")
    attached.sync()
    attached.encoded()
    attached.client.indices.delete(index=attached.source)
    with pytest.raises(ClusterError, match="does not exist"):
        attached.sync()
    assert len(attached.stored()) == 3

    attached.create_source()
    attached.put("a", "leave a", ["legal"])
    attached.put("b", "leave b")
    assert attached.ids(ANN) == {"b"}
    assert counts(attached.sync()) == (0, 1, 1)
    assert (attached.ids(BOB), attached.encoded()) == ({"a"}, [])


def test_a_filtered_alias_shows_only_what_passes_it(opensearch_url, index_name):
    site = Attached(opensearch_url, index_name)
    behind = f"{site.source}-all"
    site.create_source(behind, aliases={site.source: {"filter": {"term": {"live": True}}}}).attach()
    for id, live in (("a", True), ("b", True), ("c", False)):
        site.put(id, live=live)
    site.sync()
    assert site.ids(ANN) == {"a", "b"}
    site.put("a", live=False)
    assert site.ids(ANN) == {"b"}

    site.client.indices.put_alias(
        index=behind, name=site.source, body={"filter": {"term": {"live": False}}}
    )
    assert site.ids(ANN) == set()
    site.sync()
    assert site.ids(ANN) == {"a", "c"}


def test_routed_documents_are_followed_and_checked(opensearch_url, index_name):
    site = Attached(opensearch_url, index_name)
    site.create_source(shards=4, mappings={"_routing": {"required": True}}).attach()
    for id in "abcdef":
        site.put(id, routing=f"tenant-{id}")
    site.sync()
    site.put("a", groups=["legal"], routing="tenant-a")
    site.remove("b", routing="tenant-b")
    assert site.ids(ANN) == set("cdef")
    assert counts(site.sync()) == (0, 1, 1)


@pytest.mark.parametrize("fault", ["error", "shards", "timeout"])
def test_a_failed_scan_deletes_nothing(attached, fault):
    attached.put_many("abcd")
    attached.sync()
    attached.put("a", "leave anew")
    for skipped in range(100):
        seen = []

        def spoil(request, send, seen=seen, skipped=skipped):
            reply = send()
            if request.url == f"/{attached.source}/_search":
                seen.append(request)
                if len(seen) > skipped:
                    if fault == "error":
                        raise exceptions.TransportError(500, "failed", {})
                    reply["hits"]["hits"] = []
                    reply["timed_out"] = fault == "timeout"
                    reply["_shards"]["failed"] = int(fault == "shards")
            return reply

        attached.hook = spoil
        try:
            attached.sync()
        except ClusterError:
            assert attached.store.counts(UNRESTRICTED).documents == 4
        else:
            break
    assert skipped >= 3
    assert len(attached.stored()) == 4


@pytest.mark.parametrize("kind", ["records", "ledger"])
def test_a_document_deleted_after_a_killed_sync_leaves_no_text(attached, kind):
    attached.put_many("ab")
    attached.before(writes_to("passages"), lambda: attached.crash_before(writes_to(kind)))
    with pytest.raises(Crash):
        attached.sync()
    attached.remove("a")
    attached.sync()
    assert attached.all_texts() == ["leave b"]


def test_a_document_that_came_and_went_between_listings_leaves_no_text(attached):
    attached.put_many("a")
    attached.sync()
    attached.remove("a")

    def come_back():
        attached.put("a", "leave briefly")
        attached.client.indices.refresh(index=attached.source)

    attached.before(writes_to("ledger"), come_back)
    attached.sync()
    assert attached.all_texts() == ["leave briefly"]
    attached.remove("a")
    attached.sync()
    assert attached.all_texts() == []


def test_a_slow_sync_does_not_undo_a_faster_one(attached):
    attached.put("a", "leave first")

    def overtake():
        attached.put("a", "leave second", ["legal"])
        attached.another().sync()

    attached.before(writes_to("records"), overtake)
    attached.sync()
    assert (attached.all_texts(), attached.ids(BOB)) == (["leave second"], {"a"})


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2, 3)])
def test_slices_share_a_backfill_without_overlap(attached, numbers):
    attached.put_many(f"d{n}" for n in range(40))
    shares = [attached.sync(Slice(number, 3)).written for number in numbers]
    assert (sum(shares), len(attached.encoded())) == (40, 40)
    assert min(shares) > 0
    assert attached.lag().synced_at is None
    assert attached.sync().unchanged == 0


def test_a_full_sync_mends_lost_passages_and_a_lost_ledger(attached):
    attached.put_many("abc")
    attached.sync()
    layout = attached.store.require()
    attached.client.delete_by_query(
        index=layout.index, body={"query": {"term": {"doc_id": "a"}}}, refresh=True
    )
    assert counts(attached.sync(full=True)) == (1, 0, 0)
    attached.client.indices.delete(index=layout.ledger.removesuffix("~alias"))
    attached.remove("b")
    assert counts(attached.sync(full=True)) == (0, 0, 1)
    assert attached.all_texts() == ["leave a", "leave c"]


def test_following_outlasts_a_missing_source(attached):
    stop, notes, written = Event(), [], []
    steps = iter(
        [
            lambda: attached.put("a"),
            lambda: attached.client.indices.delete(index=attached.source),
            lambda: attached.create_source().put("b", "leave b"),
            stop.set,
        ]
    )

    def then(log, value):
        log.append(value)
        next(steps)()

    sync = Sync(attached.store, attached.embedder)
    sync.follow(0.01, stop, lambda r: then(written, r.written), lambda note: then(notes, note))
    assert (written, len(notes), attached.all_texts()) == ([0, 1, 1], 1, ["leave b"])


def test_direct_changes_are_refused_as_sync_would_undo_them(attached):
    attached.put("a")
    attached.sync()
    for change in (lambda: attached.store.set_acl("a", HR), lambda: attached.store.delete("a")):
        with pytest.raises(IncompatibleIndexError, match="Make the change there"):
            change()
    with pytest.raises(IncompatibleIndexError, match="Make the change there"):
        attached.create()
    with pytest.raises(IncompatibleIndexError, match="other options"):
        attached.attach(deny_users=[])
    with pytest.raises(InputError, match="follows no source"):
        attached.another(f"{attached.name}-plain").create().sync()


def test_random_histories_never_show_stale_and_end_in_agreement(attached):
    rng, truth = random.Random(5), {}
    for step in range(12):
        for id in rng.choices("abcdefghij", k=4):
            if id in truth and rng.random() < 0.3:
                attached.remove(id)
                del truth[id]
            else:
                truth[id] = (f"leave {rng.randrange(2)}", rng.choice(["hr", "legal"]))
                attached.put(id, truth[id][0], [truth[id][1]])
        allowed = {(id, text) for id, (text, group) in truth.items() if group == "hr"}
        assert set(attached.hits(ANN)) <= allowed
        if step % 2:
            attached.sync()
            assert set(attached.hits(ANN)) == allowed
            assert attached.all_texts() == sorted(text for text, _ in truth.values())


def aliased(url, name, **body):
    site = Attached(url, name)
    return site.create_source(f"{site.source}-a", aliases={site.source: {}}, **body)


def move_alias(site, old, new):
    actions = [
        {action: {"index": f"{site.source}-{letter}", "alias": site.source}}
        for action, letter in (("remove", old), ("add", new))
    ]
    site.client.indices.update_aliases(body={"actions": actions})


def test_a_rebuilt_source_that_renamed_the_deny_field_stops_sync(opensearch_url, index_name):
    site = aliased(opensearch_url, index_name).attach()
    site.put("a", banned=["ann"])
    site.sync()
    renamed = {"body": "leave", "acl": {"groups": ["hr"], "denied": ["ann"]}}
    site.client.index(index=f"{site.source}-b", id="a", body=renamed)
    move_alias(site, "a", "b")
    with pytest.raises(InputError, match=r"no longer has the field 'acl\.banned'"):
        site.sync()
    assert site.ids(ANN) == set()
    assert site.sync(allow_unknown=True).acl_changed == 1
    assert site.sync().acl_changed == 0


@pytest.mark.parametrize(
    "mapping",
    [{"type": "constant_keyword", "value": "acme"}, {"type": "keyword", "null_value": "acme"}],
)
def test_a_tenant_that_only_the_mapping_holds_is_refused(opensearch_url, index_name, mapping):
    site = aliased(opensearch_url, index_name, mappings={"properties": {"org": mapping}})
    site.attach(tenant="org").put("a")
    with pytest.raises(InputError, match="value from the mapping"):
        site.sync()


def test_following_recovers_when_the_alias_flips_back_during_a_pass(opensearch_url, index_name):
    site = aliased(opensearch_url, index_name).attach()
    site.create_source(f"{site.source}-b").put("a")
    sync = Sync(site.store, site.embedder)
    sync.once()
    move_alias(site, "a", "b")
    site.before(writes_to("records"), lambda: move_alias(site, "b", "a"))
    sync.once()
    assert site.ids(ANN) == {"a"}


def test_a_new_document_that_is_rewritten_as_sync_begins_is_taken_in(attached):
    attached.put("a")
    attached.before(lambda r: r.url == f"/{attached.source}/_refresh", lambda: attached.put("a"))
    assert attached.sync().written == 1


def test_a_small_result_window_and_a_routed_newer_index_are_no_obstacle(opensearch_url, index_name):
    site = aliased(opensearch_url, index_name).attach()
    site.client.indices.put_settings(index=site.source, body={"index.max_result_window": 5})
    site.put_many(f"d{n}" for n in range(30))
    routed = {"_routing": {"required": True}}
    site.create_source(f"{site.source}-b", aliases={site.source: {}}, mappings=routed)
    assert site.sync().written == len(site.ids(ANN)) == 30
