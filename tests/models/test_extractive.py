"""A real extractive reader, from its name to cited answers."""

import math
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from rag_opensearch import Decoding, Document, Rag
from rag_opensearch.models import Prompt
from tests.support.endpoint import LEAVE, TWELVE, TWENTY, passages

NAME = "distilbert/distilbert-base-cased-distilled-squad"


@pytest.fixture(scope="module")
def rag():
    return Rag(generator=NAME, precision="fp32")


def read(rag, question, *shown):
    return rag.handle.models.generator().model.read([Prompt(question, shown)])[0]


def test_it_answers_cites_and_shows_a_passage_that_disagrees(rag):
    answer = rag.answer(passages((TWENTY, 0.7), (TWELVE, 0.3)))
    assert (answer.text, answer.citations[0].quote) == ("20 weeks", TWENTY)
    (other,) = answer.alternatives
    assert (other.text, other.citations[0].quote) == ("12 weeks", TWELVE)
    assert rag.answer(passages((TWENTY, 1)), decoding=Decoding(length="sentences")).text == TWENTY


def test_its_shipped_calibration_declines_on_a_passage_that_is_barely_relevant(rag):
    found = rag.rank(LEAVE, [[Document("leave", TWENTY)]])
    assert rag.answer(found).text == "20 weeks"
    weak = replace(found, hits=[replace(found.hits[0], score=-9.0)])
    assert rag.answer(weak).abstained
    assert rag.answer(weak, decoding=Decoding(calibrated=False)).text == "20 weeks"


def test_a_spans_probability_is_the_one_that_transformers_gives(rag):
    tokens = AutoTokenizer.from_pretrained(NAME)(LEAVE, TWENTY, return_tensors="pt")
    with torch.no_grad():
        output = AutoModelForQuestionAnswering.from_pretrained(NAME)(**tokens)
    starts, ends = output.start_logits[0].softmax(0), output.end_logits[0].softmax(0)
    first, last = (
        tokens.char_to_token(TWENTY.index(word), sequence_index=1) for word in ("20", "we")
    )
    reading = read(rag, LEAVE, ("", TWENTY))
    expected = float(starts[first] * ends[last])
    assert math.exp(reading.answers["20 weeks"]) == pytest.approx(expected, abs=0.01)
    assert reading.score("20 weeks") > reading.score("20") > reading.score("0 weeks") == -math.inf


@pytest.mark.parametrize("name", ["Zoë Łukasiewicz-Øberg", "Tom [SEP] Hale", "王小明"])
def test_the_answer_is_the_passages_own_characters_and_never_its_title(rag, name):
    text = f"😀 The garden is kept by {name}."
    (answer,) = read(rag, "Who keeps the garden?", ("The garden is kept by Eva", text)).answers
    assert answer in text
    assert answer != "Eva"


def test_no_passage_an_empty_one_and_a_long_one_do_no_harm(rag):
    assert read(rag, LEAVE).answers == read(rag, LEAVE, ("Leave", "")).answers == {}
    assert "20 weeks" in read(rag, LEAVE, ("", TWENTY + " Lunch is at noon." * 500)).answers
