"""A cluster's URL, split into what is safe to print and what is not."""

import re
from dataclasses import dataclass, field
from typing import Final
from urllib.parse import unquote, urlsplit

from rag_opensearch.errors import InputError

DEFAULT_PORTS: Final = {"http": 80, "https": 443}
# It never quotes the URL: one that cannot be parsed may hold a password anywhere.
MALFORMED: Final = (
    "The cluster's URL is not valid. Write http(s)://HOST[:PORT][/PATH], or several of those "
    "with commas between. Percent-encode special characters in a user name or password, or set "
    "RAG_OPENSEARCH_USERNAME and RAG_OPENSEARCH_PASSWORD instead."
)
# Any other comma may be part of a password or a path.
SEPARATOR: Final = re.compile(r",\s*(?=https?://)", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    address: str
    """The URL without credentials."""
    tls: bool
    host: str
    port: int
    prefix: str
    username: str | None
    password: str | None = field(repr=False)


def parse_endpoints(urls: str) -> list[Endpoint]:
    if not isinstance(urls, str):
        raise InputError(f"The cluster's URL must be text, not {type(urls).__name__}.")
    endpoints = [parse_endpoint(url) for url in SEPARATOR.split(urls)]
    if len({endpoint.tls for endpoint in endpoints}) > 1:
        raise InputError(
            "The cluster's URLs mix http:// and https://, so the loss of a node could end "
            "encryption. Use one scheme for all."
        )
    return endpoints


def parse_endpoint(url: str) -> Endpoint:
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError:
        raise InputError(MALFORMED) from None
    location = parts.netloc.rpartition("@")[2] + parts.path.rstrip("/")
    # A raw "/", "?" or "#" in a password ends the host early and strands the "@" after it.
    stranded = "@" in parts.path or parts.query or parts.fragment
    garbled = " " in location or not location.isprintable() or "," in (parts.hostname or "")
    if parts.scheme not in DEFAULT_PORTS or not parts.hostname or port == 0 or stranded or garbled:
        raise InputError(MALFORMED)
    return Endpoint(
        address=f"{parts.scheme}://{location}",
        tls=parts.scheme == "https",
        host=parts.hostname,
        port=port or DEFAULT_PORTS[parts.scheme],
        prefix=parts.path.rstrip("/"),
        username=unquote(parts.username) if parts.username else None,
        password=None if parts.password is None else unquote(parts.password),
    )
