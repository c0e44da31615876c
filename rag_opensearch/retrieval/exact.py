"""Holds passages to the values that a question names.

A neighbour is a row or sentence with another value of the same sort: the next ticket, the day
before. It reads just like the right one, so no model is left to choose between them.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from itertools import chain, groupby, pairwise
from typing import Final

from rag_opensearch.text import keywords, sentence_spans
from rag_opensearch.types import HEADING_SEPARATOR, DocumentKey, Hit, Retrieved
from rag_opensearch.values import Value, is_like, is_same, is_within, settled, values_in

_MAX_VALUES: Final = 8
_MAX_HITS: Final = 100
_MAX_LEADERS: Final = 3
_ASKER: Final = re.compile(
    r"(?<!War )\b(?:I|[Ii]'?m|i|[Mm]y|[Ww]e|[Oo]ur|(?<!ell )(?<!how )(?<!ive )me)\b(?![-.]\w)"
)
_SUPPOSED: Final = re.compile(r"\b(?:if|(?:some|any)(?:one|body)|(?:[a-z]{4,}) who)\b", re.I)
_CLAUSE: Final = re.compile(
    r"[.?!;]\s|,\s(?!\d{4})|\s(?=(?:if|when|because|since) (?:i|we)\b)", re.I
)
_WH: Final = r"(?:wh(?:o|om|ose|at|ich|en|ere|y)|how)\b"
_AUXILIARY: Final = (
    r"(?:is|are|am|was|were|do|does|did|can|could|may|will|would|should|must|ha[sdv]e?)"
)
_YES_OR_NO: Final = re.compile(rf"(?:^|[.?!;,]\s){_AUXILIARY}(?:n't)?\s(?!\d|you\b)", re.I)
_ASKS: Final = re.compile(rf"\W*(?!when (?:i|we)\b)(?:{_WH}|{_AUXILIARY}\b)", re.IGNORECASE)
_PAST: Final = re.compile(r"\b(?:was|were|did)\b", re.IGNORECASE)
_RULE: Final = re.compile(r"\|?[ :]*-{3,}[-|: ]*")
_COLUMN: Final = re.compile(r"; ([^;:]{1,100}): ")
_BARE: Final = re.compile(r"[\d.]+")
_GROUPED: Final = re.compile(r"\d+(?:,\d{3})+(?:\.\d+)?")
_PARAGRAPH_BREAK: Final = re.compile(r"\n\s*\n")


class Need(IntEnum):
    """How far a question depends on a value. Each includes the ones before."""

    ROW = 1
    """If a list of like rows has it, the other rows are not read."""
    LISTED = 2
    """Nor are they if the list lacks it."""
    UNRIVALLED = 3
    """No neighbour is read, in a list or not."""
    STATED = 4
    """Nor is a passage that has no such value at all."""


class _Says(IntEnum):
    OTHER = 0
    NOTHING = 1
    RANGE = 2
    """A range or a limit that takes the value in."""
    MENTION = 3
    """The value, after another of its sort."""
    IT = 4


@dataclass(frozen=True)
class Wanted:
    """A value, or several of a sort, as in a comparison. A row needs only one of those."""

    values: tuple[Value, ...]
    need: Need


def wanted(question: str) -> list[Wanted]:
    groups: list[Wanted] = []
    for value in values_in(question)[:_MAX_VALUES]:
        if value.kind == "number" and len(value.key) > 2 and value.label:
            # "XAT 4127" is as much an identifier as XAT-4127.
            name = question[: value.start].split()[-1]
            if name.isalpha() and name.isupper() and not value.is_amount:
                value = replace(value, kind="code", key=f"{value.label} {value.key}", label="")
        if not (need := _need(question, value, first=not groups)):
            continue
        like = next((each for each in groups if _are_two(each.values[0], value)), None)
        if like:
            groups[groups.index(like)] = Wanted((*like.values, value), min(like.need, need))
        else:
            groups.append(Wanted((value,), need))
    return groups


def matches(question: str, hits: Sequence[Hit]) -> list[bool | None]:
    """For each hit: True if it has the question's values, False if only neighbours, else None.

    A year or an amount is in too many passages to single one out.
    """
    asked = [each for each in wanted(question) if not each.values[0].is_amount and _names_one(each)]
    if not asked:
        return [None] * len(hits)
    return [each.match for each in _judge(asked, hits)]


def holders_first(question: str, hits: Sequence[Hit]) -> list[Hit]:
    """The same order, but that the first few hits with the question's values lead.

    More would crowd out the rest, as many passages have some "season 2".
    """
    leaders = [n for n, match in enumerate(matches(question, hits[:_MAX_HITS])) if match]
    leaders = leaders[:_MAX_LEADERS]
    return [*(hits[n] for n in leaders), *(hit for n, hit in enumerate(hits) if n not in leaders)]


def rescored(question: str, hits: Sequence[Hit], floor: float) -> list[Hit]:
    """A hit with the question's values scores at least `floor`, and more than any neighbour."""
    pairs = list(zip(matches(question, hits), hits, strict=True))
    least = min((max(hit.score, floor) for match, hit in pairs if match), default=math.inf)
    return [
        hit
        if match is None
        else replace(hit, score=max(hit.score, floor) if match else min(hit.score, least - 1))
        for match, hit in pairs
    ]


