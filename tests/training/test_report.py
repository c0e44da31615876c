"""Which changes in the scores count as harm."""

import pytest

from rag_opensearch.training.report import changes, harms


@pytest.mark.parametrize(
    ("after", "causes"),
    [
        ({"accuracy": 60, "wrong_verdicts": 15, "recall": 79}, []),
        ({"accuracy": 40, "wrong_verdicts": 10, "recall": 80}, []),
        ({"accuracy": 39, "wrong_verdicts": 10, "recall": 80}, ["right less often"]),
        ({"accuracy": 60, "wrong_verdicts": 25, "recall": 80}, ["verdicts are wrong"]),
        ({"accuracy": 60, "wrong_verdicts": 10, "recall": 65}, ["finds less"]),
    ],
)
def test_a_gain_that_comes_from_guessing_or_costs_recall_is_a_harm(after, causes):
    before = {"accuracy": 40, "wrong_verdicts": 10, "recall": 80}
    rows = [
        [{name: float(n < count) for name, count in side.items()} for n in range(100)]
        for side in (before, after)
    ]
    for harm, cause in zip(harms(changes(*rows)), causes, strict=True):
        assert cause in harm
