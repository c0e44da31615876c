"""An embeddings server as the encoder, and the prefixes that an index remembers."""

import json
import shutil
import traceback

import numpy as np
import pytest
from typer.testing import CliRunner

from rag_opensearch import UNRESTRICTED, Acl, Document, Rag
from rag_opensearch.cli import app
from rag_opensearch.errors import EndpointError, IncompatibleIndexError, InputError
from rag_opensearch.models.folders import exported
from rag_opensearch.models.manifest import MANIFEST
from rag_opensearch.models.onnx.encoders import OnnxEncoder
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.openai.encoder import ServedEncoder
from rag_opensearch.operations import reindex
from rag_opensearch.settings import PROFILES, Chunking
from tests.support.embeddings import embedded, embeddings_server
from tests.support.endpoint import KEY

CAR, LEAVE = "A car may stay overnight.", "Parental leave lasts 20 weeks."
DOCUMENTS = [Document(text[:5], text, acl=Acl(public=True)) for text in (CAR, LEAVE)]


@pytest.fixture
def server():
    with embeddings_server() as started:
        yield started


@pytest.fixture
def opened(opensearch_url, index_name, monkeypatch):
    monkeypatch.setattr(reindex, "COMMIT_SECONDS", 0)
    return lambda **models: Rag(index_name, url=opensearch_url, reranker="none", **models)


def nearest(rag, question="automobile"):
    return rag.search(question, UNRESTRICTED, retrieval="dense")[0].text


def test_the_command_line_stores_neither_url_nor_key(server, opensearch_url, index_name, tmp_path):
    (tmp_path / "cars.txt").write_text(CAR)
    settings = {"": server.url, "_MODEL": "words", "_KEY": KEY, "_DIMENSIONS": "64"}
    variables = {f"RAG_OPENSEARCH_ENCODER_ENDPOINT{name}": each for name, each in settings.items()}

    def cli(*words, env=variables):
        target = ["--url", opensearch_url, "--index", index_name, "--reranker", "none"]
        return CliRunner().invoke(app, [*words, *target], env=env, catch_exceptions=False)

    search = ["search", "automobile", "--user", "u"]
    assert cli("ingest", str(tmp_path), "--public", "--query-prefix", "find: ").exit_code == 0
    assert CAR in cli(*search).stdout
    request = server.requests[-1]
    assert (request.path, request.json["input"]) == ("/v1/embeddings", ["find: automobile"])
    assert request.headers["authorization"] == f"Bearer {KEY}"

    client = Rag(index_name, url=opensearch_url).handle.store.cluster.client
    stored = json.dumps(client.indices.get(index=f"{index_name}*"))
    assert '"dimension": 64' in stored
    assert KEY not in stored
    assert "127.0.0.1" not in stored
    server.requests.clear()
    refused = cli(*search, env={"RAG_OPENSEARCH_ENCODER_ENDPOINT_KEY": KEY})
    assert refused.exit_code
    assert "--encoder-endpoint URL" in " ".join(refused.stderr.split())
    assert not server.requests


def test_another_model_under_the_same_name_is_refused(server, opened):
    opened(encoder=server.endpoint()).ingest(DOCUMENTS)
    assert nearest(opened(encoder=server.endpoint())) == CAR
    server.weights = 1
    with pytest.raises(IncompatibleIndexError, match="is not the model that built"):
        nearest(opened(encoder=server.endpoint()))
    assert opened(encoder=server.endpoint("other")).reindex(force=True).swapped
    assert nearest(opened(encoder=server.endpoint("other"))) == CAR


def test_the_server_is_contacted_only_to_encode(server, opened):
    opened(encoder=server.endpoint()).ingest(DOCUMENTS)
    server.requests.clear()
    rag = opened(encoder=server.endpoint())
    assert rag.search("parental", UNRESTRICTED, retrieval="bm25")
    assert rag.status(UNRESTRICTED).encoder.name == "words"
    assert not server.requests


def test_many_passages_come_back_in_order_and_of_length_one(server):
    texts = [f"passage {n}" for n in range(70)]
    vectors = ServedEncoder(server.endpoint()).encode_passages([("", text) for text in texts])
    expected = np.array([embedded(text) for text in texts])
    assert np.allclose(vectors, expected / np.linalg.norm(expected, axis=1)[:, None], atol=1e-6)
    assert max(len(request.json["input"]) for request in server.requests) == 32


