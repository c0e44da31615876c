"""`calibrate`: labels fit each form's model. Without them it may loosen, and never tightens."""

from dataclasses import replace

import pytest

from rag_opensearch import Acl, Document, Principal, Rag
from rag_opensearch.calibration import DEFAULT_CALIBRATION, SIGNALS, Logistic
from rag_opensearch.cli import render
from rag_opensearch.evaluation import Question, calibrate
from rag_opensearch.evaluation.calibrating import Example, loosened, starting_point

GATE = Logistic(weights={"relevance": 1.0}, bias=0.0, threshold=0.5)
GATED = replace(DEFAULT_CALIBRATION, answerable=GATE)


def scoring(relevances, right=True):
    signals = ({**dict.fromkeys(SIGNALS, 0.0), "relevance": each} for each in relevances)
    return [Example(number, each, right) for number, each in enumerate(signals)]


def test_easy_questions_and_wrong_answers_raise_no_threshold():
    assert loosened(GATED, scoring(range(5, 25)) + scoring([-9, 9] * 20, right=False)) == GATED


def test_a_gate_is_lowered_until_it_declines_a_tenth():
    examples = scoring(range(-10, 10))
    gate = loosened(GATED, examples).answerable
    assert [gate.accepts(each.signals) for each in examples] == [False] * 2 + [True] * 18
    assert loosened(GATED, examples[:19]) == GATED


def test_a_fit_to_the_users_own_questions_is_kept():
    own = replace(GATED, answerable=None, threshold=0.9)
    assert loosened(own, scoring(range(-10, 10))) == own


@pytest.fixture
def rooms(opensearch_url, index_name):
    texts = [f"the team of {name} meets in room {n}." for n, name in enumerate(NAMES.split(), 101)]
    with Rag(index_name, url=opensearch_url, profile="fast") as rag:
        rag.ingest(Document(text, text, acl=Acl(public=True)) for text in texts)
        yield rag


NAMES = """sales design legal finance support research security catering payroll marketing shipping
    training testing planning printing buying editing cleaning gardening hiring billing travel
    storage quality safety events media transport repairs audit"""


def test_written_questions_are_stored_only_where_they_loosen(rooms, monkeypatch):
    monkeypatch.setattr("rag_opensearch.evaluation.calibrating.MIN_ANSWERS", 3)
    who = Principal("u1")

    def present():
        known = rooms.retrieve("Which room?", who).calibrations
        return next(each for each in known if each.generator == rooms.model_names()[0])

    shipped = present()
    rooms.set_calibration(replace(shipped, answerable=replace(shipped.answerable, threshold=1.0)))
    report = calibrate(rooms, None, who, hide=0)
    assert (report.saved, report.calibration) == (True, present())
    assert replace(present(), answerable=shipped.answerable) == shipped
    assert report.coverage >= 0.9
    assert "declines less" in render.calibration(report)

    rooms.set_calibration(loose := replace(shipped, answerable=replace(GATE, threshold=0.0)))
    report = calibrate(rooms, None, who, hide=0)
    assert (report.saved, report.changed, present()) == (False, False, loose)


def test_labelled_how_to_questions_fit_the_model_for_excerpts_alone(opensearch_url, index_name):
    who, names = Principal("u1"), NAMES.split()[:20]
    steps = {name: f"To join the {name} team, send form {n}." for n, name in enumerate(names, 101)}
    asked = [
        Question(f"How do I join the {name} team?", (text,), (name,), needs=(text[-9:-1],))
        for name, text in steps.items()
    ]
    with Rag(index_name, url=opensearch_url, profile="fast") as rag:
        rag.ingest(Document(name, text, acl=Acl(public=True)) for name, text in steps.items())
        start = starting_point(rag)
        fitted = calibrate(rag, asked, who, hide=0).calibration
        answer = rag.ask(asked[0].text, who)
        assert rag.retrieve(asked[0].text, who).calibrations[0] == fitted
    assert (fitted.weights, fitted.bias) == (start.weights, start.bias)
    assert answer.text == steps[names[0]]
    assert answer.confidence == pytest.approx(fitted.excerpt.confidence(answer.signals))
    shipped = start.excerpt or DEFAULT_CALIBRATION.excerpt
    assert answer.confidence > shipped.confidence(answer.signals), "every answer was right"
    assert fitted.excerpt.threshold == fitted.threshold
