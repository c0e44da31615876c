"""Outlook's .msg files, turned into the parts of a MIME mail. See [MS-OXMSG] and [MS-OXPROPS]."""

import io
import re
import struct
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.parser import HeaderParser
from email.utils import format_datetime
from itertools import groupby
from operator import itemgetter
from typing import Any, Final

import compressed_rtf
from olefile import OleFileIO

from rag_opensearch.formats.mail.mime import Budget, Part, read_mime
from rag_opensearch.formats.options import Limits
from rag_opensearch.formats.parsed import tidy
from rag_opensearch.formats.text import decode

# The ids of properties. Where there are several, the first that has a value counts.
_CLASS, _SUBJECT, _HEADERS, _TIMES = 0x001A, 0x0037, 0x007D, (0x0039, 0x0E06)
_PLAIN, _RTF, _HTML, _CODE_PAGE, _HTML_CODE_PAGE = 0x1000, 0x1009, 0x1013, 0x3FFD, 0x3FDE
_DATA, _FILE_NAMES, _MEDIA_TYPE, _CONTENT_ID = 0x3701, (0x3707, 0x3001, 0x3704), 0x370E, 0x3712
_IS_HIDDEN, _RECIPIENT_TYPE = 0x7FFE, 0x0C15
# A name, and then addresses.
_AUTHOR, _SENDER = (0x0042, 0x5D02, 0x0065), (0x0C1A, 0x5D01, 0x0C1F)
_RECIPIENT: Final = (0x3001, 0x39FE, 0x3003)
_ITEM: Final = re.compile(r"IPM\.(Appointment|Schedule|Task|Contact|DistList)", re.IGNORECASE)

_CODECS: Final = {
    **{20866: "koi8-r", 21866: "koi8-u", 50220: "iso-2022-jp", 50221: "iso-2022-jp"},
    **{51932: "euc-jp", 51949: "euc-kr", 54936: "gb18030", 65001: "utf-8", 20127: "us-ascii"},
    **{28590 + number: f"iso-8859-{number}" for number in range(1, 16)},
}
# The code page of each character set of an RTF font.
_CHARSETS: Final = {
    **{0: 1252, 128: 932, 129: 949, 134: 936, 136: 950, 161: 1253, 162: 1254, 163: 1258},
    **{177: 1255, 178: 1256, 186: 1257, 204: 1251, 222: 874, 238: 1250},
}
_TOKEN: Final = re.compile(
    rb"\\([a-z]+)(-?\d+)? ?|\\'([0-9a-fA-F]{2})|\\([\\{}])|([^\\{}\r\n]+)|(\\.|[{}])", re.DOTALL
)
_SIGNS: Final = {
    **{b"par": "\n", b"line": "\n", b"tab": "\t", b"\\~": " ", b"\\_": "-", b"bullet": "\u2022"},
    **{b"lquote": "\u2018", b"rquote": "\u2019", b"ldblquote": "\u201c", b"rdblquote": "\u201d"},
    **{b"endash": "\u2013", b"emdash": "\u2014"},
}


def read_msg(data: bytes, budget: Budget, depth: int) -> Part:
    with OleFileIO(io.BytesIO(data)) as file:
        return _filled(Part(budget, depth), _Storage(file, file.root, [], budget))


class _Storage:
    """The properties of a message, a recipient or an attachment."""

    def __init__(
        self, file: Any, entry: Any, path: list[str], budget: Budget, code_page: int = 0
    ) -> None:
        self._file, self._path, self._budget = file, path, budget
        self._kids: dict[str, Any] = entry.kids_dict
        table = self._stream("__properties_version1.0")
        # Its header is 8, 24 or 32 bytes long, and no number in it passes for a tag.
        rows = struct.iter_unpack("<HH4xQ", table[len(table) % 16 :])
        self.numbers = {id_: n if kind == 0x40 else n & 0xFFFF for kind, id_, n in rows}
        self._code_page = self.numbers.get(_CODE_PAGE, code_page)

    def _stream(self, name: str) -> bytes:
        if name not in self._kids:
            return b""
        # Streams can share their sectors. Parts are counted apart, when they are read.
        size = self._kids[name].size
        Limits.check_unpacked(self._budget, self._budget.add("streams", size))
        data: bytes = self._file.openstream([*self._path, name]).read()
        if len(data) < size:
            raise EOFError
        return data

    def binary(self, id_: int) -> bytes:
        return self._stream(f"__substg1.0_{id_:04x}0102")

    def text(self, id_: int) -> str:
        wide = self._stream(f"__substg1.0_{id_:04x}001f").decode("utf-16-le", "replace")
        if narrow := self._stream(f"__substg1.0_{id_:04x}001e").rstrip(b"\0"):
            return decode(narrow, _codec(self._code_page)).text
        return wide.rstrip("\0")

    def person(self, ids: tuple[int, ...]) -> str:
        name, *addresses = (tidy(self.text(each)) for each in ids)
        # Exchange's own addresses, such as /O=ACME/CN=ANN, tell a reader nothing.
        address = next((each for each in addresses if "@" in each), name)
        return address if name in ("", address) else f"{name} <{address}>"

    def inner(self, prefix: str) -> list["_Storage"]:
        return [
            _Storage(self._file, kid, [*self._path, name], self._budget, self._code_page)
            for name, kid in sorted(self._kids.items())
            if name.startswith(prefix)
        ]