def narrowed(found: Retrieved) -> Retrieved | None:
    """Only the rows and sentences that can answer, or None if a value is absent."""
    asked = wanted(found.question)
    if bridge := found.bridge:
        known = values_in(f"{bridge.context}\n{bridge.text}")
        asked = [each for each in asked if _says(each.values, known) < _Says.MENTION]
    if not asked or not found.hits:
        return found
    judged = _judge(asked, found.hits, set(keywords(found.question)))
    parts = [
        (part, log_prior - math.log(len(each.parts)))
        for each, log_prior in zip(judged, found.log_prior, strict=True)
        for part in each.parts
    ]
    named = {value for each in asked if each.need == Need.STATED for value in each.values}
    stated = {value for each in judged for value in each.stated}
    # What ranks below a neighbour, and lacks the value too, is further off still.
    if not parts or named - stated or not (judged[0].parts or stated):
        return None
    total = math.log(math.fsum(math.exp(log - parts[0][1]) for _, log in parts)) + parts[0][1]
    hits, log_priors = [hit for hit, _ in parts], [log - total for _, log in parts]
    # An answer may run on into the passages around these, but not into a neighbour.
    around = _judge(asked, [*hits, *found.nearby])[len(hits) :] if hits == found.hits else []
    nearby = [hit for hit, each in zip(found.nearby, around, strict=False) if each.parts == [hit]]
    found = replace(found, nearby=tuple(nearby))
    return replace(found, question=as_spelt(found.question, hits), hits=hits, log_prior=log_priors)


def as_spelt(question: str, hits: Sequence[Hit]) -> str:
    """The question with each day and figure as the passages write it.

    No model knows 3/17/25 for 17 March, or 1,410.00 for 1410.
    """
    asked = [
        value
        for value in values_in(question)
        if (value.dates and value.dates[0].day) or (value.is_figure and _BARE.fullmatch(value.text))
    ]
    if not asked:
        return question
    headings, passages = _read(hits)
    found = [*chain(*headings), *(v for own in passages for each in own for v in each.values)]
    for value in reversed(asked[:_MAX_VALUES]):
        same = {each.text for each in found if is_same(value, each)}
        if len(same) != 1 or not (_GROUPED.fullmatch(text := same.pop()) or value.dates):
            continue
        # It must still be the same when it is read alone.
        if is_same(value, (values_in(text) or [value])[0]):
            question = question[: value.start] + text + question[value.end :]
    return question


def _need(question: str, value: Value, first: bool) -> Need | None:
    """None for a value that only describes the asker, sets a limit or is itself in question."""
    if value.reach:
        return None
    personal = _ASKER.search(question) or _SUPPOSED.search(question, 0, value.start)
    yes_or_no = _YES_OR_NO.search(question)
    distinct = value.kind == "version" or _is_identifier(value)
    if not personal and not yes_or_no:
        if distinct or (value.dates and value.dates[0].day):
            return Need.STATED
        loose = value.kind == "time" or value.text.isalpha() or value.unit == "$"
        return Need.LISTED if loose else Need.UNRIVALLED
    if value.kind == "number" and (value.is_amount or not value.label):
        return None
    if yes_or_no and not first and not value.dates:
        return None
    if distinct and value.kind == "code":
        return Need.UNRIVALLED if personal else Need.STATED
    if distinct:
        return Need.LISTED if personal else Need.UNRIVALLED
    # "Is the office closed on 24 December?" is answered by the list of the days when it is.
    if yes_or_no and value.dates and not value.dates[0].year and not _PAST.search(question):
        return Need.ROW
    clause = _CLAUSE.split(question[: value.start])[-1]
    return Need.LISTED if _ASKS.match(clause) and not (personal and yes_or_no) else Need.ROW


