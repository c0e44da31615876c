"""Answers a nested question from the inside out, as a chain of plain ones.

"Who founded the company that makes Heron gauges?" becomes "What is the company that makes Heron
gauges?", and then "Who founded Tidewrack?". Grammar finds the inner question, as a small model
cannot. Each step is searched for, read and checked like any other question.
"""

import re
from dataclasses import replace
from typing import Final

from rag_opensearch.generation.answer import related
from rag_opensearch.generation.citations import cited_hit
from rag_opensearch.generation.confidence import UNSUPPORTED, abstention
from rag_opensearch.generation.forms import is_personal, kind_of
from rag_opensearch.settings import Decoding
from rag_opensearch.text import contains, keywords
from rag_opensearch.types import Answer, Retrieved

_MAX_CHARACTERS: Final = 300
_MAX_NAME: Final = 80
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
    """Not "How do I reset the laptop that IT gave me?", whose clause is only a detail."""
    return (
        len(question) <= _MAX_CHARACTERS
        and bool(_descriptions(question, _CLAUSE, _PHRASE))
        and not is_personal(question)
        and kind_of(question) in ("fact", "list", "yes-no")
    )


class Chain:
    """The driver asks `next_question`, and gives the result to `add`, until there is none."""

    def __init__(self, first: Retrieved, direct: Answer, decoding: Decoding) -> None:
        """`direct` answers the question as it stands. At most `max_hops` more are asked."""
        self._first, self._direct, self._abstain = first, direct, decoding.abstain
        self._question, self._left = first.question, decoding.max_hops
        self._has_clause = bool(_descriptions(first.question, _CLAUSE))
        self._links: dict[str, Answer] = {}
        """Each name that took a description's place, and the answer that gave it."""
        self._tried: set[str] = set()
        self._inner: tuple[int, int] | None = None
        self._last: Answer | None = None
        """The outermost question's answer, if it stands."""
        if not self._has_clause and _is_firm(first, direct):
            self._left = 0

    @property
    def wants_a_name(self) -> bool:
        """Whether the question just given out is an inner one."""
        return self._inner is not None

    def next_question(self) -> str | None:
        if not self._left:
            return None
        self._left -= 1
        spans = _descriptions(self._question, _CLAUSE, _PHRASE) if self._left else []
        untried = (span for span in spans if self._question[slice(*span)] not in self._tried)
        self._inner = next(untried, None)
        if self._inner:
            return f"What is {self._question[slice(*self._inner)]}?"
        self._left = 0
        return self._question if self._links else None

    def add(self, found: Retrieved, answer: Answer) -> None:
        if self._inner is None:
            self._last = answer if self._stands(found, answer, []) else None
            return
        start, end = self._inner
        description = self._question[start:end]
        self._tried.add(description)
        if answer.citations and (name := _name_in(answer.text or "", description)):
            self._question = self._question[:start] + name + self._question[end:]
            self._links[name] = answer

    def answer(self) -> Answer:
        """The surer of the direct answer and the chain's, whose last quotes are its links."""
        first, direct = self._first, self._direct
        stands = self._stands(first, direct, [*self._links])
        if last := self._last:
            links = [*self._links.values()][::-1]
            confidence = min(answer.confidence for answer in (last, *links))
            if not stands or confidence > direct.confidence:
                quotes = [replace(answer.citations[0], posterior=0.0) for answer in links]
                return replace(
                    last,
                    confidence=confidence,
                    citations=[*last.citations, *quotes],
                    hops=len(links) + 1,
                    rewritten=self._question,
                )
        if stands or direct.abstained or not (self._has_clause and self._abstain):
            return direct
        refusal = abstention(UNSUPPORTED)
        return replace(refusal, rewritten=direct.rewritten, related=related(first, refusal))

    @staticmethod
    def _stands(found: Retrieved, answer: Answer, links: list[str]) -> bool:
        """Not if it only names a link, or its passage knows nothing of what is described."""
        if not _is_firm(found, answer):
            return False
        if answer.form == "phrase" and any(contains(answer.text or "", name) for name in links):
            return False
        clauses = (found.question[slice(*span)] for span in _descriptions(found.question, _CLAUSE))
        names = {word for name in re.findall(_NAME, ", ".join(clauses)) for word in keywords(name)}
        if not names or answer.hops > 1:
            return True
        hit = cited_hit(answer.passages, answer.citations)
        said = f"{hit.context} {hit.text}"
        return not names.isdisjoint(keywords(said)) or any(contains(said, name) for name in links)


def _is_firm(found: Retrieved, answer: Answer) -> bool:
    """Passages that the reranker rejects may be quoted, but they fit only part of the question."""
    return bool(answer.citations) and (found.relevant is not False or answer.hops > 1)


def _descriptions(question: str, *patterns: re.Pattern[str]) -> list[tuple[int, int]]:
    """The spans that stand for a thing which the question goes on to ask about, innermost first."""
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
    new = (name for name in names if keywords(name) and not contains(description, name))
    return next((name for name in new if len(name) <= _MAX_NAME), None)
