"""Searches for a follow-up with the conversation's subject, and leaves a new subject alone.

Grammar proposes the wordings, and search chooses among them. Only the words that are searched for
come from the conversation: never evidence, the asker or the filter.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from rag_opensearch.retrieval.ranking import RELEVANCE_FLOOR
from rag_opensearch.retrieval.retriever import Retriever
from rag_opensearch.text import BE, MODAL, keywords
from rag_opensearch.tracing import Timings
from rag_opensearch.types import Hit, Request, Retrieved, Turn

MAX_CHARACTERS: Final = 200
"""A longer question says enough by itself. No more of an earlier question or answer is read."""
_TURNS_READ: Final = 6
_MAX_SUBJECT_WORDS: Final = 12
_MAX_SLOTS: Final = 3
_FEW_WORDS: Final = 3
# A question whose best reranker logit is this high needs no subject. Chosen on mtrag train.
_STANDS_ALONE: Final = 2.0

_ARTICLE: Final = "an?|the|my|our|your"
_ASKING: Final = "who|whom|whose|what|when|where|which|why|how"
_PREPOSITION: Final = "about|after|as|at|before|by|during|for|from|if|in|of|on|to|with|without"
_WORD: Final = re.compile(r"\w(?:\S*\w)?")
_NAMES_NOTHING: Final = re.compile(
    rf"(?:{_ARTICLE}|{MODAL}|{BE}|{_ASKING}|{_PREPOSITION}|i|me|we|us|you|he|him|his|she|her"
    "|it|its|they|them|their|this|that|these|those|there|and|but|or|so|then|not|no|yes|ok|be|been"
    "|has|have|had|get|got|need|want|know|mean|tell|please|thanks?|any|some|more|else|also|too|just"
    r"|exactly|okay|great|hi|hello|sorry|happens?)(?:n?['\u2019]\w+)?",
    re.IGNORECASE,
)
_PRONOUN: Final = re.compile(
    r"\b(?:(?P<owner>[Ii]ts|[Hh]is|[Tt]heir|[Hh]er(?= \w))|[Ii]t|[Hh]e|[Ss]he|[Tt]hey|him|her|them"
    r"|(?:this|that|these|those|one)(?=(?: \w+ed| paid)?\W*$))\b(?!['\u2019])"
)
# As in "how long does it take to...", where it stands for nothing said before.
_EMPTY_IT: Final = re.compile(r"it(?: \w+){1,2} (?:to|that|if|whether) \w|it take for", re.I)
_NEW_CLAUSE: Final = re.compile(rf"[,;.?!] |\b(?:and|but|if|because|before|after|{_ASKING})\b")
_ELLIPSIS: Final = re.compile(
    rf"(?:(?:and )?(?:what|how) about|and) (?!(?:{_ASKING}|{MODAL}|{BE})\b)(.*\w)\W*",
    re.IGNORECASE,
)
_CLAUSE_END: Final = re.compile(rf"(?<=[,;.?!]) | (?=(?:{MODAL}|{BE}) (?:i|we|you)\b)", re.I)
_NAME: Final = re.compile(r"(?<!\S)[A-ZÀ-Þ][\w-]+(?: [A-ZÀ-Þ][\w-]+)*")


@dataclass(frozen=True)
class _Subject:
    text: str
    is_noun: bool
    """Whether it can stand for a pronoun. "Claim expenses" cannot."""


def follow_up(retriever: Retriever, request: Request) -> Retrieved:
    """The passages of the wording that is taken, which is the result's `question`."""
    question, timings = " ".join(request.question.split()), Timings()

    def search(wording: str) -> Retrieved:
        found = retriever.retrieve(replace(request, question=wording))
        timings.update({name: timings.get(name, 0) + took for name, took in found.timings.items()})
        return replace(found, timings=timings)

    turns = [turn for turn in _latest(request.history) if _subject(turn.question)]
    if len(question) > MAX_CHARACTERS or not turns:
        return search(request.question)

    if _leans(question) and not _ELLIPSIS.fullmatch(question):
        found = search(_joined(question, turns[0]))
        if len(turns) == 1 or found.relevant is None or _score(found) >= RELEVANCE_FLOOR:
            return found
        # The last question may have been about a detail of the one before, in the same passage.
        older = search(_joined(question, turns[1]))
        is_detail = _mention(older.hits[:1], _own(turns[0].question))
        return older if is_detail and _score(older) >= RELEVANCE_FLOOR else found

    # A subject finds its own passage whatever is asked, so the question's words must be there too.
    alone, own = search(request.question), _own(question)
    if ellipsis := _ELLIPSIS.fullmatch(question):
        tried = map(search, _slotted(ellipsis[1], request.history))
        if fitting := [each for each in tried if _mention(each.hits[:1], own)]:
            return max(fitting, key=_score)
    if (
        alone.relevant is None
        or _score(alone) >= _STANDS_ALONE
        or not 0 < len(own) < _FEW_WORDS
        or own & _own(turns[0].question)
    ):
        return alone
    joined = search(_joined(question, turns[0]))
    # As "Who pays?": the passages have its one word, and yet none is about it.
    is_vague = len(own) == 1 and not alone.relevant and _mention(alone.hits, own)
    fits = joined.relevant and (is_vague or _mention(joined.hits[:1], own))
    return joined if fits and _score(joined) > _score(alone) else alone


