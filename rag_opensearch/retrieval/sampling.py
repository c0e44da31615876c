"""Passages at random, through the same permission checks as any search."""

from typing import Final

import numpy as np

from rag_opensearch.store import Store
from rag_opensearch.types import Hit, Reader

PER_DIRECTION: Final = 20


def some_passages(store: Store, reader: Reader, count: int) -> list[Hit]:
    """Up to `count`, and the same each time: those nearest to seeded random directions."""
    encoder, random = store.require().encoder, np.random.default_rng(0)
    found: dict[tuple[str, int], Hit] = {}
    for _ in range(4 * -(-count // PER_DIRECTION)):
        vector = random.normal(size=encoder.dimension) / np.sqrt(encoder.dimension)
        hits = store.search(reader, encoder=encoder, vector=vector, text=None, k=PER_DIRECTION)
        found |= {(hit.doc_id, hit.start): hit for hit in hits.dense}
        if len(found) >= count:
            break
    return list(found.values())[:count]
