"""OpenDocument texts (.odt) and presentations (.odp)."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Final

from lxml import etree

from rag_opensearch.formats.blocks import BULLET, numeral, superscript
from rag_opensearch.formats.fonts import shown_in
from rag_opensearch.formats.office.convert import (
    BOXES,
    WHITE,
    Element,
    Findings,
    convert,
    is_unseen,
    local_name,
    mark,
    packed,
    read_package,
    unmarked,
)
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted, slide_notices

_TEXT: Final = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_DRAW: Final = "{urn:oasis:names:tc:opendocument:xmlns:drawing:1.0}"
_TABLE: Final = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_PARAGRAPHS: Final = (f"{_TEXT}p", f"{_TEXT}h")
_LISTS: Final = [_TEXT + e for e in ("list", "list-item", "list-header", "numbered-paragraph")]
_POINTS: Final = {"in": 72, "cm": 28.35, "mm": 2.835, "pc": 12, "pt": 1, "px": 0.75}
# Comments, deleted text, lists of contents, prompts, and what describes a shape or runs in it.
_UNSHOWN: Final = {
    "annotation", "tracked-changes", "table-of-content", "alphabetical-index",
    "illustration-index", "placeholder", "ruby-text", "script", "desc", "covered-table-cell",
    "number",
}  # fmt: skip
_MARGINS: Final = ("page-number", "date-time", "footer", "header")
_PLACE: Final = ("slide", "header", "background-color")
_SIDES: Final = ("width", "height")
_FAMILIES: Final = {"p": "paragraph", "h": "paragraph", "span": "text", "a": "text"}

_Look = Mapping[str, str]


def parse(path: Path, options: Options) -> Extracted:
    parts = read_package(path, options.limits)
    body = parts["content.xml"].find("{*}body")[0]  # type: ignore[union-attr]
    sheets = [
        root for name in ("styles.xml", "content.xml") if (root := parts.get(name)) is not None
    ]
    cleaner = _Cleaner(sheets)
    if local_name(body) == "presentation":
        options.limits.check_pages(len(slides := body.findall("{*}page")))
        cleaner.clean_slides(slides)
    else:
        cleaner.clean_text(body)
        meta = [root for root in [parts.get("meta.xml")] if root is not None]
        pages = [
            _settings(e).get("page-count") for r in meta for e in r.iter("{*}document-statistic")
        ]
        cleaner.found.paged = cleaner.page > 1 and pages == [str(cleaner.page)]
    _flatten(body)
    return convert(packed(parts), "odt", cleaner.found)


def _flatten(body: Element) -> None:
    """Leave only the kinds of list, shape and frame in which anydoc finds all text."""
    etree.strip_tags(body, *_LISTS, f"{_DRAW}a")
    # LibreOffice has names of its own for a table in a shape.
    for each in body.iter("{*}table", "{*}table-row", "{*}table-cell", "{*}covered-table-cell"):
        each.tag = _TABLE + local_name(each)
    for shape in [*body.iter(f"{_DRAW}*")]:
        # Those of a page or of another frame stand beside the paragraphs.
        if local_name(shape.getparent()) in ("text", "text-box", "section", "table-cell"):
            shape.addprevious(paragraph := etree.Element(f"{_TEXT}p"))
            paragraph.append(shape)
        own = [*shape.iterchildren(*_PARAGRAPHS, "{*}table")]
        if own and local_name(shape) not in ("frame", "text-box", "image"):
            shape.tag = f"{_DRAW}frame"
            etree.SubElement(shape, f"{_DRAW}text-box").extend(own)
    # A box's heading does not head the text that runs on after the box.
    for heading in body.findall(f".//{_DRAW}text-box//{_TEXT}h"):
        heading.tag = f"{_TEXT}p"


class _Cleaner:
    def __init__(self, sheets: list[Element]) -> None:
        self.found, self.page, self._begun = Findings(), 1, False
        self._sheets = sheets
        self._styles = {
            (own.get("family"), own.get("name")): style
            for sheet in sheets
            for style in sheet.iter("{*}style")
            for own in [_settings(style)]
        }
        self._controls = {
            own["id"]: (local_name(control), own, control)
            for control in sheets[-1].iterfind(".//{*}forms//{*}*")
            if "id" in (own := _settings(control))
        }
        self._hidden_layers = {
            own.get("name")
            for own in map(_settings, self._all("layer"))
            if own.get("display") in ("none", "printer")
        }
        self._style = cache(self._inherit)
        self._numbering = _Numbering([*self._all("list-style"), *self._all("outline-style")])
        for sheet in sheets:
            etree.strip_elements(sheet, f"{_TEXT}outline-style")

    def clean_text(self, body: Element) -> None:
        layouts = (_settings(each) for each in self._all("page-layout-properties"))
        fills = (
            _settings(each).get("fill", "none") for each in self._all("drawing-page-properties")
        )
        drawn = any(
            _settings(e).get("anchor-type", "as-char") != "as-char" for e in body.iter("{*}*")
        )
        painted = any(map(_colour, layouts)) or any(fill != "none" for fill in fills)
        self._walk(body, {} if drawn or painted else {"background-color": f"#{WHITE}"}, True)

    def clean_slides(self, slides: list[Element]) -> None:
        layouts = {_settings(e).get("name"): e for e in self._all("page-layout")}
        sizes = {
            own.get("name"): _settings(layouts[own["page-layout-name"]][0])
            for own in map(_settings, self._all("master-page"))
        }
        hidden = []
        for number, slide in enumerate(slides, 1):
            style = self._style("drawing-page", _settings(slide).get("style-name"))
            if style.get("visibility") == "hidden":
                hidden.append(number)
                slide.clear()
                continue
            size = sizes.get(_settings(slide).get("master-page-name"), {})
            room = [_length(size.get(f"page-{side}")) for side in _SIDES]
            for shape in slide:
                self._walk(shape, {"slide": mark("slide", number)}, not _is_beside(shape, room))
            titles = slide.xpath("*[@*[local-name()='class']='title']")
            if number == 1 and slide.xpath("*[@*[local-name()='class']='subtitle']"):
                self.found.title = _plain(titles[:1])
            for first in [e for e in slide.iterfind("{*}notes//{*}p") if _plain([e])][:1]:
                first.text = f"{mark('slide', number)}Notes: {first.text or ''}"
        self.found.notices += slide_notices("hidden slides", hidden)

    def _all(self, name: str) -> Iterable[Element]:
        return (each for sheet in self._sheets for each in sheet.iter(f"{{*}}{name}"))

    def _inherit(self, family: str | None, name: str | None, depth: int = 50) -> _Look:
        if not depth or (style := self._styles.get((family, name))) is None:
            return {}
        own = _settings(style)
        found = {**self._inherit(family, own.get("parent-style-name"), depth - 1)}
        found["new-page"] = own.get("master-page-name", "")
        found["is-title"] = "true" if name == "Title" else found.get("is-title", "")
        for properties in style:
            found |= (settings := _settings(properties))
            if settings.get("use-window-font-color") == "true":
                found["color"] = ""
        return found

    def _walk(self, element: Element, outer: _Look, shown: bool) -> None:
        name, own = local_name(element), _settings(element)
        families = [_FAMILIES[name]] if name in _FAMILIES else [name, "graphic", "presentation"]
        style = {k: v for f in families for k, v in self._style(f, own.get("style-name")).items()}
        look = {**outer, **style}
        if name not in _FAMILIES and name not in ("list", "list-item", "section") and style:
            look["background-color"] = _colour(style)  # A cell or a shape has its own.
        elif not _colour(style):
            look["background-color"] = outer.get("background-color", "")
        if name == "span" and _colour(style):
            look["marker"] = _colour(style)[1:].upper()
        if name == "frame" and element.find("{*}table") is not None:
            etree.strip_elements(element, "{*}image")  # A picture of the table, for older programs.
        if name == "table-header-rows":
            look["header"] = mark("header")
        if name in ("p", "h", "table"):
            self.page += self._begun and (
                style.get("break-before") == "page" or bool(style.get("new-page"))
            )
            self._begun = True
        self.page += name == "soft-page-break"
        if (
            name in _UNSHOWN
            or own.get("class") in _MARGINS
            or (name in _MARGINS and "slide" in look)
            or (name == "title" and "svg" in element.tag)
        ):
            self.page += len(element.findall(".//{*}soft-page-break"))
            element.text, element[:] = None, ()
            return
        label = self._numbering.next_label(element, style) if element.tag in _PARAGRAPHS else ""
        shown = shown and not self._conceals(element, own)
        element.text = self._said(self._choice(element, own) or element.text, look, shown)
        for child in element:
            if name in _FAMILIES and (child.tag == f"{_TEXT}note" or child.tag.startswith(_DRAW)):
                page = self.page
                # A note or a shape goes with hidden text that holds it, but has a look of its own.
                place = {k: v for k, v in look.items() if k in _PLACE}
                self._walk(child, place, shown and not (_is_vanished(look) or _is_struck(look)))
                self.page = page
            else:
                self._walk(child, look, shown)
            child.tail = self._said(child.tail, look, shown)
        self.page += style.get("break-after") == "page"
        if name == "p" and style.get("is-title") and not self.found.title:
            self.found.title = _plain([element])
        if label:
            marks, end, _ = "".join(element.itertext()).partition(mark("page")[-1])
            element.text = f"{marks}{end}{label} {element.text or ''}" if end else None
        if name in ("object", "object-ole", "image") and not shown:
            element.clear()
        elif name in ("object", "object-ole"):
            self.found.unread["embedded file"] += 1

    def _conceals(self, element: Element, own: _Look) -> bool:
        fields = element.iterfind("{*}hidden-paragraph"), element.iterfind("*/{*}hidden-paragraph")
        return (
            own.get("display") in ("none", "printer")
            or own.get("visibility") in ("collapse", "filter")
            or own.get("layer") in self._hidden_layers
            or (own.get("is-hidden") == "true" and local_name(element) != "hidden-paragraph")
            or (
                local_name(element) in ("p", "h")
                and any(_settings(e).get("is-hidden") == "true" for each in fields for e in each)
            )
        )

    def _choice(self, element: Element, own: _Look) -> str:
        """What a form's control shows."""
        name = local_name(element)
        if name == "content-control" or not (name in ("control", "fieldmark") or "checkbox" in own):
            return ""
        if name == "fieldmark":  # As LibreOffice keeps the fields of Word's forms.
            said = [(each.get("name"), each.get("value", "")) for each in map(_settings, element)]
            if "CHECKBOX" in own.get("type", ""):
                return BOXES[("Checkbox_Checked", "true") in said]
            entries = [value for key, value in said if key == "Dropdown_ListEntry"]
            return "".join(entries[int(dict(said).get("Dropdown_Selected", 0)) :][:1])
        kind, control, holder = self._controls.get(own.get("control", ""), ("", {}, element))
        if kind in ("checkbox", "radio"):
            ticked = (
                control.get("current-state") == "checked"
                or control.get("current-selected") == "true"
            )
            return f"{BOXES[ticked]}{control.get('label', '')} "
        if kind in ("password", "hidden") or "echo-char" in control:
            return ""
        options = map(_settings, holder.iter("{*}option"))
        chosen = (
            each.get("label", "") for each in options if each.get("current-selected") == "true"
        )
        return f" {control.get('current-value') or ', '.join(chosen)} "

    def _said(self, text: str | None, look: _Look, shown: bool) -> str | None:
        if not text or not text.strip():
            return text
        if _is_struck(look):
            return None
        ink = look.get("color", "")[1:].upper() or None
        size, paper = (
            _length(look.get("font-size")) or 10,
            look.get("background-color", "")[1:].upper(),
        )
        vanished = not shown or _is_vanished(look)
        if vanished or is_unseen(size, ink, look.get("marker"), paper):
            self.found.hide(text)
            return None if vanished else " "
        text = shown_in(re.sub(r"(?<=[a-z])\d$", "", look.get("font-name", "")), text)
        if re.match(r"super|[1-9]", look.get("text-position", "")):
            text = superscript(text)
        return (look.get("slide") or mark("page", self.page)) + look.get("header", "") + text