def clipped(text: str | None) -> str:
    return " ".join((text or "").split())[:MAX_CHARACTERS]


def _latest(history: Sequence[Turn]) -> list[Turn]:
    """The latest first."""
    return [Turn(clipped(t.question), clipped(t.answer)) for t in history[::-1][:_TURNS_READ]]


def _topical(text: str) -> list[re.Match[str]]:
    """The words that say what a text is about. The word after "how" only says what is asked."""
    return [
        word
        for word in _WORD.finditer(text)
        if not _NAMES_NOTHING.fullmatch(word[0]) and not _follows("how", text, word.start())
    ]


def _follows(pattern: str, text: str, at: int) -> bool:
    return re.search(rf"\b(?:{pattern}) $", text[:at], re.IGNORECASE) is not None


def _pronoun(question: str) -> re.Match[str] | None:
    """One that stands for something said before the question, and not in it."""
    for found in _PRONOUN.finditer(question):
        named = _topical(question[: found.start()])
        if named and (found["owner"] or _NEW_CLAUSE.search(question, named[0].end(), found.end())):
            return None
        if not _EMPTY_IT.match(question, found.start()):
            return found
    return None


def _leans(question: str) -> bool:
    """Whether its grammar shows that it cannot stand alone."""
    asks = re.search(rf"\b(?:{_ASKING}|more)\b|\?", question, re.IGNORECASE)
    own = len(_topical(question))
    return bool(own <= _FEW_WORDS and _pronoun(question)) or bool(asks and not own)


def _subject(question: str) -> _Subject | None:
    """The question without the words that ask: "parental leave", or "claim expenses"."""
    clauses = [each for each in _CLAUSE_END.split(question) if not _leans(each)]
    clause = max(clauses, key=lambda each: len(_topical(each)), default="")
    if not (words := _topical(clause)):
        return None
    if len(words) > 1 and _follows("who", clause, words[0].start()):
        words = words[1:]
    elif len(words) > 1 and _ends_on_its_verb(clause, words):
        words = words[:-1]
    start = words[0].start()
    end = max(w.end() for w in words if clause.count(" ", start, w.end()) < _MAX_SUBJECT_WORDS)
    text = clause[start:end]
    has_verb = _follows("i|we|you|to", clause, start) or re.search(
        rf"\b(?:i|we|you|has|have|{MODAL}|{BE})\b", text, re.IGNORECASE
    )
    article = re.search(rf"\b(?:{_ARTICLE}) $", clause[:start], re.IGNORECASE)
    return _Subject((article[0].lower() if article else "") + text, not has_verb)


