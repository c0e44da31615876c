"""The records of documents that were read from files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import Layout
from rag_opensearch.store.permissions import any_of
from rag_opensearch.store.records import Record, parse_record
from rag_opensearch.store.replies import every_hit

_PAGE: Final = 1000


def records_under(cluster: Cluster, layout: Layout, root: Path) -> Iterator[Record]:
    """Of this file, or of any in this folder."""
    beneath = str(root).rstrip(os.sep) + os.sep
    body = {
        "query": any_of([{"term": {"file": str(root)}}, {"prefix": {"file": beneath}}]),
        "sort": ["doc_id"],
        "size": _PAGE,
        "seq_no_primary_term": True,
    }
    action = f"list the files of {layout.name!r}"
    for hit in every_hit(cluster, layout.name, layout.records, body, action):
        yield parse_record(hit["_source"]["doc_id"], hit)
