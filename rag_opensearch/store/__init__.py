"""All OpenSearch calls."""

from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.search import Found
from rag_opensearch.store.store import Counts, Store

__all__ = ["Cluster", "Counts", "Found", "Layout", "Store"]
