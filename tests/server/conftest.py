"""The real service on a real node, with real models."""

import socket
import threading
import uuid
from contextlib import ExitStack

import pytest

from rag_opensearch import Rag, read_documents
from rag_opensearch.cli.demo import HANDBOOK
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from tests.support.service import serving


@pytest.fixture(scope="package")
def rag(opensearch_url):
    name = f"test-{uuid.uuid4().hex[:12]}"
    with Rag(name, url=opensearch_url, generator="google/flan-t5-small") as rag:
        rag.ingest(read_documents([HANDBOOK]))
        yield rag
        rag.drop()


@pytest.fixture(scope="package")
def api(rag, tmp_path_factory):
    with serving(rag, tmp_path_factory.mktemp("service")) as api:
        yield api


@pytest.fixture
def serve(rag, tmp_path):
    """Starts another service, with other settings."""
    with ExitStack() as stack:
        yield lambda rag=rag, **changes: stack.enter_context(serving(rag, tmp_path, **changes))


class Brake:
    """Holds the real generator before a pass, and counts its passes."""

    def __init__(self):
        self.holding, self.released, self.passes = threading.Event(), threading.Event(), 0


@pytest.fixture
def brake(monkeypatch, serve):
    brake, predict = Brake(), Seq2SeqModel.predict

    def held(generator, queries):
        brake.passes += 1
        brake.holding.set()
        assert brake.released.wait(60)
        return predict(generator, queries)

    monkeypatch.setattr(Seq2SeqModel, "predict", held)
    yield brake
    brake.released.set()


@pytest.fixture
def closed_port():
    """Ours, so that nothing else can be listening there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
