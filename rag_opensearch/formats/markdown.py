"""Markdown files, without what they hide, and with their title, headings and tables' columns."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Final

from markdown_it import MarkdownIt
from markdown_it.common.html_re import attribute
from markdown_it.common.utils import normalizeReference
from markdown_it.token import Token
from selectolax.lexbor import LexborHTMLParser

from rag_opensearch.formats.acl_fields import front_matter, refuse_front_matter
from rag_opensearch.formats.html import Visibility
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted, Headings, hidden_notices, tidy, unread_notices
from rag_opensearch.formats.stated import declared_in
from rag_opensearch.formats.text import decode
from rag_opensearch.text import COMMENT
from rag_opensearch.types import Place

_LINE_END: Final = re.compile(r"\r\n?|\n")
# The comments of HTML, Liquid and Jinja, kramdown, MDX and Obsidian: how each opens and closes.
_COMMENTS: Final = {
    r"<!--": r"(?<=<!--)-?>|--!?>",
    r"<\?": r"\?>",
    r"\{%-?\s*comment\s*-?%\}": r"\{%-?\s*endcomment\s*-?%\}",
    r"\{%-?\s*if false\s*-?%\}": r"\{%-?\s*(?:else|elsif|elif|endif)\b[^%]*%\}",
    r"\{#(?=\s)": r"#\}",
    r"\{::comment\}": r"\{:/(?:comment)?\}",
    r"\{/\*": r"\*/\}",
    r"%%(?<!\S%%)": r"%%",
}
_CLOSERS: Final = [re.compile(closer) for closer in _COMMENTS.values()]
_TAG: Final = rf"<(?P<tag>[A-Za-z][\w-]*+)(?P<attributes>(?:{attribute})*+)\s*/?>"
# A link that leads nowhere, or has no words. Only a blank line above makes the first a definition.
_IDLE_LINK: Final = (
    r"\[[^\[\]\r\n]*\]:[ \t]*(?:#|<>)(?![^\s(])[^\r\n]*|\[(?<![!\]\w]\[)\]\([^()]*\)"
)
_OPENER: Final = re.compile("|".join([*(f"({each})" for each in _COMMENTS), _TAG, _IDLE_LINK]))
# Whichever begins first wins: a backtick in a comment or a tag opens no code.
_CODE: Final = re.compile(
    rf"(?P<code>\\.|(?P<ticks>`++)(?:.*?(?<!`)(?P=ticks)(?!`))?)|<!--(?:(?!<!--).)*?-->|{_TAG}",
    re.DOTALL,
)
# Jekyll's and Hugo's blocks of code.
_HIGHLIGHTED: Final = re.compile(
    r"(?s)(?P<code>\{(%|\{<) *highlight\b(?:(?!\{\2 *highlight).)*?"
    r"\{\2 *(?:end|/ ?)highlight *(?:%|>\})\})"
)
_LINED: Final = re.compile(r"text-decoration[\w-]*:[^;]*line-through", re.IGNORECASE)
_STRUCK: Final = re.compile(r"(?s)(?<!~)~~(?![\s~])(?:(?!~~).)++(?<!\s)~~(?!~)")
# The tags of Liquid, Jinja and Hugo. The braces of `x^{{2}}` are TeX's.
_TEMPLATE: Final = (
    r"(?:\{%(?:(?!\{%|\n\s*\n).)*?%\}"
    r"|\{\{(?:(?=[\s<%])|(?<![\w^}]\{\{))(?:(?!\{\{|\n\s*\n).)*?\}\}+)"
)
_TEMPLATES: Final = re.compile(
    r"<(?P<code>pre|code)\b(?:(?!<(?P=code)\b).)*?</(?P=code)>"
    r"|\{%-? *raw *-?%\}(?P<raw>(?:(?!\{%-? *raw).)*?)\{%-? *endraw *-?%\}"
    # A link whose whole address is a tag keeps only its words.
    rf"|!?\[(?P<link>[^\[\]]*+)\]\( *(?>{_TEMPLATE}) *\)"
    # Without a word between two branches, `10{% else %}12` would be read as 1012.
    r"|\{%-?(?P<branch> ?(?:else|elsif|elif|when)\b ?)[^%{}]*%\}"
    # A site's own tag keeps a plain name that it is given: `ask {% channel "hr" %}`.
    r"""|\{% *(?!include|render|import|extends|if|unless)\w+ +"""
    r"""(?P<name>"#?[\w -]+"|'#?[\w -]+')[^%{}\n]*%\}"""
    rf"|(?m:^\[[^\[\]\n]++\]: *)?{_TEMPLATE}",
    re.DOTALL,
)
_TEMPLATE_TAG: Final = "template tag"
_LABEL: Final = re.compile(r"\[([^\[\]]+)\]")
_VOID: Final = ("br", "hr", "img", "input", "source", "wbr")
_UNSHOWN: Final = ("script", "style", "template", "noscript")

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)


def parse(path: Path, options: Options) -> Extracted:
    decoded = decode(path.read_bytes(), options.encoding)
    refuse_front_matter(decoded.text)
    in_vault = any((folder / ".obsidian").is_dir() for folder in path.resolve().parents)
    text, cut = _without_hidden(decoded.text, in_vault)
    if cut:  # A comment may have stood above it.
        refuse_front_matter(text)
    unread = unread_notices({_TEMPLATE_TAG: cut.pop(_TEMPLATE_TAG, 0)})
    notices = (*hidden_notices(cut), *unread)
    fields, blocks = front_matter(text), [*_blocks(text)]
    title = _title(fields) or next((words for _, level, words in blocks if level), "")
    return decoded.noted(
        Extracted(text, title, _places(text, blocks), notices, declared_in(fields))
    )


def _title(fields: object) -> str:
    pairs = fields.items() if isinstance(fields, dict) else ()
    title = next((value for key, value in pairs if key.lower() == "title"), "")
    return tidy(title) if isinstance(title, str) else ""


def _without_markup(inline: Token) -> str:
    parts = (part for part in inline.children or () if part.type != "html_inline")
    words = (" " if part.type.endswith("break") else part.content for part in parts)
    return " ".join("".join(words).split())


def _places(text: str, blocks: Iterable[tuple[int, int, str]]) -> tuple[Place, ...]:
    starts = [0, *(line_end.end() for line_end in _LINE_END.finditer(text))]
    places: list[Place] = []
    headings, here = Headings(), Place(0)
    bare = False
    for line, level, words in blocks:
        if level:
            here = Place(starts[line], heading=headings.enter(level, words))
            # A heading with only another under it would be a passage that says nothing.
            places.append(replace(here, start=places.pop().start) if bare else here)
        elif (words or None) != here.columns:
            here = replace(here, start=starts[line], columns=words or None)
            places.append(here)
        bare = bool(level)
    return tuple(places)


def _blocks(text: str) -> Iterator[tuple[int, int, str]]:
    """Each block's first line, then a heading's level and words, or 0 and a table's columns."""
    source = _LINE_END.sub("\n", text)
    if front := _FRONT_MATTER.match(source, len(source) - len(source.lstrip("\n"))):
        source = "\n" * source.count("\n", 0, front.end()) + source[front.end() :]
    links: dict[str, Any] = {}
    # Only headings and column names need their markup parsed, which is the slow part.
    tokens = MarkdownIt().enable("table").disable("inline").parse(source, links)
    inline = MarkdownIt()

    def words(token: Token) -> str:
        return tidy(_without_markup(inline.parseInline(token.content, links)[0]))

    table_end = 0
    for index, token in enumerate(tokens):
        if token.map is None or token.map[0] < table_end or token.type == "inline":
            continue
        # A heading in a quotation or a list does not head what follows it.
        if token.type == "heading_open" and token.level == 0:
            if heading := words(tokens[index + 1]):
                yield token.map[0], int(token.tag[1]), heading
        elif token.type == "table_open":
            following = (tokens[each] for each in range(index, len(tokens)))
            header = takewhile(lambda each: each.type != "thead_close", following)
            names = (words(cell) for cell in header if cell.type == "inline")
            yield token.map[0], 0, "; ".join(filter(None, names))
            table_end = token.map[1]
        else:
            yield token.map[0], 0, ""


