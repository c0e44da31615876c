"""One secured node for the whole package."""

from contextlib import closing

import pytest

from rag_opensearch.operations import reindex
from tests.support.plugin_stand_in import StandIn
from tests.support.secured import Security
from tests.support.secured_node import secured_node


@pytest.fixture(scope="package")
def stand_in():
    with closing(StandIn()) as stand_in:
        yield stand_in


@pytest.fixture(scope="package")
def secured(stand_in):
    with secured_node(stand_in.url) as url:
        yield Security(url)


@pytest.fixture
def security(secured, monkeypatch):
    monkeypatch.setattr(reindex, "COMMIT_SECONDS", 0)
    yield secured
    secured.reset()
