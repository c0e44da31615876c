import json
import os
import subprocess
from dataclasses import replace

import pytest

from rag_opensearch.cli import demo

STAFF = ("--user", "intern", "--group", "staff")
TEXTS = {row["id"]: row["text"] for row in map(json.loads, demo.HANDBOOK.read_text().splitlines())}


def found(cli, *options):
    return {hit["doc_id"] for hit in cli.json("search", "euros", "--retrieval", "dense", *options)}


def test_the_demo_answers_one_user_abstains_for_the_other_and_repeats(cli, monkeypatch):
    monkeypatch.setattr(demo, "INDEX", cli.index)
    bare = replace(cli, index=None)
    allowed, refused = (each["answer"] for each in bare.json("demo")["answers"])
    assert "9,000" in allowed["text"]
    assert allowed["citations"][0]["doc_id"] == "pay"
    assert (refused["abstained"], refused["citations"]) == (True, [])

    first, second = bare("demo").stdout.split("--- Asked by")[1:]
    assert allowed["citations"][0]["quote"] in first
    assert "No answer" in second
    assert "9,000" not in second


@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_an_answer_quotes_its_document_at_exact_offsets(handbook, mode):
    answer = handbook.json("ask", "How long is parental leave?", *STAFF, "--mode", mode)
    assert "20 weeks" in answer["text"]
    cited = answer["citations"][0]
    assert cited["quote"] == "Parental leave lasts 20 weeks on full pay."
    assert TEXTS[cited["doc_id"]][cited["start"] : cited["end"]] == cited["quote"]


def test_searches_and_counts_cover_only_what_the_reader_may_see(handbook):
    assert found(handbook, "--user", "visitor") == {"welcome"}
    assert found(handbook, "--user", "a", "--group", "hr", "--group", "legal") == {
        "welcome",
        "pay",
        "acquisition",
    }
    assert found(handbook, "--unrestricted") == set(TEXTS)
    assert handbook.json("status")["documents"] == len(TEXTS)
    assert "documents  1\n" in handbook("status", "--user", "visitor").stdout


def test_filters_narrow_together(handbook):
    finance = ("--filter", '{"term": {"metadata.department": "finance"}}')
    people = ("--filter", '{"term": {"metadata.department": "people"}}')
    assert found(handbook, *STAFF, *finance) == {"expenses"}
    assert found(handbook, *STAFF, *finance, *people) == set()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ask", " "], "question"),
        (["ask", "why " * 1000], "question"),
        (["search", "leave", "-k", "0"], "whole number"),
        (["search", "leave", "--filter", '{"no_such_query": {}}'], "filter"),
    ],
)
def test_a_bad_request_gives_one_error_and_no_output(handbook, words, cause):
    result = handbook(*words, *STAFF, "--json", status=1)
    assert result.stdout == ""
    assert result.stderr.count("Error: ") == 1
    assert cause in result.stderr


def test_a_missing_index_is_named(cli):
    assert cli.index in cli("search", "leave", *STAFF, status=1).stderr


def test_eval_sets_both_modes_beside_the_baselines(handbook, tmp_path):
    rows = [
        {"question": "How long is parental leave?", "answers": ["20 weeks"], "gold": ["leave"]},
        {"question": demo.QUESTION, "answers": []},
    ]
    file = tmp_path / "questions.jsonl"
    file.write_text("\n".join(map(json.dumps, rows)))
    report = handbook.json("eval", file, *STAFF, "--baselines", "-k", 3)
    methods = report["methods"]
    assert list(methods) == ["sequence", "token", "no-retrieval", "top-passage", "one-prompt"]
    assert report["retrieval"]["recall_at_1"]["value"] == 1
    assert methods["sequence"]["f1"]["value"] > 0.75 > methods["no-retrieval"]["f1"]["value"]

    text = handbook("eval", file, *STAFF, "--mode", "token", "--limit", 1).stdout
    assert "gold document   100.0 [20.7, 100.0]" in text
    assert "sequence" not in text


def test_exported_models_answer_offline(handbook, tmp_path):
    folder = handbook.json("export", "--out", tmp_path / "models")["out"]
    # Without its last option, --generator, so that the folder alone supplies the models.
    words = handbook.process("ask", "How long is parental leave?", *STAFF, "--models", folder)[:-2]
    empty = str(tmp_path / "empty")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": empty, "RAG_OPENSEARCH_CACHE": empty}
    result = subprocess.run(words, env=offline, capture_output=True, text=True, check=True)
    assert "20 weeks" in result.stdout.splitlines()[0]


def test_a_closed_pipe_gives_one_message(handbook):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        result = subprocess.run(handbook.process("status"), stdout=closed, stderr=subprocess.PIPE)
    assert result.returncode == 141
    assert len(result.stderr.splitlines()) == 1