def _without_hidden(text: str, in_vault: bool) -> tuple[str, Counter[str]]:
    """Cut what the rendered page does not show, and count it. `%%` counts only in Obsidian."""
    counts: Counter[str] = Counter()
    if not _OPENER.search(text) and not re.search(r"\]:|~~|\{[{%]", text):
        return text, counts
    page, pieces, done = _Page(text, in_vault), [], 0
    spans = [*page.definitions(), *page.marked(), *page.struck(), *page.templates()]
    for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            pieces.append(text[done:start])
            counts.update([kind] if kind else [])
        done = max(done, end)
    return "".join([*pieces, text[done:]]), counts


class _Page:
    """Finds the spans of a Markdown text that are comments, hidden, struck out or template tags."""

    def __init__(self, text: str, in_vault: bool) -> None:
        self._lines = [0, *(end.end() for end in _LINE_END.finditer(text)), len(text)]
        parser = MarkdownIt(options_update={"inline_definitions": True}).enable("table")
        self._tokens = parser.disable("inline").parse(text)
        blocks = {
            (self._lines[token.map[0]], self._lines[token.map[1]]): token.type
            for token in self._tokens
            if token.map and token.type in ("inline", "fence", "code_block")
        }
        self._paragraphs = [span for span, kind in blocks.items() if kind == "inline"]
        pieces, done = [], 0
        for (start, end), kind in blocks.items():
            block = text[start:end]
            masked = _CODE.sub(_masked, block) if kind == "inline" else "\0" * len(block)
            pieces += [text[done:start], masked]
            done = end
        masked = _HIGHLIGHTED.sub(_masked, "".join([*pieces, text[done:]]))
        self._text = masked if in_vault else masked.replace("%%", "\0\0")
        """With NUL in place of code and escapes."""
        self._sheets = "".join(re.findall(r"(?is)<style\b[^<]*</style>", self._text))

    def definitions(self) -> Iterator[tuple[int, int, str]]:
        """Yield the link definitions that no link uses, as they show nothing."""
        inline = (token.content for token in self._tokens if token.type == "inline")
        used = {normalizeReference(label) for each in inline for label in _LABEL.findall(each)}
        for token in self._tokens:
            if token.type != "definition" or not token.map:
                continue
            if token.meta["id"] not in used or token.meta["url"] in ("", "#"):
                start, end = (self._lines[line] for line in token.map)
                lines = self._text[start:end].rstrip()
                yield start + lines.index("["), start + len(lines), "comment"

    def struck(self) -> Iterator[tuple[int, int, str]]:
        for paragraph in self._paragraphs:
            for found in _STRUCK.finditer(self._text, *paragraph):
                yield *found.span(), "struck-out passage"

    def templates(self) -> Iterator[tuple[int, int, str]]:
        at = 0
        while found := _TEMPLATES.search(self._text, at):
            start, at = found.span()
            if kept := next(filter(found.group, ("raw", "link", "branch", "name")), None):
                yield start, found.start(kept), _TEMPLATE_TAG
                yield found.end(kept), at, ""
                at = found.start(kept) if kept == "link" else at
            elif not found["code"]:
                yield start, at, _TEMPLATE_TAG

    def marked(self) -> Iterator[tuple[int, int, str]]:
        text, at, unclosed = self._text, 0, set()
        while found := _OPENER.search(text, at):
            start, at = found.span()
            if found["tag"]:
                if found["tag"].lower() in ("del", "s", "strike") or _LINED.search(found[0]):
                    yield start, (at := self._element_end(found)), "struck-out passage"
                elif self._hides(found["tag"].lower(), found["attributes"]):
                    yield start, (at := self._element_end(found)), "element"
            elif not found.lastindex:
                if not text[self._line_start(start) : start].strip(" \t>") or found[0][1] == "]":
                    yield start, at, "comment"
            elif found[0] == "<!--" and self._paragraph_end(start) is None:
                yield start, (at := next(COMMENT.finditer(text, start)).end()), "comment"
            elif (closer := _CLOSERS[found.lastindex - 1]) not in unclosed:
                if not (closed := closer.search(text, at)):
                    unclosed.add(closer)
                # Past its paragraph, an end that follows another opening is that one's.
                elif closed.end() <= (self._paragraph_end(start) or len(text)) or (
                    text.find(found[0], at, closed.start()) < 0
                ):
                    yield start, (at := closed.end()), "comment"

    def _hides(self, tag: str, attributes: str) -> bool:
        if tag in _UNSHOWN or not attributes:
            return tag in _UNSHOWN
        # As a `span`, since the parser drops a row or a cell that stands alone.
        page = LexborHTMLParser(f"{self._sheets}<span {attributes}>")
        return Visibility(page, whole=False).hides(page.css("span")[0])

    def _element_end(self, opening: re.Match[str]) -> int:
        if opening["tag"].lower() in _VOID or opening[0].endswith("/>"):
            return opening.end()
        depth = 1
        tags = re.compile(rf"(?is)<!--.*?(?:-->|\Z)|<(/?){opening['tag']}(?=[\s/>])[^<>]*>")
        for tag in tags.finditer(self._text, opening.end()):
            if not (depth := depth + {"": 1, "/": -1, None: 0}[tag[1]]):
                return tag.end()
        return self._paragraph_end(opening.start()) or len(self._text)

    def _line_start(self, at: int) -> int:
        return self._lines[bisect_right(self._lines, at) - 1]

    def _paragraph_end(self, at: int) -> int | None:
        """Where the paragraph around `at` ends, or None in a block of HTML."""
        index = bisect_right(self._paragraphs, at, key=lambda span: span[0]) - 1
        if index < 0 or at >= (end := self._paragraphs[index][1]):
            return None
        return at + len(self._text[at:end].rstrip())


def _masked(found: re.Match[str]) -> str:
    return "\0" * len(found[0]) if found["code"] else found[0]