def _ends_on_its_verb(question: str, words: Sequence[re.Match[str]]) -> bool:
    """As "How long does parental leave last?" and "Is parental leave paid?" do."""
    lead, last = question[: words[0].start()], words[-1]
    if question[words[-2].end() : last.start()] != " " or _WORD.search(question, last.end()):
        return False
    if re.search(rf"(?:\b(?:{MODAL})|^(?:{BE})) (?:(?:{_ARTICLE}) )?$", lead, re.IGNORECASE):
        return True
    return last[0].endswith(("ed", "born", "paid")) and not _follows("i|we|you", lead, len(lead))


def _joined(question: str, turn: Turn) -> str:
    """The subject in the pronoun's place, or else before the question as a sentence of its own."""
    subject, pronoun = _subject(turn.question), _pronoun(question)
    assert subject is not None
    if pronoun and (name := _name_given(turn, pronoun[0].lower())):
        subject = _Subject(name, True)
    if pronoun and subject.is_noun:
        return _in_place(pronoun, subject.text)
    return f"{subject.text[0].upper()}{subject.text[1:]}. {question}"


def _in_place(pronoun: re.Match[str], noun: str) -> str:
    before, after = pronoun.string[: pronoun.start()], pronoun.string[pronoun.end() :]
    return before + noun + "'s" * bool(pronoun["owner"]) + after


def _name_given(turn: Turn, pronoun: str) -> str | None:
    """The name that the answer brought, where the pronoun can mean it."""
    asks_who = re.match(r"who\b", turn.question, re.IGNORECASE)
    if not asks_who or pronoun not in ("he", "him", "his", "she", "her"):
        return None
    asked = set(keywords(turn.question))
    names = (name for name in _NAME.findall(turn.answer or "") if _topical(name))
    new = [name for name in names if asked.isdisjoint(keywords(name))]
    return next((name for name in new if " " in name), new[0] if new else None)


def _slotted(new: str, history: Sequence[Turn]) -> list[str]:
    """For "What about X?": the earlier question, with X in place of each phrase in turn."""
    asked = (turn.question for turn in _latest(history))
    earlier = next((each for each in asked if _topical(each) and not _ELLIPSIS.fullmatch(each)), "")
    is_adverbial = re.match(rf"(?:{_PREPOSITION}) ", new)
    if pronoun := _pronoun(earlier):
        return [] if is_adverbial else [_in_place(pronoun, new)]
    words = _topical(earlier)
    slots: list[tuple[int, int]] = []
    for word in words:
        joins = slots and earlier[slots[-1][1] : word.start()] == " "
        slots.append((slots.pop()[0] if joins else word.start(), word.end()))
    if slots and len(words) > 1 and _ends_on_its_verb(earlier, words):
        slots[-1] = slots[-1][0], words[-2].end()
    if is_adverbial:
        lead, _, rest = new.partition(" ")
        same = [(start, end) for start, end in slots if _follows(lead, earlier, start)]
        if earlier and not same:
            return [f"{earlier.rstrip('?.! ')} {new}?"]
        slots, new = same, rest
    elif " " not in new and re.search(r"\d", new):
        slots = [word.span() for word in words if re.search(r"\d", word[0])] or slots
    shared = set(keywords(new))
    slots = [(a, b) for a, b in slots if shared.intersection(keywords(earlier[a:b]))] or slots
    bare = re.sub(rf"^(?:{_ARTICLE}) ", "", new)
    return [
        earlier[:start] + (bare if _follows(_ARTICLE, earlier, start) else new) + earlier[end:]
        for start, end in slots[::-1][:_MAX_SLOTS]
    ]


def _own(question: str) -> set[str]:
    return set(keywords(" ".join(word[0] for word in _topical(question))))


def _mention(hits: Sequence[Hit], words: set[str]) -> bool:
    return any(words.issubset(keywords(f"{hit.context} {hit.text}")) for hit in hits)


def _score(found: Retrieved) -> float:
    return found.hits[0].score if found.hits else float("-inf")
