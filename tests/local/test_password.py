"""Nobody gets into the local node without its password, and only its owner can find that."""

import json
import os
import socket
import subprocess
from base64 import b64encode
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import yaml
from opensearchpy import OpenSearch
from typer.testing import CliRunner

from rag_opensearch import local
from rag_opensearch.cli import app
from rag_opensearch.errors import LocalNodeError
from rag_opensearch.local import LocalNode, launch
from rag_opensearch.local.launch import NETRC, Password, read_password
from rag_opensearch.local.node import wait_until_recovered
from rag_opensearch.operations.index import open_cluster
from tests.support.local_node import hangs_up

COMPOSE = Path(__file__).parents[2] / "docker" / "compose.yaml"


@pytest.fixture
def password(node):
    return urlsplit(node.status().url).password


def answer(address, method="GET", path="/", **headers):
    with closing(HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.getheader("WWW-Authenticate")


def basic(credentials):
    return f"Basic {b64encode(credentials.encode()).decode()}"


def command(node, monkeypatch, *words):
    monkeypatch.setattr(local.node, "_default_node", lambda: node)
    return CliRunner().invoke(app, words)


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"])
def test_every_path_is_refused_without_the_password(node, method):
    address = node.status().address
    for path in ("/", "/_search", "/favicon.ico", "/no/such/path/at/all", "/?bad=%zz", "/%zz"):
        assert answer(address, method, path) == (401, 'Basic realm="OpenSearch"'), path


def test_only_the_very_credentials_sign_in(node, password):
    address, right = node.status().address, basic(f"rag:{password}")
    wrong = [f"admin:{password}", f"rag:{password[:-1]}", f"rag:{password}0", "rag:", password]
    digest = read_password(node.folder).digest
    for header in [
        *map(basic, [*wrong, f"rag:{digest}"]),
        "Basic",
        "Basic !",
        f"Bearer {password}",
    ]:
        assert answer(address, Authorization=header)[0] == 401
    for header in (right, right.replace("Basic", "basic")):
        assert answer(address, Authorization=header)[0] == 200


def test_curl_and_opensearch_py_take_the_url_as_it_is(node):
    status = node.status()
    with closing(OpenSearch(status.url)) as client:
        assert client.info()["name"] == "local"
    for words in ([status.url], ["--netrc-file", node.folder / NETRC, status.address]):
        assert json.loads(subprocess.check_output(["curl", "--silent", *words]))["name"] == "local"


def test_the_url_signs_in_whatever_account_the_environment_names(node, monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_USERNAME", "alice")
    monkeypatch.setenv("RAG_OPENSEARCH_PASSWORD", "of-another-cluster")
    with closing(open_cluster(f"{node.status().url},{node.status().url}")) as cluster:
        assert cluster.client.info()["name"] == "local"


def test_composes_health_check_signs_in(node, password):
    _, script = yaml.safe_load(COMPOSE.read_text())["services"]["opensearch"]["healthcheck"]["test"]
    script = script.replace("$$", "$").replace("http://127.0.0.1:9200", node.status().address)

    def healthy(given):
        environment = os.environ | {"RAG_OPENSEARCH_PASSWORD": given}
        return not subprocess.run(["sh", "-c", script], env=environment).returncode

    assert (healthy(password), healthy("wrong")) == (True, False)


def test_the_transport_port_accepts_nobody(cluster):
    assert hangs_up(cluster)


def test_the_password_is_in_one_private_file_and_nowhere_in_the_process(node, password):
    files = [path for path in node.folder.rglob("*") if path.is_file()]
    own = [path for path in files if not path.relative_to(node.folder).parts[0].startswith("home-")]
    holding = []
    for path in own:
        with suppress(FileNotFoundError):  # The node deletes its own files as it goes.
            holding += [path] if password.encode() in path.read_bytes() else []
    assert holding == [node.folder / NETRC]
    info = holding[0].stat()
    assert (info.st_uid, info.st_mode & 0o777) == (os.geteuid(), 0o600)
    assert password not in " ".join(psutil.Process(node.status().pid).cmdline())
    assert password not in repr(node.status())


def test_other_users_can_read_nothing_but_the_programs(node):
    kept = [path for path in node.folder.iterdir() if not path.name.startswith("home-")]
    assert {"data", "config", "scratch", "node.log"} <= {path.name for path in kept}
    assert [path.name for path in kept if path.stat().st_mode & 0o077] == []


def test_only_the_json_of_the_nodes_own_commands_has_the_password(node, password, monkeypatch):
    status = node.status()
    for verb in ("start", "status"):
        printed = command(node, monkeypatch, "local", verb, "--json")
        assert (json.loads(printed.stdout)["url"], printed.stderr) == (status.url, "")
    for words in (["local", "start"], ["local", "status"], ["status"], ["doctor", "--json"]):
        said = command(node, monkeypatch, *words).output
        assert said
        assert password not in said


def test_the_password_lasts_as_long_as_the_port(installation, folder, stranger_port, monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_HEAP", "1m")

    def launched_with():
        with pytest.raises(LocalNodeError, match="Too small"):
            LocalNode(folder).start()
        return read_password(folder)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        (folder / "port").write_text(str(probe.getsockname()[1]))
    first = launched_with()
    assert launched_with() == first
    (folder / NETRC).write_text("machine 127.0.0.1 login rag password hunter2")
    second = launched_with()
    (folder / "port").write_text(str(stranger_port))
    assert len({first, second, launched_with(), None}) == 4


def test_a_node_left_running_without_a_password_gets_one_and_keeps_its_data(
    installation, folder, monkeypatch
):
    node, notices = LocalNode(folder), []
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    try:
        # As the first release launched it: from the shared programs, with no plugin of its own.
        with monkeypatch.context() as patch:
            patch.setattr(launch, "GUARDED", {})
            patch.setattr(launch, "PASSWORD_OPTION", "-Dunused=")
            plan = launch.Plan(installation, installation.opensearch_home, {}, None, "", None)
            old = launch.launch(plan, folder, port, Password(""), node.log)
        assert wait_until_recovered(old, Password(""), 300)
        for name, text in {"port": str(port), "version": "3.5.0", "recovered": old.name}.items():
            (folder / name).write_text(text)
        with closing(open_cluster(node.status().url)) as cluster:
            cluster.client.index(index="kept", id="1", body={"text": "Still here."})
            assert not hangs_up(cluster)
        assert "no password" in command(node, monkeypatch, "local", "status").stderr

        status = node.start(notices.append)
        assert "no password" in notices[0]
        assert (status.address, answer(status.address)[0]) == (f"http://127.0.0.1:{port}", 401)
        with closing(open_cluster(status.url)) as cluster:
            assert cluster.client.get(index="kept", id="1")["_source"] == {"text": "Still here."}

        (folder / NETRC).unlink()
        assert "its file is gone" in command(node, monkeypatch, "local", "status").stderr
    finally:
        node.stop()
