"""An encoder-decoder generator: reads each prompt once, then predicts after any prefix."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError
from rag_opensearch.models.manifest import GeneratorManifest, Trained, damaged
from rag_opensearch.models.onnx.decoder import (
    BLOCK_PASSAGES,
    Block,
    Context,
    predict_by_block,
    prompt_format,
)
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.prompts import Passages, Task
from rag_opensearch.models.protocols import LanguageModel
from rag_opensearch.settings import Decoding, TokenRules
from rag_opensearch.types import Tokens

# Between the parts of a fused prompt. No vocabulary has it.
_SEAM: Final = -1


class OnnxGenerator(LanguageModel):
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.folder = folder
        self.manifest = manifest = GeneratorManifest.read(folder)
        self.name, self.mode = manifest.name, manifest.mode
        self.instructable = self.terse = self.answers_while_doubting = not manifest.paper_format
        self.rules = TokenRules(**manifest.rules)
        try:
            self.trained = Trained.from_stored(manifest.trained) if manifest.trained else None
        except (KeyError, TypeError, InputError) as error:
            raise damaged(folder, error) from None
        self._format = prompt_format(folder, manifest)
        self.tokenizer = self._format.tokenizer
        self._sessions, self.precisions = runtime.open(folder, manifest, runtime.threads)
        self._device = runtime.device

    def rules_for(self, decoding: Decoding) -> TokenRules:
        rules = super().rules_for(decoding)
        most = self.manifest.max_positions or rules.max_tokens
        return replace(rules, max_tokens=min(rules.max_tokens, most))

    def prompt(self, question: str, passages: Passages, task: Task = "answer") -> Tokens:
        return self._format.prompt(question, passages, task)

    def fits(self, question: str, passages: Passages, task: Task) -> bool:
        return self._format.fits(question, passages, task)

    def opening(self, word: str) -> Tokens:
        begin = () if self.rules.begin is None else (self.rules.begin,)
        return (*begin, *self.tokenizer.pieces(word).ids)

    def fused(self, prompts: Sequence[Tokens]) -> Tokens:
        return tuple(token for prompt in prompts for token in (_SEAM, *prompt))[1:]

    def read(self, prompts: Sequence[Tokens]) -> list[Context]:
        return [
            context
            for start in range(0, len(prompts), BLOCK_PASSAGES)
            for context in self._read_block(prompts[start : start + BLOCK_PASSAGES])
        ]

    def predict(self, queries: Sequence[tuple[Context, Tokens]]) -> list[NDArray[np.float32]]:
        return predict_by_block(queries)

    def text(self, tokens: Tokens) -> str:
        return self.tokenizer.text(tokens, self.manifest.unknown_token).strip()

    def _read_block(self, prompts: Sequence[Tokens]) -> list[Context]:
        # Prompts are encoded one by one and laid end to end, so nothing is padded.
        states = [self._encode(prompt) for prompt in prompts]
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
        edges = accumulate((each.shape[1] for each in states), initial=0)
        return [Context(block, slice(start, end)) for start, end in pairwise(edges)]

    def _encode(self, prompt: Tokens) -> NDArray[np.float32]:
        parts = [list(part) for seam, part in groupby(prompt, _SEAM.__eq__) if not seam]
        encode = self._sessions["encoder"].run
        states = [encode(None, {"input_ids": np.array([part], np.int64)})[0] for part in parts]
        return np.concatenate(states, axis=1)
