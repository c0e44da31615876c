"""Chooses the source's own sentences for an answer, by marginalising over spans.

A span s grows from one unit a of a passage z, its anchor. It crosses each joint with a chance that
depends on the joint and on the kind of question. So the chance that the asker needs a unit u is

    p(u|x) = sum_z p(z|x) sum_a p(a | x, z) sum over the s that hold u of p(s|a)

and the last sum is the product of the chances between a and u. The likeliest units are shown.
"""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import Final

from rag_opensearch.generation.forms import LONG, Kind
from rag_opensearch.generation.outline import COLONS, Unit, pages
from rag_opensearch.models.protocols import Reranker
from rag_opensearch.retrieval.ranking import QUOTED, bm25, log_softmax, logits
from rag_opensearch.text import is_negated, keywords, numbers
from rag_opensearch.types import HEADING_SEPARATOR, Citation, Hit, Retrieved


@dataclass(frozen=True)
class _Reach:
    """How far the answer to one kind of question goes. Tuned on three sets' train questions."""

    words: int
    least: float
    """A unit is shown if it has this share of the likeliest one's chance."""
    apart: float
    """The share that it needs if it is not next to one that is shown."""
    sentence: float
    """This and the next three are the chances of going on over such a joint."""
    item: float
    paragraph: float
    subheading: float
    back: float
    """Going back is this much less likely, except in a list that is wanted whole."""


_REACH: Final[dict[Kind, _Reach]] = {
    "fact": _Reach(40, 0.15, 0.5, 0.5, 0.3, 0.2, 0.0, 0.6),
    "yes-no": _Reach(79, 0.25, 0.5, 0.8, 0.7, 0.6, 0.1, 0.7),
    "keywords": _Reach(80, 0.25, 0.6, 0.7, 0.7, 0.5, 0.2, 0.8),
    "explanation": _Reach(120, 0.25, 0.5, 0.7, 1.0, 0.6, 0.3, 0.8),
    "steps": _Reach(185, 0.35, 0.5, 0.7, 1.0, 0.7, 0.6, 0.9),
    "list": _Reach(185, 0.25, 0.5, 0.9, 1.0, 0.7, 0.8, 0.8),
    "comparison": _Reach(170, 0.15, 0.15, 0.6, 0.8, 0.4, 0.5, 0.7),
}
_MIN_PRIOR: Final = 0.05
_TEMPERATURE: Final = 2.0
# In logits. A passage's first sentence tends to say what the others go on from.
_OPENING: Final = 0.5
# Where a list is too long, the items under its items go first.
_DETAIL: Final = 0.7
_MAX_ANCHORS: Final = 40
_SORTS: Final = frozenset(keywords("types kinds sorts options different available offered get"))
_WARNS: Final = re.compile(r"\W*(?:warning|caution|danger|important)\b", re.IGNORECASE)
_REFERS_BACK: Final = re.compile(
    r"(?:It|Its|He|His|She|Her|They|Their|This|These|That|Such|However|But|Otherwise|Then|If so)\b"
)
_MIN_WORDS: Final = 8
_REPLIES: Final = re.compile(r"(?:A(?:nswer)?: )?(?:Yes|No)\b")
_QUALIFIES: Final = re.compile(r"(?:However|But|Unless|Except|Otherwise|Only)\b")


