"""Reads a model's reply a sentence at a time, while it is written, and takes off its marks."""

import math
import re
from dataclasses import dataclass
from typing import Final

from rag_opensearch.models.batching import Steps
from rag_opensearch.models.drafts import Draft
from rag_opensearch.models.prompts import NO_ANSWER
from rag_opensearch.text import sentence_spans, without_markup

_MARKER: Final = re.compile(r"(?:[-*+•]|\d{1,2}[.)])[ \t]+")
_STOP: Final = re.compile(r"\n|[.!?][\"')\]*\u201d]{0,3} |[\u3002\uff01\uff1f]")
_ABBREVIATION: Final = re.compile(r"\b(?:approx|incl|excl|min|max|ext|dept|vs)\. $", re.I)
_SOURCE: Final = r"(?:text|passage|source|document|doc|context)s?"
_CITATION_MARK: Final = re.compile(
    # After a word, as in "argv[1] is", it is a mark only at the end of a clause.
    rf"(?:(?<!\w)| |(?=\[[1-9]\](?:[.,\[]|$)))(?:\[\^?(?:{_SOURCE} ?)?|\({_SOURCE} |\u3010)"
    r"([1-9]\d?(?:(?:, ?|-| and )\d\d?)*+)[\])\u3011]",
    re.IGNORECASE,
)
_OUR_TEXTS: Final = rf"(?:the (?:\w+ )?{_SOURCE}(?: provided| given| above)?|{_SOURCE} \d)"
_ATTRIBUTION: Final = re.compile(
    rf"(?:According to|Based on) {_OUR_TEXTS}, |{_OUR_TEXTS} (?:says?|states?) that |Answer: ", re.I
)
_DECLINES: Final = re.compile(
    rf"\W*(?:{NO_ANSWER}\b|(?:(?:sorry|unfortunately|however),? )?(?:I (?:do|can|could) ?n.?t"
    rf"|I can.t|{_OUR_TEXTS} do(?:es)? ?n.t (?:say|mention|provide|contain|specify|have|answer)))",
    re.IGNORECASE,
)
_QUALIFIES: Final = re.compile(
    r"^(?:however|but|note)\b|\b(?:only|must|needs?|requir\w+|unless|except|qualify|eligible)\b",
    re.I,
)


@dataclass(frozen=True)
class Said:
    """A sentence, or a list's item or heading."""

    text: str
    start: int
    """Where it stands in the reply."""
    marker: str
    """As "- " or "2. ", if it opens an item."""
    opens_line: bool
    hinted: list[int]
    """The passages of the prompt that the model cited for it."""

    @property
    def declines(self) -> bool:
        return _DECLINES.match(self.text) is not None

    @property
    def qualifies(self) -> bool:
        """Whether it may take back a part of what came before."""
        return _QUALIFIES.search(self.text) is not None

    @property
    def leads_in(self) -> bool:
        return self.text.endswith(":")


class Sentences:
    def __init__(self, draft: Draft) -> None:
        self.draft, self._done = draft, 0
        self._peeked: Said | None = None

    @property
    def likelihood(self) -> float:
        """That of a mean token of what was read, as the product mostly says how long it is."""
        # A word has at least one token. Any beyond these may or may not have come yet.
        known = self.draft.log_probabilities[: len(self.draft.text[: self._done].split())]
        return math.exp(math.fsum(known) / max(len(known), 1))

    def peek(self) -> Steps[Said | None]:
        self._peeked = yield from self.next()
        return self._peeked

    def next(self) -> Steps[Said | None]:
        """None at the end. What the limit on tokens cut short is left out."""
        if peeked := self._peeked:
            self._peeked = None
            return peeked
        while True:
            rest = self.draft.text[self._done :]
            if (end := _first_end(rest)) is None:
                if not self.draft.ended:
                    yield from self.draft.more()
                    continue
                if not rest or (self.draft.is_cut and self._done):
                    return None
                end = len(rest)
            start = self._done + len(rest) - len(rest.lstrip())
            opens_line = "\n" in self.draft.text[len(self.draft.text[:start].rstrip()) : start]
            self._done += end
            if said := _said(rest[:end].strip(), start, opens_line):
                return said


def _first_end(text: str) -> int | None:
    """Where the first sentence ends. No text that is still to come changes that."""
    for stop in _STOP.finditer(text, len(text) - len(text.lstrip())):
        before, following = text[: stop.end()], re.match(r"\s*(\S+)\s", text[stop.end() :])
        if stop[0] == "\n" and re.search(r"[\w,]\n", before[-2:]):
            # A model copies the line breaks of a wrapped paragraph.
            if stop.end() == len(text):
                return None
            if text[stop.end()].islower():
                continue
        if stop[0] == "\n":
            return stop.end()
        # It ends here whatever follows, or else the next word tells.
        for word in filter(None, ("Zed", following and following[1])):
            spans = sentence_spans(f"{before}{word} end")
            if spans[-1][0] == len(before) and not _ABBREVIATION.search(before):
                return stop.end()
        if not following:
            return None
    return None


def _said(written: str, start: int, opens_line: bool) -> Said | None:
    marks = " ".join(_CITATION_MARK.findall(written))
    text = " ".join(without_markup(_CITATION_MARK.sub("", written)).split())
    if text.startswith("#") or re.fullmatch(r"\*\*[^*]+[^*.:]\*\*", written):
        text = f"{text.strip('#: ')}:"
    marker = found[0] if (found := _MARKER.match(text)) else ""
    text = text.removeprefix(marker)
    if found := _ATTRIBUTION.match(text):
        text = text[found.end() :][:1].upper() + text[found.end() + 1 :]
    if not re.search(r"[^\W_]", text) or text.startswith("```"):
        return None
    marker = marker if marker[:1].isdigit() else "- " * bool(marker)
    return Said(text, start, marker, opens_line, [int(n) - 1 for n in re.findall(r"\d+", marks)])
