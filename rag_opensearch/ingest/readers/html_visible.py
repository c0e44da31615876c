"""Which elements of a web page are its content: not hidden, and not the site around it."""

import re
from collections.abc import Iterator
from typing import Final

from selectolax.lexbor import LexborHTMLParser, LexborNode

_TAGS: Final = {
    "audio", "canvas", "datalist", "del", "iframe", "nav", "noembed", "noframes", "noscript",
    "object", "rp", "rt", "s", "script", "search", "select", "strike", "style", "svg", "template",
    "textarea", "title", "video",
}  # fmt: skip
_ROLES: Final = {
    "banner", "contentinfo", "doc-backlink", "doc-noteref", "doc-toc", "menu", "menubar",
    "navigation", "search", "toolbar",
}  # fmt: skip
# Names that wikis and documentation generators give to what a reader does not read.
_CLASSES: Final = {
    "breadcrumb", "breadcrumbs", "catlinks", "headerlink", "mw-cite-backlink", "mw-editsection",
    "mw-jump-link", "mw-portlet", "navbar", "noprint", "printfooter", "skip-link", "toc",
}  # fmt: skip
_EDIT_LINK: Final = re.compile(r"\W*edit(?: (?:this page|source|on \w+))?\W*", re.IGNORECASE)
_NOTE_LINK: Final = re.compile(r"[\s¶#§↑↩^\ufe0e\ufe0f]*|\s*\[\w{1,3}\]\s*")
_COMMENT: Final = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_NAME: Final = r"[a-zA-Z_][\w-]*+"
_COMPOUND: Final = rf"(?:[.#]?{_NAME})(?:[.#]{_NAME})*+"
_PLAIN_SELECTOR: Final = re.compile(rf"{_COMPOUND}(?:(?:\s*>\s*|\s+){_COMPOUND})*+", re.ASCII)


def declarations(style: str | None) -> dict[str, str]:
    pairs = (each.partition(":") for each in style.lower().split(";")) if style else ()
    return {name.strip(): setting.partition("!")[0].strip() for name, _, setting in pairs}


class Visibility:
    def __init__(self, page: LexborHTMLParser) -> None:
        hiding: list[str] = []
        showing: list[str] = []
        for sheet in page.css("style"):
            if sheet.attributes.get("media") in (None, "", "all", "screen"):
                for selectors, style in _rules(sheet.text()):
                    if _hides(style):
                        hiding += selectors
                    elif "display" in style or "visibility" in style:
                        showing += selectors
        # Where rules disagree, the element is taken to be shown, as an open tab is.
        self._hidden = _matches(page, hiding) - _matches(page, showing) if hiding else set()

    def excludes(self, node: LexborNode) -> bool:
        attributes, tag = node.attributes, node.tag
        style = declarations(attributes.get("style"))
        return (
            tag in _TAGS
            or _hides(style)
            or (node.mem_id in self._hidden and "display" not in style)
            or attributes.get("hidden", "until-found") != "until-found"
            or attributes.get("aria-hidden") == "true"
            or attributes.get("role") in _ROLES
            or not _CLASSES.isdisjoint((attributes.get("class") or "").split())
            or "line-through" in style.get("text-decoration", "")
            or (tag == "dialog" and "open" not in attributes)
            or (tag == "a" and _is_tool(node))
            or (tag == "sup" and _is_reference(node))
        )


def _hides(style: dict[str, str]) -> bool:
    return style.get("display") == "none" or style.get("visibility") in ("hidden", "collapse")


def _rules(sheet: str) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Those that always hold: none inside @media, and no selector with a state."""
    depth, selectors = 0, ""
    pieces = re.split(r"([{}])", _COMMENT.sub("", sheet))
    for text, brace in zip(pieces[::2], pieces[1::2], strict=False):
        depth = max(depth + (1 if brace == "{" else -1), 0)
        if brace == "{":
            selectors = text.rpartition(";")[2] if depth == 1 else ""
        elif depth == 0 and "(" not in selectors:
            listed = (each.strip() for each in selectors.split(","))
            yield [each for each in listed if _PLAIN_SELECTOR.fullmatch(each)], declarations(text)


def _matches(page: LexborHTMLParser, selectors: list[str]) -> set[int]:
    return {node.mem_id for node in page.css(",".join(set(selectors)))} if selectors else set()


def _is_tool(link: LexborNode) -> bool:
    text = link.text()
    return bool(_EDIT_LINK.fullmatch(text) or (_stays_on_page(link) and _NOTE_LINK.fullmatch(text)))


def _is_reference(raised: LexborNode) -> bool:
    return any(child.tag == "a" and _stays_on_page(child) for child in raised.iter())


def _stays_on_page(link: LexborNode) -> bool:
    """A saved page's links to its own parts have its whole address."""
    return "#" in (link.attributes.get("href") or "")
