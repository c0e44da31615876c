"""The plugin in the local node: its build, its secret, and when the node restarts for it."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import psutil
import pytest
from typer.testing import CliRunner

from rag_opensearch import local
from rag_opensearch.cli import app
from rag_opensearch.errors import InputError, LocalNodeError
from rag_opensearch.local import LocalNode, PluginLink
from rag_opensearch.local.folders import default_folders
from rag_opensearch.local.launch import transport_key
from rag_opensearch.local.plugin import current_zip
from rag_opensearch.store import diagnostics, pipelines
from tests.support.local_node import SECRET, START, hangs_up, printed, python


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """A copy of the plugin's sources, which builds use instead."""
    copy = tmp_path / "plugin"
    shutil.copytree(local.plugin.SOURCES, copy, ignore=shutil.ignore_patterns("target"))
    monkeypatch.setattr(local.plugin, "SOURCES", copy)
    return copy


def test_the_plugin_belongs_to_the_node_and_not_to_the_installation(cluster, installation):
    plugins = {row["component"] for row in cluster.client.cat.plugins(format="json")}
    assert plugins == {"opensearch-knn", "rag-opensearch", "rag-password"}
    shared = installation.opensearch_home / "plugins"
    assert [plugin.name for plugin in shared.iterdir()] == ["opensearch-knn"]


def test_the_secret_is_in_one_private_file_and_no_command_line(node):
    secret = node.plugin_link().secret
    files = [*node.folder.glob("*"), *node.folder.glob("config/*")]
    holding = [path for path in files if path.is_file() and secret.encode() in path.read_bytes()]
    assert [path.name for path in holding] == ["plugin-link.json"]
    for private in (*holding, node.folder / "config" / "opensearch.keystore"):
        assert private.stat().st_mode & 0o777 == 0o600
    assert secret not in " ".join(psutil.Process(node.status().pid).cmdline())
    assert secret not in repr(node.plugin_link())


def test_starting_with_the_same_link_takes_no_lock(node):
    link = node.plugin_link()
    again = printed(python(START, node.folder, 0, link.url, link.secret))
    assert again["pid"] == node.status().pid
    assert "filelock" not in again["modules"]


def test_a_build_that_fails_is_not_cached_and_leaves_the_node_running(node, sources):
    pid, link = node.status().pid, node.plugin_link()
    (sources / "pom.xml").write_text("<project>")
    assert node.start().pid == pid
    with pytest.raises(LocalNodeError, match=r"Could not build the plugin.*POM.*build\.log"):
        node.start(plugin=link)
    assert not current_zip("3.5.0").parent.exists()
    assert (node.status().pid, node.plugin_link()) == (pid, link)


def test_a_new_link_restarts_the_node_which_then_calls_with_it(node, cluster, stranger):
    before = node.status()
    link = PluginLink(f"{node.plugin_link().url}/moved", SECRET.upper())
    pipelines.install(cluster, "relinked", fields=["body"])
    cluster.client.index(index="notes", body={"body": "Leave lasts 20 weeks."}, refresh=True)

    settings = {"node.attr.colour": "red", "discovery.type": "zen", "discovery.seed_hosts": []}
    after = node.start(plugin=link, settings=settings)
    assert (after.url, node.plugin_link()) == (before.url, link)
    assert after.pid != before.pid
    assert node.start(plugin=link, settings=settings).pid == node.start().pid == after.pid

    body = {"ext": {"rag": {"question": "How long is leave?"}}}
    cluster.client.search(index="notes", body=body, params={"search_pipeline": "relinked"})
    assert stranger.calls[-1] == ("/moved/v1/plugin/answer", f"Bearer {link.secret}")
    (info,) = cluster.client.nodes.info()["nodes"].values()
    assert info["attributes"]["colour"] == "red"
    # As it could now join a cluster, its transport port takes this user's key, and no other.
    key = bytes.fromhex(transport_key(default_folders()[1]))
    assert [hangs_up(cluster, each) for each in (key, key[::-1], b"")] == [False, True, True]


