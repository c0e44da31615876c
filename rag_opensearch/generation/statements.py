"""Checks an answer's meaning: the verdict on a yes-or-no question, and what a phrase is about.

With no checker, or one that cannot judge this question, there is no objection, and no verdict but
a record's own yes or no.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from rag_opensearch.generation.checking import (
    REFUTES,
    SUPPORTS,
    are_comparable,
    judged,
    nearest_sentences,
    values_allow,
)
from rag_opensearch.generation.excerpt import OMISSION
from rag_opensearch.generation.records import has_false_flag, stated_flag
from rag_opensearch.generation.rows import named_part
from rag_opensearch.generation.wording import affirmed, answered
from rag_opensearch.models.batching import Steps
from rag_opensearch.models.protocols import Checker, Reader, TokenModel
from rag_opensearch.retrieval.checkboxes import as_chosen
from rag_opensearch.text import keywords, sentence_spans
from rag_opensearch.types import Citation, Hit
from rag_opensearch.values import values_in

BORNE_OUT: Final = 0.6
"""On the train sets, 11 of the 12 amounts that `bears_out` put below this were wrong."""
_EARLIER_SENTENCES: Final = 2
# They settle what "it" is. A smaller gain comes from a borrowed word, as of salaries before a
# bonus. This loses 2 of 87 right amounts on the train sets.
_SETTLED_BY_EARLIER: Final = 0.9
SURE: Final = 0.98
# Even a rule without conditions seldom says "always", but one with them is far below this.
_UNCONDITIONAL: Final = 0.1
# Inference models read "you may, if" as "you may", and do not look a case up in a list.
_CONDITION: Final = re.compile(r"\b(if|provided that|as long as|subject to)\b", re.IGNORECASE)
_CASES: Final = re.compile(
    r"\b(unless|except|depend(s|ing)?|without|other than|apart from|until|only (if|when))\b|:\s*\n",
    re.IGNORECASE,
)
_ALTERNATIVES: Final = re.compile(r"\bor\b(?! not\b)", re.IGNORECASE)


def verdict(checker: Checker | None, question: str, evidence: Hit) -> Steps[bool | None]:
    """Yes or no. None where it depends, a value is not settled, or the checker is unsure."""
    if not (reworded := affirmed(question)):
        return None
    # After an omission, a line may be another record's.
    if OMISSION not in evidence.text and (flag := stated_flag(question, [evidence])):
        return flag[1]
    if has_false_flag(evidence.text.replace(f" {OMISSION} ", "\n")):
        return None
    told, statement = reworded
    if _CASES.search(evidence.text) or _ALTERNATIVES.search(statement):
        return None
    evidence = replace(evidence, text=named_part(statement, evidence))
    if not are_comparable(told, statement, evidence):
        return None
    may_affirm, may_deny = values_allow(statement, evidence)
    may_affirm &= not (_CONDITION.search(evidence.text) or _has_open_limit(statement, evidence))
    if not (may_affirm or may_deny):
        return None
    premise = evidence.context, " ".join([as_chosen("", evidence.text), told]).rstrip()
    labels = yield from judged(checker, statement, premise)
    if labels is None:
        return None
    if may_deny and labels[REFUTES] >= SURE:
        return False
    if may_affirm and labels[SUPPORTS] >= SURE:
        always = yield from judged(checker, f"{statement[:-1]}, no matter what.", premise)
        if always is not None and always[SUPPORTS] >= _UNCONDITIONAL:
            return True
    return None


def cite_verdict(
    checker: Checker | None, question: str, said: bool, passages: Sequence[tuple[Hit, float]]
) -> Steps[list[Citation]]:
    """The quote for a generator's bare "yes" or "no", if the checker comes to the same verdict."""
    if not passages:
        return []
    hit, posterior = max(passages, key=lambda passage: passage[1])
    for nearest in nearest_sentences(question, hit)[:1]:
        # The next sentence may hold a condition.
        start = nearest.start - hit.start
        ends = [end for _, end in sentence_spans(hit.text) if end > start]
        evidence = hit.part(start, ends[:2][-1])
        if (yield from verdict(checker, question, evidence)) is said:
            return [evidence.citation(posterior)]
    return []


def bears_out(
    checker: Checker | None, question: str, phrase: str, quote: Hit, passage: Hit | None = None
) -> Steps[float]:
    """The probability that the quote gives this phrase for what was asked, and not for its like.

    `passage` is where the quote stands, which may say what its "it" is.
    """
    passage, statement, best = passage or quote, answered(question, phrase), 0.0
    start, end = quote.start - passage.start, quote.end - passage.start
    earlier = [at for at, _ in sentence_spans(passage.text) if at < start][-_EARLIER_SENTENCES:]
    # On a page of questions and answers, the question above says what the quote is about.
    above = passage.text[earlier[-1] : start].rstrip() if earlier else ""
    topic = f"{quote.context} {above if above.endswith('?') else ''}"
    if set(keywords(question)) <= set(keywords(f"{topic} {quote.text}")):
        return 1.0
    for at, least in zip([start, *earlier[:1]], (0, _SETTLED_BY_EARLIER), strict=False):
        labels = yield from judged(checker, statement, (quote.context, passage.text[at:end]))
        if labels is None:
            return 1.0
        best = float(labels[SUPPORTS]) if labels[SUPPORTS] >= least else best
        if best >= BORNE_OUT:
            return best
    if isinstance(checker, Reader | TokenModel):
        # A generator that doubts even the quote's own words would decline every amount.
        own = yield from judged(checker, quote.text, (quote.context, quote.text))
        if own is not None and own[SUPPORTS] < BORNE_OUT:
            return 1.0
    return best


def speaks_of(checker: Checker | None, question: str, evidence: Hit) -> Steps[float]:
    """The probability that the evidence is about what a yes-or-no question asks, either way."""
    reworded, held = affirmed(question), keywords(f"{evidence.context} {evidence.text}")
    # What is asked of a thing comes last.
    if not reworded or set(keywords(reworded[1])[-1:]) <= set(held):
        return 1.0
    labels = yield from judged(checker, reworded[1], (evidence.context, evidence.text))
    return 1.0 if labels is None else float(labels[SUPPORTS] + labels[REFUTES])


def _has_open_limit(statement: str, evidence: Hit) -> bool:
    """Whether it holds only "for flights over seven hours", and the asker has named no length."""
    deciding = nearest_sentences(statement, evidence)[:1]
    limits = (value for each in deciding for value in values_in(each.text) if value.reach)
    return not values_in(statement) and any(limits)