class _Numbering:
    """Labels list items and headings. anydoc miscounts a list that is taken up again."""

    def __init__(self, styles: list[Element]) -> None:
        names = [_settings(style).get("name", "") for style in styles]
        self._schemes = {
            name: {int(own["level"]): own for own in map(_settings, style) if "level" in own}
            for name, style in zip(names, styles, strict=True)
        }
        self._outline = names[-1] if styles and local_name(styles[-1]) == "outline-style" else None
        self._counts: dict[object, dict[int, int]] = {}
        """Each level's last number, by the list, by its id, and by the style that it last had."""

    def next_label(self, paragraph: Element, style: _Look) -> str:
        around = [*takewhile(lambda each: each.tag in _LISTS, paragraph.iterancestors())]
        if around:
            item, lists = around[0], [each for each in around if local_name(each) == "list"]
            if local_name(item) == "list-header" or next(item.iter(*_PARAGRAPHS)) is not paragraph:
                return ""
            own = _settings(item)
            names = (e.get(f"{_TEXT}style-name") for e in around)
            name = next(filter(None, names), style.get("list-style-name"))
            depth, counts = int(own.get("level", len(lists))), self._counts_of(around[-1], name)
        else:
            own, name = _settings(paragraph), self._outline
            depth = int(own.get("outline-level", 0)) if local_name(paragraph) == "h" else 0
            unlisted = own.get("is-list-header") == "true" or style.get("list-style-name") == ""
            if name is None or unlisted or not depth:
                return ""
            counts = self._counts.setdefault(name, {})
        levels = self._schemes.get(own.get("style-override", name or ""), {})
        starts = {n: int(levels.get(n, {}).get("start-value", 1)) for n in range(1, 11)}
        restarts = own.get("restart-numbering") == "true" or depth not in counts
        number = starts.get(depth, 1) if restarts else counts[depth] + 1
        outer = {n: counts.get(n, start) for n, start in starts.items() if n < depth}
        counts.clear()
        counts |= outer | {depth: int(own.get("start-value", number))}
        return _label(levels, counts, depth) if around or depth in levels else ""

    def _counts_of(self, top: Element, style: str | None) -> dict[int, int]:
        if top not in self._counts:
            own = _settings(top)
            earlier = own.get("continue-list") or own.get("list-id")
            if not earlier and own.get("continue-numbering") == "true":
                earlier = style
            elif not earlier and next(top.iterancestors(f"{_DRAW}page"), None) is not None:
                earlier = top.getprevious()  # On a slide, each item may be a list of its own.
            counts = self._counts.get(earlier, {})
            keys = filter(None, (own.get("id") or own.get("list-id"), style))
            self._counts |= dict.fromkeys((top, *keys), counts)
        return self._counts[top]


