"""The query encoder and the generator, each either learning in torch or frozen on ONNX Runtime.

A generator gives log p(y_i | x, z, y_<i), in groups of passages.
"""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Final

import torch
from peft import LoraConfig, LoraModel
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rag_opensearch.errors import ModelError
from rag_opensearch.models.batching import run
from rag_opensearch.models.export.encoders import load_query_encoder, write_query_encoder
from rag_opensearch.models.export.generator import trainable_generator, write_generator
from rag_opensearch.models.onnx.encoders import OnnxEncoder
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from rag_opensearch.models.protocols import TokenModel
from rag_opensearch.models.search import TokenConditional
from rag_opensearch.models.trained import Trained
from rag_opensearch.settings import Device, Training
from rag_opensearch.types import Tokens

Weights = dict[str, Tensor]
_ENCODER_RATE: Final = 2e-5
_ENCODER_LORA_RATE: Final = 2e-4
_GENERATOR_RATE: Final = 3e-4
_GENERATOR_LORA_RATE: Final = 1e-3
_CACHED_SCORES: Final = 20_000


class Learner:
    """A torch model whose weights change, in full or through LoRA.

    It stays in eval mode: without dropout a step is quicker, and needs no random state.
    """

    def __init__(self, model: Any, rank: int | None, rate: float, device: Device) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise ModelError("torch finds no CUDA device. Check the driver, or train on the cpu.")
        self.model, self.rate, self.device = model, rate, device
        self._adapted = None if rank is None else _with_lora(model, rank)
        model.to(device).eval()
        self.parameters: Weights = {n: p for n, p in model.named_parameters() if p.requires_grad}
        # Or each backward pass would fill and add a whole table of zeros for a few tokens' rows.
        for layer in model.modules():
            if isinstance(layer, nn.Embedding):
                layer.sparse = True
        for each in self.parameters.values():
            each.grad = torch.zeros_like(each)

    def weights(self) -> Weights:
        return {name: each.detach().to("cpu", copy=True) for name, each in self.parameters.items()}

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        for name, each in self.parameters.items():
            each.copy_(weights[name])

    def finish(self) -> None:
        """Merge any LoRA weights, leaving a plain model to export."""
        if self._adapted is not None:
            self._adapted.merge_and_unload()
        self.model.zero_grad()
        self.model.to("cpu").requires_grad_(False)


class FrozenEncoder:
    def __init__(self, served: OnnxEncoder) -> None:
        self._served = served

    def vector(self, question: str) -> Tensor:
        return torch.from_numpy(self._served.encode_questions([question])[0])


class LearningEncoder(Learner):
    def __init__(self, served: OnnxEncoder, options: Training, device: Device) -> None:
        self._served, self._torch = served, load_query_encoder(served.manifest)
        rate = options.encoder_rate or (_ENCODER_LORA_RATE if options.lora else _ENCODER_RATE)
        super().__init__(self._torch.model, options.lora, rate, device)

    def vector(self, question: str) -> Tensor:
        tokens = self._served.question_tokens(question)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        names = self._torch.tokenizer.model_input_names
        features = {name: torch.tensor([given[name]], device=self.device) for name in names}
        return self._torch.compute(features)[0].cpu()

    def export(self, folder: Path, weight: float) -> None:
        self.finish()
        manifest = replace(self._served.manifest, trained={"weight": weight})
        write_query_encoder(folder, self._served.folder, manifest, self._torch)


class FrozenGenerator:
    """The served generator, with a cache, as most passages come up again in the next epoch."""

    def __init__(self, served: TokenModel) -> None:
        self._served = served
        self._cached = lru_cache(_CACHED_SCORES)(self._score)

    def log_probs(self, prompts: Sequence[Tokens], target: Tokens) -> list[Tensor]:
        return [self._cached(prompt, target) for prompt in prompts]

    def _score(self, prompt: Tokens, target: Tokens) -> Tensor:
        source = TokenConditional(self._served, prompt, self._served.rules)
        run(source.score([target]))
        return torch.from_numpy(source.log_probs(target)).float()[None]


class LearningGenerator(Learner):
    def __init__(self, served: Seq2SeqModel, options: Training, device: Device) -> None:
        self._served, self._options = served, options
        rate = options.generator_rate or (_GENERATOR_LORA_RATE if options.lora else _GENERATOR_RATE)
        super().__init__(trainable_generator(served.name), options.lora, rate, device)

    def log_probs(self, prompts: Sequence[Tokens], target: Tokens) -> list[Tensor]:
        """On a CPU each passage is a group: none is padded, and most need no backward pass.

        Fused passages give one row between them.
        """
        groups = [prompts] if self.device == "cuda" else [[prompt] for prompt in prompts]
        with torch.autocast(self.device, torch.bfloat16, self._options.bf16):
            if self._options.mode == "fusion":
                return [fused(self.model, prompts, target)]
            return [teacher_forced(self.model, group, target) for group in groups]

    def export(self, folder: Path, name: str, trained: Trained, longest: int) -> None:
        """Write the ONNX folder, with room for answers of at least `longest` tokens."""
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


def teacher_forced(model: Any, prompts: Sequence[Tokens], target: Tokens) -> Tensor:
    """The target's log-probabilities after each prompt, as [prompts, tokens]."""
    rows = [torch.tensor(prompt, device=model.device) for prompt in prompts]
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    ids = pad_sequence(rows, batch_first=True)
    return _decoded(model, target, len(rows), input_ids=ids, attention_mask=mask)


def fused(model: Any, prompts: Sequence[Tokens], target: Tokens) -> Tensor:
    """Fusion-in-Decoder (Izacard and Grave 2021), as [1, tokens].

    Each prompt is encoded alone, and the decoder attends to all of them.
    """
    encode = model.get_encoder()
    states = [encode(torch.tensor([prompt], device=model.device))[0] for prompt in prompts]
    return _decoded(model, target, 1, encoder_outputs=(torch.cat(states, 1),))


def _decoded(model: Any, target: Tokens, rows: int, **encoder: Any) -> Tensor:
    start = model.config.decoder_start_token_id
    fed = torch.tensor([[start, *target]] * rows, device=model.device)
    logits: Tensor = model(**encoder, decoder_input_ids=fed[:, :-1], use_cache=False).logits
    return logits.float().log_softmax(-1).gather(-1, fed[:, 1:, None])[..., 0].cpu()


def _with_lora(model: Any, rank: int) -> Any:
    layers = [
        name
        for name, layer in model.named_modules()
        # The head's matrix may be the embeddings', and a pooler may be unused.
        if isinstance(layer, nn.Linear) and "lm_head" not in name and "pooler" not in name
    ]
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers)
    return LoraModel(model, config, "default")
