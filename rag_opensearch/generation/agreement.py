"""Rules for what an inference model overlooks when a sentence is nearly its source.

It passes a changed digit, a neighbour's number, "must" for "may", and a rule without its condition.
The rules read English.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from rag_opensearch.generation.checking import is_stated_by
from rag_opensearch.generation.evidence import Line, completed, terms
from rag_opensearch.text import is_negated, sentence_spans
from rag_opensearch.values import Value, is_like, is_within, settled, values_in

# The quotes must have this share of the statement's terms, and of each longer clause's.
_SHARED: Final = 0.6
_SHARED_BY_CLAUSE: Final = 0.3
_ENGLISH: Final = re.compile(
    r"\b(?:the|you|your|is|are|of|to|and|for|can|must|with|be|how|what|my|does)\b", re.IGNORECASE
)
_PERIODS: Final = ("second", "minute", "hour", "day", "week", "month", "year")
_CLAUSE_END: Final = re.compile(
    r"[,;:]\s|(?<!\d)\s[-\u2013\u2014]\s|[()]|[.!?]\s"
    r"|\s(?=(?:and|but|or|while|whereas|because|since|so|which|although)\s)"
)
_IN_LIST: Final = re.compile(r"\s*(?:[-*+•]|\d{1,2}[.)])\s|\W*$")
_NAME: Final = re.compile(r"(?<=[^.!?:\s]\s)\W?[A-Z][\w&]+")
# A command, an address or a channel is right only letter for letter.
_LITERAL: Final = re.compile(
    r"(?<=`)[^`\s][^`]*+(?<!\s)(?=`)|(?<![\w.-])[\w.-]*+[@#][a-z][\w.-]*\w"
)
_DENYING: Final = re.compile(
    r"\b(?:no|not|never|none|nobody|nothing|cannot|without|neither|nor|except|unless|only"
    r"|instead|other than|rather|banned|free|optional"
    r"|(?:exclud|prohibit|forbid|avoid|prevent|lack|fail|refus|den[yi]|stop)\w*"
    r"|(?:un|non-?|dis|in|im)\w+(?:[ai]ble|ed|ary|id|ent|ect|ly))\b|n['\u2019]t\b",
    re.IGNORECASE,
)
_EXCLUDING: Final = re.compile(r"\b(?:exclu[ds]|prohibit|forbid|banned|ineligible)", re.IGNORECASE)
_DENIED: Final = re.compile(
    r"(?:\b(?:not|never|cannot|no)|n['\u2019]t) (?!only\b|just\b)((?:\w+ ?){1,3})", re.IGNORECASE
)
_MUST: Final = re.compile(
    r"\b(?:must|ha(?:ve|s) to|needs? to|requir\w+|mandatory|obliged|shall|necessary)\b", re.I
)
_NEED_NOT: Final = re.compile(
    r"\b(?:may|might|can|could|optional\w*|(?:encourag|recommend|suggest)\w+)\b(?! ?not|['\u2019]t)"
    r"(?! only)((?: \w+){0,3})",
    re.IGNORECASE,
)
_WILL: Final = re.compile(r"\b(?:will|always|guaranteed)\b((?: \w+){0,2})", re.IGNORECASE)
_MAYBE: Final = re.compile(r"\b(?:may|might|sometimes|usually)\b((?: \w+){0,2})", re.IGNORECASE)
_LIMITS: Final = (
    (
        re.compile(r"(?:up to|at most|maximum(?: of)?|no more than|limited to) \W?$", re.I),
        re.compile(r"\b(?:up to|most|max|more than|limit|cap|exceed|within|under|less|as m)", re.I),
    ),
    (
        re.compile(r"(?:at least|minimum(?: of)?|no (?:less|fewer) than) \W?$", re.I),
        re.compile(r"\b(?:least|minim|than|or more|over|after|once|must|need|requir)|\d\+", re.I),
    ),
)
_ONLY_UP_TO: Final = re.compile(r"\b(can|may) only(?=(?: \w+){1,4} up to\b)")
_EXAMPLE: Final = re.compile(r"(?:for )?(?:example|instance)\b", re.IGNORECASE)
_SUPPOSING: Final = re.compile(r"\b(?:examples?|instance|e\.g|such as|suppose|if)\b", re.IGNORECASE)
_GRANTING: Final = re.compile(
    r"\b(?:may|can|allowed|permitted|eligible|entitled|qualif(?:y|ies))\b(?! ?not|['\u2019]t)", re.I
)
_CLAUSE: Final = r"((?:[^,;.:()]|[,.](?=\d))*)"
_CONDITION: Final = re.compile(
    r"(?<!even )(?<!see )(?<!check )(?<!ask )(?<!know )(?<!determine )(?<!as )"
    r"\b(?:if|unless|provided that|(?:as|so) long as|subject to|except|only (?:when|after|with)"
    r"|in the event(?! of)|after(?= \w+ (?:day|week|month|year)s?\b))\b"
    r"(?! (?:you(?:['\u2019]d| would)? (?:like|want|wish|prefer|need|choose)|needed|necessary"
    rf"|possible|applicable|any|so|desired)\b){_CLAUSE}",
    re.IGNORECASE,
)
# These narrow a permission. Elsewhere they mostly tell a story.
_RESTRICTION: Final = re.compile(
    r"\b(?=(?:who|when|once|after|only|(?:over|more than|at least) (?:\W?\d|\w+ (?:hour|day|week"
    rf"|month|year)s?))\b){_CLAUSE}",
    re.IGNORECASE,
)
_QUALIFICATION: Final = re.compile(
    r"\b(?:with|needs?|requires?)(?: [\w'\u2019]+){0,3} (approval|permission|consent)\b"
    r"|\b(full[- ]time|part[- ]time|permanent|temporary)(?= \w+ (?:may|can|are)\b)",
    re.IGNORECASE,
)
# A next sentence that takes back a part of the rule.
_PREREQUISITE: Final = re.compile(
    r"\b(?:(?:required|needed|approved) (?:first|beforehand)|(?:must|need to|have to) first)\b"
    r"|\b(?:needs?|must|requir\w+)\b.{0,80}\b(?:first|beforehand|approval|permission)\b"
    r"|^(?:but|however)\b.*\b(?:only|must|requir\w+)\b|^to (?:qualify|be eligible|do so)\b"
    r"|^(?:this|that|it|doing so) (?:requires|needs|is only|is subject to)\b",
    re.IGNORECASE,
)
_APPLIES_ONLY: Final = re.compile(r"(?:this|that|it) (?:applies only|only applies)\b", re.I)
_CONDITIONAL: Final = re.compile(
    r"\b(?:if|unless|provided|long as|subject to|except|only|when|once|after|who|depend\w+)\b|:$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Statement:
    text: str
    question: str
    before: str
    """The answer so far."""
    lines: Sequence[Line] = ()
    """All that it was written from."""

    @cached_property
    def terms(self) -> set[str]:
        return terms(self.text)

    @cached_property
    def lead_in(self) -> str:
        """The line that introduces the list which the answer is in."""
        for line in reversed(self.before.splitlines()):
            if line.rstrip().endswith(":"):
                return line[sentence_spans(line)[-1][0] :].strip()
            if not _IN_LIST.match(line):
                break
        return ""

    @cached_property
    def clauses(self) -> list[str]:
        return _CLAUSE_END.split(self.text)


def objection(said: Statement, window: Sequence[Line], read: Sequence[Line]) -> str | None:
    """Why the window cannot support the statement. `read` is the window with what it needs."""
    quoted = "\n".join(f"{line.unit.context}\n{line.text}" for line in read)
    held = terms(quoted)
    drawn_on = [line for line in window if line is window[0] or len(line.terms & said.terms) > 2]
    if _adds_words(said, held):
        return "words"
    if _changes_a_value(said, quoted, read):
        return "value"
    if any(_takes_an_example(said, line) for line in window):
        return "example"
    if _changes_a_name(said, read):
        return "name"
    if any(_is_another_case(said, line) for line in window) or _loses_its_case(said, window[0]):
        return "case"
    if _flips(said, read) or any(_changes_lists(said, line) for line in window):
        return "negation"
    if _joins_otherwise(said.text, quoted):
        return "condition"
    if _hardens(said.text, quoted):
        return "modal"
    if any(_drops_a_limit(said, line) for line in window):
        return "limit"
    if any(_drops_a_condition(said, line) for line in drawn_on):
        return "condition"
    return None


def at_the_limits(text: str, quoted: str) -> str:
    """With the quote's "three" of "up to three days" for two, which the checker takes for false."""
    found, text = _values(quoted), _ONLY_UP_TO.sub(r"\1", text)
    for value in reversed(_values(text)):
        limits = [each for each in found if each.kind == "number" and _takes_in(value, each)]
        if limits and not any(is_stated_by(value, each) for each in found):
            text = text[: value.start] + limits[0].text + text[value.end :]
    return text


