"""Right-to-left text in reading order.

The order in which PDFium gives such text varies with the program that wrote the file. So glyphs are
sorted by where they stand, and the Unicode bidirectional algorithm (UAX #9) is undone on that.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Final

from rag_opensearch.formats.pdf.layout import (
    NARROWEST_SPACE,
    WIDEST_SPACE,
    Line,
    Span,
    Word,
    lines_of,
    merged,
)

RIGHT_TO_LEFT: Final = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_LETTERS: Final = re.compile(r"[^\W\d_]+")
_OPENING, _CLOSING = "([{«", ")]}»"
_BRACKET: Final = re.compile(f"[{re.escape(_OPENING + _CLOSING)}]")
# PDFium mirrors these after right-to-left letters, though files give them by their meaning.
_COMPARISON: Final = re.compile(rf"{RIGHT_TO_LEFT.pattern}[\W\d]+")
_TURNED: Final = str.maketrans("<>≤≥", "><≥≤")
_STOPS: Final = tuple(".,:;!?،؛؟")
_LIGATURE: Final = re.compile("ل[اأإآ]|ا?لله")  # noqa: RUF001
# In glyphs: two long lines.
_REACH: Final = 250

# A letter for each bidirectional class, in which the patterns below are written. "b" is a bracket.
_CLASSES: Final = {"L": "L", "R": "R", "AL": "R", "EN": "9", "AN": "9", "CS": ",", "ES": "-"}
_LATIN: Final = r"L(?:[^Rb]*(?:b[^Rb]*b|[L9]%?))*"
_HEBREW_RUN: Final = re.compile(rf"9*{_LATIN}|[$%]*9+(?:[-,]9+)*[$%]*|.")
# After Arabic letters, neither a hyphen nor a sign joins a number.
_ARABIC_RUN: Final = re.compile(rf"9*{_LATIN}|9+(?:,9+)*%?|.")
_EMBEDDED: Final = re.compile(r"R(?:[^L]*R)?|.")


def is_right_to_left(texts: Iterable[str]) -> bool:
    """True if most words are."""
    words = _LETTERS.findall(text) if RIGHT_TO_LEFT.search(text := " ".join(texts)) else []
    return sum(bool(RIGHT_TO_LEFT.match(word)) for word in words) > len(words) / 2


def mirrored(spans: Iterable[Span]) -> list[Span]:
    """Negate x, so that for the layout "left" is where right-to-left lines start."""
    return [
        replace(
            span,
            left=-span.right,
            right=-span.left,
            words=tuple(Word(text, -right, -left) for text, left, right in span.words),
        )
        for span in spans
    ]


def spelled(characters: Sequence[Word]) -> str:
    """The text of one glyph. PDFium reverses most ligatures, and shares some out from the right."""
    text = "".join(each.text for each in characters)
    if not RIGHT_TO_LEFT.search(text):
        return text
    backwards = "".join(each.text for each in sorted(characters, key=lambda e: e.right)[::-1])
    text = text if _LIGATURE.fullmatch(text) else backwards
    # A vowel sign follows its letter.
    letters = text.lstrip("".join(filter(unicodedata.combining, text)))
    return unicodedata.normalize("NFKC", letters + text.removesuffix(letters))


def spans_from(glyphs: Sequence[Span], page_is_rtl: bool) -> Iterator[Span]:
    """Join single glyphs and spaces into spans."""
    for line in lines_of(_with_marks_attached(glyphs)):
        for run in _runs(line):
            texts = [glyph.text for glyph in run]
            order = reordered(texts, _starts_at_right(texts, page_is_rtl))
            parts = groupby((run[n] for n in order), lambda glyph: glyph.text == " ")
            words = [merged([*part], "") for is_space, part in parts if not is_space]
            text = " ".join(word.text for word in words)
            if RIGHT_TO_LEFT.search(text):
                text = _COMPARISON.sub(lambda found: found[0].translate(_TURNED), text)
                text = _with_brackets_turned(text)
            pairs = zip(text.split(" "), words, strict=False)
            yield replace(
                merged(words), text=text, words=tuple(Word(t, w.left, w.right) for t, w in pairs)
            )


def reordered(texts: Sequence[str], from_right: bool) -> list[int]:
    """The indexes of a line's glyphs in reading order, given them from the left, or the reverse."""
    classes = "".join(map(_class, texts))
    arabic = any(unicodedata.bidirectional(text[0]) == "AL" for text in texts)
    pattern = _ARABIC_RUN if arabic else _HEBREW_RUN

    def backwards(start: int, end: int) -> list[int]:
        runs = [range(*run.span()) for run in pattern.finditer(classes, start, end)]
        return [n for run in reversed(runs) for n in run]

    if from_right:
        return backwards(0, len(texts))
    return [n for run in _EMBEDDED.finditer(classes) for n in backwards(*run.span())]


