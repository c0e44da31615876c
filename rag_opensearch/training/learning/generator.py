"""The generator, learning or frozen. Each gives log p(y_i | x, z, y_<i), in groups of passages."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Final

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rag_opensearch.generation.sources import Source
from rag_opensearch.generation.steps import run
from rag_opensearch.models.export.generator import trainable_generator, write_generator
from rag_opensearch.models.generator import OnnxGenerator
from rag_opensearch.models.language import LanguageModel
from rag_opensearch.models.trained import Trained
from rag_opensearch.settings import Device
from rag_opensearch.training.learning.learner import Learner
from rag_opensearch.training_options import Training
from rag_opensearch.types import Tokens

_RATE: Final = 3e-4
_LORA_RATE: Final = 1e-3
_REMEMBERED: Final = 20_000


class FrozenGenerator:
    """The served one, on ONNX Runtime. Most passages come up again in the next epoch."""

    def __init__(self, served: LanguageModel) -> None:
        self._served = served
        self._remembered = lru_cache(_REMEMBERED)(self._score)

    def log_probs(self, prompts: Sequence[Tokens], target: Tokens) -> list[Tensor]:
        return [self._remembered(prompt, target) for prompt in prompts]

    def _score(self, prompt: Tokens, target: Tokens) -> Tensor:
        source = Source(prompt, 0.0, self._served.rules)
        run(self._served, source.score([target]))
        return torch.from_numpy(source.log_probs(target)).float()[None]


class LearningGenerator(Learner):
    def __init__(self, served: OnnxGenerator, options: Training, device: Device) -> None:
        self._served, self._options = served, options
        rate = options.generator_rate or (_LORA_RATE if options.lora else _RATE)
        super().__init__(trainable_generator(served.name), options.lora, rate, device)

    def log_probs(self, prompts: Sequence[Tokens], target: Tokens) -> list[Tensor]:
        """On a processor each passage goes alone: none is padded, and most need no way back."""
        groups = [prompts] if self.device == "cuda" else [[prompt] for prompt in prompts]
        with torch.autocast(self.device, torch.bfloat16, self._options.bf16):
            return [forced(self.model, group, target) for group in groups]

    def export(self, folder: Path, name: str, trained: Trained, longest: int) -> None:
        """`longest` is a number of tokens that its answers must be allowed."""
        self.finish()
        base = self._served
        shutil.copytree(base.folder, folder, ignore=shutil.ignore_patterns("*.onnx", "*.weights"))
        manifest = replace(
            base.manifest,
            name=name,
            mode=self._options.mode,
            rules=base.manifest.rules | {"max_tokens": max(base.rules.max_tokens, longest)},
            trained=trained.stored,
        )
        write_generator(folder, manifest, self.model)


def forced(model: Any, prompts: Sequence[Tokens], target: Tokens) -> Tensor:
    """The target's log-probabilities after each prompt, as [prompts, tokens]."""
    rows = [torch.tensor(prompt, device=model.device) for prompt in prompts]
    start = model.config.decoder_start_token_id
    fed = torch.tensor([[start, *target]] * len(rows), device=model.device)
    logits: Tensor = model(
        input_ids=pad_sequence(rows, batch_first=True),
        attention_mask=pad_sequence([torch.ones_like(row) for row in rows], batch_first=True),
        decoder_input_ids=fed[:, :-1],
        use_cache=False,
    ).logits
    return logits.float().log_softmax(-1).gather(-1, fed[:, 1:, None])[..., 0].cpu()
