"""Installing the search pipeline."""

import json
import uuid

import pytest
from typer.testing import CliRunner

from rag_opensearch.cli import app
from rag_opensearch.errors import ClusterError, ConflictError, InputError
from rag_opensearch.store import pipelines


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:12]}"


def stored(cluster, name):
    return cluster.client.search_pipeline.get(id=name)[name]


def test_installing_again_changes_only_what_differs(node, cluster, name):
    def install(*options):
        runner = CliRunner(env={"RAG_OPENSEARCH_URL": node.status().url})
        result = runner.invoke(app, ["pipeline", "install", "--name", name, "--json", *options])
        return json.loads(result.stdout)["result"]

    assert [install(), install()] == ["created", "unchanged"]
    assert stored(cluster, name) == {
        "request_processors": [{"rag_query": {}}],
        "response_processors": [{"rag_answer": {}}],
    }
    options = ["--field", "body", "--field", "comments.body", "--title-field", "subject"]
    options += ["--url-field", "link", "--updated-field", "changed"]
    assert [install(*options), install(*options)] == ["updated", "unchanged"]
    defaults = {"fields": ["body", "comments.body"], "title_field": "subject"}
    defaults |= {"url_field": "link", "updated_field": "changed"}
    assert stored(cluster, name)["response_processors"] == [{"rag_answer": defaults}]


def test_a_pipeline_with_other_processors_is_left_alone(cluster, name):
    theirs = {
        "request_processors": [{"filter_query": {"query": {"term": {"public": True}}}}],
        "response_processors": [{"rag_answer": {}}],
    }
    cluster.client.search_pipeline.put(id=name, body=theirs)
    with pytest.raises(ConflictError, match=r"other processors \(filter_query\)"):
        pipelines.install(cluster, name)
    assert stored(cluster, name) == theirs


def test_a_node_without_the_plugin_is_named_with_the_remedy(cluster, name, monkeypatch):
    reply = cluster.client.nodes.info(metric="search_pipelines")
    (info,) = reply["nodes"].values()
    stages = {
        stage: [processor for processor in processors if not processor["type"].startswith("rag_")]
        for stage, processors in info["search_pipelines"].items()
    }
    reply["nodes"]["second"] = info | {"name": "bare", "search_pipelines": stages}
    monkeypatch.setattr(cluster.client.nodes, "info", lambda metric: reply)
    with pytest.raises(ClusterError, match=r"1 of 2 nodes.*: bare \(3\.5\.0\).*plugin build"):
        pipelines.install(cluster, name)
    assert name not in cluster.client.search_pipeline.get(ignore=404)


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "*"},
        {"name": "_none"},
        {"name": ""},
        {"fields": "body"},
        {"fields": []},
        {"fields": ["body", " "]},
        {"title_field": 7},
    ],
    ids=str,
)
def test_bad_arguments_are_refused(cluster, arguments):
    with pytest.raises(InputError):
        pipelines.install(cluster, **arguments)
