"""What is trained on: questions with answers, or claims with labels."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.causes import holds_answer
from rag_opensearch.evaluation.questions import Question, read_questions
from rag_opensearch.generation.claims_verdict import Label
from rag_opensearch.types import Hit

MIN_TRAINING: Final = 4
MIN_VALIDATION: Final = 4
MAX_VALIDATION: Final = 200
_LABELS: Final[dict[str, Label]] = {
    "supports": "supports",
    "supported": "supports",
    "refutes": "refutes",
    "refuted": "refutes",
    "not enough info": "not_enough_information",
    "not enough information": "not_enough_information",
}


@dataclass(frozen=True)
class Examples:
    training: list[Question]
    validation: list[Question]
    are_claims: bool


def read_examples(
    path: str | Path, limit: int | None = None, *, encoding: str = "utf-8"
) -> list[Question]:
    """As `read_questions`, and a claim's row may name its columns `claim` and `label`."""
    examples = read_questions(path, limit, encoding=encoding, claims=True)
    _are_claims(examples)
    return examples


def label_of(example: Question) -> Label | None:
    if len(example.answers) != 1:
        return None
    return _LABELS.get(" ".join(re.split(r"[\s_-]+", example.answers[0].strip().lower())))


def holds(hit: Hit, example: Question) -> bool:
    """A claim's label stands in no passage, so only `gold` can tell."""
    return hit.doc_id in example.gold if label_of(example) else holds_answer(hit, example)


def split(
    given: Sequence[Question], own_validation: Sequence[Question] | None, share: float, seed: int
) -> Examples:
    """Rows that ask the same stay together, or validation would reward memory."""
    if not all(isinstance(each, Sequence) for each in (given, own_validation or ())) or not all(
        isinstance(each, Question) for each in [*given, *(own_validation or ())]
    ):
        raise InputError("`train` takes a list of Questions. Read a file with `read_examples`.")
    are_claims = _are_claims([*given, *(own_validation or ())])
    if own_validation is None:
        size = min(max(round(share * len(given)), MIN_VALIDATION), MAX_VALIDATION)
        counts = Counter(_wording(each) for each in given if each.answers)
        texts = sorted({*map(_wording, given)}, key=lambda text: _shuffled(text, seed))
        reached = accumulate((counts[text] for text in texts), initial=0)
        held = {text for text, before in zip(texts, reached, strict=False) if before < size}
        own_validation = [each for each in given if _wording(each) in held]
    held = {*map(_wording, own_validation)}
    training = [each for each in given if _wording(each) not in held]
    for rows, least, use in (
        (training, MIN_TRAINING, "learn from"),
        (own_validation, MIN_VALIDATION, "validate on"),
    ):
        if (count := sum(bool(each.answers) for each in rows)) < least:
            raise InputError(
                f"Training needs at least {least} examples with an answer to {use}, and has "
                f"{count}. Add examples that ask different things."
            )
    return Examples(training, list(own_validation), are_claims)


def _are_claims(examples: Sequence[Question]) -> bool:
    """Also refuses the first row that training cannot use."""
    labelled = sum(each.is_claim or label_of(each) is not None for each in examples)
    are_claims = 2 * labelled > len(examples)
    for number, each in enumerate(examples, 1):
        if each.reader is not None:
            raise InputError(
                f"{each.place(number)}: The row names its own reader, but training reads as one "
                "principal. Remove it."
            )
        if each.is_claim and not are_claims:
            raise InputError(
                f"{each.place(number)}: The row is a claim among questions. Train on them apart."
            )
        if are_claims and label_of(each) is None:
            raise InputError(
                f"{each.place(number)}: These rows are claims, so each needs one label: SUPPORTS, "
                "REFUTES or NOT ENOUGH INFO. Mend it, or train on questions apart."
            )
    return are_claims


def _wording(example: Question) -> str:
    return " ".join(re.findall(r"\w+", example.text.casefold()))


def _shuffled(text: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {text}".encode()).digest()
