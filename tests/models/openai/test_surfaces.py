"""An endpoint from the command line, in the service and in an export."""

import json
from contextlib import ExitStack

from typer.testing import CliRunner

from rag_opensearch import Acl, Document, Endpoint, Rag
from rag_opensearch.cli import app
from rag_opensearch.cli.options import Setup
from tests.support.endpoint import KEY, LEAVE, TWENTY, completion, mocked, rag_at
from tests.support.service import PLUGIN, serving

HIDDEN = "Parental leave for directors lasts 52 weeks."


def test_ask_sends_only_what_the_asker_may_see(opensearch_url, index_name):
    with Rag(index_name, url=opensearch_url) as rag:
        rag.ingest(
            [
                Document("leave", TWENTY, acl=Acl(public=True)),
                Document("board", HIDDEN, acl=Acl(allow=["group:board"])),
            ]
        )
    words = ["ask", LEAVE, "--user", "u", "--url", opensearch_url, "--index", index_name]
    words += ["--reranker", "none", "--retrieval", "bm25", "--endpoint-model", "small"]
    with mocked(lambda _: completion("20 weeks")) as mock:
        variables = {"": mock.url, "_KEY": KEY, "_LOGPROBS": "false"}
        variables = {f"RAG_OPENSEARCH_ENDPOINT{name}": each for name, each in variables.items()}
        result = CliRunner().invoke(app, words, env=variables, catch_exceptions=False)
    assert result.stdout.startswith("20 weeks\n")
    assert "by a vote of the passages" in result.stdout
    (request,) = mock.requests
    assert not mock.checks
    assert (request.path, request.json["model"]) == ("/v1/chat/completions", "small")
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert TWENTY in request.asked
    assert b"directors" not in request.body


def test_a_named_generator_wins_over_the_environments_endpoint(monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_ENDPOINT", "https://models.test/v1")
    setup = Setup(endpoint_model="small")
    assert setup.chosen_endpoint(None).url == "https://models.test/v1"
    assert setup.chosen_endpoint("google/flan-t5-small") is None


def test_the_service_reports_a_failure_in_outline_and_goes_on(
    opensearch_url, index_name, tmp_path, caplog
):
    replies = iter([(400, "text/plain", f"{KEY} {TWENTY}".encode()), completion("20 weeks")])
    hits = [{"index": "a", "id": "1", "fields": [{"field": "body", "values": [TWENTY]}]}]
    with mocked(lambda _: next(replies)) as mock, ExitStack() as stack:
        endpoint = Endpoint(mock.url, "small", api_key=KEY)
        rag = Rag(index_name, url=opensearch_url, reranker="none", endpoint=endpoint)
        api = stack.enter_context(serving(stack.enter_context(rag), tmp_path))
        told = api.post("/v1/plugin/answer", PLUGIN, 503, question=LEAVE, hits=hits)
        assert (
            api.post("/v1/plugin/answer", PLUGIN, question=LEAVE, hits=hits)["text"] == "20 weeks"
        )
    assert told == "The generator's endpoint failed the request. See the service's log."
    assert "status 400" in caplog.text
    assert KEY not in caplog.text
    assert TWENTY not in caplog.text


def test_an_export_holds_no_generator_and_nothing_of_the_endpoint(tmp_path):
    with mocked(None) as mock:
        out = rag_at(mock.url, api_key=KEY).export(tmp_path / "models")
    index = json.loads((out / "rag-models.json").read_text())
    assert index == {
        "format": 5,
        "profile": "default",
        "roles": ["encoder"],
        "calibration": None,
        "training": None,
    }
    assert not mock.trials