def _is_identifier(value: Value) -> bool:
    """CO2 and "than15,000" are rather words, which a passage may put otherwise."""
    digits = sum(map(str.isdigit, value.key))
    return value.kind == "code" and digits > 2 and not re.match(r"[a-z]+\d", value.text)


def _are_two(one: Value, other: Value) -> bool:
    if one.kind != other.kind or (one.kind == "version" and other.label not in ("", one.label)):
        return False
    return is_like(one, other)


def _names_one(asked: Wanted) -> bool:
    value = asked.values[0]
    return value.kind != "year" and (value.kind != "number" or bool(value.label))


@dataclass(frozen=True)
class _Sentence:
    start: int
    end: int
    paragraph: int
    values: Sequence[Value]
    words: frozenset[str]
    header: str
    """The line that names its columns, if it is a row under one."""
    columns: Sequence[Value]
    """The values that name one of its columns, as models do in a table of specifications."""

    def says(self, asked: Sequence[Value]) -> "_Says":
        heads = any(is_same(value, each) for value in asked for each in self.columns)
        return _Says.IT if heads else _says(asked, self.values)


@dataclass(frozen=True)
class _Judged:
    parts: list[Hit]
    stated: set[Value]
    """The question's values that the parts have, or take in."""
    match: bool | None


def _judge(
    asked: Sequence[Wanted], hits: Sequence[Hit], words: set[str] | None = None
) -> list[_Judged]:
    headings, passages = _read(hits)
    kept = [[True] * len(sentences) for sentences in passages]
    exact = [True] * len(hits)
    acted = False
    for each in asked:
        says = [[one.says(each.values) for one in sentences] for sentences in passages]
        above = [_heading_says(each.values, heading) for heading in headings]
        listed = _only_lists(says, passages, each.need)
        if each.need == Need.UNRIVALLED and not each.values[0].dates:
            # Prose moves freely between years and figures, so only a list of them is cut.
            says = [
                [max(pair) for pair in zip(only, row, strict=True)]
                if max([heading, *row]) > _Says.NOTHING
                else row
                for only, row, heading in zip(listed, says, above, strict=True)
            ]
        elif each.need < Need.UNRIVALLED:
            says = listed
            above = [max(one, _Says.NOTHING) for one in above]
            if not any(_Says.OTHER in row for row in says):
                continue
        acted = True
        says, above = _without_summaries(says, above, listed)
        if words is not None:
            says = _without_mentions(says, above, passages, words)
        subjects = _documents_about(hits, says, above)
        for at, sentences in enumerate(passages):
            may_be_silent = each.need < Need.STATED or hits[at].document in subjects
            about = _scopes(above[at], says[at], sentences, may_be_silent)
            kept[at] = [old and new for old, new in zip(kept[at], about, strict=True)]
            exact[at] &= _singles_out(each, headings[at], sentences)
    judged = []
    for hit, heading, sentences, keep, has in zip(
        hits, headings, passages, kept, exact, strict=True
    ):
        rows = [one for one, wanted in zip(sentences, keep, strict=True) if wanted]
        stated = {
            value
            for each in asked
            for value in each.values
            if any(
                _says([value], one) > _Says.NOTHING for one in (heading, *(r.values for r in rows))
            )
        }
        has_all = all(stated.intersection(each.values) for each in asked)
        # What is left around a neighbour belongs to that.
        if len(rows) < len(sentences) and not has_all and not (stated and len(asked) > 1):
            rows = []
        parts = list(_runs(hit, sentences, keep)) if rows else []
        match = None if parts and not (has and acted) else bool(parts)
        judged.append(_Judged(parts, stated if parts else set(), match))
    return judged


