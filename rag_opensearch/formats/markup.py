"""A string that may hold HTML as its readers see it, and the way back from that to the string.

Nothing says which strings are HTML. A page goes to the HTML reader as it is. In text or Markdown
that has some tags, the rest is escaped first. Any other text only loses its comments.
"""

import html
import re
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from html.entities import html5
from itertools import accumulate, chain, groupby
from typing import Final, NamedTuple

from markdown_it.common.html_re import attribute

from rag_opensearch.errors import InputError
from rag_opensearch.formats.html import BLOCKS, Budget, read_markup
from rag_opensearch.formats.parsed import tidy
from rag_opensearch.text import COMMENT, trim
from rag_opensearch.types import Place

MAX_TAGS: Final = 200_000
_STEPS_A_CHARACTER: Final = 4
_FREE_STEPS: Final = 10_000
_LONGEST_REMEMBERED: Final = 100_000

# Telling HTML from text. Names that are common in XML, such as `source`, prove nothing.
_FORMATTING: Final = {
    "a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u",
}  # fmt: skip
_VOID: Final = {"area", "base", "br", "col", "hr", "img", "input", "link", "meta", "source", "wbr"}
_END_OPTIONAL: Final = {"li", "option", "p", "tbody", "td", "tfoot", "th", "thead", "tr"}
_TELLING: Final = {
    *BLOCKS - {"address", "body", "header", "menu", "summary"}, *_FORMATTING, "abbr", "button",
    "del", "iframe", "ins", "kbd", "mark", "noscript", "script", "span", "style", "sub", "sup",
    "svg", "template",
}  # fmt: skip
_PASSED: Final = {*_FORMATTING, "span", "dd", "dt"}
_APART: Final = {*BLOCKS, *_END_OPTIONAL, "br"}
_OPAQUE: Final = "script|style|textarea|title|iframe|noembed|noframes|noscript|xmp|plaintext"
_OPENING: Final = re.compile(
    rf"(?:\s|\ufeff|<\?xml[^>]*+>|(?>{COMMENT.pattern}))*+"
    r"<(?:(?P<whole>!doctype html|html|head|body)|(?P<name>\w++))[\s>:]",
    re.DOTALL | re.IGNORECASE,
)
_OWN_LINES: Final = re.compile(r"(?is)<(pre|script|style|ac:plain-text-body)\b.*?(?:</\1|\Z)")
_MARKDOWN: Final = re.compile(r">[ \t\r]*+\n[ \t\r]*+\n[^<\s]|\n[ \t\r]*+\n(?:#+ |```|~~~)")
# Confluence's storage format has its code in CDATA sections, and its dates in attributes.
_CLOSED_DATE: Final = re.compile(r'<time datetime="([\d-]+)" ?/>')
_IN_PAGE: Final = re.compile(
    rf"""(?P<edge>(?<=-body>)<!\[CDATA\[|\]\]>(?=\s*+</ac:))
       | (?P<code>(?<=-body><!\[CDATA\[).+?(?=\]\]>\s*+</ac:|\Z))
       | (?P<comment>{COMMENT.pattern}|<(?:[!?]|/[^a-z])[^>]*+>?)
       | (?P<opaque><(?P<element>{_OPAQUE})(?=[\s/>]).*?(?:</(?P=element)[^>]*+>?|\Z))
       | <(?P<closes>/?)(?P<name>[a-z][^\s/>]*+)
         (?P<attributes>(?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+))*+)>?""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
# Whichever begins first wins: a backtick in a comment or a tag opens no code.
_IN_TEXT: Final = re.compile(
    "|".join(
        [
            # A longer line of tildes is more often a rule than a fence.
            r"(?P<code>^[ \t>]*+(?P<fence>`{3,}+(?![^\n]*`)|~{3,4}+(?!~))"
            r".*?(?:^[ \t>]*+(?P=fence)|\Z)",
            r"(?<![\w`])(?P<ticks>`++)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)",
            r"(?<=:)\r?\n(?=\r?\n[ \t]++<\w)(?:\r?\n(?:(?: {4}|\t)[^\r\n]*+|(?=\r?\n)))++)",
            rf"(?P<comment>{COMMENT.pattern})",
            # Browsers also take attributes that Markdown does not.
            rf"<(?P<closes>/?)(?P<name>[A-Za-z][\w:-]*+)(?P<attributes>(?:{attribute})*+"
            r"|\s(?=[^<>]*?(?:=\"|style=|\bhidden\b))[^<>]*+)\s*+/?>",
        ]
    ),
    re.DOTALL | re.MULTILINE,
)
_ENTITY: Final = re.compile(r"&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|(?P<name>\w{2,32}));")
_HIDING: Final = re.compile(r"\s(?:hidden\b|style\s*=)", re.IGNORECASE)
_UNIT: Final = re.compile(r"&#?\w{1,32};?|\S")
# Noncharacters carry a text's own lines and indents through the HTML reader, one for one.
_KEPT: Final = str.maketrans("\n \t", "\ufdd0\ufdd1\ufdd2", "\r")
_RESTORED: Final = str.maketrans("\ufdd0\ufdd1\ufdd2", "\n \t")
_LINE_BREAK: Final = re.compile(r"\r?\n\s*+")


class Piece(NamedTuple):
    """The `start:end` of the field's value at this position, and what a reader sees of it."""

    position: int
    start: int
    end: int
    shown: str


class _Run(NamedTuple):
    """The shown text's `start:end`, which lies in the value's stretch with this number."""

    start: int
    end: int
    stretch: int


class _Token(NamedTuple):
    kind: str
    """`text`, `code`, `comment`, `opaque` for an element that holds no tags, or `tag`."""
    start: int
    end: int
    name: str = ""
    closes: bool = False
    attributes: str = ""


@dataclass(frozen=True)
class Shown:
    """What a reader sees of a value."""

    value: str
    text: str
    places: tuple[Place, ...] = ()
    runs: Sequence[_Run] = ()
    stretches: Sequence[_Token] = ()
    """All that the value says, shown or not."""
    is_html: bool = False
    position: int = 0

    def pieces(self, start: int, end: int) -> list[Piece]:
        """Where `text[start:end]` is in the value, cut around whatever is hidden there."""
        found: list[tuple[int, int, int, int]] = []
        last = -2
        for run in self.runs[bisect_right(self.runs, start, key=lambda run: run.end) :]:
            if run.start >= end:
                break
            first, stop = trim(self.text, max(start, run.start), min(end, run.end))
            if first < stop:
                own = (*self._in_value(run, first, stop), first, stop)
                if run.stretch - last in (0, 1):
                    before = found.pop()
                    own = before[0], own[1], before[2], stop
                found.append(own)
                last = run.stretch
        if not found:  # A formula's words stand in an attribute.
            return [Piece(self.position, 0, 0, self.text[start:end])]
        # A list's number or a column's name goes with what follows it.
        edges = [start, *(each[3] for each in found[:-1]), end]
        return [
            Piece(
                self.position,
                first,
                stop,
                self.text[edges[n] : edges[n + 1]].strip().removeprefix("; "),
            )
            for n, (first, stop, _, _) in enumerate(found)
        ]

    def _in_value(self, run: _Run, start: int, end: int) -> tuple[int, int]:
        token = self.stretches[run.stretch]
        if self.value[token.start : token.end] == self.text[run.start : run.end]:
            return token.start + start - run.start, token.start + end - run.start
        # But for white space and entities, the two have the same number of characters.
        first = bisect_right(self.runs, run) - 1
        while first and self.runs[first - 1].stretch == run.stretch:
            first -= 1
        skipped = len("".join(self.text[self.runs[first].start : start].split()))
        count = len("".join(self.text[start:end].split()))
        edges = _edges(self.value, token)
        own = edges[2 * skipped : 2 * (skipped + count)] or (token.start, token.end)
        return own[0], own[-1]


def read_text(value: str) -> Shown:
    return (_remembered if len(value) <= _LONGEST_REMEMBERED else _read)(value)


def has_comment(value: str) -> bool:
    return "<!--" in value and any(each.kind == "comment" for each in _tokens(value, _IN_TEXT))


def _read(value: str) -> Shown:
    if "<" not in value and "&" not in value:
        return _plain(value, [_Token("text", 0, len(value))])
    opening = _OPENING.match(value)
    is_whole = bool(opening and opening["whole"])
    leads = bool(opening and _opens_page(value, (opening["name"] or "").lower()))
    if is_whole or (leads and not _MARKDOWN.search(_OWN_LINES.sub("<>", value))):
        return _rendered(value, [*_tokens(value, _IN_PAGE)], is_whole, in_text=False)
    tokens = _with_true_tags(value, [*_tokens(value, _IN_TEXT)], leads)
    texts = (value[each.start : each.end] for each in tokens if each.kind == "text")
    if any(each.kind == "tag" for each in tokens) or any(map(_has_entity, texts)):
        return _rendered(value, tokens, False, in_text=True)
    return _plain(value, tokens)


# A source's own security rules have each hit read again.
_remembered = lru_cache(256)(_read)


def _opens_page(value: str, name: str) -> bool:
    is_block = name in BLOCKS or name in ("style", "script", "meta")
    is_closed = is_block and name in _TELLING and f"</{name}" in value.lower()
    return is_closed or name in ("p", "div", "ac")


def _tokens(value: str, pattern: re.Pattern[str]) -> Iterator[_Token]:
    done = 0
    for found in pattern.finditer(value):
        if done < found.start():
            yield _Token("text", done, found.start())
        done = found.end()
        if name := found["name"]:
            yield _Token("tag", *found.span(), name, bool(found["closes"]), found["attributes"])
        else:
            yield _Token(found.lastgroup or "", *found.span())
    if done < len(value):
        yield _Token("text", done, len(value))


def _with_true_tags(value: str, tokens: list[_Token], leads: bool) -> list[_Token]:
    """Make text of what only looks like a tag, as in `List<String>` or "the <script> element"."""
    tags = [each for each in tokens if each.kind == "tag"]
    paired = {e.name for e in tags if e.closes} & {e.name for e in tags if not e.closes}
    is_html = leads or any(
        name in ("br", "hr")
        or (name == "img" and "=" in each.attributes)
        or (name in _TELLING and each.name in paired)
        or ((name in _TELLING or each.name in paired) and _HIDING.search(each.attributes))
        for each in tags
        for name in [each.name.lower()]
    )

    def is_text(token: _Token) -> bool:
        name = token.name.lower()
        is_tag = is_html and (
            token.name in paired
            or "=" in token.attributes
            or name in (*_END_OPTIONAL, "br", "hr", "wbr")
            or (name in _TELLING and (leads or token.closes or _HIDING.search(token.attributes)))
        )
        return token.kind == "text" or (token.kind == "tag" and not is_tag)

    kept: list[_Token] = []
    for are_text, group in groupby(tokens, is_text):
        own = [*group]
        kept += [_Token("text", own[0].start, own[-1].end)] if are_text else own
    return kept


def _has_entity(text: str) -> bool:
    return any(map(_is_entity, _ENTITY.finditer(text)))


def _is_entity(found: re.Match[str] | None) -> bool:
    return found is not None and (not found["name"] or f"{found['name']};" in html5)


def _plain(value: str, tokens: list[_Token]) -> Shown:
    kept = [(n, value[e.start : e.end]) for n, e in enumerate(tokens) if e.kind != "comment"]
    ends = accumulate(len(text) for _, text in kept)
    runs = [_Run(end - len(text), end, n) for (n, text), end in zip(kept, ends, strict=True)]
    return Shown(value, "".join(text for _, text in kept), (), runs, tokens)


def _rendered(value: str, tokens: list[_Token], is_whole: bool, in_text: bool) -> Shown:
    budget = Budget(_FREE_STEPS + _STEPS_A_CHARACTER * len(value))
    _spend_on_depth(tokens, budget)
    # Outside a table, a row's tags are dropped, with what they hide.
    first = next((each.name.lower() for each in tokens if each.kind == "tag"), "")
    markup = ["<table>"] * (first in ("tbody", "td", "th", "thead", "tr"))
    stretches: list[_Token] = []
    inside = ""
    for number, token in enumerate(tokens):
        source = value[token.start : token.end]
        # HTML would leave XML's empty `<ac:parameter />` open.
        if token.kind == "edge" or (":" in token.name and source.endswith("/>")):
            continue
        if token.kind == "tag":
            name = token.name.lower()
            if name == inside or (not inside and name in _OPAQUE.split("|")):
                inside = "" if token.closes else name
            markup.append(_CLOSED_DATE.sub(r"<time>\1</time>", source))
            continue
        is_said = token.kind in ("text", "code") and not inside
        is_literal = in_text or token.kind == "code"
        if is_said and is_literal:
            source = _escaped(source, token.kind, tokens[max(number - 1, 0) : number + 2], token)
        markup.append(source)
        if value[token.start : token.end].strip():
            markup.append(f"<!--{len(stretches)}-->" * is_said)
            stretches.append(token if is_literal else token._replace(kind="page"))
    outline = read_markup("".join(markup), is_whole, budget)
    found = outline.extracted()
    budget.spend(len(found.text) // 8)  # Each row repeats its columns' names.
    places = tuple(
        replace(each, heading=each.heading and tidy(each.heading.translate(_RESTORED)))
        for each in found.places
    )
    runs = [_Run(*each) for each in outline.origins if each[2] < len(stretches)]
    return Shown(value, found.text.translate(_RESTORED), places, runs, stretches, is_html=True)


def _escaped(text: str, kind: str, around: Sequence[_Token], token: _Token) -> str:
    """As HTML that shows this text with its own lines, except where a block begins or ends."""
    for other in around:
        if other.name.lower() in _APART:
            text = f" {text.lstrip()}" if other.start < token.start else f"{text.rstrip()} "
    if kind == "code":
        return html.escape(text).translate(_KEPT)
    text = re.sub(
        "&", lambda at: "&" if _is_entity(_ENTITY.match(at.string, at.start())) else "&amp;", text
    )
    return _LINE_BREAK.sub(lambda found: found[0].translate(_KEPT), text.replace("<", "&lt;"))


@lru_cache(16)
def _edges(value: str, token: _Token) -> Sequence[int]:
    """Remembered, as one long stretch may hold all of an answer's passages."""
    return array("L", chain.from_iterable(_characters(value, token)))


def _characters(value: str, token: _Token) -> Iterator[tuple[int, int]]:
    """The span in the value of each character that a stretch shows, but for white space."""
    for unit in _UNIT.finditer(value, token.start, token.end):
        is_decoded = token.kind == "page" or (
            token.kind == "text" and _is_entity(_ENTITY.fullmatch(unit[0]))
        )
        shown = html.unescape(unit[0]) if is_decoded else unit[0]
        if shown == unit[0] and len(shown) > 1:
            yield from ((at, at + 1) for at in range(*unit.span()))
        else:
            yield from [unit.span()] * len(tidy(shown))


def _spend_on_depth(tokens: Sequence[_Token], budget: Budget) -> None:
    """Parsing a tag takes time by its depth, and each block gets a copy of every open `<b>`."""
    tags = [each for each in tokens if each.kind == "tag"]
    if len(tags) > MAX_TAGS:
        raise InputError(f"Its HTML has over {MAX_TAGS:,} tags. Split it up.")
    opened: list[tuple[str, str]] = []
    # Browsers copy only three that are alike, and one link.
    copied: Counter[tuple[str, str]] = Counter()
    for tag in tags:
        name, inner = tag.name.lower(), [name for name, _ in opened[:-4:-1]]
        if not tag.closes and name not in _VOID and name not in _END_OPTIONAL:
            opened.append((name, "" if name == "a" else tag.attributes))
            copied.update(opened[-1:] if name in _FORMATTING else ())
        # An end tag may be ignored inside another element, and what it passes may stay open.
        elif tag.closes and name in inner and _PASSED.issuperset(inner[: inner.index(name)]):
            closed = opened.pop(-1 - inner.index(name))
            copied[closed] -= 1
            if copied[closed] <= 0:
                del copied[closed]
        budget.spend(len(opened) // 128 + 8 * len(copied) * (name in _APART))