def test_text_without_spaces_is_cut_for_a_server_too(server, opened):
    text = "育児休業は二十週間続きます。" * 100
    opened(encoder=server.endpoint()).ingest([Document("ja", text, acl=Acl(public=True))])
    assert max(map(len, server.texts())) <= Chunking().size


@pytest.mark.parametrize(
    ("status", "body", "remedy"),
    [
        (200, b"<html>secret</html>", "not a list of embeddings"),
        (200, b'{"data": [{"embedding": "secret"}]}', "not a list of embeddings"),
        (200, b'{"data": [{"embedding": [0, 0]}]}', "finite numbers"),
        (200, b'{"data": [{"embedding": [[1, 2], [3, 4]]}]}', "its pooling"),
        (400, b'{"error": "secret"}', "--chunk-size"),
        (401, b'{"error": "secret"}', "Check its key"),
    ],
)
def test_a_bad_reply_gets_a_remedy_and_is_not_quoted(server, status, body, remedy):
    server.reply = status, "application/json", body
    with pytest.raises(EndpointError, match=remedy) as raised:
        ServedEncoder(server.endpoint()).encode_questions([LEAVE])
    assert "secret" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("model", "query", "passage"),
    [
        ("nomic-ai/modernbert-embed-base", "search_query: ", "search_document: "),
        ("nomic-embed-text:latest", "search_query: ", "search_document: "),
        ("intfloat/multilingual-e5-large-instruct", "answer the query\nQuery: ", ""),
        ("intfloat/multilingual-e5-large", "query: ", "passage: "),
        ("BAAI/bge-small-zh-v1.5", "检索相关文章\N{FULLWIDTH COLON}", ""),
        ("text-embedding-3-small", "", ""),
    ],
)
def test_a_model_gets_the_prefixes_of_its_card(server, model, query, passage):
    encoder = Rag(encoder=server.endpoint(model)).handle.encoder(None)
    encoder.encode_questions(["why"])
    encoder.encode_passages([("", "so")])
    asked, stored = server.texts()
    assert asked.endswith(f"{query}why")
    assert (asked == "why") == (not query)
    assert stored == f"{passage}so"


def test_a_reindex_changes_the_prefixes_and_encodes_only_for_the_passages(server, opened):
    opened(encoder=server.endpoint(), passage_prefix="doc: ").ingest(DOCUMENTS)
    assert server.texts() == [f"doc: {CAR}", f"doc: {LEAVE}"]
    other = opened(encoder=server.endpoint(), query_prefix="ask: ")
    with pytest.raises(IncompatibleIndexError, match="query prefix 'ask: '"):
        nearest(other)
    assert other.reindex(force=True).swapped
    assert nearest(opened(encoder=server.endpoint())) == CAR
    assert server.texts() == ["ask: automobile"]
    opened(encoder=server.endpoint(), passage_prefix="").reindex(force=True)
    assert sorted(server.texts()) == [CAR, LEAVE]


def test_an_index_that_was_built_without_a_cards_prefixes_goes_on_without(opened, tmp_path):
    folder = tmp_path / "encoder"
    e5 = exported("encoder", PROFILES["default"].encoder, print)
    shutil.copytree(e5, folder, ignore=shutil.ignore_patterns("*.int8.onnx"))
    released = {"name": "nomic-ai/modernbert-embed-base", "query_prefix": "", "passage_prefix": ""}
    (folder / MANIFEST).write_text(json.dumps(json.loads((e5 / MANIFEST).read_text()) | released))
    bare, models = OnnxEncoder(folder, Runtime("fp32")), {"encoder": folder, "precision": "fp32"}

    def reads_questions_as(text):
        rag = opened(**models)
        rag.ingest(DOCUMENTS)
        vector = rag.encode("why", rag.status(UNRESTRICTED).encoder.fingerprint)
        return rag.doctor().healthy and np.allclose(vector, bare.encode_questions([text])[0])

    opened().handle.store.create(bare.identity, Chunking())
    assert reads_questions_as("why")
    opened().drop()
    assert reads_questions_as("search_query: why")


def test_prefixes_alone_keep_the_encoder_of_the_index(server, opened):
    opened(encoder=server.endpoint()).ingest(DOCUMENTS)
    with pytest.raises(IncompatibleIndexError, match="embeddings server"):
        nearest(opened(query_prefix="ask: "))
    with pytest.raises(InputError, match="prefix must be text"):
        opened(query_prefix=1)
