"""The training data: examples, their candidate passages from the live index, and their tokens.

An example is a question with its answers, or a claim with its label.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Final, get_args

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.acl import Acl, Asker
from rag_opensearch.errors import InputError, NotFoundError
from rag_opensearch.evaluation.metrics import contains, holds_answer
from rag_opensearch.evaluation.questions import Question, read_questions
from rag_opensearch.generation.verify import worth_reading
from rag_opensearch.models.onnx.decoder import OnnxGenerator
from rag_opensearch.models.prompts import NO_ANSWER
from rag_opensearch.models.protocols import Reranker, Task
from rag_opensearch.retrieval.ranking import RERANK_MARGIN, fuse, rank_hits
from rag_opensearch.store import Store
from rag_opensearch.types import EncoderIdentity, Filter, Hit, Label, Notify, Retrieval, Tokens

_MIN_TRAINING: Final = 4
_MIN_VALIDATION: Final = 4
_MAX_VALIDATION: Final = 200
_LABELS: Final[dict[str, Label]] = {
    "supports": "supports",
    "supported": "supports",
    "refutes": "refutes",
    "refuted": "refutes",
    "not enough info": "not_enough_information",
    "not enough information": "not_enough_information",
}
_MAX_TARGET_TOKENS: Final = 128


@dataclass(frozen=True)
class Examples:
    training: list[Question]
    validation: list[Question]
    are_claims: bool


def read_examples(
    path: str | Path,
    limit: int | None = None,
    *,
    encoding: str | None = None,
    notify: Notify | None = None,
) -> list[Question]:
    """Read like `read_questions`, but a claim's columns may be named `claim` and `label`."""
    examples = read_questions(path, limit, encoding=encoding, claims=True, notify=notify)
    _are_claims(examples)
    return examples


def split(
    given: Sequence[Question], own_validation: Sequence[Question] | None, share: float, seed: int
) -> Examples:
    """Hold out validation examples. Repeats of a question stay together, so none is memorised."""
    if not all(isinstance(each, Sequence) for each in (given, own_validation or ())) or not all(
        isinstance(each, Question) for each in [*given, *(own_validation or ())]
    ):
        raise InputError("`train` takes a list of Questions. Read a file with `read_examples`.")
    are_claims = _are_claims([*given, *(own_validation or ())])
    if own_validation is None:
        size = min(max(round(share * len(given)), _MIN_VALIDATION), _MAX_VALIDATION)
        counts = Counter(_normalised(each) for each in given if each.answers)
        texts = sorted({*map(_normalised, given)}, key=lambda text: _shuffled(text, seed))
        reached = accumulate((counts[text] for text in texts), initial=0)
        held = {text for text, before in zip(texts, reached, strict=False) if before < size}
        own_validation = [each for each in given if _normalised(each) in held]
    held = {*map(_normalised, own_validation)}
    training = [each for each in given if _normalised(each) not in held]
    for rows, least, use in (
        (training, _MIN_TRAINING, "learn from"),
        (own_validation, _MIN_VALIDATION, "validate on"),
    ):
        if (count := sum(bool(each.answers) for each in rows)) < least:
            raise InputError(
                f"Training needs at least {least} examples with an answer to {use}, and has "
                f"{count}. Add examples that ask different things."
            )
    return Examples(training, list(own_validation), are_claims)


def label_of(example: Question) -> Label | None:
    if len(example.answers) != 1:
        return None
    return _LABELS.get(" ".join(re.split(r"[\s_-]+", example.answers[0].strip().lower())))


def is_relevant(hit: Hit, example: Question) -> bool:
    """Check that a hit has the answer. A label is in no passage, so a claim goes by `gold`."""
    return hit.doc_id in example.gold if label_of(example) else holds_answer(hit, example)


