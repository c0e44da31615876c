"""Dated passages that disagree on what is asked: the newer answers, and the older is shown.

This is settled before the generator reads, so it holds for every form of answer, however many
copies of the older there are. In doubt there is no conflict, as the newer passage may be about
something else.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Final

import numpy as np

from rag_opensearch.generation.checking import REFUTES, SUPPORTS, judged
from rag_opensearch.generation.forms import kind_of
from rag_opensearch.generation.records import VARIANT, are_two_records
from rag_opensearch.generation.wording import answered
from rag_opensearch.models.batching import Steps
from rag_opensearch.models.protocols import Checker, Reranker
from rag_opensearch.retrieval.ranking import MAY_DISAGREE, logits, rank_hits
from rag_opensearch.text import (
    contains,
    is_negated,
    keywords,
    names_in,
    sentence_spans,
    without_markup,
)
from rag_opensearch.types import Alternative, Answer, Hit, Retrieved
from rag_opensearch.values import Value, is_like, is_same, values_in

_MAX_PASSAGES: Final = 10
_MAX_SENTENCES: Final = 4
# A passage may give the answer if it has this share of the best one's prior.
_LEADING: Final = 0.1
# A checker takes a neighbouring subject for a contradiction too, but seldom both ways.
_CONTRADICTS: Final = 0.95
_BEARS_OUT: Final = 0.8
_OF_THE_PAST: Final = re.compile(
    r"\b(?:previous(?:ly)?|former(?:ly)?|original(?:ly)?|used to be|use to|the old|last year)\b",
    re.IGNORECASE,
)
_IN_YEAR: Final = re.compile(r" ?\b(?:in|for|during|as of) ((?:19|20)\d\d)\b(?![-/]),?", re.I)
# The staging database is not the production database, but one policy may replace another.
_OF_A_PAGE: Final = re.compile(
    r"\d|\b(?:old|new|polic(?:y|ies)|rules|faqs?|guide\w*|handbook|manual|notes|tips|docs)\b", re.I
)
_CASE: Final = re.compile(
    r"\b(?:in|for|during|if|when|while) (?:the |an? )?+"
    r"(?!(?:all|every\w*|each|employees|staff)\b)([^\W\d]+)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Conflict:
    """The passage that holds, the one that it outdates, and what that one says."""

    current: Hit
    outdated: Hit
    alternative: Alternative
    detail: Hit | None
    """Where they differ, if not in the sentence that is nearest to the question."""

    def bears_on(self, answer: Answer) -> bool:
        if answer.form == "phrase" and contains(self.alternative.text, answer.text or ""):
            return False
        return self.is_settled_by(answer) and (
            self.detail is None or any(map(self.detail.overlaps, answer.citations))
        )

    def is_settled_by(self, answer: Answer) -> bool:
        return any(quote.document == self.current.document for quote in answer.citations)


def as_of(found: Retrieved, reranker: Reranker | None) -> Retrieved | None:
    """For a question about a year that only the passages' dates tell: those, and the rest of it."""
    if not (asked := _IN_YEAR.search(found.question)) or not any(h.updated for h in found.hits):
        return None
    question = _IN_YEAR.sub("", found.question, 1).strip()
    year = int(asked[1])
    stated = (_years(_in_context(_nearest_sentence(question, hit, None))) for hit in found.hits)
    hits = [
        hit
        for hit in found.hits
        if (hit.updated or "").startswith(asked[1]) and _years(_in_context(hit)) <= {year}
    ]
    if not hits or _years(question) or any(year in years for years in stated):
        return None
    again = rank_hits(question, hits, len(hits), reranker, {})
    nearby = [hit for hit in found.nearby if hit.document in {each.document for each in hits}]
    ranked = {name: getattr(again, name) for name in ("hits", "log_prior", "relevant")}
    return replace(found, question=question, as_typed=None, nearby=nearby, **ranked)


def find_conflicts(
    found: Retrieved, reranker: Reranker | None, checker: Checker | None
) -> Steps[list[Conflict]]:
    question, priors = found.question, np.exp(found.log_prior).tolist()
    dated = [
        (hit, prior)
        for hit, prior in sorted(zip(found.hits, priors, strict=True), key=lambda pair: -pair[1])
        if hit.updated and (found.relevant is None or hit.score >= MAY_DISAGREE)
    ][:_MAX_PASSAGES]
    if len({hit.updated for hit, _ in dated}) < 2 or _OF_THE_PAST.search(question):
        return []
    if (kind := kind_of(question)) == "comparison":
        return []
    hits, days = [hit for hit, _ in dated], [str(hit.updated) for hit, _ in dated]
    leading = {n for n, (_, prior) in enumerate(dated) if prior >= _LEADING * max(priors)}
    nearest = cache(lambda n: _nearest_sentence(question, hits[n], reranker))
    conflicts: dict[int, Conflict] = {}
    for old, (hit, prior) in enumerate(dated):
        for new in sorted(range(len(hits)), key=days.__getitem__, reverse=True):
            if days[new] <= days[old] or new in conflicts or leading.isdisjoint((old, new)):
                continue
            pair = _Pair(question, hit, hits[new], nearest(old), nearest(new)).where_they_differ()
            if (yield from pair.disagrees(checker)):
                said, detail = pair.older_answer(prior, kind == "fact"), pair.new
                conflicts[old] = Conflict(
                    hits[new], hit, said, None if detail is nearest(new) else detail
                )
                leading.add(new)
                break
    return [*conflicts.values()]


