"""T5 and BART: the encoder reads each prompt once, and the decoder predicts after any prefix."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from rag_opensearch.errors import InputError
from rag_opensearch.models.manifest import Seq2SeqManifest, damaged
from rag_opensearch.models.onnx.decoder import (
    BLOCK_PASSAGES,
    HIDDEN,
    Context,
    OnnxGenerator,
    Rows,
    Tree,
    slot_indices,
)
from rag_opensearch.models.onnx.runtime import Runtime, TextTokenizer
from rag_opensearch.models.onnx.session import Session
from rag_opensearch.models.onnx.tensors import Part, joined
from rag_opensearch.models.prompts import PromptFormat, instruction
from rag_opensearch.models.protocols import ALL_TASKS, Passages, Prompt, Task, TokenRules, Traits
from rag_opensearch.models.search import Spans
from rag_opensearch.models.trained import Trained
from rag_opensearch.types import Tokens

# Between the parts of a fused prompt. No vocabulary has it.
_SEAM: Final = -1
_WORD: Final = re.compile(r"[\w\u0300-\u036f]+(?:[.,'\u2019]\d+)*|[$€£%)\"\u201c]")
_LONGEST_SPAN: Final = 24
"""In words."""
_PAPER_TASKS: Final = frozenset[Task]({"answer", "sentences"})


class Seq2SeqModel(OnnxGenerator):
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.folder = folder
        self.manifest = manifest = Seq2SeqManifest.read(folder)
        self.name, self.rules = manifest.name, TokenRules(**manifest.rules)
        # The paper's checkpoints follow no instruction. Flan-T5 stops after a few words.
        self.traits = Traits(
            tasks=_PAPER_TASKS if manifest.paper_format else ALL_TASKS - {"sentences", "rewrite"},
            mode=manifest.mode,
            fuses=True,
            translates=not manifest.paper_format and not manifest.trained,
            answers_while_doubting=not manifest.paper_format,
            max_tokens=manifest.max_positions,
            shares_passes=runtime.device == "cuda",
        )
        try:
            self.trained = Trained.from_stored(manifest.trained) if manifest.trained else None
        except (KeyError, TypeError, InputError) as error:
            raise damaged(folder, error) from None
        self.format = prompt_format(folder, manifest)
        self.tokenizer = self.format.tokenizer
        self._sessions, self._cores = runtime.open(folder, manifest, "if alone"), runtime.cores
        self._block = max(BLOCK_PASSAGES, runtime.batch)
        # The encoder of a folder from 0.1.0 takes one row, and no mask.
        self._batch = runtime.batch if "attention_mask" in self._sessions["encoder"].inputs else 1

    def prepare(self, prompt: Prompt) -> Tokens:
        if prompt.method != "fusion":
            return super().prepare(prompt)
        lead, rest = prompt.passages[: prompt.shared], prompt.passages[prompt.shared :]
        parts = [self.prompt(prompt.question, [*lead, each], prompt.task) for each in rest]
        return tuple(token for part in parts for token in (_SEAM, *part))[1:]

    def reads(self, text: str) -> bool:
        return self.tokenizer.reads(text)

    def spans(self, passages: Passages) -> Spans:
        following: dict[Tokens, set[int]] = defaultdict(set)
        for _, text in passages:
            for tokens in self._runs(self.tokenizer.clipped(text, self.manifest.max_input_tokens)):
                for at, token in reversed([*enumerate((*tokens, self.rules.end))]):
                    if token in following[tokens[:at]]:
                        break
                    following[tokens[:at]].add(token)
        return following

    def _runs(self, text: str) -> Iterator[Tokens]:
        """The tokens of each run of whole words, as a reply that is only that run has them."""
        words = [*_WORD.finditer(text)]
        for first, word in enumerate(words):
            ends = [each.end() - word.start() for each in words[first : first + _LONGEST_SPAN]]
            rest = text[word.start() :][: ends[-1]]
            pieces = self.tokenizer.pieces(rest)
            tokens = tuple(pieces.ids)
            counts = {end: count for count, (_, end) in enumerate(pieces.offsets, 1)}
            # A token such as "12." reaches past its word.
            yield from (
                tokens[: counts[e]] if e in counts else self.opening(rest[:e]) for e in ends
            )

    def opening(self, text: str) -> Tokens:
        begin = () if self.rules.begin is None else (self.rules.begin,)
        return (*begin, *self.tokenizer.pieces(text).ids)

    def encode(self, inputs: Sequence[Tokens]) -> list[Context]:
        return [
            context
            for start in range(0, len(inputs), self._block)
            for context in self._encode_block(inputs[start : start + self._block])
        ]

    def text(self, tokens: Tokens) -> str:
        return self.tokenizer.text(tokens, self.manifest.unknown_token).strip()

    def _encode_block(self, prompts: Sequence[Tokens]) -> list[Context]:
        runs = (run for prompt in prompts for run in groupby(prompt, _SEAM.__eq__))
        parts = [list(part) for seam, part in runs if not seam]
        batches = [parts[at : at + self._batch] for at in range(0, len(parts), self._batch)]
        # The states are laid end to end, without their padding.
        states = joined(self._cores.map(self._encode, batches, spreads=True))
        memory = self._sessions["memory"].run_on_device({"states": states})
        block = Block(self._sessions["decoder"], memory, len(prompts), self.rules.start)
        edges = pairwise(accumulate((len(each) - each.count(_SEAM) for each in prompts), initial=0))
        return [Context(block, slice(*at), each) for at, each in zip(edges, prompts, strict=True)]

    def _encode(self, batch: Sequence[list[int]]) -> Part:
        ids, mask = np.zeros((2, len(batch), max(map(len, batch))), np.int64)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        feeds = {"input_ids": ids, "attention_mask": mask}
        return self._sessions["encoder"].run_on_device(feeds)["states"], np.flatnonzero(mask)


class Block(Tree):
    """Holds passages' cross-attention keys and values, and the cache, on the device."""

    def __init__(
        self, decoder: Session, memory: dict[str, ort.OrtValue], passages: int, start_token: int
    ) -> None:
        self._start_token = start_token
        self._columns = memory["memory.0"].shape()[2]
        cache = [[(each, slice(0))] for each in memory.values()]  # No tokens, in the same shape.
        super().__init__(decoder, memory, cache, passages)

    def _feeds(self, rows: Rows) -> dict[str, NDArray[Any]]:
        distance = np.full((len(rows), self._capacity), -1, np.int64)
        memory_bias = np.full((1, 1, len(rows), self._columns), HIDDEN, np.float32)
        slots = []
        for (context, prefix), row in rows.items():
            path = self._paths[context.columns.start, prefix]
            distance[row, path] = range(len(prefix), -1, -1)
            memory_bias[..., row, context.columns] = 0
            slots.append(path[-1])
        tokens = [prefix[-1] if prefix else self._start_token for _, prefix in rows]
        return {
            "tokens": np.array([tokens], np.int64),
            "positions": np.array([[len(prefix) for _, prefix in rows]], np.int64),
            "distance": distance,
            "memory_bias": memory_bias,
            "slots": slot_indices(self._heads, slots),
        }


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


def prompt_format(folder: Path, manifest: Seq2SeqManifest) -> PromptFormat:
    tokenizer = TextTokenizer(folder / "tokenizer.json")
    limits = manifest.max_input_tokens, manifest.max_positions
    if manifest.paper_format is None:
        return InstructionFormat(tokenizer, *limits)
    questions = TextTokenizer(folder / "question.tokenizer.json")
    return PaperFormat(tokenizer, *limits, questions, **manifest.paper_format)
