import pytest

from benchmarks.faults import pressure
from benchmarks.faults.kills import kill_and_rerun
from benchmarks.faults.node_loss import lose_a_node
from benchmarks.faults.swaps import swap_and_roll_back
from rag_opensearch.store import failures

SIZE = 10
# Its points lie early in each job.
KILL_SEED = 4


def test_the_loss_of_a_node_loses_no_write_leaks_nothing_and_shortens_no_result(nodes):
    outcome = lose_a_node(nodes, "manager and contact", SIZE, shards=2, seed=0)
    print(outcome)
    assert outcome.violations == []
    signs = ("retried after an unreachable node", "retried after a dropped connection")
    assert any(outcome.counts[sign] for sign in signs)
    assert outcome.counts["reads"]
    assert outcome.counts["writes"]


@pytest.mark.parametrize("kind", ["sync", "reindex"])
def test_a_killed_job_that_is_run_again_gives_the_index_of_an_undisturbed_one(opensearch_url, kind):
    outcome = kill_and_rerun(opensearch_url, kind, points=1, size=SIZE, seed=KILL_SEED)
    print(outcome)
    assert outcome.violations == []
    assert outcome.counts["left unfinished"] == 1


def test_no_request_fails_through_a_change_of_encoder_and_a_rollback(opensearch_url):
    outcome = swap_and_roll_back(opensearch_url, SIZE, rounds=1, linger=0)
    print(outcome)
    assert outcome.violations == []
    assert outcome.counts["switches"] == 2


def test_429s_are_waited_out(opensearch_url, monkeypatch):
    monkeypatch.setattr(failures, "FIRST_PAUSE", 0)
    outcome = pressure.too_many_requests(opensearch_url, "sync", SIZE, seed=0)
    print(outcome)
    assert outcome.violations == []
    assert outcome.counts["faults"] > outcome.counts["failed runs"]


def test_time_outs_are_reported_and_lose_nothing(opensearch_url):
    outcome = pressure.time_outs(opensearch_url, "ingest", SIZE, seed=0, timeout=1.5)
    print(outcome)
    assert outcome.violations == []
    assert outcome.counts["failed runs"] >= outcome.counts["faults"] >= 2


def test_a_disk_block_is_named_spares_reads_and_loses_nothing(survivor):
    outcome = pressure.disk_block(survivor, "reindex", SIZE, seed=0)
    print(outcome)
    assert outcome.violations == []
