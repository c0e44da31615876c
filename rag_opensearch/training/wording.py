"""An example as tokens. They are made by the served generator, so the two cannot differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, get_args

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.generation.claims_prompt import label_tokens
from rag_opensearch.generation.claims_verdict import Label
from rag_opensearch.models.language import LanguageModel
from rag_opensearch.models.wording import WAY_OUT, Task
from rag_opensearch.training.examples import label_of
from rag_opensearch.types import Hit, Tokens

MAX_TARGET_TOKENS: Final = 128


@dataclass(frozen=True)
class Wording:
    generator: LanguageModel
    are_claims: bool

    @property
    def task(self) -> Task:
        if self.are_claims:
            return "claim"
        return "doubt" if self.generator.answers_while_doubting else "answer"

    def prompts(self, example: Question, hits: Sequence[Hit]) -> list[Tokens]:
        prompt = self.generator.prompt
        return [prompt(example.text, [(hit.context, hit.text)], self.task) for hit in hits]

    def target(self, example: Question, which: int = 0) -> Tokens:
        """One of its answers. A long one is cut, and so has no end."""
        if self.are_claims:
            return label_tokens(self.generator)[get_args(Label).index(label_of(example))]
        return self._reply(example.answers[which % len(example.answers)])

    def way_out(self) -> Tokens:
        return label_tokens(self.generator)[-1] if self.are_claims else self._reply(WAY_OUT)

    def check(self, examples: Sequence[Question]) -> None:
        for number, example in enumerate(examples, 1):
            try:
                self.generator.prompt(example.text, [("", "text")], self.task)
            except InputError as error:
                raise InputError(f"{example.place(number)}: {error}") from None

    def _reply(self, text: str) -> Tokens:
        return (*self.generator.opening(text), self.generator.rules.end)[:MAX_TARGET_TOKENS]
