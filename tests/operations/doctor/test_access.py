"""Privileges refused one at a time, by a proxy. `secured/` has the real security plugin."""

import pytest

from tests.support.doctor import Patient
from tests.support.security_proxy import guard
from tests.support.tls_proxy import serving

READER = ("indices:data/read/*", "indices:admin/mappings/get")


def doctor_as(patient, fix=False, **role):
    with serving(guard(patient.url, **role)) as url:
        return Patient(url, patient.name).doctor(fix=fix)


def test_a_reader_learns_what_it_may_not_do_and_what_was_not_checked(healthy):
    report = doctor_as(healthy, allowed=READER)
    assert report.healthy
    privileges = report.text("privileges")
    assert "ok: This account may: read." in privileges
    assert (
        "may not write: it was refused indices:admin/refresh, indices:data/write/bulk" in privileges
    )
    assert "may not operate" in privileges
    assert "cluster:monitor/nodes/info" in report["versions"].found
    assert {each.check for each in report.findings if each.level == "not_checked"} == {
        *("versions", "plugins", "shards", "blocks", "settings", "memory"),
        *("missing_passages", "deny_entries", "orphans", "acl_copies"),
    }


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("indices:data/read/msearch", "error: This account may not read"),
        ("indices:data/write/update", "warning: This account may not write"),
        ("indices:admin/aliases", "warning: This account may not operate"),
    ],
)
def test_the_one_missing_privilege_is_named(healthy, action, expected):
    report = doctor_as(healthy, refused=[action])
    assert f"{expected}: it was refused {action}." in report.text("privileges")
    assert list(report.faults) == ["privileges"]


def test_a_refused_repair_is_an_error_and_is_not_called_fixed(patient):
    patient.lose_record("a")
    report = doctor_as(patient, fix=True, refused=["indices:data/write/delete"])
    assert "error: The repair failed." in report.text("orphans")
    assert not any(each.fixed for each in report.findings)
    assert not report.healthy
