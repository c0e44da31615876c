import uuid

import pytest

from rag_opensearch.store import failures
from tests.support.store import Site


@pytest.fixture
def blank(opensearch_url, index_name):
    """A name that has no index yet."""
    return Site(opensearch_url, index_name)


@pytest.fixture
def site(blank):
    return blank.create()


@pytest.fixture(scope="module")
def shared_site(opensearch_url):
    """One index for all of a module's tests, which only read it."""
    site = Site(opensearch_url, f"test-{uuid.uuid4().hex[:12]}").create()
    yield site
    site.store.drop()


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_PAUSE", 0)
