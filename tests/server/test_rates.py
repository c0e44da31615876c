import pytest

from rag_opensearch.server.auth import Rates
from rag_opensearch.server.problems import Refusal


@pytest.mark.parametrize("per_minute", [1, 7, 600])
def test_a_minutes_worth_can_be_spent_at_once_and_then_refills_evenly(per_minute):
    now = 1_000_000.0
    rates = Rates(per_minute, lambda: now)
    for _ in range(per_minute):
        rates.spend("a")
    for _ in range(3):
        with pytest.raises(Refusal) as refused:
            rates.spend("a")
        assert refused.value.retry_after == pytest.approx(60 / per_minute)
        now += refused.value.retry_after
        rates.spend("a")
    rates.spend("b")
