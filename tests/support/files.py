"""Files for an ingest to read."""

import os

from rag_opensearch.formats import registry
from rag_opensearch.formats.child import ParserProcess


def write(path, content):
    """Write a file with an old time, as the stamp of one just edited is not trusted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    os.utime(path, (1e9, 1e9))
    return path


def parse_in_process(monkeypatch):
    """Skip the child process, whose start would take most of a short test's time."""
    monkeypatch.setattr(
        ParserProcess, "parse", lambda child, path: registry.parse(path, child._options)
    )