def _label(levels: Mapping[int, _Look], counts: Mapping[int, int], depth: int) -> str:
    if "num-format" not in (own := levels.get(depth, {})):
        return BULLET
    if not own["num-format"]:
        return own.get("num-prefix", "")

    def number(level: int) -> str:
        form = levels.get(level, {}).get("num-format", "").partition(",")[0]
        like = form if form in ("01", "a", "A", "i", "I") else "1"
        return numeral(counts[level], like) if form and level in counts else ""

    if "num-list-format" in own:
        return re.sub(r"%(\d+)%", lambda found: number(int(found[1])), own["num-list-format"])
    shown = [number(n) for n in counts if n > depth - int(own.get("display-levels", 1))]
    return own.get("num-prefix", "") + ".".join(filter(None, shown)) + own.get("num-suffix", "")


def _settings(element: Element) -> dict[str, str]:
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def _plain(elements: Iterable[Element]) -> str:
    return unmarked("".join(text for each in elements for text in each.itertext()))


def _colour(look: _Look) -> str:
    """The background's colour, or "" if it has none."""
    own = look.get("background-color", "").replace("transparent", "")
    return own or (look.get("fill-color", "") if look.get("fill") == "solid" else "")


def _is_vanished(look: _Look) -> bool:
    return look.get("display") in ("none", "condition")


def _is_struck(look: _Look) -> bool:
    return look.get("text-line-through-style", "none") != "none"


def _length(written: str | None) -> float:
    found = re.fullmatch(r"(-?[\d.]+)(\w\w)", written or "")
    return float(found[1]) * _POINTS.get(found[2], 0) if found else 0


def _is_beside(shape: Element, room: list[float]) -> bool:
    """True for a shape outside the slide, where authors park drafts that no audience sees."""
    members = shape.iter(f"{_DRAW}*") if local_name(shape) == "g" else [shape]
    outside = [
        any(
            not -_length(own.get(side)) <= _length(own.get(axis)) <= most
            for axis, side, most in zip("xy", _SIDES, room, strict=True)
        )
        for own in map(_settings, members)
        if "x" in own
    ]
    return all(room) and any(outside) and all(outside)
