"""Prometheus metrics. No label comes from a request, so none names a user or a document."""

from typing import Final

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from rag_opensearch.generation.claims_verdict import Verdict
from rag_opensearch.types import Answer, WrittenQuestion

_SECONDS: Final = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def seconds(name: str, about: str, label: str) -> Histogram:
            return Histogram(name, about, [label], registry=registry, buckets=_SECONDS)

        self.requests = Counter(
            "rag_opensearch_requests",
            "Requests; 499 is a client that left.",
            ["route", "status"],
            registry=registry,
        )
        self.latency = seconds(
            "rag_opensearch_request_seconds", "Time until a reply starts.", "route"
        )
        self.waits = seconds("rag_opensearch_queue_wait_seconds", "Time spent in a queue.", "queue")
        self._stages = seconds(
            "rag_opensearch_stage_seconds", "Time in each stage of an answer.", "stage"
        )
        self.queued = Gauge(
            "rag_opensearch_queued", "Requests waiting.", ["queue"], registry=registry
        )
        self.batches = Histogram(
            "rag_opensearch_batch_size",
            "Questions in a batch.",
            registry=registry,
            buckets=(1, 2, 4, 8, 16),
        )
        self.answers = Counter(
            "rag_opensearch_answers",
            "Questions and claims by how they ended.",
            ["outcome"],
            registry=registry,
        )

    def answered(self, answer: Answer | Verdict | WrittenQuestion) -> None:
        if isinstance(answer, WrittenQuestion):
            self.answers.labels("no_question" if answer.text is None else "question").inc()
            return
        if isinstance(answer, Verdict):
            self.answers.labels(answer.label).inc()
        else:
            self.answers.labels("abstained" if answer.abstained else "answered").inc()
        for name, seconds in answer.timings.items():
            if name != "total":
                self._stages.labels(name).observe(seconds)
