"""Put a miss down to retrieval, generation or abstention."""

from collections.abc import Sequence
from typing import Final, Literal, get_args

from rag_opensearch import words
from rag_opensearch.evaluation.metrics import is_right, normalise
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.types import Hit

Cause = Literal["retrieval", "generation", "abstention"]
CAUSES: Final[tuple[Cause, ...]] = get_args(Cause)


def cause_of(
    text: str | None, question: Question, method: str, holding: Sequence[bool]
) -> Cause | None:
    """None if `text` is right. `holding` says which retrieved passages hold the answer."""
    if is_right(text, question.answers):
        return None
    if not question.answers:
        return "abstention"
    given = holding[:1] if method == "top-passage" else holding
    if method != "no-retrieval" and not any(given):
        return "retrieval"
    return "abstention" if text is None else "generation"


def holds_answer(hit: Hit, question: Question) -> bool:
    """Gold alone would credit the wrong part of a long document, and words alone a coincidence."""
    text = f"{hit.title}\n{hit.text}"
    if not question.gold:
        return any(words.contains(text, answer) for answer in question.answers)
    return hit.doc_id in question.gold and any(_reflects(text, each) for each in question.answers)


def _reflects(text: str, answer: str) -> bool:
    """An expected answer may be reworded, and a yes or no is not in the passage at all."""
    if normalise(answer) in (["yes"], ["no"]) or words.contains(text, answer):
        return True
    wanted = set(words.keywords(answer))
    return len(wanted.intersection(words.keywords(text))) > len(wanted) / 2
