"""Rich Text Format files. They repeat a style's settings in the text, so those need no reading."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final

from rag_opensearch.formats.blocks import superscript
from rag_opensearch.formats.fonts import is_symbol_font, shown_in
from rag_opensearch.formats.office.convert import (
    BOXES,
    WHITE,
    Findings,
    convert,
    is_unseen,
    lists_contents,
    mark,
)
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted

_TOKEN: Final = re.compile(
    r"\\([a-zA-Z]+)(-?\d{1,10})? ?|\\'([\da-fA-F]{2})|\\.|[{}]|[^\\{}]+", re.S
)
_FONT: Final = re.compile(r"\\f(\d+)(?:\\\w+ ?|\{[^{}]*\})*+([^;\\{}]*)")
_HEADING: Final = re.compile(r"\{\\s(\d+)[^{}]*\bheading ([1-9]);", re.I)
_COLOUR_TABLE: Final = re.compile(r"\\colortbl([^{}]*)")
_RGB: Final = re.compile(r"\\red(\d+)\s*\\green(\d+)\s*\\blue(\d+)")
_HIDDEN_SHAPE: Final = re.compile(r"\s*fHidden\s*\}\s*\{\\sv\s+1")
_BACKDROP: Final = re.compile(r"\\(?:shp|do|background)\b")
# The settings that decide what is shown, of characters and of paragraphs.
_OF_CHARACTERS: Final = {
    "v", "deleted", "strike", "striked", "fs", "cf", "highlight", "cb", "chcbpat", "super", "up",
    "f",
}  # fmt: skip
_OF_PARAGRAPHS: Final = {"cbpat", "intbl", "shading"}
_SIGNS: Final = {"emdash", "endash", "lquote", "rquote", "ldblquote", "rdblquote", "bullet", "u"}
# Groups that hold no text of the document, those within them that do, and those that are dropped.
_TABLES: Final = {"fonttbl", "colortbl", "stylesheet", "info", "pict", "fldinst"}
_TEXT_BOXES: Final = ("shptxt", "dptxbxtext")
_STORIES: Final = {"footnote", "result", "fldrslt", "mr", *_TEXT_BOXES}
_DROPPED: Final = re.compile("(header|footer)[lrf]?|annotation|xe|tc|nonshppict|shprslt")
_LISTS: Final = ("listtext", "pntext", "ls", "pnlvlblt", "pnlvlbody", "pndec")
_UNSET: Final = 25


def parse(path: Path, options: Options) -> Extracted:
    # Latin-1 keeps each byte. anydoc decodes them by the file's own code pages.
    cleaner = _Cleaner(source := path.read_bytes().decode("latin-1").lstrip())
    return convert(cleaner.cleaned(source).encode("latin-1"), "rtf", cleaner.found)


@dataclass
class _Field:
    code: str = ""
    form: dict[str, int] = field(default_factory=dict)
    entries: list[str] = field(default_factory=list)

    @property
    def choice(self) -> str:
        """What a form's checkbox or drop-down list shows."""
        chosen = self.form.get("ffres", _UNSET)
        chosen = self.form.get("ffdefres", 0) if chosen == _UNSET else chosen
        if self.form.get("fftype") == 1:
            return _escaped(BOXES[chosen == 1])
        return "".join(self.entries[chosen:][:1]) if self.form.get("fftype") == 2 else ""


@dataclass
class _Group:
    look: dict[str, int]
    out: list[str]
    """Where its text goes: the document, or a text box."""
    kind: str = ""
    """The word that says what it holds, if that is not the document's text."""
    gone: bool = False
    in_body: bool = True
    field: _Field | None = None
    fallback: int = 1
    """How many characters follow each Unicode one, for older programs."""


