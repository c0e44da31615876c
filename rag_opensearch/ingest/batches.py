"""Grouping a stream of items into checked batches of bounded size."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.validation import source_of, validated
from rag_opensearch.types import Document, Failure

MAX_ITEMS: Final = 256
# About 200 passages: a few seconds of encoding on a CPU.
MAX_CHARACTERS: Final = 200_000
MAX_BAGGAGE: Final = 4_000_000


@dataclass
class Batch:
    """Valid documents by id, each with a `source`, and the items that were not valid."""

    documents: dict[str, Document] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    characters: int = 0
    baggage: int = 0

    def add(self, item: object, number: int) -> None:
        if isinstance(item, Failure):
            self.failures.append(item)
            return
        source = source_of(item, number)
        try:
            document = replace(validated(item), source=source)
        except InputError as error:
            self.failures.append(Failure(source, str(error)))
            return
        self.documents[document.id] = document
        self.characters += len(document.title) + len(document.text)
        self.baggage += len(json.dumps(document.metadata)) + len(repr(document.acl))

    @property
    def size(self) -> int:
        return len(self.documents) + len(self.failures)

    @property
    def full(self) -> bool:
        return (
            self.size >= MAX_ITEMS
            or self.characters >= MAX_CHARACTERS
            or self.baggage >= MAX_BAGGAGE
        )


def batches(items: Iterable[object]) -> Iterator[Batch]:
    """If `items` raises, what it gave before is still yielded."""
    batch = Batch()
    try:
        for number, item in enumerate(items, 1):
            batch.add(item, number)
            if batch.full:
                yield batch
                batch = Batch()
    except Exception:
        yield batch
        raise
    if batch.size:
        yield batch
