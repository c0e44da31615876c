"""Broken aliases, mappings, settings and sources are each named."""

import pytest

from rag_opensearch.operations.sync import Sync
from rag_opensearch.settings import Chunking, SourceFields
from rag_opensearch.store.index_versions import amend_meta, create_replacement
from rag_opensearch.store.layout import META_KEY
from tests.support.doctor import DOCUMENTS, Patient, is_commit
from tests.support.security_proxy import guard
from tests.support.tls_proxy import serving


def test_changed_mappings_and_settings_are_each_named(blank):
    def spoil(kind, body):
        mapping, settings = body["mappings"], body["settings"]
        mapping["properties"]["acl"]["properties"]["allow"] = {"type": "text"}
        settings["index.translog.durability"] = "async"
        if kind == "passages":
            mapping["dynamic"] = True
            mapping["properties"]["stranger"] = {"type": "long"}
            del mapping["properties"]["metadata_terms"]
            mapping["properties"]["vector"]["method"]["space_type"] = "l2"
            settings["index.knn.derived_source.enabled"] = True
            settings["index.replication.type"] = "SEGMENT"
            settings["index.max_result_window"] = 1500

    amend_meta(blank.cluster, blank.create_altered(spoil).layout, settings={"language": "dutch"})
    report = blank.doctor()
    mappings, settings = report.text("mappings"), report.text("settings")
    for index in (blank.layout.index, blank.records):
        assert f"error: In {index}, `acl.allow` is mapped as" in mappings
    for words in ("lacks metadata_terms", "space is l2", "not ours: stranger", "can grow"):
        assert words in mappings
    for words in ("derived_source", "segment replication", "stems.language", "translog", "1500"):
        assert words in settings
    assert not report.healthy


@pytest.mark.usefixtures("fewer_checks")
def test_fix_copies_no_acl_where_that_would_erase_the_vector(blank):
    def exclude(kind, body):
        if kind == "passages":
            body["mappings"]["_source"] = {"excludes": ["vector"]}

    blank.create_altered(exclude).ingest(*DOCUMENTS)
    blank.edit("a", "ctx._source.acl_version = 0")
    before = blank.state()
    report = blank.doctor(fix=True)
    assert "erases" in report["mappings"].found
    assert "The vector is missing from 1 passage." in report.text("vectors")
    assert "not safe to repair" in report.text("acl_copies")
    assert blank.state() == before


def test_an_index_of_the_first_release_is_healthy(blank):
    def age(_kind, body):
        for field in ("total", "gap", "old_cuts", "origin"):
            body["mappings"]["properties"].pop(field, None)

    blank.create_altered(age)
    amend_meta(blank.cluster, blank.layout, format=1)
    blank.ingest(*DOCUMENTS)
    assert "total" in blank.layout.unmapped
    assert blank.doctor().faults == {}


def test_a_write_block_is_an_error_that_fix_does_not_lift(patient):
    block = {"index.blocks.write": True}
    patient.client.indices.put_settings(index=patient.records, body=block)
    report = patient.doctor(fix=True)
    assert f"error: {patient.records} is blocked: index write" in report.text("blocks")
    assert report.faults == {"blocks": "error", "privileges": "not_checked"}


@pytest.mark.usefixtures("fewer_checks")
def test_fix_restores_write_aliases(patient):
    layout = patient.layout
    patient.client.indices.delete_alias(index=f"{patient.name}~*", name="*~alias")
    report = patient.doctor()
    assert [each.level for each in report.all("aliases")] == ["error", "error"]
    assert report["orphans"].level == "not_checked"
    assert patient.doctor(fix=True).faults == {"aliases": "fixed"}
    assert patient.client.indices.exists_alias(name=layout.records)


