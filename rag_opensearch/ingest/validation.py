"""The checks that a document must pass before it is stored."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any, Final

from rag_opensearch.acl import Acl, check_name
from rag_opensearch.errors import InputError, check_count, check_instance, check_text
from rag_opensearch.links import read_date, web_link
from rag_opensearch.settings import MAX_DOCUMENT_LENGTH, MAX_TITLE_LENGTH
from rag_opensearch.tables import with_captions
from rag_opensearch.types import Document, Filing, Place

# The metadata is copied to every passage.
_MAX_METADATA_BYTES: Final = 256 * 1024
_MAX_METADATA_DEPTH: Final = 16
_MAX_KEY_LENGTH: Final = 1024
_MAX_INTEGER: Final = 10**308
_MAX_NUMBER: Final = 10**9


def source_of(item: object, number: int) -> str:
    """How to name the `number`th item of an ingest in a failure."""
    if isinstance(item, Document):
        if item.source:
            return str(item.source)
        if isinstance(item.id, str) and item.id:
            return f"document {item.id[:100]!r}"
    return f"item {number}"


def validated(item: object) -> Document:
    """Check a document, and return it with its own copy of the metadata as plain JSON values."""
    if not isinstance(item, Document):
        raise InputError(f"Expected a Document, not {type(item).__name__}.")
    check_name(item.id, "The id")
    _check_length(item.text, "The text", MAX_DOCUMENT_LENGTH, "Split the document.")
    _check_length(item.title, "The title", MAX_TITLE_LENGTH, "Shorten it.")
    if not item.text or item.text.isspace():
        raise InputError("The text is empty. Give it text, or delete the document instead.")
    if item.acl is None:
        raise InputError(
            "The document has no ACL. Give it one that allows users or groups, or make it public."
        )
    if not isinstance(item.acl, Acl):
        raise InputError(f"The ACL must be an Acl, not {type(item.acl).__name__}.")
    check_instance(item.filing, Filing, "filing")
    if not isinstance(item.metadata, Mapping):
        raise InputError(f"The metadata must be an object, not {type(item.metadata).__name__}.")
    metadata = _plain(item.metadata, "metadata", 0)
    if (size := len(json.dumps(metadata, ensure_ascii=False).encode())) > _MAX_METADATA_BYTES:
        raise InputError(
            f"The metadata takes {size:,} bytes; the limit is {_MAX_METADATA_BYTES:,}. Trim it."
        )
    places = with_captions(item.text, _places(item))
    url, updated = web_link(item.url), read_date(item.updated)
    return replace(item, metadata=metadata, places=places, url=url, updated=updated)


def _places(document: Document) -> tuple[Place, ...]:
    places, length = document.places, len(document.text)
    if not isinstance(places, list | tuple) or not all(isinstance(p, Place) for p in places):
        raise InputError("`places` must be a list of Places.")
    least = 0
    for place in places:
        check_count(place.start, "Each place's start, after the one before,", length, least)
        least = place.start + 1
        for name, value in place.stored.items():
            if name in ("page", "slide", "row"):
                check_count(value, f"A place's {name}", _MAX_NUMBER)
            elif name == "recognised":
                if value is not True:
                    raise InputError("A place's `recognised` must be True or False.")
            elif name != "start":
                _check_length(value, f"A place's {name}", MAX_TITLE_LENGTH, "Shorten it.")
    return tuple(places)


def _check_length(text: str, what: str, most: int, remedy: str) -> None:
    check_text(text, what)
    if len(text) > most:
        raise InputError(f"{what} has {len(text):,} characters; the limit is {most:,}. {remedy}")


def _plain(value: object, path: str, depth: int) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        check_text(value, f"The value of {path!r}")
        return str.__str__(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, int) and abs(value) <= _MAX_INTEGER:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, int | float):
        raise InputError(f"{path!r} must be a finite number within 1e308. Use null or a string.")
    if not isinstance(value, Mapping | list | tuple):
        raise InputError(
            f"{path!r} is a {type(value).__name__}, which JSON cannot hold. "
            "Use a string, number, boolean, date, list or object."
        )
    if depth >= _MAX_METADATA_DEPTH:
        raise InputError(
            f"The metadata is nested more than {_MAX_METADATA_DEPTH} deep. Flatten it."
        )
    if not isinstance(value, Mapping):
        return [_plain(child, path, depth + 1) for child in value]
    for key in value:
        _check_length(key, f"A key of {path!r}", _MAX_KEY_LENGTH, "Shorten it.")
    return {
        str.__str__(key): _plain(child, f"{path}.{key}", depth + 1) for key, child in value.items()
    }