@dataclass(frozen=True)
class Candidates:
    """The passages that a search found for one example."""

    hits: list[Hit]
    """In the order of the fused searches."""
    vectors: NDArray[np.float32]
    """Each hit's stored vector."""
    dense: list[Hit]

    def holding(self, answers: Sequence[str]) -> list[int]:
        """The positions of the hits that contain one of the answers."""
        texts = enumerate(hit.text for hit in self.hits)
        return [n for n, text in texts if any(contains(text, answer) for answer in answers)]

    def to_read(self, holding: Sequence[int], k: int) -> list[int]:
        """Choose k positions by rank, with up to half reserved for hits that have the answer.

        An unread passage adds nothing to p(y|x), so this picks the terms that matter most. Without
        it, a passage that ranks low could never earn a higher rank.
        """
        return sorted([*dict.fromkeys([*holding[: (k + 1) // 2], *range(len(self.hits))])][:k])


@dataclass
class CandidateSearch:
    """Searches the live index as the asker who trains, so training sees only what they may."""

    store: Store
    asker: Asker
    encoder: EncoderIdentity
    retrieval: Retrieval
    count: int
    filter: Filter | None

    def find(self, question: str, vector: NDArray[np.float32] | None) -> Candidates:
        found = self.store.search(
            self.asker,
            encoder=self.encoder,
            vector=vector,
            text=None if self.retrieval == "dense" else question,
            k=self.count,
            filter=self.filter,
            with_vectors=True,
        )
        hits = fuse(found.dense, found.lexical)
        hits = [hit for hit in hits if (hit.doc_id, hit.start) in found.vectors]
        vectors = np.array([found.vectors[hit.doc_id, hit.start] for hit in hits], np.float32)
        return Candidates(hits, vectors, found.dense)

    def acl(self, doc_id: str) -> Acl:
        try:
            return self.store.acl(doc_id)
        except NotFoundError:  # It was deleted just now, so nobody may see it.
            return Acl()


def evidence_among(hits: list[Hit], claim: str, k: int, reranker: Reranker | None) -> list[int]:
    """The positions of the hits that `verify` would read for a claim.

    A passage on any other subject reads as a contradiction. If it could explain "refutes", the
    encoder would learn to find such passages, and the generator to guess from the claim alone.
    """
    best = rank_hits(claim, hits[: k + RERANK_MARGIN], k, reranker, {})
    read = worth_reading(claim, best.hits, np.exp(best.log_prior), reranked=reranker is not None)
    chosen = {(best.hits[z].document, best.hits[z].end) for z in read}
    return [n for n, hit in enumerate(hits) if (hit.document, hit.end) in chosen]


@dataclass(frozen=True)
class ExampleTokens:
    """Makes prompts and targets with the served generator, so the two cannot differ."""

    generator: OnnxGenerator
    are_claims: bool

    @property
    def task(self) -> Task:
        if self.are_claims:
            return "claim"
        return "doubt" if self.generator.traits.answers_while_doubting else "answer"

    def prompts(self, example: Question, hits: Sequence[Hit]) -> list[Tokens]:
        prompt = self.generator.prompt
        return [prompt(example.text, [(hit.context, hit.text)], self.task) for hit in hits]

    def target(self, example: Question, which: int = 0) -> Tokens:
        """The tokens of its label or of one answer. A long answer is cut, and has no end token."""
        if self.are_claims:
            return self.generator.labels()[get_args(Label).index(label_of(example))]
        return self._reply(example.answers[which % len(example.answers)])

    def no_answer(self) -> Tokens:
        return self.generator.labels()[-1] if self.are_claims else self._reply(NO_ANSWER)

    def check(self, examples: Sequence[Question]) -> None:
        """Refuse the first example that leaves no room for a passage."""
        for number, example in enumerate(examples, 1):
            try:
                self.generator.prompt(example.text, [("", "text")], self.task)
            except InputError as error:
                raise InputError(f"{example.place(number)}: {error}") from None

    def _reply(self, text: str) -> Tokens:
        return (*self.generator.opening(text), self.generator.rules.end)[:_MAX_TARGET_TOKENS]


def _are_claims(examples: Sequence[Question]) -> bool:
    """Tell claims from questions, and refuse the first row that training cannot use."""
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


def _normalised(example: Question) -> str:
    return " ".join(re.findall(r"\w+", example.text.casefold()))


def _shuffled(text: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {text}".encode()).digest()