def _class(text: str) -> str:
    kind = unicodedata.bidirectional(first := text[0])
    if kind == "ET":
        return "%" if first == "%" else "$"
    return "b" if _BRACKET.match(first) else _CLASSES.get(kind, " ")


def _with_marks_attached(glyphs: Sequence[Span]) -> list[Span]:
    """Put each vowel sign after the letter that it stands on."""
    found = list(glyphs)
    marks = {n for n, glyph in enumerate(glyphs) if unicodedata.combining(glyph.text[0])}
    for n in sorted(marks):
        mark, x = glyphs[n], (glyphs[n].left + glyphs[n].right) / 2
        distances = [
            (max(glyph.left - x, x - glyph.right) + abs(glyph.baseline - mark.baseline), near)
            for near in range(max(n - _REACH, 0), min(n + _REACH, len(glyphs)))
            if (glyph := glyphs[near]).text[0].isalpha()
        ]
        if distances:
            near = min(distances)[1]
            text = unicodedata.normalize("NFC", found[near].text + mark.text)
            found[near] = replace(found[near], text=text)
    return [glyph for n, glyph in enumerate(found) if n not in marks]


def _runs(line: Line) -> list[list[Span]]:
    """The line's glyphs, parted at wide gaps, with one space at each narrow gap."""
    # By their middles, as the two glyphs of a lam-alef may start at one place.
    glyphs = sorted(line.spans, key=lambda glyph: glyph.left + glyph.right)
    inked = [(n, glyph) for n, glyph in enumerate(glyphs) if glyph.text != " "]
    runs = [[glyph] for _, glyph in inked[:1]]
    for (m, before), (n, glyph) in pairwise(inked):
        gap = (glyph.left - before.right) / glyph.size
        if gap > WIDEST_SPACE:
            runs.append([])
        elif gap > NARROWEST_SPACE or n > m + 1:
            runs[-1].append(replace(glyph, text=" "))
        runs[-1].append(glyph)
    return runs


def _starts_at_right(texts: Sequence[str], page_is_rtl: bool) -> bool:
    """A line runs as its page does, unless its full stop or its words say otherwise."""
    classes = "".join(map(_class, texts))
    stops = texts[0].startswith(_STOPS), texts[-1].startswith(_STOPS)
    if "R" not in classes and not page_is_rtl:
        return False
    if "R" not in classes or stops[0] != stops[1]:
        return stops[0] and not stops[1]
    ends = re.sub("[^LR]", "", classes)
    most = is_right_to_left(["".join(texts)])
    return most if ends[0] == ends[-1] == "LR"[most] else page_is_rtl


def _with_brackets_turned(text: str) -> str:
    """Files give a bracket by its shape or by its meaning, so the spaces around it decide."""
    depth = 0

    def turned(found: re.Match[str]) -> str:
        nonlocal depth
        before, after = text[: found.start()][-1:].strip(), text[found.end() :][:1].strip()
        starts, ends = not before, not after or after in _STOPS
        opens = starts if starts != ends else not depth
        depth = max(depth + (1 if opens else -1), 0)
        kind = (_OPENING + _CLOSING).index(found[0]) % len(_OPENING)
        return (_OPENING if opens else _CLOSING)[kind]

    return _BRACKET.sub(turned, text)
