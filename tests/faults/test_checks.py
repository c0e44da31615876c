"""The trials' checks notice what they are there to notice."""

from copy import deepcopy

import pytest

from benchmarks.faults.contents import differences, losses, orphans, read_contents
from benchmarks.faults.corpus import original
from benchmarks.faults.jobs import scratch_job
from benchmarks.faults.traffic import Traffic


@pytest.fixture(scope="module")
def sound(opensearch_url):
    with scratch_job(opensearch_url, "ingest", 5) as job:
        job.prepare(opensearch_url)
        return read_contents(opensearch_url, job.name)


@pytest.mark.parametrize(
    ("damage", "lost", "orphaned"),
    [
        (lambda contents, rows: rows.pop(), True, False),
        (lambda contents, rows: rows[0]["acl"].update(allow=["group:all"]), True, False),
        (lambda contents, rows: contents.records.pop("d0"), True, True),
        (lambda contents, rows: rows.append(rows[0] | {"write": "dead"}), False, True),
        (lambda contents, rows: rows[0]["vector"].reverse(), False, False),
        (lambda contents, rows: rows[0].update(stamp="stale"), False, False),
        (lambda contents, rows: contents.ledger.append(("entry", "d0")), False, False),
        (lambda contents, rows: contents.indices.append(contents.indices[0]), False, False),
    ],
)
def test_a_damaged_index_differs_from_a_sound_one(sound, damage, lost, orphaned):
    contents = deepcopy(sound)
    assert not differences(contents, sound)
    damage(contents, contents.passages["served"])
    assert differences(contents, sound)
    assert (bool(losses(contents, original(5))), bool(orphans(contents))) == (lost, orphaned)


def test_a_read_may_miss_a_write_only_until_that_is_acknowledged():
    traffic = Traffic()
    before = [(probe.id, probe.text) for probe in traffic.documents.values()]
    traffic.write("probe0", None, lambda *_: traffic.read(lambda: before))
    traffic.read(lambda: before[1:])
    assert traffic.violations == []
    for seen in (before, before[2:], [*before[1:], ("d0", "forbidden")]):
        traffic.read(lambda seen=seen: seen)
    assert traffic.violations == [
        "probe0 was leaked or stale",
        "probe1 was left out",
        "d0 was leaked or stale",
    ]
