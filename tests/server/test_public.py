"""The health and readiness probes."""

from rag_opensearch import Rag
from tests.support.service import (
    INTERN,
    LEAVE,
    PLUGIN,
    WRITER,
)


def test_a_service_is_ready_before_its_index_exists(serve, opensearch_url, index_name):
    with Rag(index_name, url=opensearch_url, generator="google/flan-t5-small") as rag:
        api = serve(rag)
        api.get("/ready")
        assert "no index" in api.post("/v1/ask/stream", INTERN, 404, question=LEAVE)
        row = {"id": "leave", "text": "Parental leave lasts 9 weeks.", "acl": {"public": True}}
        api.post("/v1/ingest", WRITER, documents=[row])
        assert api.post("/v1/ask", INTERN, question=LEAVE)["text"] == "9 weeks"


def test_with_another_encoder_than_the_indexs_it_is_not_ready(serve, rag, opensearch_url):
    models = {
        "encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "generator": "google/flan-t5-small",
    }
    api = serve(Rag(rag.index, url=opensearch_url, **models))
    assert api.client.head("/ready").status_code == 503
    assert "all-MiniLM" in api.post("/v1/ask", INTERN, 409, question=LEAVE)


def test_without_its_cluster_it_is_up_but_not_ready(serve, closed_port):
    url = f"http://127.0.0.1:{closed_port}"
    api = serve(Rag("absent", url=url, generator="google/flan-t5-small"))
    api.get("/health")
    api.get("/ready", status=503)
    message = api.post("/v1/ask", INTERN, 503, question=LEAVE)
    assert "OpenSearch" in message
    assert str(closed_port) not in message
    assert api.post("/v1/plugin/answer", PLUGIN, question=LEAVE, hits=[])["abstained"]