def _filled(mail: Part, message: _Storage) -> Part:
    if not (kind := message.text(_CLASS)):
        raise LookupError  # Another program's compound file.
    for name, value in _headers(message).items():
        mail[name] = tidy(value)
    mail["Content-Type"] = "multipart/mixed"
    if _ITEM.match(kind):
        mail.notices.append("Not read: the fields of a meeting, task or contact, such as its time.")
    if ".smime" not in kind.lower():
        _add(mail, *_body(message, mail.budget))
    for each in message.inner("__attach_"):
        data, media_type = each.binary(_DATA), tidy(each.text(_MEDIA_TYPE))
        if media_type == "multipart/signed":
            mail.attach(read_mime(data, mail.budget, mail.deeper()))
        elif not each.numbers.get(_IS_HIDDEN):
            inner = [m for m in each.inner(f"__substg1.0_{_DATA:04x}000d") if m.text(_CLASS)]
            is_file = media_type and not media_type.lower().startswith(("message", "multipart"))
            media_type = media_type if is_file else "application/octet-stream"
            part = _add(mail, "message/rfc822" if inner else media_type, None if inner else data)
            name = next(filter(None, map(each.text, _FILE_NAMES)), "")
            part.add_header("Content-Disposition", "attachment", filename=tidy(name)[-1000:])
            part["Content-ID"] = tidy(each.text(_CONTENT_ID))
            for embedded in inner:
                part.attach(attached := Part(mail.budget))
                _filled(attached, embedded)
        elif each.text(_CONTENT_ID):  # Outlook hides a pasted picture. It is only counted.
            _add(mail, "image/png", b"").is_related = True
    return mail


def _add(mail: Part, media_type: str, data: bytes | None) -> Part:
    mail.attach(part := Part(mail.budget))
    part["Content-Type"] = media_type
    if data is not None:
        part.set_payload(data)
    return part


def _headers(message: _Storage) -> dict[str, str]:
    # Only the header has the sender's time zone, which decides the day.
    sent = HeaderParser().parsestr(message.text(_HEADERS)).get("Date", "")
    if not sent and (ticks := next(filter(None, map(message.numbers.get, _TIMES)), 0)):
        with suppress(OverflowError):
            sent = format_datetime(datetime(1601, 1, 1, tzinfo=UTC) + timedelta(0, ticks // 10**7))
    people: dict[int | None, list[str]] = {1: [], 2: []}
    for each in message.inner("__recip_"):
        people.get(each.numbers.get(_RECIPIENT_TYPE), []).append(each.person(_RECIPIENT))
    author = message.person(_AUTHOR) or message.person(_SENDER)
    to, cc = map(", ".join, people.values())
    return {"Subject": message.text(_SUBJECT), "From": author, "To": to, "Cc": cc, "Date": sent}


def _body(message: _Storage, budget: Budget) -> tuple[str, bytes]:
    """The richest form, since the plain one has what the others hide."""
    if html := message.binary(_HTML):
        return f"text/html; charset={_codec(message.numbers.get(_HTML_CODE_PAGE)) or 'ascii'}", html
    if not (markup := message.text(_HTML)) and (packed := message.binary(_RTF)):
        budget.check_unpacked(int.from_bytes(packed[4:8], "little"))
        rtf = compressed_rtf.decompress(packed)
        if b"\\fromhtml1" in rtf[:200]:
            markup = _html_in(rtf)
        elif b"\\fromtext" not in rtf[:200] or not message.text(_PLAIN):
            return "text/rtf", rtf
    kind = "html" if markup else "plain"
    return f"text/{kind}; charset=utf-8", (markup or message.text(_PLAIN)).encode()


def _codec(code_page: int | None) -> str | None:
    with suppress(LookupError):
        "a".encode(codec := _CODECS.get(code_page or 0, f"cp{code_page}"))
        return None if codec == "us-ascii" else codec
    return None


def _html_in(rtf: bytes) -> str:
    """The HTML that Outlook wrapped in RTF, by [MS-OXRTFEX]. Only its styles tell what it hides."""
    # The value of each control word, in each open group.
    groups = [{b"ansicpg": 1252, b"uc": 1, b"f": 0}]
    fonts: dict[int, int | None] = {}
    pieces: list[tuple[str, bytes]] = []
    skip = 0
    for token in _TOKEN.finditer(rtf):
        word, number, code, escaped, text, sign = token.groups()
        state, codec, data = groups[-1], "utf-16-le", b""
        if sign == b"{":
            groups.append(dict(state))
        elif sign == b"}":
            groups.pop()
            if not groups[1:]:
                break
        elif (name := word or sign) in _SIGNS:
            data = _SIGNS[name].encode(codec)
        elif word == b"u" and number:
            data, skip = struct.pack("<H", int(number) % 0x10000), state[b"uc"]
        elif name in (b"\\*", b"fonttbl", b"colortbl", b"pntext", b"htmltag"):
            state[b"unseen"] = name != b"htmltag"
            state[b"tag"] = name == b"htmltag"
        elif word == b"fcharset":
            fonts[state[b"f"]] = _CHARSETS.get(int(number or 0))
        elif word in (b"ansicpg", b"uc", b"f", b"htmlrtf"):
            state[word] = int(number or 1)
        elif not name:
            data = bytes.fromhex(code.decode()) if code else escaped or text
            data, skip = data[skip:], max(skip - len(data), 0)
            own = None if state.get(b"tag") else fonts.get(state[b"f"])
            codec = _codec(own or state[b"ansicpg"]) or "cp1252"
        if data and not (state.get(b"unseen") or (state.get(b"htmlrtf") and not state.get(b"tag"))):
            pieces.append((codec, data))
    runs = groupby(pieces, itemgetter(0))
    return "".join(b"".join(map(itemgetter(1), run)).decode(c, "replace") for c, run in runs)
