"""What can be checked of docker/ without an engine: that it agrees with the code."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from rag_opensearch.cli import app
from rag_opensearch.local.install import DEFAULT_VERSION
from rag_opensearch.local.launch import DIGEST_FILE, GUARDED, URL_SETTING, USER, Password
from rag_opensearch.local.plugin import SECRET_SETTING

ROOT = Path(__file__).parents[1]
DOCKER = ROOT / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]


def dockerfile(service):
    build = SERVICES[service]["build"]
    return (DOCKER / build["context"] / build["dockerfile"]).read_text()


def copied(service):
    """The paths that its Dockerfile takes from the build context."""
    lines = re.findall(r"^COPY (?!--from)(?:--\S+ )*(.+) \S+$", dockerfile(service), re.MULTILINE)
    return [Path(path) for line in lines for path in line.split()]


@pytest.mark.parametrize("service", ["opensearch", "service"])
def test_every_copied_path_exists_and_is_let_into_the_context(service):
    let_in = [*map(Path, re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))]
    assert copied(service)
    for path in copied(service):
        assert (ROOT / path).exists()
        assert any(entry.is_relative_to(path) for entry in let_in), path


def test_the_service_image_is_given_all_that_the_wheel_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    about = [project["project"]["readme"], *project["project"]["license-files"]]
    for needed in ["pyproject.toml", *about, *wheel["packages"], *wheel["force-include"]]:
        assert any(Path(needed).is_relative_to(path) for path in copied("service")), needed


def test_the_image_and_the_plugin_are_of_the_default_version():
    assert set(re.findall(r"\d+\.\d+\.\d+", dockerfile("opensearch"))) == {DEFAULT_VERSION}


def test_the_plugin_calls_the_port_that_the_service_listens_on():
    command = SERVICES["service"]["command"]
    port = command[command.index("--port") + 1]
    assert SERVICES["opensearch"]["environment"][URL_SETTING] == f"http://service:{port}"


@pytest.mark.parametrize("service", ["pipeline", "service"])
def test_the_commands_and_their_options_exist(service):
    command, words = get_command(app), list(SERVICES[service]["command"])
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert not command.make_context(service, words).args


def test_only_the_service_is_published_and_only_on_loopback():
    search = yaml.safe_load((DOCKER / "compose.search.yaml").read_text())["services"]
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["service"]
    for port in [*SERVICES["service"]["ports"], *search["opensearch"]["ports"]]:
        assert port.startswith("127.0.0.1:")


def test_secrets_are_required_and_in_no_image():
    for name in ("API_KEY", "WRITE_KEY", "PLUGIN_SECRET", "PASSWORD"):
        variable = f"RAG_OPENSEARCH_{name}"
        assert variable in SERVICES["service"]["environment"]
        for service, definition in SERVICES.items():
            value = definition["environment"].get(variable)
            assert value is None or value.startswith(f"${{{variable}:?")
            assert variable not in dockerfile(service)


def test_both_ports_are_guarded_and_the_clients_sign_in():
    assert SERVICES["opensearch"]["environment"].items() >= GUARDED.items()
    for client in ("pipeline", "service"):
        assert SERVICES[client]["environment"]["RAG_OPENSEARCH_USERNAME"] == USER
        assert "RAG_OPENSEARCH_PASSWORD" in SERVICES[client]["environment"]


def test_the_entrypoint_gives_the_node_neither_secret_in_the_clear(tmp_path):
    programs = {
        "bin/opensearch-keystore": 'echo "$@" > arguments; cat > stdin',
        "opensearch-docker-entrypoint.sh": 'echo "$@"; env',
    }
    (tmp_path / "bin").mkdir()
    (tmp_path / "config").mkdir()
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def enter(**variables):
        command = ["bash", DOCKER / "opensearch-entrypoint.sh", "opensearch"]
        environment = {"PATH": os.environ["PATH"], **variables}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert "RAG_OPENSEARCH_PLUGIN_SECRET: is not set" in enter().stderr
    given = {"RAG_OPENSEARCH_PLUGIN_SECRET": "hunter2%s$x", URL_SETTING: "http://service"}
    assert "RAG_OPENSEARCH_PASSWORD: is not set" in enter(**given).stderr
    weak = enter(**given, RAG_OPENSEARCH_PASSWORD="hunter2")
    assert (weak.returncode, "hunter2" in weak.stderr, "32" in weak.stderr) == (1, False, True)
    password = Password("hunter2" * 5)
    started = enter(**given, RAG_OPENSEARCH_PASSWORD=password.text)
    assert (tmp_path / "config" / DIGEST_FILE).read_text() == f"{password.digest}\n"
    assert started.stdout.startswith("opensearch\n")
    # Some shells drop variables with dots in their names, which is how the image takes settings.
    assert f"{URL_SETTING}=http://service" in started.stdout
    assert "hunter2" not in started.stdout + started.stderr
    assert (tmp_path / "arguments").read_text() == f"add --stdin --force {SECRET_SETTING}\n"
    assert (tmp_path / "stdin").read_text() == "hunter2%s$x"
