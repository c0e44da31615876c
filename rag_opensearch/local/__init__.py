"""A real OpenSearch with k-NN on this machine, without Docker."""

from rag_opensearch.local.node import LocalNode, NodeStatus, start, status, stop

__all__ = ["LocalNode", "NodeStatus", "start", "status", "stop"]
