"""Reads by a long-lived `Rag` and by the service, through a change of encoder and back."""

import itertools
import json
import time
from collections.abc import Callable
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from benchmarks.faults.jobs import ENCODER, scratch_job
from benchmarks.faults.outcome import Outcome
from benchmarks.faults.traffic import ASKER, K, Seen, Traffic
from benchmarks.support.processes import as_user, service
from rag_opensearch import RagError

OTHER_ENCODER = "intfloat/e5-small-v2"
GENERATOR = "google/flan-t5-small"


def swap_and_roll_back(url: str, size: int, rounds: int, linger: float) -> Outcome:
    """Traffic runs for `linger` seconds on each side of every switch, and through the build."""
    outcome, traffic = Outcome(), Traffic()
    with scratch_job(url, "reindex", size) as job:
        job.prepare(url, traffic.documents.values())
        with (
            job.open(url, encoder=None) as operator,
            job.open(url, encoder=None) as reader,
            job.open(url, encoder=None) as writer,
            service(url, job.name, "--generator", GENERATOR, "--threads", "1") as running,
            traffic.flowing(
                traffic.searches(reader), _over_http(traffic, running.url), traffic.edits(writer)
            ),
        ):
            steps = [
                (lambda: operator.reindex(encoder=OTHER_ENCODER, force=True), OTHER_ENCODER),
                (operator.rollback, ENCODER),
            ]
            time.sleep(linger)
            for switch, encoder in steps * rounds:
                switch()
                outcome.counts["switches"] += 1
                if operator.status(ASKER).encoder.name != encoder:
                    outcome.violations.append(f"the index is not served with {encoder}")
                _linger(traffic, linger)
        outcome.audit(url, job.name, job.expected | traffic.documents)
    outcome.add(traffic)
    outcome.violations += [f"a request failed: {report}" for report in traffic.reports]
    return outcome


def _linger(traffic: Traffic, seconds: float) -> None:
    """However slow the machine, each kind of traffic must meet the index that is now served."""
    before, deadline = traffic.counts.copy(), time.monotonic() + 120
    time.sleep(seconds)
    while any(traffic.counts[kind] < before[kind] + 3 for kind in ("reads", "writes", "by HTTP")):
        if time.monotonic() > deadline:
            raise RuntimeError(f"The traffic has stopped. {traffic.reports[-1:]}")
        time.sleep(0.05)


def _over_http(traffic: Traffic, url: str) -> Callable[[], None]:
    def post(path: str, **body: object) -> Any:
        headers = as_user(ASKER.user) | {"Content-Type": "application/json"}
        try:
            with urlopen(Request(url + path, json.dumps(body).encode(), headers)) as reply:
                return json.load(reply)
        except HTTPError as error:
            raise RagError(f"HTTP {error.code}: {error.read().decode()}") from None
        finally:
            traffic.counts["by HTTP"] += 1

    def search() -> Seen:
        hits = post("/v1/search", question="probe", k=K, retrieval="dense")["hits"]
        return [(hit["doc_id"], hit["text"]) for hit in hits]

    def ask() -> Seen:
        passages = post("/v1/ask", question="What is probe 3?", k=3)["passages"]
        return [(each["hit"]["doc_id"], each["hit"]["text"]) for each in passages]

    reads = itertools.cycle([(search, True), (ask, False)])
    return lambda: traffic.read(*next(reads))
