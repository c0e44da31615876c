"""The local node, run for real."""

import os
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from rag_opensearch import local
from rag_opensearch.errors import InputError, LocalNodeError
from rag_opensearch.local import LocalNode
from rag_opensearch.local.launch import NodeProcess, Password, find_process
from rag_opensearch.local.node import read_health
from rag_opensearch.store import pipelines
from rag_opensearch.store.cluster import Cluster
from tests.support.local_node import START, printed, python

ROOT = os.geteuid() == 0


def test_two_starts_at_once_give_one_node_that_outlives_both(raced):
    node, (first, second) = raced
    status = node.status()
    assert status.running
    assert first["pid"] == second["pid"] == status.pid
    assert first["url"] == second["url"] == status.url
    assert not (node.folder / "node.previous.log").exists()


def test_the_node_is_detached_from_the_terminal(node):
    pid = node.status().pid
    assert os.getsid(pid) == pid
    assert psutil.Process(pid).terminal() is None


def test_a_taken_port_is_left_to_its_holder(node, stranger_port):
    assert not node.status().url.endswith(f":{stranger_port}")


def test_another_cluster_on_the_port_is_not_taken_for_the_node(stranger_port):
    assert read_health(NodeProcess(psutil.Process(), stranger_port, "another"), Password("a"))
    assert read_health(NodeProcess(psutil.Process(), stranger_port, "ours"), Password("a")) is None


def test_the_node_listens_on_loopback_only(node):
    with closing(Cluster(node.status().url)) as cluster:
        (info,) = cluster.client.nodes.info()["nodes"].values()
    addresses = info["http"]["bound_address"] + info["transport"]["bound_address"]
    assert {address.rpartition(":")[0] for address in addresses} == {"127.0.0.1"}


def test_the_node_is_unprivileged_and_its_data_private(node):
    uid = psutil.Process(node.status().pid).uids().effective
    data = (node.folder / "data").stat()
    assert uid != 0
    assert (data.st_uid, data.st_mode & 0o777) == (uid, 0o700)


def test_only_the_installer_can_change_the_programs(installation, node):
    (home,) = node.folder.glob("home-*")
    for path in [*installation.prefix.rglob("*"), home, *home.rglob("*")]:
        info = path.lstat()
        assert info.st_uid == os.geteuid()
        assert path.is_symlink() or not info.st_mode & 0o022


def test_starting_a_running_node_loads_no_installer_and_takes_no_lock(node):
    again = printed(python(START, node.folder, 0))
    assert again["pid"] == node.status().pid
    assert not {"rattler", "filelock"} & set(again["modules"])


def test_a_start_that_was_interrupted_is_adopted(node):
    pid = node.status().pid
    (node.folder / "recovered").unlink()
    assert node.start().pid == pid


def test_disk_limits_are_sizes_not_percentages(node):
    with closing(Cluster(node.status().url)) as cluster:
        settings = cluster.client.cluster.get_settings(include_defaults=True, flat_settings=True)
    assert settings["defaults"]["cluster.routing.allocation.disk.watermark.flood_stage"] == "100mb"


def test_stop_touches_neither_another_node_nor_a_process_that_names_the_folder(node, folder):
    arguments = psutil.Process(node.status().pid).cmdline()[1:]
    lookalike = [argument.replace(str(node.folder), str(folder)) for argument in arguments]
    with python("input()", *lookalike, stdin=subprocess.PIPE) as bystander:
        assert LocalNode(folder).stop() is False
        assert bystander.poll() is None
        bystander.communicate("\n")
    assert node.status().running


