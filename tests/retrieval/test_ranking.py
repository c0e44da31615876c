"""Fusion and the prior."""

import numpy as np
import pytest

from rag_opensearch import Hit
from rag_opensearch.retrieval.ranking import Reranking, fuse, log_softmax, rank_prior


def ranking(*names):
    return [Hit(name[0], "r", "", "text", int(name[1:] or 0), 9, 0.0, {}) for name in names]


def test_fusion_favours_agreement_and_keeps_a_documents_passages_apart():
    fused = fuse(ranking("a", "b", "a5"), ranking("c", "b"))
    assert [(hit.doc_id, hit.start) for hit in fused] == [("b", 0), ("a", 0), ("c", 0), ("a", 5)]
    assert fused[0].score == pytest.approx(2 / 4)


def test_the_best_hit_of_one_search_survives_much_agreement_on_others():
    shared = [f"s{number}" for number in range(19)]
    fused = fuse(ranking(*shared), ranking("x", *shared))
    assert "x" in [hit.doc_id for hit in fused[:5]]


def test_far_apart_inner_products_give_their_softmax():
    assert log_softmax([-2, 0, 80], 1.0) == pytest.approx([-82, -80, 0])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_prior_sums_to_one_however_few_passages_are_visible(count):
    for prior in (log_softmax([0.8] * count, 0.02), rank_prior(count)):
        assert len(prior) == count
        assert np.exp(prior).sum() == pytest.approx(min(count, 1))


class Spelt:
    """A reranker that reads each passage's logit from its text."""

    name = "spelt"

    def score(self, _question, passages):
        return [float(text) for _, text in passages]


@pytest.mark.parametrize(
    ("question", "first", "updated", "is_read"),
    [
        ("Who pays?", [9, 3, 2, 1, 0, 0], None, False),
        ("Who pays?", [9, 3, 2, 2, 2, 0], None, True),
        ("Who pays?", [3, -9, -9, -9, -9, -9], None, True),
        ("Who pays?", [9, 3, 2, 1, 0, 0], "2026-01-01", True),
        ("Who pays for room 12?", [9, 3, 2, 1, 0, 0], None, True),
    ],
)
def test_the_last_hits_are_left_unread_only_behind_a_clear_winner(
    question, first, updated, is_read
):
    hits = [Hit(f"d{n}", "r", "", str(logit), 0, 9, 0.0, {}) for n, logit in enumerate(first)]
    hits.append(Hit("last", "r", "", "2.5", 0, 9, 0.0, {}, updated=updated))
    hints = {(hit.document, hit.end): 0.0 for hit in hits}
    found = Reranking(Spelt(), question, {}, hints=hints).judged(hits, 5)
    assert ("last" in [hit.doc_id for hit in found.hits]) == is_read
