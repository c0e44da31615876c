"""Metadata as terms of one keyword field, so that users' keys never grow the mapping.

A term is a hash of the dotted path, a letter for the type, and the value in a form whose
byte order is the order of the values.
"""

import hashlib
from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, Final

from rag_opensearch.store.dates import ORIGIN, TICK, parse_date

FIELD: Final = "metadata_terms"
MAX_STRING: Final = 1024
MAX_EXPONENT: Final = 400
PRIVATE_USE: Final = 0x100000
COMPLEMENT: Final = str.maketrans("0123456789", "9876543210")


class Kind(StrEnum):
    STRING = "s"
    NUMBER = "n"
    BOOLEAN = "b"
    INSTANT = "i"
    DAY = "d"
    HAS_VALUE = "v"
    HAS_CHILDREN = "c"


def prefix(path: str, kind: Kind) -> str:
    """What all terms of one path and type start with. It holds no wildcard."""
    return hashlib.sha256(path.encode()).hexdigest()[:20] + kind


def encode_string(text: str) -> str:
    """Lucene limits a term's length, so a long string's tail is replaced by a hash."""
    if len(text) <= MAX_STRING:
        return text
    digest = hashlib.sha256(text.encode()).digest()[:16]
    # In characters that no wildcard pattern will spell by chance.
    return text[:MAX_STRING] + "".join(chr(PRIVATE_USE + byte) for byte in digest)


def to_decimal(number: int | float) -> Decimal:
    """The number as JSON writes it, so that 0.1 equals "0.1"."""
    return Decimal(repr(number))


def encode_number(number: Decimal) -> str:
    """Sign, exponent, digits. For a negative number both are complemented."""
    if not number:
        return "1"
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    magnitude = f"{number.adjusted() + MAX_EXPONENT:03d}{digits}"
    # The tilde sorts after every digit, which puts -1 after -1.5.
    return f"2{magnitude}" if number > 0 else f"0{magnitude.translate(COMPLEMENT)}~"


def encode_instant(moment: datetime) -> str:
    return f"{(moment - ORIGIN) // TICK:018d}"


def encode_day(moment: datetime) -> str:
    return moment.date().isoformat()


def metadata_terms(metadata: Mapping[str, Any]) -> list[str]:
    leaves = [leaf for key, value in metadata.items() for leaf in _leaves(key, value)]
    terms = {prefix(path, kind) + text for path, leaf in leaves for kind, text in _encodings(leaf)}
    for path in {path for path, _ in leaves}:
        terms.update(prefix(path[:n], Kind.HAS_CHILDREN) for n, c in enumerate(path) if c == ".")
    return sorted(terms)


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str | int | float]]:
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _leaves(f"{path}.{key}", child)
    elif isinstance(value, list):
        for child in value:
            yield from _leaves(path, child)
    elif value is not None:
        yield path, value


def _encodings(value: str | int | float) -> Iterator[tuple[Kind, str]]:
    yield Kind.HAS_VALUE, ""
    if isinstance(value, bool):
        yield Kind.BOOLEAN, str(value).lower()
    elif isinstance(value, str):
        yield Kind.STRING, encode_string(value)
        if moment := parse_date(value):
            yield Kind.INSTANT, encode_instant(moment)
            yield Kind.DAY, encode_day(moment)
    else:
        yield Kind.NUMBER, encode_number(to_decimal(value))