def test_a_name_that_cannot_serve_says_why(patient):
    layout, client = patient.layout, patient.client.indices
    other = create_replacement(
        patient.cluster, layout, layout.encoder, layout.chunking, layout.settings
    )
    client.put_alias(index=other.index, name=patient.name)
    assert "points at 2 indices" in patient.doctor().text("index")
    client.delete(index=other.index)
    client.put_mapping(index=layout.index, body={"_meta": {META_KEY: layout.meta | {"format": 9}}})
    assert "has format 9" in patient.doctor().text("index")
    client.delete_alias(index=layout.index, name=patient.name)
    assert f"is missing, but {layout.index} is there" in patient.doctor().text("index")


@pytest.mark.parametrize("primary", [False, True])
@pytest.mark.usefixtures("fewer_checks")
def test_an_unassigned_shard_is_found(patient, primary):
    records, client = patient.records, patient.client.indices
    if primary:
        alias = patient.layout.records
        client.delete(index=records)
        nowhere = {"index.routing.allocation.require._name": "nowhere"}
        body = {"settings": nowhere, "aliases": {alias: {}}}
        client.create(index=records, body=body, wait_for_active_shards=0)
    else:
        client.put_settings(
            index=records, body={"auto_expand_replicas": False, "number_of_replicas": 9}
        )
    report = patient.doctor(fix=True)
    assert report["shards"].level == ("error" if primary else "warning")
    assert report["orphans"].level == ("not_checked" if primary else "ok")
    assert len(patient.stored()) == 9


ROW = {"body": "leave apple", "groups": ["hr"], "barred": ["guests"]}


class Attached(Patient):
    @property
    def source(self):
        return f"{self.name}-source"

    def put(self, doc_id, body):
        self.client.index(index=self.source, id=doc_id, body=body, refresh=True)

    def sync(self, **options):
        return Sync(self.store, self.embedder).once(**options)


@pytest.fixture
def attached(opensearch_url, index_name):
    patient = Attached(opensearch_url, index_name)
    patient.put("a", ROW)
    patient.put("b", ROW)
    fields = SourceFields(patient.source, text="body", allow_groups="groups", deny_groups="barred")
    patient.store.create(patient.encoder.identity, Chunking(), source=fields)
    patient.sync()
    return patient


def test_an_attached_index_is_healthy_until_it_lags_or_hides_documents(attached):
    before = attached.state()
    report = attached.doctor(fix=True)
    assert report.faults == {}
    assert "read, sync, operate" in report["privileges"].found
    assert attached.state() == before

    attached.put("hidden", {"body": "leave birch"})
    assert "warning: The index is 1 document behind" in attached.doctor().text("lag")
    attached.sync()
    text = attached.doctor().text("lag")
    assert "ok: The index is 0 documents behind" in text
    assert "1 without permissions, 0 without text, 0 refused ('hidden')" in text
    assert "birch" not in text


@pytest.mark.usefixtures("fewer_checks")
def test_a_source_that_is_gone_or_lost_a_field_is_an_error(attached):
    with serving(guard(attached.url, refused=["indices:admin/get"])) as url:
        assert "indices:admin/get" in Patient(url, attached.name).doctor()["source"].remedy
    attached.client.indices.delete(index=attached.source)
    report = attached.doctor(fix=True)
    assert "does not exist" in report["source"].remedy
    assert (report["source"].level, report["lag"].level) == ("error", "not_checked")
    assert len(attached.stored()) == 2

    attached.put("a", {"body": "leave", "groups": ["hr"], "denied": ["guests"]})
    assert f"error: '{attached.source}' has no field 'barred'" in attached.doctor().text("source")


@pytest.mark.usefixtures("fewer_checks")
def test_a_sync_that_fix_fences_stores_its_document_all_the_same(attached):
    attached.put("a", ROW | {"body": "leave cedar"})
    attached.lose_passage("b")
    doctor, reports = Patient(attached.url, attached.name), []
    attached.before(is_commit, lambda: reports.append(doctor.doctor(fix=True)))
    attached.sync()
    assert reports[0]["orphans"].fixed
    assert "sync --full" in reports[0]["missing_passages"].remedy
    attached.sync(full=True)
    assert attached.hits() == [("a", "leave cedar"), ("b", "leave apple")]
    assert attached.doctor().faults == {}
