"""How well two indices of one corpus find what sample questions ask for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Final, Protocol, runtime_checkable

from rag_opensearch.errors import InputError
from rag_opensearch.models.encoder import Encoder
from rag_opensearch.sentences import sentence_spans
from rag_opensearch.settings import MAX_QUESTION_LENGTH
from rag_opensearch.store import Cluster, Layout
from rag_opensearch.store.holdings import sample_passages
from rag_opensearch.store.search import Legs, search
from rag_opensearch.types import UNRESTRICTED, Hit

K: Final = 10
SAMPLES: Final = 50
MAX_DROP: Final = 0.1
# A sentence is a smaller part of a larger chunk, so a sound change can cost more of these.
MAX_SAMPLED_DROP: Final = 0.25
LEAST_LOSS: Final = 3


@runtime_checkable
class Question(Protocol):
    """As `evaluation.read_questions` gives them."""

    @property
    def text(self) -> str: ...
    @property
    def answers(self) -> Sequence[str]: ...
    @property
    def gold(self) -> Sequence[str]: ...


@dataclass(frozen=True)
class _Sentence:
    text: str
    gold: Sequence[str]
    answers: Sequence[str] = ()


@dataclass(frozen=True)
class Comparison:
    """For how many questions each index has a right passage among its dense top ten."""

    questions: int
    sampled: bool
    """The questions were sentences of the documents, as none were given."""
    before: int
    after: int

    @property
    def worse(self) -> bool:
        allowed = (MAX_SAMPLED_DROP if self.sampled else MAX_DROP) * self.questions
        return self.before - self.after > max(allowed, LEAST_LOSS - 1)


def check_questions(questions: Sequence[Question] | None) -> None:
    if questions is None:
        return
    if not isinstance(questions, Sequence) or not all(isinstance(q, Question) for q in questions):
        raise InputError("`questions` must be a list of Questions. Read one with `read_questions`.")
    if not any(question.gold or question.answers for question in questions):
        raise InputError("No question has `answers` or `gold` to compare on. Add some.")


def compare(
    cluster: Cluster,
    encoder_of: Callable[[Layout], Encoder],
    questions: Sequence[Question] | None,
    old: Layout,
    new: Layout,
) -> Comparison:
    given = _sentences(cluster, old) if questions is None else questions
    asked = [question for question in given if question.gold or question.answers]

    def found(layout: Layout) -> int:
        vectors = (encoder_of(layout).encode_questions([each.text])[0] for each in asked)
        direct = replace(layout, name=layout.passages)
        legs = (Legs(vector.tolist(), None) for vector in vectors)
        results = (search(cluster, direct, UNRESTRICTED, leg, K, []) for leg in legs)
        return sum(_answers(q, result.dense) for q, result in zip(asked, results, strict=True))

    return Comparison(len(asked), questions is None, found(old), found(new))


def _sentences(cluster: Cluster, layout: Layout) -> list[_Sentence]:
    sentences = []
    for passage in sample_passages(cluster, layout, SAMPLES):
        text = passage["text"]
        longest = max((text[a:b] for a, b in sentence_spans(text)), key=len, default=text)
        sentences.append(_Sentence(longest[:MAX_QUESTION_LENGTH], [passage["doc_id"]]))
    return sentences


def _answers(question: Question, hits: Sequence[Hit]) -> bool:
    if question.gold:
        return any(hit.doc_id in question.gold for hit in hits)
    return any(each.casefold() in hit.text.casefold() for each in question.answers for hit in hits)
