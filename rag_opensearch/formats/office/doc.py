"""Word 97-2003 documents (.doc). Offsets and names are those of [MS-DOC].

Text cannot be added to such a file or taken from it, so it is overwritten where it stands.
"""

import io
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Final

import anydoc
from olefile import OleFileIO

from rag_opensearch.errors import InputError
from rag_opensearch.formats.blocks import superscript
from rag_opensearch.formats.fonts import shown_in
from rag_opensearch.formats.office import docx, rtf
from rag_opensearch.formats.office.convert import (
    BLACK,
    BOXES,
    ENCRYPTED,
    RIGHTS_MANAGED,
    WHITE,
    Findings,
    convert,
    is_unseen,
    lists_contents,
)
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted

# Where the file's header points at each table.
_STYLES, _RUNS, _PARAGRAPHS, _FONTS, _PIECES, _SHAPES = 0xA2, 0xFA, 0x102, 0x112, 0x1A2, 0x1DA
_FOOTNOTES, _ENDNOTES, _BOXES = 0xAA, 0x20A, 0x25A
# Properties of characters and paragraphs.
_DELETED, _STRUCK, _VANISHED, _TWICE_STRUCK, _IS_DATA = 0x0800, 0x0837, 0x083C, 0x2A53, 0x0806
_STYLE, _SIZE, _POSITION, _FONT, _SYMBOL, _DATA = 0x4A30, 0x4A43, 0x2A48, 0x4A4F, 0x6A09, 0x6A03
_INK, _OLD_INK, _MARKER, _IN_TABLE, _LIST = 0x6870, 0x2A42, 0x2A0C, 0x2416, 0x460B
_SHADINGS: Final = (0xCA71, 0xC64D)
_OLD_SHADINGS: Final = (0x4866, 0x442D)
_OLD_COLOURS: Final = {1: BLACK, 7: "FFFF00", 8: WHITE}
# Those that a fast save can give to a whole piece of text, by a short number.
_SHORT: Final = {0x41: _DELETED, 0x57: _STRUCK, 0x5C: _VANISHED, 0x73: _TWICE_STRUCK}
_REMOVED: Final = (_VANISHED, _DELETED)
_OPERAND_BYTES: Final = (1, 1, 2, 4, 2, 2, 0, 3)
_UNREAD: Final = {"EMBED": "embedded file", "LINK": "embedded file", "EQ": "equation"}
_BLANK: Final = "\x1f"
_STRETCH: Final = re.compile("[^\0-\x08\x0a-\x1d]+|.", re.DOTALL)
_UNSET: Final = 25

_Look = dict[int, bytes]


def parse(path: Path, options: Options) -> Extracted:
    # Word opens all three under either ending, so programs export them so.
    if (kind := anydoc.format_from_bytes(data := path.read_bytes())) in ("docx", "rtf"):
        return (docx.parse if kind == "docx" else rtf.parse)(path, options)
    with OleFileIO(file := io.BytesIO(data), write_mode=True) as streams:
        cleaner = _Cleaner(streams)
        cleaner.clean()
        streams.write_stream("WordDocument", bytes(cleaner.main))
    # Some programs list sectors past the file's end, up to a block of 64 KB, which anydoc refuses.
    return convert(file.getvalue() + bytes((512 - len(data)) % 0x10000), "doc", cleaner.found)


