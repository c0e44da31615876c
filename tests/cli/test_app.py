import json
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from rag_opensearch.cli import app


@pytest.mark.parametrize("words", [[], ["ask"], ["acl", "set"], ["eval"]])
def test_help_imports_nothing_heavy(words):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from rag_opensearch.cli import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, *words, "--help"], capture_output=True, text=True, check=True
    )
    assert result.stdout.startswith("Usage: rag-opensearch")
    heavy = {"numpy", "opensearchpy", "rich", "onnxruntime", "tokenizers", "torch"}
    assert not heavy.intersection(result.stderr.split())


@pytest.mark.parametrize(
    ("line", "status", "remedy"),
    [
        ("search leave", 1, "--user NAME, or --unrestricted"),
        ("search leave --group hr", 1, "--user"),
        ("status --group hr", 1, "--user"),
        ("search leave --user u --unrestricted", 1, "either"),
        ("search leave --user u --groups hr", 2, "--group"),
        ("search leave --user u --filter year=2026", 1, "--filter"),
        ("search leave --user u --filter null", 1, "JSON object"),
        ("ask why --user u --mode tokens", 2, "sequence"),
        ("ingest a.txt --allow hr", 1, "group:NAME"),
        ("ingest a.txt --public --allow group:hr", 1, "one of them"),
        ("ingest a.txt --public --chunk-size 0", 1, "chunk size"),
        ("acl set a --deny user:u", 1, "--nobody"),
        ("acl set a --public --nobody", 1, "exactly one"),
        ("acl set a --public --deny user:al,user:bo", 1, "Repeat the option"),
        ("acl explain a", 1, "--user"),
        ("eval absent.jsonl --user u", 1, "absent.jsonl"),
    ],
)
def test_misuse_gives_one_error_that_names_the_remedy(cli, line, status, remedy):
    result = cli(*line.split(), status=status)
    assert result.stdout == ""
    assert result.stderr.count("Error: ") == 1
    assert remedy in result.stderr


def test_an_unreachable_cluster_is_named(cli):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        result = replace(cli, url=f"http://{address}")("status", status=1)
    assert address in result.stderr


def test_a_node_that_never_ran_is_reported_as_stopped(tmp_path):
    runner = CliRunner(env={"RAG_OPENSEARCH_CACHE": str(tmp_path)})
    node = json.loads(runner.invoke(app, ["local", "status", "--json"]).stdout)
    assert (node["running"], node["url"]) == (False, None)
    assert runner.invoke(app, ["local", "stop"]).stdout == "The node was not running.\n"
