"""Joins lines. The file's own spelling tells a hyphen that breaks a word from one that belongs."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Final

# Chinese and Japanese have no spaces between words. Korean has.
_UNSPACED: Final = "[\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003134f]"
_NEEDLESS_SPACE: Final = re.compile(rf"(?<={_UNSPACED})\s(?={_UNSPACED})")
_HYPHENS: Final = "-\u2010\xad"
_BROKEN: Final = re.compile(rf"\b(\w++)[{_HYPHENS}]\n(\w++)")
_WORD: Final = re.compile(r"\w+")
_COMPOUND: Final = re.compile(r"\b(?=(\w++[-\u2010]\w++))")
_TAIL: Final = re.compile(rf"(\w[-\u2010])?\b(\w+)[{_HYPHENS}]$")
# As in "pre- and post-war".
_CONJUNCTIONS: Final = frozenset({"and", "or", "und", "oder", "bzw"})
_COMPOUNDING: Final = frozenset({"self", "well", "non", "cross", "half", "third", "high", "low"})
_LONGEST_WORD: Final = 80


class Spelling:
    def __init__(self, texts: Iterable[str]) -> None:
        self._seen: Counter[str] = Counter()
        broken: list[tuple[str, str]] = []
        for text in map(str.lower, texts):
            broken += _BROKEN.findall(text)
            whole = _BROKEN.sub(" ", text)
            if whole.endswith(tuple(_HYPHENS)):  # Broken by the end of a column.
                whole = whole.rpartition(" ")[0]
            self._seen.update(_WORD.findall(whole))
            self._seen.update(_COMPOUND.findall(whole.replace("\u2010", "-")))
        # Word processors break lines only at real hyphens, unless told otherwise.
        self._breaks_words = sum(self._lead(*halves) for halves in broken) >= 0

    def unwrapped(self, text: str) -> str:
        lines = _NEEDLESS_SPACE.sub("", text).split("\n")
        pieces: list[str] = []
        for line, below in pairwise(lines):
            pieces += self.joined(line, below)
        return "".join([*pieces, lines[-1]])

    def joined(self, line: str, below: str) -> tuple[str, str]:
        """The line as it should end, and what goes between it and the next."""
        if not line.endswith(tuple(_HYPHENS)):
            closed = line[-1:] in "\u2013\u2014/" and line[-2:-1].isalnum()
            return line, "" if closed or _NEEDLESS_SPACE.search(f"{line[-1:]} {below[:1]}") else " "
        tail, head = _TAIL.search(line[-_LONGEST_WORD:]), _WORD.match(below)
        if not tail or not head:
            return line, " " if line[-2:-1].isspace() else ""
        first, second = tail[2], head[0]
        if lead := self._lead(first.lower(), second.lower()):
            return line[:-1] if lead > 0 else line, ""
        if second in _CONJUNCTIONS:
            return line, " "
        in_compound = bool(tail[1]) or below[head.end() : head.end() + 1] == "-"
        return line if self._belongs(first, second, in_compound) else line[:-1], ""

    def _lead(self, first: str, second: str) -> int:
        """1 if the file mostly writes them as one word, -1 if with a hyphen, else 0."""
        closed, hyphenated = self._seen[first + second], self._seen[f"{first}-{second}"]
        return (closed > hyphenated) - (closed < hyphenated)

    def _belongs(self, first: str, second: str, in_compound: bool) -> bool:
        if not (first[-1].isalpha() and second[0].isalpha()) or len(first) == 1:
            return True
        if first[-1].isupper() != second[0].isupper():
            return True
        words = [len(half) > 2 and self._seen[half.lower()] > 0 for half in (first, second)]
        return (
            all(words)
            or (in_compound and (any(words) or len(first) < 4))
            or (first.lower() in _COMPOUNDING and (words[1] or len(second) > 6))
            or not self._breaks_words
        )
