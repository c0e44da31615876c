"""The command line. Commands import the library only when they run, so `--help` is quick."""

from rag_opensearch.cli.app import app, main

__all__ = ["app", "main"]
