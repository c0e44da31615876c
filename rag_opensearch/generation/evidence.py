"""Picks the few lines of the passages on which a written sentence may rest.

The checker's time grows with its premise, and its judgement gets worse.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Final

from rag_opensearch.generation.outline import Unit, pages
from rag_opensearch.generation.rows import named_rows
from rag_opensearch.retrieval.checkboxes import as_chosen
from rag_opensearch.text import keywords, sentence_spans, without_markup
from rag_opensearch.types import Citation, Hit

_MOST_LINES: Final = 4
# A further line must bring this share of the statement's words, by weight.
_WORTH_ADDING: Final = 0.08
_SMALL_WORDS: Final = frozenset(
    keywords(
        "you your yours they their them he his him she her its our us me this these those will "
        "would could should may might must been being had also then so such into about but if not "
        "no any all some each t ll re ve d don doesn than other more"
    )
)
_REFERS_BACK: Final = re.compile(
    r"(?:\W*\w+,)?\W*(?:it|its|they|their|he|his|she|her|this|these|that|those|such|both)\b", re.I
)
_MARKER: Final = re.compile(r"(?:[-*+•]|\(?\d{1,2}[.)]|\(?[a-z]\))\s+")
_CURRENCIES: Final = {
    **dict.fromkeys(["$", "USD"], "dollars"),
    **dict.fromkeys(["€", "EUR"], "euros"),
    **dict.fromkeys(["£", "GBP"], "pounds"),
}
_SIGN: Final = "|".join(map(re.escape, _CURRENCIES))
_AMOUNT: Final = r"(?<![\d.,])\d++(?:[.,]\d+)*+(?:[kKmM]\b| [mb]illion)?"
_SUM: Final = re.compile(
    rf"({_SIGN}) ?({_AMOUNT})(?: (?:USD|dollars))?|({_AMOUNT}) ?({_SIGN})(?! ?\d)"
)
_SUFFIX: Final = re.compile(r"(?<=\w{4})(?:ation|ion|ment|ly|al|at|i|y)$|(?<=(\w))\1$")


def in_words(text: str) -> str:
    """With "45 euros" for "€45". The checker takes the two for a contradiction."""
    return _SUM.sub(lambda sum: f"{sum[2] or sum[3]} {_CURRENCIES[sum[1] or sum[4]]}", text)


def terms(text: str) -> set[str]:
    """The keywords that say what a text is about, cut so that "approval" meets "approve"."""
    return {_SUFFIX.sub("", word) for word in keywords(text) if word not in _SMALL_WORDS}


@dataclass(eq=False)
class Line:
    """A sentence, an item or a row."""

    unit: Unit
    text: str
    """As the checker should read it."""
    posterior: float
    order: tuple[int, int]
    """Its passage's turn to be tried, and its own place there."""
    lead_in: "Line | None" = None
    last: "Line | None" = None
    next: "Line | None" = None

    @cached_property
    def terms(self) -> set[str]:
        return terms(self.text)

    @cached_property
    def topic(self) -> set[str]:
        """The terms of what it stands under."""
        return terms(self.unit.context) | (self.lead_in.terms if self.lead_in else set())


def lines_of(statement: str, passages: Sequence[tuple[Hit, float]]) -> list[Line]:
    found: list[Line] = []
    for turn, (hit, posterior) in enumerate(passages):
        rows, last = named_rows(statement, hit), None
        shown = as_chosen("", hit.text)
        for at, unit in enumerate(_units(hit)):
            text = rows.get(unit.start, unit.text)
            if shown != hit.text:  # A form: only what is ticked counts.
                text = as_chosen("", f"{text}\n☒").rpartition("\n")[0]
            text = text[marker.end() :] if (marker := _MARKER.match(text)) else text
            if unit.role == "header" or not keywords(text):
                continue
            line = Line(
                unit, in_words(text.strip()), posterior, (turn, at), _lead_in(unit, last), last
            )
            if last:
                last.next = line
            found.append(last := line)
    return found


