import pytest

from rag_opensearch import Rag


@pytest.fixture
def notices():
    return []


@pytest.fixture
def rag(opensearch_url, index_name, notices):
    options = {"generator": "google/flan-t5-small", "notify": notices.append}
    with Rag(index_name, url=opensearch_url, **options) as rag:
        rag.notices = notices
        yield rag
