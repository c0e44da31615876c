"""Mail, as .eml or .msg. A mail and its attachments are one document, so they share its ACL."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from email import errors
from email.utils import parsedate_to_datetime
from itertools import chain
from mimetypes import MimeTypes
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Final

import olefile

from rag_opensearch.errors import InputError
from rag_opensearch.extras import install_command
from rag_opensearch.formats import html, json, registry
from rag_opensearch.formats.jsonl import parse_json
from rag_opensearch.formats.mail.mime import (
    BODIES,
    ENCRYPTED,
    MAILS,
    Budget,
    Part,
    leaves,
    read_mime,
)
from rag_opensearch.formats.mail.outlook import read_msg
from rag_opensearch.formats.options import Columns, LimitError, Options
from rag_opensearch.formats.parsed import Extracted, damaged, joined, tidy, unread_notices
from rag_opensearch.formats.stated import SENT
from rag_opensearch.formats.text import decode
from rag_opensearch.types import HEADING_SEPARATOR, Place

# Names at every depth must fit in one place.
_LONGEST_NAME: Final = 90
_CONTENT_ID: Final = re.compile(rb"cid:([^\s\"'<>)\]]+)")
_INLINE_PICTURE: Final = re.compile(rb"""src=["']?data:image/""", re.IGNORECASE)
_TYPES: Final = MimeTypes()
_UNDECODED: Final = "Some characters are not in the charset that the mail declares."


def parse(path: Path, options: Options) -> Extracted:
    budget = Budget(**vars(options.limits))
    if not (data := path.read_bytes()).strip():
        return Extracted("")
    return _mail(_opened(data, budget, 0), replace(options, columns=Columns(), limits=budget))


def _opened(data: bytes, budget: Budget, depth: int) -> Part:
    return (read_msg if data.startswith(olefile.MAGIC) else read_mime)(data, budget, depth)


def _mail(mail: Part, options: Options) -> Extracted:
    # Headers below a broken one, Bcc among them, would pass for the body.
    if mail.has(errors.MissingHeaderBodySeparatorDefect) or not mail.keys():
        raise InputError("The file is no mail, or its headers are damaged. Save it again.")
    parts = list(leaves(mail))
    shown = [(part, part.content()) for part in parts if _is_body(part)]
    bodies = [_body(part, data, options) for part, data in shown]
    embedded = {each.decode("latin-1") for _, data in shown for each in _CONTENT_ID.findall(data)}
    files = [part for part in parts if not (_is_body(part) or _is_embedded(part, embedded))]
    names = list(_names(files))
    unread: dict[str, list[str]] = {}

    def attached() -> Iterator[Extracted]:
        for name, part in zip(names, files, strict=True):
            try:
                yield _within(name, _attachment(part, options))
            except (LimitError, MemoryError):
                raise
            except Exception as error:  # Parsers raise every kind.
                unread.setdefault(_cause(error, part), []).append(name)

    sent, subject = _sent(mail), tidy(mail.get("subject", ""))
    found = joined(chain([_head(mail, subject, sent, names)], bodies, attached()))
    notices = [
        f"Not read: {len(left):,} attachment{'s' * (len(left) > 1)} "
        f"({', '.join(map(repr, left))}). {cause}"
        for cause, left in unread.items()
    ]
    pictures = len(parts) - len(shown) - len(files)
    pictures += sum(len(_INLINE_PICTURE.findall(data)) for _, data in shown)
    notices += [*unread_notices({"picture": pictures}, " in the body"), *mail.notices]
    if mail.has(errors.CloseBoundaryNotFoundDefect):
        notices.append("The mail is cut short, so its end may be missing.")
    day = sent.date().isoformat() if sent else ""
    return replace(found, title=subject, notices=(*notices, *found.notices), declared={SENT: day})


def _cause(error: Exception, part: Part) -> str:
    fault = str(error if isinstance(error, InputError) else damaged(_ending(part), error))
    # Any other remedy is for a file on the drive.
    return fault if install_command("ocr") in fault else re.split(r"(?<=\.) ", fault)[0]


def _sent(mail: Part) -> datetime | None:
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(mail.get("date", ""))
    return None


def _head(mail: Part, subject: str, sent: datetime | None, names: Sequence[str]) -> Extracted:
    people = {name: ", ".join(mail.get_all(name, ())) for name in ("From", "To", "Cc")}
    date = f"{sent.day} {sent:%B %Y, %H:%M %z}" if sent else mail.get("date", "")
    lines = {"Subject": subject, **people, "Sent": date, "Attachments": ", ".join(names)}
    return Extracted("\n\n".join(f"{k}: {tidy(v)}" for k, v in lines.items() if tidy(v)))


