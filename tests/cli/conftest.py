"""The command line against a real node, with real models."""

import json
import sys
import uuid
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from rag_opensearch.cli import app
from rag_opensearch.cli.demo import HANDBOOK


@dataclass
class Cli:
    url: str
    index: str | None

    def arguments(self, *words):
        index = ["--index", self.index] if self.index else []
        return [*map(str, words), "--url", self.url, *index, "--generator", "google/flan-t5-small"]

    def __call__(self, *words, status=0, input=None):
        result = CliRunner().invoke(app, self.arguments(*words), input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)

    def process(self, *words):
        return [sys.executable, "-m", "rag_opensearch", *self.arguments(*words)]


@pytest.fixture
def cli(opensearch_url, index_name):
    """On an index that does not exist yet."""
    return Cli(opensearch_url, index_name)


@pytest.fixture(scope="session")
def handbook(opensearch_url):
    """On an index of the demo's handbook, for tests that only read."""
    cli = Cli(opensearch_url, f"test-{uuid.uuid4().hex[:12]}")
    cli("ingest", HANDBOOK)
    yield cli
    cli("drop")
