"""The HTTP service, and the same reads for agents over MCP."""

from rag_opensearch.server.app import Server
from rag_opensearch.server.settings import Demo, ServiceSettings

__all__ = ["Demo", "Server", "ServiceSettings"]
