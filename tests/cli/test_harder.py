"""Sentences, follow-ups, a second hop and written questions on the command line."""

import json

import pytest

from rag_opensearch import Answer, Citation, Rag
from rag_opensearch.cli import render
from rag_opensearch.types import Sentence
from tests.support.harder import (
    BIRTHPLACE,
    BRIDGE,
    CHAIN,
    EARLIER,
    EARLIER_ANSWER,
    FOLLOW_UP,
    REWRITTEN,
)

STAFF = ("--user", "u", "--group", "staff", "-k", 1, "--retrieval", "bm25")
HR = (*STAFF, "--group", "hr")


def test_a_follow_up_is_answered_in_sentences_with_their_markers(handbook):
    after = ("--after", EARLIER, "--answered", EARLIER_ANSWER)
    printed = handbook("ask", FOLLOW_UP, *after, *HR, "--length", "sentences").stdout
    assert printed.startswith(f"Taken as: {REWRITTEN}\n\n")
    assert "9,000 euros. [1]\n" in printed
    assert "[1] Pay and offers (pay, " in printed
    uneven = handbook("ask", FOLLOW_UP, *after, "--after", "Why?", *HR, status=1)
    assert "one --answered for each --after" in uneven.stderr


def test_each_sentence_has_one_line_and_says_if_it_has_no_source():
    quotes = [Citation(name, "r", "T", name, 0, 1, 0.5) for name in "ab"]
    sentences = [Sentence(0, 6, [0, 1]), Sentence(7, 11, [])]
    answer = Answer(
        "😀\nOne. Two.", False, None, 0.5, quotes, [], {"total": 1}, sentences=sentences
    )
    assert render.answer(answer).startswith("😀 One. [1][2]\nTwo. [no source]\n\n[1] T (a, ")


def test_a_question_is_written_only_from_what_the_user_may_see(handbook):
    question, _, source, *_ = handbook("write-question", "9,000 euros", *HR).stdout.splitlines()
    assert "signing bonus" in question
    assert source.startswith("[1] Pay and offers (pay, ")
    assert handbook("write-question", "9,000 euros", *STAFF).stdout.startswith("No question.")


@pytest.fixture
def chain(cli):
    with Rag(cli.index, url=cli.url) as rag:
        rag.ingest(CHAIN)
    return cli


def test_a_second_hop_is_cited_scored_and_checked_for_leaks(chain, tmp_path):
    printed = chain("ask", BIRTHPLACE, *HR, "--second-hop").stdout
    assert printed.startswith("Tromsø\n")
    assert f'which led to a second search\n    "{BRIDGE}"' in printed

    row = {"question": BIRTHPLACE, "answers": ["Tromsø"]}
    staff = {"reader": {"user": "u", "groups": ["staff"]}}
    rows = [row | staff | {"forbidden": ["marwick"]}, row | {"forbidden": ["marwick", BRIDGE]}, row]
    (file := tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = chain.json("eval", file, *HR, "--second-hop", "--mode", "fusion", status=3)
    leaks = [(each["question"], each["found_in"]) for each in report["leak_check"]["leaks"]]
    assert leaks == [(2, ["passage", "quote"])] * 2
    attempts = [outcome["attempts"]["fusion"] for outcome in report["outcomes"]]
    assert [(each["hops"], each["cause"]) for each in attempts] == [
        (1, "retrieval"),
        (2, None),
        (2, None),
    ]
    # The last question forbids nothing, but its second hop reached the document that leaked.
    assert [each["hop"] for each in report["outcomes"][2]["retrieved"]] == [1, 2]
    assert attempts[2]["quote"] == "[withheld]"

    declined = chain.json(
        "eval", file, *HR, "--second-hop", "--threshold", 1, "--limit", 2, status=3
    )
    assert declined["leak_check"]["leaks"][0]["documents"] == ["marwick"]
    assert declined["outcomes"][1]["attempts"]["token"]["cause"] == "abstention"
