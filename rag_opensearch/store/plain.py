"""An ordinary index, such as a team already has, for the demo to search."""

from collections.abc import Mapping
from typing import Any

from rag_opensearch.store.cluster import Cluster


def fill(cluster: Cluster, index: str, sources: Mapping[str, Mapping[str, Any]]) -> None:
    with cluster.translating(f"fill the index {index!r}"):
        for doc_id, source in sources.items():
            cluster.client.index(index=index, id=doc_id, body=source)
        cluster.client.indices.refresh(index=index)
