"""Under segment replication, a replica's searches lag behind the writes that it acknowledged."""

from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from benchmarks.faults.contents import losses, orphans, read_contents
from benchmarks.faults.jobs import OTHER_CHUNKING, scratch_job
from benchmarks.faults.traffic import ASKER, GRANTED, REVOKED
from rag_opensearch import Document
from rag_opensearch.store import Cluster
from rag_opensearch.store.failures import attempts

SIZE = 10
OLD = {f"s{n}": Document(f"s{n}", f"the code is {n}", acl=GRANTED) for n in range(6)}
NEW = {f"t{n}": Document(f"t{n}", f"the new code is {n}", acl=GRANTED) for n in range(6)}
LAG = {
    "indices.replication.max_bytes_per_sec": "1b",
    # The copies of a shard then take turns.
    "cluster.routing.use_adaptive_replica_selection": False,
}


@pytest.fixture
def cluster(survivor):
    """Its new indices copy segments to their replicas."""
    settings = {"index.replication.type": "SEGMENT"}
    template = {"index_patterns": ["faults-*"], "template": {"settings": settings}}
    with closing(Cluster(survivor)) as cluster:
        cluster.client.indices.put_index_template(name="segments", body=template)
        yield cluster
        cluster.client.indices.delete_index_template(name="segments")


def lags(client, indices):
    def versions(copy):
        body = {"size": 1000, "_source": False, "version": True}
        hits = client.search(index=indices, body=body, preference=copy)["hits"]["hits"]
        return {(hit["_index"], hit["_id"], hit["_version"]) for hit in hits}

    client.indices.refresh(index=indices)
    return versions("_replica") != versions("_primary")


@contextmanager
def lagging(url, cluster, kind, promotes=False):
    """A prepared job, whose replicas get no further segment."""
    client = cluster.client
    with scratch_job(url, kind, SIZE, shards=2, replicas=1) as job, job.open(url) as rag:
        job.prepare(url, OLD.values())
        prepared = ",".join(client.indices.get_alias(index=f"{job.name}*"))
        client.cluster.health(index=prepared, wait_for_status="green")
        assert any(not lags(client, prepared) for _ in attempts())
        client.cluster.put_settings(body={"transient": LAG})
        try:
            yield job, rag
            assert promotes or lags(client, prepared)
        finally:
            client.cluster.put_settings(body={"transient": dict.fromkeys(LAG)})


def audit(url, job, expected):
    contents = read_contents(url, job.name)
    return losses(contents, expected), orphans(contents)


def found(rag):
    """What any copy gives the reader."""
    searches = (rag.search("the code", ASKER, k=20, retrieval="bm25") for _ in range(4))
    return {hit.text for hits in searches for hit in hits}


def test_writes_a_reindex_and_doctor_go_by_the_primaries(survivor, cluster):
    with lagging(survivor, cluster, "ingest") as (job, rag):
        expected = job.expected | OLD | NEW
        rag.ingest(expected.values())
        assert rag.ingest(expected.values()).unchanged == len(expected)
        for doc_id in ("t0", "t1"):
            rag.delete(expected.pop(doc_id).id)
        assert audit(survivor, job, expected) == ([], 0)
        findings = rag.doctor().findings
        assert {each.check for each in findings if each.level == "ok"} >= {
            "orphans",
            "acl_copies",
            "missing_passages",
        }

        report = rag.reindex(chunking=OTHER_CHUNKING, force=True)
        assert (report.copied.documents, report.copied.missing) == (len(expected), 0)
        assert audit(survivor, job, expected) == ([], 0)


def test_a_prune_finds_the_files_that_only_the_primaries_list(survivor, cluster, tmp_path):
    with lagging(survivor, cluster, "ingest") as (_, rag):
        paths = [tmp_path / f"{doc_id}.txt" for doc_id in NEW]
        for path in paths:
            path.write_text(NEW[path.stem].text)
        rag.ingest_files([tmp_path], GRANTED)
        for path in paths[1:]:
            path.unlink()
        assert rag.ingest_files([tmp_path], GRANTED, prune=True).removed == len(paths) - 1


def test_a_sync_takes_in_what_only_the_primaries_of_its_source_show(survivor, cluster):
    with lagging(survivor, cluster, "sync") as (job, rag):
        revoked = replace(OLD["s0"], acl=REVOKED)
        job.write_source(cluster, [revoked, *NEW.values()], deleted=["s1"])
        kept = {doc_id: OLD[doc_id] for doc_id in OLD.keys() - {"s0", "s1"}}
        assert found(rag) == {each.text for each in kept.values()}

        rag.sync()
        assert audit(survivor, job, job.expected | kept | NEW | {"s0": revoked}) == ([], 0)
        assert rag.lag().behind == 0


def test_a_reader_gets_nothing_from_a_replica_that_was_revoked_or_replaced(survivor, cluster):
    with lagging(survivor, cluster, "ingest") as (_, rag):
        rag.set_acl("s0", REVOKED)
        rag.delete("s1")
        rag.ingest([edited := replace(OLD["s2"], text="the code is another")])
        assert found(rag) - {edited.text} == {OLD[doc_id].text for doc_id in ("s3", "s4", "s5")}
        for _ in range(2):
            assert rag.status(ASKER).documents == 4
        for _ in range(2):
            assert rag.text("s2", ASKER).text == edited.text


def promote_before_search(rag, cluster, index, clause):
    """Fail the primaries of `index`, just before the first search of it that has this clause."""
    transport, client = rag.handle.store.cluster.client.transport, cluster.client
    perform = transport.perform_request

    def watching(method, url, **request):
        if index in url and url.endswith("/_search") and repr(clause) in repr(request["body"]):
            transport.perform_request = perform
            assert lags(client, index)
            shards = client.cat.shards(index=index, format="json", h="index,shard,node,prirep")
            primaries = [each for each in shards if each.pop("prirep") == "p"]
            commands = [{"cancel": each | {"allow_primary": True}} for each in primaries]
            client.cluster.reroute(body={"commands": commands}, metric="version")
        return perform(method, url, **request)

    transport.perform_request = watching
    return lambda: transport.perform_request is perform


def test_a_reindex_skips_nothing_that_a_promoted_replica_had_yet_to_show(survivor, cluster):
    with lagging(survivor, cluster, "ingest", promotes=True) as (job, rag):
        expected = job.expected | OLD | NEW
        rag.ingest(expected.values())
        records = rag.handle.store.require().records.removesuffix("~alias")
        promoted = promote_before_search(rag, cluster, records, "range")
        rag.reindex(chunking=OTHER_CHUNKING, force=True)
        assert promoted()
        assert audit(survivor, job, expected) == ([], 0)


@pytest.mark.parametrize("clause", ["histogram", "ids"])
def test_a_sync_skips_nothing_that_a_promoted_replica_had_yet_to_show(survivor, cluster, clause):
    with lagging(survivor, cluster, "sync", promotes=True) as (job, rag):
        job.write_source(cluster, NEW.values())
        promoted = promote_before_search(rag, cluster, job.source, clause)
        rag.sync()
        assert promoted()
        assert audit(survivor, job, job.expected | OLD | NEW) == ([], 0)
