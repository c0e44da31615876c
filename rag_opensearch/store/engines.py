"""What `IndexSettings` mean to OpenSearch, and what a passage costs under them."""

from dataclasses import dataclass
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.errors import ClusterError
from rag_opensearch.settings import DEFAULT_INDEX_SETTINGS, IndexSettings
from rag_opensearch.store.cluster import Cluster

# Levels, as the parameters of the encoders that they stand for change between versions.
COMPRESSION: Final = {
    # 7 bits. This mode makes every search score its candidates again from the full vectors.
    "lucene": {"compression_level": "4x", "mode": "on_disk"},
    # 16-bit floats.
    "faiss": {"compression_level": "2x"},
}
LUCENE_RESCORES_FROM: Final = (3, 1)
LOCAL_NODE_OPTION: Final = "-Dlocal.node.folder="

# Fitted to `benchmarks/sizing.py`.
FIXED_BYTES: Final = 550
SOURCE_BYTES_A_NUMBER: Final = 9.6
BYTES_A_TEXT_BYTE: Final = 1.2
# The most that a vector's 64 links take on the graph's lowest level.
GRAPH_BYTES: Final = 256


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
    if settings.engine == "faiss":
        _check_faiss(cluster)
    elif settings.quantisation == "scalar":
        _check_rescoring(cluster)
    vector = body["mappings"]["properties"]["vector"]
    vector["method"]["engine"] = settings.engine
    if settings.quantisation == "scalar":
        vector |= COMPRESSION[vector["method"]["engine"]]


def _check_faiss(cluster: Cluster) -> None:
    """No API says whether a node has the native library, but the local node never does."""
    with cluster.translating("check that the cluster can run Faiss"):
        try:
            nodes = cluster.client.nodes.info(metric="jvm")["nodes"].values()
        except (exceptions.AuthenticationException, exceptions.AuthorizationException):
            # The local node refuses nobody.
            return
    options = (
        option for node in nodes for option in node.get("jvm", {}).get("input_arguments", ())
    )
    if any(option.startswith(LOCAL_NODE_OPTION) for option in options):
        raise ClusterError(
            "The local node has no Faiss library, and a Faiss index would halt it. "
            "Use --engine lucene, or a cluster from OpenSearch's own distribution."
        )


def _check_rescoring(cluster: Cluster) -> None:
    """Quantised scores are not inner products, and would give another prior."""
    with cluster.translating("read the cluster's version"):
        version = cluster.client.info()["version"]["number"]
    if tuple(map(int, version.split(".")[:2])) < LUCENE_RESCORES_FROM:
        raise ClusterError(
            f"OpenSearch {version} cannot rescore Lucene's quantised vectors. "
            "Upgrade to 3.1 or later, or leave --quantisation out."
        )


def estimate(settings: IndexSettings, dimension: int, text_bytes: int) -> Cost:
    """With its record, once merged. `text_bytes` counts the title and the metadata too."""
    chosen = settings.over(DEFAULT_INDEX_SETTINGS)
    full = 4 * dimension
    walked = full
    if chosen.quantisation == "scalar":
        walked = 2 * dimension if chosen.engine == "faiss" else dimension + 4
    # Only Lucene's search can walk the full vectors where they lie. The others need a copy.
    copy = 0 if (chosen.engine, chosen.quantisation) == ("lucene", "none") else walked
    stored = FIXED_BYTES + SOURCE_BYTES_A_NUMBER * dimension + BYTES_A_TEXT_BYTE * text_bytes
    return Cost(disk=round(stored + full + copy), memory=walked + GRAPH_BYTES)