def test_vectors_and_the_pipeline_survive_a_crash_and_work_at_once_at_the_same_url(node, stranger):
    before = node.status()
    vector = {"type": "knn_vector", "dimension": 2, "method": {"name": "hnsw", "engine": "lucene"}}
    index = {"settings": {"index.knn": True}, "mappings": {"properties": {"v": vector}}}
    with closing(Cluster(before.url)) as cluster:
        cluster.client.indices.create(index="kept", body=index)
        cluster.client.index(index="kept", id="near", body={"v": [1, 0], "body": "Near."})
        cluster.client.index(index="kept", id="far", body={"v": [-1, 0]})
        pipelines.install(cluster, "kept", fields=["body"])
        crashing = find_process(node.folder)
        crashing.process.kill()
        while crashing.alive:
            time.sleep(0.01)

        stranger.calls.clear()
        after = node.start()
        query = {"size": 1, "query": {"knn": {"v": {"vector": [1, 0.1], "k": 1}}}}
        query["ext"] = {"rag": {"question": "What is near?"}}
        reply = cluster.client.search(index="kept", body=query, params={"search_pipeline": "kept"})
    assert [hit["_id"] for hit in reply["hits"]["hits"]] == ["near"]
    assert stranger.calls[-1][1] == f"Bearer {node.plugin_link().secret}"
    assert after.url == before.url
    assert after.pid != before.pid


def test_an_ordinary_user_runs_the_node_in_their_cache_without_sharing_secrets(
    installation, folder
):
    # Under root, the child imports first: the interpreter may lie where only root can read.
    script = """
import encodings.idna, json, os, filelock, platformdirs, psutil
from rag_opensearch import local
if os.geteuid() == 0:
    os.setgroups([]); os.setgid(54321); os.setuid(54321)
try:
    status = local.start()
    process = psutil.Process(status.pid)
    seen = {"folder": str(status.folder), "environment": process.environ()}
    seen["own"] = process.uids().real == os.getuid() != 0
finally:
    stopped = local.stop()
print(json.dumps(seen | {"stops": [stopped, local.stop()], "running": local.status().running}))
"""
    (folder / "local").mkdir()
    (folder / "local" / installation.prefix.name).symlink_to(installation.prefix)
    if ROOT:
        os.chown(folder / "local", 54321, 54321)
    environment = os.environ | {"RAG_OPENSEARCH_CACHE": str(folder), "A_SECRET": "hunter2"}
    seen = printed(python(script, env=environment, cwd=folder))
    assert seen["own"]
    assert seen["folder"] == str(folder / "local" / "node")
    assert "hunter2" not in str(seen["environment"])
    assert (seen["stops"], seen["running"]) == ([True, False], False)
    assert "] closed" in (folder / "local" / "node" / "node.log").read_text()


def test_a_failed_start_names_its_cause_and_the_log(installation, folder, monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_HEAP", "1m")
    node = LocalNode(folder)
    with pytest.raises(LocalNodeError, match="Too small maximum heap") as raised:
        node.start()
    assert str(node.log) in str(raised.value)
    assert not node.status().running


def test_a_heap_size_that_is_no_size_is_refused(installation, folder, monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_HEAP", "lots")
    with pytest.raises(LocalNodeError, match="RAG_OPENSEARCH_HEAP"):
        LocalNode(folder).start()


def test_a_folder_refuses_another_version_than_its_data_has(node, folder):
    pid = node.status().pid
    older = LocalNode(node.folder, version="2.19.1")
    with pytest.raises(LocalNodeError, match=r"data of OpenSearch 3\.5\.0, not 2\.19\.1"):
        older.start()
    assert (older.status().version, older.status().pid) == ("3.5.0", pid)

    (folder / "data").mkdir()
    (folder / "version").write_text("2.19.1")
    with pytest.raises(LocalNodeError, match=r"data of OpenSearch 2\.19\.1, not 3\.5\.0"):
        LocalNode(folder).start()


def test_an_unknown_version_is_refused(folder):
    with pytest.raises(InputError, match=r"3\.5\.0, 2\.19\.1"):
        LocalNode(folder, version="3.5")


def test_a_file_in_place_of_the_folder_is_a_clear_error(folder):
    (folder / "taken").touch()
    with pytest.raises(LocalNodeError, match="RAG_OPENSEARCH_CACHE"):
        LocalNode(folder / "taken").start()


def test_status_and_stop_create_nothing(folder, monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_CACHE", str(folder))
    status = local.status()
    assert (status.running, status.url, status.pid, status.version) == (False, None, None, "3.5.0")
    assert local.stop() is False
    assert not list(folder.iterdir())


def test_windows_is_told_what_to_use_instead(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(LocalNodeError, match="WSL"):
            local.start()
