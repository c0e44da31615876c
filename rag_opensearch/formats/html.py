"""HTML pages: their main content, without what is hidden or belongs to the site around it."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Final

from selectolax.lexbor import LexborHTMLParser, LexborNode

from rag_opensearch.errors import InputError
from rag_opensearch.formats.blocks import (
    BULLET,
    PAGE_TURN,
    Block,
    Cell,
    Paragraph,
    Table,
    TableRow,
    numeral,
    superscript,
    with_guessed_headings,
    write_blocks,
)
from rag_opensearch.formats.fonts import shown_in
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted, Origin, Outline, hidden_notices, unread_notices
from rag_opensearch.formats.stated import declared_by
from rag_opensearch.formats.text import decode

_MAX_DEPTH: Final = 5000
_CHARSET: Final = re.compile(rb"<meta\s[^>]*charset\s*=", re.IGNORECASE)
_TAG: Final = re.compile(
    rb"<!--.*?(?:-->|\Z)|<(script|style|textarea)\b.*?(?:</\1|\Z)|<(/?)([a-z][^\s/<>]*+)([^<>]*+)",
    re.DOTALL,
)
# Pages leave these open without nesting them: they are empty, or the next one ends them.
_OFTEN_UNCLOSED: Final = frozenset(
    b"a area b base big br col colgroup dd dt em embed font h1 h2 h3 h4 h5 h6 hr i img input li "
    b"link meta nobr optgroup option p param rp rt s small source strong tbody td tfoot th thead "
    b"tr track tt u wbr form".split()
)

# What is no content: the site around it, and what CSS hides.
_SKIPPED_TAGS: Final = {
    "canvas", "datalist", "del", "nav", "noembed", "noframes", "noscript", "rp", "rt", "s",
    "script", "search", "strike", "style", "svg", "template", "title", "ac:placeholder",
    "ac:task-id", "ac:task-status", "ac:task-uuid",
}  # fmt: skip
_UNREAD_TAGS: Final = {
    "iframe": "frame",
    **dict.fromkeys(("audio", "embed", "object", "video"), "embedded object"),
}
_CONTROLS: Final = ("input", "select", "textarea")
# The inputs that show their value as text.
_TYPED: Final = (
    "date", "datetime-local", "email", "month", "number", "tel", "text", "time", "url", "week",
)  # fmt: skip
_SKIPPED_ROLES: Final = {
    "banner", "contentinfo", "doc-backlink", "doc-noteref", "doc-toc", "menu", "menubar",
    "navigation", "search", "toolbar",
}  # fmt: skip
# Names that wikis and documentation generators give to what nobody reads.
_SKIPPED_CLASSES: Final = {
    "breadcrumb", "breadcrumbs", "catlinks", "headerlink", "mw-cite-backlink", "mw-editsection",
    "mw-jump-link", "mw-portlet", "navbar", "noprint", "printfooter", "skip-link", "toc",
}  # fmt: skip
_EDIT_LINK: Final = re.compile(r"\W*edit(?: (?:this page|source|on \w+))?\W*", re.IGNORECASE)
_NOTE_LINK: Final = re.compile(r"[\s¶#§↑↩^\ufe0e\ufe0f]*|\s*\[\w{1,3}\]\s*")
_COMMENT: Final = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_NAME: Final = r"[a-zA-Z_][\w-]*+"
_COMPOUND: Final = rf"(?:[.#]?{_NAME})(?:[.#]{_NAME})*+"
_PLAIN_SELECTOR: Final = re.compile(rf"{_COMPOUND}(?:(?:\s*>\s*|\s+){_COMPOUND})*+", re.ASCII)
_TYPE: Final = re.compile(r"(?:^|[\s>])[a-zA-Z_]")
_MOVING: Final = ("animation", "transform", "transition")
# How the names of the properties begin that take part in hiding.
_HIDING: Final = (
    *_MOVING, "-webkit-background", "-webkit-text-security", "background", "clip", "color",
    "content-", "display", "font-size", "height", "left", "max-", "opacity", "overflow", "position",
    "right", "text-decoration", "text-indent", "top", "visibility", "width",
)  # fmt: skip
_ZERO: Final = r"(?:0+(?:\.0*)?|\.0+)(?:[a-z]*|%)"
_FAR: Final = r"-\d{4,}[a-z]+|-\d{3}(?:px(?<=999px)|r?em)"
_CLEAR: Final = re.compile(r"transparent|(?:rgb|hsl)a?\((?:[^,]+,){3}0(?:\.0*)?\)|#\w{6}00")
_COLOURS: Final = {
    **dict.fromkeys(("white", "#ffffff", "rgb(255,255,255)"), "#fff"),
    **dict.fromkeys(("black", "#000000", "rgb(0,0,0)"), "#000"),
}

# For a `Budget`, a step takes about as long as one column of a table's row.
_MATCHES_A_STEP: Final = 8
_STEPS_A_NODE: Final = 4

# Elements as headings, paragraphs and tables.
_LEVELS: Final = {f"h{level}": level for level in range(1, 7)}
BLOCKS: Final = {
    "address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details",
    "dialog", "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header",
    "hgroup", "hr", "legend", "li", "main", "menu", "ol", "p", "pre", "section", "summary", "table",
    "td", "th", "tr", "ul", "ac:plain-text-body", "ac:task", *_LEVELS,
}  # fmt: skip
_BOLD_WEIGHTS: Final = ("bold", "bolder", "600", "700", "800", "900")
# Tables inside more than this many are read as running text.
_DEEPEST_TABLE: Final = 6
# The HTML Standard's limit.
_WIDEST_CELL: Final = 1000
# Browsers read a page that declares Latin-1 as Windows-1252. The parser leaves control codes.
_AS_BROWSERS_SHOW: Final = {
    ord(PAGE_TURN): " ",
    **{code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)},
}
_UNDECODED: Final = "Some characters could not be decoded. Save the page as UTF-8."


def parse(path: Path, options: Options) -> Extracted:
    source = path.read_bytes()
    # The parser knows the names that browsers accept for a charset.
    if _CHARSET.search(source, 0, 1024):
        return read_page(source)
    decoded = decode(source, options.encoding)
    return decoded.noted(read_page(decoded.text))


def read_page(source: str | bytes, has_site: bool = True) -> Extracted:
    """Read a page's main content, or all that it shows if no site is around it, as in a mail."""
    _check_depth(source if isinstance(source, bytes) else source.encode(errors="replace"))
    page = LexborHTMLParser(source, encoding=True, scripting=True)
    blocks = _blocks(page, visibility := Visibility(page), has_site)
    outline = Outline()
    write_blocks(outline, with_guessed_headings(blocks))
    titles = (
        *(title.text().translate(_AS_BROWSERS_SHOW).strip() for title in page.css("head > title")),
        *(block.line for block in blocks if isinstance(block, Paragraph) and block.level == 1),
    )
    unread = Counter(visibility.unread.values()) + Counter(frame=len(page.css("frame")))
    notices = [*hidden_notices({"element": len(visibility.hidden)}), *unread_notices(unread)]
    found = outline.extracted(next(filter(None, titles), ""), notices)
    found = replace(found, declared=declared_by(page))
    return replace(found, notices=(_UNDECODED, *notices)) if "\ufffd" in found.text else found


