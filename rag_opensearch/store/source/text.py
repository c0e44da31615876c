"""Joining the values of a source document's fields into one text with its places."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any, Final

from rag_opensearch.formats.fields import read_field, read_title
from rag_opensearch.settings import MAX_TITLE_LENGTH
from rag_opensearch.types import Place

NOT_TEXT: Final = ("knn_vector", "rank_features", "binary", "geo_shape", "percolator", "alias")
"""The mapping's types whose values say nothing to a reader."""


def joined_text(fields: Mapping[str, Iterable[Any]], apart: bool) -> tuple[str, tuple[Place, ...]]:
    """InputError if a value's HTML would take too long. With `apart`, places name their field."""
    texts: list[str] = []
    places, start = [Place(0)], 0
    for path, values in fields.items():
        # A role may hide one field, so no passage may hold two.
        field = path if apart else None
        for part in read_field(path, [*map(spelt, values)], strict=True):
            # No heading reaches into the next value.
            for place in {each.start: each for each in (Place(0), *part.places)}.values():
                place = replace(place, start=start + place.start, field=field)
                if replace(places[-1], start=place.start) != place:
                    places.append(place)
            texts.append(part.text)
            start += len(part.text) + 2
    return "\n\n".join(texts), tuple(places[1:])


def joined_title(values: Iterable[Any]) -> str:
    titles = (read_title(spelt(value) or "") for value in values)
    return " ".join(filter(None, titles))[:MAX_TITLE_LENGTH]


def spelt(value: Any) -> str | None:
    """A value as the plugin sends it. None for an object."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and "e" in str(value):
        return f"{Decimal(str(value)):f}"
    return str(value) if isinstance(value, str | int | float) else None