def _adds_words(said: Statement, held: set[str]) -> bool:
    """A model that invents mostly adds a clause to a true one, and the checker lets that by."""
    held = held | terms(said.question)
    if len(said.terms) > 2 and not _ENGLISH.search(f"{said.text} {said.question}"):
        return not said.terms <= held  # No other rule would see an opposite.
    clauses = [each for each in map(terms, said.clauses) if len(each) > 2]
    return len(said.terms - held) > max((1 - _SHARED) * len(said.terms), 1) or any(
        len(each & held) < _SHARED_BY_CLAUSE * len(each) for each in clauses
    )


def _changes_a_value(said: Statement, quoted: str, read: Sequence[Line]) -> bool:
    found, asked = _values(quoted), _values(said.question)
    for value in _values(said.text):
        if not any(is_stated_by(value, each) for each in found):
            # The asker's own two days are within "up to three".
            is_theirs = any(is_stated_by(value, each) for each in asked)
            if not (is_theirs and any(_takes_in(value, each) for each in found)):
                return True
    return any(
        _is_a_neighbours(value, clause, said, read)
        for clause in said.clauses
        for value in _values(clause)
    )


def _is_a_neighbours(value: Value, clause: str, said: Statement, read: Sequence[Line]) -> bool:
    """Whether the source's clause that is most like the statement's has another such value."""
    about = terms(clause) - terms(value.text)
    own, other = [], []
    for line in _around(read):
        if about.isdisjoint(line.terms):
            continue
        for part in _CLAUSE_END.split(line.text):
            found = _values(part)
            score = len(about & terms(part)) + len(about & (line.terms | line.topic))
            if any(is_stated_by(value, each) or _takes_in(value, each) for each in found):
                own.append(score)
            elif any(_measure_alike(value, each) for each in found):
                other.append(score)
    return bool(own and other) and max(other) > max(own)


