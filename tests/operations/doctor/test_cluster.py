import socket

import pytest

from rag_opensearch.settings import IndexSettings
from rag_opensearch.store import failures
from rag_opensearch.store.layout import META_KEY
from tests.support.doctor import Patient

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
