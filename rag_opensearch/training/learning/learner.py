"""A torch model whose weights change, in full or through LoRA."""

from typing import Any

import torch
from peft import LoraConfig, LoraModel
from torch import Tensor, nn

from rag_opensearch.errors import ModelError
from rag_opensearch.settings import Device

Weights = dict[str, Tensor]


class Learner:
    """It stays in eval mode: without dropout a step is quicker, and needs no random state."""

    def __init__(self, model: Any, rank: int | None, rate: float, device: Device) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise ModelError("torch finds no CUDA device. Check the driver, or train on the cpu.")
        self.model, self.rate, self.device = model, rate, device
        self._adapted = None if rank is None else _adapted(model, rank)
        model.to(device).eval()
        self.parameters: Weights = {n: p for n, p in model.named_parameters() if p.requires_grad}
        # Or each way back would fill and add a whole table of zeros for a few tokens' rows.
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
        """Leaves a plain model, ready to export."""
        if self._adapted is not None:
            self._adapted.merge_and_unload()
        self.model.zero_grad()
        self.model.to("cpu").requires_grad_(False)


def _adapted(model: Any, rank: int) -> Any:
    layers = [
        name
        for name, layer in model.named_modules()
        # The head's matrix may be the embeddings', and a pooler may be unused.
        if isinstance(layer, nn.Linear) and "lm_head" not in name and "pooler" not in name
    ]
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers)
    return LoraModel(model, config, "default")