def _measure_alike(value: Value, other: Value) -> bool:
    are_periods = value.unit in _PERIODS and other.unit in _PERIODS
    return are_periods or (is_like(value, other) and value.unit == other.unit)


def _is_another_case(said: Statement, line: Line) -> bool:
    """Whether the answer is speaking of one section's case, and the line is from another's."""
    own, asked = _case(line), terms(said.question)
    spoken = [said.before[start:end] for start, end in sentence_spans(said.before)]
    turns = [said.terms, *map(terms, reversed(spoken)), asked]
    above = {frozenset(terms(name)) for each in said.lines for name in _names_of(each)[:-1]}
    if own in above:  # What opens a page holds for all of its cases.
        return False
    for case in {_case(each) for each in said.lines} - {own} - above:
        ours, theirs = own - case, case - own
        if not (ours and theirs):
            continue
        # Such as "Basic plan" and "Plus plan", and not "Eligibility" and "How to apply".
        are_cases = (own & case and len(ours) == len(theirs)) or ours | theirs <= asked
        rivals = (each.terms & said.terms for each in said.lines if _case(each) == case)
        if are_cases or any(len(shared) > max(len(said.terms) / 2, 1) for shared in rivals):
            last = next((each for each in turns if ours <= each or theirs <= each), ours)
            if not ours <= last:
                return True
    return False