def _read(hits: Sequence[Hit]) -> tuple[list[list[Value]], list[list[_Sentence]]]:
    """Each hit's headings and sentences, with their dates read as the document writes them."""
    headings = [values_in(hit.context) for hit in hits]
    passages = [_sentences(hit.text, hit.place.column_names) for hit in hits]
    around: dict[DocumentKey, list[Value]] = {}
    for hit, heading, sentences in zip(hits, headings, passages, strict=True):
        around.setdefault(hit.document, []).extend(
            [*heading, *(value for each in sentences for value in each.values)]
        )
    settle = {
        document: dict(zip(values, settled(values, values), strict=True))
        for document, values in around.items()
    }
    return (
        [[settle[hit.document][v] for v in own] for hit, own in zip(hits, headings, strict=True)],
        [
            [replace(one, values=[settle[hit.document][v] for v in one.values]) for one in own]
            for hit, own in zip(hits, passages, strict=True)
        ],
    )


@lru_cache(maxsize=256)
def _sentences(text: str, columns: str) -> list[_Sentence]:
    found: list[_Sentence] = []
    names, header, paragraph, done = columns.split("; "), "", 0, 0
    for start, end in sentence_spans(text):
        said = text[start:end]
        if _PARAGRAPH_BREAK.search(text, done, start):
            header, paragraph = "", paragraph + 1
        if found and _RULE.fullmatch(said):
            names = _cells(text[found[-1].start : found[-1].end])
            header = "; ".join(names)
            found[-1] = replace(found[-1], columns=found[-1].values)
        elif len(cells := _cells(said)) == len(names) > 1:
            said = "; ".join(map(": ".join, zip(names, cells, strict=True)))
        elif len(cells) > 1 and not header and not any(map(str.isdigit, said)):
            names, header = cells, "; ".join(cells)
        words = frozenset(word for word in keywords(said) if word.isalpha())
        heads = values_in("; ".join(_COLUMN.findall(said)))
        found.append(_Sentence(start, end, paragraph, values_in(said), words, header, heads))
        done = end
    return found


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"[|\t]|[,;](?! )", row.strip("| "))]


def _says(asked: Sequence[Value], found: Sequence[Value]) -> _Says:
    def one(value: Value) -> _Says:
        # In "tank 3, level 7", the 7 is no tank.
        labelled = [each for each in found if value.label and each.label == value.label]
        pool = labelled if labelled and value.kind == "number" else found
        like = [each for each in pool if is_same(value, each) or is_like(value, each)]
        if any(is_same(value, each) for each in like):
            first = any(is_same(each, like[0]) for each in asked)
            return _Says.IT if first or value.kind != "code" else _Says.MENTION
        if any(is_within(value, each) for each in like):
            return _Says.RANGE
        # A limit on an amount is the rule for the amounts beyond it too.
        rivals = [each for each in like if not (each.reach and each.kind == "number")]
        return _Says.OTHER if rivals else _Says.NOTHING

    said = {one(value) for value in asked}
    return max(said) if max(said) > _Says.NOTHING else min(said)


def _heading_says(asked: Sequence[Value], found: Sequence[Value]) -> _Says:
    """A heading that names several, or a limit, does not make every row one of the value's."""
    said = _says(asked, found)
    like = [each for each in found if any(is_like(value, each) for value in asked)]
    alone = all(not each.reach and any(is_same(v, each) for v in asked) for each in like)
    return said if alone else min(said, _Says.RANGE)


def _without_summaries(
    says: list[list[_Says]], above: Sequence[_Says], listed: list[list[_Says]]
) -> tuple[list[list[_Says]], list[_Says]]:
    """Over a list of days, "1 to 31 March" does not stand in for a day that the list lacks."""
    rows, headings = [], []
    for row, heading, only in zip(says, above, listed, strict=True):
        is_list = _Says.OTHER in only
        pairs = zip(row, only, strict=True)
        rows.append([own if is_list and said == _Says.RANGE else said for said, own in pairs])
        headings.append(_Says.NOTHING if is_list and heading == _Says.RANGE else heading)
    return rows, headings


