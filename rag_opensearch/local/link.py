"""Where a node's plugin finds the service, and how the node remembers that."""

import base64
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from rag_opensearch.errors import InputError, LocalNodeError
from rag_opensearch.local.folders import write_private


@dataclass(frozen=True)
class PluginLink:
    """The service's base URL, and the secret that it expects of the plugin."""

    url: str
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        # Neither is quoted: a URL may hold a password, and the two may have been swapped.
        if not _is_word(self.url) or not _is_base_url(self.url):
            raise InputError(
                "The service's URL is not valid. Write http(s)://HOST[:PORT][/PATH], with no "
                "user name, password or query."
            )
        if not _is_word(self.secret):
            raise InputError(
                "The plugin's secret travels in an HTTP header, so it must be printable ASCII "
                "without spaces or line breaks. Make one with `openssl rand -hex 32`."
            )


@dataclass(frozen=True)
class KeptLink:
    link: PluginLink
    keystore: bytes = field(repr=False)
    """OpenSearch's keystore with the secret in it. Making one takes a JVM."""


def read_link(path: Path) -> KeptLink | None:
    try:
        kept = json.loads(path.read_bytes())
        return KeptLink(PluginLink(kept["url"], kept["secret"]), base64.b64decode(kept["keystore"]))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, InputError):
        raise LocalNodeError(
            f"{path} is damaged. Delete it, and run `rag-opensearch local start --plugin` again."
        ) from None


def write_link(path: Path, kept: KeptLink | None) -> None:
    if kept is None:
        path.unlink(missing_ok=True)
        return
    keystore = base64.b64encode(kept.keystore).decode()
    write_private(
        path, json.dumps({"url": kept.link.url, "secret": kept.link.secret, "keystore": keystore})
    )


def _is_word(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[!-~]+", text))


def _is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        located = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return located and parts.scheme in ("http", "https") and not re.search(r"[@?#]", url)
