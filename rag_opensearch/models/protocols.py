"""What a model can do. Pass an object that does one of these to `Rag`.

| Protocol     | Does                                                      | `Rag` argument |
| `Encoder`    | Texts to vectors                                          | `encoder`      |
| `Reranker`   | A question and passages to scores                         | `reranker`     |
| `Reader`     | A question and a passage to answers                       | `generator`    |
| `TokenModel` | A prefix to next-token log-probabilities, for RAG-Token   | `generator`    |
| `Checker`    | A claim and passages to supports, refutes or neither      | `checker`      |

Subclass one to inherit its defaults. Its methods may be called from several threads.
"""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal, Protocol, get_args, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer, models, pre_tokenizers

from rag_opensearch.errors import ModelError, RagError
from rag_opensearch.models.batching import Steps
from rag_opensearch.types import EncoderIdentity, Method, Mode, Tokens

Passages = Sequence[tuple[str, str]]
"""Titles and texts."""
Task = Literal["answer", "sentences", "doubt", "claim", "question", "rewrite"]
"""A short answer; a long one; a short one or "unanswerable"; a claim's label; a question that has
a given answer; a follow-up that stands alone."""
ALL_TASKS: Final = frozenset[Task](get_args(Task))
Row = NDArray[np.floating[Any]]
"""A log-probability for each token of the vocabulary."""
OWN_ENCODER: Final = "own-"
"""Starts the fingerprint of a user's encoder, which cannot be loaded by its name."""
SERVED_ENCODER: Final = "server-"
"""The same, of an embeddings server's model."""


class Encoder(Protocol):
    """Makes vectors whose inner product is the similarity of a question and a passage."""

    name: str
    """An index refuses an encoder of another name, so change it whenever the vectors change."""
    dimension: int
    unit_vectors: bool = True
    """Whether each vector has length 1. Cosines lie close together, so their prior is sharpened."""
    weight: float = 0.0
    """How much its own prior counts beside a reranker's. 0 unless it was trained."""

    @abstractmethod
    def encode_questions(self, questions: Sequence[str]) -> NDArray[np.float32]: ...

    @abstractmethod
    def encode_passages(self, passages: Passages) -> NDArray[np.float32]: ...

    @property
    def identity(self) -> EncoderIdentity:
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:28]
        return EncoderIdentity(self.name, OWN_ENCODER + digest, self.dimension)

    @property
    def tokenizer(self) -> Tokenizer:
        """Measures a chunk's size. By default each word or run of punctuation is a token."""
        tokenizer = Tokenizer(models.WordLevel({"": 0}, unk_token=""))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        return tokenizer

    def room(self, title: str) -> int:
        """How many tokens of text it reads beside this title. No chunk is longer."""
        return 8192


class Reranker(Protocol):
    name: str

    @abstractmethod
    def score(self, question: str, passages: Passages) -> ArrayLike:
        """A logit for each passage. Below -2, the passage is taken to be irrelevant."""

    def is_word(self, word: str) -> bool:
        """Whether its vocabulary has this word whole. Only another can be taken for a typo."""
        return True


@runtime_checkable
class Checker(Protocol):
    @abstractmethod
    def check(self, claim: str, passages: Passages) -> ArrayLike:
        """For each passage, the probabilities that it supports, refutes or leaves open a claim."""

    def fits(self, claim: str, passage: tuple[str, str]) -> bool:
        """Whether `check` reads all of the passage. If not, it is given the nearest part."""
        return True


@dataclass(frozen=True)
class Prompt:
    """What a generator is asked. Its passages are one group, which for a fact is usually one."""

    question: str
    """The claim for the task `claim`, and the answer for `question`."""
    passages: Passages
    """For `rewrite`, the conversation's questions and answers."""
    task: Task = "answer"
    max_tokens: int = 48
    method: Method = "sequence"
    shared: int = 0
    """How many of the first passages are a second hop's bridge, which leads to the others."""