def _singles_out(asked: Wanted, heading: Sequence[Value], sentences: Sequence[_Sentence]) -> bool:
    """Whether it has the value itself, and a number as what the question calls it."""
    found = [*heading, *(value for each in sentences for value in each.values)]
    return any(
        is_same(value, each) and (value.kind != "number" or is_like(value, each))
        for value in asked.values
        for each in found
    )


def _only_lists(
    says: list[list[_Says]], passages: Sequence[Sequence[_Sentence]], need: Need
) -> list[list[_Says]]:
    """Take for neighbours only those that are worded like the one before or after them."""
    speaking = [
        (at, number)
        for at, row in enumerate(says)
        for number, said in enumerate(row)
        if said != _Says.NOTHING
    ]
    listed: set[tuple[int, int]] = set()
    for one, other in pairwise(speaking):
        a, b = (passages[at][number].words for at, number in (one, other))
        if 2 * len(a & b) >= max(len(a), len(b)):
            listed |= {one, other}
    if need == Need.ROW and all(says[at][number] == _Says.OTHER for at, number in listed):
        listed = set()
    return [
        [
            said if (at, n) in listed or said > _Says.RANGE else _Says.NOTHING
            for n, said in enumerate(row)
        ]
        for at, row in enumerate(says)
    ]


def _without_mentions(
    says: list[list[_Says]],
    above: Sequence[_Says],
    passages: Sequence[Sequence[_Sentence]],
    words: set[str],
) -> list[list[_Says]]:
    """A row that only refers to the value gives way to its own, unless it fits the question."""
    own = [
        len(words & sentence.words)
        for row, heading, sentences in zip(says, above, passages, strict=True)
        for said, sentence in zip(row, sentences, strict=True)
        if _Says.IT in (said, heading) and heading != _Says.OTHER
    ]
    nearest = max(own, default=-1)
    return [
        [
            _Says.OTHER
            if said == _Says.MENTION and len(words & sentence.words) <= nearest
            else said
            for said, sentence in zip(row, sentences, strict=True)
        ]
        for row, sentences in zip(says, passages, strict=True)
    ]


def _documents_about(
    hits: Sequence[Hit], says: Sequence[Sequence[_Says]], above: Sequence[_Says]
) -> set[DocumentKey]:
    """Those with the value and no neighbour. A manual names its product once, and goes on."""
    said: dict[DocumentKey, set[_Says]] = {}
    for hit, row, heading in zip(hits, says, above, strict=True):
        said.setdefault(hit.document, set()).update(row, [heading])
    return {document for document, each in said.items() if each - {_Says.NOTHING} == {_Says.IT}}


def _scopes(
    above: _Says, says: Sequence[_Says], sentences: Sequence[_Sentence], may_be_silent: bool
) -> list[bool]:
    """Which sentences may be about the value. One that names none goes on from the one before."""
    best = max(says, default=_Says.NOTHING)
    if best <= _Says.NOTHING:
        silent = above == _Says.NOTHING and _Says.OTHER not in says and may_be_silent
        return [silent or above > _Says.NOTHING] * len(says)
    if above == _Says.OTHER:
        return [said > _Says.NOTHING for said in says]
    about: list[bool] = []
    last = next(said for said in says if said != _Says.NOTHING)
    pairs = zip(says, sentences, strict=True)
    for _, group in groupby(pairs, lambda pair: pair[1].paragraph):
        paragraph = [said for said, _ in group]
        # A paragraph's opening belongs to the first value in it.
        last = next((said for said in paragraph if said != _Says.NOTHING), last)
        for said in paragraph:
            last = last if said == _Says.NOTHING else said
            about.append(last > _Says.NOTHING)
    return about


def _runs(hit: Hit, sentences: Sequence[_Sentence], keep: Sequence[bool]) -> Iterator[Hit]:
    if all(keep):
        yield hit
        return
    for wanted, group in groupby(zip(keep, sentences, strict=True), lambda pair: pair[0]):
        run = [sentence for _, sentence in group]
        if wanted:
            part = hit.part(run[0].start, run[-1].end)
            if run[0].header not in (place := part.place).column_names:
                columns = HEADING_SEPARATOR.join(filter(None, [place.columns, run[0].header]))
                part = replace(part, places=(replace(place, columns=columns), *part.places[1:]))
            yield part
