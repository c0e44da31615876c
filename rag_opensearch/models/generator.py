"""An encoder-decoder generator: reads each prompt once, then predicts after any prefix."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import ModelError
from rag_opensearch.models.decoder import Block, Context
from rag_opensearch.models.manifest import GeneratorManifest
from rag_opensearch.models.prompts import DoubtingFormat, QuestionFormat, prompt_format
from rag_opensearch.models.runtime import Runtime
from rag_opensearch.settings import Decoding, TokenRules
from rag_opensearch.types import Tokens

# A block shares each pass over the weights, but its cross-attention grows with its square.
_BLOCK_PASSAGES: Final = 8
_PASS_QUERIES: Final = 64


class OnnxGenerator:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.manifest = manifest = GeneratorManifest.read(folder)
        self.name = manifest.name
        self.rules = TokenRules(**manifest.rules)
        self._format = prompt_format(folder, manifest)
        self.tokenizer = self._format.tokenizer
        self._sessions, self.precisions = runtime.open(folder, manifest, runtime.threads)
        self._device = runtime.device

    def rules_for(self, decoding: Decoding) -> TokenRules:
        """The checkpoint's settings, with the caller's choices laid over them."""
        length = decoding.max_tokens or self.rules.max_tokens
        return replace(
            self.rules,
            beams=decoding.beams or self.rules.beams,
            max_tokens=min(length, self.manifest.max_positions or length),
        )

    def prompt(self, question: str, passages: Sequence[tuple[str, str]]) -> Tokens:
        return self._format.prompt(question, passages)

    def doubt(self, question: str, title: str, text: str) -> tuple[Tokens, Tokens] | None:
        """A prompt that lets it say that the passage has no answer, and the words for that."""
        if self.manifest.paper_format is not None:
            return None
        form = DoubtingFormat(self.tokenizer, self._format.max_tokens, self._format.max_positions)
        begin = () if self.rules.begin is None else (self.rules.begin,)
        way_out = (*begin, *self.tokenizer.pieces(form.WAY_OUT).ids)
        return form.prompt(question, [(title, text)]), way_out

    def question_prompt(self, answer: str, title: str, text: str) -> Tokens:
        if self.manifest.paper_format is not None:
            raise ModelError(f"{self.name} cannot write questions. Give a file of your own.")
        form = QuestionFormat(self.tokenizer, self._format.max_tokens, self._format.max_positions)
        return form.prompt(answer, [(title, text)])

    def read(self, prompts: Sequence[Tokens]) -> list[Context]:
        return [
            context
            for start in range(0, len(prompts), _BLOCK_PASSAGES)
            for context in self._read_block(prompts[start : start + _BLOCK_PASSAGES])
        ]

    def predict(self, queries: Sequence[tuple[Context, Tokens]]) -> list[NDArray[np.float32]]:
        by_block = defaultdict(list)
        for query in dict.fromkeys(queries):
            by_block[query[0].block].append(query)
        rows: dict[tuple[Context, Tokens], NDArray[np.float32]] = {}
        for block, asked in by_block.items():
            for start in range(0, len(asked), _PASS_QUERIES):
                some = asked[start : start + _PASS_QUERIES]
                rows.update(zip(some, block.predict(some), strict=True))
        return [rows[query] for query in queries]

    def text(self, tokens: Tokens) -> str:
        return self.tokenizer.text(tokens, self.manifest.unknown_token).strip()

    def _read_block(self, prompts: Sequence[Tokens]) -> list[Context]:
        # Prompts are encoded one by one and laid end to end, so nothing is padded.
        states = [
            self._sessions["encoder"].run(None, {"input_ids": np.array([prompt], np.int64)})[0]
            for prompt in prompts
        ]
        project = self._sessions["memory"]
        names = [output.name for output in project.get_outputs()]
        binding = project.io_binding()
        binding.bind_cpu_input("states", np.concatenate(states, axis=1))
        for name in names:
            binding.bind_output(name, self._device)
        project.run_with_iobinding(binding)
        memory = dict(zip(names, binding.get_outputs(), strict=True))
        block = Block(
            self._sessions["decoder"], memory, len(prompts), self.rules.start, self._device
        )
        edges = accumulate(map(len, prompts), initial=0)
        return [Context(block, slice(start, end)) for start, end in pairwise(edges)]
