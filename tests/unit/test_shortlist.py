import math

import pytest

from rag_opensearch.retrieval.shortlist import bm25


def test_bm25_follows_the_formula():
    # Two keywords in each text, so that length plays no part.
    scores = bm25(["ferry"], [["ferry", "ferry"], ["ferry", "leaves"], ["train", "leaves"]])
    rarity = math.log(1 + (3 - 2 + 0.5) / (2 + 0.5))
    assert scores == pytest.approx([rarity * 2 * 2.2 / (2 + 1.2), rarity, 0])


def test_bm25_takes_texts_without_words():
    assert bm25(["ferry"], [[], []]) == [0, 0]
    assert bm25(["ferry"], []) == []
