"""One node of each version, with the plugin installed and pointed at a stand-in."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from rag_opensearch import Rag
from rag_opensearch.local import LocalNode, PluginLink
from rag_opensearch.server import ServiceSettings
from rag_opensearch.store import pipelines
from rag_opensearch.store.cluster import Cluster
from tests.support.plugin import QUEUE, SECRET, THREADS, TIMEOUT_SECONDS, Node
from tests.support.plugin_stand_in import StandIn, forward
from tests.support.serving import running

SETTINGS = {
    "rag.service.timeout": f"{TIMEOUT_SECONDS}s",
    "thread_pool.rag.size": THREADS,
    "thread_pool.rag.queue_size": QUEUE,
}
ARTICLES = {
    "leave": {
        "title": "Leave",
        "team": "hr",
        "body": "Café folk 😀 get 25 days of holiday.\r\n\r\nParental leave lasts 26 weeks.",
    },
    "lunch": {"title": "Lunch", "team": "site", "body": "The canteen serves lunch from noon."},
    "parking": {"title": "Parking", "team": "site", "body": "The car park has 40 spaces."},
}


@pytest.fixture(scope="package")
def stand_in():
    with closing(StandIn()) as stand_in:
        yield stand_in


@pytest.fixture(autouse=True)
def service(stand_in):
    stand_in.reset()
    return stand_in


@pytest.fixture(scope="package", params=["3.5.0", pytest.param("2.19.1", marks=pytest.mark.slow)])
def node(request, stand_in):
    with tempfile.TemporaryDirectory(prefix="rag-opensearch-test-") as folder:
        Path(folder).chmod(0o755)
        local = LocalNode(folder, version=request.param)
        try:
            url = local.start(plugin=PluginLink(stand_in.url, SECRET), settings=SETTINGS).url
            with closing(Cluster(url)) as cluster:
                pipelines.install(cluster)
            node = Node(url, local.log)
            assert node.call("GET", "")["version"]["number"].startswith(request.param)
            yield node
        finally:
            local.stop()


@pytest.fixture(scope="package")
def articles(node):
    """A plain BM25 index."""
    mappings = {"properties": {"team": {"type": "keyword"}}}
    return node.create("articles", ARTICLES, mappings=mappings, settings={"number_of_shards": 2})


@pytest.fixture(scope="package")
def rag(node):
    with Rag("handbook", url=node.url, generator="google/flan-t5-small") as rag:
        yield rag


@pytest.fixture(scope="package")
def real_url(rag):
    with running(rag, ServiceSettings(plugin_secret=SECRET, audit_log=os.devnull)) as url:
        yield url


@pytest.fixture
def real(service, real_url):
    """The stand-in, passing each call on to the real service."""
    service.answer = service.encode = forward(real_url)
    return service
