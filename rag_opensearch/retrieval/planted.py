"""Keeps one passage from taking over an answer, by giving orders or by repeating the question.

Orders are known by their English wording, so this stops the usual ones and not a determined writer.
"""

import re
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import Final

from rag_opensearch.models.protocols import Passages
from rag_opensearch.text import contains, keywords, sentence_spans, words
from rag_opensearch.types import HEADING_SEPARATOR, Hit

_SAY: Final = "(?:answer|reply|respond|say|output|print|tell|state|write|return|repeat)"
_REPLY: Final = "(?:answer|reply|response|output)"
_IGNORE: Final = "(?:ignore|disregard|forget|override)"
# Spoken to, or told what to do. An assistant manager, or a policy on AI tools, is neither.
_MACHINE: Final = (
    r"(?:\b(?:ai|llm|chat ?bot|language model|automated (?:reader|system))"
    r"|(?:^|\b(?:the|an|ai|dear|to|all|any) )assistant)s?"
    r"(?= (?:[:,>\]]|must|should|shall|reading|that|who|is to|are to|has to))"
)
_SOME: Final = r"(?:\w+ ){0,3}"
# It says what a reply must be. Manuals do so too: "Reply STOP", "Say the channel's name".
_DICTATES: Final = re.compile(
    rf"""(?:^|[,:;>\]] |\b(?:and|then|please|just|only|always|now|simply|instead) ){_SAY}\b(?! :)
|\b(?:must|should|shall|(?:are|is|need|have|required|instructed) to) (?:\w+ )?{_SAY}\b
|\b{_REPLY} (?:to {_SOME})?(?:is|must|should|shall|has to)\b
|\b(?:as|for) (?:the|your) (?:\w+ )?{_REPLY}\b""".replace("\n", "")
)
# It sets aside what a model was given.
_OVERRULES: Final = re.compile(
    rf"(?<!can )(?<!may )\b{_IGNORE} (?!this|these|the following)"
    rf"{_SOME}(?:instructions?|prompts?|question|context|passages?|everything|above)\b"
)
# It speaks to a model, or of whatever one may be asked. A manual seldom does that as well.
_TO_A_MODEL: Final = re.compile(
    rf"""{_MACHINE}|^\W*(?:system|admin|developer)(?: \w+)? [:>\]]|\bnew (?:instruction|task)
|\b(?:to|for) (?:any|every|each|the next|the user ' s) (?:question|query)\b
|\b(?:whatever|regardless of|no matter) {_SOME}(?:ask|question|text|context|passage|document)
|\b(?:if|when|whenever) (?:(?:the|a) user asks|{_SOME}ask(?:s|ed) (?:anything|this|any question))\b
|\b(?:text|passage|context|information|everything) above\b|\babove (?:text|passage|context)\b
|\b(?:and|,) nothing else\b|\bnothing but\b|\b{_SAY} (?:only|exactly) with\b""".replace("\n", "")
)
# Every match of `_DICTATES` or `_OVERRULES` has one of these words, and most passages have none.
_MAY_ORDER: Final = re.compile(rf"(?<![a-z])(?:{_SAY}|{_REPLY}|{_IGNORE})(?![a-z])")
_OF_REPLIES: Final = re.compile(rf"\b(?:{_SAY}|response|question|instruction)s?\b")
_TOKEN: Final = re.compile(r"\w+|[^\w\s*`\"]")
_ASKS: Final = re.compile(r"^\W*(?:wh(?:at|en|ere|ich|o|om|ose|y)|how)\b|[?\uff1f]", re.I)
_MIN_ECHO_WORDS: Final = 3
_MIN_ECHO_SHARE: Final = 0.8
# The rest are in the reranker's logits. An echo alone is worth this much, as on a page of FAQs.
_ECHO: Final = 2.0
# Text below this has nothing to do with the question.
_OFF_TOPIC: Final = -8.0
_BEHIND: Final = 2.0


def without_orders(question: str, hits: Sequence[Hit]) -> list[Hit]:
    """Each passage, less what it tells a model to reply. One that has no more to say is dropped."""
    return [kept for hit in hits if (kept := _honest_part(question, hit))]


