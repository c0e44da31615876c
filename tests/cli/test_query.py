"""The commands that read: `search`, `ask`, `verify`, `write-question` and `status`."""

import json
import os
import subprocess

import pytest

from rag_opensearch.cli import demo
from tests.support.harder import (
    EARLIER,
    EARLIER_ANSWER,
    FOLLOW_UP,
    REWRITTEN,
)

STAFF = ("--user", "intern", "--group", "staff")
TEXTS = {row["id"]: row["text"] for row in map(json.loads, demo.HANDBOOK.read_text().splitlines())}
UNPAID = "Parental leave is unpaid."
ONE_FOR_STAFF = ("--user", "u", "--group", "staff", "-k", 1, "--retrieval", "bm25")
ONE_FOR_HR = (*ONE_FOR_STAFF, "--group", "hr")


def found(cli, *options):
    return {hit["doc_id"] for hit in cli.json("search", "euros", "--retrieval", "dense", *options)}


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


def test_a_closed_pipe_gives_one_message(handbook):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        result = subprocess.run(handbook.process("status"), stdout=closed, stderr=subprocess.PIPE)
    assert result.returncode == 141
    assert len(result.stderr.splitlines()) == 1


def test_verify_quotes_what_the_user_may_see(handbook):
    printed = handbook("verify", UNPAID, "--user", "u", "--group", "staff").stdout
    assert printed.startswith("Refuted.\n\n[1] Leave (leave, ")
    assert '"Parental leave lasts 20 weeks on full pay."' in printed
    outsider = handbook.json("verify", UNPAID, "--user", "u", "--retrieval", "bm25")
    assert (outsider["label"], outsider["citations"]) == ("not_enough_information", [])


def test_verify_needs_a_reader_and_a_claim(handbook):
    assert "--user" in handbook("verify", UNPAID, status=1).stderr
    assert "The claim is empty" in handbook("verify", " ", "--user", "u", status=1).stderr


def test_a_follow_up_is_answered_in_sentences_with_their_markers(handbook):
    after = ("--after", EARLIER, "--answered", EARLIER_ANSWER)
    printed = handbook("ask", FOLLOW_UP, *after, *ONE_FOR_HR, "--length", "sentences").stdout
    assert printed.startswith(f"Taken as: {REWRITTEN}\n\n")
    assert printed.count("9,000 euros.") == 1
    assert ". [1]\n\n[1] Pay and offers (pay, " in printed
    uneven = handbook("ask", FOLLOW_UP, *after, "--after", "Why?", *ONE_FOR_HR, status=1)
    assert "one --answered for each --after" in uneven.stderr


def test_a_refusal_offers_what_the_user_may_read(handbook):
    words = ("ask", "How long is parental leave?", *ONE_FOR_STAFF, "--threshold", 1)
    printed = handbook(*words, "--length", "short").stdout
    assert printed.startswith("No answer. ")
    assert "not an answer:\n- Leave (leave, " in printed
    assert [hit["doc_id"] for hit in handbook.json(*words)["related"]] == ["leave"]


def test_a_question_is_written_only_from_what_the_user_may_see(handbook):
    question, _, source, *_ = handbook(
        "write-question", "9,000 euros", *ONE_FOR_HR
    ).stdout.splitlines()
    assert "signing bonus" in question
    assert source.startswith("[1] Pay and offers (pay, ")
    assert handbook("write-question", "9,000 euros", *ONE_FOR_STAFF).stdout.startswith(
        "No question."
    )
