import pytest

from rag_opensearch.operations import reindex
from tests.support.operations import Attached, Corpus


@pytest.fixture
def attached(opensearch_url, index_name):
    """An empty source, and an index that follows it."""
    return Attached(opensearch_url, index_name).create_source().attach()


@pytest.fixture
def corpus(opensearch_url, index_name):
    return Corpus(opensearch_url, index_name).create()


@pytest.fixture(autouse=True)
def no_wait_for_commits(monkeypatch):
    monkeypatch.setattr(reindex, "COMMIT_SECONDS", 0)
