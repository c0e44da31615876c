"""A prompt for the endpoint. Decoding carries it as tokens, which here are the bytes of JSON."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

from rag_opensearch.models.wording import Task
from rag_opensearch.types import Tokens

Use = Literal["reply", "rescoring", "mixing"]


@dataclass(frozen=True)
class Request:
    task: Task
    messages: list[dict[str, str]]
    max_tokens: int
    options: int
    """How many log-probabilities to ask for at each token."""
    use: Use
    """Whether only its own reply is needed, or also what it makes of other passages' tokens."""

    @property
    def tokens(self) -> Tokens:
        return tuple(json.dumps(asdict(self)).encode())

    @classmethod
    def from_tokens(cls, tokens: Tokens) -> "Request":
        return cls(**json.loads(bytes(tokens)))
