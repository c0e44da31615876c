"""`attach --dry-run` on a source whose fields the operator does not know yet."""

import shlex
from contextlib import closing

import pytest
from opensearchpy import helpers

from rag_opensearch.store.cluster import Cluster

ODD = "it's $(touch x)"
ARTICLE = {
    "title": "Leave",
    "body": "Parental leave lasts 20 weeks, and can be taken in up to three parts.",
    "body_html": "<p>Parental leave lasts 20 weeks, and can be taken in up to three parts.</p>",
    "image_url": "https://example.com/a.png",
    "url": "https://example.com/leave",
    "updated_at": 1709251200000,
    "price": 49,
    "cost_price": 20,
    "post_status": "draft",
    "view_count": 7,
    ODD: "hr",
    "acl": {"groups": ["hr"]},
    "is_public": False,
    "who": ["group:hr", "email:ann@example.com"],
    "internal_notes": "We plan to cut this to twelve weeks next year, so say nothing yet.",
    "apiKey": "abc",
    "extra": "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.abc",
    "embedding": [0.1, 0.2],
}


@pytest.fixture
def source(cli):
    name, vector = f"{cli.index}-source", {"type": "knn_vector", "dimension": 2}
    vector["method"] = {"name": "hnsw", "engine": "lucene"}
    mapping = {"properties": {"embedding": vector, "denied_users": {"type": "keyword"}}}
    with closing(Cluster(cli.url)) as cluster:
        cluster.client.indices.create(
            index=name, body={"mappings": mapping, "settings": {"knn": True}}
        )
        helpers.bulk(cluster.client, [{"_source": ARTICLE}] * 2, index=name)
    return name


def test_fields_are_suggested_and_permissions_are_left_to_the_operator(cli, source):
    reply = cli.json("attach", source, "--dry-run")
    found = reply["suggestion"]
    assert found["fields"] == {
        "text": ["body_html", "price"],
        "title": ["title"],
        "url": ["url"],
        "updated": ["updated_at"],
        "vector": ["embedding"],
        "metadata": ["image_url", ODD],
    }
    assert found["like_permissions"] == [
        "denied_users",
        "is_public",
        "post_status",
        "who",
        "acl.groups",
    ]
    assert found["like_secrets"] == ["apiKey", "cost_price", "extra", "internal_notes"]
    text = cli("attach", source, "--dry-run").stdout
    assert all(each in text for each in (reply["command"], "--source-security", "acl.groups"))

    _, *words = shlex.split(reply["command"].replace(" --vector-field embedding", ""))
    assert ODD in words
    assert "Say who may see" in cli(*words, status=1).stderr
    text = cli(*words, "--allow-field", "who", "--dry-run").stdout
    assert "'email:ann@example.com', which is not user:NAME or group:NAME" in text
    assert "only if you name them: denied_users is_public post_status acl.groups" in text
    assert "which grant nothing: 2 documents" in cli(*words, "--allow-field", "who").stdout


def test_the_operators_own_options_stand(cli, source):
    given = ["--title-field", "body", "--deny-users-field", "denied_users"]
    command = cli.json("attach", source, *given, "--dry-run")["command"]
    assert (" ".join(given) in command, command.count("--title-field")) == (True, 1)


def test_a_wrong_source_or_field_gets_its_remedy(cli, source):
    assert "Check its name" in cli("attach", f"{source}x", "--dry-run", status=1).stderr
    assert "--dry-run" in cli("attach", source, "--public", status=1).stderr
    vector = cli("attach", source, "--public", "--text-field", "embedding", status=1)
    assert "Pass it as --vector-field" in vector.stderr
