import uuid

import pytest

from rag_opensearch.operations import doctor
from rag_opensearch.operations.doctor import findings, passages
from tests.support.doctor import Patient
from tests.support.tls_proxy import Handler


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(findings, "SAMPLE_SIZE", 5)
    monkeypatch.setattr(Handler, "disable_nagle_algorithm", True)
    monkeypatch.setattr(passages, "PAUSE", 0)
    monkeypatch.setattr(passages, "MOMENT", 0)


@pytest.fixture
def fewer_checks(monkeypatch):
    """Without those that take the most requests, for tests that are about others."""
    slow = ("privileges", "settings", "recall")
    checks = [check for check in doctor.CHECKS if check.run.__name__ not in slow]
    monkeypatch.setattr(doctor, "CHECKS", checks)


@pytest.fixture
def blank(opensearch_url, index_name):
    return Patient(opensearch_url, index_name)


@pytest.fixture
def patient(blank):
    return blank.fill()


@pytest.fixture(scope="package")
def well(opensearch_url):
    patient = Patient(opensearch_url, f"test-{uuid.uuid4().hex[:12]}").fill()
    yield patient
    patient.store.drop()


@pytest.fixture
def healthy(well):
    """A client of an index that tests share, and do not change."""
    return Patient(well.url, well.name)