def read_markup(markup: str, is_whole: bool, budget: "Budget") -> Outline:
    """Read a whole page, or a part that is all content.

    A text that is followed by a comment such as `<!--7-->` is traced to that number.
    """
    page = LexborHTMLParser(markup, scripting=True)
    # A control's value is in no numbered stretch, so a quote of it would have no offsets.
    page.strip_tags([*_CONTROLS])
    visibility, outline = Visibility(page, budget=budget), Outline()
    write_blocks(outline, with_guessed_headings(_blocks(page, visibility, is_whole)))
    return outline


def _blocks(page: LexborHTMLParser, visibility: "Visibility", has_site: bool) -> list[Block]:
    if has_site or not page.body:
        return _content(page, visibility)
    return _Parser(visibility).blocks(page.body, _Inherited(in_content=True))


@dataclass
class Budget:
    """Counts the steps that can outgrow a page's length, where no time limit would stop them."""

    left: float = math.inf

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise InputError(
                "Its HTML has too many nested or unclosed tags, style rules or merged cells for "
                "its length. Simplify it, or use a field that has its plain text."
            )


class Visibility:
    """Decides which elements are content, from their tags, attributes and inline style sheets."""

    def __init__(
        self, page: LexborHTMLParser, *, whole: bool = True, budget: Budget | None = None
    ) -> None:
        self.budget = budget or Budget()
        self.hidden: set[int] = set()
        """The elements with text that were found to be hidden."""
        self.unread: dict[int, str] = {}
        """The kind of each element that shows something from another file."""
        self._ruled: dict[int, list[tuple[tuple[int, ...], str, str]]] = {}
        sheets = page.css("style")
        self._elements = len(page.css("*")) if sheets else 0
        for sheet in sheets:
            if sheet.attributes.get("media") in (None, "", "all", "screen"):
                for selectors, style in _rules(sheet.text()):
                    self._apply(page, selectors, style)
        # Where anything might paint a background, the colour behind an element is not known.
        self._on_white = whole and not (
            page.css_first("link[rel~=stylesheet], [bgcolor], [background], [style*=background]")
            or any(re.search("background|@import|color-scheme", each.text()) for each in sheets)
        )

    def _apply(self, page: LexborHTMLParser, selectors: list[str], style: str) -> None:
        declared = [each for each in _declared(style) if each[0].startswith(_HIDING)]
        for selector in selectors if declared else ():
            weight = selector.count("#"), selector.count("."), len(_TYPE.findall(selector))
            ranked = [((urgent, 0, *weight), name, setting) for name, setting, urgent in declared]
            for node in self._selected(page, selector):
                self.budget.spend(len(ranked) * _STEPS_A_NODE)
                self._ruled.setdefault(node.mem_id, []).extend(ranked)

    def _selected(self, page: LexborHTMLParser, selector: str) -> list[LexborNode]:
        """Match one descendant at a time: the parser's own search takes exponential time."""
        found: list[LexborNode] = []
        for number, part in enumerate(re.sub(r"\s*>\s*", ">", selector).split()):
            outer, found = {node.mem_id for node in found}, page.css(part)
            self.budget.spend(self._elements // _MATCHES_A_STEP + len(found) * _STEPS_A_NODE)
            if number:
                found = [node for node in found if self._is_within(node, part.count(">"), outer)]
            if not found:
                break
        return found

    def _is_within(self, node: LexborNode, skipped: int, outer: set[int]) -> bool:
        while parent := node.parent:
            self.budget.spend(1)
            node, skipped = parent, skipped - 1
            if skipped < 0 and node.mem_id in outer:
                return True
        return False

    def _style(self, node: LexborNode) -> dict[str, str]:
        """Apply the cascade: importance, then the element's own style, specificity, and order."""
        own = _declared(node.attributes.get("style"))
        ranked = [*self._ruled.get(node.mem_id, ()), *(((u, 1), n, s) for n, s, u in own)]
        return {name: setting for _, name, setting in sorted(ranked, key=lambda each: each[0])}

    def hides(self, node: LexborNode) -> bool:
        if node.attributes.get("hidden", "until-found") != "until-found":
            return True
        if not (style := self._style(node)):
            return False
        if node.tag in _CONTROLS:  # It clips its value.
            style["overflow"] = "clip"
        # What is inherited hides only if no element inside sets it again.
        return _hides(style) or any(
            not any(name in self._style(each) for each in islice(node.traverse(), 1, None))
            for name in _unreadable(style, self._on_white)
        )

    def excludes(self, node: LexborNode) -> bool:
        attributes, tag = node.attributes, node.tag
        if (
            tag in _SKIPPED_TAGS
            or attributes.get("role") in _SKIPPED_ROLES
            or not _SKIPPED_CLASSES.isdisjoint((attributes.get("class") or "").split())
            or (tag == "a" and _is_edit_or_note_link(node))
            or (tag == "sup" and _is_reference(node))
            or (tag == "ac:parameter" and attributes.get("ac:name") != "title")
            or (tag == "ac:structured-macro" and any(map(_hides_macro, node.iter())))
        ):
            return True
        if self.hides(node) or (tag == "dialog" and "open" not in attributes):
            if node.text(strip=True):
                self.hidden.add(node.mem_id)
            return True
        if tag in _UNREAD_TAGS:
            self.unread[node.mem_id] = _UNREAD_TAGS[tag]
            return True
        style = self._style(node)
        lines = style.get("text-decoration", "") + style.get("text-decoration-line", "")
        return attributes.get("aria-hidden") == "true" or "line-through" in lines


def _content(page: LexborHTMLParser, visibility: Visibility) -> list[Block]:
    def blocks_of(node: LexborNode | None) -> list[Block]:
        shown = node is not None and not any(map(visibility.excludes, _ancestors(node)))
        return _Parser(visibility).blocks(node, _Inherited()) if node and shown else []

    if main := next(filter(None, map(blocks_of, page.css("main, [role=main]"))), None):
        return main
    articles, body = page.css("article"), page.body
    whole = _Parser(visibility).blocks(body, _Inherited()) if body else []
    article = blocks_of(articles[0]) if len(articles) == 1 else []
    # An article may also be a teaser beside the content.
    return article if _length(article) > _length(whole) * 2 / 3 else whole


def _ancestors(node: LexborNode | None) -> Iterator[LexborNode]:
    while node is not None and node.tag != "body":
        yield node
        node = node.parent


def _length(blocks: list[Block]) -> int:
    return sum(
        len(block.text)
        if isinstance(block, Paragraph)
        else sum(_length([*cell.blocks]) for row in block.rows for cell in row.cells)
        for block in blocks
    )


@dataclass(frozen=True)
class _Inherited:
    """What an element passes on to those inside it."""

    level: int | None = None
    bold: bool = False
    raised: bool = False
    preformatted: bool = False
    in_content: bool = False
    tables: int = 0
    font: str = ""


_Visits = Iterator[tuple[LexborNode, _Inherited]]


class _Parser:
    def __init__(self, visibility: Visibility) -> None:
        self._visibility = visibility
        self._blocks: list[Block] = []
        self._pieces: list[str] = []
        self._origins: list[Origin] = []
        self._bold, self._after_break, self._label = True, False, ""

    def blocks(self, root: LexborNode, setting: _Inherited) -> list[Block]:
        # A stack, as pages nest deeper than Python may recurse.
        open_elements = [self._element(root, setting)]
        while open_elements:
            if (visit := next(open_elements[-1], None)) is None:
                open_elements.pop()
            elif visit[0].is_text_node:
                self._text(visit[0].text_content or "", visit[1], _stretch(visit[0]))
            elif visit[0].is_element_node and self._is_content(*visit):
                open_elements.append(self._element(*visit))
        self._end_paragraph()
        return self._blocks

    def _is_content(self, node: LexborNode, setting: _Inherited) -> bool:
        if self._visibility.excludes(node):
            return False
        if node.tag == "button":  # One that unfolds an answer holds the question.
            return setting.level is not None or "aria-expanded" in node.attributes
        if node.tag in ("header", "footer") and not setting.in_content:
            return node.tag == "header" and node.css_first("h1") is not None
        return True

    def _element(self, node: LexborNode, outer: _Inherited) -> _Visits:
        tag, style = node.tag or "", _declarations(node.attributes.get("style"))
        setting = _inside(node, style, outer)
        display = style.get("display", "block" if tag in BLOCKS else "inline")
        apart = not display.startswith(("inline", "contents"))
        if apart:
            self._separate(outer)
        if tag == "br":
            self._line_break(setting)
        elif tag == "math":
            self._text(node.attributes.get("alttext") or "", setting)
        elif tag in _CONTROLS:
            self._text(f" {said} " if (said := _filled(node)) else "", setting)
        elif tag == "table" and outer.tables < _DEEPEST_TABLE and _holds_data(node):
            yield from ((each, setting) for each in node.iter() if each.tag == "caption")
            self._end_paragraph()
            self._blocks.append(self._table(node, replace(setting, tables=outer.tables + 1)))
        elif tag in ("ol", "ul"):
            yield from self._items(node, setting)
        else:
            yield from ((child, setting) for child in node.iter(include_text=True))
        if setting.level != outer.level:
            self._end_paragraph(setting.level)
        elif apart:
            self._separate(outer)

    def _items(self, listing: LexborNode, setting: _Inherited) -> _Visits:
        attributes, children = listing.attributes, list(listing.iter(include_text=True))
        items = {e.mem_id for e in children if e.tag == "li" and self._is_content(e, setting)}
        step = -1 if "reversed" in attributes else 1
        number = _number(listing, "start", len(items) if step < 0 else 1)
        for child in children:
            if child.mem_id in items:
                self._separate(setting)
                number = _number(child, "value", number)
                label = f"{numeral(number, (attributes.get('type') or '1')[:1])}."
                self._label = label if listing.tag == "ol" else BULLET
                number += step
            yield child, setting
            self._label = ""

    def _table(self, table: LexborNode, setting: _Inherited) -> Table:
        rows: list[TableRow] = []
        width = 0
        groups = self._shown(table, "thead", "tbody") + self._shown(table, "tfoot")
        for group in groups:
            # Each cell that reaches down from above, with how many rows it has left.
            reaching: dict[Cell, int] = {}
            lines = self._shown(group, "tr")
            for line in lines:
                nodes, start = self._shown(line, "td", "th"), 0
                taken = {cell.start: cell.stop for cell in reaching}
                for node in nodes:
                    while start in taken:
                        start = taken[start]
                    stop = start + min(max(_number(node, "colspan", 1), 1), _WIDEST_CELL)
                    cell = Cell(_Parser(self._visibility).blocks(node, setting), start, stop)
                    reaching[cell], start = _number(node, "rowspan", 1) or len(lines), stop
                header = group.tag == "thead" or (group.tag == "tbody" and _names_columns(nodes))
                rows.append(TableRow(sorted(reaching, key=lambda cell: cell.start), header))
                width = max(width, start)
                self._visibility.budget.spend(width + len(reaching) ** 2 // _MATCHES_A_STEP)
                reaching = {cell: left - 1 for cell, left in reaching.items() if left > 1}
        self._visibility.budget.spend(width * len(rows))
        return Table(rows)

    def _shown(self, parent: LexborNode, *tags: str) -> list[LexborNode]:
        return [e for e in parent.iter() if e.tag in tags and not self._visibility.excludes(e)]

    def _text(self, text: str, setting: _Inherited, stretch: int | None = None) -> None:
        text = shown_in(setting.font, text.translate(_AS_BROWSERS_SHOW))
        for number, line in enumerate(text.split("\n") if setting.preformatted else [text]):
            if number:
                self._separate(setting)
            self._pieces.append(superscript(line) if setting.raised else line)
            if line.strip():
                self._origins += [] if stretch is None else [(stretch, self._pieces[-1])]
                self._bold &= setting.bold
                self._after_break = False

    def _line_break(self, setting: _Inherited) -> None:
        """Handle a `<br>`. One wraps a line, and two end a paragraph."""
        if self._after_break or setting.preformatted:
            self._separate(setting)
        self._pieces.append(" ")
        self._after_break = True

    def _separate(self, setting: _Inherited) -> None:
        if setting.level is None:
            self._end_paragraph()
        else:
            self._pieces.append(" ")

    def _end_paragraph(self, level: int | None = None) -> None:
        if text := " ".join("".join(self._pieces).split()):
            label = "" if level else self._label
            text = f"{label} {text}".lstrip()
            self._blocks.append(Paragraph(text, level, self._bold, origins=self._origins))
            self._label = ""
        self._pieces, self._origins, self._bold = [], [], True


def _filled(control: LexborNode) -> str:
    """What a form's control shows of its state."""
    attributes = control.attributes
    if control.tag == "select":
        chosen = control.css("option[selected]")
        chosen = chosen if "multiple" in attributes else chosen[-1:]
        return ", ".join(each.attributes.get("label") or each.text() for each in chosen)
    if control.tag == "textarea":
        return control.text()
    if (kind := (attributes.get("type") or "text").lower()) in ("checkbox", "radio"):
        return "☒" if "checked" in attributes else "☐"
    return (attributes.get("value") or "") if kind in _TYPED else ""


def _stretch(text: LexborNode) -> int | None:
    said = (after.comment_content or "") if (after := text.next) and after.is_comment_node else ""
    return int(said) if said.isdecimal() and len(said) < 10 else None


def _inside(node: LexborNode, style: dict[str, str], outer: _Inherited) -> _Inherited:
    tag, role = node.tag or "", node.attributes.get("role")
    level = max(_number(node, "aria-level", 2), 1) if role == "heading" else _LEVELS.get(tag)
    bold = outer.bold or tag in ("b", "strong", "th")
    fonts = style.get("font-family") or node.attributes.get("face") or outer.font
    return _Inherited(
        level=outer.level or level,
        bold=style["font-weight"] in _BOLD_WEIGHTS if "font-weight" in style else bold,
        raised=outer.raised or tag == "sup" or style.get("vertical-align") == "super",
        preformatted=outer.preformatted or tag == "pre",
        in_content=outer.in_content
        or role == "main"
        or tag in ("main", "article", "section", "blockquote", "figure"),
        tables=outer.tables,
        font=fonts.partition(",")[0],
    )


def _holds_data(table: LexborNode) -> bool:
    return table.attributes.get("role") not in ("presentation", "none")


def _names_columns(cells: list[LexborNode]) -> bool:
    names = [cell for cell in cells if cell.tag == "th" and cell.attributes.get("scope") != "row"]
    others = (cell for cell in cells if cell.tag == "td")
    return len(names) > 1 and not any(cell.text().strip() for cell in others)


def _number(node: LexborNode, attribute: str, default: int) -> int:
    try:
        return int(node.attributes.get(attribute) or default)
    except ValueError:
        return default


def _check_depth(page: bytes) -> None:
    """Refuse a deeply nested page first, as parsing takes time in the square of its depth."""
    opened: list[bytes] = []
    counts: Counter[bytes] = Counter()
    depth = 0
    # Without its zero bytes, UTF-16 has the same tags.
    for tag in _TAG.finditer(page.replace(b"\0", b"").lower()):
        _, closes, name, rest = tag.groups()
        if not name or rest.endswith(b"/"):
            continue
        if not closes:
            opened.append(name)
            counts[name] += 1
            depth += name not in _OFTEN_UNCLOSED
        elif counts[name]:
            inner = None
            while inner != name:
                counts[inner := opened.pop()] -= 1
                depth -= inner not in _OFTEN_UNCLOSED
        if depth > _MAX_DEPTH:
            raise InputError(
                f"The page's elements are nested over {_MAX_DEPTH:,} deep. Close its open tags."
            )


def _declarations(style: str | None) -> dict[str, str]:
    return {name: setting for name, setting, _ in _declared(style)}


def _declared(style: str | None) -> Iterator[tuple[str, str, bool]]:
    """Each property with its setting, and whether that is `!important`."""
    for each in _COMMENT.sub("", style).lower().split(";") if style else ():
        name, _, setting = each.partition(":")
        yield name.strip(), setting.partition("!")[0].strip(), "!" in setting


def _hides(style: dict[str, str]) -> bool:
    def has(pattern: str, *names: str) -> bool:
        return any(re.fullmatch(pattern, style.get(name, "")) for name in names)

    placed = has("absolute|fixed", "position")
    return (
        has("none", "display")
        # It shows dots, as a password does.
        or has("disc|circle|square", "-webkit-text-security")
        or has("hidden|collapse", "visibility", "content-visibility")
        # What is about to fade in starts like this too.
        or (has(_ZERO, "opacity") and not any(name.startswith(_MOVING) for name in style))
        or has(_FAR, "text-indent", *(("left", "top", "right") if placed else ()))
        or (
            has("hidden|clip", "overflow", "overflow-y")
            and has(f"{_ZERO}|1px", "height", "max-height", "width", "max-width")
            and not any(name.startswith(_MOVING) for name in style)
        )
        or (placed and has(r"rect\((?:[01](?:px)?[ ,]*){4}\)", "clip"))
    )


def _unreadable(style: dict[str, str], on_white: bool) -> Iterator[str]:
    if re.fullmatch(f"{_ZERO}|1p[xt]", style.get("font-size", "")):
        yield "font-size"
    behind = style.get("background-color") or style.get("background") or "white" * on_white
    # A background that is clipped to the letters shows through clear ones.
    if "color" in style and not any(name.endswith("background-clip") for name in style):
        ink, paper = (_COLOURS.get(c, c) for c in (style["color"].replace(" ", ""), behind))
        if _CLEAR.fullmatch(ink) or (
            ink == paper.replace(" ", "") and ink.startswith(("#", "rgb"))
        ):
            yield "color"


def _rules(sheet: str) -> Iterator[tuple[list[str], str]]:
    """Yield the CSS rules that always hold: none inside @media, and no selector with a state."""
    depth, selectors = 0, ""
    pieces = re.split(r"([{}])", _COMMENT.sub("", sheet))
    for text, brace in zip(pieces[::2], pieces[1::2], strict=False):
        depth = max(depth + (1 if brace == "{" else -1), 0)
        if brace == "{":
            selectors = text.rpartition(";")[2] if depth == 1 else ""
        elif depth == 0 and "(" not in selectors:
            listed = (each.strip() for each in selectors.split(","))
            yield [each for each in listed if _PLAIN_SELECTOR.fullmatch(each)], text


def _is_edit_or_note_link(link: LexborNode) -> bool:
    text = link.text()
    return bool(_EDIT_LINK.fullmatch(text) or (_stays_on_page(link) and _NOTE_LINK.fullmatch(text)))


def _hides_macro(parameter: LexborNode) -> bool:
    """As Confluence stores an excerpt that its page does not show."""
    return parameter.attributes.get("ac:name") == "hidden" and parameter.text() == "true"


def _is_reference(raised: LexborNode) -> bool:
    return any(child.tag == "a" and _stays_on_page(child) for child in raised.iter())


def _stays_on_page(link: LexborNode) -> bool:
    """True for any link with a fragment, as a saved page's own links have its whole address."""
    return "#" in (link.attributes.get("href") or "")
