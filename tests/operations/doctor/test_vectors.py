import numpy as np
import pytest

from rag_opensearch.acl import Acl
from rag_opensearch.operations.doctor import passages
from rag_opensearch.settings import Chunking, IndexSettings
from rag_opensearch.store import search
from tests.support.doctor import DOCUMENTS, Patient
from tests.support.store import HR, HashEncoder, doc


class Drifting(HashEncoder):
    """Has the index's fingerprint, but other vectors."""

    def __init__(self, change):
        super().__init__()
        self.change = change

    def vector(self, text):
        return self.change(super().vector(text))


@pytest.mark.usefixtures("fewer_checks")
def test_another_encoder_is_named_beside_the_indexs(healthy):
    report = Patient(healthy.url, healthy.name, HashEncoder("other")).doctor()
    assert report.faults == {"encoder": "error", "vectors": "not_checked"}
    assert "'hash'" in report["encoder"].remedy
    assert "'other'" in report["encoder"].remedy


@pytest.mark.usefixtures("fewer_checks")
def test_stored_vectors_may_drift_as_int8_does_and_no_further(healthy):
    def faults(change):
        return Patient(healthy.url, healthy.name, Drifting(change)).doctor().faults

    assert faults(lambda vector: vector + 0.015) == {}
    assert faults(lambda vector: vector[::-1]) == {"vectors": "error"}
    assert faults(lambda vector: 2 * vector) == {"vectors": "error"}


def test_a_quantised_index_of_several_shards_is_healthy(blank, monkeypatch):
    monkeypatch.setattr(passages, "MOST_SCORED", 0)
    settings = IndexSettings(shards=2, replicas=0, quantisation="scalar")
    blank.store.create(blank.encoder.identity, Chunking(), settings)
    blank.ingest(*DOCUMENTS, doc("same", "\n".join(["leave alike"] * 30)))
    assert blank.doctor().faults == {}


def test_recall_counts_only_other_passages_that_the_reader_may_see(blank):
    acl = Acl(allow=["group:hr", "user:u"], deny=["user:u"], tenant="acme")
    blank.create().ingest(doc("a", "= 1\n= 2\n= 3", acl), doc("hidden", "= 4", Acl()))
    # Each of three searches has the reader's three passages to find, less the query's own.
    assert blank.doctor()["recall"].found.endswith(
        ("6 of 6, in 3 searches.", "7 of 7, in 3 searches.")
    )


def test_a_poor_graph_shows_in_the_recall(blank, monkeypatch):
    def thin(kind, body):
        if kind == "passages":
            parameters = {"m": 2, "ef_construction": 2}
            body["mappings"]["properties"]["vector"]["method"]["parameters"] = parameters

    # The usual beam would take in most of so small an index.
    monkeypatch.setattr(search, "MIN_EF_SEARCH", 1)
    rows = np.random.default_rng(0).normal(size=(600, 16)).round(2)
    text = "\n".join(f"= {' '.join(map(str, row))}" for row in rows)
    blank.create_altered(thin).ingest(doc("many", text, HR))
    report = blank.doctor()
    assert report.faults == {"mappings": "warning", "recall": "warning"}
    assert "of 50, in 5 searches" in report["recall"].found
