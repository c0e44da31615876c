import pytest

from benchmarks.faults.nodes import local_cluster


@pytest.fixture(scope="package")
def nodes():
    """Three nodes, of which the test of a node's loss leaves two."""
    with local_cluster() as nodes:
        yield nodes


@pytest.fixture
def survivor(nodes):
    """The URL of a node that is running."""
    return nodes.url(first=nodes.manager()).partition(",")[0]
