import pytest

from rag_opensearch.operations.sync import Sync
from rag_opensearch.settings import Chunking, SourceFields
from tests.support.doctor import Patient, is_commit
from tests.support.security_proxy import guard
from tests.support.tls_proxy import serving

ROW = {"body": "leave apple", "groups": ["hr"], "barred": ["guests"]}


class Attached(Patient):
    @property
    def source(self):
        return f"{self.name}-source"

    def put(self, doc_id, body):
        self.client.index(index=self.source, id=doc_id, body=body, refresh=True)

    def sync(self, **options):
        return Sync(self.store, self.tools).once(**options)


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
