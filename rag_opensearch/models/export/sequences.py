"""Exports a model that gives one result for each token sequence."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rag_opensearch.models.export.checks import QUESTIONS
from rag_opensearch.models.export.fused import fused_attention
from rag_opensearch.models.export.graphs import write_graph
from rag_opensearch.models.export.ranges import Ranges

Compute = Callable[[dict[str, Tensor]], Tensor]


class _Sequences(nn.Module):
    def __init__(self, model: nn.Module, compute: Compute, names: list[str]) -> None:
        super().__init__()
        self.model, self.compute, self.names = model, compute, names

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        given = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "token_type_ids": token_type_ids,
        }
        with fused_attention():
            return self.compute({name: given[name] for name in self.names})


def write_sequence_graph(
    folder: Path, graph: str, model: nn.Module, tokenizer: Any, compute: Compute, ranges: Ranges
) -> None:
    # The example has padding, or transformers would trace a shortcut that ignores the mask.
    example = dict(tokenizer(QUESTIONS[:2], padding=True, return_tensors="pt"))
    module = _Sequences(model, compute, list(example))
    example.setdefault("token_type_ids", torch.zeros_like(example["input_ids"]))
    inputs = {name: {0: "batch", 1: "tokens"} for name in example}
    write_graph(folder, graph, module, ranges, example, inputs, {"result": {0: "batch"}})
