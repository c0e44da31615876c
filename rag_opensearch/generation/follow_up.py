"""Makes a follow-up stand alone, with words from the conversation and no others."""

import re
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Final

import numpy as np

from rag_opensearch.errors import InputError, check_text
from rag_opensearch.generation.sources import Source
from rag_opensearch.generation.steps import run
from rag_opensearch.models.protocols import LanguageModel
from rag_opensearch.settings import MAX_QUESTION_LENGTH, MAX_TURN_LENGTH, MAX_TURNS, Decoding
from rag_opensearch.text import keywords
from rag_opensearch.types import Turn

TURNS_READ: Final = 2
# A longer question says enough by itself.
_MAX_CHARACTERS: Final = 200
_MAX_PHRASE_WORDS: Final = 7
_MAX_SCORED_TOKENS: Final = 600
_PRONOUN: Final = re.compile(
    r"\b(?:(?P<owner>[Ii]ts|[Hh]is|[Tt]heir|[Hh]er(?= \w))|[Ii]t|[Hh]e|[Ss]he|[Tt]hey|him|her|them"
    r"|(?:this|that|these|those)(?=\W*$))\b"
)
# As in "how long does it take to...", where it stands for nothing said before.
_EMPTY_IT: Final = re.compile(r"\bit(?: \w+){1,2} (?:to|that|if|whether) \w", re.IGNORECASE)
_ELLIPSIS: Final = re.compile(
    r"(?:(?:and )?(?:what|how) about|and(?! (?:wh\w+|how|is|are|was|were|do|does|did|can)\b)) "
    r"(.+?)[?.!]*",
    re.IGNORECASE | re.DOTALL,
)
_FILLER: Final = frozenset(
    keywords("about he she they him her them his its their this these those")
)


def check_history(history: object) -> None:
    if not isinstance(history, list | tuple) or not all(isinstance(t, Turn) for t in history):
        raise InputError("`history` must be a list of Turns, the oldest first.")
    if len(history) > MAX_TURNS:
        raise InputError(f"`history` has over {MAX_TURNS} turns. Send only the latest ones.")
    for turn in history:
        for text in (turn.question, "" if turn.answer is None else turn.answer):
            check_text(text, "A turn's question or answer")
            if len(text) > MAX_TURN_LENGTH:
                raise InputError(f"A turn has over {MAX_TURN_LENGTH:,} characters. Shorten it.")


def standalone(generator: LanguageModel, question: str, history: Sequence[Turn]) -> str:
    """The question as it was, unless a rewriting keeps its words and adds the conversation's."""
    turns = [(_clipped(t.question), _clipped(t.answer or "")) for t in history[-TURNS_READ:]]
    if not generator.instructable:
        raise InputError(f"{generator.name} cannot rewrite a follow-up. Leave out the history.")
    leans = _ELLIPSIS.fullmatch(question.strip()) or _pronoun(question)
    # A small model would work the conversation into any question.
    if len(question) > _MAX_CHARACTERS or (generator.terse and not leans):
        return question
    rules = generator.rules_for(Decoding(beams=1))
    source = Source(generator.prompt(question, turns, "rewrite"), 0.0, rules)
    tokens, *_ = run(generator, source.propose())
    if _is_faithful(written := generator.text(tokens), question, turns):
        return written
    # A small model writes badly, but can still tell which of the possible rewritings fits.
    candidates = [
        each for each in _rewritings(question, turns) if _is_faithful(each, question, turns)
    ]
    replies = [(*generator.opening(each), rules.end) for each in candidates]
    replies = replies[: bisect([*accumulate(map(len, replies))], _MAX_SCORED_TOKENS)]
    run(generator, source.score(replies))
    scores = [source.log_probs(reply).mean() for reply in replies]
    return candidates[int(np.argmax(scores))] if np.isfinite(scores).any() else question


def _pronoun(question: str) -> re.Match[str] | None:
    found = _PRONOUN.finditer(question)
    return next((each for each in found if not _EMPTY_IT.match(question, each.start())), None)


def _clipped(text: str) -> str:
    return " ".join(text.split())[:_MAX_CHARACTERS]


def _is_faithful(written: str, question: str, turns: Sequence[tuple[str, str]]) -> bool:
    own, new = (set(keywords(text)) - _FILLER for text in (question, written))
    said = set(keywords(" ".join(text for turn in turns for text in turn)))
    return own < new <= own | said and len(written) <= MAX_QUESTION_LENGTH


def _rewritings(question: str, turns: Sequence[tuple[str, str]]) -> list[str]:
    """The pronoun as each phrase said before, or "What about X?" as X in the last question."""
    if ellipsis := _ELLIPSIS.fullmatch(question.strip()):
        last = turns[-1][0]
        return [last[:start] + ellipsis[1] + last[end:] for start, end in _phrases(last)]
    if not (pronoun := _pronoun(question)):
        return []
    before, after = question[: pronoun.start()], question[pronoun.end() :]
    texts = [text for turn in reversed(turns) for text in turn]
    phrases = dict.fromkeys(text[start:end] for text in texts for start, end in _phrases(text))
    return [before + phrase + "'s" * bool(pronoun["owner"]) + after for phrase in phrases]


def _phrases(text: str) -> list[tuple[int, int]]:
    """Runs of words that end on one with meaning, and start on one or on an article."""
    found = list(re.finditer(r"\w(?:\S*\w)?", text))
    return [
        (first.start(), last.end())
        for number, first in enumerate(found)
        if keywords(first[0]) or first[0].lower() in ("the", "a", "an")
        for last in found[number : number + _MAX_PHRASE_WORDS]
        if keywords(last[0])
    ]
