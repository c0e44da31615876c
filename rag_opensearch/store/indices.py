"""Creating and dropping the indices of a name."""

import json
import secrets
from pathlib import Path
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.errors import ClusterError
from rag_opensearch.settings import Chunking
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import (
    FORMAT,
    META_KEY,
    Layout,
    foreign_index,
    missing_index,
    read_layout,
    read_metas,
)
from rag_opensearch.types import EncoderIdentity

PACKAGE: Final = Path(__file__).parents[1]


def definition(kind: str) -> dict[str, Any]:
    """The settings and mappings in `mappings/KIND.json`."""
    # A wheel has the folder inside the package; a checkout has it beside the package.
    root = PACKAGE if (PACKAGE / "mappings").is_dir() else PACKAGE.parent
    body: dict[str, Any] = json.loads((root / "mappings" / f"{kind}.json").read_bytes())
    return body


def create(cluster: Cluster, name: str, encoder: EncoderIdentity, chunking: Chunking) -> Layout:
    """Create what is missing. The passages index comes first, as it names the records."""
    layout = read_layout(cluster, name) or _create_passages(cluster, name, encoder, chunking)
    layout.check_encoder(encoder)
    layout.check_chunking(chunking)
    if not read_metas(cluster, layout.records):
        _create_records(cluster, layout)
    return layout


def _create_passages(
    cluster: Cluster, name: str, encoder: EncoderIdentity, chunking: Chunking
) -> Layout:
    token = secrets.token_hex(6)
    layout = Layout(
        name, f"{name}~passages~{token}", f"{name}~records~{token}~alias", encoder, chunking
    )
    body = definition("passages")
    body["mappings"]["_meta"] = {META_KEY: layout.meta}
    body["mappings"]["properties"]["vector"]["dimension"] = encoder.dimension
    # An alias has one write index at most, so of two creators the second is refused whole.
    body["aliases"] = {name: {"is_write_index": True}, layout.passages: {}}
    with cluster.translating(f"create index {name!r}"):
        try:
            cluster.client.indices.create(index=layout.index, body=body)
        except exceptions.TransportError as error:
            if "unknown setting [index.knn" in str(error.info):
                raise ClusterError(
                    f"OpenSearch at {cluster.address} has no k-NN plugin of version 2.19 or "
                    "later. Install opensearch-knn on every node, or use the local node."
                ) from None
            if "more than one write index" not in str(error.info):
                raise
            if (winner := read_layout(cluster, name)) is None:
                raise missing_index(name) from None
            return winner
    return layout


def _create_records(cluster: Cluster, layout: Layout) -> None:
    index = layout.records.removesuffix("~alias")
    body = definition("records")
    body["mappings"]["_meta"] = {META_KEY: {"format": FORMAT, "name": index.partition("~")[0]}}
    body["aliases"] = {layout.records: {}}
    with cluster.translating(f"create index {layout.name!r}"):
        try:
            cluster.client.indices.create(index=index, body=body)
        except exceptions.RequestError as error:
            if error.error != "resource_already_exists_exception":
                raise


def drop(cluster: Cluster, name: str) -> bool:
    """Remove the indices that `name` created, and its alias. Whether there was anything."""
    aliased = read_metas(cluster, name)
    if name in aliased or not all(aliased.values()):
        raise foreign_index(name)
    candidates = read_metas(cluster, f"{name}~*")
    owned = sorted(index for index, meta in candidates.items() if meta.get("name") == name)
    # The alias may have been pointed at another name's corpus, which stays.
    borrowed = sorted(aliased.keys() - owned)
    with cluster.translating(f"drop index {name!r}"):
        if borrowed:
            cluster.client.indices.delete_alias(index=borrowed, name=name)
        if owned:
            cluster.client.indices.delete(index=owned, ignore_unavailable=True)
    return bool(owned or borrowed)