def without_outdated(found: Retrieved, conflicts: Sequence[Conflict]) -> Retrieved:
    """Leave out the outdated documents. What outdates a passage inherits its prior and score."""
    if not (outdated := {each.outdated.document for each in conflicts}):
        return found
    kept: list[tuple[Hit, float]] = []
    for hit, log_prior in zip(found.hits, found.log_prior, strict=True):
        if hit.document not in outdated:
            won = [each for each in conflicts if each.current is hit]
            score = max([hit.score, *(each.outdated.score for each in won)])
            logs = [log_prior, *(found.log_prior[found.hits.index(e.outdated)] for e in won)]
            kept.append((replace(hit, score=score), float(np.logaddexp.reduce(logs))))
    kept.sort(key=lambda pair: -pair[1])
    total = float(np.logaddexp.reduce([log_prior for _, log_prior in kept]))
    return replace(
        found,
        hits=[hit for hit, _ in kept],
        log_prior=[log_prior - total for _, log_prior in kept],
        nearby=[hit for hit in found.nearby if hit.document not in outdated],
    )


def with_conflicts(answer: Answer, conflicts: Sequence[Conflict]) -> Answer:
    """The outdated answers lead the alternatives, each with the quotes of all its copies."""
    shown: dict[str, Alternative] = {}
    for each in (each.alternative for each in conflicts if each.bears_on(answer)):
        same = shown.get(each.text, Alternative(each.text, 0.0))
        probability = min(same.probability + each.probability, 1.0)
        shown[each.text] = Alternative(each.text, probability, same.citations + each.citations)
    others = [each for each in answer.alternatives if each.text not in shown]
    return replace(answer, alternatives=[*shown.values(), *others])