class Spans:
    """The units of a question's passages and of those around them."""

    def __init__(self, found: Retrieved, kind: Kind) -> None:
        self._question, self._kind, self._reach = found.question, kind, _REACH[kind]
        self._pages = pages([*found.nearby, *found.hits])
        self._places = {unit: (page, at) for page in self._pages for at, unit in enumerate(page)}
        self._passages = [
            (units, math.exp(log_prior))
            for hit, log_prior in zip(found.hits, found.log_prior, strict=True)
            if (units := [u for u in self.within(hit) if u.role not in ("heading", "header")])
        ]
        self._passages.sort(key=lambda passage: -passage[1])

    def within(self, text: Hit | Citation) -> list[Unit]:
        return [unit for unit in self._places if unit.is_in(text)]

    def anchors(self, reranker: Reranker | None) -> dict[Unit, float]:
        """p(z|x) p(a | x, z) in the likeliest passages, by the reranker's score for each unit."""
        anchors: dict[Unit, float] = defaultdict(float)
        for units, prior in self._passages[:QUOTED]:
            if prior < _MIN_PRIOR * self._passages[0][1] and self._kind != "comparison":
                break
            if reranker is not None and 1 < len(units) <= _MAX_ANCHORS:
                pairs = [(unit.context, unit.text) for unit in units]
                scores = logits(reranker, self._question, pairs)
            else:
                texts = [keywords(unit.text) + keywords(unit.context) for unit in units]
                scores = bm25(keywords(self._question), texts)
            scores[0] += _OPENING * _TEMPERATURE
            for unit, log_chance in zip(units, log_softmax(scores, _TEMPERATURE), strict=True):
                anchors[self._parent(unit) or unit] += prior * math.exp(log_chance)
        return anchors

    def matching(self) -> list[Unit]:
        """The rows, or the like sentences, that the question picks out of several."""
        units = [unit for units, _ in self._passages for unit in units]
        if is_negated(self._question) or not units:
            return []
        asked, figures = _terms(self._question), numbers(self._question)
        rows = [unit for unit in self._places if unit.role == "row"]
        has = {unit: frozenset(asked & _terms(unit.text)) for unit in (*units, *rows)}
        best = max(units, key=lambda unit: len(has[unit]))
        if best.role == "row":
            like = [unit for unit in rows if _is_alike(unit, best)]
        elif self._kind in ("fact", "list") and figures & has[best]:
            like = [unit for unit in units if numbers(unit.text) and _is_alike(unit, best)]
        else:
            return []
        # A comparison names a row for each side, and neither has all that the other has.
        shared = {has[unit] for unit in like}
        kept = [unit for unit in like if not any(has[unit] < other for other in shared)]
        if self._kind == "comparison" and len(kept) < 2:  # As "K7" is within "K7 Plus".
            kept = [unit for unit in like if asked.issuperset(keywords(_first_cell(unit.text)))]
            return kept if len(kept) > 1 else []
        is_picked = len(kept) < len(like) or (len(kept) > 1 and figures)
        return kept if is_picked and any(unit in self._passages[0][0] for unit in like) else []

    def choose(self, anchors: Mapping[Unit, float]) -> dict[Unit, float]:
        """The likeliest units that fit, each with p(u|x)."""
        chance: dict[Unit, float] = defaultdict(float)
        for anchor, weight in anchors.items():
            for unit, kept in self._spread(*self._places[anchor]):
                chance[unit] += weight * kept
        # A lead-in is shown with what it leads to.
        ranked = sorted((unit for unit in chance if not unit.leads_in), key=lambda u: -chance[u])
        chosen: dict[Unit, float] = {}
        shown: set[Unit] = set()
        for unit in ranked:
            page, at = self._places[unit]
            support, share = _with_support(page, at), chance[unit] / chance[ranked[0]]
            if share < self._reach.least:
                break
            if share < self._reach.apart and shown.isdisjoint(page[max(at - 2, 0) : at + 2]):
                continue
            if shown and not self._fit(shown | support):
                break
            chosen[unit], shown = chance[unit], shown | support
        # One sentence between two that are shown reads better than a mark in its place.
        for unit in ranked:
            page, at = self._places[unit]
            is_between = 0 < at < len(page) - 1 and {page[at - 1], page[at + 1]} <= shown
            if is_between and unit.role != "row" and self._fit(shown | {unit}):
                chosen[unit], shown = chance[unit], shown | {unit}
        return chosen

    def on_topic(self, chosen: Mapping[Unit, float], quoted: Container[Unit]) -> dict[Unit, float]:
        """The quoted units and those with half of the question's words, each with its thread."""

        def thread(unit: Unit) -> Unit:
            page, at = self._places[unit]
            while at and _REFERS_BACK.match(page[at].text):
                at -= 1
            return page[at]

        asked = set(keywords(self._question))
        shared = {unit: len(asked.intersection(keywords(unit.text))) for unit in chosen}
        kept = {thread(u) for u in chosen if u in quoted or 2 * shared[u] >= len(asked)}
        return {unit: chance for unit, chance in chosen.items() if thread(unit) in kept}

    def runs(self, chosen: Mapping[Unit, float]) -> list[list[Unit]]:
        """The units and their support, in runs that follow each other. The likeliest leads."""
        shown = set[Unit]().union(*(_with_support(*self._places[unit]) for unit in chosen))
        parts: list[list[list[Unit]]] = []
        for page in self._pages:
            shown |= {
                unit
                for last, unit, following in zip(page, page[1:], page[2:], strict=False)
                if unit.leads_in and last in shown and following in shown
            }
            runs = [[*run] for is_shown, run in groupby(page, shown.__contains__) if is_shown]
            # Steps, and the runs of one section, keep the document's order.
            sections = [[*part] for _, part in groupby(runs, lambda run: run[0].headings)]
            parts += [runs] if runs and self._kind in ("steps", "list") else sections
        parts.sort(key=lambda part: -max(chosen.get(unit, 0.0) for run in part for unit in run))
        return [run for part in parts for run in part]

    def following(self, unit: Unit) -> list[Unit]:
        """The next sentence of its paragraph, if there is one."""
        page, at = self._places[unit]
        return [each for each in page[at + 1 : at + 2] if each.joint == "sentence"]

    def goes_on(self, unit: Unit) -> bool:
        """Whether it is followed by more of its list or table."""
        page, at = self._places[unit]
        following = [each.role for each in page[at + 1 : at + 2]]
        return unit.role in ("item", "row") and following == [unit.role]

    def first_of(self, picked: list[Unit]) -> tuple[list[Unit], bool]:
        """As many of the matches as make a list, and whether there may be more."""
        sizes = accumulate(unit.size for unit in picked)
        kept = picked[: max(bisect([*sizes], _REACH["list"].words), 1)]
        # If even the last passage has one, so may those that search left out.
        is_cut = len(self._passages) > QUOTED and not set(self._passages[-1][0]).isdisjoint(picked)
        return kept, is_cut or len(kept) < len(picked)

    def _fit(self, units: set[Unit]) -> bool:
        return sum(unit.size for unit in units) <= self._reach.words

    def _parent(self, unit: Unit) -> Unit | None:
        """Asked for the types of leave, search finds one type. All are under the heading above."""
        asked, (page, at) = set(keywords(self._question)), self._places[unit]
        if self._kind != "list" or len(unit.headings) < 2:
            return None
        # The question may be no more than that heading.
        topic, outer = asked - _SORTS, unit.headings[:-1]
        if topic and topic == set(keywords(outer[-1])):
            return next((each for each in page[:at] if each.headings == outer), None)
        above, own = (asked.intersection(keywords(each)) for each in unit.headings[-2:])
        found = (each for units, _ in self._passages for each in units[:1] if each in page[:at])
        opening = next((each for each in found if each.headings == unit.headings[:-1]), None)
        return opening if len(above) > len(own) and len(unit.headings) > 2 else None

    def _spread(self, page: Sequence[Unit], at: int) -> Iterator[tuple[Unit, float]]:
        """Each unit with the chance that a span from `page[at]` reaches it."""
        anchor, reach = page[at], self._reach
        depth, kept, has_list = len(anchor.headings), 1.0, False
        yield anchor, kept
        for last, unit in pairwise(page[at:]):
            has_list |= last.role == "item" and last.headings == anchor.headings
            if unit.joint != "heading":
                kept *= self._crossing(last, unit)
            elif not has_list and _is_under(unit, anchor):
                # Where a section has no list of its own, its subsections are the items.
                kept = reach.subheading ** (len(unit.headings) - depth)
            else:
                break
            yield unit, kept * (_DETAIL if unit.indent > anchor.indent else 1)
        kept = 1.0
        for unit, last in pairwise(page[at::-1]):
            if unit.joint == "heading" or (unit.joint == "paragraph" and self._kind == "yes-no"):
                break
            kept *= self._crossing(last, unit)
            kept *= 1 if unit.role == "item" and reach.item == 1 else reach.back
            yield last, kept

    def _crossing(self, last: Unit, unit: Unit) -> float:
        reach = self._reach
        if unit.joint == "row":  # A question that picks no rows may want them all.
            return float(self._kind in LONG)
        if unit.joint == "none" or last.leads_in:
            return 1.0
        opens_list = unit.leads_in or (unit.role == "item" and last.role == "text")
        if opens_list and self._kind in ("fact", "yes-no"):  # A procedure decides nothing.
            return 0.0
        if unit.headings != last.headings or unit.joint == "paragraph":
            return reach.paragraph
        if unit.joint == "sentence":
            return max(reach.sentence, reach.item if unit.role == "item" else 0)
        return reach.item


