"""What becomes of a passage in which the generator finds no answer."""

import math
from dataclasses import replace

import pytest

from rag_opensearch import Decoding, Hit, Rag
from rag_opensearch.calibration import DEFAULT_CALIBRATION, Calibration
from rag_opensearch.models import Reader, Reading
from rag_opensearch.types import Retrieved

QUESTION = "Who approves parental leave?"
PAY = "Payroll pays for parental leave, which lasts 26 weeks."
APPROVAL = "Your line manager approves parental leave."
GUESSING = Decoding(abstain=False, length="short")


@pytest.fixture(scope="module")
def rag():
    return Rag()


def found(*texts, prior=(0.7, 0.3), calibration=DEFAULT_CALIBRATION):
    hits = [Hit(str(n), "r", "", text, 0, len(text), 5.0, {}) for n, text in enumerate(texts)]
    log_prior = [math.log(each) for each in prior]
    return Retrieved(QUESTION, hits, log_prior, True, calibrations=(calibration,))


class Echo(Reader):
    """Replies with the first line of its passage, and is certain that it has no answer."""

    name = DEFAULT_CALIBRATION.generator

    def read(self, prompts):
        lines = (prompt.passages[0][1].splitlines()[0] for prompt in prompts)
        return [Reading({line: -0.1}, no_answer=math.inf) for line in lines]


@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_the_reader_overrules_the_reranker_unless_an_older_calibration_is_served(rag, mode):
    stored = {name: v for name, v in DEFAULT_CALIBRATION.stored.items() if name != "keeps_doubt"}
    older = Calibration.from_stored(stored | {"format": 2})
    new, old = (
        rag.answer(
            found(PAY, APPROVAL, prior=(0.85, 0.15), calibration=each), mode=mode, decoding=GUESSING
        )
        for each in (DEFAULT_CALIBRATION, older)
    )
    assert [each.quote for each in new.citations] == [APPROVAL]
    assert "manager" not in old.text
    assert new.passages[0].posterior < 0.5 < old.passages[0].posterior


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_the_generators_word_for_no_answer_is_never_shown(rag, mode, calibrated):
    texts = "Lunch is at noon.", "The lift was serviced in May.", "It rained.", APPROVAL
    decoding = replace(GUESSING, calibrated=calibrated, stop_early=False, beams=3)
    answer = rag.answer(found(*texts, prior=[0.25] * 4), mode=mode, decoding=decoding)
    shown = [answer.text, *(each.text for each in answer.alternatives)]
    assert "line manager" in answer.text
    assert not [text for text in shown if text.lower().startswith("unan")]


@pytest.mark.parametrize("reply", ["unanswerable", "Unanswerable."])
def test_a_reader_that_only_says_so_gives_no_answer(reply):
    rag = Rag(generator=Echo())
    assert rag.answer(found(reply, reply)).abstained
    assert rag.answer(found(reply, reply), decoding=GUESSING).text == ""
    answer = rag.answer(found("unanimous", reply, prior=(0.5, 0.4)), decoding=GUESSING)
    assert (answer.text, answer.alternatives) == ("unanimous", [])
