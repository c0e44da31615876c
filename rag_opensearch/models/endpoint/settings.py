"""Where an endpoint is, and what may be asked of it."""

import ipaddress
import re
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from rag_opensearch.errors import InputError
from rag_opensearch.settings import MAX_TIMEOUT, check_count

_MAX_CONCURRENCY: Final = 64
_VISIBLE_ASCII: Final = re.compile("[!-~]+")
# It never quotes the URL, which may hold a key.
_MALFORMED: Final = (
    "The endpoint's URL is not valid. Write http(s)://HOST[:PORT][/PATH], such as "
    "http://127.0.0.1:8080/v1, with no user, password or query."
)


@dataclass(frozen=True)
class Endpoint:
    """A server that is sent each question, with the passages that its asker may see."""

    url: str
    """What comes before `/chat/completions`."""
    model: str
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 60.0
    """Seconds for one request, from connecting to the last byte, with its retries."""
    ca_file: str | Path | None = None
    concurrency: int = 4
    """How many requests one batch of questions sends at a time."""
    logprobs: bool = True
    """Ask for log-probabilities. Without them, the passages vote."""
    prefill: bool = False
    """The server continues a started reply, which RAG-Token and thorough rescoring need."""

    def __post_init__(self) -> None:
        private = _is_private(self.url)
        if not isinstance(self.model, str) or not self.model.strip():
            raise InputError("The endpoint needs a model. Give the name that the server knows.")
        if self.api_key is not None:
            if not isinstance(self.api_key, str) or not _VISIBLE_ASCII.fullmatch(self.api_key):
                raise InputError("The endpoint's key must be ASCII text without white space.")
            if not private:
                raise InputError("The endpoint's key would cross the network in clear. Use https.")
        if type(self.timeout) not in (int, float) or not 0 < self.timeout <= MAX_TIMEOUT:
            raise InputError(
                f"The endpoint's time-out must be above 0 and at most {MAX_TIMEOUT} seconds."
            )
        if not isinstance(self.ca_file, str | Path | None):
            raise InputError("The endpoint's `ca_file` must be a path.")
        check_count(self.concurrency, "The endpoint's concurrency", _MAX_CONCURRENCY)
        if type(self.logprobs) is not bool or type(self.prefill) is not bool:
            raise InputError("`logprobs` and `prefill` must be True or False.")
        if self.prefill and not self.logprobs:
            raise InputError("An endpoint's prefill needs log-probabilities. Turn one on or off.")


def _is_private(url: str) -> bool:
    """Whether requests are encrypted or stay on this machine. Refuses a malformed URL."""
    if not isinstance(url, str) or not _VISIBLE_ASCII.fullmatch(url) or set(url) & set("@?#\\"):
        raise InputError(_MALFORMED)
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError(_MALFORMED)
    try:
        return parts.scheme == "https" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"
