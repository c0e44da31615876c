"""EPUB books. Their chapters are HTML pages, with style sheets that may hide text."""

import posixpath
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree

from rag_opensearch.errors import InputError
from rag_opensearch.formats.html import read_page
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted, joined, tidy, unread_notices
from rag_opensearch.formats.text import decode

_PAGES = ("application/xhtml+xml", "text/html")
# XML closes these in one tag, after which HTML would leave them open.
_EMPTY = re.compile(r"<((?!br\b)[a-zA-Z][\w:]*+)([^<>]*)/>")
_SHEET = re.compile(r"""<link\b(?=[^<>]*stylesheet)[^<>]*?\bhref=["']([^"'<>]*)["'][^<>]*>""")
_UNUSED = re.compile(r"""\brel=["'][^"']*alternate|\bmedia=["'](?:print|speech)["']""")
_IMPORT = re.compile(r"""@import\s*+(?:url\()?["']?([^"'();]++)["']?\)?\s*+(?:all|screen)?;""")


def parse(path: Path, options: Options) -> Extracted:
    options.limits.check_package(path)
    with ZipFile(path) as book:
        members = set(book.namelist())

        def xml(name: str) -> etree._Element:
            return etree.fromstring(book.read(name), etree.XMLParser(resolve_entities=False))

        def rules(name: str, seen: set[str]) -> str:
            if name in seen or name not in members:
                return ""
            seen.add(name)
            text = decode(book.read(name), None).text
            return _IMPORT.sub(lambda link: rules(_beside(name, link[1]), seen), text)

        def chapter(name: str) -> Extracted:
            def sheet(link: re.Match[str]) -> str:
                if _UNUSED.search(link[0]):
                    return ""
                if (target := _beside(name, link[1])) not in members:
                    return link[0]
                return f"<style>{rules(target, set()).replace('<', ' ')}</style>"

            page = _SHEET.sub(sheet, decode(book.read(name), options.encoding).text)
            found = read_page(_EMPTY.sub(r"<\1\2></\1>", page), has_site=False)
            return replace(found, notices=tuple(f"In {name!r}: {each}" for each in found.notices))

        root = xml("META-INF/container.xml").find(".//{*}rootfile").get("full-path")
        package = xml(root)
        items = {item.get("id"): item for item in package.iter("{*}item")}
        spine = dict.fromkeys(items[each.get("idref")] for each in package.iter("{*}itemref"))
        names = [_beside(root, e.get("href")) for e in spine if e.get("media-type") in _PAGES]
        if "META-INF/encryption.xml" in members:  # Fonts alone are encrypted in many books.
            locked = xml("META-INF/encryption.xml").iter("{*}CipherReference")
            if not {unquote(each.get("URI", "")) for each in locked}.isdisjoint(names):
                raise InputError("The book is encrypted by a rights manager. Get an open copy.")
        options.limits.check_pages(len(names))
        found = joined(map(chapter, names))
    notices = (*unread_notices({"picture": len(spine) - len(names)}), *found.notices)
    return replace(found, title=tidy(package.findtext(".//{*}title") or ""), notices=notices)


def _beside(name: str, link: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(link)))
