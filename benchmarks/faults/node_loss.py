"""SIGKILL one of three nodes while ingest, sync, reindex, reads and revocations all run."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, Literal

from benchmarks.faults.contents import losses, read_contents
from benchmarks.faults.jobs import Job, scratch_job
from benchmarks.faults.nodes import Nodes
from benchmarks.faults.outcome import Outcome
from benchmarks.faults.traffic import Traffic
from rag_opensearch import Rag
from rag_opensearch.store import Cluster

Victim = Literal["manager", "primary", "contact", "manager and contact"]

MEETING_SECONDS = 300


def lose_a_node(nodes: Nodes, victim: Victim, size: int, shards: int, seed: int) -> Outcome:
    """The node is left dead. Every client lists all three, and begins with the contact."""
    chance, outcome = random.Random(seed), Outcome()
    with ExitStack() as stack:
        jobs = {
            stack.enter_context(scratch_job(nodes.url(), kind, size, shards, 1)): Traffic(0.2)
            for kind in ("ingest", "sync", "reindex")
        }
        for job, traffic in jobs.items():
            job.prepare(nodes.url(), traffic.documents.values())
        nodes.wait_for_green()
        holders = nodes.primaries(",".join(f"{job.name}*" for job in jobs))
        doomed, contact = _choose(nodes, victim, holders)
        outcome.counts["primaries lost"] = holders.count(doomed)
        url = nodes.url(first=contact)

        # Each job waits before one of its writes, so that the kill finds all three at work.
        killer = threading.Timer(chance.uniform(0, 0.1), nodes.kill, [doomed])

        def strike() -> None:
            # The reindex has just made an index. Until its replicas start, a shard has one copy.
            nodes.wait_for_green()
            killer.start()

        meeting = threading.Barrier(len(jobs), strike, MEETING_SECONDS)
        runners = {job: stack.enter_context(job.runner(url)) for job in jobs}
        for job, rag in runners.items():
            _before_bulk(rag, chance.randrange(1 if job.kind == "reindex" else 3), meeting.wait)
        with outcome.counting_retries(), ExitStack() as flows, ThreadPoolExecutor(3) as pool:
            for job, traffic in jobs.items():
                flows.enter_context(traffic.flowing(*_tasks(stack, job, traffic, url)))
            list(pool.map(lambda job: job.finish(runners[job], outcome.report), jobs))
            killer.join()
            time.sleep(1)

        for job, traffic in jobs.items():
            if job.attached:
                # The revocations went on after the sync, so its own work is checked first.
                found = losses(read_contents(url, job.name), job.expected)
                outcome.violations += [each for each in found if not each.startswith("probe")]
                job.finish(runners[job], outcome.report)
            outcome.audit(url, job.name, job.expected | traffic.documents)
            traffic.violations = [f"{job.kind}: {each}" for each in traffic.violations]
            outcome.add(traffic)
    return outcome


def _choose(nodes: Nodes, victim: Victim, holders: list[str]) -> tuple[str, str]:
    """The node to kill, and the one that clients talk to."""
    manager = nodes.manager()
    fewer, more = sorted((name for name in nodes.names if name != manager), key=holders.count)
    doomed = manager if "manager" in victim else more
    return doomed, doomed if "contact" in victim else fewer


def _before_bulk(rag: Rag, number: int, action: Callable[[], object]) -> None:
    transport = rag.handle.store.cluster.client.transport
    perform, bulks = transport.perform_request, itertools.count()

    def watching(method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        if url.endswith("/_bulk") and next(bulks) == number:
            action()
        return perform(method, url, *args, **kwargs)

    transport.perform_request = watching


def _tasks(stack: ExitStack, job: Job, traffic: Traffic, url: str) -> list[Callable[[], None]]:
    rag = stack.enter_context(job.open(url))
    if not job.attached:
        return [traffic.searches(rag), traffic.edits(rag)]
    cluster = stack.enter_context(closing(Cluster(url)))
    return [traffic.searches(rag), traffic.source_revocations(job, cluster)]
