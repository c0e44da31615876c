"""A mail's tree of parts: what it may cost, and which parts a mail client shows or offers."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email import errors, message_from_bytes
from email.headerregistry import ContentDispositionHeader, ContentTypeHeader, HeaderRegistry
from email.message import EmailMessage
from email.policy import EmailPolicy
from functools import lru_cache
from typing import Any, Final, cast

import webencodings
from asn1crypto.cms import ContentInfo

from rag_opensearch.errors import InputError
from rag_opensearch.formats.options import LimitError, Limits
from rag_opensearch.formats.text import decode

MAX_PARTS: Final = 1000
MAX_DEPTH: Final = 40
"""Of parts within parts. An attached mail usually takes two."""
ENCRYPTED: Final = "The mail is encrypted. Open it, and save a decrypted copy."
BODIES: Final = ("text/plain", "text/html", "text/rtf")
MAILS: Final = ("message/rfc822", "message/global")
_DAMAGED: Final = "The mail is damaged or cut short. Save it again."
# Parsing a header takes time in the square of its length.
_LONGEST_HEADER: Final = 50_000
_SIGNATURE: Final = re.compile("application/(x-)?(pkcs7|pgp)-signature")


@dataclass(frozen=True, kw_only=True)
class Budget(Limits):
    """Limits that a mail shares with all that it holds: each check adds to those before."""

    spent: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        """The limits that it was made from have been checked."""

    def add(self, what: str, count: int) -> int:
        self.spent[what] += count
        return self.spent[what]

    def check_pages(self, count: int) -> None:
        super().check_pages(self.add("pages", count))

    def check_unpacked(self, size: int) -> None:
        super().check_unpacked(self.add("bytes", size))


class _Policy(EmailPolicy):
    """`policy.default`, but addresses stay as written, since its parser fails on faulty ones."""

    def header_fetch_parse(self, name: str, value: str) -> Any:
        if not value.isascii() and not hasattr(value, "name"):
            with suppress(InputError):
                value = decode(value.encode(errors="surrogateescape"), None).text
        return super().header_fetch_parse(name, value)

    def header_max_count(self, name: str) -> None:
        return None

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        return name, value[:_LONGEST_HEADER]


_HEADERS: Final[Any] = HeaderRegistry(use_default_map=False)
_HEADERS.map_to_type("content-type", ContentTypeHeader)
_HEADERS.map_to_type("content-disposition", ContentDispositionHeader)
# The library parses a header anew each time that it is asked for.
_POLICY: Final = _Policy(header_factory=lru_cache(64)(_HEADERS))


class Part(EmailMessage):
    """A mail or one of its parts. It is counted as it is made, so that a flood ends early."""

    def __init__(self, budget: Budget, depth: int = 0) -> None:
        super().__init__(_POLICY)
        self.budget, self.depth = budget, depth
        self.is_related = False
        """It serves the body, as a logo does."""
        self.notices: list[str] = []
        if budget.add("parts", 1) > MAX_PARTS:
            raise LimitError(f"The mail has over {MAX_PARTS:,} parts. Save its attachments apart.")

    def attach(self, payload: Any) -> None:
        payload.depth = self.deeper()
        super().attach(payload)

    def deeper(self) -> int:
        if self.depth >= MAX_DEPTH:
            raise LimitError(
                f"The mail's parts are nested over {MAX_DEPTH} deep. Save its inner mails apart."
            )
        return self.depth + 1

    @property
    def parts(self) -> list["Part"]:
        return cast("list[Part]", self.get_payload()) if self.is_multipart() else []

    @property
    def charset(self) -> str | None:
        """The codec that it declares. ASCII is the default, and often untrue."""
        label = self.get_content_charset("us-ascii")
        with suppress(LookupError, ValueError):
            # As in browsers, Latin-1 and GB2312 stand for their supersets.
            known = webencodings.lookup(label)
            "a".encode(codec := known.codec_info.name if known else label)
            return None if "ascii" in label else "utf-16" if label == "utf-16" else codec
        return None

    def content(self) -> bytes:
        data = cast("bytes", self.get_payload(decode=True) or b"")
        if self.has(errors.InvalidBase64LengthDefect):
            raise InputError(_DAMAGED)
        self.budget.check_unpacked(len(data))
        return data

    def has(self, *defects: type) -> bool:
        return any(isinstance(each, defects) for each in self.defects)


def read_mime(data: bytes, budget: Budget, depth: int) -> Part:
    def new_part(policy: object = None) -> Part:
        return Part(budget, depth)

    data = data.removeprefix(codecs.BOM_UTF8).lstrip()
    return cast("Part", message_from_bytes(data, policy=_POLICY.clone(message_factory=new_part)))


def leaves(part: Part) -> Iterator[Part]:
    """The texts that a client shows and the files that it offers, in their order."""
    kind, name, inner = part.get_content_type(), part.get_filename("").lower(), part.parts
    if kind == "multipart/encrypted":
        raise InputError(ENCRYPTED)
    if kind.endswith("rpmsg-message") or name.endswith(".rpmsg"):
        raise InputError("The mail is rights-managed. Open it, and save an unprotected copy.")
    if name == "smime.p7m" or (kind.endswith("pkcs7-mime") and not name):
        inner = [_signed(part)]
    elif not kind.startswith("multipart/"):
        yield from () if _SIGNATURE.fullmatch(kind) else [part]
        return
    elif not inner:
        raise InputError(_DAMAGED)
    elif kind == "multipart/alternative":
        # The plain form of an HTML body has what the HTML hides.
        shown = max(reversed(inner), key=_richness)
        inner = [each for each in inner if each is shown or each.is_attachment()]
    elif kind == "multipart/related":
        root = next((p for p in inner if p["content-id"] == part.get_param("start", "")), inner[0])
        files = (p for p in inner if p.get_filename() or p.get_content_maintype() == "image")
        inner = [root, *(each for each in files if each is not root)]
        for each in inner[1:]:
            each.is_related = True
    for each in inner:
        yield from leaves(each)


def _richness(part: Part) -> tuple[bool, bool]:
    kind = part.get_content_type()
    return kind == "text/html" or kind.startswith("multipart/"), kind in BODIES


def _signed(part: Part) -> Part:
    """What an S/MIME envelope holds. The signature is not checked."""
    envelope = ContentInfo.load(part.content())
    if envelope["content_type"].native != "signed_data":
        raise InputError(ENCRYPTED)
    content = envelope["content"]["encap_content_info"]["content"].native
    return read_mime(content, part.budget, part.deeper())
