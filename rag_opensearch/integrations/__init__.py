"""Retrievers for other frameworks. Each module needs the extra of its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from rag_opensearch.extras import install_command
from rag_opensearch.types import Hit


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. Run: {install_command(name)}", name=error.name) from error


def describe(hit: Hit) -> dict[str, Any]:
    """A hit's fields. The document's own stay under `metadata`, so none can pass for ours."""
    fields = asdict(hit) | {"context": hit.context, "source": hit.url or hit.doc_id}
    del fields["text"], fields["score"]
    return fields | {"places": [place.stored for place in hit.places]}
