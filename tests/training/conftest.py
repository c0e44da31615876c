import uuid

import pytest

from rag_opensearch import Acl, Rag, read_documents
from rag_opensearch.cli.demo import HANDBOOK
from tests.support.training import MODELS


@pytest.fixture(scope="package")
def rag(opensearch_url):
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=opensearch_url, **MODELS) as rag:
        rag.ingest(read_documents([HANDBOOK]))
        rag.set_acl("equipment", Acl(allow=["group:staff"], deny=["user:cy"]))
        yield rag
        rag.drop()
