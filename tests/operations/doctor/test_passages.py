"""Orphans, stale ACLs, missing passages and deny entries, found and repaired."""

import pytest

from rag_opensearch.acl import Acl, StoredAcl
from rag_opensearch.ingest.copying import copy_missing
from rag_opensearch.operations.doctor import passages
from rag_opensearch.settings import Chunking, IndexSettings
from rag_opensearch.store import Counts, reads
from rag_opensearch.store.index_versions import create_replacement, move_names
from rag_opensearch.store.records import record_id
from rag_opensearch.types import IngestError
from tests.support.doctor import DOCUMENTS, Patient, is_commit
from tests.support.store import ANN, BOB, HR, LEGAL, doc, lines

pytestmark = pytest.mark.usefixtures("fewer_checks")


def is_tidying(request):
    return request.is_bulk_to("passages") and not request.body.startswith(b'{"create"')


def spare_of(patient, doc_ids):
    layout = patient.layout
    spare = create_replacement(
        patient.cluster, layout, layout.encoder, layout.chunking, layout.settings
    )
    records = patient.store.writer().records(doc_ids).values()
    copy_missing(patient.cluster, spare, records, patient.embedder)
    return spare


def test_each_kind_of_orphan_is_counted_and_only_fix_removes_it(blank, monkeypatch):
    monkeypatch.setattr(reads, "PAGE", 4)
    monkeypatch.setattr(passages, "PAGE", 4)
    blank.store.create(blank.encoder.identity, Chunking(), IndexSettings(shards=2))
    blank.ingest(*DOCUMENTS, doc("kept", lines("kept", 4)))
    blank.killed(is_commit, lambda: blank.ingest(doc("a", lines("new", 5)), doc("n", "leave")))
    blank.killed(is_tidying, lambda: blank.store.delete("b"))
    blank.lose_record("c")
    blank.client.index(index=blank.name, body={"text": "stray"}, routing="x", refresh=True)
    served, before = blank.hits(), blank.state()

    report = blank.doctor()
    assert report.faults == {"orphans": "warning"}
    assert report["orphans"].found == (
        "13 orphaned passages of 5 documents ('', 'a', 'b', 'c', 'n'): 4 without a record, "
        "5 of a write that was not committed, 4 of a replaced or deleted text."
    )
    assert blank.state() == before

    assert blank.doctor(fix=True).faults == {"orphans": "fixed"}
    assert sorted((each["doc_id"], each["text"]) for each in blank.stored()) == served
    assert blank.store.acl("a") == HR
    assert blank.ingest(doc("a", "leave again"), doc("n", "leave")).written == 2


@pytest.mark.parametrize("doc_id", ["a", "new"])
def test_fix_fences_a_slow_writer_whose_document_is_then_reported(patient, doc_id):
    writer, served, reports = patient.another(), patient.hits(), []
    writer.before(is_commit, lambda: reports.append(patient.doctor(fix=True)))
    with pytest.raises(IngestError, match="Another writer"):
        writer.ingest(doc(doc_id, lines("slow", 2)))
    assert reports[0].faults == {"orphans": "fixed"}
    assert patient.hits() == served


@pytest.mark.parametrize("moment", ["between the looks", "just before the fence"])
def test_a_writer_that_commits_during_fix_keeps_its_passages(patient, moment):
    writer, held = patient.another(), []

    def commit_within_the_doctors_run(request, send):
        if not is_commit(request):
            return send()
        writer.hook = None

        def progress(message):
            if moment == "between the looks" and message.startswith("Waiting"):
                held.append(send())

        patient.before(is_commit, lambda: held.append(send()))
        patient.doctor(fix=True, progress=progress)
        [reply] = held
        return reply

    writer.hook = commit_within_the_doctors_run
    assert writer.ingest(doc("a", lines("late", 2)), doc("new", "leave late")).written == 2
    assert patient.texts().count("late") == 3
    assert len(patient.stored()) == 9


def test_the_doctor_keeps_waiting_while_the_index_is_being_written(patient, monkeypatch):
    other = patient.another()
    patient.killed(is_commit, lambda: patient.ingest(doc("a", "leave killed")))
    pauses = []

    class Clock:
        @staticmethod
        def sleep(seconds):
            pauses.append(seconds)
            if len(pauses) < 3:
                other.ingest(doc(f"busy{len(pauses)}"))

    monkeypatch.setattr(passages, "time", Clock)
    assert patient.doctor().faults == {"orphans": "warning"}
    assert len(pauses) == 3


def test_fix_does_not_fence_a_writer_that_restores_lost_passages(patient):
    patient.lose_passage("a")
    writer = patient.another()
    writer.before(is_commit, lambda: patient.doctor(fix=True))
    assert writer.ingest(DOCUMENTS[0]).written == 1
    assert patient.texts().count("apple") == 3


