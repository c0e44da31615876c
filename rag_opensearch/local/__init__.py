"""A real OpenSearch with k-NN, and with the plugin if asked, on this machine without Docker."""

from rag_opensearch.local.node import LocalNode, NodeStatus, plugin_link, start, status, stop
from rag_opensearch.local.plugin import PluginLink, plugin_zip

__all__ = [
    "LocalNode",
    "NodeStatus",
    "PluginLink",
    "plugin_link",
    "plugin_zip",
    "start",
    "status",
    "stop",
]