def _is_body(part: Part) -> bool:
    return part.get_content_type() in BODIES and not (part.is_attachment() or part.get_filename())


def _is_embedded(part: Part, embedded: set[str]) -> bool:
    """True for a picture within the body, which is mostly a logo."""
    content_id = part.get("content-id", "").strip("<> ")
    is_picture = part.get_content_maintype() == "image" or _parser(_ending(part)) == "image"
    is_inline = content_id in embedded or (bool(content_id) and not part.is_attachment())
    return is_picture and (part.is_related or is_inline)


def _body(part: Part, data: bytes, options: Options) -> Extracted:
    if (kind := part.get_content_type()) == "text/rtf":
        return _parsed(data, ".rtf", options)
    charset = part.charset
    text = data.decode(charset, "replace") if charset else decode(data, options.encoding).text
    notices = (_UNDECODED,) * ("\ufffd" in text)
    if kind == "text/html":
        found = html.read_page(text, has_site=False)
    else:
        text = re.sub(r"\r\n?", "\n", text)
        if str(part.get_param("format")).lower() == "flowed":
            text = _unwrapped(text, str(part.get_param("delsp")).lower() == "yes")
        found = Extracted("\n".join(map(tidy, text.split("\n"))).strip(), notices=notices)
    if found.text.startswith("-----BEGIN PGP MESSAGE-----"):
        raise InputError(ENCRYPTED)
    return found


def _unwrapped(text: str, deletes_space: bool) -> str:
    """Join the lines that the sender's program broke, by RFC 3676."""
    pieces, open_marks = [], None
    for line in text.split("\n"):
        marks = line[: len(line) - len(line.lstrip(">"))]
        line = line[len(marks) :].removeprefix(" ")
        flows = line.endswith(" ") and line != "-- "
        pieces += [
            f"\n{marks} " * (marks != open_marks),
            line[: len(line) - (flows and deletes_space)],
        ]
        open_marks = marks if flows else None
    return "".join(pieces)


def _names(parts: Sequence[Part]) -> Iterator[str]:
    """A short name on one line for each, and no two alike, as a name tells passages apart."""
    taken: set[str] = set()
    counts: Counter[str] = Counter()
    for part in parts:
        subject = part.parts[0].get("subject", "") if part.parts else ""
        # Outlook names an attached mail by its subject, in which a slash is no folder's.
        words = part.get_filename(subject)
        words = words if part.parts else re.split(r"[/\\]", words)[-1]
        name = tidy("".join(c for c in tidy(words) if c.isprintable())) or f"unnamed{_ending(part)}"
        name = name.replace(HEADING_SEPARATOR, " \uff1e ")
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 11]}\u2026{name[-10:]}"
        unique = name
        while unique in taken:
            counts[name] += 1
            unique = f"{name} ({counts[name] + 1})"
        taken.add(unique)
        yield unique


def _ending(part: Part) -> str:
    ending = re.search(r"\.[a-z][a-z0-9]{1,7}$", tidy(part.get_filename("")).lower())
    return ending[0] if ending else _TYPES.guess_extension(part.get_content_type()) or ""


def _parser(ending: str) -> str | None:
    return registry.parser_of(Path(f"attachment{ending}"))


def _attachment(part: Part, options: Options) -> Extracted:
    if part.get_content_type() in MAILS and part.parts:
        if part.get("content-transfer-encoding", "").strip().lower() != "base64":
            return _mail(part.parts[0], options)
        # The standard forbids it, so the parser took the code for a mail without headers.
        (part := part.parts[0])["Content-Transfer-Encoding"], ending = "base64", ".eml"
    else:
        ending = _ending(part)
    if not (parser := _parser(ending)):
        raise InputError("Unsupported file type.")
    if parser == "mail":
        return _mail(_opened(part.content(), part.budget, part.deeper()), options)
    found = _parsed(
        part.content(), ending, replace(options, encoding=part.charset or options.encoding)
    )
    if not found.text.strip():
        raise InputError("The file is empty, or has no text.")
    return found


def _parsed(data: bytes, ending: str, options: Options) -> Extracted:
    if ending == ".json":  # Its parser would take some arrays for rows.
        return json.whole(parse_json(decode(data, options.encoding).text))
    with NamedTemporaryFile(suffix=ending) as file:
        file.write(data)
        file.flush()
        found = registry.parse(Path(file.name), options)
    assert isinstance(found, Extracted)
    return found


def _within(name: str, found: Extracted) -> Extracted:
    places = (
        replace(place, attachment=HEADING_SEPARATOR.join(filter(None, [name, place.attachment])))
        for place in (Place(0), *found.places)
    )
    notices = tuple(f"In {name!r}: {notice}" for notice in found.notices)
    return Extracted(found.text, places=tuple(places), notices=notices)
