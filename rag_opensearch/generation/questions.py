"""Questions that the generator writes.

One has a given answer, as in the Jeopardy task of Lewis et al. 2020. Another is a follow-up that
is made to stand alone, with words from the conversation and no others.
"""

import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Final

import numpy as np

from rag_opensearch.errors import InputError, UnsuitedGeneratorError
from rag_opensearch.generation.citations import cite
from rag_opensearch.generation.mixture import Mixture
from rag_opensearch.models.batching import run, together
from rag_opensearch.models.generator import Generator
from rag_opensearch.retrieval.ranking import log_softmax
from rag_opensearch.settings import MAX_QUESTION_LENGTH, Decoding
from rag_opensearch.text import contains, keywords
from rag_opensearch.types import Hit, Mode, Retrieved, Turn, WrittenQuestion

_GREEDY: Final = Decoding(beams=1)
# A number, or a name that does not owe its capital to the start of a sentence.
_FACT: Final = re.compile(
    r"(?<![\w.,])[$€£]?\d+(?:[.,]\d+)*%?(?!\w)|(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+){0,3}"
)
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


def question_for(
    generator: Generator, found: Retrieved, mode: Mode | None, decoding: Decoding
) -> WrittenQuestion:
    """`found.question` is the answer. Only the passages that name it are read."""
    _check_able(generator)
    answer, pairs = found.question, zip(found.hits, found.log_prior, strict=True)
    naming = [(hit, prior) for hit, prior in pairs if contains(hit.text, answer)]
    if not naming:
        return WrittenQuestion(None)
    hits, priors = zip(*naming, strict=True)
    found = replace(found, hits=list(hits), log_prior=log_softmax(priors, 1.0))
    decoding = replace(decoding, rescoring="fast")
    mixture = Mixture(generator, found, generator.choose_mode(mode), decoding, "question")
    for candidate in run(mixture.decode(decoding)):
        if _asks_for(answer, text := mixture.text(candidate)):
            passages = mixture.weighed(candidate)
            citations = cite(text, answer, mixture.usable(passages))
            spans = mixture.spans(candidate)
            return WrittenQuestion(text, citations, passages, spans, mixture.method)
    return WrittenQuestion(None)


def write_questions(generator: Generator, hits: Sequence[Hit]) -> list[tuple[Hit, str, str]]:
    """A passage, a question and its answer, for each passage that yields a usable one."""
    _check_able(generator)
    facts = [(hit, fact) for hit in hits if (fact := _fact(hit))]
    conditionals = [
        generator.conditional(fact, [(hit.context, hit.text)], "question", _GREEDY)
        for hit, fact in facts
    ]
    written = run(together([conditional.propose() for conditional in conditionals]))
    return [
        (hit, question, fact)
        for (hit, fact), conditional, (reply, *_) in zip(facts, conditionals, written, strict=True)
        if _asks_for(fact, question := conditional.text(reply))
    ]


def standalone(generator: Generator, question: str, history: Sequence[Turn]) -> str:
    """The question as it was, unless a rewriting keeps its words and adds the conversation's."""
    turns = [(_clipped(t.question), _clipped(t.answer or "")) for t in history[-TURNS_READ:]]
    if not generator.can("rewrite"):
        raise InputError(f"{generator.name} cannot rewrite a follow-up. Leave out the history.")
    leans = _ELLIPSIS.fullmatch(question.strip()) or _pronoun(question)
    # A small model would work the conversation into any question.
    if len(question) > _MAX_CHARACTERS or not (leans or generator.can("sentences")):
        return question
    conditional = generator.conditional(question, turns, "rewrite", _GREEDY)
    if _is_faithful(written := conditional.text(run(conditional.propose())[0]), question, turns):
        return written
    # A small model writes badly, but can still tell which of the possible rewritings fits.
    candidates = [
        each for each in _rewritings(question, turns) if _is_faithful(each, question, turns)
    ]
    replies = list(map(conditional.reply, candidates))
    replies = replies[: bisect([*accumulate(map(len, replies))], _MAX_SCORED_TOKENS)]
    run(conditional.score(replies))
    scores = [conditional.log_probs(reply).mean() for reply in replies]
    return candidates[int(np.argmax(scores))] if np.isfinite(scores).any() else question


def _check_able(generator: Generator) -> None:
    if not generator.can("question"):
        raise UnsuitedGeneratorError(
            f"{generator.name} cannot write questions. Use an instruction-tuned one, or to "
            "calibrate, give questions of your own."
        )


def _asks_for(answer: str, question: str) -> bool:
    return question.endswith("?") and not contains(question, answer)


def _fact(hit: Hit) -> str | None:
    """One from the middle, as a passage's first name is often its subject."""
    found = [fact for fact in _FACT.findall(hit.text) if not contains(hit.context, fact)]
    return found[len(found) // 2] if found else None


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
