"""The arithmetic of confidence, and of answers that are one in all but spelling."""

from dataclasses import replace

import numpy as np
import pytest

from rag_opensearch.calibration import DEFAULT_CALIBRATION, FORMAT, SIGNALS, Calibration
from rag_opensearch.errors import IncompatibleIndexError
from rag_opensearch.evaluation import calibrating
from rag_opensearch.evaluation.calibrating import Example, Point
from rag_opensearch.evaluation.metrics import is_right
from rag_opensearch.generation.mixture import Candidate, merged

WEIGHTS = dict(zip(SIGNALS, [-1.0, 2.0, 0.0, 0.5, -0.5, 0.3, 0.0], strict=True))
TRUTH = replace(DEFAULT_CALIBRATION, bias=0.5, weights=WEIGHTS)


def drawn(count, spread=1.0):
    random = np.random.default_rng(0)
    values = random.normal(0, spread, (count, len(SIGNALS)))
    rows = [dict(zip(SIGNALS, row, strict=True)) for row in values]
    return [Example(n, row, random.random() < TRUTH.confidence(row)) for n, row in enumerate(rows)]


@pytest.mark.parametrize("spread", [1.0, 4.0])
def test_the_weights_behind_many_examples_are_recovered(spread):
    fitted = calibrating.fit_weights(drawn(5000, spread), DEFAULT_CALIBRATION)
    assert fitted.weights == pytest.approx(TRUTH.weights, abs=0.2)
    assert fitted.bias == pytest.approx(TRUTH.bias, abs=0.2)


def test_without_examples_the_weights_stay():
    assert calibrating.fit_weights([Example(0, {}, False)], TRUTH) == TRUTH


def test_a_held_out_confidence_does_not_depend_on_its_own_label():
    examples = drawn(40)
    flipped = [replace(examples[0], right=not examples[0].right), *examples[1:]]
    before, after = (calibrating.held_out(each, TRUTH) for each in (examples, flipped))
    assert (before[0] == after[0], before[1] == after[1]) == (True, False)


def test_the_curve_counts_ties_together_and_declined_askings_against_coverage():
    curve = calibrating.risk_coverage(np.array([0.9, 0.5, 0.5, 0.2, 0]), [1, 0, 1, 1, 0])
    assert curve == [Point(0.9, 0.2, 0), Point(0.5, 0.6, 1 / 3), Point(0.2, 0.8, 0.25)]
    assert [calibrating.widest(curve, rate).threshold for rate in (0.1, 0.3)] == [0.9, 0.2]
    assert calibrating.widest(curve[1:], 0.1) is None


@pytest.mark.parametrize(
    ("first_right", "second_right", "temperature"), [(50, 0, 0.35), (25, 25, 3.0), (2, 0, 1.0)]
)
def test_the_temperature_moves_only_on_evidence(first_right, second_right, temperature):
    prior = np.log([0.8, 0.2]).tolist()
    cases = first_right * [(prior, [True, False])] + second_right * [(prior, [False, True])]
    assert calibrating.best_temperature([*cases, (prior, [False, False]), ([], [])]) == temperature


def test_a_stored_calibration_is_read_back_and_another_format_is_not():
    assert Calibration.from_stored(TRUTH.stored) == TRUTH
    more = {"weights": TRUTH.weights | {"length": 1.0}}
    for later in {"format": FORMAT + 1}, more, {"answerable": TRUTH.stored["answerable"] | more}:
        with pytest.raises(IncompatibleIndexError, match="later release"):
            Calibration.from_stored(TRUTH.stored | later)
    for damage in {"format": 0}, {"format": 1.5}, {"weights": {"relevance": 1.0}}:
        with pytest.raises(KeyError):
            Calibration.from_stored(TRUTH.stored | damage)


def test_a_signal_that_is_added_later_has_no_weight_in_a_stored_calibration(monkeypatch):
    stored, signals = TRUTH.stored, dict.fromkeys([*SIGNALS, "length"], 0.5)
    expected = TRUTH.confidence(signals)
    monkeypatch.setattr("rag_opensearch.calibration.SIGNALS", tuple(signals))
    assert Calibration.from_stored(stored).confidence(signals) == expected


def test_a_calibration_of_format_1_is_served_as_it_was_fitted_and_written_in_the_newest():
    stored = {
        "format": 1,
        "generator": "g",
        "reranker": None,
        "weights": {"relevance": 0, "log_probability": 1, "agreement": 0, "unanswerable": -1},
        "bias": 0.5,
        "threshold": 0.3,
        "temperature": 2.0,
    }
    read = Calibration.from_stored(stored)
    unset = {"one_pass": False, "answerable": None, "keeps_doubt": False, "excerpt": None}
    weights = stored["weights"] | {"off_topic": 0, "own_case": 0, "lead": 0}
    assert read.stored == stored | unset | {"format": FORMAT, "weights": weights}


def test_spellings_of_one_answer_are_summed_and_different_answers_are_not():
    texts = ["The Hague", "hague.", "2.5", "25", "-25", "vitamin A", "vitamin", "A", "the"]
    candidates = [Candidate((n,), np.log(0.1), np.eye(2)[n % 2]) for n in range(len(texts))]
    first, *rest = merged(candidates, lambda candidate: texts[candidate.reply[0]])
    assert (first.reply, np.exp(first.log_probability)) == ((0,), pytest.approx(0.2))
    assert first.posterior == pytest.approx([0.5, 0.5])
    assert [texts[each.reply[0]] for each in rest] == texts[2:]


@pytest.mark.parametrize(
    ("said", "answer", "right"),
    [("12 weeks", "20 weeks", False), ("2005", "May 2005", True), ("in 9,000 B", "9000 B", True)],
)
def test_half_of_the_words_do_not_make_another_number_right(said, answer, right):
    assert is_right(said, [answer]) is right
