"""Kills, races and refusals at each step of a write."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from opensearchpy import TransportError

from rag_opensearch.acl import UNRESTRICTED, Acl, Principal
from rag_opensearch.errors import ClusterError
from rag_opensearch.store import Counts
from rag_opensearch.types import IngestError
from tests.support.store import ANN, BOB, HR, LEGAL, PUBLIC, Crash, doc, lines

OLD, NEW = lines("old", 4), lines("new", 2)


def to_passages(request):
    return request.is_bulk_to("passages")


def to_records(request):
    return request.is_bulk_to("records")


@pytest.mark.parametrize(
    ("write", "after"),
    [
        (lambda site: site.ingest(doc("a", NEW, LEGAL)), NEW),
        (lambda site: site.ingest(doc("a", OLD, LEGAL)), OLD),
        (lambda site: site.store.set_acl("a", LEGAL), OLD),
        (lambda site: site.store.delete("a"), ""),
    ],
    ids=["replace", "ingest-acl", "set-acl", "delete"],
)
def test_a_kill_before_any_request_leaves_a_whole_document_and_a_rerun_heals(site, write, after):
    for step in itertools.count(1):
        site.ingest(doc("a", OLD, HR))
        site.requests.clear()
        site.crash_before(lambda _, step=step: len(site.requests) == step)
        try:
            write(site)
            break
        except Crash:
            pass
        # A grant may be late after a kill; a revocation or a mixture may not.
        state = (site.texts(ANN), site.texts(BOB), site.texts(UNRESTRICTED))
        assert state in [(OLD, "", OLD), ("", after, after), ("", "", after)], step
        assert site.store.counts(UNRESTRICTED).passages == len(state[2].splitlines())
        write(site)
        assert (site.texts(ANN), site.texts(BOB)) == ("", after), step
        assert sorted(passage["text"] for passage in site.stored()) == after.splitlines(), step
    assert step > 6


def test_a_delete_removes_what_a_killed_ingest_left(site):
    site.crash_before(lambda request: request.endpoint == "_refresh")
    with pytest.raises(Crash):
        site.ingest(doc("a", NEW))
    assert site.store.counts(UNRESTRICTED) == Counts(0, 0)
    assert site.store.delete("a") is False
    assert site.stored() == []


@pytest.mark.parametrize("moment", [to_passages, to_records])
@pytest.mark.parametrize(
    ("rival", "survivor"),
    [
        (lambda site: site.store.set_acl("a", HR), OLD),
        (lambda site: site.store.delete("a"), ""),
        (lambda site: site.ingest(doc("a", "leave rival", HR)), "leave rival"),
    ],
    ids=["set-acl", "delete", "ingest"],
)
def test_a_late_writer_undoes_nothing_and_takes_its_passages_back(site, moment, rival, survivor):
    site.ingest(doc("a", OLD, HR))
    site.before(moment, lambda: rival(site.another()))
    with pytest.raises(IngestError, match="'a': Another writer") as raised:
        site.ingest(doc("a", NEW, PUBLIC), doc("b", "leave b", Acl()))
    report = raised.value.report
    assert (report.written, report.failed, report.passages) == (1, 1, 1)
    assert (site.texts(ANN), site.texts(BOB)) == (survivor, "")
    assert sorted(p["text"] for p in site.stored() if p["doc_id"] == "a") == survivor.splitlines()


def test_deleting_an_id_stops_its_first_write_and_a_later_one(site):
    for _ in range(2):
        site.before(to_records, lambda: site.another().store.delete("a"))
        with pytest.raises(IngestError, match="Another writer"):
            site.ingest(doc("a"))
        assert site.stored() == []
    assert site.ingest(doc("a")).written == 1
    assert site.ids() == {"a"}


def test_a_late_acl_change_is_not_put_on_another_writers_text(site):
    site.ingest(doc("a", OLD, HR))
    site.before(to_records, lambda: site.another().ingest(doc("a", NEW, HR)))
    with pytest.raises(IngestError, match="Another writer"):
        site.ingest(doc("a", OLD, PUBLIC))
    assert (site.texts(ANN), site.texts(BOB)) == (NEW, "")


def test_two_writers_of_the_same_document_both_succeed(site):
    site.before(to_records, lambda: site.another().ingest(doc("a", NEW)))
    assert site.ingest(doc("a", NEW)).unchanged == 1
    assert len(site.stored()) == 2


def test_writes_delivered_twice_are_stored_once(site):
    site.hook = lambda request, send: (send(), send())[1]
    assert site.ingest(doc("a", NEW)).written == 1
    assert site.texts() == NEW


def test_a_late_clean_up_spares_a_return_to_the_old_text(site):
    def cleans_up(request):
        return request.endpoint == "_search" and "stamp" in str(request.body)

    site.ingest(doc("a", OLD))
    site.before(cleans_up, lambda: site.another().ingest(doc("a", OLD)))
    site.ingest(doc("a", NEW))
    assert site.texts() == OLD


def test_a_late_acl_copy_does_not_overwrite_a_newer_one(site):
    site.ingest(doc("a", OLD, Acl()))
    site.before(to_passages, lambda: site.another().store.set_acl("a", LEGAL))
    site.store.set_acl("a", HR)
    assert (site.texts(ANN), site.texts(BOB)) == ("", OLD)


def test_concurrent_acl_changes_end_with_passages_that_match_the_record(site):
    site.ingest(doc("a", OLD))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: site.store.set_acl("a", Acl([f"user:u{n}"])), range(8)))
    [entry] = site.store.acl("a").allow
    assert [passage["acl"]["allow"] for passage in site.stored()] == [[entry]] * 4
    assert site.texts(Principal(entry.removeprefix("user:"))) == OLD


def test_clean_up_reaches_past_one_page(site, monkeypatch):
    monkeypatch.setattr("rag_opensearch.store.writer.PAGE", 3)
    site.ingest(doc("a", lines("a", 9), HR))
    site.store.set_acl("a", LEGAL)
    assert len(site.hits(BOB)) == 9
    site.store.delete("a")
    assert site.stored() == []


def test_a_document_replaced_during_a_search_is_found_in_its_new_text(site):
    site.ingest(doc("a", OLD))
    site.before(lambda r: r.endpoint == "_mget", lambda: site.another().ingest(doc("a", NEW)))
    assert site.texts() == NEW


def test_a_write_that_commits_after_a_search_excluded_it_is_found(site):
    site.ingest(doc("a", "leave old"))
    writer, held = site.another(), []
    writer.crash_before(lambda request: to_records(request) and not held.append(request))
    with pytest.raises(Crash):
        writer.ingest(doc("a", "parental leave"))
    site.requests.clear()
    site.before(
        lambda request: "_mget" in site.requests[:-1],
        lambda: writer.client.transport.perform_request("POST", held[0].url, body=held[0].body),
    )
    assert [hit.text for hit in site.search(k=1).dense] == ["parental leave"]


def test_readers_see_a_whole_document_while_it_is_rewritten(site):
    site.ingest(doc("a", OLD))
    writer = site.another()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [writer.ingest(doc("a", text)) for text in [NEW, OLD] * 3])
        while not writing.done():
            found = site.search(question="leave")
            for leg in (found.dense, found.lexical):
                assert "\n".join(sorted(hit.text for hit in leg)) in (OLD, NEW)
        writing.result()


def refusing(wanted, status, kind, times=1000):
    """A hook that withholds a bulk's first item and reports it as failed."""
    left = iter(range(times))

    def hook(request, send):
        if not wanted(request) or next(left, None) is None:
            return send()
        rest = request.body.split(b"\n", 2)[2]
        error = {"type": kind, "reason": "Preview of field's value: leave new 0"}
        items = send(rest)["items"] if rest else []
        return {"errors": True, "items": [{"create": {"status": status, "error": error}}, *items]}

    return hook


