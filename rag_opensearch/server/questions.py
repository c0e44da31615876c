"""Runs a batch of waiting questions: each is retrieved alone, then all are decoded together.

Claims and questions to be written wait in the same queue. They run one by one, after the rest.
"""

from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rag_opensearch.generation.claims_verdict import Verdict
from rag_opensearch.generation.pending import Pending
from rag_opensearch.rag import Rag
from rag_opensearch.retrieval.timing import start_span
from rag_opensearch.server.lanes import Job, one_by_one
from rag_opensearch.server.metrics import Metrics
from rag_opensearch.settings import Decoding
from rag_opensearch.types import Answer, Mode, Retrieved, WrittenQuestion


@dataclass(frozen=True)
class Question:
    retrieve: Callable[[], Retrieved]
    """Called when its turn comes, so that a revocation made while it waited holds."""
    mode: Mode | None
    decoding: Decoding = field(default_factory=Decoding)
    retrieved: Future[Retrieved] = field(default_factory=Future)


@dataclass(frozen=True)
class Claim(Question):
    """Its result is a Verdict."""

    mode: None = None


Writing = Callable[[], WrittenQuestion]


def answer_batch(rag: Rag, metrics: Metrics, batch: list[Job[Any]]) -> None:
    """Each job's work is a Question or a Writing."""
    metrics.batches.observe(len(batch))
    found = [(job, _retrieve(job)) for job in batch if isinstance(job.work, Question)]
    pending, claims = [], []
    for job, retrieved in found:
        if retrieved is not None and not job.result.done():
            span = job.context.run(start_span, "generate")
            span.set_attribute("rag.batch_size", len(batch))
            job.result.add_done_callback(lambda _, span=span: span.end())  # type: ignore[misc]
            if isinstance(job.work, Claim):
                claims.append((job, retrieved))
            else:
                pending.append(Pending(retrieved, job.work.mode, job.result, job.work.decoding))
    if pending:
        rag.settle(pending)
    for job, retrieved in claims:
        try:
            job.finish(rag.judge(retrieved, cancelled=job.result.cancelled))
        except Exception as error:
            job.fail(error)
    for job in batch:
        if not isinstance(job.work, Question) and not job.result.cancelled():
            one_by_one([job])


def count_outcome(metrics: Metrics, result: Future[Answer | Verdict | WrittenQuestion]) -> None:
    if result.cancelled():
        metrics.answers.labels("abandoned").inc()
    elif result.exception():
        metrics.answers.labels("failed").inc()
    else:
        metrics.answered(result.result())


def _retrieve(job: Job[Question]) -> Retrieved | None:
    if job.result.cancelled():
        return None
    try:
        retrieved = job.context.run(job.work.retrieve)
    except Exception as error:
        job.fail(error)
        return None
    with suppress(InvalidStateError):
        job.work.retrieved.set_result(retrieved)
    if retrieved.again:  # So that the second search's spans join the request's trace.
        return replace(retrieved, again=partial(job.context.run, retrieved.again))
    return retrieved