def windows(statement: str, lines: Sequence[Line]) -> Iterator[list[Line]]:
    """Sets of lines, the likeliest to support the statement first."""
    wanted = terms(statement)
    counts = Counter(term for line in lines for term in line.terms & wanted)
    weights = {
        term: math.log(1 + len(lines) / (counts[term] or len(lines) or 1)) for term in wanted
    }

    def weight(some: set[str]) -> float:
        return math.fsum(weights[term] for term in some & wanted)

    def fit(line: Line) -> float:
        # Of two that have the same words, the shorter says less else.
        return weight(line.terms) + weight(line.topic - line.terms) / 2 - len(line.terms) / 100

    def gain(line: Line, chosen: Sequence[Line]) -> float:
        new = wanted.difference(*(each.terms | each.topic for each in chosen))
        near = any(line in (each.last, each.next) for each in chosen)
        same = any(line.order[0] == each.order[0] for each in chosen)
        return weight(line.terms & new) * (1 + near / 2 + same / 4) + fit(line) / 10

    # A heading or a question states nothing.
    stating = (e for e in lines if e.unit.role != "heading" and not e.text.endswith("?"))
    distinct = {(e.text, frozenset(e.topic)): e for e in reversed(list(stating))}.values()
    ranked = sorted((e for e in distinct if e.terms & wanted), key=lambda e: (-fit(e), e.order))
    for best in ranked[:2]:
        chosen = [best]
        while len(chosen) < _MOST_LINES:
            more = max(ranked, key=lambda line: gain(line, chosen))
            new = more.terms.difference(*(each.terms | each.topic for each in chosen))
            if weight(new) < _WORTH_ADDING * weight(wanted) or more in chosen:
                break
            chosen.append(more)
        yield [best]
        yield chosen
        lacking = wanted.difference(*(each.terms | each.topic for each in chosen))
        beside = [e for e in (best.last, best.next) if e and e not in chosen]
        yield [*chosen, *([e for e in beside if e.terms & lacking] or beside[:1])]


def completed(window: Sequence[Line]) -> list[Line]:
    """In the source's order, with each item's lead-in and the sentence that an "it" refers to."""
    needed = {*window, *(line.lead_in for line in window if line.lead_in)}
    needed |= {e.last for e in window if e.last and _REFERS_BACK.match(e.text)}
    return sorted(needed, key=lambda line: line.order)


def premise(lines: Sequence[Line]) -> tuple[str, str]:
    parts, context = [], lines[0].unit.context
    for line in lines:
        if line.unit.context != context and (context := line.unit.context):
            parts.append(f"{context}:")
        parts.append(line.text + "." * line.text[-1].isalnum())
    return lines[0].unit.context, " ".join(parts)


def quotes(lines: Sequence[Line]) -> list[Citation]:
    """One for each run of lines that follow each other."""
    runs = groupby(enumerate(lines), lambda e: (e[1].order[0], e[1].order[1] - e[0]))
    return [
        run[0].unit.passage.part(run[0].unit.start, run[-1].unit.end).citation(run[0].posterior)
        for run in ([line for _, line in numbered] for _, numbered in runs)
    ]


def _units(hit: Hit) -> Iterator[Unit]:
    """A quotation's sentences come apart too, as it may run on for a page."""
    for unit in (unit for page in pages([hit]) for unit in page):
        source = hit.text[unit.start : unit.end]
        if unit.role != "text" or '"' not in source:
            yield unit
            continue
        for at, (start, end) in enumerate(sentence_spans(source.replace('"', " "))):
            start, end = start - source.endswith('"', 0, start), end + source.startswith('"', end)
            text = " ".join(without_markup(source[start:end]).split())
            joint = "sentence" if at else unit.joint
            yield replace(
                unit, start=unit.start + start, end=unit.start + end, text=text, joint=joint
            )


def _lead_in(unit: Unit, last: Line | None) -> Line | None:
    if not last or unit.role not in ("item", "row", "code"):
        return None
    if unit.joint in ("none", "sentence"):
        return last.lead_in
    above: Line | None = last
    while above and above.unit.role == unit.role and above.unit.indent >= unit.indent:
        above = above.lead_in
    return above if above and (above.text.endswith(":") or above.unit.role == "item") else None
