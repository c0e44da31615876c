"""Answers a nested question from the inside out, as a chain of plain ones.

"Who founded the company that makes Heron gauges?" becomes "What is the company that makes Heron
gauges?", and then "Who founded Tidewrack?". It is self-ask (Press et al. 2023), with grammar in the
place of a large model. Each step is searched for, read and checked like any other question.
"""

import re
from dataclasses import replace
from typing import Final

from rag_opensearch.text import contains
from rag_opensearch.types import Answer

_MAX_CHARACTERS: Final = 300
_CAPITALISED: Final = (
    r"(?!(?:How|What|When|Where|Which|Why)\b)"
    r"(?:(?:[A-Z]|Mrs?|St|Dr)\.|[A-ZÀ-Þ][\w-]++(?:['\u2019](?!s\b)\w*+)?)"
)
_NAME: Final = (
    rf"(?:\d++(?:st|nd|rd|th)? )?{_CAPITALISED}"
    rf"(?:(?: (?:of|the|de|van|von)){{0,2}} (?:{_CAPITALISED}|\d++\b)){{0,9}}+"
)
_HEAD: Final = r"[Tt]he (?:[a-z]++ ){1,2}"
_RELATIVE: Final = r"(?:where|that|(?:[a-z]{2,5} )?(?:which|whom))"
_LOOSE_END: Final = r"(?: (?:in|of|to|for|from|on|at)\b(?! (?:the )?[A-Z\d]))?"
_VERB: Final = (
    rf"(?: (?:is|was|are|were|got|has|had)(?: an?| his| her| its)?)? [a-z]\w++{_LOOSE_END}"
)
# These pick out a thing without naming it, so one passage seldom has the whole answer.
_CLAUSE: Final = re.compile(
    rf"(?=\b({_HEAD}(?:{_RELATIVE} (?:the )?{_NAME}{_VERB}"
    rf"|(?:where|in which) (?:[^\s,?]++ ){{1,8}}?(?:is|was|are|were) [a-z]++{_LOOSE_END}"
    rf"|(?:{_RELATIVE}|who|whose|known as) (?:[a-z][\w-]*+ ){{1,8}}{_NAME}"
    rf"|containing {_NAME})))"
)
# Most questions that have one of these are plain, so they count only after a refusal.
_PHRASE: Final = re.compile(
    rf"(?=\b((?:the (?:[a-z]++ )?|birth ?)[a-z]++ of (?:the )?{_NAME}"
    rf"|the [a-z]++ {_NAME} (?:is |was )?[a-z]++ (?:in|of|to|for|from|on|at)\b(?! (?:the )?[A-Z\d])"
    rf"|(?<= )(?:the )?{_NAME}['\u2019]s (?:alma mater|[a-z]++(?: of [a-z]++)?)))"
)
_OPENING: Final = re.compile(
    r"(?:(?:.*(?: and|[.?]) )?(?:who|what|which)(?: \w+){0,3}? ?(?:is|was|are|were|['\u2019]s) )?"
    r"(?:the name of )?",
    re.IGNORECASE,
)


def is_nested(question: str) -> bool:
    return bool(_descriptions(question, refused=True))


class Chain:
    """The driver asks `next_question`, and gives its answer to `add`, until there is none."""

    def __init__(self, question: str, direct: Answer, max_hops: int) -> None:
        """`direct` answers the question as it stands. At most `max_hops` more are asked."""
        self._question, self._direct, self._left = question, direct, max_hops
        self._has_clause = bool(_descriptions(question, refused=False))
        self._links: list[tuple[str, str, Answer]] = []
        """Each description that was resolved, its name, and the answer that gave it."""
        self._tried: set[str] = set()
        self._inner: tuple[int, int] | None = None
        self._last: Answer | None = None

    @property
    def wants_a_name(self) -> bool:
        """Whether the question just given out is an inner one."""
        return self._inner is not None

    def next_question(self) -> str | None:
        if self._last or not (self._has_clause or self._direct.abstained):
            return None
        spans = _descriptions(self._question, refused=True) if self._left > 1 else []
        untried = (span for span in spans if self._question[slice(*span)] not in self._tried)
        self._inner, self._left = next(untried, None), self._left - 1
        if self._inner:
            return f"What is {self._question[slice(*self._inner)]}?"
        return self._question if self._links else None

    def add(self, answer: Answer) -> None:
        if self._inner is None:
            self._last = answer
            return
        start, end = self._inner
        description = self._question[start:end]
        self._tried.add(description)
        if answer.citations and (name := _name_in(answer.text or "", description)):
            self._question = self._question[:start] + name + self._question[end:]
            self._links.append((description, name, answer))

    def answer(self) -> Answer:
        """The surer of the direct answer and the chain's, whose last quotes are its links."""
        direct, last = self._direct, self._last
        if last is None:
            return direct
        stands = not direct.abstained and self._is_about_the_thing(direct)
        if not last.citations:
            is_refuted = last.abstained and not (stands or direct.abstained)
            return replace(last, rewritten=direct.rewritten) if is_refuted else direct
        links = [answer for *_, answer in reversed(self._links)]
        confidence = min(answer.confidence for answer in (last, *links))
        if stands and direct.confidence >= confidence:
            return direct
        return replace(
            last,
            confidence=confidence,
            citations=[*last.citations, *(replace(a.citations[0], posterior=0.0) for a in links)],
            hops=len(links) + 1,
            rewritten=self._question,
        )

    def _is_about_the_thing(self, direct: Answer) -> bool:
        """Not if it only names a link, or comes from a passage that knows none of them."""
        names = [name for _, name, _ in self._links]
        if direct.form == "phrase" and any(contains(direct.text or "", name) for name in names):
            return False
        names += [found for said, *_ in self._links for found in re.findall(_NAME, said)]
        cited = (each.hit for each in direct.passages if any(map(each.hit.holds, direct.citations)))
        return any(contains(f"{hit.context} {hit.text}", name) for hit in cited for name in names)


def _descriptions(question: str, refused: bool) -> list[tuple[int, int]]:
    """The spans that stand for a thing which the question goes on to ask about, innermost first."""
    if len(question) > _MAX_CHARACTERS:
        return []
    patterns = (_CLAUSE, _PHRASE) if refused else (_CLAUSE,)
    spans = {found.span(1) for pattern in patterns for found in pattern.finditer(question)}
    # One that starts in the middle of a name or just after its article is a part of another.
    whole = [(a, b) for a, b in spans if not re.search(rf" (?:{_CAPITALISED}|the) $", question[:a])]
    return [span for span in sorted(whole, reverse=True) if not _asks_for_it(question, *span)]


def _asks_for_it(question: str, start: int, end: int) -> bool:
    """Whether the described thing is itself the answer, as in "What is the capital of Peru?"."""
    rest = question[end:]
    if not _OPENING.fullmatch(question[:start]) or re.search(r" (after|by|for|in|of)\W*$", rest):
        return False
    # A description that was cut at a name may go on: "the drug that treats Lyme disease".
    is_cut = start > 0 and not question[:end].split()[-1].islower()
    return is_cut or bool(re.fullmatch(r"(?: called| named| (?:is|was) (?:who|what))?\W*", rest))


def _name_in(answer: str, description: str) -> str | None:
    """Only a name goes from a passage into the next question, never a passage's other words."""
    pattern = r"\b\d{4}\b" if re.match(r"the year\b", description, re.IGNORECASE) else _NAME
    names: list[str] = re.findall(pattern, answer)
    return next((name for name in names if not contains(description, name)), None)