def _case(line: Line) -> frozenset[str]:
    return frozenset(terms(_names_of(line)[-1]))


def _names_of(line: Line) -> list[str]:
    """Its document's title, and then its headings."""
    return list(dict.fromkeys([line.unit.passage.title, *line.unit.headings]))


def _loses_its_case(said: Statement, line: Line) -> bool:
    """Whether it gives one case's amount as everyone's, where like sentences give others'."""
    told = terms(f"{said.question} {said.before} {said.text}")
    parts = [part for e in (line.last, line, line.next) if e for part in _CLAUSE_END.split(e.text)]
    for value in (each for each in _values(said.text) if each.is_amount):
        own = next((e for e in parts if any(is_stated_by(value, v) for v in _values(e))), "")
        for rival in parts:
            amounts = [v for v in _values(rival) if v.unit == value.unit and v.is_amount]
            if own and amounts and rival != own and len(terms(own) & terms(rival)) > 2:
                opening = terms(" ".join(own.split()[:2])) - terms(rival) - terms(value.text)
                if opening and opening.isdisjoint(told):
                    return True
    return False


def _takes_an_example(said: Statement, line: Line) -> bool:
    """Whether a worked example's amounts are given as the asker's own, or as the rule."""
    if not any(each and _EXAMPLE.match(each.text) for each in (line, line.lead_in)):
        return False
    if _SUPPOSING.search(f"{said.before} {said.text}"):
        return False
    asked, shown = _values(said.question), _values(line.text)
    return any(
        any(is_stated_by(value, each) for each in shown)
        and not any(is_stated_by(value, each) for each in asked)
        for value in _values(said.text)
        if value.is_amount
    )


def _changes_a_name(said: Statement, read: Sequence[Line]) -> bool:
    """A name may stand elsewhere in the passage, unless the quote has another in its place."""
    names, passages = _names(said.text), {line.unit.passage.text for line in read}
    source = " ".join(" ".join(passages).casefold().split())
    if any(each.casefold() not in source for each in _LITERAL.findall(said.text)):
        return True
    if not names <= terms(source).union(*(line.topic for line in read)):
        return True
    for clause in said.clauses:
        if not (named := names & terms(clause)):
            continue
        about = terms(clause) - named
        nearest = max(
            _around(read),
            key=lambda e: (len(about & e.terms), len(said.terms & (e.terms | e.topic))),
        )
        held = set().union(*(e.terms | e.topic for e in completed([nearest])))
        if not named <= held and _names(nearest.text) - said.terms:
            return True
    return False


def _flips(said: Statement, read: Sequence[Line]) -> bool:
    """Whether a clause denies what the source's likest clause states, or the other way round."""

    def denies(text: str, other: str) -> bool:
        denied = (terms(each) & terms(other) for each in _DENIED.findall(text))
        return any(denied) and not _DENYING.search(other)

    # The "not" of a list's first part holds for the others.
    parts = [
        (part, f"{line.lead_in.text if line.lead_in else ''} {line.text.partition(part)[0]}")
        for line in read
        for part in filter(None, _CLAUSE_END.split(line.text))
    ]
    for clause in filter(terms, said.clauses):
        about = terms(clause)
        likest, opening = max(
            parts, key=lambda e: (len(about & terms(e[0])), is_negated(e[0]) == is_negated(clause))
        )
        if 2 * len(about & terms(likest)) < len(about):
            continue
        if denies(clause, f"{opening} {likest}") or denies(
            likest, said.text.partition(clause)[0] + clause
        ):
            return True
    return False


def _changes_lists(said: Statement, line: Line) -> bool:
    """Whether an item of "Never do this:" is given as one to do, or the other way round."""
    if not (line.lead_in and line.lead_in.text.endswith(":")):
        return False
    ours, theirs = (each.rpartition(", ")[2] for each in (said.lead_in, line.lead_in.text))
    if is_negated(theirs):
        return not _DENYING.search(f"{ours} {said.text}")
    return bool(is_negated(ours) or _EXCLUDING.search(ours)) and not _DENYING.search(
        f"{theirs} {line.text}"
    )