@dataclass(frozen=True)
class _Pair:
    """Two passages, and the sentence of each that bears on the question."""

    question: str
    older: Hit
    newer: Hit
    old: Hit
    new: Hit

    def where_they_differ(self) -> "_Pair":
        """Two versions of a text may share that sentence. Then the most alike of their others."""
        if keywords(self.old.text) != keywords(self.new.text):
            return self
        olds, news = (
            [each for each in _sentences(one) if not contains(other.text, each.text)]
            for one, other in ((self.older, self.newer), (self.newer, self.older))
        )
        pairs = (replace(self, old=old, new=new) for old in olds for new in news)
        return max(pairs, key=lambda p: len(_words(p.old.text) & _words(p.new.text)), default=self)

    def disagrees(self, checker: Checker | None) -> Steps[bool]:
        def says(premise: Hit, statement: str, label: int) -> Steps[float]:
            text = without_markup(premise.text)
            labels = yield from judged(checker, without_markup(statement), (premise.context, text))
            return 0.0 if labels is None else float(labels[label])

        old, new = self.old, self.new
        if keywords(old.text) == keywords(new.text) or self._is_another_case():
            return False
        figures = self._figures()
        if is_alike := self._has_the_subject():
            # A number with a label, as in "tank 7", may only name another thing.
            # In other scripts, labels and units cannot be told.
            counts = figures and (figures[0].is_amount or not re.search("[a-z]", figures[0].label))
            if figures and counts and self._swapped(*figures) == old.text:
                return True
            # Of a ban and a rule with a limit, a checker is sure only one way.
            least = _BEARS_OUT if is_negated(old.text) != is_negated(new.text) else _CONTRADICTS
            if (forth := (yield from says(new, old.text, REFUTES))) >= least:
                back = yield from says(old, new.text, REFUTES)
                if back >= least and max(forth, back) >= _CONTRADICTS:
                    return True
        # Two limits, or two figures among other details, are no contradiction to a checker.
        if not figures or self._new_cases(new.text):
            return False
        if is_alike and (yield from says(old, self._swapped(*figures), SUPPORTS)) >= _BEARS_OUT:
            return True
        # An older passage that ranks higher would give the answer, borne out or not.
        doubted = [(new, figures[1]), *[(old, figures[0])] * (old.score < new.score)]
        for sentence, figure in doubted:
            statement = answered(self.question, _with_unit(sentence.text, figure))
            if (yield from says(sentence, statement, SUPPORTS)) < _BEARS_OUT:
                return False
        return True

    def older_answer(self, prior: float, as_phrase: bool) -> Alternative:
        text, figures = self.old.text, self._figures()
        said = _with_unit(text, figures[0]) if as_phrase and figures else without_markup(text)
        return Alternative(said, min(prior, 1.0), [self.old.citation(0.0)])

    def _has_the_subject(self) -> bool:
        """False where a checker would overlook that the newer lacks a word of the question."""
        lacking = _words(self.question) - _words(self.newer.context, self.new.text)
        # "It costs $10" is about what its title names, which the checker is not asked.
        if lacking & _words(self.old.context) - _words(self.old.text, self.newer.text):
            return False
        # As "paternity leave" stands in the place of "maternity leave".
        heads = {head for word, head in pairwise(keywords(self.old.text)) if word in lacking}
        known = {word.rstrip("iy") for word in self._known}  # "Carried" is "carry".
        others = (word for word, head in pairwise(keywords(self.new.text)) if head in heads)
        return all(word.rstrip("iy") in known for word in others if word.isalpha())

    @property
    def _known(self) -> set[str]:
        return _words(self.question, self.older.context, self.older.text)

    def _is_another_case(self) -> bool:
        """Whether the newer is of another product, place, group or time."""
        old, new = _in_context(self.old), _in_context(self.new)
        named = names_in(self.question) | names_in(self.old.text)
        if (named & _words(self.question) & _words(old)) - _words(new):
            return True
        for value in values_in(self.question):
            if not value.is_amount and _has(old, value) and not _has(new, value):
                return True
        ours, theirs = names_in(self.old.text), names_in(self.new.text)
        if self._figures() and ours - _words(new) and theirs - _words(old):
            return True
        if named & _words(self.question) & _words(self.older.title):
            named |= _words(self.older.title)  # All of "Fjord kettle" is a name.
        for name, variant in VARIANT.findall(new):
            if _words(name) & named & _words(self.question) and _words(variant) - self._known:
                return True
        if self._are_two_of_a_kind():
            return True
        if asked := _years(self.question):
            is_another_time = not asked <= _years(new)
        else:
            latest = max(_years(new) - _years(old), default=math.inf)
            is_another_time = latest < int(str(self.old.updated)[:4])
        return is_another_time or self._new_cases(self.new.context)

    def _are_two_of_a_kind(self) -> bool:
        """Two records, or pages with titles such as "Berlin office" and "Madrid office"."""
        if are_two_records(self.older, self.newer, f"{self.old.text}\n{self.new.text}"):
            return True
        ours, theirs = keywords(self.older.title), keywords(self.newer.title)
        return (
            ours[-1:] == theirs[-1:]
            and not ({*ours} <= {*theirs} or {*theirs} <= {*ours})
            and not _OF_A_PAGE.search(f"{self.older.title}\n{self.newer.title}")
        )

    def _new_cases(self, text: str) -> bool:
        """Whether it holds "in Germany" or "for interns", and the older and the question do not."""
        return not _words(*_CASE.findall(text)) <= self._known

    def _figures(self) -> tuple[Value, Value] | None:
        """A figure of the older sentence, and the other one that the newer has in its place."""
        olds, news = (
            [v for v in values_in(e.text) if v.kind != "year"] for e in (self.old, self.new)
        )
        fresh = [each for each in news if not any(is_same(each, old) for old in olds)]
        olds.sort(key=lambda old: any(is_same(old, each) for each in news))

        def are_like(old: Value, new: Value) -> bool:
            """As "25 vacation days" and "30 days" are."""
            sides = (old, self.old, new), (new, self.new, old)
            return is_like(old, new) or any(
                one.kind == "number" and other.unit in keywords(said.text[one.end :])[:2]
                for one, said, other in sides
            )

        return next(((old, new) for old in olds for new in fresh if are_like(old, new)), None)

    def _swapped(self, old: Value, new: Value) -> str:
        """The newer sentence with the older figure."""
        return self.new.text[: new.start] + old.text + self.new.text[new.end :]


def _nearest_sentence(question: str, hit: Hit, reranker: Reranker | None) -> Hit:
    asked = _words(question)
    sentences = sorted(_sentences(hit), key=lambda each: -len(asked & _words(each.text)))
    if reranker is None or len(sentences) == 1:
        return sentences[0]
    pairs = [(each.context, each.text) for each in sentences[:_MAX_SENTENCES]]
    return sentences[int(np.argmax(logits(reranker, question, pairs)))]


def _sentences(hit: Hit) -> list[Hit]:
    """Without headings and questions, which state nothing."""
    parts = [hit.part(start, end) for start, end in sentence_spans(hit.text)]
    stating = [e for e in parts if not (contains(e.context, e.text) or e.text.endswith("?"))]
    return stating or [hit]


def _with_unit(text: str, value: Value) -> str:
    sign = re.search(r"[$£€¥₹]?$", text[: value.start])
    unit = re.match(r" ?%| [^\W\d]+", text[value.end :]) if value.unit else None
    return f"{sign[0]}{value.text}" if sign and sign[0] else value.text + (unit[0] if unit else "")


def _in_context(sentence: Hit) -> str:
    return f"{sentence.context}\n{sentence.text}"


def _has(text: str, value: Value) -> bool:
    return any(is_same(value, each) for each in values_in(text))


def _years(text: str) -> set[int]:
    return {int(v.size[0]) for v in values_in(text) if v.kind in ("year", "date")} - {0}


def _words(*texts: str) -> set[str]:
    return set(keywords(" ".join(texts)))