@pytest.mark.parametrize("where", [to_passages, to_records])
def test_a_failed_item_in_a_200_reply_fails_its_document_only(site, where):
    site.ingest(doc("a", OLD))
    site.hook = refusing(where, 400, "mapper_parsing_exception", times=1)
    with pytest.raises(IngestError, match="mapper_parsing_exception") as raised:
        site.ingest(doc("a", NEW), doc("b", "leave b"))
    assert "leave new" not in str(raised.value)
    assert (raised.value.report.written, raised.value.report.failed) == (1, 1)
    assert site.texts() == OLD + "\nleave b"


def test_a_failed_acl_copy_is_reported_and_the_revocation_holds(site):
    site.ingest(doc("a", OLD, HR))
    site.hook = refusing(to_passages, 500, "broken")
    with pytest.raises(ClusterError, match="in force"):
        site.store.set_acl("a", LEGAL)
    assert site.texts(ANN) == ""


def test_a_busy_cluster_is_waited_for_and_then_reported(site, no_pauses):
    def busy():
        raise TransportError(429, "rejected_execution_exception", {})

    site.before(to_passages, busy)
    assert site.ingest(doc("a", NEW)).written == 1
    site.hook = refusing(to_passages, 429, "rejected_execution_exception", times=3)
    assert site.ingest(doc("a", OLD)).written == 1
    site.hook = refusing(to_passages, 429, "rejected_execution_exception")
    with pytest.raises(ClusterError, match="too busy"):
        site.ingest(doc("a", NEW))
    assert site.texts() == OLD


def test_a_write_block_stops_the_ingest_and_is_named(site):
    site.client.indices.put_settings(index=site.name, body={"index.blocks.write": True})
    with pytest.raises(ClusterError, match="lift the block"):
        site.ingest(doc("a"))
    assert site.store.counts(UNRESTRICTED) == Counts(0, 0)
