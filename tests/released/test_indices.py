"""The indices of the release, in formats 1 and 2, with their calibrations."""

from dataclasses import replace

import pytest

from rag_opensearch import UNRESTRICTED, Acl, Decoding, Document, IndexSettings
from rag_opensearch.calibration import DEFAULT_CALIBRATION
from rag_opensearch.errors import NotFoundError
from rag_opensearch.models.onnx.encoders import OnnxEncoder
from rag_opensearch.store.layout import meta_of
from rag_opensearch.store.migration import FORMAT
from tests.released.support import READERS, assert_holds, calibrated, served, source_fields


def assert_serves(rag, expected):
    found = served(rag)
    for reader, seen in expected.items():
        assert found[reader]["documents"].keys() == seen["documents"].keys(), reader
    assert_holds(found, expected)


def ids(rag, reader):
    return {hit.doc_id for hit in rag.search("key", READERS[reader], k=100, retrieval="dense")}


def test_an_ingested_index_serves_each_reader_as_it_did(ingested):
    with ingested.open() as rag:
        assert_serves(rag, ingested.expected("ingested"))
        assert_holds(calibrated(rag), ingested.expected("calibration 1"))
        assert ids(rag, "legal") == {
            str(ingested.root / "files" / name)
            for name in ("public/welcome.md", "staff/dispute.txt")
        }
        with pytest.raises(NotFoundError):
            rag.text(str(ingested.root / "files/staff/withdrawn.txt"), UNRESTRICTED)


@pytest.mark.parametrize("sample", ["ingested", "attached"])
def test_a_stored_calibration_judges_phrases_and_the_shipped_one_excerpts(release, sample):
    memo = Document("memo", "The key changes weekly. To change the key, call the desk.")
    with release.restore(sample).open() as rag:
        stored, *_ = known = rag.retrieve("key", READERS["acme"]).calibrations

        def answer(question):
            found = replace(rag.rank(question, [[memo]]), calibrations=known)
            return rag.answer(found, decoding=Decoding(abstain=False))

        phrase, steps = answer("When does the key change?"), answer("How do I change the key?")
    assert (stored.threshold, stored.excerpt) == (0.25, None)
    assert (phrase.form, steps.form) == ("phrase", "sentences")
    assert phrase.confidence == pytest.approx(stored.confidence(phrase.signals))
    assert steps.confidence == pytest.approx(DEFAULT_CALIBRATION.excerpt.confidence(steps.signals))
    assert "call the desk" in steps.text


def test_an_ingested_index_takes_writes_and_encodes_only_what_is_new(ingested):
    acme = Acl(allow=["group:staff"], tenant="acme")
    with ingested.open() as rag:
        before = ids(rag, "acme")
        report = rag.ingest(
            [
                Document("memo", "Acme has its own key.", "Memo", {"year": 2025}, acl=acme),
                Document("new", "A new key.", acl=acme),
            ]
        )
        assert (report.unchanged, report.written) == (1, 1)
        rag.set_acl("t1", Acl(allow=["group:legal"]))
        assert rag.delete("d1")
        assert ids(rag, "acme") == before - {"t1", "d1"} | {"new"}
        assert "t1" in ids(rag, "legal")


def formats(release):
    """Those of the passages indices."""
    reply = release.client.indices.get_mapping(index=f"{release.name}~passages~*")
    return [meta_of(body["mappings"])["format"] for body in reply.values()]


def test_reading_keeps_the_format_and_the_first_write_upgrades_every_version(release):
    with release.restore("reindexed").open() as rag:
        assert_serves(rag, release.expected("reindexed"))
        assert formats(release) == [1, 1]
        rag.set_acl("t1", rag.acl("t1"))
        assert formats(release) == [FORMAT, FORMAT]
        assert {each.check: each.level for each in rag.doctor().findings}["mappings"] == "ok"
    with release.open() as rag:
        assert_serves(rag, release.expected("reindexed"))


def test_a_reindexed_index_serves_and_rolls_back_with_the_later_changes(release):
    with release.restore("reindexed").open() as rag:
        assert_serves(rag, release.expected("reindexed"))
        rag.rollback()
        assert_serves(rag, release.expected("rolled back"))
        assert {"late", "t1"} <= ids(rag, "legal")
        assert "t1" not in ids(rag, "staff")


def test_a_reindex_brings_the_new_analysis_and_encodes_no_passage(ingested, monkeypatch):
    def found(question):
        return [hit.doc_id for hit in rag.search(question, UNRESTRICTED, retrieval="bm25")]

    def advice():
        return " ".join(f.remedy or "" for f in rag.doctor().findings if f.check == "settings")

    with ingested.open() as rag:
        rag.ingest([Document("city", "Zürich オフィス 휴가를 준다", acl=Acl(public=True))])
        assert found("Zürich") == found("オフィス") == found("휴가를") == ["city"]
        assert (found("Zurich"), rag.status(UNRESTRICTED).settings.language) == ([], None)
        assert "Run `reindex`" in advice()
        before = served(rag)
        with monkeypatch.context() as patch:
            patch.delattr(OnnxEncoder, "encode_passages")
            assert rag.reindex().swapped
        assert found("Zurich") == found("휴가는") == ["city"]
        assert (advice(), rag.status(UNRESTRICTED).settings.language) == ("", "english")
        assert_serves(rag, {reader: {"documents": s["documents"]} for reader, s in before.items()})
        assert not rag.reindex().swapped
        rag.rollback()
        assert found("Zurich") == []


def test_a_reindex_copies_from_the_version_that_has_its_vectors(release, monkeypatch):
    with release.restore("reindexed").open() as rag:
        rag.rollback()  # The other version, with other chunks, then comes first by name.
        monkeypatch.delattr(OnnxEncoder, "encode_passages")
        report = rag.reindex(index_settings=IndexSettings(language="de"), force=True)
        assert (report.swapped, report.settings.language) == (True, "german")


def test_an_attached_index_has_nothing_to_sync_and_follows_revocations(release):
    source = f"{release.name}-source"
    with release.restore("attached").open() as rag:
        assert_holds(calibrated(rag), release.expected("calibration 2"))
        assert (ids(rag, "staff"), ids(rag, "acme")) == (set(), {"plan"}), "none is shared unasked"
        assert formats(release) == [2]
        report = rag.attach(replace(source_fields(source), share_without_tenant=True))
        assert (report.written, report.passages, report.acl_changed, report.deleted) == (0, 0, 0, 0)
        assert formats(release) == [FORMAT]
        assert_serves(rag, release.expected("attached"))

        assert ids(rag, "hr") == {"vpn", "audit"}
        release.client.update(index=source, id="vpn", body={"doc": {"barred": ["bo"]}})
        release.client.delete(index=source, id="audit")
        assert ids(rag, "hr") == set(), "before any sync"
        report = rag.sync()
        assert (report.written, report.acl_changed, report.deleted) == (0, 1, 1)
        assert (ids(rag, "hr"), ids(rag, "denied")) == (set(), {"vpn"})


def test_the_next_run_takes_back_what_the_release_read_from_hidden_places(ingested):
    canteen = str(ingested.root / "files/staff/canteen.md")
    with ingested.open() as rag:
        assert "closes for good" in rag.text(canteen, READERS["staff"]).text
        assert {"r1", "r2"} <= ids(rag, "staff")
        ingested.ingest_files(rag, exclude=["staff/dispute.txt"])
        ingested.ingest_tables(rag)
        assert rag.text(canteen, READERS["staff"]).text == "The canteen opens at noon."
        assert {"r1", "r2"} & ids(rag, "staff") == {"r1"}
