"""Useful answers and dead ends, from the question file to the gate."""

import json
from dataclasses import replace

import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation import Gate, Question, read_questions, render, write_json
from rag_opensearch.evaluation.needs import has_evidence, is_useful
from rag_opensearch.evaluation.report import FormChange, FormUse
from rag_opensearch.types import Turn
from tests.support.evaluation import DECLINED, LEAVE, PAY, run, said

pytestmark = pytest.mark.usefixtures("few_resamples")


def asked(text, needs=("20 weeks", "full pay")):
    return Question(text, ("Twenty weeks, paid.",), needs=needs, evidence="lasts **20 weeks**")


def told(useful, total=12, gate=None, **question):
    whole = replace(said(LEAVE.text, LEAVE), form="sentences")
    turns = [
        (asked(f"q{n}", **question), [LEAVE], whole if n < useful else DECLINED)
        for n in range(total)
    ]
    return run(*turns, gate=gate)


@pytest.mark.parametrize(
    ("text", "needs", "useful"),
    [
        ("Up to **3.85%**,\nby 3:30 PM.", ["3 85", "3 30 ?p ?m"], True),
        ("Up to 3.85%.", ["3 85", "3 30"], False),
        ("No. Don\N{RIGHT SINGLE QUOTATION MARK}t turn it off.", [r"^no\b", "don t turn"], True),
        ("There is no rule.", [r"^no\b"], False),
        ("Set MAX_SIZE.", ["Max_size"], True),
        (None, [".*"], False),
    ],
)
def test_a_useful_answer_matches_every_pattern_as_plain_words(text, needs, useful):
    assert is_useful(text, needs, None) is useful


@pytest.mark.parametrize(
    ("kind", "most"), [("factual", 40), ("yesno", 80), ("keyword", 80), ("list", 200), (None, 200)]
)
def test_a_useful_answer_is_no_longer_than_its_kind_allows(kind, most):
    assert [is_useful("word " * n, ["word"], kind) for n in (most, most + 1)] == [True, False]


def test_evidence_is_found_as_whole_words_with_or_without_its_markup():
    assert has_evidence("Tools that cannot be\nused.", "that _cannot_ be **used")
    assert not has_evidence("It lasts 120 weeks.", "20 weeks")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"needs": "20 weeks"}, "must be a list"),
        ({"needs": ["a"] * 21}, "up to 20"),
        ({"needs": ["a", 7]}, "Pattern 2 .* must be text"),
        ({"needs": [" "]}, "1 to 500"),
        ({"needs": ["(20"]}, "no regular expression"),
        ({"needs": ["(a{1000}){3000}"]}, "too many repeats"),
        ({"needs": ["(" * 30 + "a" + ")+" * 30]}, "too many repeats"),
        ({"needs": ["(?x)a{ 9 999 999}"]}, "a flag"),
        ({"needs": ["(" * 500]}, "too deeply"),
        ({"needs": ["a"], "answers": []}, "no `answers`"),
        ({"needs": ["a"], "evidence": "**"}, "no words"),
        ({"needs": ["a"], "evidence": ["a"]}, "`evidence` must be text"),
        ({"needs": ["a"], "kind": 1}, "`kind` must be text"),
        ({"history": ["Who?"]}, "`history` must be a list"),
        ({"history": [{"question": 1}]}, "must be text"),
    ],
)
def test_a_bad_row_names_its_line(tmp_path, row, cause):
    (path := tmp_path / "q.jsonl").write_text(json.dumps({"question": "?", "answers": ["a"]} | row))
    with pytest.raises(InputError, match=f"q.jsonl:1: .*{cause}"):
        read_questions(path)


def test_a_pattern_that_would_never_finish_is_stopped():
    with pytest.raises(InputError, match=r"Question 1: Pattern 1 of `needs` takes too long"):
        run((asked("q", ["(a|aa)+$"]), [LEAVE], said("a" * 80 + "b")))


def test_a_table_and_json_give_the_same_question(tmp_path):
    row = {"question": "And?", "answers": ["a"], "needs": ["[0-9]+|ten", "days"], "kind": "list"}
    row |= {"evidence": "ten days", "history": [{"question": "Who?"}]}
    (tmp_path / "q.jsonl").write_text(json.dumps(row))
    (tmp_path / "q.csv").write_text(
        "question,answers,Needs,kind,evidence,history\n"
        'And?,a,"[0-9]+|ten\ndays",list,ten days,"[{""question"": ""Who?""}]"\n'
        'And?,a,"[""[0-9]+|ten"", ""days""]",list,ten days,"[{""question"": ""Who?""}]"\n'
    )
    expected = Question("And?", ("a",), needs=("[0-9]+|ten", "days"), evidence="ten days")
    expected = replace(expected, kind="list", history=(Turn("Who?"),))
    found = [*read_questions(tmp_path / "q.jsonl"), *read_questions(tmp_path / "q.csv")]
    assert found == [expected] * 3


