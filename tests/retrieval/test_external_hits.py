import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_opensearch.retrieval.external_hits import MAX_BYTES, cut
from rag_opensearch.retrieval.ranking import bm25


def test_bm25_follows_the_formula():
    # Two keywords in each text, so that length plays no part.
    scores = bm25(["ferry"], [["ferry", "ferry"], ["ferry", "leaves"], ["train", "leaves"]])
    rarity = math.log(1 + (3 - 2 + 0.5) / (2 + 0.5))
    assert scores == pytest.approx([rarity * 2 * 2.2 / (2 + 1.2), rarity, 0])


def test_bm25_takes_texts_without_words():
    assert bm25(["ferry"], [[], []]) == [0, 0]
    assert bm25(["ferry"], []) == []


PIECES = ["A short sentence. ", "word ", "x", "漢", "😀", " ", "\n\n", "\r\n"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(1, 700)), max_size=6))
def test_passages_fit_and_hold_all_of_the_text_in_order(runs):
    text = "".join(piece * count for piece, count in runs)
    passages = [text[start:end] for start, end in cut(text)]
    assert all(0 < len(each.encode()) <= MAX_BYTES and each == each.strip() for each in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_a_passage_ends_with_a_sentence():
    text = "The ferry leaves at nine every morning. " * 100
    assert {text[end - 8 : end] for _, end in cut(text)} == {"morning."}
