"""Reads a model's reply a sentence at a time, while it is written, and takes off its marks."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import dedent
from typing import Final

from rag_opensearch.models.batching import Steps
from rag_opensearch.models.drafts import Draft
from rag_opensearch.models.prompts import NO_ANSWER
from rag_opensearch.text import sentence_spans, without_markup

_MARKER: Final = re.compile(r"(?:[-*+•]|\d{1,2}[.)])[ \t]+")
_FENCE: Final = "```"
_CODE_END: Final = re.compile(r"\n[ \t]*```")
_STOP: Final = re.compile(r"\n|[.!?][\"')\]*\u201d]{0,3} |[\u3002\uff01\uff1f]")
_ABBREVIATION: Final = re.compile(r"\b(?:approx|incl|excl|min|max|ext|dept|vs)\. $", re.I)
_HEADING: Final = re.compile(r"#|\*\*[^*]+[^*.]\*\*$")
_LABEL: Final = re.compile(r"\*\*([^*:]{1,40})(?::\*\*|\*\*:) (?=\S)")
# An item this short heads the items that are set in under it.
_HEADING_WORDS: Final = 4
_SOURCE: Final = r"(?:text|passage|source|document|doc|context|excerpt|information)s?"
_CITATION_MARK: Final = re.compile(
    # After a word, as in "argv[1] is", it is a mark only at the end of a clause.
    rf"(?:(?<!\w)| |(?=\u3010|\[[1-9](?:†|\](?:[.,\[]|$))))"
    rf"(?:\[\^?(?:{_SOURCE} ?)?|\({_SOURCE} |\u3010)"
    r"([1-9]\d?(?:(?:, ?|-| and )\d\d?)*+)(?::?\d?†[^\]\u3011]{0,40})?[\])\u3011]"
    r"| ?[(\[]sources?: [^)\]]{1,100}[)\]]|(?<=[a-z]{3}[.,])[¹²³]|(?<=[a-z]{3})[¹²³](?=\.$)",
    re.IGNORECASE,
)
_GIVEN: Final = "(?:provided|given|above|available|supplied)"
_OUR_TEXTS: Final = rf"(?:(?:the|these) (?:\w+ )?{_SOURCE}(?: {_GIVEN})?|{_SOURCE} \d)"
_ATTRIBUTION: Final = re.compile(
    rf"(?:According to|Based on) {_OUR_TEXTS}, |{_OUR_TEXTS} (?:says?|states?) that |Answer: ", re.I
)
_DECLINES: Final = re.compile(
    rf"^\W*{NO_ANSWER}\b|\bI (?:(?:do|can|could) ?n.?t|can.t|(?:am|was) (?:unable|not able))"
    rf"|\b(?:{_OUR_TEXTS}|{_GIVEN} \w+) do(?:es)? ?n.t\b|\bno (?:information|mention|details)\b"
    r"|\bdoes ?n.t (?:mention|specify|say)\b|\b(?:is|are) ?n.t (?:mentioned|specified) in\b",
    re.IGNORECASE,
)
_CHATTER: Final = re.compile(
    r"(?:let me know|(?:I )?hope (?:this|that)|feel free to ask|(?:I'm )?happy to|good luck"
    r"|(?:great|good) question|would you like|(?:(?:I'm )?sorry|sure|certainly|of course)\W*$"
    r"|if you have (?:any )?(?:\w+ )?questions,? (?:just|feel|let))",
    re.IGNORECASE,
)
_QUALIFIES: Final = re.compile(
    r"^(?:however|but|note)\b|\b(?:only|must|needs?|requir\w+|unless|except|qualify|eligible"
    r"|warning|caution|careful|important|heads.up|before\w*)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Said:
    """A sentence, a list's item or heading, or a block of code."""

    text: str
    start: int = 0
    """Where it stands in the reply."""
    marker: str = ""
    """As "- " or "  2. ", if it opens an item."""
    opens_line: bool = False
    hinted: Sequence[int] = ()
    """The passages of the prompt that the model cited for it."""
    label: str = ""
    """What opens the text in bold, with its colon."""

    @property
    def declines(self) -> bool:
        return _DECLINES.search(self.text) is not None

    @property
    def qualifies(self) -> bool:
        """Whether it may be a condition or a warning, which the rest needs."""
        return _QUALIFIES.search(self.text) is not None

    @property
    def is_listed(self) -> bool:
        return bool(self.marker or self.code)

    @property
    def stands_apart(self) -> bool:
        return self.opens_line or self.is_listed

    @property
    def leads_in(self) -> bool:
        return self.text.endswith(":")

    @property
    def code(self) -> list[str]:
        """Its lines, if it is code."""
        lines = self.text.splitlines()[1:-1] if self.text.startswith(_FENCE) else []
        return [line.strip() for line in lines if line.strip()]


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

    @property
    def unread(self) -> Said:
        """At the end, what the limit on tokens cut short."""
        return Said(self.draft.text[self._done :].strip())

    def peek(self) -> Steps[Said | None]:
        self._peeked = yield from self.next()
        return self._peeked

    def next(self) -> Steps[Said | None]:
        """None at the end."""
        if peeked := self._peeked:
            self._peeked = None
            return peeked
        said = yield from self._read()
        if said and said.marker and not said.leads_in and len(said.text.split()) <= _HEADING_WORDS:
            while not (self.draft.ended or self.draft.text[self._done :].strip()):
                yield from self.draft.more()
            rest = self.draft.text[self._done :]
            if self._indent(self._done + len(rest) - len(rest.lstrip())) > self._indent(said.start):
                return replace(said, text=f"{said.text.rstrip('.')}:")
        return said

    def _read(self) -> Steps[Said | None]:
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
            if said := _said(rest[:end].strip(), self._indent(start)):
                return replace(said, start=start, opens_line=opens_line)

    def _indent(self, at: int) -> int:
        before = self.draft.text[:at].rpartition("\n")[2]
        return 0 if before.strip() else len(before)


def _first_end(text: str) -> int | None:
    """Where the first sentence ends. No text that is still to come changes that."""
    start = len(text) - len(text.lstrip())
    if text.startswith(_FENCE, start):
        return closed.end() if (closed := _CODE_END.search(text, start)) else None
    for stop in _STOP.finditer(text, start):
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


def _said(written: str, indent: int) -> Said | None:
    """None for a rule, a pleasantry or the like."""
    if written.startswith(_FENCE):
        lines = written.removesuffix(_FENCE).partition("\n")[2]
        code = Said(f"{_FENCE}\n{dedent(lines).strip()}\n{_FENCE}")
        return code if code.code else None
    marks = " ".join(_CITATION_MARK.findall(written))
    marker = found[0].strip() if (found := _MARKER.match(written)) else ""
    written = _CITATION_MARK.sub("", written.removeprefix(marker)).strip()
    text = " ".join(without_markup(written).split())
    if not marker and _HEADING.match(written):
        text = f"{text.strip('#: ')}:"
    if found := _ATTRIBUTION.match(text):
        text = text[found.end() :][:1].upper() + text[found.end() + 1 :]
    if not re.search(r"[^\W_]", text) or _CHATTER.match(text):
        return None
    if marker:
        marker = f"{'  ' * bool(indent)}{marker if marker[0].isdigit() else '-'} "
    label = f"{found[1]}:" if (found := _LABEL.match(written)) else ""
    hinted = [int(number) - 1 for number in re.findall(r"\d+", marks)]
    return Said(text, marker=marker, hinted=hinted, label=label if text.startswith(label) else "")
