import pytest

from rag_opensearch.evaluation import metrics


@pytest.fixture
def few_resamples(monkeypatch):
    monkeypatch.setattr(metrics, "_RESAMPLES", 100)