def test_lost_records_never_cost_a_passage(patient, monkeypatch):
    patient.client.indices.delete(index=patient.records)
    report = patient.doctor(fix=True)
    assert f"error: The index {patient.records} is missing." in report.text("aliases")
    assert report["orphans"].level == "not_checked"
    assert len(patient.indices()) == 1

    # The next ingest makes an empty one.
    patient.create().ingest(doc("new"))
    monkeypatch.setattr(passages, "CREATED_TOGETHER", 0)
    report = patient.doctor(fix=True)
    assert report["orphans"].stands
    assert "seem to have been lost" in report["orphans"].found
    assert len(patient.stored()) == 10


def test_what_a_killed_first_ingest_left_is_removed(blank, monkeypatch):
    monkeypatch.setattr(passages, "CREATED_TOGETHER", 3600)
    blank.killed(is_commit, blank.fill)
    assert blank.doctor(fix=True)["orphans"].fixed
    assert blank.stored() == []


def test_stale_and_edited_acl_copies_get_the_records_acl(patient):
    patient.killed(is_tidying, lambda: patient.store.set_acl("b", HR))
    patient.edit("c", "ctx._source.acl.deny = ['group:hr']")
    assert len(patient.hits(ANN)) == 5
    report = patient.doctor()
    assert report.faults == {"acl_copies": "error"}
    assert "4 passages of 2 documents ('b', 'c')" in report["acl_copies"].found

    report = patient.doctor(fix=True)
    assert (report.faults, report.healthy) == ({"acl_copies": "fixed"}, True)
    assert len(patient.hits(ANN)) == 9
    assert patient.ids(BOB) == {"c"}


def test_fix_does_not_undo_a_revocation_that_only_the_passages_remember(patient):
    where = {"index": patient.records, "id": record_id("a")}
    earlier = patient.client.get(**where)["_source"]
    patient.store.set_acl("a", LEGAL)
    patient.client.index(**where, body=earlier, refresh=True)
    report = patient.doctor(fix=True)
    assert report.faults == {"acl_copies": "error"}
    assert "a" not in patient.ids(ANN)


def test_missing_passages_are_copied_from_a_spare_index_that_has_them(patient):
    spare = spare_of(patient, ["a", "c"])
    patient.lose_passage("a")
    patient.lose_passage("b")
    report = patient.doctor()
    assert report.faults == {"missing_passages": "error", "reindex": "warning"}
    assert "2 documents ('a', 'b')" in report["missing_passages"].found
    assert f"{spare.index} (6 passages" in report["reindex"].found
    assert "lacks 1 of 3 documents" in report["reindex"].found

    assert "1 document ('b')" in patient.doctor(fix=True)["missing_passages"].found
    patient.ingest(*DOCUMENTS)
    assert len(patient.hits()) == 9


def test_a_rollback_index_is_reported_with_its_size_and_tidied_too(patient):
    old = patient.layout
    move_names(patient.cluster, old, spare_of(patient, ["a", "b", "c"]))
    patient.client.index(index=old.index, body={"doc_id": "ghost", "write": "w"}, refresh=True)
    patient.lose_passage("a")
    report = Patient(patient.url, patient.name).doctor(fix=True)
    assert report.faults == {"missing_passages": "fixed", "orphans": "fixed"}
    assert f"ok: {old.index} (9 passages, 0.0 MiB) is kept for a rollback" in report.text("reindex")


def test_entries_that_were_stored_as_typed_are_rewritten_or_named(blank):
    blank.create().ingest(
        doc("list", acl=StoredAcl(deny=["user:cy, ann"], public=True)),
        doc("wildcard", acl=StoredAcl(["group:legal"], ["group:temp-*"])),
        doc("sound", acl=Acl(["group:legal"], ["group:Sales, North"])),
    )
    before = blank.state()
    typed, doubtful = blank.doctor().all("deny_entries")
    assert ("('list')" in typed.found, "('wildcard')" in doubtful.found) == (True, True)
    assert blank.state() == before

    assert [each.fixed for each in blank.doctor(fix=True).all("deny_entries")] == [True, False]
    assert (blank.store.counts(ANN), blank.ids(BOB)) == (Counts(0, 0), {"list", "sound"})
    [passage] = [each for each in blank.stored() if each["doc_id"] == "list"]
    assert passage["acl"]["deny"] == ["user:ann", "user:cy", "user:cy, ann"]
    blank.store.set_acl("wildcard", Acl(["group:legal"]))
    assert blank.doctor().faults == {}
