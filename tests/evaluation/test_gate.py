"""Limits on scores, and comparisons with an earlier report."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation import (
    Gate,
    Question,
    evaluate,
    write_json,
)
from rag_opensearch.evaluation.gate import chance_of_drops
from tests.support.evaluation import DECLINED, LEAVE, WHO, Script, run, said, scoring

pytestmark = pytest.mark.usefixtures("few_resamples")


def test_limits_hold_for_each_mode_and_for_a_baseline_only_by_name():
    limits = Gate(minimum={"em": 0.6, "top-passage.f1": 0.61, "mrr": 0}, maximum={"wrong": 0.39})
    report = scoring(range(12), gate=limits, methods=["token", "top-passage"])
    assert [(check.score, check.passed) for check in report.checks] == [
        ("token.em", True),
        ("top-passage.f1", False),
        ("mrr", False),
        ("token.wrong", False),
    ]
    assert "mrr is measured by no question" in report.failures[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"minimum": {"em": 60}}, "from 0 to 1"),
        ({"minimum": {"em": float("nan")}}, "from 0 to 1"),
        ({"minimum": {"accuracy": 0.5}}, "Unknown score"),
        ({"minimum": {"token.mrr": 0.5}}, "Unknown score"),
        ({"minimum": {"sequence.em": 0.5}}, "does not score"),
        ({"tolerance": 0.1}, "--against"),
        ({"against": "absent.json"}, "absent.json"),
    ],
)
def test_a_gate_that_cannot_judge_the_run_is_refused_before_any_question(options, cause):
    script = Script({})
    with pytest.raises(InputError, match=cause):
        evaluate(script, [Question("q", ())], WHO, ["token"], gate=Gate(**options))
    assert script.readers == []


@pytest.mark.parametrize(
    ("right", "tolerance", "passed"),
    [
        (range(15), 0, True),
        (range(20), 0, True),
        (range(11), 0, True),
        (range(10), 0, False),
        (range(6, 18), 0, True),
        (range(10), 0.25, True),
        (range(10), 0.24, False),
    ],
)
def test_only_a_drop_beyond_both_chance_and_the_tolerance_fails(right, tolerance, passed):
    gate = Gate(against=scoring(range(15)), tolerance=tolerance)
    assert scoring(right, gate=gate).passed is passed


def test_the_chance_of_a_drop_is_the_sign_tests_and_allows_for_several_scores():
    lost_8_won_2 = np.array([[1.0]] * 8 + [[-1.0]] * 2 + [[0.0]] * 90)
    assert chance_of_drops(lost_8_won_2) == pytest.approx([56 / 1024], abs=0.005)
    apart = np.repeat(np.eye(2), 5, axis=0)
    assert chance_of_drops(apart) == pytest.approx([1 - (31 / 32) ** 2] * 2, abs=0.005)


def test_questions_pair_by_content_and_changed_ones_are_counted_out():
    gate = Gate(against=scoring(range(20)))
    same = [(Question(f"q{n}", ("20 weeks",)), [LEAVE], said("20 weeks")) for n in range(9, 0, -1)]
    edited = [(Question(f"q{n}", ("28 days",)), [LEAVE], DECLINED) for n in range(10, 20)]
    report = run(*same, *edited[:9], gate=gate)
    compared = report.comparison
    assert (compared.paired, compared.added, compared.removed, report.passed) == (9, 9, 11, True)
    for turns in ([*same, *edited], same[:4]):
        with pytest.raises(InputError, match="needs half, and at least 5"):
            run(*turns, gate=gate)
    with pytest.raises(InputError, match="did not score sequence"):
        run(*same, gate=gate, methods=["sequence"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_unversioned_report_can_be_compared_with(tmp_path, encoding):
    outcomes = [
        {
            "question": {"text": f"q{n}", "answers": ["20 weeks"], "gold": [], "source": "q:1"},
            "gold_rank": None,
            "answer_rank": 1,
            "attempts": {"token": {"text": "20 weeks", "exact_match": True, "f1": 1.0}},
        }
        for n in range(20)
    ]
    (tmp_path / "old").write_text(json.dumps({"questions": 20, "outcomes": outcomes}), encoding)
    report = scoring(range(10), gate=Gate(against=tmp_path / "old"))
    assert [line.split()[0] for line in report.failures] == ["token.em", "token.f1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("[]", "not a report"),
        ('{"version": 2}', "format 2"),
        ('{"outcomes": [{"question": "hush"}]}', "outcomes.0.question"),
    ],
)
def test_a_file_that_is_no_report_is_refused_unquoted(tmp_path, text, cause):
    (tmp_path / "old").write_text(text)
    with pytest.raises(InputError, match=cause) as refusal:
        Gate(against=tmp_path / "old")
    assert "hush" not in str(refusal.value)


def test_a_saved_report_has_its_version_and_reads_back(tmp_path):
    report = scoring(range(15))
    write_json(report, tmp_path / "old")
    assert json.loads((tmp_path / "old").read_text())["version"] == 1
    assert asdict(Gate(against=tmp_path / "old").apply(report))["comparison"]["paired"] == 20
