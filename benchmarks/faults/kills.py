"""SIGKILL our own process in the middle of a job, run it again, and compare the whole index."""

import itertools
import random
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass

from benchmarks.faults.contents import Contents, differences, losses, orphans, read_contents
from benchmarks.faults.jobs import Job, Kind, run_job, scratch_job
from benchmarks.faults.outcome import Outcome
from benchmarks.faults.proxy import Reply, Request, proxy
from benchmarks.support.harness import ROOT

MOMENTS = ("before", "during", "after")
CHILD = "import sys; from benchmarks.faults.jobs import run_job; run_job(*sys.argv[1:])"


@dataclass(frozen=True)
class Point:
    """Only requests change the index. `during` lets the process run on for `delay` seconds."""

    request: int
    moment: str
    delay: float


def kill_and_rerun(url: str, kind: Kind, points: int, size: int, seed: int) -> Outcome:
    chance, outcome = random.Random(f"{kind} {seed}"), Outcome()
    reference, requests = _undisturbed(url, kind, size, outcome)
    # A kill before the first write, or after the last, would try nothing.
    writes = [number for number, request in enumerate(requests) if _changes_something(request)]
    choices = list(itertools.product(range(writes[0], writes[-1] + 1), MOMENTS))
    choices.remove((writes[0], "before"))
    for number, moment in chance.sample(choices, min(points, len(choices))):
        point = Point(number, moment, chance.uniform(0, 0.05))
        with scratch_job(url, kind, size) as job:
            job.prepare(url)
            outcome.counts["kills"] += 1
            outcome.counts["killed while running"] += _run_until(url, job, point)
            left = read_contents(url, job.name)
            outcome.counts["left unfinished"] += bool(differences(left, reference))
            run_job(url, kind, job.name, size)
            found = differences(read_contents(url, job.name), reference)
            outcome.violations += [f"{kind}, {point}: {each} differ" for each in found]
    return outcome


def _changes_something(request: Request) -> bool:
    return request.is_bulk or request.method in ("PUT", "DELETE") or request.path == "/_aliases"


def _undisturbed(
    url: str, kind: Kind, size: int, outcome: Outcome
) -> tuple[Contents, list[Request]]:
    requests: list[Request] = []
    with scratch_job(url, kind, size) as job:
        job.prepare(url)
        with proxy(url, lambda request: requests.append(request) or request.forward()) as address:
            run_job(address, kind, job.name, size)
        contents = read_contents(url, job.name)
    outcome.violations += losses(contents, job.expected)
    if orphans(contents):
        outcome.violations.append(f"an undisturbed {kind} left orphans")
    return contents, requests


def _run_until(url: str, job: Job, point: Point) -> bool:
    """Whether the kill found the process still running."""
    numbers, launched = itertools.count(), threading.Event()

    def respond(request: Request) -> Reply | None:
        if next(numbers) != point.request:
            return request.forward()
        launched.wait()
        if point.moment == "during":
            threading.Timer(point.delay, process.kill).start()
            return request.forward()
        if point.moment == "after":
            request.forward()
        process.kill()
        return None

    with proxy(url, respond) as address:
        arguments = [address, job.kind, job.name, str(job.size)]
        process = subprocess.Popen([sys.executable, "-c", CHILD, *arguments], cwd=ROOT)
        launched.set()
        if process.wait() not in (0, -signal.SIGKILL):
            raise RuntimeError(f"The {job.kind} failed before it was killed.")
    return process.returncode == -signal.SIGKILL
