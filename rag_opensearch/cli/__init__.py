"""The command line. Commands import the library only when they run, so `--help` is quick."""

from rag_opensearch.cli.application import app, main

__all__ = ["app", "main"]