@dataclass(frozen=True)
class Reading:
    """What a `Reader` made of one prompt."""

    answers: Mapping[str, float]
    """The answers that it proposes, each with log p(y | x, z). Empty if it finds none."""
    score: Callable[[str], float | Steps[float]] | None = None
    """log p(y | x, z) for an answer that another passage proposed. Without it, that is -inf."""
    no_answer: float | None = None
    """The log odds that the passage has no answer."""
    vote: bool = False
    """The reader has no probabilities, and gives 0 for its one answer."""

    def __post_init__(self) -> None:
        if not isinstance(self.answers, Mapping) or not all(
            isinstance(text, str) and is_log_probability(value) and value > -math.inf
            for text, value in self.answers.items()
        ):
            raise ModelError("A Reading maps each answer's text to a finite log-probability.")
        if self.no_answer is not None and math.isnan(self.no_answer):
            raise ModelError("A Reading's `no_answer` must be a number.")


def reads(model: object, text: str) -> bool:
    """False if the model has a method `reads`, which says that it lacks this text's script."""
    return bool(getattr(model, "reads", lambda _text: True)(text))


def is_log_probability(value: Any) -> bool:
    """Allows -inf and a little rounding, but not NaN."""
    return isinstance(value, int | float | np.floating) and bool(value < 1e-3)


@runtime_checkable
class Reader(Protocol):
    name: str
    """A calibration holds for one name."""

    @abstractmethod
    def read(self, prompts: Sequence[Prompt]) -> Sequence[Reading | RagError | Steps[Reading]]:
        """A reading of each prompt. They may be different askers', so keep them apart."""


@dataclass(frozen=True, kw_only=True)
class TokenRules:
    """A checkpoint's generation settings. Lengths leave out the token that starts the decoder."""

    start: int
    end: int
    begin: int | None = None
    """BART's first generated token, which RAG-Sequence does not score."""
    beams: int = 1
    max_tokens: int = Prompt.max_tokens
    min_tokens: int = 0
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    no_repeat_ngram: int = 0
    banned: list[list[int]] = field(default_factory=list)
    forced_first: int | None = None
    forced_last: int | None = None


@runtime_checkable
class TokenModel(Protocol):
    """Greedy and beam search make a reader of it. An error in a row's place fails one question."""

    name: str
    rules: TokenRules

    @abstractmethod
    def prepare(self, prompt: Prompt) -> Any:
        """The model's input, such as tokens. Raises `InputError` if the question is too long."""

    @abstractmethod
    def encode(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The state that `predict` needs for each input, such as its keys and values."""

    @abstractmethod
    def predict(
        self, queries: Sequence[tuple[Any, Tokens]]
    ) -> Sequence[Row | RagError | Steps[Row]]:
        """log p(y_i | x, z, y_<i) for each (state, y_<i). A prefix lacks `rules.start`."""

    @abstractmethod
    def text(self, tokens: Tokens) -> str:
        """The reply as text, without control tokens such as the `rules.end` that closes it."""


class TokenizingModel(TokenModel, Protocol):
    """The tasks `doubt` and `rewrite` need this of a token model that is no `Reader`."""

    @abstractmethod
    def opening(self, text: str) -> Tokens:
        """The tokens of a reply that starts with this text."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """A reader's or token model's optional attribute `traits`."""

    tasks: frozenset[Task] = frozenset({"answer"})
    """Without `sentences`, a long answer is the passage's own sentences around the short one."""
    mode: Mode = "sequence"
    """Used unless the caller chooses."""
    fuses: bool = False
    """It can attend to passages that it encoded apart, as the mode `fusion` needs."""
    translates: bool = False
    """It tends to answer in English, whatever it read. Its `spans(passages)` hold it to a copy."""
    answers_while_doubting: bool = False
    """It answers as well from the `doubt` prompt, so one pass gives the answer and the doubt."""
    max_tokens: int | None = None
    shares_passes: bool = True
    """`encode` may be given several questions' prompts. Sharing a pass changes its rounding."""
    max_beams: int | None = None