class _Cleaner:
    def __init__(self, source: str) -> None:
        self.found = Findings()
        fonts = _FONT.findall(source.partition("\\fonttbl")[2].partition("\\pard")[0])
        self._fonts = {int(number): name for number, name in fonts if is_symbol_font(name)}
        entries = "".join(_COLOUR_TABLE.findall(source)[:1]).split(";")
        self._colours = {
            number: "".join(f"{int(part):02X}" for part in rgb.groups())
            for number, entry in enumerate(entries)
            if number and (rgb := _RGB.search(entry))
        }
        self._on_white = not _BACKDROP.search(source)
        # LibreOffice gives a heading's level only by the name of its style.
        self._levels = {int(style): int(level) - 1 for style, level in _HEADING.findall(source)}
        self._plain_font = "".join(re.findall(r"\\def(f\d+)", source)[:1]) or "f0"
        self._boxes: list[list[str]] = []

    def cleaned(self, source: str) -> str:
        body: list[str] = []
        groups, at, skip, header = [_Group({}, body)], 0, 0, False
        # A list's labels are saved as they were shown, so they are read as text and not counted.
        dropped = _LISTS if re.search(r"\\(?:list|pn)text", source) else ()
        while token := _TOKEN.search(source, at):
            text, word, at, group = token[0], token[1], token.end(), groups[-1]
            write = group.out.append
            number = 1 if token[2] is None else int(token[2])
            if text == "{":
                groups.append(replace(group, look={**group.look}))
                write(text)
            elif text == "}" and len(groups) > 1:
                groups.pop()
                if group.field and group.field is not groups[-1].field and self._shows(group):
                    write("" if group.kind else group.field.choice)
                    stateless = "FORMCHECKBOX" in group.field.code and not group.field.form
                    self.found.unread["form field"] += stateless
                if len(groups) == 1:
                    break
                groups[-1].out.append(text)
            elif word == "bin":
                at += max(number, 0)
            elif word in dropped or (text == "\\*" and "{" not in source[max(at - 5, 0) : at]):
                continue
            elif word and word not in _SIGNS:
                self._obey(group, word, number)
                header = word == "trhdr" or (header and word != "trowd")
                if word == "cell" and header:
                    write(_escaped(mark("header")))
                # A space ends the word, which what was dropped after it may have done.
                write(f"{text.rstrip()} ")
                if word == "s" and number in self._levels:
                    write(f"\\outlinelevel{self._levels[number]} ")
                elif word == "plain":  # anydoc would keep the last font, and with it its code page.
                    write(f"\\{self._plain_font} ")
                elif word == "sn" and _HIDDEN_SHAPE.match(source, at):
                    groups[-3].gone = True
                elif (
                    word == "par" and group.in_body and not (group.kind or group.look.get("intbl"))
                ):
                    write(self._waiting_boxes())
            elif text == "\\*" or group.kind:
                group.kind = group.kind or "*"
                if group.field and group.kind == "fldinst":
                    group.field.code += text
                elif group.field and group.kind == "ffl":
                    group.field.entries[-1] += text
                write(text)
            elif text in ("\\\r", "\\\n"):
                write("\\par ")
            else:
                if word == "u":
                    shown, skip = chr(number & 0xFFFF), group.fallback
                else:
                    shown = chr(int(token[3], 16)) if token[3] else "" if word else text
                    shown = shown.replace("\r", "").replace("\n", "")
                    count = 1 if text[0] == "\\" else len(shown)
                    text = shown[skip:] if text[0] != "\\" else "" if skip else text
                    shown, skip = shown[skip:] if text else "", max(skip - count, 0)
                write(self._said(group, shown, text, word == "u"))
        else:
            self.found.notices.append(
                "The file is cut short. Open it, and see if its end is missing."
            )
        return f"{''.join(body)}\\par {self._waiting_boxes()}"

    def _waiting_boxes(self) -> str:
        """A text box follows its paragraph or table, as anydoc would put it in mid-sentence."""
        boxes, self._boxes = self._boxes, []
        return "".join(f"{{\\pard\\plain {''.join(box)}\\par}}" for box in boxes)

    def _obey(self, group: _Group, word: str, number: int) -> None:
        if word in _OF_CHARACTERS or word in _OF_PARAGRAPHS:
            group.look[word] = number
        elif word in ("plain", "pard", "nosupersub"):
            reset = {"plain": _OF_CHARACTERS, "pard": _OF_PARAGRAPHS}.get(word, {"super"})
            group.look = {name: value for name, value in group.look.items() if name not in reset}
        elif word == "uc":
            group.fallback = number
        elif word == "field":
            group.field = _Field()
        elif word.startswith("ff") and group.field:
            group.field.form[word], group.kind = number, word
            group.field.entries += [f"\\uc{group.fallback} "] * (word == "ffl")
        elif word in _TABLES:
            group.kind = word
        elif word in _STORIES:
            listing = word == "fldrslt" and group.field and lists_contents(group.field.code)
            unshown = group.kind == "fldinst" or not self._shows(group)
            group.gone |= bool(listing) or (word != "fldrslt" and unshown)
            group.kind = group.kind if word == "fldrslt" else ""
            group.in_body &= word == "fldrslt"
            if word in _TEXT_BOXES:
                group.out = []
                self._boxes += [] if group.gone else [group.out]
        elif _DROPPED.fullmatch(word):
            group.gone, group.in_body = True, False
        elif word == "object":
            self.found.unread["embedded file"] += self._shows(group)

    def _shows(self, group: _Group) -> bool:
        return not (group.gone or any(map(group.look.get, ("v", "deleted", "strike", "striked"))))

    def _said(self, group: _Group, shown: str, written: str, is_unicode: bool) -> str:
        """What to write for a text. `shown` has its bytes as characters, unless `is_unicode`."""
        look = group.look
        ink, marker, *shadings = (
            self._colours.get(look.get(name, 0))
            for name in ("cf", "highlight", "chcbpat", "cb", "cbpat")
        )
        plain = self._on_white and not (look.get("intbl") or look.get("shading"))
        paper = next(filter(None, shadings), WHITE if plain else None)
        if not self._shows(group):
            self.found.hide(shown if look.get("v") and not group.gone else "")
            return ""
        if is_unseen(look.get("fs", 24) / 2, ink, marker, paper):
            self.found.hide(shown)
            return " "
        said = shown_in(self._fonts.get(look.get("f", -1), ""), shown)
        if (look.get("super") or look.get("up")) and (is_unicode or shown.isascii()):
            said = superscript(said)
        return _escaped(said) if is_unicode or said != shown else written


def _escaped(text: str) -> str:
    return "\\uc0" + "".join(f"\\u{ord(character)} " for character in text)
