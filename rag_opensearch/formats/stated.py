"""The link and the date that a file states of itself: in front matter, an HTML head or its text.

The properties of Office and PDF files are not read. They tell when the file was last saved or
exported, or when its library's template was, and would let an old text pass for the newer one.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING, Final

from rag_opensearch.dates import find_dates
from rag_opensearch.formats.parsed import Extracted
from rag_opensearch.links import read_date, web_link

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser

SENT: Final = "sent"
"""A mail declares its day under this name, or "" if it has none. Its text never dates it."""
# Names, with only their letters, in the order in which they count.
_LINKS: Final = ("canonical", "canonicalurl", "ogurl", "url", "sourceurl", "permalink")
_CHANGED: Final = (
    "updated", "updatedat", "dateupdated", "updateddate", "lastupdated", "lastupdate",
    "lastupdatedate", "modified", "modifiedat", "datemodified", "lastmod", "lastmodified",
    "lastmodifiedat", "articlemodifiedtime", "ogupdatedtime", "dctermsmodified", "dcdatemodified",
    "revised", "msdate",
)  # fmt: skip
_ISSUED: Final = ("date", "published", "datepublished", "articlepublishedtime", "dcdate")

# A line, or a part of one between bars, such as "Last updated: 3 March 2025 by Ann".
_LINE: Final = r"(?:^|[|·•(])[ \t>*_]*+(?:{})(?: on| am| le)?[ \t:*_|]++([^|·•()\r\n]{{6,80}})"
_CHANGED_LINE: Final = re.compile(
    _LINE.format(
        "(?:last )?(?:updated?|modified|revised|edited)|revision date|stand|zuletzt "
        "(?:aktualisiert|geändert)|(?:dernière )?mise? à jour|última actualización"
    ),
    re.IGNORECASE | re.MULTILINE,
)
_ISSUED_LINE: Final = re.compile(
    _LINE.format("published|issued|effective(?: date| from| as of)?"), re.IGNORECASE | re.MULTILINE
)
# Further from either end than this many characters, such a line is about a part of the text.
_MARGIN: Final = 1500


def stated_link(found: Extracted) -> str | None:
    return next(filter(None, (web_link(found.declared.get(name)) for name in _LINKS)), None)


def stated_date(found: Extracted) -> str | None:
    """When it was last changed, or else issued. InputError if the date that counts is unclear."""
    if SENT in found.declared:
        return found.declared[SENT] or None
    for names, line in ((_CHANGED, _CHANGED_LINE), (_ISSUED, _ISSUED_LINE)):
        declared = [value for name in names if _has_date(value := found.declared.get(name, ""))]
        written = (each.split(" by ")[0] for each in _near_the_ends(line, found.text))
        dates = declared[:1] or [each.strip("*_. \t") for each in written if _is_date(each)]
        if dates:
            return max(str(read_date(each)) for each in dates)
    return None


def declared_in(fields: object, prefix: str = "") -> dict[str, str]:
    """The links and dates among front matter's keys, or those of a linked-data object."""
    found: dict[str, str] = {}
    for key, value in fields.items() if isinstance(fields, Mapping) else ():
        name = prefix + re.sub("[^a-z]", "", str(key).lower())
        if name == "lastupdate" and isinstance(value, Mapping):
            found |= declared_in(value, name)
        elif name in (*_LINKS, *_CHANGED, *_ISSUED) and isinstance(value, str | int | date):
            found[name] = str(value)
    return found


def declared_by(page: "LexborHTMLParser") -> dict[str, str]:
    """The links and dates in an HTML page's head and linked data. The first of a name counts."""
    found: dict[str, str] = {}
    for fields in _page_fields(page):
        found = declared_in(fields) | found
    return found


def _page_fields(page: "LexborHTMLParser") -> Iterator[object]:
    for link in page.css("head link[rel~=canonical i]"):
        yield {"canonical": link.attributes.get("href")}
    for meta in (each.attributes for each in page.css("head meta")):
        names = (meta.get(key) for key in ("name", "property", "http-equiv", "itemprop"))
        yield dict.fromkeys(names, meta.get("content"))
    for script in page.css("script[type='application/ld+json']"):
        with suppress(ValueError, RecursionError):
            data = json.loads(script.text())
            things = data.get("@graph", [data]) if isinstance(data, dict) else data
            for thing in things if isinstance(things, list) else ():
                # Its `url` may be the publisher's or a picture's.
                yield {k: v for k, v in declared_in(thing).items() if k.startswith("date")}
    # Of several, each may be a comment's.
    if len(marked := page.css("body [itemprop=dateModified]")) == 1:
        own = marked[0].attributes
        yield {"datemodified": own.get("datetime") or own.get("content") or marked[0].text()}


def _near_the_ends(line: re.Pattern[str], text: str) -> list[str]:
    opening = (each[1] for each in line.finditer(text, 0, 2 * _MARGIN) if each.start() < _MARGIN)
    return [*opening, *line.findall(text, max(len(text) - _MARGIN, _MARGIN))]


def _has_date(value: str) -> bool:
    """False for `published: true`."""
    return any(map(str.isdigit, value))


def _is_date(words: str) -> bool:
    """False for the rest of a sentence such as "Updated prices apply from 3 March"."""
    return any(
        readings[0].year
        and len(words[:start].split()) <= 1
        and not re.match(" [a-z]{3}", words[end:])
        for start, end, readings in find_dates(words)[:1]
    )
