"""The built wheel, installed away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_installed_wheel_ingests_and_answers_from_any_folder(tmp_path, cli):
    def run(*command, **options):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    # By way of the source distribution, so that a file missing from either one is noticed.
    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", wheel)
    installed = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = "import rag_opensearch; print(rag_opensearch.__file__)"
    assert run(sys.executable, "-c", where, **installed).startswith(str(tmp_path / "site"))

    def command(*words):
        script = tmp_path / "site" / "bin" / "rag-opensearch"
        return json.loads(run(script, *cli.arguments(*words, "--json"), **installed))

    assert command("ingest", "site/rag_opensearch/cli/handbook.jsonl")["failed"] == 0
    answer = command("ask", "How long is parental leave?", "--user", "u", "--group", "staff")
    assert answer["text"].startswith("20 weeks")
    assert answer["citations"][0]["quote"] == "Parental leave lasts 20 weeks on full pay."
