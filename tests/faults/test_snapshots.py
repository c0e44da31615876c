"""The procedures of docs/operations.md, with a shared file system repository."""

import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from benchmarks.faults.contents import losses, orphans, read_contents
from benchmarks.faults.jobs import scratch_job
from benchmarks.faults.traffic import ASKER, GRANTED, REVOKED
from rag_opensearch import Document
from rag_opensearch.store import Cluster

SIZE = 5
BLOCK = "index.blocks.write"
SECRETS = [Document(id=f"s{n}", text=f"the code is {n}", acl=GRANTED) for n in range(2)]


class Repository:
    def __init__(self, cluster, folder):
        self.cluster, self._client = cluster, cluster.client
        body = {"type": "fs", "settings": {"location": str(folder)}}
        # Verifying would wait for a node that another test has just killed.
        self._client.snapshot.create_repository(repository="backups", body=body, verify=False)

    def take(self, indices):
        name = uuid.uuid4().hex
        self._client.indices.add_block(index=indices, block="write")
        body = {"indices": indices, "include_global_state": False}
        reply = self._client.snapshot.create(
            repository="backups", snapshot=name, body=body, wait_for_completion=True
        )
        assert reply["snapshot"]["state"] == "SUCCESS"
        self._client.indices.put_settings(index=indices, body={BLOCK: None})
        return name

    def restore(self, name, indices):
        body = {"indices": indices, "ignore_index_settings": [BLOCK]}
        reply = self._client.snapshot.restore(
            repository="backups", snapshot=name, body=body, wait_for_completion=True
        )
        assert reply["snapshot"]["shards"]["failed"] == 0

    def replace(self, name, indices):
        self._client.indices.delete(index=indices)
        self.restore(name, indices)


@pytest.fixture
def backups(nodes, survivor):
    with closing(Cluster(survivor)) as cluster:
        yield Repository(cluster, nodes.repository)


def found(rag):
    return rag.search("the code", ASKER, retrieval="dense")


def ids(rag):
    return {hit.doc_id for hit in found(rag)}


def test_a_dropped_index_is_restored_as_it_was_with_the_acls_of_that_time(survivor, backups):
    with scratch_job(survivor, "ingest", SIZE) as job, job.open(survivor) as rag:
        job.prepare(survivor, SECRETS)
        before, snapshot = found(rag), backups.take(f"{job.name}~*")
        rag.set_acl("s0", REVOKED)

        backups.replace(snapshot, f"{job.name}~passages~*")
        assert ids(rag) == {"s1"}

        assert rag.drop()
        backups.restore(snapshot, f"{job.name}~*")
        assert found(rag) == before
        assert len(before) == 2
        rag.set_acl("s0", REVOKED)
        assert ids(rag) == {"s1"}


def test_a_restored_attached_index_obeys_its_source_before_any_sync(survivor, backups):
    with scratch_job(survivor, "sync", SIZE) as job, job.open(survivor) as rag:
        job.prepare(survivor, SECRETS)
        before, snapshot = found(rag), backups.take(f"{job.name}~*")
        assert rag.drop()
        job.write_source(backups.cluster, [replace(SECRETS[0], acl=REVOKED)])

        backups.restore(snapshot, f"{job.name}~*")
        assert len(before) == 2
        assert found(rag) == [hit for hit in before if hit.doc_id == "s1"]
        rag.sync()
        expected = job.expected | {"s0": replace(SECRETS[0], acl=REVOKED), "s1": SECRETS[1]}
        assert losses(read_contents(survivor, job.name), expected) == []


@pytest.mark.parametrize(("kind", "older"), [("ingest", "records"), ("sync", "passages")])
def test_indices_of_different_moments_are_healed(survivor, backups, kind, older):
    with scratch_job(survivor, kind, SIZE) as job, job.open(survivor) as rag:
        job.prepare(survivor)
        snapshot = backups.take(f"{job.name}~{older}~*")
        for call in job.calls(rag):
            call()
        backups.replace(snapshot, f"{job.name}~{older}~*")
        assert losses(read_contents(survivor, job.name), job.expected)

        if job.attached:
            rag.sync(full=True)
        else:
            rag.ingest(job.expected.values())
        contents = read_contents(survivor, job.name)
        assert (losses(contents, job.expected), orphans(contents)) == ([], 0)