class _Cleaner:
    def __init__(self, streams: OleFileIO) -> None:
        self.found, self.main = Findings(), bytearray(streams.openstream("WordDocument").read())
        if _number(self.main, 0, 2) != 0xA5EC:
            raise InputError("The file is from Word 95 or earlier. Save it again as .docx.")
        if (flags := _number(self.main, 0xA, 2)) & 0x100 or streams.exists(RIGHTS_MANAGED):
            raise InputError(ENCRYPTED)
        self._table = streams.openstream("1Table" if flags & 0x200 else "0Table").read()
        self._data = streams.openstream("Data").read() if streams.exists("Data") else b""
        # Text of one byte a character is Windows-1252 in any language, but anydoc goes by these.
        self.main[6:8] = self.main[0x3C:0x3E] = (0x409).to_bytes(2, "little")
        self._styles = [*_sized(sheet := self._part(_STYLES), 2 + _number(sheet, 0, 2), 2)]
        self._fonts = [_terminated(font[39:]) for font in _sized(self._part(_FONTS), 4, 1)]
        self._style, self._has_shapes = cache(self._inherit), bool(self._part(_SHAPES))
        self._spare = [chr(code) for code in range(0xA1, 0x100) if code != 0xAD]
        self._fields: list[tuple[str, bool]] = []

    def clean(self) -> None:
        runs = [*self._runs()]
        used = {character for _, _, text, _ in runs for character in text}
        self._spare = [each for each in self._spare if each not in used]
        # The stories follow each other: the text, footnotes, headers, comments, endnotes, boxes.
        lengths = struct.unpack_from("<7I", self.main, 0x4C)
        starts = [sum(lengths[:count]) for count in range(8)]
        held = self._notes(_FOOTNOTES, starts[1]) | self._notes(_ENDNOTES, starts[5])
        held |= self._boxes(starts[6])
        gone: set[int] = set()
        position, boxes = 0, []
        for offset, width, text, look in runs:
            for stretch in _STRETCH.findall(text):
                story = bisect_right(starts, position) - 1
                if story in (0, 1, 5, 6):
                    said = self._said(stretch, look, position not in gone)
                    if said is None and position in held:
                        gone.update(held[position])
                    if any(look.get(_LIST, b"")) and b"\1" not in map(look.get, _REMOVED):
                        if said in ("\r", "\x07") and (story == 6 or any(look.get(_IN_TABLE, b""))):
                            self.found.unread["list label"] += 1
                        elif said in (None, " ") and said != stretch and story != 6:
                            said = self._stand_in(said or "")  # anydoc counts no empty item.
                    if story == 6:
                        boxes.append(said or "")
                    elif said != stretch:
                        self._overwrite(offset, width, len(stretch), said or "")
                offset, position = offset + width * len(stretch), position + len(stretch)
        self.found.afterword = _paired("".join(boxes)).translate({7: "\n", 0x1E: "-", 0x1F: ""})

    def _said(self, text: str, look: _Look, shown: bool) -> str | None:
        """What the text shows, or None if it is hidden."""
        if text in "\r\x07\x0c\x0e":  # These end a paragraph or a cell.
            return text
        if text == "\x13" or (self._fields and text in "\x14\x15"):
            code = "" if text == "\x13" else self._fields.pop()[0]
            if text == "\x15" and (unread := _UNREAD.get(code.lstrip().partition(" ")[0])):
                self.found.unread[unread] += 1
            self._fields += [] if text == "\x15" else [(code, text == "\x14")]
            return ""
        if look.get(_VANISHED) == b"\1":
            self.found.hide(text if text.isprintable() else "")
        if not shown or b"\1" in map(look.get, (*_REMOVED, _STRUCK, _TWICE_STRUCK)):
            return None
        unseen = [lists_contents(code) or not in_result for code, in_result in self._fields]
        if self._fields and not self._fields[-1][1]:
            self._fields[-1] = self._fields[-1][0] + text, False
            if text == "\1" and look.get(_IS_DATA) == b"\1" and not any(unseen[:-1]):
                return _choice(self._data, _number(look.get(_DATA, b""), 0, 4))
        if any(unseen):
            return None
        if text < " " and len(text) == 1:
            return text
        if self._is_unseen(look):
            self.found.hide(text)
            return " "
        font = look.get(_SYMBOL) or look.get(_FONT, b"")
        if _SYMBOL in look:
            text = chr(_number(font, 2, 2)) * len(text)
        text = shown_in("".join(self._fonts[_number(font, 0, 2) :][:1]), text)
        return superscript(text) if look.get(_POSITION) == b"\1" else text

    def _is_unseen(self, look: _Look) -> bool:
        ink = _rgb(look[_INK]) if _INK in look else _OLD_COLOURS.get(look.get(_OLD_INK, b"\0")[0])
        marker = look.get(_MARKER, b"\0")[0]
        # Where a table, a shape or a pattern may lie behind the text, its colour is not known.
        shaded = any(any(look.get(name, b"")) for name in (_IN_TABLE, *_OLD_SHADINGS))
        fills = (
            _rgb(each[4:8]) for name in _SHADINGS if (each := look.get(name, b"\1"))[8:] == b"\0\0"
        )
        paper = next(filter(None, fills), None if shaded or self._has_shapes else WHITE)
        points = _number(look.get(_SIZE, b"\x14"), 0, 2) / 2
        return is_unseen(points, ink, _OLD_COLOURS.get(marker, "?") if marker else None, paper)

    def _overwrite(self, offset: int, width: int, length: int, text: str) -> None:
        if len(text) > length:
            text = self._stand_in(text)
        elif width == 1:
            text = "".join(c if c.encode("cp1252", "ignore") else self._stand_in(c) for c in text)
        written = text.ljust(length, _BLANK)
        data = written.encode("cp1252" if width == 1 else "utf-16-le", "surrogatepass")
        self.main[offset : offset + width * length] = data[: width * length]

    def _stand_in(self, text: str) -> str:
        known = {said: code for code, said in self.found.stand_ins.items()}
        if text not in known and not self._spare:
            self.found.unread["sign"] += 1
            return "?"
        self.found.stand_ins[code := known.get(text) or ord(self._spare.pop())] = text
        return chr(code)

    def _part(self, pointer: int) -> bytes:
        start, length = struct.unpack_from("<II", self.main, pointer)
        return bytes(self._table[start : start + length])

    def _notes(self, pointer: int, start: int) -> dict[int, range]:
        """The positions of each note's text, by that of its reference."""
        both = zip(
            _placed(self._part(pointer), 2), _placed(self._part(pointer + 8), 0), strict=False
        )
        return {at: range(start + first, start + last) for (at, _, _), (first, last, _) in both}

    def _boxes(self, start: int) -> dict[int, range]:
        """The positions of each text box's text, by that of its anchor."""
        anchors = {shape[:4]: at for at, _, shape in _placed(self._part(_SHAPES), 26)}
        return {
            anchors[box[14:18]]: range(start + first, start + last)
            for first, last, box in _placed(self._part(_BOXES), 22)
            if box[14:18] in anchors
        }

    def _runs(self) -> Iterator[tuple[int, int, str, _Look]]:
        """Each run in reading order: its offset, bytes to a character, text and look."""
        runs, paragraphs = self._formatting(_RUNS), self._formatting(_PARAGRAPHS)
        for start, end, width, added in self._pieces():
            while start < end:
                run, paragraph = (
                    each[min(bisect_right(each, start, key=lambda e: e[0]), len(each) - 1)]
                    for each in (runs, paragraphs)
                )
                stop = min(edge for edge in (end, run[0], paragraph[0]) if edge > start)
                own = _properties(run[1]) | added
                look = self._style(_number(paragraph[1], 0, 2)) | _properties(paragraph[1][2:])
                if _STYLE in own:
                    look |= self._style(_number(own[_STYLE], 0, 2))
                data = self.main[start:stop]
                codes = struct.unpack(f"<{len(data) // 2}H", data) if width == 2 else ()
                text = "".join(map(chr, codes)) or data.decode("cp1252", "replace")
                yield start, width, text, _applied(own, look)
                start = stop

    def _pieces(self) -> Iterator[tuple[int, int, int, _Look]]:
        table, shared = self._part(_PIECES), []
        while table[0] == 1:
            shared.append(_properties(table[3 : (end := 3 + _number(table, 1, 2))]))
            table = table[end:]
        count, total = (_number(table, 1, 4) - 4) // 12, 0
        for n, (first, last) in enumerate(pairwise(struct.unpack_from(f"<{count + 1}I", table, 5))):
            where, added = struct.unpack_from("<IH", table, 11 + 4 * count + 8 * n)
            start, width = ((where & 0x3FFFFFFF) // 2, 1) if where & 0x40000000 else (where, 2)
            if max(total := total + last - first, end := start + width * (last - first)) > len(
                self.main
            ):
                raise ValueError("A piece lies outside the file.")
            short = {_SHORT.get(added >> 1 & 0x7F, 0): bytes([added >> 8])}
            yield start, end, width, shared[added >> 1] if added & 1 else short

    def _formatting(self, pointer: int) -> list[tuple[int, bytes]]:
        """The offset at which each run or paragraph ends, with its properties."""
        table, found = self._part(pointer), []
        for at in range((len(table) + 4) // 2, len(table), 4):
            page = bytes(
                self.main[(start := 512 * (_number(table, at, 4) & 0x3FFFFF)) : start + 512]
            )
            for n in range(count := page[511]):
                own = 2 * page[4 * count + 4 + n * (1 if pointer == _RUNS else 13)]
                size = page[own] if pointer == _RUNS else 2 * page[own] - 1
                if size < 0:
                    own, size = own + 1, 2 * page[own + 1]
                found.append(
                    (_number(page, 4 * n + 4, 4), page[own + 1 :][:size] if own > 1 else b"")
                )
        return sorted(found)

    def _inherit(self, number: int, depth: int = 50) -> _Look:
        if not depth or not (style := b"".join(self._styles[number : number + 1])):
            return {}
        look = self._inherit(_number(style, 2, 2) >> 4, depth - 1)
        name = _number(self._part(_STYLES), 4, 2)
        parts = [*_sized(style, name + 4 + 2 * _number(style, name, 2), 2)]
        if style[2] & 0xF == 1:  # A paragraph's style begins with its own number.
            parts = [parts[0][2:], *parts[1:]]
        return _applied({k: v for part in parts[:2] for k, v in _properties(part).items()}, look)


def _applied(own: _Look, inherited: _Look) -> _Look:
    """A switch may be set as in the style (0x80), or to the opposite (0x81)."""
    look = inherited | own
    for name in own.keys() & _SHORT.values():
        if own[name] in (b"\x80", b"\x81"):
            look[name] = bytes([(inherited.get(name) == b"\1") != (own[name] == b"\x81")])
    if _OLD_INK in own and _INK not in own:
        look.pop(_INK, None)
    return look


def _properties(data: bytes) -> _Look:
    found, at = {}, 0
    while at + 2 < len(data):
        name, at = _number(data, at, 2), at + 2
        if not (size := _OPERAND_BYTES[name >> 13]):
            size, at = _number(data, at, 2) if name == 0xD608 else data[at], at + 1
        found[name], at = data[at : at + size].ljust(size, b"\0"), at + size
    return found


def _choice(data: bytes, at: int) -> str:
    """What a form's checkbox or drop-down list shows. A hyperlink has other data in this place."""
    at += _number(data, at + 4, 2)
    kind, chosen = (bits := _number(data, at + 4, 2)) & 3, bits >> 2 & 31
    if data[at : at + 4] != b"\xff" * 4 or not kind:
        return ""
    at += 14 + 2 * _number(data, at + 10, 2)
    chosen, at = _number(data, at, 2) if chosen == _UNSET else chosen, at + 2
    if kind == 1:
        return BOXES[chosen == 1]
    for _ in range(5):  # Its format, help texts and macros.
        at += 4 + 2 * _number(data, at, 2)
    count, at = _number(data, at + 2, 2), at + 6
    for _ in range(chosen):
        at += 2 + 2 * _number(data, at, 2)
    return _terminated(data[at + 2 : at + 2 + 2 * _number(data, at, 2)]) if chosen < count else ""


def _placed(data: bytes, size: int) -> Iterator[tuple[int, int, bytes]]:
    """Records after a list of their positions in the text: the start, end and data of each."""
    for n in range(count := (len(data) - 4) // (4 + size)):
        at = 4 * count + 4 + size * n
        yield _number(data, 4 * n, 4), _number(data, 4 * n + 4, 4), data[at : at + size]


def _sized(data: bytes, at: int, width: int) -> Iterator[bytes]:
    """Records that each begin with their size. Those with a size of two bytes start evenly."""
    while at + width <= len(data):
        size = _number(data, at, width)
        yield data[at + width : at + width + size]
        at += width + size + size % width


def _number(data: bytes | bytearray, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "little")


def _rgb(colour: bytes) -> str | None:
    return None if colour[3] else colour[:3].hex().upper()


def _terminated(data: bytes) -> str:
    return data.decode("utf-16-le", "ignore").partition("\0")[0]


def _paired(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
