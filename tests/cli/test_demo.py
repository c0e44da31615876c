"""`demo`. Its `--serve` is tested from the built wheel."""

from dataclasses import replace

from rag_opensearch.cli import demo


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