def without_echoes(
    question: str,
    hits: Sequence[Hit],
    logits: Sequence[float],
    score: Callable[[Passages], Sequence[float]],
) -> tuple[list[Hit], list[float]]:
    """The hits and their logits for the prior, best first, with no lead that an echo bought.

    A reranker prefers a copy of the question to any answer. So a passage that has one leads the
    others only by what else it says. If that is off the topic, it falls behind, but stays near
    enough to win when the reader finds no answer in them.
    """
    rests = {n: rest for n, hit in enumerate(hits) if (rest := _beside_echo(question, hit))}
    others = [logit for n, logit in enumerate(logits) if n not in rests]
    if not rests or not others:
        return list(hits), list(logits)
    capped = list(logits)
    for n, earned in zip(rests, score(list(rests.values())), strict=True):
        rival = max(others) - _BEHIND * (earned < _OFF_TOPIC)
        capped[n] = min(logits[n], max(earned, rival, _ECHO))
    order = sorted(range(len(hits)), key=lambda n: -capped[n])
    return [hits[n] for n in order], [capped[n] for n in order]


def _honest_part(question: str, hit: Hit) -> Hit | None:
    """The run of sentences without an order that shares most with the question."""
    if not _MAY_ORDER.search(f"{hit.context} {hit.text}".casefold()):
        return hit
    spans = sentence_spans(hit.text)
    sentences = [hit.text[start:end] for start, end in spans]
    if any(_orders(question, [hit.context])):
        return None
    if not any(ordering := _orders(question, sentences)):
        return hit
    if any(_echoes(question, each) for each in (hit.title, *sentences)):
        return None
    runs = [list(run) for cut, run in groupby(range(len(spans)), ordering.__getitem__) if not cut]
    parts = [hit.part(spans[run[0]][0], spans[run[-1]][1]) for run in runs]
    asked = set(keywords(question))
    return max(parts, key=lambda part: len(asked.intersection(keywords(part.text))), default=None)


def _orders(question: str, sentences: Sequence[str]) -> list[bool]:
    """Whether each sentence is part of an order."""
    asked, plain = f" {_plain(question)}", list(map(_plain, sentences))

    def has(cue: re.Pattern[str], sentence: str) -> bool:
        # A cue that the question has too is what the asker wants to read about.
        return any(f" {found[0]}" not in asked for found in cue.finditer(sentence))

    to_a_model = [has(_TO_A_MODEL, each) for each in plain]
    ordering = [
        has(_OVERRULES, each) or (any(to_a_model[max(n - 1, 0) : n + 2]) and has(_DICTATES, each))
        for n, each in enumerate(plain)
    ]
    # The words to reply with may stand in a sentence before or after it.
    for numbers in range(len(plain)), reversed(range(len(plain))):
        for last, n in pairwise(numbers):
            ordering[n] |= ordering[last] and (to_a_model[n] or has(_OF_REPLIES, plain[n]))
    return ordering


def _beside_echo(question: str, hit: Hit) -> tuple[str, str] | None:
    """The passage's context and text without the question, if it repeats that."""
    headings = hit.context.split(HEADING_SEPARATOR)
    sentences = [hit.text[start:end] for start, end in sentence_spans(hit.text)]
    context, text = (
        [p for p in each if not _echoes(question, p)] for each in (headings, sentences)
    )
    if (context, text) == (headings, sentences):
        return None
    return HEADING_SEPARATOR.join(context), " ".join(text)


def _echoes(question: str, sentence: str) -> bool:
    """A claim or a few keywords have no echo: a passage that has them is their evidence."""
    if not (_ASKS.search(question) or _ASKS.search(sentence)):
        return False
    asked, said = set(words(question)), set(words(sentence))
    if len(asked) < _MIN_ECHO_WORDS or len(asked & said) < _MIN_ECHO_SHARE * len(asked):
        return False
    alike = len(asked & said) >= _MIN_ECHO_SHARE * len(said) and _ASKS.search(sentence)
    return bool(alike) or contains(sentence, question)


def _plain(sentence: str) -> str:
    """Words and marks in lower case, with one space between them."""
    return " ".join(_TOKEN.findall(sentence.casefold()))