def test_a_link_is_forgotten_if_the_node_does_not_start_with_it(node, folder, monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_HEAP", "1m")
    failing = LocalNode(folder)
    with pytest.raises(LocalNodeError, match="ended while starting"):
        failing.start(plugin=node.plugin_link())
    assert failing.plugin_link() is None


def test_a_damaged_link_is_named(tmp_path):
    (tmp_path / "plugin-link.json").write_text('{"secret": "hunter2"')
    with pytest.raises(LocalNodeError, match=r"plugin-link\.json is damaged"):
        LocalNode(tmp_path).plugin_link()


def test_builds_are_told_apart_by_version_and_by_what_reaches_the_zip(sources):
    first = current_zip("3.5.0")
    assert current_zip("2.19.1").parent != first.parent
    for unrelated in ("target/left.txt", "src/test/NewTest.java"):
        (sources / unrelated).parent.mkdir(exist_ok=True)
        (sources / unrelated).touch()
    assert current_zip("3.5.0") == first
    with next((sources / "src" / "main").rglob("*.java")).open("a") as source:
        source.write("\n")
    assert current_zip("3.5.0") != first


def test_plugin_build_writes_the_zip_where_it_is_told(tmp_path):
    out = tmp_path / "new folder"
    result = CliRunner().invoke(app, ["plugin", "build", "--out", str(out), "--json"])
    assert json.loads(result.stdout)["zip"] == str(out / "rag-opensearch-3.5.0.zip")
    assert "No cluster is named" in result.stderr
    with zipfile.ZipFile(out / "rag-opensearch-3.5.0.zip") as archive:
        assert b"name=rag-opensearch" in archive.read("plugin-descriptor.properties")


@pytest.fixture
def running(cluster, node, monkeypatch):
    """Names the node as the user's cluster. Call this to have it report other versions."""
    monkeypatch.setenv("RAG_OPENSEARCH_URL", node.status().url)
    (real,) = diagnostics.read_nodes(cluster)
    return lambda *versions: monkeypatch.setattr(
        diagnostics, "read_nodes", lambda _: [replace(real, version=each) for each in versions]
    )


def build(out, *options):
    return CliRunner().invoke(app, ["plugin", "build", "--out", str(out), "--json", *options])


def test_the_default_version_is_the_clusters(running, tmp_path):
    result = build(tmp_path)
    assert (json.loads(result.stdout)["opensearch"], result.stderr) == ("3.5.0", "")

    running("3.9.0", "3.9.0")
    with zipfile.ZipFile(json.loads(build(tmp_path).stdout)["zip"]) as archive:
        assert b"opensearch.version=3.9.0\n" in archive.read("plugin-descriptor.properties")


@pytest.mark.parametrize(
    ("versions", "said"),
    [
        (["3.5.0", "2.19.1"], "2.19.1 and 3.5.0, and a zip fits only one"),
        (["2.11.1"], "2.11.1 is too old"),
        (["../3.5.0"], "not a release"),
    ],
)
def test_a_cluster_without_one_fit_version_gets_no_zip(running, tmp_path, versions, said):
    running(*versions)
    assert said in build(tmp_path).stderr
    assert not list(tmp_path.iterdir())
    assert build(tmp_path, "--opensearch", "3.5.0").exit_code == 0


def test_a_cluster_that_refuses_us_is_not_guessed_at(node, tmp_path):
    result = build(tmp_path, "--url", node.status().address)
    assert result.exit_code == 1
    assert re.search("credentials.*--opensearch", result.stderr, re.DOTALL)


def test_a_release_that_maven_lacks_is_named(tmp_path):
    result = build(tmp_path, "--opensearch", "3.5.99")
    assert result.exit_code == 1
    assert "Check that 3.5.99 is a release" in result.stderr


def test_the_maven_command_runs_on_the_installed_jdk(installation):
    command = [sys.executable, "-m", "rag_opensearch.local.maven", "--version"]
    said = subprocess.check_output(command, text=True)
    assert "Java version: 21" in said
    assert str(installation.java_home) in said


@pytest.mark.parametrize(
    ("url", "secret"),
    [
        ("127.0.0.1:8250", "hunter2"),
        ("http://user:hunter2@127.0.0.1", "secret"),
        ("http://127.0.0.1:port", "hunter2"),
        ("http://127.0.0.1/?key=hunter2", "secret"),
        ("hunter2", "http://127.0.0.1"),
        ("http://127.0.0.1", "hunter2\n"),
        ("http://127.0.0.1", ""),
        (None, "hunter2"),
    ],
)
def test_a_bad_link_is_refused_without_being_quoted(url, secret):
    with pytest.raises(InputError) as raised:
        PluginLink(url, secret)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("line", "secret", "remedy"),
    [
        ("local start --plugin", None, "RAG_OPENSEARCH_PLUGIN_SECRET"),
        ("local start --plugin", "hunter2", "32 characters"),
        ("local start --service-url http://127.0.0.1:8250", SECRET, "--plugin"),
        ("local start --plugin --service-url 127.0.0.1", SECRET, "http(s)://"),
        ("plugin build --out out --opensearch 2.18.0", None, "Upgrade to 2.19"),
        ("plugin build --out out --opensearch 3.5", None, "all three numbers"),
        ("plugin build --out out --opensearch 3.5.0/../../x", None, "all three numbers"),
        ("plugin build --out out --opensearch 3.${env.HOME}.0", None, "all three numbers"),
        ("plugin build --out out --opensearch 3.\u0665.0", None, "all three numbers"),
        ("plugin build --out out --opensearch=", None, "all three numbers"),
    ],
)
def test_misuse_is_refused_before_anything_is_installed(folder, line, secret, remedy):
    environment = {"RAG_OPENSEARCH_CACHE": str(folder), "RAG_OPENSEARCH_PLUGIN_SECRET": secret}
    result = CliRunner(env=environment).invoke(app, line.split())
    assert result.exit_code == 1
    assert remedy in result.stderr
    assert not list(folder.iterdir())


def test_local_start_links_the_default_node(node, monkeypatch):
    monkeypatch.setattr(local.node, "default_folders", lambda: (node.folder, None))
    link, pid = local.plugin_link(), node.status().pid
    runner = CliRunner(env={"RAG_OPENSEARCH_PLUGIN_SECRET": link.secret})
    result = runner.invoke(app, ["local", "start", "--plugin", "--service-url", link.url])
    assert f"calls the service at {link.url}" in result.stdout
    assert node.status().pid == pid