def test_another_meaning_of_evidence_is_ignored_without_needs(tmp_path):
    row = {"claim": "It is.", "label": "SUPPORTS", "evidence": [[1, "page"]], "kind": 3}
    (path := tmp_path / "q.jsonl").write_text(json.dumps(row))
    assert read_questions(path, claims=True) == [Question("It is.", ("SUPPORTS",))]


def test_a_dead_end_is_not_useful_and_shows_the_evidence_nowhere():
    halves = [LEAVE.part(21, 42).citation(1), LEAVE.part(0, 20).citation(1)]
    replies = [
        replace(said(LEAVE.text, PAY), form="sentences"),
        replace(said("20 weeks"), form="phrase", citations=halves),
        replace(DECLINED, related=[PAY, LEAVE]),
        replace(DECLINED, related=[PAY]),
        replace(said("9,000 euros", PAY), form="phrase"),
    ]
    report = run(
        *((asked(f"q{n}"), [LEAVE], reply) for n, reply in enumerate(replies)),
        (Question("none", ()), [LEAVE], DECLINED),
    )
    attempts = [outcome.attempts["token"] for outcome in report.outcomes]
    assert [each.useful for each in attempts] == [True, False, False, False, False, None]
    assert [each.dead_end for each in attempts] == [False, False, False, True, True, None]
    scores = report.methods["token"]
    assert (scores.useful.value, scores.dead_ends.value) == (0.2, 0.4)
    assert (scores.unanswerable_answered.value, scores.unanswerable_answered.n) == (0, 1)
    assert scores.misses == {"retrieval": 0, "generation": 2, "abstention": 2}
    assert scores.forms == {"phrase": FormUse(2, 2.5), "sentences": FormUse(1, 8)}
    rows = [row for table in render.score_tables(report) for row in table]
    assert ["token", "20.0 [3.6, 62.4]", "40.0 [11.8, 76.9]", "0.0 [0.0, 79.3]"] in rows
    assert ["token, phrase", "2", "2.5"] in rows


def test_limits_hold_for_usefulness_and_for_forms():
    minimum = {"useful": 0.5, "sentences_count": 7, "block_words": 1}
    maximum = {"dead_ends": 0.4, "sentences_words": 8, "block_count": 0}
    report = told(6, gate=Gate(minimum=minimum, maximum=maximum))
    assert [check.passed for check in report.checks] == [True, False, False, False, True, True]
    assert ["token.sentences_words", "8.0", "maximum 8", "passed"] in render.gate_tables(report)[0]
    with pytest.raises(InputError, match="0 or more"):
        Gate(maximum={"phrase_words": -1})


def test_more_dead_ends_fail_a_comparison_and_fewer_do_not(tmp_path):
    write_json(told(9), tmp_path / "old")
    gate = Gate(against=tmp_path / "old")
    worse = told(1, gate=gate)
    failed = {each.score: each for each in worse.comparison.changes if not each.passed}
    assert {"token.useful", "token.dead_ends"} <= failed.keys()
    assert (failed["token.dead_ends"].worse, failed["token.dead_ends"].before) == (8, 0.25)
    assert worse.comparison.forms == [
        FormChange("token", "sentences", FormUse(9, 8), FormUse(1, 8))
    ]
    assert told(12, gate=Gate(against=worse)).passed


def test_usefulness_is_not_compared_where_the_needs_were_edited():
    report = told(12, needs=["28 days"], gate=Gate(against=told(12)))
    assert (report.comparison.paired, report.passed) == (12, True)
    assert "token.useful" not in [each.score for each in report.comparison.changes]


def test_answering_more_unanswerable_questions_fails_a_comparison():
    def replying(reply, gate=None):
        return run(*((Question(f"q{n}", ()), [LEAVE], reply) for n in range(8)), gate=gate)

    report = replying(said("20 weeks"), Gate(against=replying(DECLINED)))
    assert "token.unanswerable_answered went from 0.000 to 1.000: 8 q" in report.failures[-1]
