"""The command for a missing extra. `cli/test_install.py` runs it in real environments."""

import json
import shlex
import subprocess
import sys

import pytest

from rag_opensearch import UNRESTRICTED, training
from rag_opensearch.errors import MissingExtraError
from rag_opensearch.extras import install_command, require_extra

METADATA = """Name: rag-opensearch
Requires-Dist: numpy>=2.0
Requires-Dist: torch<3,>=2; extra == 'export'
Requires-Dist: peft; extra == 'train'
"""
GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    """Gives pip's arguments for `export`, after an install that left this direct_url.json."""
    record = tmp_path / "rag_opensearch-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(METADATA)
    monkeypatch.syspath_prepend(tmp_path)

    def after(**origin):
        if origin:
            (record / "direct_url.json").write_text(json.dumps(origin))
        words = shlex.split(install_command("export"))
        assert words[:4] == [sys.executable, "-m", "pip", "install"]
        return words[4:]

    return after


def test_a_clone_is_named_by_its_path_and_stays_editable(arguments, tmp_path):
    (clone := tmp_path / "Zoë's clone").mkdir()
    assert arguments(url=clone.as_uri(), dir_info={}) == [f"{clone}[export]"]
    editable = arguments(url=clone.as_uri(), dir_info={"editable": True})
    assert editable == ["--editable", f"{clone}[export]"]


def test_a_url_is_named_with_the_installed_commit(arguments):
    assert arguments(url="ssh://git@git.example/rag", subdirectory="app", **GIT) == [
        "rag-opensearch[export] @ git+ssh://git@git.example/rag@abc123#subdirectory=app"
    ]
    wheel = "https://files.example/rag.whl"
    assert arguments(url=wheel, archive_info={}) == [f"rag-opensearch[export] @ {wheel}"]


@pytest.mark.parametrize(
    "origin",
    [
        {},
        {"url": "file:///gone/rag.whl", "archive_info": {}},
        {"url": "file:///gone/rag", **GIT},
        {"url": "https://ann:hunter2@git.example/rag", **GIT},
        {"url": "ssh://ann:hunter2@git.example/rag", **GIT},
        {"url": "https://hunter2@git.example/rag", **GIT},
        {"url": "https://files.example/rag.whl?signature=hunter2", "archive_info": {}},
    ],
)
def test_a_source_that_is_unknown_gone_or_secret_gives_way_to_the_libraries(arguments, origin):
    assert arguments(**origin) == ["torch<3,>=2"]


def test_with_neither_pip_nor_uv_the_command_first_gets_pip(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setenv("PATH", "")
    assert shlex.split(install_command("export"))[:4] == [sys.executable, "-m", "ensurepip", "&&"]


def test_training_needs_more_than_export_and_says_so_first(monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    require_extra("export", "Exporting")
    with pytest.raises(MissingExtraError, match=r"Training needs the `train` extra.*\[train\]"):
        training.train(None, [], UNRESTRICTED, "out")


def test_onnx_runtime_is_told_to_send_no_usage_data_before_it_loads(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    script = (
        "import os, sys, rag_opensearch; "
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 False\n"
