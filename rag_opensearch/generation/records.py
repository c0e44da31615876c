"""Rules for records, such as products, whose figures stand on lines like `in stock: no`.

Such a line has no subject, so a model takes it to be about whatever was asked.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from rag_opensearch.generation.wording import affirmed
from rag_opensearch.retrieval.ranking import log_softmax
from rag_opensearch.text import is_negated, keywords
from rag_opensearch.types import Answer, Hit, Retrieved

_LINE: Final = re.compile(
    r"^(?P<name>[^\WA-Z]+(?: [^\WA-Z]+)*+): (?P<value>yes|no|-?\d[-+\d.,:/TZ ]*+(?:UTC)?)$",
    re.MULTILINE,
)
# The K7 Plus is not the K7.
VARIANT: Final = re.compile(r"(\w+)(?= ([A-Z]\w*))")
_IDLE: Final = ("you", "now", "still", "currently")


def as_named(found: Retrieved, is_yes_no: bool) -> Retrieved:
    """Only the flag that is asked for, or else no figures of a record other than a named one."""
    if is_yes_no and (flag := stated_flag(found.question, found.hits)):
        return replace(found, hits=[flag[0]], log_prior=[0.0], nearby=())
    asked = set(keywords(found.question))
    subjects = [_subject(hit) if _names(hit.text) else [] for hit in found.hits]
    if not any(subject and asked.issuperset(subject) for subject in subjects):
        return found
    named = [{*subject} for subject in subjects if asked.issuperset(subject)]
    # To name the K7 Plus is not to name the K7.
    kept = [
        n
        for n, own in enumerate(map(set, subjects))
        if own <= asked and not (own and any(own < other for other in named))
    ]
    log_prior = log_softmax([found.log_prior[n] for n in kept], 1.0)
    return replace(found, hits=[found.hits[n] for n in kept], log_prior=log_prior)


def are_two_records(one: Hit, other: Hit, said: str) -> bool:
    """Whether what is `said` is a figure, which holds only for the record that it stands in."""
    return bool(_names(said)) and _subject(one) != _subject(other)


def has_false_flag(text: str) -> bool:
    """A checker reads `in stock: no` as if it were yes."""
    return any(line["value"] == "no" for line in _LINE.finditer(text))


def with_plain_flags(text: str) -> str:
    """With `in stock: no` in words that a checker understands."""
    return _LINE.sub(lambda at: f"It is not {at['name']}." if at["value"] == "no" else at[0], text)


def stated_flag(question: str, hits: Sequence[Hit]) -> tuple[Hit, bool] | None:
    """The part of a record that says yes or no to just what is asked, and which it says."""
    if is_negated(question) or not (reworded := affirmed(question)) or reworded[0]:
        return None
    asked, stated = sorted(word for word in keywords(reworded[1]) if word not in _IDLE), []
    for hit in hits:
        for line in _LINE.finditer(hit.text):
            is_flag = line["value"] in ("yes", "no") and not is_negated(line["name"])
            if is_flag and sorted([*_subject(hit), *keywords(line["name"])]) == asked:
                part = hit.part(line.start() if hit.title else 0, line.end())
                stated.append((part, line["value"] == "yes"))
    return stated[0] if len({is_so for _, is_so in stated}) == 1 else None


def may_be_anothers(question: str, answer: Answer) -> bool:
    """Whether it quotes a record's figure, though the question fits another record as well."""
    quote, asked = next(iter(answer.citations), None), set(keywords(question))
    if not quote or not (names := _names(quote.quote)):
        return False
    hits = [each.hit for each in answer.passages]
    own = next((hit for hit in hits if hit.holds(quote)), None)
    if not own or asked.isdisjoint(_subject(own)):
        return False
    shared = asked.intersection(keywords(f"{own.context} {own.text}"))
    if asked.issuperset(_subject(own)):
        return any(
            keywords(name) == _subject(own)[-1:] and not shared.issuperset(keywords(variant))
            for name, variant in VARIANT.findall(question)
        )

    def fits(hit: Hit) -> bool:
        is_named = asked.issuperset(subject := _subject(hit)) and shared.intersection(subject)
        is_alike = not names.isdisjoint(_names(hit.text))
        return bool(is_named) or (is_alike and shared <= {*keywords(f"{hit.context} {hit.text}")})

    return any(fits(hit) for hit in hits if _subject(hit) != _subject(own))


def _subject(hit: Hit) -> list[str]:
    return keywords(hit.title or hit.text.partition("\n")[0])


def _names(text: str) -> set[str]:
    return {line["name"] for line in _LINE.finditer(text)}