def _joins_otherwise(text: str, quoted: str) -> bool:
    """Whether two conditions that must both hold have become a choice, or the other way round."""
    ours, theirs = (
        set(re.findall(r" (and|or) (?!more|less)", " ".join(_CONDITION.findall(each))))
        for each in (text, quoted)
    )
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def _hardens(text: str, quoted: str) -> bool:
    """Whether what may be, or may be done, has become what will be or must be done."""
    if _MUST.search(text) and not _MUST.search(quoted) and not is_negated(text):
        demanded = terms(" ".join(" ".join(e.split()[:3]) for e in _MUST.split(text)[1:]))
        if any(not e or demanded & terms(e) for e in _NEED_NOT.findall(quoted)):
            return True
    certain = terms(" ".join(_WILL.findall(text))) - terms(" ".join(_WILL.findall(quoted)))
    return bool(certain & terms(" ".join(_MAYBE.findall(quoted))))


def _drops_a_limit(said: Statement, line: Line) -> bool:
    stated, found = _values(said.text), _values(line.text)
    for value in found:
        same = [each for each in stated if is_stated_by(each, value)]
        if not same or sum(is_stated_by(value, each) for each in found) > 1:
            continue
        for limit, kept in _LIMITS:
            if limit.search(line.text[: value.start][-30:]) and not kept.search(said.text):
                return True
        is_range = value.reach and all(e and e != (float("inf"),) for e in value.reach)
        if is_range and same[0].is_amount and len(stated) == 1 and not same[0].reach:
            return True
    return False


def _drops_a_condition(said: Statement, line: Line) -> bool:
    """One that the question or the answer so far has stated is not dropped."""
    told = f"{said.question}\n{said.before}\n{said.text}"
    known, grants = terms(told), bool(_GRANTING.search(said.text))
    for condition in _conditions(said, line, grants):
        if limits := [each for each in _values(condition) if each.is_amount]:
            if not any(
                is_stated_by(value, limit) or _takes_in(value, limit)
                for value in _values(told)
                for limit in limits
            ):
                return True
            continue
        # Its words that the rule itself has too would always seem to be stated.
        own = terms(condition) - terms(line.text.replace(condition, " ")) or terms(condition)
        shared = len(own & known)
        if _CONDITIONAL.search(said.text) and (not own or own & said.terms):
            continue
        if not shared or (grants and 2 * shared < len(own)):
            return True
    return False


def _conditions(said: Statement, line: Line, grants: bool) -> Iterator[str]:
    part = max(line.text.split("; "), key=lambda each: len(terms(each) & said.terms))
    for condition in _CONDITION.findall(part):
        both = condition.split(" and ")
        yield from both if all(len(terms(each)) > 1 for each in both) else [condition]
    following = line.next.text if line.next and line.next.unit.joint == "sentence" else ""
    if _APPLIES_ONLY.match(following):
        yield following
    if grants:
        yield from map("".join, _QUALIFICATION.findall(part))
    if grants and _GRANTING.search(part):
        yield from (_GRANTING.split(each)[0] for each in _RESTRICTION.findall(part))
        if _PREREQUISITE.search(following):
            yield following


def _takes_in(value: Value, limit: Value) -> bool:
    return not value.reach and value.unit == limit.unit and is_within(value, limit)


def _values(text: str) -> list[Value]:
    """More often than not, "one" and "first-in" count nothing."""
    found = [e for e in values_in(text) if e.key != "1" or e.is_amount or e.text[0].isdigit()]
    return settled(found, found)


def _names(text: str) -> set[str]:
    return terms(" ".join(_NAME.findall(text)))


def _around(read: Sequence[Line]) -> list[Line]:
    """These lines, and then the others of their passages."""
    found = dict.fromkeys(read)
    for first in read:
        while first.last:
            first = first.last
        line: Line | None = first
        while line:
            found.setdefault(line)
            line = line.next
    return list(found)
