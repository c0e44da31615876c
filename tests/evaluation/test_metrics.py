"""Scores and their intervals."""

import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation import metrics
from rag_opensearch.evaluation.metrics import calibration_error, contains, exact_match, f1, is_right


@pytest.mark.parametrize(
    ("prediction", "answers", "matches", "overlap"),
    [
        ("The  U.S. Army!", ["navy", "us army"], True, 1),
        ("20 paid weeks", ["20 weeks", "weeks"], False, 0.8),
        ("no no no", ["no"], False, 0.5),
        ("the", ["Paris"], False, 0),
        (None, ["Paris"], False, 0),
        (None, ["A"], False, 0),
        (None, [], True, 1),
        ("the", [], False, 0),
        ("Yes. Staff may work from home.", ["yes"], True, 1),
        ("Yes. There is no limit.", ["No."], False, 0),
        ("No limit", ["no"], False, 2 / 3),
    ],
)
def test_answers_are_scored_as_squad_scores_them(prediction, answers, matches, overlap):
    assert exact_match(prediction, answers) is matches
    assert f1(prediction, answers) == pytest.approx(overlap)


@pytest.mark.parametrize(
    ("prediction", "form", "answer", "right"),
    [
        ("Yes. Staff may work from home.", "verdict", "Yes, if your manager agrees.", True),
        ("No. Staff may work from home.", "verdict", "Yes, staff may work from home.", False),
        ("There is no limit on that.", "sentences", "no", False),
        ("No. 2", "phrase", "No. 1", False),
        ("Parental leave lasts 20 weeks on full pay.", "sentences", "20 weeks", True),
        ("Parental leave lasts 20 weeks on full pay.", "phrase", "20 weeks", False),
        ("Parental leave lasts 12 weeks on full pay.", "sentences", "20 weeks of full pay", False),
        ("- Open Settings\n- Choose Sound\n- Turn it off", "block", "Settings, then Sound", True),
        ("It lasts 20 weeks. " + "So it is. " * 70, "block", "20 weeks", False),
    ],
)
def test_a_verdict_decides_and_a_long_answer_may_hold_the_short_one(
    prediction, form, answer, right
):
    assert is_right(prediction, [answer], form) is right


def test_containing_an_answer_means_its_whole_words_in_a_row():
    assert contains("In PARIS's old\nquarter", "Paris")
    assert contains("In Paris's old\nquarter", "the old quarter.")
    assert not contains("In 1984", "19")
    assert not contains("The", "the")


@pytest.mark.parametrize(
    ("successes", "n", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611)]
)
def test_a_share_has_wilsons_interval(successes, n, low, high):
    estimate = metrics.share([number < successes for number in range(n)])
    assert (estimate.low, estimate.high) == pytest.approx((low, high), abs=1e-4)


def test_the_bootstrap_repeats_and_agrees_with_the_normal_interval():
    estimate = metrics.mean([0, 1] * 200)
    assert estimate == metrics.mean([0, 1] * 200)
    assert (estimate.low, estimate.high) == pytest.approx((0.451, 0.549), abs=0.006)


def test_pairing_finds_a_gain_that_separate_intervals_hide():
    first, second = [1] * 58 + [0] * 42, [1] * 50 + [0] * 50
    assert metrics.mean(first).low < metrics.mean(second).high
    assert metrics.paired_difference(first, second).low > 0


def test_calibration_error_weighs_each_bins_gap_by_its_size():
    assert calibration_error([0.9, 1, 0.95, 0.25], [True, True, False, False]) == pytest.approx(
        3 / 4 * (0.95 - 2 / 3) + 1 / 4 * 0.25
    )
    assert calibration_error([0.29, 0.3], [True, False]) == pytest.approx((0.71 + 0.3) / 2)
    assert is_right("20 days", ["20 weeks"])
    assert not is_right("20 paid days", ["20 weeks"])


@pytest.mark.parametrize(("claimed", "right"), [([], []), ([0.5], []), ([float("nan")], [True])])
def test_calibration_error_needs_a_probability_for_each_answer(claimed, right):
    with pytest.raises(InputError, match="confidence"):
        calibration_error(claimed, right)
