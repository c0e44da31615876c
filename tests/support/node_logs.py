"""A pytest plugin that shows, with a failure, what the local nodes logged during that test."""

import re
from unittest.mock import patch

import pytest

from rag_opensearch.local import LocalNode

MOST_LINES, LONGEST = 100, 500
# Stack frames, and the routine of all but the cluster's coordination and allocation.
NOISE = re.compile(r"\t|\S*\[INFO\]\[(?!o\.o\.c\.)")

_seen = {}
"""The log of each node that this process started, and how far it went before the test."""


@pytest.fixture(scope="session", autouse=True)
def _noting_nodes():
    start = LocalNode.start

    def noted(node, *args, **kwargs):
        # A node that starts begins a new log.
        _seen[node.log] = 0
        return start(node, *args, **kwargs)

    with patch.object(LocalNode, "start", noted):
        yield


def pytest_runtest_logstart():
    _seen.update({log: log.stat().st_size for log in _seen if log.exists()})


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    for log, begun in _seen.items():
        if report.failed and log.exists():
            text = log.read_bytes()[begun:].decode(errors="replace")
            lines = [line[:LONGEST] for line in text.splitlines() if not NOISE.match(line)]
            if lines:
                report.sections.append((f"From {log}", "\n".join(lines[-MOST_LINES:])))
    return report
