"""The text that a generator expects. Where it is too long, the passage is cut, not the question."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from rag_opensearch.errors import InputError
from rag_opensearch.models.manifest import GeneratorManifest
from rag_opensearch.models.tokens import TextTokenizer
from rag_opensearch.models.wording import Passages, Task, instruction
from rag_opensearch.types import Tokens


@dataclass(frozen=True)
class PromptFormat(ABC):
    tokenizer: TextTokenizer
    max_tokens: int
    max_positions: int | None

    @abstractmethod
    def render(self, question: str, passages: Passages, task: Task = "answer") -> str: ...

    def encode(self, text: str) -> Tokens:
        return tuple(self.tokenizer.raw.post_process(self.tokenizer.pieces(text)).ids)

    def tokens(self, question: str, passages: Passages, task: Task) -> Tokens:
        return self.encode(self.render(question, passages, task))

    def fits(self, question: str, passages: Passages, task: Task) -> bool:
        return len(self.tokens(question, passages, task)) <= self.max_tokens

    def prompt(self, question: str, passages: Passages, task: Task = "answer") -> Tokens:
        """The input for a question and its (title, text) passages.

        Only a baseline passes several. It is allowed as many tokens as they would have apart,
        where the architecture has the positions.
        """
        count = max(len(passages), 1)
        limit = min(self.max_tokens * count, self.max_positions or self.max_tokens * count)
        share, clip = self.max_tokens, self.tokenizer.clipped
        while True:
            shown = [
                (clip(title, self.max_tokens // 8), clip(text, share)) for title, text in passages
            ]
            ids = self.tokens(question, shown, task)
            if len(ids) <= limit:
                return ids
            longest = max((len(self.tokenizer.pieces(text)) for _, text in shown), default=0)
            share = min(share, longest) - math.ceil((len(ids) - limit) / count)
            if share <= 0:
                raise InputError(
                    f"The question that starts {question[:40]!r} leaves no room for a passage in "
                    f"the generator's {self.max_tokens} tokens. Shorten it."
                )


class InstructionFormat(PromptFormat):
    """For instruction-tuned models such as Flan-T5."""

    def render(self, question: str, passages: Passages, task: Task = "answer") -> str:
        return instruction(task, question, passages)


@dataclass(frozen=True)
class PaperFormat(PromptFormat):
    """`title / text // question`, as the checkpoints of Lewis et al. 2020 were trained."""

    question_tokenizer: TextTokenizer
    prefix: str
    title_separator: str
    passage_separator: str
    tidy_spaces: bool

    def render(self, question: str, passages: Passages, task: Task = "answer") -> str:
        # The model has only ever seen questions that went through DPR's tokenizer and back.
        question = self.question_tokenizer.text(self.question_tokenizer.pieces(question).ids)
        if self.tidy_spaces:
            question = re.sub(r" (?=[.?!,]|n't|'(?:m|s|ve|re))", "", question.replace(" ' ", "'"))
        context = "".join(
            title.removeprefix('"').removesuffix('"')
            + self.title_separator
            + text
            + self.passage_separator
            for title, text in passages
        )
        return (self.prefix + context + question).replace("  ", " ")


def prompt_format(folder: Path, manifest: GeneratorManifest) -> PromptFormat:
    tokenizer = TextTokenizer(folder / "tokenizer.json")
    limits = manifest.max_input_tokens, manifest.max_positions
    if manifest.paper_format is None:
        return InstructionFormat(tokenizer, *limits)
    questions = TextTokenizer(folder / "question.tokenizer.json")
    return PaperFormat(tokenizer, *limits, questions, **manifest.paper_format)
