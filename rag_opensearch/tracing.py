"""Times the stages of an answer, for its `timings` and as OpenTelemetry spans."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace

Timings = dict[str, float]


def start_span(name: str) -> trace.Span:
    return trace.get_tracer("rag_opensearch").start_span(f"rag.{name}")


@contextmanager
def stage(timings: Timings, name: str) -> Iterator[None]:
    began = time.perf_counter()
    span = start_span(name)
    try:
        yield
    except Exception as error:
        # Only its kind: the message may quote the question.
        span.set_status(trace.StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        span.end()
    timings[name] = timings.get(name, 0.0) + time.perf_counter() - began