def _with_support(page: Sequence[Unit], at: int) -> set[Unit]:
    """The unit, with what it would mislead without."""
    own = _whole(page, at)
    found, item = set(own), page[own[0]]
    if own[0] and item.joint == "sentence" and _REFERS_BACK.match(item.text):
        found.update(_whole(page, own[0] - 1))
    if item.role == "item" and item.joint == "sentence":  # Its number or bullet comes with it.
        opens = (n for n in range(own[0], -1, -1) if page[n].joint not in ("none", "sentence"))
        found.update(_whole(page, next(opens, 0)))
    following = own[-1] + 1
    if any(u.joint == "sentence" and _QUALIFIES.match(u.text) for u in page[following:][:1]):
        found.update(_whole(page, following))
    # "No." needs its question, and no step is shown without the warning under its list.
    if own[0] and (asking := page[own[0] - 1]).role == "heading" and asking.text.endswith("?"):
        found.update([own[0] - 1] if item.size < _MIN_WORDS or _REPLIES.match(item.text) else [])
    after = next((n for n in range(at, len(page)) if page[n].role != "item"), at)
    if after > at and page[after].joint != "heading" and _WARNS.match(page[after].text):
        found.update(_whole(page, after))
    # A row needs its header and caption, and "Never use these" changes what each item says.
    for below in range(own[0], 0, -1):
        if page[below].role == "text" or page[below].joint == "heading":
            break
        above = page[below - 1]
        is_outer = above.role != "item" or above.indent < item.indent
        is_caption = above.text in (item.place.columns or "").split(HEADING_SEPARATOR)
        is_parent = is_outer and above.role == "item" and above.joint != "sentence"
        introduces = is_parent or (is_outer and above.text.endswith(COLONS))
        introduces |= above.role == "heading" and item.role == "item"
        if above.role == "header" or is_caption or introduces:
            found.update(_whole(page, below - 1))
            item = above if is_parent else item
    return {page[each] for each in found}


def _whole(page: Sequence[Unit], at: int) -> range:
    """All the parts of a sentence or a row."""
    first = last = at
    while first and page[first].joint == "none":
        first -= 1
    while last + 1 < len(page) and page[last + 1].joint == "none":
        last += 1
    return range(first, last + 1)


def _is_under(unit: Unit, other: Unit) -> bool:
    """Whether it is in a subsection of the other's section."""
    depth = len(other.headings)
    return depth > 0 and unit.headings[:depth] == other.headings != unit.headings


def _first_cell(row: str) -> str:
    return re.split(r"[|;\t]", row.strip("| "))[0].rpartition(": ")[2]


def _terms(text: str) -> set[str]:
    """Pairs too, or "task 1 takes 2 days" would match "1 day"."""
    found = keywords(text)
    return {*found, *map(" ".join, pairwise(found))}


def _is_alike(one: Unit, other: Unit) -> bool:
    if one.role == "row" and one.passage.document == other.passage.document:
        return one.place.columns == other.place.columns and one.headings == other.headings
    ours, theirs = ({w for w in keywords(unit.text) if w.isalpha()} for unit in (one, other))
    return 3 * len(ours & theirs) >= max(len(ours), len(theirs))
