"""Runs over what the release stored, whose records do not say who gave a document its ACL."""

import pytest

from rag_opensearch import UNRESTRICTED, Acl, IngestError
from rag_opensearch.errors import ClusterError
from rag_opensearch.store import index_versions
from rag_opensearch.store.layout import meta_of
from rag_opensearch.store.migration import FORMAT
from tests.released.support import READERS


@pytest.fixture(params=["operator", "writer"])
def rag(ingested, request, monkeypatch):
    """An account that may only write cannot give the records their new fields."""

    def forbidden(*_):
        raise ClusterError("This account may not.")

    if request.param == "writer":
        monkeypatch.setattr(index_versions, "upgrade", forbidden)
    with ingested.open() as rag:
        yield rag


def names(rag, reader):
    hits = rag.search("key", READERS[reader], k=100, retrieval="dense")
    return {hit.doc_id.rpartition("/")[2] for hit in hits}


def failed(run, *arguments, **options):
    with pytest.raises(IngestError) as raised:
        run(*arguments, **options)
    return {failure.source.rpartition("/")[2] for failure in raised.value.report.failures}


def test_the_same_run_undoes_no_operators_change(ingested, rag):
    before = {reader: names(rag, reader) for reader in READERS}
    for _ in range(2):
        assert failed(ingested.ingest_files, rag) == {"dispute.txt"}
        assert {reader: names(rag, reader) for reader in READERS} == before
    assert rag.lift(str(ingested.root / "files/staff/withdrawn.txt"))
    ingested.ingest_files(rag, widen=True)
    assert names(rag, "staff") - before["staff"] == {"dispute.txt", "withdrawn.txt"}


def test_a_wider_run_is_refused_and_a_gone_file_hidden(ingested, rag):
    files = ingested.root / "files"
    (files / "staff/leave.md").unlink()
    (files / "hr/new.txt").write_text("A new salary.")
    refused = failed(rag.ingest_files, [files], Acl(["group:staff"]))
    assert {"pay.html", "new.txt", "canteen.md"} <= refused
    assert names(rag, "staff").isdisjoint({"pay.html", "new.txt", "leave.md"})
    assert "canteen.md" not in names(rag, "denied")


def test_only_an_operators_run_changes_the_format(ingested, rag, request):
    failed(ingested.ingest_files, rag)
    [body] = ingested.client.indices.get_mapping(index=ingested.name).values()
    expected = {"operator": FORMAT, "writer": 1}[request.node.callspec.params["rag"]]
    assert meta_of(body["mappings"])["format"] == expected


def test_prune_keeps_an_excluded_part_that_may_be_another_commands(ingested, rag):
    left_out = ["hr", "staff/dispute.txt"]
    report = ingested.ingest_files(rag, exclude=left_out, prune=True)
    assert (report.hidden, report.removed) == (2, 0)


def test_a_new_revocation_lasts(ingested, rag):
    rag.set_acl("t2", Acl(["group:legal"]))
    rag.delete("t1")
    failed(ingested.ingest_files, rag)
    assert names(rag, "hr").isdisjoint({"t1", "t2"})


def test_repeating_an_acl_set_ends_the_refusal(ingested):
    with ingested.open() as rag:
        rag.set_acl(dispute := str(ingested.root / "files/staff/dispute.txt"), Acl(["group:legal"]))
        assert ingested.ingest_files(rag).held == rag.status(UNRESTRICTED).held == 2
        assert rag.acl(dispute) == Acl(["group:legal"])
        assert {each.check: each.level for each in rag.doctor().findings}["mappings"] == "ok"
