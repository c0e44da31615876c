"""The cluster's checks. A proxy refuses privileges; `secured/` has the real security plugin."""

import socket

import pytest

from rag_opensearch.settings import IndexSettings
from rag_opensearch.store import failures
from rag_opensearch.store.layout import META_KEY
from tests.support.doctor import Patient
from tests.support.security_proxy import guard
from tests.support.tls_proxy import serving

KNN, OURS = {"name": "opensearch-knn"}, {"name": "rag-opensearch"}


def test_a_healthy_index_passes_every_check_unchanged_and_unquoted(healthy):
    before, heard = healthy.state(), []
    report = healthy.doctor(fix=True, progress=heard.append)
    assert report.healthy
    assert report.faults == {}
    assert healthy.state() == before
    assert "9 passages" in report["orphans"].found
    assert "Compared 9 passages with their records" in heard
    assert "apple" not in str([report.findings, heard])


def test_an_unreachable_cluster_is_an_error_and_nothing_passes_for_ok(healthy, monkeypatch):
    monkeypatch.setattr(failures, "FIRST_PAUSE", 0)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        report = Patient(f"http://127.0.0.1:{unheard.getsockname()[1]}", "any").doctor()
    assert not report.healthy
    assert "cannot reach" in report["connection"].remedy
    assert {each.level for each in report.findings[1:]} == {"not_checked"}
    assert [each.check for each in report.findings] == [
        each.check for each in healthy.doctor().findings
    ]


def test_without_the_index_the_cluster_is_still_checked_and_nothing_is_created(blank):
    report = blank.doctor(fix=True)
    assert report["index"].level == "error"
    assert [f.check for f in report.findings if f.level == "ok"] == [
        "connection",
        "versions",
        "plugins",
    ]
    assert blank.indices() == []


@pytest.mark.usefixtures("fewer_checks")
def test_a_check_that_breaks_off_fails_the_run_and_hides_no_other(healthy):
    healthy.rewrite_replies("/_nodes/stats", lambda reply: reply["_nodes"].update(failed=1))
    report = healthy.doctor()
    assert report.faults == {"memory": "not_checked", "doctor": "error"}


@pytest.mark.parametrize(
    ("second", "check", "expected"),
    [
        ({"version": "2.9.0"}, "versions", "error: OpenSearch 2.9.0 and"),
        ({"version": "3.10.0"}, "versions", "warning: OpenSearch 3.10.0 and"),
        ({"plugins": []}, "plugins", "error: k-NN is missing from second."),
        ({"plugins": [KNN, OURS]}, "plugins", "error: The rag-opensearch plugin is on some"),
    ],
)
def test_a_node_that_differs_is_found(blank, second, check, expected):
    def add_node(reply):
        first = next(iter(reply["nodes"].values())) | {"version": "3.5.0", "plugins": [KNN]}
        reply["nodes"] = {"1": first, "2": first | second | {"name": "second"}}

    blank.rewrite_replies("/_nodes/plugins", add_node)
    assert blank.doctor().text(check).startswith(expected)


@pytest.mark.usefixtures("fewer_checks")
def test_vectors_that_do_not_fit_outside_the_heap_are_a_warning(healthy):
    def shrink(reply):
        for node in reply["nodes"].values():
            limit = node["jvm"]["mem"]["heap_max_in_bytes"] + 1000
            node["os"]["cgroup"] = {"memory": {"limit_in_bytes": str(limit)}}

    healthy.rewrite_replies("/_nodes/stats", shrink)
    assert healthy.doctor().faults == {"memory": "warning"}


@pytest.mark.usefixtures("fewer_checks")
def test_faiss_is_held_to_the_circuit_breaker(patient):
    # The local node has no faiss, so only `_meta` names it.
    meta = patient.layout.meta | {"settings": vars(IndexSettings(engine="faiss"))}
    patient.client.indices.put_mapping(index=patient.name, body={"_meta": {META_KEY: meta}})

    def memory_with(**settings):
        flat = {f"knn.{key}": value for key, value in settings.items()}
        patient.rewrite_replies("/_cluster/settings", lambda reply: reply["transient"].update(flat))
        return patient.doctor().text("memory")

    assert memory_with().startswith("ok: ")
    assert memory_with(**{"memory.circuit_breaker.limit": "1kb"}).startswith("error: The vectors")
    assert "has tripped" in memory_with(**{"circuit_breaker.triggered": "true"})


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
