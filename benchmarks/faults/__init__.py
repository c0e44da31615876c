"""Fault trials: lost nodes, kills, swaps and pressure. Exits with 1 if a check fails."""

from collections.abc import Iterator
from functools import partial

from benchmarks.faults import pressure
from benchmarks.faults.jobs import KINDS
from benchmarks.faults.kills import kill_and_rerun
from benchmarks.faults.node_loss import lose_a_node
from benchmarks.faults.nodes import local_cluster
from benchmarks.faults.outcome import Outcome
from benchmarks.faults.swaps import swap_and_roll_back
from benchmarks.support.harness import Run

ARGUMENTS = {
    "trial": {"choices": ["nodes", "kills", "swaps", "pressure"]},
    "--url": {"help": "plain HTTP, for kills and swaps; default: the local node"},
    "--documents": 250,
    "--points": 50,
    "--rounds": 1,
    "--seed": 0,
}

Outcomes = Iterator[tuple[str, Outcome]]


def main(run: Run) -> bool:
    trials = {"nodes": _node_loss, "kills": _kills, "swaps": _swaps, "pressure": _pressure}
    failed = False
    for title, outcome in trials[run.options.trial](run):
        print(f"\n{title}: {outcome}", flush=True)
        failed |= bool(outcome.violations)
    return failed


def _node_loss(run: Run) -> Outcomes:
    options = run.options
    victims = ["manager", "primary", "contact", "manager and contact"] * options.rounds
    with local_cluster() as nodes:
        for seed, victim in enumerate(victims, options.seed):
            nodes.start()
            trial = partial(lose_a_node, nodes, victim, options.documents, shards=3, seed=seed)
            yield victim, run.saved(seed, trial)


def _kills(run: Run) -> Outcomes:
    size, seed = run.options.documents, run.options.seed
    for number, kind in enumerate(KINDS):
        points = len(range(number, run.options.points, len(KINDS)))
        yield kind, run.saved(kind, kill_and_rerun, run.url, kind, points, size, seed)


def _swaps(run: Run) -> Outcomes:
    size, rounds = run.options.documents, run.options.rounds
    yield "swaps", run.saved("swaps", partial(swap_and_roll_back, run.url, size, rounds, linger=5))


def _pressure(run: Run) -> Outcomes:
    options = run.options
    with local_cluster(1) as nodes:
        for trial in (pressure.too_many_requests, pressure.time_outs, pressure.disk_block):
            total = Outcome()
            for kind in ("ingest", "sync", "reindex"):
                for seed in range(options.seed, options.seed + options.rounds):
                    key = trial.__name__, kind, seed
                    total.add(run.saved(key, trial, nodes.url(), kind, options.documents, seed))
            yield trial.__name__, total
