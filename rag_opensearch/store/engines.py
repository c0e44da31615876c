"""What `IndexSettings` mean to OpenSearch, and what a passage costs under them."""

from dataclasses import dataclass
from typing import Any

from rag_opensearch.settings import IndexSettings
from rag_opensearch.store.cluster import Cluster


@dataclass(frozen=True)
class Cost:
    """Bytes for one copy of one passage."""

    disk: int
    memory: int


def place(body: dict[str, Any], settings: IndexSettings) -> None:
    """Set the shards and replicas in the definition of any of our indices."""
    body["settings"]["index.number_of_shards"] = settings.shards
    if settings.replicas is not None:
        del body["settings"]["index.auto_expand_replicas"]
        body["settings"]["index.number_of_replicas"] = settings.replicas


def configure_vectors(cluster: Cluster, body: dict[str, Any], settings: IndexSettings) -> None:
    """Set the engine and the quantisation in the definition of a passages index."""
    method = body["mappings"]["properties"]["vector"]["method"]
    method["engine"] = settings.engine
    if settings.quantisation == "scalar":
        method["parameters"]["encoder"] = {"name": "sq"}


def estimate(settings: IndexSettings, dimension: int, text_bytes: int) -> Cost:
    vector = dimension * (4 if settings.quantisation == "none" else 1)
    return Cost(disk=dimension * 12 + 2 * text_bytes, memory=int(1.1 * (vector + 256)))
