"""Finds the quotes that support a sentence which a chat model wrote in its own words."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final

from rag_opensearch.generation.agreement import Statement, at_the_limits, objection
from rag_opensearch.generation.checking import (
    SUPPORTS,
    judged,
)
from rag_opensearch.generation.evidence import (
    Line,
    completed,
    in_words,
    lines_of,
    premise,
    quotes,
    terms,
    windows,
)
from rag_opensearch.generation.forms import kind_of
from rag_opensearch.generation.statements import BORNE_OUT, SURE
from rag_opensearch.generation.wording import affirmed, answered
from rag_opensearch.models.batching import Steps
from rag_opensearch.models.protocols import Checker
from rag_opensearch.text import AUXILIARY, is_negated, sentence_spans, without_markup, words
from rag_opensearch.types import Citation, Hit
from rag_opensearch.values import values_in

_SUPPORTED: Final = 0.85
_MOST_CHECKS: Final = 3
# An item with fewer terms says nothing without its lead-in.
_WHOLE_ITEM: Final = 5
# So few words are the answer to the question, and no statement.
_PHRASE: Final = 3
# No source has these words, and they state nothing.
_FRAMING: Final = re.compile(
    r"""^(?:(?:also|additionally|however|furthermore|moreover|therefore|finally|lastly|overall
        |then|next|first(?:ly)?|second(?:ly)?|so|thus|specifically
        |in[ ](?:addition|summary|short|fact|contrast)|on[ ]the[ ]other[ ]hand),[ ]
      | (?:(?:please[ ])?note|keep[ ]in[ ]mind|remember
          |it(?:[ ]is|'s)[ ](?:important[ ]to[ ]note|worth[ ]noting))[ ]that[ ])+""",
    re.IGNORECASE | re.VERBOSE,
)
_ANNOUNCING: Final = re.compile(
    r"\b(?:(?:(?:need|have) to )?(?:follow(?:ing)?|take) (?:these|the following) steps"
    r"|do the following|here(?: are the steps| is how|'s how)|the steps are as follows)\b",
    re.IGNORECASE,
)
_PRONOUN: Final = re.compile(r"(?:it(?! is \w+ (?:that|to [a-z]))|they|he|she)(?= )", re.IGNORECASE)
_SUBJECT: Final = re.compile(
    r"(?!(?:you|i|we|it|they|he|she|there|this|that|to|if|when)\b)"
    rf"(?:(?:[\w'-]+ ){{1,6}}?(?=(?:{AUXILIARY})\b)|(?:[\w'-]+ ){{1,3}}?(?=(?-i:[a-z]+[^\Wsu]s) ))",
    re.IGNORECASE,
)


def supported(
    checker: Checker | None,
    question: str,
    said: str,
    passages: Sequence[tuple[Hit, float]],
    before: str = "",
    hinted: Sequence[int] = (),
) -> Steps[list[Citation]]:
    """The quotes from (passage, posterior) pairs that support `said`, or none.

    `before` is the answer so far. The `hinted` passages are preferred among equals.
    """
    text = in_words(" ".join(without_markup(said).split()))
    turns = sorted(range(len(passages)), key=lambda z: (z not in hinted, -passages[z][1]))
    stated = _FRAMING.sub("", text)
    lines = lines_of(stated, [passages[z] for z in turns])
    statement = Statement(stated, in_words(question), in_words(before), lines)
    if not statement.terms:
        return []
    return quotes((yield from _supporting(checker, statement, text, lines)))


def copied_code(code: Sequence[str], passages: Sequence[tuple[Hit, float]]) -> list[Citation]:
    """A quote for each line, which one passage must have in this order, alone or in backticks."""
    for hit, posterior in passages:
        found, done = list[Citation](), 0
        for line in code:
            whole = re.compile(rf"(?:^[ \t]*(?:\$ )?|`)({re.escape(line)})(?=[ \t\r]*$|`)", re.M)
            if not (held := whole.search(hit.text, done)):
                break
            found.append(hit.part(*held.span(1)).citation(posterior))
            done = held.end()
        else:
            return found
    return []


def _supporting(
    checker: Checker | None, said: Statement, as_written: str, lines: Sequence[Line]
) -> Steps[list[Line]]:
    claim = _standing_alone(said)
    for window in _copied({as_written, said.text}, lines):
        read = completed(window)
        around = set().union(*(line.terms | line.topic for line in read))
        if terms(claim) <= around and not objection(said, window, read):
            return read
    if topic := _announced(said.text):
        for window in islice(windows(topic, lines), 1):
            hit = window[0].unit.passage
            if terms(topic) <= terms(f"{hit.context} {hit.text}"):
                return window
    if checker is None:
        return []
    # "You can keep them", to "Can I keep them?", is a yes. It must be sure, and from one place.
    is_verdict = bool(affirmed(said.question)) and said.terms <= terms(f"{said.question} allowed")
    tried: list[list[Line]] = []
    for window in windows(claim, lines):
        read = completed(window)
        if read in tried or objection(said, window, read):
            continue
        if is_verdict and len(quotes(sorted(window, key=lambda line: line.order))) > 1:
            continue
        if (yield from _follows(checker, claim, read, SURE if is_verdict else _SUPPORTED)):
            return read
        tried.append(read)
        if len(tried) == _MOST_CHECKS:
            break
    return []


def _follows(checker: Checker, claim: str, read: Sequence[Line], least: float) -> Steps[bool]:
    context, text = premise(read)
    claim = at_the_limits(claim, text)
    labels = yield from judged(checker, claim, (context, text))
    if labels is None or labels[SUPPORTS] < least:
        return False
    # A bonus of 9,000 is earned too, but it is not what one earns.
    sums = [each for each in values_in(claim) if each.is_money and not each.reach]
    if len(sums) != 1 or terms(claim) <= terms(f"{context} {text}"):
        return True
    at = claim.rfind(" ", 0, sums[0].start) + 1
    labels = yield from judged(checker, f"{claim[:at]}a total of {claim[at:]}", (context, text))
    return labels is not None and bool(labels[SUPPORTS] >= BORNE_OUT)


def _copied(texts: set[str], lines: Sequence[Line]) -> Iterator[list[Line]]:
    """Each run of whole lines that has just the words of one of the texts, or code that has it."""
    wanted, commands = [words(text) for text in texts], {text.strip("`") for text in texts}
    for first in lines:
        source = first.unit.passage.text[first.unit.start : first.unit.end]
        if first.unit.role == "code" and commands & {e.strip() for e in source.splitlines()}:
            yield [first]
        run, held = list[Line](), list[str]()
        line = None if first.unit.role == "heading" else first
        while line and any(each[: len(held)] == held for each in wanted):
            run, held, line = [*run, line], held + words(line.text), line.next
            if held in wanted:
                yield run


def _standing_alone(said: Statement) -> str:
    """With the subject that it leaves to the answer so far."""
    text, lead_in = said.text[:1].upper() + said.text[1:], said.lead_in
    if lead_in and len(said.terms) < _WHOLE_ITEM and not _announced(lead_in):
        return f"{lead_in} {text}"
    if (
        not said.before.strip()
        and len(text.split()) <= _PHRASE
        and kind_of(said.question) == "fact"
        and not text.endswith(":")
    ):
        return answered(said.question, said.text.rstrip("."))
    if (pronoun := _PRONOUN.match(text)) and (spans := sentence_spans(said.before)):
        last = _FRAMING.sub("", said.before[spans[-1][0] :])
        if subject := _SUBJECT.match(last):
            return subject[0].strip() + text[pronoun.end() :]
    return text


def _announced(text: str) -> str:
    """What "To get a badge, follow these steps:" is about. Such a line states nothing yet."""
    if not (text.endswith(":") and _ANNOUNCING.search(text)) or is_negated(text):
        return ""
    return _ANNOUNCING.sub("", text)
