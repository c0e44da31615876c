"""429s, time-outs and a full disk's block, in the middle of a job."""

import itertools
import json
import random
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from benchmarks.faults.jobs import Job, Kind, scratch_job
from benchmarks.faults.outcome import Outcome
from benchmarks.faults.proxy import Reply, Request, proxy
from benchmarks.faults.traffic import Traffic
from rag_opensearch import RagError
from rag_opensearch.store import Cluster

REJECTION = {"type": "rejected_execution_exception", "reason": "the queue is full"}
BLOCK = "index.blocks.read_only_allow_delete"


def too_many_requests(url: str, kind: Kind, size: int, seed: int) -> Outcome:
    """A fifth of all requests get a 429, and so do the later items of half the other bulks."""
    chance, outcome = random.Random(f"{kind} {seed}"), Outcome()

    def respond(request: Request) -> Reply:
        if chance.random() < 0.2:
            outcome.counts["faults"] += 1
            return 429, json.dumps({"error": REJECTION, "status": 429}).encode()
        if request.is_bulk and len(items := _items(request.body)) > 1 and chance.random() < 0.5:
            outcome.counts["faults"] += 1
            kept = chance.randrange(1, len(items))
            reply = json.loads(replace(request, body=b"".join(items[:kept])).forward()[1])
            reply["items"] += [{"index": {"status": 429, "error": REJECTION}}] * (len(items) - kept)
            return 200, json.dumps(reply | {"errors": True}).encode()
        return request.forward()

    with scratch_job(url, kind, size) as job:
        job.prepare(url)
        _finish_behind(respond, url, job, outcome, outcome.report)
        outcome.audit(url, job.name, job.expected)
    return outcome


def _items(body: bytes) -> list[bytes]:
    lines = iter(body.splitlines(keepends=True))
    return [line if "delete" in json.loads(line) else line + next(lines) for line in lines]


def time_outs(url: str, kind: Kind, size: int, seed: int, timeout: float = 3) -> Outcome:
    """One write is applied unanswered, a read gets no reply, and a write arrives late."""
    outcome, reported = Outcome(), threading.Semaphore(0)
    first = random.Random(f"{kind} {seed}").randrange(1 if kind == "reindex" else 3)
    bulks, reads = itertools.count(-first), itertools.count()

    def respond(request: Request) -> Reply | None:
        bulk = next(bulks) if request.is_bulk else None
        read = request.path.endswith("/_mget") and outcome.counts["faults"] == 1 and not next(reads)
        if bulk not in (0, 1) and not read:
            return request.forward()
        outcome.counts["faults"] += 1
        if bulk != 1:
            request.forward()
        reported.acquire(timeout=3 * timeout)
        if bulk == 1:
            request.forward()
        return None

    def report(error: RagError) -> None:
        outcome.report(error)
        reported.release()

    with scratch_job(url, kind, size) as job:
        job.prepare(url)
        _finish_behind(respond, url, job, outcome, report, timeout)
        outcome.audit(url, job.name, job.expected)
    return outcome


def disk_block(url: str, kind: Kind, size: int, seed: int) -> Outcome:
    """The block must be named at once and spare reads. The cluster must not lift it by itself."""
    outcome, traffic = Outcome(), Traffic()
    bulks = itertools.count(
        -random.Random(f"{kind} {seed}").randrange(1 if kind == "reindex" else 3)
    )

    with scratch_job(url, kind, size) as job, closing(Cluster(url)) as cluster:

        def block(value: bool | None) -> None:
            cluster.client.indices.put_settings(index=f"{job.name}*", body={BLOCK: value})

        def respond(request: Request) -> Reply:
            if request.is_bulk and next(bulks) == 0:
                outcome.counts["faults"] += 1
                block(True)
            return request.forward()

        def report(error: RagError) -> None:
            outcome.report(error)
            if "disk" not in str(error):
                outcome.violations.append(f"the block was not named: {error}")
            with job.open(url) as rag:
                traffic.searches(rag)()
            block(None)

        job.prepare(url, traffic.documents.values())
        _finish_behind(respond, url, job, outcome, report)
        outcome.audit(url, job.name, job.expected | traffic.documents)
    outcome.add(traffic)
    if outcome.counts["reads"] != 1 or outcome.counts["failed runs"] != 1:
        outcome.violations.append("the block should fail one run, and no read")
    return outcome


def _finish_behind(
    respond: Callable[[Request], Reply | None],
    url: str,
    job: Job,
    outcome: Outcome,
    report: Callable[[RagError], None],
    timeout: float = 60,
) -> None:
    with (
        outcome.counting_retries(),
        proxy(url, respond) as address,
        job.runner(address, timeout) as rag,
    ):
        job.finish(rag, report)
